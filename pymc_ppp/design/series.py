"""Which time the values follow, and which units make series of their own."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import scipy

from pymc_ppp.core.entries import Entry
from pymc_ppp.core.tails import Array
from pymc_ppp.design.columns import time_of
from pymc_ppp.design.dates import DATE_KINDS
from pymc_ppp.design.design import Design
from pymc_ppp.design.time import Time
from pymc_ppp.engine.response import Response

FEWEST_IN_SERIES = 2  # values, on average


def series_of(response: Response, order: Any, design: Design, by: str | None) -> Time | None:
    """Row order is not time, as files are often sorted by the response. A date coordinate is."""
    if order is None and (order := _date_coordinate(response)) is None:
        return None
    time = _time(response, order)
    if by is not None:
        units: Array | None = design.groupings[by].codes
    else:
        units = _units(response, time, design) if _repeats(time) else None
    if units is None:
        return time
    return replace(time, units=_shuffled(units, time, response.variable.values))


def _shuffled(units: Array, time: Time, y: Array) -> Array:
    """The checks of time lay the units' series end to end, and their labels must not set the order.

    So the units are ranked by their responses, and then shuffled, which leaves no trace of those.
    """
    keys = np.sqrt(scipy.stats.rankdata(y) + 1) * np.log(time.codes + 3)  # sums of these seldom tie
    totals = np.bincount(units + 1, keys)[1:].round(8)
    codes = np.full(len(totals) + 1, -1)
    codes[np.argsort(totals)] = np.random.default_rng(0).permutation(len(totals))
    return codes[units]


def unseen_in_time(response: Response, order: Any, design: Design) -> Iterator[Entry]:
    """The ledger's entries for what the checks of time cannot see."""
    name, time = response.name, design.time
    if order is None and len(dated := _date_coordinates(response)) > 1:
        used = _date_coordinate(response)
        reason = f"as {used} was taken for the time" if used else "as the dates disagree"
        yield from (Entry(name, own, reason, "time by {}") for own in dated if own != used)
    if time is None:
        return
    if untimed := np.count_nonzero(time.codes < 0):
        yield Entry(name, name, "as it is missing", f"time in {untimed:,} of the values of {{}}")
    cure = "(pass the units first in by=)"
    if _repeats(time):
        among = "at one time" if time.units is None else "of one group at one time"
        reason = f"as the values {among} were pooled {cure}"
        yield Entry(name, name, reason, "dependence in time within any units of {}")
    elif time.units is None:
        reason = f"as no time repeats, so the values were taken as one series {cure}"
        for grouping in _interleaved(time, design):
            yield Entry(name, grouping, reason, "dependence in time within each {}")


def _time(response: Response, order: Any) -> Time:
    return time_of(response.variable.column(order, "order", response.fit.constants)[1])


def _date_coordinates(response: Response) -> list[str]:
    return sorted(
        str(name)
        for name, coord in response.variable.data.coords.items()
        if coord.ndim == 1 and pd.api.types.infer_dtype(coord.values) in DATE_KINDS
    )


def _date_coordinate(response: Response) -> str | None:
    """The only one, or the only one that labels a dimension; or any, if they all sort alike."""
    dated = _date_coordinates(response)
    dated = [name for name in dated if name in response.variable.data.dims] or dated
    orders = (_time(response, name).codes for name in dated)
    if len(dated) > 1 and len({codes.tobytes() for codes in orders}) > 1:
        return None
    return next(iter(dated), None)


def _repeats(time: Time) -> bool:
    """Whether some unit has several values at one time."""
    return len(time.steps[1]) < int(np.count_nonzero(time.codes >= 0))


def _units(response: Response, time: Time, design: Design) -> Array | None:
    """A panel's units: the coarsest grouping in which no time repeats."""
    timed = np.count_nonzero(time.codes >= 0)
    for codes in sorted(_groupings(response, design), key=np.max):
        if timed >= FEWEST_IN_SERIES * (codes.max() + 1) and not _repeats(
            replace(time, units=codes)
        ):
            return codes
    return None


def _groupings(response: Response, design: Design) -> Iterator[Array]:
    """The design's own; the data's dimensions, less any one; and the coordinates of labels."""
    variable, data = response.variable, response.variable.data
    yield from (grouping.codes for grouping in design.groupings.values())
    along = np.array(np.unravel_index(variable.present, data.shape))
    for axis in range(data.ndim) if data.ndim > 1 else ():
        shape = np.delete(data.shape, axis)
        yield np.ravel_multi_index(tuple(np.delete(along, axis, 0)), tuple(shape))
    for name, coord in data.coords.items():
        if coord.ndim and coord.dtype.kind in "iuOUST":
            yield pd.factorize(variable.column(name, "order", response.fit.constants)[1])[0]


def _interleaved(time: Time, design: Design) -> list[str]:
    """The groupings in which most values are followed in time by another group's."""
    order = np.argsort(time.codes)
    changes = {name: np.diff(codes[order]) != 0 for name, (codes, _) in design.groupings.items()}
    return [name for name, changed in changes.items() if 2 * changed.sum() > len(changed)]
