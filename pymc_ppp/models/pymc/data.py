"""The data that a model held when it was sampled, and where the fit's values lie in them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Cast

from pymc_ppp.core.options import listing
from pymc_ppp.core.tails import Array
from pymc_ppp.fit.observed import OBSERVED_PART
from pymc_ppp.models import compat
from pymc_ppp.models.pymc.alignment import Alignment, NotTheFits
from pymc_ppp.models.pymc.graph.lowering import lowered
from pymc_ppp.models.pymc.graph.program import as_constant, evaluate, mark_as_data


@dataclass(frozen=True)
class ObservedRV:
    """An observed variable: its distribution, and the fit's data in that distribution's shape."""

    rv: Variable
    values: Array
    positions: Array


class ModelData:
    """Restores each ``pm.Data`` from the fit, in a copy of the graph."""

    def __init__(self, alignment: Alignment) -> None:
        self.alignment, self.model, self.fit = alignment, alignment.model, alignment.fit
        self._observed = {rv.name: rv for rv in self.model.observed_RVs}
        self._containers = {
            container(self.model.rvs_to_values[rv]): rv for rv in self.model.observed_RVs
        }
        self._lengths = {length: dim for dim, length in self.model.dim_lengths.items()}
        self._restored: dict[Variable, Variable] = {}
        self.changed_indices: list[str] = []
        """The integer ``pm.Data`` that differ from the fit's."""
        self.incomplete: set[str] = set()
        """The observed variables whose values at the fit's gaps are lost."""

    def observed(self, name: str) -> Variable:
        """The model's variable for the fit's; if it has gaps, the part that was observed."""
        for key in (name, name + OBSERVED_PART):
            if key in self._observed:
                return self._observed[key]
        difference = f"observes {listing(self._observed)}, and not {name!r}"
        if not observed_by(self.model, self.fit.observed):
            raise NotTheFits(f"it {difference}")
        raise ValueError(
            f"The model {difference}. Check that from stored replicates, with no model."
        )

    def response(self, name: str) -> ObservedRV:
        """The named variable, if the model's data are the fit's."""
        rv = self.observed(name)
        if rv.name != name:
            return self._imputed(name)
        values, cells = self._arranged(name, rv.ndim)
        if self.fit.held_out:
            return ObservedRV(_resized(rv, values.shape), values, cells)
        _require_same(name, evaluate(self.held(rv)), values)
        return ObservedRV(rv, values, cells)

    def held(self, rv: Variable) -> Variable:
        """An observed variable's data, as a graph of constants."""
        if self.fit.held_out and rv.name in self.fit.observed:
            return pt.constant(self.fit.observed[rv.name].values)
        return self._of_constants(self.model.rvs_to_values[rv])

    def restored(self, shared: Variable) -> Variable:
        """A constant with the value that a shared variable had; its present one if unrecorded."""
        if shared not in self._restored:
            now = shared.get_value(borrow=True)
            if isinstance(now, np.ndarray | np.generic):
                then = self._recorded(shared, np.asarray(now))
                if then.dtype.kind in "iu" and shared.ndim and not np.array_equal(then, now):
                    self.changed_indices.append(shared.name)
                constant = pt.constant(then, name=shared.name)
            else:
                constant = as_constant(shared)
            self._restored[shared] = constant if shared in self._lengths else mark_as_data(constant)
        return self._restored[shared]

    def _recorded(self, shared: Variable, now: Array) -> Array:
        then = now
        if shared in self._lengths:
            then = np.asarray(self.alignment.length(self._lengths[shared]) or now)
        elif shared.name in self.fit.constants.data_vars and shared in self.model.data_vars:
            stored = self.fit.constants[shared.name]
            then = self.alignment.ordered(shared.name, stored, shared.ndim).values
        if shared in self._containers and self._containers[shared].name in self.fit.observed:
            name = self._containers[shared].name
            values, _ = self._arranged(name, shared.ndim)
            if not _agree(then, values):
                then = np.nan_to_num(values)
                self.incomplete |= {name} if np.isnan(values).any() else set()
        keeps_type = now.dtype.kind == "f" or np.array_equal(then, then.astype(now.dtype))
        return then.astype(now.dtype if keeps_type else float, copy=False)

    def _arranged(self, name: str, ndim: int) -> tuple[Array, Array]:
        """The fit's data in the model's order, and where each of its cells went."""
        data = self.fit.observed[name]
        numbered = data.copy(data=np.arange(data.size).reshape(data.shape))
        sources = self.alignment.ordered(name, numbered, ndim).values
        values = np.asarray(data.values, float).ravel()
        cells = np.empty(data.size, int)
        cells[sources.ravel()] = np.arange(data.size)
        return values[sources], np.where(np.isnan(values), -1, cells).reshape(data.shape)

    def _imputed(self, name: str) -> ObservedRV:
        """A variable that PyMC split into its observed values and its gaps."""
        part, data = self._observed[name + OBSERVED_PART], self.fit.observed[name]
        known = evaluate(self.held(part)).astype(float)
        marked = compat.observed_cells(self.model[name], part, known.shape)
        present = evaluate(self._of_constants(marked)) > 0
        homes = np.flatnonzero(present)
        whole = np.full(present.shape, np.nan)
        whole[present] = known.ravel()
        if data.shape == known.shape:  # the fit could not tell where the gaps were
            _require_same(name, known, np.asarray(data.values, float))
            cells = np.where(data.isnull(), -1, homes.reshape(known.shape))
        else:
            values, cells = self._arranged(name, whole.ndim)
            _require_same(name, whole, values)
        if isinstance(part.owner.op, compat.PartialObservedRV):
            return ObservedRV(part.owner.inputs[0], whole, cells)
        return ObservedRV(part, known, np.where(cells < 0, -1, np.searchsorted(homes, cells)))

    def _of_constants(self, graph: Variable) -> Variable:
        shared = [x for x in ancestors([graph]) if isinstance(x, SharedVariable)]
        return lowered([graph], {x: self.restored(x) for x in shared})[0]


