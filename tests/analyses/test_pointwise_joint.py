"""Each cell's exact tail under a joint law."""

import numpy as np
import pymc as pm
import pytest
from arviz_base import from_dict
from scipy import stats

import pymc_ppp as ppp

COV = np.array([[1, 0.8], [0.8, 1]])
SCALES = np.array([0.8, 1.0, 1.5])
WEIGHTS = np.array([0.2, 0.3, 0.5])


def fit_to(y):
    return from_dict({"posterior": {"s": np.tile(SCALES, (2, 4))}, "observed_data": {"y": y}})


def greater(y, model, **options):
    result = ppp.pointwise(fit_to(y), model=model, alternative="greater", **options)
    assert result.variables["y"]["estimator"] == "tail"
    return result.variables["y"]["p"].values


def vectors(y):
    with pm.Model() as model:
        pm.MvNormal("y", 0, pm.HalfNormal("s") ** 2 * COV, observed=y)
    return model


def test_a_cell_is_judged_given_the_others_by_pymc_and_by_scipy():
    y = np.array([[1.5, -1.5], [2, 2], [0.3, 1]])
    expected = stats.norm.sf(y, 0.8 * y[:, ::-1], 0.6 * SCALES[:, None, None]).mean(axis=0)
    for model in (vectors(y), lambda s: stats.multivariate_normal([0, 0], s**2 * COV)):
        np.testing.assert_allclose(greater(y, model), expected)
    np.testing.assert_allclose(greater(y, vectors(y), coords={"y_dim_1": [0]}), expected[:, :1])
    gapped = np.where(y == 1, np.nan, y)
    expected[2] = stats.norm.sf(0.3, 0, SCALES).mean(), np.nan
    np.testing.assert_allclose(greater(gapped, vectors(y)), expected)


def test_nothing_takes_the_cells_for_independent():
    y = np.array([[1.5, -1.5], [2, 2], [0.3, 1]])
    assert ppp.pointwise(fit_to(y), model=vectors(y)).dependence == "arbitrary"
    table = ppp.pvalue(fit_to(y), ["max", "min", "zeros"], model=vectors(y)).summary()
    assert set(table["estimator"]) == {"indicator"}


COUNTS, SHARES = np.array([[1, 5, 2], [0, 0, 8]]), np.array([[0.1, 0.6, 0.3], [0.5, 0.2, 0.3]])


def mid(law, y):
    return law.sf(y) + law.pmf(y) / 2


@pytest.mark.parametrize(
    ("y", "model", "tail"),
    [
        (
            COUNTS,
            lambda s: stats.multinomial(8, WEIGHTS),
            lambda s: mid(stats.binom(8, WEIGHTS), COUNTS),
        ),
        (
            COUNTS,
            lambda s: stats.dirichlet_multinomial(s * WEIGHTS, 8),
            lambda s: mid(stats.betabinom(8, s * WEIGHTS, s - s * WEIGHTS), COUNTS),
        ),
        (
            SHARES,
            lambda s: stats.dirichlet(s * WEIGHTS),
            lambda s: stats.beta(s * WEIGHTS, s - s * WEIGHTS).sf(SHARES),
        ),
        (
            SHARES[:, :2],
            lambda s: stats.multivariate_t([0, 0], s * np.eye(2), 3),
            lambda s: stats.t(4, 0, np.sqrt((3 * s + SHARES[:, 1::-1] ** 2) / 4)).sf(SHARES[:, :2]),
        ),
        (
            SHARES,
            lambda s: stats.matrix_normal(np.zeros((2, 3)), COV, s * np.eye(3)),
            lambda s: stats.norm(0.8 * SHARES[::-1], 0.6 * np.sqrt(s)).sf(SHARES),
        ),
    ],
)
def test_scipys_joint_laws(y, model, tail):
    np.testing.assert_allclose(greater(y, model), np.mean([tail(s) for s in SCALES], axis=0))


def test_angles_are_ranked_by_their_distance_from_the_mean():
    y = np.array([2.4, -3.0, 0.0])
    turns = np.array([0.1, 2 * np.pi - 5.5, 2.5])
    expected = np.mean([2 * stats.vonmises(s).sf(turns) for s in SCALES], axis=0)
    with pm.Model() as model:
        pm.VonMises("y", 2.5, pm.HalfNormal("s"), observed=y)
    for given in (model, lambda s: stats.vonmises(s, loc=2.5)):
        np.testing.assert_allclose(
            ppp.pointwise(fit_to(y), model=given).variables["y"]["p"], expected
        )
