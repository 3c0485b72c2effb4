"""The bounds on Fisher's score."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_ppp.convex_order.bounds import MAX_VALUES, fisher_tails
from pymc_ppp.core.numbers import real_array


def fisher_bounds(score: Any, m: Any) -> xr.Dataset:
    """Bound the chance that Fisher's score of m posterior predictive p-values is this large.

    With s = score/2 and Q the regularised upper incomplete gamma function:

    - ``doubled``: Q(m, s − m log 2)
    - ``cantelli``: m / (m + (s − m)²)
    - ``mgf``: exp(m − s + m log(s/m))
    - ``stop_loss``: Q(m, g), where m Q(m + 1, g) / Q(m, g) = s
    - ``product``: Q(m, g), where Q(m, 2g) / Q(m, g) = exp(m log 2 − s)
    - ``uncorrected``: Q(m, s), the classical p-value, which is not a bound

    All five bounds hold for independent values, and ``product`` is the smallest. :func:`combine`
    picks those that hold under other kinds of dependence.

    Parameters
    ----------
    score : float, array_like or xarray.DataArray
        −2 Σ log p.
    m : int, array_like or xarray.DataArray
        The number of p-values, from 1 to 10¹². Arrays broadcast against ``score`` as in NumPy,
        or by dimension name if either is a DataArray.

    Returns
    -------
    xarray.Dataset
        The six values, with ``score`` and ``m`` as coordinates. Each has a relative error below
        1e-6, and is at least the smallest normal float.

    Examples
    --------
    >>> import pymc_ppp as ppp
    >>> bounds = ppp.fisher_bounds(55.758, 20)
    >>> [round(float(bounds[name]), 3) for name in ("uncorrected", "product", "mgf", "doubled")]
    [0.05, 0.08, 0.29, 0.923]
    """
    scores, counts = real_array("score", score), real_array("m", m)
    if (scores < 0).any():
        raise ValueError(f"score is −2 Σ log p, so cannot be negative, but holds {scores.min()}.")
    if ((counts < 1) | (counts > MAX_VALUES) | (counts != np.floor(counts))).any():
        raise ValueError(f"m counts p-values: it must be a whole number from 1 to {MAX_VALUES:,}.")
    if not isinstance(score, xr.DataArray) and not isinstance(m, xr.DataArray):
        shape = np.broadcast_shapes(scores.shape, counts.shape)
        score, m = (np.broadcast_to(x, shape).copy() if x.ndim else x for x in (scores, counts))
    score, m = xr.align(xr.DataArray(score).astype(float), xr.DataArray(m), join="exact")
    grid, sizes = xr.broadcast(score, m)
    tails = fisher_tails(grid.values, sizes.values)
    bounds = xr.Dataset({name: (grid.dims, tail) for name, tail in tails.items()})
    own = {"score": score.variable, "m": m.variable.astype(np.int64)}
    return bounds.assign_coords({**sizes.coords, **grid.coords, **own})
