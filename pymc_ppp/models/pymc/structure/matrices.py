"""Design matrices whose columns stand for something simpler: a factor, or a spline's input."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from pytensor.graph.basic import Constant
from pytensor.tensor.elemwise import CAReduce

from pymc_ppp.core.tails import Array
from pymc_ppp.models.pymc.structure.routes import Route, Upstream, is_product, one_hot_codes

SPLINE_WIDTH = 4  # of a cubic B-spline basis, this many neighbouring columns meet in a row


class DesignMatrix(NamedTuple):
    """A constant matrix whose columns are summed over."""

    values: Array
    """As (rows, columns), however the model holds it."""
    column_axis: int
    rows: Array
    """Which row each of the data's cells gets."""


def design_matrix(
    constant: Constant, route: Route, shape: tuple[int, ...], upstream: Upstream
) -> DesignMatrix | None:
    summed = any(is_product(node) or isinstance(node.op, CAReduce) for node, _ in route)
    for axis in (1, 0) if summed and constant.ndim == 2 else ():
        values = np.moveaxis(constant.data, axis, 1)
        if rows := upstream.carried(np.expand_dims(np.arange(len(values)), axis), route, shape):
            return DesignMatrix(values, axis, rows[0])
    return None


def factors(matrix: Array) -> Iterator[tuple[range, Array]]:
    """Each run of columns that exclude each other, with every row's column in it, or −1."""
    if (codes := one_hot_codes(matrix)) is not None:
        yield range(matrix.shape[1]), codes
        return
    ones = matrix == 1
    is_indicator = (ones | (matrix == 0)).all(axis=0)
    start = 0
    while start < matrix.shape[1]:
        stop, taken = start, np.zeros(len(matrix), bool)
        while stop < matrix.shape[1] and is_indicator[stop] and not ones[taken, stop].any():
            taken |= ones[:, stop]
            stop += 1
        if (codes := one_hot_codes(matrix[:, start:stop])) is not None:
            yield range(start, stop), codes
        start = max(stop, start + 1)


def spline_input(matrix: Array) -> Array | None:
    """A rising function of the input of a B-spline basis: each row's mean column."""
    if matrix.shape[1] <= SPLINE_WIDTH or matrix.min() < 0 or matrix.sum(axis=1).max() > 1 + 1e-6:
        return None
    filled = matrix[matrix.any(axis=1)] > 0
    widths = matrix.shape[1] - filled[:, ::-1].argmax(axis=1) - filled.argmax(axis=1)
    is_banded = 1 < widths.max(initial=0) <= SPLINE_WIDTH
    return matrix @ np.arange(1, matrix.shape[1] + 1) if is_banded else None
