"""Statistics built on moments about the mean, so that a large offset cancels nothing."""

import numpy as np

from pymc_ppp.core.tails import EPS, Array


def mean(y: Array, axis: int = -1) -> Array:
    return y.sum(axis) / y.shape[axis]


def var(y: Array, axis: int = -1) -> Array:
    """The sample variance, with n − 1 below."""
    deviations = _deviations(y, axis)
    return dot(deviations, deviations) / (y.shape[axis] - 1)


def std(y: Array, axis: int = -1) -> Array:
    return np.sqrt(var(y, axis))


def dispersion(y: Array, axis: int = -1) -> Array:
    """The variance over the mean."""
    return var(y, axis) / mean(y, axis)


def skew_kurtosis(y: Array, axis: int = -1) -> Array:
    """The pair (m₃/m₂^(3/2), m₄/m₂² − 3) of central moments, on a new last axis."""
    deviations, second = centred(y, axis)
    squares = deviations * deviations
    third, fourth = (dot(squares, other) / y.shape[axis] for other in (deviations, squares))
    return np.stack([third / second**1.5, fourth / second**2 - 3], axis=-1)


def skew(y: Array, axis: int = -1) -> Array:
    return skew_kurtosis(y, axis)[..., 0]


def kurtosis(y: Array, axis: int = -1) -> Array:
    """The excess over a Normal's 3."""
    return skew_kurtosis(y, axis)[..., 1]


def autocorrelation(y: Array, axis: int = -1) -> Array:
    """At lag 1, in the order of the rows."""
    deviations, second = centred(y, axis)
    return dot(deviations[..., 1:], deviations[..., :-1]) / y.shape[axis] / second


def centred(y: Array, axis: int = -1) -> tuple[Array, Array]:
    """Deviations from the mean, along what is then the last axis, and their mean square.

    That is NaN for constant data, whose deviations are only the rounding of their mean.
    """
    deviations = _deviations(y, axis)
    second = dot(deviations, deviations) / y.shape[axis]
    rounding = 4 * EPS * np.take(y, 0, axis)
    return deviations, np.where(second > rounding * rounding, second, np.nan)


def _deviations(y: Array, axis: int) -> Array:
    y = y if axis == -1 else np.moveaxis(y, axis, -1)
    return y - mean(y)[..., None]


def dot(a: Array, b: Array) -> Array:
    """Sums of products over the last axis, with no temporary array."""
    return np.einsum("...i,...i->...", a, b)
