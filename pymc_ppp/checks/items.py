"""Two crossed groupings, such as persons and items. The one with fewer groups is the items."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
from scipy import special

from pymc_ppp.checks.check import Finding, OneSided, Pivot, Subject
from pymc_ppp.checks.patches import Shift
from pymc_ppp.checks.pivots import least
from pymc_ppp.core.tails import TINY, Array, Tails
from pymc_ppp.design.design import Design
from pymc_ppp.design.span import group_sums
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source, label_text
from pymc_ppp.results.evidence import GroupScores, Scatter

MOST_ITEMS = 100
FEWEST_PERSONS = 10
SPARSEST = 0.2  # of the table's cells are filled


def _is_table(design: Design, persons: str, items: str) -> bool:
    """Whether enough persons each meet several of a few items."""
    (rows, many), (columns, few) = design.groupings[persons], design.groupings[items]
    if not 3 <= len(few) <= MOST_ITEMS or len(many) < FEWEST_PERSONS:
        return False
    filled = len(np.unique(rows * len(few) + columns))
    return filled >= max(SPARSEST * len(few), 2) * len(many)


@dataclass(frozen=True, eq=False)
class _OfItems(OneSided):
    persons: str = ""
    items: str = ""
    topic, countable, needs = "dependence", False, "a model with two crossed groupings"

    question = "items"

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        design = source.design
        names = [name for name in design.groupings if name in design.modelled]
        pairs = [design.larger_first(*pair) for pair in combinations(names, 2)]
        tables = [(persons, items) for persons, items in pairs if _is_table(design, persons, items)]
        partners = Counter(items for _, items in tables)
        for persons, items in tables:
            against = items if partners[items] == 1 else f"{items}|{persons}"
            yield cls(source, against, persons, items)

    @classmethod
    def why_not(cls, source: Source, subject: Subject) -> str:
        return f"as that needs at most {MOST_ITEMS} items, in a table that is {SPARSEST:.0%} filled"

    @property
    def subjects(self) -> list[Subject]:
        return [(self.items, self.persons)]

    @property
    def obstacle(self) -> str:
        return self.source.design.dropout_reason(self.persons, self.items)

    @property
    def labels(self) -> Array:
        return self.source.design.groupings[self.items].labels

    @property
    def cells(self) -> tuple[Array, Array]:
        """Each value's flat cell, with one more for those in none; and the table of counts."""

        def build() -> tuple[Array, Array]:
            (rows, many), (columns, few) = (groupings[x] for x in (self.persons, self.items))
            size = len(many) * len(few)
            cells = np.where((rows < 0) | (columns < 0), size, rows * len(few) + columns)
            return cells, np.bincount(cells, minlength=size)[:size].reshape(len(many), -1)

        groupings = self.source.design.groupings
        return self.source.design.derived(("table", self.persons, self.items), build)

    def table(self, values: Array) -> Array:
        """(draws, persons, items) sums, over the root of their counts. An empty cell has 0."""
        cells, counts = self.cells
        sums = group_sums(values, cells, counts.size + 1)[:, :-1]
        return sums.reshape(-1, *counts.shape) / np.sqrt(counts.clip(min=1))

    def shift(self, item: int, pattern: Array) -> Array:
        """A pattern over the persons, on one item's values."""
        cells, counts = self.cells
        return np.append(np.outer(pattern, np.arange(counts.shape[1]) == item), 0)[cells]


