import numpy as np
import pytest
from scipy import stats

from pymc_ppp.distributions.discrete import DISCRETE
from pymc_ppp.distributions.family import FamilyLaw

RNG = np.random.default_rng(0)
P = np.append(RNG.beta(0.5, 0.5, (3, 38)), [[1e-300, 1]] * 3, axis=1)


@pytest.mark.parametrize(
    "n", [np.full((1, 1), 7.0), RNG.integers(1, 120, (1, 40)), np.full((3, 1), 5000)]
)
@pytest.mark.parametrize(
    "shape", [(1, 40), (11, 3, 40), (30, 1, 1)], ids=["data", "edges", "common"]
)
@pytest.mark.parametrize("family", ["binomial", "negative_binomial", "poisson"])
def test_added_masses_are_scipys_distribution_function(family, shape, n):
    k = RNG.integers(-2, 60, shape) + RNG.choice([0, 0, 0.5, 900], shape)
    parameters, wanted = {
        "binomial": ((n, P, 1 - P), stats.binom(n, P)),
        "negative_binomial": ((n, P, 1 - P), stats.nbinom(n, P)),
        "poisson": ((n * P,), stats.poisson(n * P)),
    }[family]
    with np.errstate(all="ignore"):
        found = FamilyLaw(DISCRETE[family], parameters).cdf(k)
    np.testing.assert_allclose(found, wanted.cdf(k), rtol=1e-9, atol=1e-250)
