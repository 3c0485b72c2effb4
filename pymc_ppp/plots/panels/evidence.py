"""A panel for each type of evidence."""

from dataclasses import replace
from functools import singledispatch
from typing import Any

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.plots.render.axis import LABEL_LETTERS, Axis, axis_of, rows_axis
from pymc_ppp.plots.render.binning import GOLDEN, thin
from pymc_ppp.plots.render.panel import Panel, message_panel
from pymc_ppp.plots.render.text import label_text
from pymc_ppp.results.evidence import (
    Evidence,
    Frequencies,
    GroupScores,
    Map,
    Quantiles,
    Scatter,
    band_reach,
)

EVIDENCE_VISUALS = (
    *("residuals", "means", "expected", "band", "outlier", "groups", "names"),
    *("frequencies", "range", "above", "below"),
)
EXPECTED = {"color": "B1", "linestyle": "C1", "width": 1.2, "label": "expected"}
BAND: dict[str, Any] = {"color": "B3", "alpha": 0.3, "label": "95% band"}
OUTLIER = {"color": "C1", "marker": "C4", "size": 45, "label": "furthest out"}
MOST_ROWS = 14
MOST_TICKS = 31  # groups past which an axis no longer names some of them
MOST_NAMED = 6
# Local means that stay this near what is expected would be lost among so many residuals.
FAINT, MANY = 0.25, 1500
SKEWED = 8  # the ratio of the largest value to the median, past which an axis is logarithmic


@singledispatch
def evidence_panel(evidence: Evidence, name: str, title: str) -> Panel:
    raise TypeError(f"There is no panel for {type(evidence).__name__}.")


def dots(panel: Panel, x: Array, y: Array, alpha: float = 0.6) -> None:
    kept = thin(np.log(x) if panel.x.log else x, y, most=1000)
    size, alpha = (18, alpha) if len(kept) < 300 else (10, 0.6 * alpha)
    panel.points("residuals", x[kept], y[kept], size=size, alpha=alpha, label="residual")


@evidence_panel.register
def _scatter(scatter: Scatter, name: str, title: str) -> Panel:
    if not len(scatter.x):
        return message_panel(name, title, f"No residual has a value of {scatter.along}.")
    along, axis = _unskewed(*axis_of(scatter.along, np.concatenate([scatter.x, scatter.centres])))
    x, centres = np.split(along, [len(scatter.x)])
    reach, expected = band_reach(len(centres)) * scatter.errors, scatter.expected
    faint = max(reach.min(), np.abs(scatter.means - expected).max()) < FAINT
    faint = faint and len(x) > MANY and not scatter.marked
    panel = Panel(name, title, axis, Axis(f"mean {scatter.what}" if faint else scatter.what))
    if not faint:
        dots(panel, x if axis.log else _jittered(x), scatter.y)
    panel.band("band", centres, expected - reach, expected + reach, **BAND)
    panel.hline("expected", expected, **EXPECTED)
    panel.line("means", centres, scatter.means, color="C1", width=2.6, label="local mean")
    if scatter.marked:
        _mark(panel, x, scatter.y, len(x) - 1, scatter.marked)
    return panel


def _jittered(x: Array) -> Array:
    """Points at a few values are spread sideways, so that they do not hide each other."""
    gaps = np.diff(np.unique(x))
    if not 0 < len(gaps) < min(MOST_ROWS, len(x) / 5):
        return x
    return x + 0.25 * gaps.min() * (np.arange(len(x)) * GOLDEN % 1 - 0.5)


def _unskewed(x: Array, axis: Axis) -> tuple[Array, Axis]:
    """Values that huddle near 0 are spread out: by their logarithm, or with zeros their root."""
    if axis.ticks is not None or x.min() < 0 or not 0 < SKEWED * np.median(x) < x.max():
        return x, axis
    if x.min() > 0:
        return x, replace(axis, log=True)
    ticks = [float(f"{tick:.1g}") for tick in x.max() * np.array([0, 0.04, 0.25, 0.65])]
    return np.sqrt(x), replace(axis, ticks={np.sqrt(tick): f"{tick:g}" for tick in ticks})


