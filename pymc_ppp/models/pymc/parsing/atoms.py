"""Where a user's ``logp`` and ``logcdf`` put mass on single values, whatever the dtype says."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from pymc_ppp.core.tails import Array

Function: TypeAlias = Callable[[Array], Array]


def is_counting(mass: Function, cdf: Function, y: Array) -> bool:
    """Whether the distribution function rises by the "density" from each integer to the next."""
    if (y != np.floor(y)).any():
        return False
    k = np.array([y, y + 1])
    at, here, before = mass(k), cdf(k), cdf(k - 1)
    # A formula need not hold outside the support.
    steps = _same(at, here - before) | _same(at, here) | np.isnan(at + here)
    is_uniform = _same(cdf(k - 0.5), (before + here) / 2) | np.isnan(before + here)
    return bool(steps.all() and not is_uniform.all())


def lowest_atom(mass: Function, cdf: Function, y: Array) -> float:
    """The least value of the support, if it has mass; else −∞. Formulas may be wrong below it."""
    for candidate in sorted({0.0, 1.0, float(y.min())}):
        at = np.full(y.shape, candidate)
        here = mass(at)
        # A smooth density may equal its cdf, as Laplace's does, but it has no jump there.
        is_jump = ~np.isclose(mass(at + 1e-9 * max(abs(candidate), 1)), here, rtol=1e-4, atol=0)
        if (here > 0).all() and np.allclose(here, cdf(at), rtol=1e-6, atol=0) and is_jump.any():
            return candidate
    return -np.inf


def _same(a: Array, b: Array) -> Array:
    return np.isclose(a, b, rtol=1e-6, atol=1e-12)
