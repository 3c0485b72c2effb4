"""From per-draw tails to a p-value, its Monte Carlo error and its valid form."""

from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from pymc_ppp.core.mcse import block_error
from pymc_ppp.core.tails import TINY, Array, Tails

ALTERNATIVES = ("two-sided", "greater", "less")
TIE_SHARES = {"mid": 0.5, "inclusive": 1.0}

SMALL_TAIL = 0.01
# Past this relative error a small tail rests on a few draws. The tail estimator's limit is lower,
# because its per-draw values are then so skewed that the error itself is underestimated.
ROUGH_ERROR = {"indicator": 0.3, "tail": 0.1}


class Precision(IntEnum):
    """How far a row's p-value can be taken at its word."""

    PLAIN = 0
    ROUGH = 1  # an order of magnitude
    BOUND = 2  # the smaller tail is below the resolution
    CONSTANT = 3  # the statistic never varies
    UNDEFINED = 4
    FALLBACK = 5  # the leave-one-out weights failed, so the corrected value is a bound


def indicator(observed: Array, replicated: Array, tolerance: Array | float = 0.0) -> Tails:
    """Tails that are 0 or 1, and undefined where either value is."""
    above = replicated > observed + tolerance
    below = replicated < observed - tolerance
    tie = above == below
    if not tie.any():
        return Tails.continuous(below, above)
    undefined = np.isnan(replicated) | np.isnan(observed)
    return Tails(below, np.where(undefined, np.nan, tie) if undefined.any() else tie, above)


def sides(tails: Tails, tie_share: float) -> tuple[Array, Array]:
    """The lower and the upper tail, each with its share of a tie."""
    if tails.tie.ndim == 0 and tails.tie == 0:
        return tails.below, tails.above
    shared = tie_share * tails.tie
    return tails.below + shared, tails.above + shared


@dataclass
class Tally:
    """Weighted sums of per-draw tails, by blocks of consecutive draws."""

    tie_share: float
    blocks: dict[int, Array] = field(default_factory=dict)  # each holds the lower and upper sums
    totals: dict[str, Array] = field(default_factory=dict)

    def add(self, tails: Tails, blocks: Array, weights: Array | None) -> None:
        """Add a batch, whose draws lie in the given (ascending) blocks."""
        lower, upper = sides(tails, self.tie_share)
        folded = np.minimum(lower, upper)
        if np.ndim(tails.tie):
            np.minimum(folded, 0.5, out=folded)
        terms = {"tie": tails.tie, "folded": folded, "lower": lower, "upper": upper}
        if np.isnan(folded.min(initial=0)):
            undefined = np.isnan(folded)
            terms = {name: np.where(undefined, 0.0, term) for name, term in terms.items()}
            terms["undefined_weight"] = undefined
            _add_to(self.totals, "undefined", undefined.sum(axis=0))
        if weights is not None:
            column = weights.reshape(-1, *[1] * (folded.ndim - 1))
            terms = {name: term * column if term.ndim else term for name, term in terms.items()}
        self._add_blocks(terms.pop("lower"), terms.pop("upper"), blocks)
        for name, term in terms.items():
            if term.ndim:
                _add_to(self.totals, name, term.sum(axis=0, dtype=float))

    def _add_blocks(self, lower: Array, upper: Array, blocks: Array) -> None:
        starts = np.flatnonzero(np.diff(blocks, prepend=-1))
        if len(starts) == 1:
            sums = np.array([lower.sum(axis=0), upper.sum(axis=0)], dtype=float)[None]
        else:
            sums = np.stack(
                [np.add.reduceat(side, starts) for side in (lower, upper)], 1, dtype=float
            )
        for number, pair in zip(blocks[starts].tolist(), sums, strict=True):
            _add_to(self.blocks, number, pair)

    def __add__(self, other: "Tally") -> "Tally":
        both = Tally(self.tie_share, dict(self.blocks), dict(self.totals))
        for number, pair in other.blocks.items():
            _add_to(both.blocks, number, pair)
        for name, total in other.totals.items():
            _add_to(both.totals, name, total)
        return both


