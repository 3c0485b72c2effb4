"""A report's residuals against a predictor, a grouping, time, space or the fitted value."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ppp.core.options import listing
from pymc_ppp.plots.panels.evidence import EVIDENCE_VISUALS
from pymc_ppp.plots.panels.residuals import (
    has_residuals,
    table_label,
    view_of,
    view_panel,
    views_of,
)
from pymc_ppp.plots.render.figure import Figure
from pymc_ppp.plots.render.panel import Panel
from pymc_ppp.plots.render.selection import VarNames, choose, labeller_or_default, require_result
from pymc_ppp.results.report import Report

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

MOST_PANELS = 12


def plot_residuals(
    report: Report,
    against: Any = None,
    *,
    var_names: VarNames = None,
    backend: str | None = None,
    plot_collection: "PlotCollection | None" = None,
    labeller: Any = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
    """Plot the quantile residuals against anything, whether or not its check failed.

    Numbers and dates get the residuals with their local means, a grouping each group's z-score,
    and space a map. Under the model, a whole curve or set of groups stays in its band 95% of the
    time.

    Parameters
    ----------
    report : Report
        From :func:`check`, with a model.
    against : str, array_like, or a list or dict of these, optional
        The name of a predictor or grouping in the report; "fitted", "time", "space", "position"
        or "quantiles" (a Q–Q plot); or a number, date or label for each residual, in the data's
        order. By default, all that the report has, up to 12 panels.
    var_names, backend, plot_collection, labeller, **pc_kwargs
        As in :func:`plot_pvalue`. ``var_names`` may name a level.
    visuals : dict, optional
        Keywords, or False, for "residuals", "means", "expected", "band", "groups", "outlier",
        "names", and a map's "above" and "below".

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> import numpy as np, pymc_ppp as ppp, scipy.stats
    >>> from arviz_base import from_dict
    >>> rng = np.random.default_rng(1)
    >>> age, y = rng.normal(size=(2, 80))
    >>> mu = rng.normal(y.mean(), 80**-0.5, (4, 250))
    >>> fit = from_dict({"posterior": {"mu": mu}, "observed_data": {"y": y}})
    >>> report = ppp.check(fit, model=lambda mu: scipy.stats.norm(mu), covariates={"age": age})
    >>> pc = ppp.plot_residuals(report, against="age")
    """
    require_result(report, Report, "check")
    if not report.residuals:
        raise ValueError("This report checks only priors, which have no residuals. Use plot_check.")
    labeller, chosen = labeller_or_default(labeller), choose(report.residuals, var_names, None)
    lacking = [name for name, table in chosen.items() if not has_residuals(table)]
    if len(lacking) == len(chosen) or (lacking and var_names is not None):
        raise ValueError(
            f"There are no quantile residuals of {listing(lacking)}. They need check(model=), "
            "and a likelihood with a distribution function. Use plot_check."
        )
    tables = {
        table_label(name, table, labeller): table
        for name, table in chosen.items()
        if name not in lacking
    }
    notes = [f"There are no quantile residuals of {listing(lacking)}."] if lacking else []
    if against is None:
        every = [(label, *view) for label in tables for view in views_of(tables[label]).items()]
        every = [(label, key, view) for label, key, view in every if key != "position"]
        panels = (view_panel(label, key, view()) for label, key, view in every[:MOST_PANELS])
        if len(every) > MOST_PANELS:
            notes.append(f"The first {MOST_PANELS} of {len(every):,}: choose with against=.")
    else:
        items = _listed(against, [table.sizes["value"] for table in tables.values()])
        panels = (panel for key, item in items for panel in _panels(tables, key, item))
    figure = Figure(panels, " ".join(notes), EVIDENCE_VISUALS)
    return figure.draw(backend, plot_collection, visuals, **pc_kwargs)


def _listed(against: Any, sizes: list[int]) -> list[tuple[str | None, Any]]:
    """Each item with its name. A list as long as the residuals has a label for each of them."""
    if isinstance(against, Mapping | pd.DataFrame):
        return [(str(name), against[name]) for name in against]
    several = isinstance(against, list | tuple) and len(against) not in sizes
    several = several and all(isinstance(item, str) or np.ndim(item) for item in against)
    return [(getattr(item, "name", None), item) for item in (against if several else [against])]


def _panels(tables: dict[str, xr.Dataset], name: str | None, against: Any) -> Iterator[Panel]:
    """A panel for each variable that can be drawn against it."""
    if isinstance(against, str):
        views = {label: views_of(table) for label, table in tables.items()}
        if not (having := [label for label in views if against in views[label]]):
            known = dict.fromkeys(key for own in views.values() for key in own)
            raise ValueError(
                f"The report has no {against!r}. Choose from: {listing(known)}. "
                "Or pass its values, or give it to check as covariates=, by=, order= or space=."
            )
        yield from (view_panel(label, against, views[label][against]()) for label in having)
        return
    sizes = {label: table["residual"].shape for label, table in tables.items()}
    if np.shape(against) not in sizes.values():
        raise ValueError(
            f"against has shape {np.shape(against)}, but the residuals have {sizes}. Pass a flat "
            "value for each one that is not missing, or give it to check as covariates= or by=."
        )
    column, name = pd.Series(against).infer_objects(), str(name or "x")
    for label in (label for label in tables if sizes[label] == column.shape):
        yield view_panel(label, name, view_of(name, column, tables[label]["residual"].values))
