"""Results of earlier format versions, as the fields of today's."""

import re
from typing import Any

import numpy as np
import xarray as xr

from pymc_ppp.core.caveats import Caveat
from pymc_ppp.results.evidence import Evidence, GroupScores, Quantiles, Scatter


def from_version_1(kind: str, values: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept its caveats and findings as prose, and no evidence."""
    if kind == "PValues":
        reasons = values.pop("guarantee").partition("unproven: ")[2]
        clauses = reasons.split("; ") if reasons else []
        values["doubts"] = tuple(Caveat("method", "unproven", clause) for clause in clauses)
    if kind == "Report":
        tables, evidence = values["residuals"], {}
        for name, table in tables.items():
            exact = (values["checks"].variables[name]["estimator"] == "tail").any()
            table.attrs["quantile_residuals"] = int(exact)
        for number, (variable, label, _, _, finding) in enumerate(values["lines"]):
            table = tables[variable]
            if finding and table.attrs["quantile_residuals"] and (shown := _evidence(label, table)):
                evidence[str(number)] = shown
        lines = tuple((*line, line[4].rpartition(": ")[0]) for line in values["lines"])
        values |= {"lines": lines, "evidence": evidence}
    return values


def _evidence(label: str, table: xr.Dataset) -> Evidence | None:
    """What that version drew for a failed check, from the residuals that it kept."""
    if (parsed := re.fullmatch(r"(\w+)(?:\[(.+)\])?", label, re.DOTALL)) is None:
        return None
    (name, against), z = parsed.groups(), table["residual"].values
    if name in ("trend", "curvature", "spread"):
        x = table["covariates"].sel(covariate=against) if against else table["fitted"]
        return Scatter.of(against or "fitted value", x.values, z, sizes=name == "spread")
    if name == "serial":
        timed = table["time"].values >= 0
        codes = np.unique(table["time"].values[timed], return_inverse=True)[1]
        series = np.bincount(codes, z[timed]) / np.sqrt(np.bincount(codes))
        return Scatter.of("the residual before it in time", series[:-1], series[1:])
    if name in ("outliers", "residual_skew", "residual_kurtosis"):
        return Quantiles.of("value", z)
    for key, scores in table.items():
        if str(key).startswith(name) and against in (None, grouping := scores.attrs["grouping"]):
            what = name.removeprefix("group_").removesuffix("s")
            return GroupScores(grouping, what, scores[scores.dims[0]].values, scores.values)
    return None
