"""Few visuals for many values: binning and thinning, for display only."""

import numpy as np
from numpy.typing import ArrayLike

MOST_BINS = 30
MOST_BARS = 60
MOST_POINTS = 2000
GRID = (70, 50)
GOLDEN = (np.sqrt(5) - 1) / 2  # steps of this, unlike a stride, cannot lock on to a period


def histogram(values: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Edges, and each bin's share of the finite values, for ``Panel.bars``.

    Values that repeat a few levels get a bar on each level, with gaps between.
    """
    values = np.asarray(values, dtype=float).ravel()
    values = values[np.isfinite(values)]
    if not values.size:
        return np.array([np.nan, np.nan]), np.array([0.0])
    levels, counts = _levels(values)
    step = np.diff(levels).min() if len(levels) > 1 else max(abs(levels[0]) * 0.01, 0.1)
    steps = (levels[-1] - levels[0]) / step
    on_lattice = np.allclose((levels - levels[0]) / step, np.rint((levels - levels[0]) / step), 0)
    if len(levels) == 1 or (steps < MOST_BARS and (on_lattice or 2 * len(levels) <= values.size)):
        edges = np.column_stack([levels - 0.4 * step, levels + 0.4 * step]).ravel()
        return edges, np.column_stack([counts, 0 * counts]).ravel()[:-1] / values.size
    bins = int(np.clip(np.sqrt(values.size), 6, MOST_BINS))
    edges = np.linspace(levels[0], levels[-1], bins + 1)
    if on_lattice:  # bins that held unequal numbers of levels would show false spikes
        width = np.ceil((steps + 1) / bins)
        edges = levels[0] + step * (width * np.arange(np.ceil((steps + 1) / width) + 1) - 0.5)
    return edges, np.histogram(values, edges)[0] / values.size


def _levels(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values and their counts, taking those that differ by rounding as one."""
    ordered = np.sort(values)
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > 1e-13 * np.abs(ordered).max())
    return ordered[starts], np.diff(starts, append=len(ordered))


def by_weight(weights: ArrayLike) -> np.ndarray:
    """Indices of draws, each repeated in proportion to its weight, to be shown as equals."""
    weights = np.nan_to_num(np.asarray(weights, dtype=float).ravel())
    if np.ptp(weights) == 0:
        return np.arange(len(weights))
    shares = np.cumsum(weights) / weights.sum()
    return np.searchsorted(shares, (np.arange(MOST_POINTS) + 0.5) / MOST_POINTS)


def bulk(values: np.ndarray) -> np.ndarray:
    """Which values to show: the finite ones, less a few so far out as to flatten the rest."""
    finite = np.isfinite(values)
    if not finite.any():
        return finite
    low, high = np.quantile(values[finite], [0.02, 0.98])
    reach = 2 * (high - low) or np.inf
    return finite & (values >= low - reach) & (values <= high + reach)


def thin(x: ArrayLike, y: ArrayLike, most: int = MOST_POINTS) -> np.ndarray:
    """Indices of the finite points to draw, in order.

    Past ``most``, they are an even sample and a point from each cell of a grid that holds any, so
    that both the dense parts and the lone points show. Pass the logarithms for a log axis.
    """
    points = np.column_stack([x, y]).astype(float)
    finite = np.flatnonzero(np.isfinite(points).all(axis=1))
    if len(finite) <= most:
        return finite
    points = points[finite]
    spread = np.ptp(points, axis=0)
    cells = ((points - points.min(axis=0)) / np.where(spread > 0, spread, 1) * GRID).astype(int)
    lone = np.unique(cells @ [GRID[1] + 1, 1], return_index=True)[1]
    even = (np.arange(most) * GOLDEN % 1 * len(finite)).astype(int)
    return finite[np.unique(np.concatenate([lone, even, points.argmin(0), points.argmax(0)]))]


def ecdf(values: ArrayLike, most: int = 400) -> tuple[np.ndarray, np.ndarray]:
    """The corners of a sample's distribution function, for ``Panel.line``.

    Past ``most`` distinct values, only some are kept: those nearest evenly spaced ranks and evenly
    spaced log ranks, so that the lower tail keeps its detail.
    """
    values = np.asarray(values, dtype=float).ravel()
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    ranks = np.cumsum(counts)
    kept = np.arange(len(levels))
    if len(levels) > most:
        wanted = [spaced(1, ranks[-1], most // 2) for spaced in (np.linspace, np.geomspace)]
        kept = np.unique(np.searchsorted(ranks, np.rint(np.concatenate(wanted))))
    corners = np.column_stack([ranks - counts, ranks])[kept].ravel()
    return np.repeat(levels[kept], 2), corners / max(int(counts.sum()), 1)
