"""Survival times fitted as counts are refused, and counts that happen to be 0 or 1 are not."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_ppp as ppp
from tests.fits import SAMPLE, tree


def poisson(a, b, x, time):
    return stats.poisson(time * np.exp(a + b * x))


def poisson_fit(y, x, time, rng):
    """Draws from the Normal approximation to the posterior, with replicates."""
    design, beta = np.c_[np.ones(len(x)), x], np.array([np.log(y.sum() / time.sum()), 0])
    for _ in range(20):
        mean = time * np.exp(design @ beta)
        covariance = np.linalg.inv(design.T * mean @ design)
        beta += covariance @ design.T @ (y - mean)
    draws = rng.multivariate_normal(beta, covariance, (1, 200))
    replicates = rng.poisson(time * np.exp(draws @ design.T))
    return tree(
        posterior={"a": (SAMPLE, draws[..., 0]), "b": (SAMPLE, draws[..., 1])},
        posterior_predictive={"y": ((*SAMPLE, "obs"), replicates)},
        observed_data={"y": ("obs", y)},
        constant_data={"x": ("obs", x), "time": ("obs", time)},
    )


@pytest.mark.parametrize("follow_up", [0.1, 1, 100])
@pytest.mark.parametrize("source", ["scipy", "pymc", "stored"])
def test_survival_as_a_poisson_regression_is_refused(source, follow_up):
    rng = np.random.default_rng(0)
    x = rng.normal(size=300)
    death = rng.exponential(np.exp(-0.5 * x))
    y, time = (death < follow_up).astype(int), np.minimum(death, follow_up)
    with pm.Model() as model:
        pm.Poisson("y", pm.math.exp(pm.Normal("a") + pm.Normal("b") * x + np.log(time)), observed=y)
    model = {"scipy": poisson, "pymc": model, "stored": None}[source]
    with pytest.raises(ValueError, match=r"pm\.Censored"):
        ppp.check(poisson_fit(y, x, time, rng), model=model)


@pytest.mark.parametrize("model", [poisson, None])
def test_rare_counts_with_an_exposure_are_checked(model):
    rng, refused = np.random.default_rng(1), 0
    for _ in range(40):
        x, time = rng.normal(size=400), rng.uniform(0.2, 1, 400)
        y = rng.poisson(0.05 * time * np.exp(0.3 * x))
        try:
            ppp.pvalue(poisson_fit(y, x, time, rng), "mean", model=model)
        except ValueError:
            refused += 1
    assert refused <= 1


def test_a_binary_response_with_no_exposure_is_a_misfit():
    rng = np.random.default_rng(2)
    x = rng.normal(size=300)
    fit = poisson_fit((rng.logistic(x) > 0).astype(int), x, np.ones(300), rng)
    assert ppp.check(fit, model=poisson, random_seed=0).verdict == "misfit"
