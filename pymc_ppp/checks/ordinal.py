"""Ordered categories whose cutpoints do not all move alike with a predictor."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy

from pymc_ppp.checks.check import Check, Finding, Pivot, Subject
from pymc_ppp.checks.frequencies import why_no_sums
from pymc_ppp.checks.patches import Intervals
from pymc_ppp.checks.pivots import sum_test
from pymc_ppp.core.sums import BLURRED_RESOLUTION
from pymc_ppp.core.tails import TINY, Array
from pymc_ppp.residuals.bins import MOST_BINS, unexplained
from pymc_ppp.residuals.residuals import LawResiduals, Residuals
from pymc_ppp.residuals.source import Source
from pymc_ppp.results.evidence import Scatter

MOST_COVARIATES = 6
RARE = 0.02  # a rarer category's score is held at this one's


@dataclass(frozen=True, eq=False)
class ProportionalOdds(Check):
    """The score of one cutpoint's own slope, less that of a shift of them all."""

    covariate: str = ""
    cut: int = 0
    """The highest category below it."""
    name, topic, share, fewest = "proportional_odds", "spread", 1.5, 12
    question = "odds"
    summed, resolution = True, BLURRED_RESOLUTION
    needs = "ordered categories, a covariate and a cutpoint, as in 'proportional_odds[x|0]'"

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        design, count = source.design, source.support_size or 0
        if source.kind != "ordered" or not source.binned or not 3 <= count <= MOST_BINS:
            return
        names = [name for name in design.covariates if design.distinct(name) > 1]
        for name in names[:MOST_COVARIATES]:
            for cut in range(count - 1 if count > 3 else 1):  # two cutpoints have one difference
                yield cls(source, f"{name}|{cut}", name, cut)

    @classmethod
    def why_not(cls, source: Source, subject: Subject) -> str:
        if (source.support_size or 0) > MOST_BINS:
            return f"as there are over {MOST_BINS} categories"
        if source.binned:
            return f"as only the first {MOST_COVARIATES} covariates get that check"
        return why_no_sums(source)

    @property
    def subjects(self) -> list[Subject]:
        return [(self.covariate,)]

    def score(self, residuals: Residuals) -> Pivot:
        assert isinstance(residuals, LawResiduals)
        bins, x = residuals.bins, self.source.design.standardised(self.covariate)
        own = residuals.shared(("cutpoint", self.cut), lambda: _scores(bins.masses, self.cut))
        weights = (bins.masses * own**2).sum(axis=0)
        centre = weights @ x / weights.sum(axis=1).clip(min=TINY)
        return sum_test(own * (x - centre[:, None]), bins)

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        assert isinstance(residuals, LawResiduals)
        name, y, cut = self.covariate, residuals.y[0], self.cut
        fault = (
            f"proportional odds do not hold, as the slope of {name} is "
            f"{'lower' if too_large else 'higher'} above category {cut} than at the other cutpoints"
        )
        cure = self.cure("proportional odds", "give {x} a slope for each cutpoint", x=name)
        chance = residuals.bins.masses[cut + 1 :, 0].sum(axis=0).clip(RARE, 1 - RARE)
        excess = ((y > cut) - chance) / np.sqrt(chance * (1 - chance))
        evidence = Scatter.of(
            name, self.source.design.covariates[name], excess, what="excess above the cut"
        )
        x = self.source.design.standardised(name)
        return Finding(fault, cure, evidence, _CutSlope(x * np.array([y == cut + 1, y == cut]), x))


def _scores(masses: Array, cut: int) -> Array:
    """(categories, draws, values), under the logit link."""
    through = np.cumsum(masses, axis=0)
    shift = 2 * through - masses - 1
    shift /= np.sqrt((masses * shift**2).sum(axis=0)).clip(min=1e-6)
    scores, density = np.zeros(masses.shape), through[cut] * (1 - through[cut])
    scores[cut] = density / masses[cut].clip(min=RARE)
    scores[cut + 1] = -density / masses[cut + 1].clip(min=RARE)
    return unexplained(scores, shift, masses)


@dataclass(frozen=True)
class _CutSlope:
    """One cutpoint moves with a covariate, and the common slope makes up for it."""

    own: Array
    """The covariate at those ends of the residuals' intervals that lie on the cutpoint."""
    common: Array

    def fit(self, intervals: Intervals) -> tuple[float, Intervals]:
        def moved(slopes: Array) -> Intervals:
            return intervals.mapped(lambda z: z + slopes[0] * self.own + slopes[1] * self.common)

        found = scipy.optimize.minimize(
            lambda slopes: -moved(slopes).gain_over(intervals),
            np.zeros(2),
            method="Nelder-Mead",
            options={"initial_simplex": np.eye(3, 2, -1) / 3, "maxfev": 40},
        )
        return -found.fun - 1, moved(found.x)
