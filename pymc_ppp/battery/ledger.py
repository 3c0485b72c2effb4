"""The ledger of a model's parts and of what could be asked of each.

An entry is checked, or has a reason why not. The entries come from the model and from
``questions_of``, and not from the checks, so a check that passes something over cannot hide it.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from pymc_ppp.battery.questions import QUESTIONS, questions_of
from pymc_ppp.checks import registry
from pymc_ppp.checks.check import NEEDS_RESIDUALS, TOO_FEW, Check, Subject
from pymc_ppp.core.entries import NO_USE, WHOLE, Entry, clauses, unchecked
from pymc_ppp.core.options import joined
from pymc_ppp.design.declared import Declared
from pymc_ppp.design.design import Design
from pymc_ppp.design.series import unseen_in_time
from pymc_ppp.engine.response import Response
from pymc_ppp.residuals.source import Source

NOTHING_TO_ASK = "the model fits it by construction, or the design does not let it vary"
ARGUMENTS = {"time": "(pass order=)", "space": "(pass space=)"}
OTHER_COLUMNS = Entry("", "other predictors and groups", "(pass covariates= or by=)")


def ledger_of(
    responses: Sequence[Response],
    designs: Sequence[Design],
    declared: Declared,
    sources: Iterable[Source],
    reasons: Mapping[Check, str],
    sourceless: Iterable[Entry],
) -> tuple[Entry, ...]:
    """From each proposed check, with the reason why it does not run, which is empty if it does.

    ``sourceless`` holds the entries of what has no source of residuals.
    """
    proposed: dict[Source, dict[Check, str]] = {source: {} for source in sources}
    for check, reason in reasons.items():
        proposed[check.source][check] = reason
    parts = [entry for source in proposed for entry in _parts(source.name, source.design)]
    for response, design in zip(responses, designs, strict=True):
        parts += _parts(response.name, design)
    asked = [entry for source, own in proposed.items() for entry in _asked(source, own)]
    given = [*sourceless, *_other_variables(responses)]
    entries = [*given, *_by_part(parts, asked, given), *_arguments(responses, parts)]
    for response, design in zip(responses, designs, strict=True):
        entries += unseen_in_time(response, declared.order, design)
    latent = {entry.variable for entry in entries} - {"", *responses[0].fit.observed}
    data_first = sorted(dict.fromkeys(entries), key=lambda entry: entry.variable in latent)
    return (*data_first, OTHER_COLUMNS)


def _parts(variable: str, design: Design) -> Iterator[Entry]:
    """The variable and each part of its design, with the reason if it was set aside."""
    usable = [*design.covariates, *design.arrangement]
    yield Entry(variable, variable)
    yield from (Entry(variable, name, reason) for name, reason in design.left_out.items())
    yield from (Entry(variable, name, design.withheld.get(name, "")) for name in usable)


def _asked(source: Source, reasons: Mapping[Check, str]) -> Iterator[Entry]:
    """An entry for each question that a check answers, or that could have been asked."""
    answers: dict[tuple[str, Subject], list[str]] = defaultdict(list)
    for check, reason in reasons.items():
        for subject in check.subjects:
            answers[check.question, subject].append(reason)
    running = [key for key, found in answers.items() if "" in found]
    for question, subject in dict.fromkeys([*questions_of(source), *running]):
        found = answers.get((question, subject)) or [_not_proposed(source, question, subject)]
        obstacles = [reason for reason in found if reason != NOTHING_TO_ASK]
        if source.counted and not subject:  # the values always have a shape, a scale and extremes
            obstacles.append(NEEDS_RESIDUALS)
        if obstacles:
            words = QUESTIONS[question][1] if question in QUESTIONS else WHOLE
            part = " by ".join(subject) or source.name
            yield Entry(source.name, part, "" if "" in found else obstacles[0], words)
    if source.design.dropout and source.design.space is not None:
        reason = source.design.dropout_reason(*sorted(source.design.dropout))
        yield Entry(source.name, "space", reason, "patterns at the shortest range in {}")
    if running:
        yield Entry(source.name, source.name)


def _not_proposed(source: Source, question: str, subject: Subject) -> str:
    """Why no kind of check took up a question."""
    kinds = [kind for kind in registry.CHECKS if kind.question == question and kind.by_name]
    if source.counted and not any(kind.countable for kind in kinds):
        return NEEDS_RESIDUALS
    if all(source.size < kind.fewest for kind in kinds):
        return TOO_FEW
    return kinds[0].why_not(source, subject)


def _by_part(parts: list[Entry], asked: list[Entry], given: list[Entry]) -> Iterator[Entry]:
    """The parts and their questions. A part with no check at all gets one entry for them all."""
    reasons: dict[tuple[str, str], set[str]] = defaultdict(set)
    for entry in asked:
        reasons[entry.variable, entry.part].add(entry.reason)
    whole = (entry for entry in (*parts, *given) if entry.question == WHOLE)
    explained = {(entry.variable, entry.part) for entry in whole if entry.reason}
    idle = set()
    for entry in parts:
        key = entry.variable, entry.part
        if entry.reason or "" in reasons[key]:
            yield entry
        elif key not in explained:
            idle.add(key)
            yield entry._replace(reason=min(reasons[key]) if len(reasons[key]) == 1 else NO_USE)
    yield from (entry for entry in asked if (entry.variable, entry.part) not in idle)


def _other_variables(responses: Sequence[Response]) -> Iterator[Entry]:
    """The fit's observed variables that no response stands for."""
    names, refused = {response.name for response in responses}, responses[0].refused
    for name, reason in refused.items():
        yield unchecked(name, f"as {reason}")
    for name in responses[0].fit.observed:
        if name not in names and name not in refused:
            yield unchecked(name, "as it was not asked for, or has no likelihood or replicates")


