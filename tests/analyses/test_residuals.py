"""``quantile_residuals``, and ``Statistic(on="residuals")``."""

import numpy as np
import pymc as pm
import pytest
import scipy.stats as st
import xarray as xr

import pymc_ppp as ppp
from tests.fits import (
    SAMPLE,
    edited,
    fixed_fit,
    normal,
    normal_fit,
    schools_fit,
    tree,
    within_level,
)

Y = np.random.default_rng(0).normal(3, 2, 40)
FIT = normal_fit(Y, draws=500)
Z = ((xr.DataArray(Y, dims="obs") - FIT.posterior["mu"]) / FIT.posterior["sigma"]).transpose(
    *SAMPLE, "obs"
)


def poisson(rate):
    return st.poisson(rate)


def squares(z, axis=-1):
    return (z**2).sum(axis)


def test_residuals_lie_on_the_datas_own_coordinates():
    y = np.array([[1.0, np.nan, 3], [0.5, 2, 9]])
    data = xr.DataArray(
        y, {"site": ["b", "a"], "day": [7, 8, 9], "size": ("site", [1, 2])}, ("site", "day")
    )
    posterior = xr.Dataset({"shape": (SAMPLE, np.full((1, 9), 2.0))})
    fit = xr.DataTree.from_dict(
        {"posterior": posterior, "observed_data": data.to_dataset(name="y")}
    )
    expected = data.copy(data=st.norm.ppf(st.gamma.cdf(y, 2)))
    for coords in ({}, {"day": [8, 9]}):
        found = ppp.quantile_residuals(fit, model=lambda shape: st.gamma(shape), coords=coords)
        xr.testing.assert_allclose(found["y"], expected.sel(coords))


def test_each_draw_has_its_own_residuals():
    found = ppp.quantile_residuals(FIT, model=normal, draws=5)["y"]
    assert found.dims == ("draw", "obs") and len(set(found["draw"].values)) == 5
    np.testing.assert_allclose(found, Z[0, found["draw"].values])


@pytest.mark.parametrize(("rows", "draws"), [(10_000, 500), (40, 501), (40, 1300), (40, 2000)])
def test_as_many_draws_come_as_were_asked_for(rows, draws):
    y = np.resize(Y, rows)
    fit = edited(FIT, observed_data=lambda _: xr.Dataset({"y": ("row", y)}))
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu") * np.ones(rows), pm.HalfNormal("sigma"), observed=y)
    found = ppp.quantile_residuals(fit, model=model, draws=draws)["y"]
    picks = found["draw"].values
    assert found.shape == (draws, rows) and len(set(picks)) == draws
    mu, sigma = (FIT.posterior[name].values.reshape(-1, 1)[picks] for name in ("mu", "sigma"))
    np.testing.assert_allclose(found, (y - mu) / sigma)


def test_counts_are_randomised_within_their_atoms_and_repeatably():
    y = np.random.default_rng(1).poisson(1.5, 2000)
    first, again, other = (
        ppp.quantile_residuals(fixed_fit(y, rate=1.5), model=poisson, random_seed=seed)["y"]
        for seed in (1, 1, 2)
    )
    u = st.norm.cdf(first)
    assert ((st.poisson.cdf(y - 1, 1.5) <= u) & (u <= st.poisson.cdf(y, 1.5))).all()
    assert st.kstest(u, "uniform").pvalue > 0.001
    assert first.equals(again) and not first.equals(other)


def test_a_level_has_residuals_too():
    import pymc as pm

    rng, names = np.random.default_rng(2), list("abcdefghij")
    effects, y = rng.normal(1, 2, 10), rng.normal(size=30)
    with pm.Model(coords={"county": names}) as model:
        a = pm.Normal("a", pm.Normal("mu", 0, 5), pm.HalfNormal("tau"), dims="county")
        pm.Normal("y", a[np.arange(30) % 10], 1, observed=y)
    posterior = {"mu": (SAMPLE, np.ones((1, 20))), "a": ((*SAMPLE, "county"), [[effects] * 20])}
    posterior["tau"] = (SAMPLE, np.full((1, 20), 2.0))
    fit = tree(posterior=posterior, observed_data={"y": ("obs", y)})
    fit = edited(fit, posterior=lambda group: group.assign_coords(county=names))
    found = ppp.quantile_residuals(fit, model=model)
    assert set(found) == {"y", "a"} and found["county"].values.tolist() == names
    np.testing.assert_allclose(
        found["a"], (y.reshape(3, 10).mean(0) - 1) / np.sqrt(4 + 1 / 3), 1e-5
    )
    np.testing.assert_allclose(found["y"], y - np.tile(effects, 3))
    assert set(ppp.quantile_residuals(fit, model=model, var_names="a")) == {"a"}


