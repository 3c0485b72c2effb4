"""Each value's quantile residual beside a regression on the others', which it cannot pull."""

import numpy as np
from scipy import special

from pymc_ppp.convex_order.merging import by_quantile
from pymc_ppp.core.tails import TINY, Array, Tails
from pymc_ppp.design.declared import Declared
from pymc_ppp.design.reading import design_of
from pymc_ppp.design.span import NEGLIGIBLE, Span
from pymc_ppp.engine.loo import valid_at_draws
from pymc_ppp.engine.response import Response
from pymc_ppp.residuals.observed import observed_sources

DRAWS = (2**18, 8, 64)  # values in all; the fewest draws, and the most


def deleted_tails(z: Array, span: Span) -> Tails:
    """Of the externally studentised residuals: Student's, if the (draws, values) z are Normal."""
    room = (
        1 - (span.basis**2).sum(axis=0) - (0 if span.codes is None else 1 / span.sizes[span.codes])
    )
    removed, freedom = span.removed(z), span.freedom - 1
    own = removed / np.sqrt(np.where(room > NEGLIGIBLE, room, np.nan))
    others = np.maximum(np.vecdot(removed, removed)[:, None] - own**2, TINY)
    t = own * np.sqrt(freedom / others)
    return Tails.continuous(special.stdtr(freedom, t), special.stdtr(freedom, -t))


@np.errstate(all="ignore")
def deleted_test(response: Response, alternative: str, seed: int) -> tuple[Array, Tails] | None:
    """A valid p-value for each value, and its median tails. None if there are no residuals.

    In a Normal regression, the tails are those of leaving the value out under a flat prior.
    """
    design = design_of(response, Declared())
    for source in observed_sources(response, design, ()):
        count = int(np.clip(DRAWS[0] // design.size, *DRAWS[1:]))
        tails = deleted_tails(source.at(response.spread(count, {}, seed)).z, design.span)
        p = by_quantile(valid_at_draws(tails, alternative), np.full(design.size, source.quantile))
        return p, Tails.continuous(np.median(tails.below, axis=0), np.median(tails.above, axis=0))
    return None
