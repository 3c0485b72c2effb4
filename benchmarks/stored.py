"""Stored replicates: ``pvalue`` beside NumPy, SciPy and xarray."""

import numpy as np
import scipy.stats as st
import xarray as xr

import pymc_ppp as ppp
from benchmarks.harness import Row, peak_mib, seconds

FIVE = ["mean", "std", "min", "max", "median"]
SCIPY = {"skew": st.skew, "kurtosis": st.kurtosis, "iqr": st.iqr, "mad": st.median_abs_deviation}
BY_HAND = {
    "var": np.var,
    "range": np.ptp,
    0.9: lambda y, axis: np.quantile(y, 0.9, axis),
    "zeros": lambda y, axis: (y == 0).sum(axis),
    "switches": lambda y, axis: (np.diff(y, axis=axis) != 0).sum(axis),
}


def mean_square(y, axis=-1):
    return (y**2).mean(axis)


def stored_fit(draws, size):
    rng = np.random.default_rng(0)
    replicates = xr.Dataset(
        {"y": (("chain", "draw", "obs"), rng.normal(size=(4, draws // 4, size)))}
    )
    observed = xr.Dataset({"y": ("obs", rng.normal(size=size))})
    return xr.DataTree.from_dict({"posterior_predictive": replicates, "observed_data": observed})


def compared(fit, functions):
    """What a user types: each function on the whole array."""
    y, replicates = (fit[group]["y"].values for group in ("observed_data", "posterior_predictive"))
    return [
        np.mean(function(replicates, axis=-1) >= function(y, axis=-1)) for function in functions
    ]


def by_xarray(fit, names, labels=None):
    arrays = [fit[group]["y"] for group in ("observed_data", "posterior_predictive")]
    if labels is not None:
        arrays = [array.groupby(xr.DataArray(labels, dims="obs", name="g")) for array in arrays]
    pairs = ([getattr(array, name)("obs") for array in arrays] for name in names)
    return [(replicates >= y).mean(["chain", "draw"]) for y, replicates in pairs]


def shape_rows(draws, size, groups, everything=True):
    fit, shape = stored_fit(draws, size), f"{draws:,} × {size:,}"
    large = draws * size >= 10**7

    def ours(statistics, **keywords):
        return seconds(lambda: ppp.pvalue(fit, statistics, progressbar=False, **keywords))

    def by_hand(*functions):
        return seconds(lambda: compared(fit, functions))

    job, five = ", ".join(FIVE), ours(FIVE)
    memory = f"{peak_mib(lambda: ppp.pvalue(fit, FIVE, progressbar=False)):.0f} MiB"
    yield Row(
        job,
        shape,
        five,
        by_hand(*(getattr(np, name) for name in FIVE)),
        "NumPy",
        3 if large else None,
        memory,
    )
    yield Row(
        job, shape, five, seconds(lambda: by_xarray(fit, FIVE)), "xarray", 8 if large else None
    )
    labels = np.random.default_rng(0).integers(groups, size=size)
    for name in ("mean", "std", "median") if everything else ("mean", "std"):
        peer = seconds(lambda name=name: by_xarray(fit, [name], labels))
        yield Row(f"{name}, {groups:,} groups", shape, ours(name, by=labels), peer, "groupby", 3)
    yield Row("a user's function", shape, ours(mean_square), by_hand(mean_square), "NumPy", 1)
    if everything:
        for name, function in SCIPY.items():
            yield Row(name, shape, ours(name), by_hand(function), "SciPy", 3)
        for name, function in BY_HAND.items():
            yield Row(str(name), shape, ours(name), by_hand(function), "NumPy", 1)


def rows(large=True):
    schools = stored_fit(2000, 8)
    peer = seconds(lambda: by_xarray(schools, FIVE))
    ours = seconds(lambda: ppp.pvalue(schools, FIVE))
    yield Row(", ".join(FIVE), "2,000 × 8", ours, peer, "xarray", note="target: under 30 ms")
    yield from shape_rows(4000, 1000, 85)
    yield from shape_rows(100_000, 100, 10)
    if large:
        yield from shape_rows(4000, 10_000, 500)
        yield from shape_rows(4000, 100_000, 10_000, everything=False)
