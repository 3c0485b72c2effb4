"""From the inputs of PyMC's operations to the parameters of the table's families."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Variable, equal_computations
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.subtensor import Subtensor

from pymc_ppp.distributions.bounded import BOUNDED
from pymc_ppp.distributions.discrete import DISCRETE
from pymc_ppp.distributions.real_line import REAL_LINE
from pymc_ppp.models.compat import ASSIGNING, INDEXING, operation

FAMILIES = REAL_LINE | BOUNDED | DISCRETE


def _complement(p: Variable) -> Variable:
    """1 − p, without the subtraction where the way p was made allows it."""
    if p.owner and isinstance(p.owner.op, DimShuffle):
        return p.owner.op(_complement(p.owner.inputs[0]))
    if operation(p) == "Sigmoid":
        return pt.sigmoid(-p.owner.inputs[0])
    if operation(p) == "TrueDiv":
        part, whole = p.owner.inputs
        if operation(whole) == "Add" and len(terms := whole.owner.inputs) == 2:
            for this, other in (terms, terms[::-1]):
                if equal_computations([this], [part]):
                    return other / whole
    return 1 - p


def _with_complement(*inputs: Variable) -> Sequence[Variable]:
    return *inputs, _complement(inputs[-1])


ARRANGED: dict[str, Any] = {
    "bernoulli": _with_complement,
    "binomial": _with_complement,
    "negative_binomial": _with_complement,
    "geometric": _with_complement,
    "t": lambda nu, mu, sigma: (mu, sigma, nu),
    "asymmetriclaplace": lambda b, kappa, mu: (mu, 1 / b, kappa),
    "exgaussian": lambda mu, sigma, nu: (mu, sigma, nu / sigma),
}


def family_parameters(name: str, inputs: Sequence[Variable]) -> Sequence[Variable]:
    """The parameters of a family, from the inputs of its operation."""
    tensors = [x for x in inputs if isinstance(x, pt.TensorVariable)]
    return ARRANGED[name](*tensors) if name in ARRANGED else tensors


def _differenced(p: Variable) -> Variable | None:
    """The array whose neighbouring slices were subtracted to make ``p``."""
    slices = [x.owner for x in p.owner.inputs] if operation(p) == "Sub" else [None]
    if all(node and isinstance(node.op, Subtensor) for node in slices):
        first, second = (node.inputs[0] for node in slices if node)
        return first if first is second else None
    return None


def is_ordered(p: Variable) -> bool:
    """Whether category probabilities are pieces of one distribution function.

    PyMC builds its ordered families as a plain Categorical, so only the graph can tell.
    """
    op = p.owner.op if p.owner else None
    if isinstance(op, (DimShuffle, *INDEXING, *ASSIGNING)) or operation(p) == "Exp":
        return is_ordered(p.owner.inputs[0])
    if isinstance(op, Join):  # OrderedProbit; or the two ends beside the differences
        steps = {operation(x) for x in ancestors([p])}
        return "Erfcx" in steps or any(map(is_ordered, p.owner.inputs))
    return _differenced(p) is not None


def accurate_probabilities(p: Variable) -> Variable:
    """OrderedLogistic's probabilities as products, since its differences lose the upper tail."""
    if p.owner and isinstance(p.owner.op, DimShuffle):
        return p.owner.op(accurate_probabilities(p.owner.inputs[0]))
    cumulative = _differenced(p)
    if cumulative is None or not (cumulative.owner and isinstance(cumulative.owner.op, Join)):
        return p
    pieces = [x for x in cumulative.owner.inputs if x.ndim]
    if list(map(operation, pieces)) != ["Second", "Sigmoid", "Second"]:
        return p
    cuts = pieces[1].owner.inputs[0]
    low, high = cuts[..., :-1], cuts[..., 1:]
    inner = pt.sigmoid(high) * pt.sigmoid(-low) * -pt.expm1(low - high)
    return pt.concatenate([pt.sigmoid(cuts[..., :1]), inner, pt.sigmoid(-cuts[..., -1:])], axis=-1)
