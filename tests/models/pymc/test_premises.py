"""Priors that are improper, or made from the data."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms

from pymc_ppp.models.pymc.premises import data_caveats, model_caveats

Y = np.random.default_rng(0).gamma(3, size=20)
PAIRS, PATH = np.kron(np.eye(2, dtype=int), [[0, 1], [1, 0]]), np.eye(4, k=1) + np.eye(4, k=-1)


def custom(logp, *parameters, **options):
    return lambda: pm.CustomDist("a", *(make() for make in parameters), logp=logp, **options)


def positive(logp):
    return custom(logp, default_transform=transforms.log)


IMPROPER = {
    "flat": lambda: pm.Flat("a"),
    "half flat": lambda: pm.HalfFlat("a", shape=2),
    "endless uniform": lambda: pm.Uniform("a", -np.inf, np.inf),
    "half-endless uniform": lambda: pm.Uniform("a", 0, pm.Data("top", np.inf)),
    "no precision": lambda: pm.Normal("a", 0, tau=0.0),
    "walk": lambda: pm.GaussianRandomWalk("a", init_dist=pm.Flat.dist(), shape=4),
    "autoregression": lambda: pm.AR("a", [0.5], init_dist=pm.Flat.dist(), shape=4),
    "mixture": lambda: pm.Mixture("a", [0.5, 0.5], [pm.Normal.dist(), pm.Flat.dist()]),
    "wrapped": lambda: pm.CustomDist("a", dist=lambda size: 2 * pm.Flat.dist(size=size)),
    "truncated flat": lambda: pm.Truncated("a", pm.Flat.dist(), lower=0),
    "labelled": lambda: pmd.Flat("a"),
    "constant logp beside a dist": custom(
        pt.zeros_like, dist=lambda size: pm.Normal.dist(size=size)
    ),
    "zero logp": custom(pt.zeros_like, shape=3),
    "constant logp": custom(lambda a: pt.constant(0.0)),
    "constant logp with a parent": custom(lambda a, s: 0 * a - s, lambda: pm.HalfNormal("s")),
    "Jeffreys'": positive(lambda a: -pt.log(a)),
    "Jeffreys', untransformed": custom(lambda a: pt.switch(a > 0, -pt.log(a), -np.inf)),
    "inverse square": positive(lambda a: -2 * pt.log(a)),
    "differences alone": custom(lambda a: -(pt.diff(a) ** 2).sum(), shape=4),
    "islands": lambda: pm.ICAR("a", PAIRS),
}
PROPER = {
    "wide": lambda: pm.Normal("a", 0, 1e6),
    "uniform": lambda: pm.Uniform("a", 0, pm.HalfNormal("top")),
    "truncated normal": lambda: pm.TruncatedNormal("a", 0, 1, lower=0),
    "truncated": lambda: pm.Truncated("a", pm.StudentT.dist(np.inf), lower=0),
    "censored": lambda: pm.Censored("a", pm.Normal.dist(), None, 2),
    "walk": lambda: pm.GaussianRandomWalk("a", init_dist=pm.Normal.dist(), shape=4),
    "connected": lambda: pm.ICAR("a", PATH.astype(int)),
    "LKJ": lambda: pm.LKJCholeskyCov("a", n=2, eta=2, sd_dist=pm.HalfNormal.dist(shape=2)),
    "labelled": lambda: pmd.Normal("a", pmd.HalfNormal("s")),
    "by dist": lambda: pm.CustomDist(
        "a", dist=lambda size: pt.exp(pm.Cauchy.dist(0, 1, size=size))
    ),
    "zero sum": lambda: pm.ZeroSumNormal("a", shape=3),
    "irrational": lambda: pm.Normal("a", np.log(3), np.sqrt(2) / 3),
}
UNSEEN = {
    "Cauchy": custom(lambda a: -pt.log1p(a**2)),
    "vague gamma": positive(lambda a: -0.999 * pt.log(a) - a / 1000),
}


def caveats(prior, y=Y):
    with pm.Model() as model:
        data = pm.Data("data", y)
        prior(data)
        observed = pm.Normal("y", observed=data)
    found = model_caveats(model) + data_caveats(model, observed, y)
    assert all(caveat.premise == "prior" and "'a'" in caveat.text for caveat in found)
    return [caveat.status for caveat in found]


@pytest.mark.parametrize(
    ("prior", "wanted"),
    [
        pytest.param(prior, wanted, id=f"{name}: {wanted}")
        for priors, wanted in [(IMPROPER, ["unproven"]), (PROPER, []), (UNSEEN, ["assumed"])]
        for name, prior in priors.items()
    ],
)
def test_propriety(prior, wanted):
    assert caveats(lambda data: prior()) == wanted


@pytest.mark.parametrize(
    "prior",
    [
        lambda data: pm.Normal("a", data.mean(), 10),
        lambda data: pm.Normal("a", pt.as_tensor(Y).max(), 10),
        lambda data: pm.Normal("a", Y.mean(), 10),
        lambda data: pm.HalfNormal("a", 2.5 * Y.std(ddof=1)),
        lambda data: pm.Exponential("a", 1 / Y.std()),
        lambda data: pm.Normal("a", pm.Data("centre", np.log(Y).mean())),
        lambda data: pm.Uniform("a", 0, Y.min()),
        lambda data: pmd.Normal("a", Y.mean()),
    ],
)
def test_a_prior_made_from_the_data_is_assumed_harmless(prior):
    assert caveats(prior) == ["assumed"]


def test_the_datas_shape_and_standardised_data_are_no_dependence():
    assert caveats(lambda data: pm.Normal("a", shape=data.shape)) == []
    assert caveats(lambda data: pm.Normal("a", pt.zeros_like(data))) == []
    assert caveats(lambda data: pm.Normal("a", 0, 1), (Y - Y.mean()) / Y.std()) == []
