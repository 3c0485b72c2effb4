"""Checks of levels, items and priors, on posteriors that are drawn exactly."""

from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from arviz_base import from_dict
from scipy import special, stats

import pymc_ppp as ppp
from tests.models.fits import fit_of

GROUP, DRAWS = np.repeat(np.arange(40), 5), 64
NAMES = [f"county {i}" for i in range(40)]


def check(model, draws, **keywords):
    return ppp.check(fit_of(model, **draws).groups, model=model, random_seed=0, **keywords)


def posterior(means, variances, rng, scales=None):
    """Of Normal effects seen with known errors, with τ on a grid under a HalfNormal(3) prior."""
    grid = np.linspace(0.005, 12, 1200)
    logs = stats.norm.logpdf(means, 0, np.sqrt(grid[:, None] ** 2 + variances)).sum(axis=1)
    logs += stats.halfnorm.logpdf(grid, scale=3) if scales is None else scales.logpdf(grid)
    tau = rng.choice(grid, DRAWS, p=special.softmax(logs))
    shrunk = tau[:, None] ** 2 / (tau[:, None] ** 2 + variances)
    return {"tau": tau, "u": rng.normal(shrunk * means, np.sqrt(shrunk * variances))}


def grouped(u, rng, **keywords):
    y = rng.normal(u[GROUP])
    with pm.Model(coords={"county": NAMES}) as model:
        scale = pm.HalfNormal("tau", 3)
        effects = pm.Deterministic("u", scale * pm.Normal("z", dims="county"), dims="county")
        pm.Normal("y", effects[GROUP], 1, observed=y)
    draws = posterior(np.bincount(GROUP, y) / 5, 0.2, rng)
    return check(model, draws | {"z": draws["u"] / draws["tau"][:, None]}, **keywords)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_an_outlying_group_is_named(rng):
    report = grouped(np.r_[rng.normal(size=39), 12], rng)
    outlier = report.summary().loc[("u", "outliers"), "finding"]
    assert report.causes[0].variable == "u" and report.findings[0].startswith("in u, ")
    assert "county 39" in outlier and "give u a Student-t prior" in outlier
    assert "u (40 effects)" in report.examined and report.latent == ("u", "tau")


def test_a_missing_group_level_predictor_is_named(rng):
    uranium = rng.normal(size=40)
    report = grouped(rng.normal(2 * uranium), rng, covariates={"uranium": uranium[GROUP]})
    assert report.findings[0].endswith("add uranium as a predictor of u")


@pytest.mark.parametrize(
    ("asked", "checked"),
    [("u", "u"), ("z", "u"), ("y", "y"), ("~u", "y tau"), ("~y", "u tau"), (["y", "tau"], "y tau")],
)
def test_var_names_may_name_levels_and_parameters(asked, checked, rng):
    report = grouped(rng.normal(size=40), rng, var_names=asked)
    assert list(report.checks.variables) == checked.split()
    assert any("var_names leaves out" in text for text in report.unexamined)


def test_an_unknown_name_lists_the_levels(rng):
    with pytest.raises(ValueError, match="'y', 'u', 'tau'"):
        grouped(rng.normal(size=40), rng, var_names="v")


def studies(y, errors, rng, scales=None):
    fit = from_dict(
        {
            "posterior": {k: v[None] for k, v in posterior(y, errors**2, rng, scales).items()},
            "observed_data": {"y": y},
        }
    )
    model = {
        "y": lambda u: stats.norm(u, errors),
        "u": lambda tau: stats.norm(0, tau),
        "tau": lambda: scales or stats.halfnorm(scale=3),
    }
    return ppp.check(fit, model=model, random_seed=0)


def test_scipy_functions_declare_a_level(rng):
    errors, y = np.full(30, 0.5), rng.normal(size=30)
    assert studies(y, errors, rng).verdict == "no misfit found"
    assert studies(np.r_[9, y[1:]], errors, rng).causes[0].variable == "u"
    fit = from_dict({"posterior": {"u": np.zeros((1, 5))}, "observed_data": {"y": y}})
    with pytest.raises(ValueError, match="function for 'v', which the fit neither"):
        ppp.check(fit, model={"y": lambda u: stats.norm(u), "v": stats.norm})


