"""All that is used of PyTensor's, PyMC's and Bambi's internals, and where their versions differ.

Importing this imports PyMC. Each item has a test, which fails when a library moves it.
"""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends import arviz
from pymc.data import MinibatchOp
from pymc.distributions import continuous, mixture
from pymc.distributions.censored import CensoredRV
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pymc.distributions.distribution import DiracDeltaRV, PartialObservedRV
from pymc.distributions.multivariate import ICARRV
from pymc.distributions.truncated import TruncatedRV
from pymc.logprob.abstract import _logcdf
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import ancestors
from pytensor.scan.op import Scan
from pytensor.tensor import subtensor
from pytensor.tensor.elemwise import Elemwise
from scipy import sparse

from pymc_ppp.core.tails import Array

# PyTensor

if int(pytensor.__version__.partition(".")[0]) < 3:
    from pytensor.tensor.nlinalg import MatrixInverse
    from pytensor.tensor.slinalg import Cholesky, CholeskySolve, Solve, SolveTriangular

    _BY_ONE_VECTOR = [subtensor.AdvancedSubtensor1], [subtensor.AdvancedIncSubtensor1]
else:
    from pytensor.tensor.linalg import (
        Cholesky,
        CholeskySolve,
        MatrixInverse,
        Solve,
        SolveTriangular,
    )

    _BY_ONE_VECTOR = [], []

INDEXING = (subtensor.Subtensor, subtensor.AdvancedSubtensor, *_BY_ONE_VECTOR[0])
ASSIGNING = (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor, *_BY_ONE_VECTOR[1])


def operation(x: Variable) -> str | None:
    """The name of the elementwise operation that made a variable, such as "Exp"."""
    made_by = x.owner.op if x.owner else None
    return type(made_by.scalar_op).__name__ if isinstance(made_by, Elemwise) else None


def numpy_index(op: Any, indices: Sequence[Any]) -> tuple[Any, ...]:
    """What stands between the brackets, from the values of an indexing operation's indices."""
    return subtensor.indices_from_subtensor(indices, getattr(op, "idx_list", None))


def joined(op: Any, values: Sequence[Array]) -> tuple[int, Sequence[Array]]:
    """A concatenation's axis and pieces. Before PyTensor 3, the axis is its first input."""
    return (op.axis, values) if hasattr(op, "axis") else (values[0].item(), values[1:])


# PyMC

FLAT = (continuous.FlatRV, continuous.HalfFlatRV)
MIXTURES = (mixture.MixtureRV, mixture._HurdleRV)
MINIBATCH = (MinibatchOp, MinibatchRandomVariable)
# The logcdf of the first three hides their atoms, and Wald's is wrong on PyMC 5.
UNTRUSTED_CDF = (CensoredRV, mixture._HurdleRV, DiracDeltaRV, continuous.WaldRV)


def distribution_name(op: Any) -> str | None:
    """Such as "normal". A user's own operation has none, whatever it calls itself."""
    is_builtin = type(op).__module__.partition(".")[0] in ("pymc", "pytensor")
    is_custom = isinstance(op, CustomDistRV | CustomSymbolicDistRV)
    return getattr(op, "name", None) if is_builtin and not is_custom else None


def logcdf(rv: Variable, value: Variable) -> Variable:
    """``pm.logcdf``, which on PyMC 5 would hand a user's function an unexpected ``name``."""
    if isinstance(rv.owner.op, CustomDistRV):
        return _logcdf(rv.owner.op, value, *rv.owner.inputs)
    return pm.logcdf(rv, value)


def observed_cells(whole: Variable, part: Variable, shape: tuple[int, ...]) -> Variable:
    """1 where an imputed variable was observed: PyMC writes that part last into a blank."""
    fill = next(x.owner for x in ancestors([whole]) if x.owner and part in x.owner.inputs)
    sizes, index = fill.inputs[0].owner.inputs[0].owner.inputs, fill.inputs[2:]
    return fill.op(pt.zeros(sizes), pt.ones(shape), *index)


def rebuilt_model(model: Any, change: Callable[[list[Variable]], list[Variable]]) -> Any:
    """A model whose graph has been changed, even in its shapes."""
    graph, _ = fgraph_from_model(model)
    changed = FunctionGraph(outputs=change(graph.outputs), clone=False)
    changed._coords, changed._dim_lengths = graph._coords, graph._dim_lengths
    return model_from_fgraph(changed)


