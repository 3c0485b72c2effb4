"""The correction of a single p-value."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_ppp.convex_order.bounds import doubled
from pymc_ppp.core.numbers import unit_array
from pymc_ppp.core.tails import Array
from pymc_ppp.results.base import Result


def correct(p: Any) -> Any:
    """Turn posterior predictive p-values into values to compare with α: min(1, 2p).

    Under a right model Pr(p ≤ α) ≤ 2α, and some models reach that bound, so no smaller factor
    serves them all. Each value is corrected on its own; see :func:`combine` for one verdict on
    many.

    Parameters
    ----------
    p : float, array_like, pandas or xarray object
        Values in (0, 1]. Estimate a share of K replicates in M as (K + ½)/(M + 1), not K/M.

    Returns
    -------
    float, numpy.ndarray, pandas or xarray object
        The corrected values, with the shape and labels of ``p``.

    Examples
    --------
    >>> import pymc_ppp as ppp
    >>> ppp.correct(0.02)
    0.04
    >>> ppp.correct([0.1, 0.7])
    array([0.2, 1. ])
    """
    if isinstance(p, Result):
        raise TypeError("A result is corrected already: read its p_corrected.")
    plain_pvalues(p)
    corrected = doubled(p if hasattr(p, "__array_ufunc__") else np.asarray(p, float))
    return float(corrected) if isinstance(corrected, np.floating) else corrected


def plain_pvalues(p: Any) -> Array:
    """The p-values in a number, array or Dataset, checked and laid flat."""
    values = unit_array("p", flattened(p) if isinstance(p, xr.Dataset) else p).ravel()
    if not values.all():
        raise ValueError(
            "p holds an exact 0, which no valid p-value is. Use a result's p_corrected, or pass "
            "its p_uncorrected; for K replicates in M, pass (K + 0.5) / (M + 1)."
        )
    return values


def flattened(dataset: xr.Dataset) -> Array:
    """The values of every variable, end to end."""
    return np.concatenate([np.empty(0), *(item.values.ravel() for item in dataset.values())])
