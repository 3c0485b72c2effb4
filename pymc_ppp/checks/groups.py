"""Groups that differ in their mean, their spread or their slopes. One statistic pools them all."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from pymc_ppp.checks.check import Finding, OneSided, Pivot, amount
from pymc_ppp.checks.patches import GroupShift, GroupSpread, Shift
from pymc_ppp.checks.pivots import variance_analysis
from pymc_ppp.checks.spread import centred_sizes, spread_share
from pymc_ppp.core.tails import Array
from pymc_ppp.design.patterns import GroupPattern
from pymc_ppp.design.span import Span
from pymc_ppp.models.protocol import Grouping
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source, label_text
from pymc_ppp.results.evidence import GroupScores

MOST_SLOPES = 12  # covariates
MOST_CROSSED = 64  # cells


@dataclass(frozen=True, eq=False)
class ByGroup(OneSided):
    topic, fewest, needs = "groups", 2, "two or more groups: give by=, and no dim="

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        groupings = source.design.groupings.items()
        yield from (cls(source, name) for name, (_, labels) in groupings if len(labels) > 1)

    @property
    def label(self) -> str:
        return self.labelled(None if self.against == self.source.design.by else self.against)

    @property
    def grouping(self) -> Grouping:
        return self.source.design.groupings[str(self.against)]

    def pattern(self, span: Span) -> GroupPattern:
        key = ("groups", self.against, span)
        return self.source.design.derived(key, lambda: GroupPattern(span, self.grouping.codes))


def worst_of(
    name: str, what: str, grouping: Grouping, scores: Array
) -> tuple[int, str, GroupScores]:
    """The group whose (draws, groups) z-scores lie furthest out, its label, and all the scores."""
    labels, scores = grouping.labels[: scores.shape[1]], scores.mean(axis=0)
    worst = int(np.abs(scores).argmax())
    return worst, label_text(labels[worst]), GroupScores(name, what, labels, scores)


@dataclass(frozen=True, eq=False)
class GroupMeans(ByGroup):
    name = "group_means"

    @property
    def family(self) -> object:
        return GroupMeans, self.against in self.source.design.modelled

    @property
    def share(self) -> float:
        """A model's own groups have free means, and their level has its own checks."""
        design = self.source.design
        own = self.against in design.modelled and not self.source.counted
        return 0 if not len(self._pattern.ranks) else 0.1 if own else 1.5

    @property
    def _pattern(self) -> GroupPattern:
        """Stored replicates do not say whether the model has the covariates, so they stay in."""
        design = self.source.design
        return self.pattern(design.constant if self.source.counted else design.span_with(None))

    def score(self, residuals: Residuals) -> Pivot:
        return variance_analysis(self._pattern, residuals.removed(self._pattern.span))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        name, codes = str(self.against), self.grouping.codes
        scores = self._pattern.scores(residuals.removed(self._pattern.span))
        worst, label, evidence = worst_of(name, "mean", self.grouping, scores)
        fault = f"the means differ by {name}, most of all in {label}, which is "
        cure = "add an intercept for each {g}"
        if name in self.source.design.modelled:
            cure = "widen the prior of the effects of {g}"
        cure = self.cure("group means", cure, g=name)
        return Finding(fault + offset(codes == worst, residuals), cure, evidence, GroupShift(codes))


def offset(among: Array, residuals: Residuals) -> str:
    """How far some of the values lie from the rest."""
    deviations, units = residuals.deviations()
    gap = deviations[among].mean() - deviations[~among].mean()
    return f"{amount(gap, units)} {'higher' if gap > 0 else 'lower'}"


@dataclass(frozen=True, eq=False)
class GroupSpreads(ByGroup):
    name = "group_spreads"

    @property
    def share(self) -> float:
        return spread_share(self.source, 0.6)

    def score(self, residuals: Residuals) -> Pivot:
        return variance_analysis(
            self.pattern(self.source.design.constant), centred_sizes(residuals)
        )

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        name, codes, z = str(self.against), self.grouping.codes, residuals.errors
        scores = self.pattern(self.source.design.constant).scores(centred_sizes(residuals))
        worst, label, evidence = worst_of(name, "spread", self.grouping, scores)
        ratio = np.sqrt(np.mean(z[:, codes == worst] ** 2) / np.mean(z[:, codes != worst] ** 2))
        fault = f"the spreads differ by {name}, most of all in {label}, which has "
        fault += f"{amount(ratio)} times the others'"
        what = "scale" if self.source.kind == "continuous" else "dispersion parameter"
        cure = self.cure("group spreads", f"try a {what} for each {{g}}", g=name)
        return Finding(fault, cure, evidence, GroupSpread(codes))


