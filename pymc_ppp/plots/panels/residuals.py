"""Panels of the residuals that a report keeps, whether or not a check failed."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ppp.core.tails import Array
from pymc_ppp.design.space import cells_of, centres_of
from pymc_ppp.fit.strata import storable
from pymc_ppp.plots.panels.evidence import evidence_panel
from pymc_ppp.plots.render.panel import Panel
from pymc_ppp.results.evidence import Evidence, GroupScores, Map, Quantiles, Scatter

Views = dict[str, Callable[[], Evidence]]
MAP_DEPTH = 8  # so 256 cells at most


def has_residuals(table: xr.Dataset) -> bool:
    """Checks that count replicates leave no quantile residuals."""
    return bool(table.attrs["quantile_residuals"])


def table_label(name: str, table: xr.Dataset, labeller: Any) -> str:
    """A level with several columns keeps the residuals of one, so that is named."""
    part = {"part": table.attrs["part"]} if "part" in table.attrs else {}
    return labeller.make_label_flat(name, part, dict.fromkeys(part, 0))


def views_of(table: xr.Dataset) -> Views:
    """What a variable's residuals can be drawn against. The user's names come before ours."""
    z = table["residual"].values
    views: Views = {"quantiles": partial(Quantiles.of, table.attrs.get("noun", "value"), z)}
    if "fitted" in table and np.ptp(table["fitted"].values) > 0:
        views["fitted"] = partial(Scatter.of, "fitted value", table["fitted"].values, z)
    if "time" in table:
        views["time"] = partial(_in_time, table)
    if "space" in table:
        views["space"] = partial(_in_space, table["space"].values, z)
    for key in (str(key) for key in table if str(key).startswith("group_means")):
        name, codes = table[key].attrs["grouping"], table.get(key.replace("means", "codes"))
        scores = table[key].values if codes is None else _pooled(codes.values, z)  # None: format 1
        views[name] = partial(GroupScores, name, "mean", table[table[key].dims[0]].values, scores)
    for i, name in enumerate(table.indexes.get("covariate", ())):
        views[name] = partial(Scatter.of, name, table["covariates"].values[i], z)
    views.setdefault("position", partial(Scatter.of, "position", np.arange(len(z)), z))
    return views


def view_of(name: str, column: pd.Series, z: Array) -> Evidence:
    """The residuals against numbers, dates or labels."""
    if column.dtype.kind == "M":
        return Scatter.of(name, column.dt.tz_localize(None).to_numpy(), z)
    if column.dtype.kind in "iuf":
        return Scatter.of(name, column.to_numpy(float), z)
    codes, labels = pd.factorize(column, sort=True)
    return GroupScores(name, "mean", storable(labels), _pooled(codes, z))


def view_panel(label: str, against: str, evidence: Evidence) -> Panel:
    along = evidence.along if isinstance(evidence, Scatter) else against
    title = "the residuals' shape" if isinstance(evidence, Quantiles) else f"residuals by {along}"
    return evidence_panel(evidence, f"{label} {against}", f"{label}: {title}")


def _in_time(table: xr.Dataset) -> Scatter:
    codes, times = table["time"].values, table.get("times")
    timed = codes >= 0
    numeric = times is not None and times.dtype.kind in "iufM"
    x = table["times"].values[codes] if numeric else codes
    return Scatter.of("time", x[timed], table["residual"].values[timed])


def _in_space(places: Array, z: Array) -> Map:
    cells = cells_of(places, MAP_DEPTH)
    x, y = centres_of(places, cells)[:2]
    return Map(x, y, _pooled(cells, z))


def _pooled(codes: Array, z: Array) -> Array:
    """Each code's z-score. −1 is no code."""
    return np.bincount(codes + 1, z)[1:] / np.sqrt(np.bincount(codes + 1)[1:].clip(min=1))
