"""The law of a PyMC variable at a batch of draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from pymc_ppp.core.tails import Array, Tails
from pymc_ppp.distributions.family import Part
from pymc_ppp.models.pymc.graph.program import Program
from pymc_ppp.models.pymc.parsing.specification import ValueAt


@dataclass(frozen=True)
class BatchLaw:
    """A law over the data's shape. Overflow at the edges is expected, so NumPy stays quiet."""

    part: Part
    size: tuple[int, ...]

    @np.errstate(all="ignore")
    def simulate(self, rng: np.random.Generator) -> Array:
        return self.part.draw(rng, self.size)

    @np.errstate(all="ignore")
    def tails(self, y: Array) -> Tails:
        return self.part.tails(np.asarray(y, float))

    @np.errstate(all="ignore")
    def cdf(self, y: Array) -> Array:
        return self.part.cdf(np.asarray(y, float))

    @np.errstate(all="ignore")
    def log_density(self, y: Array) -> Array:
        return self.part.log_density(np.asarray(y, float))

    @np.errstate(all="ignore")
    def moments(self) -> tuple[Array, Array]:
        return self.part.moments()

    @np.errstate(all="ignore")
    def location(self) -> Array:
        return self.part.location()


@dataclass(frozen=True)
class ConditionalLaw:
    """From a batch of draws to their law."""

    names: list[str]
    program: Program
    build: Callable[[ValueAt], Part]
    shape: tuple[int, ...]

    @np.errstate(all="ignore")
    def __call__(self, values: Mapping[str, Array], draws: int) -> BatchLaw:
        arrays = self.program([values[name] for name in self.names])
        return BatchLaw(self.build(arrays.__getitem__), (draws, *self.shape))
