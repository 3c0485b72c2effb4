"""A mean that repeats: with the calendar, or with a period of its own."""

import calendar
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy

from pymc_ppp.checks.check import Finding, Pivot
from pymc_ppp.checks.drift import TimePattern
from pymc_ppp.checks.groups import offset, worst_of
from pymc_ppp.checks.mean import reach
from pymc_ppp.checks.patches import Shift
from pymc_ppp.checks.pivots import best_part, f_tails, least
from pymc_ppp.checks.serial import InTime
from pymc_ppp.core.tails import Array
from pymc_ppp.design.patterns import GroupPattern, TablePattern
from pymc_ppp.design.span import group_sums
from pymc_ppp.models.protocol import Grouping
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source
from pymc_ppp.results.evidence import Scatter

FEWEST_CYCLES = 2
OVERSAMPLING = 2
SPARSEST_GRID = 8  # points for each time
HARMONICS = 3


class Cycle(NamedTuple):
    field: str  # of a DatetimeIndex
    days: float
    labels: list[str]
    first: int  # the field's value for the first label
    resolutions: tuple[int, ...]  # sines and cosines


CYCLES = {
    "weekday": Cycle("day_of_week", 7, [f"{day}s" for day in calendar.day_name], 0, (6,)),
    "month": Cycle("month", 365, list(calendar.month_name)[1:], 1, (2, 11)),
    "hour": Cycle("hour", 1, [f"{hour:02}h" for hour in range(24)], 0, (2, 6, 23)),
}


@dataclass(frozen=True, eq=False)
class Season(TimePattern):
    """The weekday, the month or the hour, where the dates span two cycles."""

    name, needs = "season", "dates that span two such cycles, or order= for any period"

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        time = source.design.time
        if time is None or time.dates is None or len(time.dates) < cls.fewest_times:
            return
        covered = time.elapsed[-1] + np.median(np.diff(time.elapsed))
        for name, cycle in CYCLES.items():
            within = np.diff(time.elapsed).min() < cycle.days * 0.9  # else it is no cycle of theirs
            if within and covered >= FEWEST_CYCLES * cycle.days - 1e-9:
                yield cls(source, name)

    @property
    def share(self) -> float:
        return 1.2 if len(self.pattern.ranks) else 0

    @property
    def grouping(self) -> Grouping:
        cycle, codes = CYCLES[str(self.against)], self.time.codes
        phases = getattr(self.time.dates, cycle.field).to_numpy() - cycle.first
        return Grouping(np.where(codes < 0, -1, phases[codes]), np.array(cycle.labels))

    def build(self) -> TablePattern:
        cycle, (codes, labels) = CYCLES[str(self.against)], self.grouping
        waves = _waves(np.arange(len(labels)) / len(labels), len(labels) // 2)
        table = np.vstack([0 * waves[0], waves])  # the first row is for values with no date
        return TablePattern(
            self.source.design.span, codes + 1, table, map(slice, cycle.resolutions)
        )

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        name, grouping, removed = (
            str(self.against),
            self.grouping,
            residuals.removed(self.pattern.span),
        )
        scores = GroupPattern(self.source.design.constant, grouping.codes).scores(removed)
        worst, label, evidence = worst_of(name, "mean", grouping, scores)
        fault = f"the mean follows the {name}, and {label} {'are' if name == 'weekday' else 'is'} "
        cure = self.cure("season", "add an effect for each {x}, or its harmonics", x=name)
        patch = Shift(*best_part(self.pattern, removed))
        return Finding(fault + offset(grouping.codes == worst, residuals), cure, evidence, patch)


def _waves(phases: Array, harmonics: int) -> Array:
    """Columns of cos and sin of each harmonic in turn."""
    angles = 2 * np.pi * phases[:, None] * np.arange(1, harmonics + 1)
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1).reshape(len(phases), -1).round(12)


@dataclass(frozen=True, eq=False)
class Period(InTime):
    """The highest peak of the periodogram, at any spacing of the times."""

    name, upper, fewest_times, needs = "season", 1.0, 16, Season.needs
    omnibus = True

    @property
    def share(self) -> float:
        return 0.8 if self.time.dates is None else 0.2

    @property
    def _grid(self) -> tuple[Array, float]:
        """Each value's point on an even grid, from 1, or 0 if it has no time; and the spacing."""

        def build() -> tuple[Array, float]:
            elapsed, codes = self.time.elapsed, self.time.codes
            gaps = np.diff(elapsed)
            usual = gaps[np.abs(gaps / np.median(gaps) - 1) < 0.2]  # months differ in length
            step = usual.mean() if len(usual) > len(gaps) / 2 else np.median(gaps) / 2
            step = max(step, elapsed[-1] / (SPARSEST_GRID * len(elapsed)))
            return np.where(codes < 0, 0, 1 + (elapsed / step).round().astype(int)[codes]), step

        return self.source.design.derived("grid", build)

    def _powers(self, removed: Array) -> tuple[Array, Array]:
        """At each frequency, a lower bound on the sum of squares of its sine and cosine."""
        points = self._grid[0]
        counts = np.bincount(points)[1:]
        size = scipy.fft.next_fast_len(OVERSAMPLING * len(counts), real=True)
        numbers = np.arange(-(-FEWEST_CYCLES * size // len(counts)), size // 2 + 1)
        longest = (counts.sum() + np.abs(scipy.fft.fft(counts, size)[2 * numbers % size])) / 2
        sums = group_sums(removed, points, len(counts) + 1)[:, 1:]
        return np.abs(scipy.fft.rfft(sums, size)[:, numbers]) ** 2 / longest, numbers / size

    def score(self, residuals: Residuals) -> Pivot:
        span = self.source.design.span
        removed = residuals.removed(span)
        powers, frequencies = self._powers(removed)
        tail = f_tails(powers.max(axis=1, keepdims=True), np.array([2]), removed, span.freedom)
        return least(tail * len(frequencies))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        span, (points, step) = self.source.design.span, self._grid
        removed = residuals.removed(span)
        powers, frequencies = self._powers(removed[:1])
        near = frequencies[powers.argmax()] + np.linspace(-1, 1, 17) / (OVERSAMPLING * points.max())
        sums = np.bincount(points, removed[0])[1:]
        peaks = [abs(sums @ np.exp(2j * np.pi * f * np.arange(len(sums)))) for f in near]
        frequency = near[np.argmax(peaks)]
        waves = _waves(np.arange(points.max() + 1) * frequency, HARMONICS)
        pattern = TablePattern(span, points, waves, map(slice, range(2, 2 * HARMONICS + 1, 2)))
        part, rank = best_part(pattern, removed)
        period = f"{step / frequency:.4g}" + ("" if self.time.dates is None else " days")
        fault = (
            f"the residuals repeat with a period of {period}, and swing by {reach(part, residuals)}"
        )
        cure = self.cure("period", "add harmonics of that period")
        evidence = Scatter.of("phase of the period", points * frequency % 1, residuals.z[0])
        return Finding(fault, cure, evidence, Shift(part, rank + 2))