@dataclass(frozen=True, eq=False)
class GroupSlopes(OneSided):
    """A covariate's slope that differs from group to group."""

    covariate: str = ""
    grouping: str = ""
    name, topic, fewest = "group_slopes", "groups", 8
    needs = "a covariate and a grouping, as in 'group_slopes[x|county]'"

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        for grouping, (_, labels) in source.design.groupings.items():
            for x in list(source.design.covariates)[:MOST_SLOPES]:
                if 1 < len(labels) <= source.size / 2:
                    yield cls(source, f"{x}|{grouping}", x, grouping)

    @classmethod
    def omitted(cls, source: Source) -> Iterator[str]:
        if source.design.groupings and len(source.design.covariates) > MOST_SLOPES:
            yield f"varying slopes of any but the first {MOST_SLOPES} covariates"

    @property
    def share(self) -> float:
        return 1.3 if len(self._pattern.ranks) else 0

    def _within(self) -> Array:
        design = self.source.design
        x = design.standardised(self.covariate)
        (within,) = design.span_with(self.grouping).within_groups(x[None])
        return np.where(np.abs(within) > 1e-9, within, 0)

    @property
    def _pattern(self) -> GroupPattern:
        design = self.source.design
        span, codes = design.span_with(self.grouping), design.groupings[self.grouping].codes
        return design.derived(
            ("slopes", self.against), lambda: GroupPattern(span, codes, self._within())
        )

    def score(self, residuals: Residuals) -> Pivot:
        return variance_analysis(self._pattern, residuals.removed(self._pattern.span))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        design, x, name = self.source.design, self.covariate, self.grouping
        grouping, pattern, within = design.groupings[name], self._pattern, self._within()
        scores = pattern.scores(residuals.removed(pattern.span))
        worst, label, evidence = worst_of(name, f"slope of {x}", grouping, scores)
        deviations, units = residuals.deviations()
        per_unit = np.ptp(design.standardised(x)) / (
            np.nanmax(design.covariates[x]) - np.nanmin(design.covariates[x])
        )
        slope = pattern.scores(deviations[None])[0, worst] / pattern.lengths[worst] * per_unit
        fault = f"the slope of {x} differs by {name}, most of all in {label}, where it is "
        fault += f"{amount(slope, units)} {'higher' if slope > 0 else 'lower'}"
        cure = self.cure("group slopes", "add a varying slope, ({x} | {g})", x=x, g=name)
        return Finding(fault, cure, evidence, GroupShift(grouping.codes, within))


@dataclass(frozen=True, eq=False)
class CrossedMeans(OneSided):
    """The interaction of two small groupings."""

    pair: tuple[str, str] = ("", "")
    name, topic, fewest = "interaction", "groups", 8

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        counts = {name: len(labels) for name, (_, labels) in source.design.groupings.items()}
        for first, second in combinations(list(counts)[:MOST_SLOPES], 2):
            if counts[first] * counts[second] <= min(MOST_CROSSED, source.size / 2):
                yield cls(source, f"{first}:{second}", (first, second))

    @property
    def share(self) -> float:
        return 0.8 if len(self._pattern.ranks) else 0

    def _cells(self) -> Grouping:
        first, second = (self.source.design.groupings[name] for name in self.pair)
        labels = [f"{label_text(a)}, {label_text(b)}" for a in first.labels for b in second.labels]
        codes = first.codes * len(second.labels) + second.codes
        return Grouping(
            np.where((first.codes < 0) | (second.codes < 0), -1, codes), np.array(labels)
        )

    @property
    def _pattern(self) -> GroupPattern:
        design = self.source.design

        def build() -> GroupPattern:
            groupings = (design.groupings[name] for name in self.pair)
            dummies = [codes == k for codes, labels in groupings for k in range(1, len(labels))]
            span = Span(design.size, [*design.span_with(None).basis, *dummies])
            return GroupPattern(span, self._cells().codes)

        return design.derived(("crossed", self.against), build)

    def score(self, residuals: Residuals) -> Pivot:
        return variance_analysis(self._pattern, residuals.removed(self._pattern.span))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        (first, second), cells, pattern = self.pair, self._cells(), self._pattern
        removed = residuals.removed(pattern.span)
        worst, label, evidence = worst_of(str(self.against), "mean", cells, pattern.scores(removed))
        fault = f"the effect of {first} differs by {second}, most of all in {label}, which is "
        cure = self.cure("interaction", "add their interaction, {x}:{w}", x=first, w=second)
        patch = Shift(pattern.part(removed[0]), pattern.ranks[0])
        return Finding(fault + offset(cells.codes == worst, residuals), cure, evidence, patch)
