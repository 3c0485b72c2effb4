import numpy as np
import pymc as pm
import pytest
import scipy.stats as st
import xarray as xr

import pymc_ppp as ppp
from pymc_ppp.cli import main
from tests.fits import SAMPLE, edited, normal, normal_fit, tree

Y = np.random.default_rng(0).normal(size=100)
with pm.Model() as MODEL:
    pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sigma"), observed=Y)


def stuck(by, chains=4):
    """The last quarter of the draws lies ``by`` posterior sds away."""
    fit = normal_fit(Y, 2000 // chains, chains)
    shift = by / 10 * (np.arange(2000) >= 1500).reshape(chains, -1)
    return edited(
        fit,
        posterior=lambda draws: draws.assign(mu=draws["mu"] + shift),
        posterior_predictive=lambda draws: draws + xr.DataArray(shift, dims=SAMPLE),
    )


@pytest.mark.parametrize("model", [MODEL, normal, None])
@pytest.mark.parametrize("chains", [1, 4])
def test_chains_that_plainly_disagree_give_no_verdict(model, chains):
    fit = stuck(5, chains)
    report = ppp.check(fit, model=model)
    assert (report.verdict, report.findings) == ("unreliable fit", ())
    assert "R-hat 1." in report.headline() and "Run longer chains" in repr(report)
    result = ppp.pvalue(fit, "max", model=model)
    assert result.verdict() == "unreliable fit" and result.guarantee.startswith("unproven")
    assert "R-hat" in ppp.pointwise(fit, model=model).guarantee


@pytest.mark.parametrize("options", [[], ["-s", "max"]])
def test_the_command_exits_with_2(tmp_path, capsys, options):
    stuck(5).to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    assert main(["check", str(tmp_path / "fit.nc"), *options]) == 2
    assert "R-hat" in "".join(capsys.readouterr())


def test_a_slight_disagreement_or_a_divergence_leaves_the_verdict_unproven():
    assert ppp.check(stuck(0), model=MODEL).guarantee == "proven"
    assert ppp.check(stuck(0)).guarantee.startswith("assumed: the prior is proper")
    report = ppp.check(stuck(0.6), model=MODEL)
    assert report.verdict == "no misfit found" and "R-hat 1.0" in report.guarantee
    diverging = xr.Dataset({"diverging": (SAMPLE, np.arange(2000).reshape(4, -1) < 3)})
    report = ppp.check(edited(stuck(0), sample_stats=lambda _: diverging), model=MODEL)
    assert report.verdict == "no misfit found"
    assert report.guarantee == "unproven: the sampler had 3 divergences"


def test_draws_with_no_record_of_a_sampler_are_unproven():
    fit = edited(stuck(0, 1), posterior=lambda draws: draws.assign_attrs(inference_library="pymc"))
    assert "may be an approximation" in ppp.check(fit, model=MODEL).guarantee


def test_switched_labels_are_no_fault():
    rng = np.random.default_rng(0)
    y = rng.normal(rng.choice([-3, 3], 200))
    mu = rng.normal([y[y < 0].mean(), y[y > 0].mean()], 0.1, (4, 200, 2))
    mu[2:] = mu[2:, :, ::-1]
    with pm.Model() as model:
        pm.NormalMixture("y", [0.5, 0.5], pm.Normal("mu", 0, 5, shape=2), 1, observed=y)
    fit = tree(posterior={"mu": ((*SAMPLE, "mu_dim_0"), mu)}, observed_data={"y": ("y_dim_0", y)})
    assert ppp.check(fit, model=model).guarantee == "proven"


def test_short_sound_chains_are_not_unreliable():
    rng = np.random.default_rng(0)
    for _ in range(20):
        theta = rng.normal(Y / 2, 0.5**0.5, (2, 40, 100))
        fit = tree(posterior={"theta": ((*SAMPLE, "obs"), theta)}, observed_data={"y": ("obs", Y)})
        assert not ppp.pvalue(fit, "max", model=lambda theta: st.norm(theta)).unreliable
