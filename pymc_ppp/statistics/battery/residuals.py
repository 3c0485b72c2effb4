"""Quantile residuals at a batch of draws. Given θ, they are independent standard Normals."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, TypeVar

import numpy as np
from scipy import special

from pymc_ppp.core.tails import TINY, Array
from pymc_ppp.statistics.battery.bins import Bins, bins_of
from pymc_ppp.statistics.battery.design import Design

T = TypeVar("T")


def _shared(compute: Callable[["Residuals"], T]) -> Callable[["Residuals"], T]:
    """Compute for all the values once, however many checks and strata ask; then cut."""

    @wraps(compute)
    def cut(self: "Residuals") -> Any:
        if compute.__name__ not in self.cache:
            self.cache[compute.__name__] = compute(replace(self, index=None))
        whole = self.cache[compute.__name__]
        if self.index is None:
            return whole
        if isinstance(whole, Bins):
            return Bins(*(array[..., self.index] for array in whole))
        return whole[:, self.index]

    return cut


@dataclass(frozen=True)
class Residuals:
    """Arrays are (draws, values); with ``index``, the values of one stratum."""

    law: Any
    y: Array
    rng: np.random.Generator
    design: Design
    normal: bool = False
    binned: bool = False
    support_size: int | None = None
    index: Array | None = None
    cache: dict[str, Any] = field(default_factory=dict)

    @_shared
    def z(self) -> Array:
        """Φ⁻¹ of the distribution function, drawn afresh from within an atom."""
        if self.normal:
            mean, variance = self.law.moments()
            return (self.y - mean) / np.sqrt(variance)
        below, tie, above = self.law.tails(self.y)
        if tie.ndim:
            share = self.rng.random(np.broadcast_shapes(tie.shape, self.y.shape))
            below, above = below + share * tie, above + (1 - share) * tie
        return np.copysign(special.ndtri(np.maximum(np.minimum(below, above), TINY)), below - above)

    @_shared
    def sizes(self) -> Array:
        """|z| made standard Normal again."""
        beyond = special.erfc(np.abs(self.z()) * np.sqrt(0.5))
        return -special.ndtri(beyond.clip(TINY, 1 - 1e-16))

    @_shared
    def fitted(self) -> Array:
        """Normal scores of the fitted values, which are the same under every link."""
        location = self.law.location()
        return normal_scores(np.broadcast_to(location, (len(location), self.y.shape[1])))

    @_shared
    def bins(self) -> Bins:
        return bins_of(self.law, self.y, self.support_size)

    @_shared
    def sensitivity(self) -> Array:
        """How far each standardised value moves with the linear predictor, under the usual link."""
        mean, variance = self.law.moments()
        moves = np.sqrt(variance) if self.support_size else mean / np.sqrt(variance).clip(min=TINY)
        return np.broadcast_to(moves, (len(moves), self.y.shape[1]))

    @_shared
    def tightness(self) -> Array:
        """The mean over the variance, at most 1."""
        ratio = np.fmin(np.divide(*self.law.moments()), 1)
        return np.broadcast_to(ratio, (len(ratio), self.y.shape[1]))


def normal_scores(values: Array) -> Array:
    """Equal values get equal scores: breaking ties by position could let the response in."""
    size = values.shape[1]
    order = np.argsort(values, axis=1)
    rises = np.diff(np.take_along_axis(values, order, axis=1), axis=1, prepend=-np.inf) > 0
    table = special.ndtri((np.arange(size) + 0.5) / size)
    ranked = np.broadcast_to(table, values.shape)
    if not rises.all():
        rises[:, 0] = True
        runs = np.cumsum(rises) - 1
        ranked = (np.bincount(runs, ranked.ravel()) / np.bincount(runs))[runs].reshape(values.shape)
    scores = np.empty(values.shape)
    np.put_along_axis(scores, order, ranked, axis=1)
    return scores
