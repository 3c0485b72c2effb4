"""Pareto-smoothed importance weights (Vehtari, Simpson, Gelman, Yao and Gabry 2024).

They equal those of ArviZ's ``psislw``, which takes one observation at a time, and all its draws.
This takes many observations at once, and only their largest ratios.
"""

import numpy as np
from scipy import special

from pymc_ppp.core.tails import Array

FEWEST_DRAWS = 25
PRIOR_COUNT = 10  # the weight that pulls k towards ½
FITTED_ROWS = 32  # at a time, to stay in the cache
LEVEL = 2.0  # the largest weight, in units of the tail's least, of a tail that needs no smoothing


def tail_length(draws: int) -> int:
    return int(3 * draws**0.5 if draws > 225 else draws / 5)


def largest_k(draws: int) -> float:
    """Beyond this, so many draws cannot be trusted."""
    return min(1 - 1 / np.log10(draws), 0.7)


@np.errstate(all="ignore")
def smoothed_tail(top: Array) -> tuple[Array, Array]:
    """From rows of the largest log ratios, rising, to their weights beside the largest, and k.

    The first column is the cutoff, which is not smoothed. Where equal ratios leave no fit, k is 0
    if the weights are nearly level, and else infinite.
    """
    weights = np.exp(top - top[:, -1:])
    excess = weights[:, 1:] - weights[:, :1]
    parts = [_fit(excess[first : first + FITTED_ROWS]) for first in range(0, len(top), FITTED_ROWS)]
    k, scale = np.concatenate(parts, axis=1)[..., None]
    logs = -np.log1p(-(np.arange(excess.shape[1]) + 0.5) / excess.shape[1])
    quantiles = np.minimum(weights[:, :1] + scale * logs * special.exprel(k * logs), 1)
    fitted = np.isfinite(k + scale)[:, 0]
    weights[fitted, 1:] = quantiles[fitted]
    unfitted = np.where(weights[:, 0] * LEVEL > 1, 0, np.inf)
    return _shared_among_ties(weights, top), np.where(fitted, k[:, 0], unfitted)


def _fit(excess: Array) -> Array:
    """The shape and the scale of a generalised Pareto law, as Zhang and Stephens (2009) do."""
    size = excess.shape[1]
    points, quartile = 30 + int(size**0.5), excess[:, int(size / 4 + 0.5) - 1, None]
    grid = (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile) + 1 / excess[:, -1:]
    terms = -grid[..., None] * excess[:, None]
    shapes = np.log1p(terms, out=terms).mean(axis=2)
    profile = special.softmax(size * (np.log(-grid / shapes) - shapes - 1), axis=1)
    best = np.where(quartile > excess[:, :1], np.vecdot(grid, profile)[:, None], np.nan)
    k = np.log1p(-best * excess).mean(axis=1)
    return np.array([(size * k + PRIOR_COUNT / 2) / (size + PRIOR_COUNT), -k / best[:, 0]])


def _shared_among_ties(weights: Array, top: Array) -> Array:
    """A draw that a sampler repeats has one weight."""
    rises = np.diff(top, axis=1, prepend=np.nan) != 0
    if rises.all():
        return weights
    runs = np.cumsum(rises) - 1
    return (np.bincount(runs, weights.ravel()) / np.bincount(runs))[runs].reshape(top.shape)
