"""A response's design, from its model and from the user's arguments."""

from dataclasses import replace
from itertools import islice
from typing import TypeVar

import numpy as np
import pandas as pd
import scipy

from pymc_ppp.core.tails import Array
from pymc_ppp.design.declared import MAX_COVARIATES, Declared, with_declared
from pymc_ppp.design.design import Design, Screening
from pymc_ppp.design.feedback.screen import screened
from pymc_ppp.design.time import Time
from pymc_ppp.engine.held_out import HeldOut
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.leaks import Leak, leak_of
from pymc_ppp.fit.strata import storable
from pymc_ppp.models.protocol import Grouping

R = TypeVar("R", bound=Response)


def design_of(response: Response, declared: Declared, *, as_series: bool = False) -> Design:
    """The model's own predictors and groupings, and the declared ones, less any that leak.

    ``as_series`` is as in ``screened``.
    """
    covariates, groupings = _of_model(response)
    modelled = frozenset({*covariates, *groupings})
    left_out = _unread(response)
    design = Design(
        len(response.variable.values), covariates, groupings, modelled, left_out=left_out
    )
    design = with_declared(design, declared, response)
    design = replace(design, time=_with_shuffled_units(design.time, response.variable.values))
    design = _without_leaks(design, response)
    if response.likelihood is None:
        return _screened_for_replicates(design, response)
    return screened(design, response, as_series=as_series)


def _screened_for_replicates(design: Design, response: Response) -> Design:
    """With no model, any declared or stored column may be one of its predictors."""
    if not (design.time or design.groupings):
        return design
    stored: dict[str, Array] = {}
    for name, column in islice(response.given_columns(), MAX_COVARIATES):
        stored[f"{name} ({len(stored)})" if name in stored else name] = column
    columns = {**stored, **design.covariates}
    modelled = frozenset({*columns, *design.groupings})
    found = screened(replace(design, covariates=columns, modelled=modelled), response)
    following = {name: found.screening.tainted[name] for name in found.screening.following}
    declared = {
        name: following[name] for name in following if name not in stored.keys() - design.covariates
    }
    return replace(
        design.without(declared),
        lagged=design.lagged or found.lagged,
        dropout=found.dropout,
        screening=Screening(following=tuple(following)),
    )


def with_feedback(response: R) -> R:
    """The response, with those of the model's predictors that follow it counted among its lags.

    Replicates hold such a predictor at its observed values, just as they do a lag.
    """
    likelihood = response.likelihood
    if likelihood is None or response.lags or not (likelihood.predictors or likelihood.groupings):
        return response
    design = design_of(response, Declared(), as_series=True)
    following = design.screening.following
    if following and isinstance(response, HeldOut):
        return replace(response, training_lags=following)
    return replace(response, feedback=following) if following else response


def _of_model(response: Response) -> tuple[dict[str, Array], dict[str, Grouping]]:
    likelihood = response.likelihood
    if likelihood is None:
        return {}, {}
    predictors = list(likelihood.predictors.items())[:MAX_COVARIATES]
    groupings = {}
    for name, (codes, labels) in likelihood.groupings.items():
        codes = response.flattened(codes)
        used = np.unique(codes[codes >= 0])
        codes = np.where(codes < 0, -1, np.searchsorted(used, codes))
        groupings[name] = Grouping(codes, storable(pd.Index(labels)[used]))
    return {name: response.flattened(x).astype(float) for name, x in predictors}, groupings


def _unread(response: Response) -> dict[str, str]:
    """The model's data that give no covariate, each with the reason."""
    if response.likelihood is None:
        return {}
    surplus = list(response.likelihood.predictors)[MAX_COVARIATES:]
    reasons = {name: f"as {reason}" for name, reason in response.likelihood.unread.items()}
    too_many = f"as only the first {MAX_COVARIATES:,} predictors are used"
    return reasons | dict.fromkeys(surplus, too_many)


def _with_shuffled_units(time: Time | None, y: Array) -> Time | None:
    """The checks of time lay the units' series end to end, and their labels must not set the order.

    So the units are ranked by their responses, and then shuffled, which leaves no trace of those.
    """
    if time is None or time.units is None:
        return time
    keys = np.sqrt(scipy.stats.rankdata(y) + 1) * np.log(time.codes + 3)  # sums of these seldom tie
    totals = np.bincount(time.units + 1, keys)[1:].round(8)
    codes = np.full(len(totals) + 1, -1)
    codes[np.argsort(totals)] = np.random.default_rng(0).permutation(len(totals))
    return replace(time, units=codes[time.units])


def _event_indicators(design: Design, columns: dict[str, Array], response: Response) -> list[str]:
    """The declared columns that mark the values on which a continuous law has a mass."""
    names = [name for name in columns if name not in design.modelled]
    likelihood, y = response.likelihood, response.variable.values
    if not (names and likelihood and response.has_tails and likelihood.kind == "continuous"):
        return []
    censored = np.broadcast_to(response.probe(1).law.tails(y[None]).tie > 0, (1, len(y)))[0]
    if censored.all() or not censored.any():
        return []
    return [
        name
        for name in names
        if not any(np.ptp(columns[name][x]) for x in (censored, ~censored))
        and np.ptp(columns[name])
    ]


def _without_leaks(design: Design, response: Response) -> Design:
    """Set aside whatever was made from the response, since every model would fail against it."""
    time, rows = design.time, np.arange(design.size)
    if time is not None:
        rows = np.argsort(time.steps[0], kind="stable")
    columns = dict(design.covariates)
    for name, (codes, labels) in design.groupings.items():
        if name not in design.modelled and labels.dtype.kind in "biuf":
            columns[name] = np.where(codes < 0, np.nan, labels[codes])
    reasons, lagged = {}, bool(response.lags)
    for name, column in columns.items():
        for owner, values in response.replicated_with().items():
            leak = leak_of(column[rows], values[rows], exact=name in design.modelled)
            if leak is not None:
                reasons[name] = f"which is {leak.value} of {owner}"
                # With no model, the replicates may well have been drawn given a declared lag.
                unseen = response.likelihood is None and leak is Leak.LAG
                lagged |= unseen or name in design.modelled
    for name in _event_indicators(design, columns, response):
        reasons[name] = f"which says which values of {response.name} are censored"
    return replace(design.without(reasons), lagged=lagged)
