import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats

import pymc_ppp as ppp
from pymc_ppp import subuniform

units = st.floats(0, 1)


@given(st.lists(units, min_size=1), st.lists(st.floats(-1, 2), min_size=1))
def test_idf_is_the_mean_shortfall(samples, x):
    expected = np.maximum(np.subtract.outer(x, samples), 0).mean(axis=1)
    assert_allclose(subuniform.idf(samples, x), expected, rtol=1e-12, atol=1e-300)


def test_idf_keeps_the_shape_of_x():
    assert subuniform.idf([[0.2], [0.4]], 0.5) == pytest.approx(0.2)
    assert subuniform.idf([0.2], [[-np.inf], [np.inf]]).tolist() == [[0], [np.inf]]


@pytest.mark.parametrize("alpha", [0.001, 0.05, 0.5])
def test_the_worst_case_is_sub_uniform_and_reaches_the_bound(alpha):
    law = subuniform.worst_case(alpha)
    q = (np.arange(100_000) + 0.5) / 100_000
    x = np.linspace(0, 1, 201)
    assert (subuniform.idf(law.ppf(q), x) <= x**2 / 2 + 1e-10).all()
    assert law.ppf(q).mean() == pytest.approx(law.mean())
    assert law.cdf([np.nextafter(alpha, 0), alpha, 2]).tolist() == [0, 2 * alpha, 1]
    assert_allclose(law.cdf(x), (law.ppf(q) <= x[:, None]).mean(axis=1), atol=1e-5)


@pytest.mark.filterwarnings("error")
class TestCdfBound:
    @pytest.mark.parametrize("law", [stats.uniform(), stats.Uniform(a=0, b=1)])
    def test_uniform(self, law):
        t = np.array([-np.inf, -1, 0, 1e-200, 0.05, 0.4999, 0.5, 3, np.inf])
        assert_allclose(subuniform.cdf_bound(t, law), np.clip(2 * t, 0, 1), rtol=1e-8)

    def test_normal(self):
        c = np.array([-30, -2, 0, 4])
        t = 1e6 - 3 * stats.norm.pdf(c) / stats.norm.cdf(c)
        assert_allclose(subuniform.cdf_bound(t, stats.norm(1e6, 3)), stats.norm.cdf(c), rtol=1e-6)

    def test_heavy_tail(self):
        c, law = np.array([-50, -1, 2]), stats.t(1.5)
        t = -(1.5 + c**2) / 0.5 * law.pdf(c) / law.cdf(c)
        assert_allclose(subuniform.cdf_bound(t, law), law.cdf(c), rtol=1e-6)

    def test_it_gives_the_stop_loss_bound(self):
        bound = subuniform.cdf_bound(-50, -stats.make_distribution(stats.gamma)(a=20))
        assert bound == pytest.approx(ppp.fisher_bounds(100, 20)["stop_loss"].item(), rel=1e-6)

    def test_a_law_with_an_atom_and_a_gap(self):
        bound = subuniform.cdf_bound([0.09, 0.1, 0.15], subuniform.worst_case(0.1))
        assert_allclose(bound, [0, 0.2, 0.3], rtol=1e-6)

    @pytest.mark.parametrize(
        ("law", "atoms"),
        [
            (stats.binom(10, 0.3), np.arange(11)),
            (stats.poisson(90, loc=0.5), np.arange(200) + 0.5),
            (stats.dlaplace(0.8), np.arange(-60, 61)),
            (stats.rv_discrete(values=([0.25, 1.5, 4], [0.2, 0.5, 0.3]))(loc=1), [1.25, 2.5, 5]),
        ],
    )
    def test_discrete_laws_against_a_linear_programme(self, law, atoms):
        for t in law.mean() - law.std() * np.array([1.2, 0.5, 0.05]):
            limits = [(0, mass) for mass in law.pmf(atoms)]
            best = optimize.linprog(-np.ones(len(atoms)), [np.subtract(atoms, t)], 0, bounds=limits)
            assert subuniform.cdf_bound(t, law) == pytest.approx(-best.fun, rel=1e-5)


def rejections(draw, repeats, **options):
    rng = np.random.default_rng(0)
    tests = (
        subuniform.convex_order_test(draw(rng), simulations=199, random_seed=rng, **options)
        for _ in range(repeats)
    )
    return np.mean([test.pvalue <= 0.1 for test in tests])


class TestConvexOrderTest:
    @pytest.mark.parametrize("n", [1, 5, 100, 10_000])
    def test_level_on_uniform_values(self, n):
        assert 0.01 < rejections(lambda rng: rng.random(n), 300) <= 0.1

    @pytest.mark.parametrize(("n", "alpha"), [(1, 0.025), (3, 0.1), (200, 0.05)])
    def test_level_in_the_worst_case(self, n, alpha):
        assert rejections(lambda rng: subuniform.worst_case(alpha).rvs(n, rng), 300) <= 0.1

    @pytest.mark.parametrize(
        "draw",
        [
            lambda rng: rng.beta(0.6, 0.6, 300),
            lambda rng: rng.beta(1, 1.4, 300),
            lambda rng: rng.beta(1.4, 1, 300),
            lambda rng: rng.integers(0, 11, 300) / 10,
            lambda rng: np.append(rng.beta(3, 3, 1000), np.full(10, 1e-6)),
        ],
        ids=["spread", "low", "high", "indicator", "few tiny"],
    )
    def test_power(self, draw):
        assert rejections(draw, 30) >= 0.9

    def test_the_decreasing_order_allows_conservative_values_only(self):
        assert rejections(lambda rng: rng.beta(2, 1, 300), 30, order="decreasing") == 0
        assert rejections(lambda rng: rng.beta(1, 2, 300), 30, order="decreasing") == 1

    def test_a_seed_repeats(self):
        first, second = (subuniform.convex_order_test([0.1, 0.2], random_seed=1) for _ in "ab")
        assert first == second


