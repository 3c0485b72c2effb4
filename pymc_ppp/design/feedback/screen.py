"""Screening a design for columns and group sizes that depend on the responses.

The checks take the design as fixed. A lag, a moving average, an adaptive stimulus and a visit that
happens only if the last went well are not: they are fixed only given the past.

There are two grades of sign. A level's check against the groups' means of a column is the first to
fail, so a weak sign changes only that check. The others fail only once the sign is unmistakable,
which it all but never is for a fixed design. The exception is units of very few rows:
there, a weak sign also stops the checks from centring the residuals within the units.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations, compress, product

import numpy as np
from scipy import special

from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import MOST_DUMMIES, Design, Screening, divide_alike, standardised
from pymc_ppp.design.feedback.clocks import candidate_clocks, timelines_of
from pymc_ppp.design.feedback.derived import is_derived
from pymc_ppp.design.feedback.fitted import hidden_feedback
from pymc_ppp.design.feedback.leads import Timeline
from pymc_ppp.design.feedback.matching import CERTAIN, POSSIBLE, lag_score
from pymc_ppp.design.feedback.panel import Panel, correlation_scores
from pymc_ppp.design.feedback.staircase import staircase_score
from pymc_ppp.design.feedback.units import closeness_scores, dropout_score, size_scores
from pymc_ppp.engine.response import Response

WEAK_LEAD = 0.1  # a p-value; it can be generous, as it only puts a first value in a mean's place
SLIGHT, WEAK, STRONG = 1.96, 2.576, 4.0  # sizes of z-scores; the first two have p = 0.05 and 0.01
SHORT_UNIT = 4  # rows on average; centring so few mixes much of a row with its future
FEWEST_UNITS = 8  # with fewer, the units' means and sizes can show nothing, and can mislead nothing
COLUMN_VALUES = 2**20  # the columns are screened in blocks of so many values, to bound the memory
MOST_CROSSED = 3  # groupings, the largest, whose cells may be units too
FEWEST_IN_CELL = 1.5  # rows on average, for cells to have any history
MOST_OTHERS = 3  # observed variables; trying every pair would take the square of their number
TIME = "time"


@np.errstate(all="ignore")
def screened(design: Design, response: Response, *, as_series: bool = False) -> Design:
    """The design, with what depends on the responses marked or set aside.

    With ``as_series``, rows that have no time are also screened as one series, in their order.
    """
    others = _other_variables(response)
    if not (design.groupings or design.time or others or as_series):
        return design
    groupings = [codes for codes, _ in design.groupings.values()]
    derived = {
        name: other
        for name, x in design.covariates.items()
        for other, (source, on_rows) in others.items()
        if is_derived(x, source, on_rows, groupings)
    }
    beside = {name: on_rows for name, (_, on_rows) in others.items() if on_rows is not None}
    responses = {name: beside[name] for name in _likeliest_sources(design, beside)}
    screen, clocks = _Screen(design, derived), candidate_clocks(design, response)
    divisions = list(_divisions(design, as_series=as_series))
    for owner, y in {response.name: response.variable.values, **responses}.items():
        # A variable must not be explained by its own copy.
        usable = design.without({name: "" for name in derived if derived[name] == owner})
        for grouping, units in divisions:
            panel = Panel(usable, units, y, grouping)
            timelines = timelines_of(panel, clocks)
            screen.look_for_feedback(panel, timelines, owner, is_own=owner == response.name)
            if owner == response.name:
                screen.look_for_dropout(panel, timelines)
                screen.hidden += hidden_feedback(response, timelines)
    return screen.marked_design(response.name)


def _other_variables(response: Response) -> dict[str, tuple[Array, Array | None]]:
    """The values of each; and its value on each of this response's rows, if it has those rows."""
    own, others = response.variable, {}
    for name, data in response.fit.observed.items() if response.likelihood else ():
        if name != response.name and data.dtype.kind in "biuf":
            values = data.values.astype(float).ravel()
            others[name] = values, values[own.present] if data.shape == own.data.shape else None
    return others


