"""Statistics of the shape of standard Normal values, and their tabulated null laws.

All are taken from a histogram of the values. Under the null that is multinomial, so the table
costs the same however many values there are.
"""

from functools import lru_cache

import numpy as np
from numpy.polynomial import legendre
from scipy import special

from pymc_ppp.core.tails import Array, Tails
from pymc_ppp.core.ties import tie_tolerance

SAME_SHAPE = tie_tolerance(4.0**4 * 200)  # fourth powers out to 4, over a small variance squared
TABLE_SIZE = 40_000
BIN_WIDTH = 0.25
EDGES = np.arange(-4, 4 + BIN_WIDTH, BIN_WIDTH)
CENTRES = np.append(EDGES, EDGES[-1] + BIN_WIDTH) - BIN_WIDTH / 2
CHANCES = np.diff(special.ndtr(EDGES), prepend=0, append=1)
SKEW_REACH = 3.0  # values are pulled in to here, so that one outlier does not pass for skewness
SKEW, KURTOSIS, NEYMAN = range(3)


def _neyman_components() -> Array:
    """Legendre's polynomials 3 to 8 of Φ(z), made orthonormal, and blind to location and scale."""
    polynomials = legendre.legvander(2 * special.ndtr(CENTRES) - 1, 8)[:, 3:]
    columns = np.column_stack([CENTRES[:, None] ** np.arange(3), polynomials])
    root = np.sqrt(CHANCES)[:, None]
    return np.linalg.qr(root * columns)[0][:, 3:] / root


POWERS = np.column_stack(
    [
        CENTRES.clip(-SKEW_REACH, SKEW_REACH)[:, None] ** np.arange(1, 4),
        CENTRES[:, None] ** np.arange(1, 5),
        _neyman_components(),
    ]
)


def shape_of(z: Array) -> Array:
    """The skewness, the excess kurtosis and Neyman's smooth statistic of each row, as 3 rows."""
    places = z / BIN_WIDTH + len(CENTRES) / 2
    bins = np.fmax(places, 0, out=places).clip(0, len(EDGES), out=places).astype(np.intp)  # no NaN
    bins += len(CENTRES) * np.arange(len(z))[:, None]
    counts = np.bincount(bins.ravel(), minlength=len(z) * len(CENTRES))
    return _from_counts(counts.reshape(len(z), -1))


def shape_tails(which: int, value: Array, size: int) -> Tails:
    """A value's rank in the table, of which it counts as one more entry."""
    table = _table(size)[which]
    below = np.searchsorted(table, value - SAME_SHAPE)
    above = TABLE_SIZE - np.searchsorted(table, value + SAME_SHAPE)
    counts = (below, TABLE_SIZE + 1 - below - above, above)
    return Tails(*(count / (TABLE_SIZE + 1) for count in counts))


@lru_cache(maxsize=64)
def _table(size: int) -> Array:
    """Seeded by the size: like a printed table, it is the same for every user and every call."""
    counts = np.random.default_rng(size).multinomial(size, CHANCES, TABLE_SIZE)
    return np.sort(_from_counts(counts), axis=1)


def _from_counts(counts: Array) -> Array:
    size = counts[0].sum()
    c1, c2, c3, m1, m2, m3, m4, *components = POWERS.T @ counts.T / size
    skew = (c3 - c1 * (3 * c2 - 2 * c1**2)) / _variance(c1, c2) ** 1.5
    fourth = m4 - m1 * (4 * m3 - m1 * (6 * m2 - 3 * m1**2))
    neyman = size * np.square(components).sum(axis=0)
    return np.array([skew, fourth / _variance(m1, m2) ** 2 - 3, neyman])


def _variance(first: Array, second: Array) -> Array:
    return np.where(second - first**2 > 1e-12, second - first**2, np.inf)  # one bin has no shape
