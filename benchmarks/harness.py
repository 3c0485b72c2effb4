"""Timing two ways of doing one job, side by side."""

import time
import tracemalloc
from typing import NamedTuple


class Row(NamedTuple):
    job: str
    size: str
    ours: float
    peer: float
    beside: str
    target: float | None = None
    note: str = ""

    def __str__(self):
        ratio = self.peer / self.ours
        goal = (
            ""
            if self.target is None
            else f"{self.target:g}×" + " **missed**" * bool(ratio < self.target)
        )
        cells = [self.job, self.size, _time(self.ours), self.beside, _time(self.peer)]
        shown = f"{ratio:,.0f}×" if ratio >= 20 else f"{ratio:.2f}×"
        return "| " + " | ".join([*cells, shown, goal, self.note]) + " |"


HEADER = "| job | draws × observations | ours | beside | its time | ratio | target | note |\n"
HEADER += "| --- " * 8 + "|"


def _time(seconds):
    return f"{1000 * seconds:.3g} ms" if seconds < 1 else f"{seconds:,.1f} s"


def seconds(call, budget=1.0, clock=time.perf_counter):
    """The best time of up to five calls; a slow call is made once."""
    times = []
    while not times or (len(times) < 5 and sum(times) < budget):
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def cpu_seconds(call, budget=1.0):
    """As ``seconds``, summed over the threads, so that a busy machine matters less."""
    return seconds(call, budget, time.process_time)


def peak_mib(call):
    """The most memory that the call allocates at one time."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def working_mib(call):
    """The same, less what the call's result holds."""
    tracemalloc.start()
    result = call()
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    del result
    return (peak - held) / 2**20
