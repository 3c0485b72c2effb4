"""How a statistic stretches the sample space, by finite differences in random directions.

For isotropic directions V, E|det(dT·V)| is a constant times √det(dT dT′), so a statistic with l
components needs l differences a data set, however many values that has.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pymc_ppp.core.tails import Array

STEPS = 10.0 ** np.array([-7, -5, -9, -4, -3, -11, -13])  # in spreads of a data set, as tried
BATCH_VALUES = 2**19
AGREEMENT = 0.05  # between slopes at two steps, where the statistic is differentiable


def in_batches(function: Callable[..., Array], *arrays: Array) -> Array:
    """A function of data sets, on so few at a time that its temporaries stay small."""
    step = max(BATCH_VALUES // arrays[0].shape[1], 1)
    if len(arrays[0]) <= step:
        return function(*arrays)
    starts = range(0, len(arrays[0]), step)
    return np.concatenate([function(*(array[i : i + step] for array in arrays)) for i in starts])


@dataclass(frozen=True)
class Prober:
    """``statistic`` maps (data sets, values) to (data sets, components)."""

    statistic: Callable[[Array], Array]
    tangent: Callable[[Array, Array], Array]
    """From data sets and vectors at them, the parts of those that stay in the null's space."""
    trial: Array
    step: float = STEPS[0]
    directions: Array | None = None  # common to all data sets; by default each has its own

    def jacobian(self, data: Array, values: Array, rng: np.random.Generator) -> Array:
        """dT·V, as (data sets, components, directions)."""
        fixed = self.directions
        slopes = [
            self.slope(data, values, _directions(rng, data.shape) if fixed is None else fixed[i])
            for i in range(values.shape[1])
        ]
        return np.stack(slopes, axis=-1)

    def slope(self, data: Array, values: Array, direction: Array) -> Array:
        """The derivative of each component along ``direction``."""
        # Staying among the simulated values keeps a logarithm, say, inside its domain.
        low, high = self._range
        ends = np.fmin(low, np.fmin.reduce(data, None)), np.fmax(high, np.fmax.reduce(data, None))
        directions = np.broadcast_to(direction, data.shape)
        return in_batches(partial(self._slope, ends), data, values, directions)

    def _slope(
        self, ends: tuple[float, float], data: Array, values: Array, direction: Array
    ) -> Array:
        spread = np.ptp(data, axis=1, keepdims=True)
        if not spread.all():
            spread[spread == 0] = np.ptp(np.nanquantile(self.trial, [0.05, 0.95])) or 1.0
        step = self.step * spread
        moved = step * self.tangent(data, direction)
        moved += data
        return (self.statistic(moved.clip(*ends, out=moved)) - values) / step

    @cached_property
    def _range(self) -> tuple[float, float]:
        return self.trial.min(), self.trial.max()

    def tuned(self, values: Array, rng: np.random.Generator) -> tuple["Prober", Array, Array]:
        """With the step that suits the trial, and each component's smooth and flat shares of it."""
        direction, tried = _directions(rng, self.trial.shape), []
        for step in STEPS:
            fine, coarse = (
                replace(self, step=length).slope(self.trial, values, direction)
                for length in (step, 8 * step)
            )
            error = np.fmin(np.abs(fine - coarse) / (np.abs(fine) + np.abs(coarse)), 1)
            tried.append((error.mean(), step, (error < AGREEMENT).mean(0), (fine == 0).mean(0)))
            if np.quantile(error, 0.95) < 1e-3:
                break
        _, step, smooth, flat = min(tried, key=lambda outcome: outcome[0])
        if (smooth < 0.01).all():  # a step function: only a short step misses its jumps
            flat = tried[2][3]
        return replace(self, step=step), smooth, flat

    def aligned(self, values: Array, rng: np.random.Generator) -> "Prober":
        """With common directions, if T depends on the same linear functions of every data set.

        They then give the volume with no noise, so that an affine statistic is not corrected.
        """
        shape = (values.shape[1], self.trial.shape[1])
        first, second = (replace(self, directions=_directions(rng, shape)) for _ in range(2))
        a, b = (
            np.linalg.det(prober.jacobian(self.trial, values, rng)) for prober in (first, second)
        )
        same = np.abs(a / b / np.nanmedian(a / b) - 1) < 0.01
        return first if same.mean() > 0.99 else self


def _directions(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    normal = rng.standard_normal(shape)
    normal /= np.sqrt(np.vecdot(normal, normal))[:, None]
    return normal


def stretches(jacobian: Array) -> tuple[Array, Array]:
    """The lengths of the rows of each J, and √det(J J′) over the product of those."""
    speeds = np.sqrt(np.vecdot(jacobian, jacobian))
    if jacobian.shape[1] == 1:
        return speeds, np.ones(len(speeds))
    unit = jacobian / speeds[..., None]
    return speeds, np.sqrt(np.abs(np.linalg.det(unit @ unit.mT)))
