"""The likelihoods of a Bambi model, read from the PyMC model inside it."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from formulae.categorical import CategoricalBox

from pymc_ppp.core.caveats import Caveat
from pymc_ppp.core.tails import Array
from pymc_ppp.fit.source import PARAMETER_GROUPS, Fit
from pymc_ppp.models.protocol import Grouping, Law, Likelihood
from pymc_ppp.models.pymc.likelihood import pymc_likelihoods
from pymc_ppp.models.pymc.structure.predictors import distinct

ORDERED_FAMILIES = ("Cumulative", "StoppingRatio")


def bambi_likelihoods(model: Any, fit: Fit, names: Sequence[str]) -> dict[str, Likelihood]:
    """The likelihood of each named variable of ``fit.observed``. The model is left as it is."""
    if model.backend is None:
        model = copy.copy(model)
        model.build()
    components = [built.component for built in model.backend.distributional_components.values()]
    fitted = [_name(component) for component in components]
    # Bambi shifts the intercepts of a posterior that it returns. Draws that come straight from
    # PyMC, from the prior or a variational fit, are known by the fitted values left among them.
    straight = fit.is_prior or (
        "modeling_interface" not in fit.parameters.attrs and fitted[0] in fit.parameters
    )
    shifts = {} if straight or not model.center_predictors else _shifts(components)
    if not straight:
        draws = fit.parameters.drop_vars(fitted, errors="ignore").drop_attrs(deep=False)
        fit = replace(fit, groups={**fit.groups, PARAMETER_GROUPS[fit.predictive_group]: draws})
    # The sampler's log density belongs to the intercepts as they were before the shift.
    fit = replace(fit, groups={k: v for k, v in fit.groups.items() if k != "sample_stats"})
    found = pymc_likelihoods(model.backend.model, fit, names)
    return {name: _adapted(found[name], model, components, shifts) for name in names}


def with_data_columns(model: Any, fit: Fit) -> Fit:
    """The fit with the model's data frame among its constants, so that names can be looked up."""
    sizes = {it.dims[0]: len(it) for it in fit.observed.values() if it.ndim}
    rows = [dim for dim, size in sizes.items() if size == len(model.data)]
    if not rows:  # dropna left some out
        return fit
    taken = {*fit.constants.variables, *fit.constants.dims, rows[0]}
    columns = {str(k): (rows[0], v.to_numpy()) for k, v in model.data.items() if k not in taken}
    labels = next(it for it in fit.observed.values() if rows[0] in it.dims)[rows[0]]
    constants = fit.constants.assign(xr.Dataset(columns, {rows[0]: labels.values}).data_vars)
    return replace(fit, groups={**fit.groups, "constant_data": constants})


@dataclass(frozen=True)
class Recentred:
    """Gives the graph the intercepts of centred predictors, which are what Bambi sampled."""

    given: Callable[[Mapping[str, Array], int], Law]
    shifts: dict[str, dict[str, Array]]

    def __call__(self, values: Mapping[str, Array], draws: int) -> Law:
        centred = dict(values)
        for intercept, means in self.shifts.items():
            total = np.array(values[intercept], float)
            for term, mean in means.items():
                slopes = np.reshape(values[term], (len(total), len(mean), -1))
                total += (mean @ slopes).reshape(total.shape)
            centred[intercept] = total
        return self.given(centred, draws)


def _name(term: Any) -> str:
    return term.alias or term.name


def _shifts(components: list[Any]) -> dict[str, dict[str, Array]]:
    """For each intercept, the mean of each column of each of its common terms."""
    return {
        _name(component.intercept_term): {
            _name(term): np.atleast_1d(np.mean(term.data, axis=0))
            for term in component.common_terms.values()
        }
        for component in components
        if component.intercept_term and component.common_terms
    }


def _products(components: list[Any]) -> Iterator[tuple[Any, list[Any]]]:
    """Each common term, slope and grouping factor, as a product of the formula's variables."""
    for component in components:
        for term in component.common_terms.values():
            yield term, term.term.components
        for term in component.group_specific_terms.values():
            yield None, getattr(term.term.expr, "components", [])  # an intercept has none
            yield None, term.term.factor.components


def _split(name: str, data: Array) -> Iterator[tuple[str, Array]]:
    columns = np.reshape(np.asarray(data), (len(data), -1)).T
    for i, column in enumerate(columns):
        yield (f"{name}[{i}]" if len(columns) > 1 else name), column


def _columns(components: list[Any]) -> Iterator[tuple[str, Array]]:
    """The numeric terms, and the numeric variables whose slopes differ by group."""
    products = list(_products(components))
    for term, _ in products:
        if term is not None and not term.categorical:
            yield from _split(_name(term), term.data)
    for term, variables in products:
        for variable in variables if term is None or term.categorical else ():
            if variable.kind == "numeric":
                yield from _split(variable.name, variable.value)
    for term in (term for component in components for term in component.hsgp_terms.values()):
        if term.data.shape[1] == 1:
            yield _name(term), term.data[:, 0]


def _groupings(components: list[Any]) -> dict[str, Grouping]:
    groupings = {}
    for _, variables in _products(components):
        if factors := [variable for variable in variables if variable.kind == "categoric"]:
            groupings[":".join(factor.name for factor in factors)] = _crossed(factors)
    return groupings


def _crossed(factors: list[Any]) -> Grouping:
    """The combinations of levels that occur, in Bambi's order and with its labels."""
    sizes = [len(factor.levels) for factor in factors]
    cells = np.ravel_multi_index([_codes(factor) for factor in factors], sizes)
    used, codes = np.unique(cells, return_inverse=True)
    levels = [
        [str(factor.levels[level]) for level in found]
        for factor, found in zip(factors, np.unravel_index(used, sizes), strict=True)
    ]
    return Grouping(codes, np.array([":".join(cell) for cell in zip(*levels, strict=True)]))


def _codes(factor: Any) -> Array:
    data = factor._intermediate_data
    return pd.Index(factor.levels).get_indexer(
        np.asarray(data.data if isinstance(data, CategoricalBox) else data)
    )


def _adapted(
    likelihood: Likelihood, model: Any, components: list[Any], shifts: dict[str, dict[str, Array]]
) -> Likelihood:
    response = model.backend.response_component.component
    response = response if hasattr(response, "is_censored") else response.term  # before Bambi 0.18
    likelihood = replace(
        likelihood,
        given=Recentred(likelihood.given, shifts),
        bounds_from_data=response.is_censored,
        predictors={}
        if likelihood.event_ndim
        else distinct(_columns(components), np.full(likelihood.shape, np.nan)),
        groupings={} if likelihood.event_ndim else _groupings(components),
    )
    if type(model.family).__name__ in ("Categorical", *ORDERED_FAMILIES):
        likelihood = replace(likelihood, categories=tuple(map(str, response.levels)))
    if response.is_weighted:
        caveat = Caveat(
            "likelihood", "unproven", "the replicates ignore the weights of the observations"
        )
        likelihood = replace(likelihood, caveats=(*likelihood.caveats, caveat))
    if type(model.family).__name__ in ORDERED_FAMILIES and likelihood.kind == "categorical":
        return replace(likelihood, kind="ordered", family="ordered Categorical", has_moments=True)
    return likelihood