def observed_by(model: Any, names: Iterable[str]) -> list[str]:
    """Those of a fit's observed variables that a model has."""
    own = {rv.name for rv in model.observed_RVs}
    return [name for name in names if own & {name, name + OBSERVED_PART}]


def _resized(rv: Variable, shape: tuple[int, ...]) -> Variable:
    """For new rows, as its size may be written into it."""
    if all(size in (None, new) for size, new in zip(rv.type.shape, shape, strict=True)):
        return rv
    resized = change_dist_size(rv, shape[: rv.ndim - rv.owner.op.ndim_supp])
    resized.name = rv.name
    return resized


def container(value: Variable) -> Variable:
    """The ``pm.Data`` behind an observed value, which counts reach through a cast."""
    while value.owner and isinstance(getattr(value.owner.op, "scalar_op", None), Cast):
        value = value.owner.inputs[0]
    return value


def _agree(model: Array, fit: Array) -> bool:
    return model.shape == fit.shape and not _differences(model, fit).any()


def _differences(model: Array, fit: Array) -> Array:
    """Where two copies of the data differ by more than storing one in single precision would."""
    with np.errstate(over="ignore"):
        same = np.isclose(model, fit, rtol=1e-12, atol=0) | (model.astype(np.float32) == fit)
        same |= model == fit.astype(np.float32)
    return ~(same | np.isnan(fit))


def _require_same(name: str, model: Array, fit: Array) -> None:
    if model.shape != fit.shape:
        raise NotTheFits(f"its {name!r} has shape {model.shape}, and the fit's has {fit.shape}")
    if count := _differences(model, fit).sum():
        raise NotTheFits(f"its data for {name!r} differ in {count:,} of {fit.size:,} values")
