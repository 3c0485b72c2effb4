"""An axis: its range and its ticks, the same on every backend."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pymc_ppp.plots.render.text import label_text, shorten

LABEL_LETTERS = 44  # that fit side by side under a panel
LOG_FLOOR = 1e-300
MARGIN = 0.05
LOG_TICKS = 4


@dataclass(frozen=True)
class Axis:
    """``limits`` fixes an end (None follows the visuals); ``ticks`` maps positions to labels."""

    label: str = ""
    log: bool = False
    limits: tuple[float | None, float | None] = (None, None)
    ticks: dict[float, str] | None = None
    reverse: bool = False

    def place(self, values: ArrayLike) -> np.ndarray:
        """Values as they are drawn: infinite ones left out, and a log axis's zeros at its floor."""
        placed = np.atleast_1d(np.asarray(values, dtype=float))
        placed = np.where(np.isfinite(placed), placed, np.nan)
        return np.maximum(placed, LOG_FLOOR) if self.log else placed

    def span(self, extent: np.ndarray) -> tuple[float, float]:
        """The ends of the axis, given the least and the greatest value drawn on it."""
        fixed = np.array(self.limits, dtype=float)
        ends = np.where(np.isnan(fixed), np.nan_to_num(extent, nan=1.0), fixed)
        low, high = np.log10(ends) if self.log else ends
        margin = MARGIN * (high - low) if high > low else max(abs(low) * MARGIN, 0.5)
        padded = np.array([low - margin, high + margin])
        if self.log:
            padded = 10.0 ** padded.clip(-307, 307)
        start, stop = np.where(np.isnan(fixed), padded, fixed).tolist()
        return (stop, start) if self.reverse else (start, stop)

    def share(self, values: ArrayLike, span: tuple[float, float]) -> np.ndarray:
        """How far along the axis each value lies, from 0 to 1."""
        at = np.append(span, self.place(values))
        at = np.log10(at) if self.log else at
        return (at[2:] - at[0]) / (at[1] - at[0])

    def at_share(self, share: float, span: tuple[float, float]) -> float:
        start, stop = span
        return start ** (1 - share) * stop**share if self.log else start + share * (stop - start)

    def labelled_ticks(self, span: tuple[float, float]) -> dict[float, str] | None:
        """The ticks, or None to leave them to the backend."""
        if self.ticks is not None or not self.log:
            return self.ticks
        low, high = sorted(span)
        first, last = int(np.floor(np.log10(low))), int(np.floor(np.log10(high)))
        stride = max(1, -(-(last - first) // LOG_TICKS))
        decades = np.log10(high) - np.log10(low)
        digits = (1,) if decades > 2.2 else (1, 2, 5) if decades > 0.8 else range(1, 10)
        powers = [power for power in range(first, last + 1) if power % stride == 0]
        ticks = [float(f"{digit}e{power}") for power in powers for digit in digits]
        return {tick: f"{tick:g}" for tick in ticks if low <= tick <= high}


def rows_axis(labels: Iterable[str]) -> Axis:
    """A line for each label, from the top down."""
    ticks = {float(row): label for row, label in enumerate(labels)}
    return Axis(limits=(-0.7, len(ticks) - 0.3), ticks=ticks, reverse=True)


def axis_of(label: str, values: np.ndarray) -> tuple[np.ndarray, Axis]:
    """Where the values lie along an axis (NaN if missing), and that axis."""
    index = pd.Index(values).infer_objects()
    if index.dtype.kind in "iuf":
        return index.to_numpy(float), Axis(label)
    if isinstance(index, pd.DatetimeIndex) and index.notna().any():
        days = ((index - index.min()) / pd.Timedelta(days=1)).to_numpy(float)
        span = np.nanmax(days)
        at = np.unique(np.round(span * np.array([0.1, 0.5, 0.9]), 0 if span > 3 else 9))
        form = "%Y-%m-%d" if span > 3 else "%b %d %H:%M" if span > 0.01 else "%H:%M:%S"
        ticks = {day: (index.min() + pd.Timedelta(days=day)).strftime(form) for day in at}
        return days, Axis(label, ticks=ticks)
    codes, labels = pd.factorize(index)
    longest = min(max((len(label_text(text)) for text in labels[:1000]), default=1), 10)
    shown = range(0, len(labels), max(1, -(-len(labels) * (longest + 2) // LABEL_LETTERS)))
    ticks = {float(i): shorten(label_text(labels[i]), longest) for i in shown}
    margin = max(0.5, 0.05 * len(labels))
    limits = (-margin, len(labels) - 1 + margin)
    return np.where(codes < 0, np.nan, codes), Axis(label, limits=limits, ticks=ticks)
