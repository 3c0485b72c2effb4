"""Checks of the arguments that several calls share."""

from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

LISTED, NAMED = 30, 6


def listing(names: Iterable[Any]) -> str:
    """Names for an error message, cut short if there are many."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - LISTED} more" if len(quoted) > LISTED else ""
    return ", ".join(quoted[:LISTED]) + more if quoted else "none"


def joined(names: Iterable[str]) -> str:
    """Names for a sentence: "a, b and c"."""
    names = list(dict.fromkeys(names))
    if len(names) > NAMED:
        names[NAMED - 1 :] = [f"{len(names) - NAMED + 1:,} more"]
    return " and ".join([", ".join(names[:-1]), *names[-1:]] if len(names) > 1 else names)


def require_choice(what: str, value: Any, choices: Iterable[Any]) -> None:
    """Refuse a value that is not among the choices, listing them."""
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"Unknown {what} {value!r}. Choose from: {listing(choices)}.")


def require_count(what: str, value: Any, low: int, high: int) -> None:
    """Refuse anything but a whole number from ``low`` to ``high``."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{what} must be a whole number from {low:,} to {high:,}, not {value!r}.")


def require_level(what: str, value: Any) -> None:
    """Refuse anything but a number strictly between 0 and 1."""
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise ValueError(f"{what} must be a number between 0 and 1, such as 0.05, not {value!r}.")
