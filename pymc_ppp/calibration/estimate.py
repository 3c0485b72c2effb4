"""The arithmetic of calibration: Pr{P(D′) ≤ P(D)}, when each P is itself an estimate.

Noise in the reference p-values biases the count, but only through those near the observed one.
So a reference chain grows, by doubling, only while its side of the observed value is in doubt.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from pymc_ppp.core.tails import Array

FIRST_DRAWS = 32
FEWEST_DOUBLINGS = 3
SETTLED_ERRORS = 2.0
NORMAL_SCORES = special.ndtri((np.arange(32) + 0.5) / 32)


class Estimate(NamedTuple):
    """Estimated probabilities and their standard errors. NaN means undefined."""

    value: Array
    error: Array


class Calibrated(NamedTuple):
    """Calibrated values, their total Monte Carlo error, and the part due to short chains."""

    value: Array
    error: Array
    bias: Array


def longest_chain(datasets: int) -> int:
    """The most draws that a reference chain takes: about 32·√datasets.

    The bias falls as 1/draws and the error as 1/√datasets, so this keeps the two in proportion.
    """
    return FIRST_DRAWS << max(FEWEST_DOUBLINGS, round(float(np.log2(datasets)) / 2))


def settle(
    extend: Callable[[int], Estimate], observed: Array, spread: Array, longest: int
) -> tuple[Estimate, int]:
    """Estimate one data set's p-values well enough to compare them with the observed ones.

    ``extend(n)`` estimates them from the chain's next ``n`` draws. ``spread / √n`` is the error
    of such an estimate on the observed data: a floor, as a short chain can understate its own.
    Returns the estimate and the number of draws taken.
    """
    n_draws, pooled = FIRST_DRAWS, extend(FIRST_DRAWS)
    while True:
        floored = Estimate(pooled.value, np.fmax(pooled.error, spread / np.sqrt(n_draws)))
        if n_draws >= longest or not in_doubt(floored, observed).any():
            return floored, n_draws
        more = extend(n_draws)
        pooled = Estimate((pooled.value + more.value) / 2, np.hypot(pooled.error, more.error) / 2)
        n_draws *= 2


def in_doubt(reference: Estimate, observed: Array) -> Array:
    """Where an estimate is too close to the observed value to say which is the smaller."""
    return np.abs(reference.value - observed) < SETTLED_ERRORS * reference.error


def calibrated(observed: Estimate, reference: Estimate) -> Calibrated:
    """(K + 1)/(N + 1), where K of the N reference p-values are at most the observed one.

    ``reference`` has the data sets along its first axis. An undefined reference value counts
    towards K, that is against significance, and widens the error.
    """
    n = len(reference.value)
    count = _count(reference.value, observed.value)
    share = (count + 1) / (n + 2)
    sampling = share * (1 - share) / n
    shifted = [_count(reference.value, observed.value + z * observed.error) for z in NORMAL_SCORES]
    threshold = np.var(shifted, axis=0) / n**2
    bias = _bias(in_doubt(reference, observed.value).mean(axis=0), np.minimum(share, 1 - share))
    unknown = np.isnan(reference.value).mean(axis=0) ** 2 / 3
    error = np.sqrt(sampling + threshold + bias**2 + unknown)
    undefined = np.isnan(observed.value)
    return Calibrated((count + 1) / (n + 1), np.where(undefined, np.nan, error), bias)


def folded(tails: Calibrated, wanted: Array) -> Calibrated:
    """One value from the tails along the first axis: the one wanted, or twice the smaller."""
    smaller = np.argmin(np.where(wanted, tails.value, np.inf), axis=0)[np.newaxis]
    count = np.sum(wanted, axis=0)
    value, error, bias = (count * np.take_along_axis(part, smaller, 0)[0] for part in tails)
    return Calibrated(np.minimum(value, 1.0), error, bias)


def _bias(doubt: Array, tail: Array) -> Array:
    """About how far noise moves the count, given the share u of data sets still in doubt.

    Noise σ moves a distribution function F by σ²F″/2. In a tail F″ ≈ F′²/F, and u ≈ 4σF′, which
    gives u²/32F. At u = 1 nothing is known of the answer, and the error is that of a uniform.
    """
    uniform = doubt / np.sqrt(12)
    return np.clip(doubt**2 / (32 * tail), doubt * uniform, uniform)


def _count(reference: Array, observed: Array) -> Array:
    return np.count_nonzero(~(reference > observed), axis=0)
