"""Drawing a recipe's parameters from their priors, and its data given them, without PyMC.

The parameters are then one exact draw from the posterior of those data.
"""

import numpy as np
from scipy.special import expit

from tests.generator.families import FAMILIES
from tests.generator.laws import PRIOR_LAWS

GAP_CHANCE = 0.1
DROPOUT_LOGIT = -2.0  # after a middling response
WINDOW = 7  # of a moving average
LAG_NOISE = 0.5
STAIR, TOP_STAIR = 0.3, 3.0
STRAY_EFFECT = 20  # far beyond both the scale of a level and the noise


class Simulation:
    """Arrays of rows hold every planned row, unit by unit. ``rows_of`` says which ones exist."""

    def __init__(self, recipe):
        self.recipe = recipe
        self.rng = np.random.default_rng([recipe.seed, 1])
        self.values = {}  # of each parameter, level and response
        self.log_densities = {}  # of each value, under the law that it was drawn from
        self._lay_out()
        self.columns = {own.name: self._column(own) for own in recipe.predictors}
        for name, prior in recipe.priors.items():
            self._draw(name, prior.in_scipy(), prior.shape)
        for level in recipe.levels:
            self._draw_level(level)
        self._draw_responses()

    def rows_of(self, response):
        """Which rows the response has, its gaps included."""
        parity = self.codes["unit"] % 2
        own = {"all": True, "even": parity == 0, "odd": parity == 1}[response.units]
        return self.present & own

    def _lay_out(self):
        layout, rng = self.recipe.layout, self.rng
        grid = np.indices((layout.units, layout.items, layout.conditions, layout.waves))
        unit, item, condition, wave = grid.reshape(4, -1)
        self.school_of_unit = rng.integers(layout.schools, size=layout.units)
        self.school_of_unit[: layout.schools] = np.arange(layout.schools)  # none is empty
        school = self.school_of_unit[unit]
        self.codes = {
            "unit": unit,
            "item": item,
            "condition": condition,
            "wave": wave,
            "school": school,
        }
        self.present = rng.random(layout.rows) < layout.attendance
        self.gaps = {
            response.name: rng.random(layout.rows) < GAP_CHANCE * response.gaps
            for response in self.recipe.responses
        }
        self.places = rng.random((layout.units, 2))
        self.unrelated = rng.normal(size=layout.rows)

    def _column(self, predictor):
        """A group-level one has a value for each unit. Those made from responses start empty."""
        layout, rng = self.recipe.layout, self.rng
        match predictor.kind:
            case "normal":  # it differs between units too, as most predictors do
                of_unit = rng.normal(0, 0.5, layout.units)[self.codes["unit"]]
                return of_unit + rng.normal(0, 0.85, layout.rows)
            case "binary":
                return 1.0 * (rng.random(layout.rows) < 0.4)
            case "skewed":
                return rng.gamma(2, 0.5, layout.rows)
            case "matrix":
                shared = rng.normal(0, 0.5, (layout.rows, 1))
                return shared + rng.normal(0, 0.85, (layout.rows, predictor.columns))
            case "visit":
                return 2 * self.codes["wave"] / layout.waves
            case "group-level":
                return rng.normal(size=layout.units)
        return np.full(layout.rows, np.nan)

    def _draw(self, name, law, shape):
        self.values[name] = np.asarray(law.draw(self.rng, shape))
        self.log_densities[name] = law.log_density(self.values[name])

    def _draw_level(self, level):
        """A non-centred level's free variable is its offsets."""
        size = self.recipe.layout.sizes[level.grouping]
        scale = self.values[f"{level.name}_scale"]
        law = PRIOR_LAWS["normal" if level.law == "walk" else level.law]
        offsets = law(0, 1).draw(self.rng, size)
        if self.recipe.fault == "stray unit" and level.name == "u":
            offsets[1] = STRAY_EFFECT / scale  # an odd unit, so it has values of y
        steps = scale * offsets
        effects = np.cumsum(steps) if level.law == "walk" else self._level_mean(level) + steps
        self.values[level.name] = effects
        if level.centred:
            self.log_densities[level.name] = law(0, scale).log_density(steps)
        else:
            self.values[f"{level.name}_offset"] = offsets
            self.log_densities[f"{level.name}_offset"] = law(0, 1).log_density(offsets)

    def _level_mean(self, level):
        mean = 0.0
        if level.parent:
            mean += self.values[level.parent.name][self.school_of_unit]
        if level.predictor:
            name = level.predictor.name
            mean += self.values[f"{level.name}_{name}"] * self.columns[name]
        return mean

    def _draw_responses(self):
        recipe, layout = self.recipe, self.recipe.layout
        for response in recipe.responses:
            whole = FAMILIES[response.family].support == "count"
            self.values[response.name] = np.zeros(layout.rows, int if whole else float)
            self.log_densities[response.name] = np.zeros(layout.rows)
        every_row = np.arange(layout.rows)
        waves = every_row.reshape(-1, layout.waves).T if recipe.has_feedback else [every_row]
        histories = {lag: self._history(lag) for lag in recipe.lags}
        for rows in waves:
            for lag, history in histories.items():
                self.columns[lag.name][rows] = history.column(lag.kind, self.rng)
            for response in recipe.responses:
                self._draw_rows(response, rows[self.rows_of(response)[rows]])
            for lag, history in histories.items():
                recorded = self._recorded(lag.source, rows)
                history.add(recorded, self.values[lag.source][rows[recorded]])
            if recipe.dropout:
                self._drop_out(rows)

    def _history(self, lag):
        """It starts from values that are independent of every parameter."""
        layout = self.recipe.layout
        family = FAMILIES[self.recipe.response(lag.source).family]
        series = layout.rows // layout.waves
        prior = family.auxiliary
        auxiliary = prior.in_scipy().draw(self.rng, prior.shape) if prior else None
        start = family.law(self.rng.normal(0, 0.5, series), auxiliary).draw(self.rng, series)
        return History(family, start)

    def _recorded(self, name, rows):
        return self.rows_of(self.recipe.response(name))[rows] & ~self.gaps[name][rows]

    def _draw_rows(self, response, rows):
        name = response.name
        auxiliary = self.values.get(f"{name}_auxiliary")
        if response.spread_predictor:
            x = self.columns[response.spread_predictor.name][rows]
            auxiliary = auxiliary * np.exp(self.values[f"{name}_spread"] * x)
        law = FAMILIES[response.family].law(self.linear_predictor(response, rows), auxiliary)
        self.values[name][rows] = law.draw(self.rng, len(rows))
        self.log_densities[name][rows] = law.log_density(self.values[name][rows])

    def linear_predictor(self, response, rows):
        name, values = response.name, self.values
        eta = np.full(len(rows), values[f"{name}_intercept"])
        for predictor in response.predictors:
            eta += np.dot(self.term(predictor, rows), values[f"{name}_{predictor.name}"])
        for level in response.levels:
            effects = values[level.name][self.codes[level.grouping][rows]]
            eta += effects * self.term(level.slope_of, rows) if level.slope_of else effects
        if f"{name}_condition" in values:
            eta += values[f"{name}_condition"][self.codes["condition"][rows]]
        if self.recipe.fault == "curve" and name == "y":
            eta += 3 * np.minimum(np.abs(self.columns["x"][rows]), 1.5) - 2
        return eta

    def column(self, predictor, rows):
        """A predictor as it is recorded in these rows."""
        if predictor.kind == "feed":
            return self.values[predictor.source][rows]
        if predictor.kind == "group-level":
            return self.columns[predictor.name][self.codes["unit"][rows]]
        return self.columns[predictor.name][rows]

    def term(self, predictor, rows):
        """What its coefficient multiplies."""
        column = self.column(predictor, rows)
        if predictor.kind in ("feed", "exact lag"):
            return FAMILIES[self.recipe.response(predictor.source).family].signal(column, np)
        return column

    def _drop_out(self, rows):
        """After the wave of these rows, each unit may leave, by the mean of what it just showed."""
        layout, unit, wave = self.recipe.layout, self.codes["unit"], self.codes["wave"]
        seen = rows[self._recorded("y", rows)]
        signal = FAMILIES[self.recipe.response("y").family].signal(self.values["y"][seen], np)
        counts = np.bincount(unit[seen], minlength=layout.units)
        means = np.bincount(unit[seen], signal, layout.units) / np.maximum(counts, 1)
        leaves = (counts > 0) & (self.rng.random(layout.units) < expit(DROPOUT_LOGIT + means))
        self.present &= ~(leaves[unit] & (wave > wave[rows[0]]))


class History:
    """What each series has recorded so far. A gap or a missed visit leaves it as it was."""

    def __init__(self, family, start):
        self.family = family
        self.last = start
        self.signals = np.repeat(family.signal(start, np)[:, None], WINDOW, axis=1).astype(float)
        self.stimulus = np.zeros(len(start))

    def add(self, recorded, values):
        signal = self.family.signal(values, np)
        self.last[recorded] = values
        self.signals[recorded] = np.column_stack([self.signals[recorded, 1:], signal])
        stepped = self.stimulus[recorded] - np.where(signal > 0, STAIR, -STAIR)
        self.stimulus[recorded] = stepped.clip(-TOP_STAIR, TOP_STAIR)

    def column(self, kind, rng):
        """The next wave's predictor."""
        latest = self.signals[:, -1]
        match kind:
            case "exact lag":
                return self.last
            case "rounded lag":
                return latest.round(2)
            case "binary lag":
                return latest > 0
            case "noisy lag":
                return rng.normal(latest, LAG_NOISE)
            case "moving average":
                return self.signals.mean(axis=1)
            case "staircase":
                return self.stimulus
        raise ValueError(f"{kind!r} is no kind of lag.")
