import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import pymc_ppp as ppp
from tests.fits import fixed_fit, newcomb_fit, normal

Y = np.array([0.1, -1.0, 6.0, np.nan, 2.0, -0.5])
P = np.minimum(1, 4 * stats.norm.sf(np.abs(Y)))
ORDINARY = [0, 1, 4, 5]


def pointwise(y):
    return ppp.pointwise(fixed_fit(y, draws=4, mu=0.0, sigma=1.0), model=normal)


@pytest.fixture(scope="module")
def result():
    return pointwise(Y)


def test_the_outlier_is_flagged_and_named(result, backend, drawn):
    pc = ppp.plot_pointwise(result, backend=backend)
    points, distribution = drawn(pc, 0), drawn(pc, 1)
    np.testing.assert_allclose(points.xy("flagged"), [[2], [P[2]]])
    np.testing.assert_allclose(points.xy("points"), [ORDINARY, P[ORDINARY]])
    assert points.rule("threshold", "y") == 0.05 / 5 and points.artist("names") is not None
    assert points.title == f"y: 1 of 5 flagged least corrected p = {P[2]:.2g}"
    np.testing.assert_allclose(np.interp([0.01, 0.1], *distribution.xy("ecdf")), [0.2, 0.4])


@pytest.mark.parametrize(
    ("x", "flagged_at"),
    [
        ("observed", 6),
        ([10, 20, 30, 40, 50, 60], 30),
        (pd.Series([1, 2, 7, None, 4, 5], dtype="Int64"), 7),
        (xr.DataArray(np.arange(6) * 10, {"obs": np.arange(6)[::-1]}), 30),
        (pd.date_range("2020-01-01", periods=6, freq="7D", tz="UTC"), 14),
        (list("aabbcc"), 1),
    ],
)
def test_against_a_covariate(result, x, flagged_at, drawn):
    pc = ppp.plot_pointwise(result, x=x, coords={"obs": [0, 2, 5]})
    assert drawn(pc).xy("flagged")[0].tolist() == [flagged_at]
    assert drawn(pc).xy("points").shape == (2, 2)


@pytest.mark.parametrize(("x", "message"), [("age", "Unknown x 'age'"), ([1, 2], r"shape \(2,\)")])
def test_a_covariate_that_does_not_fit_is_refused(result, x, message):
    with pytest.raises(ValueError, match=message):
        ppp.plot_pointwise(result, x=x)


@pytest.mark.parametrize("error", ["family-wise", "false-discovery"])
def test_flags_are_those_of_the_summary(error, drawn):
    result = pointwise(np.linspace(0, 4.5, 60))
    flagged = result.summary(0.1, error).query("flagged").index.get_level_values("obs")
    shown = drawn(ppp.plot_pointwise(result, alpha=0.1, error=error))
    assert shown.xy("flagged")[0].tolist() == sorted(flagged)


def test_says_when_the_draws_are_too_few_to_flag(drawn):
    assert "too few draws" in drawn(ppp.plot_pointwise(ppp.pointwise(newcomb_fit(50)))).title


def test_large_data_stay_small(drawn, assert_tidy):
    y = np.random.default_rng(4).normal(size=100_000)
    y[77_777] = -9
    result = pointwise(y)
    pc = ppp.plot_pointwise(result, backend="plotly")
    assert 77_777 in drawn(pc).xy("flagged")[0]
    assert len(pc.get_viz("figure").to_html(include_plotlyjs=False)) < 200_000
    assert_tidy(ppp.plot_pointwise(result))
