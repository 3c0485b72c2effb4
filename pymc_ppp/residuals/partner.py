"""Another observed variable, seen at the draws of the one whose loop is running."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from pymc_ppp.core.tails import Array
from pymc_ppp.engine.response import Inputs, Predictive, Replicator, Response


@dataclass(frozen=True, eq=False)
class Partner:
    """It holds no draws. The batches must hold those of ``partner_inputs``."""

    name: str
    replicator: Replicator

    @classmethod
    def of(cls, response: Response) -> "Partner":
        return cls(response.name, response.plan({})[0])

    def at(self, predictive: Predictive) -> Predictive:
        """At the same draws. Its atoms need random numbers of their own, or they would agree."""

        def build() -> Predictive:
            batch, prefix = predictive.batch, ("partner", self.name)
            keys = [key for key in batch.values if isinstance(key, tuple) and key[:2] == prefix]
            own: dict[Hashable, Array] = {("law", key[2]): batch.values[key] for key in keys}
            seed = int(batch.rng.integers(2**63))
            return Predictive(
                self.replicator, replace(batch, values={**batch.values, **own}, seed=seed)
            )

        return predictive.shared(self, build)


def partner_inputs(response: Response) -> Inputs:
    """The draws that a response's likelihood needs, as a partner looks for them."""
    assert response.likelihood is not None
    drawn = response.likelihood.parameters.items()
    return {("partner", response.name, name): draws for name, draws in drawn}
