"""Every source of residuals."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from pymc_ppp.core.entries import Entry
from pymc_ppp.design.design import Design
from pymc_ppp.engine.held_out import HeldOut, require_simulated_rows
from pymc_ppp.engine.response import Response
from pymc_ppp.residuals.categories import category_sources
from pymc_ppp.residuals.held_out import held_out_sources
from pymc_ppp.residuals.joint import joint_sources
from pymc_ppp.residuals.latent import unread_entries
from pymc_ppp.residuals.levels.sources import level_sources
from pymc_ppp.residuals.observed import observed_sources
from pymc_ppp.residuals.paired import paired_sources
from pymc_ppp.residuals.priors import prior_sources
from pymc_ppp.residuals.replicated import replicated_sources
from pymc_ppp.residuals.source import Source

SOURCES: list[Callable[[Response, Design, Sequence[Response]], Iterable[Source | Entry]]] = [
    observed_sources,
    category_sources,
    joint_sources,
    paired_sources,
]
"""Each takes a response, its design and the responses before it, and yields what it can."""


LATENT_SOURCES: list[
    Callable[[Sequence[Response], Sequence[Design]], Iterable[tuple[Source | Entry, Response]]]
] = [unread_entries, level_sources, prior_sources]
"""Each takes all the responses, since one latent variable may feed several of them."""


def sources_of(
    response: Response, design: Design, others: Sequence[Response] = ()
) -> list[Source | Entry]:
    """Those of one response's own values."""
    if isinstance(response, HeldOut):  # the others rest on a posterior given these very data
        _require_fixed_rows(response, design)
        return list(held_out_sources(response, design.without_dropout()))
    return [found for read in SOURCES for found in read(response, design, others)]


def _require_fixed_rows(response: HeldOut, design: Design) -> None:
    """Replicates keep the new rows and their predictors, so those must have been fixed."""
    if response.likelihood is not None and design.screening.following:
        require_simulated_rows(replace(response, training_lags=design.screening.following))
    if design.dropout and response.has_new_groups:
        raise ValueError(
            f"How many new rows each {min(design.dropout)} has depends on its responses, so right "
            "models would fail. Pass only each new group's first row, or check the fitted rows."
        )


def all_sources(
    responses: Sequence[Response], designs: Sequence[Design]
) -> tuple[dict[Source, Response], list[Entry]]:
    """Each source with the response whose draws it reads, and what has none.

    A response with no residuals is compared with its replicates.
    """
    found: list[tuple[Source | Entry, Response]] = []
    for number, (response, design) in enumerate(zip(responses, designs, strict=True)):
        own = sources_of(response, design, responses[:number])
        if not any(isinstance(x, Source) and x.name == response.name for x in own):
            own = [*replicated_sources(response, design), *own]
        found += [(x, response) for x in own]
    for read in LATENT_SOURCES:
        found += read(responses, designs)
    owners = {x: response for x, response in found if isinstance(x, Source)}
    return owners, [x for x, _ in found if isinstance(x, Entry)]
