"""The upper tail of the Gamma law, in logs, for very large shapes.

SciPy's ``gammaincc`` underflows in the far upper tail, and at large shapes its series for the lower
tail stops early. Both far tails are integrated here instead.
"""

import numpy as np
from scipy import special

from pymc_ppp.core.tails import Array

FAR = 4  # standard deviations; SciPy's uniform expansion reaches to 4.5
NODES, WEIGHTS = np.polynomial.laguerre.laggauss(20)


def log_chernoff(m: Array, x: Array) -> Array:
    """m − x + m log(x/m), for x > 0, without cancellation near x = m."""
    log_ratio = np.where(x > m / 2, np.log1p(np.maximum((x - m) / m, -0.5)), np.log(x / m))
    return m * log_ratio - (x - m)


def log_kernel(m: Array, x: Array) -> Array:
    """The log of x times the Gamma(m) density at x > 0."""
    stirling = np.log(m / (2 * np.pi)) / 2 - 1 / (12 * m)
    at_mean = np.where(m > 1000, stirling, m * np.log(m) - m - special.gammaln(m))
    return at_mean + log_chernoff(m, x)


def log_survival(m: Array, x: Array) -> Array:
    """log Q(m, x), for x > 0."""
    m, x = np.broadcast_arrays(m, x)
    far = np.abs(x - m) > FAR * np.sqrt(x)
    above, below = far & (x > m), far & (x < m)
    result = np.empty(x.shape)
    result[~far] = np.log(special.gammaincc(m[~far], x[~far]))
    result[above] = _log_far_tail(m[above], x[above])
    result[below] = np.log1p(-np.exp(_log_far_tail(m[below], x[below])))
    return result


def _log_far_tail(m: Array, x: Array) -> Array:
    """The log of the mass on the side of x that is away from m.

    With the variable written x·exp(v), the integrand is exp(−(x − m)v) times a slowly varying
    factor, which suits Gauss–Laguerre quadrature.
    """
    v = NODES / (x - m)[:, None]
    integral = np.exp(-x[:, None] * (np.expm1(v) - v)) @ WEIGHTS / np.abs(x - m)
    return log_kernel(m, x) + np.log(integral)
