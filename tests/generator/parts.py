"""The parts of a written model that a ledger must list, worked out from its recipe."""

import re
from collections import Counter

import numpy as np

NUMBERED = re.compile(r"predictor \d+( of \w+)?")


def unlisted_parts(written, ledger):
    """Those that the ledger lacks, in words."""
    named, unnamed = _parts(written)
    # An entry that asks for an argument stands for a part that was not found.
    listed = {(own.variable, own.part) for own in ledger if not own.reason.startswith("(pass ")}
    numbered = Counter(owner for owner, part in listed if NUMBERED.fullmatch(part))
    missing = [f"{part} of {owner}" for owner, part in sorted(named - listed)]
    return missing + [f"{n} plain columns of {owner}" for owner, n in (unnamed - numbered).items()]


def _parts(written):
    """The pairs of a variable and a named part of it, and each variable's count of plain columns.

    A variable is also a part of itself.
    """
    recipe = written.recipe
    variables = [*recipe.priors, *(own.name for own in (*recipe.levels, *recipe.responses))]
    named, unnamed = {(name, name) for name in variables}, Counter()
    for response in recipe.responses:
        parts = [*_groupings(written, response), *_arguments(recipe)]
        for predictor in response.predictors:
            if predictor.form == "array":
                unnamed[response.name] += predictor.columns
            else:
                parts += _columns(predictor, written.name_for(predictor.name, response))
        named |= {(response.name, part) for part in parts}
    for level in recipe.levels:
        if level.parent:
            named.add((level.name, level.parent.grouping))
        if level.predictor and level.predictor.form == "array":
            unnamed[level.name] += 1
        elif level.predictor:
            named.add((level.name, level.predictor.name))
    return named, unnamed


def _groupings(written, response):
    """An effect for each row makes no grouping."""
    rows = written.rows[response.name]
    names = {level.grouping for level in response.levels}
    names |= {"condition"} if written.recipe.layout.conditions > 1 else set()
    return [
        name for name in names if len(np.unique(written.simulation.codes[name][rows])) < len(rows)
    ]


def _arguments(recipe):
    parts = {"space=": "space", "by=": "unit", "covariates=": "unrelated"}
    return [parts[argument] for argument in recipe.arguments] + (["time"] if recipe.time else [])


def _columns(predictor, name):
    if predictor.kind == "matrix":
        return [f"{name}[column {i}]" for i in range(predictor.columns)]
    return [predictor.source if predictor.form == "variable" else name]
