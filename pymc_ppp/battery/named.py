"""Which discrepancy serves a statistic that was asked for: a user's, or a check by its label."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from pymc_ppp.battery.held_out import ranked_discrepancy
from pymc_ppp.battery.scoring import Scorer
from pymc_ppp.checks.check import Check
from pymc_ppp.checks.groups import ByGroup
from pymc_ppp.checks.registry import CHECKS, proposals
from pymc_ppp.core.tails import Array
from pymc_ppp.design.declared import Declared
from pymc_ppp.design.design import Design
from pymc_ppp.design.reading import design_of
from pymc_ppp.engine.central import at_central_draw
from pymc_ppp.engine.discrepancy import Discrepancy
from pymc_ppp.engine.held_out import HeldOut, require_simulated_rows
from pymc_ppp.engine.replicates import bounds_from_data
from pymc_ppp.engine.response import Predictive, Response
from pymc_ppp.fit.arguments import required_names
from pymc_ppp.fit.strata import Strata
from pymc_ppp.residuals.held_out import centred
from pymc_ppp.residuals.registry import sources_of
from pymc_ppp.residuals.source import Source
from pymc_ppp.statistics.discrepancies import DISCREPANCIES, named_discrepancy
from pymc_ppp.statistics.functions import PRIOR_REFUSAL, residual_discrepancy, statistic_discrepancy
from pymc_ppp.statistics.statistic import Statistic

ESTIMATORS = ("auto", "indicator", "tail")
NAMED_CHECKS = [kind for kind in CHECKS if kind.by_name]
MODEL_NAMES = (*DISCREPANCIES, *dict.fromkeys(kind.name for kind in NAMED_CHECKS))
"""The named statistics that need a model."""
LABEL = re.compile(r"(?P<name>\w+)(?:\[(?P<against>.+)\])?(?:@(?P<part>.+))?", re.DOTALL)


def discrepancies_of(
    statistics: Mapping[str, Statistic | str],
    response: Response,
    strata: Strata,
    estimator: str,
    declared: Declared,
) -> list[Discrepancy]:
    held_out = isinstance(response, HeldOut)
    if isinstance(response, HeldOut):
        require_simulated_rows(response)
        estimator = "indicator" if estimator == "auto" else estimator  # only a rank is exact
    discrepancies = []
    for label, statistic in statistics.items():
        found = _discrepancy(statistic, label, response, strata, estimator, declared)
        require_estimator(found, response, estimator)
        if held_out and found.parametric and found.estimator == "tail":
            raise ValueError(
                f"{label!r} has parameters, so its tails at each draw do not hold for new rows. "
                "Use estimator='auto'."
            )
        discrepancies.append(
            at_central_draw(found, response) if held_out and found.parametric else found
        )
    return discrepancies


def _discrepancy(
    statistic: Statistic | str,
    label: str,
    response: Response,
    strata: Strata,
    estimator: str,
    declared: Declared,
) -> Discrepancy:
    held_out = isinstance(response, HeldOut)
    if isinstance(statistic, str) and response.fit.is_prior:
        raise ValueError(PRIOR_REFUSAL.format(f"{statistic!r} has parameters."))
    if held_out and kinds_of(statistic):
        scorer = _scorer(str(statistic), response, strata, declared)
        return ranked_discrepancy(scorer, [label], response)
    if isinstance(statistic, str) and response.likelihood is None:
        raise ValueError(f"The statistic {statistic!r} needs the likelihood. Pass model=.")
    if isinstance(statistic, str) and statistic not in DISCREPANCIES:
        scorer = _scorer(statistic, response, strata, declared)
        if estimator == "indicator":
            require_replicable(response)
        return scorer.discrepancy([label], counting=estimator == "indicator")
    if isinstance(statistic, str):
        require_replicable(response)
        return named_discrepancy(statistic, label, response, strata, estimator)
    if statistic.on == "data":
        require_replicable(response)
        return statistic_discrepancy(statistic, label, response, strata, estimator)
    source = _whole_source(label, response)
    source = centred(source) if held_out else source
    replicates = partial(_replicated_z, source) if held_out else None
    own = source.observed, partial(_z, source), source.inputs, replicates
    return residual_discrepancy(statistic, label, response, strata, estimator, *own)


def _whole_source(label: str, response: Response) -> Source:
    """The source of the response's own values, all together."""
    if response.fit.is_prior:
        raise ValueError(PRIOR_REFUSAL.format(f"The residuals of {label!r} have parameters."))
    if response.likelihood is None and not isinstance(response, HeldOut):
        raise ValueError(f"The residuals of {label!r} need the likelihood. Pass model=.")
    for source in sources_of(response, design_of(response, Declared())):
        if isinstance(source, Source) and (source.name, source.part) == (response.name, None):
            return source
    raise ValueError(
        f"{label!r} needs quantile residuals, which the likelihood of "
        f"{response.name!r} does not give. Use a statistic of the data."
    )


def _z(source: Source, predictive: Predictive) -> Array:
    return source.at(predictive).z


def _replicated_z(source: Source, predictive: Predictive) -> Array:
    return source.at(predictive).replicate().z


def is_of_residuals(statistic: Statistic | str) -> bool:
    return bool(kinds_of(statistic)) if isinstance(statistic, str) else statistic.on == "residuals"


def kinds_of(statistic: Statistic | str) -> list[type[Check]]:
    """The classes of check that a statistic may name."""
    found = LABEL.fullmatch(statistic) if isinstance(statistic, str) else None
    return [kind for kind in NAMED_CHECKS if found and kind.name == found["name"]]


