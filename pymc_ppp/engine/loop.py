"""The one loop over a fit's draws."""

import operator
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial, reduce
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.engine.waiting import Progress, in_background
from pymc_ppp.fit.batch import Batch
from pymc_ppp.fit.draws import Draws, Stored
from pymc_ppp.fit.storage import SPAN_BYTES, draws_per_read, readable_by_draw

BATCH_BYTES = 2**22  # within the cache, and enough work to outweigh the interpreter
THREADED_VALUES = 2**20  # below this much work, threads cost more than they save
MOST_THREADS = 4  # memory grows with them, and the interpreter lock caps their gain


class Accumulator(Protocol):
    def add(self, batch: Batch) -> None: ...

    def __add__(self, later: Self) -> Self:
        """Both together, with neither changed: Dask may run a task again."""


A = TypeVar("A", bound=Accumulator)


def reduce_draws(
    start: Callable[[], A],
    draws: Draws,
    inputs: Mapping[Hashable, Stored],
    *,
    width: int,
    seed: int = 0,
    threads: bool = True,
    progressbar: bool = False,
) -> A:
    """Feed every draw to accumulators, a batch at a time, and merge them in order.

    A batch holds about ``BATCH_BYTES`` of arrays with ``width`` values a draw. A span is the run
    of batches that is read at once; spans go to threads, or to Dask if it backs an input.
    Without ``threads``, as for a user's function, all the work stays on the caller's thread.
    """
    batch = max(1, BATCH_BYTES // (8 * width))
    with ExitStack() as stack:
        inputs = {
            key: stack.enter_context(readable_by_draw(stored)) for key, stored in inputs.items()
        }
        length = _span_length(inputs.values(), width, batch)
        spans = [
            (chain, range(first, min(first + length, draws.length)))
            for chain in range(draws.chains)
            for first in range(0, draws.length, length)
        ]
        run: Callable[..., A] = partial(_run_span, start, draws, batch, seed)

        def read(chain: int, visits: range) -> dict[Hashable, Any]:
            source = draws.source(np.arange(visits.start, visits.stop))
            return {key: stored.rows(chain, source) for key, stored in inputs.items()}

        if any(stored.variable.chunks for stored in inputs.values()):
            return _reduce_with_dask(run, [(*span, read(*span)) for span in spans])
        # Where one draw overfills a batch, several at once would take too much memory.
        parallel = draws.count * width >= THREADED_VALUES and 4 * width <= BATCH_BYTES
        workers = min(os.cpu_count() or 1, MOST_THREADS) if parallel else 1
        progress = stack.enter_context(Progress(draws.count, shown=progressbar))

        def work(span: tuple[int, range]) -> A:
            return run(*span, read(*span), progress.advance)

        return reduce(
            operator.add, in_background(work, spans, workers) if threads else map(work, spans)
        )


def _span_length(inputs: Iterable[Stored], width: int, batch: int) -> int:
    """Whole chunks of the widest input if it has chunks and is the bulk; else whole batches."""
    inputs = list(inputs)
    wanted = SPAN_BYTES // (8 * max(width, sum(stored.width for stored in inputs)))
    bulk = [stored for stored in inputs if 4 * stored.width >= width]
    unit = max((draws_per_read(stored) for stored in bulk), default=1)
    unit = batch if unit == 1 else unit
    return max(1, wanted // unit) * unit


def _run_span(
    start: Callable[[], A],
    draws: Draws,
    batch: int,
    seed: int,
    chain: int,
    span: range,
    values: Mapping[Hashable, Array],
    done: Callable[[int], None] = lambda count: None,
) -> A:
    accumulator = start()
    with np.errstate(all="ignore"):  # undefined values are counted, not warned of
        for first in range(0, len(span), batch):
            visits = np.arange(span.start + first, min(span.start + first + batch, span.stop))
            weights = None if draws.weights is None else draws.weights[chain, draws.source(visits)]
            part = {key: array[first : first + batch] for key, array in values.items()}
            accumulator.add(Batch(chain, visits, part, weights, seed))
            done(len(visits))
    return accumulator


def _reduce_with_dask(run: Callable[..., A], spans: list[tuple[Any, ...]]) -> A:
    import dask

    task = dask.delayed(run, traverse=False)  # one copy of the model in the graph
    parts = [dask.delayed(operator.call)(task, *span) for span in spans]
    while len(parts) > 1:
        pairs = [a + b for a, b in zip(parts[::2], parts[1::2], strict=False)]
        parts = pairs + parts[2 * len(pairs) :]
    return parts[0].compute()
