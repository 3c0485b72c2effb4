"""The residuals' own mean and variance."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_ppp.checks.check import Check, Finding, Pivot, amount
from pymc_ppp.checks.frequencies import frequencies_of
from pymc_ppp.checks.patches import Both, Patch, Reshape, Spread
from pymc_ppp.checks.pivots import sum_test, t_test
from pymc_ppp.core.sums import BLURRED_RESOLUTION
from pymc_ppp.core.tails import TINY, Array
from pymc_ppp.design.span import Span
from pymc_ppp.residuals.bins import quadratic_beyond_zero
from pymc_ppp.residuals.residuals import LawResiduals, Residuals
from pymc_ppp.results.evidence import Evidence, Quantiles
from pymc_ppp.statistics.exact import chi_square_tails

HELD_BACK = (
    "the model is free to fit this, so the posterior is off or the prior holds it back; "
    "sample it exactly, or widen the prior of its {}"
)


@dataclass(frozen=True, eq=False)
class Mean(Check):
    """A shift. Most models fit it by construction, and it is gross when it shows at all."""

    name, topic, fewest, countable = "residual_mean", "location", 2, False
    share = 0.05

    def score(self, residuals: Residuals) -> Pivot:
        z = residuals.z
        return t_test(np.full_like(z[:1], z.shape[1] ** -0.5), z, z.shape[1], fitted=True)

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        deviations, units = residuals.deviations()
        side = "above" if too_large else "below"
        size = amount(deviations.mean(), units)
        fault = f"the {self.source.noun}s lie {size} {side} the model's, on average"
        cure = HELD_BACK.format("intercept") if _moves_as_one(residuals) else "add an intercept"
        evidence = Quantiles.of(self.source.noun, residuals.z[0])
        return Finding(fault, self.cure("shift", cure), evidence, Reshape())


def _moves_as_one(residuals: Residuals) -> bool:
    """Whether some parameter shifts every value: it moves their mean, or the draws span a shift."""
    z = residuals.z
    if len(z) < 2 or np.std(z.mean(axis=1)) > 0.5 / np.sqrt(z.shape[1]):
        return True
    moves = np.diff(residuals.location, axis=0)
    rank = np.linalg.matrix_rank(moves) if len(moves) else 0  # NumPy 2.0 refuses an empty matrix
    return Span(z.shape[1], moves).freedom == z.shape[1] - rank


def has_free_scale(residuals: Residuals) -> bool:
    """Whether the mean square varies over the draws about as a fitted scale would make it."""
    z = residuals.z
    return bool(np.std(np.log(z.var(axis=1))) > 0.5 * np.sqrt(2 / z.shape[1]))


@dataclass(frozen=True, eq=False)
class Dispersion(Check):
    """The variance; for whole numbers, a Pearson score that leans on the larger counts."""

    name, topic, fewest, countable = "residual_dispersion", "scale", 1, False

    @property
    def share(self) -> float:
        """Counts have no scale of their own, and too much spread is their commonest fault."""
        return {"continuous": 0.2, "binary": 0.0, "count": 7.0}.get(self.source.kind, 1.5)

    @property
    def upper(self) -> float:
        return 1.0 if self.source.may_be_narrow else 0.95 if self.source.kind == "count" else 0.5

    @property
    def summed(self) -> bool:
        return self.source.summable

    @property
    def resolution(self) -> float:
        return BLURRED_RESOLUTION if self.summed else TINY

    def score(self, residuals: Residuals) -> Pivot:
        if self.summed:
            assert isinstance(residuals, LawResiduals)
            bins = residuals.bins
            scores = quadratic_beyond_zero(bins) if self.source.free_zeros else bins.quadratic
            return sum_test(_informative(residuals) * scores, bins)
        z, freedom = residuals.z, max(self.source.size - 1, 1)
        z = z - z.mean(axis=1, keepdims=True) if self.source.size > 1 else z
        squares = np.vecdot(z, z)
        return Pivot(squares / freedom, partial(chi_square_tails, freedom, squares))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        source = self.source
        size = self._size(residuals, too_large)
        evidence: Evidence | None
        if source.kind == "count":
            name = "overdispersion" if too_large else "underdispersion"
            default = "try a " + ("negative binomial" if too_large else "binomial") + " likelihood"
            evidence = frequencies_of(residuals) if source.zeros else None
            fault, cure = f"{name}, {size}", self.cure(name, default)
        else:
            default = "try a likelihood with a free scale, or add a missing effect"
            default = HELD_BACK.format("scale") if has_free_scale(residuals) else default
            evidence = Quantiles.of(source.noun, residuals.z[0])
            fault = size
            cure = self.cure("too much spread" if too_large else "too little spread", default)
        patch: Patch = Reshape(location=False, scale=True)
        if source.binned and too_large:  # a negative binomial widens the larger counts most
            assert isinstance(residuals, LawResiduals)
            patch = Both(patch, Spread(np.log1p(residuals.sensitivity[0] ** 2)))
        return Finding(fault, cure, evidence, patch)

    def _size(self, residuals: Residuals, too_large: bool) -> str:
        """A ratio of variances: Pearson's for whole numbers, or else that of the residuals."""
        source, z = self.source, residuals.z
        noun = "count" if source.kind == "count" else source.noun
        if source.binned:
            assert isinstance(residuals, LawResiduals)
            mean, variance = residuals.moments
            squares = (residuals.y - mean) ** 2 / variance.clip(min=TINY)
            ratio = np.median(squares.mean(axis=1))
            if (ratio > 1) == too_large:  # else the zeros or the smallest counts hide it
                return f"the {noun}s have {_times(ratio)} the model's variance, by Pearson's ratio"
        ratio = np.mean(z.var(axis=1) if source.size > 1 else z**2)
        is_normal = isinstance(residuals, LawResiduals) and residuals.normal
        what = "residuals" if is_normal else "quantile residuals"
        return f"the {noun}s' {what} have {_times(ratio)} the variance that the model allows"


def _times(ratio: float) -> str:
    """With digits enough to tell it from 1."""
    return (f"{ratio:.3f}" if abs(ratio - 1) < 0.1 else amount(ratio)) + " times"


def _informative(residuals: LawResiduals) -> Array:
    """Weights that level off: small counts say little of dispersion."""
    information = residuals.sensitivity**2
    return information / (information + information.mean(axis=1, keepdims=True) + TINY)
