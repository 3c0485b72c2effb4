"""Whether the chains agree on what the likelihood sees, so that switched labels are no fault."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import xarray as xr
from scipy import special

from pymc_ppp.core.caveats import Caveat
from pymc_ppp.core.r_hat import r_hat
from pymc_ppp.core.tails import Array
from pymc_ppp.engine.loop import reduce_draws
from pymc_ppp.engine.response import Predictive, Replicator, Response
from pymc_ppp.engine.separation import Separation
from pymc_ppp.fit.batch import Batch
from pymc_ppp.fit.draws import Draws, Stored

DOUBTFUL, UNRELIABLE = 1.01, 1.1
FEWEST_DRAWS = 16  # in a chain; with fewer, R-hat is mostly noise
CONTRASTS = 15  # of the fitted values; enough that a few wild values cannot sway their quartile

# A large fit is first judged on thinned chains: as many draws as hold FIRST_LOOK_VALUES values,
# within these bounds. With that many, chains whose R-hat is 1.05 come out as settled less than once
# in 100 times. If they are not settled, the look is repeated with MORE_DRAWS times as many.
FIRST_LOOK_VALUES = 2**20
FIRST_LOOK_DRAWS, MOST_FIRST_DRAWS = 400, 4000
SETTLED = 1.005
LARGE_LAW = 10_500  # numbers; a mean and a covariance of 100 × 100 are just below it
MORE_DRAWS = 3
AUTOCORRELATION_TIME = 10  # draws; a single value's R-hat may be as noisy as this makes it
STRAY = 1e-3  # the chance that the worst of them goes beyond that noise
MOST_ENTRIES = 100  # to judge one by one; among more, some would seem doubtful by chance


def chain_caveats(response: Response) -> Iterator[Caveat]:
    """The caveat for the largest R-hat, if that is beyond what chance gives chains so long."""
    if response.weights is not None:  # the draws alone are then not meant to be the posterior's
        return
    found = _r_hats(response)
    if unreliable := [each.value for each in found if each.is_unreliable]:
        text = f"the chains disagree on {response.name!r} (R-hat {max(unreliable):.2f})"
        yield Caveat("mixing", "unproven", text)
    elif doubtful := [each.value for each in found if each.is_doubtful]:
        worst = max(doubtful)
        text = f"the chains have not quite converged on {response.name!r} (R-hat {worst:.3f})"
        yield Caveat("posterior", "unproven", text)


@dataclass(frozen=True)
class _RHat:
    value: float
    noise: float
    """About how far the R-hat of so few independent draws can stray by chance."""

    @classmethod
    def of(cls, series: Array) -> "_RHat":
        """The upper quartile over the last axis of (chains, draws, columns).

        One chain is cut in two.
        """
        chains, length, columns = series.shape
        if chains == 1:
            length //= 2
            series = series[:, : 2 * length].reshape(2, length, columns)
        series = np.nan_to_num(series, posinf=0, neginf=0)
        values = np.array([r_hat(series[..., column]) for column in range(columns)])
        varying = values[~np.isnan(values)]
        return cls(
            float(np.quantile(varying, 0.75, method="higher")) if len(varying) else 1.0, 3 / length
        )

    @classmethod
    def of_worst(cls, separation: Separation, effective: float) -> "_RHat":
        """The plain R-hat of the value on which the chains part most; 1 if chance explains it.

        Sums would drown a single value. ``effective`` is a chain's number of effective draws.
        """
        ratios, freedom = separation.ratios(), len(separation.chains) - 1
        by_chance = special.chdtri(freedom, STRAY / max(len(ratios), 1)) / freedom / effective
        worst, noise = np.sqrt(1 + ratios.max(initial=0)), np.sqrt(1 + by_chance) - 1
        return cls(float(worst) if worst > 1 + noise else 1.0, float(noise))

    @property
    def is_doubtful(self) -> bool:
        return self.value > DOUBTFUL + self.noise

    @property
    def is_unreliable(self) -> bool:
        return self.value > UNRELIABLE + 2 * self.noise


def _r_hats(response: Response) -> list[_RHat]:
    is_judged = response.draws.length >= FEWEST_DRAWS
    if response.likelihood is None:  # the sampler's log density stands in for the likelihood's
        return _of_record(response) + (_of_summaries(response) if is_judged else [])
    if not is_judged:
        return []
    return _of_large_law(response) if _is_large_law(response) else _of_summaries(response)


def _of_record(response: Response) -> list[_RHat]:
    """Of the sampler's log density, if the fit has it."""
    recorded = response.fit.recorded_log_density
    if recorded is None:
        return []
    series = recorded.values.reshape(-1, recorded.shape[-1], 1)
    series = _by_chain(series, _stacked_chains(recorded))
    return [_RHat.of(series)] if series.shape[1] >= FEWEST_DRAWS else []


