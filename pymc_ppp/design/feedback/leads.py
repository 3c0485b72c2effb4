"""Whether a response foretells a column's later values, where the order of the rows is known."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from pymc_ppp.core.tails import TINY, Array
from pymc_ppp.design.feedback.panel import Panel, correlation_scores, score
from pymc_ppp.design.span import Span, group_sums
from pymc_ppp.design.time import Time

MOST_STEPS = 31  # a column may follow the response with a delay of up to a month of days
FEWEST_PAIRS = 30  # among fewer, a correlation can be high by chance
FEWEST_ON_SCHEDULE = 8  # units, on average at each step; fewer can agree by chance
STRONG_LEAD = 5.0  # a z-score, which allows for the many columns and delays that are tried
ONE_SIDED = 1.5  # a season or a missing predictor shows as much before a row as after it
DETERMINED = 0.75  # a partial correlation that a fixed column seldom reaches
PREDICTABLE = 1e-6  # a column whose past leaves less of its variance is a trend or a wave


class Leads(NamedTuple):
    """Sizes of z-scores. Each array has an entry for each column."""

    next: Array
    """Of the response's noise against the column's next value."""
    next_size: Array
    """The same of the noise's size."""
    later: Array
    """The largest against any later value, of the noise or of its size."""
    earlier: Array
    """The same against earlier values."""
    news: Array
    """Not z-scores, but the (columns, steps) values that each column's own past leaves."""

    @property
    def is_one_sided(self) -> Array:
        """Whether the sign is unmistakable, and on one side only, as that of feedback is."""
        return self.later > np.maximum(STRONG_LEAD, ONE_SIDED * self.earlier)


