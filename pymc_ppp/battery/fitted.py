"""The battery on the fitted rows: each check's tails are merged over the draws."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xarray as xr

from pymc_ppp.battery.plan import Battery, Scores, corrected, repeats_of
from pymc_ppp.battery.scoring import draws_p_values, merged, scorer_of
from pymc_ppp.battery.settling import settled
from pymc_ppp.checks.check import Check
from pymc_ppp.core.multiple import holm
from pymc_ppp.core.tails import Array
from pymc_ppp.engine.averaging import Outcome, Settings, average
from pymc_ppp.engine.discrepancy import Discrepancy
from pymc_ppp.engine.labelling import statistic_rows
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.strata import strata_of
from pymc_ppp.residuals.source import Source
from pymc_ppp.results.pvalues import least_corrected

# Any number of draws is valid if it is fixed from the sizes alone: (values in all, fewest, most).
DRAWS = {False: (2**17, 16, 64), True: (2**12, 8, 16)}  # by whether the checks are costly
KEPT_VALUES = 2**13


@dataclass(frozen=True)
class _Job:
    """Checks of one source that read the same draws."""

    checks: list[Check]
    draws: int

    @property
    def source(self) -> Source:
        return self.checks[0].source

    def discrepancy(self) -> Discrepancy:
        labels, counted = [check.label for check in self.checks], self.source.counted
        discrepancy = scorer_of(self.source, self.checks).discrepancy(labels, counting=counted)
        if counted:
            return discrepancy
        return replace(discrepancy, most_draws=self.draws, merge=partial(merged, self.checks))


def score_fitted(battery: Battery, settings: Settings, alpha: float) -> Scores:
    """The checks' p-values are adjusted by Holm's rule, with their shares as weights."""
    variables: dict[str, xr.Dataset] = {}
    first: dict[Check, Array] = {}
    for number, response, shares in battery.by_response():
        jobs = _jobs(response, list(shares))
        rows, outcomes = _rows(response, jobs, settings.of_variable(number))
        variables |= rows
        first |= _by_draw(jobs, outcomes)
    steady = (check for check in battery.shares if check not in first)
    others = min((corrected(own, variables) / battery.shares[own] for own in steady), default=1)
    sizes = {check: len(battery.owners[check.source].variable.values) for check in first}
    rerun = partial(_rerun, battery, settings)
    for check, value in settled(first, battery.shares, sizes, others, alpha, rerun).items():
        variables[check.source.name]["p_corrected"].loc[check.label] = value
    p = np.array([corrected(check, variables) for check in battery.shares])
    adjusted = holm(p, np.array(list(battery.shares.values()))).tolist()
    can_fail = all(_least(name, rows, battery.shares) <= alpha for name, rows in variables.items())
    return Scores(variables, dict(zip(battery.shares, adjusted, strict=True)), can_fail)


def _least(name: str, rows: xr.Dataset, shares: Mapping[Check, float]) -> float:
    """The lowest adjusted value that a variable's checks could have, given the draws that count."""
    least = dict(zip(rows.indexes["statistic"], least_corrected(rows), strict=True))
    return min(least[check.label] / shares[check] for check in shares if check.source.name == name)


def _jobs(response: Response, checks: list[Check]) -> list[_Job]:
    groups: dict[tuple[Source, bool], list[Check]] = defaultdict(list)
    for check in checks:
        groups[check.source, check.costly and not check.source.counted].append(check)
    size = len(response.variable.values)
    cap = min(source.most_draws for source, _ in groups)
    return [
        _Job(members, min(cap, _draws(size, *DRAWS[costly])))
        for (_, costly), members in groups.items()
    ]


def _draws(size: int, values: int, fewest: int, most: int) -> int:
    return int(np.clip(values // size, fewest, most))


def _rows(
    response: Response, jobs: list[_Job], settings: Settings
) -> tuple[dict[str, xr.Dataset], list[Outcome]]:
    """The rows of each variable that the checks belong to, in one pass for each number of draws."""
    size = len(response.variable.values)
    discrepancies = [job.discrepancy() for job in jobs]
    counting = any(job.source.counted for job in jobs)
    kept = _draws(size, 2**16, 40, 400) if counting else _draws(size, KEPT_VALUES, 2, 64)
    settings = replace(settings, replicates=repeats_of(response), kept=kept)
    outcomes = average(response, discrepancies, 1, settings)
    strata, variables = strata_of(response.variable, None, None, xr.Dataset()), {}
    for name in dict.fromkeys(job.source.name for job in jobs):
        own = [i for i, job in enumerate(jobs) if job.source.name == name]
        variables[name] = statistic_rows(
            [discrepancies[i] for i in own], [outcomes[i] for i in own], strata
        )
    if all(rows["p"].isnull().all() for rows in variables.values()):
        raise ValueError(
            f"No check of {response.name!r} is defined: its replicates or parameters are invalid "
            "at every draw. Look for NaN in the fit."
        )
    return variables, outcomes


def _by_draw(jobs: list[_Job], outcomes: list[Outcome]) -> dict[Check, Array]:
    """The p-values at each draw, of the checks that random numbers may enter."""
    found: dict[Check, Array] = {}
    for job, outcome in zip(jobs, outcomes, strict=True):
        if outcome.tails is not None:
            columns = zip(
                job.checks, draws_p_values(job.checks, outcome.tails)[:, 0].T, strict=True
            )
            found |= {check: u for check, u in columns if not check.summed}
    return found


def _rerun(
    battery: Battery, settings: Settings, checks: Sequence[Check], round_number: int
) -> dict[Check, Array]:
    """Some of the checks again, at the same draws and with other random numbers."""
    seed = int(np.random.SeedSequence([settings.seed, round_number]).generate_state(1)[0])
    found: dict[Check, Array] = {}
    for number, response, shares in battery.by_response():
        jobs = [
            _Job(members, job.draws)
            for job in _jobs(response, list(shares))
            if (members := [check for check in job.checks if check in checks])
        ]
        discrepancies = [job.discrepancy() for job in jobs]
        outcomes = average(response, discrepancies, 1, Settings(seed=seed).of_variable(number))
        found |= _by_draw(jobs, outcomes)
    return found