def _likeliest_sources(design: Design, variables: Mapping[str, Array]) -> list[str]:
    """The few other variables whose units' means go most closely with those of some covariate."""
    if len(variables) <= MOST_OTHERS or not design.covariates:
        return list(variables)[:MOST_OTHERS]
    largest = design.larger_first(*design.groupings)[:1]
    units = design.groupings[largest[0]].codes if largest else np.arange(design.size)
    panels = {name: Panel(design, units, y) for name, y in variables.items()}
    means = next(iter(panels.values())).means(
        np.array(list(map(design.standardised, design.covariates)))
    )
    scores = {
        name: correlation_scores(means, panel.means(panel.y[None])[0]).max()
        for name, panel in panels.items()
    }
    return sorted(scores, key=scores.__getitem__, reverse=True)[:MOST_OTHERS]


def _divisions(design: Design, *, as_series: bool) -> Iterator[tuple[str | None, Array]]:
    """Each division of the rows into units that may have a history, with its name if it has one."""
    for name, (codes, labels) in design.groupings.items():
        if 1 < len(labels) < design.size:
            yield name, codes
    for first, second in combinations(design.larger_first(*design.groupings)[:MOST_CROSSED], 2):
        if design.are_crossed(first, second):  # each pupil may have a history with each item
            cells, members = design.crossed_cells(first, second)
            if FEWEST_IN_CELL * len(members) <= design.size:
                yield f"{first}:{second}", cells
    units = None if design.time is None else design.time.units
    if units is None:
        if design.time is not None or as_series:
            yield None, np.zeros(design.size, int)
    elif not any(divide_alike(units, codes) for codes, _ in design.groupings.values()):
        yield None, units


