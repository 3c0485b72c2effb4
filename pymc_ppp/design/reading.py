"""A response's design, from its model and from the user's arguments."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from pymc_ppp.design.declared import MAX_COVARIATES, Declared, with_declared
from pymc_ppp.design.design import Design
from pymc_ppp.design.feedback.replicates import screened_for_replicates
from pymc_ppp.design.feedback.screen import screened
from pymc_ppp.design.leaks import without_leaks
from pymc_ppp.engine.held_out import HeldOut
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.strata import storable
from pymc_ppp.models.protocol import Grouping

R = TypeVar("R", bound=Response)


def design_of(response: Response, declared: Declared, *, as_series: bool = False) -> Design:
    """The model's own predictors and groupings, and the declared ones, less any that leak.

    ``as_series`` is as in ``screened``.
    """
    design = with_declared(_of_model(response), declared, response)
    if response.likelihood is None:
        return screened_for_replicates(without_leaks(design, response), response)
    # An offset may be a lag, so it is screened as a predictor, and then set aside again.
    offsets = {
        name: response.flattened(column).astype(float)
        for name, column in response.likelihood.offsets.items()
        if name not in design.covariates
    }
    modelled = design.modelled.union(offsets)
    design = replace(design, covariates={**design.covariates, **offsets}, modelled=modelled)
    design = screened(without_leaks(design, response), response, as_series=as_series)
    return design.without({name: design.left_out[name] for name in offsets})


def with_feedback(response: R) -> R:
    """The response, with those of the model's predictors that follow it counted among its lags.

    Replicates hold such a predictor at its observed values, just as they do a lag.
    """
    likelihood = response.likelihood
    if likelihood is None or response.lags:
        return response
    if not (likelihood.predictors or likelihood.groupings or likelihood.unread):
        return response
    design = design_of(response, Declared(), as_series=True)
    following = design.screening.following
    if following and isinstance(response, HeldOut):
        return replace(response, training_lags=following)
    return replace(response, feedback=following) if following else response


def _of_model(response: Response) -> Design:
    """The model's predictors and groupings, and the reason for each that is left out."""
    likelihood, size = response.likelihood, len(response.variable.values)
    if likelihood is None:
        return Design(size)
    names = list(likelihood.predictors)
    covariates = {
        name: response.flattened(likelihood.predictors[name]).astype(float)
        for name in names[:MAX_COVARIATES]
    }
    groupings = {}
    for name, (codes, labels) in likelihood.groupings.items():
        codes = response.flattened(codes)
        used = np.unique(codes[codes >= 0])
        codes = np.where(codes < 0, -1, np.searchsorted(used, codes))
        groupings[name] = Grouping(codes, storable(pd.Index(labels)[used]))
    left_out = {name: f"as {reason}" for name, reason in likelihood.unread.items()}
    too_many = f"as only the first {MAX_COVARIATES:,} predictors are used"
    left_out |= dict.fromkeys(names[MAX_COVARIATES:], too_many)
    modelled = frozenset({*covariates, *groupings})
    return Design(size, covariates, groupings, modelled, left_out=left_out)
