"""The shape of the residuals' distribution, whatever its location and scale."""

from dataclasses import dataclass
from functools import lru_cache, partial
from typing import ClassVar

import numpy as np
from scipy import special

from pymc_ppp.checks.check import Check, Finding, Pivot, amount
from pymc_ppp.checks.patches import Histogram, Patch, Reshape
from pymc_ppp.checks.pivots import RARE
from pymc_ppp.checks.shape_table import KURTOSIS, NEYMAN, SKEW, TABLE_SIZE, shape_of, shape_tails
from pymc_ppp.core.tails import TINY, Array
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.results.evidence import Quantiles

DITHERED_FROM = 2000  # values; with so many, a recording step can beat against the histogram's
DITHER = 0.06


@dataclass(frozen=True, eq=False)
class _Shape(Check):
    topic = "shape"
    which: ClassVar[int]
    of_reals: ClassVar[float]
    of_counts: ClassVar[float]

    @property
    def share(self) -> float:
        source = self.source
        if source.counted:  # with no covariates, the data's own statistics are these
            plain = not source.design.covariates and self.which != NEYMAN
            return 0 if plain or source.kind != "continuous" else 1
        return {"continuous": self.of_reals, "binary": 0}.get(source.kind, self.of_counts)

    @property
    def resolution(self) -> float:
        return 1 / TABLE_SIZE

    def score(self, residuals: Residuals) -> Pivot:
        value = self._value(residuals)
        return Pivot(value, partial(shape_tails, self.which, value, self.source.size))

    def _value(self, residuals: Residuals) -> Array:
        def shapes() -> Array:
            return shape_of(
                residuals.errors if self.source.counted else _restandardised(residuals.z)
            )

        return residuals.shared("shapes", shapes)[self.which]

    def _finding(self, residuals: Residuals, fault: str, cure: str, patch: Patch) -> Finding:
        if self.source.kind != "continuous":
            cure = self.cure("count shape", "try a likelihood with more dispersion, or a mixture")
        return Finding(fault, cure, Quantiles.of(self.source.noun, residuals.errors[0]), patch)


def _restandardised(z: Array) -> Array:
    """z, with a mean or a variance that a right model all but never gives pulled back."""
    size, mean = z.shape[1], z.mean(axis=1, keepdims=True)
    centred, reach = z - mean, -special.ndtri(RARE) / np.sqrt(size)
    squares = np.vecdot(centred, centred).clip(min=TINY)[:, None]
    centred *= np.sqrt(squares.clip(*special.chdtri(size - 1, [1 - RARE, RARE])) / squares)
    centred += mean.clip(-reach, reach)
    if size < DITHERED_FROM:
        return centred
    return np.sqrt(1 - DITHER**2) * centred + DITHER * _noise(size)


@lru_cache(maxsize=1)
def _noise(size: int) -> Array:
    """Seeded by the size, as the table is."""
    return np.random.default_rng([size, 1]).standard_normal(size)


@dataclass(frozen=True, eq=False)
class Skew(_Shape):
    name, which, of_reals, of_counts = "residual_skew", SKEW, 1.0, 0.15

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        side = "right" if too_large else "left"
        centred = residuals.errors - residuals.errors.mean(axis=1, keepdims=True)
        size = np.mean((centred**3).mean(axis=1) / centred.std(axis=1).clip(min=1e-100) ** 3)
        fault = f"the {self.source.noun}s are more {side}-skewed than the model's, "
        fault += f"and their residuals have a skewness of {size:.2g}"
        cure = "try a log transform, or a skew-normal likelihood"
        cure = self.cure(f"{side} skew", cure if too_large else "try a skew-normal likelihood")
        return self._finding(residuals, fault, cure, Reshape(skew=True))


@dataclass(frozen=True, eq=False)
class Kurtosis(_Shape):
    name, which, of_reals, of_counts, fewest = "residual_kurtosis", KURTOSIS, 1.1, 0.15, 4

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        z = residuals.errors[0]
        low, middle, high = np.quantile(z, [0.159, 0.5, 0.841])
        beyond = np.abs(z - middle) > (1.5 * (high - low) if too_large else 0.9 * (high - low))
        expected, reach = (0.0027, 3) if too_large else (0.0719, 1.8)
        reference = "a Normal law has" if self.source.counted else "it expects"
        fault = (
            f"the tails are {'heavier' if too_large else 'lighter'} than the model's, with "
            f"{beyond.sum():,} {self.source.noun}s beyond {reach} sd where {reference} "
            f"{amount(expected * len(z))}"
        )
        if too_large:
            cure = self.cure("heavy tails", "try a Student-t likelihood")
        else:
            cure = self.cure(
                "light tails", "look for a missing grouping, or for bounds on the data"
            )
        return self._finding(residuals, fault, cure, Reshape(tails=True))


@dataclass(frozen=True, eq=False)
class Modes(_Shape):
    """Neyman's smooth test: several modes, piles of equal values, or a coarse scale."""

    name, which, of_reals, of_counts, fewest = "residual_shape", NEYMAN, 0.3, 0.1, 20
    omnibus = True

    @property
    def upper(self) -> float:
        return 1.0

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        source = self.source
        values, counts = np.unique(source.observed.values, return_counts=True)
        fault = f"the {source.noun}s cluster, and leave gaps, where the model's do not"
        cure = self.cure("clusters", "look for a missing grouping, or try a mixture")
        if source.kind == "continuous" and counts.max() > max(5, 0.05 * source.size):
            fault = f"{counts.max():,} of the {source.noun}s equal {values[counts.argmax()]:.6g}"
            fault += f", and {len(values):,} are distinct, under a continuous likelihood"
            cure = self.cure("piles", "try a discrete, censored or hurdle likelihood")
        return self._finding(residuals, fault, cure, Histogram())
