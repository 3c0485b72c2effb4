"""How the arrays under a likelihood's parameters are moved onto the data's cells."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors, graph_inputs
from pytensor.tensor.basic import Alloc, AllocEmpty, ARange, Eye
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.shape import Reshape, Shape, Shape_i

from pymc_ppp.core.tails import Array
from pymc_ppp.models.compat import ASSIGNING, INDEXING
from pymc_ppp.models.pymc.data import ModelData
from pymc_ppp.models.pymc.graph.conditional import Conditional, condition
from pymc_ppp.models.pymc.graph.operations import is_array
from pymc_ppp.models.pymc.graph.program import Program, evaluate, is_fixed, is_random, value_sources
from pymc_ppp.models.pymc.structure.gaps import data_in, has_imputed_gaps, with_gaps

SHAPE_ONLY = (Shape, Shape_i, AllocEmpty, ARange, Eye)

# The nodes between an array and a parameter that move cells, each with the input that is moved.
Route: TypeAlias = tuple[tuple[Apply, int], ...]


class Upstream:
    """All that feeds some parameters, through the priors of the latent vectors among it too."""

    def __init__(
        self, parameters: Sequence[Variable], conditional: Conditional, model_data: ModelData
    ) -> None:
        self._model_data = model_data
        self.names: dict[Variable, str] = {}
        """The model's name for each input of the graphs."""
        self._first_draws: dict[Variable, Array] = {}
        self._priors: dict[str, list[Variable]] = {}
        self._origins: dict[Variable, list[Variable]] = {}
        self.roots: list[Variable] = list(conditional.rv.owner.inputs)
        """The parameters of the likelihood, and of each prior that was entered."""
        self.read: set[Variable] = set()
        """The arrays that have given a predictor or a grouping, or have carried one."""
        self._enter(conditional)
        self.steps = list(self._walk([x for x in parameters if not is_fixed(x)]))
        """Each variable with its route, in the order in which the model was written."""

    def note_read(self, variables: Sequence[Variable], route: Route) -> None:
        """These have reached the data's cells, by way of the route's indices."""
        indices = [x for node, _ in route if is_indexing(node) for x in node.inputs[1:]]
        origins = [origin for x in variables for origin in self._origins.get(x, [x])]
        self.read.update(graph_inputs([*origins, *indices]))

    def carried(self, places: Array, route: Route, shape: tuple[int, ...]) -> list[Array]:
        """Where an array's cells land among the data's: one array of them for each column."""
        columns = [places]
        try:
            for node, operand in route:
                columns = [moved for x in columns for moved in self._moved(x, node, operand)]
        except (
            IndexError,
            ValueError,
        ):  # it was reshaped on the way, so is no column of these rows
            return []
        while columns and columns[0].ndim > len(shape):  # the axis of categories or of components
            columns = [part[..., 0] for column in columns for part in _split(column, -1)]
        return [
            column
            for column in columns
            if column.size > 1
            and column.ndim == len(shape)
            and all(size in (1, wanted) for size, wanted in zip(column.shape, shape, strict=True))
        ]

    def _moved(self, places: Array, node: Apply, operand: int) -> list[Array]:
        if is_product(node) or isinstance(node.op, CAReduce):
            return _summed(places, node, operand)
        source = node.inputs[0]
        pairs = zip(places.shape, source.type.shape, strict=True)
        if is_indexing(node) and any(size == 1 and full != 1 for size, full in pairs):
            # It was broadcast against a parameter before the indices were applied.
            return [compact(indexed(node, np.broadcast_to(places, self.shape(source))))]
        return [indexed(node, places)]

    def shape(self, x: Variable) -> tuple[int, ...]:
        """A variable's shape, from its value at the first draw."""
        if x in self._first_draws:
            return self._first_draws[x].shape[1:]
        if None not in x.type.shape:
            return x.type.shape
        inputs = self.inputs_of(x)
        return Program(inputs, [x])([self._first_draws[leaf] for leaf in inputs])[0].shape[1:]

    def inputs_of(self, x: Variable) -> list[Variable]:
        return [leaf for leaf in graph_inputs([x]) if leaf in self.names]

    def dim(self, name: str | None, axis: int) -> str | None:
        """The dimension on a named variable's axis, if the model gave it one."""
        dims = self._model_data.model.named_vars_to_dims.get(name, ())
        return dims[axis] if axis < len(dims) else None

    def dims_of(self, size: int) -> list[str]:
        """The model's only dimension of this length, if there is just one."""
        coords = self._model_data.model.coords
        dims = [dim for dim, labels in coords.items() if len(labels or ()) == size]
        return dims if len(dims) == 1 else []

    def labels(self, dim: str | None, size: int) -> Array:
        """The labels that a dimension had when the model was sampled; failing those, numbers."""
        alignment = self._model_data.alignment
        for labels in (alignment.labels(dim), alignment.model.coords.get(dim)) if dim else ():
            if labels is not None and len(labels) == size:
                return pd.Index(list(labels), tupleize_cols=False).to_numpy()
        return np.arange(size)

    def _enter(self, conditional: Conditional) -> None:
        self.names |= zip(conditional.inputs, conditional.parameters, strict=True)
        self._first_draws |= zip(conditional.inputs, conditional.first_draw, strict=True)

    def _prior_parameters(self, name: str) -> list[Variable]:
        """Those that are learned and made with data, such as a group-level regression."""
        if name not in self._priors:
            self._priors[name] = []
            model = self._model_data.model
            if model[name] in model.free_RVs and _is_regression(model[name], model.basic_RVs):
                try:
                    prior = condition(model[name], self._model_data)
                except ValueError:  # the fit lacks them, and the likelihood does without
                    return []
                self._enter(prior)
                self._priors[name] = [x for x in prior.rv.owner.inputs if self.inputs_of(x)]
                self.roots += self._priors[name]
        return self._priors[name]

    def _walk(self, parameters: Sequence[Variable]) -> Iterator[tuple[Variable, Route]]:
        pending: list[tuple[Variable, Route]] = [(x, ()) for x in reversed(parameters)]
        visited = set()
        while pending:
            x, route = step = pending.pop()
            if step not in visited and isinstance(x, pt.TensorVariable) and is_array(x):
                visited.add(step)
                yield step
                if x in self.names:
                    priors = self._prior_parameters(self.names[x])
                    below = [(term, route) for term in priors if term.ndim == x.ndim]
                else:
                    below = self._below(x, route)
                pending += reversed(below)

    def _below(self, x: Variable, route: Route) -> list[tuple[Variable, Route]]:
        node = x.owner
        if node is None or isinstance(node.op, SHAPE_ONLY):
            return []
        if (source := _basis_input(x, route)) is not None:
            return [(self._standing_for([x], source), route)]
        if is_product(node):
            return [(node.inputs[i], ((node, i), *route)) for i in (0, 1)]
        if is_indexing(node) or isinstance(node.op, DimShuffle | CAReduce):
            movable = all(map(is_fixed, node.inputs[1:]))
            return [(node.inputs[0], ((node, 0), *route))] if movable else []
        if is_fixed(x) and not isinstance(node.op, Elemwise):
            return [(self._standing_for([x], pt.constant(evaluate(x), name=x.name)), route)]
        same = [term for term in node.inputs if getattr(term, "ndim", None) == x.ndim]
        if has_imputed_gaps(x, self.names):
            known = with_gaps(x, {leaf: self._first_draws[leaf] for leaf in self.inputs_of(x)})
            learned = [] if isinstance(node.op, ASSIGNING) else filter(self.inputs_of, same)
            return [(term, route) for term in (self._standing_for(data_in(x), known), *learned)]
        keeps_first = isinstance(node.op, (Alloc, Reshape, *ASSIGNING))
        return [(term, route) for term in (same[:1] if keeps_first else same)]

    def _standing_for(self, origins: list[Variable], constant: Constant) -> Constant:
        self._origins[constant] = origins
        return constant


