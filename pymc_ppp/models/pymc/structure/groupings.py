"""The divisions of the data whose groups have parameters of their own."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from pytensor.graph.basic import Apply, Constant, Variable

from pymc_ppp.models.protocol import Grouping
from pymc_ppp.models.pymc.graph.program import is_fixed, value_sources
from pymc_ppp.models.pymc.structure.matrices import design_matrix, factors
from pymc_ppp.models.pymc.structure.routes import (
    Route,
    Upstream,
    compact,
    indexed,
    is_indexing,
    is_product,
)

REFERENCE = "(reference)"  # the label of the rows that no indicator marks


class _Candidate(NamedTuple):
    dim: str | None
    source: str
    """The name of its index or matrix, or else of a parameter that it serves."""
    grouping: Grouping


def find_groupings(
    upstream: Upstream, name: str, shape: tuple[int, ...], renamed: Callable[[str], str]
) -> dict[str, Grouping]:
    """Each grouping of the named data once, under its dimension unless another has that too.

    A parameter for each value makes no grouping. ``renamed`` gives what users call a parameter.
    """
    distinct: dict[int, _Candidate] = {}
    for candidate in _candidates(upstream, name, shape):
        codes = np.broadcast_to(candidate.grouping.codes, shape).ravel()
        partition, groups = pd.factorize(codes)
        if 1 < len(groups) < len(codes):
            distinct.setdefault(hash(partition.tobytes()), candidate)
    dims = Counter(candidate.dim for candidate in distinct.values())
    found: dict[str, Grouping] = {}
    for dim, source, grouping in distinct.values():
        label = dim if dim and dims[dim] == 1 else renamed(source)
        found[f"{label} ({len(found) + 1})" if label in found else label] = grouping
    return found


def _candidates(upstream: Upstream, name: str, shape: tuple[int, ...]) -> Iterator[_Candidate]:
    for x, route in upstream.steps:
        if isinstance(x, Constant):
            sources, found = [x], list(_of_matrix(x, route, shape, upstream))
        elif x.owner and is_indexing(x.owner) and not is_fixed(x):
            sources, found = x.owner.inputs[1:], list(_of_index(x.owner, route, shape, upstream))
        else:
            continue
        if found:
            upstream.note_read(sources, route)
        yield from found
    for axis, size in enumerate(shape if len(shape) > 1 else ()):
        dim = upstream.dim(name, axis)
        for owner, own_dim in _axes_of_size(list(upstream.names), size, upstream):
            if dim is None or own_dim in (dim, None):
                codes = np.indices(shape, sparse=True)[axis]
                labels = upstream.labels(dim or own_dim, size)
                yield _Candidate(dim or own_dim, owner, Grouping(codes, labels))
                break


def _of_index(
    node: Apply, route: Route, shape: tuple[int, ...], upstream: Upstream
) -> Iterator[_Candidate]:
    """A grouping for each axis that an array of indices picks from."""
    source, *indices = node.inputs
    if not all(map(is_fixed, indices)) or not any(getattr(x, "ndim", 0) for x in indices):
        return
    sizes = upstream.shape(source)
    index_names = [x.name for x in value_sources(indices) if x.name and getattr(x, "ndim", 0)]
    inputs = upstream.inputs_of(source)
    is_mask = any(
        getattr(x, "dtype", None) == "bool" and x.ndim > 1 for x in value_sources(indices)
    )
    for axis, positions in enumerate(np.indices(sizes)):
        axes = _axes_of_size(inputs, sizes[axis], upstream)
        if is_mask and not axes:  # it only leaves out the gaps of a table
            continue
        dims = list(dict.fromkeys(dim for _, dim in axes if dim)) or upstream.dims_of(sizes[axis])
        dim = dims[sizes[:axis].count(sizes[axis]) % len(dims)] if dims else None
        owner = axes[0][0] if axes else upstream.names[inputs[0]]
        label = index_names[0] if len(index_names) == 1 else owner
        for codes in upstream.carried(compact(indexed(node, positions)), route, shape):
            yield _Candidate(dim, label, Grouping(codes, upstream.labels(dim, sizes[axis])))


def _of_matrix(
    constant: Constant, route: Route, shape: tuple[int, ...], upstream: Upstream
) -> Iterator[_Candidate]:
    matrix = design_matrix(constant, route, shape, upstream)
    if matrix is None:
        return
    size = matrix.values.shape[1]
    partners = [node.inputs[1 - operand] for node, operand in route if is_product(node)]
    axes = _axes_of_size(upstream.inputs_of(partners[0]) if partners else [], size, upstream)
    owner, dim = axes[0] if axes else ("group", None)
    dim = upstream.dim(constant.name, matrix.column_axis) or dim
    for columns, codes in factors(matrix.values):
        labels = upstream.labels(dim, size)[columns]
        label, whole = constant.name or owner, len(columns) == size
        label += "" if whole else f"[{labels[0]} to {labels[-1]}]"
        if codes.min() < 0:
            codes, labels = codes + 1, np.array([REFERENCE, *labels], object)
        yield _Candidate(dim if whole else None, label, Grouping(codes[matrix.rows], labels))


def _axes_of_size(
    inputs: list[Variable], size: int, upstream: Upstream
) -> list[tuple[str, str | None]]:
    """The parameters' axes of this length: the parameter's name, and the dimension's."""
    return [
        (upstream.names[x], upstream.dim(upstream.names[x], axis))
        for x in inputs
        for axis, length in enumerate(upstream.shape(x))
        if length == size
    ]
