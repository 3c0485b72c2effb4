"""A parameter that the data put where its prior says it cannot be."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from pymc_ppp.checks.check import Finding, OneSided, Pivot, amount
from pymc_ppp.checks.pivots import least
from pymc_ppp.residuals.priors import PriorResiduals
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source
from pymc_ppp.results.evidence import GroupScores


@dataclass(frozen=True, eq=False)
class PriorConflict(OneSided):
    name, topic, share, fewest, countable = "prior_conflict", "prior", 0.2, 1, False
    needs = "a parameter with a fixed prior; use check"

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        if source.prior:
            yield cls(source)

    def score(self, residuals: Residuals) -> Pivot:
        sizes = np.abs(residuals.z)
        return least(2 * special.ndtr(-sizes))._replace(statistic=sizes.max(axis=1))

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        assert isinstance(residuals, PriorResiduals)
        source, scores = self.source, np.median(residuals.z, axis=0)
        worst, name = int(np.abs(scores).argmax()), source.name
        labels = np.array([source.label(entry) or name for entry in range(source.size)])
        name += f"[{labels[worst]}]" if source.size > 1 else ""
        fault = (
            f"the data put {name} near {np.median(residuals.values[:, worst]):.3g}, "
            f"{amount(scores[worst])} sd {'above' if scores[worst] > 0 else 'below'} "
            f"its prior's centre of {residuals.location[0, worst]:.3g}"
        )
        cure = f"widen or move the prior of {source.name}, or look at the units of the data"
        return Finding(fault, cure, GroupScores(source.name, "place in the prior", labels, scores))