def _is_large_law(response: Response) -> bool:
    """Whether a few parameters give a covariance too large to factorise hundreds of times."""
    likelihood, inputs = response.likelihood, response.plan({})[2]
    assert likelihood is not None
    is_large = likelihood.width > LARGE_LAW
    are_few = sum(stored.width for stored in inputs.values()) <= MOST_ENTRIES
    return likelihood.event_ndim > 0 and is_large and are_few


def _of_large_law(response: Response) -> list[_RHat]:
    """Of every entry of its parameters; and of the law itself, if anything speaks for that."""
    _, draws, inputs = response.plan({})
    entries = np.concatenate([_entries(stored, draws) for stored in inputs.values()], axis=2)
    entries = _by_chain(entries.astype(float), _stacked_chains(response.fit.parameters))
    found = [_RHat.of(entry) for entry in np.split(entries, entries.shape[2], axis=2)]
    if any(each.is_unreliable for each in found):  # labels may be switched, so the law decides
        return _of_summaries(response)
    density = _of_record(response) or _look(response, draws.thinned(FEWEST_DRAWS * draws.chains))
    if any(each.is_doubtful for each in [*found, *density]):
        return found + _look(response, draws.thinned(_first_look(response)))
    return found


def _entries(stored: Stored, draws: Draws) -> Array:
    """All of a parameter's draws, as (chains, draws, entries)."""
    chains = [stored.rows(chain, np.arange(draws.length)) for chain in range(draws.chains)]
    return np.asarray(chains).reshape(draws.chains, draws.length, -1)


def _of_summaries(response: Response) -> list[_RHat]:
    """Of all the draws; or of fewer, if those plainly agree or plainly disagree."""
    draws, count = response.draws, _first_look(response)
    while True:
        some = draws.thinned(count)
        found = _look(response, some)
        # Among few draws, chance alone often takes R-hat past SETTLED. For 400, this is 1.01.
        settled = max(SETTLED, 1 + 4 / some.count)
        agree = all(each.value <= settled for each in found)
        if agree or any(each.is_unreliable for each in found) or some.length == draws.length:
            return found
        count *= MORE_DRAWS


