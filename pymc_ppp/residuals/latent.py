"""The latent variables above the responses."""

from collections.abc import Iterator, Sequence

from pymc_ppp.core.entries import Entry, unchecked
from pymc_ppp.design.design import Design
from pymc_ppp.engine.held_out import HeldOut
from pymc_ppp.engine.response import Response
from pymc_ppp.models.structure import Structure


def structure_of(response: Response) -> Structure:
    """Empty unless the draws were made given these very data, as the checks of levels need."""
    if response.likelihood is None or response.fit.is_prior or isinstance(response, HeldOut):
        return Structure()
    return response.likelihood.structure()


def unread_entries(
    responses: Sequence[Response], designs: Sequence[Design]
) -> Iterator[tuple[Entry, Response]]:
    """The latent variables that are neither a level nor under a fixed prior, above any response."""
    structures = [structure_of(response) for response in responses]
    read = {name for own in structures for name in own.variables if name not in own.unread}
    for response, structure in zip(responses, structures, strict=True):
        for name, reason in structure.unread.items():
            if name not in read:
                yield unchecked(name, f"as {reason}"), response
        if response.likelihood is not None and (
            response.fit.is_prior or isinstance(response, HeldOut)
        ):
            yield Entry("", "levels and priors", "as only the fitted data can judge them"), response
