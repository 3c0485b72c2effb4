"""Checks as discrepancies, for the loop over draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_ppp.checks.check import Check, Pivot
from pymc_ppp.convex_order.merging import by_quantile, by_truncated_line
from pymc_ppp.core.tails import TINY, Array, Tails
from pymc_ppp.engine.discrepancy import Discrepancy, Score, counted
from pymc_ppp.engine.response import Predictive
from pymc_ppp.residuals.bins import MOST_BINS
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source

NOISE = 1e-13  # statistics of standardised values that differ by this much tie
# Below these standard deviations, residuals count as equal. Those of data may be narrow because a
# scale is fixed too wide, but a level's scale is learned.
EQUAL_VALUES, EQUAL_EFFECTS = 0.05, 0.25
OF_DIFFERENCES = ("shape", "outliers", "mean", "spread", "groups", "time", "space", "dependence")


@dataclass(frozen=True)
class Scorer:
    """Checks of one source. Each has its place in a grid of (strata, labels), and its values."""

    source: Source
    checks: Sequence[Check]
    places: Sequence[tuple[int, int]]
    shape: tuple[int, int]
    indexes: Sequence[Array] | None = None  # of each check's values, if it takes only some

    def _residuals(self, predictive: Predictive, replicated: bool) -> Residuals:
        residuals = self.source.at(predictive)
        return residuals.shared("replicate", residuals.replicate) if replicated else residuals

    def _pivots(self, residuals: Residuals) -> list[Pivot]:
        if self.indexes is None:
            return [check.score(residuals) for check in self.checks]
        pairs = zip(self.checks, self.indexes, strict=True)
        return [check.score(residuals.take(index)) for check, index in pairs]

    def _grid(self, columns: Sequence[Array], residuals: Residuals) -> Array:
        """NaN where there is no check, and at draws whose parameters are invalid."""
        grid = np.full((max(map(len, columns), default=1), *self.shape), np.nan)
        for (stratum, label), column in zip(self.places, columns, strict=True):
            grid[:, stratum, label] = column
        if all(check.summed for check in self.checks):  # these carry their NaN by themselves
            return grid
        return np.where(residuals.invalid[:, None, None], np.nan, grid)

    def statistics(self, predictive: Predictive, *, replicated: bool) -> Array:
        residuals = self._residuals(predictive, replicated)
        grid = self._grid([pivot.statistic for pivot in self._pivots(residuals)], residuals)
        return np.broadcast_to(grid, (predictive.size, *self.shape))

    def exact(self, predictive: Predictive) -> Score:
        residuals = self._residuals(predictive, replicated=False)
        columns = [
            (*_tails(check, pivot, residuals), pivot.statistic)
            for check, pivot in zip(self.checks, self._pivots(residuals), strict=True)
        ]
        *tails, realised = (
            np.broadcast_to(
                self._grid([np.atleast_1d(column[i]) for column in columns], residuals),
                (predictive.size, *self.shape),
            )
            for i in range(4)
        )
        return Score(Tails(*tails), realised)

    def count(self, predictive: Predictive) -> Score:
        realised, replicated = (
            self.statistics(predictive, replicated=flag) for flag in (False, True)
        )
        return counted(realised, replicated, self.source.size, NOISE)

    def discrepancy(self, labels: Sequence[str], *, counting: bool) -> Discrepancy:
        by_label = dict(zip((label for _, label in self.places), self.checks, strict=True))
        checks = [by_label.get(label) for label in range(self.shape[1])]
        costly = any(check.costly for check in self.checks)
        return Discrepancy(
            tuple(labels),
            "indicator" if counting else "tail",
            self.count if counting else self.exact,
            None if counting else partial(self.statistics, replicated=True),
            inputs=self.source.inputs,
            parametric=not self.source.counted or any(check.parametric for check in self.checks),
            resolution=tuple(check.resolution if check else TINY for check in checks),
            alternative=tuple(
                "greater" if check and check.upper == 1 else None for check in checks
            ),
            width=max(self.source.width, MOST_BINS * costly),
        )


def _tails(check: Check, pivot: Pivot, residuals: Residuals) -> Tails:
    """A tie at any draw whose residuals are all but equal, which can only raise a p-value.

    They then differ by their groups' sizes, by the draw's own error or by rounding. Checks that
    take no notice of scale would find a shape or a pattern in that.
    """
    below, tie, above = tails = pivot.tails()
    if check.summed or check.topic not in OF_DIFFERENCES:
        return tails
    least = EQUAL_EFFECTS if check.source.noun in ("effect", "step") else EQUAL_VALUES
    equal = residuals.shared("sd", lambda: residuals.z.std(axis=1)) < least
    if not equal.any():
        return tails
    return Tails(np.where(equal, 0, below), np.where(equal, 1, tie), np.where(equal, 0, above))


def scorer_of(source: Source, checks: Sequence[Check]) -> Scorer:
    """Of all the source's values."""
    return Scorer(source, checks, [(0, i) for i in range(len(checks))], (1, len(checks)))


def draws_p_values(checks: Sequence[Check], tails: Tails) -> Array:
    """From (draws, 1, checks) tails to p-values of that shape. An undefined draw's is 1."""
    upper, summed = np.array([(check.upper, check.summed) for check in checks], float).T
    ties = tails.tie * np.where(summed, 0.5, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        u = np.fmin((tails.above + ties) / upper, (tails.below + ties) / (1 - upper))
    u = np.where(upper == 1, tails.above + ties, u)
    return np.where(np.isnan(u), 1, np.minimum(u, 1))


def merged(checks: Sequence[Check], tails: Tails) -> Array:
    """Each check's valid p-value, from its tails at the draws, by a rule fixed beforehand."""
    u = draws_p_values(checks, tails)
    summed, levels = [check.summed for check in checks], np.array([own.quantile for own in checks])
    return np.where(summed, by_truncated_line(u), by_quantile(u, levels)).clip(min=TINY)
