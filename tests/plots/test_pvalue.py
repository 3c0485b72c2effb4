import arviz_plots
import arviz_stats
import numpy as np
import pytest
import scipy.stats
from arviz_base.labels import DimCoordLabeller

import pymc_ppp as ppp
from tests.fits import newcomb_fit, normal, normal_fit, replicated


def chi2(y, mu, sigma, axis=-1):
    return (((y - mu) / sigma) ** 2).sum(axis)


@pytest.fixture(scope="module")
def fit():
    return newcomb_fit(draws=100)


@pytest.fixture(scope="module")
def result(fit):
    return ppp.pvalue(fit, {"min": "min", "std": "std", "chi2": chi2})


def test_a_histogram_of_the_replicates_with_the_observed_value(fit, result, backend, drawn):
    pc = ppp.plot_pvalue(result, backend=backend)
    smallest, spread, discrepancy = (drawn(pc, i) for i in range(3))
    minima = fit.posterior_predictive["y"].min("obs")
    centres, heights = smallest.bars("replicated")
    assert heights.sum() == pytest.approx(1)
    assert centres @ heights == pytest.approx(float(minima.mean()), abs=0.1)
    assert smallest.rule("observed") == -44 and smallest.limits("x")[0] < -44
    assert smallest.title == "y[min] p_lower < 1/400, corrected 0.005"
    assert f"p = {float(result.p['y'][1]):.2g}," in spread.title
    x, y = discrepancy.xy("draws")
    assert np.mean(y > x) == pytest.approx(float(result.p["y"][2]))
    np.testing.assert_array_equal(*discrepancy.xy("equal"))


def test_a_discrete_statistic_gets_a_bar_on_each_value(backend, drawn):
    fit = replicated([0, 1, 1], np.array([[[0, 0, 0], [1, 1, 0], [0, 1, 1], [1, 1, 1]]]))
    shown = drawn(ppp.plot_pvalue(ppp.pvalue(fit, "zeros"), backend=backend))
    np.testing.assert_allclose(shown.bars("replicated"), [[0, 1, 3], [0.25, 0.5, 0.25]], atol=1e-9)


def test_bars_follow_the_weights(drawn):
    fit = replicated([1.0], np.array([[[0.0], [2.0]]]))
    result = ppp.pvalue(fit, "max", weights=np.array([[0.1, 0.9]]))
    np.testing.assert_allclose(drawn(ppp.plot_pvalue(result)).bars("replicated")[1], [0.1, 0.9])


def test_awkward_statistics(fit, drawn, assert_tidy):
    statistics = {
        "constant": lambda y: 3.0,
        "undefined": lambda y: np.nan,
        "far": lambda y: np.exp(-y.min()),
        "infinite": lambda y: -np.inf if y.min() == -44 else y.min(),
        "a $long$ name " * 12: "max",
    }
    pc = ppp.plot_pvalue(ppp.pvalue(fit, statistics))
    constant, undefined, far, infinite = (drawn(pc, i) for i in range(4))
    assert "never varies" in constant.title and "undefined" in undefined.title
    np.testing.assert_allclose(constant.bars("replicated"), [[3], [1]])
    assert "no value on the data" in undefined.artist("message").get_text()
    assert far.artist("observed_text").get_text() == "observed 1.285e+19 →"
    assert far.limits("x")[1] < 1e9 and "not shown" in far.target.get_xlabel()
    assert infinite.artist("observed_text").get_text() == "← observed -inf"
    assert_tidy(pc)


def test_an_exact_tail_with_no_replicates_shows_each_draws_tail(fit, drawn):
    statistic = ppp.Statistic(chi2, null=lambda: scipy.stats.chi2(66))
    result = ppp.pvalue(fit, statistic)
    result.variables["y"]["replicated"][:] = np.nan
    shown = drawn(ppp.plot_pvalue(result))
    centres, heights = shown.bars("tails")
    assert centres @ heights == pytest.approx(result.p["y"].item(), abs=0.01)
    assert shown.xy("p")[0, 0] == result.p["y"].item()


@pytest.fixture(scope="module")
def grouped():
    groups = np.arange(340) % 85
    y = np.random.default_rng(3).normal(size=340) + 4 * (groups == 7)
    fit = normal_fit(y, draws=100)
    return fit, groups, ppp.pvalue(fit, "mean", model=normal, by=[f"g{i}" for i in groups])


def test_many_groups_share_a_panel_most_surprising_first(grouped, backend, drawn):
    fit, groups, result = grouped
    pc = ppp.plot_pvalue(result, backend=backend)
    shown, y = drawn(pc), fit.observed_data["y"].values
    assert pc.viz["plot"].size == 1 and len(shown.ticks("y")) == 85
    assert shown.ticks("y")[0] == f"g7: {float(result.p_corrected['y'].min()):.2g}"
    np.testing.assert_allclose(shown.xy("observed")[:, 0], [y[groups == 7].mean(), 0])
    low, high = shown.xy("outer")[0, :2]
    assert high - low == pytest.approx(2 * 1.96 * y.std() / 2, rel=0.2)


def test_coords_pick_groups_and_the_labeller_names_them(grouped, drawn):
    result = grouped[2]
    dim = result.p["y"].dims[1]
    pc = ppp.plot_pvalue(result, coords={dim: ["g7", "g1"]}, labeller=DimCoordLabeller())
    assert pc.viz["plot"].size == 2
    assert drawn(pc, 1).title.startswith(f"y[statistic: mean, {dim}: g1]")


def test_refuses_other_results_and_unknown_choices(fit, result):
    with pytest.raises(ValueError, match=r"Draw it with ppp\.plot_pointwise"):
        ppp.plot_pvalue(ppp.pointwise(fit))
    with pytest.raises(TypeError, match=r"result of ppp\.pvalue, not a DataTree"):
        ppp.plot_pvalue(fit)
    with pytest.raises(ValueError, match="Unknown coordinate 'county'"):
        ppp.plot_pvalue(result, coords={"county": "A"})


def test_a_result_goes_into_arviz(fit, result):
    tree = result.to_datatree()
    minima = fit.posterior_predictive["y"].min("obs")
    table = arviz_stats.summary(tree, kind="stats", round_to="none")
    assert table.loc["y[min]", "mean"] == pytest.approx(float(minima.mean()))
    pc = arviz_plots.plot_dist(tree, backend="matplotlib")
    curve = pc.get_viz("dist", "y", statistic="min").get_xdata()
    np.testing.assert_allclose(curve[[0, -1]], [minima.min(), minima.max()], atol=0.5)
