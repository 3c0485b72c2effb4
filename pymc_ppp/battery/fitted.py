"""The battery on the fitted rows: each check's tails are merged over the draws."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from pymc_ppp.battery.plan import Battery, Scores, corrected, repeats_of
from pymc_ppp.battery.scoring import merged, scorer_of
from pymc_ppp.checks.check import Check
from pymc_ppp.core.multiple import holm
from pymc_ppp.engine.averaging import Settings, average
from pymc_ppp.engine.discrepancy import Discrepancy
from pymc_ppp.engine.labelling import statistic_rows
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.strata import strata_of
from pymc_ppp.residuals.source import Source
from pymc_ppp.results.pvalues import least_corrected

# Any number of draws is valid if it is fixed from the sizes alone: (values in all, fewest, most).
DRAWS = {False: (2**17, 16, 64), True: (2**12, 8, 16)}  # by whether the checks are costly
KEPT_VALUES = 2**13


def score_fitted(battery: Battery, settings: Settings, alpha: float) -> Scores:
    """The checks' p-values are adjusted by Holm's rule, with their shares as weights."""
    variables: dict[str, xr.Dataset] = {}
    for number, response, shares in battery.by_response():
        variables |= _rows(response, list(shares), settings.of_variable(number))
    p = np.array([corrected(check, variables) for check in battery.shares])
    adjusted = holm(p, np.array(list(battery.shares.values()))).tolist()
    can_fail = all(_least(name, rows, battery.shares) <= alpha for name, rows in variables.items())
    return Scores(variables, dict(zip(battery.shares, adjusted, strict=True)), can_fail)


def _least(name: str, rows: xr.Dataset, shares: Mapping[Check, float]) -> float:
    """The lowest adjusted value that a variable's checks could have, given the draws that count."""
    least = dict(zip(rows.indexes["statistic"], least_corrected(rows), strict=True))
    return min(least[check.label] / shares[check] for check in shares if check.source.name == name)


def _rows(response: Response, checks: list[Check], settings: Settings) -> dict[str, xr.Dataset]:
    """The rows of each variable that the checks belong to, in one pass for each number of draws."""
    groups: dict[tuple[Source, bool], list[Check]] = defaultdict(list)
    for check in checks:
        groups[check.source, check.costly and not check.source.counted].append(check)
    size = len(response.variable.values)
    cap = min(source.most_draws for source, _ in groups)
    discrepancies = [
        _discrepancy(source, members, min(cap, _draws(size, *DRAWS[costly])))
        for (source, costly), members in groups.items()
    ]
    counting = any(source.counted for source, _ in groups)
    kept = _draws(size, 2**16, 40, 400) if counting else _draws(size, KEPT_VALUES, 2, 64)
    settings = replace(settings, replicates=repeats_of(response), kept=kept)
    outcomes = average(response, discrepancies, 1, settings)
    strata, variables = strata_of(response.variable, None, None, xr.Dataset()), {}
    for name in dict.fromkeys(source.name for source, _ in groups):
        own = [i for i, (source, _) in enumerate(groups) if source.name == name]
        variables[name] = statistic_rows(
            [discrepancies[i] for i in own], [outcomes[i] for i in own], strata
        )
    if all(rows["p"].isnull().all() for rows in variables.values()):
        raise ValueError(
            f"No check of {response.name!r} is defined: its replicates or parameters are invalid "
            "at every draw. Look for NaN in the fit."
        )
    return variables


def _draws(size: int, values: int, fewest: int, most: int) -> int:
    return int(np.clip(values // size, fewest, most))


def _discrepancy(source: Source, checks: list[Check], draws: int) -> Discrepancy:
    labels = [check.label for check in checks]
    discrepancy = scorer_of(source, checks).discrepancy(labels, counting=source.counted)
    if source.counted:
        return discrepancy
    return replace(discrepancy, most_draws=draws, merge=partial(merged, checks))
