"""A model's levels at a batch of draws, and the data's law when their effects are put elsewhere."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.engine.response import Inputs, Predictive
from pymc_ppp.models.flat import FlatLaw
from pymc_ppp.models.protocol import Likelihood
from pymc_ppp.models.structure import Level, LevelLaw


@dataclass(frozen=True)
class Hierarchy:
    """It holds no draws, so it can be sent to a worker."""

    priors: Mapping[str, Callable[[Mapping[str, Array], int], LevelLaw]]
    """By each level's variable, parents first."""

    @classmethod
    def of(cls, levels: Iterable[Level]) -> "Hierarchy":
        return cls({level.variable: level.given for level in levels})

    def prior(self, predictive: Predictive, variable: str) -> LevelLaw:
        def build() -> LevelLaw:
            return self.priors[variable](values_of(predictive), predictive.size)

        return predictive.shared(("prior", variable), build)

    def residuals(self, predictive: Predictive, variable: str) -> Array:
        """The drawn effects' residuals under their prior, as (draws, effects)."""

        def compute() -> Array:
            prior, effects = self.prior(predictive, variable), values_of(predictive)[variable]
            return prior.residuals(effects, predictive.batch.rng).reshape(predictive.size, -1)

        return predictive.shared(("level", variable), compute)

    def law(self, predictive: Predictive, shifts: Mapping[str, Array]) -> FlatLaw:
        """The data's law where the levels' residuals are 0, but for these shifts.

        It depends on neither the drawn residuals nor the data's. A level moves with its parents,
        so centred and non-centred forms give the same law.
        """
        values = values_of(predictive)
        for variable, given in self.priors.items():
            drawn = values[variable]
            shift = shifts.get(variable, np.zeros((1,) * drawn.ndim))
            values[variable] = given(values, predictive.size).effects(shift, drawn)
        return law_with(predictive, values)


def law_with(predictive: Predictive, values: Mapping[str, Array]) -> FlatLaw:
    """The data's law, with these values in the place of the draws."""
    moved: dict[Any, Array] = {("law", name): value for name, value in values.items()}
    moved = {key: moved.get(key, drawn) for key, drawn in predictive.batch.values.items()}
    return predictive.replicator.law(replace(predictive.batch, values=moved))


def inputs_of(levels: Iterable[Level], likelihood: Likelihood) -> Inputs:
    """The draws that the levels need, beyond the likelihood's."""
    return {
        ("level", name): draws
        for level in levels
        for name, draws in {level.variable: level.draws, **level.parameters}.items()
        if name not in likelihood.parameters
    }


def values_of(predictive: Predictive) -> dict[str, Array]:
    items: Any = predictive.batch.values.items()
    return {key[1]: values for key, values in items if _kind(key) in ("law", "level")}


def _kind(key: object) -> object:
    return key[0] if isinstance(key, tuple) else None
