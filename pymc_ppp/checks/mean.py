"""Patterns in the residuals' mean, against covariates and the fitted value."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from pymc_ppp.checks.against import Against, fitted_pattern, fitted_tails
from pymc_ppp.checks.check import Check, Finding, Pivot, Subject, amount
from pymc_ppp.checks.moments import HELD_BACK
from pymc_ppp.checks.patches import Shift
from pymc_ppp.checks.pivots import (
    best_part,
    contrast_of,
    least,
    pattern_test,
    sum_test,
    t_test,
)
from pymc_ppp.core.sums import BLURRED_RESOLUTION
from pymc_ppp.core.tails import TINY, Array
from pymc_ppp.design.span import Span
from pymc_ppp.residuals.residuals import LawResiduals, Residuals
from pymc_ppp.residuals.source import Source
from pymc_ppp.results.evidence import Scatter

MOST_INTERACTING = 12  # covariates
MOST_SUMMED_COVARIATES = 6  # with more, counts take the far quicker t tests


@dataclass(frozen=True, eq=False)
class Contrast(Check):
    """One pattern in the mean: a t test, or for whole numbers an exact sum."""

    topic = "mean"

    def patterns(self, residuals: Residuals) -> tuple[Array, ...]:
        """The pattern, and then any that it must be cleared of."""
        raise NotImplementedError

    @property
    def span(self) -> Span:
        return self.source.design.span

    @property
    def summed(self) -> bool:
        source = self.source
        return source.summable and len(source.design.covariates) <= MOST_SUMMED_COVARIATES

    @property
    def resolution(self) -> float:
        return BLURRED_RESOLUTION if self.summed else TINY

    def contrast(self, residuals: Residuals) -> Array:
        pattern, *known = self.patterns(residuals)
        weights = residuals.sensitivity if self.summed else None  # type: ignore[attr-defined]
        return contrast_of(pattern, self.span, *known, weights=weights)

    def score(self, residuals: Residuals) -> Pivot:
        contrast = self.contrast(residuals)
        if self.summed:
            assert isinstance(residuals, LawResiduals)
            return sum_test(contrast * residuals.bins.linear, residuals.bins)
        fitted = self.name == "trend" and self.against in self.source.design.modelled
        removed = residuals.removed(self.span)
        return t_test(contrast, removed, self.span.freedom, fitted=fitted)

    def patch(self, residuals: Residuals) -> Shift:
        """A binary value's residual is on the scale of a probit, so takes no weight."""
        contrast = self.contrast(residuals)[0]
        if self.summed and self.source.kind == "binary":
            contrast = contrast / residuals.sensitivity[0].clip(min=1e-6)  # type: ignore[attr-defined]
        return Shift(contrast)

    def size(self, residuals: Residuals) -> str:
        """How far the pattern moves the data, from one end to the other."""
        pattern, *known = self.patterns(residuals)
        return reach(contrast_of(pattern[:1], self.span, *(x[:1] for x in known))[0], residuals)


def reach(pattern: Array, residuals: Residuals) -> str:
    deviations, units = residuals.deviations()
    return amount(np.ptp(pattern) * (pattern @ deviations) / max(pattern @ pattern, TINY), units)


@dataclass(frozen=True, eq=False)
class Trend(Contrast, Against):
    name = "trend"

    @property
    def missing(self) -> bool:
        """Whether the covariate is one that the model lacks."""
        return self.source.counted or self.against not in self.source.design.modelled

    @property
    def family(self) -> object:
        return Trend, self.missing

    @property
    def share(self) -> float:
        """Against the fitted value there is none, since a wide prior would fail it."""
        return 0 if self.against is None or not self.varies else 1.5 if self.missing else 0.05

    @property
    def summed(self) -> bool:
        return super().summed and self.missing

    @property
    def span(self) -> Span:
        """What the model fits, unless that holds the covariate: an offset's slope is not free."""
        design = self.source.design
        if self.against is None:
            return design.derived("groups", lambda: Span(design.size, (), design.span.codes))
        column = design.standardised(self.against)
        apart = design.derived(("apart", self.against), lambda: design.span.length(column))
        return design.span if apart else design.constant

    def patterns(self, residuals: Residuals) -> tuple[Array, ...]:
        return (self.x(residuals),)

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        way = "rise" if too_large else "fall"
        fault = f"the residuals {way} with {self.along}, by {self.size(residuals)} over its range"
        if self.against is not None and self.source.design.distinct(self.against) == 2:
            side, top = "higher" if too_large else "lower", np.nanmax(self.raw(residuals))
            fault = f"the residuals are {self.size(residuals)} {side} where {self.along} is {top:g}"
        if self.missing:
            cure = self.cure("trend", "add {x} as a predictor", x=self.along)
        else:
            cure = f"give it a slope; if it has one, {HELD_BACK.format('slope')}"
        return Finding(fault, cure, self.scatter(residuals), self.patch(residuals))


