"""The rank-normalised split R-hat (Vehtari et al., 2021).

It is ArviZ's, which takes longer to import than most checks take to run.
"""

import numpy as np
from scipy import special

from pymc_ppp.core.tails import Array

ROUNDING = 1e-12  # values that differ by less than this share of their size are the same


def r_hat(draws: Array) -> float:
    """Of finite values, as (chains, draws). It is NaN if they do not vary."""
    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    if not np.ptp(halves) > ROUNDING * np.abs(halves).max():
        return np.nan
    folded = np.abs(halves - np.median(halves))
    return float(np.fmax(_of_ranks(halves), _of_ranks(folded)))


@np.errstate(all="ignore")  # chains that each stand still give infinity
def _of_ranks(chains: Array) -> float:
    _, places, counts = np.unique(chains, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    scores = special.ndtri((ranks - 3 / 8) / (chains.size + 1 / 4))[places].reshape(chains.shape)
    within = scores.var(axis=1, ddof=1).mean()
    between = scores.mean(axis=1).var(ddof=1)
    return np.sqrt(between / within + 1 - 1 / chains.shape[1])
