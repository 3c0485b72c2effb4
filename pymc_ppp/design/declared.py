"""The design that the user declares: groupings, covariates, time and space."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ppp.core.tails import Array
from pymc_ppp.design.columns import covariate_of, numbers_of
from pymc_ppp.design.design import Design
from pymc_ppp.design.series import series_of
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.align import Column, as_labelled, shared_dims
from pymc_ppp.fit.strata import factorised, storable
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
    for name, column in _columns(declared.by, "by", response):
        by.append(_add_grouping(groupings, name or _numbered("group", groupings), column))
    added = list(_columns(declared.covariates, "covariate", response))
    if len(added) > MAX_COVARIATES:
        raise ValueError(f"There are {len(added):,} covariates; the limit is {MAX_COVARIATES:,}.")
    for number, (given, column) in enumerate(added, 1):
        name = given or f"covariate {number}"
        numbers = covariate_of(column, f"The covariate {name!r}" if given else name.capitalize())
        if numbers is None:
            _add_grouping(groupings, name, column)
        else:
            _add(covariates, name, numbers, _same_numbers)
    modelled = _with_twins(modelled, covariates, groupings)
    design = replace(design, covariates=covariates, groupings=groupings, modelled=modelled)
    time = series_of(response, declared.order, design, by[0] if by else None)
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


def _add_grouping(groupings: dict[str, Grouping], name: str, column: Column) -> str:
    codes, labels = factorised(column, repr(name))
    return _add(groupings, name, Grouping(codes, storable(labels)), _same_groups)


def _same_numbers(first: Array, second: Array) -> bool:
    return np.array_equal(first, second, equal_nan=True)


def _same_groups(first: Grouping, second: Grouping) -> bool:
    return np.array_equal(*(pd.factorize(grouping.codes)[0] for grouping in (first, second)))


def _with_twins(
    modelled: frozenset[str], covariates: dict[str, Array], groupings: dict[str, Grouping]
) -> frozenset[str]:
    """Where the user passed what the model has, the user's name takes the place of the model's."""
    names = set(modelled)
    named: Any
    for named, same in ((covariates, _same_numbers), (groupings, _same_groups)):
        own = {name: value for name, value in named.items() if name in modelled}
        for name in [name for name in named if name not in modelled]:
            twin = next((other for other in own if same(named[name], own[other])), None)
            if twin is not None:
                named.pop(twin, None)
                names = names - {twin} | {name}
    return frozenset(names)


def _columns(given: Any, what: str, response: Response) -> Iterator[tuple[str | None, Column]]:
    """Each column's name and entries. A matrix gives several."""
    variable, constants = response.variable, response.fit.constants
    for label, item in _listed(given, variable.data, {*response.columns, *response.fit.observed}):
        if isinstance(item, str) and item not in response.columns:
            item = response.fit.observed.get(item, item)
        array = as_labelled(item, what, variable.data, constants)
        shared = shared_dims(array, variable.data, any_name=True).values()
        own = [dim for dim in array.dims if dim not in shared]
        if not shared or len(own) != 1:
            name, column = variable.column(array, what, constants)
            yield label or name, column
            continue
        for i, key in enumerate(array.get_index(own[0])):
            column = variable.column(array.isel({own[0]: i}), what, constants)[1]
            yield f"{label or array.name or what}[{key}]", column


def _listed(given: Any, data: xr.DataArray, known: set[Any]) -> list[tuple[str | None, Any]]:
    if given is None:
        return []
    if isinstance(given, Mapping | pd.DataFrame):
        return [(str(name), column) for name, column in given.items()]
    if not isinstance(given, list | tuple):
        return [(None, given)]
    as_long = len(given) in (data.size, *data.shape)
    labels = as_long and not all(isinstance(item, str) and item in known for item in given)
    if labels and not any(np.ndim(item) for item in given):
        return [(None, given)]
    return [(None, item) for item in given]


def _space(given: Any, response: Response) -> Array | None:
    if given is None:
        return None
    columns = [numbers_of(column, "space=") for _, column in _columns(given, "space", response)]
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
