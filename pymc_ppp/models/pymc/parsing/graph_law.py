"""Laws that the table of families lacks, worked from PyMC's own graph."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.custom import CustomDistRV
from pymc.pytensorf import collect_default_updates
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from pymc_ppp.core.tails import Array, Tails
from pymc_ppp.distributions.inversion import quantile
from pymc_ppp.models.pymc.graph.compiled import PYTENSOR_LOCK, each_draw, function
from pymc_ppp.models.pymc.graph.program import Program, is_uncertain, rebuild

Size: TypeAlias = tuple[int, ...]

NO_SAMPLER = (
    "A CustomDist with only a log density cannot be simulated. Give it dist=, random= or logcdf=."
)


class GraphFamily:
    """What PyMC can work out about a random variable, as functions of the graph's ``inputs``."""

    def __init__(
        self, rv: Variable, inputs: Sequence[Variable], event_ndim: int, trust_cdf: bool
    ) -> None:
        self.rv, self.inputs = rv, list(inputs)
        self.discrete = not rv.dtype.startswith("float")
        value = rv.type()
        logp = _derived(pm.logp, rv, value)
        self.event_ndim = event_ndim if logp is None else max(event_ndim, rv.ndim - logp.ndim)
        self.logp = self.logcdf = None
        if logp is not None:
            joint = logp.sum(axis=tuple(range(rv.ndim - self.event_ndim, logp.ndim)))
            self.logp = Program([value, *inputs], [joint])
        if logp is not None and trust_cdf and not self.event_ndim:
            logcdf = _derived(pm.logcdf, rv, value)
            self.logcdf = None if logcdf is None else Program([value, *inputs], [logcdf])

    def sample(self, rng: np.random.Generator, size: Size, values: Sequence[Array]) -> Array:
        """One replicate for each draw."""
        return np.asarray(self._sampler(rng, size, values), float)

    @functools.cached_property
    def _sampler(self) -> Callable[..., Array]:
        op = self.rv.owner.op
        if not isinstance(op, RandomVariable) or any(map(is_uncertain, self.rv.owner.inputs)):
            return _compiled_sampler(self.rv, self.inputs)
        return _numpy_sampler(self.rv, self.inputs)


class GraphLaw:
    """A ``GraphFamily`` at a batch of draws, for data of the given shape."""

    def __init__(self, family: GraphFamily, values: Sequence[Array], shape: Size) -> None:
        self.family, self.values, self.shape = family, values, shape
        self.draws = max((len(value) for value in values), default=1)

    def draw(self, rng: np.random.Generator, size: Size) -> Array:
        try:
            return self.family.sample(rng, size, self.values)
        except NotImplementedError as error:
            if self.family.logcdf is None:
                raise ValueError(NO_SAMPLER) from error
        return quantile(self.cdf, 1 - rng.random(size), np.zeros(()), self.family.discrete)

    def tails(self, y: Array) -> Tails:
        log_cdf = self._log_cdf(y)
        if not self.family.discrete:
            return Tails.continuous(np.exp(log_cdf), 0 - np.expm1(log_cdf))
        return Tails(self.cdf(np.ceil(y) - 1), np.exp(self.log_density(y)), 0 - np.expm1(log_cdf))

    def cdf(self, y: Array) -> Array:
        return np.exp(self._log_cdf(y))

    def log_density(self, y: Array) -> Array:
        events = tuple(range(-self.family.event_ndim, 0))
        impossible = np.isinf(y) | (self.family.discrete & (y > np.floor(y)))
        values = np.where(impossible.any(axis=events), -np.inf, self._run(self.family.logp, y))
        return np.where(np.isnan(y).any(axis=events), np.nan, values)

    def moments(self) -> tuple[Array, Array]:
        raise NotImplementedError("PyMC's graphs give no variance.")

    def location(self) -> Array:
        half = np.full((self.draws, *self.shape), 0.5)
        return quantile(self.cdf, half, np.zeros(()), self.family.discrete)

    def _log_cdf(self, y: Array) -> Array:
        values = self._run(self.family.logcdf, np.floor(y) if self.family.discrete else y)
        return np.where(np.isfinite(y), np.minimum(values, 0), np.log(np.heaviside(y, 0)))

    def _run(self, program: Program | None, y: Array) -> Array:
        """A program at ``y``, with all the axes in front of the data's folded into one."""
        assert program is not None
        full = np.broadcast_shapes(y.shape, (self.draws, *self.shape))
        front = full[: len(full) - len(self.shape)]
        y = np.broadcast_to(np.where(np.isfinite(y), y, 0), full).reshape(-1, *self.shape)
        values = [
            np.broadcast_to(x, (*front, *x.shape[1:])).reshape(len(y), *x.shape[1:])
            for x in self.values
        ]
        [result] = program([y, *values])
        shape = self.shape[: result.ndim - 1]
        return np.broadcast_to(result, (len(y), *shape)).reshape(*front, *shape)


def _derived(derive: Callable[..., Variable], rv: Variable, value: Variable) -> Variable | None:
    """PyMC's logp or logcdf, unless it has none or would sample something to compute it."""
    try:
        graph = pt.as_tensor(derive(rv, value))
    except (NotImplementedError, RuntimeError, TypeError):
        return None
    return None if is_uncertain(graph) else graph


def _numpy_sampler(rv: Variable, inputs: list[Variable]) -> Callable[..., Array]:
    """The distribution's own NumPy sampler, given the caller's generator."""
    op = rv.owner.op
    program = Program(inputs, op.dist_params(rv.owner))

    def sample(rng: np.random.Generator, size: Size, values: Sequence[Array]) -> Array:
        parameters, batch = program(values), size[: len(size) - op.ndim_supp]
        if not isinstance(op, CustomDistRV):  # a user's function is written for one draw
            with contextlib.suppress(ValueError):  # some draw is invalid, and is found below
                return op.rng_fn(rng, *parameters, batch)

        def one(*own: Array) -> list[Array]:
            return [np.broadcast_to(op.rng_fn(rng, *own, batch[1:]), size[1:])]

        return each_draw(one, size[0], parameters)[0]

    return sample


def _compiled_sampler(rv: Variable, inputs: list[Variable]) -> Callable[..., Array]:
    """PyTensor's sampler, on generators of its own so that the model's are left as they were."""
    generators = {
        x: pytensor.shared(np.random.default_rng())
        for x in graph_inputs([rv])
        if isinstance(x.type, RandomType)
    }
    [copy] = rebuild([rv], generators)
    with PYTENSOR_LOCK:
        updates = collect_default_updates([copy], inputs=inputs)
        run = function(inputs, [copy], updates=updates)
    return functools.partial(_run_compiled, run, list(generators.values()))


def _run_compiled(
    run: Callable[..., Sequence[Array]],
    generators: list[Variable],
    rng: np.random.Generator,
    size: Size,
    values: Sequence[Array],
) -> Array:
    with PYTENSOR_LOCK:
        for generator in generators:
            generator.set_value(np.random.default_rng(rng.integers(2**63)), borrow=True)
        return each_draw(lambda *own: [np.broadcast_to(*run(*own), size[1:])], size[0], values)[0]
