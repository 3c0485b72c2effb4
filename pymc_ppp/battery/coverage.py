"""What a battery examined, and what it did not, in words."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pymc_ppp.battery.plan import Battery
from pymc_ppp.checks.check import Check
from pymc_ppp.checks.registry import CHECKS
from pymc_ppp.core.options import joined
from pymc_ppp.design.design import Design
from pymc_ppp.residuals.source import Source

ARGUMENTS = {"time": "order=", "space": "space="}


def _offered(design: Design) -> list[str]:
    axes = {"time": design.time, "space": design.space}
    return [*design.covariates, *design.groupings, *(k for k, v in axes.items() if v is not None)]


def _used(checks: Iterable[Check]) -> set[str | None]:
    return {name for check in checks for name in (check.against, check.topic)}


def _cells(sources: Iterable[Source]) -> int:
    """The parts of a vector may hold values that its whole does not, such as a last category."""
    parts = [source.observed.present for source in dict.fromkeys(sources) if source.part]
    return len(np.unique(np.concatenate(parts))) if parts else 0


def examined(checks: Sequence[Check]) -> tuple[str, ...]:
    """For each variable, its size and what it was compared with."""
    priors = [check.source.name for check in checks if check.topic == "prior"]
    clauses, checks = [], [check for check in checks if check.topic != "prior"]
    for name in dict.fromkeys(check.source.name for check in checks):
        own = [check for check in checks if check.source.name == name]
        source, used = own[0].source, _used(own)
        designs = (source.design for source in dict.fromkeys(check.source for check in own))
        against = joined(x for design in designs for x in _offered(design) if x in used)
        count = max(source.size, _cells(check.source for check in own))
        size = f"{count:,} {source.noun}{'s' * (count != 1)}"
        clauses.append(f"{name} ({size})" + (f" against {against}" if against else ""))
    if priors:
        clauses.append(f"the prior{'s' * (len(priors) > 1)} of {joined(priors)}")
    return tuple(clauses)


def unexamined(battery: Battery) -> Iterator[str]:
    """What was set aside, what no check could use, and the arguments that would add more."""
    designs, sources, used = battery.designs, battery.owners, _used(battery.shares)
    yield from battery.unchecked
    for design in designs:
        yield from design.left_out
        if idle := joined(name for name in _offered(design) if name not in used):
            yield f"{idle}, as no check could use {'them' if ' and ' in idle else 'it'} here"
    yield from (text for source in sources for kind in CHECKS for text in kind.omitted(source))
    offered = {
        name
        for design in (*designs, *(source.design for source in sources))
        for name in _offered(design)
    }
    for topic, argument in ARGUMENTS.items():
        if topic not in offered:
            yield f"{topic} (pass {argument})"
    yield "other predictors and groups (pass covariates= or by=)"
