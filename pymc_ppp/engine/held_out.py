"""Responses whose values the fit has not seen."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.engine.loop import reduce_draws
from pymc_ppp.engine.response import Inputs, Predictive, Replicator, Response
from pymc_ppp.fit.batch import Batch
from pymc_ppp.fit.draws import draw_labels

PILOT_SHARE = 5  # one draw in so many is set aside for the pilot
PILOT = (2**20, 64, 1024)  # values in all; the fewest replicates, and the most
PILOT_SEED = 1


@dataclass(frozen=True)
class HeldOut(Response):
    """New rows and their replicates are exchangeable, so any statistic of either has a rank."""

    training_lags: tuple[str, ...] = ()
    has_new_groups: bool = False

    @cached_property
    def lags(self) -> tuple[str, ...]:
        own = Response.lags.func(self) if self.likelihood is None else ()  # type: ignore[attr-defined]
        return self.training_lags or own

    @cached_property
    def split(self) -> tuple[Inputs, Inputs]:
        """Inputs that keep a pass to the pilot's draws, and to the others.

        What is learned from the pilot would fit its own replicates better than it fits the data.
        """
        group = self.fit.parameters if self.likelihood else self.fit.group("predictions")
        labels, dim = draw_labels(group, self.fit.sample_dims), self.fit.sample_dims[-1]
        size = labels.sizes[dim]
        count = int(np.clip(size // PILOT_SHARE, 1, PILOT[-1] * size // labels.size + 1))
        parts = slice(count), slice(count if size > 1 else 0, None)
        pilot, ranked = ({("split",): labels.isel({dim: part})} for part in parts)
        return pilot, ranked  # type: ignore[return-value]

    @cached_property
    def pilot(self) -> dict[str, Array]:
        """(draws, values) ``replicates``; and the law's ``location`` and moments, if any."""
        replicator, draws, inputs = self.plan(self.split[0])
        size, likelihood = len(self.variable.values), self.likelihood
        wanted = int(np.clip(PILOT[0] // size, *PILOT[1:]))
        draws = draws.thinned(wanted)
        draws = draws.repeated(max(wanted // draws.count, 1)) if likelihood else draws
        width = max(8 * self.variable.data.size, likelihood.width if likelihood else 0)
        start = partial(_Pilot, replicator)
        parts = reduce_draws(
            start, draws, inputs, width=width, seed=PILOT_SEED, threads=False
        ).parts
        found = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
        valid = np.isfinite(found["replicates"]).all(axis=1)
        if not valid.any():
            raise ValueError(
                f"The replicates of {self.name!r} are undefined for the new rows. Look for NaN in "
                "the fit, and for values in new_data that the model cannot take."
            )
        return {key: array[valid] for key, array in found.items()}


@dataclass
class _Pilot:
    replicator: Replicator
    parts: list[dict[str, Array]] = field(default_factory=list)

    def add(self, batch: Batch) -> None:
        predictive, likelihood = Predictive(self.replicator, batch), self.replicator.likelihood
        part = {"replicates": predictive.replicates}
        if likelihood is not None and likelihood.has_tails:
            part["location"] = predictive.law.location()
            if likelihood.has_moments:
                part["mean"], part["variance"] = predictive.law.moments()
        self.parts.append(part)

    def __add__(self, later: "_Pilot") -> "_Pilot":
        return _Pilot(self.replicator, self.parts + later.parts)


def require_simulated_rows(response: HeldOut) -> None:
    """Statistics of several new rows need replicates that follow their whole design."""
    if response.lags:
        raise ValueError(
            f"The new rows of {response.name!r} are predicted from {response.lags[0]}, a lag that "
            "their replicates would not carry on, so right models would fail. Write the model "
            "with pm.AR, pass predictions simulated step by step, or use pointwise."
        )
    if response.likelihood is not None and response.likelihood.bounds_from_data:
        raise ValueError(
            f"The censoring bounds of {response.name!r} were read off the data, so replicates of "
            "new rows would not follow their design. Give every row its bound, or use pointwise."
        )
