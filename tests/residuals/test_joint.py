"""The battery on vectors, series and angles, at draws of the true parameters."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_base import from_dict
from scipy import signal, special, stats

import pymc_ppp as ppp

COV = np.array([[1, 0.7, 0.5], [0.7, 1, 0.6], [0.5, 0.6, 1]])
DATES = pd.date_range("2024-01-01", periods=300)
COORDS = {"part": ["a", "b", "c"], "date": DATES}


def fit_to(dims=None, constants=None, **observed):
    groups = {"posterior": {"s": np.ones((1, 8))}, "observed_data": observed}
    groups |= {"constant_data": constants} if constants else {}
    return from_dict(groups, coords=COORDS, dims=dict.fromkeys(observed, dims) if dims else None)


def check(distribution, y, arguments, dims=None, **options):
    with pm.Model(coords=COORDS) as model:
        distribution("y", **arguments(pm.Normal("s")), observed=y, dims=dims)
    return ppp.check(fit_to(dims, y=y), model=model, random_seed=0, **options)


def causes(report):
    return [line.statistic for line in report.lines if line.finding and not line.explained_by]


def alarms(make, count):
    """The number of misfits among right data sets, which must not be improbable at a rate of 5%."""
    rng = np.random.default_rng(0)
    found = sum(
        ppp.check(fit, model=model, random_seed=rng).verdict == "misfit"
        for fit, model in (make(rng) for _ in range(count))
    )
    return found <= stats.binom(count, 0.05).ppf(0.995)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_curve_in_one_part_names_that_part_once(rng):
    x = rng.normal(size=(300, 1))
    y = x + rng.multivariate_normal(np.zeros(3), COV, 300) + [0, 0.5, 0] * (x**2 - 1)
    report = check(
        pm.MvNormal, y, lambda s: {"mu": s * pm.Data("x", x), "cov": COV}, ["date", "part"]
    )
    assert report.lines[0].statistic == "curvature[x]@b"
    assert report.findings[0].startswith("for part b, the residuals curve upwards against x")
    assert report.summary().loc[("y", "curvature[x]@a"), "explained_by"] == "curvature[x]@b"


def test_a_cell_that_breaks_the_correlation_is_an_outlier(rng):
    tight = 0.98 + 0.02 * np.eye(3)
    y = rng.multivariate_normal(np.zeros(3), tight, 300)
    y[40] = [0, 0, 1.5]
    y[7, 0] = np.nan
    report = ppp.check(
        fit_to(["date", "part"], y=y), model=lambda s: stats.multivariate_normal(cov=s * tight)
    )
    assert "the rest, at 2024-02-10, c" in report.findings[0]
    assert "multivariate Student-t" in report.findings[0]


def test_a_correlation_that_is_left_out_gains_what_it_should(rng):
    covariance = np.array([[1, 0, 0.7], [0, 1, 0], [0.7, 0, 1]])
    y = rng.multivariate_normal(np.zeros(3), covariance, 300)
    fit, model = (
        fit_to(["date", "part"], y=y),
        lambda s: stats.multivariate_normal(cov=s * np.eye(3)),
    )
    report = ppp.check(fit, model=model)
    assert causes(report) == ["correlation[a:c]"]
    rho = y[:, 0] @ y[:, 2] / np.prod(np.linalg.norm(y[:, ::2], axis=0))
    assert report.lines[0].gain == pytest.approx(-150 * np.log(1 - rho**2) - 1, rel=0.01)
    cosine = y[:, 0] @ y[:, 1] / np.prod(np.linalg.norm(y[:, :2], axis=0))
    row = ppp.pvalue(fit, "correlation[a:b]", model=model).summary().iloc[0]
    assert row["p"] == pytest.approx(stats.t(299).sf(cosine * np.sqrt(299 / (1 - cosine**2))))


def test_many_parts_get_one_check_of_all_their_pairs(rng):
    y = rng.normal(size=(80, 20))
    y[:, 17] = 0.8 * y[:, 3] + 0.6 * y[:, 17]
    report = ppp.check(fit_to(y=y), model=lambda s: stats.multivariate_normal(cov=s * np.eye(20)))
    assert causes(report) == ["correlation"] and report.findings[0].startswith("parts 3 and 17 are")
    assert any("each part of y" in text for text in report.unexamined)


def test_overdispersed_shares_are_told_to_try_a_dirichlet_multinomial(rng):
    y = rng.multinomial(10, rng.dirichlet([2, 3, 5], 200))
    report = ppp.check(fit_to(y=y), model=lambda s: stats.multinomial(10, [0.2, 0.3, 0.5]))
    assert report.findings[0].endswith("try a Dirichlet-multinomial likelihood")
    assert report.examined[0].startswith("y (600 values)")
    mended = ppp.check(fit_to(y=y), model=lambda s: stats.dirichlet_multinomial([2, 3, 5], 10))
    assert mended.verdict == "no misfit found"


def autoregression(s):
    return {"rho": [0.6 * s], "init_dist": pm.Normal.dist(0, 1000)}


def test_a_series_is_its_own_time_and_is_told_to_add_a_lag(rng):
    y = signal.lfilter([1], [1, -0.3, -0.5], rng.normal(size=300))
    report = check(pm.AR, y, autoregression)
    assert "add a second lag" in report.findings[0]


def test_a_jump_is_named_by_its_date(rng):
    y = rng.normal(size=300).cumsum() + 10 * (DATES >= "2024-03-05")
    report = check(
        pm.GaussianRandomWalk, y, lambda s: {"sigma": s, "init_dist": pm.Normal.dist()}, ["date"]
    )
    assert "the rest, at 2024-03-05" in report.findings[0] and "steps" in report.findings[0]


def test_initial_values_and_fitted_values_stay_out_of_a_panel(rng):
    """Sixty starts under a wide law would pile up at 0, and a fitted value holds the past."""
    y = signal.lfilter([1], [1, -0.6], rng.normal(size=(60, 4)))
    report = check(pm.AR, y, autoregression)
    assert report.verdict == "no misfit found"
    assert report.residuals["y"].sizes["value"] == 180
    assert not {"curvature", "smooth", "spread"} & {line.statistic for line in report.lines}
    assert any(text.startswith("60 values of y") for text in report.unexamined)


def test_angles_are_checked_against_what_is_passed(rng):
    x, group = rng.normal(size=300), rng.integers(3, size=300)
    y = rng.vonmises(3 + 0.4 * x + 0.7 * (group == 1), 4)
    options = {"covariates": {"x": x}, "by": group, "order": np.arange(300)}
    report = check(pm.VonMises, y, lambda s: {"mu": 3.2 * s, "kappa": 2.2}, **options)
    assert {"trend[x]", "group_means"} <= set(causes(report))
    assert "serial" in {line.statistic for line in report.lines}


def test_a_long_vector_sorted_by_its_values_raises_no_alarm():
    def make(rng):
        x = rng.uniform(0, 6, 80)
        kernel = np.exp(-(np.subtract.outer(x, x) ** 2) / 2) + 0.1 * np.eye(80)
        y = stats.multivariate_t(shape=kernel, df=5).rvs(random_state=rng)
        order = np.argsort(y)
        sorted_kernel = kernel[np.ix_(order, order)]
        return fit_to(y=y[order]), lambda s: stats.multivariate_t(shape=sorted_kernel, df=5)

    assert alarms(make, 15)


def test_categories_sorted_by_their_counts_raise_no_alarm():
    def make(rng):
        law = stats.multinomial(1000, np.full(100, 0.01))
        return fit_to(y=np.sort(law.rvs(random_state=rng)[0])), lambda s: law

    assert alarms(make, 15)


COINS = {"first": lambda s: stats.bernoulli(0.5), "second": lambda s: stats.bernoulli(0.5)}


def test_two_variables_on_the_same_rows(rng):
    first = rng.integers(2, size=300)
    second = np.where(rng.random(300) < 0.6, first, rng.integers(2, size=300))
    report = ppp.check(fit_to(["date"], first=first, second=second), model=COINS)
    assert causes(report) == ["correlation[first:second]"]
    assert "shared effect" in report.findings[0]


def test_two_discrete_variables_are_not_correlated_by_their_randomisation():
    def make(rng):
        first, second = rng.integers(2, size=(2, 2000))
        return fit_to(first=first, second=second), COINS

    assert alarms(make, 8)


def test_two_sorted_samples_are_not_paired(rng):
    first, second = np.sort(rng.normal(size=(2, 100)))
    models = dict.fromkeys(("first", "second"), lambda s: stats.norm(0, s))
    report = ppp.check(fit_to(first=first, second=second), model=models)
    assert not any(line.statistic.startswith("correlation") for line in report.lines)


def ordinal(rng, slopes, size=1000):
    x = rng.uniform(-1.5, 1.5, size)
    return x, (rng.logistic(size=(size, 1)) > [-1.5, 0, 1.5] - x[:, None] * slopes).sum(axis=1)


def test_odds_that_are_not_proportional(rng):
    def arguments(s):
        return {"eta": 0.8 * s * pm.Data("x", x), "cutpoints": np.array([-1.5, 0, 1.5])}

    x, y = ordinal(rng, [1, 1, 0.2])
    report = check(pm.OrderedLogistic, y, arguments)
    assert report.lines[0].statistic == "proportional_odds[x|2]"
    assert "x is lower above category 2" in report.findings[0]
    x, y = ordinal(rng, [0.8, 0.8, 0.8])
    assert check(pm.OrderedLogistic, y, arguments).verdict == "no misfit found"


def test_ordered_counts_whose_odds_are_not_proportional(rng):
    x = rng.uniform(-1, 1, 200)
    below = special.expit([-1, 1] - x[:, None] * [0.2, 1.4])
    y = rng.multinomial(20, np.diff(below, prepend=0, append=1))
    report = check(
        pm.OrderedMultinomial,
        y,
        lambda s: {"n": 20, "eta": 0.8 * s * pm.Data("x", x), "cutpoints": np.array([-1.0, 1])},
    )
    assert "proportional odds do not hold" in report.findings[0]


def test_a_series_carries_on_through_its_imputed_gaps(rng):
    y = rng.normal(size=60)
    y[[3, 20]], y[50] = np.nan, 9
    with pm.Model() as model, pytest.warns(UserWarning, match="missing"):
        pm.AR("y", [0.5 * pm.Normal("s")], init_dist=pm.Normal.dist(), observed=y)
    imputed = rng.normal(size=(1, 8, 2))
    filled = np.tile(y, (1, 8, 1))
    filled[..., [3, 20]] = imputed
    posterior = {"s": np.ones((1, 8)), "y_unobserved": imputed, "y": filled}
    fit = from_dict({"posterior": posterior, "observed_data": {"y_observed": y[~np.isnan(y)]}})
    report = ppp.check(fit, model=model)
    assert report.examined[0].startswith("y (57 values)") and "at 50" in report.findings[0]
    p = ppp.pointwise(fit, model=model, alternative="greater").variables["y"]["p"]
    assert p[21] == pytest.approx(stats.norm.sf(y[21], imputed[..., 1] / 2).mean())


def test_a_law_with_no_residuals_skips_its_fixed_mean_and_says_it_sees_little(rng):
    y = rng.normal(size=(30, 4))
    report = check(pm.ZeroSumNormal, y - y.mean(axis=1, keepdims=True), lambda s: {"sigma": s})
    labels = {line.statistic for line in report.lines}
    assert "std" in labels and "mean" not in labels
    assert "can see little" in report.unexamined[0]


def test_the_residuals_of_counts_follow_a_plain_loop(rng):
    p = np.array([0.2, 0.3, 0.5])
    y = rng.multinomial(4000, p, 20)
    found = ppp.quantile_residuals(fit_to(y=y), model=lambda s: stats.multinomial(4000, p))["y"]
    for row, z in zip(y, found.values, strict=True):
        for j in range(2):
            law = stats.binom(row[j:].sum(), p[j] / p[j:].sum())
            assert law.cdf(row[j] - 1) <= special.ndtr(z[j]) <= law.cdf(row[j])
        assert np.isnan(z[2])
