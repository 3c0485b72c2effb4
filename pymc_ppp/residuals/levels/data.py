"""The observed variables that some levels reach, with their values laid end to end."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pandas as pd

from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import Design, Screening
from pymc_ppp.design.time import Time
from pymc_ppp.engine.response import Predictive, Response
from pymc_ppp.models.protocol import Grouping
from pymc_ppp.residuals.observed import residuals_of
from pymc_ppp.residuals.partner import Partner
from pymc_ppp.residuals.residuals import Residuals

K = TypeVar("K")


@dataclass(frozen=True, eq=False)
class Member:
    """One of those variables. It holds no draws, so it can be sent to a worker."""

    size: int
    partner: Partner | None
    """None for the variable whose loop over the draws is running."""
    residuals: Callable[[Predictive], Residuals] | None
    """None if its values have no residuals of their own, as the parts of a vector do not."""
    by_moments: bool
    """The mean and the variance say better than the density how its residuals move."""

    @classmethod
    def of(cls, response: Response, *, is_running: bool) -> "Member":
        likelihood = response.likelihood
        assert likelihood is not None
        return cls(
            len(response.variable.values),
            None if is_running else Partner.of(response),
            residuals_of(response) if is_scalar(response) else None,
            likelihood.has_moments and (likelihood.normal or likelihood.kind != "continuous"),
        )

    def at(self, predictive: Predictive) -> Predictive:
        return predictive if self.partner is None else self.partner.at(predictive)


def is_scalar(response: Response) -> bool:
    """Whether each value has an ordered law of its own."""
    likelihood = response.likelihood
    assert likelihood is not None
    return likelihood.has_tails and likelihood.kind in ("continuous", "count", "binary", "ordered")


def stacked(designs: Sequence[Design]) -> Design:
    """One design for the values of them all. A column is missing where a design lacks it."""
    if len(designs) == 1:
        return designs[0]
    sizes = [design.size for design in designs]
    screenings = [design.screening for design in designs]
    names = dict.fromkeys(name for design in designs for name in design.groupings)
    places = [design.space for design in designs if design.space is not None]
    return Design(
        sum(sizes),
        _stacked_columns([design.covariates for design in designs], sizes, np.nan),
        {name: _united([own.groupings.get(name) for own in designs], sizes) for name in names},
        frozenset().union(*(design.modelled for design in designs)),
        time=_stacked_time([design.time for design in designs], sizes),
        space=np.hstack(places) if len(places) == len(designs) else None,
        dropout=frozenset().union(*(design.dropout for design in designs)),
        screening=Screening(
            {name: reason for own in screenings for name, reason in own.tainted.items()},
            {key: reason for own in screenings for key, reason in own.doubts.items()},
            _stacked_columns([own.clocks for own in screenings], sizes, -1),
        ),
    )


def _stacked_columns(
    tables: Sequence[Mapping[K, Array]], sizes: list[int], filler: float
) -> dict[K, Array]:
    names = dict.fromkeys(name for table in tables for name in table)
    return {
        name: _end_to_end((table.get(name) for table in tables), sizes, filler) for name in names
    }


def _end_to_end(columns: Iterable[Array | None], sizes: list[int], filler: float) -> Array:
    pairs = zip(columns, sizes, strict=True)
    return np.concatenate([np.full(size, filler) if x is None else x for x, size in pairs])


def _united(groupings: Sequence[Grouping | None], sizes: list[int]) -> Grouping:
    """Groups with the same label are the same group."""
    first, *rest = (pd.Index(own.labels) for own in groupings if own is not None)
    labels = first.append(rest).unique()
    codes = (
        None if own is None else np.append(labels.get_indexer(own.labels), -1)[own.codes]
        for own in groupings
    )
    return Grouping(_end_to_end(codes, sizes, -1), labels.to_numpy())


def _stacked_time(times: Sequence[Time | None], sizes: list[int]) -> Time | None:
    if all(time is None for time in times):
        return None
    moments = [None if time is None else Grouping(time.codes, time.labels) for time in times]  # type: ignore[arg-type]
    codes, labels = _united(moments, sizes)
    ordered = Time.of(labels)
    units = [None if time is None else time.units for time in times]
    return Time(
        np.append(ordered.codes, -1)[codes],
        ordered.labels,
        None if all(own is None for own in units) else _end_to_end(units, sizes, -1),
    )
