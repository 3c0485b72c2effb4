import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_ppp as ppp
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
    "broadcast, then indexed": (
        normal(lambda b: (pm.Data("u", U)[:, None] * b)[GROUP, GROUP % 2]),
        {"u": U[GROUP]},
    ),
    "transposed, then indexed": (
        normal(lambda b: pm.Data("T", X.T).T[GROUP] @ b),
        {"T[0]": AGE[GROUP], "T[1]": DOSE[GROUP]},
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
    likelihood = likelihood_of(model, fit_of(model, b=[[0.3, 0.7]]))
    found = likelihood.predictors
    assert bool(likelihood.unread) == (case == "the response")
    assert list(found) == list(wanted)
    for name, column in wanted.items():
        np.testing.assert_array_equal(found[name], column)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_predictors_follow_the_observed_part_of_imputed_data():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b") * pm.Data("age", AGE), observed=np.r_[np.nan, DOSE[1:]])
    found = likelihood_of(model, fit_of(model, b=[1.0], y_unobserved=[[0.0]])).predictors
    np.testing.assert_array_equal(found["age"], AGE[1:])


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_predictors_follow_the_observed_part_of_ordered_categories():
    with pm.Model() as model:
        y = np.ma.array(Y, mask=np.arange(8) == 0)
        eta = pm.Normal("b") * pm.Data("age", AGE)
        pm.OrderedLogistic("y", eta, [0.0, 1.0], observed=y, compute_p=False)
    found = likelihood_of(model, fit_of(model, b=[1.0], y_unobserved=[[0]])).predictors
    np.testing.assert_equal(dict(found), {"age": AGE[1:]})


def test_predictors_broadcast_over_a_panel():
    with pm.Model() as model:
        mean = pm.Normal("b") * (pm.Data("age", AGE)[:, None] + pm.Data("u", U))
        pm.Normal("y", mean, observed=np.zeros((8, 3)))
    found = likelihood_of(model, fit_of(model, b=[1.0])).predictors
    assert {name: x.shape for name, x in found.items()} == {"age": (8, 1), "u": (1, 3)}


def likelihood_with(mean, y=Y, lacking=()):
    with pm.Model(coords={"row": range(len(y)), "term": ["age", "dose"]}) as model:
        pm.Normal("y", mean(), observed=y)
    shapes = model.eval_rv_shapes()
    draws = {rv.name: np.ones((1, *shapes[rv.name]), rv.dtype) for rv in model.free_RVs}
    draws |= {"stored": np.zeros((1, len(y)))} if lacking else {}
    kept = {name: values for name, values in draws.items() if name not in lacking}
    return likelihood_of(model, fit_of(model, **kept))


@pytest.mark.parametrize(("rows", "columns"), [(300, 201), (1200, 1000), (20, 50)])
def test_every_column_of_a_wide_matrix_is_a_predictor(rows, columns):
    matrix = RNG.normal(size=(rows, columns))
    likelihood = likelihood_with(
        lambda: pm.Data("X", matrix) @ pm.Normal("b", shape=columns), np.zeros(rows)
    )
    assert list(likelihood.predictors) == [f"X[{column}]" for column in range(columns)]
    np.testing.assert_array_equal(list(likelihood.predictors.values()), matrix.T)


def test_a_curve_in_the_last_of_many_columns_is_found():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(1000, 201))
    y = rng.normal(matrix[:, -1] ** 2 - 1)
    with pm.Model() as model:
        pm.Normal("y", pm.Data("X", matrix) @ pm.Normal("b", shape=201), 3**0.5, observed=y)
    fit = fit_of(model, b=np.zeros((10, 201)))
    assert "X[200]" in ppp.check(fit.groups, model=model, random_seed=0).findings[0]


GAPS = np.arange(8) % 3 == 0
GAPPED = np.where(GAPS, np.nan, AGE)


def imputed(name="age", values=GAPPED, **dims):
    return pm.Normal(name, pm.Normal("centre"), observed=values, **dims)


def written_in(data):
    return pt.set_subtensor(data[np.flatnonzero(GAPS)], pm.Normal("gaps", shape=3))


