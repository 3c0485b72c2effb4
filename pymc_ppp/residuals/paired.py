"""The residuals of observed variables that share their rows, side by side."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np

from pymc_ppp.core.entries import Entry
from pymc_ppp.design.design import Design
from pymc_ppp.engine.response import Predictive, Response
from pymc_ppp.fit.values import Observed
from pymc_ppp.residuals.joint import VectorSource, joint_sources
from pymc_ppp.residuals.observed import observed_sources
from pymc_ppp.residuals.partner import Partner, partner_inputs
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source

MOST_PARTNERS = 7
NUMBERED = re.compile(r".*_dim_\d+")  # ArviZ's name for a dimension that the model left unnamed
NO_RESIDUALS = "as that needs a plain residual for each row of both"
CURE = "give them a shared effect for each row, or one multivariate likelihood"


def paired_sources(
    response: Response, design: Design, others: Sequence[Response]
) -> Iterator[Source | Entry]:
    matched = [other for other in others if _share_rows(response.variable, other.variable)]
    own = _cellwise(response) if matched else None
    for other in matched[:-MOST_PARTNERS]:
        yield _unpaired(other, response, f"as each variable has at most {MOST_PARTNERS} partners")
    if own is None:
        yield from (_unpaired(other, response, NO_RESIDUALS) for other in matched[-MOST_PARTNERS:])
        return
    partners: dict[Source, Partner] = {}
    inputs = dict(own.inputs)
    for other in matched[-MOST_PARTNERS:]:
        if (source := _cellwise(other)) is not None:
            partners[source] = Partner.of(other)
            inputs |= {**source.inputs, **partner_inputs(other)}
        else:
            yield _unpaired(other, response, NO_RESIDUALS)
    if not partners:
        return
    sources = [*partners, own]
    table, size = np.full((response.variable.data.size, len(sources)), -1), 0
    for column, source in enumerate(sources):
        table[source.observed.present, column] = size + np.arange(source.size)
        size += source.size
    yield VectorSource(
        own.observed,
        Design(size),
        partial(_residuals, partners, own),
        inputs=inputs,
        emphasis={"dependence": 1},
        weight=0,
        cures={"correlation": CURE},
        quantile=min(source.quantile for source in sources),
        most_draws=min(source.most_draws for source in sources),
        width=4 * len(sources),
        table=table,
        parts=[source.name for source in sources],
        first_paired=len(partners),
    )


def _unpaired(first: Response, second: Response, reason: str) -> Entry:
    return Entry("", f"{first.name} with {second.name}", reason, "the correlation of {}")


def _share_rows(first: Observed, second: Observed) -> bool:
    """By their dimensions. Without names, two samples that were each sorted are not paired."""
    if first.data.shape != second.data.shape or np.array_equal(first.values, second.values):
        return False
    dims = zip(map(str, first.data.dims), map(str, second.data.dims), strict=True)
    differing = [pair for pair in dims if pair[0] != pair[1]]
    if not all(any(map(NUMBERED.fullmatch, pair)) for pair in differing):
        return False
    steps = (np.diff(variable.values) for variable in (first, second))
    return not all((step >= 0).all() or (step <= 0).all() for step in steps)


def _cellwise(response: Response) -> Source | None:
    """The source with a residual for each value, whose size follows that value's."""
    if response.likelihood is None or response.likelihood.bounds_from_data:
        return None
    if np.ndim(response.variable.copy):  # weights repeat its rows
        return None
    arguments = response, Design(len(response.variable.values)), ()
    found = chain(observed_sources(*arguments), joint_sources(*arguments))
    return next((source for source in found if isinstance(source, Source)), None)


def _residuals(
    partners: Mapping[Source, Partner], own: Source, predictive: Predictive
) -> Residuals:
    theirs = (source.at(partner.at(predictive)).z for source, partner in partners.items())
    found = [*theirs, own.at(predictive).z]
    columns = [np.broadcast_to(z, (predictive.size, z.shape[1])) for z in found]
    return Residuals(np.concatenate(columns, axis=1), predictive.batch.rng)
