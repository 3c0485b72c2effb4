"""Cures that suit a family better than a check's own. A cure never names what the model has."""

from pymc_ppp.models.protocol import Likelihood

DISPERSED = ("NegativeBinomial", "nbinom", "BetaBinomial", "betabinom")
INFLATED = ("ZeroInflated", "Hurdle")
# By a part of the family's name, in PyMC and in SciPy. Later rows override earlier ones.
CURES: dict[tuple[str, ...], dict[str, str]] = {
    ("Binomial", "binom"): {
        "overdispersion": "try a beta-binomial likelihood",
        "underdispersion": "look at the numbers of trials, and for trials that are not independent",
        "extra zeros": "try a zero-inflated binomial likelihood",
    },
    DISPERSED: {
        "overdispersion": "let the dispersion parameter depend on a predictor, or widen its prior",
        "underdispersion": "widen the prior of the dispersion parameter, or let it vary",
        "count spread": "let the dispersion parameter depend on {x}",
        "count shape": "try a zero-inflated likelihood, or a mixture",
        "extra zeros": "try a zero-inflated or hurdle likelihood",
    },
    INFLATED: {
        "extra zeros": "widen the prior of the share of zeros, or let it depend on a predictor",
        "missing zeros": "widen the prior of the share of zeros, or try a hurdle likelihood",
        "zeros trend": "let the share of zeros depend on {x}",
    },
    ("StudentT", "Cauchy", "cauchy"): {
        "heavy tails": "free the degrees of freedom, or try a mixture",
        "light tails": "free the degrees of freedom, or try a Normal likelihood",
        "outlier": "look at its data, or free the degrees of freedom",
        "right skew": "try a log transform, or a skewed Student-t likelihood",
        "left skew": "try a transform, or a skewed Student-t likelihood",
    },
    ("Gamma", "gamma", "LogNormal", "lognorm", "Weibull", "weibull", "Exponential", "expon"): {
        "right skew": "try a likelihood with a heavier right tail, such as a Student-t of the logs",
        "left skew": "try a likelihood with a free shape, such as a Weibull or Gamma",
        "heavy tails": "try a Student-t likelihood of the logs, or a mixture",
        "light tails": "try a likelihood with a free shape, such as a Weibull or Gamma",
    },
}


def is_among(families: tuple[str, ...], likelihood: Likelihood) -> bool:
    family = "StudentT" if likelihood.family == "t" else likelihood.family
    return any(part in family for part in families)


def cures_of(likelihood: Likelihood) -> dict[str, str]:
    rows = (cures for families, cures in CURES.items() if is_among(families, likelihood))
    return {fault: cure for cures in rows for fault, cure in cures.items()}
