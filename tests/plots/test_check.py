import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import xarray as xr

import pymc_ppp as ppp
from pymc_ppp.core.caveats import Caveat
from pymc_ppp.results.evidence import Map
from tests.fits import SAMPLE, fixed_fit, newcomb_fit, normal, normal_fit, tree

X = np.linspace(-2, 2, 240)
NOISE = np.random.default_rng(5).normal(size=240)
CURVED = NOISE + 0.7 * (X**2 - 4 / 3)
GROUPS = np.arange(240) % 20


def checked(errors, **options):
    fit = fixed_fit(X + errors, draws=20, mu=X, sigma=1.0)
    return ppp.check(fit, model=normal, random_seed=1, **options)


def explanation(drawn, report, statistic, backend="matplotlib"):
    pc = ppp.plot_check(report, coords={"statistic": statistic}, backend=backend)
    assert pc.viz["panel"].values.tolist() == [statistic, "checks"]
    return drawn(pc)


@pytest.fixture(scope="module")
def curved():
    return checked(CURVED)


def test_each_cause_has_a_panel_and_its_symptoms_have_none(curved, backend, drawn):
    pc = ppp.plot_check(curved, backend=backend)
    failed = [line for line in curved.lines if line.finding]
    assert len(failed) > len(curved.causes) == pc.viz["plot"].size - 1
    first, overview = drawn(pc), drawn(pc, -1)
    assert curved.headline() in first.heading and first.title == f"1. {curved.findings[0]}"
    np.testing.assert_allclose(first.xy("residuals"), [X, CURVED])
    x, means = first.xy("means")
    np.testing.assert_allclose(means, 0.7 * (x**2 - 4 / 3), atol=3 / np.sqrt(24))
    assert {"95% band", "local mean", "failed"} <= first.legend
    assert overview.ticks("y")[0] == f"1. {failed[0].statistic}"
    np.testing.assert_allclose(overview.xy("failed")[0], [line.p_adjusted for line in failed])
    assert overview.xy("passed")[0].min() > overview.rule("level") == 0.05


def test_there_are_never_more_than_six_panels_by_default(drawn, assert_tidy):
    x = np.random.default_rng(0).normal(size=(8, 240))
    report = checked(NOISE, covariates=dict(zip("abcdefgh", x, strict=True)))
    failing = [line._replace(finding=f"a fault of {line.statistic}") for line in report.lines[:9]]
    pc = ppp.plot_check(replace(report, lines=tuple(failing), verdict="misfit"))
    assert pc.viz["plot"].size == 6 and "The first 6 of 9 findings" in drawn(pc).heading
    assert drawn(pc, 5).title == f"6. {failing[5].finding}"
    assert_tidy(pc)
    assert ppp.plot_check(report).viz["plot"].size == 6


def test_a_panel_goes_by_the_type_of_its_evidence(curved, backend, drawn):
    places = Map(np.array([0.0, 1, 2]), np.array([5.0, 6, 7]), np.array([3.0, -4, 2.5]))
    shown = drawn(ppp.plot_check(replace(curved, evidence={"0": places}), backend=backend))
    np.testing.assert_array_equal(shown.xy("above"), [[0, 2], [5, 7]])
    np.testing.assert_array_equal(shown.xy("below"), [[1], [6]])


def test_a_pass_shows_the_checks_and_the_residuals(drawn, assert_tidy):
    pc = ppp.plot_check(checked(NOISE))
    assert pc.viz["panel"].values.tolist() == ["checks", "y quantiles", "y fitted"]
    assert "No misfit found" in drawn(pc).heading and "does not show" in drawn(pc).heading
    assert drawn(pc).artist("failed") is None
    np.testing.assert_allclose(drawn(pc, 1).xy("residuals")[1], np.sort(NOISE))
    np.testing.assert_allclose(drawn(pc, 2).xy("residuals"), [X, NOISE])
    assert_tidy(pc)


def test_spread_is_shown_against_its_covariate(drawn):
    age = np.cos(np.arange(240))
    errors, order = NOISE * np.exp(age), np.argsort(age)
    shown = explanation(drawn, checked(errors, covariates={"age": age}), "spread[age]")
    np.testing.assert_allclose(shown.xy("residuals"), [age[order], np.abs(errors[order])])
    assert shown.target.get_xlabel() == "age"


def test_the_outlier_is_marked_and_named(drawn):
    errors, rest = np.where(np.arange(240) == 9, -7, NOISE), np.delete(NOISE, 9)
    shown = explanation(drawn, checked(errors / 2), "outliers")
    assert shown.xy("outlier")[1] == pytest.approx((-7 - rest.mean()) / rest.std())
    assert shown.artist("names").get_text().strip() == "9"


def test_the_groups_beyond_the_band_are_named(drawn, assert_tidy):
    errors = NOISE + 2 * (GROUPS == 4) - 2 * (GROUPS == 11)
    report = checked(errors, by=[f"A COUNTY WITH A LONG NAME, NUMBER {i}" for i in GROUPS])
    shown = explanation(drawn, report, "group_means")
    assert {text.get_text().split()[-1] for text in shown.target.texts} == {"4", "11"}
    assert shown.xy("outlier").shape == (2, 2) and shown.xy("groups").shape == (2, 18)
    assert_tidy(ppp.plot_check(report))


