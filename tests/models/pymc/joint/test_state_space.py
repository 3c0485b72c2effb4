"""These also name what changed, should pymc-extras lay out its filter in another way."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from pymc_extras.statespace import structural
from scipy import stats
from statsmodels.tsa.statespace.kalman_filter import KalmanFilter

import pymc_ppp as ppp
from tests.models.fits import fit_of, law_of, likelihood_of

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("kind", "start", "options"),
    [
        ("standard", 9, {}),
        ("standard", 9, {"missing_fill_value": -77.0, "cov_jitter": 1e-6}),
        ("cholesky", 81, {}),
    ],
)
def test_the_innovations_are_those_of_statsmodels(kind, start, options):
    x, y = np.random.default_rng(0).normal(size=(2, 12, 1))
    y[4] = np.nan
    parts = (
        structural.LevelTrend(order=1, innovations_order=1)
        + structural.Regression(name="x", state_names=["x"])
        + structural.MeasurementError(name="noise")
    )
    built = parts.build(filter_type=kind, verbose=False)
    draws = {"initial_level_trend": [[0.2]], "sigma_level_trend": [[0.5]], "beta_x": [[1.5]]}
    with pm.Model(coords=built.coords) as model:
        pm.Data("data_x", x)
        pm.Deterministic("P0", 9 * pt.eye(2))
        pm.HalfNormal("sigma_noise")
        for name in draws:
            pm.Normal(name, shape=1)
        built.build_statespace_graph(y, **options)
    fit = fit_of(model, **draws, sigma_noise=[0.7])
    likelihood = likelihood_of(model, fit, "obs")
    assert likelihood.factored, "the filter's scan was not recognised"
    assert list(likelihood.predictors) == ["data_x"]
    law = law_of(likelihood)
    assert np.flatnonzero(likelihood.positions < 0).tolist() == [4]
    assert law.part.noise.item() - 0.49 == pytest.approx(options.get("cov_jitter", 1e-8), rel=1e-4)

    oracle = KalmanFilter(1, 2, transition=np.eye(2), selection=np.eye(2), obs_cov=[[0.49]])
    oracle.bind(y)
    oracle["design"], oracle["state_cov"] = np.c_[np.ones(12), x].T[None], np.diag([0.25, 0])
    oracle.initialize_known(np.array([0.2, 1.5]), start * np.eye(2))
    filtered = oracle.filter()
    expected = stats.norm.sf(
        filtered.forecasts_error[0] / filtered.forecasts_error_cov[0, 0] ** 0.5
    )
    found = law.tails(y[None]).above
    np.testing.assert_allclose(found[0, :, 0], expected, 1e-3)
    saved = xr.DataTree.from_dict(dict(fit.groups))
    assert ppp.pvalue(saved, "min", model=model).summary()["observed"].item() == np.nanmin(y)
    # The gap is left out, and so is one time for each state.
    assert ppp.check(saved, model=model).residuals["obs"].sizes["value"] == 12 - 1 - 2
