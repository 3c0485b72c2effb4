"""What a level's residuals are compared with."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import Design, is_nested
from pymc_ppp.design.time import DATE_KINDS, Time
from pymc_ppp.models.protocol import Grouping
from pymc_ppp.residuals.levels.groups import Groups
from pymc_ppp.residuals.levels.terms import Term

COMPARED = 1000  # values that show whether a term is a slope
APART = 0.25  # groups have times of their own if their starts hold this share of time's variance


def level_design(
    groups: Groups, labels: pd.Index, terms: Iterable[Term], suspects: Mapping[str, str]
) -> Design:
    """``suspects`` are predictors that may follow from these effects, each with the reason."""
    data, level, term = groups.data, groups.level, groups.term
    covariates, withheld = {}, {}
    for name, label, values, doubt in _summaries(groups):
        covariates[label] = values
        if doubt or name in suspects:
            withheld[label] = doubt or suspects[name]
    groupings = dict(_coarser_groupings(groups))

    # What the model fits freely in the data's mean, it fits in an intercept's mean alone.
    fitted = {*covariates, *groupings} - set(withheld) if _is_intercept(groups, terms) else set()
    modelled = data.modelled & fitted
    for name, column in level.predictors.items():
        cells = term.cells.ravel()[groups.kept]
        covariates[name] = np.broadcast_to(column, term.shape).ravel()[cells]
        modelled |= {name}
    return Design(
        len(groups.kept),
        covariates,
        groupings,
        modelled,
        time=_shared_time(groups) or _time_of_labels(groups, labels) or _starts(groups),
        space=_centroids(groups),
        withheld=withheld,
    )


class _Summary(NamedTuple):
    """One of the data's covariates, as a value for each group."""

    name: str
    label: str
    values: Array
    doubt: str  # why these values may follow from the groups' effects; empty if they cannot


def _summaries(groups: Groups) -> Iterator[_Summary]:
    """Of each covariate that differs between the groups.

    Later values of a covariate may follow the group's earlier responses, and so its effect. The
    first value cannot, so it stands in for the mean wherever time is known or feedback is likely.
    """
    data, screening = groups.data, groups.data.screening
    finer = [name for name, (codes, _) in data.groupings.items() if is_nested(codes, groups.codes)]
    for name, column in data.covariates.items():
        shared, doubt = groups.shared(column), screening.tainted.get(name, "")
        means = groups.means(column) if shared is None else shared
        if not _varies(means, column):
            continue
        if shared is not None:
            yield _Summary(name, name, shared, doubt)
            continue
        keys = [(grouping, name) for grouping in (None, *finer)]
        doubt = doubt or next((screening.doubts[x] for x in keys if x in screening.doubts), "")
        clock = next((screening.clocks[x] for x in keys if x in screening.clocks), None)
        if clock is None:  # the means of smaller groups vary more, whatever the covariate
            doubt = doubt or data.dropout_reason(*finer)
        firsts = means if doubt or clock is None else groups.firsts(column, clock)
        if np.array_equal(firsts, means, equal_nan=True):
            yield _Summary(name, f"mean({name})", means, doubt)
        elif _varies(firsts, column):
            yield _Summary(name, f"first({name})", firsts, "")
        else:
            doubt = f"as {name} starts alike in all groups, and may later follow their responses"
            yield _Summary(name, f"mean({name})", means, doubt)


def _varies(summaries: Array, column: Array) -> bool:
    """Whether the groups' summaries of a column differ by more than rounding."""
    known = summaries[np.isfinite(summaries)]
    if not len(known):
        return False
    spread = np.nanmax(column) / 2 - np.nanmin(column) / 2
    return bool(known.max() / 2 - known.min() / 2 > 1e-9 * spread + 1e-13 * np.abs(known).max())


def _coarser_groupings(groups: Groups) -> Iterator[tuple[str, Grouping]]:
    for name, (codes, labels) in groups.data.groupings.items():
        if name not in groups.names and (own := groups.shared_codes(codes)) is not None:
            used = np.unique(own[own >= 0])
            if 0 < len(used) < len(own):
                codes = np.where(own < 0, -1, np.searchsorted(used, own))
                yield name, Grouping(codes, labels[used])


def _is_intercept(groups: Groups, terms: Iterable[Term]) -> bool:
    """A slope moves the values in proportion to a predictor, beside what the link does."""
    term = groups.term
    rows = np.flatnonzero(~np.isnan(term.changes))
    if term.moves != "location" or abs(np.sign(term.changes[rows]).sum()) < len(rows):
        return False
    rows = rows[:: -(-len(rows) // COMPARED)]
    links = [np.ones(len(rows)), *(x.changes[rows] for x in terms if x.moves == "location")]
    with np.errstate(all="ignore"):
        ratios = [np.log(np.abs(term.changes[rows] / link)) for link in links]
        logs = [np.log(np.abs(column[rows])) for column in groups.data.covariates.values()]
        return not any(np.std(ratio - x) < 0.05 * np.std(x) for ratio in ratios for x in logs)


def _centroids(groups: Groups) -> Array | None:
    """None if the groups all lie alike, as the items that each place was tested with do."""
    if (places := groups.data.space) is None:
        return None
    centroids = np.array([groups.means(column) for column in places])
    is_usable = np.isfinite(centroids).all() and any(map(_varies, centroids, places))
    return centroids if is_usable else None


def _shared_time(groups: Groups) -> Time | None:
    """Each group's time, if its values all have the same."""
    time = groups.data.time
    if time is None or (codes := groups.shared_codes(time.codes)) is None or codes.max() < 0:
        return None
    if groups.term.is_series:
        return _at(time, codes, _series(groups))
    return _at(time, codes, None if time.units is None else groups.shared_codes(time.units))


def _time_of_labels(groups: Groups, labels: pd.Index) -> Time | None:
    """Dates are time, and so are the steps of a series."""
    term = groups.term
    counts_up = labels.dtype.kind in "iuf" and labels.is_monotonic_increasing
    if labels.inferred_type in DATE_KINDS or (counts_up and term.is_series):
        return Time.of(labels.to_numpy(), _series(groups))
    return Time.of(groups.kept % term.cells.shape[-1], _series(groups)) if term.is_series else None


def _starts(groups: Groups) -> Time | None:
    """When each group began, if the groups follow each other, as batches and cohorts do."""
    if (time := groups.data.time) is None:
        return None
    starts = groups.least(np.where(time.codes < 0, np.nan, time.codes))
    known = starts[np.isfinite(starts)]
    if not len(known) or known.var() <= APART * time.codes[time.codes >= 0].var():
        return None
    return _at(time, np.nan_to_num(starts, nan=-1).astype(int), None)


def _at(time: Time, codes: Array, units: Array | None) -> Time:
    """These of the data's times, which keep their order and their labels."""
    used = np.unique(codes[codes >= 0])
    instants = None if time.instants is None else time.instants[used]
    return Time(
        np.where(codes < 0, -1, used.searchsorted(codes)), time.labels[used], units, instants
    )


def _series(groups: Groups) -> Array | None:
    """Which series each step belongs to, if a term has several."""
    series = groups.kept // groups.term.cells.shape[-1]
    return series if groups.term.is_series and series.any() else None
