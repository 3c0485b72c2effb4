"""The operations that NumPy does exactly as PyTensor does, and on many draws at once.

Every value has a leading axis of draws, of length 1 if it is the same for all.
"""

import functools
import importlib
import math
from collections.abc import Callable, Container
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.sparse.type import SparseTensorType
from pytensor.tensor import basic
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import Subtensor
from scipy import special

from pymc_ppp.core.tails import Array
from pymc_ppp.models import compat
from pymc_ppp.models.pymc.graph import linalg

# The scalar operations for which PyTensor names no NumPy function.
ELEMENTWISE: dict[type, Callable[..., Array]] = {
    ps.Cast: np.asarray,
    ps.Identity: np.asarray,
    ps.Second: lambda like, value: np.broadcast_to(value, np.broadcast(like, value).shape),
    ps.Clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    ps.Softplus: lambda x: np.logaddexp(0, x),
    ps.Log1mexp: lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}


def working_dtype(x: Variable) -> np.dtype:
    """A variable's type, with every float widened to double precision."""
    return np.dtype(float if x.type.dtype.startswith("float") else x.type.dtype)


def in_numpy(node: Apply, varying: Container[Variable]) -> Callable[..., Array] | None:
    """The function of a node's inputs that gives its output; None if it is not on the list.

    Indices and shapes must be the same for all draws, so cannot be among the ``varying``.
    """
    op = node.op
    if len(node.outputs) != 1 or any(isinstance(x.type, SparseTensorType) for x in node.inputs):
        return None
    if isinstance(op, Elemwise | CAReduce):
        function, dtype = _scalar_function(op.scalar_op), working_dtype(node.outputs[0])
        if isinstance(op, CAReduce):
            is_ufunc = isinstance(function, np.ufunc)
            return functools.partial(_reduce, op, function, dtype) if is_ufunc else None
        return function and functools.partial(_elementwise, function, dtype)
    core = op.core_op if isinstance(op, Blockwise) else op
    if type(core) in MATRIX_OPERATIONS and getattr(core, "assume_a", "gen") == "gen":
        return functools.partial(MATRIX_OPERATIONS[type(core)], core)
    function, operands = ARRAY_OPERATIONS.get(type(op), (None, 0))
    if function is None or any(x in varying for x in node.inputs[operands:]):
        return None
    return functools.partial(function, op)


def _scalar_function(scalar_op: Any) -> Any:
    if not getattr(scalar_op, "nfunc_spec", None):
        return ELEMENTWISE.get(type(scalar_op))
    module, _, name = scalar_op.nfunc_spec[0].rpartition(".")
    return getattr(importlib.import_module(module or "numpy"), name)


def _elementwise(function: Any, dtype: np.dtype, *operands: Array) -> Array:
    # Or NumPy would take the log of an int8 in half precision, and add Booleans by "or".
    if dtype.kind == "f" or function in (np.add, np.multiply):
        operands = tuple(np.asarray(x, dtype) for x in operands)
    is_binary = getattr(function, "nin", None) == 2  # in PyTensor, a sum has any number of terms
    result = functools.reduce(function, operands) if is_binary else function(*operands)
    return result.astype(dtype, copy=False)


def _axes(op: Any, x: Array) -> tuple[int, ...]:
    axes = range(x.ndim - 1) if op.axis is None or x.ndim == 1 else np.atleast_1d(op.axis)
    return tuple(int(axis) % (x.ndim - 1) + 1 for axis in axes)


def _reduce(op: Any, function: Any, dtype: np.dtype, x: Array) -> Array:
    return function.reduce(x, _axes(op, x), dtype)


def _transpose(op: Any, x: Array) -> Array:
    order = [*(axis for axis in op.new_order if axis != "x"), *op.drop]
    kept = [None if axis == "x" else slice(None) for axis in op.new_order]
    return x.transpose(0, *(axis + 1 for axis in order))[:, *kept, *[0] * len(op.drop)]


def _take(op: Any, x: Array, *indices: Any) -> Array:
    index = compat.numpy_index(op, [index[0] for index in indices])
    if isinstance(op, Subtensor):
        return x[:, *index]
    places = np.arange(math.prod(x.shape[1:])).reshape(x.shape[1:])[index]
    return x.reshape(len(x), -1).take(places, axis=1)


