"""How often zero, and the other small counts, are seen."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from pymc_ppp.checks.check import LAGGED, NEEDS_RESIDUALS, Check, Finding, OneSided, Pivot, Subject
from pymc_ppp.checks.patches import Both, ExtraZeros, Odds
from pymc_ppp.checks.pivots import contrast_of, least, sum_test
from pymc_ppp.core.sums import BLURRED_RESOLUTION
from pymc_ppp.core.tails import TINY, Array, Tails
from pymc_ppp.residuals.bins import Bins, unexplained
from pymc_ppp.residuals.residuals import LawResiduals, Residuals, normal_quantile
from pymc_ppp.residuals.source import MOST_SUMMED, Source
from pymc_ppp.results.evidence import Frequencies, Scatter

INFLATION_ODDS = 0.1  # the zeros' score is the log likelihood ratio of this many added zeros
SMALL_COUNTS = range(1, 11)
MOST_COVARIATES = 6


@dataclass(frozen=True, eq=False)
class _OfZeros(Check):
    topic, countable, summed, resolution = "frequencies", False, True, BLURRED_RESOLUTION

    @classmethod
    def why_not(cls, source: Source, subject: Subject) -> str:
        return why_no_sums(source)


@dataclass(frozen=True, eq=False)
class ExcessZeros(_OfZeros):
    """A zero counts for more where the model makes it rare."""

    name, fewest, needs, upper = "excess_zeros", 1, "a likelihood of counts; use 'zeros'", 0.85

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        if source.binned or (source.zeros and source.kind == "count"):
            yield cls(source)

    @property
    def share(self) -> float:
        return 2.0 if self.source.kind == "count" else 0

    def score(self, residuals: Residuals) -> Pivot:
        assert isinstance(residuals, LawResiduals)
        if not self.source.summable:
            return _zeros_test(residuals, _rarity(residuals.chance(0)))
        bins = residuals.bins
        is_zero = np.arange(len(bins.masses)).reshape(-1, 1, 1) == 0
        # Under a widely spread law, what the value leaves unexplained is no longer about zeros.
        linear = bins.linear * np.sqrt(np.fmin(np.divide(*residuals.moments), 1))
        return sum_test(_rarity(bins.masses[0]) * unexplained(is_zero, linear, bins.masses), bins)

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        assert isinstance(residuals, LawResiduals)
        evidence, zero = frequencies_of(residuals), residuals.y[0] == 0
        fault = f"{'more' if too_large else 'fewer'} zeros than the model expects, "
        fault += against_expected(zero, residuals.chance(0))
        if too_large:
            cure = self.cure("extra zeros", "try a zero-inflated or hurdle likelihood")
            return Finding(fault, cure, evidence, ExtraZeros(zero))
        cure = self.cure("missing zeros", "try a hurdle or zero-truncated likelihood")
        return Finding(fault, cure, evidence, odds_of(residuals, 0))


@dataclass(frozen=True, eq=False)
class ZerosTrend(_OfZeros):
    """Zeros that go with a covariate otherwise than the model's do."""

    question = "zeros"
    name, needs = "zeros_trend", "a likelihood with a mass at zero, and a covariate in brackets"

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        if source.zeros:
            yield from (
                cls(source, name) for name in list(source.design.covariates)[:MOST_COVARIATES]
            )

    @classmethod
    def why_not(cls, source: Source, subject: Subject) -> str:
        if source.zeros:
            return f"as only the first {MOST_COVARIATES} covariates get that check"
        return super().why_not(source, subject)

    @property
    def share(self) -> float:
        return 0.4 if self.source.design.distinct(str(self.against)) > 1 else 0

    def _pattern(self, chance: Array) -> Array:
        design, sd = self.source.design, np.sqrt(chance * (1 - chance))
        x = design.standardised(str(self.against))[None]
        return contrast_of(x, design.constant, weights=sd) / sd.clip(min=1e-6)

    def score(self, residuals: Residuals) -> Pivot:
        assert isinstance(residuals, LawResiduals)
        return _zeros_test(residuals, self._pattern(residuals.chance(0)))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        assert isinstance(residuals, LawResiduals)
        name, zero, chance = str(self.against), residuals.y[0] == 0, residuals.chance(0)
        x = self.source.design.standardised(name)
        ends = {"lowest": x <= np.quantile(x, 0.25), "highest": x >= np.quantile(x, 0.75)}
        excess = (zero - chance[0]) / np.sqrt(np.mean(chance[0] * (1 - chance[0])))
        end = max(ends, key=lambda end: abs(excess[ends[end]].sum()) / np.sqrt(ends[end].sum()))
        fault = f"the zeros {'rise' if too_large else 'fall'} with {name} more than the model's, "
        fault += f"and its {end} values have "
        fault += against_expected(zero[ends[end]], chance[:, ends[end]])
        cure = "try a hurdle or zero-inflated likelihood whose share of zeros depends on {x}"
        evidence = Scatter.of(
            name, self.source.design.covariates[name], excess, what="excess of zeros"
        )
        patch = odds_of(residuals, 0, self._pattern(chance[:1])[0])
        return Finding(fault, self.cure("zeros trend", cure, x=name), evidence, patch)


