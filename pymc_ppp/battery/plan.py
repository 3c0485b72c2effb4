"""Which checks run, and each one's share of α. The response's values play no part."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import xarray as xr

from pymc_ppp.checks.check import Check
from pymc_ppp.checks.registry import battery_of, split
from pymc_ppp.core.options import joined
from pymc_ppp.design.declared import Declared
from pymc_ppp.design.design import Design
from pymc_ppp.design.reading import design_of
from pymc_ppp.engine.response import Response
from pymc_ppp.residuals.registry import all_sources
from pymc_ppp.residuals.selection import selected
from pymc_ppp.residuals.source import Source

FEWEST_REPLICATES = 4000


@dataclass(frozen=True)
class Battery:
    responses: Sequence[Response]
    designs: Sequence[Design]
    owners: Mapping[Source, Response]
    """Each source, with the response whose draws it reads."""
    shares: Mapping[Check, float]
    unchecked: Sequence[str]
    """The parts of the model that got no check, each with its reason."""

    @classmethod
    def of(
        cls,
        responses: Sequence[Response],
        declared: Declared,
        alpha: float,
        var_names: Any,
        filter_vars: str | None,
    ) -> "Battery":
        designs = [design_of(response, declared) for response in responses]
        owners, unchecked = all_sources(responses, designs)
        owners, left_out = selected(owners, var_names, filter_vars)
        unchecked += [f"{joined(left_out)}, which var_names leaves out"] if left_out else []
        families = {
            check: share for source in owners for check, share in battery_of(source).items()
        }
        counted = [response for source, response in owners.items() if source.counted]
        replicates = min((own.draws.count * repeats_of(own) for own in counted), default=1)
        if dropped := _out_of_reach(split(families), replicates, alpha):
            labels = joined(check.label for check in dropped)
            unchecked.append(f"{labels}, which need more than {replicates:,} replicates")
        shares = split({check: share for check, share in families.items() if check not in dropped})
        if not (total := sum(shares.values())):
            raise ValueError("There are too few observations for any check. Use pointwise.")
        shares = {check: share / total for check, share in shares.items()}
        return cls(responses, designs, owners, shares, unchecked)

    @property
    def counted(self) -> bool:
        """Whether some variable is compared with its replicates, for want of residuals."""
        return any(source.counted for source in self.owners)

    def by_response(self) -> Iterator[tuple[int, Response, dict[Check, float]]]:
        """Each response that has checks, with its number and their shares."""
        for number, response in enumerate(self.responses):
            checks = (check for check in self.shares if self.owners[check.source] is response)
            if shares := {check: self.shares[check] for check in checks}:
                yield number, response, shares


class Scores(NamedTuple):
    variables: dict[str, xr.Dataset]
    adjusted: dict[Check, float]
    can_fail: bool
    """The draws allow a p-value as low as α."""


def corrected(check: Check, variables: Mapping[str, xr.Dataset]) -> float:
    """A check's own p-value."""
    rows = variables[check.source.name]
    position = rows.indexes["statistic"].get_loc(check.label)
    return float(rows.variables["p_corrected"].values[position])


def repeats_of(response: Response) -> int:
    """How many replicates each draw gives, where they are counted."""
    return 1 if response.likelihood is None else -(-FEWEST_REPLICATES // response.draws.count)


def _out_of_reach(
    shares: Mapping[Check, float], replicates: int, alpha: float
) -> dict[Check, None]:
    """The counted checks of the design that are too many for any of them to fail.

    A family keeps as many members as its share can bear. The statistics of the data always stay.
    """
    least, families = sum(shares.values()) / (replicates + 1) / alpha, defaultdict(list)
    for check in shares:
        if check.source.counted and check.topic in ("mean", "spread", "groups", "time", "space"):
            families[check.source, check.family].append(check)
    dropped = []
    for members in families.values():
        sides = 1 if members[0].upper == 1 else 2
        dropped += members[int(sum(shares[check] for check in members) / (sides * least)) :]
    return dict.fromkeys(dropped)
