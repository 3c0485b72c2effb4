"""A check as a discrepancy: tail-estimated from a model, or counted on stored replicates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pymc_ppp.core.shape import TABLE_SIZE
from pymc_ppp.core.sums import BLURRED_RESOLUTION
from pymc_ppp.core.tails import TINY, Array, Tails
from pymc_ppp.engine.discrepancy import Discrepancy, Score, counted
from pymc_ppp.engine.response import Predictive, Response
from pymc_ppp.fit.strata import Strata
from pymc_ppp.statistics.battery.bins import MOST_BINS
from pymc_ppp.statistics.battery.catalogue import CHECKS, Label
from pymc_ppp.statistics.battery.checks import Value
from pymc_ppp.statistics.battery.design import Design, standardised
from pymc_ppp.statistics.battery.residuals import Residuals
from pymc_ppp.statistics.battery.views import ByRarity, OneCategory
from pymc_ppp.statistics.moments import centred, dot
from pymc_ppp.statistics.statistic import Statistic

TABULATED = ("residual_skew", "residual_kurtosis")


@dataclass(frozen=True)
class Viewpoint:
    """How a variable's values become residuals."""

    values: Array
    design: Design
    normal: bool
    binned: bool
    support_size: int | None
    unordered: bool

    @classmethod
    def of(cls, response: Response, design: Design) -> "Viewpoint":
        it = response.likelihood
        assert it is not None
        if it.bounds_from_data and it.kind == "continuous":
            _require_some_uncensored(response)
        unordered = it.kind == "categorical"
        whole = it.kind in ("count", "binary", "ordered") and not it.bounds_from_data
        binned = whole and it.has_moments
        binned = binned and not response.probe(1).law.cdf(np.full((1, 1), -1.0)).any()
        return cls(response.variable.values, design, it.normal, binned, it.support_size, unordered)

    def residuals(
        self, predictive: Predictive, category: int | None = None, fresh: bool = False
    ) -> Residuals:
        """Those of the data; or, if ``fresh``, of a replicate."""

        def build() -> Residuals:
            y, rng = predictive.replicates if fresh else self.values[None], predictive.batch.rng
            if category is not None:
                law = OneCategory.of(predictive.law, category)
                return Residuals(law, 1.0 * (y == category), rng, self.design, False, True, 2)
            if self.unordered:
                return Residuals(
                    ByRarity(predictive.law, self.support_size or 0), y, rng, self.design
                )
            return Residuals(
                predictive.law, y, rng, self.design, self.normal, self.binned, self.support_size
            )

        return predictive.shared(("residuals", category, fresh), build)


def _require_some_uncensored(response: Response) -> None:
    if np.all(response.probe(1).law.tails(response.variable.values[None]).tie > 0):
        raise ValueError(
            f"Every value of {response.name!r} is censored, so the rows were split by their outcome "
            "and no part follows its own law. Put all the rows in one Censored variable."
        )


def has_residuals(response: Response) -> bool:
    likelihood = response.likelihood
    if likelihood is None or response.fit.is_prior:
        return False
    if likelihood.kind == "categorical":
        return likelihood.has_density and bool(likelihood.support_size)
    return likelihood.has_tails and likelihood.kind != "circular"


def _apply(label: Label, residuals: Residuals) -> Value:
    function = CHECKS[label.name].function
    return function(residuals) if label.against is None else function(residuals, label.against)


@dataclass(frozen=True)
class _Applied:
    label: Label
    viewpoint: Viewpoint
    strata: int
    parts: Sequence[tuple[int, Array | None]]  # each stratum that is large enough, and its values
    binned: bool

    def _values(self, predictive: Predictive, fresh: bool) -> list[Value]:
        whole = self.viewpoint.residuals(predictive, self.label.category, fresh)
        whole = replace(whole, design=self.viewpoint.design)
        parts = [
            whole if index is None else replace(whole, index=index, design=whole.design.cut(index))
            for _, index in self.parts
        ]
        return [_apply(self.label, part) for part in parts]

    def _gather(
        self, predictive: Predictive, columns: Sequence[Array], fresh: bool = False
    ) -> Array:
        gathered = np.full((predictive.size, self.strata, 1), np.nan)
        for (stratum, _), column in zip(self.parts, columns, strict=True):
            gathered[:, stratum, 0] = column
        if not self.binned:  # invalid parameters; binned scores carry their NaN by themselves
            z = self.viewpoint.residuals(predictive, self.label.category, fresh).z()
            gathered[np.isnan(z.min(axis=1))] = np.nan
        return gathered

    def read(self, predictive: Predictive) -> Score:
        values = self._values(predictive, fresh=False)
        tails = [value.tails() for value in values]
        sides = (self._gather(predictive, [it[side] for it in tails]) for side in range(3))
        return Score(Tails(*sides), self._gather(predictive, [it.statistic for it in values]))

    def replicate(self, predictive: Predictive) -> Array:
        return self._gather(
            predictive, [it.statistic for it in self._values(predictive, fresh=True)], True
        )

    def count(self, predictive: Predictive) -> Score:
        realised = self._gather(
            predictive, [it.statistic for it in self._values(predictive, fresh=False)]
        )
        return counted(realised, self.replicate(predictive), len(self.viewpoint.values), 1e-13)


def check_discrepancy(
    label: Label, viewpoint: Viewpoint, strata: Strata, estimator: str = "tail"
) -> Discrepancy:
    check = CHECKS[label.name]
    binned = check.scores_bins and (viewpoint.binned or label.category is not None)
    parts = [
        (int(stratum), index if strata.sizes else None)
        for bucket in strata.buckets
        if bucket.places.shape[1] >= check.fewest
        for stratum, index in zip(*bucket, strict=True)
    ]
    applied = _Applied(label, viewpoint, strata.count, parts, binned)
    resolution = 1 / TABLE_SIZE if label.name in TABULATED else TINY
    discrepancy = Discrepancy(
        (str(label),),
        "tail",
        applied.read,
        applied.replicate,
        parametric=True,
        resolution=BLURRED_RESOLUTION if binned else resolution,
        alternative="greater" if check.one_sided else None,
        width=MOST_BINS if binned else 2,
    )
    if estimator == "indicator":
        return replace(discrepancy, estimator="indicator", read=applied.count, replicate=None)
    return discrepancy


def data_statistic(label: Label, design: Design) -> Statistic:
    """The check on least-squares residuals, which are a function of the data alone."""
    others = [] if label.name == "trend" else design.covariates.values()
    columns = np.array([standardised(column)[0] for column in others])
    basis = None
    if 0 < len(columns) < columns.shape[1] / 2:
        _, strengths, directions = np.linalg.svd(columns, full_matrices=False)
        basis = directions[strengths > 1e-10 * strengths[0]]
    return Statistic(partial(_on_data, label=label, design=design, basis=basis), name=str(label))


def _on_data(y: Array, axis: int = -1, *, label: Label, design: Design, basis: Any) -> Array:
    return _apply(label, data_residuals(y, design, basis)).statistic


def data_residuals(y: Array, design: Design, basis: Array | None = None) -> Residuals:
    z = centred(y)
    z = z if basis is None else z - z @ basis.T @ basis
    z /= np.sqrt(dot(z, z) / z.shape[1]).clip(min=TINY)[:, None]
    sizes = centred(np.abs(z))
    return Residuals(None, y, None, design, cache={"z": z, "sizes": sizes})  # type: ignore[arg-type]
