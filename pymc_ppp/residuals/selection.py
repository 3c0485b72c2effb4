"""Which sources ``var_names`` asks for, where it may name levels and parameters too."""

from collections.abc import Mapping, Sequence
from typing import Any

from pymc_ppp.engine.response import Response
from pymc_ppp.fit.source import Fit
from pymc_ppp.fit.values import matching, select_names
from pymc_ppp.residuals.source import Source


def observed_names(fit: Fit, var_names: Any, filter_vars: str | None) -> list[str] | None:
    """The observed variables to read: with a latent one asked for, all that are not ruled out."""
    if var_names is None:
        return None
    names = list(fit.observed)
    asked = [var_names] if isinstance(var_names, str) else list(var_names)
    negated = [text[1:] for text in asked if str(text).startswith("~") and text not in names]
    dropped = {name for text in negated for name in matching(text, names, filter_vars)}
    wanted = [matching(x, names, filter_vars) for x in asked if str(x)[1:] not in negated]
    pool = [name for found in wanted for name in found] if wanted and all(wanted) else names
    return [name for name in dict.fromkeys(pool) if name not in dropped] or names


def selected(
    owners: Mapping[Source, Response], var_names: Any, filter_vars: str | None
) -> tuple[dict[Source, Response], list[str]]:
    """The sources that are asked for, and the names of the others."""
    responses: Sequence[Response] = list(owners.values())
    names = dict.fromkeys([*responses[0].fit.observed, *(source.name for source in owners)])
    likelihoods = {x.name: x.likelihood for x in responses if x.likelihood and var_names}
    levels = [level for found in likelihoods.values() for level in found.structure().levels]
    aliases = {level.variable: level.name for level in levels if level.name in names}
    asked = select_names(list(names | aliases), var_names, filter_vars)
    dropped = {aliases.get(name, name) for name in names | aliases if name not in asked}
    kept = {aliases.get(name, name) for name in asked}
    if var_names is not None and all(str(text).startswith("~") for text in _listed(var_names)):
        kept -= dropped
    chosen = {source: response for source, response in owners.items() if source.name in kept}
    return chosen, [source.name for source in owners if source.name not in kept]
