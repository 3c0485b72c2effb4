"""From the inputs of PyMC's operations to the parameters of the table's families."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable, equal_computations
from pytensor.graph.traversal import ancestors
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.subtensor import Subtensor

from pymc_ppp.core.tails import Array
from pymc_ppp.distributions.bounded import BOUNDED
from pymc_ppp.distributions.discrete import DISCRETE
from pymc_ppp.distributions.real_line import REAL_LINE
from pymc_ppp.models.compat import ASSIGNING, INDEXING, operation
from pymc_ppp.models.pymc.graph.program import is_fixed

FAMILIES = REAL_LINE | BOUNDED | DISCRETE
ZERO, ONE = pt.constant(0.0), pt.constant(1.0)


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
    # PyTensor's own, which have the names of PyMC's but fewer parameters
    "weibull": lambda alpha, beta=ONE: (alpha, beta),
    "wald": lambda mu, lam, alpha=ZERO: (mu, lam, alpha),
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


def accurate_probabilities(p: Variable, probe: Callable[[Variable], Array]) -> Variable:
    """Differences of logistic functions as products, since subtraction loses one of the tails."""
    if p.owner and isinstance(p.owner.op, DimShuffle):
        return p.owner.op(accurate_probabilities(p.owner.inputs[0], probe))
    cumulative = _differenced(p)
    if cumulative is None or not (cumulative.owner and isinstance(cumulative.owner.op, Join)):
        return p
    pieces = [x for x in cumulative.owner.inputs if x.ndim]
    if len(pieces) != 3 or operation(pieces[1]) != "Sigmoid":
        return p
    if not all(is_fixed(end) or operation(end) == "Second" for end in pieces[::2]):
        return p
    rises = not probe(pieces[0]).any()  # from 0 to 1, like Pr(Y ≤ k); else it is Pr(Y > k)
    cuts = pieces[1].owner.inputs[0] * (1 if rises else -1)
    low, high = cuts[..., :-1], cuts[..., 1:]
    inner = pt.sigmoid(high) * pt.sigmoid(-low) * -pt.expm1(low - high)
    ends = pt.sigmoid(cuts[..., :1]), pt.sigmoid(-cuts[..., -1:])
    products = pt.concatenate([ends[0], inner, ends[1]], axis=-1)
    ours, theirs = probe(products), probe(p)
    is_same = ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-6, equal_nan=True)
    return products if is_same else p
