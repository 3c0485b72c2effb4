"""Each chain's mean and variance of every value, which show chains that part on a single one."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from pymc_ppp.core.tails import Array

ROUNDING = 1e-9  # of a value; less spread than this shows nothing


class _Moments(NamedTuple):
    """Of some draws of each value. The squares are about the mean, so no offset cancels."""

    draws: int
    mean: Array
    squares: Array

    @classmethod
    def of(cls, values: Array) -> "_Moments":
        mean = values.mean(axis=0, dtype=float)
        centred = values - mean
        return cls(len(values), mean, np.einsum("ij,ij->j", centred, centred))

    def merged(self, other: "_Moments") -> "_Moments":
        """By Chan, Golub and LeVeque's update."""
        draws, gap = self.draws + other.draws, other.mean - self.mean
        squares = self.squares + other.squares + gap**2 * (self.draws * other.draws / draws)
        return _Moments(draws, self.mean + gap * (other.draws / draws), squares)


@dataclass
class Separation:
    """Its memory does not grow with the draws."""

    chains: dict[int, _Moments] = field(default_factory=dict)

    @np.errstate(all="ignore")
    def add(self, values: Array, chains: Array) -> None:
        """Take in (draws, values), given the chain of each draw, or −1 to leave it out."""
        for chain in np.unique(chains[chains >= 0]):
            own = values if (chains == chain).all() else values[chains == chain]
            self._merge(int(chain), _Moments.of(own))

    def _merge(self, chain: int, more: _Moments) -> None:
        self.chains[chain] = self.chains[chain].merged(more) if chain in self.chains else more

    @np.errstate(all="ignore")
    def __add__(self, other: "Separation") -> "Separation":
        total = Separation(dict(self.chains))
        for chain, moments in other.chains.items():
            total._merge(chain, moments)
        return total

    @np.errstate(all="ignore")
    def ratios(self) -> Array:
        """For each value that varies, the variance of the chains' means over that within them."""
        means = np.array([own.mean for own in self.chains.values()])
        within = np.mean([own.squares / own.draws for own in self.chains.values()], axis=0)
        ratios = means.var(axis=0, ddof=1) / within
        return ratios[np.isfinite(ratios) & (within > (ROUNDING * means[0]) ** 2)]
