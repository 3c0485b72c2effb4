"""Which sources ``var_names`` asks for, where it may name levels and parameters too."""

from collections.abc import Mapping
from typing import Any

from pymc_ppp.engine.response import Response
from pymc_ppp.fit.source import Fit
from pymc_ppp.fit.values import matching, select_names
from pymc_ppp.models.resolve import model_or_context, with_model_data
from pymc_ppp.residuals.source import Source


def observed_names(
    fit: Fit, var_names: Any, filter_vars: str | None, model: Any = None
) -> list[str] | None:
    """The observed variables to read. For a latent one, that is all but those ruled out."""
    if var_names is None:
        return None
    names, asked = list(with_model_data(model_or_context(model), fit).observed), _listed(var_names)
    negated = [text for text in asked if text.startswith("~") and text not in names]
    dropped = {name for text in negated for name in matching(text[1:], names, filter_vars)}
    wanted = [matching(text, names, filter_vars) for text in asked if text not in negated]
    if wanted and all(wanted):
        pool = dict.fromkeys(name for found in wanted for name in found)
        return [name for name in pool if name not in dropped] or None
    kept = [name for name in names if name not in dropped]
    return kept if kept and dropped else None


def selected(
    owners: Mapping[Source, Response], var_names: Any, filter_vars: str | None
) -> tuple[dict[Source, Response], list[str]]:
    """The sources that are asked for, and the names of the others."""
    observed = next(iter(owners.values())).fit.observed
    names = list(dict.fromkeys([*observed, *(source.name for source in owners)]))
    aliases = {
        mark + level.variable: mark + level.name
        for response in owners.values()
        for level in (response.likelihood.structure().levels if response.likelihood else ())
        for mark in ("", "~")
    }
    asked = None if var_names is None else [aliases.get(text, text) for text in _listed(var_names)]
    kept = select_names(names, asked, filter_vars, "variable")
    chosen = {source: response for source, response in owners.items() if source.name in kept}
    return chosen, [source.name for source in owners if source.name not in kept]


def _listed(var_names: Any) -> list[str]:
    if var_names is None:
        return []
    return [var_names] if isinstance(var_names, str) else list(map(str, var_names))
