"""Covariance matrices, held by their eigenvectors.

One factorisation gives the density, each part given the others, and the symmetric root. Unlike
Cholesky's, that root does not depend on the order of the rows, which may follow the response.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy import linalg

from pymc_ppp.core.tails import Array

IN_PLACE_FROM = 500  # rows; NumPy's eigh would hold two more copies of the matrix


@dataclass(frozen=True)
class Spectrum:
    """S·V·Λ·Vᵀ·S, where S and Λ are diagonal and V is a Kronecker product of rotations.

    The axes in front of the matrices' broadcast against those in front of the vectors'.
    """

    scale: Array
    rotations: Sequence[Array]
    eigenvalues: Array

    def correlate(self, noise: Array) -> Array:
        """From independent standard Normals to this covariance."""
        return self.scale * self._power(noise, 0.5)

    def whiten(self, deviations: Array) -> Array:
        return self._power(deviations / self.scale, -0.5)

    def solve(self, deviations: Array) -> Array:
        return self._power(deviations / self.scale, -1) / self.scale

    def precisions(self) -> Array:
        """The diagonal of the inverse."""
        squares = [rotation**2 for rotation in self.rotations]
        return _kronecker_product(squares, 1 / self.eigenvalues) / self.scale**2

    def log_roots(self) -> Array:
        """Terms that add up to half the log determinant."""
        return np.log(self.scale) + np.log(self.eigenvalues) / 2

    def without(self, gaps: Array) -> "Covariance":
        """The covariance of the other cells. Those at the gaps become independent units."""
        if not gaps.any():
            return self
        rotation = functools.reduce(_outer_blocks, self.rotations)
        root = self.scale[..., None] * rotation * np.sqrt(self.eigenvalues[..., None, :])
        matrix = root @ root.mT
        if gaps.ndim == 1 or math.prod(matrix.shape[1:-2]) > 1:
            return _masked(matrix, gaps)
        patterns, codes = np.unique(gaps.reshape(-1, gaps.shape[-1]), axis=0, return_inverse=True)
        shared = matrix.reshape(len(matrix), 1, *matrix.shape[-2:])
        return ByPattern(codes.reshape(gaps.shape[:-1]), [_masked(shared, gap) for gap in patterns])

    def _power(self, vectors: Array, exponent: float) -> Array:
        turned = _kronecker_product([rotation.mT for rotation in self.rotations], vectors)
        return _kronecker_product(self.rotations, turned * self.eigenvalues**exponent)


@dataclass(frozen=True)
class ByPattern:
    """One covariance seen through each row's gaps, and factored once for each pattern of them."""

    codes: Array
    spectra: Sequence[Spectrum]

    def whiten(self, deviations: Array) -> Array:
        return self._each(lambda spectrum, rows: spectrum.whiten(deviations[:, rows]))

    def solve(self, deviations: Array) -> Array:
        return self._each(lambda spectrum, rows: spectrum.solve(deviations[:, rows]))

    def precisions(self) -> Array:
        return self._each(lambda spectrum, _: spectrum.precisions())

    def log_roots(self) -> Array:
        return self._each(lambda spectrum, _: spectrum.log_roots())

    def _each(self, compute: Callable[[Spectrum, Array], Array]) -> Array:
        parts = [compute(spectrum, self.codes == i) for i, spectrum in enumerate(self.spectra)]
        whole = np.empty((len(parts[0]), *self.codes.shape, parts[0].shape[-1]))
        for i, part in enumerate(parts):
            whole[:, self.codes == i] = part
        return whole


Covariance: TypeAlias = Spectrum | ByPattern


def dense(matrix: Array) -> Spectrum:
    """By the correlation matrix, so that the parts' units do not matter."""
    scale = np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1))
    correlation = matrix / scale[..., None]
    correlation /= scale[..., None, :]
    eigenvalues, rotation = _eigh(correlation)
    return Spectrum(scale, [rotation], _positive(eigenvalues))


def separable(rows: Spectrum, columns: Spectrum) -> Spectrum:
    """The covariance of a matrix's cells, row after row."""
    return Spectrum(
        _outer(rows.scale, columns.scale),
        [*rows.rotations, *columns.rotations],
        _outer(rows.eigenvalues, columns.eigenvalues),
    )


def kronecker(matrices: Sequence[Array], noise: Array) -> Spectrum:
    """A Kronecker product, plus independent noise of the given sd."""
    eigenvalues, rotations = zip(*(_eigh(matrix.copy()) for matrix in matrices), strict=True)
    total = functools.reduce(_outer, eigenvalues) + noise**2
    return Spectrum(np.ones(1), rotations, _positive(total))


class Neighbours:
    """The precisions τ·(D − α·W) of one adjacency matrix W, which share their eigenvectors."""

    def __init__(self, adjacency: Array) -> None:
        self.counts = adjacency.sum(axis=0)
        roots = np.sqrt(self.counts)
        self.eigenvalues, self.rotation = _eigh(adjacency / roots / roots[:, None])

    def covariance(self, alpha: Array, tau: Array) -> Spectrum:
        eigenvalues = _positive(1 / (1 - alpha * self.eigenvalues))
        return Spectrum((tau * self.counts) ** -0.5, [self.rotation], eigenvalues)


def _eigh(matrix: Array) -> tuple[Array, Array]:
    """It overwrites the matrices. One that is not finite gets NaN for its eigenvalues."""
    broken = np.asarray(~np.isfinite(matrix).all(axis=(-2, -1)))
    matrix[broken] = 0
    if matrix.shape[-1] < IN_PLACE_FROM:
        eigenvalues, rotation = np.linalg.eigh(matrix)
    else:
        eigenvalues, rotation = np.empty(matrix.shape[:-1]), matrix.mT
        for index in np.ndindex(broken.shape):
            eigenvalues[index], rotation[index] = linalg.eigh(
                rotation[index], overwrite_a=True, check_finite=False, driver="evd"
            )
    return np.where(broken[..., None], np.nan, eigenvalues), rotation


def _positive(eigenvalues: Array) -> Array:
    return np.where((eigenvalues > 0).all(axis=-1, keepdims=True), eigenvalues, np.nan)


def _masked(matrix: Array, gaps: Array) -> Spectrum:
    return dense(np.where(gaps[..., None] | gaps[..., None, :], np.eye(gaps.shape[-1]), matrix))


def _outer(first: Array, second: Array) -> Array:
    product = first[..., None] * second[..., None, :]
    return product.reshape(*product.shape[:-2], -1)


def _outer_blocks(first: Array, second: Array) -> Array:
    product = first[..., :, None, :, None] * second[..., None, :, None, :]
    return product.reshape(*product.shape[:-4], *[first.shape[-1] * second.shape[-1]] * 2)


def _kronecker_product(matrices: Sequence[Array], vectors: Array) -> Array:
    """(A ⊗ B ⊗ …)·v, one factor at a time."""
    if len(matrices) == 1 and matrices[0].shape[-3:-2] == (1,) and vectors.ndim > 2:
        return vectors @ matrices[0][..., 0, :, :].mT  # one product for all the rows
    for matrix in matrices:
        folded = vectors.reshape(*vectors.shape[:-1], matrix.shape[-1], -1)
        product = (matrix @ folded).mT
        vectors = product.reshape(*product.shape[:-2], -1)
    return vectors
