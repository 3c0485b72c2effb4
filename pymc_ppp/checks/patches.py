"""Patches: the least change to a law that mends a fault, made on its residuals' scale.

A patch maps the residuals through a rising function, so the patched law is G(F(y)). Its gain is
the log likelihood that it adds, less one for each parameter: an estimate of a refit's elpd gain.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import scipy
from scipy import special

from pymc_ppp.core.tails import TINY, Array
from pymc_ppp.distributions.real_line import normal_log_density, t_log_density
from pymc_ppp.residuals.residuals import normal_quantile

NARROW = 1e-5  # a value with no mass of its own stands for an interval this wide
FITTED_VALUES = 1500
ROUNDS = 6


@dataclass(frozen=True)
class Intervals:
    """The (2, values) ends of each residual's range, after the patches in ``maps``."""

    ends: Array
    free_scale: bool
    """The model has a scale, which a refit would change along with any other mend."""
    maps: tuple[Callable[[Array], Array], ...] = ()

    @classmethod
    def of(cls, low: Array, high: Array, *, free_scale: bool) -> "Intervals":
        low, high = np.nan_to_num([low, high])
        return cls(np.array([low, np.maximum(high, low + NARROW)]), free_scale)

    def mapped(self, rising: Callable[[Array], Array]) -> "Intervals":
        low, high = rising(self.ends)
        ends = np.array([low, np.maximum(high, low + NARROW**2)])
        return Intervals(ends, self.free_scale, (*self.maps, rising))

    @cached_property
    def log_masses(self) -> Array:
        return log_mass(*self.ends)

    @cached_property
    def moments(self) -> tuple[Array, Array]:
        """The mean and the variance of a standard Normal within each interval."""
        low, high = self.ends
        mean, variance, wide = (low + high) / 2, np.zeros(len(low)), high - low > 1e-3
        ratios = np.exp(normal_log_density(self.ends[:, wide]) - self.log_masses[wide])
        mean[wide] = ratios[0] - ratios[1]
        variance[wide] = 1 + low[wide] * ratios[0] - high[wide] * ratios[1] - mean[wide] ** 2
        return mean, variance.clip(0, 1 - 1e-9)

    @property
    def squares(self) -> Array:
        return self.moments[0] ** 2 + self.moments[1]

    @cached_property
    def plain(self) -> "Intervals":
        """With the best location and scale."""
        return Reshape(scale=True).fit(self)[1]

    def gain_over(self, before: "Intervals") -> float:
        return float((self.log_masses - before.log_masses).sum())

    def rescaled(self) -> "Intervals":
        """With the best scale, if the model has one."""
        if not self.free_scale:
            return self
        scale = np.sqrt(max(self.squares.mean(), TINY))
        return self.mapped(lambda z: z / scale)


def log_mass(low: Array, high: Array) -> Array:
    """log(Φ(high) − Φ(low))."""
    logs = normal_log_density((low + high) / 2) + np.log(np.maximum(high - low, TINY))
    wide = high - low > 1e-3
    low, high = low[wide], high[wide]
    near, far = special.log_ndtr(np.where(low > 0, [-low, -high], [high, low]))
    logs[wide] = near + np.log(-np.expm1(far - near))
    return logs


class Patch(Protocol):
    def fit(self, intervals: Intervals) -> tuple[float, Intervals]:
        """The gain, and the residuals under the patched law."""


def _net(after: Intervals, before: Intervals, cost: float) -> tuple[float, Intervals]:
    """A patch earns only what the model's own scale could not."""
    after = after.rescaled()
    return after.gain_over(before.rescaled()) - cost, after


@dataclass(frozen=True)
class Shift:
    """A shift of the mean along a pattern that took ``cost`` parameters to find."""

    pattern: Array
    cost: float = 1.0

    def fit(self, intervals: Intervals) -> tuple[float, Intervals]:
        slope, after = 0.0, intervals
        for _ in range(3 if intervals.moments[1].any() else 1):  # Newton; one step if no atoms
            mean, variance = after.moments
            slope += self.pattern @ mean / max(self.pattern**2 @ (1 - variance), TINY)
            after = intervals.mapped(lambda z, slope=slope: z - slope * self.pattern)  # type: ignore[misc]
        return _net(after, intervals, self.cost)


