"""Predictors whose gaps are filled with parameters, by PyMC's imputation or by hand."""

from collections.abc import Collection, Mapping

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import walk
from pytensor.tensor.basic import AllocEmpty, Join
from pytensor.tensor.elemwise import DimShuffle

from pymc_ppp.core.tails import Array
from pymc_ppp.fit.observed import OBSERVED_PART
from pymc_ppp.models.compat import ASSIGNING, INDEXING, operation
from pymc_ppp.models.pymc.dependence import value_inputs
from pymc_ppp.models.pymc.graph.program import Program, is_fixed


def has_imputed_gaps(x: Variable, parameters: Collection[Variable]) -> bool:
    """Whether each of an array's cells is a copy of a datum or of a parameter, and both occur."""
    if not _pieces(x):
        return False
    ends = _ends(x)
    data = [end for end in ends if is_fixed(end)]
    learned = [end for end in ends if not is_fixed(end)]
    are_copies = all(_unmoved(end) in parameters for end in learned)
    return bool(learned) and are_copies and any(not all(end.type.broadcastable) for end in data)


def with_gaps(x: Variable, first_draws: Mapping[Variable, Array]) -> Constant:
    """The data in such an array, under the user's name, with NaN where the parameters go."""
    program = Program(list(first_draws), [x])
    [[low]], [[high]] = (
        program([np.full_like(draw, fill) for draw in first_draws.values()]) for fill in (0, 1)
    )
    sources = walk([end for end in _ends(x) if is_fixed(end)], _values_of)
    names = [source.name for source in sources if source.owner is None and source.name]
    name = names[0].removesuffix(OBSERVED_PART) if len(names) == 1 else x.name
    return pt.constant(np.where(low == high, low, np.nan), name=name)


def data_in(x: Variable) -> list[Variable]:
    """The data in such an array, and the masks or indices that place them."""
    nodes = (piece.owner for piece in walk([x], _pieces) if _pieces(piece))
    return [term for node in nodes for term in node.inputs if not _is_learned(term)]


def _pieces(x: Variable) -> list[Variable]:
    """The arrays that are put together, at fixed places, to make this one."""
    node = x.owner
    if node is None or is_fixed(x):
        return []
    if isinstance(node.op, ASSIGNING) and not any(map(_is_learned, node.inputs[2:])):
        return node.inputs[:2]
    if operation(x) == "Switch" and is_fixed(node.inputs[0]):
        return node.inputs[1:]
    if isinstance(node.op, Join) and x.ndim == 1:
        return [piece for piece in node.inputs if piece.ndim]
    return []


def _ends(x: Variable) -> list[Variable]:
    """The pieces that have no pieces themselves, but for the blank that they are written into."""
    ends = (piece for piece in walk([x], _pieces) if not _pieces(piece))
    return [end for end in ends if not (end.owner and isinstance(end.owner.op, AllocEmpty))]


def _is_learned(x: Variable) -> bool:
    leaves = (source for source in walk([x], value_inputs) if source.owner is None)
    return not all(isinstance(leaf, Constant) for leaf in leaves)


def _unmoved(x: Variable) -> Variable:
    """What an array is picked, transposed or cast from."""
    while x.owner and (isinstance(x.owner.op, (DimShuffle, *INDEXING)) or operation(x) == "Cast"):
        x = x.owner.inputs[0]
    return x


def _values_of(x: Variable) -> list[Variable]:
    """Without any indices."""
    return x.owner.inputs[:1] if x.owner and isinstance(x.owner.op, INDEXING) else value_inputs(x)