def start_chain(step: Any, rng: np.random.Generator) -> None:
    """Give a step method its generator."""
    if hasattr(step, "setup_chain"):  # PyMC 6
        step.setup_chain(rng, tune=0, draws=0)
    else:
        step.set_rng(rng)


def held_data(model: Any) -> dict[str, xr.Dataset]:
    """The groups of data that ``pm.sample`` stores."""
    coords, dims = arviz.coords_and_dims_for_inferencedata(model)
    groups = {"observed_data": arviz.find_observations, "constant_data": arviz.find_constants}
    return {
        name: dict_to_dataset(find(model), coords=coords, dims=dims, sample_dims=[])
        for name, find in groups.items()
    }


# Bambi

SAME_ENCODING = 1e-6  # of a column's largest value, which allows for single precision


def bambi_components(model: Any) -> list[Any]:
    """The parameters that have a formula, the main one first. The model must be built."""
    return [built.component for built in model.backend.distributional_components.values()]


def bambi_response(model: Any) -> Any:
    """The response's term. The model must be built."""
    response = model.backend.response_component.component
    return response if hasattr(response, "is_censored") else response.term  # before Bambi 0.18


def bambi_constant_priors(model: Any) -> list[Any]:
    """The priors of the parameters that have no formula. The model must be built."""
    return [built.component.prior for built in model.backend.constant_components.values()]


def bambi_distribution(model: Any) -> Any:
    """The PyMC class of the response, without censoring or weights."""
    from bambi.backend.utils import get_distribution_from_likelihood

    return get_distribution_from_likelihood(model.family.likelihood)


def formula_codes(factor: Any) -> Array:
    """Each row's position among the levels of a formula's categorical variable."""
    return pd.Index(factor.levels).get_indexer(_unboxed(factor._intermediate_data))


def _unboxed(values: Any) -> Array:
    """Those of a categorical variable, which ``C()`` and its kin wrap."""
    from formulae.categorical import CategoricalBox

    return np.asarray(values.data if isinstance(values, CategoricalBox) else values)


def bambi_with_rows(
    model: Any, table: pd.DataFrame, stacked: pd.DataFrame, *, centred: bool
) -> Any:
    """A built copy of a model, on other rows. Its transforms and categories are the original's.

    Some transforms, such as ``binary``, keep no memory of the training rows. So each is worked out
    on ``stacked``: those rows and then the ``table``. Unseen groups are added after the others.
    ``centred`` takes the original's means off the predictors, for intercepts that were never
    shifted back.
    """
    mark = "_" * ("_components" in vars(model))  # from Bambi 0.18
    components = dict(getattr(model, mark + "components"))
    for name, component in components.items():
        if hasattr(component, "terms"):
            centre = centred and component.intercept_term
            terms = {
                key: _term_on(term, stacked, centred=centre and key in component.common_terms)
                for key, term in component.terms.items()
            }
            components[name] = _with(component, terms=terms)
    response = getattr(model, mark + "response_component")
    response = _with(response, term=_response_on(response.term, stacked, response.response.env))
    changes = {mark + "components": components, mark + "response_component": response}
    new = _with(model, data=table, center_predictors=False, **changes)
    new.build()
    for old, component in zip(bambi_components(model), bambi_components(new), strict=True):
        for key, term in component.hsgp_terms.items():
            new.backend.model = _with_basis(new.backend.model, term, old.hsgp_terms[key].hsgp)
    return new


def _with(original: Any, **attributes: Any) -> Any:
    changed = copy.copy(original)
    for name, value in attributes.items():
        setattr(changed, name, value)
    return changed


