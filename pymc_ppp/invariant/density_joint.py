"""How two or three components depend on each other: a kernel estimate on their normal scores."""

from itertools import product

import numpy as np
import scipy
from scipy import special

from pymc_ppp.core.tails import Array

EXTENT = 5.5  # of the grid, in standard deviations
CELLS_PER_BANDWIDTH = 1.5
BANDWIDTHS = 2.0 ** np.arange(-1.5, 1.1, 0.5)  # multiples of Scott's rule
EMPTY = 1e-12  # a density this low is no more than rounding error


def normal_scores(order: Array) -> Array:
    """Φ⁻¹ of the ranks, from the order that sorts the values."""
    scores = np.empty(len(order))
    scores[order] = special.ndtri((np.arange(len(order)) + 0.5) / len(order))
    return scores


class Dependence:
    """The copula density times E(weight | scores), with a kernel shaped like the scores' cloud."""

    def __init__(self, scores: Array, weights: Array, bandwidth: float) -> None:
        n, dimension = scores.shape
        spreads, axes = np.linalg.eigh(scores.T @ scores / n)
        spreads = spreads.clip(EMPTY)
        self._whiten = (axes / np.sqrt(spreads)) @ axes.T
        self._stratum = bandwidth / CELLS_PER_BANDWIDTH
        self._half = int(EXTENT / self._stratum)
        self._log_unit = np.log(n * self._stratum**dimension) + np.log(spreads).sum() / 2
        # Smoothing and binning add variance; drawing the points in first takes it out again.
        shrink = np.sqrt(1 - bandwidth**2 - self._stratum**2 / 3)
        source, target = self._strata(scores * shrink), self._strata(scores)
        self._field = scipy.ndimage.gaussian_filter(
            _binned(source, weights, 2 * self._half + 2), CELLS_PER_BANDWIDTH, mode="constant"
        )
        others = self._read(target) - weights * _own_share(source, target)
        self.log_density = self._log_ratio(others, scores)
        """At each point, from the other points alone."""
        overlap = (2 * np.sqrt(np.pi) * CELLS_PER_BANDWIDTH) ** -dimension
        self.variance = overlap * np.mean(weights**2) / np.mean(weights) / others.clip(EMPTY)

    def at(self, scores: Array) -> Array:
        """The log of the estimate at new scores."""
        return self._log_ratio(self._read(self._strata(scores)), scores)

    def _strata(self, scores: Array) -> Array:
        return (self._whiten @ scores.T / self._stratum + self._half).clip(0, 2 * self._half)

    def _read(self, strata: Array) -> Array:
        return scipy.ndimage.map_coordinates(self._field, strata, order=1)

    def _log_ratio(self, mass: Array, scores: Array) -> Array:
        independent = -(np.vecdot(scores, scores) + scores.shape[1] * np.log(2 * np.pi)) / 2
        return np.log(mass.clip(EMPTY)) - self._log_unit - independent


def choose_bandwidth(scores: Array) -> float:
    """The bandwidth with the best leave-one-out likelihood. It depends on the ranks alone."""
    n, dimension = scores.shape
    candidates = np.unique((BANDWIDTHS * n ** (-1 / (dimension + 4))).clip(0.03 * dimension, 0.6))
    best, chosen = -np.inf, candidates[-1]
    for bandwidth in candidates[::-1]:
        # The floor keeps a few isolated points from deciding.
        fit = Dependence(scores, np.ones(n), bandwidth).log_density.clip(-5).mean()
        if fit < best:
            break
        best, chosen = fit, bandwidth
    return float(chosen)


def _binned(strata: Array, weights: Array, size: int) -> Array:
    """Each weight shared among the corners of its stratum."""
    shape = (size,) * len(strata)
    base = strata.astype(int)
    shares = np.stack([1 - (strata - base), strata - base], axis=1)
    first = np.ravel_multi_index(tuple(base), shape)
    grid = np.zeros(size ** len(strata))
    for corner in product((0, 1), repeat=len(strata)):
        share = weights * shares[np.arange(len(strata)), corner].prod(0)
        np.add.at(grid, first + np.ravel_multi_index(corner, shape), share)
    return grid.reshape(shape)


def _own_share(source: Array, target: Array) -> Array:
    """What a unit weight binned at ``source`` adds to the smoothed grid as read at ``target``."""
    impulse = np.zeros(31)
    impulse[15] = 1
    kernel = scipy.ndimage.gaussian_filter1d(impulse, CELLS_PER_BANDWIDTH)
    a, b = source % 1, target % 1
    offset = (target.astype(int) - source.astype(int)).clip(-14, 14) + 15
    level = (a * b + (1 - a) * (1 - b)) * kernel[offset]
    return (level + (1 - a) * b * kernel[offset + 1] + a * (1 - b) * kernel[offset - 1]).prod(0)
