"""A mean that moves with time: steadily, smoothly or in one step."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_ppp.checks.against import smooth_pattern
from pymc_ppp.checks.check import Finding, Pivot, amount
from pymc_ppp.checks.mean import reach
from pymc_ppp.checks.patches import Shift
from pymc_ppp.checks.pivots import best_part, contrast_of, pattern_test, t_test
from pymc_ppp.checks.serial import InTime
from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import ranked_cells, standardised
from pymc_ppp.design.patterns import TablePattern
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source, label_text

MOST_STEPS = 40
STEP_COST = 3  # its size; and its place, which overfits as two parameters do


@dataclass(frozen=True, eq=False)
class _AgainstTime(InTime):
    """A covariate that is itself named "time" has these labels already."""

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        if "time" not in source.design.covariates:
            yield from (cls(source, "time") for _ in super().propose(source))


@dataclass(frozen=True, eq=False)
class TimeTrend(_AgainstTime):
    name, fewest_times = "trend", 3

    @property
    def share(self) -> float:
        return 0.4 if self._contrast.any() else 0

    @property
    def _contrast(self) -> Array:
        design, column = self.source.design, self.time.column
        return design.derived("drift", lambda: contrast_of(standardised(column)[None], design.span))

    def score(self, residuals: Residuals) -> Pivot:
        span = self.source.design.span
        return t_test(self._contrast, residuals.removed(span), span.freedom)

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        (contrast,), way = self._contrast, "upwards" if too_large else "downwards"
        fault = f"the residuals drift {way} over time, by {reach(contrast, residuals)}"
        cure = self.cure("drift", "add a trend in time")
        return Finding(fault, cure, self.scatter(residuals.z[0]), Shift(contrast))


@dataclass(frozen=True, eq=False)
class TimePattern(InTime):
    """A subspace of patterns over the times."""

    upper = 1.0

    def build(self) -> TablePattern:
        raise NotImplementedError

    @property
    def pattern(self) -> TablePattern:
        return self.source.design.derived((self.name, self.against, "in time"), self.build)

    def score(self, residuals: Residuals) -> Pivot:
        return pattern_test(self.pattern, residuals.removed(self.pattern.span))


@dataclass(frozen=True, eq=False)
class TimeSmooth(TimePattern, _AgainstTime):
    name, fewest = "smooth", 12
    omnibus = True

    @property
    def share(self) -> float:
        return 0.3 if len(self.pattern.ranks) else 0

    def build(self) -> TablePattern:
        return smooth_pattern(self.source.design.span, ranked_cells(standardised(self.time.column)))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        part, rank = best_part(self.pattern, residuals.removed(self.pattern.span))
        fault = f"the residuals rise and fall slowly over time, by {reach(part, residuals)}"
        cure = self.cure(
            "smooth in time", "add a spline, a Gaussian process or a random walk in time"
        )
        return Finding(fault, cure, self.scatter(residuals.z[0]), Shift(part, rank))


@dataclass(frozen=True, eq=False)
class LevelShift(TimePattern):
    """One step, at any of some evenly spaced times."""

    name, fewest = "level_shift", 12

    @property
    def share(self) -> float:
        return 1.2 if len(self.pattern.ranks) else 0

    def build(self) -> TablePattern:
        times, codes = len(self.time.labels), self.time.codes
        count = min(times, MOST_STEPS)
        cells = np.where(codes < 0, count, codes * count // times)
        steps = np.tri(count + 1, count - 1, -1)
        steps[-1] = 0.5  # a value with no time
        return TablePattern(
            self.source.design.span, cells, steps, (slice(k, k + 1) for k in range(count - 1))
        )

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        span, codes = self.pattern.span, self.time.codes
        removed, count = residuals.removed(span).mean(axis=0), len(self.time.labels)

        def step(first: int) -> Array:
            return contrast_of(1.0 * (codes >= first)[None], span)[0]

        low, high = 1, count - 1
        for points in (MOST_STEPS, 12, 12):  # closing in on the very time
            firsts = np.unique(np.linspace(low, high, points).round().astype(int))
            best = int(np.argmax([abs(step(first) @ removed) for first in firsts]))
            low, high = firsts[max(best - 1, 0)], firsts[min(best + 1, len(firsts) - 1)]
        first, (deviations, units) = firsts[best], residuals.deviations()
        contrast, when = step(first), label_text(self.time.labels[first])
        size = contrast @ deviations / (contrast @ (codes >= first))
        fault = f"the level {'rises' if size > 0 else 'falls'} by {amount(size, units)} near {when}"
        cure = self.cure("level shift", "add a step there, or a change point")
        return Finding(fault, cure, self.scatter(residuals.z[0]), Shift(contrast, STEP_COST))
