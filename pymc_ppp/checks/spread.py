"""Patterns in the residuals' spread, against covariates and the fitted value."""

from dataclasses import dataclass

import numpy as np

from pymc_ppp.checks import patches
from pymc_ppp.checks.against import Against, fitted_pattern, fitted_tails
from pymc_ppp.checks.check import Finding, Pivot, amount
from pymc_ppp.checks.pivots import best_part, contrast_of, least, pattern_test, t_test
from pymc_ppp.core.tails import TINY, Array
from pymc_ppp.residuals.residuals import Residuals, normal_scores, sizes_of
from pymc_ppp.residuals.source import Source

RESOLUTIONS = (3, 8)


def centred_sizes(residuals: Residuals) -> Array:
    sizes = residuals.sizes
    return residuals.shared("centred sizes", lambda: sizes - sizes.mean(axis=1, keepdims=True))


def spread_share(source: Source, of_reals: float) -> float:
    """Binary data have no spread apart from their mean, and counts say little of theirs."""
    return of_reals * {"continuous": 1.0, "binary": 0.0}.get(source.kind, 0.4)


def spread_ratio(pattern: Array, z: Array) -> str:
    """The spread in a pattern's highest quarter against that in its lowest, the larger first."""
    low, high = np.quantile(pattern, [0.25, 0.75])
    spreads = [np.sqrt(np.mean(z[end] ** 2)) for end in (pattern >= high, pattern <= low)]
    if low == high:  # most of the values share one cell
        usual = pattern == low
        spreads = [np.sqrt(z[end] @ z[end] / max(end.sum(), 1)) for end in (usual, ~usual)]
    ratio = max(spreads) / max(min(spreads), TINY)
    return amount(ratio) if ratio < 1e6 else "over a million"


@dataclass(frozen=True, eq=False)
class _OfSpread(Against):
    topic = "spread"

    def sizes(self, residuals: Residuals) -> Array:
        """A draw's error in what the model fits is in the fitted values too, so is replaced."""
        if self.against is not None:
            return centred_sizes(residuals)

        def redrawn() -> Array:
            span = self.source.design.span
            many = span.codes is not None or len(span.basis) > 0.05 * span.size
            sizes = sizes_of(residuals.redrawn(span)) if many else residuals.sizes
            return sizes - sizes.mean(axis=1, keepdims=True)

        return residuals.shared("redrawn sizes", redrawn)

    def advice(self) -> str:
        if self.source.kind != "continuous":
            cure = "try a negative binomial likelihood, whose dispersion may depend on {x}"
            return self.cure("count spread", cure, x=self.along)
        also = ", or transform the response" if self.against is None else ""
        return self.cure("spread", "let the scale depend on {x}" + also, x=self.along)


@dataclass(frozen=True, eq=False)
class Spread(_OfSpread):
    name = "spread"

    @property
    def share(self) -> float:
        return spread_share(self.source, 1.0) if self.varies else 0

    def _contrast(self, residuals: Residuals) -> Array:
        design = self.source.design
        if self.against is None:
            return contrast_of(residuals.fitted, design.constant)

        def scores() -> Array:
            return contrast_of(normal_scores(self.x(residuals)), design.constant)

        return design.derived(("normal scores", self.against), scores)

    def score(self, residuals: Residuals) -> Pivot:
        return t_test(self._contrast(residuals), self.sizes(residuals), self.source.size - 1)

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        pattern = self._contrast(residuals)[0]
        ratio = spread_ratio(pattern, residuals.errors[0])
        fault = f"the spread {'grows' if too_large else 'shrinks'} with {self.along}, and the "
        fault += f"residuals' sd differs by a factor of {ratio} between its outer quarters"
        evidence = self.scatter(residuals, sizes=True)
        return Finding(fault, self.advice(), evidence, patches.Spread(pattern))


@dataclass(frozen=True, eq=False)
class SmoothSpread(_OfSpread):
    name, fewest, fewest_distinct, upper = "smooth_spread", 20, 3, 1.0
    omnibus = True

    @property
    def share(self) -> float:
        return spread_share(self.source, 0.3) if self.varies else 0

    @property
    def costly(self) -> bool:
        return self.against is None

    def score(self, residuals: Residuals) -> Pivot:
        constant, sizes = self.source.design.constant, self.sizes(residuals)
        if self.against is None:
            return least(fitted_tails(residuals, constant, sizes))
        return pattern_test(self.smooth(constant, RESOLUTIONS), sizes)

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        constant = self.source.design.constant
        if self.against is None:
            pattern = fitted_pattern(residuals, constant)
        else:
            pattern = self.smooth(constant, RESOLUTIONS)
        part, rank = best_part(pattern, self.sizes(residuals))
        fault = f"the spread rises and falls along {self.along}, and the residuals' sd differs by "
        fault += f"a factor of {spread_ratio(part, residuals.errors[0])}"
        evidence = self.scatter(residuals, sizes=True)
        return Finding(fault, self.advice(), evidence, patches.Spread(part, rank))
