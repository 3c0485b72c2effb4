"""Subspaces of patterns that residuals may follow, beyond what a model fits.

A pattern takes one value in each of a few cells, so its memory does not grow with its dimension.
"""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
import scipy

from pymc_ppp.core.tails import Array
from pymc_ppp.design.span import NEGLIGIBLE, Span, group_sums, whitening


class Pattern(Protocol):
    """One subspace, or several at different resolutions, each orthogonal to ``span``."""

    span: Span
    ranks: Array  # of each subspace; empty if the span contains them all

    def squares(self, removed: Array) -> Array:
        """From (draws, values) with the span removed, to each subspace's sum of squares."""

    def part(self, removed: Array, which: int) -> Array:
        """One row's projection on one of the subspaces."""


class TablePattern:
    """The columns of a table with a row for each cell. Each subspace takes some of the columns."""

    def __init__(self, span: Span, codes: Array, table: Array, subspaces: Iterable[slice]) -> None:
        self.span, self.codes = span, codes
        sizes = np.bincount(codes, minlength=len(table))
        table = table / np.sqrt(sizes @ table**2).clip(min=1e-300)
        gram = (table.T * sizes) @ table - _explained(span, codes, table)
        bases = [table[:, which] @ whitening(gram[which, which]) for which in subspaces]
        self.bases = [basis for basis in bases if 0 < basis.shape[1] < span.freedom]
        self.ranks = np.array([basis.shape[1] for basis in self.bases], int)
        self._stacked = np.hstack([table[:, :0], *self.bases])

    def squares(self, removed: Array) -> Array:
        along = group_sums(removed, self.codes, len(self._stacked)) @ self._stacked
        return np.add.reduceat(along**2, np.cumsum(self.ranks) - self.ranks, axis=1)

    def part(self, removed: Array, which: int) -> Array:
        basis = self.bases[which]
        cells = basis @ (np.bincount(self.codes, removed, len(basis)) @ basis)
        return self.span.removed(cells[self.codes][None])[0]


def _explained(span: Span, codes: Array, table: Array) -> Array:
    """The Gram matrix of the parts of the table's columns that lie in the span."""
    along = group_sums(span.basis, codes, len(table)) @ table
    if span.codes is not None:
        shape = (len(span.sizes), len(table))
        crossed = scipy.sparse.coo_array(
            (span.sizes[span.codes] ** -0.5, (span.codes, codes)), shape
        )
        along = np.vstack([along, crossed @ table])
    return along.T @ along


class GroupPattern:
    """A multiple of one column for each group, however many: by default, each group's mean.

    The span has no grouping; or it has this one, and the column is centred within the groups.
    """

    def __init__(self, span: Span, codes: Array, column: Array | None = None) -> None:
        self.span, self.codes = span, codes.clip(min=0)
        self.count = int(self.codes.max()) + 1
        column = (codes >= 0) * (1.0 if column is None else column)
        squares = np.bincount(self.codes, column**2)
        self.lengths = np.sqrt(np.where(squares > NEGLIGIBLE * squares.max(), squares, 0))
        self.unit = column / np.where(self.lengths > 0, self.lengths, np.inf)[self.codes]
        # Woodbury's identity, for the few directions that the groups share with the span.
        _, cosines, self._shared = np.linalg.svd(self.scores(span.basis), full_matrices=False)
        apart = 1 - cosines**2 > NEGLIGIBLE
        self._boost = cosines**2 / np.where(apart, 1 - cosines**2, np.inf)
        rank = np.count_nonzero(self.lengths) - np.count_nonzero(~apart)
        self.ranks = np.array([rank] if 0 < rank <= span.freedom else [], int)

    def scores(self, values: Array) -> Array:
        """Each group's z-score, as (rows, groups)."""
        return group_sums(values * self.unit, self.codes, self.count)

    def squares(self, removed: Array) -> Array:
        scores = self.scores(removed)
        return ((scores**2).sum(axis=1) + (scores @ self._shared.T) ** 2 @ self._boost)[:, None]

    def part(self, removed: Array, which: int = 0) -> Array:
        (scores,) = self.scores(removed[None])
        scores = scores + (self._shared @ scores * self._boost) @ self._shared
        return self.span.removed((scores[self.codes] * self.unit)[None])[0]


class CellPattern:
    """A mean for each cell, beyond a span whose own groups the cells divide further."""

    def __init__(self, span: Span, cells: Array) -> None:
        self.span, self._wider = span, Span(span.size, span.basis, cells)
        rank = span.freedom - self._wider.freedom
        self.ranks = np.array([rank] if rank > 0 else [], int)

    def squares(self, removed: Array) -> Array:
        part = removed - self._wider.removed(removed)
        return np.vecdot(part, part)[:, None]

    def part(self, removed: Array, which: int = 0) -> Array:
        return removed - self._wider.removed(removed[None])[0]


def cosines(positions: Array, count: int) -> Array:
    """The first cosines of positions from 0 to 1, along a new last axis."""
    return np.cos(np.pi * positions[..., None] * np.arange(1, count + 1))
