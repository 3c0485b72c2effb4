"""The classical tests that the checks are made of. Arrays are (draws, values)."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy import special

from pymc_ppp.checks.check import Pivot
from pymc_ppp.core.sums import blurred_tails
from pymc_ppp.core.tails import TINY, Array, Tails
from pymc_ppp.design.patterns import Pattern
from pymc_ppp.design.span import Span
from pymc_ppp.residuals.bins import Bins
from pymc_ppp.statistics.exact import chi_square_tails

MOST_WEIGHTED = 8  # columns that a weighted contrast is cleared of, at each draw
NARROWEST = 0.1  # sd; a scale that is fixed up to ten times too wide costs no power
RARE = 1e-5  # a chance that a right model all but never meets


def error_squares(
    total: Array, squares: Array, freedom: Array | int, *, fitted: bool = False
) -> Array:
    """The sum of squares that a pattern leaves, to estimate a variance that should be 1.

    Residuals that hardly vary would make any pattern significant, so it has a floor, which can
    only raise p-values. The floor falls to nothing as the pattern's own ``squares`` reach half of
    what all the residuals should have, since a gross fault widens a free scale and leaves little.

    A pattern that is ``fitted`` by the model holds the draw's error, whose variance is 1 however
    narrow the data are. Its floor is what a right model all but never falls below.
    """
    floor = 2 * NARROWEST**2 * (freedom / 2 - squares)
    if fitted:
        floor = np.maximum(floor, special.chdtri(freedom, 1 - RARE) - squares)
    return np.maximum(total - squares, np.maximum(floor, TINY))


def t_test(contrast: Array, removed: Array, freedom: int, *, fitted: bool = False) -> Pivot:
    """Of a unit or empty contrast, where both lie in a subspace of dimension ``freedom``."""
    along = np.vecdot(contrast, removed)
    rest = error_squares(np.vecdot(removed, removed), along**2, freedom, fitted=fitted)
    value = along * np.sqrt((freedom - 1) / rest)

    def tails() -> Tails:
        empty = np.broadcast_to(~contrast.any(axis=1), value.shape)
        far = special.stdtr(freedom - 1, -np.abs(value))
        below, above = np.where(value > 0, [1 - far, far], [far, 1 - far]) * ~empty
        return Tails(below, empty.astype(float), above)

    return Pivot(value, tails)


def f_tails(squares: Array, ranks: Array, removed: Array, freedom: int) -> Array:
    """The upper tail of the F ratio of each of the (draws, subspaces) sums of squares."""
    rest = error_squares(np.vecdot(removed, removed)[:, None], squares, freedom)
    share = np.where(squares > 0, rest / (rest + squares), 1 + 0 * squares)
    return np.where(ranks > 0, special.betainc((freedom - ranks) / 2, ranks / 2, share), 1)


def pattern_tails(pattern: Pattern, removed: Array) -> Array:
    return f_tails(pattern.squares(removed), pattern.ranks, removed, pattern.span.freedom)


def pattern_test(pattern: Pattern, removed: Array) -> Pivot:
    return least(pattern_tails(pattern, removed)) if len(pattern.ranks) else no_test(removed)


def variance_analysis(pattern: Pattern, removed: Array, *, fitted: bool = False) -> Pivot:
    """The F ratio; or χ², if too little is left to estimate the variance, which should be 1."""
    if not len(pattern.ranks):
        return no_test(removed)
    squares, rank = pattern.squares(removed)[:, 0], int(pattern.ranks[0])
    freedom = pattern.span.freedom - rank
    if freedom <= rank:
        return Pivot(squares / rank, partial(chi_square_tails, rank, squares))
    total = np.vecdot(removed, removed)
    value = squares / rank * freedom / error_squares(total, squares, freedom + rank, fitted=fitted)
    sides = (special.fdtr, special.fdtrc)
    return Pivot(value, lambda: Tails.continuous(*(side(rank, freedom, value) for side in sides)))


def least(tails: Array, weights: Sequence[float] | None = None) -> Pivot:
    """Bonferroni's bound for (draws, tests) p-values. The statistic is the best one's z-score."""
    shares = np.ones(tails.shape[1]) if weights is None else np.asarray(weights)
    best = (tails * (shares.max() / shares)).min(axis=1)
    above = np.minimum(best * shares.sum() / shares.max(), 1)
    return Pivot(
        -special.ndtri(best.clip(TINY, 1 - 1e-16)), lambda: Tails.continuous(1 - above, above)
    )


def no_test(z: Array) -> Pivot:
    """Of a pattern that the model fits by construction."""
    zero = 0 * z[:, 0]
    return Pivot(zero, lambda: Tails(zero, zero + 1, zero))


def sum_test(scores: Array, bins: Bins) -> Pivot:
    """The observed bins' scores, summed and standardised."""
    sd = np.sqrt(np.einsum("bdv,bdv,bdv->d", bins.masses, scores, scores))
    scores /= np.where(sd > 1e-8, sd, np.inf)[:, None]
    total = np.einsum("bdv,bdv->d", bins.observed, scores)
    return Pivot(total, partial(blurred_tails, scores, bins.masses, total))


def contrast_of(pattern: Array, span: Span, *known: Array, weights: Array | None = None) -> Array:
    """The (weighted) pattern, of unit length, less what the span and the known patterns explain.

    Under weights it is cleared of only part of the span, so it suits exact sums and no t test.
    """
    if weights is None:
        raw = [*known, pattern]
        columns = [span.removed(column) for column in raw]
    else:
        rows = [*span.basis[:MOST_WEIGHTED, None], *known, span.removed(pattern)]
        raw = [weights * column for column in (*rows[:-1], pattern)]
        columns = [weights * span.within_groups(column, weights**2) for column in rows]
    basis: list[Array] = []
    for before, column in zip(raw, columns, strict=True):
        for unit in basis:
            column = column - unit * np.vecdot(unit, column)[:, None]
        length = np.vecdot(column, column)
        left = length > 1e-12 * np.vecdot(before, before)  # else it is all rounding
        basis.append(column / np.sqrt(np.where(left, length, np.inf))[:, None])
    return basis[-1]


def best_part(pattern: Pattern, removed: Array) -> tuple[Array, int]:
    """The first draw's projection on the subspace that would predict best, and its dimension."""
    variance = removed[0] @ removed[0] / pattern.span.freedom
    which = int(np.argmax(pattern.squares(removed[:1])[0] / variance - 2 * pattern.ranks))
    return pattern.part(removed[0], which), int(pattern.ranks[which])
