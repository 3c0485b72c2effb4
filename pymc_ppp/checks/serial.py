"""Dependence between residuals that are near in time. Each unit of a panel is its own series."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import scipy
from scipy import special

from pymc_ppp.checks import patches
from pymc_ppp.checks.check import Check, Finding, Pivot, Subject
from pymc_ppp.checks.pivots import contrast_of, f_tails, least, t_test
from pymc_ppp.checks.spread import spread_ratio, spread_share
from pymc_ppp.core.tails import TINY, Array
from pymc_ppp.design.patterns import cosines
from pymc_ppp.design.span import Span
from pymc_ppp.design.time import Time
from pymc_ppp.residuals.residuals import Residuals, normal_quantile
from pymc_ppp.residuals.source import Source
from pymc_ppp.results.evidence import GroupScores, Scatter

LAGS = (2, 4, 14)
MOST_BANDS = 256
FEWEST_IN_BAND = 5
SLOW = np.array([1 / 24, 1 / 8, 1 / 3])  # shares of the frequencies
MEMORY = 0.85  # of the running variance that patches volatility


@dataclass(frozen=True, eq=False)
class InTime(Check):
    topic, needs = "time", "a time order, and enough times: give order="
    fewest_times: ClassVar[int] = 7

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        if (time := source.design.time) and cls.times_of(time) >= cls.fewest_times:
            yield cls(source)

    @staticmethod
    def times_of(time: Time) -> int:
        return len(time.labels)

    @property
    def time(self) -> Time:
        assert self.source.design.time is not None
        return self.source.design.time

    def scatter(self, z: Array, *, sizes: bool = False) -> Scatter:
        time = self.time
        labels = time.labels.to_numpy() if time.labels.dtype.kind in "iufM" else time.elapsed
        return Scatter.of(
            "time", labels[time.codes[time.codes >= 0]], z[time.codes >= 0], sizes=sizes
        )


@dataclass(frozen=True, eq=False)
class _OfSeries(InTime):
    question = "serial"

    @classmethod
    def why_not(cls, source: Source, subject: Subject) -> str:
        return "as too few times follow each other"

    @staticmethod
    def times_of(time: Time) -> int:
        """The steps that follow another of their unit, and one more."""
        return 1 + int(np.count_nonzero(np.diff(time.steps[1]) == 0))

    def series(self, residuals: Residuals) -> Array:
        return residuals.shared("series", lambda: self.time.series(residuals.errors))

    def earlier(self, series: Array, lag: int) -> Array:
        """Each step's value ``lag`` steps before, or 0 if its unit had not begun."""
        units, before = self.time.steps[1], np.zeros(series.shape)
        before[..., lag:] = series[..., :-lag] * (units[lag:] == units[:-lag])
        return before

    def by_value(self, series: Array) -> Array:
        steps = self.time.steps[0]
        return np.append(series, 0)[steps] / np.sqrt(np.bincount(steps)[steps])


def _correlations(before: Array, series: Array) -> Array:
    """Of a series with each row of its earlier values, over the steps that have one."""
    squares = np.vecdot(before, before) * ((before != 0) @ series**2)
    return before @ series / np.sqrt(squares + TINY)


@dataclass(frozen=True, eq=False)
class Serial(_OfSeries):
    """Every other time against the sum of its neighbours, which is independent of it."""

    name, share = "serial", 1.0

    def score(self, residuals: Residuals) -> Pivot:
        series, joined = self.series(residuals), np.diff(self.time.steps[1]) == 0
        neighbours = self.earlier(series, 1)
        neighbours[:, :-1] += series[:, 1:] * joined
        odd = series[:, 1::2]
        span = self.source.design.derived("odd times", lambda: Span(odd.shape[1]))
        return t_test(contrast_of(neighbours[:, 1::2], span), span.removed(odd), span.freedom)

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        series = self.series(residuals)[0]
        before = self.earlier(series, 1)
        way, size = "positively" if too_large else "negatively", _correlations(before, series)
        fault = f"neighbouring residuals are {way} correlated in time, at {size:.2f}"
        cure = self.cure("serial", "add an autoregressive term")
        evidence = Scatter.of(
            "the residual before it in time", before[before != 0], series[before != 0]
        )
        return Finding(fault, cure, evidence, patches.Shift(self.by_value(before)))


