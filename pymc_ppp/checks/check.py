"""What every check is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple, Self, TypeAlias

from pymc_ppp.checks.patches import Patch
from pymc_ppp.core.tails import TINY, Array, Tails
from pymc_ppp.residuals.residuals import Residuals
from pymc_ppp.residuals.source import Source, Topic
from pymc_ppp.results.evidence import Evidence

FITTED = "the fitted value"
LAGGED = "as earlier responses shape the law of later ones"
NEEDS_RESIDUALS = "as that needs the model's residuals"
TOO_FEW = "as there are too few values"

Subject: TypeAlias = tuple[str, ...]
"""The parts of the design that a question is about. With none, it is about the values alone."""


class Pivot(NamedTuple):
    """A statistic for each draw. Its tails are computed only when they are asked for."""

    statistic: Array
    tails: Callable[[], Tails]


class Finding(NamedTuple):
    """What a failed check has to say."""

    fault: str  # with its size, in the data's terms
    cure: str
    evidence: Evidence | None = None
    patch: Patch | None = None  # the least change to the model that would mend it


@dataclass(frozen=True, eq=False)
class Check:
    """One statistic of a source's residuals, whose law given θ is known."""

    source: Source
    against: str | None = None
    """What the residuals are compared with. It stands in brackets in the label."""

    number: int = field(default=1, kw_only=True)
    """Above 1 if earlier checks of its variable have the same label, as users' names can cause."""

    name: ClassVar[str]
    topic: ClassVar[Topic]
    question: ClassVar[str]
    """Which of the ledger's questions it answers. Unless a class says otherwise, its topic."""
    needs: ClassVar[str] = "more values"
    """What a source must have, for the error when it is asked for by name."""
    fewest: ClassVar[int] = 3  # values
    countable: ClassVar[bool] = True
    """It can be ranked among stored replicates."""
    omnibus: ClassVar[bool] = False
    """It finds many kinds of fault, so gives way to a sharper check whose patch does as well."""
    by_name: ClassVar[bool] = True
    """It is a statistic for ``pvalue`` too."""

    def __init_subclass__(cls) -> None:
        if "topic" in vars(cls) and "question" not in vars(cls):
            cls.question = cls.topic

    @classmethod
    def propose(cls, source: Source) -> Iterator[Self]:
        """Each that can be computed. This goes by the design, and never by the data."""
        yield cls(source)

    @classmethod
    def why_not(cls, source: Source, subject: Subject) -> str:
        """For the ledger: why it proposed nothing on a subject, such as one beyond a limit."""
        return TOO_FEW

    @property
    def subjects(self) -> list[Subject]:
        """What it answers its question about."""
        if self.topic in ("time", "space"):
            return [(self.topic,)]
        return [() if self.against is None else (self.against,)]

    @property
    def obstacle(self) -> str:
        """Why it must not run, since a right model might fail it. Empty if it may."""
        withheld = self.source.design.withheld
        names = (name for subject in self.subjects for name in subject)
        return next((withheld[name] for name in names if name in withheld), "")

    @property
    def share(self) -> float:
        """Of α, to be split among its family. With 0, it runs only by name."""
        raise NotImplementedError

    def score(self, residuals: Residuals) -> Pivot:
        raise NotImplementedError

    def explain(self, residuals: Residuals, too_large: bool) -> Finding:
        """Why it failed, from a few draws. Evidence and patches are of the first."""
        raise NotImplementedError

    @property
    def family(self) -> object:
        """What the checks that split one share have in common."""
        return type(self)

    @property
    def upper(self) -> float:
        """The part of its share that goes to the upper tail: 1 for a one-sided check."""
        return 0.5

    @property
    def summed(self) -> bool:
        """Its tails are those of a blurred sum, so are sub-uniform, and not yet p-values."""
        return False

    @property
    def quantile(self) -> float:
        """Which quantile of its draws' p-values is read."""
        return self.source.quantile

    @property
    def parametric(self) -> bool:
        return not self.source.counted

    @property
    def costly(self) -> bool:
        """It holds a dozen numbers for each value, so gets fewer draws."""
        return self.summed

    @property
    def resolution(self) -> float:
        """The least tail that it can tell from 0."""
        return TINY

    @property
    def label(self) -> str:
        return self.labelled(self.against)

    def labelled(self, against: str | None) -> str:
        part = "" if self.source.part is None else f"@{self.source.part}"
        number = "" if self.number == 1 else f" ({self.number})"
        return self.name + ("" if against is None else f"[{against}]") + part + number

    def cure(self, fault: str, default: str, **names: object) -> str:
        """The source's own advice for a fault if it has any, with ``{x}`` and such filled in."""
        cures = self.source.cures
        return cures.get(f"{fault}[{self.against}]", cures.get(fault, default)).format(**names)


@dataclass(frozen=True, eq=False)
class OneSided(Check):
    """A check whose statistic is large under any misfit that it looks for."""

    @property
    def upper(self) -> float:
        return 1.0


def amount(value: float, units: str = "") -> str:
    """A size to two digits, without its sign."""
    size = abs(value)
    return (f"{size:,.0f}" if 100 <= size < 1e9 else f"{size:.2g}") + units
