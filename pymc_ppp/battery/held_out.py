"""Ranking held-out rows among their replicates, by each check and by the whole battery."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr
from scipy import special

from pymc_ppp.battery.plan import Battery, Scores
from pymc_ppp.battery.scoring import Scorer, scorer_of
from pymc_ppp.checks.check import Check
from pymc_ppp.core.tails import Array
from pymc_ppp.distributions.empirical import Empirical
from pymc_ppp.engine.averaging import Settings, average
from pymc_ppp.engine.discrepancy import Discrepancy, Score, counted
from pymc_ppp.engine.exactness import interval_coverage, spacing, undoubled
from pymc_ppp.engine.held_out import HeldOut
from pymc_ppp.engine.labelling import statistic_rows
from pymc_ppp.engine.response import Predictive, Response
from pymc_ppp.fit.strata import strata_of
from pymc_ppp.residuals.held_out import centred, predictive_reference
from pymc_ppp.residuals.source import Source
from pymc_ppp.results.pvalues import HELD_OUT

REPLICATES = (2**20, 400, 2000)  # values in all; the fewest replicates, and the most
BEYOND = 10  # replicates are to lie beyond the critical value
MOST_REPLICATES = 20_000
DIGITS = 10  # statistics that agree to so many tie


def ranked_discrepancy(
    scorer: Scorer, labels: Sequence[str], response: Response, seed: int = 0
) -> Discrepancy:
    """The data's statistics are computed once, and counted among the replicates'."""
    scorer = replace(scorer, source=centred(scorer.source))
    with np.errstate(all="ignore"):
        realised = scorer.statistics(response.probe(1, seed=seed + 1), replicated=False)
    discrepancy = scorer.discrepancy(labels, counting=True)
    return replace(discrepancy, read=partial(_count, scorer, realised), parametric=False)


def _count(scorer: Scorer, realised: Array, predictive: Predictive) -> Score:
    replicated = scorer.statistics(predictive, replicated=True)
    return counted(realised, replicated, scorer.source.size, 10.0**-DIGITS / 100)


def score_held_out(battery: Battery, settings: Settings, alpha: float) -> Scores:
    """Each variable is ranked among its replicates, at its share of α."""
    variables, can_fail = {}, True
    adjusted: dict[Check, float] = {}
    for number, response, shares in battery.by_response():
        rows, found, least = rank_battery(response, shares, settings.of_variable(number), alpha)
        variables[response.name] = rows
        adjusted |= found
        can_fail &= least <= alpha
    return Scores(variables, adjusted, can_fail)


def rank_battery(
    response: Response, shares: Mapping[Check, float], settings: Settings, alpha: float
) -> tuple[xr.Dataset, dict[Check, float], float]:
    """A response's rows; each check's value, adjusted for the battery; and the least possible.

    The most surprising of all its checks is one more statistic of the data, so it has an exact
    rank too, and needs no Bonferroni factor (Westfall and Young).
    """
    groups: dict[Source, list[Check]] = defaultdict(list)
    for check in shares:
        groups[check.source].append(check)
    checks, share = [check for own in groups.values() for check in own], sum(shares.values())
    wanted = np.clip(REPLICATES[0] // len(response.variable.values), *REPLICATES[1:])
    wanted = int(min(max(wanted, BEYOND / (alpha * share)), MOST_REPLICATES))
    available = response.plan(checks[0].source.inputs)[1].count
    discrepancies = [
        ranked_discrepancy(scorer_of(source, own), [x.label for x in own], response, settings.seed)
        for source, own in groups.items()
    ]
    discrepancies = [replace(own, most_draws=wanted) for own in discrepancies]
    repeats = max(wanted // available, 1) if response.likelihood else 1
    settings = replace(settings, replicates=repeats, kept=MOST_REPLICATES)
    outcomes = average(response, discrepancies, 1, settings)
    strata = strata_of(response.variable, None, None, xr.Dataset())
    rows = statistic_rows(discrepancies, outcomes, strata)
    replicated = rows["replicated"].values
    draws = replicated[..., 0].size
    independent = draws / spacing(replicated)
    table = np.vstack([rows["observed"].values, replicated.reshape(draws, -1)])
    surprise = log_tails(table, np.array([check.upper for check in checks]))
    weighted = surprise - np.log([shares[check] for check in checks])
    alone, adjusted = (
        ((others <= own).mean(axis=0) * independent + 1) / (independent + 1)
        for others, own in (
            (surprise[1:], surprise[0]),
            (weighted[1:].min(axis=1, keepdims=True), weighted[0]),
        )
    )
    rows = undoubled(rows, settings.ties, independent).assign(p_corrected=("statistic", alone))
    adjusted = np.minimum(adjusted / share, 1).tolist()
    undefined = np.isneginf(surprise[1:]).any(axis=1).mean()
    least = (undefined * independent + 1) / (independent + 1) / share
    return rows, dict(zip(checks, adjusted, strict=True)), least


def log_tails(table: Array, upper: Array) -> Array:
    """About the log p-value of each of (data sets, checks) statistics, among its own column.

    The data come first, and are treated as any replicate is. Plain ranks would tie at their
    smallest, so the tails are extrapolated. An undefined replicate counts against significance.
    """
    undefined = np.isnan(table)
    filled = np.nan_to_num(table, nan=0.0, posinf=1e100, neginf=-1e100)
    filled = np.where(undefined, np.median(filled, axis=0), filled).round(DIGITS)
    law = Empirical.of(filled)
    with np.errstate(divide="ignore"):
        above = special.log_ndtr(-law.scores_below(filled)) - np.log(upper)
        below = special.log_ndtr(law.scores(filled)) - np.log1p(-upper)
    logs = np.minimum(above, below)
    logs[1:][undefined[1:] & ~undefined[0]] = -np.inf
    logs[:, undefined[0]] = np.inf
    return logs


def held_out_facts(responses: Sequence[Response]) -> tuple[str, dict[str, dict[str, float]]]:
    """A result's ``validation`` and ``interval_coverage``. Unordered values have no intervals."""
    held_out = [response for response in responses if isinstance(response, HeldOut)]
    references = {
        response.name: predictive_reference(response)
        for response in held_out
        if not (response.likelihood and response.likelihood.kind in ("categorical", "circular"))
    }
    shares = {name: interval_coverage(own.law.tails(own.y)) for name, own in references.items()}
    return HELD_OUT if held_out else "", shares


def exact_rows(rows: xr.Dataset, response: Response, ties: str) -> xr.Dataset:
    """The rows of ``pvalue``, with as many replicates counted as are nearly independent."""
    replicated = rows["replicated"].values
    step = spacing(replicated.reshape(*replicated.shape[:2], -1))
    apart = np.prod(replicated.shape[:2]) / step if step > 1 else np.inf
    independent = np.minimum(rows["draws"], min(response.draws.count, apart))
    return undoubled(rows, ties, independent).assign(draws=independent)
