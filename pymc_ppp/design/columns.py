"""What a user's column means: times, numbers or labels, whatever its type."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from pymc_ppp.core.tails import Array
from pymc_ppp.design.dates import DATE_KINDS, dates_of
from pymc_ppp.design.time import Time, distances
from pymc_ppp.fit.align import Column
from pymc_ppp.fit.strata import factorised

TEXT_KINDS = ("string", "bytes")
EXACT_IN_FLOAT = 2**53  # larger whole numbers lose their last digits
FEWEST_IN_GROUP = 2  # on average; smaller groups show no pattern


@dataclass(frozen=True, order=True)
class Step:
    """A category that sorts by its place, so that it keeps its order in any array."""

    place: int
    label: object = field(compare=False)

    def __str__(self) -> str:
        return str(self.label)


def time_of(column: Column) -> Time:
    """The times of ``order=``. Text is never sorted by the alphabet."""
    codes, labels = factorised(column, "order=")
    if isinstance(column, pd.Categorical) and _has_own_order(column):
        return _in_own_order(column)
    if labels.inferred_type in TEXT_KINDS:
        if (dates := dates_of(labels, "order=")) is None:
            raise ValueError(
                f"order= holds text that is not all dates, such as {labels[0]!r}. Give numbers, "
                "dates from pd.to_datetime, or pd.Categorical(..., categories=..., ordered=True)."
            )
        labels = dates
    return _time(codes, labels, "order=")


def _has_own_order(column: pd.Categorical) -> bool:
    """Text whose categories are merely alphabetical, as pandas and Bambi make them, has none."""
    categories = column.categories
    if column.ordered:
        return True
    if categories.inferred_type not in TEXT_KINDS or categories.is_monotonic_increasing:
        return False
    return _dates_if_clear(categories) is None


def _in_own_order(column: pd.Categorical) -> Time:
    """Categories that are rising dates or numbers keep their spacing; others are even steps."""
    column = column.remove_unused_categories()
    codes, labels = factorised(column, "order=")
    is_text = labels.inferred_type in TEXT_KINDS
    values = _dates_if_clear(labels) if is_text else labels
    places = column.codes.astype(np.intp)
    if values is not None:
        time = _time(codes, values, "order=")
        if np.array_equal(time.codes, places):
            return time
    return Time(places, pd.Index([Step(*pair) for pair in enumerate(column.categories)]))


def _dates_if_clear(text: pd.Index) -> pd.Index | None:
    try:
        return dates_of(text, "order=")
    except ValueError:  # ambiguous, and the categories' own order needs no reading
        return None


def _time(codes: Array, labels: pd.Index, what: str) -> Time:
    """From each value's label, where the labels may be in any order and may repeat."""
    if labels.inferred_type in ("mixed-integer", "complex"):
        raise ValueError(f"{what} holds values that have no order. Give numbers or dates.")
    try:
        time = Time.of(labels)
    except TypeError as error:
        raise ValueError(
            f"{what} holds values that cannot be compared ({error}). Give them all one type."
        ) from error
    return replace(time, codes=np.where(codes < 0, -1, time.codes[codes]))


def numbers_of(column: Column, what: str) -> Array | None:
    """As floats, with times in days from the first; or None, if the column holds labels."""
    if column.dtype.kind in "bf":
        return column.astype(float)
    if column.dtype.kind == "c":
        raise ValueError(f"{what} holds complex numbers. Give their two parts as two columns.")
    if pd.isna(column).all():
        return np.full(len(column), np.nan)
    codes, labels = factorised(column, what)
    if labels.inferred_type in TEXT_KINDS and _as_numbers(labels) is None:  # "2020" may be a code
        dates = dates_of(labels, what)
        labels = labels if dates is None else dates
    if labels.inferred_type in DATE_KINDS or labels.dtype.kind == "m":
        return _time(codes, labels, what).column
    return _floats(codes, labels) if labels.dtype.kind in "biuf" else None


def covariate_of(column: Column, what: str) -> Array | None:
    """As ``numbers_of``. Categories and text are groups, unless those would be single rows."""
    numbers = numbers_of(column, what)
    is_categorical = isinstance(column, pd.Categorical)
    if numbers is not None and not is_categorical:
        return numbers
    codes, labels = factorised(column, what)
    if numbers is not None and not _are_codes(column, labels):
        return numbers
    if FEWEST_IN_GROUP * len(labels) <= len(column):
        return None
    if isinstance(column, pd.Categorical) and column.ordered:
        return time_of(column).column
    if labels.inferred_type in TEXT_KINDS and (spelt := _as_numbers(labels)) is not None:
        return _floats(codes, spelt)
    return numbers


def _are_codes(column: pd.Categorical, labels: pd.Index) -> bool:
    """Bambi makes a Categorical of every column of objects, such as dates and Decimals."""
    return labels.dtype.kind in "biuf" and column.categories.inferred_type != "decimal"


def _as_numbers(text: pd.Index) -> pd.Index | None:
    numbers = pd.to_numeric(text, errors="coerce")
    return None if numbers.isna().any() else numbers


def _floats(codes: Array, labels: pd.Index) -> Array:
    """Whole numbers that are too large for a float are measured from the least."""
    values = labels.to_numpy(float)
    if labels.dtype.kind in "iu" and np.abs(values).max() > EXACT_IN_FLOAT:
        values = distances(labels.to_numpy())
    return np.where(codes < 0, np.nan, values[codes])
