"""Telling a Potential that holds data from one that constrains a prior.

PyMC records no difference between them, so it is read from the graph. A Potential holds data if it
reads an observed variable, holds an array that is no part of a prior, or could be a tail
probability of a likelihood, as the term for censored rows is.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan

from pymc_ppp.models.compat import ASSIGNING, INDEXING, distribution_name, operation
from pymc_ppp.models.pymc.dependence import Dependence, value_inputs
from pymc_ppp.models.pymc.graph.operations import is_array
from pymc_ppp.models.pymc.graph.program import as_constant

COMPARISONS = {"LT", "LE", "GT", "GE", "EQ", "NEQ"}
# What priors and Jacobians are written with. Most tail probabilities need more, such as erfc.
ALGEBRA = {
    "Add", "Sub", "Mul", "TrueDiv", "Neg", "Reciprocal", "Sqr", "Sqrt", "Pow", "Log", "Log1p",
    "GammaLn", "Switch", "Maximum", "Minimum", "ScalarMaximum", "ScalarMinimum", "Clip", "Cast",
    "Identity", "Second", "AND", "OR", "Invert", "Sign",
}  # fmt: skip
# The families whose log survival function needs no more, such as -rate * time.
ALGEBRAIC_TAILS = {"exponential", "weibull", "geometric", "pareto", "uniform", "laplace"}
NO_TAILS = {"bernoulli", "categorical"}
MOST_DIFFERENCES = 2  # a smoothness penalty has up to this many fewer terms than its parameter


def holds_data(
    potential: Variable, dependence: Dependence, shapes: Mapping[str, tuple[int, ...]]
) -> bool:
    """``shapes`` are those of the free variables, by name."""
    graph, observed = dependence.plain[potential], dependence.model.observed_RVs
    touched = dependence.read_by([graph])
    if touched.intersection(observed) or _holds_observations(graph, dependence):
        return True
    lengths = {length for rv in touched for length in shapes[rv.name]}
    stacked = sum(math.prod(shapes[rv.name]) for rv in touched)  # as in one prior for them all
    arrays = _arrays(_operands(graph, dependence))
    predictors = [values for rv in observed for values in _predictors(rv, dependence)]
    for values in arrays:
        is_predictor = any(np.array_equal(values, column) for column in predictors)
        is_prior = values.shape == (stacked,) or _is_shaped_like_parameters(values.shape, lengths)
        if not (is_predictor or is_prior):
            return True
    return any(_could_be_tail(graph, rv, dependence) for rv in observed)


def _arrays(variables: Iterator[Variable]) -> Iterator[np.ndarray]:
    """The values of the constants and the ``pm.Data`` that hold more than one number."""
    for x in variables:
        if isinstance(x, Constant | SharedVariable) and is_array(x):
            values = np.asarray(as_constant(x).data)
            if values.size > 1:
                yield values


def _predictors(rv: Variable, dependence: Dependence) -> Iterator[np.ndarray]:
    return _arrays(dependence.sources(dependence.plain[rv].owner.inputs))


def _holds_observations(graph: Variable, dependence: Dependence) -> bool:
    model = dependence.model
    observations = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    known = list(_arrays(dependence.sources(observations)))
    held = _arrays(dependence.sources([graph]))
    return any(np.array_equal(values, y) for values in held for y in known)


def _operands(graph: Variable, dependence: Dependence) -> Iterator[Variable]:
    """What a Potential computes with: not its indices, limits, or design and penalty matrices."""

    def below(x: Variable) -> list[Variable]:
        if x in dependence.random or x.owner is None or operation(x) in COMPARISONS:
            return []
        op, inputs = getattr(x.owner.op, "core_op", x.owner.op), value_inputs(x)
        if isinstance(op, (*INDEXING, CheckAndRaise)):
            return inputs[:1]
        if isinstance(op, ASSIGNING):
            return inputs[:2]
        if isinstance(op, pt.math.Dot):
            return [term for term in inputs if not _is_fixed_matrix(term, dependence)]
        return inputs

    return walk([graph], below)


def _is_fixed_matrix(x: Variable, dependence: Dependence) -> bool:
    return x.type.broadcastable.count(False) > 1 and not dependence.read_by([x])


def _is_shaped_like_parameters(shape: tuple[int, ...], lengths: set[int]) -> bool:
    """As a prior's means and scales are, and the weights of a parameter's differences."""
    allowed = {length - fewer for length in lengths for fewer in range(MOST_DIFFERENCES + 1)}
    return set(shape) <= allowed | {1}


def suits_a_tail(touched: set[Variable], rv: Variable, dependence: Dependence) -> bool:
    """Whether a term that reads these variables could be a tail probability of an observed one."""
    node, parents = dependence.plain[rv].owner, dependence.parents(rv)
    # A tail depends on each of the law's parameters, and on more than one term of a regression.
    feeding = filter(None, (dependence.read_by([x]) for x in node.inputs))
    is_complete = all(touched & variables for variables in feeding)
    has_tails = distribution_name(node.op) not in NO_TAILS
    return has_tails and is_complete and len(touched & parents) >= min(len(parents), 2)


def _could_be_tail(graph: Variable, rv: Variable, dependence: Dependence) -> bool:
    """Whether a Potential has the form of a tail probability of this observed variable."""
    if not suits_a_tail(dependence.read_by([graph]), rv, dependence):
        return False
    family = distribution_name(dependence.plain[rv].owner.op)

    def is_end(x: Variable) -> bool:
        return not dependence.read_by([x]) or _is_penalty(x, dependence)

    def below(x: Variable) -> list[Variable]:
        return [] if x in dependence.random else [y for y in value_inputs(x) if not is_end(y)]

    return any(
        family in ALGEBRAIC_TAILS if x in dependence.random else not _is_algebra(x, dependence)
        for x in walk([] if is_end(graph) else [graph], below)
    )


def _is_penalty(x: Variable, dependence: Dependence) -> bool:
    """A limit, a distance, or the log of a parameter, whatever it is taken of."""
    name = operation(x)
    if name == "Log":
        return x.owner.inputs[0] in dependence.random
    if name == "Sqr" or (name == "Pow" and _is_algebra(x, dependence)):
        base = x.owner.inputs[0]  # (time / scale) ** 2 is a Weibull's tail
        return operation(base) != "TrueDiv" or bool(dependence.read_by(base.owner.inputs[:1]))
    return name == "Abs" or name in COMPARISONS


def _is_algebra(x: Variable, dependence: Dependence) -> bool:
    name = operation(x)
    if name == "Pow":
        return not dependence.read_by(x.owner.inputs[1:])
    if name is not None:
        return name in ALGEBRA
    op = x.owner.op  # sums, indexing and matrix products, but nothing that hides its formula
    return type(op).__module__.startswith(("pytensor", "pymc")) and not isinstance(
        op, Scan | OpFromGraph
    )
