"""Given the parameters, each check's p-value is uniform, or at least valid. A row is a data set."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats as st
import xarray as xr
from numpy.testing import assert_allclose

from pymc_ppp.checks.registry import shares_of
from pymc_ppp.checks.shape_table import shape_of, shape_tails
from pymc_ppp.design.design import Design
from pymc_ppp.design.time import Time
from pymc_ppp.distributions.discrete import DISCRETE
from pymc_ppp.distributions.family import FamilyLaw
from pymc_ppp.fit.values import variable_of
from pymc_ppp.models.protocol import Grouping
from pymc_ppp.residuals.residuals import LawResiduals, Residuals
from pymc_ppp.residuals.source import Source

SIZE = 96
EXACT = """
    residual_mean residual_dispersion trend curvature interaction spread serial group_means
    group_spreads group_slopes residual_skew residual_kurtosis residual_shape
""".split()  # noqa: SIM905


def rich_design(rng):
    """Ties, gaps, missing entries, repeated times and places, and a panel."""
    x, w, v = rng.normal(size=SIZE), rng.integers(6, size=SIZE) * 1.0, rng.exponential(size=SIZE)
    v[:3] = np.nan
    groupings = {
        "own": Grouping(np.arange(SIZE) % 8, np.arange(8)),
        "new": Grouping(rng.integers(-1, 3, size=SIZE), np.arange(3)),
    }
    days = pd.date_range("2019-01-01", periods=800)[rng.integers(800, size=SIZE)]
    time = Time.of(days.where(np.arange(SIZE) != 5).to_numpy(), units=np.arange(SIZE) % 2)
    places = rng.integers(12, size=(2, SIZE)) * 1.0
    modelled = frozenset({"x", "w", "own"})
    return Design(SIZE, {"x": x, "w": w, "v": v}, groupings, modelled, time=time, space=places)


def source_of(design, **traits):
    observed = variable_of(xr.DataArray(np.zeros(design.size), name="y"), {})
    return Source(observed, design, None, fitted=True, **traits)


def battery_of(source):
    return [check for check, share in shares_of(source).items() if share]


def too_many(hits, sets, level):
    return st.binom.sf(hits - 1, sets, level) < 1e-5


def test_every_check_of_real_values_is_valid_and_the_exact_ones_are_uniform():
    rng, sets = np.random.default_rng(0), 6000
    design = rich_design(rng)
    location = design.covariates["x"] + 0.3 * rng.normal(size=(sets, SIZE))
    residuals = Residuals(rng.standard_normal((sets, SIZE)), rng, location)
    checks = battery_of(source_of(design))
    assert len({check.name for check in checks}) >= 21
    for check in checks:
        below, tie, above = check.score(residuals).tails()
        for level in (0.002, 0.01, 0.05, 0.25):
            for side in (above,) if check.upper == 1 else (above, below):
                assert not too_many(np.sum(side + tie <= level), sets, level), (check.label, level)
        assert np.mean(above + tie <= 0.05) > 0.005, check.label  # no bound is ten times too wide
        if check.name in EXACT:
            assert st.kstest(above + tie / 2, "uniform").pvalue > 1e-5, check.label


@pytest.mark.parametrize(
    ("family", "parameters"),
    [
        ("poisson", lambda x: [np.exp(1 + x)]),
        ("poisson", lambda x: [np.exp(x - 2)]),
        ("negative_binomial", lambda x: [2 + 0 * x, 0.02 + 0 * x, 0.98 + 0 * x]),
        ("bernoulli", lambda x: [st.logistic.cdf(x), st.logistic.sf(x)]),
    ],
)
def test_every_check_of_whole_numbers_is_valid(family, parameters):
    rng, sets = np.random.default_rng(0), 1500
    x, w = rng.normal(size=(2, 30))
    design = Design(30, {"x": x, "w": w}, modelled=frozenset("xw"))
    law = FamilyLaw(DISCRETE[family], parameters(np.tile(x, (sets, 1))))
    binary = family == "bernoulli"
    residuals = LawResiduals(law, law.draw(rng, (sets, 30)), rng, support_size=2 * binary or None)
    traits = {"zeros": not binary, "free_zeros": family == "negative_binomial"}
    source = source_of(design, kind=DISCRETE[family].kind, binned=True, **traits)
    checks = battery_of(source)
    assert any(check.summed for check in checks)
    for check in checks:
        with np.errstate(all="ignore"):
            below, tie, above = check.score(residuals).tails()
        for side in (above,) if check.upper == 1 else (above, below):
            for level in (0.01, 0.05, 0.25):
                if check.summed:  # sub-uniform: E(c − u)₊ ≤ c²/2
                    short = np.maximum(level - side - tie / 2, 0)
                    error = np.sqrt(level**3 / 3 / sets)
                    assert short.mean() < level**2 / 2 + 4.5 * error, (check.label, level)
                else:
                    assert not too_many(np.sum(side + tie <= level), sets, level), check.label


def test_patterns_match_least_squares():
    rng = np.random.default_rng(1)
    design, z = rich_design(rng), rng.standard_normal(SIZE)
    x, w = design.covariates["x"], design.covariates["w"]
    own, new = (design.groupings[name].codes[:, None] == np.arange(8) for name in ("own", "new"))
    weekday = design.time.dates.day_of_week.to_numpy()[design.time.codes][:, None] == np.arange(7)
    weekday = np.where(design.time.codes[:, None] < 0, 1 / 7, weekday)
    fitted, plain = np.column_stack([x, w, own]), np.column_stack([x, w, np.ones(SIZE)])

    def f_test(known, added):
        models = known, np.column_stack([known, added])
        rest = [np.sum((z - X @ np.linalg.lstsq(X, z)[0]) ** 2) for X in models]
        small, large = map(np.linalg.matrix_rank, models)
        ratio = (rest[0] - rest[1]) / (large - small) / (rest[1] / (SIZE - large))
        return st.f(large - small, SIZE - large).sf(ratio)

    expected = {
        "curvature[x]": f_test(fitted, x**2),
        "interaction[x:w]": f_test(fitted, x * w),
        "group_slopes[x|own]": f_test(fitted, own * x[:, None]),
        "group_means[new]": f_test(plain, new),
        "season[weekday]": f_test(fitted, weekday),
    }
    checks = {check.label: check for check in battery_of(source_of(design))}
    for label, p in expected.items():
        below, _, above = checks[label].score(Residuals(z[None], rng)).tails()
        assert_allclose(above if checks[label].upper == 1 else 2 * min(below, above), p, 1e-6)


def test_the_shape_table_agrees_with_a_plain_simulation():
    z = np.random.default_rng(0).normal(size=(4000, 300))
    rounded = np.clip(np.floor(4 * z) + 0.5, -16.5, 16.5) / 4
    expected = [st.skew(rounded.clip(-3, 3), axis=1), st.kurtosis(rounded, axis=1)]
    assert_allclose(shape_of(z)[:2], expected, atol=1e-10)
    assert st.kstest(shape_of(z)[2], st.chi2(6).cdf).statistic < 0.04
    for which, values in enumerate(expected):
        ranks = st.rankdata(values) / 4000
        assert_allclose(shape_tails(which, values, 300).below, ranks, atol=0.03)