IMPUTED = {
    "by PyMC": (imputed, {"age": GAPPED}),
    "transformed": (lambda: pt.exp(imputed()) + DOSE, {"age": GAPPED, "predictor 1": DOSE}),
    "by group": (lambda: imputed(values=GAPPED[:3])[GROUP], {"age": GAPPED[GROUP]}),
    "counts": (
        lambda: pm.Poisson("n", 1, observed=np.ma.array(GROUP, mask=GAPS)),
        {"n": np.where(GAPS, np.nan, GROUP)},
    ),
    "a matrix": (
        lambda: imputed("X", np.c_[GAPPED, DOSE], dims=("row", "term")) @ U[:2],
        {"X[age]": GAPPED, "X[dose]": DOSE},
    ),
    "a joint matrix": (
        lambda: (
            pm.MvNormal("X", pm.Normal("m", shape=2), np.eye(2), observed=np.c_[GAPPED, DOSE])
            @ U[:2]
        ),
        {"X[0]": GAPPED, "X[1]": DOSE},
    ),
    "stacked": (
        lambda: pt.stack([imputed(), pm.Data("dose", DOSE)], axis=1) @ U[:2],
        {"age": GAPPED, "dose": DOSE},
    ),
    "written in": (lambda: written_in(pm.Data("age", np.where(GAPS, -999, AGE))), {"age": GAPPED}),
    "written over NaN": (lambda: written_in(pt.as_tensor(GAPPED)), {"predictor 1": GAPPED}),
    "switched": (
        lambda: pt.where(GAPS, pm.Normal("gaps", shape=8), pm.Data("age", np.nan_to_num(GAPPED))),
        {"age": GAPPED},
    ),
    "joined": (
        lambda: pt.concatenate([pm.Data("age", AGE[:5]), pm.Normal("gaps", shape=3)]),
        {"age": np.r_[AGE[:5], [np.nan] * 3]},
    ),
}


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("case", IMPUTED)
def test_a_predictor_with_imputed_gaps_has_nan_there(case):
    column, wanted = IMPUTED[case]
    likelihood = likelihood_with(lambda: pm.Normal("b") * column())
    np.testing.assert_equal(dict(likelihood.predictors), wanted)
    assert not likelihood.unread


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_curve_in_a_predictor_with_imputed_gaps_is_found():
    rng = np.random.default_rng(0)
    x, gaps = rng.normal(size=300), np.arange(300) % 5 == 0
    with pm.Model() as model:
        mean = pm.Normal("b") * pm.Normal("x", observed=np.where(gaps, np.nan, x))
        pm.Normal("y", mean, 3**0.5, observed=rng.normal(x**2 - 1))
    fit = fit_of(model, b=np.zeros(10), x_unobserved=np.tile(x[gaps], (10, 1)))
    report = ppp.check(fit.groups, model=model, random_seed=0)
    assert "curvature[x]" in [cause.statistic for cause in report.causes]


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
@pytest.mark.parametrize("pull", [np.positive, np.abs])
def test_gaps_that_depend_on_the_response_are_no_misfit(pull):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1000)
    y = rng.normal(x)
    gaps = rng.logistic(size=1000) < 2 * pull(y) - 2
    with pm.Model() as model:
        mean = pm.Normal("b") * pm.Normal("x", observed=np.where(gaps, np.nan, x))
        pm.Normal("y", mean, observed=y)
    fit = fit_of(model, b=np.ones(10), x_unobserved=np.tile(x[gaps], (10, 1)))
    report = ppp.check(fit.groups, model=model, random_seed=0)
    assert not report.findings and "x, as its gaps depend on" in " ".join(str(report).split())


def b(*shape):
    return pm.Normal("b", shape=shape)


def pick():
    return pm.Categorical("pick", [0.5, 0.5], shape=8)


UNMATCHED = "its values cannot be matched with the rows"
UNREAD = {
    "a learned index": (lambda: (b() * pm.Data("u", U))[pick()], {"u": UNMATCHED}),
    "reshaped": (lambda: (b() * pm.Data("T", X[:4])).ravel(), {"T": UNMATCHED}),
    "no name": (lambda: (b() * X).ravel()[:8], {"an array of 8 × 2 values": UNMATCHED}),
    "written into a part": (
        lambda: pt.inc_subtensor((b() * AGE)[:3], pm.Normal("c") * pm.Data("u", U)),
        {"u": UNMATCHED},
    ),
    "groups of a part": (
        lambda: pt.set_subtensor(pt.zeros(8)[:6], b(3)[pm.Data("group", GROUP[:6])]),
        {"group": UNMATCHED},
    ),
    "square": (
        lambda: pm.Data("L", np.tril(np.outer(AGE, AGE))) @ b(8),
        {"L": "it is a square matrix, as a covariance is"},
    ),
    "a covariance with no name": (lambda: np.tril(np.outer(AGE, AGE)) @ b(8), {}),
    "in a prior": (
        lambda: b() * pm.Normal("true", pm.Data("measured", AGE), 0.1),
        {"measured": "it enters only by the prior of true"},
    ),
    "known": (lambda: pm.Data("m", AGE), {"m": "it is a known parameter of the likelihood"}),
    "response": (lambda: b() * pm.Data("copy", Y), {"copy": "it holds the response itself"}),
}


@pytest.mark.parametrize("case", UNREAD)
def test_data_that_give_no_predictor_are_named(case):
    mean, wanted = UNREAD[case]
    assert likelihood_with(mean).unread == wanted


def test_data_behind_a_stored_deterministic_are_named():
    likelihood = likelihood_with(
        lambda: pm.Deterministic("stored", b() * pm.Data("age", AGE)), lacking=["b"]
    )
    assert likelihood.unread == {
        "age": "the fit holds stored without the draws that it is made from"
    }
