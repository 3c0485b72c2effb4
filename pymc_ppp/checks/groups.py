"""Groups that differ in their mean, their spread or their slopes. One statistic pools them all."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
from scipy import special

from pymc_ppp.checks.check import Finding, OneSided, Pivot, Subject, amount
from pymc_ppp.checks.patches import GroupShift, GroupSpread, Patch, Shift
from pymc_ppp.checks.pivots import no_test, variance_analysis
from pymc_ppp.checks.spread import centred_sizes, spread_share
from pymc_ppp.core.tails import TINY, Array, Tails
from pymc_ppp.design.design import MOST_DUMMIES
from pymc_ppp.design.patterns import CellPattern, GroupPattern
from pymc_ppp.design.span import Span, group_sums
from pymc_ppp.models.protocol import Grouping
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source, label_text
from pymc_ppp.results.evidence import GroupScores

MOST_SLOPES = 12  # covariates
MOST_CROSSED = 12  # groupings


def pairs_test(codes: Array, scores: Array) -> Pivot:
    """Whether the (draws, values) scores of one group go together, by the products of their pairs.

    Each product has mean 0 even if the later row exists, or has its predictors, because of the
    earlier one's response. A group's mean does not, so an F ratio would fail a right model. The
    groups' sums of products are independent and skewed to the right, so this t test of their mean
    errs on the safe side.
    """
    scores, codes = scores[:, codes >= 0], codes[codes >= 0]
    paired = np.bincount(codes) > 1
    sums, squares = (group_sums(x, codes, len(paired))[:, paired] for x in (scores, scores**2))
    products, count = sums**2 - squares, np.count_nonzero(paired)
    if count < 2:
        return no_test(scores)
    value = products.mean(axis=1) * np.sqrt(count) / products.std(axis=1, ddof=1).clip(min=TINY)
    return Pivot(
        value,
        lambda: Tails.continuous(special.stdtr(count - 1, value), special.stdtr(count - 1, -value)),
    )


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

    def test(self, span: Span, removed: Array, *, fitted: bool = False) -> Pivot:
        """Of whether the groups differ in these values, from which the span was removed."""
        if self.against in self.source.design.dropout:
            return pairs_test(self.grouping.codes, removed)
        return variance_analysis(self.pattern(span), removed, fitted=fitted)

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
    name, question = "group_means", "group means"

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
        span, own = self._pattern.span, self.against in self.source.design.modelled
        return self.test(span, residuals.removed(span), fitted=own)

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
    name, question = "group_spreads", "group spreads"

    @property
    def share(self) -> float:
        return spread_share(self.source, 0.6)

    def score(self, residuals: Residuals) -> Pivot:
        return self.test(self.source.design.constant, centred_sizes(residuals))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        name, codes, z = str(self.against), self.grouping.codes, residuals.errors
        scores = self.pattern(self.source.design.constant).scores(centred_sizes(residuals))
        worst, label, evidence = worst_of(name, "spread", self.grouping, scores)
        ratio = np.sqrt(np.mean(z[:, codes == worst] ** 2) / np.mean(z[:, codes != worst] ** 2))
        fault = f"the spreads differ by {name}, most of all in {label}, whose residuals have "
        fault += f"{amount(ratio)} times the others' sd"
        what = "scale" if self.source.kind == "continuous" else "dispersion parameter"
        cure = self.cure("group spreads", f"try a {what} for each {{g}}", g=name)
        return Finding(fault, cure, evidence, GroupSpread(codes))


@dataclass(frozen=True, eq=False)
class GroupSlopes(OneSided):
    """A covariate's slope that differs from group to group."""

    covariate: str = ""
    grouping: str = ""
    name, topic, question, fewest = "group_slopes", "groups", "slopes", 8
    needs = "a covariate and a grouping, as in 'group_slopes[x|county]'"

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        for grouping, (_, labels) in source.design.groupings.items():
            for x in list(source.design.covariates)[:MOST_SLOPES]:
                if 1 < len(labels) <= source.size / 2:
                    yield cls(source, f"{x}|{grouping}", x, grouping)

    @classmethod
    def why_not(cls, source: Source, subject: Subject) -> str:
        if len(source.design.groupings[subject[1]].labels) > source.size / 2:
            return "as most groups have a single value"
        return f"as only the first {MOST_SLOPES} covariates get that check"

    @property
    def subjects(self) -> list[Subject]:
        return [(self.covariate, self.grouping)]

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
            ("slopes", self.covariate, self.grouping),
            lambda: GroupPattern(span, codes, self._within()),
        )

    def score(self, residuals: Residuals) -> Pivot:
        design = self.source.design
        if self.covariate in design.feedback or self.grouping in design.dropout:
            scores = design.standardised(self.covariate) * residuals.removed(design.span)
            return pairs_test(design.groupings[self.grouping].codes, scores)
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
    """The interaction of two crossed groupings, however many their cells."""

    pair: tuple[str, str] = ("", "")

    name, topic, question, fewest = "interaction", "groups", "crossed", 8

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        design = source.design
        for pair in combinations(list(design.groupings)[:MOST_CROSSED], 2):
            if design.are_crossed(*pair):
                check = cls(source, ":".join(pair), pair)
                # As many values must be left to estimate the variance as the interaction takes.
                if 2 * check._pattern.ranks.sum() < check._pattern.span.freedom:
                    yield check

    @classmethod
    def why_not(cls, source: Source, subject: Subject) -> str:
        if not set(subject) <= set(list(source.design.groupings)[:MOST_CROSSED]):
            return f"as only the first {MOST_CROSSED} groupings are paired"
        return "as too few of their cells hold several values"

    @property
    def subjects(self) -> list[Subject]:
        return [self.pair]

    @property
    def obstacle(self) -> str:
        return self.source.design.dropout_reason(*self.pair)

    @property
    def share(self) -> float:
        return 0.8 if len(self._pattern.ranks) else 0

    @property
    def _pattern(self) -> CellPattern:
        design = self.source.design

        def build() -> CellPattern:
            larger, smaller = (design.groupings[name] for name in design.larger_first(*self.pair))
            # Dummies for very many groups would not fit in memory. Their means then stay in the
            # pattern, which costs a little power.
            count = len(smaller.labels) if len(smaller.labels) <= MOST_DUMMIES else 0
            dummies = [smaller.codes == code for code in range(count)]
            span = Span(design.size, [*design.span_with(None).basis, *dummies], larger.codes)
            return CellPattern(span, design.crossed_cells(*self.pair)[0])

        return design.derived(("interaction of", self.pair), build)

    def score(self, residuals: Residuals) -> Pivot:
        return variance_analysis(self._pattern, residuals.removed(self._pattern.span))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        (first, second), pattern = self.pair, self._pattern
        cells, members = self.source.design.crossed_cells(first, second)
        names = [_labels(self.source.design.groupings[name], members) for name in self.pair]
        grouping = Grouping(cells, np.array([f"{a}, {b}" for a, b in zip(*names, strict=True)]))
        removed = residuals.removed(pattern.span)
        scores = group_sums(removed, cells, len(members)) / np.sqrt(np.bincount(cells))
        worst, label, evidence = worst_of(str(self.against), "mean", grouping, scores)
        fault = f"the effect of {first} differs by {second}, most of all in {label}, which is "
        cure = self.cure("interaction", "add their interaction, {x}:{w}", x=first, w=second)
        patch: Patch = Shift(pattern.part(removed[0]), pattern.ranks[0])
        # A free mean for each of many small cells would cost more than it gains.
        if pattern.ranks[0] > MOST_DUMMIES and self.source.design.modelled.issuperset(self.pair):
            cure, patch = f"add a varying intercept, (1 | {first}:{second})", GroupShift(cells)
        return Finding(fault + offset(cells == worst, residuals), cure, evidence, patch)


def _labels(grouping: Grouping, rows: Array) -> list[str]:
    codes = grouping.codes[rows]
    return [label_text(grouping.labels[code]) if code >= 0 else "no label" for code in codes]
