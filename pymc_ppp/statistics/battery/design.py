"""What residuals are compared with: covariates, groups and a time order. Never the response."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ppp.core.tails import Array
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.align import as_labelled, shared_dims
from pymc_ppp.fit.strata import groups_of

MAX_COVARIATES = 1_000
DATE_KINDS = ("datetime64", "datetime", "date", "period")


@dataclass(frozen=True)
class Design:
    """Arrays with an entry for each value. A code of −1 means a missing label."""

    covariates: Mapping[str, Array]
    factors: Mapping[str, tuple[Array, Array]]  # codes and labels, for ``by`` and text covariates
    by: str | None = None
    times: Array | None = None  # codes that rise with time, one group after another
    declared: bool = False  # the user chose the covariates, so the model may lack them

    def cut(self, index: Array) -> "Design":
        covariates = {name: column[index] for name, column in self.covariates.items()}
        times = None if self.times is None else self.times[index]
        return Design(covariates, {}, None, times, self.declared)


def design_of(
    response: Response, by: Any = None, covariates: Any = None, order: Any = None
) -> Design:
    variable, constants = response.variable, response.fit.constants
    numeric, factors, by_name = {}, {}, None
    if by is not None:
        by_name, codes, labels = groups_of(variable, by, constants)
        factors[by_name] = codes, labels
    if covariates is None:
        numeric = predictors_of(response)
    for label, given in _columns(covariates, response):
        name, column = variable.column(given, "covariate", constants)
        name = label or name or f"covariate {len(numeric) + len(factors) + 1}"
        series = pd.Series(column).infer_objects()
        if series.dtype.kind in "mM":
            series = (series - series.min()) / pd.Timedelta(days=1)
        if series.dtype.kind in "biuf":
            numeric[name] = series.to_numpy(float)
        else:
            factors[name] = groups_of(variable, given, constants)[1:]
    if covariates is not None and len(numeric) > MAX_COVARIATES:
        raise ValueError(f"There are {len(numeric):,} covariates; the limit is {MAX_COVARIATES:,}.")
    times = _times(response, order)
    if times is not None and by_name is not None:
        times = np.where(times < 0, -1, (factors[by_name][0] + 1) * (times.max() + 1) + times)
    return Design(numeric, factors, by_name, times, covariates is not None)


def predictors_of(response: Response) -> dict[str, Array]:
    likelihood = response.likelihood
    if likelihood is None:
        return {}
    places = response.places
    return {
        name: np.broadcast_to(column, likelihood.shape).ravel()[places].astype(float)
        for name, column in list(likelihood.predictors.items())[:MAX_COVARIATES]
    }


def _columns(covariates: Any, response: Response) -> Iterator[tuple[str | None, xr.DataArray]]:
    """Each covariate, with a design matrix split into its columns."""
    data = response.variable.data
    for label, given in _listed(covariates):
        array = as_labelled(given, "covariate", data, response.fit.constants)
        shared = shared_dims(array, data, any_name=True).values()
        own = [dim for dim in array.dims if dim not in shared]
        if not shared or len(own) != 1:
            yield label, array
            continue
        for i, name in enumerate(array.get_index(own[0])):
            yield f"{label or array.name or 'covariate'}[{name}]", array.isel({own[0]: i})


def _listed(covariates: Any) -> list[tuple[str | None, Any]]:
    if covariates is None:
        return []
    if isinstance(covariates, Mapping | pd.DataFrame):
        return [(str(name), covariates[name]) for name in covariates]
    if isinstance(covariates, list | tuple) and all(
        isinstance(item, str) or np.ndim(item) for item in covariates
    ):
        return [(None, item) for item in covariates]
    return [(None, covariates)]


def _times(response: Response, order: Any) -> Array | None:
    """Row order is not time, as files are often sorted by the response. A date coordinate is."""
    if order is None:
        coords = response.variable.data.coords
        dated = [
            str(name)
            for name, coord in coords.items()
            if coord.ndim == 1 and pd.api.types.infer_dtype(coord.values) in DATE_KINDS
        ]
        if not dated:
            return None
        order = dated[0]
    _, column = response.variable.column(order, "order", response.fit.constants)
    return pd.factorize(column, sort=True)[0]


def standardised(column: Array) -> Array:
    """Free of units and offset, as (1, values); a missing entry sits at the mean."""
    known = np.isfinite(column)
    centred = np.where(known, column - (column[known].mean() if known.any() else 0), 0)
    return (centred / (np.abs(centred).max() or 1))[None]
