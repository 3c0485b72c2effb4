"""What an invariant p-value keeps of the statistic's law, for plots and further study."""

import numpy as np
import xarray as xr

from pymc_ppp.core.tails import Array
from pymc_ppp.invariant.density_order import Counted, Smoothed

KEPT = 2000
GRID = {1: (600, 1e-3), 2: (120, 1e-4)}  # points along each component, and the tails left off


def picture(
    values: Array, corrected: Smoothed | Counted, plain: Smoothed | Counted, level: float
) -> xr.Dataset:
    """Some values, and for one or two continuous components the estimates on a grid."""
    if isinstance(corrected, Counted):
        distinct = np.unique(corrected.labels, return_index=True)[1]
        rows = distinct[np.argsort(-corrected.counts[distinct], kind="stable")[:KEPT]]
        more = {"probability": ("point", corrected.counts[rows] / len(values))}
    else:
        rows, more = np.arange(1, len(values), -(-len(values) // KEPT)), {}
    law = xr.Dataset(
        {
            "value": (("point", "component"), values[rows]),
            "counted": ("point", corrected.log_density[rows] <= level),
            **more,
        }
    )
    if isinstance(corrected, Smoothed) and isinstance(plain, Smoothed) and values.shape[1] in GRID:
        return law.merge(_grid(values, corrected, plain, level))
    return law


def _grid(values: Array, corrected: Smoothed, plain: Smoothed, level: float) -> xr.Dataset:
    axes = {f"t{i}": _axis(column, *GRID[values.shape[1]]) for i, column in enumerate(values.T)}
    mesh = np.stack(np.meshgrid(*axes.values(), indexing="ij"), axis=-1)
    arrays: dict[str, Array] = {}
    for density, p, estimate in (("corrected", "p", corrected), ("plain", "p_density", plain)):
        logs = estimate.at(mesh.reshape(-1, len(axes))).reshape(mesh.shape[:-1])
        arrays[p] = np.searchsorted(np.sort(estimate.log_density), logs, "right") / len(values)
        # f* is known up to a constant; this one puts it on the scale of f.
        arrays[density] = np.exp(logs - np.median(estimate.log_density - plain.log_density))
        if estimate is corrected:
            arrays["region"] = logs <= level
    return xr.Dataset({name: (list(axes), array) for name, array in arrays.items()}, axes)


def _axis(column: Array, count: int, tail: float) -> Array:
    """Points over the replicates' bulk: half evenly spaced, and half where they are dense."""
    quantiles = np.quantile(column[1:], np.linspace(tail, 1 - tail, count // 2))
    return np.union1d(quantiles, np.linspace(quantiles[0], quantiles[-1], count // 2))
