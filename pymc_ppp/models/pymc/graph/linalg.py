"""Linear algebra on stacks of matrices. A matrix that fails gives NaN for itself alone."""

import contextlib
from collections.abc import Callable

import numpy as np

from pymc_ppp.core.tails import Array


def product(a: Array, b: Array) -> Array:
    if a.ndim == 3 and len(a) == 1 and b.shape[-1] == 1:  # a design matrix: one product, not many
        return (b[..., 0] @ a[0].T)[..., None]
    return a @ b


def cholesky(a: Array, *, lower: bool) -> Array:
    if not lower:
        return cholesky(a.swapaxes(-1, -2), lower=True).swapaxes(-1, -2)
    return _or_nan(np.linalg.cholesky, a)


def inverse(a: Array) -> Array:
    return _or_nan(np.linalg.inv, a)


def solve(a: Array, b: Array) -> Array:
    front = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return _or_nan(np.linalg.solve, *(np.broadcast_to(x, front + x.shape[-2:]) for x in (a, b)))


def solve_triangular(a: Array, b: Array, *, lower: bool, unit_diagonal: bool = False) -> Array:
    """By substitution, a row at a time: SciPy's would loop over the stack instead."""
    size = a.shape[-1]
    x = np.empty(np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:])
    for i in range(size) if lower else reversed(range(size)):
        row, solved = slice(i, i + 1), slice(i) if lower else slice(i + 1, size)
        rest = b[..., row, :] - a[..., row, solved] @ x[..., solved, :]
        x[..., row, :] = rest if unit_diagonal else rest / a[..., row, row]
    return x


def solve_cholesky(factor: Array, b: Array, *, lower: bool) -> Array:
    factor = factor if lower else factor.swapaxes(-1, -2)
    half = solve_triangular(factor, b, lower=True)
    return solve_triangular(factor.swapaxes(-1, -2), half, lower=False)


def _or_nan(function: Callable[..., Array], *stacks: Array) -> Array:
    with contextlib.suppress(np.linalg.LinAlgError):
        return function(*stacks)
    result = np.full(stacks[-1].shape, np.nan)
    for index in np.ndindex(result.shape[:-2]):
        with contextlib.suppress(np.linalg.LinAlgError):
            result[index] = function(*(stack[index] for stack in stacks))
    return result
