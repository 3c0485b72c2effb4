"""What a report shows beside its p-values: residuals, and the findings in order."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ppp.core.tails import Array
from pymc_ppp.engine.response import Response
from pymc_ppp.results.report import Line
from pymc_ppp.statistics.battery.catalogue import AGAINST_GROUPS, Label
from pymc_ppp.statistics.battery.checks import pooled
from pymc_ppp.statistics.battery.design import Design, standardised
from pymc_ppp.statistics.battery.findings import finding
from pymc_ppp.statistics.battery.measures import Viewpoint, data_residuals, has_residuals
from pymc_ppp.statistics.battery.residuals import normal_scores


def residuals_of(response: Response, design: Design, seed: int) -> xr.Dataset:
    values = response.variable.values
    columns: dict[str, Any] = {"observed": values}
    with np.errstate(all="ignore"):
        if has_residuals(response):
            viewpoint = Viewpoint.of(response, design)
            draws = np.clip(2**17 // len(values), 4, 100) if design.factors else 1
            predictive = response.probe(int(draws), seed=seed)
            residuals = viewpoint.residuals(predictive)
            if not viewpoint.unordered:
                columns["fitted"] = np.broadcast_to(predictive.law.location()[0], values.shape)
        else:
            residuals = data_residuals(values[None], design)
        columns["residual"] = residuals.z()[0]
        if design.times is not None:
            columns["time"] = design.times
        table = xr.Dataset({name: ("value", np.array(it)) for name, it in columns.items()})
        for i, (name, (codes, labels)) in enumerate(design.factors.items()):
            for check, z in zip(AGAINST_GROUPS, (residuals.z(), residuals.sizes()), strict=True):
                scores = pooled(z, codes)[0].mean(axis=0)
                table[f"{check}_{i}"] = xr.DataArray(
                    scores, {f"group_{i}": labels}, attrs={"grouping": name}
                )
    if design.covariates:
        table["covariates"] = (("covariate", "value"), np.array(list(design.covariates.values())))
        table.coords["covariate"] = list(design.covariates)
    return table


def described(
    line: Line, table: pd.DataFrame, response: Response, design: Design, residuals: xr.Dataset
) -> Line:
    """The line with its finding filled in, from its variable's table of checks."""
    label, row = Label.parse(line.statistic) or Label(line.statistic), table.loc[line.statistic]
    kind = response.likelihood.kind if response.likelihood else ""
    too_large, worst = row["p"] < row["p_lower"], None
    if label.name in AGAINST_GROUPS and label.category is None:
        i = list(design.factors).index(str(label.against or design.by))
        worst = str(residuals[f"{label.name}_{i}"].to_series().abs().idxmax())
    if (
        label.name == "spread"
        and kind == "count"
        and table["p"].get("residual_dispersion", 1) < 1e-6
    ):
        # Grossly overdispersed counts fill the outer bins, which can turn the score's sign.
        x = design.covariates[label.against] if label.against else residuals["fitted"].values
        sizes = normal_scores(np.abs(residuals["residual"].values[None]))
        too_large = np.sum(normal_scores(standardised(x)) * sizes) > 0
    return line._replace(finding=finding(label, too_large, kind, design.by, worst))


def precedence(
    line: Line, row: pd.Series, residuals: xr.Dataset, least: float
) -> tuple[bool, float]:
    """Sorts the failed checks first, and among them the likeliest cause.

    A wrong mean or spread distorts the residuals' shape too, but not the other way round. So the
    p-values of the checks of shape count only down to a floor. A wrong shape shifts the
    residuals' mean, so that comes last unless it has the ``least`` p-value.
    """
    if line.finding and line.statistic == "residual_mean" and row["p_corrected"] > least:
        return False, 1.0
    floors = {"residual_skew": 2e-4, "outliers": 1e-4, "residual_kurtosis": 3e-4}
    if not line.finding or line.statistic not in floors:
        return not line.finding, row["p_corrected"]
    if _bulk_is_skewed(residuals["residual"].values):  # then skewness makes the outliers
        floors |= {"residual_skew": 1e-4, "outliers": 2e-4}
    return False, max(row["p_corrected"], floors[line.statistic])


def _bulk_is_skewed(z: Array) -> bool:
    """Whether the deciles' asymmetry passes about two standard errors."""
    low, middle, high = np.quantile(z, [0.1, 0.5, 0.9])
    return abs(low + high - 2 * middle) * np.sqrt(len(z)) > 2 * (high - low)
