"""Simulating a statistic and its volumes under a null, and finding what kind of statistic it is."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.engine.loop import reduce_draws
from pymc_ppp.fit.arguments import look_up, required_names
from pymc_ppp.fit.batch import Batch, probe
from pymc_ppp.fit.strata import strata_of
from pymc_ppp.invariant.density_order import Volumes, rounding_error
from pymc_ppp.invariant.nulls import Null
from pymc_ppp.invariant.volumes import BATCH_VALUES, Prober, in_batches, stretches
from pymc_ppp.statistics.calling import caller_of
from pymc_ppp.statistics.named import is_ours
from pymc_ppp.statistics.statistic import Statistic

FEWEST_DRAWS = 100
MOST_COMPONENTS = 3
TRIAL_DRAWS = 1000
INSTEAD = "Use another statistic, or a tail area from pvalue."

Jacobian = Callable[[Array, Array, np.random.Generator], Array]


class Simulation(NamedTuple):
    """Row 0 is the observed data."""

    values: Array
    volumes: Volumes | None  # None for a discrete statistic
    undefined: int


@dataclass
class _Rows:
    """For each data set: the statistic, then its speeds and the sine of its gradients' angle."""

    simulate: Callable[[Batch], Array]
    statistic: Callable[[Array], Array]
    jacobian: Jacobian | None
    parts: list[Array] = field(default_factory=list)

    def add(self, batch: Batch) -> None:
        data = _finite(self.simulate(batch))
        if len(data):
            values = self.statistic(data)
            rest = stretches(self.jacobian(data, values, batch.rng)) if self.jacobian else ()
            self.parts.append(np.column_stack([values, *rest])[np.isfinite(values).all(1)])

    def __add__(self, later: "_Rows") -> "_Rows":
        return _Rows(self.simulate, self.statistic, self.jacobian, self.parts + later.parts)


def simulate(
    null: Null, statistic: Statistic, gradient: Any, seed: int, progressbar: bool
) -> Simulation:
    """The statistic of the data and of each replicate for which it is defined."""
    label, width = statistic.label, len(null.variable.values)
    count = min(null.draws.available, _trial_size(width))
    trial = _finite(null.simulate(probe(null.draws, null.inputs, count, seed + 1)))
    _require_enough(null.draws.count if len(trial) else 0, label)
    call = _callable(statistic, null, trial)
    observed = call(null.variable.values[None])
    if not 1 <= (size := observed.shape[1]) <= MOST_COMPONENTS:
        raise ValueError(f"The statistic {label!r} returns {size} values. Return 1, 2 or 3.")
    if not np.isfinite(observed).all():
        raise ValueError(f"The statistic {label!r} is not finite on the data. {INSTEAD}")
    jacobian = _jacobian(null, call, gradient, trial, label, np.random.default_rng(seed + 2))
    start = partial(_Rows, null.simulate, call, jacobian)
    options: dict[str, Any] = {"seed": seed, "threads": False, "progressbar": progressbar}
    copies = 4 * size  # the data, directions and moved data are in the cache together
    parts = reduce_draws(start, null.draws, null.inputs, width=copies * width, **options).parts
    _require_enough(sum(map(len, parts)), label)
    rows = np.concatenate(parts)
    values, undefined = np.vstack([observed, rows[:, :size]]), null.draws.count - len(rows)
    if jacobian is None:
        return Simulation(values, None, undefined)
    _require_density(values[1:], rows[:, -1], label)
    # The data's own gradient is left out: their scale need not be that of a family's null.
    rest = np.vstack([np.full(size + 1, np.nan), rows[:, size:]])
    return Simulation(values, Volumes(rest[:, :-1], rest.prod(1)), undefined)


