"""The design of one set of residuals."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from pymc_ppp.core.memo import Memo
from pymc_ppp.core.tails import Array
from pymc_ppp.design.span import Span
from pymc_ppp.design.time import Time
from pymc_ppp.models.protocol import Grouping

T = TypeVar("T")
MOST_PROJECTED = 100  # columns; projecting fewer than the model fits costs power, never validity
MOST_DUMMIES = 24
RANK_CELLS = 128


@dataclass(frozen=True)
class Screening:
    """Signs, however weak, that a group's summary of a covariate may follow from its effect.

    A key of two names gives the grouping in which the sign was seen, and then the covariate. The
    grouping is None if the sign holds for all.
    """

    tainted: Mapping[str, str] = field(default_factory=dict)
    """The covariates that no level may be compared with, each with its reason."""
    doubts: Mapping[tuple[str | None, str], str] = field(default_factory=dict)
    """Those whose means in the groups may not be used, each with its reason."""
    clocks: Mapping[tuple[str | None, str], Array] = field(default_factory=dict)
    """Those of which only a group's first value can be trusted, each with the rows' times."""
    following: tuple[str, ...] = ()
    """The model's predictors and factors that depend on earlier responses."""
    derived: bool = False
    """Another observed variable is among the model's predictors."""
    fragile: bool = False
    """There is a sign of feedback, in units so short that even a slight one would matter."""