class Timeline:
    """A panel's units laid end to end, each in the order of a ``clock`` of whole numbers.

    The rows of one unit at one time are pooled into a step.
    """

    def __init__(self, panel: Panel, clock: Array) -> None:
        self.panel, self.clock = panel, clock
        self.steps, self.units = Time(clock, pd.RangeIndex(clock.max() + 1), panel.units).steps
        starts = np.flatnonzero(np.diff(self.units, prepend=-1))
        lengths = np.diff(starts, append=len(self.units))
        self.positions = np.arange(len(self.units)) - np.repeat(starts, lengths)
        """How many steps of its unit come before each step."""
        times = np.zeros(len(self.units) + 1, int)
        times[self.steps] = clock
        self.times = times[:-1]

    def pooled(self, values: Array) -> Array:
        """From (columns, rows) to each step's mean. Rows with no time are left out."""
        count = len(self.units)
        sums = group_sums(values, self.steps, count + 1)[:, :count]
        return sums / np.bincount(self.steps)[:count]

    @cached_property
    def noise(self) -> Array:
        return self.pooled(self.panel.noise[None])[0]

    @property
    def is_sorted(self) -> bool:
        """Whether the rows are sorted by the response, as they are in many files."""
        return self.is_set_by(self.panel.y)

    def is_set_by(self, column: Array) -> bool:
        """Whether this is just the order of a column's values, within each unit."""
        changes = np.diff(self.pooled(column[None])[0])[self.positions[1:] > 0]
        return bool((changes >= 0).all() or (changes <= 0).all())

    def are_schedules(self, columns: Array) -> Array:
        """Whether each column runs through the same values in all units, as far as each goes."""
        places = np.append(self.positions, -1)[self.steps] + 1
        examples = np.zeros(places.max() + 1, int)
        examples[places] = np.arange(len(places))
        is_shared = len(places) >= FEWEST_ON_SCHEDULE * places.max()
        return is_shared & (columns == columns[:, examples[places]]).all(axis=1)

    def leads(self, columns: Array, *, of_size: bool = True) -> Leads:
        """Without ``of_size``, the noise's size gives no sign."""
        news, size = self._news(self.pooled(columns)), self.pooled(self.panel.noise_size[None])[0]
        signals = np.array([self.noise, size * of_size])
        # Each z-score is scaled by its own terms, as in ``score``. Both need sums of products.
        signals, powers = np.array([signals, signals**2]), np.array([news, news**2])
        reach = max(min(int(self.positions.max()), MOST_STEPS), 1)
        sums = np.zeros((2, reach, 2, 2, len(columns)))  # by side, gap, power, signal and column
        for gap in range(1, reach + 1):
            same_unit = self.positions[gap:] >= gap
            sums[0, gap - 1] = (signals[..., :-gap] * same_unit) @ powers[..., gap:].mT
            sums[1, gap - 1] = (signals[..., gap:] * same_unit) @ powers[..., :-gap].mT
        later, earlier = np.abs(sums[:, :, 0]) / np.sqrt(sums[:, :, 1] + TINY)
        largest = later.max(axis=(0, 1)), earlier.max(axis=(0, 1))
        return Leads(later[0, 0], later[0, 1], *largest, news)

    @cached_property
    def backwards(self) -> "Timeline":
        return Timeline(self.panel, np.where(self.clock < 0, -1, self.clock.max() - self.clock))

    def follow(self, columns: Array, leads: Leads, *, of_size: bool = True) -> Array:
        """Whether each column unmistakably follows the noise, given its ``leads``.

        Where no time was given, a unit's rows may run backwards.
        """
        may_run_back = self.panel.design.time is None and len(self.panel.sizes) > 1
        if may_run_back and (leads.earlier > STRONG_LEAD).any():
            return leads.is_one_sided | self.backwards.leads(columns, of_size=of_size).is_one_sided
        return leads.is_one_sided

    def determines(self, columns: Array, leads: Leads) -> Array:
        """Whether the response all but fixes each column's next value, and not its last one.

        With two rows a unit, a staircase's step is all that varies within it, so only this shows
        it. Effects that follow a fixed column go with the values on both sides alike.
        """
        forward = self._partial_correlations(leads.news)
        if not (forward > DETERMINED).any():
            return forward > DETERMINED
        reverse = self.backwards
        backward = reverse._partial_correlations(reverse._news(reverse.pooled(columns)))
        return (forward > DETERMINED) & (1 - backward**2 > ONE_SIDED**2 * (1 - forward**2))

    def _partial_correlations(self, news: Array) -> Array:
        """Of the response and the next news, given the model's predictors in the same step."""
        led = np.flatnonzero(self.positions[1:] > 0)
        known = self.pooled(self.panel.design.span_with(None).basis)[:, led]
        if len(led) < len(known) + FEWEST_PAIRS:
            return np.zeros(len(news))
        span = Span(len(led), known)
        (y,) = span.removed(self.pooled(self.panel.y[None])[:, led])
        news = span.removed(news[:, led + 1])
        return np.abs(news @ y) / np.sqrt(np.vecdot(news, news) * (y @ y) + TINY)

    def start_score(self) -> float:
        """The size of the z-score of the units' first times against their mean responses."""
        is_first = self.positions == 0
        means = self.panel.means(self.panel.y[None])[0, self.units[is_first] - 1]
        return float(correlation_scores(1.0 * self.times[None, is_first], means).item())

    def rise_scores(self, columns: Array) -> Array:
        """How far a unit's mean response goes with each column's rise from its first value.

        Effects that follow a fixed column go with all of its values alike. Feedback reaches only
        the later ones. These are sizes of z-scores, given the column's mean.
        """
        steps, is_first = self.pooled(np.vstack([self.panel.y, columns])), self.positions == 0
        units = np.cumsum(is_first) - 1
        means = group_sums(steps, units, units[-1] + 1) / np.bincount(units)
        rises = (means - steps[:, is_first])[1:].round(12)
        means -= means.mean(axis=1, keepdims=True)
        rises -= rises.mean(axis=1, keepdims=True)
        y, x = means[0], means[1:] / np.linalg.norm(means[1:], axis=1, keepdims=True).clip(min=TINY)
        terms = (y - x * (x @ y)[:, None]) * (rises - x * np.vecdot(x, rises)[:, None]).round(12)
        return np.abs(terms.sum(axis=1)) / np.sqrt(np.vecdot(terms, terms) + TINY)

    @property
    def counts_down(self) -> bool:
        """Whether the units' last times agree far more than their first, as days to death do."""
        firsts = np.flatnonzero(self.positions == 0)
        lasts = np.append(firsts[1:], len(self.units)) - 1
        return bool(2 * self.times[lasts].std() < self.times[firsts].std())

    def leaving(self) -> float:
        """The size of the z-score of a step's noise against its being its unit's last."""
        is_last = np.append(self.positions[1:] == 0, True)
        return float(np.abs(score(self.noise, self._less_waves(1.0 * is_last[None]))).item())

    def _news(self, columns: Array) -> Array:
        """What a regression on its last two values leaves of each column. A first step has none."""
        follows = self.positions > 0
        last = np.where(follows, np.roll(columns, 1, axis=1), columns)
        before = np.where(self.positions > 1, np.roll(columns, 2, axis=1), last)
        columns, last, before = map(self._less_waves, (columns, last, before))
        past = np.stack([np.ones_like(last), last, before], axis=1) * follows
        slopes = np.linalg.pinv(past @ past.mT, hermitian=True) @ (past @ columns[..., None])
        # Scores are scaled by their own terms, so rounding errors alone could make one large.
        news = (columns - (slopes.mT @ past)[:, 0]).round(9) * follows
        is_new = np.vecdot(news, news) > PREDICTABLE * np.vecdot(columns, columns)
        return news * is_new[:, None]

    def _less_waves(self, columns: Array) -> Array:
        """Less the mean of the steps at the same time, and then at the same position in a unit.

        A schedule that the units share is no news.
        """
        for waves in (self.times, self.positions):
            counts = np.bincount(waves)
            means = group_sums(columns, waves, len(counts)) / counts.clip(min=1)
            columns = columns - (means * (counts > 1))[:, waves]
        return columns.round(12)
