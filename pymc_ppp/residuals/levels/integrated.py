"""Counts that each have an effect of their own, under the law with that effect integrated out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import Design
from pymc_ppp.engine.response import Inputs, Predictive, Response
from pymc_ppp.models.latent import Independent
from pymc_ppp.models.structure import Level, LevelLaw
from pymc_ppp.residuals.levels.hierarchy import Hierarchy, law_with, values_of
from pymc_ppp.residuals.levels.terms import Term
from pymc_ppp.residuals.residuals import Residuals, once
from pymc_ppp.residuals.source import Source, Unchecked

SPACING = 0.7  # of the nodes, in sds of the effect
NODES = SPACING * np.arange(-7, 8)


@dataclass(frozen=True, eq=False)
class IntegratedSource(Source):
    """Its residuals are ``IntegratedResiduals``."""


class IntegratedResiduals(Residuals):
    """The integrated law's chances of a zero and of a one. Its z is only a blank."""

    def __init__(
        self, hierarchy: Hierarchy, variable: str, codes: Array, predictive: Predictive
    ) -> None:
        super().__init__(np.zeros((predictive.size, len(codes))), predictive.batch.rng)
        self.prior = hierarchy.prior(predictive, variable)
        self.variable, self.codes, self.predictive = variable, codes, predictive

    @once
    def chances(self) -> Array:
        """(2, draws, values). Each value's nodes have a random offset, so no errors add up."""
        drawn = values_of(self.predictive)[self.variable]
        offsets = SPACING * (self.rng.random(drawn.shape) - 0.5)
        own = offsets.reshape(len(drawn), -1)[:, self.codes]
        total = np.zeros((2, *own.shape))
        for node in NODES:
            effects = self.prior.effects(node + offsets, drawn)
            law = law_with(self.predictive, {self.variable: effects})
            logs = law.log_density(np.arange(2.0).reshape(2, 1, 1)) - (node + own) ** 2 / 2
            total += np.exp(logs)
        return total * SPACING / np.sqrt(2 * np.pi)


def integrated_sources(
    response: Response,
    level: Level,
    term: Term,
    prior: LevelLaw,
    hierarchy: Hierarchy,
    inputs: Inputs,
) -> Iterator[Source | Unchecked]:
    """For a term with an effect for each value."""
    likelihood, y = response.likelihood, response.variable.values
    if likelihood is None or likelihood.kind != "count" or term.is_series:
        return
    if not (isinstance(prior, Independent) and prior.normal and term.column is None):
        yield Unchecked(f"the zeros with {level.name} integrated out, as it is not plainly Normal")
        return
    yield IntegratedSource(
        response.variable,
        Design(len(y)),
        partial(IntegratedResiduals, hierarchy, level.variable, term.codes),
        "count",
        part=level.name,
        prefix=f"with {level.name} integrated out, ",
        inputs=inputs,
        emphasis={"integrated": 1.0},
        weight=0,
        width=12,
    )
