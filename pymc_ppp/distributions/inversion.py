"""Quantiles of a law that offers only its distribution function."""

from collections.abc import Callable

import numpy as np

from pymc_ppp.core.tails import Array

WIDENINGS = 260  # sixteenfold each, which passes the largest float
HALVINGS = 1100  # enough to reach the smallest
TOLERANCE = 1e-12


def quantile(cdf: Callable[[Array], Array], u: Array, start: Array, discrete: bool) -> Array:
    """The least y with cdf(y) ≥ u, by bisection around ``start``; NaN where the cdf is."""
    start = np.broadcast_to(np.floor(start), u.shape)
    low, high = start - 1, start + 1
    for _ in range(WIDENINGS):
        too_high, too_low = cdf(low) >= u, cdf(high) < u
        if not (too_high.any() or too_low.any()):
            break
        width = 16 * (high - low)
        low, high = np.where(too_high, low - width, low), np.where(too_low, high + width, high)
    undefined = np.isnan(cdf(high))
    for _ in range(HALVINGS):
        middle = np.floor((low + high) / 2) if discrete else (low + high) / 2
        if not (~undefined & (middle > low) & (high - low > TOLERANCE * abs(middle) + 1e-30)).any():
            break
        reached = cdf(middle) >= u
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return np.where(undefined, np.nan, high)
