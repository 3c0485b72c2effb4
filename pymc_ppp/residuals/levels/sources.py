"""Each level of a model, as a source of residuals."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from pymc_ppp.core.entries import Entry, unchecked
from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import Design, is_nested
from pymc_ppp.engine.response import Predictive, Response
from pymc_ppp.models.latent import Autoregressive
from pymc_ppp.models.structure import Level, Structure
from pymc_ppp.residuals.levels.advice import level_cures
from pymc_ppp.residuals.levels.design import Groups
from pymc_ppp.residuals.levels.hierarchy import Hierarchy, inputs_of
from pymc_ppp.residuals.levels.integrated import integrated_sources
from pymc_ppp.residuals.levels.rotation import Rotator, rotated_residuals
from pymc_ppp.residuals.levels.series import Series
from pymc_ppp.residuals.levels.terms import FEWEST_GROUPS, Term, has_useful_moments, terms_of
from pymc_ppp.residuals.observed import residuals_of
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source, Topic, label_text

# A level's scale is learned, so only its prior can hold it back: that is a prior's conflict.
EMPHASIS: dict[Topic, float] = {
    "location": 1.0,
    "outliers": 1.5,
    "shape": 0.8,
    "mean": 0.4,
    "spread": 0.15,
    "groups": 0.4,
    "time": 0.3,
    "space": 0.7,
}
FULL_SHARES = 2  # more terms than this split the shares of so many


@dataclass(frozen=True, eq=False)
class SeriesSource(Source):
    """A latent series of order 1, whose residuals are ``SeriesResiduals``."""


def level_sources(
    response: Response, design: Design, others: Sequence[Response]
) -> Iterator[Source | Entry]:
    """A level that feeds several observed variables is checked with the first."""
    if response.likelihood is None or response.fit.is_prior:
        return
    structure = response.likelihood.structure()
    earlier = [other.likelihood.structure() for other in others if other.likelihood]
    done = {name for other in earlier for name in other.variables}
    for name, reason in structure.unread.items():
        if name not in done:
            yield unchecked(name, f"as {reason}")
    if not structure.levels:
        return
    with np.errstate(all="ignore"):
        reader = _Reader(response, design, structure)
    for level in (level for level in structure.levels if level.variable not in done):
        terms = reader.terms.get(level.variable)
        if terms is None:
            yield unchecked(level.name, "as its effects do not each have values of their own")
        for term in terms or ():
            yield from reader.sources(level, term)


class _Reader:
    def __init__(self, response: Response, design: Design, structure: Structure) -> None:
        likelihood = response.likelihood
        assert likelihood is not None
        self.response, self.likelihood = response, likelihood
        self.design, self.formula = design, structure.formula
        probe = response.probe(1, inputs_of(structure.levels, likelihood))
        candidates = Hierarchy.of(structure.levels)
        found = {x.variable: terms_of(x, candidates, probe, response) for x in structure.levels}
        self.terms = {variable: terms for variable, terms in found.items() if terms}
        levels = [level for level in structure.levels if level.variable in self.terms]
        hierarchy = Hierarchy.of(levels)
        self.inputs = inputs_of(levels, likelihood)
        self.priors = {name: hierarchy.prior(probe, name) for name in self.terms}
        self.rotator = Rotator(hierarchy, residuals_of(response), has_useful_moments(response))
        # Weights must not depend on the effects, as they would through an unread child.
        closed = all(set(level.children) <= set(self.terms) for level in levels)
        self.rotated = [
            term
            for terms in self.terms.values()
            for term in terms
            if term.moves != "density" and (self._is_even(term) or (closed and self._is_designed))
        ]

    @property
    def _is_designed(self) -> bool:
        """Whether no data shape the law, so that none can enter the weights."""
        likelihood = self.likelihood
        return not (self.design.lagged or likelihood.conditioned or likelihood.bounds_from_data)

    def _is_even(self, term: Term) -> bool:
        """Whether it shifts all of its Normal values alike, so that its weights hold no data."""
        changes = term.changes[term.codes >= 0]
        if not self.likelihood.normal or term.moves != "location":
            return False
        variance = self.response.probe(1).law.moments()[1]
        return variance.size == 1 and np.allclose(changes, changes[0], rtol=1e-6, atol=0)

    def _finer(self, term: Term) -> list[Term] | None:
        """The terms whose groups lie within this one's, finest first; None if it is not rotated."""
        if term not in self.rotated:
            return None
        alike = (x for x in self.rotated if x is not term and x.moves == term.moves)
        finer = [x for x in alike if not x.is_series and is_nested(x.codes, term.codes)]
        return sorted(finer, key=lambda other: -other.cells.size)

    def sources(self, level: Level, term: Term) -> Iterator[Source | Entry]:
        prior, length = self.priors[level.variable], term.cells.shape[-1]
        held = prior.lags.shape[-1] if isinstance(prior, Autoregressive) else 0
        # An effect with no values is pure prior, and the first values of a series have no step.
        kept = np.unique(term.codes[term.codes >= 0]) if term.codes.max() >= 0 else None
        kept = np.arange(term.cells.size) if kept is None else kept
        kept = kept[kept % length >= held]
        if len(kept) < FEWEST_GROUPS:
            yield unchecked(level.name, f"as it has fewer than {FEWEST_GROUPS} groups")
            return
        groups, part = Groups(level, term, kept, self.design), _column_label(level, term)
        observed = groups.observed()
        labels = observed.data.get_index(observed.data.dims[0])
        design = groups.design(labels, self.rotated, exogenous=not self.likelihood.conditioned)
        residuals = self._residuals(term, kept, held)
        share = min(1, FULL_SHARES / sum(map(len, self.terms.values())))
        is_walk = isinstance(residuals, Series) and held <= 1
        yield (SeriesSource if is_walk else Source)(
            observed,
            design,
            residuals,
            part=part,
            prefix=f"in {level.name}{'' if part is None else f'[{part}]'}, ",
            noun="step" if term.is_series else "effect",
            inputs=self.inputs,
            emphasis={topic: share * factor for topic, factor in EMPHASIS.items()},
            weight=0,
            cures=level_cures(groups, formula=self.formula),
            quantile=0.75 if self.likelihood.normal and term in self.rotated else 0.5,
            width=4 + 2 * len(self.rotated),
        )
        if self._is_designed and not level.children and len(kept) == self.design.size:
            yield from integrated_sources(
                self.response, level, term, prior, self.rotator.hierarchy, self.inputs
            )

    def _residuals(self, term: Term, kept: Array, held: int) -> Callable[[Predictive], Residuals]:
        finer = self._finer(term)
        if finer is None or not term.is_series:
            return partial(rotated_residuals, self.rotator, term, finer, kept)
        return Series(self.rotator, term, finer, kept - held * (kept // term.cells.shape[-1] + 1))


def _column_label(level: Level, term: Term) -> str | None:
    if term.column is None:
        return None
    axis, place = term.column
    return label_text(level.draws.get_index(level.draws.dims[axis - len(term.shape)])[place])
