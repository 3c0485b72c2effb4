"""A recipe: what a model and its data are made of, apart from how they are presented."""

from dataclasses import dataclass
from math import prod

from tests.generator.laws import Prior

LAGS = ("exact lag", "rounded lag", "binary lag", "noisy lag", "moving average", "staircase")
SIZES = {100: "tens", 1_000: "hundreds", 10_000: "thousands", float("inf"): "tens of thousands"}


@dataclass(frozen=True)
class Layout:
    """There is a row for each unit, wave, item and condition. Units are nested in schools."""

    kind: str  # "cross-section", "series", "panel" or "crossed"
    units: int
    waves: int = 1
    items: int = 1
    conditions: int = 1
    schools: int = 1
    attendance: float = 1.0  # the chance that a planned row exists

    @property
    def rows(self):
        """As planned, before any is missed or dropped."""
        return prod((self.units, self.waves, self.items, self.conditions))

    @property
    def sizes(self):
        """Each grouping's number of groups."""
        return {
            "unit": self.units,
            "wave": self.waves,
            "item": self.items,
            "condition": self.conditions,
            "school": self.schools,
        }


@dataclass(frozen=True)
class Predictor:
    name: str
    kind: str
    """"normal", "binary", "skewed", "matrix", "visit" or "group-level"; or, made from the response
    ``source``, "feed" (its value in the same row) or one of ``LAGS``."""
    form: str
    """"data" for ``pm.Data``, "array" for a plain one, or "variable" for the source itself."""
    source: str | None = None
    columns: int = 1

    def __str__(self):
        of = f" of {self.source}" if self.source else ""
        return f"{self.name}[{self.kind}{of}, {self.form}]"


@dataclass(frozen=True)
class Level:
    """Effects with a learned scale, one for each group."""

    name: str
    grouping: str
    law: str  # a key of PRIOR_LAWS, or "walk"
    centred: bool
    slope_of: Predictor | None = None
    parent: "Level | None" = None  # the schools' level, as a part of this one's mean
    predictor: Predictor | None = None  # a group-level one, as a part of this one's mean

    def __str__(self):
        slope = self.slope_of.name if self.slope_of else "1"
        mean = "".join(f", around {part}" for part in (self.parent, self.predictor) if part)
        form = "centred" if self.centred else "non-centred"
        return f"({slope}|{self.grouping}: {self.law}, {form}{mean})"


@dataclass(frozen=True)
class Response:
    name: str
    family: str
    predictors: tuple[Predictor, ...]
    levels: tuple[Level, ...]
    spread_predictor: Predictor | None = None
    units: str = "all"  # or only the "even" or the "odd" ones
    gaps: bool = False  # some values are NaN, and PyMC imputes them

    def __str__(self):
        terms = " + ".join(map(str, (1, *self.predictors, *self.levels)))
        notes = [self.family]
        notes += [f"spread ~ {self.spread_predictor.name}"] if self.spread_predictor else []
        notes += [f"{self.units} units"] if self.units != "all" else []
        notes += ["imputed gaps"] if self.gaps else []
        return f"{self.name} <{', '.join(notes)}> ~ {terms}"


@dataclass(frozen=True)
class Recipe:
    seed: int
    layout: Layout
    responses: tuple[Response, ...]
    """Each is fed only by earlier ones. The last is "y"."""
    priors: dict[str, Prior]
    """Of every parameter but the levels' effects."""
    time: str | None  # "order=", "order= dates" or "date coordinate"
    dropout: bool  # a unit leaves with a chance that rises with its last y
    arguments: tuple[str, ...]  # which of "space=", "by=" and "covariates=" are passed
    fault: str | None = None
    """What the data have and the model lacks: a "curve" in y against x, or a "stray unit"."""

    def response(self, name):
        return next(response for response in self.responses if response.name == name)

    @property
    def levels(self):
        """Each once, and a parent before its child."""
        direct = [level for response in self.responses for level in response.levels]
        parents = [level.parent for level in direct if level.parent]
        return tuple(dict.fromkeys(parents + direct))

    @property
    def predictors(self):
        direct = [predictor for response in self.responses for predictor in response.predictors]
        of_levels = [level.predictor for level in self.levels if level.predictor]
        return tuple(dict.fromkeys(direct + of_levels))

    @property
    def lags(self):
        return tuple(predictor for predictor in self.predictors if predictor.kind in LAGS)

    @property
    def has_feedback(self):
        """Whether the design of later waves depends on earlier responses."""
        return self.dropout or bool(self.lags)

    @property
    def features(self):
        """The words by which results are tallied."""
        layout = self.layout
        size = next(word for limit, word in SIZES.items() if layout.rows < limit)
        found = {f"layout: {layout.kind}", f"rows: {size}", f"time: {self.time or 'none'}"}
        found |= {f"argument: {argument}" for argument in self.arguments}
        found |= {f"family: {response.family}" for response in self.responses}
        found |= {f"level: {level.law}" for level in self.levels}
        for predictor in self.predictors:
            form = f" as {predictor.form}" if predictor.kind == "feed" else ""
            found.add(f"predictor: {predictor.kind}{form}")
        flags = {
            "feedback: none": not self.has_feedback,
            "feedback: lag": self.lags,
            "feedback: dropout": self.dropout,
            "gaps: missing visits": layout.attendance < 1,
            "gaps: imputed": any(response.gaps for response in self.responses),
            "layout: nested": layout.schools > 1,
            "layout: one crossed with two": layout.items > 1
            and (layout.schools > 1 or layout.conditions > 1),
            "layout: thousands of units": layout.units >= 1000 and layout.rows > layout.units,
            "level: none": not self.levels,
            "level: centred": any(level.centred for level in self.levels),
            "level: non-centred": any(not level.centred for level in self.levels),
            "level: of units": any(level.name == "u" for level in self.levels),
            "level: slopes": any(level.slope_of for level in self.levels),
            "predictor: in the spread": any(own.spread_predictor for own in self.responses),
            "responses: several": len(self.responses) > 1,
            "responses: in several families": len({own.family for own in self.responses}) > 1,
            "responses: on different units": self.responses[0].units != "all",
        }
        return found | {word for word, present in flags.items() if present}

    def __str__(self):
        layout = self.layout
        sizes = [f"{size} {name}s" for name, size in layout.sizes.items() if size > 1]
        notes = [f"{layout.kind} of {', '.join(sizes)}"]
        notes += ["missing visits"] if layout.attendance < 1 else []
        notes += ["dropout"] if self.dropout else []
        notes += [note for note in (self.time, *self.arguments, self.fault) if note]
        return "; ".join([", ".join(notes), *map(str, self.responses)])
