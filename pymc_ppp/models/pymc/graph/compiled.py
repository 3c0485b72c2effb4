"""A graph run by PyTensor itself, one draw at a time."""

import functools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import Elemwise

from pymc_ppp.core.tails import Array
from pymc_ppp.models.pymc.graph.operations import working_dtype

PYTENSOR_LOCK = threading.RLock()  # a function keeps its working storage in itself
PYTHON_MODE = Mode("py", "minimum_compile")
LONG = 100  # elements, which PyTensor's Python mode may visit one by one


class Compiled:
    """Called like a ``Program``. It is compiled at its first call, and again after pickling."""

    compiles = True

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], mode: Any = None
    ) -> None:
        self.inputs, self.outputs, self.mode = list(inputs), list(outputs), mode

    def __call__(self, values: Iterable[Array]) -> list[Array]:
        typed = [np.asarray(v, x.type.dtype) for x, v in zip(self.inputs, values, strict=True)]
        results = each_draw(self._run, max(map(len, typed), default=1), typed)
        return [
            result.astype(np.result_type(result, working_dtype(x)), copy=False)
            for x, result in zip(self.outputs, results, strict=True)
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {"inputs": self.inputs, "outputs": self.outputs, "mode": self.mode}

    @functools.cached_property
    def _function(self) -> Callable[..., list[Array]]:
        return function(self.inputs, self.outputs, self.mode)

    @np.errstate(all="ignore")
    def _run(self, *values: Array) -> list[Array]:
        with PYTENSOR_LOCK:
            return self._function(*values)


def function(
    inputs: Sequence[Variable], outputs: Sequence[Variable], mode: Any = None, **options: Any
) -> Any:
    """``pytensor.function``, which calls a compiler only where that repays the wait."""
    if mode is None and not any(map(_is_slow_in_python, _nodes(outputs, inputs))):
        mode = "FAST_COMPILE"
    return pytensor.function(
        list(inputs),
        list(outputs),
        mode,
        on_unused_input="ignore",
        allow_input_downcast=True,
        **options,
    )


def each_draw(
    run: Callable[..., Sequence[Any]], draws: int, values: Sequence[Array]
) -> list[Array]:
    """The results for each draw, stacked. They are NaN for a draw that is refused."""
    results, errors = {}, []
    for draw in range(draws):
        try:
            results[draw] = run(*(x[draw % len(x), ...] for x in values))
        except (ValueError, AssertionError) as error:
            errors.append(error)
    if not results:  # the fault is the function's, not a draw's
        raise errors[0]
    blank = [np.full(np.shape(x), np.nan) for x in next(iter(results.values()))]
    rows = (results.get(draw, blank) for draw in range(draws))
    return [np.array(column) for column in zip(*rows, strict=True)]


def has_loop(outputs: Sequence[Variable]) -> bool:
    return any(isinstance(node.op, Scan) for node in _nodes(outputs))


def _nodes(outputs: Sequence[Variable], inputs: Sequence[Variable] = ()) -> Iterator[Apply]:
    """Those of a graph, and of the graphs inside its operations."""
    for node in toposort(outputs, blockers=inputs):
        yield node
        yield from _nodes(getattr(getattr(node.op, "core_op", node.op), "inner_outputs", []))


def _is_slow_in_python(node: Apply) -> bool:
    """Whether an operation loops; or is a user's own, and may have no Python version at all."""
    op = node.op
    if isinstance(op, Elemwise):
        return math.prod(filter(None, node.outputs[0].type.shape)) > LONG
    is_own = type(op).perform.__module__.partition(".")[0] not in ("pytensor", "pymc")
    return isinstance(op, Scan) or is_own
