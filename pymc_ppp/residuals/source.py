"""A source of residuals, as the checks see it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import Design
from pymc_ppp.distributions.family import Kind
from pymc_ppp.engine.response import Inputs, Predictive
from pymc_ppp.fit.values import Observed
from pymc_ppp.residuals.residuals import Residuals

MOST_SUMMED = 30_000  # values
Topic: TypeAlias = Literal[
    "location", "scale", "shape", "outliers", "frequencies", "mean", "spread", "groups", "time",
    "space", "dependence", "prior", "integrated",
]  # fmt: skip


@dataclass(frozen=True, eq=False)
class Source:
    """Residuals that are independent standard Normals at each draw, and their design.

    It travels to Dask's workers, so nothing in it but ``inputs`` may hold the fit's draws.
    """

    observed: Observed
    """What has the residuals, on its own coordinates. Its name is the report's ``variable``."""
    design: Design
    residuals: Callable[[Predictive], Residuals]
    kind: Kind = "continuous"
    part: str | None = None
    """Which of a variable's several sources this is. Its checks' labels end in ``@part``."""
    prefix: str = ""
    """How its findings begin, as in "for category 2, "."""
    noun: str = "value"
    """What each residual belongs to, as in "85 groups"."""
    inputs: Inputs = field(default_factory=dict)
    """Draws that ``residuals`` reads from ``predictive.batch.values``, beyond the likelihood's."""
    emphasis: Mapping[Topic, float] = field(default_factory=dict)
    """Factors for the shares of α of each topic's checks; 0 leaves them out."""
    weight: float = 1.0
    """The factor for the topics that ``emphasis`` does not name."""
    cures: Mapping[str, str] = field(default_factory=dict)
    """Advice that suits it better than a check's own, by the fault's name. See ``Check.cure``."""
    quantile: float = 0.5
    """Which quantile of the draws' p-values is read: ¾ if the residuals hardly move."""
    fitted: bool = False
    """Its residuals have fitted values that vary, and that no covariate stands in for."""
    binned: bool = False
    """Its values are whole numbers from 0, and its residuals have ``bins``."""
    support_size: int | None = None
    """How many values there are, if they are few."""
    zeros: bool = False
    """Zero is one of several values, and has a mass of its own."""
    edges: Mapping[str, Array] = field(default_factory=dict)
    """As ``Likelihood.edges``, with an entry for each value."""
    free_zeros: bool = False
    """The share of zeros has a parameter, so dispersion shows only among the other values."""
    prior: bool = False
    """It is a parameter under its fixed prior, whose scores are bounds and not residuals."""
    may_be_narrow: bool = False
    """Too little spread is no fault: a posterior overstates the scale of groups that are alike."""
    counted: bool = False
    """The residuals' law is unknown, so each statistic is ranked among the replicates'."""
    most_draws: int = 1000
    """For a source whose every draw is dear. It holds for all the sources of its response."""
    width: int = 4
    """How many numbers its residuals hold for each of the response's values and each draw."""

    @property
    def name(self) -> str:
        return self.observed.name

    @property
    def size(self) -> int:
        return self.design.size

    @property
    def summable(self) -> bool:
        """Whether exact sums over its bins are worth their cost."""
        return self.binned and self.size <= MOST_SUMMED

    def at(self, predictive: Predictive) -> Residuals:
        """Its residuals, computed once for a batch however many ask."""
        return predictive.shared(self.residuals, lambda: self.residuals(predictive))

    def label(self, index: int) -> str:
        """One value's own label, such as a row's or a group's."""
        data = self.observed.data
        along = np.unravel_index(self.observed.present[index], data.shape)
        pairs = zip(data.dims, along, strict=True)
        labels = [label_text(data.get_index(dim)[place]) for dim, place in pairs]
        if (time := self.design.time) and time.codes[index] >= 0:
            labels.append(label_text(time.labels[time.codes[index]]))
        return ", ".join(dict.fromkeys(labels))


def label_text(label: object) -> str:
    if isinstance(label, np.datetime64 | pd.Timestamp):
        return str(pd.Timestamp(label)).removesuffix(" 00:00:00")
    return f"{label:g}" if isinstance(label, float) else str(label)
