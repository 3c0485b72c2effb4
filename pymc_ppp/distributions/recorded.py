"""A continuous law as it is recorded: a value within one step of an edge is written as the edge."""

from typing import Any, NamedTuple

import numpy as np

from pymc_ppp.core.tails import Array, Tails


class Edge(NamedTuple):
    """One end of a support."""

    place: Array  # for each value or for all; NaN where the support has no such end
    side: int  # 1 if the support lies above, −1 if below
    width: float  # of the step
    slack: float  # how far rounding may have moved the place


class Recorded:
    """The law with the mass of the step beside an edge moved onto the edge."""

    def __init__(self, base: Any, edge: Edge) -> None:
        self.base, self.edge = base, edge
        self._inner = edge.place + edge.side * edge.width

    @property
    def mass(self) -> Array:
        """The chance of being recorded on the edge."""
        return self.tails(self.edge.place).tie

    def simulate(self, rng: np.random.Generator) -> Array:
        values = self.base.simulate(rng)
        return np.where(self._in_step(values), self.edge.place, values)

    def tails(self, y: Array) -> Tails:
        in_step = self._in_step(y)
        if not in_step.any():
            return self.base.tails(y)
        tails = self.base.tails(np.where(in_step, self._inner, y))
        outer, tie, inner = tails if self.edge.side > 0 else tails.mirrored()
        on_edge = abs(y - self.edge.place) <= self.edge.slack
        tails = Tails(
            outer * ~on_edge, np.where(on_edge, outer, tie * ~in_step), inner + tie * in_step
        )
        return tails if self.edge.side > 0 else tails.mirrored()

    def cdf(self, y: Array) -> Array:
        below, tie, _ = self.tails(y)
        return below + tie

    @np.errstate(divide="ignore")
    def log_density(self, y: Array) -> Array:
        """On the edge, the log of its mass, as for any atom."""
        in_step, density = self._in_step(y), self.base.log_density(y)
        return np.where(in_step, np.log(self.mass), density) if in_step.any() else density

    def moments(self) -> tuple[Array, Array]:
        return self.base.moments()

    def location(self) -> Array:
        return self.base.location()

    def _in_step(self, y: Array) -> Array:
        distance = self.edge.side * (y - self.edge.place)
        return (distance >= -self.edge.slack) & (distance < self.edge.width)
