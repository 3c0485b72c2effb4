"""The observed p-value among its reference p-values."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_ppp.plots.render.axis import Axis
from pymc_ppp.plots.render.figure import Figure
from pymc_ppp.plots.render.panel import Panel, message_panel
from pymc_ppp.plots.render.selection import (
    Coords,
    VarNames,
    choose,
    each_row,
    labeller_or_default,
    require_result,
)
from pymc_ppp.plots.render.text import p_text
from pymc_ppp.results.calibration import Calibration

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

BINS = 16  # a whole number of the shortest chain's steps of 1/32 falls in each
LINES = {
    "observed": {"label": "observed p-value", "color": "B1"},
    "calibrated": {"label": "calibrated", "color": "C1", "linestyle": "C1"},
    "corrected": {"label": "worst-case correction", "color": "C2", "linestyle": "C3"},
}


def plot_calibration(
    result: Calibration,
    *,
    var_names: VarNames = None,
    coords: Coords = None,
    backend: str | None = None,
    plot_collection: "PlotCollection | None" = None,
    labeller: Any = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
    """Plot the reference p-values, the observed one, and both corrections.

    A one-sided calibrated value is the share of the histogram to the left of the observed line.
    A two-sided row shows the tail in which the data are the more extreme.

    Parameters
    ----------
    result : Calibration
        What :func:`calibrate` returned.
    var_names, coords, backend, plot_collection, labeller, **pc_kwargs
        As in :func:`plot_pvalue`.
    visuals : dict, optional
        Keywords, or False, for "reference", "uniform", "observed", "calibrated" and "corrected".

    Returns
    -------
    arviz_plots.PlotCollection
    """
    require_result(result, Calibration, "calibrate")
    labeller = labeller_or_default(labeller)
    panels = (
        _panel(label, rows.isel(position))
        for name, rows in choose(result.variables, var_names, coords).items()
        for label, position in each_row(name, rows, labeller)
    )
    troubled = result.failed or result.divergent
    trouble = f"; {result.failed:,} failed, {result.divergent:,} diverged" if troubled else ""
    return Figure(
        panels,
        heading=f"{result.datasets:,} refits on the {result.reference} predictive{trouble}",
        known=("reference", "uniform", *LINES),
    ).draw(backend, plot_collection, visuals, **pc_kwargs)


def _panel(label: str, row: xr.Dataset) -> Panel:
    if row["p"].isnull() or row["reference_p"].isnull().all():
        return message_panel(label, label, "The statistic is undefined.")
    side = _side(row)
    values = {"observed": side, "calibrated": "p_calibrated", "corrected": "p_corrected"}
    observed, calibrated, corrected = (p_text(float(row[key])) for key in values.values())
    panel = Panel(
        label,
        f"{label}: {side} = {observed}, {row['alternative'].item()}\n"
        f"calibrated {calibrated} ± {float(row['mcse']):.1g}, worst case {corrected}",
        Axis(side, limits=(-0.02, 1.02)),
        Axis("density", limits=(0, None)),
    )
    reference = row[f"reference_{side}"].values
    heights, edges = np.histogram(reference[~np.isnan(reference)], BINS, (0, 1), density=True)
    panel.bars("reference", edges, heights, label="reference p-values")
    panel.hline("uniform", 1, label="uniform", color="B2", linestyle="C2")
    for name, key in values.items():
        panel.vline(name, float(row[key]), **LINES[name])
    return panel


def _side(row: xr.Dataset) -> str:
    if row["alternative"] != "two-sided":
        return "p" if row["alternative"] == "greater" else "p_lower"
    return min(
        ("p", "p_lower"), key=lambda side: int((row[f"reference_{side}"] <= row[side]).sum())
    )
