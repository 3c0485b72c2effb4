"""What a PyMC model shows of the guarantee's premises: proper priors; nothing set from data."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.random.op import RandomVariable
from scipy.sparse.csgraph import connected_components

from pymc_ppp.core.caveats import Caveat
from pymc_ppp.core.options import listing
from pymc_ppp.core.tails import Array
from pymc_ppp.models import compat
from pymc_ppp.models.pymc.dependence import is_imputed
from pymc_ppp.models.pymc.graph.compiled import has_loop
from pymc_ppp.models.pymc.graph.conditional import Conditional
from pymc_ppp.models.pymc.graph.lowering import is_labelled, lowered
from pymc_ppp.models.pymc.graph.operations import is_array
from pymc_ppp.models.pymc.graph.program import (
    Program,
    as_constant,
    evaluate,
    inlined,
    is_fixed,
    is_random,
    is_uncertain,
    value_sources,
)
from pymc_ppp.models.pymc.parsing.graph_law import derived

# How many parameters of a family may be infinite and leave it proper, as a slice of the others.
FINITE = {"truncated_normal": slice(2), "t": slice(1, None), "halfstudentt": slice(1, None)}
FAR = np.array([[100.0, 200.0], [-100.0, -200.0]])  # two points in each tail, on a sampler's scale
FAR_UNTRANSFORMED = np.array([[1e9, 1e18], [-1e9, -1e18]])


class FreeVariable(NamedTuple):
    """A parameter of a model, in a graph of plain tensors."""

    name: str
    rv: Variable
    transform: Any
    others: set[Variable]  # the model's other random variables


def model_caveats(model: Any) -> tuple[Caveat, ...]:
    """Those that hold whatever the data are."""
    priors = filter(None, map(_propriety, _priors(model)))
    potentials = (f"the replicates ignore the Potential {term.name!r}" for term in model.potentials)
    return (*priors, *(Caveat("likelihood", "unproven", text) for text in potentials))


def data_caveats(model: Any, observed: Variable, y: Array) -> tuple[Caveat, ...]:
    """A prior is made from the data if it reads them, or holds one of their summaries."""
    own = set(graph_inputs(lowered([model.rvs_to_values[observed]], {})))
    y = y[np.isfinite(y)]
    summaries, names = _summaries(y), []
    for prior in _priors(model):
        given = _given(prior)
        arrays = [as_constant(x).data for x in given if is_array(x) or is_labelled(x)]
        reads = any(x in own for x in given if getattr(x, "ndim", 0)) or any(
            _is_copy(x, y) for x in arrays
        )
        if reads or any(_is_multiple(x, summaries) for x in arrays if np.size(x) <= 10):
            names.append(prior.name)
    text = f"setting the prior of {listing(names)} from the data does no harm"
    return (Caveat("prior", "assumed", text),) if names else ()


def uses(variables: Sequence[Variable], data: Sequence[Variable]) -> bool:
    """Whether the values of these data, and not just their shape, feed the variables."""
    return not set(data).isdisjoint(value_sources(variables))


def is_bound_from_data(bound: Variable, y: Array, conditional: Conditional) -> bool:
    """Whether a censoring bound gives away which values were censored.

    A designed bound is the same for all, or is unrelated to the values that fell short of it.
    One read off the data is, for those, a single filler such as ∞, or follows the value.
    """
    if uses([bound], conditional.own_data):
        return True
    if not is_fixed(bound) or np.size(values := evaluate(bound)) < 2 or values.ndim > y.ndim:
        return False
    seen = ~np.isnan(y)
    bounds, y = np.broadcast_to(values, y.shape)[seen], y[seen]
    if len(np.unique(bounds)) < 2:
        return False
    short = ~np.isclose(bounds, y, rtol=1e-6, atol=0)
    bounds, y = bounds[short], y[short]
    with np.errstate(all="ignore"):
        return any(
            np.allclose(x, x[:1], rtol=1e-6, atol=0) for x in (bounds, bounds - y, bounds / y)
        )


def _priors(model: Any) -> Iterator[FreeVariable]:
    """The free variables, but for the gaps that PyMC imputes in an observed one."""
    random = model.basic_RVs
    plain = lowered(random, {}) if any(map(is_labelled, random)) else random
    for rv, copy in zip(model.free_RVs, plain, strict=False):
        if not is_imputed(rv):
            transform = None if is_labelled(rv) else model.rvs_to_transforms[rv]
            yield FreeVariable(rv.name, copy, transform, set(plain) - {copy})


def _propriety(prior: FreeVariable) -> Caveat | None:
    parts, subject = list(_distributions(prior)), f"the prior of {prior.name!r}"
    ops = [getattr(x.owner.op, "base_rv_op", x.owner.op) for x in parts]
    if any(isinstance(op, compat.FLAT) for op in ops):
        how = "flat" if len(ops) == 1 else "built on a flat one"
        return Caveat("prior", "unproven", f"{subject} is {how}")
    unseen = any(isinstance(op, compat.CustomDistRV) for op in ops)
    custom = unseen or any(isinstance(op, compat.CustomSymbolicDistRV) for op in ops)
    if any(map(_is_unbounded, parts)) or (custom and _has_heavy_end(prior)):
        return Caveat("prior", "unproven", f"{subject} is improper")
    return Caveat("prior", "assumed", f"{subject} is proper") if unseen else None


def _distributions(prior: FreeVariable) -> Iterator[Variable]:
    """A variable's own distribution, and the unnamed ones that it is made of."""
    for x in ancestors([prior.rv], prior.others):
        if x not in prior.others and is_random(x) and is_array(x):
            yield x
            if isinstance(x.owner.op, compat.CustomSymbolicDistRV):
                inner = set(ancestors(inlined(x.owner), x.owner.inputs)) - set(x.owner.inputs)
                yield from (part for part in inner if is_random(part) and is_array(part))


