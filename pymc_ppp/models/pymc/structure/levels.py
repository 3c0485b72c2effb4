"""Which of a PyMC model's free variables are levels, and which have fixed priors."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RandomVariable

from pymc_ppp.models.compat import FLAT, TruncatedRV, distribution_name
from pymc_ppp.models.pymc.data import ModelData
from pymc_ppp.models.pymc.dependence import is_imputed
from pymc_ppp.models.pymc.graph.conditional import Conditional, condition
from pymc_ppp.models.pymc.graph.program import evaluate, is_fixed, value_sources
from pymc_ppp.models.pymc.structure.priors import Unreadable, level_law, scalar_law
from pymc_ppp.models.pymc.structure.routes import SHAPE_ONLY
from pymc_ppp.models.pymc.tilts import Tilts
from pymc_ppp.models.pymc.transforms import Narrowing, truncated_by
from pymc_ppp.models.structure import SINGLE_VALUE, Level, Prior, Structure

# The families with a location, and its place among their parameters. The scale comes next.
LOCATIONS = {"t": 1} | dict.fromkeys(
    ["normal", "truncated_normal", "laplace", "cauchy", "logistic", "gumbel"], 0
)
OTHER_LOCATIONS = ("lognormal", "skewnormal", "multivariate_normal")
VECTOR_FAMILIES = ("ZeroSumNormalRV", "MvNormalRV", "RandomWalkRV", "AutoRegressiveRV")
PRODUCTS = {"Mul", "TrueDiv", "Dot", "Einsum", "Solve", "SolveTriangular", "Scan"}
COPIES = {"Identity", "ViewOp", "DimShuffle", "Transpose"}
TRANSFORMED = "its transform may change its prior"
NO_DRAWS = "the fit lacks its draws"


def read_structure(response: Variable, model_data: ModelData, tilts: Tilts) -> Structure:
    """Each free variable above an observed one, as a level, a fixed prior, or a reason."""
    reader = _Reader(response, model_data)
    levels, priors, unread = [], [], {}
    for rv in reader.latents:
        try:
            found = reader.read(rv, tilts)
        except Unreadable as error:
            unread[rv.name] = str(error)
        except (ValueError, IndexError, TypeError, NotImplementedError):
            unread[rv.name] = "its prior cannot be evaluated from the fit's draws"
        else:
            if isinstance(found, Level):
                levels.append(found)
            else:
                priors.append(found)
    model = model_data.model
    idle = set(model.free_RVs) - set(ancestors(model.observed_RVs))
    unread |= {
        rv.name: "it feeds no observed variable"
        for rv in model.free_RVs
        if rv in idle and not is_imputed(rv)
    }
    unread |= {potential.name: "it is a Potential" for potential in model.potentials}
    return Structure(tuple(levels), tuple(priors), unread)


def effect_name(response: Variable, model_data: ModelData, name: str) -> str:
    """The name of a non-centred level's effects, for that of its offsets. Others stay."""
    rv = model_data.model.named_vars.get(name)
    return (
        _Reader(response, model_data).effect(rv).name if rv in model_data.model.free_RVs else name
    )


