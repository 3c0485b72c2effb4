"""Masses and distribution functions of counts, where the textbook formula is slow or inexact.

A probability ``p`` comes with its complement ``q``, which is more accurate than 1 − p.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from pymc_ppp.core.tails import Array
from pymc_ppp.distributions.family import patched

NEAR_ONE = 1 - 1e-5
STIRLING_FROM = 1e6  # differences of log-gamma values lose their digits from here on
# Up to these counts, adding the masses is faster than a special function or a quadrature.
POISSON_TERMS, BINOMIAL_TERMS, NEGATIVE_BINOMIAL_TERMS, BETA_BINOMIAL_TERMS = 24, 48, 64, 4000
TABLE_ROWS, TABLE_VALUES = 300, 2**21
STEP = 1 / 16
GRID = np.arange(-64, 65) * STEP


def beta_cdf(a: Array, b: Array, p: Array, q: Array) -> Array:
    """The distribution function of a Beta(a, b) at p."""
    return patched(special.betainc(a, b, p), p > NEAR_ONE, special.betaincc, b, a, q)


def times_log(k: Array, p: Array, q: Array) -> Array:
    """k·log p, which is 0 when k is."""
    log = patched(np.log(p), p > NEAR_ONE, lambda q: np.log1p(-q), q)
    return k * log if np.isfinite(log).all() else np.where(k == 0, 0.0, k * log)


def log_rising(a: Array, k: Array) -> Array:
    """log Γ(a + k) − log Γ(a)."""

    def stirling(a: Array, k: Array) -> Array:
        return (a - 0.5) * np.log1p(k / a) + k * (np.log(a + k) - 1) - k / (12 * a * (a + k))

    return patched(special.gammaln(a + k) - special.gammaln(a), a > STIRLING_FROM, stirling, a, k)


def log_choose(n: Array, k: Array) -> Array:
    fewer = np.minimum(k, n - k)
    return log_rising(n - fewer + 1, fewer) - special.gammaln(fewer + 1)


def poisson_log_mass(k: Array, mu: Array) -> Array:
    def stirling(k: Array, mu: Array) -> Array:
        return k * np.log1p((mu - k) / k) - (mu - k) - np.log(2 * np.pi * k) / 2 - 1 / (12 * k)

    values = k * np.log(mu) if mu.all() else special.xlogy(k, mu)
    return patched(values - mu - special.gammaln(k + 1), k > STIRLING_FROM, stirling, k, mu)


def poisson_cdf(k: Array, mu: Array) -> Array:
    values = _added(k, POISSON_TERMS, np.exp(-mu), lambda j: mu)
    return patched(values, np.isnan(values), special.pdtr, k, mu)


def negative_binomial_cdf(k: Array, n: Array, p: Array, q: Array) -> Array:
    first = np.exp(times_log(n, p, q))
    values = _added(k, NEGATIVE_BINOMIAL_TERMS, first, lambda j: q * (n + (j - 1)))
    return patched(values, np.isnan(values), beta_cdf, n, k + 1, p, q)


def binomial_cdf(k: Array, n: Array, p: Array, q: Array) -> Array:
    odds = p / q
    values = _added(k, BINOMIAL_TERMS, np.exp(times_log(n, q, p)), lambda j: odds * (n - (j - 1)))
    return patched(values, np.isnan(values), beta_cdf, n - k, k + 1, q, p)


def _added(k: Array, most: int, first: Array, ratio: Callable[[int], Array]) -> Array:
    """The masses of 0, …, k, where each is ratio(j)/j times the one before.

    NaN marks what is left for a special function: a large count, or a first mass that underflows.
    """
    shape = np.broadcast_shapes(k.shape, first.shape)
    shared = math.prod(shape) // max(first.size, 1)  # how many counts each law is asked about
    tabled = min(most * shared, TABLE_ROWS, TABLE_VALUES // max(first.size, 1)) if shared > 1 else 0
    few = k <= max(most, tabled)
    if not few.size or few.mean() < 0.5:
        return np.full(shape, np.nan)
    k = np.where(few, k, 0)
    top = int(k.max(initial=0))
    total = (
        _looked_up(k, top, first, ratio) if top < tabled else first * _horner(k, top, shape, ratio)
    )
    return np.where(few & (first > 1e-290), np.minimum(total, 1), np.nan)


def _horner(k: Array, top: int, shape: tuple[int, ...], ratio: Callable[[int], Array]) -> Array:
    total = np.ones(shape)
    for j in range(top, 0, -1):
        total *= ratio(j)
        total *= (k >= j) / j
        total += 1
    return total


def _looked_up(k: Array, top: int, first: Array, ratio: Callable[[int], Array]) -> Array:
    """From one table of each law's running sums."""
    table, mass = np.empty((top + 1, *first.shape)), first
    table[0] = first
    for j in range(1, top + 1):
        mass = mass * ratio(j) / j
        table[j] = table[j - 1] + mass
    cells = np.arange(first.size).reshape(first.shape)
    return table.take(k.clip(min=0).astype(np.intp) * first.size + cells)


