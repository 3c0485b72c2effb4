"""Putting a variable's outcomes on their coordinates."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import xarray as xr

from pymc_ppp.convex_order.bounds import doubled
from pymc_ppp.core.tails import Array
from pymc_ppp.engine.averaging import Outcome
from pymc_ppp.engine.discrepancy import Discrepancy
from pymc_ppp.fit.strata import Strata
from pymc_ppp.results.pvalues import RESERVED


def free_name(name: Hashable) -> Hashable:
    """A user's dimension or coordinate, renamed if a result has a field of that name."""
    return f"{name}_" if name in RESERVED else name


def with_corrected(rows: dict[str, Array]) -> dict[str, Array]:
    return {"p_corrected": doubled(rows["p_uncorrected"]), **rows}


def statistic_rows(
    discrepancies: Sequence[Discrepancy], outcomes: Sequence[Outcome], strata: Strata
) -> xr.Dataset:
    """The rows of one variable, over ``statistic`` and the strata."""
    dims = ("statistic", *map(free_name, strata.sizes))
    repeats = [len(discrepancy.labels) for discrepancy in discrepancies]

    def joined(parts: Iterable[Array]) -> Array:
        array = np.concatenate(list(parts), axis=-1).swapaxes(-1, -2)
        return array.reshape(*array.shape[:-1], *strata.sizes.values())

    corrected = [with_corrected(outcome.rows) for outcome in outcomes]
    rows = {name: joined(own[name] for own in corrected) for name in corrected[0]}
    rows["observed"] = joined(_observed(outcome) for outcome in outcomes)
    weights = _padded([outcome.weights for outcome in outcomes], 0)
    sample = joined(_padded([outcome.sample for outcome in outcomes], 1))
    per_draw = zip(("realised", "replicated", "upper"), sample, strict=True)
    facts = {
        name: [
            np.broadcast_to(own.facts[name], count)
            for own, count in zip(outcomes, repeats, strict=True)
        ]
        for name in outcomes[0].facts
    }
    return xr.Dataset(
        {
            **{name: (dims, array) for name, array in rows.items()},
            **{name: ("statistic", np.concatenate(values)) for name, values in facts.items()},
            **{name: (("chain", "draw", *dims), array) for name, array in per_draw},
            "weight": (("chain", "draw"), np.fmax.reduce(weights)),
        },
        {
            "statistic": [label for discrepancy in discrepancies for label in discrepancy.labels],
            **{free_name(dim): labels for dim, labels in strata.coords.items()},
            **{
                dim: np.arange(size)
                for dim, size in zip(("chain", "draw"), sample.shape[1:3], strict=True)
            },
        },
    )


def _observed(outcome: Outcome) -> Array:
    realised = outcome.sample[0]
    if not outcome.facts["parametric"]:
        return realised[0, 0]
    weights = outcome.weights[..., None, None] * ~np.isnan(realised)
    with np.errstate(invalid="ignore"):
        return np.nansum(realised * weights, axis=(0, 1)) / weights.sum(axis=(0, 1))


def _padded(arrays: list[Array], axis: int) -> list[Array]:
    """Arrays with (chain, draw) from ``axis`` on, filled out with NaN to the same sizes."""
    sizes = np.max([array.shape[axis : axis + 2] for array in arrays], axis=0)
    padded = []
    for array in arrays:
        widths = np.zeros((array.ndim, 2), dtype=int)
        widths[axis : axis + 2, 1] = sizes - array.shape[axis : axis + 2]
        padded.append(np.pad(array, widths, constant_values=np.nan) if widths.any() else array)
    return padded
