"""The data that a PyMC model reads."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors

from pymc_ppp.fit.new_rows import Template
from pymc_ppp.fit.source import Fit
from pymc_ppp.models.compat import held_data
from pymc_ppp.models.pymc.alignment import Alignment
from pymc_ppp.models.pymc.data import ModelData, container, observed_by
from pymc_ppp.models.pymc.graph.program import value_sources


def pymc_template(model: Any, fit: Fit, names: Sequence[str], latents: Collection[str]) -> Template:
    """For these observed variables, whose laws read the ``latents``."""
    alignment = Alignment(model, fit)
    rvs = [ModelData(alignment).observed(name) for name in names]
    if imputed := [name for name, rv in zip(names, rvs, strict=True) if rv.name != name]:
        raise ValueError(
            f"PyMC imputes the gaps of {imputed[0]!r}, which ties the model to its training rows. "
            "Fit it without those rows; or store predictions, and pass group='predictions'."
        )
    unrecorded = {data.name for data in model.data_vars} - {*fit.constants.data_vars}
    stored = {**(held_data(model)["constant_data"] if unrecorded else {}), **fit.constants}
    constants = {
        data.name: alignment.ordered(data.name, stored[data.name], data.ndim)
        for data in model.data_vars
        if data.name in stored
    }
    observed = {
        name: alignment.ordered(name, fit.observed[name], model[name].ndim)
        for name in observed_by(model, fit.observed)
    }
    aliases = aliases_of(model)
    kept = {*latents, *(rv.name for rv in model.free_RVs if rv.name in fit.parameters)}
    draws = {name: alignment.ordered(name, fit.parameters[name], model[name].ndim) for name in kept}
    read = value_sources([x for rv in rvs for x in rv.owner.inputs])
    needed = {aliases.get(x.name, x.name) for x in read if x.name and x.name in model.named_vars}
    constants = {name: array for name, array in constants.items() if name not in aliases}
    return Template(observed, constants, needed, xr.Dataset(draws), aliases)


def aliases_of(model: Any) -> dict[str, str]:
    """From the name of each ``pm.Data`` that is observed, to its variable's."""
    held = {rv.name: container(model.rvs_to_values[rv]) for rv in model.observed_RVs}
    return {data.name: name for name, data in held.items() if data in set(model.data_vars)}


def changed_data(model: Any, fit: Fit) -> list[str]:
    """The ``pm.Data`` that hold other values now than when the model was fitted."""
    restore = ModelData(Alignment(model, fit)).restored
    used = set(ancestors([*model.observed_RVs, *map(model.rvs_to_values.get, model.observed_RVs)]))
    shared = [data for data in model.data_vars if isinstance(data, SharedVariable) and data in used]
    pairs = {data.name: (restore(data).data, data.get_value(borrow=True)) for data in shared}
    return [
        name
        for name, (then, now) in pairs.items()
        if isinstance(now, np.ndarray)
        if np.shape(then) != now.shape or not np.allclose(then, now, 1e-6, 0, equal_nan=True)
    ]
