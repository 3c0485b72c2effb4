"""What every factored law offers."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from pymc_ppp.core.tails import Array, Tails
from pymc_ppp.distributions.family import Part

Shape = tuple[int, ...]


class Factors(NamedTuple):
    """Scalar conditional laws, and the values that follow them, in a layout of their own."""

    law: Part
    values: Array
    """Of shape ``(1 or draws, *cells.shape)``."""
    cells: Array
    """The flat position in the data that each value stands for; −1 where a gap leaves none."""


class JointLaw(ABC):
    """A law over data of one shape, at a batch of draws.

    Parameters and values have an axis of draws in front, which may have length 1. A value that is
    NaN at every draw is a gap. An invalid draw gives NaN for that draw alone.
    """

    shape: Shape
    time_axis: int | None = None
    """The data's axis along which it is a series, counted from the end."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, size: Shape) -> Array: ...

    @abstractmethod
    def conditionals(self, y: Array) -> Factors:
        """Each cell given the rest of its vector and, in a series, the past."""

    @abstractmethod
    def independent(self, y: Array) -> Factors:
        """Factors whose quantile residuals are independent of each other."""

    @abstractmethod
    def _log_density(self, y: Array) -> Array: ...

    def log_density(self, y: Array) -> Array:
        """That of each joint observation. ``y`` may have one more axis in front."""
        if y.ndim > len(self.shape) + 1:
            return np.stack([self.log_density(values) for values in y])
        return self._log_density(np.broadcast_to(y, (len(y), *self.shape)))

    def tails(self, y: Array) -> Tails:
        """Each cell's tails under its conditional law, in the data's shape."""
        return self._scattered(self.conditionals(y))

    def cdf(self, y: Array) -> Array:
        below, tie, _ = self.tails(y)
        return below + tie

    def moments(self) -> tuple[Array, Array]:
        raise NotImplementedError("Only the conditionals of a factored law have moments.")

    def location(self) -> Array:
        raise NotImplementedError("Only the conditionals of a factored law have a location.")

    def _scattered(self, *pieces: Factors) -> Tails:
        found = [np.broadcast_arrays(*law.tails(values), values)[:3] for law, values, _ in pieces]
        draws = max(len(sides[0]) for sides in found)
        whole = np.full((3, draws, math.prod(self.shape)), np.nan)
        for sides, (_, _, cells) in zip(found, pieces, strict=True):
            whole[..., cells[cells >= 0]] = np.array(sides)[:, :, cells >= 0]
        return Tails(*whole.reshape(3, draws, *self.shape))


def gaps_of(y: Array) -> Array:
    return np.asarray(np.isnan(y).all(axis=0))


def cells_of(y: Array) -> Array:
    """Each cell's flat position, and −1 at a gap."""
    return np.where(gaps_of(y), -1, np.arange(y[0].size).reshape(y.shape[1:]))


def row_sums(values: Array) -> Array:
    return values.sum(axis=-1, keepdims=True)
