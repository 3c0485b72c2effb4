"""Panels that set a statistic of the data against that of the replicates."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_ppp.core.estimators import Precision
from pymc_ppp.plots.render.axis import Axis, rows_axis
from pymc_ppp.plots.render.binning import MOST_POINTS, bulk, by_weight, histogram
from pymc_ppp.plots.render.panel import Panel, message_panel
from pymc_ppp.plots.render.selection import cell_label
from pymc_ppp.plots.render.text import label_text, p_text

REPLICATE_VISUALS = ("replicated", "observed", "observed_text", "draws", "equal", "tails", "p")
GROUP_VISUALS = ("outer", "inner", "observed")
MOST_GROUPS = 100
FAR = 4  # ranges of the replicates, past which the observed value is pointed at, not drawn


def replicates_panel(name: str, title: str, row: xr.Dataset, *, by_mean: bool = False) -> Panel:
    """One p-value's draws, in the form that suits its statistic.

    With ``by_mean``, a statistic with parameters is shown by its posterior mean if that lies in the
    replicates' tails. If not, the mean hides why a check failed: draws may stray to both sides.
    """
    if row["mark"] == Precision.UNDEFINED:
        where = "the data" if row["observed"].isnull() else "any replicate"
        return message_panel(name, title, f"The statistic has no value on {where}.")
    realised, replicated, upper = _draws(row, "realised", "replicated", "upper")
    if not np.isfinite(replicated).any():
        return _tails(name, title, upper[~np.isnan(upper)], float(row["p"]))
    drawn = ~np.isnan(replicated)
    in_tails = abs(np.mean(replicated[drawn] > float(row["observed"])) - 0.5) > 0.45
    if row["parametric"] and not (by_mean and in_tails) and np.isfinite(realised).any():
        return _scatter(name, title, realised[drawn], replicated[drawn])
    return _histogram(name, title, replicated[drawn], float(row["observed"]))


def _draws(rows: xr.Dataset, *fields: str) -> list[np.ndarray]:
    """Each field as equally likely draws, down the first axis."""
    kept = by_weight(rows["weight"].transpose("chain", "draw"))
    arrays = (rows[field].transpose("chain", "draw", *rows["p"].dims).values for field in fields)
    return [values.reshape(-1, *values.shape[2:])[kept] for values in arrays]


def _left_out(shown: np.ndarray) -> str:
    return "" if shown.all() else f" ({100 * np.mean(~shown):.2g}% not shown)"


def _histogram(name: str, title: str, replicated: np.ndarray, observed: float) -> Panel:
    shown = bulk(replicated)
    edges, heights = histogram(replicated[shown])
    low, high = edges[0], edges[-1]
    far = max(low - observed, observed - high) > FAR * (high - low)
    room = 10 * (high - low) if len(heights) == 1 else 0  # else one bar would fill the panel
    limits = (low - room, high + room) if room else (None, None)
    panel = Panel(
        name,
        title,
        Axis(f"statistic{_left_out(shown)}", limits=limits),
        Axis("share of replicates", limits=(0, heights.max() * (1.25 if far else 1.05))),
    )
    panel.bars("replicated", edges, heights, label="replicates")
    if not far:
        panel.vline("observed", observed, label="observed")
        return panel
    x, side, text = (
        (low - 0.9 * room, "left", f"← observed {observed:.4g}")
        if observed < low
        else (high + 0.9 * room, "right", f"observed {observed:.4g} →")
    )
    panel.text("observed_text", x, 1.14 * heights.max(), text, horizontal_align=side)
    return panel


def _scatter(name: str, title: str, realised: np.ndarray, replicated: np.ndarray) -> Panel:
    shown = bulk(realised) & bulk(replicated)
    x, y = realised[shown], replicated[shown]
    panel = Panel(
        name,
        title,
        Axis(f"statistic of the data{_left_out(shown)}"),
        Axis("statistic of a replicate"),
    )
    kept = slice(None, None, 1 + len(x) // (MOST_POINTS + 1))
    panel.points("draws", x[kept], y[kept], size=9, alpha=0.4, label="a draw")
    ends = panel.extent()[1]
    panel.line("equal", ends, ends, color="B1", linestyle="C1", label="equal")
    return panel


def _tails(name: str, title: str, upper: np.ndarray, p: float) -> Panel:
    """With an exact tail there may be no replicates, but each draw has a p-value of its own."""
    x, y = (
        Axis("upper tail, given a draw", limits=(-0.03, 1.03)),
        Axis("share of draws", limits=(0, None)),
    )
    panel = Panel(name, title, x, y)
    counts, edges = np.histogram(upper.clip(0, 1), np.linspace(0, 1, 26))
    panel.bars("tails", edges, counts / len(upper), color="C2", label="each draw's tail")
    panel.vline("p", p, linestyle="C2", label="their mean, p")
    return panel


def groups_panel(label: str, rows: xr.Dataset, labeller: Any) -> Panel:
    """One statistic in many groups, a line for each, the most surprising first."""
    dims = rows["p"].dims
    corrected, uncorrected, observed = (
        rows[field].transpose(*dims).values.ravel()
        for field in ("p_corrected", "p_uncorrected", "observed")
    )
    present = int(np.isfinite(corrected).sum())
    order = np.argsort(uncorrected, kind="stable")[: min(present, MOST_GROUPS)]
    realised, replicated, upper = (
        values.reshape(len(values), -1)[:, order]
        for values in _draws(rows, "realised", "replicated", "upper")
    )
    what, values, data = "statistic", replicated, observed[order]
    if np.isnan(replicated).all():
        what, values, data = "upper tail, given a draw", upper, np.full(len(order), np.nan)
    elif rows["parametric"]:
        what, values, data = (
            "replicate's statistic − the data's",
            replicated - realised,
            0 * data,
        )

    undefined = rows["mark"].transpose(*dims).values.ravel() == Precision.UNDEFINED
    shown = np.where(undefined, np.nan, corrected)
    lines = rows_axis(
        f"{label_text(cell_label(rows['p'], i, labeller))}: {p_text(shown[i])}" for i in order
    )
    count = f"{len(order)} of {present:,}" if present > len(order) else present
    title = f"{label}\n{count} groups, by corrected p (least {p_text(np.nanmin(corrected))})"
    panel = Panel(label, title, Axis(what), lines)
    _strokes(panel, "outer", values, 0.95, width=1.2)
    _strokes(panel, "inner", values, 0.5, width=4)
    style = {"color": "B1", "marker": "C4", "size": 36, "label": "observed value"}
    panel.points("observed", data, np.arange(len(order)), **style)
    return panel


def _strokes(panel: Panel, name: str, values: np.ndarray, share: float, width: float) -> None:
    """A level stroke over the middle ``share`` of each column."""
    ends = np.full((values.shape[1], 3), np.nan)
    for line, column in enumerate(values.T):
        if (finite := column[np.isfinite(column)]).size:
            ends[line, :2] = np.quantile(finite, [0.5 - share / 2, 0.5 + share / 2])
    lines = np.repeat(np.arange(len(ends)), 3)
    panel.line(name, ends.ravel(), lines, width=width, label=f"{share:.0%} of draws")
