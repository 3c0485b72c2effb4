"""Residuals that are alike at nearby places."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from pymc_ppp.checks.check import Finding, OneSided, Pivot
from pymc_ppp.checks.mean import reach
from pymc_ppp.checks.patches import GroupShift, Patch, Shift
from pymc_ppp.checks.pivots import best_part, least, no_test, pattern_tails
from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import Design
from pymc_ppp.design.patterns import GroupPattern, TablePattern
from pymc_ppp.design.space import cells_of, centres_of, fields_of
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source
from pymc_ppp.results.evidence import Map

FIELDS = (6, 20, 60)  # eigenvectors
KERNEL_DEPTH = 8  # at most 256 cells
VALUES_A_FIELD = 3
NEIGHBOURS = 4  # values in one of the fine cells


class _Patterns(NamedTuple):
    fields: TablePattern
    neighbours: GroupPattern


@dataclass(frozen=True, eq=False)
class Spatial(OneSided):
    """Smooth fields at three ranges; and for the shortest range, the means of small cells."""

    name, topic, fewest, needs = "spatial", "space", 12, "three or more places: give space="
    share = 2.0

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        places = source.design.space
        if places is not None and cells_of(places, 2).max() > 1:
            yield cls(source)

    @property
    def _patterns(self) -> _Patterns:
        return self.source.design.derived("spatial", lambda: _patterns_of(self.source.design))

    def _tails(self, residuals: Residuals) -> list[Array]:
        usable = [pattern for pattern in self._patterns if len(pattern.ranks)]
        return [pattern_tails(pattern, residuals.removed(pattern.span)) for pattern in usable]

    def score(self, residuals: Residuals) -> Pivot:
        tails = self._tails(residuals)
        return least(np.hstack(tails)) if tails else no_test(residuals.z)

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        (fields, neighbours), places = self._patterns, self.source.design.space
        assert places is not None
        tails = [np.median(each.min(axis=1)) for each in self._tails(residuals)]
        patch: Patch
        if len(fields.ranks) and tails[0] <= min(tails):
            patch = Shift(*best_part(fields, residuals.removed(fields.span)))
            size = f"by up to {reach(patch.pattern, residuals)} across the map"
        else:
            patch, size = GroupShift(neighbours.codes), "over short distances"
        cells = fields.codes
        scores = np.bincount(cells, residuals.z[0]) / np.sqrt(np.bincount(cells))
        cure = self.cure("spatial", "add a spatial effect, such as a Gaussian process")
        x, y = centres_of(places, cells)[:2]
        return Finding(f"nearby places have like residuals, {size}", cure, Map(x, y, scores), patch)


def _patterns_of(design: Design) -> _Patterns:
    places = design.space
    assert places is not None
    cells = cells_of(places, KERNEL_DEPTH)
    most = max(design.size // VALUES_A_FIELD, FIELDS[0])
    counts = sorted({min(count, cells.max()) for count in FIELDS if count <= most})
    table = fields_of(places, cells)[:, : counts[-1]]
    fine = cells_of(places, max(1, int(np.log2(design.size / NEIGHBOURS))))
    neighbours = GroupPattern(design.span_with(None), fine)
    # Nothing would be left to compare with; or dropout has set how many values each cell has.
    if neighbours.span.freedom in neighbours.ranks or design.dropout:
        neighbours.ranks = neighbours.ranks[:0]
    return _Patterns(TablePattern(design.span, cells, table, map(slice, counts)), neighbours)
