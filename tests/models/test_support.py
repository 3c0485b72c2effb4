"""Values on the edge of a support, and outside it."""

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pymc_ppp as ppp
from tests.fits import SAMPLE, fixed_fit, replicated, tree, within_level


def exponential(scale):
    return stats.expon(scale=scale)


def exponential_fit(y, seed=0):
    scale = 1 / np.random.default_rng(seed).gamma(len(y), 1 / y.sum(), (2, 100))
    return tree(posterior={"scale": (SAMPLE, scale)}, observed_data={"y": ("obs", y)})


def pymc_model(build, y):
    with pm.Model() as model:
        build(pm.HalfNormal("scale", 50), observed=y)
    return model


# The law at scale 10, its edge, the recording step, and the same law in PyMC.
EDGES = {
    "exponential": (exponential, 0, 0.1, lambda s, **y: pm.Exponential("y", scale=s, **y)),
    "half-normal": (
        lambda scale: stats.halfnorm(scale=scale),
        0,
        0.25,
        lambda s, **y: pm.HalfNormal("y", s, **y),
    ),
    "marks": (
        lambda scale: stats.truncnorm(-85 / scale, 15 / scale, 85, scale),
        100,
        1,
        lambda s, **y: pm.TruncatedNormal("y", 85, s, lower=0, upper=100, **y),
    ),
    "minutes in hours": (
        lambda scale: stats.gamma(0.5, scale=scale),
        0,
        1 / 60,
        lambda s, **y: pm.Gamma("y", 0.5, 1 / s, **y),
    ),
}


@pytest.mark.parametrize("library", ["scipy", "pymc"])
@pytest.mark.parametrize("case", EDGES)
def test_a_value_on_the_edge_stands_for_its_recording_step(case, library):
    function, edge, step, build = EDGES[case]
    law, size = function(10.0), 400
    y = np.round(law.ppf((np.arange(size) + 0.5) / size) / step) * step
    y = np.random.default_rng(0).permutation(y)
    assert (y == edge).sum() > 1
    fit, model = fixed_fit(y, scale=10.0), function if library == "scipy" else pymc_model(build, y)
    mass = law.cdf(edge + step / 2) - law.cdf(edge - step / 2)
    each = ppp.pointwise(fit, model=model).p["y"].values
    assert_allclose(each[y == edge], mass / 2 if edge else 1 - mass / 2)
    assert_allclose(each[y != edge], law.sf(y[y != edge]))
    tie, extreme = 1 - (1 - mass) ** size, "max" if edge else "min"
    wanted = tie / 2 if edge else 1 - tie / 2
    assert_allclose(ppp.pvalue(fit, extreme, model=model).p["y"], wanted)
    options = {"estimator": "indicator", "replicates": 40, "random_seed": 0}
    assert_allclose(ppp.pvalue(fit, extreme, model=model, **options).p["y"], wanted, atol=0.02)
    assert ppp.check(fit, model=model, random_seed=0).verdict != "misfit"


@pytest.mark.parametrize("record", [lambda y: y.round(1), np.floor, lambda y: y - y.min()])
def test_recorded_data_keep_the_false_alarm_rate(record):
    samples = np.random.default_rng(1).exponential(10, (60, 200))
    tables = [ppp.pvalue(exponential_fit(record(y)), "min", model=exponential) for y in samples]
    assert within_level([table.p_corrected["y"].item() for table in tables], 0.05)


@pytest.mark.parametrize("record", [lambda y: y.round(1), lambda y: y - y.min()])
def test_stored_replicates_are_recorded_as_the_data_were(record):
    rng = np.random.default_rng(7)
    y = record(stats.expon(scale=10).ppf((np.arange(200) + 0.5) / 200))
    fit = exponential_fit(y)
    scale = fit["posterior"]["scale"].values[..., None]
    stored = replicated(y, rng.exponential(scale, (2, 100, 200)))
    wanted = ppp.pvalue(fit, "min", model=exponential).p["y"]
    assert_allclose(ppp.pvalue(stored, "min").p["y"], wanted, atol=0.06)
    y[:20] = 0
    piled = replicated(y, rng.exponential(y.mean(), (4, 1000, 200)))
    assert ppp.check(piled).verdict == "misfit"


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_an_edge_that_was_set_from_the_data(dtype):
    y = 3.3 * (1 + np.random.default_rng(2).pareto(2.0, 200))
    model = pymc_model(lambda s, observed: pm.Pareto("y", s, y.min(), observed=observed), y)
    fit = fixed_fit(y.astype(dtype), scale=2.0)
    assert ppp.pvalue(fit, "min", model=model).p_corrected["y"] > 0.5
    assert ppp.check(fit, model=model, random_seed=0).verdict != "misfit"


