import mpmath
import numpy as np
import pytest
from scipy import stats

from pymc_ppp.distributions.joint.angles import VonMises


@pytest.mark.parametrize("kappa", [1e-3, 1.5, 14, 40, 1e4])
def test_tails_run_from_the_point_opposite_the_mean(kappa):
    turns = np.array([0, 0.3, 0.9, 0.99]) * min(np.pi, 25 / np.sqrt(kappa))
    law = VonMises((4,), np.array([[2.5]]), np.array([[kappa]]))

    def beyond(turn):
        steps = [turn, *(turn + (mpmath.pi - turn) * 2.0**-k for k in range(14, -1, -2))]
        mass = mpmath.quad(lambda t: mpmath.exp(kappa * (mpmath.cos(t) - mpmath.cos(turn))), steps)
        height = mpmath.exp(kappa * mpmath.cos(turn)) / mpmath.besseli(0, kappa)
        return float(mass * height / (2 * mpmath.pi))

    expected = [beyond(turn) for turn in turns]
    np.testing.assert_allclose(law.tails(2.5 + turns[None] - 2 * np.pi).above[0], expected, 1e-6)
    np.testing.assert_allclose(law.tails(2.5 - turns[None]).below[0], expected, 1e-6)
    np.testing.assert_allclose(
        law.log_density(2.5 + turns[None])[0], stats.vonmises(kappa).logpdf(turns)
    )
