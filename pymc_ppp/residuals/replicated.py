"""With no distribution function: least-squares residuals, of the data and of replicates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pymc_ppp.core.entries import Entry, unchecked
from pymc_ppp.core.options import joined
from pymc_ppp.core.tails import TINY, Array
from pymc_ppp.design.design import Design
from pymc_ppp.design.span import Span
from pymc_ppp.engine.response import Predictive, Response
from pymc_ppp.residuals.residuals import Residuals, once
from pymc_ppp.residuals.source import Source
from pymc_ppp.statistics.discrepancies import has_density
from pymc_ppp.statistics.named import NAMED

PROBED_VALUES = 2**16
FEWEST_PROBED = 20  # with fewer, the totals of rare events may agree by chance


@dataclass(frozen=True, eq=False)
class ReplicatedSource(Source):
    density: bool = False
    """The law has a log density."""
    atoms: tuple[float, ...] = ()
    """Single values that recur in replicates that are otherwise continuous."""
    constant: tuple[str, ...] = ()
    """The statistics that are the same for every replicate, by construction."""


def replicated_sources(response: Response, design: Design) -> Iterator[Source | Entry]:
    likelihood, size = response.likelihood, design.size
    most = 50 if likelihood else min(50, response.draws.available)  # stored ones would repeat
    probed = response.probe(min(max(PROBED_VALUES // size, 2), most)).replicates
    values = probed[np.isfinite(probed)]
    whole = not (values % 1).any()
    density = has_density(response) and not response.fit.is_prior
    unordered = density and likelihood and likelihood.kind in ("circular", "categorical")
    joint = likelihood is not None and likelihood.event_ndim > 0
    if likelihood is not None and not response.fit.is_prior:
        reason = "as its likelihood has no residuals, and replicates alone can see little"
        yield unchecked(response.name, reason, "most faults of {}")
    if design.lagged:  # the replicates lack all the dependence between rows that a lag carries
        lags = joined([*response.lags, *design.screening.following]) or "its lags"
        reason = f"as the replicates were drawn given {lags}"
        yield from (Entry(response.name, part, reason) for part in design.arrangement)
        design = replace(design, groupings={}, by=None, time=None, space=None)
    design = design.without_dropout()
    if unordered:
        for part in [*design.covariates, *design.arrangement]:
            yield Entry(response.name, part, f"as the values of {response.name} have no order")
        design = Design(size)
    design = replace(design, modelled=design.modelled | set(design.covariates))
    yield ReplicatedSource(
        response.variable,
        design,
        partial(_residuals, response.variable.values[None], design.span),
        "categorical" if unordered else "count" if whole else "continuous",
        counted=True,
        density=density,
        atoms=() if whole else _atoms(probed),
        constant=_constant(probed) if joint or len(probed) >= FEWEST_PROBED else (),
        width=6,
    )


def _constant(replicates: Array) -> tuple[str, ...]:
    """The mean, where the total is fixed; and the rest, where only the values' places change."""
    if (replicates == replicates[0]).all():  # a law that is nearly certain, which the data may defy
        return ()
    if not np.ptp(np.sort(replicates), axis=0).any():
        return tuple(NAMED)
    fixed_total = np.ptp(replicates.mean(axis=1)) <= 1e-12 * np.abs(replicates).mean()
    return ("mean",) if fixed_total else ()


def _atoms(replicates: Array) -> tuple[float, ...]:
    """The few values that are far commoner than any of the rest."""
    values, counts = np.unique(replicates[np.isfinite(replicates)], return_counts=True)
    commonest = np.argsort(-counts)[:4]
    if not len(commonest):
        return ()
    enough = max(4, 10 * counts[commonest[-1]], 0.002 * replicates.size)
    return tuple(float(values[i]) for i in commonest if counts[i] >= enough)


def _residuals(y: Array, span: Span, predictive: Predictive) -> Residuals:
    return DataResiduals(y, span, predictive)


class DataResiduals(Residuals):
    """Functions of the data alone, so that those of a replicate are their equals."""

    def __init__(self, y: Array, span: Span, predictive: Predictive) -> None:
        super().__init__(None, predictive.batch.rng)
        self.y, self.span, self.predictive = y, span, predictive

    @once
    def z(self) -> Array:  # type: ignore[override]
        return _unit_scale(self.y - self.y.mean(axis=1, keepdims=True))

    @once
    def errors(self) -> Array:  # type: ignore[override]
        plain = self.span.freedom == self.span.size - 1
        return self.z if plain else _unit_scale(self.removed(self.span))

    @once
    def sizes(self) -> Array:  # type: ignore[override]
        return np.abs(self.errors)

    @property
    def invalid(self) -> Array:
        return np.isnan(self.y.min(axis=1))

    def replicate(self) -> Residuals:
        return DataResiduals(self.predictive.replicates, self.span, self.predictive)

    def deviations(self) -> tuple[Array, str]:
        return self.y[0] - np.nanmean(self.predictive.replicates, axis=0), ""


def _unit_scale(values: Array) -> Array:
    return values / np.sqrt(np.vecdot(values, values) / values.shape[1]).clip(min=TINY)[:, None]
