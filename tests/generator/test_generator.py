"""The generator itself: its models are exactly right, and its recipes are what they say."""

from dataclasses import replace

import numpy as np
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats

from tests.generator.composition import recipe_of
from tests.generator.families import FAMILIES
from tests.generator.laws import PRIOR_LAWS
from tests.generator.presentation import Presentation
from tests.generator.recipe import LAGS
from tests.generator.simulation import Simulation
from tests.generator.trial import covering_seeds, first_recipe
from tests.generator.writing import Written

EVERY_CHANGE = Presentation("shuffled", reversed=True, relabelled=True, rescaled=True)
COMPLICATIONS = ("responses: several", "gaps: missing visits", "gaps: imputed")


def log_densities_in_pymc(written):
    """Of each random variable's values, at the draw."""
    model = remove_value_transforms(written.model)
    function = model.compile_logp(model.basic_RVs, sum=False, mode="FAST_COMPILE")
    densities = function({rv.name: np.asarray(written.draw[rv.name]) for rv in model.free_RVs})
    return dict(zip((rv.name for rv in model.basic_RVs), densities, strict=True))


def log_densities_as_simulated(written):
    """The same, as SciPy gave them while each value was drawn, moved to the written units."""
    simulation, found = written.simulation, dict(written.simulation.log_densities)
    for name, factor in written.factors.items():
        found[name] = found[name] - np.log(factor)
    for response in written.recipe.responses:
        name, rows = response.name, written.rows[response.name]
        has_density = simulation.values[name][rows] != FAMILIES[response.family].atom
        densities = found.pop(name)[rows] - has_density * np.log(written.units[name])
        if (gaps := simulation.gaps[name][rows]).any():
            found |= {f"{name}_observed": densities[~gaps], f"{name}_unobserved": densities[gaps]}
        else:
            found[name] = densities
    return found


@pytest.mark.parametrize("seed", covering_seeds())
def test_the_written_model_is_the_law_that_was_simulated(seed):
    written = Written(Simulation(recipe_of(seed)), EVERY_CHANGE if seed % 2 else Presentation())
    found, wanted = log_densities_in_pymc(written), log_densities_as_simulated(written)
    assert set(found) == set(wanted)
    for name, densities in found.items():
        if name in written.rows or name.endswith("observed"):
            np.testing.assert_allclose(densities, wanted[name], atol=1e-6, err_msg=name)
        else:  # groups may be relabelled, and a walk has one density for all its steps
            assert densities.sum() == pytest.approx(wanted[name].sum(), abs=1e-5), name


@pytest.mark.parametrize("name", ["censored", "hurdle", "zero-inflated", "ordinal"])
def test_a_law_that_scipy_lacks_draws_from_its_own_density(name):
    """For a density f and any other g, the mean of g / f over draws from f is 1."""
    family, rng = FAMILIES[name], np.random.default_rng(0)
    prior, size = family.auxiliary, 100_000
    auxiliary = prior.in_scipy().draw(rng, prior.shape)
    other_auxiliary = 0.9 * auxiliary
    law, other = family.law(np.full(size, 0.3), auxiliary), family.law(0.0, other_auxiliary)
    values = law.draw(rng, size)
    ratios = np.exp(other.log_density(values) - law.log_density(values))
    assert stats.ttest_1samp(ratios, 1).pvalue > 1e-3


@pytest.mark.parametrize("kind", LAGS)
def test_a_lag_holds_the_past_and_nothing_of_the_present(kind):
    wanted = ("layout: panel", "family: normal", "feedback: lag", "rows: thousands")
    recipe = first_recipe(*wanted, without=(*COMPLICATIONS, "feedback: dropout"))
    (y,), (lag,) = recipe.responses, recipe.lags
    lag, others = replace(lag, kind=kind), [own for own in y.predictors if own != lag]
    simulation = Simulation(replace(recipe, responses=(replace(y, predictors=(*others, lag)),)))
    by_unit = (recipe.layout.units, recipe.layout.waves)
    column = simulation.columns["lag"].reshape(by_unit)
    rows = np.arange(recipe.layout.rows)
    mean = simulation.linear_predictor(simulation.recipe.response("y"), rows)
    errors = (simulation.values["y"] - mean).reshape(by_unit)
    assert stats.pearsonr(errors[:, 1:].ravel(), column[:, 1:].ravel()).pvalue > 1e-3
    assert stats.pearsonr(errors[:, :-1].ravel(), np.diff(column).ravel()).pvalue < 1e-6


def test_units_leave_after_high_values_and_never_return():
    wanted = ("layout: panel", "family: normal", "feedback: dropout", "layout: thousands of units")
    recipe = first_recipe(*wanted, without=COMPLICATIONS)
    simulation, by_unit = Simulation(recipe), (recipe.layout.units, recipe.layout.waves)
    present, y = simulation.present.reshape(by_unit), simulation.values["y"].reshape(by_unit)
    assert (present[:, 1:] <= present[:, :-1]).all()
    left, stayed = y[~present[:, 1], 0], y[present[:, 1], 0]
    assert stats.ttest_ind(left, stayed, alternative="greater").pvalue < 1e-6


def test_a_seed_gives_the_same_model_every_time():
    assert recipe_of(1) == recipe_of(1) != recipe_of(2)
    first, second = (Written(Simulation(recipe_of(1)), EVERY_CHANGE) for _ in range(2))
    assert first.fit.identical(second.fit)


def test_every_family_lag_and_prior_is_met():
    recipes = [recipe_of(seed) for seed in covering_seeds()]
    assert {own.family for recipe in recipes for own in recipe.responses} == set(FAMILIES)
    assert {lag.kind for recipe in recipes for lag in recipe.lags} == set(LAGS)
    laws = {own.law for recipe in recipes for own in (*recipe.priors.values(), *recipe.levels)}
    assert laws == {*PRIOR_LAWS, "walk"}
