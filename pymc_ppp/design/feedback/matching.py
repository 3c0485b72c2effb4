"""Whether a column holds its own unit's responses, which shows a lag in rows of any order."""

from collections.abc import Iterator

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.fit.leaks import ROUNDED, scales

# On this scale of z-scores, a column may be a lag from the first, and is one from the second.
POSSIBLE, CERTAIN = 3.0, 4.0

MOST_LEVELS = 50  # a response with more distinct values is matched as a continuous one
UNMATCHED = 0.3  # gaps leave a lag with at most this share of the mismatches that chance would
# The units' first values are no responses, so a threshold is sought around its share of the rows.
NUDGES = np.linspace(-0.25, 0.25, 21)
LONGEST_UNIT = 32  # in longer units, some value matches by chance
SAMPLED_ROWS = 600
ANCHORS = 64  # pairs of values; a line through two of them is tried as the change of units
PROBES = 40  # rows by which the best of those lines is chosen


@np.errstate(all="ignore")
def lag_score(x: Array, y: Array, units: Array) -> float:
    """How much more often x holds the responses of its unit's other rows than chance allows."""
    known = np.isfinite(x) & np.isfinite(y)
    x, y, units = x[known], y[known], np.unique(units[known], return_inverse=True)[1]
    scores = [_score_of_levels(a, b, units) for a, b in _codings(x, y)]
    if max(scores, default=0) or len(np.unique(y)) <= min(MOST_LEVELS, len(y) / 4):
        return max(scores, default=0)
    rows = _table(y, units)
    if len(rows) < 2:
        return 0.0
    tables = (np.where(rows < 0, np.nan, np.array(pair)[:, rows]) for pair in scales(x, y))
    return max(_score_of_reals(*np.where(np.isfinite(table), table, np.nan)) for table in tables)


def _codings(x: Array, y: Array) -> Iterator[Array]:
    """Both as a few whole numbers that are equal where x stands for y: by value, rank or class."""
    ranks = np.unique(y, return_inverse=True)[1]
    # Counts may have a long tail of rare values, which then share the last code.
    is_coarse = np.median(ranks) < min(MOST_LEVELS, len(y) / 8)
    if is_coarse:
        yield np.unique([x, y], return_inverse=True)[1].reshape(2, -1).clip(max=MOST_LEVELS)
    for sign in (1, -1):
        codes = np.unique(sign * x, return_inverse=True)[1]
        if is_coarse and np.median(codes) < MOST_LEVELS:
            yield np.array([codes, ranks]).clip(max=MOST_LEVELS)
        if is_coarse and codes.max() > ranks.max():  # the units' first values may be of any kind
            yield np.array([_common_ranks(codes), _common_ranks(ranks)])
        if codes.max() < min(int(ranks.max()), MOST_LEVELS):  # x may be the last response's class
            shares = np.cumsum(np.bincount(codes))[:-1] / len(x)
            for nudge in NUDGES if len(shares) == 1 else (0,):
                cuts = np.quantile(ranks, (shares + nudge).clip(0, 1), method="lower")
                yield np.array([codes, np.searchsorted(cuts, ranks)])


def _common_ranks(codes: Array) -> Array:
    """Each code's rank among the common ones. All the rare ones share one more."""
    is_common = np.bincount(codes) > len(codes) / MOST_LEVELS
    return np.where(is_common, np.cumsum(is_common) - 1, MOST_LEVELS)[codes]


def _score_of_levels(x: Array, y: Array, units: Array) -> float:
    """A lag has the values of its unit's responses, but for one.

    A column can match by following its own row's response, or by being alike in all units, as
    before and after is. So chance is judged both by dealing the rows and by swapping the units.
    """
    rng, sizes = np.random.default_rng(0), np.bincount(units)
    order = np.lexsort([x, y])
    dealt = rng.permutation(np.repeat(np.arange(len(sizes)), np.sort(sizes)))
    by_rows = mismatches(x[order], y[order], dealt)
    by_units = _swapped_mismatches(x, y, units, rng)
    return excess_score(mismatches(x, y, units), min(by_rows, by_units)) if by_units else 0.0


def _swapped_mismatches(x: Array, y: Array, units: Array, rng: np.random.Generator) -> int:
    """With each unit's x given to another unit of its size."""
    sizes = np.bincount(units)
    # Sorted by their values first, so that the units' labels make no difference.
    ranked = np.lexsort([np.bincount(units, x), np.bincount(units, y), sizes])
    partners = np.empty(len(sizes), int)
    partners[ranked] = ranked[np.lexsort([rng.random(len(sizes)), sizes[ranked]])]
    return mismatches(x[np.argsort(partners[units])], y[np.argsort(units)], np.sort(units))


