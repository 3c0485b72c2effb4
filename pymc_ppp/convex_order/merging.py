"""From the p-values of many dependent draws, in axis 0, to one that is valid.

Rejecting when the mean of f(u/α) is at least 1 has level α, for any f ≥ 0 with integral 1.
"""

import numpy as np

from pymc_ppp.core.tails import Array


def by_quantile(u: Array, level: Array | float) -> Array:
    """Rüger's rule, u₍ₖ₎·M/k. Each u must be a valid p-value."""
    ranks = np.broadcast_to(np.ceil(len(u) * np.asarray(level)).astype(int), u.shape[1:])
    return np.minimum(
        np.take_along_axis(np.sort(u, axis=0), ranks[None] - 1, 0)[0] * len(u) / ranks, 1
    )


def by_truncated_line(u: Array) -> Array:
    """With f = (2 − 2x)₊, which is convex, so sub-uniform values will do."""
    half = len(u) // 2
    excess = 2 * np.arange(half + 1, len(u) + 1) - len(u)
    sums = np.cumsum(np.sort(u, axis=0), axis=0)[half:]
    return np.minimum((2 * sums.T / excess).T.min(axis=0), 1)
