"""The residuals of held-out rows and of their replicates, under one fixed predictive law."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from pymc_ppp.core.entries import Entry, unchecked
from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import Design
from pymc_ppp.design.time import Time
from pymc_ppp.distributions.empirical import Empirical
from pymc_ppp.distributions.family import Kind
from pymc_ppp.distributions.real_line import normal_log_density
from pymc_ppp.engine.central import central_draw
from pymc_ppp.engine.held_out import HeldOut, require_simulated_rows
from pymc_ppp.engine.response import Predictive
from pymc_ppp.models.flat import FlatLaw
from pymc_ppp.models.held_out.series import Continuation
from pymc_ppp.residuals.advice import cures_of
from pymc_ppp.residuals.categories import MOST_CATEGORIES
from pymc_ppp.residuals.observed import has_own_fitted
from pymc_ppp.residuals.residuals import LawResiduals, Residuals, normal_quantile, once, randomised
from pymc_ppp.residuals.source import Source, Topic

# Nothing was fitted to these rows, so their mean and their spread are the likeliest faults.
EMPHASIS: dict[Topic, float] = {"location": 60, "scale": 10}
OF_COUNTS: dict[Topic, float] = {"location": 60}
CHANGED = "look for what changed since the training rows, and "
CURES = {
    "shift": CHANGED + "add it as a predictor, or let the level drift",
    "drift": "the model goes stale, so let its level drift or add a trend in time",
    "too much spread": "the model is overconfident, so look for overfitting or a missing effect",
    "too little spread": "the model is underconfident, so look for outliers in the training rows",
}
OF_PREDICTOR = "the slope of {x} does not carry over, so let it vary, or shrink it by its prior"
OF_GROUPS = "the effects of {g} do not carry over, so widen their prior, or let them drift"
NOISE = 3  # times the variance that the pilot's noise alone gives its means


@dataclass(frozen=True, eq=False)
class Reference:
    """From the data, or a batch of replicates, to their residuals."""

    y: Array
    law: Empirical
    view: Callable[[Array], Array] = np.asarray
    """What is judged of (data sets, values), such as whether each is some category."""
    normal: bool = False
    support_size: int | None = None
    units: str = ""
    centred: bool = False
    """An atom's residual is its mean, which spares the noise of drawing it. Ranks stay exact."""
    marginal: bool = False
    """Values may share effects that their own laws average over, as those of a new group do."""

    def __call__(self, predictive: Predictive) -> Residuals:
        return HeldOutResiduals(self, self.y, predictive)


class HeldOutResiduals(LawResiduals):
    def __init__(self, reference: Reference, y: Array, predictive: Predictive) -> None:
        super().__init__(
            reference.law,
            reference.view(y),
            predictive.batch.rng,
            normal=reference.normal,
            support_size=reference.support_size,
        )
        self.reference, self.predictive, self._invalid = (
            reference,
            predictive,
            np.isnan(y.min(axis=1)),
        )

    @once
    def errors(self) -> Array:  # type: ignore[override]
        if self.normal:
            return (self.y - self.law.mean) / np.sqrt(self.law.variance)
        if not self.law.has_atoms:
            return self.law.scores(self.y)
        return randomised(self._tails, self.rng)

    @once
    def z(self) -> Array:  # type: ignore[override]
        if self.normal or not (self.reference.centred and self.law.has_atoms):
            return self.errors
        below, tie, above = self._tails
        low, high = normal_quantile(below, above + tie), normal_quantile(below + tie, above)
        mean = (np.exp(normal_log_density(low)) - np.exp(normal_log_density(high))) / tie
        return np.where((high - low > 1e-3) & (tie > 1e-100), mean, high)

    @once
    def _tails(self) -> Any:
        return self.law.tails(self.y)

    @property
    def invalid(self) -> Array:
        return self._invalid

    @property
    def marginal(self) -> bool:
        return self.reference.marginal

    def replicate(self) -> Residuals:
        return HeldOutResiduals(self.reference, self.predictive.replicates, self.predictive)

    def deviations(self) -> tuple[Array, str]:
        return (self.y - self.law.mean).mean(axis=0), self.reference.units


def centred(source: Source) -> Source:
    """The form of a held-out source that is ranked."""
    assert isinstance(source.residuals, Reference)
    return replace(source, residuals=replace(source.residuals, centred=True))


def held_out_sources(response: HeldOut, design: Design) -> Iterator[Source | Entry]:
    """Nothing is projected out, since the model fitted nothing to these rows."""
    likelihood, name = response.likelihood, response.name
    require_simulated_rows(response)
    cures = {**(cures_of(likelihood) if likelihood else {}), **CURES}
    for own in design.modelled:
        cures |= {f"trend[{own}]": OF_PREDICTOR, f"group means[{own}]": OF_GROUPS}
    design = replace(design, modelled=frozenset())
    source = partial(_source, response, cures=cures)
    if likelihood is None:
        yield source(design, predictive_reference(response))
    elif isinstance(likelihood.given, Continuation):
        yield source(_in_time(response, design, likelihood.given), _conditional(response))
    elif likelihood.kind == "categorical":
        yield from _categories(response, design, source)
    elif likelihood.kind == "circular" and likelihood.factored:
        yield source(design, _conditional(response))
    else:
        yield source(design, predictive_reference(response))
        if likelihood.factored:
            given = source(Design(design.size), _conditional(response))
            yield replace(given, part="conditional", prefix="given the rest of their vector, ")
        elif likelihood.event_ndim:
            yield unchecked(
                name, "as its law cannot be factored", "dependence between the parts of {}"
            )


