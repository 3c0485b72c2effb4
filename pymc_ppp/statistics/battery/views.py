"""Unordered categories, seen in ways that have an order."""

from dataclasses import dataclass

import numpy as np

from pymc_ppp.core.tails import Array, Tails
from pymc_ppp.models.flat import FlatLaw
from pymc_ppp.statistics.observations import rarity_tails


@dataclass(frozen=True)
class OneCategory:
    """The Bernoulli law of "the value is this category"."""

    chance: Array

    @classmethod
    def of(cls, law: FlatLaw, category: int) -> "OneCategory":
        return cls(np.exp(law.log_density(np.full((1, 1), float(category)))))

    def tails(self, y: Array) -> Tails:
        against = 1 - self.chance
        return Tails(against * y, np.where(y > 0, self.chance, against), self.chance * (1 - y))

    def cdf(self, y: Array) -> Array:
        return np.where(y < 1, 1 - self.chance, 1.0)

    def moments(self) -> tuple[Array, Array]:
        return self.chance, self.chance * (1 - self.chance)

    def location(self) -> Array:
        return self.chance


@dataclass(frozen=True)
class ByRarity:
    """The categories in order from the commonest to the rarest."""

    law: FlatLaw
    support_size: int

    def tails(self, y: Array) -> Tails:
        return rarity_tails(self.law, self.support_size, y)
