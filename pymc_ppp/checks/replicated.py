"""Statistics of the data, and of their log density, for ranking among replicates."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, NoReturn, Self

import numpy as np

from pymc_ppp.checks.check import Check, Finding, Pivot, Subject
from pymc_ppp.core.tails import Array
from pymc_ppp.models.flat import event_size
from pymc_ppp.residuals.replicated import DataResiduals, ReplicatedSource
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source, Topic
from pymc_ppp.statistics.named import NAMED


class Words(NamedTuple):
    topic: Topic
    what: str
    too_large: str
    too_small: str


INTERCEPT = "if the model has an intercept, the posterior is off or the prior holds it back"
HEAVIER = "look at that value, or try a heavier-tailed likelihood"
LIGHTER = "try a likelihood with a lighter or bounded tail"
WORDS = {
    "mean": Words("location", "the mean", INTERCEPT, INTERCEPT),
    "std": Words(
        "scale",
        "the standard deviation",
        "try a likelihood with a free scale, or add a missing effect",
        "try a likelihood with a free scale, or widen its prior",
    ),
    "dispersion": Words(
        "scale",
        "the variance over the mean",
        "allow more overdispersion, as a negative binomial or beta-binomial likelihood does",
        "the model's counts vary too much, so look at its dispersion and its largest fitted values",
    ),
    "skew": Words("shape", "the skewness", "try a log transform", "try a skewed likelihood"),
    "kurtosis": Words("shape", "the kurtosis", "try a heavier-tailed likelihood", LIGHTER),
    "zeros": Words(
        "frequencies",
        "the share of zeros",
        "try a zero-inflated or hurdle likelihood, or let its share of zeros vary",
        "try a hurdle or zero-truncated likelihood",
    ),
    "min": Words("outliers", "the smallest value", LIGHTER, HEAVIER),
    "max": Words("outliers", "the largest value", HEAVIER, LIGHTER),
    "deviance": Words(
        "scale",
        "the deviance",
        "try a likelihood with more spread",
        "free the likelihood's scale or concentration",
    ),
    "worst_deviance": Words("outliers", "the worst value's deviance", HEAVIER, LIGHTER),
    "deviance_spread": Words("shape", "the deviances' spread", "try a mixture", LIGHTER),
}
OF_DENSITY = {"deviance": np.sum, "worst_deviance": np.max, "deviance_spread": np.std}


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"


def _no_law() -> NoReturn:
    raise NotImplementedError("This statistic is ranked among replicates.")


@dataclass(frozen=True, eq=False)
class Replicated(Check):
    """Each of these has a share of its own."""

    statistic: str = ""
    fewest, by_name = 1, False

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        if not isinstance(source, ReplicatedSource):
            return
        names = list(OF_DENSITY) if source.density else []
        if source.kind == "count":
            names += ["mean", "dispersion", "zeros", "max"]
        elif source.kind == "continuous":
            names += ["mean", "std", *["zeros"] * (0 in source.atoms)]
            names += [] if source.design.covariates else ["skew", "kurtosis", "min", "max"]
        yield from (cls(source, None, name) for name in names if name not in source.constant)

    name = property(lambda self: self.statistic)  # type: ignore[assignment]
    topic = property(lambda self: WORDS[self.statistic].topic)  # type: ignore[assignment]
    question = property(lambda self: self.topic)  # type: ignore[assignment]
    share = 1.0

    @property
    def family(self) -> object:
        return self.statistic

    @property
    def upper(self) -> float:
        return 1.0 if self.statistic == "worst_deviance" else 0.5

    @property
    def parametric(self) -> bool:
        return self.statistic in OF_DENSITY

    def _of(self, residuals: Residuals) -> Array:
        assert isinstance(residuals, DataResiduals)
        if self.statistic not in OF_DENSITY:
            return NAMED[self.statistic].function(residuals.y)

        def deviances() -> Array:
            law = residuals.predictive.law
            terms = -2 * law.log_density(residuals.y) / event_size(law)
            return np.broadcast_to(terms, (len(terms), self.source.size))

        return OF_DENSITY[self.statistic](residuals.shared("deviances", deviances), axis=1)  # type: ignore[operator]

    def score(self, residuals: Residuals) -> Pivot:
        return Pivot(self._of(residuals), _no_law)

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        words = WORDS[self.statistic]
        seen, expected = (
            np.nanmedian(self._of(each)) for each in (residuals, residuals.replicate())
        )
        if self.statistic == "zeros":
            fault = f"{'more' if too_large else 'fewer'} zeros than the model expects, {seen:,.0f}"
        else:
            fault = f"{words.what} is too {'large' if too_large else 'small'}, {_rounded(seen)}"
        cure = words.too_large if too_large else words.too_small
        if self.statistic == "dispersion" and not too_large and seen < 1:
            cure = "the counts are underdispersed, so try a binomial likelihood"
        return Finding(f"{fault} where replicates have about {_rounded(expected)}", cure)


@dataclass(frozen=True, eq=False)
class Atom(Check):
    """How often a value recurs that replicates have a mass at, such as a censoring bound."""

    value: float = 0.0
    name, topic, share, fewest, by_name = "ties", "frequencies", 1.0, 1, False

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        if isinstance(source, ReplicatedSource):
            yield from (cls(source, f"{atom:.10g}", atom) for atom in source.atoms if atom)

    @property
    def subjects(self) -> list[Subject]:
        return [()]

    def score(self, residuals: Residuals) -> Pivot:
        assert isinstance(residuals, DataResiduals)
        return Pivot(1.0 * np.isclose(residuals.y, self.value, 1e-7, 0).sum(axis=1), _no_law)

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        seen, expected = (
            self.score(each).statistic.mean() for each in (residuals, residuals.replicate())
        )
        fault = (
            f"{seen:,.0f} values equal {self.against}, where replicates have about {expected:,.0f}"
        )
        return Finding(fault, "give that value a share of its own, or try another tail")
