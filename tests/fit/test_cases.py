"""Fits as users really bring them: each gives the clean answer, or an error that says why not."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats as st
import xarray as xr
from numpy.testing import assert_allclose

import pymc_ppp as ppp
from pymc_ppp.core.estimators import Precision
from tests.fits import SAMPLE, edited, normal, normal_fit, replicated, schools_fit, tree

Y = np.random.default_rng(1).normal(size=12)
CLEAN = normal_fit(Y, draws=150)


def pull(y, mu, axis=-1):
    return np.abs(y - mu).max(axis)


def known(array):
    values = array.values.ravel()
    return values[~np.isnan(values)]


CALLS = {
    "pvalue": lambda fit, **k: ppp.pvalue(fit, ["std", "max", pull], **k).p["y"].values,
    "pointwise": lambda fit, **k: np.sort(known(ppp.pointwise(fit, **k).p["y"])),
    "check": lambda fit, **k: ppp.check(fit, **k).checks.p["y"].values,
}
WITH_MODEL = {
    "pvalue": lambda fit, **k: ppp.pvalue(fit, ["min", "chi2"], model=normal, **k).p["y"].values,
    "pointwise": lambda fit, **k: CALLS["pointwise"](fit, model=normal, **k),
    "check": lambda fit, **k: CALLS["check"](fit, model=normal, **k),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
every_route = pytest.mark.parametrize(
    "call", [*CALLS.values(), *WITH_MODEL.values()], ids=[*CALLS, *(f"{it}-model" for it in CALLS)]
)


def with_gaps(fit):
    grown = {"obs": [100, *range(6), 101, *range(6, 12)]}
    return edited(
        fit,
        observed_data=lambda it: it.reindex(grown),
        posterior_predictive=lambda it: it.reindex(grown, fill_value=1e6),
    )


def imputed(fit):
    gappy = with_gaps(fit)["observed_data"]["y"]
    gaps = np.random.default_rng(0).normal(size=(4, 150, 2))
    filled = np.tile(gappy.values, (4, 150, 1))
    filled[..., gappy.isnull().values] = gaps
    flat = lambda it: it.rename(y="y_observed", obs="y_observed_dim_0")  # noqa: E731
    extra = {
        "y_unobserved": ((*SAMPLE, "y_unobserved_dim_0"), gaps),
        "y": xr.DataArray(filled, {"obs": gappy["obs"]}, (*SAMPLE, "obs")),
    }
    return edited(
        fit, observed_data=flat, posterior_predictive=flat, posterior=lambda it: it.assign(extra)
    )


def stacked(group):
    return group.stack(sample=SAMPLE)


def stan_names(fit):
    return edited(
        fit,
        observed_data=lambda it: it.rename(obs="y_dim_0"),
        posterior_predictive=lambda it: it.rename(y="y_rep", obs="y_rep_dim_0"),
    )


SAME_ANSWER = {
    "gaps": (with_gaps, {}),
    "imputed": (imputed, {}),
    "stan names": (stan_names, {"data_pairs": {"y": "y_rep"}}),
    "replicates in the posterior": (
        lambda fit: edited(
            fit,
            posterior=lambda it: it.assign(y_rep=fit["posterior_predictive"]["y"]),
            posterior_predictive=None,
        ),
        {"data_pairs": {"y": "y_rep"}},
    ),
    "dimensions reordered": (
        lambda fit: edited(
            fit, posterior_predictive=lambda it: it.transpose("obs", "draw", "chain")
        ),
        {},
    ),
    "labels reordered": (
        lambda fit: edited(
            fit, posterior_predictive=lambda it: it.roll(obs=5, draw=7, chain=1, roll_coords=True)
        ),
        {},
    ),
    "labels repeated": (
        lambda fit: fit.map_over_datasets(
            lambda it: it.assign_coords(obs=list("aab") * 4) if "obs" in it.dims else it
        ),
        {},
    ),
    "no labels": (lambda fit: fit.map_over_datasets(lambda it: it.drop_vars(list(it.coords))), {}),
    "stacked": (lambda fit: edited(fit, posterior=stacked, posterior_predictive=stacked), {}),
    "replicates stacked alone": (lambda fit: edited(fit, posterior_predictive=stacked), {}),
    "other sample dimensions": (
        lambda fit: edited(
            fit,
            **dict.fromkeys(
                ["posterior", "posterior_predictive"],
                lambda it: it.rename(chain="run", draw="particle"),
            ),
        ),
        {"sample_dims": ["run", "particle"]},
    ),
}


@every_route
@pytest.mark.parametrize("case", SAME_ANSWER)
def test_the_clean_answer(call, case):
    change, keywords = SAME_ANSWER[case]
    assert_allclose(call(change(CLEAN), **keywords), call(CLEAN), rtol=1e-9)


@pytest.mark.parametrize("case", SAME_ANSWER)
def test_the_clean_invariant_p_value(case):
    """Its finite differences are random, so moving the draws about changes it by chance."""
    change, keywords = SAME_ANSWER[case]
    clean = ppp.invariant_pvalue(CLEAN, "mean", random_seed=0)
    got = ppp.invariant_pvalue(change(CLEAN), "mean", random_seed=0, **keywords)
    moved = case in ("labels reordered", "stacked")
    assert abs(got.p - clean.p) <= (2 * clean.mcse if moved else 1e-9)


def test_gaps_are_reported_and_groups_follow():
    labels = np.arange(14) % 3
    result = ppp.pvalue(with_gaps(CLEAN), "max", by=labels)
    assert_allclose(result.p["y"], ppp.pvalue(CLEAN, "max", by=np.delete(labels, [0, 7])).p["y"])
    assert "Left out 2 missing values of 'y'" in repr(result)


def test_imputed_data_keep_their_own_coordinates():
    p = ppp.pointwise(imputed(CLEAN)).p["y"]
    assert p["obs"][p.isnull()].values.tolist() == [100, 101]


@every_call
@pytest.mark.parametrize("draws", [slice(None, None, 3), slice(50, None), [9, 2, 77, 30]])
def test_thinned_replicates_meet_their_own_draws(call, draws):
    thinned = edited(CLEAN, posterior_predictive=lambda it: it.isel(draw=draws))
    assert_allclose(call(thinned), call(CLEAN.isel(draw=draws)))


def test_one_chain_of_replicates_serves_only_statistics_of_the_data():
    fit = edited(CLEAN, posterior_predictive=lambda it: it.isel(chain=[2]).assign_coords(chain=[0]))
    assert_allclose(ppp.pvalue(fit, "max").p["y"], ppp.pvalue(CLEAN.isel(chain=[2]), "max").p["y"])
    with pytest.raises(ValueError, match="cannot be paired"):
        ppp.pvalue(fit, pull)


@every_route
@pytest.mark.parametrize("picks", [{"chain": 1}, {"chain": 0, "draw": 3}, {"draw": 3}])
def test_one_chain_or_one_draw(call, picks):
    assert_allclose(call(CLEAN.isel(picks)), call(CLEAN.isel({k: [v] for k, v in picks.items()})))


REFUSED = {
    "stan names": (stan_names, r"data_pairs=\{'y': 'y_rep'\}"),
    "new rows": (
        lambda fit: edited(fit, posterior_predictive=lambda it: it.isel(obs=slice(5))),
        r"\(5,\).*\(12,\)",
    ),
    "new rows, as many": (
        lambda fit: edited(
            fit, posterior_predictive=lambda it: it.assign_coords(obs=it["obs"] + 12)
        ),
        "labels",
    ),
    "copies": (
        lambda fit: edited(fit, posterior_predictive=lambda it: (0 * it + Y).astype("float32")),
        "equals the data",
    ),
    "no replicates": (
        lambda fit: edited(fit, posterior_predictive=None),
        "sample_posterior_predictive",
    ),
    "no data": (lambda fit: edited(fit, observed_data=None), "no observed_data"),
    "all missing": (lambda fit: edited(fit, observed_data=lambda it: it * np.nan), "no values"),
    "text": (lambda fit: edited(fit, observed_data=lambda it: it.astype(str)), "category codes"),
    "only a prior": (
        lambda fit: edited(
            fit,
            prior=lambda _: fit["posterior"].to_dataset(),
            posterior=None,
            posterior_predictive=None,
        ),
        "prior_predictive",
    ),
    "Bambi's censored": (
        lambda fit: edited(
            fit,
            **dict.fromkeys(
                ["observed_data", "posterior_predictive"], lambda it: it.rename(y="censored(y, s)")
            ),
        ),
        "Bambi model",
    ),
    "not a fit": (lambda fit: Y, "InferenceData"),
}


@every_call
@pytest.mark.parametrize("case", REFUSED)
def test_refusals_name_the_cause(call, case):
    change, message = REFUSED[case]
    with pytest.raises((ValueError, TypeError), match=message):
        call(change(CLEAN))


@pytest.mark.parametrize("case", [case for case in REFUSED if case != "not a fit"])
def test_invariant_p_values_refuse_the_same_fits(case):
    change, message = REFUSED[case]
    with pytest.raises((ValueError, TypeError), match=message):
        ppp.invariant_pvalue(change(CLEAN), "mean")


@pytest.mark.parametrize("call", WITH_MODEL.values(), ids=WITH_MODEL)
def test_a_model_replaces_overwritten_replicates(call):
    assert_allclose(call(REFUSED["new rows"][0](CLEAN)), call(CLEAN))


@every_call
def test_a_model_that_is_not_the_fits_is_refused(call):
    with pytest.raises(ValueError, match="'tau'"):
        call(CLEAN, model=lambda mu, tau: st.norm(mu, tau))
    with pytest.raises(ValueError, match=r"shape \(5,\)"):
        call(CLEAN, model=lambda mu: st.norm(mu + np.zeros(5)))
    with pytest.raises(TypeError, match="SciPy distribution"):
        call(CLEAN, model=lambda mu: mu)


@every_call
def test_replicates_censored_at_the_data_are_refused(call):
    bounds = np.where(np.arange(12) % 2, Y, np.inf)
    with pytest.raises(ValueError, match="read off the data"):
        call(edited(CLEAN, posterior_predictive=lambda it: np.minimum(it, bounds)))
    capped = lambda it: np.minimum(it, 0.3)  # noqa: E731
    assert np.isfinite(call(edited(CLEAN, posterior_predictive=capped, observed_data=capped))).all()


def test_several_variables_over_different_dimensions():
    other = normal_fit(Y[:5], draws=150, seed=2)
    both = edited(
        CLEAN,
        **{
            name: lambda it, name=name: it.assign(z=other[name]["y"].rename(obs="site"))
            for name in ("observed_data", "posterior_predictive")
        },
    )
    result = ppp.pvalue(both, "max")
    assert_allclose(result.p["y"], ppp.pvalue(CLEAN, "max").p["y"])
    assert_allclose(result.p["z"], ppp.pvalue(other, "max").p["y"])
    assert dict(ppp.pointwise(both).p.sizes) == {"obs": 12, "site": 5}
    assert len(ppp.pointwise(both).summary()) == 17
    assert list(ppp.check(both).checks.p) == ["y", "z"]
    assert list(ppp.pvalue(both, "max", var_names="~y").p) == ["z"]
    assert list(ppp.pvalue(both, "max", var_names="^z", filter_vars="regex").p) == ["z"]


def test_predictors_among_the_observed_data_are_passed_over_and_named():
    fit = edited(CLEAN, observed_data=lambda it: it.assign(x=it["y"] + 1))
    assert "Not checked, for want of replicates or a likelihood: 'x'" in repr(ppp.check(fit))


def test_observations_on_a_multi_index():
    index = pd.MultiIndex.from_product([list("abc"), range(4)], names=["site", "visit"])

    def labelled(group):
        coords = xr.Coordinates.from_pandas_multiindex(index, "obs")
        return group.drop_vars("obs").assign_coords(coords)

    fit = edited(CLEAN, observed_data=labelled, posterior_predictive=labelled)
    assert_allclose(ppp.pointwise(fit).p["y"], ppp.pointwise(CLEAN).p["y"])
    assert_allclose(
        ppp.pvalue(fit, "max", by="site").p["y"], ppp.pvalue(CLEAN, "max", by=index.codes[0]).p["y"]
    )


def test_a_date_serves_as_a_covariate():
    dates, days = pd.date_range("2020", periods=12), np.arange(12)
    assert_allclose(*(WITH_MODEL["check"](CLEAN, covariates={"t": it}) for it in (dates, days)))


def test_held_out_rows_are_unproven_and_a_placeholder_is_refused():
    few = dict.fromkeys(
        ["observed_data", "posterior_predictive"], lambda it: it.isel(school=[0, 1, 2])
    )
    held_out = edited(schools_fit(50), **few)
    assert "length 8 in the posterior and 3" in ppp.pvalue(held_out, "max").guarantee
    with pytest.raises(ValueError, match="placeholder"):
        ppp.check(edited(held_out, observed_data=lambda it: 0 * it))


def test_a_scalar_observation():
    fit = replicated(1.0, np.arange(10.0).reshape(1, 10) - 6.5)
    assert ppp.pvalue(fit, ["mean", np.sum]).p["y"].values.tolist() == [0.2, 0.2]
    assert ppp.pointwise(fit).summary()["p"].tolist() == [0.2]


def test_stans_unnamed_dimensions_line_up_with_the_data():
    def chi2(y, theta, sigma, axis=-1):
        return (((y - theta) / sigma) ** 2).sum(axis)

    clean, labels = schools_fit(50), np.arange(8) % 2
    names = {"posterior": "theta", "observed_data": "y", "constant_data": "sigma"}
    fit = edited(
        clean, **{g: lambda it, n=n: it.rename(school=f"{n}_dim_0") for g, n in names.items()}
    )
    assert_allclose(*(ppp.pvalue(it, chi2, by=labels).p["y"] for it in (fit, clean)))


@pytest.mark.parametrize(
    ("dtype", "top"), [(bool, 2), (np.int8, 127), (np.uint8, 255), (np.float32, 9999)]
)
def test_narrow_types_give_the_float64_answer(dtype, top):
    rng = np.random.default_rng(0)
    y, replicates = rng.integers(top, size=30), rng.integers(top, size=(2, 80, 30))
    statistics = ["mean", "var", "range", "kurtosis", lambda y: (y * y).sum()]
    narrow, wide = (replicated(y.astype(it), replicates.astype(it)) for it in (dtype, float))
    xr.testing.assert_equal(ppp.pvalue(narrow, statistics).p, ppp.pvalue(wide, statistics).p)


@every_route
def test_a_large_offset_cancels_nothing(call):
    moved = edited(
        CLEAN,
        observed_data=lambda it: it + 1e9,
        posterior_predictive=lambda it: it + 1e9,
        posterior=lambda it: it.assign(mu=it["mu"] + 1e9),
    )
    assert_allclose(call(moved), call(CLEAN), atol=1e-4)


@pytest.mark.parametrize("statistic", ["median", "zeros", "max", lambda y: np.sum(y > 0)])
def test_undefined_replicates_are_counted_and_never_compared(statistic):
    values = CLEAN["posterior_predictive"]["y"].values.copy()
    values[0, :, 3] = np.nan
    result = ppp.pvalue(replicated(Y, values), statistic, alternative="greater")
    rest = ppp.pvalue(replicated(Y, values[1:]), statistic).p["y"].item()
    assert_allclose(result.p["y"], rest)
    assert_allclose(result.p_uncorrected["y"], (450 * rest + 150 + 0.5) / 601)
    assert result.summary()["undefined"].item() == 150 and "150 replicates" in repr(result)


def test_an_infinite_replicate_is_ordered_as_usual():
    result = ppp.pvalue(
        replicated([1.0, 2], np.array([[[np.inf, 0], [0, 1]]])), ["max", "median", "std"]
    )
    assert result.p["y"].values.tolist() == [0.5, 0.5, 0.5]
    assert result.summary()["undefined"].tolist() == [0, 0, 1]


def test_a_statistic_that_never_varies_is_uninformative():
    rng = np.random.default_rng(0)
    result = ppp.pvalue(replicated(rng.poisson(0.1, 50), rng.poisson(0.1, (2, 99, 50))), "min")
    assert result.summary()[["p", "p_corrected", "note"]].values.tolist() == [
        [0.5, 1, "uninformative"]
    ]


@pytest.mark.parametrize(
    "y", [np.arange(1, 31) / 10, np.arange(-15, 16) / 10, 1e-20 * np.arange(30) / 7]
)
def test_rounding_is_a_tie_and_a_small_difference_is_not(y):
    replicates = np.random.default_rng(0).permuted(np.tile(y, (2, 50, 1)), axis=-1)
    statistics = ["mean", "var", "skew", sum]
    assert (ppp.pvalue(replicated(y, replicates), statistics).tie["y"] == 1).all()
    assert ppp.pvalue(replicated(y, replicates + 1e-9 * y.max()), "mean").p["y"] == 1


def test_a_vector_statistic_gives_a_row_for_each_element():
    def ends(y):
        return np.quantile(y, [0, 1])

    def ends_first(y, axis):
        return np.quantile(y, [0, 1], axis=axis)

    p = ppp.pvalue(CLEAN, [ends, ends_first]).p["y"]
    assert p["statistic"].values.tolist() == [
        "ends[0]",
        "ends[1]",
        "ends_first[0]",
        "ends_first[1]",
    ]
    assert_allclose(p, np.tile(ppp.pvalue(CLEAN, ["min", "max"]).p["y"], 2))


def test_a_statistic_that_fails_is_named():
    def broken(y):
        return y[99]

    for statistic, message in [
        (broken, "'broken' failed with IndexError"),
        (lambda y: None, "None"),
    ]:
        with pytest.raises(ValueError, match=message):
            ppp.pvalue(CLEAN, statistic)


def test_a_statistic_that_changes_its_arguments_changes_nothing():
    def vandal(y, theta, sigma, axis=-1):
        y -= theta
        theta *= 0
        sigma += 1
        y.sort(axis)
        return y[..., -1]

    fit = schools_fit(20)
    result = ppp.pvalue(fit, [vandal, lambda y, theta: np.max(y - theta)])
    assert result.p["y"][0] == result.p["y"][1]
    assert fit.identical(schools_fit(20))


@pytest.mark.parametrize(
    ("keywords", "choice"),
    [
        ({"statistics": "meen"}, "'mean'"),
        ({"estimator": "exact"}, "'tail'"),
        ({"alternative": "both"}, "'two-sided'"),
        ({"ties": "all"}, "'inclusive'"),
        ({"var_names": "z"}, "'y'"),
        ({"group": "posterior"}, "'posterior_predictive'"),
        ({"by": "site"}, "'obs'"),
        ({"dim": "site"}, "'obs'"),
        ({"coords": {"site": [1]}}, "'obs'"),
        ({"coords": {"obs": [99]}}, "'11'"),
        ({"data_pairs": {"y": "rep"}}, "'y'"),
        ({"sample_dims": "iteration"}, "'draw'"),
        ({"sample_dims": "draw"}, "sample_dims"),
        ({"weights": np.ones(7)}, r"\(4, 150\)"),
        ({"weights": -np.ones(600)}, "non-negative"),
        ({"by": [1, 2]}, "one value for each observation"),
        ({"statistics": 50}, "between 0 and 1"),
        ({"statistics": []}, "at least one"),
        ({"statistics": "chi2"}, "model="),
        ({"replicates": 5}, "model="),
        ({"replicates": 10**9, "model": normal}, "10,000"),
    ],
)
def test_a_wrong_option_lists_the_choices(keywords, choice):
    with pytest.raises(ValueError, match=choice):
        ppp.pvalue(CLEAN, **{"statistics": "mean", **keywords})


def test_too_many_groups_are_refused():
    y = np.zeros(1_000_001)
    fit = tree(
        observed_data={"y": ("obs", y)},
        posterior_predictive={"y": ((*SAMPLE, "obs"), y[None, None])},
    )
    with pytest.raises(ValueError, match="limit is 1,000,000"):
        ppp.pvalue(fit, "mean", by="obs")


@pytest.mark.parametrize(
    "form", [list, pd.Series, pd.Categorical, lambda it: pd.array(it, "string")]
)
def test_group_labels_in_any_form(form):
    labels = ["b", "a", "a", None, "b", "a", "b", "b", "a", "solo", "a", "b"]
    result = ppp.pvalue(CLEAN, "std", by=form(labels))
    assert result.p["y"]["group"].values.tolist() == ["a", "b", "solo"]
    alone = ppp.pvalue(CLEAN, "std", coords={"obs": [1, 2, 5, 8, 10]})
    assert result.p["y"][0, 0] == alone.p["y"][0]
    solo = result.variables["y"].sel(group="solo")
    assert (solo["mark"].item(), solo["p_corrected"].item()) == (Precision.UNDEFINED, 1)
    assert "with no group" in repr(result)


def test_a_group_named_like_a_field_is_kept_apart():
    result = ppp.pvalue(CLEAN, "max", by=pd.Series(np.arange(12) % 2, name="weight"))
    assert result.p["y"].dims == ("statistic", "weight_")


def test_users_text_stays_text():
    labels = np.array(["<b>&$x$", "plain", "plain"] * 4)
    results = [
        ppp.pvalue(CLEAN, {"a<b": "max"}, by=labels),
        ppp.check(normal_fit(Y + 9 * (labels != "plain")), model=normal, by=labels),
    ]
    assert "a&lt;b" in results[0]._repr_html_()
    for result in results:
        assert "&lt;b&gt;&amp;$x$" in result._repr_html_() and "<b>" not in result._repr_html_()
        assert "<b>&$x$" in repr(result)