def predictive_reference(response: HeldOut) -> Reference:
    """Each value's own predictive law, with exact moments where the likelihood has them."""
    pilot, likelihood = response.pilot, response.likelihood
    law, y = Empirical.of(pilot["replicates"]), response.variable.values[None]
    if "mean" in pilot:
        mean = np.broadcast_to(pilot["mean"].mean(axis=0), y.shape)
        variance = pilot["variance"].mean(axis=0) + pilot["mean"].var(axis=0)
        if np.isfinite(mean + variance).all():
            law = replace(law, mean=mean, variance=np.broadcast_to(variance, y.shape))
    if "location" in pilot:
        law = replace(law, fitted=np.broadcast_to(pilot["location"].mean(axis=0), y.shape))
    if likelihood is None:
        binary = np.isin(pilot["replicates"], (0, 1)).all()
        return Reference(y, law, support_size=2 if binary else None)
    return Reference(y, law, normal=likelihood.normal, support_size=likelihood.support_size)


def _viewed(response: HeldOut, view: Callable[[Array], Array], **traits: Any) -> Reference:
    law = Empirical.of(view(response.pilot["replicates"]))
    return Reference(response.variable.values[None], law, view, **traits)


def _source(
    response: HeldOut, design: Design, reference: Reference, *, cures: dict[str, str]
) -> Source:
    law, likelihood = reference.law, response.likelihood
    # Stored predictions do not say whether their groups are new.
    may_be_new = response.has_new_groups if likelihood else bool(design.groupings)
    reference = replace(reference, marginal=may_be_new)
    natural = law.whole and law.ordered.min() >= 0
    kind: Kind = "binary" if reference.support_size == 2 else "count" if law.whole else "continuous"
    kind = "ordered" if likelihood and likelihood.kind == "ordered" else kind
    noise = law.variance.mean() / law.ordered.shape[1]
    exact = "location" in response.pilot and reference.view is np.asarray
    varies = exact or law.fitted.var() > NOISE * noise
    return Source(
        response.variable,
        design,
        reference,
        kind,
        inputs=response.split[1],
        emphasis=EMPHASIS if kind == "continuous" else OF_COUNTS,
        cures=cures,
        fitted=bool(varies) and has_own_fitted(law.fitted[0], design),
        binned=bool(natural),
        support_size=reference.support_size,
        zeros=kind in ("count", "continuous") and law.has_atoms and bool((law.ordered == 0).any()),
        may_be_narrow=response.has_new_groups,
        width=8,
    )


def _categories(
    response: HeldOut, design: Design, source: Callable[[Design, Reference], Source]
) -> Iterator[Source | Entry]:
    assert response.likelihood is not None
    names = response.likelihood.categories
    counts = np.bincount(response.pilot["replicates"].astype(int).ravel())
    if len(counts) > MOST_CATEGORIES:
        yield unchecked(
            response.name,
            f"as only the {MOST_CATEGORIES} likeliest are checked",
            "the rarer categories of {}",
        )
    for code in np.sort(np.argsort(-counts)[:MOST_CATEGORIES]).tolist():
        own = source(design, _viewed(response, partial(_is_category, code), support_size=2))
        prefix = f"for category {names[code] if names else code}, "
        yield replace(own, part=str(code), prefix=prefix, emphasis={**own.emphasis, "outliers": 0})


def _is_category(code: int, y: Array) -> Array:
    return 1.0 * (y == code)


def _conditional(response: HeldOut) -> Reference:
    """Each value given its past, or the rest of its vector, at one central draw."""
    return _viewed(
        response,
        partial(_conditional_scores, central_draw(response, response.split[0]).law),
        units=" sd",
    )


def _conditional_scores(law: FlatLaw, y: Array) -> Array:
    factored = getattr(law.law, "part", law.law)  # a continued series is its own
    below, tie, above = replace(law, law=factored, draws=len(y)).tails(y)
    return np.nan_to_num(normal_quantile(below + tie / 2, above + tie / 2))


def _in_time(response: HeldOut, design: Design, series: Continuation) -> Design:
    """A series' own axis is its time, and each of the others tells series apart."""
    assert response.likelihood is not None
    shape = response.likelihood.shape
    along = list(np.unravel_index(response.places, shape))
    steps, sizes = along.pop(series.time_axis), tuple(np.delete(shape, series.time_axis))
    units = np.ravel_multi_index(along, sizes) if np.prod(sizes) > 1 else None
    return replace(design, time=replace(design.time or Time.of(steps), units=units))
