"""The data that enter a kernel or a state-space model's matrices, as predictors."""

import math
from collections.abc import Iterator

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape

from pymc_ppp.core.tails import Array
from pymc_ppp.models import compat

FEWEST_ROWS = 10  # a smaller covariance is of a few named parts, and no kernel
FEWEST_DISTANCES = 6  # with fewer distinct entries, a matrix marks blocks or neighbours


def inputs_under(matrix: Variable, size: int) -> Iterator[tuple[str | None, Array]]:
    """The columns of each constant that has ``size`` rows, with their names. Indices are none."""
    for x in walk([matrix], _values_of) if size >= FEWEST_ROWS else ():
        shape = np.shape(x.data) if isinstance(x, Constant) else ()
        if shape == (size, size):
            yield from _distances(x.data)
        elif shape[:1] == (size,) and math.prod(shape[1:]) < size / 2:
            columns = x.data.reshape(size, -1).T
            for i, column in enumerate(columns):
                yield (x.name and f"{x.name}[{i}]" if len(columns) > 1 else x.name), column


def _values_of(x: Variable) -> list[Variable]:
    if x.owner is None or isinstance(x.owner.op, Shape | Shape_i):
        return []
    if isinstance(x.owner.op, (*compat.INDEXING, SpecifyShape)):
        return x.owner.inputs[:1]
    return x.owner.inputs[:2] if isinstance(x.owner.op, compat.ASSIGNING) else x.owner.inputs


def _distances(matrix: Array) -> Iterator[tuple[str, Array]]:
    """A ready-made matrix of distances hides the inputs, but its outermost row rises along them."""
    if np.allclose(np.diagonal(matrix), matrix[0, 0]):
        distances = np.abs(matrix - float(matrix[0, 0]))
        outermost = distances[distances.sum(axis=1).argmax()].copy()
        if len(np.unique(outermost)) >= FEWEST_DISTANCES:
            yield "the distance from the outermost point", outermost
