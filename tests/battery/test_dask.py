"""The checks give on a chunked fit, and on other processes, what they give in memory."""

import cloudpickle
import dask
import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_ppp as ppp
from tests.fits import SAMPLE, edited, tree

RNG, SIZE = np.random.default_rng(0), 60
X, GROUP, NOISE = RNG.normal(size=SIZE), np.arange(SIZE) % 10, RNG.normal(size=(SIZE, 2))
DESIGN = {"order": pd.date_range("2020", periods=SIZE), "space": RNG.random((SIZE, 2))}


def hierarchical(family):
    u = pm.Normal("u", 0, pm.HalfNormal("s"), shape=10)
    mean = u[GROUP] + pm.Normal("b") * pm.Data("x", X)
    if family == "counts":
        return pm.Poisson("y", np.exp(mean), observed=RNG.poisson(np.exp(X))), DESIGN
    return pm.Normal("y", mean, 1, observed=X**2 + NOISE[:, 0]), DESIGN


MODELS = {
    "levels": lambda: hierarchical("reals"),
    "counts": lambda: hierarchical("counts"),
    "vectors": lambda: (pm.MvNormal("y", 0, pm.HalfNormal("s") * np.eye(2), observed=NOISE), {}),
    "series": lambda: (pm.AR("y", [pm.Normal("b")], init_dist=pm.Normal.dist(), observed=X), {}),
}


def as_if_sent(graph, keys, **options):
    """Runs a graph that has been pickled, as a cluster would."""
    return dask.get(cloudpickle.loads(cloudpickle.dumps(dict(graph.__dask_graph__()))), keys)


@pytest.mark.parametrize("name", MODELS)
def test_a_chunked_fit_gives_the_same_report(name):
    with pm.Model() as model:
        rv, design = MODELS[name]()
    y, rng = model.rvs_to_values[rv].eval(mode="FAST_COMPILE"), np.random.default_rng(1)
    posterior = {
        "u": ((*SAMPLE, "u_dim_0"), rng.normal(0, 0.3, (2, 20, 10))),
        "s": (SAMPLE, rng.uniform(0.8, 1.2, (2, 20))),
        "b": (SAMPLE, rng.normal(0.5, 0.1, (2, 20))),
    }
    fit = tree(
        posterior={rv.name: posterior[rv.name] for rv in model.free_RVs},
        observed_data={"y": (("y_dim_0", "y_dim_1")[: y.ndim], y)},
    )
    chunked = edited(fit, posterior=lambda draws: draws.chunk({"chain": 1}))
    expected = ppp.check(fit, model=model, random_seed=0, **design)
    with dask.config.set(scheduler=as_if_sent):
        report = ppp.check(chunked, model=model, random_seed=0, **design)
    pd.testing.assert_frame_equal(report.summary(), expected.summary())
