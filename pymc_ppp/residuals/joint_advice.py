"""Cures that suit vectors, series and angles. A cure never names what the model has."""

from pymc_ppp.distributions.joint.angles import VonMises
from pymc_ppp.distributions.joint.compositions import (
    Composition,
    Dirichlet,
    DirichletMultinomial,
    Multinomial,
)
from pymc_ppp.distributions.joint.elliptical import Elliptical
from pymc_ppp.distributions.joint.law import JointLaw
from pymc_ppp.distributions.joint.series import Autoregression, Diffusion, Garch, RandomWalk, Series
from pymc_ppp.distributions.joint.state_space import StateSpace

LOGISTIC_NORMAL = "give each row correlated Normal effects on the logits"
MIXED_ANGLES = "try a mixture of von Mises laws"
ORDINALS = ("a second", "a third", "a fourth")

# Later rows override earlier ones.
CURES: dict[type, dict[str, str]] = {
    Elliptical: {
        "heavy tails": "try a multivariate Student-t likelihood",
        "outlier": "look at its data, or try a multivariate Student-t likelihood",
        "right skew": "try a log transform of the response",
        "left skew": "try a transform of the response",
        "spread": "let the scale of the noise depend on {x}",
        "correlation": "give the parts a full covariance, as with an LKJ prior",
    },
    Composition: {
        "correlation": LOGISTIC_NORMAL,
        "extra zeros": "give the category a share of structural zeros",
        "missing zeros": "look at how the rows were chosen, and for dependent counts",
        "underdispersion": "look at the totals, and for counts that are not independent",
    },
    Multinomial: {
        "overdispersion": "try a Dirichlet-multinomial likelihood",
        "outlier": "look at its data, or try a Dirichlet-multinomial likelihood",
        "count shape": "try a Dirichlet-multinomial likelihood, or a mixture",
        "count spread": "try a Dirichlet-multinomial, whose concentration may depend on {x}",
        "extra zeros": "try a Dirichlet-multinomial likelihood, or a share of structural zeros",
        "frequencies": "try a Dirichlet-multinomial likelihood, or a mixture",
    },
    DirichletMultinomial: {
        "overdispersion": f"widen the prior of the concentration, or {LOGISTIC_NORMAL}",
        "underdispersion": f"widen the prior of the concentration, or {LOGISTIC_NORMAL}",
        "outlier": "look at its data",
        "count shape": f"try a mixture, or {LOGISTIC_NORMAL}",
        "count spread": "let the concentration depend on {x}",
    },
    Dirichlet: {
        **dict.fromkeys(
            ("too much spread", "too little spread"),
            "free the concentration, or try a logistic-normal likelihood",
        ),
        **dict.fromkeys(
            ("heavy tails", "right skew", "left skew", "correlation"),
            "try a logistic-normal likelihood, or a mixture",
        ),
        "outlier": "look at its data",
        "spread": "let the concentration depend on {x}",
    },
    Series: {
        "heavy tails": "try Student-t innovations",
        "outlier": "look at its data, or try Student-t innovations",
        "right skew": "model the logs, or try skewed innovations",
        "left skew": "try skewed innovations",
        "correlation": "give the innovations a full covariance, as with an LKJ prior",
    },
    RandomWalk: {
        "shift": "give the steps a drift, or widen its prior",
        "serial": "let the steps be autoregressive, or add noise to the observations",
        "lags": "let the steps be autoregressive, up to lag {lag}",
        "drift": "let the drift change with time",
        "level shift": "let the drift change there",
        "heavy tails": "try Student-t steps, with free degrees of freedom",
        "outlier": "look at its data, or try Student-t steps, with free degrees of freedom",
    },
    Garch: {
        "shift": "give the series a mean",
        "volatility": "try a GARCH model with more lags, or stochastic volatility",
    },
    Diffusion: {"serial": "try another drift function, or add noise to the observations"},
    StateSpace: {
        "serial": "add an autoregressive component, or raise its order",
        "lags": "add a seasonal or autoregressive component that reaches lag {lag}",
        "season": "add a seasonal component for the {x}",
        "period": "add a cycle or a seasonal component of that period",
        "drift": "add a trend component, or raise its order",
        "outlier": "look at its data, or mark it as missing",
        "heavy tails": "transform the series, or write the model with Student-t errors",
        "correlation": "give the shocks or the measurement errors a full covariance",
    },
    VonMises: {
        **dict.fromkeys(("heavy tails", "right skew", "left skew", "clusters"), MIXED_ANGLES),
        "outlier": f"look at its data, or {MIXED_ANGLES}",
        "light tails": MIXED_ANGLES,
        "spread": "let the concentration depend on {x}",
    },
}
STUDENT_T = {
    "heavy tails": "free the degrees of freedom, or give each part tails of its own",
    "light tails": "free the degrees of freedom, or try a multivariate Normal likelihood",
    "outlier": "look at its data, or give each part tails of its own",
}
UNEQUAL_SLOPES = (
    "add {x} as a predictor; if it is one, proportional odds do not hold, "
    "so give it a slope for each cutpoint"
)


def joint_cures(law: JointLaw) -> dict[str, str]:
    rows = [cures for kind, cures in CURES.items() if isinstance(law, kind)]
    if isinstance(law, Elliptical) and law.nu is not None:
        rows.append(STUDENT_T)
    if isinstance(law, Autoregression):
        order = law.coefficients.shape[-1]
        more = f"add {ORDINALS[order - 1] if order <= len(ORDINALS) else 'a further'} lag"
        rows.append({"serial": more, "lags": more + ", and more until none is left"})
    if is_ordinal(law):
        rows.append({"trend": UNEQUAL_SLOPES})
    return {fault: cure for cures in rows for fault, cure in cures.items()}


def is_ordinal(law: JointLaw) -> bool:
    return isinstance(law, Composition) and law.ordered


def part_nouns(law: JointLaw) -> tuple[str, str]:
    """For one, and for several."""
    if isinstance(law, Composition):
        return "category", "categories"
    return ("part", "parts") if law.time_axis is None else ("series", "series")
