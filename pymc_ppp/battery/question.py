"""The statistics that ``pvalue`` and ``calibrate`` were asked for, validated once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_ppp.battery.named import (
    ESTIMATORS,
    MODEL_NAMES,
    discrepancies_of,
    is_of_residuals,
    kinds_of,
    pools_groups,
    require_no_order,
)
from pymc_ppp.core.estimators import ALTERNATIVES, TIE_SHARES
from pymc_ppp.core.options import require_choice, require_count
from pymc_ppp.design.declared import Declared
from pymc_ppp.engine.averaging import Settings, average
from pymc_ppp.engine.discrepancy import Discrepancy
from pymc_ppp.engine.labelling import statistic_rows
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.strata import Strata, strata_of
from pymc_ppp.statistics.named import parse_statistics
from pymc_ppp.statistics.statistic import Statistic

MAX_REPLICATES = 10_000
MAX_ROWS = 5_000_000


@dataclass(frozen=True)
class Question:
    statistics: dict[str, Statistic | str]
    estimator: str
    settings: Settings
    declared: Declared
    dim: str | Sequence[str] | None

    @classmethod
    def of(
        cls, statistics: Any, estimator: str, settings: Settings, declared: Declared, dim: Any
    ) -> "Question":
        require_choice("estimator", estimator, ESTIMATORS)
        require_choice("alternative", settings.alternative, ALTERNATIVES)
        require_choice("ties", settings.ties, TIE_SHARES)
        require_count("replicates", settings.replicates, 1, MAX_REPLICATES)
        parsed = parse_statistics(statistics, MODEL_NAMES)
        pools_groups(parsed)
        topics = {kind.topic for statistic in parsed.values() for kind in kinds_of(statistic)}
        for topic, argument, example in (
            ("time", "order", "serial"),
            ("space", "space", "spatial"),
        ):
            if getattr(declared, argument) is not None and topic not in topics:
                raise ValueError(
                    f"{argument}= serves only the checks of {topic}, such as {example!r}."
                )
        return cls(parsed, estimator, settings, declared, dim)

    @property
    def of_residuals(self) -> bool:
        """Whether every statistic is of the residuals, and so needs no replicates of the data."""
        return all(map(is_of_residuals, self.statistics.values()))

    def strata(self, response: Response) -> Strata:
        by = None if pools_groups(self.statistics) else self.declared.by
        strata = strata_of(response.variable, by, self.dim, response.fit.constants)
        require_no_order(self.statistics, response, strata)
        return strata

    def discrepancies(self, response: Response, strata: Strata) -> list[Discrepancy]:
        declared = (
            self.declared if pools_groups(self.statistics) else replace(self.declared, by=None)
        )
        return discrepancies_of(self.statistics, response, strata, self.estimator, declared)

    def answer(
        self, response: Response, discrepancies: Sequence[Discrepancy], strata: Strata, number: int
    ) -> xr.Dataset:
        """One variable's rows, with as many draws kept for plots as is cheap."""
        rows = strata.count * sum(len(discrepancy.labels) for discrepancy in discrepancies)
        if rows > MAX_ROWS:
            raise ValueError(
                f"This asks for {rows:,} p-values; the limit is {MAX_ROWS:,}. Use fewer groups."
            )
        simulates = any(discrepancy.replicate for discrepancy in discrepancies)
        affordable = min(
            2**16 // rows, 2**20 // len(response.variable.values) if simulates else 4000
        )
        kept = int(np.clip(affordable, np.clip(2**21 // rows, 1, 100), 4000))
        settings = replace(self.settings.of_variable(number), kept=kept)
        outcomes = average(response, discrepancies, strata.count, settings)
        return statistic_rows(discrepancies, outcomes, strata)