@dataclass(frozen=True, eq=False)
class Curvature(Contrast, Against):
    name, fewest, fewest_distinct = "curvature", 4, 3

    @property
    def share(self) -> float:
        if self.against is not None:
            x = self.source.design.standardised(self.against)
            return 1.1 if self.varies and self.span.length(x * x) else 0
        return 1.1 if self.varies else 0

    def patterns(self, residuals: Residuals) -> tuple[Array, ...]:
        x = self.x(residuals)
        return x * x, x

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        way = "upwards" if too_large else "downwards"
        fault = f"the residuals curve {way} against {self.along}, by {self.size(residuals)}"
        if self.against is None:
            cure = self.cure("link", "try another link, or transform the response")
        else:
            cure = self.cure("curvature", "add a quadratic term in {x}", x=self.against)
        return Finding(fault, cure, self.scatter(residuals), self.patch(residuals))


@dataclass(frozen=True, eq=False)
class Smooth(Against):
    """Any smooth shape: a few cosines, at several resolutions."""

    name, topic, fewest, fewest_distinct, upper = "smooth", "mean", 12, 4, 1.0
    omnibus = True

    @property
    def share(self) -> float:
        if not self.varies or self.source.design.span.freedom < self.fewest:
            return 0
        return 1.1 if self.against is None or len(self.smooth(self.source.design.span).ranks) else 0

    @property
    def costly(self) -> bool:
        return self.against is None

    def score(self, residuals: Residuals) -> Pivot:
        span = self.source.design.span
        if self.against is None:
            return least(fitted_tails(residuals, span, residuals.removed(span)))
        return pattern_test(self.smooth(span), residuals.removed(span))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        span = self.source.design.span
        pattern = fitted_pattern(residuals, span) if self.against is None else self.smooth(span)
        part, rank = best_part(pattern, residuals.removed(span))
        fault = f"the residuals rise and fall along {self.along}, by {reach(part, residuals)}"
        if self.against is None:
            cure = self.cure("link", "try another link, or transform the response")
        else:
            cure = "add a spline or a Gaussian process in {x}"
            if _spans_decades(self.raw(residuals)):
                cure = "take the log of {x}, or add a spline in it"
            cure = self.cure("smooth", cure, x=self.against)
        return Finding(fault, cure, self.scatter(residuals), Shift(part, rank))


def _spans_decades(x: Array) -> bool:
    low, middle, high = np.nanquantile(x, [0, 0.5, 0.99])
    return bool(low >= 0 and high > 10 * middle > 0)


@dataclass(frozen=True, eq=False)
class Interaction(Contrast):
    """The product of two covariates."""

    pair: tuple[str, str] = ("", "")
    question = "interactions"
    name, fewest, needs = "interaction", 8, "two numeric covariates, as in 'interaction[x:w]'"

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        for pair in combinations(list(source.design.covariates)[:MOST_INTERACTING], 2):
            yield cls(source, ":".join(pair), pair)

    @classmethod
    def why_not(cls, source: Source, subject: Subject) -> str:
        return f"as only the first {MOST_INTERACTING} covariates are paired"

    @property
    def subjects(self) -> list[Subject]:
        return [(name,) for name in self.pair]

    @property
    def share(self) -> float:
        first, second = (self.source.design.standardised(name) for name in self.pair)
        return 1.2 if self.span.length(first * second) else 0

    @property
    def summed(self) -> bool:
        return self.source.kind == "binary" and super().summed

    def patterns(self, residuals: Residuals) -> tuple[Array, ...]:
        first, second = (self.source.design.standardised(name)[None] for name in self.pair)
        return first * second, first, second

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        (first, second), product = self.pair, self.patterns(residuals)[0][0]
        way = "grows" if too_large else "shrinks"
        fault = f"the slope of {first} {way} with {second}, which moves the mean by "
        cure = self.cure("interaction", "add their interaction, {x}:{w}", x=first, w=second)
        evidence = Scatter.of(
            f"{first} × {second}, centred", product / product.std(), residuals.z[0]
        )
        patch = self.patch(residuals)
        return Finding(fault + self.size(residuals), cure, evidence, patch)
