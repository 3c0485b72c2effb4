"""The residuals of vectors, series and angles: all of them together, and each part's by itself."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from pymc_ppp.core.entries import Entry, unchecked
from pymc_ppp.core.tails import Array
from pymc_ppp.design.design import Design
from pymc_ppp.design.time import Time
from pymc_ppp.distributions.family import FamilyLaw, Kind
from pymc_ppp.distributions.joint.compositions import DirichletMultinomial, Multinomial
from pymc_ppp.distributions.joint.law import Factors, JointLaw
from pymc_ppp.distributions.real_line import REAL_LINE
from pymc_ppp.engine.factored import (
    affordable_draws,
    completed,
    imputations,
    is_factored,
    joint_law,
    whole_data,
)
from pymc_ppp.engine.response import Predictive, Response
from pymc_ppp.models.protocol import Grouping
from pymc_ppp.residuals.joint_advice import is_ordinal, joint_cures, part_nouns
from pymc_ppp.residuals.residuals import LawResiduals, Residuals, randomised
from pymc_ppp.residuals.source import Source, Topic, label_text

MOST_PARTS = 12
MOST_CORRELATED = 200
FEWEST_ROWS = 3
# With a source for each part, the whole keeps what the parts have in common.
WHOLE: dict[Topic, float] = {
    "scale": 0.7,
    "shape": 0.6,
    "spread": 0.4,
    "outliers": 0.3,
    "dependence": 1,
}
PART: dict[Topic, float] = {
    "scale": 0.3,
    "shape": 0.4,
    "spread": 0.6,
    "frequencies": 0.3,
    "outliers": 0.7,
}
# Counts give most of α to dispersion, which a Dirichlet-multinomial fits by construction.
OF_COUNTS: dict[type, dict[Topic, float]] = {
    Multinomial: {"scale": 0.35, "dependence": 0.4},
    DirichletMultinomial: {"scale": 0.1},
}


@dataclass(frozen=True, eq=False, kw_only=True)
class VectorSource(Source):
    """Residuals that fall into rows, each with the same parts."""

    table: Array
    """For each row and part, its residual's index; −1 for none."""
    parts: Sequence[str]
    plural: str = "variables"
    """What the parts are."""
    first_paired: int = 0
    """Pairs of the parts before this one are another source's."""


def joint_sources(
    response: Response, design: Design, others: Sequence[Response]
) -> Iterator[Source | Entry]:
    if not is_factored(response):
        return
    likelihood, name = response.likelihood, response.name
    assert likelihood is not None
    with np.errstate(all="ignore"):
        reader = _Reader(response, design)
    law, shape = reader.law, likelihood.shape
    noun, plural = part_nouns(law)
    vector_axes = likelihood.event_ndim - (law.time_axis is not None)
    count = shape[-1] if vector_axes and np.prod(shape[:-1]) >= FEWEST_ROWS else 1
    whole, index = reader.source("independent")
    if not len(index):
        return
    yield from reader.without_past(index)
    if count > MOST_CORRELATED:
        question = f"each {noun} of {{}} alone, and their correlations"
        yield unchecked(name, f"as there are over {MOST_CORRELATED}", question)
    if not 1 < count <= MOST_CORRELATED:
        yield whole
        return
    names = [label_text(label) for label in reader.labels(-1)]
    table = np.full(np.prod(shape), -1)
    table[response.places[index]] = np.arange(len(index))
    if count > MOST_PARTS:
        yield unchecked(name, f"as there are over {MOST_PARTS}", f"each {noun} of {{}} alone")
    else:
        whole = replace(whole, emphasis=_emphasis(WHOLE, law), weight=0)
    yield VectorSource(**vars(whole), table=table.reshape(-1, count), parts=names, plural=plural)
    for part, label in enumerate(names if count <= MOST_PARTS else ()):
        # A matrix's rows depend on each other, so its parts given the rest do too.
        view = "conditionals" if vector_axes == 1 else "independent"
        source, own = reader.source(view, part)
        if len(own):
            yield replace(
                source,
                part=label if names.count(label) == 1 else str(part),
                prefix=f"for {noun} {label}, ",
                emphasis=_emphasis(PART, law, count),
                weight=1 / count,
            )


def _emphasis(factors: dict[Topic, float], law: JointLaw, parts: int = 1) -> dict[Topic, float]:
    own = OF_COUNTS.get(type(law), {})
    return {topic: factor * own.get(topic, 1) / parts for topic, factor in factors.items()}


