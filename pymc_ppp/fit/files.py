"""Opening a netCDF file or a Zarr store, and telling when it is damaged."""

import itertools
import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

EXPECTED = "an InferenceData, a DataTree, or the path of a netCDF file or Zarr store of one"
DATA_GROUPS = ("observed_data", "constant_data")
LOST = "pymc_ppp_lost"  # in a variable's encoding: the error that reading it should give
PLAINLY_FILLED = 30  # values other than the filler, in a chunk whose other draws have none
# What h5py, Zarr and their codecs raise of bytes that make no sense.
READ_ERRORS = (OSError, ValueError, KeyError, RuntimeError, TypeError, EOFError)


@contextmanager
def open_file(path: Path) -> Iterator[xr.DataTree]:
    """The fit in a file, for reading only. Its data are loaded, and its draws are not."""
    if not path.exists():
        raise FileNotFoundError(f"There is no {str(path)!r}. Expected {EXPECTED}.")
    if path.is_dir() and "zarr" not in xr.backends.list_engines():
        raise ValueError(f"{str(path)!r} is a folder. To read a Zarr store, install zarr.")
    with ExitStack() as stack:
        try:
            tree = stack.enter_context(_open_zarr(path) if path.is_dir() else _open_netcdf(path))
        except READ_ERRORS as error:
            raise ValueError(
                f"Cannot read {str(path)!r}. Expected a whole netCDF file or Zarr store, "
                "as a fit's to_netcdf or to_zarr writes."
            ) from error
        for group in (tree[name] for name in DATA_GROUPS if name in tree.children):
            for variable in group.variables.values():
                with reading(variable):
                    variable.load()
        yield tree


@contextmanager
def reading(variable: xr.Variable) -> Iterator[None]:
    """Around a read of a variable's values, which may be the first sign of damage to its file."""
    if LOST in variable.encoding:
        raise ValueError(variable.encoding[LOST])
    try:
        yield
    except READ_ERRORS as error:
        raise ValueError(
            f"Cannot read the fit's values ({error}): its file is damaged. Copy or save it again."
        ) from error


def _open_netcdf(path: Path) -> xr.DataTree:
    import h5py

    with h5py.File(path) as file:  # if this fails within h5netcdf, its destructor fails as well
        dict(file.attrs)
    return xr.open_datatree(path, engine="h5netcdf", cache=False)


def _open_zarr(path: Path) -> xr.DataTree:
    import zarr

    tree, root = xr.open_datatree(path, engine="zarr", cache=False), zarr.open_group(path, mode="r")
    for group, node in tree.children.items():
        for name, variable in node.data_vars.items():
            if _has_lost_chunk(root[f"{group}/{name}"], variable.dims, path):
                node.variables[name].encoding[LOST] = (
                    f"The Zarr store {str(path)!r} lacks a chunk of {name!r} in {group}. "
                    "Copy or save it again."
                )
    return tree


def _has_lost_chunk(array: Any, dims: tuple[Any, ...], store: Path) -> bool:
    """Zarr reads an absent chunk as its fill value, and writes none that holds only that.

    A chunk is taken as lost if it would be all NaN, if no real-valued draw is left at all, or if
    its other draws are far from that value.
    """
    shape = array.shards or array.chunks
    grid = [range(math.ceil(size / step)) for size, step in zip(array.shape, shape, strict=True)]
    stored = {
        chunk: (store / array.path / array.metadata.encode_chunk_key(chunk)).exists()
        for chunk in itertools.product(*grid)
    }
    if all(stored.values()) or array.dtype.kind not in "biuf":
        return False
    filler = array.fill_value or 0
    columns = [axis for axis, dim in enumerate(dims) if dim not in ("chain", "draw", "sample")]
    real_draws = array.dtype.kind == "f" and len(columns) < len(dims)
    if np.isnan(filler) or (real_draws and not any(stored.values())):
        return True
    lacking = {tuple(chunk[axis] for axis in columns) for chunk in stored if not stored[chunk]}
    for chunk in filter(stored.__getitem__, stored):
        if (place := tuple(chunk[axis] for axis in columns)) in lacking:
            lacking.remove(place)
            where = tuple(
                slice(i * step, (i + 1) * step) for i, step in zip(chunk, shape, strict=True)
            )
            if np.count_nonzero(array[where] != filler) >= PLAINLY_FILLED:
                return True
    return False
