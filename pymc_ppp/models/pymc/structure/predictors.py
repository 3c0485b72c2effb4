"""The columns of data that feed a likelihood's parameters."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from pytensor.graph.basic import Constant, Variable

from pymc_ppp.core.tails import Array
from pymc_ppp.models.protocol import UNNAMED
from pymc_ppp.models.pymc.structure.matrices import design_matrix, factors, spline_input
from pymc_ppp.models.pymc.structure.routes import Route, Upstream


def find_predictors(
    upstream: Upstream, shape: tuple[int, ...], excluded: Sequence[Variable]
) -> Iterator[tuple[str | None, Array]]:
    """Each column with its name, if it has one."""
    for x, route in upstream.steps:
        if isinstance(x, Constant) and x not in excluded and np.size(x.data) > 1:
            columns = list(_columns(x, route, shape, upstream))
            if columns:
                upstream.note_read([x], route)
            yield from columns


def distinct(columns: Iterable[tuple[str | None, Array]], response: Array) -> dict[str, Array]:
    """The columns that vary, each once, and never the response; unnamed ones are numbered.

    An entry that is not finite is a gap, and becomes NaN.
    """
    kept: dict[str, Array] = {}
    seen, unnamed = {hash(np.asarray(response, float).tobytes())}, 0
    for name, values in columns:
        values = np.asarray(values, float)
        known = np.isfinite(values)
        values = values if known.all() else np.where(known, values, np.nan)
        key = hash(np.broadcast_to(values, response.shape).tobytes())
        if key in seen or not varies(values):
            continue
        seen.add(key)
        unnamed += name is None
        name = name or f"{UNNAMED}{unnamed}"
        kept[f"{name} ({len(kept) + 1})" if name in kept else name] = values
    return kept


def varies(values: Array) -> bool:
    known = values[np.isfinite(values)]
    return bool(known.size and known.min() < known.max())


def _columns(
    constant: Constant, route: Route, shape: tuple[int, ...], upstream: Upstream
) -> Iterator[tuple[str | None, Array]]:
    data = np.asarray(constant.data)
    cells = np.arange(data.size).reshape(data.shape)
    if matrix := design_matrix(constant, route, shape, upstream):
        if (position := spline_input(matrix.values)) is not None:
            yield constant.name, position[matrix.rows]
            return
        indicators: list[int] = []
        for columns, _ in factors(matrix.values):
            indicators += columns
            entries = matrix.values[:, columns].sum(axis=1)
            if len(np.unique(entries)) > 2:  # each group's own slope
                yield constant.name, entries[matrix.rows]
        cells = np.delete(cells, indicators, matrix.column_axis)
    for places in upstream.carried(cells, route, shape):
        yield constant.name and _name(constant, places, upstream), data.ravel()[places]


def _name(constant: Constant, places: Array, upstream: Upstream) -> str:
    """The constant's name, with the labels that all these cells share, as in "X[age]"."""
    shape, shared = constant.data.shape, []
    for axis, index in enumerate(np.unravel_index(places, shape)):
        if shape[axis] > 1 and index.min() == index.max():
            labels = upstream.labels(upstream.dim(constant.name, axis), shape[axis])
            shared.append(str(labels[index.flat[0]]))
    return f"{constant.name}[{', '.join(shared)}]" if shared else constant.name
