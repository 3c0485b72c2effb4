"""Composing a recipe at random from a seed.

The priors keep a linear predictor within a few units of 0, and every lag's coefficient below 1, so
that the data are ordinary. Nothing here looks at a parameter's value or at the data.
"""

from dataclasses import replace

import numpy as np

from tests.generator.families import FAMILIES
from tests.generator.laws import Prior
from tests.generator.recipe import LAGS, Layout, Level, Predictor, Recipe, Response

ROWS = {(30, 100): 2, (100, 1_000): 4, (1_000, 10_000): 3, (10_000, 30_000): 1}  # and their odds
LONGEST_FEEDBACK = 600  # waves, as feedback is simulated one wave at a time
FEWEST_UNITS = 6
SHORTEST_WALK = 8
FAMILY_ODDS = dict.fromkeys(FAMILIES, 1) | {"normal": 7, "bernoulli": 2, "poisson": 2}


class Dice:
    def __init__(self, *seed):
        self.rng = np.random.default_rng(seed)

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def one_of(self, *options):
        return options[self.rng.integers(len(options))]

    def by_odds(self, odds):
        weights = np.array(list(odds.values()))
        return list(odds)[self.rng.choice(len(odds), p=weights / weights.sum())]

    def between(self, low, high):
        """A whole number, about uniform on the log scale."""
        return int(np.exp(self.rng.uniform(np.log(low), np.log(max(low, high) + 1))))


def recipe_of(seed):
    dice = Dice(seed, 0)
    layout = _layout(dice)
    feedback = 1 < layout.waves <= LONGEST_FEEDBACK
    predictors = _fixed_predictors(dice, layout)
    levels = _levels(dice, layout, predictors)
    responses = _responses(dice, layout, predictors, levels)
    if feedback and dice.chance(0.45):
        responses = _with_lag(dice, responses)
    same_rows = responses[0].units == "all"  # an argument has one entry for each row
    recipe = Recipe(
        seed,
        layout,
        responses,
        priors={},
        time=_time(dice, layout, same_rows),
        dropout=feedback and layout.units > 1 and dice.chance(0.3),
        arguments=_arguments(dice, layout, levels) if same_rows else (),
    )
    return replace(recipe, priors=_priors(dice, recipe))


