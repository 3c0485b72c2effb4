"""A model whose posterior predictive p-value has a given discrete sub-uniform law."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy

from pymc_ppp.core.numbers import unit_array
from pymc_ppp.core.tails import EPS, Array


@dataclass(frozen=True, eq=False)
class Realization:
    """The model that :func:`pymc_ppp.subuniform.realize` returns.

    The parameter θ and the datum are independent and uniform on [0, 1). That interval is cut into
    one cell for each of ``values``, with that mean and with its probability as total length.
    Piece k of the cut begins at ``starts[k]`` and belongs to the cell ``cells[k]``.
    """

    values: Array
    probabilities: Array
    starts: Array = field(repr=False)
    cells: Array = field(repr=False)

    def prior(self, size: Any = None, random_seed: Any = None) -> Array:
        """Draw θ from the prior."""
        return np.random.default_rng(random_seed).random(size)

    def simulate(self, theta: Any, random_seed: Any = None) -> Array:
        """Draw one datum for each θ."""
        return np.random.default_rng(random_seed).random(unit_array("theta", theta).shape)

    def posterior(self, data: Any, draws: int, random_seed: Any = None) -> Array:
        """Draw θ given each datum, along a new first axis. The data say nothing about θ."""
        return self.prior((draws, *unit_array("data", data).shape), random_seed)

    def discrepancy(self, data: Any, theta: Any) -> Array:
        """Minus the point reached by moving the datum a share θ of the way round its cell."""
        data, theta = unit_array("data", data), unit_array("theta", theta)
        # Lay the pieces end to end, cell by cell, so that each cell is one interval.
        order = np.argsort(self.cells, kind="stable")
        laid = np.append(0, np.cumsum(np.diff(self.starts, append=1)[order]))
        edges = laid[np.searchsorted(self.cells[order], np.arange(self.values.size + 1))]
        piece = self._piece(data)
        first, size = edges[self.cells[piece]], self.probabilities[self.cells[piece]]
        position = laid[np.argsort(order)[piece]] + data - self.starts[piece]
        moved = first + (position - first + theta * size) % size
        landed = np.searchsorted(laid[1:-1], moved, side="right")
        return -(self.starts[order[landed]] + moved - laid[landed])

    def pvalue(self, data: Any) -> Array:
        """The exact posterior predictive p-value of each datum: the mean of its cell."""
        return self.values[self.cells[self._piece(unit_array("data", data))]]

    def _piece(self, data: Array) -> Array:
        return np.searchsorted(self.starts[1:], data, side="right")


def cut_unit_interval(values: Array, probabilities: Array) -> tuple[Array, Array]:
    """Conditional [0, 1) into cells with these means and lengths; give each piece's start and cell.

    Each cell in turn takes the one unbroken run of what is still free that has its mean and length.
    For a sub-uniform law that leaves room for the rest, in any order (the proof is in
    docs/methods/convex-order.md). The largest goes last, to absorb the rounding.
    """
    starts, lengths = np.zeros(1), np.ones(1)
    pieces = []
    for cell in np.argsort(probabilities, kind="stable"):
        skipped, taken = _run_with_mean(starts, lengths, probabilities[cell], values[cell])
        pieces += [(start, cell) for start in (starts + skipped)[taken > 0]]
        starts = np.column_stack([starts, starts + skipped + taken]).ravel()
        lengths = np.column_stack([skipped, lengths - skipped - taken]).ravel()
        starts, lengths = starts[lengths > EPS], lengths[lengths > EPS]
    # Of pieces that start together, all but the last were too short to move the start.
    pieces.sort(key=lambda piece: piece[0])
    return np.array([start for start, _ in pieces]), np.array([cell for _, cell in pieces])


def _run_with_mean(starts: Array, lengths: Array, size: float, mean: float) -> tuple[Array, Array]:
    """How much of each free interval lies before the run, and how much within it."""
    edges = np.append(0, np.cumsum(lengths))

    def run(offset: float) -> tuple[Array, Array]:
        return np.clip(offset - edges[:-1], 0, lengths), np.diff(np.clip(edges - offset, 0, size))

    def excess(offset: float) -> float:
        skipped, taken = run(offset)
        return taken @ (starts + skipped + taken / 2 - mean) / size

    last = max(edges[-1] - max(size, EPS), 0)
    if excess(0) >= 0:
        return run(0)
    if excess(last) <= 0:
        return run(last)
    return run(scipy.optimize.brentq(excess, 0, last, xtol=EPS, maxiter=500))