def pools_groups(statistics: Mapping[str, Statistic | str]) -> bool:
    """Whether ``by`` feeds checks that pool the groups, where it would give a row for each."""
    pooled = [kind.name for kind in NAMED_CHECKS if issubclass(kind, ByGroup)]
    pooling = {statistic in pooled for statistic in statistics.values()}
    if len(pooling) > 1:
        raise ValueError(
            "'group_means' and 'group_spreads' pool the groups of by= into one row. "
            "Ask for the other statistics in another call."
        )
    return pooling.pop()


def _scorer(text: str, response: Response, strata: Strata, declared: Declared) -> Scorer:
    """The check of that label, in each stratum that is large enough for it."""
    if (parsed := LABEL.fullmatch(text)) is None:
        raise ValueError(f"Cannot read {text!r}. Write a check as 'curvature' or 'curvature[x]'.")
    kinds = kinds_of(text)
    for design in _designs(parsed["against"], response, declared):
        found = sources_of(response, design)
        sources = [own for own in found if isinstance(own, Source) and own.name == response.name]
        if not sources:
            raise ValueError(
                f"{text!r} needs a distribution function, which the likelihood of "
                f"{response.name!r} lacks. Use 'deviance', or a statistic of the data."
            )
        for source in (source for source in sources if _find(text, source, kinds)):
            if not strata.sizes:
                return Scorer(source, _find(text, source, kinds), [(0, 0)], (1, 1))
            return _stratified(text, source, kinds, strata)
    parts = [f"'{parsed['name']}…@{source.part}'" for source in sources if source.part]
    raise ValueError(
        f"{text!r} does not suit {response.name!r}. It needs {kinds[0].needs}."
        + (f" Each part is checked by itself, as in {parts[0]}." if parts else "")
    )


def _find(text: str, source: Source, kinds: list[type[Check]]) -> list[Check]:
    for check in proposals(source, kinds):
        if text in (check.label, check.labelled(check.against)):
            if check.obstacle:
                raise ValueError(f"A right model could fail {text!r}, {check.obstacle}.")
            return [check]
    return []


def _stratified(text: str, source: Source, kinds: list[type[Check]], strata: Strata) -> Scorer:
    if source.size != len(strata.codes) or any(issubclass(kind, ByGroup) for kind in kinds):
        raise ValueError(f"{text!r} takes all the values together. Leave out dim= and by=.")
    checks, places, indexes = [], [], []
    for bucket in strata.buckets:
        for stratum, index in zip(*bucket, strict=True):
            for check in _find(text, replace(source, design=source.design.take(index)), kinds):
                checks.append(check)
                places.append((int(stratum), 0))
                indexes.append(index)
    return Scorer(source, checks, places, (strata.count, 1), indexes)


def _designs(against: str | None, response: Response, declared: Declared) -> Iterator[Design]:
    """The design; then with the columns in the brackets added, as covariates or as groupings."""
    design = design_of(response, declared)
    known = {*design.covariates, *design.groupings, *response.columns}
    names = [] if against is None else [against] if against in known else re.split("[:|]", against)
    yield _led_by(design, names)
    for count in range(len(names), -1, -1) if names else ():
        covariates = [name for name in names[:count] if name not in design.covariates]
        by = [name for name in names[count:] if name not in design.groupings]
        added = design_of(response, replace(declared, covariates=covariates, by=by or declared.by))
        for name in (name for name in names if name in added.left_out):
            raise ValueError(f"Cannot check against {name}, {added.left_out[name]}.")
        yield _led_by(added, names)


def _led_by(design: Design, names: list[str]) -> Design:
    """With these columns first, since only the first few are paired up."""
    covariates, groupings = (
        {**{name: named[name] for name in names if name in named}, **named}  # type: ignore[dict-item]
        for named in (design.covariates, design.groupings)
    )
    return replace(design, covariates=covariates, groupings=groupings)  # type: ignore[arg-type]


def require_replicable(response: Response) -> None:
    if response.likelihood is not None and response.likelihood.bounds_from_data:
        raise ValueError(bounds_from_data(response.name))


def require_no_order(
    statistics: Mapping[str, Statistic | str], response: Response, strata: Strata
) -> None:
    """Replicates that are drawn given the observed lags lack the data's dependence."""
    if not response.lags or isinstance(response, HeldOut):  # which refuses every statistic
        return
    values, order = response.variable.values.copy(), np.argsort(strata.codes, kind="stable")
    values[order] = values[np.lexsort([np.random.default_rng(0).random(len(values)), strata.codes])]
    shuffled = replace(response, variable=replace(response.variable, values=values))
    for label, statistic in statistics.items():
        if isinstance(statistic, str) or is_of_residuals(statistic):
            continue
        if required_names(statistic.function, skip=1):
            continue
        before, after = (
            statistic_discrepancy(statistic, label, each, strata, "indicator").read(each.probe(1))
            for each in (response, shuffled)
        )
        if not np.allclose(before.realised, after.realised, equal_nan=True):
            raise ValueError(
                f"{label!r} depends on the order of the rows, but the replicates are drawn given "
                f"{response.lags[0]}, a lag of {response.name!r}, so any model would fail it. "
                "Use 'serial' or 'lags', with model= and order=."
            )


def require_estimator(discrepancy: Discrepancy, response: Response, estimator: str) -> None:
    if estimator != "tail" or discrepancy.estimator == "tail":
        return
    if response.fit.is_prior:
        raise ValueError(PRIOR_REFUSAL.format("Use estimator='indicator'."))
    raise ValueError(
        f"There is no exact tail for {discrepancy.labels[0]!r} of {response.name!r}. Use "
        "estimator='auto' or 'indicator'"
        + (", pass model=," if response.likelihood is None else ",")
        + " or give a Statistic with a null."
    )
