"""The design that the user declares: groupings, covariates, time and space."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import Design
from pymc_ppp.design.time import DATE_KINDS, Time
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.align import as_labelled, shared_dims
from pymc_ppp.fit.strata import storable
from pymc_ppp.models.protocol import Grouping

MAX_COVARIATES = 1_000


@dataclass(frozen=True)
class Declared:
    """What the user said of the design, as :func:`~pymc_ppp.check` takes it."""

    by: Any = None
    covariates: Any = None
    order: Any = None
    space: Any = None


def with_declared(design: Design, declared: Declared, response: Response) -> Design:
    """The model's own design, with what the user declared added to it."""
    covariates, groupings = dict(design.covariates), dict(design.groupings)
    modelled, by = design.modelled, []
    for name, column, _ in _columns(declared.by, "by", response):
        by.append(_add_grouping(groupings, name or _numbered("group", groupings), column))
    added = list(_columns(declared.covariates, "covariate", response))
    if len(added) > MAX_COVARIATES:
        raise ValueError(f"There are {len(added):,} covariates; the limit is {MAX_COVARIATES:,}.")
    for number, (name, column, categorical) in enumerate(added, 1):
        name, numbers = name or f"covariate {number}", None if categorical else _numbers(column)
        if numbers is None:
            _add_grouping(groupings, name, column)
        else:
            _add(covariates, name, numbers, lambda a, b: np.array_equal(a, b, equal_nan=True))
    modelled = _with_twins(modelled, covariates, groupings)
    design = replace(design, covariates=covariates, groupings=groupings, modelled=modelled)
    time = _time(response, declared.order, design, by[0] if by else None)
    design = replace(design, by=by[0] if by else None, time=time)
    return replace(design, space=_space(declared.space, response))


def _numbered(stem: str, taken: Mapping[str, Any]) -> str:
    names = (stem, *(f"{stem} {number}" for number in range(2, len(taken) + 2)))
    return next(name for name in names if name not in taken)


def _add(named: dict[str, Any], name: str, value: Any, same: Any) -> str:
    """Add a value under its name, or under a numbered one if that names something else."""
    name = _numbered(name, named) if name in named and not same(named[name], value) else name
    named[name] = value
    return name


def _add_grouping(groupings: dict[str, Grouping], name: str, column: Array) -> str:
    codes, labels = pd.factorize(column, sort=True)
    if not len(labels):
        raise ValueError(f"Every label of {name!r} is missing. Give each observation a group.")
    return _add(groupings, name, Grouping(codes, storable(pd.Index(labels))), _same_groups)


def _same_groups(first: Grouping, second: Grouping) -> bool:
    return np.array_equal(*(pd.factorize(grouping.codes)[0] for grouping in (first, second)))


def _with_twins(
    modelled: frozenset[str], covariates: dict[str, Array], groupings: dict[str, Grouping]
) -> frozenset[str]:
    """Where the user passed what the model has, the user's name takes the place of the model's."""
    names = set(modelled)
    named: Any
    for named, same in ((covariates, np.array_equal), (groupings, _same_groups)):
        for name in [name for name in named if name not in modelled]:
            own = (other for other in modelled & set(named) if same(named[name], named[other]))
            if (twin := next(own, None)) is not None:
                del named[twin]
                names = names - {twin} | {name}
    return frozenset(names)


def _numbers(column: Array) -> Array | None:
    series = pd.Series(column).infer_objects()
    if series.dtype.kind in "mM":
        series = (series - series.min()) / pd.Timedelta(days=1)
    return series.to_numpy(float) if series.dtype.kind in "biuf" else None


def _columns(given: Any, what: str, response: Response) -> Iterator[tuple[str | None, Array, bool]]:
    """Each column's name and entries, and whether it is categorical. A matrix gives several."""
    variable, constants = response.variable, response.fit.constants
    for label, item in _listed(given, variable.data, {*response.columns, *response.fit.observed}):
        if isinstance(item, str) and item not in response.columns:
            item = response.fit.observed.get(item, item)
        array = as_labelled(item, what, variable.data, constants)
        categorical = isinstance(getattr(item, "dtype", array.dtype), pd.CategoricalDtype)
        shared = shared_dims(array, variable.data, any_name=True).values()
        own = [dim for dim in array.dims if dim not in shared]
        if not shared or len(own) != 1:
            name, column = variable.column(array, what, constants)
            yield label or name, column, categorical
            continue
        for i, key in enumerate(array.get_index(own[0])):
            column = variable.column(array.isel({own[0]: i}), what, constants)[1]
            yield f"{label or array.name or what}[{key}]", column, False


def _listed(given: Any, data: xr.DataArray, known: set[Any]) -> list[tuple[str | None, Any]]:
    if given is None:
        return []
    if isinstance(given, Mapping | pd.DataFrame):
        return [(str(name), given[name]) for name in given]
    if not isinstance(given, list | tuple):
        return [(None, given)]
    as_long = len(given) in (data.size, *data.shape)
    labels = as_long and not all(isinstance(item, str) and item in known for item in given)
    if labels and not any(np.ndim(item) for item in given):
        return [(None, given)]
    return [(None, item) for item in given]


def _time(response: Response, order: Any, design: Design, by: str | None) -> Time | None:
    """Row order is not time, as files are often sorted by the response. A date coordinate is."""
    variable = response.variable
    if order is None:
        dated = (
            str(name)
            for name, coord in variable.data.coords.items()
            if coord.ndim == 1 and pd.api.types.infer_dtype(coord.values) in DATE_KINDS
        )
        if (order := next(dated, None)) is None:
            return None
    time = Time.of(variable.column(order, "order", response.fit.constants)[1])
    if not len(time.labels):
        raise ValueError("Every time in order= is missing. Give each observation a time.")
    if len(time.labels) == design.size:  # one series, unless the user says otherwise
        return time if by is None else replace(time, units=design.groupings[by].codes)
    return replace(time, units=_units(response, time, design, by))


def _units(response: Response, time: Time, design: Design, by: str | None) -> Array | None:
    """A panel's units: ``by``, or else the coarsest grouping in which no time repeats."""
    if by is not None:
        return design.groupings[by].codes
    data, present = response.variable.data, response.variable.present
    candidates = [grouping.codes for grouping in design.groupings.values()]
    along = np.array(np.unravel_index(present, data.shape))
    for axis in range(data.ndim) if data.ndim > 1 else ():
        shape = np.delete(data.shape, axis)
        candidates.append(np.ravel_multi_index(tuple(np.delete(along, axis, 0)), tuple(shape)))
    for name in (name for name, coord in data.coords.items() if coord.dtype.kind in "iuOUS"):
        column = response.variable.column(name, "order", response.fit.constants)[1]
        candidates.append(pd.factorize(column)[0])
    for codes in sorted(candidates, key=np.max):
        steps = replace(time, units=codes).steps[1]
        if len(steps) == np.count_nonzero(time.codes >= 0) >= 2 * (codes.max() + 1):
            return codes
    return None


def _space(given: Any, response: Response) -> Array | None:
    if given is None:
        return None
    columns = [_numbers(column) for _, column, _ in _columns(given, "space", response)]
    numeric = [column for column in columns if column is not None]
    if len(columns) not in (2, 3) or len(numeric) < len(columns):
        raise ValueError(
            "space= takes two or three numeric coordinates for each observation, as in "
            "space=['lon', 'lat']. For one, use covariates= or order=."
        )
    if not np.isfinite(numeric).all():
        raise ValueError(
            "space= has missing coordinates. Leave those observations out with coords=."
        )
    return np.array(numeric)
