"""The families of a response, as the simulation knows them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import expit

from tests.generator.laws import FREEDOM, CensoredNormal, Law, OrderedLogistic, Prior, WithZeros

TRIALS = 10  # of a Binomial
CENSORED_AT = 1.0
HURDLE_SD = 0.6
BETA_SLOPE = 0.4  # keeps the mean so far from 0 and 1 that no value is rounded to either


class Family(NamedTuple):
    law: Callable
    """Of the linear predictor and the auxiliary parameter."""
    signal: Callable
    """A value on about the linear predictor's scale, where 0 is a middling one. This is what feeds
    later rows and other responses. Its second argument is the module that has ``log``."""
    support: str
    """"real" and "positive" values have units. "count" and "bounded" ones have none."""
    auxiliary: Prior | None = None
    """Of the parameter beside the mean: a scale, a shape, a share of zeros, or cutpoints."""
    has_spread: bool = False
    """The auxiliary parameter may be any positive number, so it can follow a predictor."""
    atom: float | None = None
    """The one value of a continuous family that has a mass."""

    @property
    def continuous(self):
        return self.support != "count" and self.atom is None


def _itself(y, math):
    return y


def _log(y, math):
    return math.log(y)


def _log_count(y, math):
    return math.log1p(y) - 1


def _beta(eta, precision):
    mean = expit(BETA_SLOPE * eta)
    return Law(stats.beta, mean * precision, (1 - mean) * precision)


FAMILIES = {
    "normal": Family(
        lambda eta, sd: Law(stats.norm, eta, sd),
        _itself,
        "real",
        Prior("gamma", scale=0.8),
        has_spread=True,
    ),
    "student": Family(
        lambda eta, scale: Law(stats.t, FREEDOM, eta, scale),
        _itself,
        "real",
        Prior("lognormal", scale=0.7),
        has_spread=True,
    ),
    "censored": Family(
        lambda eta, sd: CensoredNormal(eta, sd, CENSORED_AT),
        _itself,
        "real",
        Prior("lognormal", scale=1.0),
        has_spread=True,
        atom=CENSORED_AT,
    ),
    "lognormal": Family(
        lambda eta, sd: Law(stats.lognorm, sd, scale=np.exp(eta)),
        _log,
        "positive",
        Prior("gamma", scale=0.5),
        has_spread=True,
    ),
    "gamma": Family(
        lambda eta, shape: Law(stats.gamma, shape, scale=np.exp(eta) / shape),
        _log,
        "positive",
        Prior("lognormal", scale=4.0),
        has_spread=True,
    ),
    "hurdle": Family(
        lambda eta, psi: WithZeros(Law(stats.lognorm, HURDLE_SD, scale=np.exp(eta)), psi),
        lambda y, math: math.log1p(y) - 0.5,
        "positive",
        Prior("uniform", 0.75, 0.15),
        atom=0.0,
    ),
    "beta": Family(
        _beta,
        lambda y, math: 6 * (y - 0.5),
        "bounded",
        Prior("lognormal", scale=30.0),
        has_spread=True,
    ),
    "poisson": Family(lambda eta, _: Law(stats.poisson, np.exp(eta + 1)), _log_count, "count"),
    "negative binomial": Family(
        lambda eta, alpha: Law(stats.nbinom, alpha, alpha / (alpha + np.exp(eta + 1))),
        _log_count,
        "count",
        Prior("gamma", scale=4.0),
        has_spread=True,
    ),
    "zero-inflated": Family(
        lambda eta, psi: WithZeros(Law(stats.poisson, np.exp(eta + 1)), psi),
        _log_count,
        "count",
        Prior("uniform", 0.75, 0.15),
    ),
    "bernoulli": Family(
        lambda eta, _: Law(stats.bernoulli, expit(eta)), lambda y, math: 2 * y - 1, "count"
    ),
    "binomial": Family(
        lambda eta, _: Law(stats.binom, TRIALS, expit(eta)),
        lambda y, math: 4 * (y / TRIALS - 0.5),
        "count",
    ),
    "ordinal": Family(
        OrderedLogistic, lambda y, math: y - 1.5, "count", Prior("ordered", 0.0, 1.5, (3,))
    ),
}
