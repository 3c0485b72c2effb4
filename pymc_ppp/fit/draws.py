"""Which draws are used, and how arrays of different groups pair up over them."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from pymc_ppp.core.options import require_choice
from pymc_ppp.core.tails import Array
from pymc_ppp.fit.files import reading
from pymc_ppp.fit.source import Fit


@dataclass(frozen=True)
class Stored:
    """An array of draws, unread."""

    variable: xr.Variable
    picks: dict[Hashable, Array]  # the positions in use along each sample dimension
    dims: tuple[Hashable, ...]  # the order in which the other dimensions are read

    @property
    def width(self) -> int:
        return int(np.prod([self.variable.sizes[dim] for dim in self.dims], dtype=int))

    def rows(self, chain: int, draws: Array) -> Any:
        """Some draws of one chain: a NumPy array, or a Dask array if the fit is one."""
        *leading, last = self.picks
        where = np.unravel_index(chain, [len(self.picks[dim]) for dim in leading] or [1])
        indexers: dict[Hashable, Any] = {
            dim: self.picks[dim][i] for dim, i in zip(leading, where, strict=False)
        }
        indexers[last] = _as_slice(self.picks[last][draws])
        part = self.variable.isel(indexers)
        # Read first: a transposed view of a file is read point by point.
        with reading(self.variable):
            data = part.data
        return data.transpose(part.get_axis_num([last, *self.dims]))


def _as_slice(index: Array) -> Array | slice:
    """A slice where one will do, since it copies nothing."""
    step = index[1] - index[0] if len(index) > 1 else 1
    regular = step > 0 and (np.diff(index) == step).all()
    return slice(index[0], index[-1] + 1, step) if regular else index


@dataclass(frozen=True)
class Draws:
    """``length`` visits to each chain, spread evenly: fewer than it has thin it, more repeat."""

    chains: int
    available: int
    length: int
    weights: Array | None = None  # (chains, available)

    @property
    def count(self) -> int:
        return self.chains * self.length

    def thinned(self, count: int) -> "Draws":
        return replace(self, length=min(self.length, -(-count // self.chains)))

    def repeated(self, times: int) -> "Draws":
        return replace(self, length=self.length * times)

    def source(self, visits: Array) -> Array:
        """The stored draw behind each visit."""
        return visits * self.available // self.length

    def blocks(self, chain: int, visits: Array, count: int) -> Array:
        """Which of ``count`` runs of consecutive draws each visit falls in."""
        return (chain * self.length + visits) * count // self.count

    def block_weights(self, count: int) -> Array:
        edges = -(-np.arange(count + 1) * self.count // count)
        if self.weights is None:
            return np.diff(edges).astype(float)
        return np.add.reduceat(self._visited_weights, edges[:-1])

    @property
    def size(self) -> float:
        """The number of draws; under weights, Kish's effective size."""
        if self.weights is None:
            return self.count
        return float(self._visited_weights.sum() ** 2 / (self._visited_weights**2).sum())

    @cached_property
    def _visited_weights(self) -> Array:
        assert self.weights is not None
        return self.weights[:, self.source(np.arange(self.length))].ravel()


def pair(
    arrays: Sequence[xr.DataArray], sample_dims: Sequence[str], weights: xr.DataArray | None
) -> tuple[Draws, list[Stored]]:
    """The draws that all the arrays have, matched by label, in the order of the first."""
    arrays = [*arrays, *([] if weights is None else [weights])]
    arrays = [_with_dims(array, sample_dims) for array in arrays]
    picks = {dim: _common(arrays, dim) for dim in sample_dims}
    stored = [
        Stored(
            array.variable,
            {dim: picks[dim][i] for dim in sample_dims},
            tuple(dim for dim in array.dims if dim not in sample_dims),
        )
        for i, array in enumerate(arrays)
    ]
    *leading, length = (len(picks[dim][0]) for dim in sample_dims)
    chains = int(np.prod(leading, dtype=int))
    if not chains * length:
        raise ValueError("The fit's groups have no draws in common. Draw the replicates again.")
    if weights is None:
        return Draws(chains, length, length), stored
    values = np.array([stored[-1].rows(chain, np.arange(length)) for chain in range(chains)])
    if not (np.isfinite(values).all() and values.min() >= 0 and values.max() > 0):
        raise ValueError("weights must be finite, non-negative and not all 0. Exponentiate logs.")
    return Draws(chains, length, length, values / values.max()), stored[:-1]


def _with_dims(array: xr.DataArray, sample_dims: Sequence[str]) -> xr.DataArray:
    absent = [dim for dim in sample_dims if dim not in array.dims]
    if len(absent) == len(sample_dims):
        raise ValueError(
            f"{array.name!r} has dimensions {array.dims}, and none of {tuple(sample_dims)}. "
            "Pass sample_dims=, and give every group the same ones."
        )
    return array.expand_dims(absent) if absent else array


def _common(arrays: Sequence[xr.DataArray], dim: str) -> list[Array]:
    indexes = [array.get_index(dim) for array in arrays]
    first = indexes[0]
    if all(index.equals(first) for index in indexes):
        return [np.arange(len(first))] * len(arrays)
    labelled = all(dim in array.indexes for array in arrays) and all(i.is_unique for i in indexes)
    # Old converters and NumPyro put the replicates of all chains in one, labelled 0.
    lumped = dim == "chain" and list(first) == [0]
    if lumped or not labelled:
        sizes = " and ".join(dict.fromkeys(f"{a.sizes[dim]} in {a.name!r}" for a in arrays))
        raise ValueError(
            f"The draws cannot be paired: {dim!r} has length {sizes}. Use a statistic of the "
            "data alone, pass model=, cut the posterior to the draws that were replicated, or "
            "draw the replicates again from this posterior."
        )
    found = [index.get_indexer(first) for index in indexes]
    in_all = np.min(found, axis=0) >= 0
    return [where[in_all] for where in found]


def draw_labels(group: xr.Dataset, sample_dims: Sequence[str]) -> xr.DataArray:
    """An array with nothing but a group's sample dimensions."""
    dims = [dim for dim in sample_dims if dim in group.dims]
    coords = group.coords.to_dataset().drop_dims(
        [d for d in group.coords.dims if d not in dims], errors="ignore"
    )
    zeros = np.broadcast_to(0, [group.sizes[dim] for dim in dims])
    return xr.DataArray(zeros, coords.coords, dims, name="draws")


def weights_of(weights: Any, fit: Fit) -> xr.DataArray | None:
    """Weights given as a variable's name, a DataArray or a plain array, over the fit's draws."""
    if isinstance(weights, str):
        named = {**fit.group("sample_stats").data_vars, **fit.parameters.data_vars}
        require_choice("weights variable", weights, named)
        weights = named[weights]
    if weights is None or (
        isinstance(weights, xr.DataArray) and set(weights.dims) == set(fit.sample_dims)
    ):
        return weights
    values = np.asarray(weights, dtype=float)
    groups = [group for group in (fit.parameters, fit.group(fit.predictive_group)) if group]
    templates = [draw_labels(group, fit.sample_dims) for group in groups]
    for template in templates:
        if values.shape in (template.shape, (template.size,)):
            return template.copy(data=values.reshape(template.shape)).rename("weights")
    shapes = " or ".join(dict.fromkeys(str(template.shape) for template in templates))
    raise ValueError(f"weights has shape {values.shape}. Give one for each draw: {shapes}.")
