"""A model is told from another by the log density that the sampler recorded."""

import numpy as np
import pymc as pm
import pytensor
import pytest
import scipy.stats as st
import xarray as xr
from arviz_base import convert_to_datatree
from pymc.step_methods.arraystep import BlockedStep

import pymc_ppp as ppp
from tests.fits import SAMPLE, edited, tree

RNG = np.random.default_rng(0)
X = RNG.normal(size=40)
Y = RNG.normal(X)
OTHER = "The model is not the fit's"


def regression(x=X, scale=2, as_data=False):
    with pm.Model() as model:
        x = pm.Data("x", x) if as_data else x
        pm.Normal("y", pm.Normal("b") * x, pm.HalfNormal("sigma", scale), observed=Y)
    return model


def recorded(library="pymc", sign=1):
    """With the log density of the slope and of log sigma, by SciPy."""
    b, sigma = RNG.normal(1, 0.15, (2, 100)), RNG.lognormal(0, 0.1, (2, 100))
    lp = st.norm(b[..., None] * X, sigma[..., None]).logpdf(Y).sum(axis=-1)
    lp += st.norm.logpdf(b) + st.halfnorm(scale=2).logpdf(sigma) + np.log(sigma)
    fit = tree(
        posterior={"b": (SAMPLE, b), "sigma": (SAMPLE, sigma)},
        sample_stats={"lp": (SAMPLE, sign * lp)},
        observed_data={"y": ("y_dim_0", Y)},
    )
    return edited(fit, posterior=lambda draws: draws.assign_attrs(inference_library=library))


def derived(fit):
    return edited(convert_to_datatree(fit), posterior=lambda it: it.assign(twice=2 * it["b"]))


def doubts(fit, model):
    """The guarantee's clauses about the model."""
    clauses = ppp.pvalue(fit, "max", model=model).guarantee.split("; ")
    return [clause for clause in clauses if "may be another's" in clause]


@pytest.mark.parametrize("fit", [recorded(), recorded("numpyro", sign=-1)])
def test_other_constants_or_priors_are_refused(fit):
    assert not doubts(fit, regression()) and not doubts(derived(fit), regression())
    for model in (regression(X[::-1]), regression(1.2 * X), regression(scale=0.5)):
        with pytest.raises(ValueError, match=OTHER):
            doubts(fit, model)


def test_data_that_were_set_after_sampling_are_refused_unless_the_fit_holds_the_old():
    fit, model = recorded(), regression(as_data=True)
    pm.set_data({"x": X + 1}, model=model)
    with pytest.raises(ValueError, match=OTHER):
        doubts(fit, model)
    held = edited(fit, constant_data=lambda _: xr.Dataset({"x": ("x_dim_0", X)}))
    assert not doubts(held, model)


def renumbered(group):
    return group.isel(draw=slice(7, None, 3)).assign_coords(draw=np.arange(31))


@pytest.mark.parametrize(
    "edits",
    [
        {"posterior": renumbered},
        {"posterior": renumbered, "sample_stats": renumbered},
        {"posterior": lambda draws: draws.sel(draw=slice(50, None), chain=[1])},
        {"posterior": lambda draws: draws.astype(np.float32)},
        {"posterior": lambda draws: draws.assign(b=draws["b"] + 5 * draws["chain"])},
    ],
)
def test_a_fit_that_was_cut_or_stored_otherwise_is_still_the_models(edits):
    fit = edited(recorded(), **edits)
    assert not doubts(fit, regression())
    with pytest.raises(ValueError, match=OTHER):
        doubts(fit, regression(X[::-1]))


class Silent(BlockedStep):
    """A step that keeps no statistics, like most hand-written Gibbs steps."""

    def __init__(self, variables):
        self.vars = [pm.modelcontext(None).rvs_to_values[rv] for rv in variables]
        self.rng = np.random.default_rng(0)

    def step(self, point):
        return {**point, "sigma_log__": np.array(self.rng.normal(0, 0.1))}, []


@pytest.mark.parametrize(
    ("first", "second", "is_confirmed"),
    [
        (pm.NUTS, pm.Slice, False),
        (pm.Slice, pm.NUTS, True),
        (pm.NUTS, pm.NUTS, True),
        (pm.NUTS, Silent, True),
    ],
)
def test_several_step_methods_and_a_derived_variable_get_a_report(first, second, is_confirmed):
    with regression() as model, pytensor.config.change_flags(mode="FAST_COMPILE"):
        fit = pm.sample(
            12,
            tune=20,
            chains=1,
            step=[first([model["b"]]), second([model["sigma"]])],
            random_seed=0,
            progressbar=False,
            compute_convergence_checks=False,
        )
    assert not doubts(fit, model)
    assert bool(doubts(derived(fit), model)) != is_confirmed
    assert ppp.check(derived(fit), model=model).lines
