"""The null law of an invariant p-value, as a source of data sets for the loop over draws."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import scipy
import xarray as xr

from pymc_ppp.battery.named import require_replicable
from pymc_ppp.core.caveats import Caveat, guarantee
from pymc_ppp.core.options import listing, require_choice
from pymc_ppp.core.tails import Array
from pymc_ppp.distributions.frozen import Joint, event_ndim_of, turn_of, univariate
from pymc_ppp.engine.guarantee import caveats_of
from pymc_ppp.engine.response import Predictive, Replicator, Response
from pymc_ppp.fit.batch import Batch
from pymc_ppp.fit.draws import Draws, Stored
from pymc_ppp.fit.source import Fit
from pymc_ppp.fit.values import Observed, variable_of

NULLS = "a frozen SciPy distribution, 'normal', or a function (rng, size) that returns data sets"
POSTERIOR_CAVEAT = Caveat(
    "method", "unproven", "the ranking under a posterior predictive depends on the observed data"
)


def _anywhere(data: Array, vectors: Array) -> Array:
    return vectors


@dataclass(frozen=True)
class Null:
    """``simulate`` gives a batch's data sets, as (draws, values)."""

    description: str
    fit: Fit
    variable: Observed
    simulate: Callable[[Batch], Array]
    draws: Draws
    inputs: Mapping[Hashable, Stored] = field(default_factory=dict)
    tangent: Callable[[Array, Array], Array] = _anywhere
    guarantee: str = "proven"
    doubled: bool = False


def default_draws(variable: Observed) -> int:
    """As many data sets as take about a second."""
    return int(np.clip(10**7 // len(variable.values), 20_000, 200_000))


def null_of_fit(responses: list[Response], draws: int | None) -> Null:
    """The fit's predictive law of its one chosen variable."""
    if len(responses) > 1:
        names = listing(response.name for response in responses)
        raise ValueError(
            f"An invariant p-value is of one variable. Pass var_names=, from: {names}."
        )
    (response,) = responses
    require_replicable(response)
    fit, variable = response.fit, response.variable
    replicator, visits, inputs = response.plan({})
    # Replicates that share a draw of a wide prior would clump, and leave false gaps in the density.
    if response.likelihood is not None and not fit.is_prior:
        draws = draws or default_draws(variable)
        visits = visits.repeated(-(-draws // visits.count))
    caveats = ([] if fit.is_prior else [POSTERIOR_CAVEAT]) + list(caveats_of(responses))
    return Null(
        f"the {fit.predictive_group.replace('_', ' ')} of {response.name!r}",
        fit,
        variable,
        partial(_replicates, replicator),
        visits.thinned(draws or visits.count),
        inputs,
        guarantee=guarantee(caveats),
        doubled=not fit.is_prior,
    )


def _replicates(replicator: Replicator, batch: Batch) -> Array:
    return Predictive(replicator, batch).replicates


def null_of_sample(data: Any, null: Any, draws: int | None) -> Null:
    """The law that ``null`` names, for a plain array."""
    sample: Any = np.atleast_1d(np.ma.asarray(data))
    if sample.dtype.kind not in "biuf":
        raise TypeError("With null=, data must be an array of numbers. For a fit, leave null out.")
    variable = variable_of(xr.DataArray(sample.astype(float).filled(np.nan), name="data"), {})
    count = draws or default_draws(variable)
    made = partial(
        Null,
        fit=Fit({}, "posterior_predictive", ()),
        variable=variable,
        draws=Draws(1, count, count),
    )
    if isinstance(null, str):
        require_choice("null", null, ["normal"])
        if len(variable.values) < 3 or not np.ptp(variable.values):
            raise ValueError("null='normal' needs at least three values, not all equal.")
        return made(
            "a Normal law, given the mean and variance",
            simulate=partial(_on_sphere, variable.values),
            tangent=_along_sphere,
        )
    if isinstance(null, scipy.stats.rv_continuous | scipy.stats.rv_discrete):
        raise TypeError(
            f"Freeze the null, as in scipy.stats.{null.name}(...). To check a whole location-scale "
            "family, freeze any member and use a statistic that ignores location and scale."
        )
    if hasattr(null, "rvs") or hasattr(null, "icdf"):
        scalar = hasattr(null, "median")
        law = (
            univariate(null, turn_of(variable.values))
            if scalar
            else Joint(null, event_ndim_of(null))
        )
        draw = partial(_from_frozen, law, sample.shape)
        return made("a fixed distribution", simulate=partial(_drawn, draw, variable))
    if not callable(null):
        raise TypeError(f"null must be {NULLS}, not a {type(null).__name__}.")
    return made("the given simulator", simulate=partial(_drawn, null, variable))


def _from_frozen(law: Any, shape: tuple[int, ...], rng: np.random.Generator, size: int) -> Array:
    return law.draw(rng, (size, *shape))


def _drawn(draw: Callable[..., Any], variable: Observed, batch: Batch) -> Array:
    size, shape = len(batch.visits), variable.data.shape
    try:
        sets = np.asarray(draw(batch.rng, size), dtype=float)
    except Exception as error:
        raise ValueError(
            f"The null failed with {type(error).__name__}: {error}. It must be {NULLS}."
        ) from error
    if sets.squeeze().shape != tuple(length for length in (size, *shape) if length != 1):
        raise ValueError(f"The null must return shape {(size, *shape)}, not {sets.shape}.")
    sets = sets.reshape(size, -1)
    return sets[:, variable.present] if variable.missing else sets


def _on_sphere(values: Array, batch: Batch) -> Array:
    """Uniform among the data sets with the mean and variance of ``values``."""
    sets = batch.rng.standard_normal((len(batch.visits), len(values)))
    sets -= sets.mean(1, keepdims=True)
    sets *= (values.std() * np.sqrt(len(values) / np.vecdot(sets, sets)))[:, None]
    sets += values.mean()
    return sets


def _along_sphere(data: Array, vectors: Array) -> Array:
    radius = data - data.mean(-1, keepdims=True)
    radius *= -(np.vecdot(radius, vectors) / np.vecdot(radius, radius))[..., None]
    radius += vectors
    radius -= vectors.mean(-1, keepdims=True)
    return radius