def _is_unbounded(x: Variable) -> bool:
    """Whether a bound or a scale is infinite, or an intrinsic CAR's map falls into parts."""
    op, name = x.owner.op, compat.distribution_name(x.owner.op)
    if name is None or not (isinstance(op, RandomVariable) or name in FINITE):
        return False
    parameters = op.dist_params(x.owner)[FINITE.get(name, slice(None))]
    if isinstance(op, compat.ICARRV):
        neighbours = _value(parameters[0])
        return neighbours is not None and connected_components(np.squeeze(neighbours))[0] > 1
    values = (_value(parameter) for parameter in parameters)
    return any(not np.isfinite(value).all() for value in values if value is not None)


def _value(x: Variable) -> Array | None:
    is_known = is_array(x) and not any(map(is_random, ancestors([x])))
    return evaluate(lowered([x], {})[0]) if is_known else None


def _has_heavy_end(prior: FreeVariable) -> bool:
    """Whether a user's density fails to fall off at some end of the scale that was sampled.

    Its parents are held at 1. What this does not show is taken on trust.
    """
    rv, transform = prior.rv, prior.transform
    parents = prior.others.intersection(ancestors([rv], prior.others))
    [rv_alone] = lowered([rv], {x: pt.ones(x.shape, x.dtype) for x in parents})
    point = pt.dscalar()
    value = pt.full(tuple(evaluate(rv_alone.shape)), point)
    if transform is None:
        # Mass is the density times the width, which grows with the distance.
        far, log_width = FAR_UNTRANSFORMED, pt.log(abs(point))
    else:
        far, log_width = FAR, transform.log_jac_det(value, *rv_alone.owner.inputs).sum()
        value = transform.backward(value, *rv_alone.owner.inputs)
    logp = derived(pm.logp, rv_alone, value.astype(rv.dtype))
    if logp is None or has_loop([logp]) or is_uncertain(log_width):
        return False
    [mass] = Program([point], [logp.sum() + log_width])([far.ravel()])
    near, farther = np.broadcast_to(mass, far.size).reshape(far.shape).T
    return bool((np.isfinite(near) & (farther >= near - 1e-9)).any())


def _given(prior: FreeVariable) -> list[Variable]:
    """The constants and data whose values a prior's parameters use."""
    parameters, parents = prior.rv.owner.inputs, prior.others
    direct = set(ancestors(parameters, parents))
    sources = value_sources([x for x in parameters if x not in parents])
    return [x for x in sources if x in direct and isinstance(x, Constant | SharedVariable)]


def _summaries(y: Array) -> Array:
    """Those that people scale priors by. Round ones are left out, as they prove nothing."""
    if y.size < 2:
        return np.empty(0)
    with np.errstate(all="ignore"):
        found = [np.ptp(y), abs(y).max(), np.log(y.mean())]
        for x in (y, np.log(y)) if y.min() > 0 else (y,):
            found += [x.mean(), np.median(x), x.min(), x.max()]
            found += [moment(x, ddof=ddof) for moment in (np.std, np.var) for ddof in (0, 1)]
        summaries = np.array([*found, *(1 / np.array(found))])
        return summaries[np.isfinite(summaries) & ~_is_round(summaries, 3)]


@np.errstate(all="ignore")
def _is_multiple(constant: Array, summaries: Array) -> bool:
    """Whether some entry is a round multiple of a summary, such as 2.5 standard deviations."""
    entries = np.ravel(constant).astype(float)
    entries = entries[np.isfinite(entries) & ~_is_round(entries, 3)]
    return bool(_is_round(entries[:, None] / summaries, 2).any())


def _is_round(x: Array, digits: int) -> Array:
    scaled = x / 10 ** (np.floor(np.log10(abs(x))) + 1 - digits)
    return (x == 0) | np.isclose(scaled, scaled.round(), rtol=1e-10, atol=0)


def _is_copy(array: Array, y: Array) -> bool:
    return np.size(array) == y.size > 2 and np.ptp(y) > 0 and np.array_equal(np.ravel(array), y)
