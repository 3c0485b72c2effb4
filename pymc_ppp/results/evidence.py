"""What a failed check shows, as data. A plot goes by its type."""

import json
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
import xarray as xr
from scipy import special

from pymc_ppp.core.tails import Array

MOST_POINTS = 2000
MOST_MEANS = 24
BAND_LEVEL = 0.05  # the chance, under the model, that any part of a panel strays from its band


class Evidence:
    """Base of frozen dataclasses whose fields are vectors or plain JSON data."""

    kinds: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        Evidence.kinds[cls.__name__] = cls

    def to_dataset(self) -> xr.Dataset:
        values = {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
        arrays = {k: (f"{k}_", v) for k, v in values.items() if isinstance(v, np.ndarray)}
        plain = json.dumps({k: v for k, v in values.items() if k not in arrays})
        return xr.Dataset(arrays, attrs={"evidence": type(self).__name__, "fields": plain})

    @staticmethod
    def from_dataset(stored: xr.Dataset) -> "Evidence":
        arrays = {str(name): array.values for name, array in stored.items()}
        plain = json.loads(stored.attrs["fields"])
        return Evidence.kinds[stored.attrs["evidence"]](**arrays, **plain)


@dataclass(frozen=True, eq=False)
class Scatter(Evidence):
    """Residuals against numbers or dates: some of the points, and local means of them all."""

    along: str
    what: str
    x: Array
    y: Array
    centres: Array
    means: Array
    errors: Array  # of the means, under the model
    expected: float
    marked: str = ""
    """The label of the last point, if that is the one at fault."""

    @classmethod
    def of(
        cls,
        along: str,
        x: Array,
        z: Array,
        *,
        sizes: bool = False,
        marked: tuple[int, str] | None = None,
        what: str = "quantile residual",
    ) -> "Scatter":
        """With ``sizes``, the absolute residuals. ``marked`` is one value's index and label."""
        y = np.abs(z) if sizes else z
        known = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
        order = known[np.argsort(x[known], kind="stable")]
        starts = _bin_starts(x[order])
        counts = np.diff(starts, append=len(order))
        shown = np.append(order[_shown(y[order])], marked[:1] if marked else []).astype(int)
        return cls(
            along,
            "absolute residual" if sizes else what,
            x[shown],
            y[shown],
            x[order][starts + counts // 2],
            np.add.reduceat(y[order], starts) / counts,
            np.sqrt((1 - 2 / np.pi if sizes else 1) / counts),
            float(np.sqrt(2 / np.pi)) if sizes else 0.0,
            marked[1] if marked else "",
        )


@dataclass(frozen=True, eq=False)
class GroupScores(Evidence):
    """A z-score for each group, of ``what``: its "mean", its "spread", its "slope of x"."""

    grouping: str
    what: str
    labels: Array
    scores: Array


@dataclass(frozen=True, eq=False)
class Frequencies(Evidence):
    """How often each value was observed, beside the model's 95% range."""

    labels: Array
    observed: Array
    low: Array
    high: Array


@dataclass(frozen=True, eq=False)
class Quantiles(Evidence):
    """Some of ``size`` sorted residuals, with their ranks from 0."""

    noun: str
    size: int
    ranks: Array
    z: Array
    marked: str = ""
    """The label of the one at fault, if any, whose residual is ``marked_z``."""
    marked_z: float = 0.0

    @classmethod
    def of(cls, noun: str, z: Array, marked: tuple[int, str] | None = None) -> "Quantiles":
        """``marked`` is one value's index and label."""
        ordered = np.sort(z[np.isfinite(z)])
        ranks = _shown(ordered)
        fault = (marked[1], float(z[marked[0]])) if marked else ()
        return cls(noun, len(ordered), ranks, ordered[ranks], *fault)

    def expected(self) -> Array:
        return special.ndtri((self.ranks + 0.5) / self.size)

    def band(self) -> tuple[Array, Array]:
        """Ranges of equal chance for these order statistics, which hold all of them at once.

        They move together so much that they count as about 1 + log² n independent ones.
        """
        tail = BAND_LEVEL / (1 + np.log(self.size) ** 2) / 2
        shapes = self.ranks + 1, self.size - self.ranks
        low, high = (special.ndtri(special.betaincinv(*shapes, end)) for end in (tail, 1 - tail))
        return low, high


@dataclass(frozen=True, eq=False)
class Map(Evidence):
    """A z-score at each of some places."""

    x: Array
    y: Array
    scores: Array


def band_reach(count: int) -> float:
    """How far from 0 a band must reach to hold all of so many independent z-scores."""
    return float(-special.ndtri(-np.expm1(np.log1p(-BAND_LEVEL) / count) / 2))


def _bin_starts(ordered: Array) -> Array:
    """Of bins of about equal counts that never split a value; few values get one each."""
    count = int(np.clip(np.sqrt(len(ordered)) / 1.5, 2, MOST_MEANS))
    starts = np.unique(ordered, return_index=True)[1]
    if len(starts) <= count:
        return starts
    wanted = np.arange(count) * len(ordered) // count
    starts = starts[np.unique(np.searchsorted(starts, wanted).clip(max=len(starts) - 1))]
    return starts[(starts == 0) | (3 * count * np.diff(starts, append=len(ordered)) > len(ordered))]


def _shown(values: Array) -> Array:
    """The positions of an even sample of the values, and of the outermost."""
    if len(values) <= MOST_POINTS:
        return np.arange(len(values))
    order, ends = np.argsort(values), MOST_POINTS // 20
    even = np.linspace(0, len(values) - 1, MOST_POINTS - 2 * ends).astype(int)
    return np.unique([*even, *order[:ends], *order[-ends:]])