def _is_regression(rv: Variable, random: Sequence[Variable]) -> bool:
    parameters = [x for x in rv.owner.inputs if isinstance(x, pt.TensorVariable) and x.ndim]
    vectors = [x for x in parameters if not all(x.type.broadcastable)]
    return any(map(is_random, ancestors(vectors, blockers=random)))


def _basis_input(x: Variable, route: Route) -> Variable | None:
    """The few columns from which the graph computes a design matrix of many, as for an HSGP."""
    if x.ndim != 2 or not route or not is_product(route[0][0]) or route[0][1] or not is_fixed(x):
        return None
    rows, columns = evaluate(x).shape
    leaves = [leaf for leaf in value_sources([x]) if isinstance(leaf, Constant) and is_array(leaf)]
    sources = [leaf for leaf in leaves if np.shape(leaf.data)[:1] == (rows,)]
    if len(sources) != 1 or sources[0].dtype[0] != "f" or sources[0].data.size >= rows * columns:
        return None
    return pt.constant(sources[0].data.reshape(rows, -1), name=sources[0].name)


def is_indexing(node: Apply) -> bool:
    return isinstance(node.op, INDEXING)


def is_product(node: Apply) -> bool:
    return type(getattr(node.op, "core_op", node.op)).__name__ == "Dot"


def indexed(node: Apply, values: Array) -> Array:
    """What a node that only moves cells makes of these values."""
    return evaluate(node.op(pt.constant(values), *node.inputs[1:]))


def compact(codes: Array) -> Array:
    """With length 1 along each axis on which nothing changes."""
    for axis in range(codes.ndim):
        if (codes == (first := codes.take([0], axis))).all():
            codes = first
    return codes


def one_hot_codes(matrix: Array) -> Array | None:
    """The column of each row's one entry, or −1, if no row has more."""
    counts = np.count_nonzero(matrix, axis=1)
    if matrix.shape[1] < 2 or counts.max() != 1:
        return None
    return np.where(counts, (matrix != 0).argmax(axis=1), -1)


def _summed(places: Array, node: Apply, operand: int) -> list[Array]:
    """The columns that a matrix product or a reduction runs over."""
    if is_product(node):
        if operand == 1 and node.inputs[0].ndim == 2 and is_fixed(node.inputs[0]):
            codes = one_hot_codes(evaluate(node.inputs[0]))
            if codes is not None and codes.min() >= 0:
                return [places[codes]]
        return _split(places, -1 if operand == 0 else -2) if places.ndim > 1 else []
    axes: Sequence[int] = node.op.axis or ()
    return [part.squeeze(axes[0]) for part in _split(places, axes[0])] if len(axes) == 1 else []


def _split(places: Array, axis: int) -> list[Array]:
    """A square matrix is a covariance or a root of one, and has no columns of predictors."""
    count = places.shape[axis]
    is_square = count > 1 and count**2 == places.size
    return [] if is_square or not count else np.split(places, count, axis)
