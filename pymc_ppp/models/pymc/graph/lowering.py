"""Graphs of labelled, sparse or minibatched arrays, rewritten with plain tensors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.rewriting.basic import out2in
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Identity
from pytensor.sparse.math import Dot, StructuredDot
from pytensor.tensor.random.rewriting import local_dimshuffle_rv_lift
from scipy import sparse

from pymc_ppp.models import compat
from pymc_ppp.models.pymc.graph.operations import is_array
from pymc_ppp.models.pymc.graph.program import inlined, rebuild

MOST_PADDING = 4


def is_labelled(x: Variable) -> bool:
    """Whether a variable comes from ``pymc.dims``."""
    return hasattr(x.type, "dims")


def lowered(outputs: Sequence[Variable], tensors: Mapping[Variable, Variable]) -> list[Variable]:
    """A copy of a graph on plain tensors, cut where ``tensors`` stand in for its variables."""
    copies = rebuild(
        outputs, {x: labelled_like(x, tensor) for x, tensor in tensors.items()}, _unwrapped
    )
    if not any(map(is_labelled, ancestors(copies))):
        return copies
    plain = [x.values if is_labelled(x) else x for x in copies]
    plain = rewrite_graph(plain, include=["lower_xtensor"])
    return rewrite_graph(plain, include=[], custom_rewrite=out2in(local_dimshuffle_rv_lift))


def labelled_like(x: Variable, tensor: Variable) -> Variable:
    """A tensor with the dimensions of ``x``, if that has any."""
    if not is_labelled(x):
        return tensor
    from pytensor.xtensor import as_xtensor

    return as_xtensor(tensor, dims=x.type.dims)


def _unwrapped(node: Apply) -> list[Variable]:
    """A node's outputs, without a Deterministic's copy or any other wrapping."""
    is_copy = isinstance(node.op, ViewOp) or isinstance(getattr(node.op, "scalar_op", 0), Identity)
    if is_copy:
        return node.inputs
    if isinstance(node.op, OpFromGraph) and any(map(is_labelled, node.outputs)):
        return rebuild(inlined(node), {x: x for x in node.inputs}, _unwrapped)
    is_product = isinstance(getattr(node.op, "core_op", node.op), pt.math.Dot)
    if is_product and not all(map(is_array, node.inputs)):  # ``@`` took a sparse matrix for dense
        return _unwrapped(Dot()(*node.inputs).owner)
    if isinstance(node.op, StructuredDot | Dot) and isinstance(node.inputs[0], Constant):
        return _sparse_product(node.inputs[0].data, node.inputs[1]) or node.outputs
    return all_the_data(node)


def all_the_data(node: Apply) -> list[Variable]:
    """A node's outputs; but for a minibatch, what it was taken from."""
    is_minibatch = isinstance(node.op, compat.MINIBATCH)
    return node.inputs[: len(node.outputs)] if is_minibatch else node.outputs


def _sparse_product(matrix: Any, dense: Variable) -> list[Variable]:
    """A design matrix's product as indexing, which shows its groups; nothing if it is no such.

    Each row's few entries, padded to one length, multiply the rows of ``dense`` that they pick.
    """
    if not sparse.issparse(matrix) or not is_array(dense):
        return []
    matrix = sparse.csr_array(matrix)
    counts = np.diff(matrix.indptr)
    if counts.max() > MOST_PADDING * counts.mean():
        return []
    filled = np.arange(counts.max()) < counts[:, None]
    entries, columns = np.zeros(filled.shape), np.zeros(filled.shape, int)
    entries[filled], columns[filled] = matrix.data, matrix.indices
    return [(pt.shape_padright(entries, dense.ndim - 1) * dense[columns]).sum(axis=1)]
