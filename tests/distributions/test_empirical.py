import numpy as np
import pytest
from scipy import stats

from pymc_ppp.distributions.empirical import Empirical


@pytest.mark.parametrize(
    "law", [stats.gamma([1, 9]), stats.poisson([0.3, 20]), stats.bernoulli([0.1, 0.5])]
)
def test_the_tails_are_the_sampled_law_s(law):
    rng = np.random.default_rng(0)
    y = law.rvs((50, 2), random_state=rng).astype(float)
    below, tie, above = Empirical.of(1.0 * law.rvs((20_000, 2), random_state=rng)).tails(y)
    np.testing.assert_allclose(below, law.cdf(y - 1e-9), atol=0.015)
    np.testing.assert_allclose(above, law.sf(y), atol=0.015)
    np.testing.assert_allclose(below + tie + above, 1)


def test_scores_keep_rising_past_the_sample():
    law = Empirical.of(np.random.default_rng(0).normal(size=(2000, 200)))
    y = np.array([-1e6, -50, -5, 0, 4, 5, 50, 1e6])[:, None]
    scores = law.scores(y)
    assert (np.diff(scores, axis=0) > 0).all()
    np.testing.assert_allclose(scores[2:6].mean(axis=1), y[2:6, 0], atol=0.2)
