"""Screening a design for columns and group sizes that depend on the responses.

The checks take the design as fixed. A lag, a moving average, an adaptive stimulus and a visit that
happens only if the last went well are not: they are fixed only given the past.

There are two grades of sign. A level's check against the groups' means of a column is the first to
fail, so a weak sign takes only that check away. The others fail only once the sign is unmistakable,
which it all but never is for a fixed design.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import MOST_DUMMIES, Design, Screening, standardised
from pymc_ppp.design.feedback.derived import is_derived
from pymc_ppp.design.feedback.leads import Timeline
from pymc_ppp.design.feedback.matching import CERTAIN, POSSIBLE, lag_score
from pymc_ppp.design.feedback.panel import Panel, correlation_scores
from pymc_ppp.design.feedback.units import closeness_scores, dropout_score, size_scores
from pymc_ppp.engine.response import Response

# Sizes of z-scores. The strong ones allow for the many columns and delays that are tried.
WEAK_LEAD = 1.645  # p = 0.1. It only puts a group's first value in the place of its mean.
WEAK = 2.576  # p = 0.01
STRONG_LEAD = 5.0
STRONG = 4.0
ONE_SIDED = 1.5  # a season or a missing predictor shows as much before a row as after it
DETERMINED = 0.75  # effects that follow a fixed column give a partial correlation of at most √½
FEWEST_UNITS = 8  # with fewer, the units' means and sizes can show nothing, and can mislead nothing
COLUMN_VALUES = 2**20  # the columns are screened in blocks of so many values, to bound the memory
TIME = "time"


@dataclass
class _Signs:
    """What the screen has found, by the name of each column or grouping."""

    lags: dict[str, str] = field(default_factory=dict)  # with the variable that each is a lag of
    feedback: dict[str, str] = field(default_factory=dict)  # and that each depends on
    doubts: dict[tuple[str | None, str], str] = field(default_factory=dict)  # as in Screening
    clocks: dict[tuple[str | None, str], Array] = field(default_factory=dict)
    dropout: set[str] = field(default_factory=set)


@np.errstate(all="ignore")
def screened(design: Design, response: Response) -> Design:
    """The design, with what depends on the responses marked or set aside."""
    others = _other_variables(response)
    if not (design.groupings or design.time or others):
        return design
    columns, signs = _columns(design), _Signs()
    on_rows = {name: own for name, (_, own) in others.items() if own is not None}
    groupings = [codes for codes, _ in design.groupings.values()]
    derived = {
        name: other
        for name, x in design.covariates.items()
        for other, (source, own) in others.items()
        if is_derived(x, source, own, groupings)
    }
    for owner, y in {response.name: response.variable.values, **on_rows}.items():
        wanted = {name: x for name, x in columns.items() if derived.get(name) != owner}
        for grouping, units in _divisions(design):
            panel = Panel(design, units, standardised(y), grouping)
            timelines = list(_timelines(panel))
            if grouping and owner == response.name and _shows_dropout(panel, timelines):
                signs.dropout.add(grouping)
            for names, table in _varying(wanted, panel):
                _screen_leads(signs, names, table, timelines, owner)
                _screen_units(signs, {name: wanted[name] for name in names}, table, panel, y, owner)
    return _marked(design, signs, derived)


def _other_variables(response: Response) -> dict[str, tuple[Array, Array | None]]:
    """The values of each; and its value on each of this response's rows, if it has those rows."""
    own, others = response.variable, {}
    for name, data in response.fit.observed.items() if response.likelihood else ():
        if name != response.name and data.dtype.kind in "biuf":
            values = data.values.astype(float).ravel()
            others[name] = values, values[own.present] if data.shape == own.data.shape else None
    return others


def _columns(design: Design) -> dict[str, Array]:
    """All that might follow the response: covariates, time, and a factor such as the last state."""
    columns = {} if design.time is None else {TIME: design.time.column}
    for name, (codes, labels) in design.groupings.items():
        if len(labels) <= MOST_DUMMIES:
            columns[name] = np.where(codes < 0, np.nan, codes)
    return columns | dict(design.covariates)


