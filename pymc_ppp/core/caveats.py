"""What keeps a result's guarantee from being proven."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

Premise: TypeAlias = Literal[
    "prior",  # it is proper, and was fixed before the data
    "likelihood",  # the replicates come from the model that was fitted
    "posterior",  # the draws are the posterior's
    "mixing",  # the chains do not plainly disagree; if they do, there is no verdict
    "data",  # they are the fitted ones, and the design does not depend on them
    "method",  # the proof covers this use
]


class Caveat(NamedTuple):
    """A premise of the guarantee that is in doubt."""

    premise: Premise
    status: Literal["unproven", "assumed"]  # seen to fail; or not visible in what was passed
    text: str
    """A clause. If unproven, what is wrong: "the prior of 'mu' is flat". If assumed, what is
    taken on trust: "the prior is proper"."""


def guarantee(caveats: Iterable[Caveat]) -> str:
    """The word "proven", or a status and its reasons. A failed premise makes assumptions moot."""
    caveats = list(dict.fromkeys(caveats))
    for status in ("unproven", "assumed"):
        if clauses := [caveat.text for caveat in caveats if caveat.status == status]:
            return f"{status}: {'; '.join(clauses)}"
    return "proven"
