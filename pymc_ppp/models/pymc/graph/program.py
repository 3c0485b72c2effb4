"""PyTensor graphs, run on a batch of draws.

A compiled PyTensor function takes seconds to build, and cannot be shared by threads. So a graph
gets the rewrites that it got in the sampler, and NumPy then runs as much of it as it can.
"""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort, walk
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import Cast
from pytensor.scan.op import Scan
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Reshape, Shape, Shape_i

from pymc_ppp.core.tails import Array
from pymc_ppp.models.compat import INDEXING, operation
from pymc_ppp.models.pymc.graph.compiled import Compiled, function
from pymc_ppp.models.pymc.graph.operations import in_numpy, is_array
from pymc_ppp.models.pymc.graph.steps import Steps, with_draw_axis

# The stages that can change a value. The others only gain speed.
REWRITES = ("ShapeOpt", "canonicalize", "stabilize", "specialize", "add_mul_fusion")


class Program(Steps):
    """From ``(draws, ...)`` values of the inputs to the outputs, each with a leading axis.

    That axis has length 1 for an output that no input reaches, which is computed only once.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        super().__init__(*rewritten(inputs, outputs))


def by_pytensor(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Compiled:
    """A program that leaves nothing to NumPy."""
    return Compiled(*rewritten(inputs, outputs))


def rewritten(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> tuple[list[Variable], list[Variable]]:
    """The inputs and outputs of a copy of a graph, as the sampler would have run it."""
    copies = {x: x.type() for x in inputs}
    hidden = {x: x.type() for x in _hidden(inputs, outputs)}
    graph = _rewrite(rebuild(outputs, copies | hidden, _checked))
    if any(isinstance(node.op, OpFromGraph) for node in toposort(graph)):
        graph = _rewrite(rebuild(graph, {}, _unwrapped))
    values = {copy: as_constant(x) for x, copy in hidden.items()}
    return list(copies.values()), rebuild(graph, values, _simplified)


def as_written(outputs: Sequence[Variable]) -> list[Variable]:
    """A copy of a graph that ``Steps`` can run, with none of the sampler's rewrites."""
    return rebuild(outputs, {}, _simplified)


def as_constant(x: Variable) -> Variable:
    """A shared variable's present value; any other variable as it is."""
    return x.type.make_constant(x.get_value(), x.name) if isinstance(x, SharedVariable) else x


def mark_as_data(constant: Constant) -> Constant:
    """The sampler's rewrites could not see into ``pm.Data``, so ours must not."""
    constant.tag.is_data = True
    return constant


def evaluate(x: Variable) -> Array:
    """The value of a graph of constants."""
    return np.asarray(x.data) if isinstance(x, Constant) else Program([], [x])([])[0][0]


def rebuild(
    outputs: Sequence[Variable],
    replacements: Mapping[Variable, Variable],
    change: Callable[[Apply], Sequence[Variable]] = lambda node: node.outputs,
) -> list[Variable]:
    """A copy of a graph, cut at the replacements, with ``change`` applied to each new node."""
    copies = dict(replacements)
    for node in toposort(outputs, blockers=list(replacements)):
        inputs = [copies.get(x, x) for x in node.inputs]
        is_alike = isinstance(node.op, Elemwise | DimShuffle) and all(
            new.type == old.type for new, old in zip(inputs, node.inputs, strict=True)
        )
        if is_alike or isinstance(node.op, Scan):  # a Scan would refuse a length now known to be 1
            copy = Apply(node.op, inputs, [x.type() for x in node.outputs])
        else:
            copy = node.op.make_node(*inputs)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            new.name = old.name  # pymc-extras tells its system matrices apart by name
        for old, new in zip(node.outputs, change(copy), strict=True):
            copies.setdefault(old, new)
    return [copies.get(x, x) for x in outputs]


def is_random(x: Variable) -> bool:
    """Whether a variable is the output of a distribution."""
    return x.owner is not None and isinstance(x.owner.op, RandomVariable | SymbolicRandomVariable)


def value_sources(variables: Sequence[Variable]) -> list[Variable]:
    """The ancestors whose values matter, and not their shapes alone."""

    def used(x: Variable) -> Sequence[Variable]:
        if x.owner is None or isinstance(x.owner.op, Shape | Shape_i):
            return ()
        return x.owner.inputs[1 if operation(x) == "Second" else 0 :][::-1]

    return list(walk(variables, used, bfs=False))


def is_uncertain(x: Variable) -> bool:
    """Whether a variable is random even when the parameters are given."""
    return any(map(is_random, value_sources([x])))


def is_fixed(x: Variable) -> bool:
    """Whether a variable is made of constants alone."""
    return all(isinstance(source, Constant) for source in graph_inputs([x]))


def inlined(node: Apply) -> list[Variable]:
    """The outputs of an operation that wraps a graph, written out on the node's inputs."""
    inputs = dict(zip(node.op.inner_inputs, node.inputs, strict=True))
    return rebuild(node.op.inner_outputs, inputs)


def _hidden(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> list[Variable]:
    """What rewrites must not fold: data, and what they would work out in single precision."""
    found = [x for x in ancestors(outputs, inputs) if x not in set(inputs)]
    return [
        x
        for x in found
        if hasattr(x.tag, "is_data")
        or (isinstance(x, SharedVariable) and not isinstance(x.type, RandomType))
        or (x.owner and _loses_digits(x.owner) and is_fixed(x))
    ]


def _loses_digits(node: Apply) -> bool:
    is_arithmetic = isinstance(node.op, Elemwise) and not isinstance(node.op.scalar_op, Cast)
    return is_arithmetic and node.outputs[0].dtype == "float32"


def _rewrite(outputs: list[Variable]) -> list[Variable]:
    steps = [node for node in toposort(outputs) if not isinstance(node.op, DimShuffle)]
    only_moves = all(isinstance(node.op, (*INDEXING, Reshape, Join)) for node in steps)
    if len(steps) < 2 or only_moves:
        return outputs
    with pytensor.config.change_flags(on_opt_error="ignore"):  # running the graph will raise it
        return rewrite_graph(outputs, include=REWRITES, exclude=["cxx_only", "inplace"])


def _checked(node: Apply) -> Sequence[Variable]:
    """A failed check must spoil its own draw alone."""
    if not isinstance(node.op, CheckAndRaise):
        return node.outputs
    value, *conditions = node.inputs
    if isinstance(value, pt.TensorVariable) and value.dtype.startswith("float"):
        met = functools.reduce(pt.and_, conditions)
        return [pt.switch(met, value, np.array(np.nan, value.dtype))]
    return [value]


def _unwrapped(node: Apply) -> Sequence[Variable]:
    if isinstance(node.op, OpFromGraph):
        return rebuild(inlined(node), {x: x for x in node.inputs}, _unwrapped)
    return _checked(node)


def _simplified(node: Apply) -> Sequence[Variable]:
    if isinstance(node.op, OpFromGraph | CheckAndRaise):
        return rebuild(_unwrapped(node), {x: x for x in node.inputs}, _folded)
    return _folded(node)


@np.errstate(all="ignore")
def _folded(node: Apply) -> Sequence[Variable]:
    """Constants in the place of a node of constants."""
    if _loses_digits(node) or not all(isinstance(x, Constant) for x in node.inputs):
        return node.outputs
    run = in_numpy(node, ())
    values = [run(*map(with_draw_axis, node.inputs))[0]] if run else function([], node.outputs)()
    return [
        x.type.make_constant(np.asarray(value, x.type.dtype)[()] if is_array(x) else value)
        for x, value in zip(node.outputs, values, strict=True)
    ]
