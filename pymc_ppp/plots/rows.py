"""The rows of a ``PValues``: choosing them, and naming each with its p-value."""

from collections.abc import Iterator
from typing import Any

import xarray as xr

from pymc_ppp.core.estimators import Precision
from pymc_ppp.plots.render.text import p_text
from pymc_ppp.plots.selection import (
    Coords,
    VarNames,
    at_coords,
    cells,
    checked_coords,
    chosen_names,
    require_result,
)
from pymc_ppp.results.pvalues import PValues


def require_rows(result: Any, pointwise: bool) -> None:
    """Refuse anything but a result of ``pointwise``, or else of ``pvalue``."""
    call, other = ("pointwise", "pvalue") if pointwise else ("pvalue", "pointwise")
    require_result(result, PValues, call)
    if result.pointwise != pointwise:
        raise ValueError(f"This is a result of ppp.{other}. Draw it with ppp.plot_{other}.")


def chosen_variables(
    variables: dict[str, xr.Dataset], var_names: VarNames, coords: Coords
) -> dict[str, xr.Dataset]:
    """The variables asked for, each cut by those of the ``coords`` that it has."""
    chosen = {name: variables[name] for name in chosen_names(list(variables), var_names)}
    for key, wanted in checked_coords(coords).items():
        having = [name for name, rows in chosen.items() if key in (*rows.dims, *rows.coords)]
        for name in having or list(chosen):  # if none has it, the first says what it does have
            chosen[name] = at_coords(chosen[name], {key: wanted})
    return chosen


def each_row(name: str, rows: xr.Dataset, labeller: Any) -> Iterator[tuple[str, dict]]:
    """The label and the position of each p-value of one variable."""
    for sel, isel in cells(rows["p"], rows["p"].dims):
        if rows["p_corrected"][isel].notnull():
            yield labeller.make_label_flat(name, sel, isel), isel


def row_title(label: str, row: xr.Dataset) -> str:
    """The label over the p-value, which is given by its lower tail when it is near 1."""
    if row["mark"] == Precision.UNDEFINED:
        return f"{label}\np is undefined"
    if row["mark"] == Precision.CONSTANT:
        return f"{label}\np = {p_text(float(row['p']))}: the statistic never varies"
    side = "p_lower" if row["p_lower"] < min(float(row["p"]), 0.05) else "p"
    value = f"= {p_text(float(row[side]))}"
    if row["mark"] == Precision.ROUGH:
        value = f"~ {float(row[side]):.1g}"
    elif row["mark"] == Precision.BOUND:
        counted = row["estimator"] == "indicator"
        value = f"< 1/{float(row['draws']):.0f}" if counted else f"< {float(row['resolution']):.0e}"
    return f"{label}\n{side} {value}, corrected {p_text(float(row['p_corrected']))}"
