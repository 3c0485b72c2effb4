import numpy as np
import pymc as pm
import pytensor.sparse as ps
import pytensor.tensor as pt
import pytest
from scipy import interpolate, sparse

from tests.models.fits import fit_of, likelihood_of

RNG = np.random.default_rng(0)
COUNTIES, STATES = np.array(list("abcdef")), np.array(["north", "south"])
COUNTY, STATE = RNG.permutation(np.arange(60) % 6), np.array([0, 0, 1, 1, 1, 0])
X, Y, URANIUM = RNG.normal(size=60), RNG.normal(size=60), RNG.normal(size=6)
ONE_HOT = np.eye(6)[COUNTY]
COORDS = {"county": COUNTIES, "state": STATES, "term": ["one", "x"]}


def read(mean, y=Y, **observed):
    with pm.Model(coords=COORDS) as model:
        pm.Normal("y", mean(), observed=y, **observed)
    shapes = {rv.name: rv.shape.eval(mode="FAST_COMPILE") for rv in model.free_RVs}
    draws = {name: RNG.uniform(1, 2, (1, *shape)) for name, shape in shapes.items()}
    likelihood = likelihood_of(model, fit_of(model, **draws))
    assert not likelihood.unread
    return likelihood


def effect(mean=0, dims="county"):
    return pm.Normal("u", mean, dims=dims)


def nested():
    return effect(pm.Normal("v", dims="state")[STATE])[COUNTY]


def correlated():
    u = (pm.Normal("L", shape=(2, 2)) @ effect(dims=("term", "county"))).T
    return u[COUNTY, 0] + u[COUNTY, 1] * pm.Data("x", X)


def regression():
    return effect(pm.Normal("b") * pm.Data("uranium", URANIUM))


BY_COUNTY = {"county": COUNTIES[COUNTY]}
CASES = {
    "index": (lambda: effect()[COUNTY], BY_COUNTY, {}),
    "container": (lambda: (2 * effect())[pm.Data("index", COUNTY)], BY_COUNTY, {}),
    "no dims": (lambda: pm.Normal("u", shape=7)[pm.Data("site", COUNTY)], {"site": COUNTY}, {}),
    "no names": (lambda: pm.Normal("u", shape=7)[COUNTY], {"u": COUNTY}, {}),
    "offsets": (
        lambda: pm.Deterministic("u", pm.HalfNormal("tau") * pm.Normal("z", shape=7))[COUNTY],
        {"u": COUNTY},
        {},
    ),
    "two indices": (
        lambda: (u := effect())[pm.Data("home", COUNTY)] - u[pm.Data("away", COUNTY[::-1])],
        {"home": COUNTIES[COUNTY], "away": COUNTIES[COUNTY[::-1]]},
        {},
    ),
    "reference": (lambda: pt.join(0, [0], pm.Normal("u", shape=5))[COUNTY], BY_COUNTY, {}),
    "one-hot": (lambda: ONE_HOT @ effect(), BY_COUNTY, {}),
    "transposed": (lambda: effect() @ ONE_HOT.T, BY_COUNTY, {}),
    "own slopes": (lambda: pm.Data("x", ONE_HOT * X[:, None]) @ effect(), BY_COUNTY, {"x": X}),
    "sparse": (
        lambda: ps.structured_dot(sparse.csr_matrix(ONE_HOT), effect()[:, None])[:, 0],
        BY_COUNTY,
        {},
    ),
    "dummies": (
        lambda: pm.Data("X", np.c_[np.ones(60), ONE_HOT[:, 1:3], X]) @ pm.Normal("b", shape=4),
        {"X[1 to 2]": np.array(["(reference)", 1, 2], object)[np.where(COUNTY < 3, COUNTY, 0)]},
        {"X[3]": X},
    ),
    "nested": (nested, BY_COUNTY | {"state": STATES[STATE][COUNTY]}, {}),
    "correlated": (correlated, BY_COUNTY, {"x": X}),
    "rows of a matrix": (
        lambda: (effect(dims=("county", "term"))[COUNTY] * np.c_[np.ones(60), X]).sum(1),
        BY_COUNTY,
        {"predictor 1": X},
    ),
    "level's mean": (lambda: regression()[COUNTY], BY_COUNTY, {"uranium": URANIUM[COUNTY]}),
    "one-hot mean": (lambda: ONE_HOT @ regression(), BY_COUNTY, {"uranium": URANIUM[COUNTY]}),
    "each row": (lambda: pm.Normal("u", pm.Normal("b") * pm.Data("x", X)), {}, {"x": X}),
}


@pytest.mark.parametrize("case", CASES)
def test_groupings_have_the_users_names_and_are_no_predictors(case):
    mean, groupings, predictors = CASES[case]
    likelihood = read(mean)
    found = {name: labels[codes] for name, (codes, labels) in likelihood.groupings.items()}
    np.testing.assert_equal(found, groupings)
    np.testing.assert_equal(dict(likelihood.predictors), predictors)


def test_the_dimensions_of_a_table_are_groupings_if_they_have_parameters():
    table = {"y": np.zeros((6, 2)), "dims": ("county", "state")}
    both = read(lambda: effect()[:, None] - pm.Normal("v", dims="state"), **table).groupings
    np.testing.assert_equal(tuple(both["county"]), (np.arange(6)[:, None], COUNTIES))
    np.testing.assert_equal(tuple(both["state"]), (np.arange(2)[None], STATES))
    assert list(read(lambda: effect()[:, None], **table).groupings) == ["county"]


@pytest.mark.parametrize("linearized", [True, False])
def test_the_predictor_of_an_hsgp_is_its_input(linearized):
    def mean():
        covariance = pm.gp.cov.ExpQuad(1, pm.HalfNormal("scale"))
        gp, inputs = pm.gp.HSGP(m=[7], c=1.5, cov_func=covariance), pm.Data("X", X[:, None])
        if not linearized:
            return gp.prior("f", inputs)
        basis, scales = gp.prior_linearized(inputs)
        return basis @ (pm.Normal("b", shape=7) * scales)

    np.testing.assert_equal(dict(read(mean).predictors), {"X": X})


def test_a_spline_basis_is_one_predictor_in_the_order_of_its_input():
    knots = np.r_[[-4] * 3, np.linspace(-4, 4, 5), [4] * 3]
    basis = interpolate.BSpline.design_matrix(X, knots, 3).toarray()
    likelihood = read(lambda: pm.Data("B", basis) @ pm.Normal("b", shape=7))
    assert list(likelihood.predictors) == ["B"] and not likelihood.groupings
    np.testing.assert_array_equal(np.argsort(likelihood.predictors["B"]), np.argsort(X))
