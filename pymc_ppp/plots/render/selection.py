"""ArviZ's ``var_names``, ``coords`` and ``labeller``, applied to a result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ppp.core.options import require_choice
from pymc_ppp.fit.values import positions_of, select_names
from pymc_ppp.results.pvalues import PValues

VarNames = str | Sequence[str] | None
Coords = Mapping[str, Any] | None
Labelled = TypeVar("Labelled", xr.Dataset, xr.DataArray)


def require_result(result: Any, kind: type, call: str) -> None:
    """Refuse anything but the result that a figure draws."""
    if not isinstance(result, kind):
        raise TypeError(f"This plot draws the result of ppp.{call}, not a {type(result).__name__}.")


def require_rows(result: Any, *, pointwise: bool) -> None:
    """Refuse anything but a result of ``pointwise``, or else of ``pvalue``."""
    call, other = ("pointwise", "pvalue") if pointwise else ("pvalue", "pointwise")
    require_result(result, PValues, call)
    if result.pointwise != pointwise:
        raise ValueError(f"This is a result of ppp.{other}. Draw it with ppp.plot_{other}.")


def choose(
    variables: Mapping[Any, Labelled], var_names: VarNames, coords: Coords
) -> dict[str, Labelled]:
    """The variables asked for, each cut to those of the labels that it has, if it has any."""
    if not isinstance(coords, Mapping | None):
        raise TypeError("coords must be a dict, such as {'statistic': ['min', 'max']}.")
    names = select_names(list(variables), var_names, None, "variable")
    chosen = {name: variables[name] for name in names}
    for key, wanted in (coords or {}).items():
        require_choice("coordinate", key, {k: 0 for data in chosen.values() for k in _keys(data)})
        indexes = {
            name: data[key].to_index() for name, data in chosen.items() if key in _keys(data)
        }
        if not isinstance(wanted, slice):
            wanted = np.atleast_1d(np.asarray(wanted, dtype=object)).tolist()
            positions_of(pd.Index([]).append(list(indexes.values())).unique(), wanted, key)
        for name, index in indexes.items():
            own = wanted if isinstance(wanted, slice) else [w for w in wanted if w in index]
            data, (dim,) = chosen[name], chosen[name][key].dims
            chosen[name] = data.assign_coords({dim: data[dim]}).isel(
                {dim: positions_of(index, own, key)}
            )
            if not chosen[name].sizes[dim]:
                del chosen[name]
    return chosen


def _keys(data: xr.Dataset | xr.DataArray) -> list[Any]:
    return [key for key in (*data.dims, *data.coords) if data[key].ndim == 1]


def each_row(name: str, rows: xr.Dataset, labeller: Any) -> Iterator[tuple[str, dict]]:
    """The label and the position of each p-value of one variable."""
    from arviz_base import xarray_sel_iter

    for _, sel, isel in xarray_sel_iter(rows["p"], skip_dims=set()):
        if rows["p_corrected"][isel].notnull():
            yield labeller.make_label_flat(name, _readable(sel), isel), isel


def cell_label(array: xr.DataArray, position: int, labeller: Any) -> str:
    """The label of the cell at a position in the flattened array."""
    isel = dict(zip(array.dims, np.unravel_index(position, array.shape), strict=True))
    return labeller.sel_to_str({dim: array[dim].to_index()[i] for dim, i in isel.items()}, isel)


def _readable(sel: dict) -> dict:
    """NumPy's dates would print to the nanosecond."""
    return {dim: pd.Index([label])[0] for dim, label in sel.items()}


def labeller_or_default(labeller: Any) -> Any:
    """The user's ArviZ labeller, or the plain one."""
    from arviz_base.labels import BaseLabeller

    if isinstance(labeller, type) or not hasattr(labeller or BaseLabeller, "make_label_flat"):
        raise TypeError("labeller must be an ArviZ labeller, such as labels.DimCoordLabeller().")
    return labeller or BaseLabeller()
