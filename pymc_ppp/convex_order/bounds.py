"""Bounds on the tails of sub-uniform values and of their combinations.

The proofs are in docs/methods/convex-order.md.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from pymc_ppp.convex_order.gamma import log_chernoff, log_kernel, log_survival
from pymc_ppp.core.tails import EPS, TINY, Array

LOG2 = float(np.log(2))
MAX_VALUES = 10**12
UNDERFLOW = 720  # exp(−720) is below the smallest normal float


def probability(bound: Any) -> Any:
    """A bound brought into [TINY, 1]; labelled arrays keep their labels."""
    return np.minimum(np.maximum(bound, TINY), 1.0)


def doubled(p: Any) -> Any:
    """min(1, 2p), and never 0."""
    return probability(2.0 * p)


def fisher_tails(score: Array, m: Array) -> dict[str, Array]:
    """Five bounds on Pr(Fisher's score of m values ≥ score), and the classical tail."""
    s, m = np.broadcast_arrays(np.asarray(score, float) / 2, np.asarray(m, float))
    capped = _within_range(m, s)
    with np.errstate(over="ignore"):
        cantelli = m / (m + np.maximum(s - m, 0) ** 2)
    tails = {
        "doubled": np.exp(log_survival(m, _within_range(m, s - m * LOG2))),
        "cantelli": cantelli,
        "mgf": np.exp(log_chernoff(m, np.maximum(capped, m))),
        "stop_loss": _tail_with_mean(_mean_beyond, m, capped),
        "product": _tail_with_mean(_product_mean_beyond, m, capped),
        "uncorrected": np.exp(log_survival(m, capped)),
    }
    return {name: probability(tail) for name, tail in tails.items()}


def _negligible(m: Array) -> Array:
    """A point below which Gamma(m) has no mass, to rounding."""
    return np.maximum(m - 10 * np.sqrt(m), EPS / 8)


def _within_range(m: Array, s: Array) -> Array:
    """s, brought to where the tails still change; the top is from Bernstein's inequality."""
    return np.clip(s, _negligible(m), m + np.sqrt(2 * m * UNDERFLOW) + UNDERFLOW)


def _mean_beyond(m: Array, g: Array) -> Array:
    """E(G | G > g), for G ~ Gamma(m)."""
    return m + np.exp(log_kernel(m, g) - log_survival(m, g))


def _product_mean_beyond(m: Array, g: Array) -> Array:
    """−log E(exp(−G) | G > g), for G ~ Gamma(m)."""
    return m * LOG2 + log_survival(m, g) - log_survival(m, 2 * g)


def _tail_with_mean(mean_beyond: Callable[[Array, Array], Array], m: Array, s: Array) -> Array:
    """Q(m, g), for the g at which ``mean_beyond`` is s; 1 if it is above s everywhere."""
    from scipy.optimize import elementwise

    low = _negligible(m)
    root = elementwise.find_root(lambda g, m, s: mean_beyond(m, g) - s, (low, s), args=(m, s))
    return np.exp(log_survival(m, np.where(mean_beyond(m, low) < s, root.x, low)))
