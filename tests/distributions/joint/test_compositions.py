import numpy as np
import pytest
from scipy import stats

from pymc_ppp.distributions.joint.compositions import Dirichlet, DirichletMultinomial, Multinomial

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # as the laws' callers do

WEIGHTS, COUNTS = np.array([0.5, 2, 1.5, 4]), np.array([3.0, 0, 8, 1])
# The law, its total, its joint law in SciPy, and that of one category against the rest.
LAWS = [
    (
        Multinomial,
        12,
        lambda a: stats.multinomial(12, a / 8).logpmf,
        lambda a: stats.binom(12, a / 8),
    ),
    (
        DirichletMultinomial,
        12,
        lambda a: stats.dirichlet_multinomial(a, 12).logpmf,
        lambda a: stats.betabinom(12, a, 8 - a),
    ),
    (Dirichlet, 1, lambda a: stats.dirichlet(a).logpdf, lambda a: stats.beta(a, 8 - a)),
]


@pytest.mark.parametrize("gaps", [[], [0], [3], [1, 2], [0, 1, 3]])
@pytest.mark.parametrize(("family", "total", "joint", "margin"), LAWS)
def test_against_scipy_with_the_gaps_merged(family, total, joint, margin, gaps):
    whole = COUNTS if total > 1 else (COUNTS + 1) / 16
    y = np.where(np.isin(range(4), gaps), np.nan, whole)
    law = family((4,), np.array([[total]]), WEIGHTS[None])

    def merged(values):
        return np.r_[np.delete(values, gaps), values[gaps].sum()] if gaps else values

    assert law.log_density(y[None])[0] == pytest.approx(joint(merged(WEIGHTS))(merged(whole)))
    np.testing.assert_allclose(law.tails(y[None]).above[0], margin(WEIGHTS).sf(y))
    assert (law.independent(y[None]).cells >= 0).sum() == min(4 - len(gaps), 3)


@pytest.mark.parametrize("family", [Multinomial, DirichletMultinomial, Dirichlet])
def test_values_that_do_not_add_up_are_impossible(family):
    law = family((4,), np.array([[1]]), WEIGHTS[None])
    assert law.log_density(np.ones((1, 4)))[0] == -np.inf


def test_a_share_that_rounds_to_one_keeps_its_tail():
    law = Dirichlet((2,), np.ones((1, 1)), np.array([[0.5, 0.02]]))
    above = law.tails(np.array([[1.0, 1e-30]])).above[0, 0]
    assert above == pytest.approx(stats.beta(0.02, 0.5).cdf(1e-30))


def test_a_category_that_cannot_occur():
    law = Multinomial((3,), np.array([[4]]), np.array([[1.0, 0, 0]]))
    np.testing.assert_array_equal(law.log_density(np.array([[4.0, 0, 0], [3, 1, 0]])), [0, -np.inf])
