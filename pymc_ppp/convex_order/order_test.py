"""The integrated distribution function of a sample, and the test that is built on it."""

from typing import NamedTuple

import numpy as np

from pymc_ppp.convex_order.tail_bound import discrete_bound
from pymc_ppp.core.tails import Array

EVEN_STEPS = 32


class ConvexOrderTest(NamedTuple):
    """The largest scaled excess over the uniform's integrated tails, and its p-value."""

    statistic: float
    pvalue: float


def integrated_cdf(samples: Array, x: Array) -> Array:
    """The mean of (x − sample)₊, at each x."""
    ordered = np.sort(samples, axis=None)
    # Sums of gaps, unlike sums of the values, do not cancel.
    at_samples = np.cumsum(np.arange(ordered.size) * np.diff(ordered, prepend=ordered[0]))
    count = np.searchsorted(ordered, x)
    last = np.maximum(count - 1, 0)
    return (at_samples[last] + count * np.maximum(x - ordered[last], 0)) / ordered.size


def order_test(
    samples: Array, both_tails: bool, simulations: int, rng: np.random.Generator
) -> ConvexOrderTest:
    """Test that independent samples are below the uniform in the (decreasing) convex order.

    The statistic is convex in the samples, so Lemma 2 bounds its tail by way of any law above the
    uniform. The uniform spread out to the grid's nodes is one, and its samples are multinomial
    counts, whose cost does not grow with n.
    """
    n = samples.size
    nodes = _nodes(n)
    x = nodes[1:]
    gaps = np.diff(nodes)
    masses = (np.append(gaps, 0) + np.append(0, gaps)) / 2
    shares = rng.multinomial(n, masses, size=simulations) / n
    # The standard error, widened where few samples are expected and it would mislead.
    scale = np.sqrt((x**3 / 3 - x**4 / 4) / n) + x / n

    def excess(values: Array, points: Array) -> Array:
        simulated = shares @ np.maximum(x - points[:, None], 0)
        return ((np.vstack([integrated_cdf(values, x), simulated]) - x**2 / 2) / scale).max(axis=1)

    statistics = excess(samples, nodes)
    if both_tails:
        statistics = np.maximum(statistics, excess(1 - samples, 1 - nodes))
    # The observed statistic counts among the simulated ones, so that the p-value is never 0.
    equal = np.full(statistics.size, 1 / statistics.size)
    pvalue = discrete_bound(-statistics[0], np.sort(-statistics), equal)
    return ConvexOrderTest(float(statistics[0]), pvalue)


def _nodes(n: int) -> Array:
    """An even grid on [0, 1], halved again and again at both ends to well below 1/n."""
    ends = 0.5 ** np.arange(1, np.log2(n) + 2) / EVEN_STEPS
    return np.unique(np.concatenate([np.linspace(0, 1, EVEN_STEPS + 1), ends, 1 - ends]))