def test_a_declared_level_has_its_own_predictors_and_an_undeclared_one_is_named(rng):
    w = rng.normal(size=40)
    y = rng.normal(rng.normal(3 * w**2)[GROUP])
    draws = posterior(np.bincount(GROUP, y) / 5 - 3, 0.2, rng)
    fit = from_dict(
        {
            "posterior": {"tau": draws["tau"][None], "u": 3 + draws["u"][None]},
            "observed_data": {"y": y},
            "constant_data": {"w": w, "g": GROUP},
        },
        dims={"u": ["county"], "w": ["county"], "y": ["row"], "g": ["row"]},
    )
    model = {"y": lambda u, g: stats.norm(u[g]), "u": lambda tau, w: stats.norm(3 + 0 * w, tau)}
    assert ppp.check(fit, model=model).summary().loc[("u", "curvature[w]"), "flagged"]
    assert (
        "u, as model= has no function for its prior" in ppp.check(fit, model=model["y"]).unexamined
    )


def test_eight_schools_passes(rng):
    y, errors = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]], float)
    assert studies(y - 7.7, errors, rng).p_corrected > 0.5


def test_a_scale_of_zero_under_an_inverse_gamma_prior_passes(rng):
    errors = np.full(100, 0.2)
    reports = [studies(rng.normal(0, errors), errors, rng, stats.invgamma(1)) for _ in range(3)]
    assert not any(line.variable == "u" for report in reports for line in report.causes)


def test_bambi_gives_the_same_answer_and_names_the_term(rng):
    bmb = pytest.importorskip("bambi")
    v = rng.normal(size=40)
    frame = pd.DataFrame({"g": np.array(NAMES)[GROUP], "v": v[GROUP]})
    frame["y"] = rng.normal(rng.normal(2 * v)[GROUP])
    draws = posterior(frame.groupby("g")["y"].mean().to_numpy(), 0.2, rng)
    formula = bmb.Model("y ~ 0 + (1|g)", frame, priors={"sigma": 1.0})
    formula.build()
    stored = {"1|g": draws["u"], "1|g_sigma": draws["tau"]}
    report = check(formula.backend.model, stored, covariates={"v": frame["v"]})
    fit = fit_of(formula.backend.model, **stored).groups
    named = ppp.check(fit, model=formula, covariates="v", random_seed=0)
    assert named.findings[0].endswith("add the term v to the formula")
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau", 3), shape=40)
        pm.Normal("y", u[pd.factorize(frame["g"], sort=True)[0]], 1, observed=frame["y"])
    centred = check(model, draws, covariates={"v": frame["v"]}).summary().loc["u"]
    for found in (report, named):
        table = found.summary().loc["1|g"].loc[centred.index]
        np.testing.assert_allclose(table.loc["trend[v]", "p"], centred.loc["trend[v]", "p"])


def test_bambis_intercept_is_judged_as_it_was_sampled(rng):
    bmb = pytest.importorskip("bambi")
    frame = pd.DataFrame({"year": 2000 + np.arange(20.0)})
    frame["y"] = rng.normal(frame["year"] - 2009.5)
    formula = bmb.Model("y ~ year", frame)
    formula.build()
    slope = rng.normal(1, 0.04, DRAWS)
    draws = {"Intercept": -2009.5 * slope, "year": slope, "sigma": np.ones(DRAWS)}
    report = ppp.check(fit_of(formula.backend.model, **draws).groups, model=formula)
    assert report.summary().loc[("Intercept", "prior_conflict"), "p"] == 1


def conflict(prior, value):
    with pm.Model() as model:
        theta = prior("theta")
        pm.Normal("y", 0 * theta.sum(), 1, observed=np.linspace(-1.5, 1.5, 9))
    return check(model, {"theta": np.broadcast_to(value, (DRAWS, *np.shape(value)))})


def test_a_prior_conflict_names_the_parameter_and_has_its_tail():
    report = conflict(lambda name: pm.Normal(name, 1, 2, shape=3), [0.0, 19.0, 2.0])
    assert "the data put theta[1] near 19, 9 sd above its prior's centre of 1" in report.findings[0]
    p = report.summary().loc[("theta", "prior_conflict"), "p"]
    assert p == pytest.approx(3 * 2 * stats.norm.sf(9))


