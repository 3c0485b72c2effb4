"""A fit's arrays, put in the order of a PyMC model's dimensions and labels."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ppp.core.options import listing
from pymc_ppp.fit.align import axis_number, is_unnamed, permutation
from pymc_ppp.fit.source import Fit


class NotTheFits(ValueError):
    """The refusal of a model that has been shown not to have made this fit."""

    def __str__(self) -> str:
        return (
            f"The model is not the fit's: {self.args[0]}. Pass the model that was sampled; if "
            "predictions for new rows went into the fit, redo them with predictions=True."
        )


class Alignment:
    """Matches dimensions by name and their positions by label, without reading any draws."""

    def __init__(self, model: Any, fit: Fit) -> None:
        self.model, self.fit = model, fit
        self.resizable = {dim for data in model.data_vars for dim in self._dims(data.name)}
        """The dimensions that ``pm.set_data`` may have changed since sampling."""
        self._holders = [*fit.observed.values(), fit.constants, fit.parameters]

    def ordered(self, name: str, array: xr.DataArray, ndim: int) -> xr.DataArray:
        """An array as the model's variable ``name`` has it, after any sample dimensions."""
        samples = [dim for dim in self.fit.sample_dims if dim in array.dims]
        own = [str(dim) for dim in array.dims if dim not in samples]
        if ndim == 0 and all(array.sizes[dim] == 1 for dim in own):  # ArviZ pads scalars
            array, own = array.isel(dict.fromkeys(own, 0)), []
        if len(own) != ndim:
            raise NotTheFits(f"{name!r} has {ndim} dimensions in it, and {len(own)} in the fit")
        dims = (*samples, *self._in_order(name, own))
        orders = {dim: order for dim in own if (order := self.order(dim, array)) is not None}
        array = array.isel(orders) if orders else array
        return array if dims == array.dims else array.transpose(*dims)

    def order(self, dim: str, array: xr.DataArray) -> np.ndarray | None:
        """The positions that put an array's labels in the model's order, if they are not."""
        wanted = None if self.fit.held_out else self.labels(dim)
        if wanted is None or dim not in array.indexes or array.indexes[dim].equals(wanted):
            return None
        labels = array.indexes[dim]
        if (order := permutation(labels, wanted)) is not None:
            return order
        renamed = not labels.isin(wanted).any() or labels.equals(pd.RangeIndex(len(labels)))
        if len(labels) == len(wanted) and renamed:
            return None
        if len(labels) != len(wanted):
            found = f"{len(labels):,} labels in the fit's {array.name!r}, not {len(wanted):,}"
        else:
            found = f"other labels in the fit's {array.name!r}: {listing(labels[labels != wanted])}"
        raise NotTheFits(f"the dimension {dim!r} has {found}")

    def length(self, dim: str) -> int | None:
        """The length that a dimension had in the fit."""
        return next((held.sizes[dim] for held in self._holders if dim in held.dims), None)

    def _dims(self, name: str) -> tuple[str | None, ...]:
        return tuple(self.model.named_vars_to_dims.get(name, ()))

    def _in_order(self, name: str, own: list[str]) -> list[str]:
        named = [*self._dims(name), *[None] * len(own)][: len(own)]
        rest = [dim for dim in own if dim not in named]
        if all(map(is_unnamed, rest)):
            rest.sort(key=lambda dim: axis_number(dim) or 0)
        return [dim if dim in own else rest.pop(0) for dim in named]

    def labels(self, dim: str) -> pd.Index | None:
        """The model's labels; or the fit's own, if the model has none or has been given others."""
        stored = next((held.indexes[dim] for held in self._holders if dim in held.indexes), None)
        if stored is None:
            return None
        if self.fit.held_out:
            return stored
        if self.model.coords.get(dim) is not None:
            labels = pd.Index(list(self.model.coords[dim]))
            if dim not in self.resizable:
                return labels
        elif dim in self.model.coords or is_unnamed(dim):
            labels = pd.RangeIndex(len(stored))
        else:
            return stored
        return stored if permutation(stored, labels) is None else labels
