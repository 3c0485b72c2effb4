"""The panel that sets p-values' distribution function against what a right model allows."""

import numpy as np

from pymc_ppp.plots.render.axis import Axis
from pymc_ppp.plots.render.binning import ecdf
from pymc_ppp.plots.render.panel import Panel

SAMPLE = {"label": "these p-values", "width": 2.2}
UNIFORM = {"label": "uniform", "color": "B1", "linestyle": "C1", "width": 1.3}
BOUND = {"label": "the 2α bound", "color": "C1", "linestyle": "C3"}


def distribution_panel(name: str, title: str, values: np.ndarray, *, log: bool = False) -> Panel:
    """The share of the values at or below each α, with α itself and min(1, 2α)."""
    x, y = ecdf(values)
    lowest = 0.5 / len(values) if log else 0.0
    # A log axis stops three decades past the last rank, so that one outlier cannot flatten it.
    start = np.clip(x[0] / 2, lowest / 1000, lowest)
    panel = Panel(
        name,
        title,
        Axis("α", log, (start, 1)),
        Axis("share of p-values ≤ α", log, (lowest, 1.2 if log else 1.03)),
    )
    panel.line("uniform", [start, 1], [start, 1], **UNIFORM)
    panel.line("bound", [start, 0.5, 1], [2 * start, 1, 1], **BOUND)
    x, y = np.r_[x[0], x, 1].clip(start), np.r_[0, y, 1].clip(lowest)
    panel.line("ecdf", x, y, **SAMPLE)
    return panel
