"""One binary search in many sorted rows."""

import numpy as np

from pymc_ppp.core.tails import Array


def count_at_most(ordered: Array, rows: Array, values: Array) -> Array:
    """For each value, how many entries of its own row of ``ordered`` are no larger."""
    length = ordered.shape[1]
    flat, first = ordered.ravel(), rows * length
    place = np.broadcast_to(first, values.shape).copy()
    while length > 1:
        half = length // 2
        place += half * (flat[half - 1 :].take(place) <= values)
        length -= half
    return place - first + (flat.take(place) <= values)
