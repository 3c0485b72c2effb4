"""Columns that were made from another observed variable, which may share a level with this one."""

from collections.abc import Iterable

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import standardised
from pymc_ppp.design.span import group_sums
from pymc_ppp.fit.leaks import FEWEST, ROUNDED


def is_derived(x: Array, source: Array, on_rows: Array | None, groupings: Iterable[Array]) -> bool:
    """Whether x was made from the ``source`` values: by row, by group, or by looking them up.

    ``on_rows`` holds the source's value for each row of x, if the two share their rows.
    """
    if _holds_values(x, source) or (on_rows is not None and _is_monotone(x, on_rows)):
        return True
    for codes in groupings:
        count = codes.max() + 1
        if count >= FEWEST and (on_rows is not None or len(source) == count):
            theirs = source if on_rows is None else _group_means(on_rows, codes)
            ours = _group_means(x, codes)
            if _is_monotone(ours, theirs) or _is_rescaled(ours, theirs):
                return True
    return False


def _holds_values(x: Array, source: Array) -> bool:
    """Whole numbers would be found in any source of whole numbers."""
    values = np.unique(x[np.isfinite(x)])
    is_telling = len(values) >= FEWEST and (values % 1).any()
    return bool(is_telling and np.isin(values, source).all())


def _is_monotone(x: Array, source: Array) -> bool:
    """Whether x is a rising or a falling function of the source, such as its log or a threshold."""
    known = np.isfinite(x) & np.isfinite(source)
    order = np.argsort(source[known])
    steps, source_steps = np.diff(x[known][order]), np.diff(source[known][order])
    if len(steps) < FEWEST or not steps.any() or steps[source_steps == 0].any():
        return False
    return bool((steps >= 0).all() or (steps <= 0).all())


def _is_rescaled(x: Array, source: Array) -> bool:
    x, source = standardised(x), standardised(source)
    return bool(x.any()) and min(np.abs(x - source).max(), np.abs(x + source).max()) < ROUNDED


def _group_means(values: Array, codes: Array) -> Array:
    known = np.isfinite(values) & (codes >= 0)
    terms = np.array([values[known], np.ones(known.sum())])
    sums, counts = group_sums(terms, codes[known], codes.max() + 1)
    return sums / np.where(counts, counts, np.nan)
