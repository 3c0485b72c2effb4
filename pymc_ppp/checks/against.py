"""What the checks against a covariate, time or the fitted value share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from scipy import special

from pymc_ppp.checks.check import FITTED, LAGGED, TOO_FEW, Check, Subject
from pymc_ppp.checks.pivots import f_tails
from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import ranked_cells, standardised
from pymc_ppp.design.patterns import TablePattern, cosines
from pymc_ppp.design.span import NEGLIGIBLE, Span
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source
from pymc_ppp.results.evidence import Scatter

RESOLUTIONS = (4, 8, 16, 32)  # cosines
VALUES_A_COSINE = 10
FITTED_COSINES = 6


@dataclass(frozen=True, eq=False)
class Against(Check):
    """With no ``against``, the residuals are compared with the fitted value."""

    needs = "a numeric covariate; for one of labels, use 'group_means[…]'"
    fewest_distinct: ClassVar[int] = 2

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        if not source.design.lagged and not source.counted:
            yield cls(source)
        yield from (cls(source, name) for name in source.design.covariates)

    @classmethod
    def why_not(cls, source: Source, subject: Subject) -> str:
        return LAGGED if subject == (FITTED,) else TOO_FEW

    @property
    def subjects(self) -> list[Subject]:
        return [(self.along,)]

    @property
    def varies(self) -> bool:
        if self.against is None:
            return self.source.fitted
        return self.source.design.distinct(self.against) >= self.fewest_distinct

    @property
    def along(self) -> str:
        return self.against or FITTED

    def x(self, residuals: Residuals) -> Array:
        """As (1 or draws, values), free of units."""
        if self.against is None:
            return residuals.fitted
        return self.source.design.standardised(self.against)[None]

    def raw(self, residuals: Residuals) -> Array:
        if self.against is None:
            return residuals.location[0]
        return self.source.design.covariates[self.against]

    def scatter(self, residuals: Residuals, *, sizes: bool = False) -> Scatter:
        z = residuals.errors[0] if sizes else residuals.z[0]
        return Scatter.of(self.against or "fitted value", self.raw(residuals), z, sizes=sizes)

    def smooth(self, span: Span, resolutions: tuple[int, ...] = RESOLUTIONS) -> TablePattern:
        design, name = self.source.design, str(self.against)
        key = ("smooth", name, span, resolutions)
        return design.derived(key, lambda: smooth_pattern(span, design.cells(name), resolutions))


def smooth_pattern(
    span: Span, cells: tuple[Array, Array], resolutions: tuple[int, ...] = RESOLUTIONS
) -> TablePattern:
    """Cosines of a covariate's cells, at each resolution that so many values can bear."""
    codes, positions = cells
    most = min(max(span.size // VALUES_A_COSINE, resolutions[0]), resolutions[-1])
    counts = sorted({min(count, len(positions) - 1) for count in resolutions if count <= most})
    return TablePattern(span, codes, cosines(positions, counts[-1]), map(slice, counts))


def fitted_tails(residuals: Residuals, span: Span, removed: Array) -> Array:
    """The F test of cosines of the fitted values' ranks, which differ from draw to draw."""

    def waves() -> Array:
        first = np.cos(np.pi * special.ndtr(residuals.fitted))
        return np.moveaxis(
            np.polynomial.chebyshev.chebvander(first, FITTED_COSINES)[..., 1:], -1, 1
        )

    raw = residuals.shared("fitted waves", waves)
    basis = span.removed(raw.reshape(-1, span.size)).reshape(raw.shape)
    lengths, directions = np.linalg.eigh(np.nan_to_num(basis @ basis.mT) / span.size)
    along = (directions.mT @ (basis @ removed[..., None]))[..., 0]
    kept = lengths > NEGLIGIBLE
    squares = (along**2 / np.where(kept, lengths * span.size, np.inf)).sum(axis=1, keepdims=True)
    return f_tails(squares, kept.sum(axis=1, keepdims=True), removed, span.freedom)


def fitted_pattern(residuals: Residuals, span: Span) -> TablePattern:
    """Cosines of the first draw's fitted values."""
    return smooth_pattern(span, ranked_cells(standardised(residuals.fitted[0])), (FITTED_COSINES,))