@dataclass(frozen=True)
class Spread:
    """A log scale that is linear in a pattern."""

    pattern: Array
    cost: float = 1.0

    def fit(self, intervals: Intervals) -> tuple[float, Intervals]:
        x = self.pattern - self.pattern.mean()
        x, squares = x / max(x.std(), TINY), intervals.squares.clip(min=TINY)
        slope = 0.0
        for _ in range(2 * ROUNDS):  # Newton's steps, with the intercept profiled out
            weights = special.softmax(np.log(squares) - 2 * slope * x)
            centre = weights @ x
            slope += np.clip(centre / max(2 * weights @ (x - centre) ** 2, TINY), -0.5, 0.5)
        scale = np.exp(slope * x)
        scale *= np.sqrt((squares / scale**2).mean() / squares.mean())
        return _net(intervals.mapped(lambda z: z / scale), intervals, self.cost)


@dataclass(frozen=True)
class GroupShift:
    """An effect for each group, times a column, with one variance. Scored by leave-one-out."""

    codes: Array
    column: Array | float = 1.0

    def fit(self, intervals: Intervals) -> tuple[float, Intervals]:
        mean, variance = intervals.moments
        codes, x = self.codes.clip(min=0), self.column * (self.codes >= 0)
        information = x**2 * (1 - variance)
        totals, sums = (np.bincount(codes, term)[codes] - term for term in (information, x * mean))
        typical, best = max(np.bincount(codes, information).mean(), TINY), (-np.inf, intervals)
        for precision in typical * np.geomspace(1e-3, 10, 9):
            shift, scale = x * sums / (totals + precision), np.sqrt(1 + x**2 / (totals + precision))
            left_out = intervals.mapped(lambda z, a=shift, b=scale: (z - a) / b)  # type: ignore[misc]
            best = max(best, _net(left_out, intervals, 1), key=lambda scored: scored[0])
        return best


@dataclass(frozen=True)
class GroupSpread:
    """A variance for each group, from an inverse gamma law. Scored by leave-one-out."""

    codes: Array

    def fit(self, intervals: Intervals) -> tuple[float, Intervals]:
        codes, squares = self.codes + 1, intervals.squares / intervals.squares.mean()
        counts, sums = np.bincount(codes)[codes] - 1, np.bincount(codes, squares)[codes] - squares
        priors = np.array([[1], [3], [8], [20], [60]])
        variances = (priors + sums) / (priors + counts)
        logs = t_log_density(np.sqrt(squares / variances), priors + counts) - np.log(variances) / 2
        best = logs.sum(axis=1).argmax()
        gain = float((logs[best] - normal_log_density(np.sqrt(squares))).sum()) - 1
        return gain, intervals.mapped(lambda z: z / np.sqrt(variances[best])).rescaled()


@dataclass(frozen=True)
class Reshape:
    """Jones and Pewsey's sinh–arcsinh law, with some of its parameters free."""

    location: bool = True
    scale: bool = False
    skew: bool = False
    tails: bool = False

    def fit(self, intervals: Intervals) -> tuple[float, Intervals]:
        shaped = self.skew or self.tails
        mean, (low, high), weights = _representatives(intervals)
        centre = np.average(mean, weights=weights) * self.location
        spread = np.sqrt(np.average((mean - centre) ** 2, weights=weights) + 1e-2)
        free = np.array([self.location, self.scale or shaped, self.skew, self.tails])
        start = np.array([centre, np.log(spread) * free[1], 0, 0])

        def loss(values: Array) -> tuple[float, Array]:
            moved, slopes = _sinh_arcsinh(np.array([low, high]), values, slopes=True)
            logs = log_mass(*moved)
            (of_low, of_high), weight = (
                np.exp(normal_log_density(moved) - logs),
                weights / weights.sum(),
            )
            return -weight @ logs, (slopes[:, 0] * of_low - slopes[:, 1] * of_high) @ weight

        reach = np.array([5 * spread, 5, 3, 2]) * free
        limits = scipy.optimize.Bounds(start - reach, start + reach)
        options = {"maxiter": 25, "ftol": 1e-6}
        found = scipy.optimize.minimize(loss, start, jac=True, bounds=limits, options=options)
        after = intervals.mapped(lambda z: _sinh_arcsinh(z, found.x)[0])
        if not shaped:
            return after.gain_over(intervals) - 1, after
        # The location and the scale have their own checks, and take their own gains.
        return after.gain_over(intervals.plain) - 1, after


@dataclass(frozen=True)
class Both:
    """One patch, and then another if that gains too."""

    first: Patch
    second: Patch

    def fit(self, intervals: Intervals) -> tuple[float, Intervals]:
        gain, after = self.first.fit(intervals)
        more, last = self.second.fit(after)
        return (gain + more, last) if more > 0 else (gain, after)


