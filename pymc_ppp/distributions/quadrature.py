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
DEGREE, BINS = 64, 512
NODES = chebyshev.chebpts2(DEGREE + 1)
OFF_LINE = 1e-11  # no more than rounding
TOLERANCE = 1e-4  # on a bound of the relative error; of the absolute one, past a sum of 10


class Quadrature:
    """A law of (draws, values) whose parameters move together, as a ``law`` of (draws, nodes)."""

    def __init__(self, law: FamilyLaw, shares: Array) -> None:
        """``shares`` says how far each value lies from the first node to the last."""
        shares *= BINS - 1e-6
        moments = _binned_moments(shares)
        self.law, self.weights = law, moments @ _matrices()[0]
        self._counts = moments[:, :BINS]

    @classmethod
    def of(cls, law: FamilyLaw) -> "Quadrature | None":
        """If the parameters that vary lie on one line, with positive ones on the log scale."""
        domains, parameters = law.family.domains, list(law.parameters)
        wide = [i for i, values in enumerate(parameters) if values.shape[1] >= FEWEST_VALUES]
        if (
            law.discrete
            or not law.is_valid
            or not wide
            or any(np.isinf(domains[i].high) for i in wide)
        ):
            return None
        lines = {i: (np.log if domains[i].low >= 0 else np.copy)(parameters[i]) for i in wide}
        leader = max(wide, key=lambda i: np.ptp(lines[i][0]))
        ends = np.stack([lines[leader].argmin(axis=1), lines[leader].argmax(axis=1)], axis=1)
        shares = lines[leader]
        for i in sorted(wide, key=lambda i: i != leader):
            first, last = np.take_along_axis(lines[i], ends, axis=1).T[..., None]
            lines[i] -= first
            if i == leader:
                shares /= np.where(last > first, last - first, 1)
            else:
                lines[i] -= (last - first) * shares
                unit = 1.0 if domains[i].low >= 0 else np.ptp([first, last])
                if abs(lines[i]).max() > OFF_LINE * unit:
                    return None
            nodes = first + (last - first) * (NODES + 1) / 2
            parameters[i] = np.exp(nodes) if domains[i].low >= 0 else nodes
        return cls(FamilyLaw(law.family, parameters), shares)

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