@dataclass(frozen=True, eq=False)
class CountFrequencies(OneSided):
    """Any of the counts from 1 to 10 that is too common or too rare, as when answers are heaped."""

    name, topic, countable, costly, share = "count_frequencies", "frequencies", False, True, 0.2
    needs, omnibus = "a likelihood of counts", True

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        if source.kind != "binary" and (source.binned or (source.zeros and source.kind == "count")):
            yield cls(source)

    def _tails(self, residuals: LawResiduals) -> Array:
        """Hoeffding: from one past its mean, a Poisson-binomial tail is at most the binomial's."""
        size = self.source.size
        chance = np.array([residuals.chance(value).mean(axis=1) for value in SMALL_COUNTS]).T
        seen = np.array([(residuals.y == value).sum(axis=1) for value in SMALL_COUNTS]).T
        chance, excess = chance.clip(0, 1), seen - size * chance
        far = np.where(
            excess > 0, special.bdtrc(seen - 1, size, chance), special.bdtr(seen, size, chance)
        )
        return np.where(np.abs(excess) < 1, 1, np.minimum(2 * far, 1))

    def score(self, residuals: Residuals) -> Pivot:
        assert isinstance(residuals, LawResiduals)
        return least(self._tails(residuals))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        assert isinstance(residuals, LawResiduals)
        value = SMALL_COUNTS[np.median(self._tails(residuals), axis=0).argmin()]
        seen = against_expected(residuals.y[0] == value, residuals.chance(value))
        cure = self.cure(
            "frequencies", "look for rounding or heaping in the data, or try a mixture"
        )
        neighbours = Both(odds_of(residuals, value - 1), odds_of(residuals, value + 1))
        evidence, patch = frequencies_of(residuals), Both(odds_of(residuals, value), neighbours)
        return Finding(f"the count {value} has the wrong frequency, {seen}", cure, evidence, patch)


def why_no_sums(source: Source) -> str:
    """For the ledger: why the counts of single values have no known law."""
    if source.counted:
        return NEEDS_RESIDUALS
    return LAGGED if source.design.lagged else "as the likelihood gives those counts no known law"


def _rarity(chance: Array) -> Array:
    return np.log1p(INFLATION_ODDS / np.maximum(chance, 1e-3))


def _zeros_test(residuals: LawResiduals, weights: Array) -> Pivot:
    """Of a weighted count of the zeros. With very many values, by Bernstein's bound."""
    chance, zero = np.broadcast_arrays(residuals.chance(0), residuals.y == 0)
    if chance.shape[1] <= MOST_SUMMED:
        centred = np.array([1 - chance, -chance])
        bins = Bins(np.array([chance, 1 - chance]), np.array([zero, ~zero]), centred, centred)
        return sum_test(weights * centred, bins)
    sd = np.sqrt(np.vecdot(weights**2, chance * (1 - chance))).clip(min=TINY)
    total, reach = np.vecdot(weights, zero - chance) / sd, np.abs(weights).max(axis=1) / sd
    far = np.exp(-(total**2) / (2 + 2 * reach * np.abs(total) / 3))
    return Pivot(
        total,
        lambda: Tails.continuous(*np.where(total > 0, [1 + 0 * far, far], [far, 1 + 0 * far])),
    )


def odds_of(residuals: LawResiduals, value: Array | int, pattern: Array | float = 1.0) -> Odds:
    tails = residuals.law.tails(np.array(value, float, ndmin=2))
    below, tie, above = (np.broadcast_to(side, residuals.z.shape)[0] for side in tails)
    edges = np.array([normal_quantile(below, above + tie), normal_quantile(below + tie, above)])
    return Odds(edges, residuals.y[0] == value, pattern)


def expected_range(chance: Array) -> tuple[int, int]:
    """About 95% of the predictive law of how many of the (draws, values) events happen."""
    totals = chance.sum(axis=1)
    reach = 2 * np.sqrt((chance * (1 - chance)).sum(axis=1).mean() + totals.var())
    return max(0, round(totals.mean() - reach)), round(totals.mean() + reach)


def against_expected(seen: Array, chance: Array) -> str:
    low, high = expected_range(chance)
    if low <= seen.sum() <= high:  # a check can be sharper, as it allows for what was fitted
        return f"{seen.sum():,} where it expects about {chance.sum(axis=1).mean():,.0f}"
    return f"{seen.sum():,} where it expects {low:,}" + (f" to {high:,}" if high > low else "")


def frequencies_of(residuals: Residuals) -> Frequencies:
    """The zeros, and the other counts in about a dozen ranges."""
    assert isinstance(residuals, LawResiduals)
    y = residuals.y[0]
    top = max(np.quantile(y, 0.98), 3)
    spaced = np.arange(top + 1) if top <= 14 else np.quantile(y, np.linspace(0, 0.98, 13))
    edges = np.unique(np.floor([0, *spaced, *np.quantile(residuals.location[0], [0.1, 0.5, 0.9])]))
    cumulative = residuals.law.cdf(edges.reshape(-1, 1, 1))
    chances = np.diff(cumulative, axis=0, prepend=0, append=1).clip(0, 1)
    ranges = [expected_range(np.broadcast_to(p, (len(p), len(y)))) for p in chances]
    firsts = np.append(0, edges + 1)
    labels = [
        f"{a:.0f}" if a == b else f"{a:.0f}–{b:.0f}" for a, b in zip(firsts, edges, strict=False)
    ]
    observed = np.bincount(np.searchsorted(edges, y), minlength=len(firsts))
    return Frequencies(np.array([*labels, f"{firsts[-1]:.0f}+"]), observed, *np.array(ranges).T)