@evidence_panel.register
def _quantiles(quantiles: Quantiles, name: str, title: str) -> Panel:
    if not quantiles.size:
        return message_panel(name, title, "No residual is defined.")
    normal, z = quantiles.expected(), quantiles.z
    panel = Panel(name, title, Axis("Normal quantile"), Axis(f"each {quantiles.noun}'s residual"))
    panel.band("band", normal, *quantiles.band(), **BAND)
    panel.line("expected", normal[[0, -1]], normal[[0, -1]], **EXPECTED)
    dots(panel, normal, z, alpha=1)
    if quantiles.marked:
        _mark(panel, normal, z, int(np.abs(z - quantiles.marked_z).argmin()), quantiles.marked)
    return panel


def _mark(panel: Panel, x: Array, y: Array, index: int, label: str) -> None:
    panel.points("outlier", x[index], y[index], **OUTLIER)
    panel.name_points("names", x[[index]], y[[index]], {0: label})


@evidence_panel.register
def _groups(groups: GroupScores, name: str, title: str) -> Panel:
    """In the groups' own order, which is that of the weekdays, or of the lags."""
    scored = np.isfinite(groups.scores) & (groups.scores != 0)  # 0 stands for no information
    if not scored.any():
        return message_panel(name, title, "No group has a score.")
    labels, scores = groups.labels[scored], groups.scores[scored]
    reach, what = band_reach(len(scores)), Axis(f"z-score of the {groups.what}")
    outside = np.abs(scores) > reach
    if len(scores) <= MOST_ROWS:
        rows = replace(rows_axis(map(label_text, labels)), label=groups.grouping)
        panel, x, y = Panel(name, title, what, rows), scores, np.arange(len(scores))
        panel.band("band", [-reach, reach], -1, len(scores), **BAND)
        panel.vline("expected", 0, **EXPECTED)
    else:
        (x, axis), y = axis_of(groups.grouping, labels), scores
        if labels.dtype.kind not in "iufM" and len(labels) > MOST_TICKS:
            axis = replace(axis, label=f"{groups.grouping} ({len(labels):,} groups)", ticks={})
        panel = Panel(name, title, axis, what)
        panel.band("band", [x.min(), x.max()], -reach, reach, **BAND)
        panel.hline("expected", 0, **EXPECTED)
    inside, beyond = (thin(np.where(among, x, np.nan), y) for among in (~outside, outside))
    size = 45 if len(scores) <= MOST_TICKS else 18
    panel.points("groups", x[inside], y[inside], size=size, label="residual")
    panel.points("outlier", x[beyond], y[beyond], **OUTLIER)
    if len(scores) > MOST_ROWS:
        furthest = np.argsort(-np.abs(scores))[: np.clip(outside.sum(), 1, MOST_NAMED)]
        panel.name_points("names", x, y, {i: labels[i] for i in furthest})
    return panel


@evidence_panel.register
def _frequencies(frequencies: Frequencies, name: str, title: str) -> Panel:
    x = np.arange(len(frequencies.labels), dtype=float)
    crowded = len(x) * max(len(label) + 1 for label in frequencies.labels) > LABEL_LETTERS
    ticks = {i: "\n" * int(crowded and i % 2) + frequencies.labels[int(i)] for i in x}
    panel = Panel(name, title, Axis("value", ticks=ticks), Axis("observations", limits=(0, None)))
    edges = np.column_stack([x - 0.4, x + 0.4]).ravel()
    heights = np.column_stack([frequencies.observed, 0 * x]).ravel()[:-1]
    panel.bars("frequencies", edges, heights, label="observed")
    # A range of no width still shows.
    high = np.maximum(frequencies.high, frequencies.low + 0.01 * heights.max())
    panel.intervals(
        "range", x, frequencies.low, high, color="C1", width=5, label="model's 95% range"
    )
    return panel


@evidence_panel.register
def _map(places: Map, name: str, title: str) -> Panel:
    """A place's marker grows as its z-score passes 1, and again past 2."""
    panel = Panel(name, title, Axis("first coordinate"), Axis("second coordinate"))
    steps, largest = np.digitize(np.abs(places.scores), [1, 2]), min(160, 20_000 / len(places.x))
    for step, share in enumerate((0.12, 0.45, 1)):
        for visual, side, style in (
            ("above", places.scores >= 0, {"color": "C1", "marker": "C2"}),
            ("below", places.scores < 0, {}),
        ):
            shared = {"size": share * largest, "alpha": 0.75, "label": f"{visual} the model"}
            among = side & (steps == step)
            panel.points(visual, places.x[among], places.y[among], **style, **shared)
    return panel