@pytest.mark.parametrize(
    ("prior", "value"),
    [
        (lambda name: pm.HalfNormal(name, 100), 1e-4),
        (lambda name: pm.HalfCauchy(name, 25), 1e-5),
        (lambda name: pm.Gamma(name, 0.001, 0.001), 1000.0),
        (lambda name: pm.Gamma(name, 2, 0.1), 0.01),
        (lambda name: pm.InverseGamma(name, 0.001, 0.001), 0.001),
        (lambda name: pm.Uniform(name, 0, 1e6), 1e-3),
        (lambda name: pm.Beta(name, 0.5, 0.5), 1e-9),
        (lambda name: pm.Dirichlet(name, np.full(9, 0.5)), np.full(9, 1 / 9)),
    ],
)
def test_a_prior_that_is_merely_wide_never_fails(prior, value):
    rows = conflict(prior, value).summary()
    assert (rows.loc[rows.index.get_level_values(0) == "theta", "p"] > 0.05).all()


def test_an_improper_prior_has_no_check():
    prior = partial(pm.Uniform, lower=-np.inf, upper=np.inf, default_transform=None)
    assert conflict(prior, 0.0).latent == conflict(pm.Flat, 0.0).latent == ()


def table(y, rng, sd=1.0):
    """Persons × items with known item means, and the persons' effects drawn given the data."""
    coords = {"person": range(len(y)), "item": list("abcdef")}
    with pm.Model(coords=coords) as model:
        mean = pm.Normal("u", 0, sd, dims="person")[:, None] + pm.Normal("v", 0, 1e-6, dims="item")
        pm.Normal("y", mean, 1, observed=np.nan_to_num(y), dims=("person", "item"))
    precision = np.isfinite(y).sum(axis=1) + sd**-2
    u = rng.normal(np.nansum(y, axis=1) / precision, precision**-0.5, (DRAWS, len(y)))
    fit = dict(fit_of(model, u=u, v=np.zeros((DRAWS, 6))).groups)
    fit["observed_data"] = fit["observed_data"].where(xr.DataArray(np.isfinite(y), coords))
    return ppp.check(fit, model=model, random_seed=0).summary().loc["y"]


def test_an_item_that_is_reversed_or_copied_is_named(rng):
    y = rng.normal(rng.normal(size=(80, 1)), size=(80, 6))
    y[rng.random(y.shape) < 0.1] = np.nan
    assert not table(y, rng)["flagged"].any() and not table(y, rng, sd=100)["flagged"].any()
    found = table(y * [1, 1, -1, 1, 1, 1], rng).loc["item_slopes[item]", "finding"]
    assert found.startswith("item c follows the effects of person less closely")
    found = table(y[:, [0, 1, 2, 3, 4, 1]], rng).loc["item_dependence[item]", "finding"]
    assert found.startswith("item b and item f depend on each other")


def test_a_jump_in_a_latent_walk_is_dated(rng):
    days, size = pd.date_range("2024-01-01", periods=60), 60
    with pm.Model(coords={"day": days}) as model:
        path = (pm.HalfNormal("tau") * pm.Normal("z", dims="day")).cumsum()
        y = rng.normal(rng.normal(0, 0.3, size).cumsum() + 8 * (np.arange(size) >= 30))
        pm.Normal("y", path, 1, observed=y, dims="day")
    slopes = 0.5 * np.tri(size)
    covariance = np.linalg.inv(np.eye(size) + slopes.T @ slopes)
    z = rng.multivariate_normal(covariance @ slopes.T @ y, covariance, DRAWS)
    found = check(model, {"tau": np.full(DRAWS, 0.5), "z": z}).summary().loc[("z", "jump")]
    assert "jumps up at 2024-01-31" in found["finding"] and found["gain"] > 10


@pytest.mark.parametrize(
    ("mean", "share", "flagged"), [(1, 0, False), (1, 0.3, True), (7, 0, False)]
)
def test_zeros_that_an_effect_for_each_row_hides(mean, share, flagged, rng):
    y = rng.poisson(np.exp(rng.normal(mean, 0.8, 400))) * (rng.random(400) > share)
    with pm.Model() as model:
        pm.Poisson(
            "y", pm.math.exp(pm.Normal("u", mean, pm.HalfNormal("tau"), shape=400)), observed=y
        )
    grid = np.linspace(mean - 4, mean + 4, 4000)
    logs = stats.poisson.logpmf(y[:, None], np.exp(grid)) + stats.norm.logpdf(grid, mean, 0.8)
    u = np.transpose([rng.choice(grid, DRAWS, p=p) for p in special.softmax(logs, axis=1)])
    rows = check(model, {"tau": np.full(DRAWS, 0.8), "u": u}).summary()
    assert rows.loc[("y", "zeros_among_ones@u"), "flagged"] == flagged == rows["flagged"].any()
