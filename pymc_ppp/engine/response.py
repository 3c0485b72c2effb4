"""An observed variable with everything needed to check it, and its state at a batch of draws."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from pymc_ppp.core.tails import Array
from pymc_ppp.engine.replicates import stored_replicates
from pymc_ppp.fit.align import Columns
from pymc_ppp.fit.batch import Batch, probe
from pymc_ppp.fit.draws import Draws, Stored, draw_labels, pair
from pymc_ppp.fit.source import Fit
from pymc_ppp.fit.values import Observed
from pymc_ppp.models.flat import FlatLaw
from pymc_ppp.models.protocol import Likelihood

T = TypeVar("T")
Inputs = Mapping[Hashable, xr.DataArray]


@dataclass(frozen=True)
class Replicator:
    """How a batch becomes replicates. It holds no draws, so it is cheap to send to a worker."""

    columns: Columns
    likelihood: Likelihood | None = None

    def law(self, batch: Batch) -> FlatLaw:
        likelihood = self.likelihood
        assert likelihood is not None
        values = {key[1]: it for key, it in batch.values.items() if key[0] == "law"}  # type: ignore[index]
        draws = len(batch.visits)
        law = likelihood.given(values, draws)
        return FlatLaw(law, draws, likelihood.shape, likelihood.event_ndim, self.columns)


class Predictive:
    """One batch of draws. What several statistics need of it is computed once."""

    def __init__(self, replicator: Replicator, batch: Batch) -> None:
        self.replicator, self.batch, self.size = replicator, batch, len(batch.visits)
        self._shared: dict[Hashable, Any] = {}

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key not in self._shared:
            self._shared[key] = compute()
        return self._shared[key]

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
        inputs: Inputs = {("law", name): it for name, it in self.likelihood.parameters.items()}
        return Replicator(columns, replace(self.likelihood, parameters={})), inputs

    def plan(
        self, extra: Inputs, replicated: bool = True
    ) -> tuple[Replicator, Draws, dict[Hashable, Stored]]:
        """What the loop needs, to give scenes that hold the ``extra`` draws as well."""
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
