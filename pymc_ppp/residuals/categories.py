"""Unordered categories, seen in ways that have an order: by rarity, and one against the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_ppp.core.entries import Entry, unchecked
from pymc_ppp.core.tails import Array, Tails
from pymc_ppp.design.design import Design
from pymc_ppp.engine.response import Predictive, Response
from pymc_ppp.residuals.residuals import LawResiduals, Residuals, randomised
from pymc_ppp.residuals.source import Source
from pymc_ppp.statistics.observations import rarity_tails

MOST_CATEGORIES = 12


def category_sources(
    response: Response, design: Design, others: Sequence[Response]
) -> Iterator[Source | Entry]:
    likelihood, y = response.likelihood, response.variable.values[None]
    if likelihood is None or response.fit.is_prior or likelihood.kind != "categorical":
        return
    if not (likelihood.has_density and (count := likelihood.support_size)):
        return
    yield Source(
        response.variable,
        design,
        partial(_by_rarity, y, count),
        "categorical",
        prefix="with the categories ranked by rarity, ",
        emphasis={"location": 10, "outliers": 1},
        weight=0,
        cures={"shift": "add a missing predictor, or widen the priors"},
    )
    if count > MOST_CATEGORIES:
        yield unchecked(
            response.name, f"as there are over {MOST_CATEGORIES}", "each category of {}"
        )
        return
    names = likelihood.categories or range(count)
    for code in range(count):
        yield Source(
            response.variable,
            design,
            partial(_one_category, y, code),
            "binary",
            part=str(code),
            prefix=f"for category {names[code]}, ",
            emphasis={"outliers": 0, "location": 3 / count},
            weight=1 / count,
            binned=not design.lagged,
        )


def _by_rarity(y: Array, count: int, predictive: Predictive) -> Residuals:
    rng = predictive.batch.rng
    return Residuals(randomised(rarity_tails(predictive.law, count, y), rng), rng)


def _one_category(y: Array, code: int, predictive: Predictive) -> Residuals:
    chance = np.exp(predictive.law.log_density(np.full((1, 1), float(code))))
    law = OneCategory(np.broadcast_to(chance, (len(chance), y.shape[1])))
    return LawResiduals(law, 1.0 * (y == code), predictive.batch.rng, support_size=2)


@dataclass(frozen=True)
class OneCategory:
    """The Bernoulli law of "the value is this category"."""

    chance: Array

    def simulate(self, rng: np.random.Generator) -> Array:
        return 1.0 * (rng.random(self.chance.shape) < self.chance)

    def tails(self, y: Array) -> Tails:
        against = 1 - self.chance
        return Tails(against * y, np.where(y > 0, self.chance, against), self.chance * (1 - y))

    def cdf(self, y: Array) -> Array:
        return np.where(y < 1, 1 - self.chance, 1.0)

    def moments(self) -> tuple[Array, Array]:
        return self.chance, self.chance * (1 - self.chance)

    def location(self) -> Array:
        return self.chance
