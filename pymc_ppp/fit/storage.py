"""Reading draws from a file without holding it in memory, and without reading it many times."""

from __future__ import annotations

import itertools
import math
import tempfile
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from pymc_ppp.fit.files import reading

if TYPE_CHECKING:
    from pymc_ppp.fit.draws import Stored

SPAN_BYTES = 2**24


def file_chunks(stored: Stored) -> dict[Hashable, int] | None:
    """The chunks of the file behind an array; None if it is in memory or is Dask's to read."""
    variable = stored.variable
    chunks = variable.encoding.get("preferred_chunks")
    if variable.chunks or not chunks or set(chunks) != set(variable.dims):
        return None
    if variable.nbytes <= SPAN_BYTES:
        return None
    corner = (slice(1),) * variable.ndim
    with reading(variable):
        if np.shares_memory(variable[corner].values, variable[corner].values):  # it is in memory
            return None
    return {dim: min(chunks[dim], size) for dim, size in variable.sizes.items()}


def draws_per_read(stored: Stored) -> int:
    """How many draws to read together, so that each chunk is read once."""
    *_, draw = stored.picks
    if stored.variable.chunks:
        chunk = stored.variable.chunksizes[draw][0]
        return chunk if chunk * stored.width * 8 <= 16 * SPAN_BYTES else 1
    return chunks[draw] if (chunks := file_chunks(stored)) else 1


@dataclass
class _Copies:
    """Temporary copies by draw, each beside its original, so that the original's id stays taken."""

    stack: ExitStack
    made: dict[int, tuple[xr.Variable, xr.Variable]] = field(default_factory=dict)

    def of(self, stored: Stored, chunks: dict[Hashable, int]) -> xr.Variable:
        if id(stored.variable) not in self.made:
            folder = self.stack.enter_context(tempfile.TemporaryDirectory(prefix="pymc_ppp_"))
            _copy_by_draw(stored, chunks, path := Path(folder) / "draws.nc")
            copy = self.stack.enter_context(xr.open_dataarray(path, engine="h5netcdf", cache=False))
            self.made[id(stored.variable)] = stored.variable, copy.variable
        return self.made[id(stored.variable)][1]


_KEPT: ContextVar[_Copies | None] = ContextVar("copies", default=None)


@contextmanager
def keeping_copies() -> Iterator[None]:
    """Within this, every pass over an array's draws reads the same temporary copy."""
    with ExitStack() as stack:
        stack.callback(_KEPT.reset, _KEPT.set(_Copies(stack)))
        yield


@contextmanager
def readable_by_draw(stored: Stored) -> Iterator[Stored]:
    """The array itself; or, if its file is chunked by observation, a temporary copy by draw."""
    chunks = file_chunks(stored)
    if chunks is None or _is_by_draw(stored, chunks):
        yield stored
        return
    with ExitStack() as stack:
        copies = _KEPT.get() or _Copies(stack)
        yield replace(stored, variable=copies.of(stored, chunks))


def _is_by_draw(stored: Stored, chunks: dict[Hashable, int]) -> bool:
    *chains, draw = stored.picks
    slab = chunks[draw] * stored.width
    fits = slab * stored.variable.dtype.itemsize <= 2 * SPAN_BYTES
    passes = math.prod(chunks[dim] for dim in chains)
    return passes <= 2 and (fits or slab <= math.prod(chunks.values()))


def _copy_by_draw(stored: Stored, chunks: dict[Hashable, int], path: Path) -> None:
    import h5netcdf

    variable = stored.variable
    *chains, draw = stored.picks
    tile = dict(chunks)
    for dim in reversed(variable.dims):  # whole chunks, as many as the budget holds
        room = max(1, SPAN_BYTES // (8 * math.prod(tile.values())))
        tile[dim] = min(variable.sizes[dim], tile[dim] * room)
    span = min(tile[draw], max(1, SPAN_BYTES // (8 * stored.width)))
    layout = {**tile, **dict.fromkeys(chains, 1), draw: span}
    with h5netcdf.File(path, "w") as file:
        file.dimensions = dict(variable.sizes)
        dtype = np.promote_types(variable.dtype, np.int8)  # netCDF has no booleans
        copy = file.create_variable("draws", variable.dims, dtype, chunks=tuple(layout.values()))
        starts = [range(0, size, tile[dim]) for dim, size in variable.sizes.items()]
        for corner in itertools.product(*starts):
            where = tuple(
                slice(start, min(start + tile[dim], size))
                for start, (dim, size) in zip(corner, variable.sizes.items(), strict=True)
            )
            with reading(variable):
                values = variable[where].values
            copy[where] = values