def test_counts_are_set_against_the_models_range(backend, drawn):
    y = np.random.default_rng(6).poisson(4, 200) * (np.arange(200) % 5 > 0)
    report = ppp.check(fixed_fit(y, rate=3.2), model=lambda rate: scipy.stats.poisson(rate))
    shown = explanation(drawn, report, "excess_zeros", backend)
    heights, (low, high) = shown.bars("frequencies")[1], shown.xy("range")[1, :2]
    assert heights.sum() == 200 and heights[0] == np.sum(y == 0) > high > 200 * np.exp(-3.2) > low


def test_with_no_evidence_draws_that_stray_to_both_sides_are_not_averaged(drawn):
    posterior = {"mu": (SAMPLE, np.tile([-1.0, 1.0], (1, 20))), "sigma": (SAMPLE, np.ones((1, 40)))}
    fit = tree(posterior=posterior, observed_data={"y": ("obs", NOISE - NOISE.mean())})
    report = ppp.check(fit, model=normal, random_seed=1)
    lines = [line._replace(finding="a fault") for line in report.lines]
    report = replace(report, lines=tuple(lines), evidence={})
    data, replicate = explanation(drawn, report, "residual_mean").xy("draws")
    assert data.min() < replicate.min() and data.max() > replicate.max()


def test_with_no_model_a_statistic_is_shown_among_its_replicates(backend, drawn):
    fit = newcomb_fit(draws=200)
    report = ppp.check(fit)
    assert explanation(drawn, report, "min", backend).rule("observed") == -44
    data = drawn(ppp.plot_check(report, coords={"statistic": "mean"}, backend=backend), 1)
    np.testing.assert_array_equal(data.xy("residuals")[1], fit.observed_data["y"])
    assert "need a model" in data.title


def test_held_out_rows_are_shown_by_their_evidence_too(drawn):
    fit = normal_fit(NOISE, draws=1000, chains=2)
    report = ppp.check(fit, model=normal, new_data={"y": NOISE[:60] + 2}, random_seed=1)
    assert drawn(ppp.plot_check(report)).xy("residuals")[1].mean() == pytest.approx(2, abs=0.4)


def test_a_check_can_be_picked_though_only_one_variable_has_it():
    observed = {"y": ("obs", NOISE), "n": ("obs", np.arange(240) % 2 * 8)}
    fit = tree(posterior={"mu": (SAMPLE, np.zeros((1, 20)))}, observed_data=observed)
    model = {"y": lambda mu: scipy.stats.norm(mu), "n": lambda mu: scipy.stats.poisson(mu + 4)}
    report = ppp.check(fit, model=model, random_seed=1)
    pc = ppp.plot_check(report, coords={"statistic": ["excess_zeros"]})
    assert pc.viz["panel"].values.tolist() == ["n[excess_zeros]", "checks"]
    assert ppp.plot_check(report, var_names="y").viz["panel"].values[1] == "y quantiles"
    with pytest.raises(ValueError, match="labels that 'statistic' lacks"):
        ppp.plot_check(report, var_names="y", coords={"statistic": "excess_zeros"})


def test_every_documented_visual_can_be_hidden(curved, drawn):
    names = "passed failed level residuals means expected outlier groups replicated observed band"
    pc = ppp.plot_check(curved, visuals=dict.fromkeys(names.split(), False))
    assert not set(names.split()) & set(pc.viz.data_vars)


def test_an_unproven_guarantee_is_said(curved, drawn):
    checks = replace(curved.checks, doubts=(Caveat("prior", "unproven", "a flat prior"),))
    assert "unproven" in drawn(ppp.plot_check(replace(curved, checks=checks))).heading
    assert "unproven" not in drawn(ppp.plot_check(curved)).heading


def test_a_stored_report_draws_the_same(curved, drawn):
    first, again = (
        drawn(ppp.plot_check(report))
        for report in (curved, ppp.from_datatree(curved.to_datatree()))
    )
    np.testing.assert_array_equal(first.xy("means"), again.xy("means"))


@pytest.mark.parametrize("name", ["report", "report_outlier", "report_stored"])
def test_a_report_of_format_1_still_plots(name, tmp_path, drawn):
    with zipfile.ZipFile(Path(__file__).parents[1] / "results" / "format_1.zip") as files:
        report = ppp.from_datatree(xr.load_datatree(files.extract(f"{name}.nc", tmp_path)))
    assert drawn(ppp.plot_check(report)).title == f"1. {report.findings[0]}"
    if name != "report_stored":
        shape = drawn(ppp.plot_residuals(report)).xy("residuals")[1]
        np.testing.assert_array_equal(shape, np.sort(report.residuals["y"]["residual"]))


def test_refuses_other_results(curved):
    with pytest.raises(TypeError, match=r"result of ppp\.check, not a PValues"):
        ppp.plot_check(curved.checks)