class TestRealize:
    @pytest.mark.parametrize(
        ("values", "probabilities"),
        [
            ([0.5], [1]),
            ([0.05, 0.55], [0.1, 0.9]),
            ([0.4, 0.6], [0.5, 0.5]),
            ([0.8, 0.2, 0.5, 0.35, 0.65], [0.2, 0.2, 0.1, 0.25, 0.25]),
        ],
    )
    def test_simulating_the_model_recovers_the_law(self, values, probabilities):
        model, rng = subuniform.realize(values, probabilities), np.random.default_rng(0)
        data = model.simulate(model.prior(800, rng), rng)
        theta = model.posterior(data, 1200, rng)
        replicates = model.simulate(theta, rng)
        p = (model.discrepancy(replicates, theta) >= model.discrepancy(data, theta)).mean(axis=0)
        assert np.abs(p - model.pvalue(data)).max() < 5 * 0.5 / 1200**0.5
        nearest = np.abs(np.subtract.outer(p, values)).argmin(axis=1)
        for count, probability in zip(np.bincount(nearest), probabilities, strict=True):
            assert stats.binomtest(count, 800, probability).pvalue > 1e-4

    @given(st.lists(st.lists(st.integers(0, 9), min_size=4, max_size=4), min_size=1, max_size=9))
    def test_any_law_of_a_uniforms_conditional_mean_is_realised(self, rows):
        weights = np.array([*rows, [1, 1, 1, 1]], float)
        weights = (weights / weights.sum(axis=0) / 4)[weights.any(axis=1)]
        probabilities = weights.sum(axis=1)
        values = weights @ [0.125, 0.375, 0.625, 0.875] / probabilities
        model = subuniform.realize(values, probabilities)
        self.assert_cells_have_the_law(model)
        # At any θ the discrepancy is minus a uniform, so that its tail is minus its value.
        grid = (np.arange(4000) + 0.5) / 4000
        assert_allclose(np.sort(-model.discrepancy(grid, 0.3)), grid, atol=0.005)
        data = grid[::333]
        tails = -model.discrepancy(data, grid[:, None])
        assert_allclose(tails.mean(axis=0), model.pvalue(data), atol=1e-3)

    @pytest.mark.parametrize("law", [stats.binom(300, 0.5), stats.randint(0, 301)])
    def test_many_values_some_of_them_very_rare(self, law):
        k = np.arange(301)
        self.assert_cells_have_the_law(subuniform.realize((k + 0.5) / 301, law.pmf(k)))

    @staticmethod
    def assert_cells_have_the_law(model):
        lengths, size = np.diff(model.starts, append=1), model.values.size
        moments = np.bincount(model.cells, lengths * (model.starts + lengths / 2), size)
        assert_allclose(np.bincount(model.cells, lengths, size), model.probabilities, atol=1e-12)
        assert_allclose(moments, model.values * model.probabilities, atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: subuniform.idf([], 0.5), "empty"),
        (lambda: subuniform.idf([np.inf], 0.5), "infinite"),
        (lambda: subuniform.idf([0.5], np.nan), "NaN"),
        (lambda: subuniform.cdf_bound(0, "norm"), "SciPy distribution"),
        (lambda: subuniform.cdf_bound(0, stats.gamma), "Freeze it"),
        (lambda: subuniform.cdf_bound(0, stats.cauchy()), "finite mean"),
        (lambda: subuniform.cdf_bound(0, stats.norm([0, 1])), "one law"),
        (lambda: subuniform.cdf_bound(0, stats.multivariate_normal([0, 0])), "one law"),
        (lambda: subuniform.cdf_bound(1e8, stats.randint(0, 10**9)), "atoms"),
        (lambda: subuniform.worst_case(0.6), "at most 0.5"),
        (lambda: subuniform.worst_case(0), "above 0"),
        (lambda: subuniform.convex_order_test([0.5, 2]), "between 0 and 1"),
        (lambda: subuniform.convex_order_test([0.5], order="concave"), "Choose from"),
        (lambda: subuniform.convex_order_test([0.5], simulations=10**7), "whole number"),
        (lambda: subuniform.realize([0.4], [1]), "mean is 0.4"),
        (lambda: subuniform.realize([0.2, 0.8], [0.5, 0.5]), "more spread out"),
        (lambda: subuniform.realize([0.4, 0.6], [0.5, 0.6]), "sum to 1"),
        (lambda: subuniform.realize([0.4, 0.6], [1]), "one probability for each"),
        (lambda: subuniform.realize(np.linspace(0.4, 0.6, 20_000), [5e-5] * 20_000), "up to"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
