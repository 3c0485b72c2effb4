"""What a model fits freely, as a subspace to project out of residuals."""

from collections.abc import Iterable

import numpy as np

from pymc_ppp.core.tails import Array

NEGLIGIBLE = 1e-9  # this share of a column's squared length is rounding


def group_sums(values: Array, codes: Array, count: int) -> Array:
    """From (rows, values) to (rows, groups). Every code is from 0 to ``count`` − 1."""
    bins = codes + count * np.arange(len(values))[:, None]
    return np.bincount(bins.ravel(), values.ravel(), len(values) * count).reshape(-1, count)


def whitening(gram: Array) -> Array:
    """Columns that combine vectors of at most unit length into an orthonormal basis."""
    lengths, directions = np.linalg.eigh(gram)
    kept = lengths > NEGLIGIBLE
    return directions[:, kept] / np.sqrt(lengths[kept])


class Span:
    """A constant, some columns, and the indicators of one grouping, however many its groups."""

    def __init__(
        self, size: int, columns: Iterable[Array] = (), codes: Array | None = None
    ) -> None:
        self.size = size
        self.codes = None if codes is None else np.unique(codes, return_inverse=True)[1]
        self.sizes = np.zeros(0) if self.codes is None else np.bincount(self.codes)
        rows = np.array([np.ones(size), *columns])
        rows /= np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-300)
        rows = self.within_groups(rows)
        self.basis = whitening(rows @ rows.T).T @ rows
        """Orthonormal rows, which are orthogonal to the groups too."""
        self.freedom = size - len(self.sizes) - len(self.basis)
        """The dimension of what is left."""

    def within_groups(self, values: Array, weights: Array | None = None) -> Array:
        """Each row less its groups' means."""
        if self.codes is None:
            return values
        count = len(self.sizes)
        if weights is None:
            means = group_sums(values, self.codes, count) / self.sizes
        else:
            totals = group_sums(weights, self.codes, count).clip(min=1e-300)
            means = group_sums(values * weights, self.codes, count) / totals
        return values - means.take(self.codes, axis=1)

    def removed(self, values: Array) -> Array:
        """The least-squares residuals of each row."""
        values = self.within_groups(values)
        return values - (values @ self.basis.T) @ self.basis

    def length(self, column: Array) -> float:
        """The length of what is left of a column; 0 if the span contains it."""
        (rest,) = self.removed(column[None])
        squares = rest @ rest
        return float(np.sqrt(squares)) if squares > NEGLIGIBLE * (column @ column) else 0.0
