"""Statistics that measure departure from a Normal shape. None depends on location or scale."""

from functools import lru_cache

import numpy as np
from numpy.polynomial.polynomial import polyval
from scipy import special

from pymc_ppp.core.tails import Array
from pymc_ppp.statistics.moments import centred, skew_kurtosis

# Royston (1992), algorithm AS R94: corrections to the two largest weights, in powers of n^(-1/2).
ROYSTON = (
    (0.0, 0.221157, -0.147981, -2.071190, 4.434685, -2.706056),
    (0.0, 0.042981, -0.293762, -1.752461, 5.682633, -3.582633),
)


def jarque_bera(y: Array, axis: int = -1) -> Array:
    """n (skew²/6 + kurtosis²/24), which is large when the shape is not Normal."""
    return np.shape(y)[axis] * (skew_kurtosis(y, axis) ** 2 @ [1 / 6, 1 / 24])


def shapiro_wilk(y: Array, axis: int = -1) -> Array:
    """Shapiro and Wilk's W, which is near 1 when the shape is Normal. NaN below three values."""
    deviations, second = centred(y, axis)
    n = deviations.shape[-1]
    return (np.sort(deviations, axis=-1) @ _shapiro_weights(n)) ** 2 / (n * second)


@lru_cache(maxsize=32)
def _shapiro_weights(n: int) -> Array:
    if n < 3:
        return np.full(n, np.nan)
    scores = special.ndtri((np.arange(1, n + 1) - 0.375) / (n + 0.25))
    weights = scores / np.linalg.norm(scores)
    if n == 3:
        return weights
    ends = 2 if n > 5 else 1
    for i in range(ends):
        weights[-1 - i] += polyval(n**-0.5, ROYSTON[i])
        weights[i] = -weights[-1 - i]
    middle = weights[ends:-ends]
    middle *= np.sqrt(1 - 2 * np.sum(weights[:ends] ** 2)) / np.linalg.norm(middle)
    return weights
