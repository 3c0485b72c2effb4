"""What could be asked of a source of residuals, whatever the checks can afford.

This list knows nothing of the checks' limits. So where a limit leaves a question with no check,
the ledger has an entry for it all the same.
"""

from collections.abc import Iterator
from itertools import combinations

from pymc_ppp.checks.check import FITTED, Subject
from pymc_ppp.design.design import Design
from pymc_ppp.residuals.joint import VectorSource
from pymc_ppp.residuals.source import Source, Topic

# For each value of ``Check.question``: the topic of its checks, and its words.
QUESTIONS: dict[str, tuple[Topic, str]] = {
    "scale": ("scale", "the spread of {}"),
    "shape": ("shape", "the shape of {}"),
    "outliers": ("outliers", "outliers in {}"),
    "frequencies": ("frequencies", "the zeros and small counts of {}"),
    "correlation": ("dependence", "correlations within {}"),
    "mean": ("mean", "the mean against {}"),
    "spread": ("spread", "the spread against {}"),
    "interactions": ("mean", "interactions of {}"),
    "zeros": ("frequencies", "zeros against {}"),
    "odds": ("spread", "proportional odds in {}"),
    "group means": ("groups", "the means by {}"),
    "group spreads": ("groups", "the spreads by {}"),
    "slopes": ("groups", "varying slopes of {}"),
    "crossed": ("groups", "the interaction of {}"),
    "items": ("dependence", "single items of {}"),
    "time": ("time", "trends and seasons in {}"),
    "serial": ("time", "dependence in {}"),
    "space": ("space", "patterns in {}"),
}

FEWEST_ITEMS, FEWEST_PERSONS = 3, 10  # two smaller groupings are plain factors, and no test


def questions_of(source: Source) -> Iterator[tuple[str, Subject]]:
    """Each question with its subject, on the topics that this source is there for."""
    for question, subject in (*_of_values(source), *_of_covariates(source), *_of_design(source)):
        topic, _ = QUESTIONS[question]
        if source.emphasis.get(topic, source.weight):
            yield question, subject


def _of_values(source: Source) -> Iterator[tuple[str, Subject]]:
    if source.kind not in ("binary", "categorical"):
        yield from (("scale", ()), ("shape", ()), ("outliers", ()))
    if source.kind == "count":
        yield "frequencies", ()
    if isinstance(source, VectorSource):
        yield "correlation", ()


def _of_covariates(source: Source) -> Iterator[tuple[str, Subject]]:
    design = source.design
    names = [name for name in design.covariates if name not in design.withheld]
    asked = {
        "mean": True,
        "spread": source.kind != "binary",
        "interactions": len(names) > 1,
        "zeros": source.zeros or source.kind == "count",
        "odds": source.kind == "ordered" and source.support_size != 2,
    }
    for question in (question for question in asked if asked[question]):
        yield from ((question, (name,)) for name in names)
    if design.lagged and not source.counted:
        yield "mean", (FITTED,)
    for grouping in _groupings(design):
        yield from (("slopes", (name, grouping)) for name in names)


def _of_design(source: Source) -> Iterator[tuple[str, Subject]]:
    design = source.design
    for name in _groupings(design):
        yield "group means", (name,)
        if source.kind != "binary":
            yield "group spreads", (name,)
    for pair in combinations(_groupings(design), 2):
        if design.are_crossed(*pair):
            yield "crossed", pair
            persons, items = design.larger_first(*pair)
            counts = [len(design.groupings[name].labels) for name in (persons, items)]
            is_test = counts[0] >= FEWEST_PERSONS and counts[1] >= FEWEST_ITEMS
            if is_test and design.modelled.issuperset(pair):
                yield "items", (items, persons)
    if design.time is not None:
        yield from (("time", ("time",)), ("serial", ("time",)))
    if design.space is not None:
        yield "space", ("space",)


def _groupings(design: Design) -> list[str]:
    return [name for name, (_, labels) in design.groupings.items() if len(labels) > 1]