class _Screen:
    """Gathers the signs, by the name of each column or grouping."""

    def __init__(self, design: Design, derived: Mapping[str, str]) -> None:
        self.design, self.derived = design, derived
        # These two give the variable that each column is a lag of, or depends on.
        self.lags: dict[str, str] = {}
        self.feedback: dict[str, str] = {}
        # These two are as in Screening.
        self.doubts: dict[tuple[str | None, str], str] = {}
        self.clocks: dict[tuple[str | None, str], Array] = {}
        self.strongest: dict[tuple[str | None, str], float] = {}  # the sign that chose each clock
        self.hidden: list[str] = []  # parts with no column, some of which follow the response
        self.schedules: set[str] = set()  # these are fixed, whatever other signs they give
        self.dropout: set[str] = set()
        self.fragile: set[str] = set()  # the columns with a slight sign in short units
        self.counts_down = False

        self.columns = {} if design.time is None else {TIME: design.time.column}
        """All that might follow a response: time, a factor such as the last state, covariates."""
        for name, (codes, labels) in design.groupings.items():
            if len(labels) <= MOST_DUMMIES:
                self.columns[name] = np.where(codes < 0, np.nan, codes)
        self.columns |= design.covariates

    def look_for_dropout(self, panel: Panel, timelines: list[Timeline]) -> None:
        if len(panel.sizes) < FEWEST_UNITS or not np.ptp(panel.sizes):
            return
        leaving = timelines[-1].leaving() if timelines else 0  # by a clock, if there is one
        if max(dropout_score(panel), leaving) > STRONG:
            self.dropout |= {name for name in self.design.groupings if name == panel.name}
            self.counts_down |= self.design.time is not None and timelines[0].counts_down

    def look_for_feedback(
        self, panel: Panel, timelines: list[Timeline], owner: str, *, is_own: bool
    ) -> None:
        for timeline, (name, (codes, _)) in product(timelines, self.design.groupings.items()):
            if timeline.are_schedules(codes[None]).item():
                self.schedules.add(name)
        names = [name for name in self.columns if self.derived.get(name) != owner]
        weak = -special.ndtri(WEAK_LEAD / 2 / max(len(timelines), 1)) if is_own else WEAK
        count = max(COLUMN_VALUES // self.design.size, 1)
        for block in (names[start : start + count] for start in range(0, len(names), count)):
            table = np.array([standardised(self.columns[name]) for name in block])
            varies = np.abs(panel.within(table)).max(axis=1) > 1e-9
            if not varies.any():
                continue
            block, table = list(compress(block, varies)), table[varies]
            for timeline in timelines:
                self._look_in_order(block, table, timeline, owner, weak)
            if len(panel.sizes) >= FEWEST_UNITS:
                self._look_in_any_order(block, table, panel, owner)

    def _look_in_order(
        self, names: list[str], table: Array, line: Timeline, owner: str, weak: float
    ) -> None:
        leads = line.leads(table)
        self.schedules.update(compress(names, line.are_schedules(table)))
        for name in compress(names, line.follow(table, leads) | line.determines(table, leads)):
            self.feedback.setdefault(name, owner)
        if len(line.panel.sizes) < FEWEST_UNITS:
            return
        is_centred = line.panel.name in self.design.modelled  # as only a model's groups are
        is_short = is_centred and line.panel.sizes.mean() <= SHORT_UNIT
        if self.design.time is not None and not is_short:
            return
        of_size = leads.next_size * (leads.next_size > WEAK)
        signs = np.max([leads.next, of_size, line.rise_scores(table)], axis=0)
        slight = WEAK if self.design.time is None else SLIGHT  # several orders may be tried
        for name, column, sign in zip(names, table, signs, strict=True):
            if sign > weak and not line.is_set_by(column):
                if is_short and sign > slight:
                    self.fragile.add(name)
                key = self._key(line.panel, name)
                if sign > self.strongest.get(key, 0):
                    self.clocks[key], self.strongest[key] = line.clock, sign

    def _look_in_any_order(self, names: list[str], table: Array, panel: Panel, owner: str) -> None:
        means = panel.means(table).round(12)
        responses = panel.means(np.array([panel.y, standardised(np.abs(panel.values))]))
        follows = np.maximum(*(correlation_scores(means, own) for own in responses))
        closeness, by_size = closeness_scores(panel, table), size_scores(panel, table)
        for i, name in enumerate(names):
            values = self.columns[name], panel.values, panel.units
            lag = lag_score(*values) if follows[i] > WEAK and name != TIME else 0.0
            stairs = staircase_score(*values)
            key = self._key(panel, name)
            if lag >= CERTAIN:
                self.lags.setdefault(name, owner)
            elif closeness[i] > STRONG or stairs >= CERTAIN:
                self.feedback.setdefault(name, owner)
            if self.design.time is not None:  # a level then takes only the groups' first values
                continue
            if by_size[i] > WEAK and panel.name in self.design.groupings:
                self.doubts[key] = "as it goes with the groups' sizes, which dropout could cause"
            elif max(lag, stairs) >= POSSIBLE or closeness[i] > WEAK:
                self.doubts[key] = f"as {name} may depend on earlier values of {owner}"

    def _key(self, panel: Panel, name: str) -> tuple[str | None, str]:
        """A sign in the cells of two groupings is taken to hold for every grouping."""
        return panel.name if panel.name in self.design.groupings else None, name

    def marked_design(self, response: str) -> Design:
        """A lag is set aside, and so is a factor with feedback, whose groups were not fixed."""
        design, signs = self.design, {**self.feedback, **self.lags}
        following = {name: owner for name, owner in signs.items() if name not in self.schedules}
        if design.modelled.isdisjoint(following) and not design.lagged:
            hidden = [name for name in self.hidden if name not in self.schedules]
            following |= dict.fromkeys(hidden, response)  # nothing else can be the cause
        reasons = {x: f"as {x} depends on earlier values of {y}" for x, y in following.items()}
        left_out = {name: reasons[name] for name in following if name in design.groupings}
        left_out |= {x: f"which is a lag of {y}" for x, y in following.items() if x in self.lags}
        reasons |= {x: f"as {x} was made from {other}" for x, other in self.derived.items()}
        clocks = self.clocks
        if self.counts_down:
            left_out[TIME] = "as it runs back from each unit's end, which its responses decided"
            reasons = dict.fromkeys(design.covariates, "as no group has a fixed start") | reasons
            design = replace(design, time=None)
        elif design.time is not None:
            clocks = {(None, name): design.time.codes for name in design.covariates}
        modelled = tuple(x for x in following if x in design.modelled or x in self.hidden)
        is_fed = not design.modelled.isdisjoint(self.derived)
        is_fragile = bool(self.fragile.difference(left_out))
        return replace(
            design.without(left_out),
            lagged=design.lagged or bool(modelled),
            feedback=frozenset(following) - set(left_out),
            dropout=frozenset(self.dropout) - set(left_out),
            screening=Screening(reasons, self.doubts, clocks, modelled, is_fed, is_fragile),
        )
