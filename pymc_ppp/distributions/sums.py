"""Tails of a sum of independent Gamma or Student-t values."""

from functools import lru_cache

import numpy as np
from scipy import special

from pymc_ppp.core.tails import Array, Tails

NEWTON_STEPS = 60
T_RESOLUTION = 1e-11
RAY = np.exp(1j * np.pi / 8)  # along it both exp(iωx) and exp(−ω²) decay
STEP = 0.08
FREQUENCIES = RAY * np.exp(np.arange(-36, 3, STEP))  # for a sum over the root of its size
NU_STEP, NU_POINTS = 0.04, np.arange(-2, 4)


def gamma_effective_shape(shape: Array, scale: Array) -> Array:
    """The shape of the Gamma that is as skewed as each row's sum."""
    return (shape * scale**2).sum(axis=1) ** 3 / (shape * scale**3).sum(axis=1) ** 2


def gamma_saddlepoint(shape: Array, scale: Array, total: float) -> Array:
    """The tilt under which each row's sum has the mean ``total``, as (draws, 1)."""
    tilt, pole = np.zeros((len(scale), 1)), 1 / scale.max(axis=1, keepdims=True)
    for _ in range(NEWTON_STEPS):
        tilted = scale / (1 - tilt * scale)
        means = shape * tilted
        mean, variance = means.sum(axis=1, keepdims=True), np.vecdot(means, tilted)[:, None]
        step = mean * (total - mean) / (total * variance)  # on 1 / mean, which is nearly linear
        tilt = np.minimum(tilt + step, (tilt + pole) / 2)
        if not (step * step * variance > 1e-12).any():
            break
    return tilt


def gamma_sum_tails(shape: Array, scale: Array, tilt: Array) -> Tails:
    """Barndorff-Nielsen's saddlepoint tails. Their error falls with the effective shape."""
    tilt = tilt + 1e-50 / scale[:, :1]  # at the mean itself, the limit from above
    ratio = tilt * scale / (1 - tilt * scale)
    # What twice the divergence has beyond its square term, with no cancellation near the mean.
    series = ratio * ratio**2 * (-2 / 3 + ratio * (1 / 2 - ratio * 2 / 5))
    excess = np.where(abs(ratio) < 1e-3, series, 2 * (ratio - np.log1p(ratio)) - ratio**2)
    square = (shape * ratio**2).sum(axis=1, keepdims=True)
    share = (shape * excess).sum(axis=1, keepdims=True) / square
    root = np.copysign(np.sqrt(square * (1 + share)), tilt)
    z = root - np.log1p(share) / (2 * root)
    return Tails.continuous(special.ndtr(z), special.ndtr(-z))


def t_sum_tails(nu: Array, size: int, total: Array) -> Tails:
    """Of the sum of ``size`` standard t values, by inverting its characteristic function.

    ``nu`` and ``total`` have one entry for each draw. No tail is given below ``T_RESOLUTION`` / 2.
    """
    place = np.log(np.minimum(nu, 1e8)) / NU_STEP
    points = np.floor(np.nan_to_num(place)).astype(int)[:, None] + NU_POINTS
    known, which = np.unique(points, return_inverse=True)
    table = np.array([_beyond_normal(int(point), size) for point in known])
    used = (abs(table) > 1e-17).any(axis=0)
    x = abs(total) / np.sqrt(size)
    integrals = (np.exp(1j * x[:, None] * FREQUENCIES[used]) @ table[:, used].T).imag
    nearby = np.take_along_axis(integrals, which.reshape(points.shape), axis=1)
    lagrange = np.linalg.inv(np.vander(NU_POINTS))
    weights = np.vander(place % 1, len(NU_POINTS)) @ lagrange
    far = np.maximum(special.ndtr(-x) + np.vecdot(weights, nearby) * STEP / np.pi, T_RESOLUTION / 2)
    return Tails.continuous(np.where(total < 0, far, 1 - far), np.where(total < 0, 1 - far, far))


@lru_cache(maxsize=512)
def _beyond_normal(point: int, size: int) -> Array:
    """A Normal's characteristic function less the sum's, at ν = exp(point · NU_STEP).

    A t value is a Normal one with variance ν/χ². Averaging over that keeps small differences exact.
    """
    nu = np.exp(point * NU_STEP)
    step = min(0.14, 0.6 / np.sqrt(nu))
    # The log variance, as far as its density and its part in the mean reach.
    logs = np.arange(-np.log1p(100 / nu + 14 / np.sqrt(nu)), 100 / nu + 14 / np.sqrt(nu), step)
    density = special.softmax(-nu / 2 * (logs + np.expm1(-logs)))
    less_one = np.expm1(-(FREQUENCIES[:, None] ** 2) / (2 * size) * np.exp(logs)) @ density
    return np.expm1(-(FREQUENCIES**2) / 2) - np.expm1(size * special.log1p(less_one))