def _arguments(responses: Sequence[Response], parts: list[Entry]) -> Iterator[Entry]:
    """What only the user can add."""
    for axis, hint in ARGUMENTS.items():
        having = {entry.variable for entry in parts if entry.part == axis}
        if not having:
            yield Entry("", axis, hint)
        elif any(response.name in having for response in responses):
            yield from (Entry(x.name, axis, hint) for x in responses if x.name not in having)


def examined(ledger: Sequence[Entry], sources: Iterable[Source]) -> tuple[str, ...]:
    """For each checked variable, its size and what it was compared with."""
    checked: dict[str, list[str]] = defaultdict(list)
    for entry in ledger:
        if entry.question == WHOLE and not entry.reason:
            checked[entry.variable].append(entry.part)
    by_name: dict[str, list[Source]] = defaultdict(list)
    for source in sources:
        if source.name in checked:
            by_name[source.name].append(source)
    priors = [name for name, own in by_name.items() if own[0].prior]
    texts = []
    for name in (name for name in by_name if name not in priors):
        against = joined(part for part in checked[name] if part != name)
        texts.append(
            f"{name} ({_size(by_name[name])})" + (f" against {against}" if against else "")
        )
    if priors:
        texts.append(f"the prior{'s' * (len(priors) > 1)} of {joined(priors)}")
    return tuple(texts)


def _size(sources: list[Source]) -> str:
    """The parts of a vector may hold values that its whole does not, such as a last category."""
    cells = [source.observed.present for source in sources if source.part]
    count = max(sources[0].size, len(np.unique(np.concatenate(cells))) if cells else 0)
    return f"{count:,} {sources[0].noun}{'s' * (count != 1)}"


def unexamined(ledger: Sequence[Entry], responses: Sequence[Response]) -> tuple[str, ...]:
    """Each entry that has a reason, in words."""
    return tuple(clauses(ledger, responses[0].name if len(responses) == 1 else None))