def _representatives(intervals: Intervals) -> tuple[Array, Array, Array]:
    """The outermost intervals and an even sample of the rest: their means, ends and weights."""
    mean = intervals.moments[0]
    order, step = np.argsort(mean), -(-len(mean) // FITTED_VALUES)
    weights = np.ones(len(mean))
    if step > 1:
        inner = weights[FITTED_VALUES // 8 : -FITTED_VALUES // 8]
        inner[:] = step * (np.arange(len(inner)) % step == step // 2)
    kept = order[weights > 0]
    return mean[kept], intervals.ends[:, kept], weights[weights > 0]


def _sinh_arcsinh(z: Array, values: Array, slopes: bool = False) -> tuple[Array, Array]:
    """The map at (location, log scale, skew, log tail weight); and its slopes in those."""
    location, scale, skew, tails = values[0], np.exp(values[1]), values[2], np.exp(values[3])
    standard = (z - location) / scale
    angle = tails * np.arcsinh(standard)
    inner = np.clip(angle - skew, -8, 8)
    if not slopes:
        return np.sinh(inner), z
    rate = -tails / np.hypot(1, standard)
    return np.sinh(inner), np.cosh(inner) * [rate / scale, rate * standard, 0 * z - 1, angle]


@dataclass(frozen=True)
class Histogram:
    """A free mass for each of several ranges of the residuals."""

    def fit(self, intervals: Intervals) -> tuple[float, Intervals]:
        mean = intervals.moments[0]
        count = int(np.clip(len(mean) ** 0.4, 4, 16))
        grid = np.linspace(0, 1, count + 1)
        low, high = special.ndtr(intervals.ends)
        sample = slice(None, None, -(-len(mean) // (8 * FITTED_VALUES)))
        below = (grid[1:, None] - low[sample]) / np.maximum(high - low, TINY)[sample]
        shares = np.append(0, below.clip(0, 1).mean(axis=1))
        shares = (len(mean) * shares / shares[-1] + count * grid / 2) / (len(mean) + count / 2)

        def rising(z: Array) -> Array:
            lower = np.interp(special.ndtr(z), grid, shares)
            return normal_quantile(lower, np.interp(special.ndtr(-z), grid, 1 - shares[::-1]))

        after = intervals.mapped(rising)
        return after.gain_over(intervals) - (count - 1), after


@dataclass(frozen=True)
class ExtraZeros:
    """A share of zeros beside the law, whose mean then rises. ``zero`` marks the observed ones."""

    zero: Array

    def fit(self, intervals: Intervals) -> tuple[float, Intervals]:
        share, shifted = float(self.zero.mean()) / 2, intervals
        for _ in range(2 * ROUNDS):  # expectation and maximisation
            extra = self.zero * share / (share + (1 - share) * np.exp(shifted.log_masses))
            share, (mean, variance) = min(extra.mean(), 0.999), shifted.moments
            step = (1 - extra) @ mean / max((1 - extra) @ (1 - variance), TINY)
            shifted = shifted.mapped(lambda z, step=step: z - step)  # type: ignore[misc]

        def rising(z: Array) -> Array:
            above = (1 - share) * special.ndtr(-z)
            return np.where(z < -30, z, normal_quantile(1 - above, above))

        after = shifted.mapped(rising)
        after.ends[0, self.zero] = -38
        return after.gain_over(intervals) - 1, after


@dataclass(frozen=True)
class Odds:
    """A factor on the odds of one value, with its log linear in a pattern.

    ``edges`` is the (2, values) range of that value's residual, and ``at`` marks where it was seen.
    """

    edges: Array
    at: Array
    pattern: Array | float = 1.0

    def fit(self, intervals: Intervals) -> tuple[float, Intervals]:
        edges = self.edges
        for earlier in intervals.maps:
            edges = earlier(edges)
        low, high = special.ndtr(edges)
        chance, slope = (high - low).clip(1e-300, 1 - 1e-15), 0.0
        x = np.broadcast_to(self.pattern / max(np.abs(self.pattern).max(), TINY), chance.shape)
        for _ in range(2 * ROUNDS):
            now = special.expit(special.logit(chance) + slope * x)
            slope += np.clip(x @ (self.at - now) / (x**2 @ (now * (1 - now)) + 1e-9), -2, 2)
        added = np.expm1(slope * x)
        total = 1 + added * chance

        def rising(z: Array) -> Array:
            within = special.ndtr(z).clip(low, high)
            below = special.ndtr(z) + added * (within - low)
            return normal_quantile(
                below / total, (special.ndtr(-z) + added * (high - within)) / total
            )

        return float(slope * x @ self.at - np.log(total).sum()) - 1, intervals.mapped(rising)