def _assign(op: Any, x: Array, y: Array, *indices: Any) -> Array:
    result = np.empty((max(len(x), len(y)), *x.shape[1:]), np.result_type(x, y))
    result[:] = x
    # With the draws last, an index means what it does for one draw.
    target, y = np.moveaxis(result, 0, -1), np.moveaxis(y, 0, -1)
    index = compat.numpy_index(op, [index[0] for index in indices])
    if op.set_instead_of_inc:
        target[index] = y
    elif getattr(op, "ignore_duplicates", False):
        target[index] += y
    else:
        np.add.at(target, index, y)
    return result


def _join(op: Any, *inputs: Array) -> Array:
    axis, pieces = compat.joined(op, inputs)
    draws = max(map(len, pieces))
    full = [np.broadcast_to(piece, (draws, *piece.shape[1:])) for piece in pieces]
    return np.concatenate(full, axis % (full[0].ndim - 1) + 1)


def _fill(_: Any, value: Array, *sizes: Array) -> Array:
    padded = value[:, *[None] * (len(sizes) + 1 - value.ndim)]
    return np.broadcast_to(padded, (len(value), *(size[0] for size in sizes)))


def _accumulate(op: Any, x: Array) -> Array:
    accumulate = np.add.accumulate if op.mode == "add" else np.multiply.accumulate
    if op.axis is None:
        return accumulate(x.reshape(len(x), -1), 1, x.dtype)
    return accumulate(x, _axes(op, x)[0], x.dtype)


def _solving(solve: Callable[..., Array], *options: str) -> Callable[..., Array]:
    """A solver of matrices, which a vector enters as one column."""

    def run(op: Any, a: Array, b: Array) -> Array:
        keywords = {option: getattr(op, option) for option in options}
        if op.b_ndim == 1:
            return solve(a, b[..., None], **keywords)[..., 0]
        return solve(a, b, **keywords)

    return run


ALL = 1 << 30
# Each function of (op, *inputs), and how many of the first inputs may differ between draws.
ARRAY_OPERATIONS: dict[type, tuple[Callable[..., Array], int]] = {
    DimShuffle: (_transpose, 1),
    Reshape: (lambda _, x, shape: x.reshape(len(x), *shape[0]), 1),
    Shape: (lambda _, x: np.array([x.shape[1:]], int), 1),
    Shape_i: (lambda op, x: np.array([x.shape[op.i + 1]]), 1),
    CumOp: (_accumulate, 1),
    Softmax: (lambda op, x: special.softmax(x, _axes(op, x)), 1),
    LogSoftmax: (lambda op, x: special.log_softmax(x, _axes(op, x)), 1),
    basic.Alloc: (_fill, 1),
    basic.ExtractDiag: (lambda op, x: x.diagonal(op.offset, op.axis1 + 1, op.axis2 + 1), 1),
    basic.Join: (_join, ALL),
    basic.MakeVector: (lambda _, *entries: np.stack(np.broadcast_arrays(*entries), 1), ALL),
    **dict.fromkeys(compat.INDEXING, (_take, 1)),
    **dict.fromkeys(compat.ASSIGNING, (_assign, 2)),
    **dict.fromkeys(
        (SpecifyShape, basic.ScalarFromTensor, basic.TensorFromScalar), (lambda _, x, *__: x, 1)
    ),
}
# These work on the last two axes, whatever stands in front.
MATRIX_OPERATIONS: dict[type, Callable[..., Array]] = {
    Dot: lambda _, a, b: linalg.product(a, b),
    compat.Cholesky: lambda op, a: linalg.cholesky(a, lower=op.lower),
    compat.CholeskySolve: _solving(linalg.solve_cholesky, "lower"),
    compat.MatrixInverse: lambda _, a: linalg.inverse(a),
    compat.Solve: _solving(linalg.solve),
    compat.SolveTriangular: _solving(linalg.solve_triangular, "lower", "unit_diagonal"),
}


def is_array(x: Variable) -> bool:
    """Whether a variable's values are NumPy's, unlike those of a slice or a sparse matrix."""
    return type(x.type) in (pt.TensorType, ps.ScalarType)
