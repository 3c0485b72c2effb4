"""An observed variable's graph, cut at its parents: draws go in, and data are constants."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pytensor.tensor as pt
import xarray as xr
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_ppp.core.options import listing
from pymc_ppp.core.tails import Array
from pymc_ppp.fit.source import PARAMETER_GROUPS
from pymc_ppp.models.compat import MINIBATCH
from pymc_ppp.models.pymc.alignment import NotTheFits
from pymc_ppp.models.pymc.data import ModelData
from pymc_ppp.models.pymc.graph.lowering import lowered
from pymc_ppp.models.pymc.graph.program import Program, by_pytensor, evaluate, is_uncertain

AGREEMENT = 1e-3  # of a stored Deterministic with its recomputed value, relative to its size


@dataclass(frozen=True)
class Conditional:
    """A distribution whose only inputs are the ``inputs``, one for each of the ``parameters``."""

    rv: Variable
    inputs: list[Variable]
    parameters: dict[str, xr.DataArray]
    first_draw: list[Array]
    conditioned: bool
    own_data: list[Variable]
    """The constants that hold this variable's own observations."""

    def end_draws(self, sample_dims: tuple[str, ...]) -> list[Array]:
        """The first draw and the last; or the first alone, where another would cost a chunk."""
        if any(values.chunks for values in self.parameters.values()):
            return self.first_draw
        last = (_draw(values, sample_dims, -1) for values in self.parameters.values())
        return [np.concatenate(ends) for ends in zip(self.first_draw, last, strict=True)]


def condition(rv: Variable, model_data: ModelData) -> Conditional:
    """Put the fit's draws and data in the place of everything that the model would supply."""
    model, fit = model_data.model, model_data.fit
    drawn = _drawn(rv, model_data)
    found = list(ancestors(rv.owner.inputs, blockers=[*drawn, *model.observed_RVs]))
    parameters = {x.name: _parameter(x, model_data) for x in drawn}
    first = [_draw(values, fit.sample_dims) for values in parameters.values()]
    inputs = [
        pt.tensor(dtype=x.dtype, shape=v.shape[1:]) for x, v in zip(drawn, first, strict=True)
    ]
    held = {x: _held(x, model_data) for x in model.observed_RVs if x in set(found)}
    shared = [x for x in found if isinstance(x, SharedVariable)]
    data = {x: model_data.restored(x) for x in shared if not isinstance(x.type, RandomType)}
    _require_known_order(parameters, model_data)
    stored = [x for x in model.deterministics if x.name in fit.parameters and x not in drawn]
    stored = [x for x in stored if x in set(found) and not _is_minibatched(x)]
    replacements = dict(zip(drawn, inputs, strict=True)) | held | data
    with naming_failures(rv.name, parameters):
        conditional, *recomputed = lowered([rv, *stored], replacements)
        values = Program(inputs, recomputed)(first)
    if isinstance(conditional.owner.op, RandomVariable) and any(
        map(is_uncertain, conditional.owner.inputs)
    ):
        raise ValueError(
            f"A parameter of {rv.name!r} is random but is no variable of the model, so the fit "
            "has no draws of it. Give it a name in the model, in place of .dist()."
        )
    for x, value in zip(stored, values, strict=True):
        if not _is_as_stored(x, value, model_data):
            [value] = by_pytensor(inputs, [recomputed[stored.index(x)]])(first)
            if not _is_as_stored(x, value, model_data):
                raise NotTheFits(
                    f"from the same draws it gives another {x.name!r} than the fit holds"
                )
    own = ancestors([model_data.held(rv)]) if rv in model.observed_RVs else ()
    own_data = [x for x in own if x.owner is None and getattr(x, "ndim", None)]
    return Conditional(conditional, inputs, parameters, first, bool(held), own_data)


