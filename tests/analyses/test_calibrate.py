import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_ppp as ppp
from pymc_ppp.newcomb import PASSAGE_TIMES
from tests.fits import SAMPLE, newcomb_fit, tree

Y = np.array([0.3, -0.8, 1.1, 0.2, 2.4])
QUIET = {"progressbar": False, "random_seed": 0}


def conjugate(y=Y, draws=1000, seed=0):
    """y ~ N(mu, 1) and mu ~ N(0, 1), with an exact posterior."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", initval=0.5), 1, observed=y)
    n = len(y)
    mu = np.random.default_rng(seed).normal(y.sum() / (n + 1), (n + 1) ** -0.5, (4, draws))
    return tree(posterior={"mu": (SAMPLE, mu)}, observed_data={"y": ("obs", y)}), model


def first(y, axis=-1):
    return y[..., 0]


def run(statistics="max", **options):
    fit, model = conjugate()
    return ppp.calibrate(fit, statistics, **{"model": model, "datasets": 12, **QUIET, **options})


def assert_same(a, b):
    xr.testing.assert_identical(a.to_datatree(), b.to_datatree())


def test_newcombs_asymmetry_goes_from_021_to_006():
    def asymmetry(y, mu, axis=-1):
        ordered = np.sort(y, axis=axis)
        return (np.abs(ordered[..., 60:61] - mu) - np.abs(ordered[..., 5:6] - mu)).sum(axis)

    with pm.Model():
        sigma = pm.Deterministic("sigma", pm.math.exp(pm.Flat("log_sigma")))
        pm.Normal("y", pm.Flat("mu"), sigma, observed=np.asarray(PASSAGE_TIMES, float))
        fit = newcomb_fit()
        fit["posterior"]["log_sigma"] = np.log(fit["posterior"]["sigma"])
        result = ppp.calibrate(fit, asymmetry, datasets=300, alternative="greater", **QUIET)
    assert result.p["y"].item() == pytest.approx(0.208, abs=0.02)
    assert abs(result.p_calibrated["y"].item() - 0.057) < 3 * result.mcse["y"].item() < 0.06
    assert (result.datasets, result.failed, result.divergent, result.notes) == (300, 0, 0, ())


@pytest.mark.parametrize("estimator", ["indicator", "tail"])
def test_prior_calibration_matches_the_closed_form(estimator):
    """P is a function of y₁ − Σy/(n + 1), which is N(0, n/(n + 1)) under the prior predictive."""
    y = np.array([1.6, -0.4])
    fit, model = conjugate(y)
    statistic = ppp.Statistic(first, null=lambda mu: stats.norm(mu, 1))
    options = {"reference": "prior", "datasets": 200, "estimator": estimator}
    result = ppp.calibrate(fit, statistic, model=model, **options, **QUIET)
    exact = 2 * stats.norm.sf((y[0] - y.sum() / 3) / np.sqrt(2 / 3))
    assert result.variables["y"]["estimator"].item() == estimator
    assert abs(result.p_calibrated["y"].item() - exact) < 3 * result.mcse["y"].item() < 0.15


def test_calibrated_values_are_uniform_on_a_conjugate_model():
    """Sixty independent conjugate models, as the groups of one; the plain p-values are not."""
    rng, groups = np.random.default_rng(0), 60
    y = rng.normal(rng.normal(size=(groups, 1)), 1, (groups, 1))
    with pm.Model(coords={"g": range(groups), "k": [0]}) as model:
        pm.Normal("y", pm.Normal("mu", dims="g")[:, None], 1, observed=y, dims=("g", "k"))
    mu = rng.normal(y[:, 0] / 2, 0.5**0.5, (4, 500, groups))
    fit = tree(posterior={"mu": ((*SAMPLE, "g"), mu)}, observed_data={"y": (("g", "k"), y)})
    options = {"reference": "prior", "datasets": 79, "alternative": "greater", "dim": "k"}
    result = ppp.calibrate(fit, "max", model=model, **options, **QUIET)
    found, errors = result.p_calibrated["y"].values[0], result.mcse["y"].values[0]
    assert stats.kstest(found, "uniform").pvalue > 0.01
    assert result.p["y"].std() < 0.22 < found.std()
    scores = (found - stats.norm.sf(y[:, 0] / np.sqrt(2))) / errors
    assert 0.6 < np.sqrt(np.mean(scores**2)) < 1.4


def test_the_result_is_the_same_on_threads_processes_and_a_dask_cluster():
    from distributed import Client, LocalCluster

    asked = ["max", first]
    alone = run(asked)
    assert not alone.reference_p.equals(run(asked, random_seed=1).reference_p)
    with ThreadPoolExecutor(3) as pool:
        assert_same(run(asked, executor=pool), alone)
    asked = ["max", ppp.Statistic(lambda y, axis=-1: y[..., 0], name="first")]  # sent by value
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_same(run(asked, executor=pool), alone)
    local = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with LocalCluster(**local, host="127.0.0.1") as cluster, Client(cluster) as client:
        assert_same(run(asked, executor=client.get_executor()), alone)


def test_failed_refits_are_counted_against_significance_and_shown():
    def picky(y, axis=-1):
        if np.shape(y)[0] == 1 and np.ndim(y) == 2 and y[0, 0] > 1:
            raise RuntimeError("too <big>")
        return np.max(y, axis)

    result = run(picky, datasets=20, alternative="greater")
    reference = result.reference_p["y"].values
    assert 0 < result.failed == np.isnan(reference).sum() < result.datasets == 20
    below = (reference <= result.p["y"].item()).sum()
    assert result.p_calibrated["y"].item() == (below + result.failed + 1) / 21
    assert f"{result.failed} refits failed" in repr(result)
    assert "too &lt;big&gt;" in result._repr_html_()


def test_an_interrupted_run_keeps_what_it_finished(monkeypatch):
    from pymc_ppp.calibration.reference import ReferenceJob

    whole, refit = run(), ReferenceJob.__call__

    def interrupted(job, item):
        if item[0] == 5:
            raise KeyboardInterrupt
        return refit(job, item)

    monkeypatch.setattr(ReferenceJob, "__call__", interrupted)
    part = run()
    xr.testing.assert_identical(
        part.reference_p, whole.reference_p.isel(reference_dataset=range(5))
    )
    assert "Interrupted after 5 of 12" in repr(part)


def test_a_statistic_that_is_fitted_by_construction_gets_a_large_error():
    fit, _ = conjugate()
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 1, observed=Y)
    fit["posterior"]["mu"].values[:] = np.random.default_rng(0).normal(Y.mean(), 5**-0.5, (4, 1000))
    result = ppp.calibrate(fit, "mean", model=model, datasets=30, alternative="less", **QUIET)
    assert result.mcse["y"].item() > 0.2
    assert "hardly varies" in repr(result)


def test_a_fit_that_is_not_the_models_is_flagged():
    fit, model = conjugate()
    fit["posterior"]["mu"].values[:] += 1.5
    result = ppp.calibrate(fit, "max", model=model, datasets=3, **QUIET)
    assert "Do not trust" in repr(result)


def test_groups_and_checks_of_the_battery_survive_a_file(tmp_path):
    result = run(["max", "chi2", "residual_skew"], by=list("aabbb"), datasets=4)
    assert result.p_calibrated["y"].shape == (3, 2)
    result.to_datatree().to_netcdf(tmp_path / "c.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "c.nc", engine="h5netcdf") as stored:
        assert repr(ppp.from_datatree(stored)) == repr(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"datasets": 100_001}, "from 1 to 100,000"),
        ({"datasets": 0}, "from 1 to 100,000"),
        ({"reference": "both"}, "'posterior', 'prior'"),
        ({"group": "prior_predictive"}, "reference='prior'"),
        ({"target_accept": 1}, "between 0 and 1"),
        ({"executor": 4}, "concurrent.futures.Executor"),
        ({"model": lambda mu: stats.norm(mu)}, "PyMC or Bambi"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run(**options)
