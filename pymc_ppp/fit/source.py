"""Opening a fit, and finding its groups."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import xarray as xr

from pymc_ppp.core.options import listing, require_choice
from pymc_ppp.fit.files import EXPECTED, open_file
from pymc_ppp.fit.observed import observed_variables
from pymc_ppp.fit.sampler import Sampler, sampler_of
from pymc_ppp.fit.storage import keeping_copies

PARAMETER_GROUPS = {
    "posterior_predictive": "posterior",
    "prior_predictive": "prior",
    "predictions": "posterior",
}


@dataclass(frozen=True)
class Fit:
    """A read-only view of the user's groups. Draws stay unread until a batch needs them."""

    groups: Mapping[str, xr.Dataset]
    predictive_group: str
    sample_dims: tuple[str, ...]
    held_out: bool = False
    """The data are new rows, and every array is in the model's own order."""
    sampler: Sampler = "unseen"
    """What made the posterior, by the groups as the user brought them."""

    def group(self, name: str) -> xr.Dataset:
        """A group, or an empty Dataset."""
        return self.groups[name] if name in self.groups else xr.Dataset()

    def with_groups(self, **groups: xr.Dataset) -> "Fit":
        return replace(self, groups={**self.groups, **groups})

    @property
    def is_prior(self) -> bool:
        return self.predictive_group == "prior_predictive"

    @property
    def parameters(self) -> xr.Dataset:
        """The posterior; or the prior, for a prior predictive check."""
        return self.group(PARAMETER_GROUPS[self.predictive_group])

    @property
    def constants(self) -> xr.Dataset:
        return self.group("constant_data")

    @property
    def recorded_log_density(self) -> xr.DataArray | None:
        """The sampler's, over the sample dimensions.

        Of several step methods, PyMC keeps the last one's, and leaves the others' at 0.
        """
        stats = self.group("sample_stats")
        recorded = stats.get("lp", stats.get("logp"))
        if recorded is None or not recorded.size or not set(self.sample_dims) <= set(recorded.dims):
            return None
        steps = [dim for dim in recorded.dims if dim not in self.sample_dims]
        last = recorded.isel(dict.fromkeys(steps, -1), drop=True).transpose(*self.sample_dims)
        return last if last.values.any() else None

    @cached_property
    def observed(self) -> dict[str, xr.DataArray]:
        """The data in memory under the user's names, with NaN at gaps, imputed ones included."""
        if not self.group("observed_data"):
            raise ValueError(
                "The fit has no observed_data. pm.sample fills it for variables with observed=; "
                "for other samplers, pass the PyMC model=, or observed_data= to ArviZ's converter."
            )
        return observed_variables(self.group("observed_data"), self.parameters, self.sample_dims)


@contextmanager
def open_fit(
    data: Any,
    group: str = "posterior_predictive",
    sample_dims: str | Sequence[str] | None = None,
) -> Iterator[Fit]:
    """View ``data`` as a fit. A file is opened for reading only, and closed afterwards."""
    require_choice("group", group, PARAMETER_GROUPS)
    is_path = isinstance(data, str | os.PathLike)
    opening = open_file(Path(data).expanduser()) if is_path else nullcontext(data)
    with opening as tree, keeping_copies():
        yield _view(tree, group, sample_dims)


def _view(data: Any, group: str, sample_dims: str | Sequence[str] | None) -> Fit:
    if isinstance(data, xr.DataTree):
        groups = {name: node.to_dataset() for name, node in data.children.items()}
    elif isinstance(data, Mapping) and not isinstance(data, xr.Dataset):
        groups = dict(data)  # an InferenceData is a mapping of Datasets
    else:
        raise TypeError(f"Expected {EXPECTED}, not a {type(data).__name__}.")
    groups = {name: found for name, found in groups.items() if isinstance(found, xr.Dataset)}
    names = [name for name in (group, PARAMETER_GROUPS[group]) if name in groups]
    if not names and {"prior", "prior_predictive"} & set(groups):
        raise ValueError(
            "The fit has only prior draws. Run pm.sample, or pass group='prior_predictive'."
        )
    if not names and group == "prior_predictive":
        raise ValueError(
            "The fit has no prior draws. Run idata.update(pm.sample_prior_predictive())."
        )
    groups |= {name: _with_draw_dims(groups[name]) for name in names}
    dims = _sample_dims([groups[name] for name in names], sample_dims)
    groups |= {name: _unstacked(groups[name], dims) for name in names}
    return Fit(groups, group, dims, sampler=sampler_of(groups))


def _with_draw_dims(group: xr.Dataset) -> xr.Dataset:
    """Selecting one chain or one draw leaves its label, but drops its dimension."""
    dropped = [dim for dim in ("chain", "draw") if dim in group.coords and not group[dim].ndim]
    return group.expand_dims(dropped) if dropped else group


def _unstacked(group: xr.Dataset, dims: tuple[str, ...]) -> xr.Dataset:
    """A group that was stacked while another was not, back over the sample dimensions."""
    stacked = [dim for dim in group.dims if set(dims) == set(group.get_index(dim).names) - {dim}]
    return group.unstack(stacked) if stacked else group


def _sample_dims(drawn: list[xr.Dataset], asked: str | Sequence[str] | None) -> tuple[str, ...]:
    present = list(dict.fromkeys(str(dim) for group in drawn for dim in group.dims))
    if asked is not None:
        dims = (asked,) if isinstance(asked, str) else tuple(asked)
        for dim in dims if drawn else ():
            require_choice("sample dimension", dim, present)
        if "sample" not in dims and (left := {"chain", "draw"} & set(present) - set(dims)):
            raise ValueError(f"sample_dims leaves out {listing(left)}. Name all that index draws.")
        return dims
    dims = tuple(dim for dim in ("chain", "draw") if dim in present)
    if dims or not drawn:
        return dims
    if "sample" in present:
        return ("sample",)
    raise ValueError(
        f"The fit has no chain or draw dimension. Pass sample_dims=, from: {listing(present)}."
    )
