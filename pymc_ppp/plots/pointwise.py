"""Which observations stand out."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_ppp.plots.covariate import covariate, positions
from pymc_ppp.plots.distribution import distribution_panel
from pymc_ppp.plots.render.axis import Axis
from pymc_ppp.plots.render.binning import thin
from pymc_ppp.plots.render.figure import draw
from pymc_ppp.plots.render.panel import Panel, message_panel
from pymc_ppp.plots.render.text import label_text, p_text
from pymc_ppp.plots.rows import chosen_variables, require_rows
from pymc_ppp.plots.selection import Coords, VarNames, cell_label, labeller_or_default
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
    for name, rows in chosen_variables(result.variables, var_names, None).items():
        along = covariate(x, name, rows)
        variables[name] = rows.assign(_x=along.variable).assign_attrs(x=str(along.name))
    return draw(
        (
            panel
            for name, rows in chosen_variables(variables, None, coords).items()
            for panel in _panels(name, rows, cut, threshold, labeller)
        ),
        known=["points", "flagged", "names", "threshold"],
        columns=2,
        backend=backend,
        plot_collection=plot_collection,
        visuals=visuals,
        **pc_kwargs,
    )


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
    x, axis = positions(rows.attrs["x"], along)
    if unplaced := np.sum(present & ~np.isfinite(x)):
        axis = replace(axis, label=f"{axis.label} (missing for {unplaced:,}, not shown)")
    title = f"{label}: {flagged.sum():,} of {present.sum():,} flagged\n"
    title += f"least corrected p = {p_text(np.nanmin(p))}"
    panel = Panel(label, title, axis, Axis("corrected p", log=True, reverse=True))
    if threshold is not None:
        if not flagged.any() and least_corrected(rows).min() > threshold:
            panel.title += "; too few draws to flag any"
        panel.hline("threshold", threshold, color="B2", linestyle="C2", label="flagged above")
    for mark, among, style in (
        ("points", ~flagged, {"size": 14, "alpha": 0.6, "label": "observation"}),
        ("flagged", flagged, {"size": 36, "marker": "C2", "color": "C1", "label": "flagged"}),
    ):
        kept = thin(np.where(among, x, np.nan), np.log10(p))
        panel.points(mark, x[kept], p[kept], **style)
    for i, at, side in _room_for_names(panel, x, p, flagged):
        text = label_text(cell_label(rows["p"], i, labeller))
        panel.text("names", at, p[i], text, horizontal_align=side)
    yield panel
    title = f"{label}: distribution of the uncorrected values"
    yield distribution_panel(f"{label} distribution", title, uncorrected[present], log=True)


def _room_for_names(
    panel: Panel, x: np.ndarray, p: np.ndarray, flagged: np.ndarray
) -> Iterator[tuple[int, float, str]]:
    """The most surprising points whose names would cover no other point or name."""
    (left, right), heights = panel.extent()
    across = (x - left) / ((right - left) or 1)
    up = np.log10(p) / (np.ptp(np.log10(heights)) or 1)
    placed = np.flatnonzero(flagged & np.isfinite(x))
    taken: list[float] = []
    for i in placed[np.argsort(p[placed], kind="stable")][:MOST_NAMED]:
        way = 1 if across[i] < 0.5 else -1
        ahead = way * (across - across[i])
        covers = (np.abs(up - up[i]) < 0.04) & (ahead > 0.01) & (ahead < 0.5)
        if not covers.any() and all(abs(up[i] - other) > 0.08 for other in taken):
            taken.append(up[i])
            yield i, x[i] + way * 0.025 * ((right - left) or 1), "left" if way > 0 else "right"
