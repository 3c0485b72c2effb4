"""Both estimators' running values, with their Monte Carlo errors."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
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
    require_rows,
)
from pymc_ppp.plots.render.text import row_title
from pymc_ppp.results.pvalues import PValues

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

STYLES = {"indicator": {"color": "C1", "linestyle": "C1"}, "tail": {"color": "C0"}}
LIMIT = {
    "color": "C1",
    "linestyle": "C3",
    "width": 1.2,
    "label": "indicator's limit at a count of 0",
}
SMALL = 0.01  # a tail below this gets a log axis
ROUNDING = 1e-14  # 1 − p below this is rounding error


def plot_convergence(
    result: PValues,
    *,
    var_names: VarNames = None,
    coords: Coords = None,
    backend: str | None = None,
    plot_collection: "PlotCollection | None" = None,
    labeller: Any = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
    """Plot each estimator's running p-value, in a band of two Monte Carlo errors.

    The curves follow the draws that the result kept; a dotted line marks the value from all of
    them. A tail below 0.01 gets a log axis, where a count of 0 shows as its upper limit.

    Parameters
    ----------
    result : PValues
        From :func:`pvalue`. A row with an exact tail shows both estimators.
    var_names, coords, backend, plot_collection, labeller, **pc_kwargs
        As in :func:`plot_pvalue`.
    visuals : dict, optional
        Keywords, or False, for "indicator", "indicator_error", "limit", "tail", "tail_error" and
        "final".

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_ppp as ppp
    >>> from arviz_base import from_dict
    >>> y = np.random.default_rng(1).normal(size=(1, 501, 20))
    >>> fit = from_dict({"observed_data": {"y": y[0, 0]}, "posterior_predictive": {"y": y[:, 1:]}})
    >>> pc = ppp.plot_convergence(ppp.pvalue(fit, "min"))
    """
    require_rows(result, pointwise=False)
    chosen = replace(result, variables=choose(result.variables, var_names, coords))
    return Figure(
        _panels(chosen, labeller_or_default(labeller)),
        known=[*STYLES, *(f"{name}_error" for name in STYLES), "limit", "final"],
    ).draw(backend, plot_collection, visuals, **pc_kwargs)


def _panels(result: PValues, labeller: Any) -> Iterator[Panel]:
    for name, rows in result.variables.items():
        for label, isel in each_row(name, rows, labeller):
            alone = rows.isel({dim: [i] for dim, i in isel.items()})
            running = replace(result, variables={name: alone}).convergence()[name]
            row = rows.isel(isel)
            if row["p"].isnull():
                yield message_panel(label, row_title(label, row), "The statistic has no value.")
            else:
                yield _panel(label, row, running.squeeze(list(isel)), result.ties)


def _panel(label: str, row: xr.Dataset, running: xr.Dataset, ties: str) -> Panel:
    values, final, side = running["p"], float(row["p"]), "p"
    tails_sum_to_one = ties == "mid" or row["tie"] == 0
    if tails_sum_to_one and row["p_lower"] < SMALL:
        values = (1 - values).where(lambda lower: (lower > ROUNDING) | lower.isnull(), 0)
        final, side = float(row["p_lower"]), "p_lower"
    log, floor = final < SMALL, 0.0
    if log:
        seen = np.r_[values.values.ravel(), final, 1 / running["draws"].values]
        floor = max(seen[seen > 0].min() / 10, 1e-300)
    y = Axis(side, log, (floor if log else None, None))
    panel = Panel(label, row_title(label, row), Axis("draws", log=True), y)
    for name, style in STYLES.items():
        p, error = values.sel(estimator=name).values, running["mcse"].sel(estimator=name).values
        if (kept := np.isfinite(p + error)).any():
            p, error, draws = p[kept], error[kept], running["draws"].values[kept]
            low, high = (p - 2 * error).clip(floor, 1), (p + 2 * error).clip(floor, 1)
            panel.band(f"{name}_error", draws, low, high, color=style["color"])
            if name == "indicator" and (p < floor).any():
                limit = np.where(p < floor, high, np.nan)
                panel.line("limit", draws, limit, **LIMIT)
            key = f"{name}, ± 2 errors" if (p >= floor).any() else None
            panel.line(name, draws, np.where(p < floor, np.nan, p), label=key, **style)
    if final >= floor:
        panel.hline("final", final, linestyle="C2", width=1.2, label="from all draws")
    return panel
