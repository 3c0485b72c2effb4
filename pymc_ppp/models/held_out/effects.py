"""The effects of groups that the fit has not seen, drawn from their levels."""

from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from pymc_ppp.core.tails import Array
from pymc_ppp.fit.new_rows import Axis
from pymc_ppp.fit.source import Fit
from pymc_ppp.models.latent import Correlated, Independent
from pymc_ppp.models.protocol import Likelihood
from pymc_ppp.models.sampled import data_in_law
from pymc_ppp.models.structure import Level

NUDGE = 1e-3
Axes = Mapping[Hashable, Axis]


def latents_of(likelihood: Likelihood) -> dict[str, xr.DataArray]:
    """The draws that the law and its levels read."""
    latents = dict(likelihood.parameters)
    for level in likelihood.structure().levels:
        latents |= {level.variable: level.draws, **level.parameters}
    return latents


def require_predictable(training: Likelihood, fit: Fit, observed: str, axes: Axes) -> None:
    """Each parameter on new labels must be a level, with effects that act one by one."""
    levels = {level.variable for level in training.structure().levels}
    y = data_in_law(training, fit, observed)[None]
    for name, draws in latents_of(training).items():
        for dim in (dim for dim in draws.dims if dim in axes):
            known = axes[dim].known
            if np.array_equal(known, np.arange(draws.sizes[dim])):
                continue
            if name in training.parameters and not _acts_singly(training, fit, y, name, dim):
                raise _missing(
                    name, dim, axes[dim], "its values act together, as in a walk or a GP"
                )
            if (known < 0).any() and name not in levels:
                raise _missing(name, dim, axes[dim], "it has no learned prior to draw them from")


def with_new_effects(
    likelihood: Likelihood, training: Likelihood, fit: Fit, axes: Axes, rng: np.random.Generator
) -> tuple[Likelihood, dict[str, int]]:
    """With a draw from its level in each place that the fit lacks; and how many those are."""
    wanted = {
        name: unseen
        for name, draws in latents_of(training).items()
        if (unseen := [dim for dim in draws.dims if dim in axes and (axes[dim].known < 0).any()])
    }
    if not wanted:
        return likelihood, {}
    latents, counts = latents_of(likelihood), {}
    for level in (level for level in likelihood.structure().levels if level.variable in wanted):
        draws = level.draws.transpose(*fit.sample_dims, ...)
        dims = wanted.pop(level.variable)
        fresh = draws.copy(data=_drawn(level, latents, fit, dims, axes, rng).reshape(draws.shape))
        for dim in dims:
            draws = draws.where(xr.DataArray(axes[dim].known >= 0, dims=[dim]), fresh)
            counts[level.name] = int((axes[dim].known < 0).sum())
        latents[level.variable] = draws.transpose(*level.draws.dims)
    for name, (dim, *_) in wanted.items():
        reason = "its prior cannot be evaluated for them, so give its predictors as data too"
        raise _missing(name, dim, axes[dim], reason)
    parameters = {name: latents[name] for name in likelihood.parameters}
    return replace(likelihood, parameters=parameters), counts


def _drawn(
    level: Level,
    latents: Mapping[str, xr.DataArray],
    fit: Fit,
    dims: list[Hashable],
    axes: Axes,
    rng: np.random.Generator,
) -> Array:
    own = _flat(level.draws, fit)
    law = level.given({name: _flat(latents[name], fit) for name in level.parameters}, len(own))
    if isinstance(law, Independent):
        return np.broadcast_to(law.law.simulate(rng), own.shape)
    if isinstance(law, Correlated) and level.draws.dims[-1] not in dims:
        return law.effects(rng.standard_normal(own.shape), own)
    reason = "its prior ties its values together, as a series' or a zero sum's does"
    raise _missing(level.name, dims[0], axes[dims[0]], reason)


def _flat(draws: xr.DataArray, fit: Fit) -> Array:
    values = draws.transpose(*fit.sample_dims, ...).values
    return values.reshape(-1, *values.shape[len(fit.sample_dims) :])


def _acts_singly(training: Likelihood, fit: Fit, y: Array, name: str, dim: Hashable) -> bool:
    """Whether no row moves with three of its values, as under a cumulative sum. Two may meet."""
    first = {sample: [0] for sample in fit.sample_dims}
    values = {key: _flat(own.isel(first), fit) for key, own in training.parameters.items()}
    dims = [own for own in training.parameters[name].dims if own not in fit.sample_dims]
    places: Array = np.indices(values[name].shape, sparse=True)[1 + dims.index(dim)]

    def reading(chosen: Array | bool) -> Array:
        shrunk = values[name] * (1 - NUDGE * chosen) if values[name].dtype.kind == "f" else None
        law = training.given(values if shrunk is None else values | {name: shrunk}, 1)
        return (
            law.log_density(y) if training.has_density else law.simulate(np.random.default_rng(0))
        )

    start = reading(False)
    count = min(places.size, 3)
    moved = [~np.isclose(reading(places % count == k), start, 1e-10, 0, True) for k in range(count)]
    return count == 1 or not np.all(moved, axis=0).any()


def _missing(name: str, dim: Hashable, axis: Axis, reason: str) -> ValueError:
    unseen = axis.labels[axis.known < 0]
    which = f"{len(unseen):,} new labels" if len(unseen) else "these labels alone"
    which = f"the new label {str(unseen[0])!r}" if len(unseen) == 1 else which
    return ValueError(
        f"The fit has no values of {name!r} for {which} of {dim!r}, and {reason}. Leave those "
        "rows out; or store their predictions, and pass group='predictions'."
    )