def excess_score(seen: int, by_chance: int) -> float:
    """The z-score of nearly no mismatches. If chance would give as few, a lag is still possible."""
    if seen > UNMATCHED * by_chance:
        return 0.0
    return max((by_chance - seen) / np.sqrt(by_chance + 1), POSSIBLE)


def mismatches(x: Array, y: Array, units: Array) -> int:
    """How many values of x find no partner among their unit's y, beyond one in each unit."""
    count = max(x.max(), y.max()) + 1
    size = count * (units.max() + 1)
    surplus = np.bincount(count * units + x, None, size) - np.bincount(
        count * units + y, None, size
    )
    return int((surplus.clip(min=0).reshape(-1, count).sum(axis=1) - 1).clip(min=0).sum())


def _table(y: Array, units: Array) -> Array:
    """The rows of some short units, as (units, rows) with −1 for none, by their mean response."""
    sizes = np.bincount(units)
    short = np.flatnonzero((sizes > 1) & (sizes <= LONGEST_UNIT))
    short = short[np.argsort((np.bincount(units, y) / sizes)[short])]
    short = short[:: max(sizes[short].sum() // SAMPLED_ROWS, 1)]
    places = np.arange(sizes[short].max(initial=0))
    starts, rows = np.cumsum(sizes) - sizes, np.lexsort([y, units])
    picked = rows[np.minimum(starts[short, None] + places, len(y) - 1)]
    return np.where(places < sizes[short, None], picked, -1)


def _score_of_reals(x: Array, y: Array) -> float:
    """Of (units, rows) tables, in the same units or in the best others."""
    known = np.isfinite(y)
    means = np.nansum(y, axis=1, keepdims=True) / known.sum(axis=1, keepdims=True)
    if not (known.any() and np.isfinite(x).any()):
        return 0.0
    tolerance = ROUNDED * np.std((y - means)[known])
    scores = []
    for moved in (x, _in_units_of(x, y, tolerance)):
        seen = _matches(moved, y, tolerance)
        # Chance is judged by near misses, and by the next unit, whose values are on the same grid.
        near = np.mean([_matches(moved + step * tolerance, y, tolerance) for step in (-3, 3)])
        by_chance = max(float(near), _matches(np.roll(moved, 1, axis=0), y, tolerance))
        scores.append((seen - by_chance) / np.sqrt(seen + by_chance + 1))
    return max(scores)


def _matches(x: Array, y: Array, tolerance: float) -> int:
    """How many responses lie within the tolerance of x in another row of their unit."""
    close = np.abs(y[:, :, None] - x[:, None, :]) <= tolerance
    return int((close & ~np.eye(x.shape[1], dtype=bool)).any(axis=2).sum())


def _in_units_of(x: Array, y: Array, tolerance: float) -> Array:
    """x, through the line that takes most of its values onto responses of their own unit."""
    targets, others = _spread_rows(x, y, max(ANCHORS // (x.shape[1] - 1), 2))
    known = np.isfinite(others)
    sources, targets = others[known], np.broadcast_to(targets[:, None], others.shape)[known]
    first, second = np.triu_indices(len(sources), 1)
    slopes = (targets[first] - targets[second]) / (sources[first] - sources[second])
    offsets = targets[first] - slopes * sources[first]
    # A flat line would match a pile of equal responses, whatever x is.
    usable = np.isfinite(slopes) & (np.abs(slopes) * np.nanstd(x) > 10 * tolerance)
    if not usable.any():
        return x
    slopes, offsets = slopes[usable, None, None], offsets[usable, None, None]
    targets, others = _spread_rows(x, y, PROBES)
    close = np.abs(slopes * others + offsets - targets[:, None]) <= tolerance
    best = close.any(axis=2).sum(axis=1).argmax()
    return slopes[best] * x + offsets[best]


def _spread_rows(x: Array, y: Array, count: int) -> tuple[Array, Array]:
    """Some responses from all over their range, each with x in its unit's other rows."""
    ranked = np.argsort(y, axis=None)[: np.count_nonzero(np.isfinite(y))]
    picks = np.unique(np.linspace(0, len(ranked), count + 2)[1:-1].astype(int))
    units, places = np.unravel_index(ranked[picks[picks < len(ranked)]], y.shape)
    return y[units, places], np.where(np.arange(x.shape[1]) == places[:, None], np.nan, x[units])
