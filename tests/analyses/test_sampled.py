"""The calls on fits that PyMC and Bambi really sampled."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy.stats as st
import xarray as xr
from numpy.testing import assert_allclose

import pymc_ppp as ppp
from tests.fits import edited

QUICK = {"draws": 200, "tune": 200, "chains": 2, "cores": 1, "progressbar": False, "random_seed": 0}
RNG = np.random.default_rng(0)
SITE, X = np.repeat(np.arange(10), 8), RNG.normal(size=80)
Y = RNG.normal(RNG.normal(0, 2, 10)[SITE] + X)


def regression(pooled=False, y=Y):
    with pm.Model(coords={"obs": np.arange(100, 180)}) as model:
        x, site = pm.Data("x", X, dims="obs"), pm.Data("site", SITE, dims="obs")
        effect = 0 if pooled else pm.Normal("effect", 0, pm.HalfNormal("tau", 2), shape=10)[site]
        pm.Normal("y", effect + pm.Normal("b") * x, pm.HalfNormal("sigma"), observed=y, dims="obs")
    return model


@pytest.fixture(scope="module")
def sampled():
    with regression() as model:
        fit = pm.sample(**QUICK, compute_convergence_checks=False)
        pm.sample_posterior_predictive(
            fit, extend_inferencedata=True, progressbar=False, random_seed=0
        )
    return model, fit


def test_a_right_hierarchical_model_passes_with_the_model_in_context(sampled):
    model, fit = sampled
    with model:
        report = ppp.check(fit, by="site", random_seed=0)
    assert (report.verdict, report.guarantee) == ("no misfit found", "proven")
    assert {"curvature[x]", "spread[x]", "group_means"} <= {it.statistic for it in report.lines}
    assert ppp.check(fit, by="site").verdict == "no misfit found"


def test_exact_tails_match_scipy_and_the_stored_replicates(sampled):
    model, fit = sampled
    effect, b, sigma = (fit["posterior"][name].values for name in ("effect", "b", "sigma"))
    law = st.norm(effect[..., SITE] + b[..., None] * X, sigma[..., None])
    assert_allclose(ppp.pointwise(fit, model=model).p["y"], law.sf(Y).mean((0, 1)))
    exact, counted = (ppp.pvalue(fit, ["min", "mean"], model=it) for it in (model, None))
    assert_allclose(exact.p["y"][0], law.sf(Y.min()).prod(-1).mean())
    assert (np.abs(exact.p["y"] - counted.p["y"]) < 4 * counted.mcse["y"]).all()


def test_a_smaller_model_is_refused_and_a_derived_variable_is_not(sampled):
    model, fit = sampled
    with pytest.raises(ValueError, match="does not name"):
        ppp.check(fit, model=regression(pooled=True))
    groups = {
        name: fit[name] for name in ("posterior", "observed_data", "constant_data", "sample_stats")
    }
    grown = xr.DataTree.from_dict(groups).copy(deep=True)
    grown["posterior"]["twice"] = 2 * grown["posterior"]["b"]
    assert ppp.pvalue(grown, "min", model=model).guarantee == "proven"
    assert "'twice'" in ppp.pvalue(grown.drop_nodes("sample_stats"), "min", model=model).guarantee


def test_calibrate_takes_a_fit_as_it_was_saved(sampled, tmp_path):
    model, fit = sampled
    fit.to_netcdf(str(path := tmp_path / "a fit.nc"), engine="h5netcdf")
    turned = edited(
        xr.load_datatree(path), observed_data=lambda it: it.isel(obs=slice(None, None, -1))
    )
    clean, *others = (
        ppp.calibrate(it, "max", model=model, datasets=4, random_seed=0, progressbar=False)
        for it in (fit, path, turned)
    )
    for other in others:
        assert_allclose(other.p["y"], clean.p["y"])
        assert_allclose(other.reference_p["y"], clean.reference_p["y"], atol=1e-6)


def test_imputed_gaps_keep_the_users_name_and_labels():
    y = np.where(np.arange(80) % 20 == 3, np.nan, Y)
    with pytest.warns(pm.exceptions.ImputationWarning), regression(pooled=True, y=y) as model:
        fit = pm.sample(**QUICK, compute_convergence_checks=False)
        pm.sample_posterior_predictive(
            fit, extend_inferencedata=True, progressbar=False, random_seed=0
        )
    exact, counted = (ppp.pointwise(fit, model=it) for it in (model, None))
    for result in (exact, counted):
        assert result.p["y"]["obs"][result.p["y"].isnull()].values.tolist() == [103, 123, 143, 163]
    assert np.nanmax(np.abs(exact.p["y"] - counted.p["y"])) < 0.1


def test_a_bambi_model_is_checked_by_its_own_columns():
    data = pd.DataFrame({"y": Y, "x": X, "site": [f"site {i}" for i in SITE]})
    model = bambi.Model("y ~ x", data)
    report = ppp.check(model.fit(**QUICK), model=model, by="site")
    assert report.findings[0].startswith(
        "the means differ by site"
    ) and report.guarantee.startswith("assumed: the priors that Bambi")
