"""The density of one component, along a coordinate that re-expressing it does not change."""

from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import special

from pymc_ppp.core.tails import TINY, Array

NEIGHBOURS = 8  # on each side, in the crudest estimate
BINS = 16
KNOTS = 96  # of each of four kinds
HOLE = 30  # a gap this many times its neighbours' is outside the support
MISFIT = (30.0, 45.0)  # a wider window is trusted less and less between these deviances, on 13 df
CENTRES = np.linspace(-1, 1, 2 * BINS + 1)[1::2]


class LineDensity(NamedTuple):
    """One component's estimate. All arrays but ``order`` are in the order of the input."""

    values: Array
    order: Array
    log_density: Array
    variance: Array  # of log_density
    speed: Array  # the local mean of ‖∇T‖
    holes: Array  # the two ends of each empty stretch

    def at(self, t: Array) -> Array:
        """The log density at new values."""
        order = np.argsort(self.values)
        found = np.interp(t, self.values[order], self.log_density[order], -np.inf, -np.inf)
        for low, high in self.holes:
            found[(low < t) & (t < high)] = -np.inf
        return found


def line_density(values: Array, speeds: Array) -> LineDensity:
    """Estimate f(t) E(speed | t), as the density of the arc length s = ∫ dt / E(speed | t).

    A speed may be NaN, for unknown.
    """
    # A direction read off two replicates makes t and −t the very same computation.
    order = np.argsort(values if values[1] < values[2] else -values)
    ordered = values[order]
    speed, dispersion = _local_mean(speeds[order])
    gaps = np.abs(np.diff(ordered)) * (0.5 / speed[1:] + 0.5 / speed[:-1])
    arc = _accumulate(gaps)
    holes = _holes(arc, gaps)
    knots = _knots(gaps, holes)
    log_density, variance = _local_fits(arc, knots, holes, dispersion)
    unsorted = np.empty((3, len(values)))
    unsorted[0, order] = np.interp(arc, arc[knots], log_density)
    unsorted[1, order] = np.interp(arc, arc[knots], variance)
    unsorted[2, order] = speed
    ends = np.sort(np.stack([ordered[holes], ordered[holes + 1]], axis=-1))
    return LineDensity(values, order, unsorted[0], unsorted[1], unsorted[2], ends)


