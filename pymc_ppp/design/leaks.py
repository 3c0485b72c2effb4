"""Setting aside the columns that were made from the response."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import Design
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.leaks import Leak, leak_of


def without_leaks(design: Design, response: Response) -> Design:
    """Every model would fail against a copy of the response, a lag of it, or its censoring."""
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
    declared = {name: column for name, column in columns.items() if name not in design.modelled}
    for name in _event_indicators(declared, response):
        reasons[name] = f"which says which values of {response.name} are censored"
    return replace(design.without(reasons), lagged=lagged)


def _event_indicators(columns: dict[str, Array], response: Response) -> Iterator[str]:
    """The columns that mark the values on which a continuous law has a mass."""
    likelihood, y = response.likelihood, response.variable.values[None]
    if not (columns and likelihood and response.has_tails and likelihood.kind == "continuous"):
        return
    (censored,) = np.broadcast_to(response.probe(1).law.tails(y).tie > 0, y.shape)
    if censored.any() and not censored.all():
        for name, column in columns.items():
            if np.ptp(column) and not (np.ptp(column[censored]) or np.ptp(column[~censored])):
                yield name