def _trial_size(width: int) -> int:
    """How many data sets to study the statistic on: about a batch, or a few of the largest."""
    fewest = int(np.clip(16 * BATCH_VALUES // width, 8, 30))
    return int(np.clip(BATCH_VALUES // width, fewest, TRIAL_DRAWS))


def _finite(data: Array) -> Array:
    finite = np.isfinite(data).all(1)
    return data if finite.all() else data[finite]


def _require_enough(count: int, label: str) -> None:
    if count < FEWEST_DRAWS:
        raise ValueError(
            f"Too few draws: {label!r} is defined for {count} replicates, and a density needs "
            f"{FEWEST_DRAWS}. Draw more, or pass model=."
        )


def _callable(statistic: Statistic, null: Null, trial: Array) -> Callable[[Array], Array]:
    """The function on (data sets, values), giving (data sets, what it returns)."""
    function, variable, owner = statistic.function, null.variable, repr(statistic.label)
    if is_ours(statistic):
        return lambda data: function(data, axis=-1).reshape(len(data), -1)
    names = required_names(function, skip=1)
    if foreign := [name for name in names if name not in null.fit.constants]:
        raise ValueError(
            f"{owner} needs {foreign[0]!r}. An invariant p-value takes a statistic of the data "
            "and constant_data alone; for one with parameters, use pvalue."
        )
    arguments = look_up(names, owner, null.fit, variable.data).arguments
    strata = strata_of(variable, None, None, null.fit.constants)
    few = trial[: 7 if trial.shape[1] <= BATCH_VALUES // 2 else 2]
    caller = caller_of(function, statistic.label, arguments, variable, strata, (few, {}))
    return lambda data: caller(data, {})[:, 0]


def _jacobian(
    null: Null,
    call: Callable[[Array], Array],
    gradient: Any,
    trial: Array,
    label: str,
    rng: np.random.Generator,
) -> Jacobian | None:
    """How to differentiate the statistic, or None if it is discrete."""
    some = trial.ravel()[:: -(-trial.size // (4 * BATCH_VALUES))]
    if np.count_nonzero(np.unique(some, return_counts=True)[1] == 1) < 0.1 * some.size:
        return None  # discrete data
    values = in_batches(call, trial)
    if not (defined := np.isfinite(values).all(1)).all():
        trial, values = trial[defined], values[defined]
    _require_enough(FEWEST_DRAWS if len(trial) > 1 else 0, label)
    if all(np.ptp(column) <= rounding_error(column).max() for column in values.T):
        return None
    prober, smooth, flat = Prober(call, null.tangent, trial).tuned(values, rng)
    if (smooth < 0.01).all() and (flat > 0.95).all():
        return None
    if gradient is not None:
        exact = partial(_exact, _callable(Statistic(gradient, name="gradient"), null, trial), null)
        _require_agreement(exact, prober, values, smooth, rng)
        return exact
    if (smooth > 0.9).all():
        return prober.aligned(values, rng).jacobian
    if (smooth + flat > 0.9).all():
        raise ValueError(_mixed(label))
    raise ValueError(
        f"The statistic {label!r} is not differentiable: it is random, or noisy, or the null fixes "
        f"it but for rounding (as 'normal' does the mean and variance). {INSTEAD}"
    )


def _exact(
    gradient: Callable[[Array], Array], null: Null, data: Array, values: Array, _: Any
) -> Array:
    found = gradient(data)
    if found.shape[1] != (wanted := values.shape[1] * data.shape[1]):
        raise ValueError(
            f"gradient must return {wanted} values, one row of the data's shape for each "
            f"component of the statistic, not {found.shape[1]}."
        )
    rows = found.reshape(*values.shape, -1).swapaxes(0, 1)
    return np.stack([null.tangent(data, row) for row in rows], axis=1)


def _require_agreement(
    exact: Jacobian, prober: Prober, values: Array, smooth: Array, rng: np.random.Generator
) -> None:
    direction = rng.standard_normal(prober.trial.shape[1]) / np.sqrt(prober.trial.shape[1])
    slopes = in_batches(
        lambda data, found: exact(data, found, rng) @ direction, prober.trial, values
    )
    error = np.abs(slopes / prober.slope(prober.trial, values, direction) - 1)
    if ((smooth > 0.9) & ((error < 0.1).mean(0) < 0.8)).any():
        raise ValueError("gradient disagrees with the statistic's slope. Mend it, or leave it out.")


def _mixed(label: str) -> str:
    return (
        f"The statistic {label!r} is part discrete and part continuous, so it has no density. "
        "Check the parts one at a time, round it, or use a tail area from pvalue."
    )


def _require_density(values: Array, sines: Array, label: str) -> None:
    for column in values.T:
        repeats = np.unique(column, return_counts=True)[1]
        if repeats.max() > 20 * np.median(repeats) or len(repeats) < FEWEST_DRAWS // 2:
            raise ValueError(_mixed(label))
    if np.mean(~(sines > 1e-5)) > 0.01:
        raise ValueError(
            f"The components of {label!r} have no joint density, as one can fix another. "
            "Leave one out."
        )
