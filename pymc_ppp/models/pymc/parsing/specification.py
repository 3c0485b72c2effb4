"""A recipe for a law, and the graph variables whose values it needs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_ppp.core.tails import Array
from pymc_ppp.distributions.family import Kind, Part
from pymc_ppp.models.pymc.graph.program import Program, is_uncertain

Lookup: TypeAlias = Callable[[int], Array]


class NotInTable(Exception):
    """The law cannot be put together from the table's families."""


@dataclass(frozen=True)
class LawSpec:
    """How to build a law from the values in its slots, and what that law will be able to do."""

    build: Callable[[Lookup], Part]
    family: str
    kind: Kind
    has_tails: bool = True
    has_density: bool = True
    has_moments: bool = False
    can_simulate: bool = True
    normal: bool = False
    support_size: int | None = None
    event_ndim: int = 0
    natural: bool = False
    """The support lies in 0, 1, 2, …"""
    atoms: bool = False
    """Single values have mass, though the kind is continuous."""
    censoring: tuple[Variable, ...] = ()
    """The bounds."""

    @property
    def smooth(self) -> bool:
        return self.kind == "continuous" and not self.atoms


@dataclass
class Slots:
    """The variables to compute for each batch of draws, for data of one shape."""

    inputs: Sequence[Variable]
    first_draw: Sequence[Array]
    shape: tuple[int, ...]
    variables: list[Variable] = field(default_factory=list)
    aligned: list[int] = field(default_factory=list)
    """The slots whose first axes are the data's."""
    parameters: list[Variable] = field(default_factory=list)
    """Those of them that are no bounds."""

    def add(self, x: Variable) -> int:
        self.variables.append(x)
        return len(self.variables) - 1

    def bound(self, x: Variable, ndim: int) -> int:
        if is_uncertain(x):
            raise NotInTable
        self.aligned.append(self.add(pt.atleast_Nd(x, n=ndim)))
        return self.aligned[-1]

    def parameter(self, x: Variable, ndim: int) -> int:
        place = self.bound(x, ndim)
        self.parameters.append(self.variables[place])
        return place

    def probe(self, x: Variable) -> Array:
        """The value of a variable at the first draw."""
        return Program(self.inputs, [x])(self.first_draw)[0][0]