def _varying(columns: Mapping[str, Array], panel: Panel) -> Iterator[tuple[list[str], Array]]:
    """The names and the standardised values of those that vary within units, a few at a time."""
    names, count = list(columns), max(COLUMN_VALUES // panel.design.size, 1)
    for block in (names[start : start + count] for start in range(0, len(names), count)):
        table = np.array([standardised(columns[name]) for name in block])
        varies = np.abs(panel.within(table)).max(axis=1) > 1e-9
        if varies.any():
            yield list(compress(block, varies)), table[varies]


def _divisions(design: Design) -> Iterator[tuple[str | None, Array]]:
    """Each division of the rows into units that may have a history, with its grouping's name."""
    for name, (codes, labels) in design.groupings.items():
        if 1 < len(labels) < design.size:
            yield name, codes
    if design.time is not None:
        units = design.time.units
        known = (codes for codes, _ in design.groupings.values())
        if units is None or not any(np.array_equal(units, codes) for codes in known):
            yield None, np.zeros(design.size, int) if units is None else units


def _timelines(panel: Panel) -> Iterator[Timeline]:
    """Time, if it is known. Otherwise the rows' order, and a covariate such as a visit's number."""
    design = panel.design
    if design.time is not None:
        yield Timeline(panel, design.time.codes)
        return
    if not (rows := Timeline(panel, np.arange(design.size))).is_sorted:
        yield rows
    for name, column in design.covariates.items():
        if design.distinct(name) <= 2 * panel.sizes.max() < design.size:
            timeline = Timeline(panel, np.unique(column, return_inverse=True)[1])
            if len(timeline.units) == design.size:  # no value repeats within a unit
                yield timeline
                return


def _shows_dropout(panel: Panel, timelines: list[Timeline]) -> bool:
    if len(panel.sizes) < FEWEST_UNITS or not np.ptp(panel.sizes):
        return False
    return max(dropout_score(panel), *(line.leaving() for line in timelines), 0) > STRONG


def _screen_leads(
    signs: _Signs, names: list[str], table: Array, timelines: list[Timeline], owner: str
) -> None:
    for timeline in timelines:
        panel = timeline.panel
        found = zip(names, *timeline.leads(table), strict=True)
        for name, next_one, later, earlier, determined in found:
            if panel.design.time is None:  # the rows may run backwards
                earlier, later = sorted([earlier, later])
            if later > max(STRONG_LEAD, ONE_SIDED * earlier) or determined > DETERMINED:
                signs.feedback.setdefault(name, owner)
            elif next_one > WEAK_LEAD and len(panel.sizes) >= FEWEST_UNITS:
                signs.clocks[panel.name, name] = timeline.clock


def _screen_units(
    signs: _Signs, columns: Mapping[str, Array], table: Array, panel: Panel, y: Array, owner: str
) -> None:
    if len(panel.sizes) < FEWEST_UNITS:
        return
    follows = correlation_scores(panel.means(table).round(12), panel.means(panel.y[None])[0])
    closeness, by_size = closeness_scores(panel, table), size_scores(panel, table)
    for i, name in enumerate(columns):
        lag = lag_score(columns[name], y, panel.units) if follows[i] > WEAK and name != TIME else 0
        if lag >= CERTAIN:
            signs.lags.setdefault(name, owner)
        elif closeness[i] > STRONG:
            signs.feedback.setdefault(name, owner)
        elif panel.design.time is not None:  # a level then takes only the groups' first values
            continue
        elif lag >= POSSIBLE or closeness[i] > WEAK:
            signs.doubts[panel.name, name] = f"as {name} may depend on earlier values of {owner}"
        elif by_size[i] > WEAK:
            signs.doubts[panel.name, name] = (
                f"as {name} goes with the groups' sizes, as under dropout"
            )


def _marked(design: Design, signs: _Signs, derived: Mapping[str, str]) -> Design:
    """A lag is set aside, and so is a factor with feedback, whose groups were not fixed."""
    following = {**signs.feedback, **signs.lags}
    reasons = {name: f"as {name} depends on earlier values of {y}" for name, y in following.items()}
    left_out = {name: reasons[name] for name in following if name in design.groupings}
    left_out |= {name: f"which is a lag of {owner}" for name, owner in signs.lags.items()}
    design = design.without(left_out)
    dropout = frozenset(name for name in signs.dropout if name in design.groupings)
    clocks = signs.clocks
    if design.time is not None:
        clocks = {(None, name): design.time.codes for name in design.covariates}
    made = {name: f"as {name} was made from {other}" for name, other in derived.items()}
    is_fed = not design.modelled.isdisjoint(derived)
    return replace(
        design,
        lagged=design.lagged or not design.modelled.isdisjoint(following),
        feedback=frozenset(following) - set(left_out),
        dropout=dropout,
        screening=Screening({**reasons, **made}, signs.doubts, clocks, is_fed),
    )
