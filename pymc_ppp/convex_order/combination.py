"""One score from many sub-uniform values, and the bounds on it that each dependence allows."""

from typing import TypeAlias

import numpy as np
from scipy import special

from pymc_ppp.convex_order.bounds import doubled, fisher_tails, probability
from pymc_ppp.core.tails import Array

Scored: TypeAlias = tuple[float, dict[str, Array]]

# From the strongest assumption to the weakest.
DEPENDENCES = ("independent", "conditional", "arbitrary")

# For each method, the weakest assumption under which each of its bounds is proven.
NEEDS = {
    "fisher": {
        "product": "independent",
        "stop_loss": "conditional",
        "mgf": "conditional",
        "cantelli": "conditional",
        "doubled": "independent",
        "geometric_mean": "arbitrary",
    },
    "min": {"sidak": "independent", "bonferroni": "arbitrary"},
    "mean": {"sub_gaussian": "conditional", "twice_mean": "arbitrary"},
}


def implies(dependence: str, other: str) -> bool:
    """Whether what is valid under ``other`` is valid under ``dependence``."""
    return DEPENDENCES.index(dependence) <= DEPENDENCES.index(other)


def valid_bounds(p: Array, method: str, dependence: str) -> tuple[float, dict[str, float]]:
    """The method's score of the values p, and each bound on it that holds for the dependence."""
    score, bounds = {"fisher": _fisher, "min": _minimum, "mean": _mean}[method](p)
    names = [name for name, need in NEEDS[method].items() if implies(dependence, need)]
    return score, {name: float(probability(bounds[name])) for name in names}


def _fisher(p: Array) -> Scored:
    score = float(np.abs(2 * np.log(p).sum()))
    geometric = np.exp(1 - score / (2 * p.size))
    return score, {**fisher_tails(np.array(score), np.array(p.size)), "geometric_mean": geometric}


def _minimum(p: Array) -> Scored:
    score = float(p.min())
    sidak = -np.expm1(p.size * special.log1p(-doubled(score)))
    return score, {"sidak": sidak, "bonferroni": p.size * doubled(score)}


def _mean(p: Array) -> Scored:
    score = float(p.mean())
    sub_gaussian = np.exp(-6 * p.size * max(0.5 - score, 0) ** 2)
    return score, {"sub_gaussian": sub_gaussian, "twice_mean": doubled(score)}
