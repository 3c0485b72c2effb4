"""From a PyMC model: ``pvalue``, ``pointwise`` and ``check`` beside PyMC and ArviZ."""

import logging

import arviz_base
import arviz_stats
import numpy as np
import pymc as pm

import pymc_ppp as ppp
from benchmarks.harness import Row, peak_mib, seconds

FAMILIES = {
    "Normal": lambda eta, s: (pm.Normal, {"mu": eta, "sigma": s}),
    "Poisson": lambda eta, s: (pm.Poisson, {"mu": pm.math.exp(eta)}),
    "negative binomial": lambda eta, s: (
        pm.NegativeBinomial,
        {"mu": pm.math.exp(eta), "alpha": 5 * s},
    ),
    "Student-t": lambda eta, s: (pm.StudentT, {"mu": eta, "sigma": s, "nu": 4}),
    "Student-t, free ν": lambda eta, s: (pm.StudentT, {"mu": eta, "sigma": s, "nu": 4.5 * s}),
    "Gamma": lambda eta, s: (pm.Gamma, {"alpha": 3 * s, "beta": 3 * s / pm.math.exp(eta)}),
    "Gamma, one sd": lambda eta, s: (pm.Gamma, {"mu": pm.math.exp(eta), "sigma": s}),
    "Binomial": lambda eta, s: (pm.Binomial, {"n": 40, "logit_p": eta - 1.5}),
}
STATISTICS = ["mean", "std", "min", "max", "median"]
logging.getLogger("pymc").setLevel(logging.WARNING)


def regression(family, draws, size):
    """A model, and draws about the truth with the spread that its posterior has."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=size)
    law, truth = FAMILIES[family](1 + 0.5 * x, 1.0)
    y = pm.draw(law.dist(**truth), random_seed=0)
    with pm.Model() as model:
        law, parameters = FAMILIES[family](pm.Normal("a") + pm.Normal("b") * x, pm.HalfNormal("s"))
        law("y", **parameters, observed=y)
    centres = {"a": 1, "b": 0.5, "s": 1}
    posterior = {
        name: rng.normal(centre, size**-0.5, (4, draws // 4)) for name, centre in centres.items()
    }
    fit = arviz_base.from_dict({"posterior": posterior, "observed_data": {"y": y}})
    return model, fit, y


def replicates(model, fit):
    drawn = pm.sample_posterior_predictive(fit["posterior"].to_dataset(), model, progressbar=False)
    return drawn.posterior_predictive["y"]


def loo_pit(model, fit):
    """Needs PyMC 6 and ArviZ 1."""
    fit = fit.copy()
    fit["posterior_predictive"] = replicates(model, fit).to_dataset()
    pm.compute_log_likelihood(fit, model=model, progressbar=False)
    return arviz_stats.loo_pit(fit)


def family_rows(family, draws, size):
    model, fit, y = regression(family, draws, size)
    shape, common = f"{draws:,} × {size:,}", {"model": model, "progressbar": False}

    def by_hand():
        drawn = replicates(model, fit).values
        return [
            np.mean(getattr(np, name)(drawn, axis=-1) >= getattr(np, name)(y))
            for name in STATISTICS
        ]

    def pvalue():
        return ppp.pvalue(fit, STATISTICS, **common)

    peer = seconds(by_hand)
    memory = f"{peak_mib(pvalue):.0f} MiB beside {peak_mib(by_hand):.0f}"
    yield Row(
        f"`pvalue`, {family}",
        shape,
        seconds(pvalue),
        peer,
        "replicates, NumPy",
        2,
        memory,
    )

    ours = seconds(lambda: ppp.pvalue(fit, STATISTICS, estimator="indicator", **common))
    yield Row(f"`pvalue`, {family}, indicator", shape, ours, peer, "replicates, NumPy", 2)

    # Counting's variance is p(1 − p)/M, so its time grows by the ratio of the variances.
    result = ppp.pointwise(fit, **common)
    p, tie = result.p["y"], result.tie["y"]
    longer = float((p * (1 - p) - tie / 4).mean() / draws / (result.mcse["y"] ** 2).mean())
    counting = seconds(lambda: (replicates(model, fit).values >= y).mean((0, 1)))
    ours = seconds(lambda: ppp.pointwise(fit, **common))
    note = f"counting needs {longer:,.0f}× the draws"
    yield Row(
        f"`pointwise`, {family}", shape, ours, counting * longer, "replicates, counting", 100, note
    )

    ours = seconds(lambda: ppp.check(fit, **common), budget=0)  # the first call builds a table
    yield Row(
        f"`check`, {family}", shape, ours, seconds(lambda: loo_pit(model, fit)), "`loo_pit`", 3
    )


def rows(large=True):
    for size in (1000, 10_000) if large else (1000,):
        for family in ("Normal", "Poisson", "negative binomial", "Student-t"):
            yield from family_rows(family, 4000, size)
