"""Whether a column steps up or down with each response, in rows of any order."""

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.design.feedback.matching import MOST_LEVELS, excess_score, mismatches

# A step down and a step up, in the lattice's spacing: the plain rule, and the weighted ones.
RULES = [(1, 1), (1, 2), (2, 1), (1, 3), (3, 1)]
CUTS = np.linspace(0.025, 0.975, 21)  # the quantiles of the response from which it may step down
SAMPLED_ROWS = 2000  # enough for a staircase to be certain, and each rule is tried on them all
FEWEST_RUNGS = 3  # a column with two values is matched as a lag
OFF_LATTICE = 0.01  # of the spacing


def staircase_score(x: Array, y: Array, units: Array) -> float:
    """How much more often each row's next rung is among its unit's rows than chance allows.

    Chance is judged by shuffling the responses among the rows that stand on the same rung.
    """
    sampled = units % -(-len(x) // SAMPLED_ROWS) == 0
    known = np.isfinite(x) & np.isfinite(y) & sampled
    if not known.any():
        return 0.0
    x, y, units = x[known], y[known], np.unique(units[known], return_inverse=True)[1]
    rungs = _rungs(x, units)
    if rungs is None:
        return 0.0
    shuffled = np.empty(len(y))
    order = np.lexsort([np.random.default_rng(0).random(len(y)), rungs])
    shuffled[order] = y[np.lexsort([y, rungs])]
    cuts = np.unique(np.quantile(y, CUTS, method="lower"))
    rules = [(cut, sign * a, -sign * b) for cut in cuts for a, b in RULES for sign in (1, -1)]

    def misses(responses: Array, cut: float, above: int, below: int) -> int:
        steps = np.where(responses > cut, above, below)
        is_blocked = np.where(steps > 0, x == x.max(), x == x.min())  # by a ceiling or a floor
        return mismatches(rungs, (rungs + steps * ~is_blocked).clip(min=0), units)

    best = min(rules, key=lambda rule: misses(y, *rule))
    return excess_score(misses(y, *best), misses(shuffled, *best))


def _rungs(x: Array, units: Array) -> Array | None:
    """x in whole steps, from 1, if its values lie on a lattice and units come back to them."""
    lowest = np.full(units.max() + 1, np.inf)
    np.minimum.at(lowest, units, x)
    heights = x - lowest[units]
    if not (rising := heights[heights > 1e-9 * np.ptp(x)]).size:
        return None
    rungs = heights / rising.min()
    is_lattice = np.abs(rungs - rungs.round()).max() < OFF_LATTICE
    if not (is_lattice and FEWEST_RUNGS <= 1 + round(rungs.max()) <= MOST_LEVELS):
        return None
    rungs = 1 + rungs.round().astype(int)
    visited = len(np.unique(units * (MOST_LEVELS + 2) + rungs))
    # A staircase stays near each unit's own threshold, where a fixed design visits all its levels.
    means = np.bincount(units, x) / np.bincount(units)
    by_chance = x.var() * len(means) / len(x)
    comes_back = len(x) - visited >= len(means)
    return rungs if comes_back and means[units].var() > 2 * by_chance else None