def _local_mean(speeds: Array) -> tuple[Array, float]:
    """Means over blocks of neighbours, and the factor by which their noise inflates a variance.

    Blocks are short, and shorter at the ends, so that a re-expression is nearly linear in each.
    """
    n = len(speeds)
    width = round(2 * n**0.3)
    outer = np.arange(0, min(2 * width, n // 4), NEIGHBOURS)
    inner = np.linspace(outer[-1], n - outer[-1], max((n - 2 * outer[-1]) // width, 1) + 1)
    edges = np.unique(np.concatenate([outer, inner.astype(int), n - outer]))
    known = np.isfinite(speeds)
    speeds = np.where(known, speeds, 0.0)
    means = np.add.reduceat(speeds, edges[:-1]) / np.add.reduceat(known, edges[:-1]).clip(1)
    usable = np.flatnonzero(means > 0)
    mean = np.repeat(np.interp(np.arange(len(means)), usable, means[usable]), np.diff(edges))
    return mean, max(float(np.mean((speeds / mean)[known] ** 2)), 1.0)


def _accumulate(gaps: Array) -> Array:
    """Positions from gaps, with 0 where they are densest, so that no small gap is rounded away."""
    starts = np.arange(0, len(gaps) - NEIGHBOURS, 4 * NEIGHBOURS)
    zero = starts[np.argmin(np.add.reduceat(gaps, starts))]
    return np.concatenate([-np.cumsum(gaps[:zero][::-1])[::-1], [0.0], np.cumsum(gaps[zero:])])


def _holes(arc: Array, gaps: Array) -> Array:
    """The gaps that are too long to be chance, at the density on one side of them."""
    reach = 2 * NEIGHBOURS
    spans = (arc[reach:] - arc[:-reach]) / reach
    spans[spans == 0] = np.inf  # values that tie by rounding say nothing of the gaps
    spans = np.pad(spans, reach, constant_values=np.inf)
    return np.flatnonzero(gaps > HOLE * np.minimum(spans[: len(gaps)], spans[reach + 1 :]))


def _knots(gaps: Array, holes: Array) -> Array:
    """The ranks at which to estimate: all over, closer in the tails, and where values are few."""
    last = len(gaps)
    even = np.linspace(0, 1, KNOTS)
    tails = special.expit(np.log(last) * (2 * even - 1))
    capped = np.minimum(gaps, np.quantile(gaps, 0.998))
    sparse = [np.searchsorted(s, even * s[-1]) for s in np.cumsum([capped, capped**0.5], axis=1)]
    longest = np.union1d(holes, np.argpartition(gaps, -NEIGHBOURS)[-NEIGHBOURS:])
    ranks = [even * last, tails * last, *sparse, longest, longest + 1]
    return np.unique(np.concatenate(ranks).round().astype(int))


def _local_fits(arc: Array, knots: Array, holes: Array, dispersion: float) -> tuple[Array, Array]:
    """The log density and its variance at each knot, from the widest window that is smooth.

    The window doubles while a quadratic describes its log density. The estimate comes from a
    quartic, whose bias is then small beside its noise. Windows stop at the edges of the support.
    """
    n = len(arc)
    low, high = (knots - NEIGHBOURS).clip(0), (knots + NEIGHBOURS).clip(max=n - 1)
    estimate = np.log(high - low) - np.log((arc[high] - arc[low]).clip(TINY))
    variance = dispersion / (high - low)
    piece = np.searchsorted(holes, knots)
    first, last = np.append(0, holes + 1)[piece], np.append(holes, n - 1)[piece]
    trust = (last - first >= 4 * NEIGHBOURS).astype(float)
    alone = first == last
    # The arc length is least sure among the most extreme values, so other windows omit them.
    margin = min(4 * NEIGHBOURS, n // 200)
    first = np.maximum(first, np.minimum(knots, margin))
    last = np.minimum(last, np.maximum(knots, n - 1 - margin))
    ranks = np.arange(n, dtype=float)
    for reach in 4 * NEIGHBOURS * 2 ** np.arange(int(np.log2(n / NEIGHBOURS))):
        start, stop = arc[np.maximum(knots - reach, first)], arc[np.minimum(knots + reach, last)]
        live = (trust > 0) & (stop > start)
        start, length = start[live], (stop - start)[live]
        edges = start[:, None] + length[:, None] * np.linspace(0, 1, BINS + 1)
        counts = np.diff(np.interp(edges, arc, ranks)).clip(0)
        trust[live] *= np.interp(_misfit(counts) / dispersion, MISFIT, (1.0, 0.0))
        value, noise = _quartic_at(counts, 2 * (arc[knots[live]] - start) / length - 1)
        estimate[live] += trust[live] * (value - np.log(length / BINS) - estimate[live])
        variance[live] += trust[live] * (noise * dispersion - variance[live])
    estimate[alone] = estimate.min() - 1  # outside the support of the others
    return estimate - np.log(n), variance


def _misfit(counts: Array) -> Array:
    """The deviance of each row of counts from a log-quadratic."""
    means = _poisson_fit(counts, degree=2)[2]
    return 2 * special.kl_div(counts, means).sum(-1)


def _quartic_at(counts: Array, position: Array) -> tuple[Array, Array]:
    coefficients, information, _ = _poisson_fit(counts, degree=4)
    basis = legvander(position, 4)
    variance = np.vecdot(basis, np.linalg.solve(information, basis[..., None])[..., 0])
    return np.vecdot(basis, coefficients), variance


def _poisson_fit(counts: Array, degree: int) -> tuple[Array, Array, Array]:
    """Coefficients, information and means of a log-polynomial, by reweighted least squares."""
    basis = legvander(CENTRES, degree)
    products = np.einsum("bi,bj->bij", basis, basis).reshape(BINS, -1)
    means = counts + 0.25
    for _ in range(3):
        information = (means @ products).reshape(-1, degree + 1, degree + 1)
        score = (means * np.log(means) + counts - means) @ basis
        coefficients = np.linalg.solve(information, score[..., None])[..., 0]
        # The bounds keep the equations solvable where most bins are empty.
        means = np.exp((coefficients @ basis.T).clip(-7, 20))
    return coefficients, information, means
