"""An axis: its range and its ticks, the same on every backend."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

LOG_FLOOR = 1e-300
MARGIN = 0.05
LOG_TICKS = 4


@dataclass(frozen=True)
class Axis:
    """``limits`` fixes either end (None follows the marks); ``ticks`` maps positions to labels."""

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
