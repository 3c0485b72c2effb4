"""The orders in which a unit's rows may have come about."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import Design, divide_alike
from pymc_ppp.design.feedback.leads import Timeline
from pymc_ppp.design.feedback.panel import Panel
from pymc_ppp.engine.response import Response

MOST_CLOCKS = 3  # each adds to the time, and to the chance of a false sign
SELECTED = 2.5  # a clock is none if where a unit starts on it goes with its responses, by this z
GLANCE = 1000  # rows, which show that most columns have too many values to number the visits


def candidate_clocks(design: Design, response: Response) -> list[Array]:
    """Columns that may tell time, if none was given: the covariates, and the fit's unused data."""
    if design.time is not None or not design.groupings:
        return []
    data, present = response.variable.data, response.variable.present
    stored = (*data.coords.values(), *response.fit.constants.data_vars.values())
    along_rows = (x for x in stored if x.shape == data.shape and x.name not in data.dims)
    unused = (x.values.ravel()[present] for x in along_rows if x.dtype.kind in "iufM")
    return [*design.covariates.values(), *(x for x in unused if not _is_index(x, design))]


def _is_index(column: Array, design: Design) -> bool:
    """The numbers of a grouping's groups are in no order of time."""
    if column.dtype.kind not in "iu":
        return False
    codes = np.unique(column, return_inverse=True)[1]
    return any(divide_alike(codes, grouping.codes) for grouping in design.groupings.values())


def timelines_of(panel: Panel, candidates: list[Array]) -> list[Timeline]:
    """Time, if it is known. Otherwise the rows' order, and any dates or numbers of visits."""
    design = panel.design
    if design.time is not None:
        return [Timeline(panel, design.time.codes)]
    rows = Timeline(panel, np.arange(design.size))
    clocks = list(islice(_clocks(panel, candidates), MOST_CLOCKS))
    is_told = any(np.array_equal(rows.steps, clock.steps) for clock in clocks)
    return clocks if is_told or rows.is_sorted else [rows, *clocks]


def _clocks(panel: Panel, candidates: list[Array]) -> Iterator[Timeline]:
    """No unit has two rows at one time. Numbers must take few values, as visits' numbers do."""
    most, seen = min(2 * int(panel.sizes.max()), panel.design.size // 2), set()
    for column in candidates:
        if column.dtype.kind == "M" or len(np.unique(column[:GLANCE])) <= most:
            values, codes = np.unique(column, return_inverse=True)
            if len(values) >= panel.sizes.max() and codes.tobytes() not in seen:
                seen.add(codes.tobytes())
                timeline = Timeline(panel, codes)
                if len(timeline.units) == len(codes) and timeline.start_score() < SELECTED:
                    yield timeline
