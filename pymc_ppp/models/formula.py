"""What the terms of a Bambi model's formulas say: predictors, groupings and scaled priors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pymc_ppp.core.tails import Array
from pymc_ppp.models.compat import bambi_components, bambi_constant_priors, formula_codes
from pymc_ppp.models.protocol import Grouping

SCALED_FAMILIES = ("Gaussian", "StudentT")  # the others' defaults depend on the predictors alone


def name_of(term: Any) -> str:
    return term.alias or term.name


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


def columns_of(components: list[Any], table: pd.DataFrame) -> Iterator[tuple[str, Array]]:
    """The numeric terms, and the numeric variables whose slopes differ by group."""
    products = list(_products(components))
    for term, _ in products:
        if term is not None and not term.categorical:
            inputs = [name for name in term.term.var_names if name in table]
            is_basis = term.data.size > len(table) and len(inputs) == 1
            if is_basis and table[inputs[0]].dtype.kind in "iuf":  # as of bs(x) or poly(x)
                yield inputs[0], table[inputs[0]].to_numpy(float)
            else:
                yield from _split(name_of(term), term.data)
    for term, variables in products:
        for variable in variables if term is None or term.categorical else ():
            if variable.kind == "numeric":
                yield from _split(variable.name, variable.value)
    for term in (term for component in components for term in component.hsgp_terms.values()):
        if term.data.shape[1] == 1:
            yield name_of(term), term.data[:, 0]


def groupings_of(components: list[Any]) -> dict[str, Grouping]:
    groupings = {}
    for _, variables in _products(components):
        if factors := [variable for variable in variables if variable.kind == "categoric"]:
            groupings[":".join(factor.name for factor in factors)] = _crossed(factors)
    return groupings


def _crossed(factors: list[Any]) -> Grouping:
    """The combinations of levels that occur, in Bambi's order and with its labels."""
    sizes = [len(factor.levels) for factor in factors]
    cells = np.ravel_multi_index([formula_codes(factor) for factor in factors], sizes)
    used, codes = np.unique(cells, return_inverse=True)
    levels = [
        [str(factor.levels[level]) for level in found]
        for factor, found in zip(factors, np.unravel_index(used, sizes), strict=True)
    ]
    return Grouping(codes, np.array([":".join(cell) for cell in zip(*levels, strict=True)]))


def has_priors_from_response(model: Any) -> bool:
    """Whether Bambi set a prior from the response's mean or spread.

    ``set_priors`` clears the marks of such priors and keeps their values, so both are looked at.
    """
    if not model.auto_scale or type(model.family).__name__ not in SCALED_FAMILIES:
        return False
    scaler, main = model.scaler, bambi_components(model)[0]
    slopes = list(main.common_terms.values())
    terms = [main.intercept_term, *slopes, *main.group_specific_terms.values()]
    if any(term.prior.auto_scale for term in terms if term):
        return True
    marks = [(prior, "sigma", scaler.response_std) for prior in bambi_constant_priors(model)]
    for term in slopes:
        column = term.data.reshape(len(term.data), -1)[:, 0]
        marks.append((term.prior, "sigma", scaler.get_slope_sigma(column)))
    if main.intercept_term and scaler.response_mean:
        marks.append((main.intercept_term.prior, "mu", scaler.response_mean))
    return any(
        np.ravel(getattr(prior, "args", {}).get(key, np.nan))[0] == value
        for prior, key, value in marks
    )
