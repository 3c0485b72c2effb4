"""Where each value was observed: places pooled into cells, and smooth fields over the cells."""

import numpy as np
import scipy

from pymc_ppp.core.tails import Array
from pymc_ppp.design.span import group_sums

ROUNDING = 1e-9  # of the map's width; on a regular grid, rounding must not decide a cut


def _unit_free(places: Array) -> Array:
    """Centred and at most 1 in size, so that squares neither overflow nor vanish."""
    middle = places.min(axis=1, keepdims=True) / 2 + places.max(axis=1, keepdims=True) / 2
    centred = places - middle
    return centred / (np.abs(centred).max() or 1)


def cells_of(places: Array, depth: int) -> Array:
    """Each place's cell, after halving every cell across its widest side ``depth`` times.

    The cuts go by the coordinates alone, so equal places stay together in any order of the rows.
    """
    places, codes = _unit_free(places), np.zeros(places.shape[1], int)
    for _ in range(depth):
        centred = places - centres_of(places, codes)[:, codes]
        widths = group_sums(centred**2, codes, codes.max() + 1)
        widest = (widths >= (1 - ROUNDING) * widths.max(axis=0)).argmax(axis=0)
        halves = 2 * codes + (centred[widest[codes], np.arange(len(codes))] > ROUNDING)
        codes = (np.cumsum(np.bincount(halves) > 0) - 1)[halves]
    return codes


def centres_of(places: Array, codes: Array) -> Array:
    return group_sums(places / np.bincount(codes)[codes], codes, codes.max() + 1)


def fields_of(places: Array, codes: Array) -> Array:
    """The eigenvectors of a distance kernel between the cells, the smoothest first."""
    gaps = scipy.spatial.distance.pdist(centres_of(_unit_free(places), codes).T)
    kernel = np.exp(-scipy.spatial.distance.squareform(gaps) / (0.5 * np.median(gaps)))
    kernel -= kernel.mean(axis=0)
    kernel -= kernel.mean(axis=1, keepdims=True)
    return np.linalg.eigh(kernel)[1][:, :0:-1]
