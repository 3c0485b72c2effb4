"""Why an observed variable can get no verdict."""

from typing import NamedTuple


class Refusal(NamedTuple):
    reason: str
    """A clause that follows "as"."""
    cure: str
    """A sentence."""
