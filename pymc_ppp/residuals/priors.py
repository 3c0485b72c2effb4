"""How far out each parameter lies in its own fixed prior."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_ppp.core.tails import TINY, Array
from pymc_ppp.design.design import Design
from pymc_ppp.engine.response import Predictive, Response
from pymc_ppp.fit.values import Observed
from pymc_ppp.models.protocol import Law
from pymc_ppp.models.structure import Prior
from pymc_ppp.residuals.latent import structure_of
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source

REFERENCE_DRAWS = 400
REFERENCE_VALUES = 2**20
ORDINARY = 3  # prior sds from the prior's mean
FAR = 0.01  # a tail above this can fail no check


def prior_sources(
    responses: Sequence[Response], designs: Sequence[Design]
) -> Iterator[tuple[Source, Response]]:
    """Each fixed prior, with the first response that it feeds. They all split one share."""
    levels = {level.variable for own in responses for level in structure_of(own).levels}
    priors: dict[str, tuple[Prior, Response]] = {}
    for response in responses:
        for prior in structure_of(response).priors:
            if prior.name not in levels:
                priors.setdefault(prior.name, (prior, response))
    for prior, response in priors.values():
        first = prior.draws.isel(dict.fromkeys(response.fit.sample_dims, 0), drop=True)
        values = first.values.astype(float).ravel()
        source = Source(
            Observed(first.rename(prior.name), values, np.arange(len(values))),
            Design(len(values)),
            _Conflict(prior.name, prior.given, prior.has_moments),
            noun="parameter",
            inputs={("prior", prior.name): prior.draws},
            emphasis={"prior": 1 / len(priors)},
            weight=0,
            prior=True,
            width=0,
        )
        yield source, response


class PriorResiduals(Residuals):
    """Signed Normal scores that are no larger than standard ones. ``location`` is the prior's."""

    def __init__(self, z: Array, rng: np.random.Generator, location: Array, values: Array) -> None:
        super().__init__(z, rng, location)
        self.values = values


@dataclass(frozen=True, eq=False)
class _Conflict:
    """A draw's two-sided tail, raised wherever the prior is merely wide.

    That is so near its mean, and wherever its density is ordinary, on the natural scale or on the
    unconstrained one. Raising a p-value keeps it valid.
    """

    name: str
    given: Callable[[Mapping[str, Array], int], Law]
    has_moments: bool

    @np.errstate(all="ignore")
    def __call__(self, predictive: Predictive) -> PriorResiduals:
        values = np.asarray(predictive.batch.values["prior", self.name], float)
        law = self.given({}, len(values))
        below, _, above = law.tails(values)
        tail = 2 * np.minimum(below, above)
        if self.has_moments:
            mean, variance = law.moments()
            near = np.isfinite(variance) & ((values - mean) ** 2 < ORDINARY**2 * variance)
            tail = np.where(near, 1, tail)
        if (tail < FAR).any():
            tail = np.maximum(tail, self._ordinariness(law, values))
        z = np.copysign(special.ndtri(tail.clip(TINY, 1) / 2), below - above)
        flat = (
            np.broadcast_to(x, values.shape).reshape(len(z), -1) for x in (law.location(), values)
        )
        return PriorResiduals(z.reshape(len(z), -1), predictive.batch.rng, *flat)

    def _ordinariness(self, law: Law, values: Array) -> Array:
        """The share of some prior draws whose density is as low as each value's."""
        count = int(np.clip(REFERENCE_VALUES // values.size, 10, REFERENCE_DRAWS))
        reference = self.given({}, count).simulate(np.random.default_rng(0))
        point = np.ones((1,) * values.ndim)
        positive = law.cdf(0 * point) == 0
        unit = positive & (law.tails(point).above == 0)

        def densities(x: Array) -> Array:
            natural = self.given({}, len(x)).log_density(x)
            slope = np.where(positive, np.log(x), 0) + np.where(unit, np.log1p(-x), 0)
            return np.array([natural, natural + slope])

        higher = densities(reference)[:, None] > densities(values)[:, :, None]
        return 1 - higher.mean(axis=2).min(axis=0)
