"""The quantile residuals of an observed variable whose values have an order."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import Design
from pymc_ppp.engine.response import Predictive, Response
from pymc_ppp.residuals.advice import DISPERSED, INFLATED, cures_of, is_among
from pymc_ppp.residuals.residuals import LawResiduals, normal_scores
from pymc_ppp.residuals.source import Source

RANKED = 2000  # values that show whether two columns rank alike


def observed_sources(
    response: Response, design: Design, others: Sequence[Response]
) -> Iterator[Source]:
    likelihood, y = response.likelihood, response.variable.values[None]
    if likelihood is None or not response.has_tails:
        return
    if likelihood.kind not in ("continuous", "count", "binary", "ordered"):
        return
    law, whole = response.probe(1).law, likelihood.kind != "continuous"
    if likelihood.bounds_from_data and not whole and np.all(law.tails(y).tie > 0):
        raise ValueError(
            f"Every value of {response.name!r} is censored, so the rows were split by their "
            "outcome and no part follows its own law. Put all the rows in one Censored variable."
        )
    # Sums over the values' laws need laws that the response did not shape.
    designed = not likelihood.bounds_from_data and not design.lagged
    natural = whole and designed and not law.cdf(np.full((1, 1), -1.0)).any()
    tie_at_zero = law.tails(np.zeros((1, 1))).tie
    atoms = whole or np.ndim(law.tails(y).tie) > 0
    yield Source(
        response.variable,
        design,
        residuals_of(response),
        likelihood.kind,
        emphasis={"scale": 0.05} if is_among(DISPERSED, likelihood) else {},
        cures=cures_of(likelihood),
        quantile=0.5 if atoms else 0.75,
        fitted=has_own_fitted(law.location()[0], design),
        free_zeros=is_among(INFLATED, likelihood),
        binned=natural and likelihood.has_moments,
        support_size=likelihood.support_size,
        zeros=designed
        and likelihood.kind in ("count", "continuous")
        and bool(np.any(tie_at_zero > 0)),
        edges={
            end: np.broadcast_to(place, likelihood.shape).ravel()[response.places]
            for end, place in likelihood.edges.items()
        },
    )


def residuals_of(response: Response) -> Callable[[Predictive], LawResiduals]:
    """From a batch of draws to the data's residuals, which the levels share."""
    likelihood, y = response.likelihood, response.variable.values[None]
    assert likelihood is not None
    return partial(_residuals, y, likelihood.normal, likelihood.support_size)


def _residuals(
    y: Array, normal: bool, support_size: int | None, predictive: Predictive
) -> LawResiduals:
    build = partial(LawResiduals, normal=normal, support_size=support_size)
    return predictive.shared(_residuals, lambda: build(predictive.law, y, predictive.batch.rng))


def has_own_fitted(fitted: Array, design: Design) -> bool:
    """Whether fitted values vary, and no covariate ranks the values as they do."""
    if design.lagged or not np.ptp(fitted) > 0:
        return False
    some = slice(None, None, -(-design.size // RANKED))
    own = normal_scores(fitted[None, some])
    columns = (normal_scores(design.standardised(name)[None, some]) for name in design.covariates)
    return not any(np.allclose(own, scores) or np.allclose(own, -scores) for scores in columns)
