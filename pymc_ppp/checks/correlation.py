"""Correlation that the model leaves out, between the parts of a row."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from pymc_ppp.checks.check import Check, Finding, Pivot, Subject
from pymc_ppp.checks.patches import Intervals
from pymc_ppp.checks.pivots import error_squares
from pymc_ppp.core.tails import TINY, Array, Tails
from pymc_ppp.residuals.joint import VectorSource
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source
from pymc_ppp.results.evidence import Scatter

MOST_PAIRS = 28  # with more, one check takes the largest of them
FEWEST_ROWS = 4


@dataclass(frozen=True, eq=False)
class Correlation(Check):
    """The cosine between two parts' residuals, over the rows that have both: an exact t test."""

    source: VectorSource
    pairs: tuple[tuple[int, int], ...] = ()
    name, topic, share = "correlation", "dependence", 1.0
    question = "correlation"
    needs = "two parts of a vector, as in 'correlation[a:b]'"

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        if not isinstance(source, VectorSource):
            return
        found = np.argwhere(np.triu(_rows(source), 1) >= FEWEST_ROWS).tolist()
        pairs = [(a, b) for a, b in found if b >= source.first_paired]
        if len(pairs) > MOST_PAIRS:
            yield cls(source, None, tuple(pairs))
            return
        for a, b in pairs:
            yield cls(source, f"{source.parts[a]}:{source.parts[b]}", ((a, b),))

    @property
    def subjects(self) -> list[Subject]:
        return [()]

    @property
    def upper(self) -> float:
        return 0.5 if len(self.pairs) == 1 else 1.0

    def score(self, residuals: Residuals) -> Pivot:
        cosines, far = self._tests(residuals)
        if len(self.pairs) == 1:
            below, above = np.where(cosines > 0, [1 - far, far], [far, 1 - far])[..., 0]
            return Pivot(cosines[:, 0], lambda: Tails.continuous(below, above))
        least = far.min(axis=1)
        bound = np.minimum(2 * len(self.pairs) * least, 1)  # Bonferroni's
        return Pivot(
            -special.ndtri(least.clip(min=TINY)), lambda: Tails.continuous(1 - bound, bound)
        )

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        source, (cosines, far) = self.source, self._tests(residuals)
        worst = int(np.lexsort([-abs(cosines).mean(axis=0), np.median(far, axis=0)])[0])
        first, second = (source.parts[part] for part in self.pairs[worst])
        fault = f"{source.plural} {first} and {second} are correlated beyond the model, "
        fault += f"at {np.median(cosines[:, worst]):.2f}"
        both = source.table[:, self.pairs[worst]]
        given, predicted = both[(both >= 0).all(axis=1)].T
        z, pattern = residuals.z[0], np.zeros(source.size)
        pattern[predicted] = z[given]
        evidence = Scatter.of(
            f"residual of {first}", z[given], z[predicted], what=f"residual of {second}"
        )
        cure = self.cure("correlation", "give the parts a full covariance")
        return Finding(fault, cure, evidence, _Regression(pattern, predicted))

    def _tests(self, residuals: Residuals) -> tuple[Array, Array]:
        """Each pair's cosine at each draw, and the smaller of its tails."""
        source, (a, b) = self.source, np.transpose(self.pairs)

        def every_pair() -> tuple[Array, Array]:
            seen = source.table >= 0
            z = np.where(seen, residuals.z[:, source.table], 0)
            squares = (z * z).mT @ seen.astype(float)
            lengths = np.sqrt(squares * squares.mT).clip(min=TINY)
            return z.mT @ z / lengths, np.minimum(squares, squares.mT)

        cosines, total = (table[:, a, b] for table in residuals.shared("cosines", every_pair))
        cosines, rows = cosines.clip(-1, 1), _rows(source)[a, b]
        along = cosines**2 * total  # of the narrower part, regressed on the other
        rest = error_squares(total, along, rows)
        return cosines, special.betainc((rows - 1) / 2, 0.5, rest / (rest + along)) / 2


def _rows(source: VectorSource) -> Array:
    """How many rows each pair of parts has in common."""
    seen = source.table >= 0
    return source.design.derived("common rows", lambda: seen.T @ seen.astype(float))


@dataclass(frozen=True)
class _Regression:
    """One part is predicted from the other, and its scale shrinks by what that explains."""

    pattern: Array
    predicted: Array

    def fit(self, intervals: Intervals) -> tuple[float, Intervals]:
        x, (mean, variance) = self.pattern[self.predicted], intervals.moments
        slope = x @ mean[self.predicted] / max(x @ x, TINY)
        left = np.mean((mean[self.predicted] - slope * x) ** 2 + variance[self.predicted])
        scale = np.ones(len(mean))
        scale[self.predicted] = np.sqrt(max(left / intervals.squares[self.predicted].mean(), 1e-6))
        after = intervals.mapped(lambda z: (z - slope * self.pattern) / scale)
        return after.gain_over(intervals) - 1, after
