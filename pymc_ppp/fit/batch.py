"""A few draws, read into memory."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.fit.draws import Draws, Stored


@dataclass
class Batch:
    """Consecutive visits to one chain, with each input's values for them."""

    chain: int
    visits: Array
    values: Mapping[Hashable, Array]
    weights: Array | None
    seed: int

    @cached_property
    def rng(self) -> np.random.Generator:
        """A stream that depends on the batch's place, and not on who computes it or when."""
        return np.random.Generator(np.random.SFC64([self.seed, self.chain, int(self.visits[0])]))

    def subset(self, rows: Array) -> "Batch":
        values = {key: array[rows] for key, array in self.values.items()}
        weights = None if self.weights is None else self.weights[rows]
        return Batch(self.chain, self.visits[rows], values, weights, self.seed + 1)


def probe(draws: Draws, inputs: Mapping[Hashable, Stored], count: int, seed: int = 0) -> Batch:
    """The first few draws, for learning how a function or an array behaves."""
    visits = np.arange(count)
    source = np.minimum(visits, draws.available - 1)
    values = {key: np.asarray(stored.rows(0, source)) for key, stored in inputs.items()}
    return Batch(0, visits, values, None, seed)
