"""The residuals that a report keeps, with their design."""

from typing import Any

import numpy as np
import xarray as xr

from pymc_ppp.design.patterns import GroupPattern
from pymc_ppp.fit.strata import storable
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source


@np.errstate(all="ignore")
def residual_table(source: Source, residuals: Residuals) -> xr.Dataset:
    """As ``Report.residuals`` describes it."""
    design = source.design
    columns: dict[str, Any] = {"observed": source.observed.values, "residual": residuals.z[0]}
    if residuals.has_location:
        columns["fitted"] = residuals.location[0]
    arrays: dict[str, Any] = {name: ("value", np.array(column)) for name, column in columns.items()}
    coords: dict[str, Any] = {}
    if design.time is not None:
        arrays["time"] = ("value", design.time.codes)
        coords["times"] = storable(design.time.labels)
    if design.space is not None:
        arrays["space"] = (("coordinate", "value"), design.space)
    if design.covariates:
        arrays["covariates"] = (("covariate", "value"), np.array(list(design.covariates.values())))
        coords["covariate"] = list(design.covariates)
    for i, name in enumerate(sorted(design.groupings, key=lambda name: name != design.by)):
        (codes, labels), named = design.groupings[name], {"grouping": name}
        pattern = GroupPattern(design.constant, codes)
        arrays[f"group_codes_{i}"] = ("value", codes, named)
        for what, z in (("means", residuals.z), ("spreads", residuals.sizes)):
            arrays[f"group_{what}_{i}"] = (f"group_{i}", pattern.scores(z).mean(axis=0), named)
        coords[f"group_{i}"] = labels[: pattern.count]
    attrs = {"quantile_residuals": int(not source.counted), "noun": source.noun}
    attrs |= {} if source.part is None else {"part": source.part}
    return xr.Dataset(arrays, coords, attrs)