def _add_to(sums: dict, key: int | str, term: Array) -> None:
    sums[key] = sums[key] + term if key in sums else term


def estimate(
    tally: Tally,
    block_weights: Array,
    size: float,
    estimator: str,
    alternative: Array | str,
    resolution: Array | float,
) -> dict[str, Array]:
    """Each row's p-values. ``size`` is the number of draws, or Kish's size under weights."""
    blocks = [tally.blocks[number] for number in range(len(block_weights))]
    sums = sum(blocks)
    zero = np.zeros(np.shape(sums)[1:])
    tie, folded, lost, undefined = (
        tally.totals.get(name, 0) + zero
        for name in ("tie", "folded", "undefined_weight", "undefined")
    )
    total = block_weights.sum()
    with np.errstate(invalid="ignore", divide="ignore"):
        defined = np.where(total - lost > 1e-12 * total, total - lost, np.nan)
        lower, upper = np.minimum(sums / defined, 1)
    # An undefined replicate counts against significance, in both tails.
    less, greater = np.minimum((sums + lost) / total, 1)
    if estimator == "indicator":
        less, greater = ((side * size + 0.5) / (size + 1) for side in (less, greater))
        both = 2 * np.minimum(less, greater)
    else:
        both = (2 * folded + lost) / total
    q = np.where(alternative == "two-sided", both, np.where(alternative == "less", less, greater))
    q = np.where(np.isnan(defined), 1.0, np.clip(q, TINY, 1))

    # Mid tails sum to 1, so the smaller one gives the error of both without losing digits.
    use_lower = (lower < upper) & (tally.tie_share == 0.5)
    error = _error_of_chosen(blocks, use_lower, block_weights, size) * total / defined
    if estimator == "indicator":
        error = np.hypot(error, 1 / (size + 1))  # a count of 0 is not a certain 0
    rows = {"p": upper, "p_lower": lower, "mcse": error, "p_uncorrected": q, "tie": tie / defined}
    mark = marks(rows, estimator, resolution)
    return {**rows, "undefined": undefined.astype(int), "mark": mark}


def _error_of_chosen(blocks: list[Array], use_lower: Array, weights: Array, size: float) -> Array:
    """Of each row's lower or upper sums, a few rows at a time so that none is copied whole."""
    chosen, errors = use_lower.ravel(), []
    for start in range(0, chosen.size, step := 2**17 // len(blocks)):
        rows = slice(start, start + step)
        series = [np.where(chosen[rows], *pair.reshape(2, -1)[:, rows]) for pair in blocks]
        errors.append(block_error(np.array(series), weights, size))
    return np.concatenate(errors).reshape(use_lower.shape)


def marks(rows: dict[str, Array], estimator: str, resolution: Array | float) -> Array:
    small = np.minimum(rows["p"], rows["p_lower"])
    cases = {
        Precision.UNDEFINED: np.isnan(small),
        Precision.CONSTANT: rows["tie"] > 1 - 1e-12,
        Precision.BOUND: small < resolution * (1 - 1e-9),
        Precision.ROUGH: (small < SMALL_TAIL) & (rows["mcse"] > ROUGH_ERROR[estimator] * small),
    }
    return np.select(list(cases.values()), list(cases), Precision.PLAIN).astype(np.int8)


def running_mean(values: Array, weights: Array, points: int = 40) -> tuple[Array, Array, Array]:
    """Counts of draws, and the mean of the first so many values with its Monte Carlo error."""
    counts = np.unique(np.geomspace(min(10, len(values)), len(values), points).round().astype(int))
    means, errors = [], []
    for count in counts:
        head = values[:count]
        kept = weights[:count].reshape(-1, *[1] * (head.ndim - 1)) * ~np.isnan(head)
        starts = np.unique(np.arange(64) * count // 64)
        sums = np.add.reduceat(np.nan_to_num(head) * kept, starts)
        block_weights = np.add.reduceat(weights[:count], starts)
        with np.errstate(invalid="ignore", divide="ignore"):
            means.append(sums.sum(axis=0) / kept.sum(axis=0))
            errors.append(block_error(sums, block_weights, count))
    return counts, np.array(means), np.array(errors)
