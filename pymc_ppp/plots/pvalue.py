"""Each statistic of the data against its replicates."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import xarray as xr

from pymc_ppp.plots.panels.replicates import (
    GROUP_VISUALS,
    REPLICATE_VISUALS,
    groups_panel,
    replicates_panel,
)
from pymc_ppp.plots.render.figure import Figure
from pymc_ppp.plots.render.panel import Panel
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

MOST_GROUP_PANELS = 12


def plot_pvalue(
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
    """Plot each statistic of the data against its replicates, under its p-value.

    A panel is a histogram, or bars if the statistic is discrete. A statistic with parameters
    varies on the data too, so each draw is a point, and p is the share above the diagonal. Where
    groups would take more than 12 panels, each statistic gets one, with a line for each group.

    Parameters
    ----------
    result : PValues
        From :func:`pvalue`.
    var_names : str or list of str, optional
        The observed variables to draw. A leading "~" leaves one out.
    coords : dict, optional
        The labels to draw, such as ``{"statistic": ["min", "max"]}``.
    backend : {"matplotlib", "bokeh", "plotly"}, optional
        Default: ArviZ's ``rcParams["plot.backend"]``.
    plot_collection : arviz_plots.PlotCollection, optional
        Draw into its plots, in reading order. It keeps its own heading and legend.
    labeller : arviz_base.labels.BaseLabeller, optional
        Turns names and coordinates into labels.
    visuals : dict, optional
        Keywords for a part of the figure, or False to hide it. Every plot has "title", "xlabel",
        "ylabel", "heading" and "legend". Here a histogram has "replicated", "observed" and
        "observed_text"; a scatter "draws" and "equal"; the draws' own tails "tails" and "p"; and
        groups "outer", "inner" and "observed".
    **pc_kwargs
        For ``PlotCollection.wrap``: ``col_wrap``, ``figure_kwargs``, or ``aes`` over "panel".

    Returns
    -------
    arviz_plots.PlotCollection
        With one dimension, "panel".

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_ppp as ppp
    >>> from arviz_base import from_dict
    >>> y = np.random.default_rng(1).normal(size=(1, 501, 20))
    >>> fit = from_dict({"observed_data": {"y": y[0, 0]}, "posterior_predictive": {"y": y[:, 1:]}})
    >>> pc = ppp.plot_pvalue(ppp.pvalue(fit, ["min", "std"]))
    """
    require_rows(result, pointwise=False)
    variables = choose(result.variables, var_names, coords)
    crowded = sum(rows["p"].size for rows in variables.values()) > MOST_GROUP_PANELS
    gathered = [name for name, rows in variables.items() if crowded and _has_groups(rows)]
    return Figure(
        _panels(variables, gathered, labeller_or_default(labeller)),
        known=REPLICATE_VISUALS + GROUP_VISUALS,
        columns=2 if gathered else None,
    ).draw(backend, plot_collection, visuals, **pc_kwargs)


def _has_groups(rows: xr.Dataset) -> bool:
    return rows["p"].size > rows.sizes["statistic"]


def _panels(
    variables: dict[str, xr.Dataset], gathered: list[str], labeller: Any
) -> Iterator[Panel]:
    for name, rows in variables.items():
        if name in gathered:
            for i, statistic in enumerate(rows.indexes["statistic"]):
                label = labeller.make_label_flat(name, {"statistic": statistic}, {"statistic": i})
                yield groups_panel(label, rows.isel(statistic=i), labeller)
        else:
            for label, isel in each_row(name, rows, labeller):
                row = rows.isel(isel)
                yield replicates_panel(label, row_title(label, row), row)
