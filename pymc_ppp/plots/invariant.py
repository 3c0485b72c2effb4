"""The density that ranks a statistic's values, and the region that an invariant p-value counts."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_ppp.engine.discrepancy import element_labels
from pymc_ppp.plots.render.axis import Axis
from pymc_ppp.plots.render.figure import Figure
from pymc_ppp.plots.render.panel import Panel
from pymc_ppp.plots.render.selection import labeller_or_default, require_result
from pymc_ppp.results.invariant import InvariantPValue

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

CONTOURS = (0.5, 0.05)
COUNTED: dict[str, Any] = {"color": "C1", "label": "counted in p"}
PLAIN: dict[str, Any] = {"color": "B2", "linestyle": "C1"}
VISUALS = ("corrected", "plain", "counted", "uncounted", "boundary", "observed")


def plot_invariant(
    result: InvariantPValue,
    *,
    backend: str | None = None,
    plot_collection: "PlotCollection | None" = None,
    labeller: Any = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
    """Plot the corrected and plain densities, the observed value and the region that is counted.

    A discrete statistic gets a stroke for each value. A pair gets the contours outside which the
    p-value is below 0.5 and 0.05, over its replicates; a triple gets a panel for each pair.

    Parameters
    ----------
    result : InvariantPValue
        What :func:`invariant_pvalue` returned.
    backend, plot_collection, labeller, **pc_kwargs
        As in :func:`plot_pvalue`.
    visuals : dict, optional
        Keywords, or False, for "corrected", "plain", "counted", "uncounted", "boundary" and
        "observed".

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> import pymc_ppp as ppp
    >>> result = ppp.invariant_pvalue([1, 2, 2, 3, 4, 9], "skew", null="normal", draws=5000)
    >>> pc = ppp.plot_invariant(result)
    """
    require_result(result, InvariantPValue, "invariant_pvalue")
    label = labeller_or_default(labeller).make_label_flat(result.statistic, {}, {})
    title = f"p = {result.p:.2g}; with no volume correction, {result.p_density:.2g}"
    scalar = len(result.observed) == 1
    return Figure(
        [_scalar(result, label, title)] if scalar else _pairs(result, label, title),
        heading=f"{label} against {result.null}",
        known=VISUALS,
    ).draw(backend, plot_collection, visuals, **pc_kwargs)


def _scalar(result: InvariantPValue, label: str, title: str) -> Panel:
    law, height = result.law, "probability" if result.discrete else "density"
    panel = Panel(label, title, Axis(label), Axis(height, limits=(0, None)))
    if result.discrete:
        for name, rows, style in _groups(law):
            x, top = law["value"].values[rows, 0], law["probability"].values[rows]
            panel.intervals(name, x, 0, top, width=4, **style)
    else:
        t, density = law["t0"].values, law["corrected"].values
        panel.band("counted", t, 0, np.where(law["region"], density, 0), alpha=0.5, **COUNTED)
        panel.line("plain", t, law["plain"].values, label="plain density", **PLAIN)
        panel.line("corrected", t, density, label="corrected density")
    panel.vline("observed", result.observed[0], label="observed")
    return panel


def _groups(law: xr.Dataset) -> list[tuple[str, np.ndarray, dict[str, Any]]]:
    counted = law["counted"].values
    others = {"color": "B3", "label": "more probable"}
    both = [("uncounted", ~counted, others), ("counted", counted, COUNTED)]
    return [group for group in both if group[1].any()]


def _pairs(result: InvariantPValue, label: str, title: str) -> Iterator[Panel]:
    law, names = result.law, element_labels(label, len(result.observed))
    for pair in map(list, combinations(range(len(names)), 2)):
        x, y = (names[i] for i in pair)
        panel = Panel(f"{x}, {y}", title, Axis(x), Axis(y))
        for name, rows, style in _groups(law):
            panel.points(name, *law["value"].values[rows][:, pair].T, size=10, **style)
        if "t1" in law.dims:
            levels = " and ".join(map(str, CONTOURS))
            plain, corrected = (_contours(law[key], CONTOURS) for key in ("p_density", "p"))
            panel.line("plain", *plain, label=f"plain p = {levels}", **PLAIN)
            panel.line("corrected", *corrected, label=f"invariant p = {levels}")
            panel.line("boundary", *_contours(law["p"], (result.p,)), color="C1", width=1.2)
        at = np.array(result.observed)[pair, None]
        panel.points("observed", *at, color="B1", marker="C4", size=70, label="observed")
        yield panel


def _contours(field: xr.DataArray, levels: tuple[float, ...]) -> np.ndarray:
    """The x and y of the level curves, parted by NaN."""
    from contourpy import contour_generator

    curves = contour_generator(field["t0"].values, field["t1"].values, field.values.T)
    gap = np.full((1, 2), np.nan)
    parts: list[Any] = [
        part for level in levels for line in curves.lines(level) for part in (line, gap)
    ]
    return np.concatenate([gap, *parts]).T
