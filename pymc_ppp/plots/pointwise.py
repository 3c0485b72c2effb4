"""Which observations stand out."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_ppp.core.options import require_choice
from pymc_ppp.plots.panels.distribution import distribution_panel
from pymc_ppp.plots.render.axis import Axis, axis_of
from pymc_ppp.plots.render.binning import thin
from pymc_ppp.plots.render.figure import Figure
from pymc_ppp.plots.render.panel import Panel, message_panel
from pymc_ppp.plots.render.selection import (
    Coords,
    VarNames,
    cell_label,
    choose,
    labeller_or_default,
    require_rows,
)
from pymc_ppp.plots.render.text import p_text
from pymc_ppp.results.pvalues import PValues, least_corrected

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

MOST_NAMED = 5


def plot_pointwise(
    result: PValues,
    *,
    x: Any = None,
    alpha: float = 0.05,
    error: str = "family-wise",
    var_names: VarNames = None,
    coords: Coords = None,
    backend: str | None = None,
    plot_collection: "PlotCollection | None" = None,
    labeller: Any = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
    """Plot each observation's p-value, and the values' distribution against the 2α bound.

    On the left, the more surprising an observation, the higher it lies; those that the summary
    flags are triangles, and the first few are named. On the right, a curve above the bound means
    more small values than a right model gives on average. Large data are thinned where the points
    hide each other.

    Parameters
    ----------
    result : PValues
        From :func:`pointwise`.
    x : str or array_like, optional
        What to plot against: a coordinate's name, "observed", or a number, date or label for each
        observation. Default: the observations' index.
    alpha, error
        Which observations are flagged, as in :meth:`PValues.summary`. The error is held over the
        whole result, whatever part of it is drawn.
    var_names, coords, backend, plot_collection, labeller, **pc_kwargs
        As in :func:`plot_pvalue`.
    visuals : dict, optional
        Keywords, or False, for "points", "flagged", "names", "threshold", "ecdf", "uniform" and
        "bound".

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_ppp as ppp
    >>> from arviz_base import from_dict
    >>> y = np.random.default_rng(1).normal(size=(1, 2001, 20))
    >>> fit = from_dict({"observed_data": {"y": y[0, 0]}, "posterior_predictive": {"y": y[:, 1:]}})
    >>> pc = ppp.plot_pointwise(ppp.pointwise(fit), x="observed")
    """
    require_rows(result, pointwise=True)
    labeller = labeller_or_default(labeller)
    table = result.summary(alpha, error)
    # Both adjustments keep the values' order, so the flagged ones are those up to a cut.
    cut = table["p_corrected"].to_numpy()[table["flagged"]].max(initial=-1)
    threshold = alpha / len(table) if error == "family-wise" else None
    variables = {}
    for name, rows in choose(result.variables, var_names, None).items():
        along = _covariate(x, name, rows)
        variables[name] = rows.assign(_x=along.variable).assign_attrs(x=str(along.name))
    return Figure(
        (
            panel
            for name, rows in choose(variables, None, coords).items()
            for panel in _panels(name, rows, cut, threshold, labeller)
        ),
        known=["points", "flagged", "names", "threshold"],
        columns=2,
    ).draw(backend, plot_collection, visuals, **pc_kwargs)


def _covariate(x: Any, name: str, rows: xr.Dataset) -> xr.DataArray:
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


def _panels(
    name: str, rows: xr.Dataset, cut: float, threshold: float | None, labeller: Any
) -> Iterator[Panel]:
    label = labeller.make_label_flat(name, {}, {})
    p, uncorrected, along = (
        rows[field].transpose(*rows["p"].dims).values.ravel()
        for field in ("p_corrected", "p_uncorrected", "_x")
    )
    present, flagged = np.isfinite(p), p <= cut
    if not present.any():
        yield message_panel(label, label, "All these observations are missing.")
        return
    x, axis = axis_of(rows.attrs["x"], along)
    if unplaced := np.sum(present & ~np.isfinite(x)):
        axis = replace(axis, label=f"{axis.label} (missing for {unplaced:,}, not shown)")
    title = f"{label}: {flagged.sum():,} of {present.sum():,} flagged\n"
    title += f"least corrected p = {p_text(np.nanmin(p))}"
    panel = Panel(label, title, axis, Axis("corrected p", log=True, reverse=True))
    if threshold is not None:
        if not flagged.any() and least_corrected(rows).min() > threshold:
            panel.title += "; too few draws to flag any"
        panel.hline("threshold", threshold, color="B2", linestyle="C2", label="flagged above")
    for visual, among, style in (
        ("points", ~flagged, {"size": 14, "alpha": 0.6, "label": "observation"}),
        ("flagged", flagged, {"size": 36, "marker": "C2", "color": "C1", "label": "flagged"}),
    ):
        kept = thin(np.where(among, x, np.nan), np.log10(p))
        panel.points(visual, x[kept], p[kept], **style)
    placed = np.flatnonzero(flagged & np.isfinite(x))
    first = placed[np.argsort(p[placed], kind="stable")][:MOST_NAMED]
    panel.name_points("names", x, p, {i: cell_label(rows["p"], i, labeller) for i in first})
    yield panel
    title = f"{label}: distribution of the uncorrected values"
    yield distribution_panel(f"{label} distribution", title, uncorrected[present], log=True)
