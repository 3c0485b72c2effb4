"""The p-values of one reference data set, from a chain no longer than it need be."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from pymc_ppp.battery.question import Question
from pymc_ppp.calibration.estimate import Estimate, settle
from pymc_ppp.core.estimators import Precision
from pymc_ppp.core.tails import Array
from pymc_ppp.engine.averaging import average
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.source import Fit
from pymc_ppp.fit.strata import Strata
from pymc_ppp.models.structure import Structure

if TYPE_CHECKING:
    from pymc_ppp.calibration.refitter import Refitter

PILOT_DRAWS = 1000
MOST_THINNING = 20
FIELDS = ("p", "p_lower", "mcse", "mark")


class Refit(NamedTuple):
    """What became of one reference data set."""

    estimate: Estimate
    draws: int
    divergences: int
    failure: str = ""


def tails_of(parts: Iterable[Mapping[Any, Any]]) -> Estimate:
    """The upper and the lower tail of every row, as ``(2, rows)``."""
    parts = list(parts)
    upper, lower, error, mark = (
        np.concatenate([np.ravel(part[k]) for part in parts]) for k in FIELDS
    )
    return Estimate(
        np.array([upper, lower]), np.array([np.where(mark == Precision.CONSTANT, 0, error)] * 2)
    )


def without_draws(response: Response) -> Response:
    """A response that can be refitted, and that takes none of the fit's draws to a worker."""
    assert response.likelihood is not None
    groups = {
        "observed_data": xr.Dataset(response.fit.observed),
        "constant_data": response.fit.constants.compute(),
    }
    blank = dict.fromkeys(response.likelihood.parameters, xr.DataArray())
    fit = Fit(groups, response.fit.predictive_group, ("chain", "draw"))
    bare = replace(response.likelihood, parameters=blank, structure=Structure)
    return Response(fit, response.variable, bare)


@dataclass
class ReferenceJob:
    """From a data set's number and its generating draw to its p-values, wherever it runs."""

    refitter: "Refitter"
    responses: Sequence[Response]
    strata: Sequence[Strata]
    question: Question
    observed: Array  # (2, rows); NaN for a tail that is not wanted
    longest: int
    spread: Array = field(init=False)

    def pilot(self, rng: np.random.Generator) -> Estimate:
        """Learn on the observed data how noisy the chains are, and thin them if they mix slowly."""
        posterior = self.refitter.posterior(PILOT_DRAWS)
        data = self.refitter.observed()
        ordered = self._measure(self.responses, data, posterior, rng)
        mixed = posterior.isel(draw=rng.permutation(PILOT_DRAWS))
        shuffled = self._measure(self.responses, data, mixed, rng)
        with np.errstate(all="ignore"):
            correlation_time = np.fmax((ordered.error / shuffled.error) ** 2, 1)
        thinning = int(np.clip(correlation_time.max() // 2, 1, MOST_THINNING))
        self.refitter.sampler.thinning = thinning
        self.spread = np.sqrt(PILOT_DRAWS) * np.fmax(shuffled.error, ordered.error / thinning**0.5)
        return ordered

    def __call__(self, item: tuple[int, Mapping[str, Array]]) -> Refit:
        number, draw = item
        rng = np.random.default_rng([self.question.settings.seed, number])
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                return self._refit(draw, *rng.spawn(2))
        except Exception as error:  # whatever a model or a statistic raises is counted and shown
            unknown = np.full(self.observed.shape, np.nan)
            reason = f"{type(error).__name__}: {error}".partition("\n")[0][:200]
            return Refit(Estimate(unknown, unknown), 0, 0, reason)

    def _refit(self, draw: Mapping[str, Array], chain_rng: Any, rng: np.random.Generator) -> Refit:
        self.refitter.begin(draw, chain_rng)
        data, responses = self.refitter.observed(), list[Response]()

        def extend(n_draws: int) -> Estimate:
            posterior = self.refitter.posterior(n_draws)
            responses[:] = responses or self._fed_responses(posterior)
            return self._measure(responses, data, posterior, rng)

        estimate, n_draws = settle(extend, self.observed, self.spread, self.longest)
        return Refit(estimate, n_draws, int(self.refitter.sampler.divergences))

    def _fed_responses(self, posterior: xr.Dataset) -> list[Response]:
        """The responses, with any observed parents at their simulated values."""
        fit = self.responses[0].fit
        fit = replace(fit, groups={**fit.groups, "posterior": posterior})
        fed = self.refitter.fed_likelihoods(fit, [response.name for response in self.responses])
        return [
            replace(response, likelihood=fed.get(response.name, response.likelihood))
            for response in self.responses
        ]

    def _measure(
        self,
        responses: Sequence[Response],
        data: Mapping[str, Array],
        posterior: xr.Dataset,
        rng: np.random.Generator,
    ) -> Estimate:
        outcomes = []
        for response, strata in zip(responses, self.strata, strict=True):
            response = response.refitted(
                data[response.name].ravel()[response.variable.present], posterior
            )
            discrepancies = self.question.discrepancies(response, strata)
            settings = replace(
                self.question.settings, seed=int(rng.integers(2**62)), progressbar=False
            )
            outcomes += average(response, discrepancies, strata.count, settings)
        return tails_of({name: outcome.rows[name].T for name in FIELDS} for outcome in outcomes)
