"""The laws that parameters and data are drawn from, in SciPy and NumPy alone."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

FREEDOM = 5  # of every Student-t
GAMMA_SHAPE = 6  # of a Gamma prior
LOG_SD = 0.3  # of a lognormal prior


class Law:
    """A SciPy distribution with its arguments. Freezing one costs more than drawing from it."""

    def __init__(self, distribution, *arguments, **keywords):
        self.distribution, self.arguments, self.keywords = distribution, arguments, keywords

    def draw(self, rng, shape):
        return self.distribution.rvs(*self.arguments, **self.keywords, size=shape, random_state=rng)

    def log_density(self, values):
        discrete = isinstance(self.distribution, stats.rv_discrete)
        function = self.distribution.logpmf if discrete else self.distribution.logpdf
        return function(values, *self.arguments, **self.keywords)


class Sorted(NamedTuple):
    """Independent values in rising order. Like PyMC's, the density omits the count of orders."""

    law: Law

    def draw(self, rng, shape):
        return np.sort(self.law.draw(rng, shape))

    def log_density(self, values):
        return self.law.log_density(values)


class WithZeros(NamedTuple):
    """A value from the law with chance ``psi``, and otherwise 0."""

    law: Law
    psi: float

    def draw(self, rng, shape):
        return self.law.draw(rng, shape) * (rng.random(shape) < self.psi)

    def log_density(self, values):
        from_law = np.log(self.psi) + self.law.log_density(values)
        return np.where(values == 0, np.logaddexp(from_law, np.log1p(-self.psi)), from_law)


class CensoredNormal(NamedTuple):
    mean: np.ndarray
    sd: np.ndarray
    upper: float

    def draw(self, rng, shape):
        return np.minimum(rng.normal(self.mean, self.sd, shape), self.upper)

    def log_density(self, values):
        beyond = stats.norm.logsf(self.upper, self.mean, self.sd)
        return np.where(values < self.upper, stats.norm.logpdf(values, self.mean, self.sd), beyond)


class OrderedLogistic(NamedTuple):
    eta: np.ndarray
    cutpoints: np.ndarray

    def draw(self, rng, shape):
        return np.searchsorted(self.cutpoints, rng.logistic(self.eta, size=shape))

    def log_density(self, values):
        edges = np.r_[-np.inf, self.cutpoints, np.inf]
        lower, upper = edges[values] - self.eta, edges[values + 1] - self.eta
        return np.log(special.expit(upper) - special.expit(lower))


# Each takes a centre and a scale, so a change of units multiplies both. Those of positive values
# have no centre.
PRIOR_LAWS = {
    "normal": lambda centre, scale: Law(stats.norm, centre, scale),
    "student": lambda centre, scale: Law(stats.t, FREEDOM, centre, scale),
    "laplace": lambda centre, scale: Law(stats.laplace, centre, scale),
    "gumbel": lambda centre, scale: Law(stats.gumbel_r, centre, scale),
    "uniform": lambda centre, scale: Law(stats.uniform, centre - scale, 2 * scale),
    "ordered": lambda centre, scale: Sorted(Law(stats.norm, centre, scale)),
    "half-normal": lambda _, scale: Law(stats.halfnorm, scale=scale),
    "gamma": lambda _, scale: Law(stats.gamma, GAMMA_SHAPE, scale=scale / GAMMA_SHAPE),
    "lognormal": lambda _, scale: Law(stats.lognorm, LOG_SD, scale=scale),
}


class Prior(NamedTuple):
    """A fixed, proper prior. ``law`` is a key of ``PRIOR_LAWS``."""

    law: str
    centre: float = 0.0
    scale: float = 1.0
    shape: tuple[int, ...] = ()

    def in_scipy(self):
        return PRIOR_LAWS[self.law](self.centre, self.scale)
