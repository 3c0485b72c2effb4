"""More rounds of randomisation, where the verdict's p-value would otherwise depend on the seed.

A round reads the same posterior draws with fresh random numbers. Given the data and the draws the
rounds are exchangeable, so their pooled p-value is valid whenever they are stopped.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pymc_ppp.checks.check import Check
from pymc_ppp.core.tails import TINY, Array

NEAR_BELOW, NEAR_ABOVE = 20, 5  # a p-value within these factors of α is near it
REACH = 2  # standard errors
SETTLED = 1.4  # the ratio of the ends of that reach; a factor of 2 is then 8 standard errors
MOST_DRAWS = 2**12  # of one check, over all its rounds
MOST_VALUES = 2**26  # likewise; it bounds the time that a very large data set takes


class Estimate(NamedTuple):
    """A check's p-value, and how low or high other random numbers might have made it."""

    p: float
    low: float
    high: float


def settled(
    first: Mapping[Check, Array],
    shares: Mapping[Check, float],
    sizes: Mapping[Check, int],
    others: float,
    alpha: float,
    rerun: Callable[[Sequence[Check], int], Mapping[Check, Array]],
) -> dict[Check, float]:
    """The p-values of the checks that needed more rounds.

    ``first`` holds each check's p-value at each draw, and ``rerun`` gives those of a later round.
    ``sizes`` counts the values that a draw reads, which for a level are all of the data's.
    ``others`` is the least adjusted p-value among the checks that are not in ``first``.
    """
    rounds = {check: [u] for check, u in first.items()}
    estimates = {check: _estimate(check, own) for check, own in rounds.items()}
    number = 0
    while doubtful := [
        check
        for check in _doubtful(estimates, shares, others, alpha)
        if _is_affordable(sizes[check], rounds[check])
    ]:
        number += 1
        for check, u in rerun(doubtful, number).items():
            rounds[check].append(u)
            estimates[check] = _estimate(check, rounds[check])
    return {check: estimates[check].p for check, own in rounds.items() if len(own) > 1}


def _doubtful(
    estimates: Mapping[Check, Estimate], shares: Mapping[Check, float], others: float, alpha: float
) -> list[Check]:
    """The unsettled checks that might set the battery's p-value, if that might be near α."""
    ceiling = min([others, *(own.high / shares[check] for check, own in estimates.items())])
    if ceiling < alpha / NEAR_BELOW:
        return []
    return [
        check
        for check, (_, low, high) in estimates.items()
        if low / shares[check] <= min(ceiling, NEAR_ABOVE * alpha) and high > SETTLED * low
    ]


def _is_affordable(size: int, rounds: Sequence[Array]) -> bool:
    draws = (len(rounds) + 1) * len(rounds[0])
    return draws <= MOST_DRAWS and draws * size <= MOST_VALUES


def _estimate(check: Check, rounds: Sequence[Array]) -> Estimate:
    """Rüger's rule on all the rounds, at the very quantile that it takes of one."""
    u = np.array(rounds)
    count, draws = u.shape
    rank = count * int(np.ceil(check.quantile * draws))
    ordered = np.sort(u, axis=None)
    # How many p-values lie below the quantile is random; one round cannot tell by how much.
    below = u <= ordered[rank - 1]
    variance = count * below.var(axis=0, ddof=1).sum() if count > 1 else draws * below.var()
    reach = int(np.ceil(REACH * np.sqrt(variance)))
    ranks = np.clip([rank, rank - reach, rank + reach], 1, u.size)
    return Estimate(*np.clip(ordered[ranks - 1] * u.size / rank, TINY, 1).tolist())
