"""Which of the data each of a level's effects reaches, found by moving the effects.

This asks only that the law can be evaluated, so it serves indices, matrices, broadcasting and
functions alike. A wrong answer would cost power, and never validity.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.engine.response import Predictive, Response
from pymc_ppp.models.flat import FlatLaw
from pymc_ppp.models.latent import Autoregressive
from pymc_ppp.models.structure import Level
from pymc_ppp.residuals.levels.data import Member, is_scalar
from pymc_ppp.residuals.levels.hierarchy import Hierarchy, values_of

STEP = 0.01  # of a residual
MOST_COLUMNS = 10  # effects that one group may have
FEWEST_GROUPS = 3
TRACEABLE = 0.9  # of the values that a term reaches; rounding may hide the effects of the rest

Moved = Literal["location", "spread", "density"]


@dataclass(frozen=True, eq=False)
class Term:
    """Effects of which each value has at most one: a level, or one column of it."""

    variable: str
    shape: tuple[int, ...]  # the whole level's
    cells: Array
    """The effects' flat positions in the level. Series run along the last axis."""
    column: tuple[int, int] | None = None
    """The axis and the position along it, if the level has several columns."""
    summed: int | None = None
    """The axis along which the effects reach the data as cumulative sums."""
    is_series: bool = False
    codes: Array = field(default_factory=lambda: np.zeros(0, int))
    """Each value's effect, among the flattened ``cells``; −1 for none."""
    moves: Moved = "density"
    """What it changes in the values' laws."""
    changes: Array = field(default_factory=lambda: np.zeros(0))
    """By how much, at the first draw. NaN for the values of a variable that it does not reach."""

    def shift(self, chosen: Array | bool = True) -> dict[str, Array]:
        """The residuals that move the chosen effects, or points of a series, by one step."""
        shift = np.zeros((1, *self.shape))
        shift.flat[self.cells.ravel()] = STEP * chosen
        if self.summed is not None:
            shift = np.diff(shift, axis=self.summed + 1, prepend=0)
        return {self.variable: shift}


def terms_of(
    level: Level, hierarchy: Hierarchy, probe: Predictive, members: Mapping[Member, Response]
) -> list[Term] | None:
    """The level's terms; or None if its effects share the values, as a basis's coefficients do."""
    shape = values_of(probe)[level.variable].shape[1:]
    is_series = isinstance(hierarchy.prior(probe, level.variable), Autoregressive)
    for layout in _layouts(level.variable, shape, is_series):
        terms = [term for part in layout if (term := _traced(part, hierarchy, probe, members))]
        if len(terms) == len(layout):
            return terms
    return None


def _layouts(variable: str, shape: tuple[int, ...], is_series: bool) -> Iterator[list[Term]]:
    """The ways in which a level may reach the data, the simplest first."""
    cells, axes = np.arange(np.prod(shape)).reshape(shape), range(len(shape))[::-1]
    for summed in [None] if is_series else [None, *axes]:
        time = axes[0] if is_series else summed
        whole = Term(variable, shape, cells, summed=summed, is_series=time is not None)
        ordered = cells if time is None else np.moveaxis(cells, time, -1)
        yield [replace(whole, cells=ordered)]
        for axis in sorted(axes, key=shape.__getitem__) if len(shape) > 1 else ():
            if axis != time and shape[axis] <= MOST_COLUMNS:
                columns = np.moveaxis(ordered, axis - (time is not None and axis > time), 0)
                yield [
                    replace(whole, cells=column, column=(axis, place))
                    for place, column in enumerate(columns)
                ]


def _traced(
    term: Term, hierarchy: Hierarchy, probe: Predictive, members: Mapping[Member, Response]
) -> Term | None:
    """The term with each value's effect, if nearly every value that it reaches has just one."""
    traces = [
        _trace(term, hierarchy, member.at(probe), response, by_moments=member.by_moments)
        for member, response in members.items()
    ]
    codes = np.concatenate([trace.codes for trace in traces])
    changes = np.concatenate([trace.changes for trace in traces])
    moved = {trace.moves for trace in traces if trace.reached}
    if not moved:
        return replace(term, codes=codes, changes=changes)
    used = np.unique(codes[codes >= 0])
    if len(used) < min(FEWEST_GROUPS, term.cells.size):
        return None
    if any(np.count_nonzero(trace.codes >= 0) < TRACEABLE * trace.reached for trace in traces):
        return None
    if term.column is None and len(term.shape) > 1:  # a column may serve another parameter
        axis = int(np.argmin(term.shape))
        along = np.unravel_index(term.cells.ravel()[used], term.shape)[axis]
        if len(np.unique(along)) < term.shape[axis] <= MOST_COLUMNS:
            return None
    moves = moved.pop() if len(moved) == 1 else "density"
    return replace(term, codes=codes, moves=moves, changes=changes)


class _Trace(NamedTuple):
    """How a term reaches one observed variable."""

    codes: Array
    moves: Moved
    changes: Array
    reached: int  # values


def _trace(
    term: Term, hierarchy: Hierarchy, probe: Predictive, response: Response, *, by_moments: bool
) -> _Trace:
    """Each value's effect, a binary digit at a time: half the effects move it fully, or not."""
    y = response.variable.values[None]

    def reading(law: FlatLaw, moves: Moved) -> Array:
        if moves == "spread":
            found = log_scale(law, by_moments=by_moments)
        else:
            found = law.location() if moves == "location" else law.log_density(y)
        return np.broadcast_to(found, y.shape)[0]

    rest, shifted = hierarchy.law(probe, {}), hierarchy.law(probe, term.shift())
    for moves in _visible(response):
        start = reading(rest, moves)
        changes = np.nan_to_num(reading(shifted, moves) - start)
        if (reached := np.abs(changes) > 1e-11 * np.nan_to_num(np.abs(start))).any():
            break
    else:
        return _Trace(np.full(y.size, -1), "density", np.full(y.size, np.nan), 0)

    codes, clean = np.zeros(y.size, int), reached.copy()
    for digit in range((term.cells.size - 1).bit_length()):
        half = term.shift((np.arange(term.cells.size) >> digit) % 2)
        shares = (reading(hierarchy.law(probe, half), moves) - start) / changes
        clean &= np.minimum(np.abs(shares), np.abs(shares - 1)) < 0.01
        codes += (shares > 0.5) << digit
    clean &= codes < term.cells.size
    return _Trace(np.where(clean, codes, -1), moves, changes, int(reached.sum()))


def _visible(response: Response) -> list[Moved]:
    likelihood, scalar = response.likelihood, is_scalar(response)
    assert likelihood is not None
    able: dict[Moved, bool] = {
        "location": scalar,
        "spread": scalar and (likelihood.has_moments or likelihood.kind == "continuous"),
        "density": likelihood.has_density,
    }
    return [moves for moves in able if able[moves]]


def log_scale(law: FlatLaw, *, by_moments: bool) -> Array:
    return np.log(law.moments()[1]) / 2 if by_moments else -law.log_density(law.location())
