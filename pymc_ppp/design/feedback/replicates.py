"""Screening the design of stored replicates, where no model says what its predictors are."""

from dataclasses import replace
from itertools import islice

from pymc_ppp.core.tails import Array
from pymc_ppp.design.declared import MAX_COVARIATES
from pymc_ppp.design.design import Design, Screening
from pymc_ppp.design.feedback.screen import screened
from pymc_ppp.engine.response import Response


def screened_for_replicates(design: Design, response: Response) -> Design:
    """Any declared or stored column may be one that the replicates were drawn given."""
    if not (design.time or design.groupings):
        return design
    stored: dict[str, Array] = {}
    for name, column in islice(response.given_columns(), MAX_COVARIATES):
        stored[f"{name} ({len(stored)})" if name in stored else name] = column
    columns = {**stored, **design.covariates}
    modelled = frozenset({*columns, *design.groupings})
    found = screened(replace(design, covariates=columns, modelled=modelled), response)
    following, reasons = found.screening.following, found.screening.tainted
    declared = [name for name in following if name in (*design.covariates, *design.groupings)]
    return replace(
        design.without({name: reasons[name] for name in declared}),
        lagged=design.lagged or found.lagged,
        dropout=found.dropout,
        screening=Screening(following=following),
    )
