"""Measures of single observations: their tails, and how rare they are."""

from functools import partial

import numpy as np

from pymc_ppp.core.estimators import indicator
from pymc_ppp.core.tails import Array, Tails
from pymc_ppp.core.ties import tie_tolerance
from pymc_ppp.engine.discrepancy import Discrepancy, Score
from pymc_ppp.engine.factored import (
    affordable_draws,
    completed,
    imputations,
    is_factored,
    joint_law,
    whole_data,
)
from pymc_ppp.engine.response import Predictive, Response
from pymc_ppp.models.flat import FlatLaw
from pymc_ppp.statistics.discrepancies import require_density
from pymc_ppp.statistics.exact import normal_tails

SAME_DENSITY = tie_tolerance(5000.0)  # a log mass is a difference of log-gammas about this large
MOST_LEVELS = 2**17
SUMMED_VALUES = 2**19


def value_discrepancy(response: Response, estimator: str) -> Discrepancy:
    y = response.variable.values[None]
    if response.has_tails and estimator != "indicator":
        return Discrepancy(("value",), "tail", partial(_exact, y))
    if is_factored(response) and estimator != "indicator":
        read = partial(_conditional, response.name, whole_data(response), y)
        return Discrepancy(
            ("value",),
            "tail",
            read,
            inputs=imputations(response),
            most_draws=affordable_draws(response),
        )
    return Discrepancy(("value",), "indicator", partial(_counted, y))


def _conditional(name: str, whole: Array, y: Array, predictive: Predictive) -> Score:
    """Each cell given the rest of its vector and, in a series, the past."""
    sides = joint_law(predictive).tails(completed(name, whole, predictive))
    full = (np.broadcast_to(side, (predictive.size, *whole.shape[1:])) for side in sides)
    return Score(Tails(*map(predictive.law.columns.take, full)), y)


def _exact(y: Array, predictive: Predictive) -> Score:
    return Score(predictive.law.tails(y), y)


def _counted(y: Array, predictive: Predictive) -> Score:
    return Score(indicator(y, predictive.replicates), y)


def rarity_discrepancy(response: Response, estimator: str) -> Discrepancy:
    """Ranks by minus the log density, so the upper tail is the chance of a value as rare."""
    require_density(response, "alternative='density'")
    likelihood = response.likelihood
    assert likelihood is not None
    y = response.variable.values[None]
    read, exact = (
        partial(_counted_rarity, y),
        estimator != "indicator" and not likelihood.event_ndim,
    )
    if exact and likelihood.normal:
        read = partial(_normal_rarity, y)
    elif exact and is_factored(response):
        read = partial(_angle_rarity, response.name, whole_data(response), y)
    elif (
        exact
        and likelihood.support_size
        and likelihood.support_size <= _most_levels(response, estimator)
    ):
        read = partial(_summed_rarity, likelihood.support_size, y)
    else:
        exact = False
    return Discrepancy(("rarity",), "tail" if exact else "indicator", read, alternative="greater")


def _most_levels(response: Response, estimator: str) -> int:
    """The largest support to sum over. Unless it is asked for, a long sum gives way to counting."""
    terms = len(response.variable.values) * response.plan({})[1].count
    return MOST_LEVELS if estimator == "tail" else int(np.clip(2**30 // terms, 64, MOST_LEVELS))


def _counted_rarity(y: Array, predictive: Predictive) -> Score:
    observed, replicated = (
        -predictive.law.log_density(values) for values in (y, predictive.replicates)
    )
    return Score(indicator(observed, replicated, SAME_DENSITY), y)


def _normal_rarity(y: Array, predictive: Predictive) -> Score:
    mean, variance = predictive.law.moments()
    above = 2 * normal_tails(np.abs(y - mean) / np.sqrt(variance)).above
    return Score(Tails.continuous(1 - above, above), y)


def _angle_rarity(name: str, whole: Array, y: Array, predictive: Predictive) -> Score:
    """The density falls alike on both sides of the mean."""
    tails = _conditional(name, whole, y, predictive).tails
    above = 2 * np.minimum(tails.below, tails.above)
    return Score(Tails.continuous(1 - above, above), y)


def _summed_rarity(support_size: int, y: Array, predictive: Predictive) -> Score:
    return Score(rarity_tails(predictive.law, support_size, y), y)


def rarity_tails(law: FlatLaw, support_size: int, y: Array) -> Tails:
    """The mass of the values below support_size that are commoner than, like or rarer than y."""
    own = law.log_density(y)
    sums = np.zeros((3, *own.shape))
    step = max(1, SUMMED_VALUES // own.size)
    for first in range(0, support_size, step):
        support = np.arange(first, min(first + step, support_size), dtype=float)
        logs = law.log_density(support.reshape(-1, 1, 1))
        masses = np.exp(logs)
        for total, counts in zip(sums, indicator(-own, -logs, SAME_DENSITY), strict=True):
            total += (masses * counts).sum(axis=0)
    return Tails(*sums)
