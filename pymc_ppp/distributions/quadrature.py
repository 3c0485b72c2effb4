"""Sums over many values of one parameter, from a few dozen evaluations of the term.

A smooth term is close to its polynomial through Chebyshev's nodes, and the sum of that polynomial
is a weighted sum over the nodes. The weights come from the values' moments within narrow bins.
"""

from functools import cache

import numpy as np
from numpy.polynomial import chebyshev

from pymc_ppp.core.tails import Array
from pymc_ppp.distributions.family import FamilyLaw

FEWEST_VALUES = 1000  # below this, evaluating every term is as fast
DEGREE, BINS = 48, 512
NODES = chebyshev.chebpts2(DEGREE + 1)
TOLERANCE = 1e-4  # on a bound of the relative error; of the absolute one, past a sum of 10


class Quadrature:
    """A law of (draws, values) with one varying parameter, as a ``law`` of (draws, nodes)."""

    def __init__(self, whole: FamilyLaw, varying: int) -> None:
        values, positive = whole.parameters[varying], whole.family.domains[varying].low >= 0
        x = np.log(values) if positive else values.copy()
        low, high = x.min(axis=1, keepdims=True), x.max(axis=1, keepdims=True)
        nodes = low + (high - low) * (NODES + 1) / 2
        parameters = list(whole.parameters)
        parameters[varying] = np.exp(nodes) if positive else nodes
        self.law = FamilyLaw(whole.family, parameters)
        x -= low
        x *= (BINS - 1e-6) / np.where(high > low, high - low, 1)
        moments = _binned_moments(x)
        self._counts, self.weights = moments[:, :BINS], moments @ _matrices()[0]

    @classmethod
    def of(cls, law: FamilyLaw) -> "Quadrature | None":
        varying = [i for i, values in enumerate(law.parameters) if values.shape[1] > 1]
        if law.discrete or not law.is_valid or len(varying) != 1:
            return None
        values = law.parameters[varying[0]]
        bounded = law.family.domains[varying[0]].high < np.inf
        return cls(law, varying[0]) if bounded and values.shape[1] >= FEWEST_VALUES else None

    def total(self, terms: Array) -> Array:
        """The sum of terms of one sign, as (draws, 1); NaN where it is not within the tolerance."""
        _, last_coefficients, remainder = _matrices()
        total = np.vecdot(self.weights, terms)
        error = self._counts[0].sum() * abs(terms @ last_coefficients).sum(axis=1)
        error += np.vecdot(self._counts, abs(terms @ remainder))
        return np.where(error <= TOLERANCE * np.minimum(abs(total), 10), total, np.nan)[:, None]


def _binned_moments(x: Array) -> Array:
    """For each row of values in [0, BINS): each bin's count, then its sums of d, then of d²."""
    moments = np.empty((len(x), 3, BINS))
    for row, sums in zip(x, moments, strict=True):  # a row at a time stays in the cache
        bins = row.astype(np.intp)
        row -= bins
        sums[0], sums[1] = np.bincount(bins, None, BINS), np.bincount(bins, row, BINS)
        sums[2] = np.bincount(bins, np.square(row, out=row), BINS)
    return moments.reshape(len(x), -1)


@cache
def _matrices() -> tuple[Array, Array, Array]:
    """From bins' moments to weights; from terms to their last coefficients, and to bins' errors."""
    coefficients = np.linalg.inv(chebyshev.chebvander(NODES, DEGREE))
    width = 2 / (BINS - 1e-6)
    centres = width * (np.arange(BINS) + 0.5) - 1
    value, slope, curve, third = (
        chebyshev.chebval(centres, chebyshev.chebder(coefficients, order, width)).T
        for order in range(4)
    )
    # Taylor's series about a bin's centre, in powers of the distance d from its start.
    weights = np.vstack([value - slope / 2 + curve / 8, slope - curve / 2, curve / 2])
    return weights, coefficients[-3:].T, third.T / 48
