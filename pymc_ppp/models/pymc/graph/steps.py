"""A graph as a list of steps: NumPy's where it has them, and one compiled step for the rest."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.shape import Shape, Shape_i

from pymc_ppp.core.tails import Array
from pymc_ppp.models.pymc.graph.compiled import Compiled
from pymc_ppp.models.pymc.graph.operations import in_numpy, is_array, working_dtype


class Step(NamedTuple):
    """A function, and the positions of its arguments and results among a run's values."""

    run: Callable[..., Any]
    reads: list[int]
    writes: list[int]


class Steps:
    """Runs a graph exactly as it is written."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        places = {x: place for place, x in enumerate(inputs)}

        def placed(variables: Iterable[Variable]) -> list[int]:
            return [places.setdefault(x, len(places)) for x in variables]

        plan = _plan(inputs, outputs)
        self.steps = [Step(run, placed(reads), placed(writes)) for run, reads, writes in plan]
        self._outputs = placed(outputs)
        self._dtypes = [working_dtype(x) for x in inputs]
        self._constants = {
            i: with_draw_axis(x) for x, i in places.items() if isinstance(x, Constant)
        }
        last = {place: step for step in self.steps for place in step.reads}
        self._spent = [
            {place for place in step.reads if last[place] is step} - set(self._outputs)
            for step in self.steps
        ]

    @property
    def compiles(self) -> bool:
        return any(isinstance(step.run, Compiled) for step in self.steps)

    @np.errstate(all="ignore")
    def __call__(self, values: Iterable[Array]) -> list[Array]:
        store = self._constants | dict(enumerate(map(np.asarray, values, self._dtypes)))
        for (run, reads, writes), spent in zip(self.steps, self._spent, strict=True):
            arguments = [store[place] for place in reads]
            results = run(arguments) if isinstance(run, Compiled) else [run(*arguments)]
            store.update(zip(writes, results, strict=True))
            for place in spent:
                del store[place]
        return [store[place] for place in self._outputs]


def with_draw_axis(constant: Constant) -> Any:
    if not is_array(constant):
        return [constant.data]
    values = np.asarray(constant.data, working_dtype(constant))[None]
    return values.copy() if values.size == 1 else values  # PyTensor locks a scalar under its views


def _plan(
    inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> list[tuple[Callable[..., Any], Sequence[Variable], Sequence[Variable]]]:
    """NumPy's steps before and after the stretch from the first unlisted node to the last."""
    functions = _functions(inputs, outputs)
    unlisted = [x for node, run in functions.items() if run is None for x in node.outputs]
    upstream, downstream = set(toposort(unlisted, blockers=inputs)), set(unlisted)
    before, between, after = [], [], []
    for node, run in functions.items():
        if run is not None and downstream.isdisjoint(node.inputs):
            before.append((run, node.inputs, node.outputs))
            continue
        downstream.update(node.outputs)
        if node in upstream:
            between.append(node)
        else:
            after.append((run, node.inputs, node.outputs))
    if not between:
        return before
    known = {*inputs, *(x for _, _, writes in before for x in writes)}
    entries = list(dict.fromkeys(x for node in between for x in node.inputs if x in known))
    needed = {*outputs, *(x for _, reads, _ in after for x in reads)}
    exits = [x for node in between for x in node.outputs if x in needed]
    return [*before, (Compiled(entries, exits), entries, exits), *after]


def _functions(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> dict[Apply, Any]:
    """Each node's NumPy function. A value whose shape may differ between draws cannot be stacked,
    so whatever reads it has none."""
    functions, varying = {}, set(inputs)
    unstackable: set[Variable] = set()
    for node in toposort(outputs, blockers=inputs):
        run = in_numpy(node, varying) if unstackable.isdisjoint(node.inputs) else None
        functions[node] = run
        varies = not varying.isdisjoint(node.inputs)
        if varies and not (run and isinstance(node.op, Shape | Shape_i)):
            varying.update(node.outputs)
        for x in node.outputs if run is None else ():
            if not is_array(x) or (varies and None in getattr(x.type, "shape", ())):
                unstackable.add(x)
    return functions
