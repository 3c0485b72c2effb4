"""New rows through Bambi models, against Bambi's own predictions."""

import inspect

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import pymc_ppp as ppp
from tests.models.test_bambi import DATA, fitted

NEW = DATA.iloc[[20, 3, 11, 4, 9]].assign(
    x=[-1.0, 0.5, 2.2, 4.5, 3.0],
    real=[0.3, -1.2, 0.8, 2.0, 0.1],
    count=[0, 3, 1, 2, 7],
    trials=[5, 6, 7, 8, 9],
    grade=list("CCAAC"),
)


def normal(draws):
    return stats.norm(draws["mu"].values, draws["sigma"].broadcast_like(draws["mu"]).values)


def upper(law, y):
    return (law.sf(y) + law.sf(np.nextafter(y, -np.inf))).mean(axis=(0, 1)) / 2


def of_grades(draws):
    weights = (np.sign(np.arange(3) - np.array([2, 2, 0, 0, 2])[:, None]) + 1) / 2
    return (draws["p"].values * weights).sum(axis=-1).mean(axis=(0, 1))


CASES = {
    "real ~ scale(x) + poly(x, 2):f + (x | g)": ("gaussian", lambda d: upper(normal(d), NEW.real)),
    "real ~ hsgp(x, m=5, c=3)": ("gaussian", lambda d: upper(normal(d), NEW.real)),
    "count ~ x + offset(share) + (1 | f:g)": (
        "poisson",
        lambda d: upper(stats.poisson(d["mu"].values), NEW["count"]),
    ),
    "p(count, trials) ~ x": (
        "binomial",
        lambda d: upper(stats.binom(NEW.trials.values, d["p"].values), NEW["count"]),
    ),
    "answer['yes'] ~ x": (
        "bernoulli",
        lambda d: upper(stats.bernoulli(d["p"].values), 1.0 * (NEW.answer == "yes")),
    ),
    "grade ~ x": ("cumulative", of_grades),
}


@pytest.mark.parametrize("formula", CASES)
def test_the_law_is_that_of_bambi_s_predictions(formula):
    if "hsgp" in formula and "drop_first" not in inspect.signature(pm.gp.HSGP).parameters:
        pytest.skip("Bambi cannot build an HSGP on this PyMC.")
    family, exact = CASES[formula]
    model, fit = fitted(formula, family)[:2]
    inner = model.backend.model
    (found,) = ppp.pointwise(fit, model=model, new_data=NEW).p.values()
    np.testing.assert_allclose(found, exact(model.predict(fit, data=NEW, inplace=False).posterior))
    assert list(found["__obs__"]) == list(NEW.index)
    assert model.backend.model is inner and len(model.data) == len(DATA)


@pytest.fixture(scope="module")
def grouped():
    model, fit = fitted("real ~ x + f + (1 | g)", "gaussian")[:2]
    draws = xr.Dataset(fit["posterior"].data_vars).isel(draw=np.zeros(2000, int))
    fit = {
        "posterior": draws.assign_coords(draw=range(2000)),
        "observed_data": xr.Dataset(fit["observed_data"].data_vars),
    }
    return model, fit


def test_new_groups_draw_their_own_effects(grouped):
    model, fit = grouped
    draw, rows = fit["posterior"].isel(chain=0, draw=0), NEW.assign(g=list("pvwvq"), f="a")
    mean = draw["Intercept"].item() + draw["x"].item() * rows.x.values
    mean += [draw["1|g"].values[0], 0, 0, 0, draw["1|g"].values[1]]
    tau, sigma = draw["1|g_sigma"].item(), draw["sigma"].item()
    result = ppp.pointwise(fit, model=model, new_data=rows, random_seed=0)
    exact = stats.norm.sf(rows.real, mean, np.hypot(sigma, tau * np.array([0, 1, 1, 1, 0])))
    assert (abs(result.p["real"] - exact) <= 4 * result.mcse["real"] + 1e-9).all()
    assert "Drew 2 new effects of '1|g'" in result.notes[0]


def test_the_battery_knows_the_frame_s_columns(grouped):
    model, fit = grouped
    rows = pd.concat([DATA] * 3, ignore_index=True).assign(real=lambda d: d.index * 0.01 + 50)
    rows.loc[0, "x"] = np.nan
    report = ppp.check(fit, model=model, new_data=rows, by="answer", random_seed=0)
    assert report.verdict == "misfit" and report.examined[0].startswith("real (71 values)")
    assert "answer" in report.examined[0] and "Left out 1 new rows" in report.checks.notes[0]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (NEW.drop(columns="x"), "lacks 'x'"),
        (NEW.drop(columns="real"), "lacks 'real'"),
        (NEW.assign(f="z"), r"\(z\) in 'f'"),
        (DATA, "fitted to"),
        (DATA.iloc[5:15], "fitted to"),
    ],
)
def test_bad_frames_are_refused(grouped, rows, message):
    with pytest.raises(ValueError, match=message):
        ppp.check(grouped[1], model=grouped[0], new_data=rows)
