"""What each method leaves in a fit, as seen by running it."""

import numpy as np
import pymc as pm
import pytest
import xarray as xr

import pymc_ppp as ppp
from tests.fits import SAMPLE, SAMPLED, edited, normal_fit

Y = np.random.default_rng(0).normal(size=30)
FIT = normal_fit(Y, draws=100)
with pm.Model() as MODEL:
    pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=pm.Data("data", Y))


def by(library, **others):
    return {"inference_library": library, **others}


def left_by(attrs, statistics="", group=None):
    zeros = {name: (SAMPLE, np.zeros((4, 100))) for name in statistics.split()}
    return edited(
        FIT,
        posterior=lambda draws: draws.drop_attrs().assign_attrs(attrs),
        sample_stats=lambda _: xr.Dataset(zeros),
        **({group: lambda _: xr.Dataset({"success": True})} if group else {}),
    )


EXACT = {
    "PyMC's Gibbs steps": (SAMPLED,),
    "PyMC's SMC": (by("pymc"), "beta accept_rate log_marginal_likelihood"),
    "nutpie.sample": ({}, "depth diverging energy n_steps"),
    "nutpie, without statistics": (by("nutpie", sampling_time=1),),
    "BlackJAX": (by("blackjax", sampling_time=1), "diverging energy tree_depth"),
    "NumPyro's MCMC": (by("numpyro"), "diverging"),
    "Stan's NUTS": (by("cmdstanpy"), "acceptance_rate diverging energy tree_depth"),
    "emcee": (by("emcee"),),
}
OTHERS = {
    "ADVI": (by("pymc"),),
    "pathfinder, on PyMC 5": ({}, "pareto_k logP_mean"),
    "pathfinder, on PyMC 6": ({}, "", "pathfinder"),
    "Laplace and DADVI": (by("pymc"), "", "optimizer_result"),
    "MAP": ({}, "", "optimizer_result"),
    "nutpie's MCLMC": (by("nutpie", sampling_time=1), "diverging energy num_steps"),
    "NumPyro's SVI": (by("numpyro"),),
    "Stan's fixed_param": (by("cmdstanpy"), "acceptance_rate"),
    "one to come": (by("future", sampling_time=1), "acceptance_rate diverging"),
}


@pytest.mark.parametrize("method", EXACT)
def test_an_exact_sampler_is_proven(method):
    assert ppp.pvalue(left_by(*EXACT[method]), "max", model=MODEL).guarantee == "proven"


@pytest.mark.parametrize("method", OTHERS)
def test_any_other_method_is_unproven(method):
    for model in (MODEL, None):
        found = ppp.pvalue(left_by(*OTHERS[method]), "max", model=model).guarantee
        assert found.startswith("unproven: the fit has no record of an exact sampler")


def test_plain_arrays_are_taken_on_trust_unless_a_program_filled_another_group():
    plain = left_by({})
    assert ppp.check(plain, model=MODEL).guarantee == "assumed: the draws are the exact posterior's"
    traced = edited(plain, observed_data=lambda data: data.assign_attrs(by("pymc")))
    assert ppp.check(traced, model=MODEL).guarantee.startswith("unproven")


def test_the_sampler_is_remembered_for_new_rows():
    def guarantee(fit):
        return ppp.pvalue(fit, "max", model=MODEL, new_data={"y": Y[:9] + 0.1}).guarantee

    assert guarantee(FIT) == "proven"
    assert guarantee(left_by(*OTHERS["MAP"])).startswith("unproven")
