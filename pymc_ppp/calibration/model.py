"""A copy of the user's model whose observed data can be swapped, and its compiled functions."""

import contextlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.pytensorf import compile as compile_function
from pymc.pytensorf import find_rng_nodes, reseed_rngs
from pytensor.compile import SharedVariable
from pytensor.graph.traversal import ancestors, graph_inputs, toposort

from pymc_ppp.core.options import listing
from pymc_ppp.core.tails import Array
from pymc_ppp.models.compat import MINIBATCH, rebuilt_model
from pymc_ppp.models.pymc.data import ModelData
from pymc_ppp.models.pymc.graph.lowering import all_the_data, labelled_like, lowered
from pymc_ppp.models.pymc.graph.program import Program, evaluate, rebuild

Values = dict[str, Array]
MOST_PRIOR_DRAWS = 1000


def no_prior_reference(reason: str) -> ValueError:
    return ValueError(
        f"Reference data cannot come from the prior: {reason}. Use reference='posterior'."
    )


class SwappableModel:
    """The model as it was sampled. ``names`` are the variables wanted of its chains."""

    def __init__(self, model_data: ModelData, names: Sequence[str], from_prior: bool) -> None:
        self.model = model = _swappable_copy(model_data)
        if unknown := [name for name in names if name not in model.named_vars]:
            raise ValueError(
                f"The model does not define {listing(unknown)}, so refits cannot supply it. "
                "Add it as a pm.Deterministic, or compute it inside the statistic."
            )
        self._names, self._from_prior = list(names), from_prior
        self._data = {rv.name: _shared(model.rvs_to_values[rv]) for rv in model.observed_RVs}
        starts = [_unconstrained(model, rv) for rv in model.free_RVs]
        self._start = _Forward(model.free_RVs, starts)
        self._simulate = _Forward([] if from_prior else model.free_RVs, starts + model.observed_RVs)
        self._constrain = _constraining(model, names, list(self._data.values()))
        if from_prior:
            self._require_sampler()

    def _require_sampler(self) -> None:
        try:
            with contextlib.suppress(ValueError):  # one wild draw, which a refit would report
                self._simulate({}, 0)
        except NotImplementedError as error:
            raise no_prior_reference("some prior has a density but no sampler") from error

    @property
    def has_observed_parent(self) -> bool:
        observed = self.model.observed_RVs
        inputs = [x for rv in observed for x in rv.owner.inputs]
        return not set(observed).isdisjoint(ancestors(inputs, self.model.free_RVs))

    @property
    def data(self) -> Values:
        return {name: shared.get_value() for name, shared in self._data.items()}

    def start(self, draw: Mapping[str, Array]) -> Values:
        """A draw of the free variables, as a point of the sampler."""
        return self._point(self._start(draw, 0))

    def regenerate(self, draw: Mapping[str, Array], rng: np.random.Generator) -> Values:
        """Hold data simulated from a draw (or from the prior), and return the draw's point."""
        count = len(self.model.value_vars)
        for _ in range(MOST_PRIOR_DRAWS if self._from_prior else 1):
            values = self._simulate(draw, int(rng.integers(2**62)))
            # A transform such as `ordered` cuts the prior down to where it is defined.
            if not any(np.isnan(value).any() for value in values[:count]):
                break
        if not all(np.isfinite(value).all() for value in values):
            raise ValueError("the simulated parameters or data are not finite")
        for shared, value in zip(self._data.values(), values[count:], strict=True):
            shared.set_value(np.asarray(value, shared.dtype))
        return self._point(values[:count])

    def constrained(self, points: Mapping[str, Array]) -> Values:
        """The wanted variables at ``(draws, ...)`` points of the sampler."""
        inputs = [points[x.name] for x in self.model.value_vars]
        n_draws = len(inputs[0])
        inputs += [np.broadcast_to(y, (n_draws, *y.shape)) for y in self.data.values()]
        outputs = (np.broadcast_to(x, (n_draws, *x.shape[1:])) for x in self._constrain(inputs))
        return dict(zip(self._names, outputs, strict=True))

    def _point(self, values: Sequence[Array]) -> Values:
        pairs = zip(self.model.value_vars, values, strict=True)
        return {x.name: np.array(value, x.dtype) for x, value in pairs}


class _Forward:
    """Draws the outputs given some of the model's variables. It runs too seldom to optimise."""

    def __init__(self, given: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._inputs = [_plain(rv) for rv in given]
        outputs = lowered(outputs, dict(zip(given, self._inputs, strict=True)))
        self._rngs = find_rng_nodes(outputs)
        self._function = compile_function(
            self._inputs, outputs, mode="FAST_COMPILE", on_unused_input="ignore", random_seed=0
        )

    @np.errstate(all="ignore")
    def __call__(self, draw: Mapping[str, Array], seed: int) -> list[Array]:
        reseed_rngs(self._rngs, seed)
        return self._function(*(np.asarray(draw[x.name], x.dtype) for x in self._inputs))


def _swappable_copy(model_data: ModelData) -> Any:
    original = model_data.model
    model = cloudpickle.loads(cloudpickle.dumps(original))
    pairs = [(data, model[data.name]) for data in original.data_vars]
    pairs += [(length, model.dim_lengths[dim]) for dim, length in original.dim_lengths.items()]
    for theirs, ours in pairs:
        if isinstance(ours, SharedVariable):
            ours.set_value(model_data.restored(theirs).data.astype(ours.dtype))
    data = {}
    for rv in original.observed_RVs:
        values = evaluate(model_data.held(rv)).astype(rv.dtype)
        data[rv.name] = labelled_like(rv, pytensor.shared(values, shape=values.shape))
    # Chains start at given draws, and pm.observe refuses a model with initial values.
    model.rvs_to_initial_values.update(dict.fromkeys(model.rvs_to_initial_values))
    with warnings.catch_warnings(action="ignore"):  # that the variables are observed already
        return pm.observe(_without_minibatches(model), data)


def _without_minibatches(model: Any) -> Any:
    """Refits see all the data, as a variational fit's minibatches stood for them."""
    nodes = toposort(model.basic_RVs + model.potentials)
    if not any(isinstance(node.op, MINIBATCH) for node in nodes):
        return model
    return rebuilt_model(model, lambda outputs: rebuild(outputs, {}, all_the_data))


def _shared(value: Any) -> Any:
    """The container of an observed variable's data, inside any labels."""
    return next(x for x in graph_inputs([value]) if isinstance(x, SharedVariable))


def _plain(x: Any) -> Any:
    return pt.TensorType(x.dtype, x.type.shape)(x.name)


def _unconstrained(model: Any, rv: Any) -> Any:
    transform = model.rvs_to_transforms[rv]
    return rv if transform is None else transform.forward(rv, *rv.owner.inputs)


def _constraining(model: Any, names: Sequence[str], data: Sequence[Any]) -> Program:
    outputs = model.replace_rvs_by_values([model[name] for name in names])
    inputs = {x: _plain(x) for x in (*model.value_vars, *data)}
    return Program(list(inputs.values()), lowered(outputs, inputs))