def beta_binomial_log_mass(k: Array, n: Array, a: Array, b: Array) -> Array:
    return log_choose(n, k) + log_rising(a, k) + log_rising(b, n - k) - log_rising(a + b, n)


def beta_binomial_cdf(k: Array, n: Array, a: Array, b: Array) -> Array:
    """The masses of 0, …, k, each from the one before; for a large k, by quadrature."""
    few, many = k <= BETA_BINOMIAL_TERMS, (k > BETA_BINOMIAL_TERMS) & (k < n)
    log_mass = log_rising(b, n) - log_rising(a + b, n)
    total = np.where(np.isnan(k), np.nan, np.exp(log_mass))
    for j in range(int(np.where(few & (k < n), k, 0).max(initial=0))):
        log_mass = log_mass + np.log((n - j) / (j + 1) * (a + j) / (n - j - 1 + b))
        np.add(total, np.exp(log_mass), out=total, where=j < k)
    return np.minimum(patched(total, many, _beta_below_beta, a, b, k + 1, n - k), 1)


def _beta_below_beta(a: Array, b: Array, c: Array, d: Array) -> Array:
    """Pr(W < X), for independent W ~ Beta(a, b) and X ~ Beta(c, d).

    The cdf of the wider is averaged over the narrower, on the logit scale, by the trapezoid rule
    on a grid that is dense where their product peaks.
    """
    swap = 1 / a + 1 / b < 1 / c + 1 / d
    a, b, c, d = np.where(swap, [d, c, b, a], [a, b, c, d])  # the same as 1 − X < 1 − W
    mode = np.log(c / d)
    peak = np.maximum(mode, np.log((a + c) / (b + d)))
    width = 2 / np.sqrt((c + d) * special.expit(peak) * special.expit(-peak))
    scale = np.log(c * d / (c + d) / (2 * np.pi)) / 2 - _stirling_error(c) - _stirling_error(d)
    scale += _stirling_error(c + d)
    rarer, sign = np.minimum(c, d), np.where(c < d, 1, -1)  # measured from the nearer end
    total = np.zeros(len(a))
    for u in GRID:
        t = peak + width * np.sinh(u)
        gap = sign * (t - mode)
        log_density = scale + rarer * gap - (c + d) * np.log1p(rarer / (c + d) * np.expm1(gap))
        total += np.exp(log_density) * np.cosh(u) * beta_cdf(a, b, *special.expit([t, -t]))
    return total * width * STEP


def _stirling_error(x: Array) -> Array:
    exact = special.gammaln(x) - (x - 0.5) * np.log(x) + x - np.log(2 * np.pi) / 2
    return np.where(x > 1e3, 1 / (12 * x), exact)
