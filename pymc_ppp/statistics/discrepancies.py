"""Pearson's χ² and the deviance, which take their parameters from the model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_ppp.core.tails import Array, Tails
from pymc_ppp.engine.discrepancy import Discrepancy, Score, counted
from pymc_ppp.engine.response import Predictive, Response
from pymc_ppp.fit.strata import Strata
from pymc_ppp.models.flat import FlatLaw, event_size
from pymc_ppp.statistics.exact import chi_square_tails, stratum_sums
from pymc_ppp.statistics.moments import std
from pymc_ppp.statistics.ranks import maximum


def _pearson(law: FlatLaw, y: Array) -> Array:
    mean, variance = law.moments()
    squares = (y - mean) ** 2
    return np.where(squares == 0, 0, squares / variance)  # a certain value is no misfit


def _deviance(law: FlatLaw, y: Array) -> Array:
    return -2 * law.log_density(y) / event_size(law)


DISCREPANCIES: dict[str, tuple[Callable[..., Array], Callable[..., Array] | None]] = {
    "chi2": (_pearson, None),
    "deviance": (_deviance, None),
    "worst_deviance": (_deviance, maximum),
    "deviance_spread": (_deviance, std),
}
"""Each value's term, and what reduces the terms if they are not summed."""


@dataclass(frozen=True)
class _Discrepancy:
    terms: Callable[[FlatLaw, Array], Array]
    reduction: Callable[[Array], Array] | None
    strata: Strata
    values: Array

    def of(self, predictive: Predictive, y: Array) -> Array:
        terms = self.terms(predictive.law, y)
        if self.reduction is None:
            return stratum_sums(self.strata, terms)[..., None]
        terms = np.broadcast_to(terms, (predictive.size, len(self.values)))
        return self.strata.reduce(self.reduction, terms)[..., None]

    def replicated(self, predictive: Predictive) -> Array:
        return self.of(predictive, predictive.replicates)

    def count(self, predictive: Predictive) -> Score:
        return counted(
            self.of(predictive, self.values[None]), self.replicated(predictive), len(self.values)
        )

    def normal(self, predictive: Predictive) -> Score:
        """Under a Normal law, the deviance is Pearson's χ² and a constant."""
        squares = stratum_sums(self.strata, _pearson(predictive.law, self.values[None]))
        below, _, above = chi_square_tails(self.strata.counts, squares)
        same = self.terms is _pearson
        realised = squares[..., None] if same else self.of(predictive, self.values[None])
        return Score(Tails.continuous(below[..., None], above[..., None]), realised)


def named_discrepancy(
    name: str, label: str, response: Response, strata: Strata, estimator: str
) -> Discrepancy:
    likelihood = response.likelihood
    assert likelihood is not None
    if name != "chi2":
        require_density(response, repr(name))
    elif not likelihood.has_moments:
        raise ValueError(
            f"'chi2' needs a mean and a variance, which the {likelihood.family} likelihood of "
            f"{response.name!r} does not give. Use 'deviance'."
        )
    summed = _Discrepancy(*DISCREPANCIES[name], strata, response.variable.values)
    if likelihood.normal and summed.reduction is None and estimator != "indicator":
        return Discrepancy((label,), "tail", summed.normal, summed.replicated, parametric=True)
    return Discrepancy((label,), "indicator", summed.count, parametric=True)


def has_density(response: Response) -> bool:
    """A joint observation has a density only if all of it is there."""
    likelihood = response.likelihood
    if likelihood is None or not likelihood.has_density:
        return False
    size = event_size(likelihood)
    held = np.bincount(response.places // size)
    return bool(np.isin(held, (0, size)).all())


def require_density(response: Response, what: str) -> None:
    if not has_density(response):
        raise ValueError(
            f"{what} needs the density of each whole observation of {response.name!r}. Pass a "
            "model= that has one, and leave out no part of a vector; or use another statistic."
        )
