import numpy as np
import pandas as pd
import pytest

import pymc_ppp as ppp
from tests.fits import fixed_fit, newcomb_fit, normal

RNG = np.random.default_rng(2)
Z, MU, AGE, LON, LAT = RNG.normal(size=(5, 120))
DATES = pd.date_range("2024", periods=120)[RNG.permutation(120)]
SITES = np.array(["east", "north", "$west$"])[np.arange(120) % 3]


@pytest.fixture(scope="module")
def report():
    design = {"covariates": {"age": AGE}, "by": {"site": SITES}, "order": DATES}
    fit = fixed_fit(MU + Z, draws=20, mu=MU, sigma=1.0)
    return ppp.check(fit, model=normal, space=[LON, LAT], random_seed=1, **design)


def test_each_part_of_the_design_is_drawn_though_nothing_failed(report, backend, drawn):
    assert not report.findings
    pc = ppp.plot_residuals(report, ["age", "fitted", "time", "site", "space"], backend=backend)
    days = (DATES - DATES.min()).days.to_numpy()
    for i, x in enumerate([AGE, MU, days]):
        np.testing.assert_allclose(drawn(pc, i).xy("residuals"), [np.sort(x), Z[np.argsort(x)]])
    assert drawn(pc, 2).ticks("x")[0].startswith("2024-01")
    sites = drawn(pc, 3)
    scores = [Z[site == SITES].sum() / np.sqrt(40) for site in sites.ticks("y")]
    np.testing.assert_allclose(sites.xy("groups")[0], scores)
    np.testing.assert_allclose(np.sort(drawn(pc, 4).xy("above")[0]), np.sort(LON[Z > 2]))


def test_by_default_all_are_drawn(report, assert_tidy):
    pc = ppp.plot_residuals(report)
    names = ["quantiles", "fitted", "time", "space", "site", "age"]
    assert pc.viz["panel"].values.tolist() == [f"y {name}" for name in names]
    assert_tidy(pc)


def test_values_that_the_check_never_saw(report, drawn):
    dose = np.where(np.arange(120) < 5, np.nan, np.arange(120.0))
    shown = drawn(ppp.plot_residuals(report, pd.Series(dose, name="dose")))
    np.testing.assert_allclose(shown.xy("residuals"), [dose[5:], Z[5:]])
    assert shown.title == "y: residuals by dose"
    labels = ["a", "b", None] * 40
    shown = drawn(ppp.plot_residuals(report, labels))
    np.testing.assert_allclose(shown.xy("groups")[0], [Z[i::3].sum() / 40**0.5 for i in (0, 1)])
    pc = ppp.plot_residuals(report, {"none": np.full(120, np.nan), "day": DATES.tz_localize("UTC")})
    assert "No residual" in drawn(pc).artist("message").get_text()
    assert drawn(pc, 1).ticks("x")[0].startswith("2024-01")


def test_skewed_values_are_spread_out(report, drawn):
    size = np.exp(3 * AGE)
    pc = ppp.plot_residuals(report, [size, np.where(AGE < -1, 0, size)])
    assert drawn(pc).is_log("x") and drawn(pc, 1).ticks("x")[0] == "0"
    assert drawn(pc, 1).xy("residuals")[0].max() == pytest.approx(size.max() ** 0.5)


def test_a_faint_pattern_in_many_values_shows_as_local_means(drawn):
    x, z = np.random.default_rng(3).normal(size=(2, 40_000))
    fit = fixed_fit(z + 0.05 * x, draws=4, mu=0.0, sigma=1.0)
    shown = drawn(ppp.plot_residuals(ppp.check(fit, model=normal), x))
    assert shown.artist("residuals") is None and shown.limits("y")[1] < 0.3
    np.testing.assert_allclose(shown.xy("means")[1], 0.05 * shown.xy("means")[0], atol=0.1)


@pytest.mark.parametrize(
    ("against", "message"),
    [("height", "no 'height'.*'age'.*covariates="), (np.ones(7), r"shape \(7,\)"), ([], "nothing")],
)
def test_what_cannot_be_drawn_is_refused(report, against, message):
    with pytest.raises(ValueError, match=message):
        ppp.plot_residuals(report, against)


def test_a_report_with_no_model_has_no_residuals():
    with pytest.raises(ValueError, match=r"no quantile residuals of 'y'.*model="):
        ppp.plot_residuals(ppp.check(newcomb_fit(100)))
