"""The data under a likelihood that gave no predictor and no grouping.

Every array is listed and those that were read are struck off, so none can be lost on the way.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import walk
from scipy import sparse

from pymc_ppp.core.tails import Array
from pymc_ppp.fit.observed import OBSERVED_PART
from pymc_ppp.models.compat import CustomDistRV
from pymc_ppp.models.protocol import SQUARE, UNMATCHED, Grouping
from pymc_ppp.models.pymc.dependence import is_imputed, value_inputs
from pymc_ppp.models.pymc.graph.conditional import Conditional
from pymc_ppp.models.pymc.graph.program import as_constant, is_fixed
from pymc_ppp.models.pymc.parsing.specification import LawParameters
from pymc_ppp.models.pymc.structure.predictors import varies
from pymc_ppp.models.pymc.structure.routes import Upstream

KNOWN = "it is a known parameter of the likelihood"
RESPONSE = "it holds the response itself"
FEWEST_GROUPS = 5  # a shorter array with no name is taken for a setting, such as cut points


def unread_data(
    upstream: Upstream,
    conditional: Conditional,
    wanted: LawParameters,
    groupings: Mapping[str, Grouping],
    model: Any,
) -> dict[str, str]:
    """Each array by its name, with the reason.

    One with no name counts as data if it is long enough to hold a value for each row or group.
    """
    counts = (len(grouping.labels) for grouping in groupings.values())
    group_counts = {count for count in counts if count >= FEWEST_GROUPS}
    unread: dict[str, str] = {}
    for x, reason in (*_in_graph(upstream, conditional, wanted), *_hidden(upstream, model)):
        values = _values(x)
        is_long = max(values.shape) >= max(wanted.shape, default=1) or group_counts & {
            *values.shape
        }
        if x.name in model.named_vars:
            unread.setdefault(x.name.removesuffix(OBSERVED_PART), reason)
        elif is_long and reason != KNOWN and not _is_covariance(values):
            unread[_label(values.shape, unread)] = reason
    return unread


def _in_graph(
    upstream: Upstream, conditional: Conditional, wanted: LawParameters
) -> Iterator[tuple[Variable, str]]:
    bounds = {wanted.variables[place] for place in wanted.aligned} - set(wanted.fitted)
    fitted = _arrays([x for x in wanted.fitted if not is_fixed(x)])
    settled = {*upstream.read, *conditional.own_data, *(set(_arrays(bounds)) - set(fitted))}
    # The arguments of a user's own density may be anything.
    is_custom = isinstance(conditional.rv.owner.op, CustomDistRV)
    known = set() if is_custom else set(_arrays(wanted.fitted)) - set(fitted)
    for x in _arrays(upstream.roots):
        values = _values(x)
        is_copy = wanted.data is not None and np.array_equal(values, wanted.data)
        if x in fitted and (is_copy or x in conditional.own_data):
            yield x, RESPONSE
        elif x in settled or _is_kernel_input(values, wanted):
            continue
        elif x in known:
            yield x, KNOWN
        else:
            yield x, SQUARE if _is_square(values) else UNMATCHED


def _hidden(upstream: Upstream, model: Any) -> Iterator[tuple[Variable, str]]:
    """The data behind the draws that the likelihood takes as they are.

    Those are of latent variables, or of a Deterministic that stands in for missing draws.
    """
    seen = {*upstream.read, *_arrays(upstream.roots)}
    seen_names = {x.name for x in seen if x.name}
    stops = [*model.observed_RVs, *filter(is_imputed, model.free_RVs)]
    for name in dict.fromkeys(upstream.names.values()):
        is_stored = model[name] in model.deterministics
        lacking = f"the fit holds {name} without the draws that it is made from"
        for x in _arrays([model[name]], stops):
            if x not in seen and x.name not in seen_names:
                seen.add(x)
                yield x, lacking if is_stored else f"it enters only by the prior of {name}"


def _arrays(graphs: Iterable[Variable], blockers: Iterable[Variable] = ()) -> list[Variable]:
    """The arrays of data whose values go into these graphs, and are not all alike."""
    stops = set(blockers)
    sources = walk(list(graphs), lambda x: [] if x in stops else value_inputs(x))
    held = (x for x in sources if isinstance(x, Constant | SharedVariable))
    return [x for x in held if getattr(x.type, "ndim", 0) and _varies(_values(x))]


def _values(x: Variable) -> Any:
    return as_constant(x).data


def _varies(values: Any) -> bool:
    return sparse.issparse(values) or varies(values)


def _is_square(values: Array) -> bool:
    return values.ndim == 2 and values.shape[0] == values.shape[1]


def _is_covariance(values: Any) -> bool:
    """Or the root of one."""
    if not _is_square(values):
        return False
    if sparse.issparse(values):
        return not (values != values.T).nnz
    return np.allclose(values, values.T) or not np.triu(values, 1).any()


def _is_kernel_input(values: Any, wanted: LawParameters) -> bool:
    """Whether a joint law has taken its columns as predictors, or its distances."""
    if not wanted.columns or sparse.issparse(values):
        return False
    first = np.unique(values.reshape(len(values), -1)[:, 0])
    is_taken = any(np.array_equal(first, np.unique(column)) for _, column in wanted.columns)
    return is_taken or _is_covariance(values)


def _label(shape: tuple[int, ...], taken: Mapping[str, str]) -> str:
    sizes = " × ".join(f"{size:,}" for size in shape if size > 1)
    label = f"an array of {sizes} values"
    count = sum(name.startswith(label) for name in taken)
    return f"{label} ({count + 1})" if count else label