def _term_on(term: Any, stacked: pd.DataFrame, *, centred: bool) -> Any:
    trained = term.data.shape[0]
    if not hasattr(term.term, "factor"):
        own = _product_on(term.term, stacked, trained)
        if hasattr(term, "hsgp"):  # whose domain is set from its rows
            fixed = term.hsgp_attributes | {"c": None, "L": np.atleast_2d(term.L)}
            return _with(term, term=own, hsgp_attributes=fixed)
        means = term.data.mean(axis=0) if centred else 0
        return _with(term, term=own, data=np.squeeze(own.data) - means)
    factors = [_factor_on(factor, stacked) for factor in term.term.factor.components]
    cells = [formula_codes(factor) for factor in factors]
    codes = np.ravel_multi_index(cells, [len(factor.levels) for factor in factors])
    groups = [":".join(map(str, cell)) for cell in itertools.product(*(f.levels for f in factors))]
    slopes = _product_on(term.term.expr, stacked, trained)
    x = np.reshape(slopes.data, (len(codes), -1))
    columns = codes[:, None] * x.shape[1] + np.arange(x.shape[1])
    starts, shape = np.arange(len(x) + 1) * x.shape[1], (len(x), len(groups) * x.shape[1])
    matrix = sparse.csr_matrix((x.ravel(), columns.ravel(), starts), shape)
    factor = _with(term.term.factor, components=factors)
    own = _with(term.term, expr=slopes, factor=factor, groups=groups)
    return _with(term, term=own, data=matrix, group_index=codes)


def _product_on(product: Any, stacked: pd.DataFrame, trained: int) -> Any:
    """One of formulae's terms."""
    changed = _with(product, data=product.eval_new_data(stacked)[trained:])
    if hasattr(product, "components"):
        changed.components = [_variable_on(x, stacked) for x in product.components]
    return changed


def _variable_on(variable: Any, stacked: pd.DataFrame) -> Any:
    try:
        value = variable.eval_new_data(stacked)
    except (ValueError, TypeError, KeyError) as error:
        raise ValueError(
            f"Cannot work out {variable.name!r} on the new rows ({str(error).strip('. ')}). A term "
            "must be made of the data's columns, with their fitted types and levels."
        ) from error
    value = _new_part(variable.name, value, variable.value)
    if variable.kind != "categoric":
        return _with(variable, value=value)
    raw = _categories(variable, stacked)[len(variable.value) :]
    return _with(variable, value=value, _intermediate_data=raw)


def _new_part(name: str, stacked: Array, fitted: Array) -> Array:
    """The new rows of a formula's variable, if they have left the training rows as they were."""
    then, now = np.ravel(fitted).astype(float), np.ravel(stacked[: len(fitted)]).astype(float)
    rounding = SAME_ENCODING * abs(then[np.isfinite(then)]).max(initial=0)
    if then.shape != now.shape or not np.allclose(then, now, 0, rounding):
        raise ValueError(
            f"The new rows change what {name!r} means, so they cannot be encoded as the training "
            "rows were. Work it out as a column of the data, or use center() or scale()."
        )
    return stacked[len(fitted) :]


def _categories(variable: Any, table: pd.DataFrame) -> Array:
    is_call = hasattr(variable, "call")
    return _unboxed(variable.call.eval(table, variable.env) if is_call else table[variable.name])


def _factor_on(factor: Any, stacked: pd.DataFrame) -> Any:
    raw = _categories(factor, stacked)
    levels = [*factor.levels, *pd.Index(raw).unique().difference(factor.levels)]
    codes = _new_part(factor.name, pd.Index(levels).get_indexer(raw), formula_codes(factor))
    return _with(factor, _intermediate_data=raw[-len(codes) :], levels=levels)


def _response_on(term: Any, stacked: pd.DataFrame, env: Any) -> Any:
    (fitted,) = term.term.components
    if fitted.kind == "categoric" and not hasattr(fitted, "call"):
        if unknown := set(stacked[fitted.name]) - set(fitted.levels):
            raise ValueError(f"The categories {sorted(unknown)} of {fitted.name!r} are unknown.")
        categories = pd.Categorical(np.asarray(stacked[fitted.name]), fitted.levels, ordered=True)
        stacked = stacked.assign(**{fitted.name: categories})
    variable = copy.copy(fitted)
    variable.set_type(*(stacked, env) if hasattr(variable, "call") else (stacked,))
    variable.set_data(True)
    if term.term.kind == "categoric" and variable.levels != fitted.levels:
        raise ValueError(f"The categories of {variable.name!r} are not the fitted ones.")
    variable.value = _new_part(variable.name, variable.value, fitted.value)
    return _with(term, term=_with(term.term, components=[variable], data=variable.value))


