"""What a level's residuals are compared with, and what its groups are called."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import Design, is_nested
from pymc_ppp.design.time import DATE_KINDS, Time
from pymc_ppp.fit.values import Observed
from pymc_ppp.models.protocol import Grouping
from pymc_ppp.models.structure import Level
from pymc_ppp.residuals.levels.terms import Term
from pymc_ppp.residuals.source import label_text

NUMBERED = re.compile(r".*_dim_\d+")
COMPARED = 1000  # values


class Groups:
    """The ``kept`` effects of a term, and the values in each one's group."""

    def __init__(self, level: Level, term: Term, kept: Array, design: Design) -> None:
        self.level, self.term, self.kept, self.data = level, term, kept, design
        places = np.full(term.cells.size + 1, -1)
        places[kept] = np.arange(len(kept))
        self.codes = places[term.codes]
        self.name = next((name for name in design.groupings if self._matches(name)), None)
        """The data's own grouping that these are the groups of, if there is one."""
        if self.name is not None:  # a slope does not reach the values whose predictor is 0
            codes, labels = design.groupings[self.name]
            own, reached = np.full(len(labels) + 1, -1), (self.codes >= 0) & (codes >= 0)
            own[codes[reached]] = self.codes[reached]
            self.codes = own[codes]
        self.rows = np.flatnonzero(self.codes >= 0)
        self.first = np.full(len(kept), -1)
        """One value of each group, or −1 if it has none."""
        self.first[self.codes[self.rows]] = self.rows

    def _matches(self, name: str) -> bool:
        codes = self.data.groupings[name].codes
        return is_nested(self.codes, codes) and is_nested(codes, self.codes)

    def _is_intercept(self, terms: Iterable[Term]) -> bool:
        """A slope moves the values in proportion to a predictor, beside what the link does."""
        changes = self.term.changes
        if self.term.moves != "location" or not ((changes > 0).all() or (changes < 0).all()):
            return False
        links = [np.ones(len(changes)), *(x.changes for x in terms if x.moves == "location")]
        some = slice(None, None, -(-len(changes) // COMPARED))
        with np.errstate(all="ignore"):
            ratios = [np.log(np.abs(changes[some] / link[some])) for link in links]
            logs = [np.log(np.abs(column[some])) for column in self.data.covariates.values()]
            return not any(np.std(ratio - x) < 0.05 * np.std(x) for ratio in ratios for x in logs)

    def observed(self) -> Observed:
        """The effects at the first draw, under their own labels or else their groups'."""
        term, draws = self.term, self.level.draws
        draw = draws.isel(dict.fromkeys(draws.dims[: -len(term.shape)], 0))
        cells = term.cells.ravel()[self.kept]
        along = dict(zip(map(str, draw.dims), np.unravel_index(cells, term.shape), strict=True))
        if term.column is not None:
            del along[str(draw.dims[term.column[0]])]
        dim, indexes = ":".join(along), [draw.get_index(dim)[at] for dim, at in along.items()]
        labels = indexes[0]
        if len(along) > 1 or isinstance(labels, pd.MultiIndex):
            parts = zip(*indexes, strict=True) if len(along) > 1 else labels
            labels = pd.Index([", ".join(map(label_text, cell)) for cell in parts])
        if NUMBERED.fullmatch(dim) and self.name is not None and self.first.min() >= 0:
            codes, own = self.data.groupings[self.name]
            dim, labels = self.name, pd.Index(own[codes[self.first]])
        values = draw.values.ravel()[cells].astype(float)
        data = xr.DataArray(values, {dim: labels.to_numpy()}, dim, name=self.level.name)
        return Observed(data, values, np.arange(len(values)))

    def design(self, labels: pd.Index, terms: Iterable[Term], *, exogenous: bool) -> Design:
        """Without ``exogenous``, the model's own predictors may follow from these effects."""
        data, size = self.data, len(self.kept)
        if self.first.min() < 0:
            return Design(size, time=self._time(labels))
        covariates, groupings = {}, {}
        for name, column in data.covariates.items():
            if exogenous or name not in data.modelled:
                own = self._own(column)
                means = self._means(column) if own is None else own
                if np.ptp(np.nan_to_num(means)) > 1e-9 * np.nanmax(np.abs(column)):
                    covariates[f"mean({name})" if own is None else name] = means
        for name, (codes, names) in data.groupings.items():
            if name != self.name and (own := self._own(codes)) is not None:
                used = np.unique(own[own >= 0])
                if len(used) < size:
                    own = np.where(own < 0, -1, np.searchsorted(used, own))
                    groupings[name] = Grouping(own, names[used])
        # What the model fits freely in the data's mean, it fits in an intercept's mean alone.
        fitted = {*covariates, *groupings} if self._is_intercept(terms) else set()
        modelled = data.modelled & fitted
        for name, column in self.level.predictors.items():
            cells = self.term.cells.ravel()[self.kept]
            covariates[name] = np.broadcast_to(column, self.term.shape).ravel()[cells]
            modelled |= {name}
        places = [self._own(column) for column in (() if data.space is None else data.space)]
        space = np.array(places) if places and all(x is not None for x in places) else None
        return Design(size, covariates, groupings, modelled, time=self._time(labels), space=space)

    def _own(self, column: Array) -> Array | None:
        """Each group's entry, if its values all share one."""
        own = column[self.first]
        same = np.array_equal(own[self.codes[self.rows]], column[self.rows], equal_nan=True)
        return own if same else None

    def _means(self, column: Array) -> Array:
        rows = self.rows[np.isfinite(column[self.rows])]
        sums = np.bincount(self.codes[rows], column[rows], len(self.kept))
        counts = np.bincount(self.codes[rows], minlength=len(self.kept))
        return sums / np.where(counts, counts, np.nan)

    def _time(self, labels: pd.Index) -> Time | None:
        time, reached = self.data.time, self.first.min() >= 0
        series, steps = np.divmod(self.kept, self.term.cells.shape[-1])
        units = series if self.term.is_series and series.any() else None
        if time is not None and reached and (codes := self._own(time.codes)) is not None:
            if not self.term.is_series and time.units is not None:
                units = self._own(time.units)
            return Time.of(time.labels[codes].where(codes >= 0).to_numpy(), units)
        counts_up = labels.dtype.kind in "iuf" and labels.is_monotonic_increasing
        if labels.inferred_type in DATE_KINDS or (counts_up and self.term.is_series):
            return Time.of(labels.to_numpy(), units)
        return Time.of(steps, units) if self.term.is_series else None
