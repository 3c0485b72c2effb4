from unittest import mock

import numpy as np
import pytest
import scipy.stats as st
import xarray as xr
from hypothesis import given
from hypothesis import strategies as some

import pymc_ppp as ppp
from pymc_ppp.engine import loop
from tests.fits import SAMPLE, edited, tree


def weighted(y, mu, scale, axis=-1):
    return (np.abs(y - mu) / scale).sum(axis)


def model(mu, scale):
    return st.norm(np.reshape(mu, (-1, 1)) if np.ndim(mu) == 1 else mu, scale)


@some.composite
def fits(draw):
    rng = np.random.default_rng(draw(some.integers(0, 10**6)))
    chains, draws, rows, columns = (draw(some.integers(low, 5)) for low in (1, 1, 2, 2))
    mu, scale = rng.normal(size=(chains, draws, rows)), rng.uniform(1, 2, columns)
    replicates = rng.normal(mu[..., None], scale).round(1)
    return tree(
        posterior={"mu": ((*SAMPLE, "row"), mu)},
        posterior_predictive={"y": ((*SAMPLE, "row", "column"), replicates)},
        observed_data={"y": (("row", "column"), rng.normal(size=(rows, columns)).round(1))},
        constant_data={"scale": ("column", scale), "site": ("row", np.arange(rows) % 2)},
    )


def answers(fit):
    results = [
        ppp.pvalue(fit, ["median", "std", weighted], by="site"),
        ppp.pvalue(fit, ["max", "chi2"], model=model),
        ppp.pointwise(fit),
    ]
    return [it.p_corrected["y"] + it.p["y"] for it in results]


def assert_same(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        xr.testing.assert_allclose(
            ours.reindex_like(theirs).transpose(*theirs.dims), theirs, rtol=1e-9
        )


@given(fits(), some.randoms(use_true_random=False))
def test_the_order_of_dimensions_and_labels_does_not_matter(fit, random):
    def shuffled(group):
        picks = {dim: random.sample(range(size), size) for dim, size in group.sizes.items()}
        return group.isel(picks)

    def turned(group):
        return shuffled(group).transpose(*random.sample(list(group.dims), len(group.dims)))

    changes = dict.fromkeys(["posterior", "posterior_predictive", "constant_data"], turned)
    assert_same(answers(edited(fit, observed_data=shuffled, **changes)), answers(fit))


@given(fits(), some.integers(1, 500))
def test_the_batch_size_and_threads_do_not_matter(fit, size):
    with mock.patch.multiple(loop, BATCH_BYTES=size, SPAN_BYTES=3 * size, THREADED_VALUES=0):
        got = answers(fit)
    assert_same(got, answers(fit))


@given(fits())
def test_missing_observations_do_not_matter(fit):
    rows = {"row": [-1, *fit["observed_data"]["row"].values]}
    filled = dict.fromkeys(
        ["posterior", "posterior_predictive", "constant_data"],
        lambda it: it.reindex(rows, fill_value=1),
    )
    assert_same(
        answers(edited(fit, observed_data=lambda it: it.reindex(rows), **filled)), answers(fit)
    )


@given(fit=fits())
def test_a_round_trip_through_a_file_does_not_matter(tmp_path_factory, fit):
    fit.to_netcdf(path := tmp_path_factory.mktemp("fits") / "fit.nc", engine="h5netcdf")
    assert_same(
        [ppp.pvalue(path, weighted, by="site").p["y"]],
        [ppp.pvalue(fit, weighted, by="site").p["y"]],
    )


@given(fits())
def test_the_input_is_unchanged_even_after_an_error(fit):
    def spoil(y, mu, scale):
        y[...] = mu[...] = scale[...] = 0
        raise RuntimeError

    before = fit.copy(deep=True)
    answers(fit)
    ppp.check(fit, model=model)
    with pytest.raises(ValueError, match="spoil"):
        ppp.pvalue(fit, spoil)
    assert fit.identical(before)


@given(fits(), some.integers(0, 2**63))
def test_a_seed_repeats_the_result(fit, seed):
    first, again, other = (
        ppp.pvalue(fit, ["iqr", "max"], model=model, replicates=3, random_seed=it).to_datatree()
        for it in (seed, seed, seed + 1)
    )
    assert first.identical(again) and not first.identical(other)
