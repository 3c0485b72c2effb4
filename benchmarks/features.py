"""``check`` with each kind of design, through each interface. The first call, then a later one."""

import logging
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import scipy.stats
import xarray as xr

import pymc_ppp as ppp
from benchmarks.harness import seconds
from benchmarks.posteriors import SAMPLE

DRAWS = (4, 250)
COMMAND_MODEL = """
    import scipy.stats
    def model(Intercept, b, u, sigma, x, g):
        return scipy.stats.norm(Intercept + b * x + u[..., g], sigma)
"""


def study(size, fault=0.0):
    """Rows in groups of ten, with dates and places; and draws with the posterior's spread."""
    rng, count = np.random.default_rng(size), size // 10
    table = pd.DataFrame(rng.normal(size=(size, 3)), columns=["x", "east", "north"])
    table["g"], table["day"] = (
        np.arange(size) % count,
        pd.date_range("2000", periods=size, freq="h"),
    )
    errors = rng.normal(size=count)[table["g"]] + rng.normal(size=size)
    table["y"] = table["x"] + errors + fault * table["x"] ** 2
    slope = rng.normal(np.polyfit(table["x"], table["y"], 1)[0], size**-0.5, DRAWS)
    means = (table["y"] - slope.mean() * table["x"]).groupby(table["g"]).mean().to_numpy()
    effects = rng.normal(means / 1.1, 11**-0.5, (*DRAWS, count))
    scalars = {
        "Intercept": (0, count**-0.5 / 3),
        "sigma": (1, size**-0.5),
        "tau": (1, count**-0.5 / 2),
    }
    posterior = {name: (SAMPLE, rng.normal(*law, DRAWS)) for name, law in scalars.items()}
    return table, xr.Dataset(
        posterior | {"b": (SAMPLE, slope), "u": ((*SAMPLE, "u_dim_0"), effects)}
    )


def fit_of(table, posterior, dim="y_dim_0"):
    groups = {
        "posterior": posterior,
        "observed_data": xr.Dataset({"y": (dim, table["y"])}, {dim: table.index.values}),
        "constant_data": xr.Dataset({name: (dim, table[name]) for name in table if name != "y"}),
    }
    return xr.DataTree.from_dict(groups)


def through_pymc(table, posterior):
    with pm.Model() as model:
        u = pm.Normal("u", 0, pm.HalfNormal("tau"), shape=table["g"].nunique())
        mean = pm.Normal("Intercept") + pm.Normal("b") * pm.Data("x", table["x"].values)
        pm.Normal("y", mean + u[table["g"].values], pm.HalfNormal("sigma"), observed=table["y"])
    return fit_of(table, posterior), model


def through_bambi(table, posterior):
    model = bambi.Model("y ~ x + (1 | g)", table)
    model.build()
    names = {"b": "x", "u": "1|g", "tau": "1|g_sigma", "u_dim_0": "g__factor_dim"}
    posterior = posterior.rename(names).assign_attrs(modeling_interface="bambi")
    return fit_of(table[["y"]], posterior, "__obs__"), model


def through_scipy(table, posterior):
    functions = {
        "y": lambda Intercept, b, u, sigma, x, g: scipy.stats.norm(Intercept + b * x + u[g], sigma),
        "u": lambda tau: scipy.stats.norm(0, tau),
    }
    return fit_of(table, posterior), functions


def timed(interface, size, fault=0.0):
    fit, model = interface(*study(size, fault))
    design = {"order": "day", "space": ["east", "north"], "progressbar": False}

    def call():
        return ppp.check(fit, model=model, random_seed=0, **design)

    return f"{seconds(call, budget=0):.2g} s, then {seconds(call):.2g} s"


def command(size):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fit_of(*study(size)).to_netcdf(folder / "fit.nc", engine="h5netcdf")
        (folder / "model.py").write_text(textwrap.dedent(COMMAND_MODEL))
        options = [
            "--model",
            f"{folder}/model.py:model",
            "--order",
            "day",
            "--space",
            "east",
            "north",
        ]
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", "pymc_ppp", "check", folder / "fit.nc", *options],
            capture_output=True,
            text=True,
        )
        assert done.returncode < 2, done.stderr
        return f"{time.perf_counter() - start:.2g} s"


def table(sizes=(300, 10_000)):
    logging.getLogger("bambi").setLevel(logging.ERROR)
    print("\n| through | " + " | ".join(f"{size:,} rows" for size in sizes) + " |")
    print("| --- " * (1 + len(sizes)) + "|")
    jobs = {
        "PyMC": lambda size: timed(through_pymc, size),
        "PyMC, with a gross fault": lambda size: timed(through_pymc, size, 1.0),
        "Bambi": lambda size: timed(through_bambi, size),
        "SciPy functions": lambda size: timed(through_scipy, size),
        "the command": command,
    }
    for number, (name, job) in enumerate(jobs.items()):
        cells = (job(size + 10 * number) for size in sizes)  # no table is left from the job before
        print("| " + " | ".join([name, *cells]) + " |", flush=True)
