"""Where each value was observed: places pooled into cells, and smooth fields over the cells."""

import numpy as np
import scipy

from pymc_ppp.core.tails import Array
from pymc_ppp.design.span import group_sums


def cells_of(places: Array, depth: int) -> Array:
    """Each place's cell, after halving every cell across its widest side ``depth`` times.

    The cuts go by the coordinates alone, so equal places stay together in any order of the rows.
    """
    codes = np.zeros(places.shape[1], int)
    for _ in range(depth):
        centred = places - centres_of(places, codes)[:, codes]
        widest = group_sums(centred**2, codes, codes.max() + 1).argmax(axis=0)
        halves = 2 * codes + (centred[widest[codes], np.arange(len(codes))] > 0)
        codes = (np.cumsum(np.bincount(halves) > 0) - 1)[halves]
    return codes


def centres_of(places: Array, codes: Array) -> Array:
    return group_sums(places, codes, codes.max() + 1) / np.bincount(codes)


def fields_of(places: Array, codes: Array) -> Array:
    """The eigenvectors of a distance kernel between the cells, the smoothest first."""
    gaps = scipy.spatial.distance.pdist(centres_of(places, codes).T)
    kernel = np.exp(-scipy.spatial.distance.squareform(gaps) / (0.5 * np.median(gaps)))
    kernel -= kernel.mean(axis=0)
    kernel -= kernel.mean(axis=1, keepdims=True)
    return np.linalg.eigh(kernel)[1][:, :0:-1]
