"""The columns of data that feed a likelihood's parameters."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.elemwise import CAReduce, DimShuffle

from pymc_ppp.core.tails import Array
from pymc_ppp.models.pymc.graph.program import evaluate, is_fixed

MOST_COLUMNS = 200  # a wider matrix is a basis or a covariance, not a table of covariates
SHAPE_ONLY = ("Shape", "Shape_i", "AllocEmpty", "ARange", "Eye")

# The nodes between a constant and a parameter that move cells, each with the input that is moved.
Route: TypeAlias = tuple[tuple[Apply, int], ...]


def find_predictors(
    parameters: Sequence[Variable],
    shape: tuple[int, ...],
    excluded: Sequence[Variable],
    labels: Callable[[str, int], Sequence[Any] | None],
) -> list[tuple[str | None, Array]]:
    """Each column with its name, if it has one. ``labels`` gives a named array's, along an axis."""
    varying = [x for x in parameters if not is_fixed(x)]
    nodes = [x.owner for x in ancestors(varying) if x.owner and _is_indexing(x.owner)]
    indices = (x for node in nodes for x in ancestors(_indices(node)))
    skipped = {*excluded, *indices}
    found = []
    for constant, route in _sources(varying):
        if constant in skipped or np.size(constant.data) < 2:
            continue
        for places in _carried(constant.data.shape, route, shape):
            name = constant.name and _name(constant, places, labels)
            found.append((name, np.asarray(constant.data).ravel()[places]))
    return found


def distinct(columns: Iterable[tuple[str | None, Array]], response: Array) -> dict[str, Array]:
    """The columns that vary, each once, and never the response; unnamed ones are numbered."""
    kept: dict[str, Array] = {}
    seen, unnamed = {hash(np.asarray(response, float).tobytes())}, 0
    for name, values in columns:
        values = np.asarray(values, float)
        key = hash(np.broadcast_to(values, response.shape).tobytes())
        if key in seen or not np.isfinite(values).all() or values.min() == values.max():
            continue
        seen.add(key)
        unnamed += name is None
        name = name or f"predictor {unnamed}"
        kept[f"{name} ({len(kept) + 1})" if name in kept else name] = values
    return kept


def _is_indexing(node: Apply) -> bool:
    return "Subtensor" in type(node.op).__name__


def _indices(node: Apply) -> list[Variable]:
    return node.inputs[2 if "Inc" in type(node.op).__name__ else 1 :]


def _is_product(node: Apply) -> bool:
    return type(getattr(node.op, "core_op", node.op)).__name__ == "Dot"


def _sources(parameters: Sequence[Variable]) -> Iterator[tuple[Constant, Route]]:
    """The constants under the parameters, in the order in which the model was written."""
    pending: list[tuple[Variable, Route]] = [(x, ()) for x in reversed(parameters)]
    visited = set()
    while pending:
        x, route = step = pending.pop()
        if step in visited or not isinstance(x, pt.TensorVariable):
            continue
        visited.add(step)
        node = x.owner
        if isinstance(x, Constant):
            yield x, route
        elif node is None or type(node.op).__name__ in SHAPE_ONLY:
            continue
        elif _is_product(node):
            pending += [(node.inputs[i], ((node, i), *route)) for i in (1, 0)]
        elif isinstance(node.op, DimShuffle | CAReduce) or _is_indexing(node):
            if "Inc" not in type(node.op).__name__ and all(map(is_fixed, node.inputs[1:])):
                pending.append((node.inputs[0], ((node, 0), *route)))
        elif is_fixed(x) and not isinstance(node.op, pt.elemwise.Elemwise):
            yield pt.constant(evaluate(x), name=x.name), route
        else:
            same = [term for term in node.inputs if getattr(term, "ndim", None) == x.ndim]
            reshaping = type(node.op).__name__ in ("Alloc", "Reshape")
            pending += [(term, route) for term in reversed(same[:1] if reshaping else same)]


def _carried(start: tuple[int, ...], route: Route, shape: tuple[int, ...]) -> list[Array]:
    """Where a constant's cells land among the data's: one array of positions for each column."""
    columns = [np.arange(np.prod(start)).reshape(start)]
    try:
        for node, operand in route:
            columns = [moved for places in columns for moved in _moved(places, node, operand)]
    except (IndexError, ValueError):  # it was broadcast first, so is no column of these rows
        return []
    while columns and columns[0].ndim > len(shape):  # the axis of categories or of components
        columns = [column[..., 0] for places in columns for column in _split(places, -1)]
    return [
        places
        for places in columns[:MOST_COLUMNS]
        if places.size > 1 and all(a in (1, b) for a, b in zip(places.shape, shape, strict=True))
    ]


def _moved(places: Array, node: Apply, operand: int) -> list[Array]:
    if _is_product(node):
        return _split(places, -1 if operand == 0 else -2) if places.ndim > 1 else []
    if isinstance(node.op, CAReduce):
        axes: Sequence[int] = node.op.axis or ()
        return [part.squeeze(axes[0]) for part in _split(places, axes[0])] if len(axes) == 1 else []
    return [evaluate(node.op(pt.constant(places), *node.inputs[1:]))]


def _split(places: Array, axis: int) -> list[Array]:
    count = places.shape[axis]
    is_table = count <= MOST_COLUMNS and count**2 < places.size
    return np.split(places, count, axis) if is_table else []


def _name(
    constant: Constant, places: Array, labels: Callable[[str, int], Sequence[Any] | None]
) -> str:
    """The constant's name, with the labels that all these cells share, as in "X[age]"."""
    shape, shared = constant.data.shape, []
    for axis, index in enumerate(np.unravel_index(places, shape)):
        if shape[axis] > 1 and index.min() == index.max():
            names, place = labels(constant.name, axis) or (), int(index.flat[0])
            shared.append(str(names[place] if len(names) == shape[axis] else place))
    return f"{constant.name}[{', '.join(shared)}]" if shared else constant.name
