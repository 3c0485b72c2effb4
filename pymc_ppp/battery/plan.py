"""Which checks run, each one's share of α, and the ledger of what they leave."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import xarray as xr

from pymc_ppp.battery.ledger import NOTHING_TO_ASK, ledger_of
from pymc_ppp.checks.check import Check
from pymc_ppp.checks.registry import shares_of, split
from pymc_ppp.core.caveats import Caveat
from pymc_ppp.core.entries import Entry, unchecked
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
    ledger: Sequence[Entry]
    """Each part of the model, and what could be asked of it: checked, or with a reason."""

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
        owners, sourceless = all_sources(responses, designs)
        owners, left_out = selected(owners, var_names, filter_vars)
        sourceless += [unchecked(name, "which var_names leaves out") for name in left_out]
        proposed = _with_distinct_labels(owners)
        families = {check: share for check, share in proposed.items() if share}

        counted = [response for source, response in owners.items() if source.counted]
        replicates = min((own.draws.count * repeats_of(own) for own in counted), default=1)
        too_many = _out_of_reach(split(families), replicates, alpha)
        shares = split({check: share for check, share in families.items() if check not in too_many})

        reasons = {
            check: check.obstacle if check in shares else NOTHING_TO_ASK for check in proposed
        }
        reasons |= dict.fromkeys(too_many, f"which would need more than {replicates:,} replicates")
        # The response's values can cause an obstacle, so the others must not gain that share.
        total = sum(shares.values())
        shares = {check: share / total for check, share in shares.items() if not reasons[check]}
        if not shares:
            raise ValueError("There are too few observations for any check. Use pointwise.")
        ledger = ledger_of(responses, designs, declared, owners, reasons, sourceless)
        return cls(responses, designs, owners, shares, ledger)

    @property
    def counted(self) -> bool:
        """Whether some variable is compared with its replicates, for want of residuals."""
        return any(source.counted for source in self.owners)

    @property
    def caveats(self) -> tuple[Caveat, ...]:
        """Checks that must allow for feedback or dropout have their laws only in large samples."""
        caveats = []
        for response, design in zip(self.responses, self.designs, strict=True):
            if response.likelihood is None and design.lagged and not response.lags:
                text = f"the replicates may be drawn given a lag of {response.name!r}"
                caveats.append(Caveat("data", "unproven", text))
            elif design.feedback or design.dropout:
                text = f"large-sample laws hold under the feedback or dropout in {response.name!r}"
                caveats.append(Caveat("data", "assumed", text))
        return tuple(caveats)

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


def _with_distinct_labels(sources: Iterable[Source]) -> dict[Check, float]:
    """The sources' checks and their families' shares. No two of a variable have one label."""
    shares, seen = {}, Counter[tuple[str, str]]()
    for source in sources:
        for check, share in shares_of(source).items():
            key = source.name, check.label
            seen[key] += share > 0
            shares[replace(check, number=seen[key]) if seen[key] > 1 else check] = share
    return shares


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
