"""Which of a model's random variables feed which."""

from collections.abc import Iterable, Iterator
from typing import Any

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, walk
from pytensor.tensor.basic import Alloc, AllocEmpty, Eye
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape

from pymc_ppp.fit.observed import IMPUTED_PART
from pymc_ppp.models.compat import operation
from pymc_ppp.models.pymc.graph.lowering import is_labelled, lowered


def value_inputs(x: Variable) -> list[Variable]:
    """The inputs whose values go into a variable, without those that only give it a shape."""
    if x.owner is None or isinstance(x.owner.op, Shape | Shape_i | AllocEmpty | Eye):
        return []
    if isinstance(x.owner.op, Alloc | Reshape | SpecifyShape):
        return x.owner.inputs[:1]
    return x.owner.inputs[1:] if operation(x) == "Second" else x.owner.inputs


class Dependence:
    """Takes graphs of plain tensors, from ``plain``, and answers with the model's own variables."""

    def __init__(self, model: Any) -> None:
        self.model = model
        own = [*model.basic_RVs, *model.potentials]
        copies = lowered(own, {}) if any(map(is_labelled, ancestors(own))) else own
        self.plain: dict[Variable, Variable] = dict(zip(own, copies, strict=True))
        """The graph of each random variable and each Potential, without labelled dimensions."""
        self.random: dict[Variable, Variable] = {self.plain[rv]: rv for rv in model.basic_RVs}
        """The model's random variable for each such graph."""

    def sources(self, graphs: Iterable[Variable]) -> Iterator[Variable]:
        """Everything whose values go into these graphs, down to the nearest random variables."""
        return walk(list(graphs), lambda x: [] if x in self.random else value_inputs(x))

    def read_by(self, graphs: Iterable[Variable]) -> set[Variable]:
        """The nearest random variables whose values go into these graphs."""
        return {self.random[x] for x in self.sources(graphs) if x in self.random}

    def parents(self, rv: Variable) -> set[Variable]:
        return self.read_by(self.plain[rv].owner.inputs)

    def above(self, variables: Iterable[Variable]) -> set[Variable]:
        """The free ones among these, and all that feed their priors."""
        free = set(self.model.free_RVs)
        found = walk(list(variables), lambda rv: list(self.parents(rv)) if rv in free else [])
        return free.intersection(found)


def is_imputed(rv: Variable) -> bool:
    """Whether a free variable holds the gaps of an observed one."""
    return rv.name.endswith(IMPUTED_PART)
