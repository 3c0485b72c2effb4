"""A simulation written as a PyMC model, with a fit that holds its one exact draw."""

import warnings
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.exceptions import ImputationWarning

import pymc_ppp as ppp
from tests.generator import pymc_laws
from tests.generator.families import FAMILIES
from tests.models.fits import fit_of, labelled

FIRST_DAY = pd.Timestamp("2021-03-01")
ORIGIN = 500  # of time and space in other units, in the old ones


class Written:
    """``model``, ``fit`` and ``arguments`` are what a user would pass to ``check``.

    Each variable is declared when it is first needed, so any order of declaration is valid.
    """

    def __init__(self, simulation, presentation):
        self.simulation, self.presentation = simulation, presentation
        self.recipe = recipe = simulation.recipe
        self.labels, self.units = presentation.labels(recipe), presentation.units(recipe)
        order = presentation.row_order(simulation)
        self.rows = {own.name: order[simulation.rows_of(own)[order]] for own in recipe.responses}
        self.draw = {}
        self.with_gaps = {}  # the values of each response that has NaN among them
        self.factors = {}  # by which each parameter's values were multiplied
        with pm.Model(coords=self._coords()) as self.model, warnings.catch_warnings():
            warnings.simplefilter("ignore", ImputationWarning)
            warnings.filterwarnings("ignore", "invalid value encountered in cast")  # counts' gaps
            for response in presentation.declared(recipe.responses):
                self._response(response)
        self.fit = self._fit()
        self.arguments = self._arguments()

    def check(self, random_seed=None):
        """By default, residuals are randomised from the recipe's seed."""
        seed = self.recipe.seed if random_seed is None else random_seed
        keywords = {"random_seed": seed, "progressbar": False}
        return ppp.check(self.fit, model=self.model, **self.arguments, **keywords)

    def name_for(self, stem, response):
        """Responses on the same rows share their dimension and their columns."""
        return stem if response.units == "all" else f"{stem}_of_{response.name}"

    def _fit(self):
        groups = fit_of(self.model, **{name: [value] for name, value in self.draw.items()}).groups
        # A real fit shows where its gaps are, as those values move from draw to draw. One draw
        # cannot where values recur, so there the data are stored with their gaps too.
        for name, values in self.with_gaps.items():
            if not FAMILIES[self.recipe.response(name).family].continuous:
                groups["observed_data"][name] = labelled(self.model, name, values)
        return xr.DataTree.from_dict(groups)

    def _coords(self):
        sizes = self.recipe.layout.sizes
        coords = {name: [f"{name} {i}" for i in range(n)] for name, n in sizes.items() if n > 1}
        for response in self.recipe.responses:
            rows = self.rows[response.name]
            dated = self.recipe.time == "date coordinate"
            coords[self.name_for("row", response)] = (
                self._dates(rows) if dated else range(len(rows))
            )
        for predictor in self.recipe.predictors:
            if predictor.kind == "matrix":
                coords["column"] = [f"column {i}" for i in range(predictor.columns)]
        return coords

    def _dates(self, rows):
        return FIRST_DAY + pd.to_timedelta(self.simulation.codes["wave"][rows], unit="D")

    def _arguments(self):
        simulation, rows, units = self.simulation, self.rows["y"], self.units
        origin = ORIGIN * self.presentation.rescaled
        arguments = {}
        if self.recipe.time == "order=":
            arguments["order"] = units["time"] * (simulation.codes["wave"][rows] + origin)
        if self.recipe.time == "order= dates":
            arguments["order"] = self._dates(rows)
        if "space=" in self.recipe.arguments:
            places = simulation.places[simulation.codes["unit"][rows]]
            east, north = units["space"] * (places.T + origin)
            arguments["space"] = {"east": east, "north": north}
        if "by=" in self.recipe.arguments:
            arguments["by"] = {"unit": self._codes("unit", rows)}
        if "covariates=" in self.recipe.arguments:
            arguments["covariates"] = {"unrelated": units["unrelated"] * simulation.unrelated[rows]}
        return arguments

    def _codes(self, grouping, rows):
        return self.labels[grouping][self.simulation.codes[grouping][rows]]

    def _by_label(self, grouping, values):
        """A value for each group, in the order of the new codes."""
        return values[np.argsort(self.labels[grouping])]

    def _data(self, name, values, form, dims):
        if form == "array":
            return values
        return self.model[name] if name in self.model else pm.Data(name, values, dims=dims)

    def _parameter(self, name, factor=1.0, dims=None):
        law, centre, scale, shape = self.recipe.priors[name]
        value = self.simulation.values[name]
        self.draw[name] = factor * (self._by_label(dims, value) if dims in self.labels else value)
        self.factors[name] = factor
        size = {"dims": dims} if dims else {"shape": shape}
        return pymc_laws.prior(name, law, factor * centre, factor * scale, **size)

    def _level(self, level):
        name, dims = level.name, level.grouping
        if name in self.model:
            return self.model[name]
        scale = self._parameter(f"{name}_scale")
        self.draw[name] = self._by_label(dims, self.simulation.values[name])
        if level.centred and level.law == "walk":
            start = pm.Normal.dist(0, scale)
            return pm.GaussianRandomWalk(name, sigma=scale, init_dist=start, dims=dims)
        if level.centred:
            return pymc_laws.prior(name, level.law, sum(self._level_mean(level)), scale, dims=dims)
        self.draw[f"{name}_offset"] = self._by_label(dims, self.simulation.values[f"{name}_offset"])
        law = "normal" if level.law == "walk" else level.law
        steps = scale * pymc_laws.prior(f"{name}_offset", law, 0, 1, dims=dims)
        effects = (
            steps.cumsum() if level.law == "walk" else reduce(add, self._level_mean(level), steps)
        )
        return pm.Deterministic(name, effects, dims=dims)

    def _level_mean(self, level):
        """Its terms."""
        if level.parent:
            schools = self.labels["school"][self.simulation.school_of_unit]
            yield self._level(level.parent)[self._by_label("unit", schools)]
        if predictor := level.predictor:
            unit = self.units[predictor.name]
            values = unit * self._by_label("unit", self.simulation.columns[predictor.name])
            column = self._data(predictor.name, values, predictor.form, "unit")
            yield self._parameter(f"{level.name}_{predictor.name}", 1 / unit) * column

    def _response(self, response):
        name, family, unit = response.name, FAMILIES[response.family], self.units[response.name]
        if name in self.model:
            return self.model[name]
        terms = [self._parameter(f"{name}_intercept")]
        declared = self.presentation.declared
        terms += [self._slope_term(own, response) for own in declared(response.predictors)]
        terms += [self._level_term(own, response) for own in declared(response.levels)]
        if f"{name}_condition" in self.recipe.priors:
            effects = self._parameter(f"{name}_condition", dims="condition")
            terms.append(effects[self._codes("condition", self.rows[name])])
        auxiliary = None
        if family.auxiliary:
            auxiliary = self._parameter(
                f"{name}_auxiliary", unit if family.support == "real" else 1
            )
        if response.spread_predictor:
            column, factor = self._column(response.spread_predictor, response)
            auxiliary *= pm.math.exp(self._parameter(f"{name}_spread", 1 / factor) * column)
        eta = reduce(add, declared(terms))
        keywords = {"observed": self._observed(response), "dims": self.name_for("row", response)}
        return pymc_laws.likelihood(name, response.family, eta, auxiliary, unit, **keywords)

    def _observed(self, response):
        """With gaps, PyMC stores the imputed values and the whole variable in the posterior."""
        name, rows = response.name, self.rows[response.name]
        values, gaps = self.simulation.values[name][rows], self.simulation.gaps[name][rows]
        values = values if self.units[name] == 1 else self.units[name] * values
        if not gaps.any():
            return values
        self.draw |= {name: values, f"{name}_unobserved": values[gaps]}
        self.with_gaps[name] = np.where(gaps, np.nan, values)
        return self.with_gaps[name]

    def _slope_term(self, predictor, response):
        column, factor = self._column(predictor, response)
        name = f"{response.name}_{predictor.name}"
        if predictor.kind == "matrix":
            return pt.dot(column, self._parameter(name, 1 / factor, "column"))
        return self._parameter(name, 1 / factor) * column

    def _level_term(self, level, response):
        codes = self._codes(level.grouping, self.rows[response.name])
        name, dims = (self.name_for(stem, response) for stem in (f"{level.grouping}_index", "row"))
        form = "data" if level.centred else "array"  # so that both are met
        effects = self._level(level)[self._data(name, codes, form, dims)]
        if not level.slope_of:
            return effects
        column, factor = self._column(level.slope_of, response)
        return effects * column if factor == 1 else effects / factor * column

    def _column(self, predictor, response):
        """What a coefficient multiplies, and the factor that its units put on it."""
        rows, dim = self.rows[response.name], self.name_for("row", response)
        name = self.name_for(predictor.name, response)
        if predictor.kind not in ("feed", "exact lag") or predictor.form == "array":
            unit = self.units[predictor.name]
            dims = (dim, "column") if predictor.kind == "matrix" else dim
            values = unit * self.simulation.term(predictor, rows)
            return self._data(name, values, predictor.form, dims), unit
        # The model holds the source's own values, in their units, and transforms them.
        source, unit = self.recipe.response(predictor.source), self.units[predictor.source]
        if predictor.form == "variable":
            values = self._response(source)
        else:
            values = self._data(name, unit * self.simulation.column(predictor, rows), "data", dim)
        return FAMILIES[source.family].signal(values if unit == 1 else values / unit, pt), 1.0