class _Reader:
    """Matches a law's factors with a response's values."""

    def __init__(self, response: Response, design: Design) -> None:
        self.response, self.y, self.inputs = response, whole_data(response), imputations(response)
        self.probe = response.probe(1, self.inputs)
        self.law = law = joint_law(self.probe)
        self.along = np.unravel_index(response.places, law.shape)
        self.design = design if law.time_axis is None else self._in_time(design, law.time_axis)

    @np.errstate(all="ignore")
    def source(self, view: str, part: int | None = None) -> tuple[Source, Array]:
        """From one of the law's factorings; and which of the response's values it holds."""
        response, variable = self.response, self.response.variable
        factors = partial(_factors, view, response.name, self.y)
        law, _, cells = factors(self.probe)
        columns = np.full(self.y.size + 1, -1)
        columns[cells.ravel()] = np.arange(cells.size)
        columns = columns[response.places]
        index = np.flatnonzero((columns >= 0) & (part is None or self.along[-1] == part))
        kind: Kind = "continuous"
        if isinstance(law, FamilyLaw) and law.discrete:
            kind = "binary" if np.max(law.high) == 1 else "count"
        counts = kind != "continuous"
        design = self.design.take(index) if part is None else self._of_part(index)
        binned = counts and part is not None and not design.lagged
        source = Source(
            replace(variable, values=variable.values[index], present=variable.present[index]),
            design,
            partial(_residuals, factors, columns[index], in_units=counts or part is not None),
            kind,
            inputs=self.inputs,
            cures=joint_cures(self.law),
            quantile=0.5 if counts else 0.75,
            binned=binned,
            zeros=binned and kind == "count",
            most_draws=affordable_draws(response),
        )
        return source, index

    def without_past(self, index: Array) -> Iterator[Entry]:
        left = len(self.response.places) - len(index)
        if left and self.law.time_axis is not None:
            question = f"{left:,} value{'s' * (left != 1)} of {{}} with too little past"
            yield unchecked(self.response.name, "as at the start or after a gap", question)

    def labels(self, axis: int) -> pd.Index:
        """Those of the data's dimension that runs along one of the law's axes; or else numbers."""
        assert self.response.likelihood is not None
        data, positions = self.response.variable.data, self.response.likelihood.positions
        known = np.nonzero(positions >= 0)
        along = np.unravel_index(positions[known], self.law.shape)[axis]
        for dim, own in zip(data.dims, known, strict=True):
            picks = np.zeros(self.law.shape[axis], int)
            picks[along] = own
            if data.sizes[dim] == len(picks) and np.array_equal(picks[along], own):
                return data.get_index(dim)[picks]
        return pd.RangeIndex(self.law.shape[axis])

    def _in_time(self, design: Design, axis: int) -> Design:
        """A series' own axis is its time, and each of the others tells series apart."""
        time = design.time
        if time is None:
            labels = self.labels(axis)
            rising = (
                labels.dtype.kind in "iuf" and labels.is_monotonic_increasing and labels.is_unique
            )
            time = Time.of(labels.to_numpy()[self.along[axis]] if rising else self.along[axis])
        others = [along for along in self.along if along is not self.along[axis]]
        sizes = tuple(np.delete(self.law.shape, axis))
        units = np.ravel_multi_index(others, sizes) if np.prod(sizes) > 1 else None
        return replace(design, time=replace(time, units=units), lagged=True)

    def _of_part(self, index: Array) -> Design:
        """Without what is the same throughout the part."""
        design = self.design.take(index)
        groupings = {}
        for name, (codes, labels) in design.groupings.items():
            if len(used := np.unique(codes[codes >= 0])) > 1:
                groupings[name] = Grouping(
                    np.where(codes < 0, -1, used.searchsorted(codes)), labels[used]
                )
        covariates = {name: x for name, x in design.covariates.items() if len(np.unique(x)) > 1}
        # The categories of an ordinal law share each slope, so no category's own is fitted.
        shared = covariates if is_ordinal(self.law) else ()
        return replace(
            design,
            covariates=covariates,
            groupings=groupings,
            modelled=design.modelled.difference(shared),
        )


def _factors(view: str, name: str, y: Array, predictive: Predictive) -> Factors:
    factor = getattr(joint_law(predictive), view)
    return predictive.shared(view, lambda: factor(completed(name, y, predictive)))


def _residuals(
    factors: Callable[[Predictive], Factors],
    columns: Array,
    predictive: Predictive,
    *,
    in_units: bool,
) -> Residuals:
    law, values, cells = factors(predictive)
    rng = predictive.batch.rng

    def cut(array: Array) -> Array:
        whole = np.broadcast_to(array, (predictive.size, *cells.shape))
        return whole[:, *np.unravel_index(columns, cells.shape)]  # type: ignore[arg-type]

    if not isinstance(law, FamilyLaw):
        return Residuals(cut(randomised(law.tails(values), rng)), rng)
    own = _FlatFamily(law.family, [cut(parameter) for parameter in law.given])
    residuals = LawResiduals(
        own,
        cut(values),
        rng,
        normal=law.family is REAL_LINE["normal"],
        support_size=own.support_size,
    )
    return residuals if in_units and law.family.moments else Residuals(residuals.z, rng)


class _FlatFamily(FamilyLaw):
    """Its parameters are (draws, values)."""

    def simulate(self, rng: np.random.Generator) -> Array:
        return self.draw(rng, self.parameters[0].shape)

    @property
    def support_size(self) -> int | None:
        top = np.max(self.high)
        return int(top) + 1 if self.discrete and np.isfinite(top) else None
