"""One node of a PyTensor graph as a NumPy function, with nothing compiled."""

import functools
import importlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise

from pymc_ppp.core.tails import Array

Runner: TypeAlias = Callable[..., Sequence[Any]]

PYTENSOR_LOCK = threading.RLock()  # some operations keep their working storage on the node

# The scalar operations for which PyTensor names no NumPy function, or a binary one only.
ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "Add": lambda *terms: functools.reduce(np.add, terms),
    "Mul": lambda *factors: functools.reduce(np.multiply, factors),
    "Cast": np.asarray,
    "Identity": np.asarray,
    "Second": lambda like, value: np.broadcast_arrays(like, value)[1],
    "Clip": lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    "Reciprocal": lambda x: 1 / x,
    "Softplus": lambda x: np.logaddexp(0, x),
    "Log1mexp": lambda x: np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}


def working_dtype(x: Variable) -> np.dtype:
    """A variable's type, with every float widened to double precision."""
    return np.dtype(float if x.dtype.startswith("float") else x.dtype)


def runner(node: Apply) -> Runner:
    """From the values of a node's inputs to a list of those of its outputs."""
    op = node.op
    if isinstance(op, DimShuffle):
        order = [*(axis for axis in op.new_order if axis != "x"), *op.drop]
        kept = [None if axis == "x" else slice(None) for axis in op.new_order]
        index = (*kept, *[0] * len(op.drop), ...)
        return lambda x: [np.asarray(x).transpose(order)[index]]
    if isinstance(op, Elemwise) and len(node.outputs) == 1:
        function, dtype = _elementwise(op.scalar_op), working_dtype(node.outputs[0])
        if dtype.kind == "f":  # or NumPy would take the log of an int8 in half precision
            return lambda *xs: [np.asarray(function(*[np.asarray(x, dtype) for x in xs]), dtype)]
        return lambda *xs: [np.asarray(function(*xs)).astype(dtype, copy=False)]
    if isinstance(op, Blockwise) and type(op.core_op).__name__ == "Dot":
        return _matrix_product
    if isinstance(op, Blockwise):
        ndim = op.batch_ndim(node)
        cores = [pt.tensor(dtype=x.dtype, shape=x.type.shape[ndim:]) for x in node.inputs]
        return functools.partial(_block_by_block, runner(op.core_op.make_node(*cores)), ndim)
    return functools.partial(_perform, node)


def _elementwise(scalar_op: Any) -> Callable[..., Array]:
    if type(scalar_op).__name__ in ELEMENTWISE:
        return ELEMENTWISE[type(scalar_op).__name__]
    if not getattr(scalar_op, "nfunc_spec", None):
        return lambda *xs: np.frompyfunc(scalar_op.impl, len(xs), 1)(*xs)
    module, _, name = scalar_op.nfunc_spec[0].rpartition(".")
    return getattr(importlib.import_module(module or "numpy"), name)


def _matrix_product(a: Array, b: Array) -> list[Array]:
    if a.ndim == 3 and len(a) == 1 and b.shape[-1] == 1:  # a design matrix: one product, not many
        return [(b[..., 0] @ a[0].T)[..., None]]
    return [a @ b]


def _block_by_block(run: Runner, ndim: int, *inputs: Array) -> list[Array]:
    front = np.broadcast_shapes(*(x.shape[:ndim] for x in inputs))
    full = [np.broadcast_to(x, front + x.shape[ndim:]) for x in inputs]
    blocks = [run(*(x[index] for x in full)) for index in np.ndindex(front)]
    outputs = map(np.array, zip(*blocks, strict=True))
    return [x.reshape(front + x.shape[1:]) for x in outputs]


def _perform(node: Apply, *inputs: Any) -> list[Any]:
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    typed = zip(node.inputs, inputs, strict=True)
    values = [
        np.asarray(value) if isinstance(x.type, pt.TensorType) else value for x, value in typed
    ]
    with PYTENSOR_LOCK:
        node.op.perform(node, values, storage)
    return [cell[0] for cell in storage]
