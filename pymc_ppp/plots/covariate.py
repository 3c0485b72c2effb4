"""A covariate along an axis, be it numbers, dates or labels."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ppp.core.options import require_choice
from pymc_ppp.plots.render.axis import Axis
from pymc_ppp.plots.render.text import label_text, shorten

LABEL_LETTERS = 36  # that fit side by side under a panel


def covariate(x: Any, name: str, rows: xr.Dataset) -> xr.DataArray:
    """The user's ``x``, with a value for each of a variable's observations."""
    like = rows["p"]
    if x is None:
        own = like[like.dims[0]] if like.ndim == 1 else None
        if own is not None and own.dtype.kind in "iufM":
            return own
        x = xr.DataArray(np.arange(like.size).reshape(like.shape), dims=like.dims, name="position")
    elif isinstance(x, str):
        require_choice("x", x, dict.fromkeys([*like.dims, *like.coords, "observed"]))
        x = rows[x]
    elif not isinstance(x, xr.DataArray):
        if np.shape(x) != like.shape:
            raise ValueError(
                f"x has shape {np.shape(x)}, but {name!r} has {like.shape}. "
                "Pass a value for each observation, and pick one variable with var_names."
            )
        x = xr.DataArray(np.asarray(x), dims=like.dims, name=getattr(x, "name", None))
    elif not set(x.dims) <= set(like.dims):
        raise ValueError(f"x has dimensions {x.dims}, but {name!r} has {like.dims}. Rename them.")
    else:
        x = xr.align(like, x, join="left")[1]
    return xr.DataArray(x.variable.set_dims(like.sizes), name=x.name or "x")


def positions(label: str, values: np.ndarray) -> tuple[np.ndarray, Axis]:
    """Where the values lie along an axis (NaN if missing), and that axis."""
    index = pd.Index(values).infer_objects()
    if index.dtype.kind in "iuf":
        return index.to_numpy(float), Axis(label)
    if isinstance(index, pd.DatetimeIndex) and index.notna().any():
        days = ((index - index.min()) / pd.Timedelta(days=1)).to_numpy(float)
        span = np.nanmax(days)
        at = np.unique(np.round(span * np.array([0.1, 0.5, 0.9]), 0 if span > 3 else 9))
        form = "%Y-%m-%d" if span > 3 else "%b %d %H:%M" if span > 0.01 else "%H:%M:%S"
        ticks = {day: (index.min() + pd.Timedelta(days=day)).strftime(form) for day in at}
        return days, Axis(label, ticks=ticks)
    codes, labels = pd.factorize(index)
    longest = min(max((len(label_text(text)) for text in labels[:1000]), default=1), 10)
    shown = range(0, len(labels), max(1, -(-len(labels) * (longest + 2) // LABEL_LETTERS)))
    ticks = {float(i): shorten(label_text(labels[i]), longest) for i in shown}
    margin = max(0.5, 0.05 * len(labels))
    limits = (-margin, len(labels) - 1 + margin)
    return np.where(codes < 0, np.nan, codes), Axis(label, limits=limits, ticks=ticks)
