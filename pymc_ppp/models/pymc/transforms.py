"""What a variable's transform does to its law.

PyMC samples a density on the values that the transform can reach, and does not normalise it again.
So a transform that reaches less than the support truncates the variable's law. The mass that it
cuts off depends on the parameters of that law, so their priors change as well.
"""

from enum import Enum, auto
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms
from pytensor.graph.basic import Variable, equal_computations
from pytensor.graph.traversal import ancestors

from pymc_ppp.models.pymc.dependence import Dependence
from pymc_ppp.models.pymc.graph.lowering import is_labelled
from pymc_ppp.models.pymc.graph.program import evaluate, is_fixed, is_random

# Each maps the real line onto an interval, value by value. A subclass may do anything.
ONTO_INTERVAL = (
    type(transforms.log),
    type(transforms.log_exp_m1),
    type(transforms.logodds),
    transforms.Interval,
)
ORDERING = type(transforms.ordered)


class Narrowing(Enum):
    INTERVAL = auto()  # each value is kept between two bounds
    ORDER = auto()  # the values are kept in order, and perhaps between bounds
    UNKNOWN = auto()  # anything else, such as a fixed sum or the user's own transform


def narrowed_variables(dependence: Dependence) -> dict[Variable, Narrowing]:
    """The free variables whose transforms may change their laws."""
    found = {rv: _narrowing(rv, dependence) for rv in dependence.model.free_RVs}
    return {rv: narrowing for rv, narrowing in found.items() if narrowing}


def truncated_by(transform: Any, rv: Variable) -> Variable:
    """The law that a transform onto an interval leaves of a distribution."""
    return pm.Truncated.dist(rv, *_reach(transform, rv))


def _narrowing(rv: Variable, dependence: Dependence) -> Narrowing | None:
    transform = dependence.model.rvs_to_transforms[rv]
    if transform is None:
        return None
    plain = next(filter(is_random, ancestors([dependence.plain[rv]])))
    default = _default_transform(plain)
    if is_labelled(rv):  # pymc.dims has transforms of its own, under the same names
        is_default = default is not None and transform.name == default.name
        return None if is_default else Narrowing.UNKNOWN
    if _is_same(transform, default, rv, dependence.model.rvs_to_values[rv]):
        return None
    kinds = {type(step) for step in _steps(transform)} - set(ONTO_INTERVAL)
    if kinds:
        return Narrowing.ORDER if kinds == {ORDERING} else Narrowing.UNKNOWN
    return None if _reaches_as_far(transform, default, rv) else Narrowing.INTERVAL


def _default_transform(rv: Variable) -> Any:
    """The one that PyMC would choose, which reaches the whole support."""
    copy, scratch = rv.owner.clone().outputs[rv.index], pm.Model(model=None)
    scratch.register_rv(copy, "copy")
    return scratch.rvs_to_transforms[copy]


def _is_same(transform: Any, default: Any, rv: Variable, value: Variable) -> bool:
    if transform is default:
        return True
    if type(transform) is not type(default):
        return False
    ours, theirs = (x.backward(value, *rv.owner.inputs) for x in (transform, default))
    return equal_computations([ours], [theirs])


def _steps(transform: Any) -> list[Any]:
    if type(transform) is transforms.Chain:
        return [step for link in transform.transform_list for step in _steps(link)]
    return [transform]


def _reach(transform: Any, rv: Variable) -> tuple[Variable, Variable]:
    """The least and the greatest value that a transform onto an interval gives."""
    ends = [transform.backward(pt.constant(end), *rv.owner.inputs) for end in (-np.inf, np.inf)]
    return pt.minimum(*ends), pt.maximum(*ends)


def _reaches_as_far(transform: Any, default: Any, rv: Variable) -> bool:
    """As softplus does in the place of the exponential."""
    if type(default) not in ONTO_INTERVAL:
        return False
    bounds = (*_reach(transform, rv), *_reach(default, rv))
    if not all(map(is_fixed, bounds)):
        return False
    lower, upper, least, greatest = map(evaluate, bounds)
    return bool(np.all(lower <= least) and np.all(upper >= greatest))
