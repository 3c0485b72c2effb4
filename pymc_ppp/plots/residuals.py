"""Panels of a report's residuals."""

import numpy as np
import xarray as xr
from scipy import special

from pymc_ppp.plots.render.axis import Axis
from pymc_ppp.plots.render.binning import binned_means, thin
from pymc_ppp.plots.render.panel import Panel
from pymc_ppp.plots.render.text import label_text

RESIDUAL_VISUALS = ("residuals", "means", "expected", "outlier", "groups")
EXPECTED = {"color": "B1", "linestyle": "C1", "width": 1.2, "label": "expected"}
HALF_NORMAL_MEAN = np.sqrt(2 / np.pi)
MOST_GROUPS = 13


def _dots(panel: Panel, x: np.ndarray, y: np.ndarray) -> None:
    kept = thin(x, y, most=1000)
    size, alpha = (14, 0.6) if len(kept) < 500 else (10, 0.45)
    panel.points("residuals", x[kept], y[kept], size=size, alpha=alpha, label="observation")


def quantile_panel(name: str, title: str, residuals: np.ndarray) -> Panel:
    """The sorted residuals against the standard Normal's quantiles."""
    ordered = np.sort(residuals[~np.isnan(residuals)])
    normal = special.ndtri((np.arange(len(ordered)) + 0.5) / len(ordered))
    panel = Panel(name, title, Axis("Normal quantile"), Axis("quantile residual"))
    _dots(panel, normal, ordered)
    ends = panel.extent()[0]
    panel.line("expected", ends, ends, **EXPECTED)
    return panel


def against_panel(
    name: str, title: str, along: str, x: np.ndarray, residuals: np.ndarray, spread: bool = False
) -> Panel:
    """The residuals, or for ``spread`` their sizes, against a covariate, with local means."""
    y = np.abs(residuals) if spread else residuals
    panel = Panel(
        name, title, Axis(along), Axis("absolute residual" if spread else "quantile residual")
    )
    _dots(panel, x, y)
    panel.hline("expected", HALF_NORMAL_MEAN if spread else 0, **EXPECTED)
    panel.line("means", *binned_means(x, y), color="C1", width=2.6, label="local mean")
    return panel


def data_panel(name: str, title: str, observed: np.ndarray) -> Panel:
    """The data in their order, for a report that has no residuals."""
    panel = Panel(name, title, Axis("position"), Axis("observed value"))
    _dots(panel, np.arange(len(observed)), observed)
    return panel


def outlier_panel(name: str, title: str, table: xr.Dataset) -> Panel:
    """The residuals against the data, so that the one furthest out can be found."""
    observed, residuals = table["observed"].values, table["residual"].values
    worst = np.argmax(np.nan_to_num(np.abs(residuals - np.median(residuals))))
    along = Axis(f"observed value (furthest: {observed[worst]:.5g})")
    panel = Panel(name, title, along, Axis("quantile residual"))
    _dots(panel, observed, residuals)
    panel.points(
        "outlier",
        observed[worst],
        residuals[worst],
        color="C1",
        marker="C5",
        size=45,
        label="furthest out",
    )
    return panel


def serial_panel(name: str, title: str, table: xr.Dataset) -> Panel:
    """Each time's residual against the one before; those at one time are pooled."""
    timed = table["time"].values >= 0
    codes = np.unique(table["time"].values[timed], return_inverse=True)[1]
    series = np.bincount(codes, table["residual"].values[timed]) / np.sqrt(np.bincount(codes))
    return against_panel(name, title, "the residual before it in time", series[:-1], series[1:])


def scores_panel(name: str, title: str, scores: xr.DataArray, what: str) -> Panel:
    """The groups whose z-scores lie furthest from 0, from the highest to the lowest."""
    furthest = np.argsort(-np.abs(scores.values))[:MOST_GROUPS]
    shown = scores[furthest[np.argsort(-scores.values[furthest])]]
    ticks = {float(i): label_text(label) for i, label in enumerate(shown[shown.dims[0]].values)}
    some = f", {len(shown)} furthest of {len(scores):,}" if len(shown) < len(scores) else ""
    lines = Axis(limits=(-0.7, len(shown) - 0.3), ticks=ticks, reverse=True)
    panel = Panel(name, title, Axis(f"z-score of the {what}{some}"), lines)
    panel.vline("expected", 0, **EXPECTED)
    panel.points("groups", shown, list(ticks), marker="C4", size=45, label="group")
    return panel