class _Reader:
    def __init__(self, response: Variable, model_data: ModelData) -> None:
        self.model_data, self.model = model_data, model_data.model
        self.draws = model_data.fit.parameters
        above = set(ancestors(response.owner.inputs, self.model.observed_RVs))
        self.latents = [rv for rv in self.model.free_RVs if rv in above and not is_imputed(rv)]
        self.nodes = list(toposort([response]))
        self.parents: dict[Variable, frozenset[Variable]] = {}
        """For each variable, the nearest free variables whose values feed it."""
        free = set(self.model.free_RVs)
        for node in self.nodes:
            sources = () if _operation(node) in SHAPE_ONLY else node.inputs
            feeding = frozenset().union(*(self.parents.get(x, ()) for x in sources))
            self.parents |= {x: frozenset([x]) if x in free else feeding for x in node.outputs}

    def read(self, rv: Variable, tilts: Tilts) -> Level | Prior:
        narrowing = tilts.narrowed.get(rv)
        if isinstance(rv.owner.op, FLAT):
            raise Unreadable("its prior is flat")
        if rv in tilts.changed_priors:
            raise Unreadable(tilts.changed_priors[rv])
        if narrowing is Narrowing.ORDER:
            raise Unreadable("its values are ordered by a transform")
        if narrowing is Narrowing.UNKNOWN:
            raise Unreadable(TRANSFORMED)
        if narrowing and rv.name not in self.draws:
            raise Unreadable(NO_DRAWS)
        stored, written = (rv, rv) if rv.name in self.draws else self._stand_in(rv)
        draws, shape = self._draws_of(stored)
        declared = prior = condition(written, self.model_data)
        if narrowing:
            if rv.owner.op.ndim_supp:
                raise Unreadable(TRANSFORMED)
            prior = replace(prior, rv=truncated_by(self.model.rvs_to_transforms[rv], prior.rv))
        is_vector = np.prod(shape) > 1
        is_offset = is_vector and _is_standard(declared) and self._is_scaled(rv)
        if is_offset or (is_vector and _learns_scale(declared)):
            children = [x for x in self.latents if rv in self._feeding(x.owner)]
            return Level(
                self.effect(rv).name,
                stored.name,
                draws,
                prior.parameters,
                level_law(prior, shape),
                children=tuple(child.name for child in children),
            )
        if prior.inputs and is_vector:
            raise Unreadable("its prior has a learned centre and a fixed scale")
        if prior.inputs:
            raise Unreadable(SINGLE_VALUE)
        if prior.conditioned:
            raise Unreadable("its prior depends on an observed variable")
        given, spec = scalar_law(prior.rv, prior, shape)
        if not np.isfinite(given({}, 1).cdf(np.zeros((1, *shape)))).all():
            raise Unreadable("its prior is improper")
        return Prior(stored.name, draws, given, spec.has_moments)

    def _draws_of(self, x: Variable) -> tuple[xr.DataArray, tuple[int, ...]]:
        draws = self.model_data.alignment.ordered(x.name, self.draws[x.name], x.ndim)
        return draws, draws.shape[draws.ndim - x.ndim :]

    def _feeding(self, node: Apply) -> frozenset[Variable]:
        return frozenset().union(*(self.parents.get(x, ()) for x in node.inputs))

    def _size(self, rv: Variable) -> float:
        if rv.name not in self.draws:
            return np.inf
        sizes = self.draws[rv.name].sizes
        return np.prod([sizes[dim] for dim in sizes if dim not in self.model_data.fit.sample_dims])

    def _is_scaled(self, rv: Variable) -> bool:
        """Whether it is multiplied by fewer parameters before anything else is done with it."""
        for node in self.nodes:
            is_factor = any(self.parents.get(x) == {rv} for x in node.inputs)
            if is_factor and _operation(node) in PRODUCTS and self._smaller(node, rv):
                return True
        return False

    def _smaller(self, node: Apply, rv: Variable) -> set[Variable]:
        return {x for x in self._feeding(node) if self._size(x) < self._size(rv)}

    def _derived(self, rv: Variable) -> Iterator[Variable]:
        """The Deterministics that only scale, shift or accumulate it, cell by cell."""
        allowed = {"Add", "Sub", "Mul", "Dot", "CumOp"} | COPIES
        reached = {rv}
        for node in self.nodes:
            follows = _operation(node) in allowed and reached.intersection(node.inputs)
            if follows and self._feeding(node) == {rv} | self._smaller(node, rv):
                reached.update(node.outputs)
        return (x for x in self.model.deterministics if x in reached and x.ndim == rv.ndim)

    def effect(self, rv: Variable) -> Variable:
        """What a user calls a level: of a non-centred one, the scaled effects."""
        is_offset = not self._feeding(rv.owner)
        return next(self._derived(rv), rv) if is_offset else rv

    def _stand_in(self, rv: Variable) -> tuple[Variable, Variable]:
        """For Normal offsets that the fit lacks: their stored effects, written in centred form."""
        stored = next((x for x in self._derived(rv) if x.name in self.draws), None)
        above = [] if stored is None else ancestors([stored], [rv])
        steps = [x.owner for x in above if x.owner and rv in self._feeding(x.owner)]
        is_affine = all(
            _operation(node) in {"Add", "Sub", "Mul", "Identity", "ViewOp"}
            and sum(rv in self.parents.get(x, ()) for x in node.inputs) == 1
            for node in steps
        )
        if stored is None or not is_affine or getattr(rv.owner.op, "name", None) != "normal":
            raise Unreadable(NO_DRAWS)
        mean, scale = rv.owner.op.dist_params(rv.owner)
        blank = pt.zeros(self._draws_of(stored)[1])
        low, high = (graph_replace(stored, {rv: blank + x}) for x in (mean, mean + scale))
        return stored, pm.Normal.dist(low, abs(high - low))


def _operation(node: Apply) -> str:
    op = getattr(node.op, "core_op", node.op)
    return type(getattr(op, "scalar_op", op)).__name__


def _untruncated(prior: Conditional) -> Apply:
    node = prior.rv.owner
    if isinstance(node.op, TruncatedRV):
        return node.op.base_rv_op.make_node(*node.inputs[:-2])
    return node


def _parameters(node: Apply) -> list[Variable]:
    """A law that is built from others, such as a mixture, has no list of its parameters."""
    is_listed = isinstance(node.op, RandomVariable) or node.op.extended_signature
    inputs = node.op.dist_params(node) if is_listed else node.inputs
    return [x for x in inputs if isinstance(x, pt.TensorVariable)]


def _learns_scale(prior: Conditional) -> bool:
    """Whether more of a prior is learned than its location."""
    node = _untruncated(prior)
    name, parameters = distribution_name(node.op), _parameters(node)
    if name in LOCATIONS or name in OTHER_LOCATIONS:
        del parameters[LOCATIONS.get(name, 0)]
    if node is not prior.rv.owner:
        parameters += prior.rv.owner.inputs[-2:]  # its bounds
    return not set(prior.inputs).isdisjoint(value_sources(parameters))


def _is_standard(prior: Conditional) -> bool:
    """Whether it is the kind of prior that offsets have."""
    node = _untruncated(prior)
    if type(node.op).__name__ in VECTOR_FAMILIES:
        return True
    if (place := LOCATIONS.get(distribution_name(node.op) or "")) is None:
        return False
    pairs = zip(_parameters(node)[place : place + 2], (0, 1), strict=True)
    return all(is_fixed(x) and (evaluate(x) == value).all() for x, value in pairs)
