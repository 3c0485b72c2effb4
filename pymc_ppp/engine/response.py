"""An observed variable with everything needed to check it, and its state at a batch of draws."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import xarray as xr

from pymc_ppp.core.memo import Memo
from pymc_ppp.core.tails import Array
from pymc_ppp.engine.replicates import stored_replicates
from pymc_ppp.fit.align import Columns
from pymc_ppp.fit.batch import Batch, probe
from pymc_ppp.fit.draws import Draws, Stored, draw_labels, pair
from pymc_ppp.fit.leaks import Leak, leak_of
from pymc_ppp.fit.source import Fit
from pymc_ppp.fit.values import Observed
from pymc_ppp.models.flat import FlatLaw
from pymc_ppp.models.protocol import Likelihood
from pymc_ppp.models.structure import Structure

MOST_COLUMNS = 200  # of a constant that is searched for lags
SPREAD_VALUES = 2**22
Inputs = Mapping[Hashable, xr.DataArray]


@dataclass(frozen=True)
class Replicator:
    """How a batch becomes replicates. It holds no draws, so it is cheap to send to a worker."""

    columns: Columns
    likelihood: Likelihood | None = None

    def law(self, batch: Batch) -> FlatLaw:
        likelihood = self.likelihood
        assert likelihood is not None
        values = {key[1]: array for key, array in batch.values.items() if key[0] == "law"}  # type: ignore[index]
        draws = len(batch.visits)
        law = likelihood.given(values, draws)
        return FlatLaw(law, draws, likelihood.shape, likelihood.event_ndim, self.columns)


class Predictive(Memo):
    """One batch of draws. What several statistics need of it is computed once."""

    def __init__(self, replicator: Replicator, batch: Batch) -> None:
        self.replicator, self.batch, self.size = replicator, batch, len(batch.visits)
        super().__init__()

    @property
    def law(self) -> FlatLaw:
        return self.shared("law", lambda: self.replicator.law(self.batch))

    @property
    def replicates(self) -> Array:
        """One replicate for each draw, as (draws, values)."""
        return self.shared("replicates", self._replicates)

    @property
    def has_nan(self) -> bool:
        return self.shared("nan", lambda: bool(np.isnan(self.replicates.min())))

    def _replicates(self) -> Array:
        if self.replicator.likelihood is None:
            return self.replicator.columns.take(self.batch.values["replicates"])
        return self.law.simulate(self.batch.rng)


@dataclass(frozen=True)
class Response:
    """With a likelihood, replicates are drawn afresh; without, the stored ones are read."""

    fit: Fit
    variable: Observed
    likelihood: Likelihood | None
    paired_name: str | None = None
    weights: xr.DataArray | None = None
    notes: tuple[str, ...] = ()
    """What a result should say of how its values were chosen."""
    refused: Mapping[str, str] = field(default_factory=dict)
    """The fit's other observed variables that can get no verdict, each with the reason."""
    feedback: tuple[str, ...] = ()
    """Predictors that are no plain lags, but were found to depend on earlier values."""

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def has_tails(self) -> bool:
        """Whether exact tails may be used: every proof needs θ drawn given the data."""
        return self.likelihood is not None and self.likelihood.has_tails and not self.fit.is_prior

    @property
    def places(self) -> Array:
        """Each value's flat position in the likelihood's own shape."""
        assert self.likelihood is not None
        return np.ravel(self.likelihood.positions)[self.variable.present] + self.variable.copy

    def flattened(self, column: Array) -> Array:
        """From an array that broadcasts to the likelihood's shape, to an entry for each value."""
        assert self.likelihood is not None
        return np.broadcast_to(column, self.likelihood.shape).ravel()[self.places]

    @property
    def columns(self) -> set[Hashable]:
        """The names that can give an entry for each value."""
        data = self.variable.data
        return {*self.fit.constants.variables, *data.coords, *data.dims}

    def replicated_with(self) -> dict[str, Array]:
        """The values; and those of other variables on these rows whose stored replicates differ."""
        own, stored = self.variable, self.fit.group(self.fit.predictive_group)
        others = self.fit.observed.items() if self.likelihood is None else ()
        return {self.name: own.values} | {
            name: data.values.ravel()[own.present].astype(float)
            for name, data in others
            if name != self.name and name in stored and data.shape == own.data.shape
        }

    @cached_property
    def lags(self) -> tuple[str, ...]:
        """The names of its own lags among the predictors; with no model, among the constants."""
        found = (
            name
            for name, x in self.given_columns()
            if leak_of(x, self.variable.values, exact=True) is Leak.LAG
        )
        likelihood = self.likelihood
        fed = likelihood is not None and likelihood.conditioned and len(self.fit.observed) == 1
        return (*found, *self.feedback, *["its own data"] * fed)

    def given_columns(self) -> Iterator[tuple[str, Array]]:
        """What the replicates are drawn given: the predictors; or with no model, the fit's data."""
        if self.likelihood is not None:
            predictors = {**self.likelihood.predictors, **self.likelihood.offsets}.items()
            yield from ((name, self.flattened(x).astype(float)) for name, x in predictors)
            return
        data, present = self.variable.data, self.variable.present
        for name, array in (*self.fit.observed.items(), *self.fit.constants.items()):
            alike = array.shape[: data.ndim] == data.shape and array.dtype.kind in "biuf"
            if alike and name != self.name and array.size <= MOST_COLUMNS * data.size:
                for column in array.values.reshape(data.size, -1).T:
                    yield str(name), column[present].astype(float)

    @property
    def draws(self) -> Draws:
        return self.plan({})[1]

    @property
    def has_draws(self) -> bool:
        """False for a statistic with a null of its own, on a fit with no replicates."""
        stored = self.fit.group(self.fit.predictive_group)
        return self.likelihood is not None or bool(stored) or self.paired_name is not None

    def spread(self, count: int, extra: Inputs, seed: int) -> Predictive:
        """A few draws from all along the first chain."""
        replicator, draws, stored = self.plan(extra)
        if self.likelihood is not None:  # each draw may hold a large covariance
            count = min(count, max(SPREAD_VALUES // max(self.likelihood.width, 1), 1))
        picks = np.unique((np.arange(count) + 0.5) * draws.available // count).astype(int)
        values = {key: np.asarray(array.rows(0, picks)) for key, array in stored.items()}
        return Predictive(replicator, Batch(0, picks, values, None, seed))

    def refitted(self, values: Array, posterior: xr.Dataset) -> "Response":
        """The same model on other values (as ``variable.values``) and their own draws.

        ``posterior`` has the model's own order of dimensions and labels.
        """
        assert self.likelihood is not None
        fit = replace(
            self.fit,
            groups={**self.fit.groups, "posterior": posterior},
            sample_dims=("chain", "draw"),
        )
        parameters = {name: posterior[name] for name in self.likelihood.parameters}
        variable = replace(self.variable, values=np.asarray(values, dtype=float))
        return Response(fit, variable, replace(self.likelihood, parameters=parameters))

    @cached_property
    def _source(self) -> tuple[Replicator, Inputs]:
        if self.likelihood is None:
            array, columns = stored_replicates(self.fit, self.variable, self.paired_name)
            return Replicator(columns), {"replicates": array}
        columns = Columns.of(self.places, int(np.prod(self.likelihood.shape, dtype=int)))
        inputs: Inputs = {
            ("law", name): array for name, array in self.likelihood.parameters.items()
        }
        bare = replace(self.likelihood, parameters={}, structure=Structure)
        return Replicator(columns, bare), inputs

    def plan(
        self, extra: Inputs, replicated: bool = True
    ) -> tuple[Replicator, Draws, dict[Hashable, Stored]]:
        """What the loop needs, to give batches that hold the ``extra`` draws as well."""
        replicator, inputs = self._source if replicated else (Replicator(Columns(None)), {})
        inputs = {**inputs, **extra} or {"draws": self._any_draws()}
        draws, stored = pair(list(inputs.values()), self.fit.sample_dims, self.weights)
        return replicator, draws, dict(zip(inputs, stored, strict=True))

    def probe(
        self, count: int, extra: Inputs | None = None, replicated: bool = True, seed: int = 0
    ) -> Predictive:
        """A predictive of the first few draws."""
        replicator, draws, stored = self.plan(extra or {}, replicated)
        return Predictive(replicator, probe(draws, stored, count, seed))

    def _any_draws(self) -> xr.DataArray:
        """A law with no parameters still needs to know how many draws to make."""
        group = self.fit.parameters or self.fit.group(self.fit.predictive_group)
        if not group:
            raise ValueError("The fit has no draws. Fill its posterior with pm.sample.")
        return draw_labels(group, self.fit.sample_dims)