def _with_basis(inner: Any, term: Any, fitted: Any) -> Any:
    """An HSGP's basis is centred on the rows that it first meets, so the original's is used."""
    if term.by_levels is not None:
        raise ValueError("An hsgp term with by= cannot be evaluated on other rows.")
    name, scale = term.alias or term.name, term.maximum_distance if term.scale_predictors else 1
    basis = fitted.prior_linearized(term.data_centered / scale)[0].eval(mode="FAST_COMPILE")
    return pm.do(inner, {name: pt.dot(basis, inner[f"{name}_weights"])})


# pymc-extras

# In the order of the filter's arguments.
SYSTEM_MATRICES = (
    "state_intercept", "obs_intercept", "transition", "design", "selection", "obs_cov", "state_cov",
)  # fmt: skip
GAP_MARKER = -9999.0  # what pymc-extras stores for a gap, unless it is told otherwise


class KalmanFilter(NamedTuple):
    """pymc-extras' filter: what goes into its scan, and the graph of one step."""

    start: list[Variable]
    """The mean and the covariance of the first states."""
    varying: list[Variable]
    """The matrices that have time as their first axis, in the order of ``SYSTEM_MATRICES``."""
    steady: list[Variable]
    """Those that do not, in that order too."""
    constants: list[Variable]
    """The step's own arrays. The other matrices are among them, and equal ones may be merged."""
    step_inputs: list[Variable]
    """One time's data, the varying matrices, the states' mean and covariance, the steady ones."""
    step_outputs: list[Variable]
    """The next states' mean and covariance, and the log density of the data."""
    jitter: float
    gap_marker: float
    holds_roots: bool
    """A square root stands in for the states' covariance, here and in ``start``."""
    is_univariate: bool
    """It takes one series at a time, and so ignores the correlations of their errors."""


def is_state_space(op: Any) -> bool:
    return type(op).__module__.startswith("pymc_extras.statespace")


def kalman_filter(node: Any) -> KalmanFilter | None:
    """From the scan under a ``KalmanFilterRV``; None if there is no such scan."""
    scan = _forward_pass(node.inputs[0])
    if scan is None:
        return None
    op, data = scan.op, scan.op.inner_inputs[0]
    log_density = op.inner_nitsot_outs(op.inner_outputs)[-1]
    inside = list(ancestors(op.inner_outputs))
    steps = [x.owner for x in inside if x.owner]
    return KalmanFilter(
        start=[x.owner.inputs[1][0] for x in op.outer_sitsot(scan.inputs)],
        varying=list(op.outer_seqs(scan.inputs)[1:]),
        steady=list(op.outer_non_seqs(scan.inputs)),
        constants=[x for x in inside if isinstance(x, pt.TensorConstant) and x.ndim],
        step_inputs=list(op.inner_inputs),
        step_outputs=[*op.inner_sitsot_outs(op.inner_outputs), log_density],
        jitter=_scalar_beside(steps, "Mul", lambda x: x.owner and "Eye" in str(x.owner.op), 0.0),
        gap_marker=_scalar_beside(steps, "Eq", lambda x: x is data, GAP_MARKER),
        holds_roots=any("QR" in str(step.op) for step in steps),
        is_univariate=any(isinstance(step.op, Scan) for step in steps),
    )


def _forward_pass(forecasts: Variable) -> Any:
    """The nearest scan that carries two values from one time to the next."""
    for node in (x.owner for x in ancestors([forecasts]) if x.owner):
        if type(node.op).__name__ == "ConvergentKalmanOp":
            return _forward_pass(node.op.build_inner_graph(*node.inputs)[0])
        if isinstance(node.op, Scan) and len(node.op.outer_sitsot(node.inputs)) == 2:
            return node
    return None


def _scalar_beside(nodes: list[Any], operation: str, is_partner: Any, default: float) -> float:
    """The constant that an elementwise operation joins with a certain variable."""
    for node in nodes:
        if str(node.op) == operation and len(node.inputs) == 2 and is_partner(node.inputs[0]):
            return float(node.inputs[1].owner.inputs[0].data)
    return default


__all__ = [
    "ICARRV",
    "CensoredRV",
    "Cholesky",
    "CholeskySolve",
    "CustomDistRV",
    "CustomSymbolicDistRV",
    "MatrixInverse",
    "PartialObservedRV",
    "Solve",
    "SolveTriangular",
    "TruncatedRV",
]