@contextmanager
def naming_failures(name: str, parameters: dict[str, xr.DataArray]) -> Iterator[None]:
    """A graph that fails may have been given other shapes than it had, but that is not shown."""
    try:
        yield
    except NotTheFits:
        raise
    except (ValueError, IndexError, AssertionError, NotImplementedError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        shapes = ", ".join(f"{key!r} {dict(values.sizes)}" for key, values in parameters.items())
        raise ValueError(
            f"Cannot evaluate {name!r} at the fit's draws of {shapes or 'no parameter'} "
            f"({reason}). Pass the model with the data that it had when sampled; or store "
            "replicates with pm.sample_posterior_predictive, and pass no model."
        ) from error


def _is_minibatched(x: Variable) -> bool:
    return any(v.owner and isinstance(v.owner.op, MINIBATCH) for v in ancestors([x]))


def _drawn(rv: Variable, model_data: ModelData) -> list[Variable]:
    """The free variables that the law needs, or a stored Deterministic where one is missing."""
    model, fit = model_data.model, model_data.fit
    free, named = set(model.free_RVs), set(model.deterministics)
    stored = {x for x in free | named if x.name in fit.parameters.data_vars}
    missing = {x: {x.name} for x in free - stored}
    stops = free & stored
    for node in toposort(rv.owner.inputs, blockers=model.basic_RVs):
        lacking = set().union(*(missing.get(x, ()) for x in node.inputs))
        for x in node.outputs if lacking else ():
            if x in stored:
                stops.add(x)
            elif x not in model.observed_RVs:
                missing[x] = lacking
    if lacking := set().union(*(missing.get(x, ()) for x in rv.owner.inputs)):
        raise ValueError(
            f"The fit's {PARAMETER_GROUPS[fit.predictive_group]} lacks {listing(sorted(lacking))}, "
            f"which {rv.name or 'the likelihood'!r} depends on. Pass the model that was sampled, "
            "and sample with these among the var_names."
        )
    return [x for x in ancestors(rv.owner.inputs, [*stops, *model.observed_RVs]) if x in stops]


def _parameter(x: Variable, model_data: ModelData) -> xr.DataArray:
    values = model_data.alignment.ordered(x.name, model_data.fit.parameters[x.name], x.ndim)
    shape = values.shape[values.ndim - x.ndim :]
    sizes = () if model_data.fit.held_out else zip(x.type.shape, shape, strict=True)
    if any(size not in (None, found) for size, found in sizes):
        raise NotTheFits(f"its {x.name!r} has shape {x.type.shape}, and the fit's has {shape}")
    return values


def _draw(values: xr.DataArray, sample_dims: tuple[str, ...], index: int = 0) -> Array:
    if not all(values.sizes.get(dim, 1) for dim in sample_dims):
        raise ValueError(f"The fit has no draws of {values.name!r}.")
    return values.isel(dict.fromkeys(sample_dims, index), missing_dims="ignore").values[None]


def _held(parent: Variable, model_data: ModelData) -> Variable:
    """An observed parent's data, which must be the fit's too."""
    if parent.name in model_data.fit.observed:
        model_data.response(parent.name)
    if parent.name in model_data.incomplete:
        raise ValueError(
            f"{parent.name!r} has gaps in the fit and feeds another observed variable, and the "
            "model no longer holds its values. Restore them with pm.set_data."
        )
    return pt.constant(evaluate(model_data.held(parent)), name=parent.name)


def _require_known_order(parameters: dict[str, xr.DataArray], model_data: ModelData) -> None:
    """New indices with reordered labels leave no way to tell which order the old ones meant."""
    alignment, draws = model_data.alignment, model_data.fit.parameters
    for name, values in parameters.items() if model_data.changed_indices else ():
        for dim in (str(dim) for dim in values.dims if dim in alignment.resizable):
            if alignment.order(dim, draws[name]) is not None:
                raise ValueError(
                    f"Both {listing(model_data.changed_indices)} and the order of {dim!r} differ "
                    "from the fit's, so groups cannot be matched. Restore them with pm.set_data."
                )


def _is_as_stored(x: Variable, value: Array, model_data: ModelData) -> bool:
    """A stored Deterministic shows whether the model's constants and formula are the fit's."""
    fit = model_data.fit
    stored = fit.parameters[x.name]
    # One draw could cost a whole chunk; and single precision may cancel to nothing.
    if stored.chunks is not None or stored.dtype == np.float32:
        return True
    size = stored.isel(dict.fromkeys(fit.sample_dims, 0), missing_dims="ignore").size
    if size != value.size:
        raise ValueError(
            f"The posterior's {x.name!r} has {size} values, but the fit's data give {value.size}: "
            "predictions for new rows overwrote them. Restore the data, and predict with "
            "predictions=True."
        )
    try:
        stored = model_data.alignment.ordered(x.name, stored, x.ndim)
    except ValueError:  # overwritten by predictions, and not needed
        return True
    first = _draw(stored, fit.sample_dims).astype(float)
    if first.shape != value.shape:
        return True
    finite = np.isfinite(first) & np.isfinite(value)
    first, value = first[finite], value[finite]
    return not (abs(first - value) > AGREEMENT * abs(first).max(initial=1e-6)).any()