@dataclass(frozen=True)
class Design:
    """Arrays with an entry for each of ``size`` values."""

    size: int
    covariates: Mapping[str, Array] = field(default_factory=dict)
    groupings: Mapping[str, Grouping] = field(default_factory=dict)
    modelled: frozenset[str] = frozenset()
    """The covariates and groupings that the model has parameters for."""
    by: str | None = None
    """The first grouping that the user named, whose checks need no brackets."""
    time: Time | None = None
    space: Array | None = None  # (coordinates, values)
    lagged: bool = False
    """Earlier values feed the law of later ones, so the fitted values are no part of the design."""
    feedback: frozenset[str] = frozenset()
    """The covariates, and perhaps "time", whose values depend on earlier responses.

    A residual is independent of its own row's value, but not of later rows'. So a pattern along
    one can be tested, but it may enter neither a group's mean nor what is projected out.
    """
    dropout: frozenset[str] = frozenset()
    """The groupings whose groups have more or fewer rows, according to their responses."""
    screening: Screening = field(default_factory=Screening)
    """Which covariates a level must not be compared with."""
    left_out: Mapping[str, str] = field(default_factory=dict)
    """Columns that were set aside, each with its reason."""
    withheld: Mapping[str, str] = field(default_factory=dict)
    """Covariates that hold their share of α but that no check may use, each with its reason."""
    _memo: Memo = field(default_factory=Memo, init=False, repr=False)

    def take(self, index: Array) -> "Design":
        """The design of some of the values."""
        return replace(
            self,
            size=len(index),
            covariates={name: column[index] for name, column in self.covariates.items()},
            groupings={
                name: Grouping(codes[index], labels)
                for name, (codes, labels) in self.groupings.items()
            },
            time=self.time and self.time.take(index),
            screening=Screening(),
            space=None if self.space is None else self.space[:, index],
        )

    def without(self, reasons: Mapping[str, str]) -> "Design":
        """With these covariates and groupings set aside, each for its reason."""
        if not reasons:
            return self
        return replace(
            self,
            covariates={name: x for name, x in self.covariates.items() if name not in reasons},
            groupings={name: g for name, g in self.groupings.items() if name not in reasons},
            by=None if self.by in reasons else self.by,
            left_out={**self.left_out, **reasons},
        )

    def renamed(self, names: Mapping[str, str]) -> "Design":
        """With these covariates under new names."""

        def new(name: str) -> str:
            return names.get(name, name)

        signs = self.screening
        return replace(
            self,
            covariates={new(name): column for name, column in self.covariates.items()},
            modelled=frozenset(map(new, self.modelled)),
            feedback=frozenset(map(new, self.feedback)),
            screening=replace(
                signs,
                tainted={new(name): reason for name, reason in signs.tainted.items()},
                doubts={(unit, new(name)): why for (unit, name), why in signs.doubts.items()},
                clocks={(unit, new(name)): times for (unit, name), times in signs.clocks.items()},
            ),
        )

    def without_dropout(self) -> "Design":
        """For replicates, which keep the data's rows, and so cannot show what dropout does."""
        return self.without({name: self.dropout_reason(name) for name in self.dropout})

    def dropout_reason(self, *groupings: str) -> str:
        """Why these groupings' cells cannot be compared; empty if they can."""
        for name in groupings:
            if name in self.dropout:
                return f"as how many rows each {name} has depends on its responses"
        return ""

    @property
    def arrangement(self) -> list[str]:
        """The names of the groupings, and "time" and "space" if there are such."""
        axes = {"time": self.time, "space": self.space}
        return [*self.groupings, *(name for name in axes if axes[name] is not None)]

    def are_crossed(self, first: str, second: str) -> bool:
        """Whether neither grouping is nested in the other."""
        a, b = self.groupings[first].codes, self.groupings[second].codes
        return self.derived(
            ("crossed", first, second), lambda: not (is_nested(a, b) or is_nested(b, a))
        )

    def crossed_cells(self, first: str, second: str) -> tuple[Array, Array]:
        """Each value's cell in two groupings, and one value of each cell. No label is one too."""

        def build() -> tuple[Array, Array]:
            (rows, _), (columns, labels) = self.groupings[first], self.groupings[second]
            keys = (rows + 1).astype(np.int64) * (len(labels) + 1) + columns
            _, members, cells = np.unique(keys, return_index=True, return_inverse=True)
            return cells, members

        return self.derived(("cells of", first, second), build)

    def larger_first(self, *groupings: str) -> list[str]:
        """The groupings by their numbers of groups, and then by name."""
        return sorted(groupings, key=lambda name: (-len(self.groupings[name].labels), name))

    def derived(self, key: Hashable, compute: Callable[[], T]) -> T:
        """What several checks need of the design is computed once."""
        return self._memo.shared(key, compute)

    def standardised(self, name: str) -> Array:
        return self.derived(("standardised", name), lambda: standardised(self.covariates[name]))

    def cells(self, name: str) -> tuple[Array, Array]:
        return self.derived(("cells", name), lambda: ranked_cells(self.standardised(name)))

    def distinct(self, name: str) -> int:
        """How many values a covariate takes, counted up to about ``RANK_CELLS``."""
        return len(self.cells(name)[1])

    @property
    def constant(self) -> Span:
        return self.derived("constant", lambda: Span(self.size))

    @property
    def span(self) -> Span:
        """All that the model fits: its predictors, and its groups unless they leave too little.

        Under feedback or dropout, centring within groups would mix a row with its future.
        """
        if self.feedback or self.dropout or self.screening.fragile:
            return self.span_with(None)
        groupings = self.larger_first(*(name for name in self.groupings if name in self.modelled))
        roomy = (name for name in groupings if 2 * len(self.groupings[name].labels) <= self.size)
        return self.span_with(next(roomy, None))

    def span_with(self, grouping: str | None) -> Span:
        """The model's predictors and small groupings, and every group of ``grouping``."""

        def build() -> Span:
            codes = None if grouping is None else self.groupings[grouping].codes
            fixed = self.modelled - self.feedback
            columns = [self.standardised(name) for name in self.covariates if name in fixed]
            for name, (others, labels) in self.groupings.items() if grouping else ():
                if name in self.modelled and name != grouping and len(labels) <= MOST_DUMMIES:
                    columns += [others == code for code in range(len(labels))]
            room = self.size - (1 if codes is None else len(np.unique(codes)))
            return Span(self.size, columns[: min(MOST_PROJECTED, room // 2)], codes)

        return self.derived(("span", grouping), build)


def is_nested(fine: Array, coarse: Array) -> bool:
    """Whether no fine group has values in two coarse ones."""
    both = (fine >= 0) & (coarse >= 0)
    parents = np.zeros(fine.max() + 1, coarse.dtype)
    parents[fine[both]] = coarse[both]
    return bool(both.any() and (parents[fine[both]] == coarse[both]).all())


def divide_alike(first: Array, second: Array) -> bool:
    """Whether two sets of codes make the same groups, of the values that are in a group of both."""
    return is_nested(first, second) and is_nested(second, first)


def standardised(column: Array) -> Array:
    """Free of units and offset; a missing entry sits at the mean."""
    known = np.isfinite(column)
    if not known.any() or not np.ptp(column[known]):
        return np.zeros(len(column))
    centred = np.where(known, column - column[known].mean(), 0)
    return (centred / np.abs(centred).max()).round(12)  # so that rounding errors break no ties


def ranked_cells(column: Array) -> tuple[Array, Array]:
    """Each value's cell, and each cell's position from 0 to 1. Equal values share a cell.

    A position is half rank and half value: ranks alone blur the sparse ends of a covariate, and
    values alone leave nothing for its bulk if it is skewed.
    """
    values, inverse, counts = np.unique(column, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2) / len(column)
    positions = (ranks + (values - values[0]) / (np.ptp(values) or 1)) / 2
    if len(values) <= RANK_CELLS:
        return inverse.astype(np.int16), positions
    found, cells = np.unique((positions * RANK_CELLS).astype(int), return_inverse=True)
    return cells.astype(np.int16)[inverse], (found + 0.5) / RANK_CELLS