def test_a_level_with_columns_keeps_them_all():
    import pymc as pm

    rng, groups = np.random.default_rng(4), np.arange(60) % 10
    x, y = rng.normal(size=(2, 60))
    with pm.Model(coords={"site": range(10), "term": ["level", "slope"]}) as model:
        b = pm.Normal("b", 0, pm.HalfNormal("tau", dims="term"), dims=("site", "term"))
        pm.Normal("y", b[groups, 0] + b[groups, 1] * x, 1, observed=y)
    posterior = {
        "tau": ((*SAMPLE, "term"), np.ones((1, 20, 2))),
        "b": ((*SAMPLE, "site", "term"), rng.normal(size=(1, 20, 10, 2))),
    }
    fit = tree(posterior=posterior, observed_data={"y": ("obs", y)})
    fit = edited(fit, posterior=lambda group: group.assign_coords(term=["level", "slope"]))
    found = ppp.quantile_residuals(fit, model=model)["b"]
    assert found.sizes == {"site": 10, "term": 2} and found.notnull().all()
    assert found["term"].values.tolist() == ["level", "slope"]


def test_a_series_has_no_residual_before_it_has_a_past():
    import pymc as pm

    y = np.random.default_rng(5).normal(size=30)
    with pm.Model() as model:
        rho = pm.Normal("rho", shape=1)
        pm.AR("y", rho, 1.0, init_dist=pm.Normal.dist(), observed=y)
    posterior = {"rho": ((*SAMPLE, "lag"), np.full((1, 20, 1), 0.5))}
    fit, steps = tree(posterior=posterior, observed_data={"y": ("obs", y)}), y[1:] - 0.5 * y[:-1]
    found = ppp.quantile_residuals(fit, model=model)["y"]
    np.testing.assert_allclose(found, [np.nan, *steps])
    statistic = ppp.Statistic(squares, null=lambda: st.chi2(29), on="residuals")
    p = ppp.pvalue(fit, statistic, model=model).p["y"].item()
    assert p == pytest.approx(st.chi2.sf(squares(steps), 29))


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "Pass model="), ({"model": normal, "draws": 2001}, "from 1 to 2,000")],
)
def test_residuals_that_cannot_be_had_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ppp.quantile_residuals(FIT, **options)


@pytest.mark.parametrize("function", [squares, lambda z: (z**2).sum()])
def test_a_statistic_of_the_residuals_by_its_null_and_by_counting(function):
    exact = st.chi2.sf(squares(Z.values), 40).mean()
    statistic = ppp.Statistic(function, null=lambda: st.chi2(40), on="residuals")
    by_null, counted = (
        ppp.pvalue(FIT, statistic, model=normal, estimator=estimator, random_seed=1)
        for estimator in ("tail", "indicator")
    )
    assert by_null.p["y"].item() == pytest.approx(exact)
    assert counted.p["y"].item() == pytest.approx(exact, abs=4 * 0.5 / np.sqrt(2000))


def test_it_may_take_parameters_constants_and_groups():
    def weighted(z, theta, sigma):
        return (z * sigma + theta).sum()  # the sum of the data

    def null(theta, sigma):
        return st.norm(theta.sum(), np.sqrt((sigma**2).sum()))

    fit, options = schools_fit(50), {"by": np.arange(8) % 2}
    options["model"] = lambda theta, sigma: st.norm(theta, sigma)
    found = ppp.pvalue(fit, ppp.Statistic(weighted, null, on="residuals"), **options)
    np.testing.assert_allclose(found.p["y"], ppp.pvalue(fit, "mean", **options).p["y"])


def test_the_corrected_value_holds_its_level_on_counts_and_finds_a_fault():
    statistic = ppp.Statistic(lambda z, axis: (z[..., 1:] * z[..., :-1]).mean(axis), on="residuals")
    rng = np.random.default_rng(3)

    def p(y):
        rate = rng.gamma(2 + y.sum(), 1 / (1 + len(y)), (1, 200))
        fit = tree(posterior={"rate": (SAMPLE, rate)}, observed_data={"y": ("obs", y)})
        return ppp.pvalue(fit, statistic, model=poisson, random_seed=rng).p_corrected["y"].item()

    assert within_level([p(rng.poisson(rng.gamma(2), 30)) for _ in range(100)], 0.2)
    assert p(np.sort(rng.poisson(3, 60))) < 0.02


def test_invalid_draws_count_against_significance():
    fit = edited(FIT, posterior=lambda group: group.where(group["chain"] > 0, -1.0))
    statistic = ppp.Statistic(lambda z: (z > 0).sum(), on="residuals")
    assert ppp.pvalue(fit, statistic, model=normal).variables["y"]["undefined"] == 500


def test_it_is_never_taken_for_a_statistic_of_the_data():
    statistic = ppp.Statistic(squares, on="residuals")
    with pytest.raises(ValueError, match="Pass model="):
        ppp.pvalue(FIT, statistic)
    with pytest.raises(ValueError, match="use pvalue"):
        ppp.invariant_pvalue(Y, statistic, null="normal")
    with pytest.raises(ValueError, match="Unknown on 'errors'"):
        ppp.Statistic(squares, on="errors")
