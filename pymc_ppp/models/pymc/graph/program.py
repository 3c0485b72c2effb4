"""PyTensor graphs, run on a batch of draws by NumPy.

A compiled PyTensor function takes seconds to build or loops in Python over some elementwise
operations, and cannot be shared by threads. The graph of a likelihood's parameters is short, so
it is run here node by node instead.
"""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.graph.traversal import ancestors, graph_inputs, toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Shape, Shape_i

from pymc_ppp.core.tails import Array
from pymc_ppp.models.pymc.graph.operations import runner, working_dtype


class Program:
    """From ``(draws, ...)`` values of the inputs to the outputs, each with a leading axis.

    That axis has length 1 for an output that no input reaches, which is computed only once.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        batched = [pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in inputs]
        vectorized = rebuild(outputs, {}, _simplified)
        if inputs:
            vectorized = vectorize_graph(vectorized, dict(zip(inputs, batched, strict=True)))
        results = [
            pt.atleast_Nd(new, n=old.ndim + 1) for new, old in zip(vectorized, outputs, strict=True)
        ]
        self._dtypes = [working_dtype(x) for x in inputs]
        self._known: list[Any] = [None] * len(inputs)
        self._steps: list[tuple[Callable[..., Sequence[Any]], list[int], list[int]]] = []
        places = {x: i for i, x in enumerate(batched)}
        with np.errstate(all="ignore"):
            for node in toposort(results):
                self._add(node, places)
        self._outputs = [self._place(x, places) for x in results]

    def __call__(self, values: Iterable[Array]) -> list[Array]:
        store = self._known.copy()
        store[: len(self._dtypes)] = map(np.asarray, values, self._dtypes)
        with np.errstate(all="ignore"):
            for run, reads, writes in self._steps:
                for place, value in zip(writes, run(*[store[i] for i in reads]), strict=True):
                    store[place] = value
        return [store[i] for i in self._outputs]

    def _place(self, x: Variable, places: dict[Variable, int]) -> int:
        if x not in places:
            places[x] = len(self._known)
            self._known.append(x.data if isinstance(x, Constant) else None)
            if isinstance(
                x, SharedVariable
            ):  # a generator, where a random variable lends its shape
                self._known[-1] = x.get_value()
        return places[x]

    def _add(self, node: Apply, places: dict[Variable, int]) -> None:
        reads = [self._place(x, places) for x in node.inputs]
        writes = [self._place(x, places) for x in node.outputs]
        run = runner(node)
        ready = zip(node.inputs, reads, strict=True)
        if all(isinstance(x, Constant) or self._known[i] is not None for x, i in ready):
            for place, value in zip(writes, run(*[self._known[i] for i in reads]), strict=True):
                self._known[place] = value
        else:
            self._steps.append((run, reads, writes))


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
        copy = node.op.make_node(*(copies.get(x, x) for x in node.inputs))
        for old, new in zip(node.outputs, change(copy), strict=True):
            copies.setdefault(old, new)
    return [copies.get(x, x) for x in outputs]


def is_random(x: Variable) -> bool:
    """Whether a variable is the output of a distribution."""
    return x.owner is not None and isinstance(x.owner.op, RandomVariable | SymbolicRandomVariable)


def value_sources(variables: Sequence[Variable]) -> list[Variable]:
    """The ancestors whose values matter, and not their shapes alone."""
    shapes = [
        x for x in ancestors(variables) if x.owner and isinstance(x.owner.op, Shape | Shape_i)
    ]
    return list(ancestors(variables, blockers=shapes))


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


def _simplified(node: Apply) -> Sequence[Variable]:
    if isinstance(node.op, OpFromGraph):
        return rebuild(inlined(node), {x: x for x in node.inputs}, _simplified)
    if isinstance(node.op, CheckAndRaise):  # a failed check must spoil its own draw alone
        value, *conditions = node.inputs
        if isinstance(value, pt.TensorVariable) and value.dtype.startswith("float"):
            return [pt.switch(functools.reduce(pt.and_, conditions), value, np.nan)]
        return [value]
    return node.outputs