def _first_look(response: Response) -> int:
    """How many draws it takes."""
    likelihood = response.likelihood
    cost = max(response.variable.data.size, likelihood.width if likelihood else 0)
    affordable = min(FIRST_LOOK_VALUES // cost, MOST_FIRST_DRAWS)
    return max(affordable, FIRST_LOOK_DRAWS, FEWEST_DRAWS * response.draws.chains)


def _look(response: Response, draws: Draws) -> list[_RHat]:
    """Each summary's, at these draws."""
    replicator, _, inputs = response.plan({})
    fit, likelihood, y = response.fit, response.likelihood, response.variable.values
    chains = _stacked_chains(fit.parameters if likelihood else fit.group(fit.predictive_group))
    if chains is not None and len(chains) == draws.available:
        chains = chains[draws.source(np.arange(draws.length))]
    parts = _parts(draws, chains)
    start = partial(_Summaries, replicator, y, _Contrasts.of(len(y)), parts)
    threads = likelihood is None or likelihood.threads
    width = max(4 * response.variable.data.size, likelihood.width if likelihood else 0)
    found = reduce_draws(start, draws, inputs, width=width, threads=threads)
    summaries = (np.concatenate(own) for own in zip(*found.batches, strict=True))
    series = (summary.reshape(draws.chains, draws.length, -1) for summary in summaries)
    r_hats = [_RHat.of(_by_chain(each, chains)) for each in series]
    if found.separation.chains and not any(each.is_unreliable for each in r_hats):
        share = min(draws.available / draws.length / AUTOCORRELATION_TIME, 1)
        r_hats.append(_RHat.of_worst(found.separation, share * np.sum(parts == 0)))
    return r_hats


def _parts(draws: Draws, chains: Array | None) -> Array:
    """For each visit, the chain that it counts in, or −1. One chain is cut in two."""
    visits = _by_chain(np.arange(draws.count).reshape(draws.chains, -1), chains)
    if len(visits) == 1:
        visits = visits[0, : visits.size // 2 * 2].reshape(2, -1)
    parts = np.full(draws.count, -1)
    parts[visits] = np.arange(len(visits))[:, None]
    return parts.reshape(draws.chains, -1)


def _stacked_chains(drawn: xr.Dataset | xr.DataArray) -> Array | None:
    """Each draw's chain, if the chains were stacked into one dimension, as by ``extract``."""
    is_stacked = "chain" in drawn.coords and "chain" not in drawn.dims
    return np.ravel(drawn["chain"].values) if is_stacked else None


def _by_chain(series: Array, chains: Array | None) -> Array:
    """Stacked draws, parted into their chains again if those are long enough to be judged."""
    if chains is None or series.shape[:2] != (1, len(chains)):
        return series
    parts = [series[0, chains == chain] for chain in np.unique(chains)]
    length = min(map(len, parts))
    return np.stack([part[:length] for part in parts]) if length >= FEWEST_DRAWS else series


@dataclass(frozen=True)
class _Contrasts:
    """A few sums with random signs, among which all the values are dealt at random."""

    order: Array
    signs: Array
    starts: Array

    @classmethod
    def of(cls, size: int) -> "_Contrasts":
        rng, count = np.random.default_rng(0), min(size, CONTRASTS)
        starts = np.arange(count) * size // count
        return cls(rng.permutation(size), rng.choice([-1.0, 1.0], size), starts)

    def __call__(self, values: Array) -> Array:
        if values.shape[1] == 1:  # every value has this one
            return values.copy()
        dealt = values.take(self.order, axis=1).astype(float, copy=False)
        dealt *= self.signs
        return np.add.reduceat(dealt, self.starts, axis=1)


@dataclass
class _Summaries:
    """For each batch, a few summaries that every value enters, each as (draws, columns)."""

    replicator: Replicator
    y: Array
    contrasts: _Contrasts
    parts: Array
    batches: list[list[Array]] = field(default_factory=list)
    separation: Separation = field(default_factory=Separation)

    def add(self, batch: Batch) -> None:
        self.batches.append(list(self._of(Predictive(self.replicator, batch))))

    def _of(self, predictive: Predictive) -> Iterator[Array]:
        likelihood = self.replicator.likelihood
        if likelihood is not None and likelihood.has_density:
            yield _total(predictive.law.log_density(self.y[None]))
        if likelihood is not None and likelihood.has_tails:
            yield self._dealt(predictive.law.location(), predictive.batch)
        elif likelihood is None or likelihood.can_simulate:
            replicates = predictive.replicates.astype(float, copy=False)
            total = _total(replicates)
            yield total
            yield _squares(replicates - total / len(self.y))
            yield _squares(replicates - self.y)
            yield self._dealt(replicates, predictive.batch)

    def _dealt(self, values: Array, batch: Batch) -> Array:
        """The contrasts of these values, which are also followed one by one."""
        parts = self.parts[batch.chain, batch.visits]
        every = np.broadcast_to(values, (len(parts), values.shape[1]))
        self.separation.add(every, parts)
        return self.contrasts(every)

    def __add__(self, later: "_Summaries") -> "_Summaries":
        separation = self.separation + later.separation
        return replace(self, batches=self.batches + later.batches, separation=separation)


def _squares(differences: Array) -> Array:
    return _total(np.square(differences, out=differences))


def _total(values: Array) -> Array:
    """Each draw's sum. A value that is not finite is left out, as it would hide all the others."""
    total = values.sum(axis=1, keepdims=True)
    if np.isfinite(total).all():
        return total
    return values.sum(axis=1, keepdims=True, where=np.isfinite(values))
