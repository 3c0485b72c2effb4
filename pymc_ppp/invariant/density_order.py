"""Ranking an observed value among its replicates by estimated density.

Row 0 of every array is the observed value. It is pooled with the replicates, so that its rank is
uniform under the null however rough the estimate, and a p-value is at least 1 / (replicates + 1).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from pymc_ppp.core.tails import Array
from pymc_ppp.core.ties import tie_tolerance
from pymc_ppp.invariant.density_joint import Dependence, choose_bandwidth, normal_scores
from pymc_ppp.invariant.density_line import line_density

BLOCKS = 16
BAND = 4.0  # standard errors within which two densities cannot be told apart


class Volumes(NamedTuple):
    """How T stretches the sample space at each data set, up to constants. NaN means unknown."""

    speeds: Array  # ‖∇T‖ of each component
    volume: Array  # √det(dT dT′)

    @classmethod
    def unit(cls, values: Array) -> "Volumes":
        """No correction."""
        return cls(np.ones(values.shape), np.ones(len(values)))

    def take(self, rows: Array) -> "Volumes":
        return Volumes(self.speeds[rows], self.volume[rows])


class Smoothed:
    """The corrected density f*(t) = f(t) E(volume | t) of a continuous statistic.

    It is the product of the components' densities in arc length and, for more than one, a term
    for their dependence, whose weights are the volumes in those same coordinates.
    """

    def __init__(self, values: Array, volumes: Volumes, bandwidth: float | None = None) -> None:
        self.values, self.volumes, self.bandwidth = values, volumes, bandwidth
        self._lines = [line_density(*pair) for pair in zip(values.T, volumes.speeds.T, strict=True)]
        self.log_density = np.sum([line.log_density for line in self._lines], axis=0)
        self.variance = np.sum([line.variance for line in self._lines], axis=0)
        if len(self._lines) > 1:
            self._scores = np.stack([normal_scores(line.order) for line in self._lines], axis=-1)
            weights = volumes.volume / np.prod([line.speed for line in self._lines], axis=0)
            known = np.isfinite(weights)
            weights = np.where(known, weights / weights[known].mean(), 1.0)
            self.bandwidth = bandwidth or choose_bandwidth(self._scores)
            self._dependence = Dependence(self._scores, weights, self.bandwidth)
            self.log_density += self._dependence.log_density
            self.variance += self._dependence.variance

    def take(self, rows: Array) -> "Smoothed":
        """The estimate from some of the rows."""
        return Smoothed(self.values[rows], self.volumes.take(rows), self.bandwidth)

    def at(self, points: Array) -> Array:
        """The log density at new points, one a row."""
        found = np.sum([line.at(t) for line, t in zip(self._lines, points.T, strict=True)], axis=0)
        if len(self._lines) == 1:
            return found
        scores = [
            np.interp(t, values[order], known[order])
            for t, values, known in zip(points.T, self.values.T, self._scores.T, strict=True)
            for order in [np.argsort(values)]
        ]
        return found + self._dependence.at(np.stack(scores, axis=-1))


class Counted:
    """The probability function of a discrete statistic, from its values' ``labels``."""

    def __init__(self, labels: Array, depth: Array) -> None:
        self.labels, self._depth = labels, depth
        self.counts = np.bincount(labels)[labels]
        # Of two values seen equally often, the one further out is taken to be the rarer.
        self.log_density = np.log((self.counts + depth * 1e-3) / len(labels))
        self.variance = 1 / self.counts

    @classmethod
    def of(cls, values: Array) -> "Counted":
        """Count the rows of ``values``, taking those that differ by rounding alone as equal."""
        labels, depth = np.zeros(len(values), dtype=int), np.ones(len(values))
        for column in values.T:
            levels = _levels(column)
            sizes = np.bincount(levels)
            below = (np.cumsum(sizes) - sizes / 2)[levels]
            depth *= np.minimum(below, len(column) - below) / len(column)
            labels = np.unique(labels * len(sizes) + levels, return_inverse=True)[1]
        return cls(labels, depth)

    def take(self, rows: Array) -> "Counted":
        """The estimate from some of the rows."""
        return Counted(self.labels[rows], self._depth[rows])


def rounding_error(values: Array) -> Array:
    """How far apart values of one component may be and still tie."""
    return tie_tolerance(np.maximum(np.abs(values), np.quantile(np.abs(values), 0.9)))


def _levels(column: Array) -> Array:
    distinct, inverse = np.unique(column, return_inverse=True)
    tolerance = np.empty(len(distinct))
    tolerance[inverse] = rounding_error(column)
    return np.append(0, np.cumsum(np.diff(distinct) > tolerance[1:]))[inverse]


def counted_level(estimate: Smoothed | Counted) -> float:
    """The log density up to which a value counts as no more probable than the observed one.

    Where the true density has a plateau (a uniform law, or two equally likely values), noise
    would order its values at random. They are all counted if they scatter no more than noise does,
    and, on a continuum, stand apart from the rest.
    """
    log_density, variance = estimate.log_density, estimate.variance
    observed = float(log_density[0])
    if variance[0] > 0.15**2:
        return observed
    distance = np.abs(log_density - observed) / np.sqrt(variance + variance[0])
    band = distance <= BAND
    beside = np.count_nonzero(distance <= 2 * BAND) - band.sum()
    level = np.average(log_density[band], weights=1 / variance[band])
    scatter = np.mean((log_density[band] - level) ** 2 / variance[band])
    if scatter > BAND or (isinstance(estimate, Smoothed) and beside > 0.1 * band.sum()):
        return observed
    return float(log_density[band & (variance <= max(0.15**2, variance[0]))].max())


def share_below(estimate: Smoothed | Counted, level: float) -> float:
    """The share of the rows whose log density is at most ``level``."""
    return float(np.mean(estimate.log_density <= level))


def monte_carlo_error(p: float, n: int, take: Callable[[Array], Smoothed | Counted]) -> float:
    """The error of ``p``, from redoing the whole estimate on balanced halves of the replicates.

    The halves are made of blocks of consecutive rows, which carries an MCMC chain's dependence.
    """
    block = np.arange(n - 1) * BLOCKS // (n - 1)
    halves = (take(np.append(True, signs[block] > 0)) for signs in _balanced_signs())
    errors = [share_below(half, half.log_density[0]) - p for half in halves]
    return float(np.sqrt(np.maximum(np.mean(np.square(errors)), p * (1 - p) / n)))


def _balanced_signs() -> Array:
    return scipy.linalg.hadamard(BLOCKS)[1:]
