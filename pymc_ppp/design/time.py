"""When each value was observed, and which series it belongs to."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from pymc_ppp.core.tails import Array
from pymc_ppp.design.dates import DATE_KINDS, clock_and_instants
from pymc_ppp.design.span import group_sums

__all__ = ["DATE_KINDS", "Time", "distances"]


def distances(values: Array) -> Array:
    """How far each number lies above the least; or each time, in days."""
    if values.dtype.kind == "f":
        return values.astype(float) - float(values.min())
    # Unsigned differences wrap around to the exact distance, where signed ones would overflow.
    whole = (values.view(np.int64) if values.dtype.kind in "mM" else values).astype(np.uint64)
    ticks = (whole - whole[values.argmin()]).astype(float)
    if values.dtype.kind not in "mM":
        return ticks
    tick = np.array(1, values.dtype.str.replace("M8", "m8"))
    return ticks / (np.timedelta64(1, "D") / tick)


@dataclass(frozen=True)
class Time:
    """Codes that rise with time, with −1 for a missing one, and each code's own label."""

    codes: Array
    labels: pd.Index
    units: Array | None = None
    """Each value's unit, in a panel. Each unit is a series of its own."""
    instants: pd.Index | None = None
    """The labels in UTC, where the local clock was put back between two of them."""

    @classmethod
    def of(cls, column: Array | pd.Index, units: Array | None = None) -> "Time":
        """From values that sort into the order of time."""
        codes, found = pd.factorize(column, sort=True)
        labels = pd.Index(found).infer_objects()
        if not len(labels) or labels.inferred_type not in DATE_KINDS:
            return cls(codes, labels, units)
        clock, instants = clock_and_instants(labels)
        rises = clock.is_monotonic_increasing and clock.is_unique
        return cls(codes, clock, units, None if rises else instants)

    def take(self, index: Array) -> "Time":
        units = None if self.units is None else self.units[index]
        return replace(self, codes=self.codes[index], units=units)

    @property
    def dates(self) -> pd.DatetimeIndex | None:
        return self.labels if isinstance(self.labels, pd.DatetimeIndex) else None

    @cached_property
    def elapsed(self) -> Array:
        """Each code's distance from the first: in days, in its own units, or else in steps."""
        values = np.asarray(self.labels if self.instants is None else self.instants)
        if values.dtype.kind in "mMiuf" and np.isfinite(values).all():
            return distances(values)
        return np.arange(len(self.labels), dtype=float)

    @property
    def column(self) -> Array:
        """Each value's elapsed time, with NaN where it is missing."""
        return np.where(self.codes < 0, np.nan, self.elapsed[self.codes])

    @cached_property
    def steps(self) -> tuple[Array, Array]:
        """Each value's step along the units' series, laid end to end; and each step's unit.

        Values with no time share a last step, which is in no series.
        """
        units = 0 if self.units is None else self.units + 1
        keys = units * len(self.labels) + self.codes
        found, inverse = np.unique(keys[self.codes >= 0], return_inverse=True)
        steps = np.full(len(keys), len(found))
        steps[self.codes >= 0] = inverse
        return steps, found // len(self.labels)

    def series(self, z: Array) -> Array:
        """(draws, steps), again standard Normal. A step pools its values, so they need no order."""
        steps, units = self.steps
        sizes = np.bincount(steps, minlength=len(units) + 1)
        return group_sums(z, steps, len(sizes))[:, :-1] / np.sqrt(sizes[:-1])
