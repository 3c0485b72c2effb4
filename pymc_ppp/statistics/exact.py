"""Exact tails of the named statistics, given θ, for conditionally independent values."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from pymc_ppp.core.sums import count_tails
from pymc_ppp.core.tails import TINY, Array, Tails
from pymc_ppp.distributions.sums import (
    T_RESOLUTION,
    gamma_effective_shape,
    gamma_saddlepoint,
    gamma_sum_tails,
    t_sum_tails,
)
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.strata import Strata
from pymc_ppp.models.flat import FlatLaw
from pymc_ppp.statistics import moments, ranks
from pymc_ppp.statistics.statistic import Statistic

CDF_ROUNDING = 1e-15
LEAST_SHAPE = 100  # the saddlepoint's relative error is then below 1e-4, and 1e-3 far out
FEWEST_T_VALUES = 200  # fewer are counted as fast

ExactTails = Callable[[FlatLaw, Strata, Array], Tails]
"""From the law and the observed statistic of each stratum, to (draws, strata) tails."""


def exact_tails(statistic: Statistic, response: Response, strata: Strata) -> ExactTails | None:
    if not response.has_tails:
        return None
    assert response.likelihood is not None
    function = statistic.function
    if function is ranks.zeros:
        return _zeros
    if (level := _quantile_level(function)) is not None:
        if level == 1 and response.likelihood.kind == "count":
            return _largest_count
        if level in (0, 1):
            return _maximum if level else _minimum
        sizes = np.unique(strata.counts[strata.counts > 0])
        between = any(ranks.quantile_rank(size, level)[1] for size in sizes)
        return None if between else partial(_order_statistic, level)
    if function is moments.mean:
        return _mean(response, strata)
    spreads = {moments.var: 1, moments.std: 2}
    if (
        response.likelihood.normal
        and function in spreads
        and _is_iid(response.probe(16).law, strata)
    ):
        return partial(_normal_variance, spreads[function])
    return None


def _quantile_level(function: Callable[..., Array]) -> float | None:
    if isinstance(function, partial) and function.func is ranks.quantile:
        return function.keywords["level"]
    return {ranks.minimum: 0.0, ranks.median: 0.5, ranks.maximum: 1.0}.get(function)


def stratum_sums(strata: Strata, terms: Array) -> Array:
    if terms.shape[1] == 1:
        return terms * np.where(strata.counts > 0, strata.counts, np.nan)
    return strata.reduce(partial(np.sum, axis=-1), terms)


def _thresholds(strata: Strata, observed: Array) -> Array:
    """For each value, its own stratum's statistic."""
    return (observed[strata.codes] if strata.sizes else observed)[None]


def _maximum(law: FlatLaw, strata: Strata, observed: Array) -> Tails:
    return _extreme(law, strata, observed, largest)


def _extreme(law: FlatLaw, strata: Strata, observed: Array, combine: Callable[..., Tails]) -> Tails:
    """From each value's tails at the extreme; or from a few nodes', where that is as good."""
    top = _thresholds(strata, observed)
    if not strata.sizes and (quadrature := law.quadrature):
        tails = combine(quadrature.law.tails(top), quadrature.total)
        if not np.isnan(tails.below).any():
            return tails
    return combine(law.tails(top), partial(stratum_sums, strata))


def _largest_count(law: FlatLaw, strata: Strata, observed: Array) -> Tails:
    """The distribution function of a count is far cheaper than its small upper tail.

    It serves where the rounding that it adds up to is far below every result.
    """
    top = _thresholds(strata, observed)
    under, at_most = (
        np.exp(stratum_sums(strata, np.log(law.cdf(count)))) for count in (np.ceil(top) - 1, top)
    )
    tails = Tails(under, at_most - under, 1 - at_most)
    if (np.array(tails) < 1e7 * CDF_ROUNDING * strata.counts).any():
        return _maximum(law, strata, observed)
    return tails


def _minimum(law: FlatLaw, strata: Strata, observed: Array) -> Tails:
    return _extreme(law, strata, observed, _smallest)


def _smallest(each: Tails, add_up: Callable[[Array], Array]) -> Tails:
    return largest(each.mirrored(), add_up).mirrored()


def largest(each: Tails, add_up: Callable[[Array], Array]) -> Tails:
    """The tails of a maximum, from each value's tails at it."""
    logs = np.log1p(-each.above)
    if (likely := each.above > 0.5).any():
        np.log(each.below + each.tie, out=logs, where=likely)
    total = add_up(logs)
    if not each.tie.ndim:
        return Tails.continuous(np.exp(total), -np.expm1(total))
    # The log chance that none ties, given that none exceeds.
    untied = add_up(-np.log1p(np.where(each.tie > 0, each.tie / each.below, 0)))
    return Tails(np.exp(total + untied), np.exp(total) * -np.expm1(untied), -np.expm1(total))


