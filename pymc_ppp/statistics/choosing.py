"""Which discrepancy serves a statistic, for this variable and this estimator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_ppp.engine.discrepancy import Discrepancy
from pymc_ppp.engine.replicates import bounds_from_data
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.strata import Strata
from pymc_ppp.statistics.battery.catalogue import AGAINST_COVARIATES, AGAINST_GROUPS, CHECKS, Label
from pymc_ppp.statistics.battery.design import Design, design_of, predictors_of
from pymc_ppp.statistics.battery.measures import Viewpoint, check_discrepancy, has_residuals
from pymc_ppp.statistics.discrepancies import DISCREPANCIES, discrepancy_discrepancy
from pymc_ppp.statistics.functions import PRIOR_REFUSAL, statistic_discrepancy
from pymc_ppp.statistics.statistic import Statistic

ESTIMATORS = ("auto", "indicator", "tail")
MODEL_NAMES = (*DISCREPANCIES, *CHECKS)
"""The named statistics that need a model."""


def discrepancies_of(
    statistics: Mapping[str, Statistic | str],
    response: Response,
    strata: Strata,
    estimator: str,
    by: Any = None,
) -> list[Discrepancy]:
    """``by`` gives the groups that the checks of groups pool."""
    discrepancies = [
        _discrepancy(it, label, response, strata, estimator, by) for label, it in statistics.items()
    ]
    for discrepancy in discrepancies:
        require_estimator(discrepancy, response, estimator)
    return discrepancies


def _discrepancy(
    statistic: Statistic | str,
    label: str,
    response: Response,
    strata: Strata,
    estimator: str,
    by: Any,
) -> Discrepancy:
    if isinstance(statistic, str) and response.fit.is_prior:
        raise ValueError(PRIOR_REFUSAL.format(f"{statistic!r} has parameters."))
    if isinstance(statistic, str) and response.likelihood is None:
        raise ValueError(f"The statistic {statistic!r} needs the likelihood. Pass model=.")
    if isinstance(statistic, str) and statistic not in DISCREPANCIES:
        if estimator == "indicator":
            require_replicable(response)
        return replace(_check(statistic, response, strata, estimator, by), labels=(label,))
    require_replicable(response)
    if isinstance(statistic, str):
        return discrepancy_discrepancy(statistic, label, response, strata, estimator)
    return statistic_discrepancy(statistic, label, response, strata, estimator)


def pools_groups(statistics: Mapping[str, Statistic | str]) -> bool:
    """Whether ``by`` feeds checks that pool the groups, where it would give a row for each."""
    pooling = {statistic in AGAINST_GROUPS for statistic in statistics.values()}
    if len(pooling) > 1:
        raise ValueError(
            "'group_means' and 'group_spreads' pool the groups of by= into one row. "
            "Ask for the other statistics in another call."
        )
    return pooling.pop()


def _check(text: str, response: Response, strata: Strata, estimator: str, by: Any) -> Discrepancy:
    if (label := Label.parse(text)) is None:
        raise ValueError(f"Cannot read {text!r}. Write a check as 'curvature' or 'curvature[x]'.")
    if not has_residuals(response):
        raise ValueError(
            f"{text!r} needs a distribution function, which the likelihood of {response.name!r} "
            "lacks. Use 'deviance', or a statistic of the data."
        )
    viewpoint = Viewpoint.of(response, _design(label, response, strata, by))
    if label.name == "excess_zeros" and not viewpoint.binned:
        raise ValueError("'excess_zeros' needs a likelihood of counts. Use 'zeros'.")
    fitted = label.name in AGAINST_COVARIATES and label.against is None
    if label.category is None:
        suits = not (viewpoint.unordered and fitted)
    else:
        suits = viewpoint.unordered and label.category < (viewpoint.support_size or 0)
    if not suits:
        raise ValueError(
            f"{text!r} does not suit {response.name!r}. Unordered categories, and only they, "
            "are checked one at a time, as in 'curvature[x]@0'."
        )
    return check_discrepancy(label, viewpoint, strata, estimator)


def _design(label: Label, response: Response, strata: Strata, by: Any) -> Design:
    if label.name in AGAINST_GROUPS:
        design = design_of(response, by=label.against or by, covariates=[])
        if design.by is None or strata.sizes or len(design.factors[design.by][1]) < 2:
            raise ValueError(f"{label.name!r} compares two or more groups: give by=, and no dim=.")
        return design
    known = label.against is None or label.against in predictors_of(response)
    design = design_of(response, covariates=None if known else label.against)
    if label.against is not None and label.against not in design.covariates:
        raise ValueError(f"{label.against!r} is not numeric. Use 'group_means[{label.against}]'.")
    if design.times is None:  # whoever asks for 'serial' by name declares the rows' order
        return replace(design, times=np.arange(len(response.variable.values)))
    return design


def require_replicable(response: Response) -> None:
    if response.likelihood is not None and response.likelihood.bounds_from_data:
        raise ValueError(bounds_from_data(response.name))


def require_estimator(discrepancy: Discrepancy, response: Response, estimator: str) -> None:
    if estimator != "tail" or discrepancy.estimator == "tail":
        return
    if response.fit.is_prior:
        raise ValueError(PRIOR_REFUSAL.format("Use estimator='indicator'."))
    raise ValueError(
        f"There is no exact tail for {discrepancy.labels[0]!r} of {response.name!r}. Use "
        "estimator='auto' or 'indicator'"
        + (", pass model=," if response.likelihood is None else ",")
        + " or give a Statistic with a null."
    )
