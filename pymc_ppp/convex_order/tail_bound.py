"""The most mass that a law below a given one in the convex order can put at or below t.

It is the size of the given law's lower tail whose mean is t (Rubin-Delanchy and Lawson, Lemma 2).
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy

from pymc_ppp.core.tails import EPS, Array

MAX_ATOMS = 2**22
NEGLIGIBLE = 1e-300


def law_bound(t: Array, law: Any) -> Array:
    """The bound at each of the points t, all below the mean, for a SciPy distribution."""
    quantile = law.ppf if hasattr(law, "ppf") else law.icdf
    if hasattr(law, "pmf") and law.pmf(quantile(0.5)) > 0:
        atoms, masses = _atoms(law, quantile, t.max())
        return np.array([discrete_bound(point, atoms, masses) for point in t])
    return np.array([_continuous_bound(point, float(law.cdf(point)), quantile) for point in t])


def discrete_bound(t: float, atoms: Array, masses: Array) -> float:
    """The least E(c − Y)₊ / (c − t) over the sorted atoms c above t, and at most 1."""
    shortfall = np.cumsum(np.cumsum(masses)[:-1] * np.diff(atoms))
    shortfall = np.concatenate([[0], shortfall])
    above = atoms > t
    return float(np.min(shortfall[above] / (atoms[above] - t), initial=1))


def _atoms(law: Any, quantile: Callable[[float], float], t: float) -> tuple[Array, Array]:
    """The law's atoms and their masses, from the lowest up to where their mean passes t."""
    family = getattr(law, "dist", law)
    if hasattr(family, "xk"):  # rv_discrete(values=...), whose atoms need not be whole numbers
        return family.xk + (law.support()[0] - family.xk[0]), family.pk
    lowest = max(quantile(NEGLIGIBLE), law.support()[0])
    count = 64
    while count <= MAX_ATOMS:
        atoms = lowest + np.arange(count)
        masses = law.pmf(atoms)
        if masses @ (atoms - t) > 0 or masses.sum() > 1 - 1e-12:
            return atoms, masses
        count *= 4
    raise ValueError(
        f"The bound needs more than {MAX_ATOMS:,} of the reference's atoms. Pass a continuous law."
    )


def _continuous_bound(t: float, below: float, quantile: Callable[[float], float]) -> float:
    """The w at which the quantiles up to w average t; ``below`` is the mass up to t."""

    def excess(low: float, high: float) -> float:
        """The integral of quantile − t, in units of ``below`` so that it cannot underflow."""
        # full_output keeps quad quiet where rounding in quantile − t puts epsrel out of reach.
        return scipy.integrate.quad(
            lambda u: quantile(min(u * below, 1 - EPS)) - t,
            low,
            high,
            epsabs=0,
            epsrel=1e-10,
            limit=200,
            full_output=True,
        )[0]

    if below < NEGLIGIBLE:
        return 0.0 if below == 0 else _continuous_bound(quantile(NEGLIGIBLE), NEGLIGIBLE, quantile)
    low, deficit = 1.0, max(-excess(0, 1), 0)
    while (gain := excess(low, high := min(2 * low, 1 / below))) < deficit:
        if high == 1 / below:
            return 1.0
        low, deficit = high, deficit - gain
    return below * scipy.optimize.brentq(lambda w: excess(low, w) - deficit, low, high, rtol=1e-10)
