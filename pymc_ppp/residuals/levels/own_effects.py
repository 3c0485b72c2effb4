"""Each value's law with its own effect integrated out, which makes it safe to leave it out.

An effect that one value alone informs changes too much without it for importance weights.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pymc_ppp.core.tails import TINY, Array, Tails
from pymc_ppp.engine.discrepancy import Discrepancy, Score
from pymc_ppp.engine.loo import LogDensity
from pymc_ppp.engine.response import Predictive, Response
from pymc_ppp.models.flat import FlatLaw
from pymc_ppp.models.latent import Independent
from pymc_ppp.residuals.levels.data import Member
from pymc_ppp.residuals.levels.hierarchy import Hierarchy, inputs_of, law_with, values_of
from pymc_ppp.residuals.levels.terms import terms_of

REACH = 7.5  # of the nodes, in sds of the effect
BEYOND = 1e-13  # the chance of an effect past them
STEP = 0.01
PROBED_DRAWS = 32
EVALUATIONS = 2**25
FEWEST_DRAWS = 200


class OwnEffects(NamedTuple):
    discrepancy: Discrepancy
    log_density: LogDensity
    rows: Array
    """Whether each value has an effect to itself."""


@dataclass(frozen=True, eq=False)
class _Integral:
    """Over one level's residuals, by the trapezoid rule. The other parameters keep their draws."""

    hierarchy: Hierarchy
    variable: str
    y: Array
    spacing: float = 1.0

    def law(self, predictive: Predictive, residuals: Array) -> FlatLaw:
        prior, drawn = self.hierarchy.prior(predictive, self.variable), values_of(predictive)
        return law_with(predictive, {self.variable: prior.effects(residuals, drawn[self.variable])})

    def sums(self, predictive: Predictive) -> Array:
        """(density, below, tie, above) × (draws, values)."""

        def integrate() -> Array:
            total = np.zeros((4, predictive.size, self.y.shape[1]))
            for node in np.arange(-REACH, REACH, self.spacing):
                law = self.law(predictive, np.array(node))
                terms = np.broadcast_arrays(
                    np.exp(law.log_density(self.y)), *law.tails(self.y), self.y
                )
                total += np.exp(-(node**2) / 2) * np.array(terms[:4])
            return total / total[1:].sum(axis=0)

        return predictive.shared(self, integrate)

    def log_density(self, predictive: Predictive) -> Array:
        return np.log(self.sums(predictive)[0] + TINY)

    def score(self, predictive: Predictive) -> Score:
        _, below, tie, above = self.sums(predictive)
        return Score(Tails(below + BEYOND, tie, above + BEYOND), self.y)

    def narrowest(self, predictive: Predictive) -> float:
        """How little of the effect's range a value's likelihood may cover."""
        drawn = values_of(predictive)[self.variable]
        at = self.hierarchy.residuals(predictive, self.variable).reshape(drawn.shape)
        low, middle, high = (
            self.law(predictive, at + step).log_density(self.y) for step in (-STEP, 0, STEP)
        )
        return float(1 + np.nan_to_num(np.abs(low + high - 2 * middle)).max() / STEP**2) ** -0.5


@np.errstate(all="ignore")
def own_effects(response: Response, wanted: Array) -> OwnEffects | None:
    """For a Normal level that gives some of the ``wanted`` values an effect to themselves."""
    likelihood, variable = response.likelihood, response.variable
    # Values that are not in sight might share the effects.
    if (
        not (likelihood and response.has_tails)
        or variable.selection
        or len(response.fit.observed) > 1
    ):
        return None
    members = {Member.of(response, is_running=True): response}
    for level in likelihood.structure().levels:
        hierarchy, inputs = Hierarchy.of([level]), inputs_of([level], likelihood)
        probe = response.probe(1, inputs)
        prior = hierarchy.prior(probe, level.variable)
        if level.children or not (isinstance(prior, Independent) and prior.normal):
            continue
        terms = terms_of(level, hierarchy, probe, members) or []
        if len(terms) != 1 or terms[0].is_series or (codes := terms[0].codes).min() < 0:
            continue
        rows = np.bincount(codes)[codes] == 1
        integral = _Integral(hierarchy, level.variable, variable.values[None])
        spacing = 0.8 * integral.narrowest(response.spread(PROBED_DRAWS, inputs, 0))
        draws = int(EVALUATIONS * spacing / (2 * REACH * len(rows)))
        if (rows & wanted).any() and draws >= FEWEST_DRAWS:
            integral = _Integral(hierarchy, level.variable, integral.y, spacing)
            read = Discrepancy(
                ("value",), "tail", integral.score, inputs=inputs, most_draws=draws, width=12
            )
            return OwnEffects(read, integral.log_density, rows)
    return None
