"""Whether the chains agree on what the likelihood sees, so that switched labels are no fault."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from pymc_ppp.core.caveats import Caveat
from pymc_ppp.core.tails import Array
from pymc_ppp.engine.loop import reduce_draws
from pymc_ppp.engine.response import Predictive, Replicator, Response
from pymc_ppp.fit.batch import Batch
from pymc_ppp.fit.source import Fit

DOUBTFUL, UNRELIABLE = 1.01, 1.1
FEWEST_DRAWS = 16  # in a chain
COLUMNS = 15  # of a parameter, and of the fitted values
EVALUATED_VALUES = 2**22
FEWEST_EVALUATED = 48  # draws of each chain


def sampler_caveats(fit: Fit) -> Iterator[Caveat]:
    """What the sampler's own record says."""
    stats, posterior = fit.group("sample_stats"), fit.parameters
    if "diverging" in stats and (count := int(stats["diverging"].sum())):
        yield Caveat(
            "posterior", "unproven", f"the sampler had {count:,} divergence{'s' * (count > 1)}"
        )
    from_pymc = posterior.attrs.get("inference_library") == "pymc"
    if from_pymc and not stats and "sampling_time" not in posterior.attrs:
        text = "the draws come with no record of a sampler, so may be an approximation"
        yield Caveat("posterior", "unproven", text)


def chain_caveats(response: Response) -> Iterator[Caveat]:
    """R-hat of the log density, and its median over the fitted values; or of the replicates."""
    draws = response.draws
    if draws.length < FEWEST_DRAWS or draws.weights is not None or _parameters_agree(response):
        return
    series = _series(response)
    found = []
    if not _agree(series):
        *whole, middle = (_r_hats(part) for part in np.split(series, [1, 2], axis=2))
        found = [*np.concatenate(whole), *([np.median(middle)] if len(middle) else [])]
    r_hat = max([*found, *_recorded(response)], default=1.0)
    noise = _noise(series)
    if r_hat > UNRELIABLE + 2 * noise:
        text = f"the chains disagree on {response.name!r} (R-hat {r_hat:.2f})"
        yield Caveat("mixing", "unproven", text)
    elif r_hat > DOUBTFUL + noise:
        text = f"the chains have not quite converged on {response.name!r} (R-hat {r_hat:.3f})"
        yield Caveat("posterior", "unproven", text)


def _noise(series: Array) -> float:
    """About how far R-hat of so few independent draws can stray by chance."""
    return 3 / series.shape[1] * (2 if len(series) == 1 else 1)


def _halves(series: Array) -> Array:
    return series[:, : series.shape[1] // 2 * 2].reshape(2 * len(series), -1, series.shape[2])


def _r_hats(series: Array) -> Array:
    """Of each column of (chains, draws, columns) that varies. One chain is cut in two."""
    from arviz_stats.base import array_stats

    series = _halves(series) if len(series) == 1 else series
    series = np.nan_to_num(series, posinf=0, neginf=0)
    varying = np.ptp(series, axis=(0, 1)) > 1e-12 * np.abs(series).max(axis=(0, 1), initial=0)
    if not varying.any():
        return np.empty(0)
    with np.errstate(all="ignore"):
        found = array_stats.rhat(series[..., varying], chain_axis=0, draw_axis=1)
    return found[~np.isnan(found)]


def _parameters_agree(response: Response) -> bool:
    """Then so does any function of them, and the likelihood need not be evaluated."""
    fit, likelihood = response.fit, response.likelihood
    arrays = list(fit.parameters.values() if likelihood is None else likelihood.parameters.values())
    columns = []
    for array in (array for array in arrays if set(fit.sample_dims) <= set(array.dims)):
        own = [dim for dim in array.dims if dim not in fit.sample_dims]
        each = max(1, int(COLUMNS ** (1 / max(len(own), 1))))
        some = array.variable.isel({dim: slice(each) for dim in own}).transpose(
            *fit.sample_dims, ...
        )
        if some.size and some.dtype.kind in "biuf":
            chains = int(np.prod(some.shape[: len(fit.sample_dims) - 1]))
            columns.append(some.values.reshape(chains, array.sizes[fit.sample_dims[-1]], -1))
    if not columns or columns[0].shape[1] < FEWEST_DRAWS:
        return likelihood is not None
    return _agree(np.concatenate(columns, axis=2, dtype=float))


@np.errstate(all="ignore")  # what is not finite does not agree
def _agree(series: Array) -> bool:
    """By the plain split R-hat: ArviZ's takes longer to import than most checks take to run."""
    both = _halves(np.concatenate([series, np.abs(series - series.mean(axis=(0, 1)))], axis=2))
    within, between = both.var(axis=1, ddof=1).mean(axis=0), both.mean(axis=1).var(axis=0, ddof=1)
    return bool(
        (between <= within * ((DOUBTFUL + _noise(series)) ** 2 - 1 + 1 / both.shape[1])).all()
    )


def _recorded(response: Response) -> Array:
    """With no model, the sampler's log density stands in for the likelihood's."""
    stats = response.fit.group("sample_stats")
    recorded = stats.get("lp", stats.get("logp"))
    if response.likelihood is not None or recorded is None or recorded.dims != ("chain", "draw"):
        return np.empty(0)
    return _r_hats(recorded.values[..., None])


@dataclass
class _Series:
    """For each draw: two summaries of the whole, and then some single values."""

    replicator: Replicator
    y: Array
    rows: list[Array] = field(default_factory=list)

    def add(self, batch: Batch) -> None:
        predictive, likelihood = Predictive(self.replicator, batch), self.replicator.likelihood
        shape = (predictive.size, len(self.y))
        if likelihood is not None and likelihood.has_tails:
            values = np.broadcast_to(predictive.law.location(), shape)
            whole = [np.zeros(len(values))] * 2
        elif likelihood is None or likelihood.can_simulate:
            values = predictive.replicates
            whole = [values.mean(axis=1), values.std(axis=1)]
        else:
            values, whole = np.zeros(shape), [np.zeros(predictive.size)] * 2
        if likelihood is not None and likelihood.has_density:
            whole[0] = np.broadcast_to(predictive.law.log_density(self.y[None]), shape).sum(axis=1)
        self.rows.append(np.column_stack([*whole, values[:, :: -(-len(self.y) // COLUMNS)]]))

    def __add__(self, later: "_Series") -> "_Series":
        return _Series(self.replicator, self.y, self.rows + later.rows)


def _series(response: Response) -> Array:
    replicator, draws, inputs = response.plan({})
    size, likelihood = response.variable.data.size, response.likelihood
    joint = likelihood is not None and likelihood.event_ndim > 0  # a draw may cost far more
    affordable = 0 if joint else min(EVALUATED_VALUES // size, 4000)
    draws = draws.thinned(max(affordable, FEWEST_EVALUATED * draws.chains))
    start = partial(_Series, replicator, response.variable.values)
    threads = likelihood is None or likelihood.threads
    width = max(4 * size, likelihood.width if likelihood else 0)
    rows = reduce_draws(start, draws, inputs, width=width, threads=threads).rows
    return np.concatenate(rows).reshape(draws.chains, draws.length, -1)
