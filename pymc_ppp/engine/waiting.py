"""Long work that shows its progress and gives way to Ctrl-C, however slow one step is."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, wait
from typing import Any, Self, TypeVar

QUIET_SECONDS = 1.0
WAKE_SECONDS = 0.2  # an endless wait would not see a signal that reached another thread

S = TypeVar("S")
T = TypeVar("T")


class Progress:
    """Counts finished draws. A timer shows the bar once the work has proved long."""

    def __init__(self, total: int, *, shown: bool) -> None:
        self._total, self._done, self._lock = total, 0, threading.Lock()
        self._ended = threading.Event()
        self._painter = threading.Thread(target=self._paint, daemon=True) if shown else None

    def __enter__(self) -> Self:
        if self._painter:
            self._painter.start()
        return self

    def __exit__(self, *error: Any) -> None:
        self._ended.set()
        if self._painter:
            self._painter.join()

    def advance(self, count: int) -> None:
        """Raises in a worker whose caller has left, so that it stops after this batch."""
        if self._ended.is_set():
            raise CancelledError
        with self._lock:
            self._done += count

    def _paint(self) -> None:
        if self._ended.wait(QUIET_SECONDS):
            return
        from rich import progress
        from rich.console import Console

        columns = (*progress.Progress.get_default_columns(), progress.TimeElapsedColumn())
        with progress.Progress(
            *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
        ) as bar:
            task = bar.add_task("Checking draws", total=self._total, completed=self._done)
            while not self._ended.wait(WAKE_SECONDS):
                bar.update(task, completed=self._done)


def in_background(work: Callable[[S], T], items: Iterable[S], workers: int) -> Iterator[T]:
    """``map`` on a few threads, in order. Unlike an executor's, nobody waits for them on exit."""

    def fulfil(future: Future[T], item: S) -> None:
        try:
            future.set_result(work(item))
        except BaseException as error:
            future.set_exception(error)

    def oldest() -> T:
        while not running[0].done():
            wait([running[0]], WAKE_SECONDS)
        return running.popleft().result()

    running: deque[Future[T]] = deque()
    for item in items:
        if len(running) == workers:
            yield oldest()
        running.append(Future())
        threading.Thread(target=fulfil, args=(running[-1], item), daemon=True).start()
    while running:
        yield oldest()
