"""The predictors of several observed variables that share a level."""

from collections.abc import Mapping, Sequence
from itertools import permutations

import numpy as np

from pymc_ppp.design.design import Design
from pymc_ppp.models.protocol import UNNAMED
from pymc_ppp.residuals.levels.reach import Reach

FED = "as another observed variable feeds the likelihood"


def named_apart(designs: Mapping[str, Design]) -> list[Design]:
    """The variables' designs, in which two unnamed columns have one name only if they are equal.

    Each variable numbers its own, so two of them may call different columns "predictor 1".
    """
    if len(designs) == 1:
        return list(designs.values())
    taken: dict[bytes, str] = {}
    named = []
    for variable, design in designs.items():
        names = {
            name: taken.setdefault(column.tobytes(), f"{name} of {variable}")
            for name, column in design.covariates.items()
            if name.startswith(UNNAMED) and name in design.modelled
        }
        named.append(design.renamed(names))
    return named


def suspect_predictors(reaches: Sequence[Reach]) -> dict[str, str]:
    """Those that may follow from a level's effects, with the reason, given its terms' reaches.

    A predictor that one variable has and another lacks may have been made from that other, in a
    way and on rows that nothing shows. Its groups' means would then go with their effects.
    """
    suspects: dict[str, str] = {}
    for own, other in permutations(reaches, 2):
        lacking = own.design.modelled - other.design.modelled
        if lacking and np.isin(own.term.codes[own.term.codes >= 0], other.term.codes).any():
            suspects |= dict.fromkeys(lacking, f"as it may be made from {other.response.name}")
    for reach in reaches:
        if reach.likelihood.conditioned:
            suspects |= dict.fromkeys(reach.design.modelled, FED)
    return suspects