@dataclass(frozen=True, eq=False)
class ItemSlopes(_OfItems):
    """An item that follows the persons' effects more, or less, than the other items do."""

    name = "item_slopes"

    @property
    def share(self) -> float:
        return 0 if self.source.design.lagged else 0.8

    def _abilities(self, residuals: Residuals) -> Array:
        """For each item, its persons' mean fitted values, centred and of unit length."""
        counts = self.cells[1]
        seen = counts > 0

        def standardised(table: Array) -> Array:
            means = (seen * table).sum(axis=1, keepdims=True) / seen.sum(axis=0).clip(min=1)
            centred = seen * (table - means)
            lengths = np.linalg.norm(centred, axis=1, keepdims=True)
            return centred / np.where(lengths > 1e-9 * np.abs(table).max(), lengths, np.inf)

        fitted = standardised(self.table(residuals.location) / np.sqrt(counts.clip(min=1)))
        return standardised(fitted.sum(axis=2, keepdims=True) / seen.sum(1)[:, None].clip(min=1))

    def _scores(self, residuals: Residuals) -> Array:
        """Less their mean, which a wide prior on the persons' effects would move."""
        scores = (self._abilities(residuals) * self.table(residuals.z)).sum(axis=1)
        return (scores - scores.mean(axis=1, keepdims=True)) / np.sqrt(1 - 1 / scores.shape[1])

    def score(self, residuals: Residuals) -> Pivot:
        return least(2 * special.ndtr(-np.abs(self._scores(residuals))))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        scores, items = self._scores(residuals).mean(axis=0), self.items
        worst = int(np.abs(scores).argmax())
        fault = (
            f"{items} {label_text(self.labels[worst])} follows the effects of {self.persons} "
            f"{'more' if scores[worst] > 0 else 'less'} closely than the others do"
        )
        cure = f"give each {items} its own discrimination"
        cure = cure if scores[worst] > 0 else f"see whether it is reversed, or {cure}"
        pattern = self.shift(worst, self._abilities(residuals)[0, :, worst])
        evidence = GroupScores(items, f"slope on {self.persons}", self.labels, scores)
        return Finding(fault, cure, evidence, Shift(pattern, 1 + np.log(len(scores))))


@dataclass(frozen=True, eq=False)
class ItemDependence(_OfItems):
    """Two items whose residuals go together, over the persons who have both."""

    name, share = "item_dependence", 0.8

    def _cosines(self, residuals: Residuals) -> tuple[Array, Array]:
        """For each pair of items, the (draws, pairs) cosine, and how many persons it is over."""
        z, seen = self.table(residuals.z), (self.cells[1] > 0).astype(float)
        first, second = np.triu_indices(len(self.labels), 1)
        squares = (z * z).mT @ seen
        lengths = np.sqrt(squares[:, first, second] * squares[:, second, first])
        return (z.mT @ z)[:, first, second] / lengths.clip(min=TINY), (seen.T @ seen)[first, second]

    def _tails(self, cosines: Array, counts: Array) -> Array:
        """The least for each draw, from the largest cosine among pairs with as many persons."""
        sizes = np.unique(counts[counts > 2])
        largest = np.array([np.abs(cosines[:, counts == size]).max(axis=1) for size in sizes])
        tails = special.betainc((sizes[:, None] - 1) / 2, 0.5, (1 - largest**2).clip(min=0))
        return tails.min(axis=0, initial=1)

    def score(self, residuals: Residuals) -> Pivot:
        cosines, counts = self._cosines(residuals)
        above = np.minimum(self._tails(cosines, counts) * np.count_nonzero(counts > 2), 1)
        value = np.abs(cosines * np.sqrt(counts)).max(axis=1)
        return Pivot(value, lambda: Tails.continuous(1 - above, above))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        (cosines, counts), items = self._cosines(residuals), self.items
        worst = int(np.abs(cosines.mean(axis=0) * np.sqrt(counts)).argmax())
        pair = [int(index[worst]) for index in np.triu_indices(len(self.labels), 1)]
        first, second = (f"{items} {label_text(self.labels[item])}" for item in pair)
        fault = f"{first} and {second} depend on each other, with a residual correlation of "
        cure = f"drop one of them, or give the two a shared effect for each {self.persons}"
        x, y = self.table(residuals.z[:1])[0][:, pair].T
        both = (self.cells[1][:, pair] > 0).all(axis=1)
        evidence = Scatter.of(f"the residual of {first}", x[both], y[both])
        patch = Shift(self.shift(pair[1], x), 1 + np.log(len(counts)))
        return Finding(fault + f"{cosines[:, worst].mean():.2f}", cure, evidence, patch)
