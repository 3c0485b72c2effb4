"""Whole-numbered values in a few bins, on which a sum of scores has an exact law.

Randomising a count within its atom costs much power. Scoring the bins needs no randomisation.
"""

from typing import Any, NamedTuple

import numpy as np

from pymc_ppp.core.tails import Array

MOST_BINS = 12
RARE = 0.05  # bins that this many of all the values reach share their neighbour's score


class Bins(NamedTuple):
    """Arrays of (bins, draws, values). The first bin holds just the zeros."""

    masses: Array
    observed: Array  # true at each value's own bin
    linear: Array  # the standardised value
    quadratic: Array  # its square, less what the value itself explains


def bins_of(law: Any, y: Array, support_size: int | None) -> Bins:
    count = min(support_size or MOST_BINS, MOST_BINS)
    mean, variance = np.broadcast_arrays(*law.moments())
    sd = np.sqrt(variance)
    start = np.maximum(mean - 3.2 * sd, 0)
    step = np.maximum((mean + 3.2 * sd - start) / (MOST_BINS - 2), 1)
    if support_size and support_size <= MOST_BINS:
        start, step = np.zeros((1, 1)), np.ones((1, 1))
    numbers = np.arange(count, dtype=np.int8).reshape(-1, 1, 1)
    edges = np.floor(start + step * numbers[:-1])
    edges[0] = 0
    cumulative = law.cdf(edges)
    masses = np.diff(cumulative, axis=0, prepend=0, append=1).clip(min=0)
    place = (y > edges).sum(axis=0)

    # A far bin with no mass would make the scores' range, and so the cost of their law, huge.
    rare = RARE / y.shape[1]
    ends = (cumulative < rare).sum(axis=0), (cumulative <= 1 - rare).sum(axis=0)
    del edges, cumulative  # each is as large as a dozen data sets
    linear = np.maximum(np.floor(start + step * numbers.clip(*ends)) - (step - 1) / 2, 0)
    linear -= (masses * linear).sum(axis=0)
    linear /= np.sqrt((masses * linear**2).sum(axis=0)).clip(min=1e-6)
    shape = (count, len(mean), y.shape[1])
    observed = np.broadcast_to(numbers == place, np.broadcast_shapes(shape, place.shape))
    arrays = (masses, linear, unexplained(linear**2, linear, masses))
    masses, linear, quadratic = (np.broadcast_to(array, shape) for array in arrays)
    return Bins(masses, observed, linear, quadratic)


def unexplained(scores: Array, linear: Array, masses: Array) -> Array:
    """Scores with no mean and no trend in the value, so that the mean's error leaves them be."""
    centred = scores - (masses * scores).sum(axis=0)
    centred -= linear * np.einsum("b...,b...,b...->...", masses, centred, linear)
    return centred


def quadratic_beyond_zero(bins: Bins) -> Array:
    """The quadratic scores under the law of the values above zero; a zero scores nothing."""
    masses = bins.masses.copy()
    masses[0] = 0
    masses /= masses.sum(axis=0).clip(min=1e-300)
    linear = bins.linear - (masses * bins.linear).sum(axis=0)
    linear /= np.sqrt((masses * linear**2).sum(axis=0)).clip(min=1e-6)
    scores = unexplained(linear**2, linear, masses)
    scores[0] = 0
    return scores
