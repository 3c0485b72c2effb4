"""What the data that a term reaches allow to be done with it."""

from typing import NamedTuple

import numpy as np

from pymc_ppp.design.design import Design, is_nested
from pymc_ppp.engine.response import Response
from pymc_ppp.models.protocol import Likelihood
from pymc_ppp.residuals.levels.terms import Term


class Reach(NamedTuple):
    """One observed variable that a term reaches, with the term cut down to its values."""

    term: Term
    response: Response
    design: Design

    @property
    def likelihood(self) -> Likelihood:
        assert self.response.likelihood is not None
        return self.response.likelihood

    @property
    def is_designed(self) -> bool:
        """Whether no data shape the law, so that none can enter a rotation's weights."""
        is_fed = self.design.lagged or self.design.screening.derived or self.likelihood.conditioned
        return not (is_fed or self.likelihood.bounds_from_data)

    @property
    def is_even(self) -> bool:
        """Whether the term shifts all its Normal values alike, so that its weights hold no data."""
        if not self.likelihood.normal or self.term.moves != "location":
            return False
        changes = self.term.changes[self.term.codes >= 0]
        variance = self.response.probe(1).law.moments()[1]
        return variance.size == 1 and np.allclose(changes, changes[0], rtol=1e-6, atol=0)

    @property
    def has_dropout(self) -> bool:
        """Whether the responses have decided how many rows the term's groups have."""
        units = (self.design.groupings[name].codes for name in self.design.dropout)
        return any(is_nested(codes, self.term.codes) for codes in units)

    @property
    def has_effect_for_each_count(self) -> bool:
        effects = len(np.unique(self.term.codes.clip(min=0)))
        is_count = self.likelihood.kind == "count"
        return is_count and not self.term.is_series and effects == self.design.size