def test_each_value_may_have_an_edge_of_its_own():
    entry = np.arange(300) % 7
    y = entry + np.random.default_rng(3).exponential(10, 300).round()
    fit = fixed_fit(y, entry=entry, scale=10.0)
    each = ppp.pointwise(fit, model=lambda entry, scale: stats.expon(entry, scale)).p["y"].values
    assert_allclose(each[y == entry], 1 - stats.expon.cdf(0.05) / 2)


@pytest.mark.parametrize("side", [1, -1])
@pytest.mark.parametrize(("decimals", "count"), [(1, 12), (1, 60), (12, 3)])
def test_a_pile_on_the_edge_is_a_misfit(decimals, count, side):
    y = np.random.default_rng(4).exponential(10, 200).round(decimals)
    y[:count] = 0
    fit, model = exponential_fit(y), exponential
    if side < 0:
        fit["observed_data"]["y"] = 100 - fit["observed_data"]["y"]
        model = lambda scale: stats.weibull_max(1, 100, scale)  # noqa: E731
    report = ppp.check(fit, model=model, random_seed=0)
    assert report.p_corrected < 1e-3
    assert report.findings[0].startswith(
        f"values pile up at the {'lower' if side > 0 else 'upper'}"
    )
    assert f"{(y == 0).sum()} where it expects" in report.findings[0]


def test_rounding_raises_no_more_false_alarms_with_a_covariate():
    rng, x = np.random.default_rng(6), np.linspace(-1, 1, 200)
    found = []
    for y in rng.exponential(10 * np.exp(x), (20, 200)).round():
        fit = fixed_fit(y, scale=10 * np.exp(x))
        found.append(ppp.check(fit, model=exponential, covariates=x, random_seed=0).p_corrected)
    assert within_level(found, 0.05)


def test_a_lone_zero_far_from_the_rest_is_an_outlier():
    y = np.append(0, np.random.default_rng(5).gamma(50, 2, 200).round())
    result = ppp.pvalue(fixed_fit(y, a=50.0), "min", model=lambda a: stats.gamma(a, scale=2))
    assert result.p_corrected["y"] < 1e-20


def varied_fit(y):
    draws = np.linspace(2, 3, 50)[None]
    return tree(posterior={"scale": (SAMPLE, draws)}, observed_data={"y": ("obs", y)})


@pytest.mark.parametrize(
    ("model", "value"),
    [
        (lambda scale: stats.poisson(scale), 2.5),
        (lambda scale: stats.poisson(scale), -1),
        (lambda scale: stats.geom(1 / scale), 0),
        (lambda scale: stats.binom(4, 1 / scale), 5),
        (lambda scale: stats.lognorm(scale / 100), -0.01),
        (lambda scale: stats.beta(scale, 30, scale=4), 4.5),
        (lambda scale: stats.truncate(stats.Normal(mu=0, sigma=scale), lb=0.5), 0.4),
        (exponential, -999),
        (lambda s, **y: pm.Poisson("y", s, **y), -1),
        (lambda s, **y: pm.Gamma("y", s, 1, **y), -1),
    ],
)
def test_data_outside_a_fixed_support_are_refused(model, value):
    y = np.array([1, 1, value, 1])
    model = pymc_model(model, y) if model.__code__.co_varnames[0] == "s" else model
    with pytest.raises(ValueError, match=f"outside the support .* such as {value}"):
        ppp.check(varied_fit(y), model=model)


@pytest.mark.parametrize(
    "model", [lambda scale: stats.uniform(0, scale), lambda scale: stats.laplace(0, scale)]
)
def test_beyond_a_moving_support_or_an_underflow_is_a_misfit(model):
    result = ppp.pvalue(varied_fit([1, 0.5, 1e4]), "max", model=model)
    assert result.p_corrected["y"] < 1e-100


def test_a_chain_that_is_stuck_where_the_density_underflows_is_an_unreliable_fit():
    rng = np.random.default_rng(0)
    log_rate = np.array([np.full(200, -800.0), rng.normal(1, 0.05, 200)])
    with pm.Model() as model:
        rate = pm.math.exp(pm.Normal("log_rate", 0, 1000))
        pm.Poisson("y", rate, observed=rng.poisson(np.e, 100))
    report = ppp.check(tree(posterior={"log_rate": (SAMPLE, log_rate)}), model=model)
    assert report.verdict == "unreliable fit"
