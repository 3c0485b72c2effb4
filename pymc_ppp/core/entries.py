"""The entries of the ledger that says what was checked, and what was not."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pymc_ppp.core.options import joined

WHOLE = "{}"
"""The question of an entry that is about its part as a whole."""

NO_USE = "as no check could use it here"


class Entry(NamedTuple):
    """One thing that could be asked of one part of a model."""

    variable: str
    """The observed variable, level or parameter that the part belongs to, if any."""
    part: str
    """The variable itself; or one of its predictors or groupings, its time or its space."""
    reason: str = ""
    """Why it was not checked, such as "as it has fewer than 3 groups". Empty if it was."""
    question: str = WHOLE
    """What is asked, with braces where the part's name goes, such as "interactions of {}"."""


def unchecked(name: str, reason: str, question: str = WHOLE) -> Entry:
    """The entry of a question about a variable itself, that has no check."""
    return Entry(name, name, reason, question)


def clauses(entries: Iterable[Entry], implied: str | None = None) -> Iterator[str]:
    """The unchecked entries in words. Parts with the same question and reason share a clause.

    A clause names the variable that its parts belong to, unless that is the ``implied`` one.
    """
    parts: dict[tuple[str, str, str], dict[str, None]] = defaultdict(dict)
    for entry in entries:
        if entry.reason:
            owner = "" if entry.variable in (entry.part, implied) else entry.variable
            parts[entry.question, owner, entry.reason][entry.part] = None
    for (question, owner, reason), names in parts.items():
        listed = joined(names)
        if len(names) > 1:
            listed, reason = _of_several(listed, reason)
        subject = question.format(listed) + (f" in {owner}" if owner else "")
        yield subject + (" " if reason.startswith("(") else ", ") + reason


def _of_several(names: str, reason: str) -> tuple[str, str]:
    """Several names, with a reason that was worded for one of them."""
    if reason == NO_USE:
        return names, "as no check could use them here"
    if reason.startswith("which is "):
        return names, f"each of {reason}"
    speaks_of_one = not {"it", "its"}.isdisjoint(reason.split())
    return (f"each of {names}" if speaks_of_one else names), reason
