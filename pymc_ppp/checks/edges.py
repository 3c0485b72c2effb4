"""A pile of values on the edge of a continuous law's support."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from pymc_ppp.checks.check import Finding, OneSided, Pivot, Subject
from pymc_ppp.checks.frequencies import against_expected, odds_of
from pymc_ppp.checks.pivots import least
from pymc_ppp.core.sums import count_tails
from pymc_ppp.core.tails import Array
from pymc_ppp.residuals.residuals import LawResiduals, Residuals
from pymc_ppp.residuals.source import Source


@dataclass(frozen=True, eq=False)
class EdgePile(OneSided):
    """More values on the edge than its recording step can hold."""

    name, topic, countable, share, fewest = "edge_pile", "frequencies", False, 2.0, 1
    needs = "values on the edge of a continuous likelihood's support"

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        yield from (cls(source, end) for end in source.edges)

    @property
    def subjects(self) -> list[Subject]:
        return [()]

    def _at_edge(self, residuals: LawResiduals) -> tuple[Array, Array]:
        """Which values are on the edge, and the chance of each to be."""
        place = self.source.edges[str(self.against)][None]
        chance = np.where(np.isnan(place), 0, residuals.law.tails(np.nan_to_num(place)).tie)
        return residuals.y == place, chance

    def score(self, residuals: Residuals) -> Pivot:
        assert isinstance(residuals, LawResiduals)
        seen, chance = self._at_edge(residuals)
        _, tie, above = count_tails(chance, 1 - chance, self.source.size, seen.sum(axis=1))
        return least((tie + above)[:, None])

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        assert isinstance(residuals, LawResiduals)
        seen, chance = self._at_edge(residuals)
        place = np.nan_to_num(self.source.edges[str(self.against)])
        fault = f"values pile up at the {self.against} end of the likelihood's range, "
        fault += against_expected(seen, chance)
        cure = self.cure("edge pile", "try a hurdle likelihood, or pm.Censored at that end")
        return Finding(fault, cure, None, odds_of(residuals, place))
