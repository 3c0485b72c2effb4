"""The one rule for when two computed values are equal."""

import numpy as np

from pymc_ppp.core.tails import EPS, Array


def tie_tolerance(magnitude: Array | float, terms: float = np.inf) -> Array:
    """How far rounding alone may part two results, each of so many terms of this magnitude."""
    return np.clip(2 * np.sqrt(terms), 16, 100) * EPS * np.asarray(magnitude)
