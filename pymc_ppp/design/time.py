"""When each value was observed, and which series it belongs to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pymc_ppp.core.tails import Array
from pymc_ppp.design.span import group_sums

DATE_KINDS = ("datetime64", "datetime", "date", "period")


@dataclass(frozen=True)
class Time:
    """Codes that rise with time, with −1 for a missing one, and each code's own label."""

    codes: Array
    labels: pd.Index
    units: Array | None = None
    """Each value's unit, in a panel. Each unit is a series of its own."""

    @classmethod
    def of(cls, column: Array, units: Array | None = None) -> "Time":
        codes, found = pd.factorize(column, sort=True)
        labels = pd.Index(found).infer_objects()
        if isinstance(labels, pd.PeriodIndex):
            labels = labels.to_timestamp()
        elif labels.inferred_type in DATE_KINDS:  # seasons go by the local clock
            labels = pd.DatetimeIndex(labels).tz_localize(None)
        return cls(codes, labels, units)

    def take(self, index: Array) -> "Time":
        units = None if self.units is None else self.units[index]
        return Time(self.codes[index], self.labels, units)

    @property
    def dates(self) -> pd.DatetimeIndex | None:
        return self.labels if isinstance(self.labels, pd.DatetimeIndex) else None

    @cached_property
    def elapsed(self) -> Array:
        """Each code's distance from the first: in days, in its own units, or else in steps."""
        if self.labels.dtype.kind in "mM":
            return ((self.labels - self.labels[0]) / pd.Timedelta(days=1)).to_numpy(float)
        if self.labels.dtype.kind in "iuf" and np.isfinite(self.labels).all():
            return (self.labels - self.labels[0]).to_numpy(float)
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
