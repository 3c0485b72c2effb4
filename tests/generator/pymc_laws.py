"""The priors and the families as a user writes them in PyMC."""

import numpy as np
import pymc as pm

from tests.generator.families import BETA_SLOPE, CENSORED_AT, HURDLE_SD, TRIALS
from tests.generator.laws import FREEDOM, GAMMA_SHAPE, LOG_SD


def prior(name, law, centre, scale, **keywords):
    match law:
        case "normal":
            return pm.Normal(name, centre, scale, **keywords)
        case "student":
            return pm.StudentT(name, nu=FREEDOM, mu=centre, sigma=scale, **keywords)
        case "laplace":
            return pm.Laplace(name, centre, scale, **keywords)
        case "gumbel":
            return pm.Gumbel(name, centre, scale, **keywords)
        case "uniform":
            return pm.Uniform(name, centre - scale, centre + scale, **keywords)
        case "ordered":
            ordered = pm.distributions.transforms.ordered
            return pm.Normal(name, centre, scale, transform=ordered, **keywords)
        case "half-normal":
            return pm.HalfNormal(name, scale, **keywords)
        case "gamma":
            return pm.Gamma(name, GAMMA_SHAPE, GAMMA_SHAPE / scale, **keywords)
        case "lognormal":
            return pm.LogNormal(name, np.log(scale), LOG_SD, **keywords)
    raise ValueError(f"{law!r} is no law of a prior.")


def likelihood(name, family, eta, auxiliary, unit, **keywords):
    """``unit`` is the factor on the values. A scale parameter has it already."""
    mean = eta if unit == 1 else unit * eta
    log_mean = eta if unit == 1 else eta + np.log(unit)
    match family:
        case "normal":
            return pm.Normal(name, mean, auxiliary, **keywords)
        case "student":
            return pm.StudentT(name, nu=FREEDOM, mu=mean, sigma=auxiliary, **keywords)
        case "censored":
            latent = pm.Normal.dist(mean, auxiliary)
            return pm.Censored(name, latent, lower=None, upper=unit * CENSORED_AT, **keywords)
        case "lognormal":
            return pm.LogNormal(name, log_mean, auxiliary, **keywords)
        case "gamma":
            return pm.Gamma(name, auxiliary, auxiliary / pm.math.exp(log_mean), **keywords)
        case "hurdle":
            return pm.HurdleLogNormal(name, psi=auxiliary, mu=log_mean, sigma=HURDLE_SD, **keywords)
        case "beta":
            return pm.Beta(name, mu=pm.math.invlogit(BETA_SLOPE * eta), nu=auxiliary, **keywords)
        case "poisson":
            return pm.Poisson(name, pm.math.exp(eta + 1), **keywords)
        case "negative binomial":
            return pm.NegativeBinomial(name, mu=pm.math.exp(eta + 1), alpha=auxiliary, **keywords)
        case "zero-inflated":
            return pm.ZeroInflatedPoisson(name, psi=auxiliary, mu=pm.math.exp(eta + 1), **keywords)
        case "bernoulli":
            return pm.Bernoulli(name, logit_p=eta, **keywords)
        case "binomial":
            return pm.Binomial(name, n=TRIALS, p=pm.math.invlogit(eta), **keywords)
        case "ordinal":
            return pm.OrderedLogistic(name, eta, auxiliary, compute_p=False, **keywords)
    raise ValueError(f"{family!r} is no family.")