def _counts(
    strata: Strata, chance: Array, against: Array, count: Callable[[Array, int], Array | int]
) -> Tails:
    """Poisson-binomial tails in each stratum, at ``count(stratum numbers, size)``."""
    chance, against = np.broadcast_arrays(chance, against)
    parts = []
    for members, index in strata.buckets:
        size, shape = index.shape[1], (len(chance), len(members))
        index = index if chance.shape[1] > 1 else 0 * index[:, :1]
        rows = [side.take(index, axis=1).reshape(-1, index.shape[1]) for side in (chance, against)]
        tails = count_tails(
            rows[0], rows[1], size, np.broadcast_to(count(members, size), shape).ravel()
        )
        parts.append(np.stack(tails, axis=-1).reshape(*shape, 3))
    return Tails(*np.moveaxis(strata.assemble(strata.buckets, parts), -1, 0))


def _zeros(law: FlatLaw, strata: Strata, observed: Array) -> Tails:
    below, tie, above = law.tails(np.zeros((1, 1)))
    if not tie.ndim:  # with no atoms, all the values are alike
        below, above = np.ones((law.draws, 1)), tie
    return _counts(strata, tie, below + above, lambda members, size: observed[members].astype(int))


def _order_statistic(level: float, law: FlatLaw, strata: Strata, observed: Array) -> Tails:
    """The value of rank r (from 0) is below t when more than r values are."""

    def rank(members: Array, size: int) -> int:
        return ranks.quantile_rank(size, level)[0]

    below, tie, above = law.tails(_thresholds(strata, observed))
    under = _counts(strata, below, tie + above, rank)
    if not tie.ndim:
        return Tails.continuous(under.above, under.below + under.tie)
    up_to = _counts(strata, below + tie, above, rank)
    lower, upper = under.above, up_to.below + up_to.tie
    tied = np.where(lower < upper, up_to.above - lower, under.below + under.tie - upper)
    return Tails(lower, tied.clip(min=0), upper)


def normal_tails(z: Array) -> Tails:
    return Tails.continuous(special.ndtr(z), special.ndtr(-z))


def chi_square_tails(freedom: Array | float, value: Array) -> Tails:
    return Tails.continuous(special.chdtr(freedom, value), special.chdtrc(freedom, value))


def _mean(response: Response, strata: Strata) -> ExactTails | None:
    assert response.likelihood is not None
    if response.likelihood.normal:
        return _normal_mean
    if strata.sizes or response.likelihood.family not in ("Gamma", "StudentT"):
        return None
    if (law := response.probe(4).law.family_law) is None:
        return None
    size = len(response.variable.values)
    if law.family.name == "Gamma":
        shapes, scales = (np.broadcast_to(values, (4, size)) for values in law.parameters)
        return _gamma_mean if gamma_effective_shape(shapes, scales).min() >= LEAST_SHAPE else None
    _, scale, nu = law.given
    shared = scale.shape[1] == nu.shape[1] == 1
    return _t_mean if shared and not (nu < 1).any() and size >= FEWEST_T_VALUES else None


def resolution_of(tails: ExactTails) -> float:
    """The least tail that can be told from 0."""
    return T_RESOLUTION if tails is _t_mean else TINY


def _gamma_mean(law: FlatLaw, strata: Strata, observed: Array) -> Tails:
    assert law.family_law is not None
    size, total = strata.counts[0], strata.counts[0] * observed[0]
    if quadrature := law.quadrature:
        shape, scale = np.broadcast_arrays(*quadrature.law.parameters)
        tilt = gamma_saddlepoint(shape * quadrature.weights, scale, total)
        if not np.isnan(quadrature.total(shape * (tilt * scale / (1 - tilt * scale)) ** 2)).any():
            return gamma_sum_tails(shape * quadrature.weights, scale, tilt)
    valid = ~np.isnan(law.moments()[0]).any(axis=1, keepdims=True)
    shape, scale = np.broadcast_arrays(*law.family_law.parameters)
    shape = shape * np.where(valid, size / shape.shape[1], np.nan)
    return gamma_sum_tails(shape, scale, gamma_saddlepoint(shape, scale, total))


def _t_mean(law: FlatLaw, strata: Strata, observed: Array) -> Tails:
    assert law.family_law is not None
    size, (_, scale, nu) = int(strata.counts[0]), law.family_law.parameters
    total = size * (observed - law.location().mean(axis=1)) / scale[:, 0]
    below, _, above = t_sum_tails(nu[:, 0], size, total)
    return Tails.continuous(below[:, None], above[:, None])


def _normal_mean(law: FlatLaw, strata: Strata, observed: Array) -> Tails:
    mean, variance = (stratum_sums(strata, moment) / strata.counts for moment in law.moments())
    return normal_tails((observed - mean) / np.sqrt(variance / strata.counts))


def _is_iid(law: FlatLaw, strata: Strata) -> bool:
    varying = [moment for moment in law.moments() if moment.shape[1] > 1]
    return not any((strata.reduce(ranks.spread, moment) > 0).any() for moment in varying)


def _normal_variance(power: int, law: FlatLaw, strata: Strata, observed: Array) -> Tails:
    if not _is_iid(law, strata):
        raise ValueError(
            "The values are identically distributed at some draws only, so their variance has no "
            "exact tail. Pass estimator='indicator'."
        )
    freedom = np.where(strata.counts > 1, strata.counts - 1, np.nan)
    variance = stratum_sums(strata, law.moments()[1]) / strata.counts
    return chi_square_tails(freedom, freedom * observed**power / variance)
