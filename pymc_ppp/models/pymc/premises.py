"""What a PyMC model shows of the guarantee's premises: proper priors; nothing set from data."""

from collections.abc import Iterator, Sequence
from typing import Any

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
from pymc_ppp.models.pymc.graph.conditional import Conditional
from pymc_ppp.models.pymc.graph.lowering import lowered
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


def model_caveats(model: Any) -> tuple[Caveat, ...]:
    """Those that hold whatever the data are."""
    priors = (caveat for rv in _parameters(model) if (caveat := _propriety(rv, model)))
    potentials = (f"the replicates ignore the Potential {term.name!r}" for term in model.potentials)
    return (*priors, *(Caveat("likelihood", "unproven", text) for text in potentials))


def data_caveats(model: Any, observed: Variable, y: Array) -> tuple[Caveat, ...]:
    """A prior is made from the data if it reads them, or holds one of their summaries."""
    own = set(graph_inputs([model.rvs_to_values[observed]]))
    y = y[np.isfinite(y)]
    summaries, names = _summaries(y), []
    for rv in _parameters(model):
        given = _given(rv, model)
        arrays = [as_constant(x).data for x in given if is_array(x) and x.type.dtype != "bool"]
        reads = any(x in own for x in given if x.ndim) or any(_is_copy(x, y) for x in arrays)
        if reads or any(_is_multiple(x, summaries) for x in arrays if np.size(x) <= 10):
            names.append(rv.name)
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


def _parameters(model: Any) -> list[Variable]:
    """The free variables, but for the gaps that PyMC imputes in an observed one."""
    return [rv for rv in model.free_RVs if not rv.name.endswith("_unobserved")]


def _propriety(rv: Variable, model: Any) -> Caveat | None:
    parts = list(_distributions(rv, model))
    if any(isinstance(x.owner.op, compat.FLAT) for x in parts):
        how = "flat" if isinstance(rv.owner.op, compat.FLAT) else "built on a flat one"
        return Caveat("prior", "unproven", f"the prior of {rv.name!r} is {how}")
    custom = [x for x in parts if isinstance(x.owner.op, compat.CustomDistRV)]
    if any(map(_is_unbounded, parts)) or (custom and _has_heavy_end(rv, model)):
        return Caveat("prior", "unproven", f"the prior of {rv.name!r} is improper")
    return Caveat("prior", "assumed", f"the prior of {rv.name!r} is proper") if custom else None


def _distributions(rv: Variable, model: Any) -> Iterator[Variable]:
    """A variable's own distribution, and the unnamed ones that it is made of."""
    others = {x for x in model.basic_RVs if x is not rv}
    for x in ancestors([rv], others):
        if x not in others and is_random(x) and hasattr(x, "ndim"):
            yield x
            if isinstance(x.owner.op, compat.CustomSymbolicDistRV):
                inner = ancestors(inlined(x.owner), x.owner.inputs)
                yield from (v for v in inner if is_random(v) and v not in x.owner.inputs)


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


def _has_heavy_end(rv: Variable, model: Any) -> bool:
    """Whether a user's density fails to fall off at some end of the scale that was sampled.

    Its parents are held at 1. What this does not show is taken on trust.
    """
    parents = [x for x in ancestors(rv.owner.inputs, model.basic_RVs) if x in model.basic_RVs]
    [rv_alone] = lowered([rv], {x: pt.ones(x.shape, x.dtype) for x in parents})
    point, transform = pt.dscalar(), model.rvs_to_transforms[rv]
    value = pt.full(rv_alone.shape, point)
    if transform is None:
        # Mass is the density times the width, which grows with the distance.
        far, log_width = FAR_UNTRANSFORMED, pt.log(abs(point))
    else:
        far, log_width = FAR, transform.log_jac_det(value, *rv_alone.owner.inputs).sum()
        value = transform.backward(value, *rv_alone.owner.inputs)
    logp = derived(pm.logp, rv_alone, value.astype(rv.dtype))
    if logp is None or is_uncertain(log_width):
        return False
    [mass] = Program([point], [logp.sum() + log_width])([far.ravel()])
    near, farther = np.broadcast_to(mass, far.size).reshape(far.shape).T
    return bool((np.isfinite(near) & (farther >= near - 1e-9)).any())


def _given(rv: Variable, model: Any) -> list[Variable]:
    """The constants and data whose values a prior's parameters use."""
    parameters = rv.owner.inputs
    parents = set(model.basic_RVs)
    direct = set(ancestors(parameters, parents))
    sources = value_sources([x for x in parameters if x not in parents])
    return [
        x
        for x in sources
        if x in direct and isinstance(x, Constant | SharedVariable) and is_array(x)
    ]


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