def _layout(dice):
    rows = dice.between(*dice.by_odds(ROWS))
    kind = dice.by_odds({"cross-section": 2, "series": 2, "panel": 8, "crossed": 3})
    attendance = 0.8 if kind != "cross-section" and dice.chance(0.3) else 1.0
    if kind == "series":
        waves = min(rows, LONGEST_FEEDBACK) if dice.chance(0.7) else rows
        return Layout(kind, units=1, waves=waves, attendance=attendance)
    waves = items = conditions = 1
    if kind == "panel":
        waves = dice.between(2, min(30, rows // FEWEST_UNITS))
    if kind == "crossed":
        items = dice.between(3, min(40, rows // FEWEST_UNITS))
        conditions = dice.by_odds({1: 4, 2: 1, 3: 1})
        waves = dice.by_odds({1: 6, 2: 1, 4: 1})
    units = max(FEWEST_UNITS, rows // (waves * items * conditions))
    nested = dice.chance(0.25 if kind == "panel" else 0.45)
    schools = dice.between(3, min(200, units // 2)) if nested else 1
    return Layout(kind, units, waves, items, conditions, schools, attendance)


def _form(dice):
    return dice.by_odds({"data": 2, "array": 1})


def _fixed_predictors(dice, layout):
    """Those that no response affects, by name."""
    found = []
    if dice.chance(0.75):
        found.append(Predictor("x", "normal", _form(dice)))
    if dice.chance(0.25):
        found.append(Predictor("treated", "binary", _form(dice)))
    if dice.chance(0.2):
        found.append(Predictor("dose", "skewed", _form(dice)))
    if dice.chance(0.2):
        found.append(Predictor("X", "matrix", _form(dice), columns=dice.between(2, 15)))
    if layout.waves > 1 and dice.chance(0.45):
        found.append(Predictor("visit", "visit", _form(dice)))
    if 1 < layout.units < layout.rows and dice.chance(0.3):
        found.append(Predictor("w", "group-level", _form(dice)))
    return {predictor.name: predictor for predictor in found}


def _level(dice, name, grouping, **parts):
    law = dice.by_odds({"normal": 9, "student": 1, "laplace": 1, "gumbel": 1})
    return Level(name, grouping, law, centred=dice.chance(0.5), **parts)


def _levels(dice, layout, predictors):
    levels = []
    school = _level(dice, "u_school", "school") if layout.schools > 1 else None
    repeated = layout.rows > layout.units
    if layout.units > 1 and dice.chance(0.85 if repeated else 0.1):
        parent = school if dice.chance(0.5) else None
        predictor = predictors.get("w") if dice.chance(0.5) else None
        levels.append(_level(dice, "u", "unit", parent=parent, predictor=predictor))
        sloped = [predictors[name] for name in ("x", "visit") if name in predictors]
        if sloped and repeated and dice.chance(0.25):
            levels.append(_level(dice, "u_slope", "unit", slope_of=dice.one_of(*sloped)))
    if school and not any(level.parent for level in levels):
        levels.append(school)
    if layout.items > 1:
        levels.append(_level(dice, "u_item", "item"))
    if layout.waves >= SHORTEST_WALK and dice.chance(0.25):
        levels.append(Level("walk", "wave", "walk", centred=dice.chance(0.5)))
    return tuple(levels)


def _response(dice, name, predictors, levels, units):
    family = dice.by_odds(FAMILY_ODDS)
    x = next((predictor for predictor in predictors if predictor.name == "x"), None)
    spread = x if FAMILIES[family].has_spread and dice.chance(0.2) else None
    return Response(name, family, predictors, levels, spread, units, gaps=dice.chance(0.12))


def _responses(dice, layout, predictors, levels):
    """y has every term. The others share its first level, and some of its predictors."""
    in_levels = {level.predictor for level in levels}
    terms = tuple(predictor for predictor in predictors.values() if predictor not in in_levels)
    names = dice.by_odds({(): 14, ("m",): 5, ("k", "m"): 1})
    apart = len(names) == 1 and layout.units >= 2 * FEWEST_UNITS and dice.chance(0.35)
    others = []
    for name in names:
        own = tuple(predictor for predictor in terms if dice.chance(0.5))
        others.append(_response(dice, name, own, levels[:1], "even" if apart else "all"))
    y = _response(dice, "y", terms, levels, "odd" if apart else "all")
    if others and not apart and dice.chance(0.65):
        # Only the variable itself has values in its gaps.
        form = "variable" if others[-1].gaps else dice.one_of("variable", "array", "data")
        y = _with_predictor(y, Predictor("m_value", "feed", form, source="m"))
    return (*others, y)


def _with_predictor(response, predictor):
    return replace(response, predictors=(*response.predictors, predictor))


def _with_lag(dice, responses):
    """y follows its own past, or at times that of another response on the same rows."""
    *others, y = responses
    source = "m" if others and y.units == "all" and dice.chance(0.3) else "y"
    lag = Predictor("lag", dice.one_of(*LAGS), _form(dice), source)
    return (*others, _with_predictor(y, lag))


def _time(dice, layout, same_rows):
    if layout.waves == 1:
        return None
    if not same_rows:
        return dice.one_of(None, "date coordinate")
    return dice.by_odds({None: 4, "order=": 3, "order= dates": 1, "date coordinate": 2})


def _arguments(dice, layout, levels):
    ungrouped = 1 < layout.units < layout.rows and all(own.grouping != "unit" for own in levels)
    chances = {"space=": 0.2 * (layout.units > 1), "by=": 0.6 * ungrouped, "covariates=": 0.15}
    return tuple(argument for argument, chance in chances.items() if dice.chance(chance))


def _priors(dice, recipe):
    priors = {}
    for level in recipe.levels:
        priors[f"{level.name}_scale"] = _scale_prior(dice, level, recipe.layout)
        if level.predictor:
            priors[f"{level.name}_{level.predictor.name}"] = Prior("normal", scale=0.3)
    for response in recipe.responses:
        name, family = response.name, FAMILIES[response.family]
        priors[f"{name}_intercept"] = Prior("normal", scale=0.5)
        for predictor in response.predictors:
            priors[f"{name}_{predictor.name}"] = _slope_prior(dice, predictor, family)
        if recipe.layout.conditions > 1:
            priors[f"{name}_condition"] = Prior("normal", 0.0, 0.3, (recipe.layout.conditions,))
        if family.auxiliary:
            priors[f"{name}_auxiliary"] = family.auxiliary
        if response.spread_predictor:
            priors[f"{name}_spread"] = Prior("normal", scale=0.15)
    return priors


def _scale_prior(dice, level, layout):
    if level.law == "walk":
        return Prior("gamma", scale=0.7 / layout.waves**0.5)
    # Heavy tails, and products with a predictor, reach further.
    scale = 0.6 if level.law == "normal" and not level.slope_of else 0.3
    return Prior(dice.one_of("half-normal", "gamma", "lognormal"), scale=scale)


def _slope_prior(dice, predictor, family):
    if predictor.kind == "matrix":
        return Prior("normal", 0.0, 0.5 / predictor.columns**0.5, (predictor.columns,))
    if predictor.kind == "staircase":
        return Prior("gamma", scale=0.8)  # positive, so that the stimulus settles
    if predictor.source:
        # Under a log link, what a lag adds to the mean multiplies.
        return (
            Prior("uniform", 0.5, 0.3) if family.support == "real" else Prior("uniform", 0.3, 0.2)
        )
    return Prior(dice.by_odds({"normal": 4, "student": 1, "laplace": 1}), scale=0.25)