@dataclass(frozen=True, eq=False)
class Lags(_OfSeries):
    """An exact portmanteau test. Correlation at lag k is a cosine of order k in the spectrum.

    The cosine transform of the series is again independent standard Normals, so the energy in
    each band of frequencies is χ², and its normal score is standard Normal.
    """

    name, share, upper, fewest_times = "lags", 0.8, 1.0, 30
    omnibus = True

    def score(self, residuals: Residuals) -> Pivot:
        energies = scipy.fft.dct(self.series(residuals), norm="ortho")[:, 1:] ** 2
        count = min(energies.shape[1] // FEWEST_IN_BAND, MOST_BANDS)
        starts = np.arange(count) * energies.shape[1] // count
        sizes, bands = (
            np.diff(starts, append=energies.shape[1]),
            np.add.reduceat(energies, starts, 1),
        )
        scores = normal_quantile(special.chdtr(sizes, bands), special.chdtrc(sizes, bands))
        lags = np.array([lag for lag in LAGS if 2 * lag < count])
        waves = cosines((np.arange(count) + 0.5) / count, lags[-1]) * np.sqrt(2 / count)
        squares = np.cumsum((scores @ waves) ** 2, axis=1)[:, lags - 1]
        return least(special.chdtrc(lags, squares))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        series = self.series(residuals)[0]
        lags = np.arange(1, min(LAGS[-1], len(series) // 8) + 1)
        before = np.array([self.earlier(series, lag) for lag in lags.tolist()])
        correlations = _correlations(before, series)
        basis = np.linalg.qr(before.T)[0]
        along = series @ basis
        left = (series @ series - np.cumsum(along**2)).clip(min=TINY)
        order = 2 + int(
            (len(series) * np.log(left) + lags * np.log(len(series)))[1:].argmin()
        )  # BIC
        worst = 1 + int(np.abs(correlations[1:order]).argmax())
        fault = f"residuals {lags[worst]} steps apart are correlated, at {correlations[worst]:.2f}"
        cure = self.cure("lags", "add autoregressive terms up to lag {lag}", lag=order)
        scores = correlations * np.sqrt(np.count_nonzero(before, axis=1))
        patch = patches.Shift(self.by_value(basis[:, :order] @ along[:order]), order)
        return Finding(fault, cure, GroupScores("lag", "correlation", lags, scores), patch)


@dataclass(frozen=True, eq=False)
class Volatility(_OfSeries):
    """Sizes that change slowly: too much of their energy lies in the lowest frequencies."""

    name, upper, fewest_times = "volatility", 1.0, 30

    @property
    def share(self) -> float:
        return spread_share(self.source, 0.5)

    def score(self, residuals: Residuals) -> Pivot:
        waves = scipy.fft.dct(self.time.series(residuals.sizes), norm="ortho")[:, 1:]
        ranks = np.ceil(SLOW * waves.shape[1]).astype(int)
        squares = np.cumsum(waves**2, axis=1)[:, ranks - 1]
        return least(f_tails(squares, ranks, waves, waves.shape[1]))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        z, steps = residuals.errors[0], self.time.steps[0]
        squares = np.bincount(steps, z**2) / np.bincount(steps) / np.mean(z**2)
        recent = 1 + scipy.signal.lfilter([0, 1 - MEMORY], [1, -MEMORY], squares - 1)
        pattern = np.log(recent + 0.1)[steps]
        fault = "the spread changes over time, and the residuals' sd differs by a factor of "
        fault += f"{spread_ratio(pattern, z)} between calm and rough spells"
        cure = self.cure(
            "volatility", "let the scale change over time, as in GARCH or stochastic volatility"
        )
        return Finding(fault, cure, self.scatter(z, sizes=True), patches.Spread(pattern, 2))
