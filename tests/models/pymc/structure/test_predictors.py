import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from tests.models.fits import fit_of, likelihood_of

RNG = np.random.default_rng(0)
X, U, Y = RNG.normal(size=(8, 2)), RNG.normal(size=3), np.array([0, 1, 2, 0, 1, 1, 2, 0])
AGE, DOSE = X.T
GROUP = np.array([0, 0, 1, 1, 2, 2, 2, 1])


def design():
    return pm.Data("X", X, dims=("row", "term"))


def normal(mean):
    return lambda b: pm.Normal("y", mean(b), observed=Y)


BOTH, NUMBERED = {"X[age]": AGE, "X[dose]": DOSE}, {"predictor 1": AGE, "predictor 2": DOSE}
CASES = {
    "container": (normal(lambda b: b[0] + b[1] * pm.Data("age", AGE) ** 2), {"age": AGE}),
    "constants": (normal(lambda b: b[0] * AGE + b[1] * DOSE + b[0] * AGE), NUMBERED),
    "product": (normal(lambda b: design() @ b), BOTH),
    "dot": (normal(lambda b: pm.math.dot(design(), b)), BOTH),
    "transposed": (normal(lambda b: b @ design().T), BOTH),
    "summed": (normal(lambda b: (design() * b).sum(-1)), BOTH),
    "one column": (normal(lambda b: design()[:, 1] * b[0]), {"X[dose]": DOSE}),
    "unlabelled": (normal(lambda b: pm.Data("X", X) @ b), {"X[0]": AGE, "X[1]": DOSE}),
    "ones": (normal(lambda b: pt.dot(np.c_[np.ones(8), AGE], b)), {"predictor 1": AGE}),
    "by group": (
        normal(lambda b: (b[0] * pm.Data("u", U))[pm.Data("group", GROUP)]),
        {"u": U[GROUP]},
    ),
    "indices": (normal(lambda b: b[pm.Data("group", GROUP % 2)]), {}),
    "spread": (
        lambda b: pm.Normal("y", 0, pt.exp(b[0] * pm.Data("a", AGE)), observed=Y),
        {"a": AGE},
    ),
    "known errors": (lambda b: pm.Normal("y", b[0], np.exp(AGE), observed=Y), {}),
    "bounds": (
        lambda b: pm.TruncatedNormal("y", b[0] * AGE, 1, lower=b[1] + DOSE - 9, observed=Y),
        {"predictor 1": AGE},
    ),
    "the response": (normal(lambda b: b[0] * Y), {}),
    "ordered": (
        lambda b: pm.OrderedLogistic("y", design() @ b, [0.0, 1.0], observed=Y),
        BOTH,
    ),
    "categories": (
        lambda b: pm.Categorical("y", logit_p=design() @ (b[:, None] * U), observed=Y),
        BOTH,
    ),
    "inflated": (
        lambda b: pm.ZeroInflatedPoisson(
            "y", pt.sigmoid(b[0] * DOSE), pt.exp(b[1] * AGE), observed=Y
        ),
        NUMBERED,
    ),
    "angles": (lambda b: pm.VonMises("y", design() @ b, 1, observed=Y), BOTH),
}


@pytest.mark.parametrize("case", CASES)
def test_predictors_are_the_columns_that_feed_the_parameters(case):
    build, wanted = CASES[case]
    with pm.Model(coords={"row": range(8), "term": ["age", "dose"]}) as model:
        build(pm.Normal("b", shape=2))
    found = likelihood_of(model, fit_of(model, b=[[0.3, 0.7]])).predictors
    assert list(found) == list(wanted)
    for name, column in wanted.items():
        np.testing.assert_array_equal(found[name], column)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_predictors_follow_the_observed_part_of_imputed_data():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("age", AGE), observed=np.r_[np.nan, DOSE[1:]])
    found = likelihood_of(model, fit_of(model, b=[1.0], y_unobserved=[[0.0]])).predictors
    np.testing.assert_array_equal(found["age"], AGE[1:])


def test_predictors_broadcast_over_a_panel():
    with pm.Model() as model:
        mean = pm.Normal("b") * (pm.Data("age", AGE)[:, None] + pm.Data("u", U))
        pm.Normal("y", mean, observed=np.zeros((8, 3)))
    found = likelihood_of(model, fit_of(model, b=[1.0])).predictors
    assert {name: x.shape for name, x in found.items()} == {"age": (8, 1), "u": (1, 3)}
