import html
import json
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.stats as st
import xarray as xr

import pymc_ppp as ppp
from pymc_ppp import cli
from tests.fits import edited, newcomb_fit, normal_fit

ROWS = np.arange(66)
COLUMNS = {"a": ROWS % 2, "b": ROWS % 3, "lon": np.sin(ROWS), "lat": np.cos(3 * ROWS)}
COLUMNS = {name: ("obs", column) for name, column in COLUMNS.items()}
MODEL = """
import scipy.stats
from settings import SCALE
from pymc_ppp.newcomb import PASSAGE_TIMES

print("loading")

def normal(mu, sigma):
    return scipy.stats.norm(mu, sigma)

def build():
    import pymc as pm

    with pm.Model() as model:
        mu, sigma = pm.Normal("mu", 0, SCALE), pm.HalfNormal("sigma", SCALE)
        pm.Normal("y", mu, sigma, observed=PASSAGE_TIMES)
    return model

def forgetful():
    pass

if __name__ == "__main__":
    raise RuntimeError("this would sample")
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, bad = tmp_path_factory.mktemp("fits"), newcomb_fit(250)
    fits = {
        "bad.nc": bad,
        "good.nc": normal_fit(st.norm.ppf(np.linspace(0.02, 0.98, 30))),
        "few.nc": newcomb_fit(5),
        "stan.nc": edited(bad, posterior_predictive=lambda group: group.rename(y="y_rep")),
        "fit.png": bad,
        "fit.html": bad,
        "stuck.nc": edited(bad, posterior=lambda group: group + 50 * group["chain"]),
        "sites.nc": edited(bad, constant_data=lambda _: xr.Dataset(COLUMNS)),
    }
    for name, fit in fits.items():
        fit.to_netcdf(folder / name, engine="h5netcdf")
    (folder / "model.py").write_text(MODEL)
    (folder / "settings.py").write_text("SCALE = 1000")
    (folder / "exits.py").write_text("raise SystemExit(0)")
    bad.to_zarr(folder / "bad.zarr")
    return folder


@pytest.fixture
def run(files, monkeypatch, capsys):
    monkeypatch.chdir(files)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda line: (cli.main(line.split()), *capsys.readouterr())


@pytest.mark.parametrize(
    ("line", "code", "start"),
    [
        ("check good.nc", 0, "No misfit found"),
        ("check bad.nc", 1, "Misfit"),
        ("check bad.zarr", 1, "Misfit"),
        ("check stan.nc --pair y=y_rep", 1, "Misfit"),
        ("check bad.nc -s mean std", 0, "No misfit found"),
        ("check bad.nc -s min,0.9", 1, "Misfit"),
    ],
)
def test_the_verdict_sets_the_exit_code(run, line, code, start):
    status, out, _ = run(line)
    assert status == code and out.startswith(start)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("check absent.nc", "There is no"),
        ("check few.nc", "Too few draws"),
        ("check few.nc -s min", "Too few draws"),
        ("check stan.nc", "--pair y=y_rep"),
        ("check stan.nc --pair y", "y=y_rep"),
        ("check bad.nc -s meen", "'mean'"),
        ("check bad.nc --alpha 5", "between 0 and 1"),
        ("check bad.nc --colour", "--help"),
        ("check fit.png --figure ./fit.png", "over the fit"),
        ("check bad.zarr --figure bad.zarr/a.png", "over the fit"),
        ("check bad.nc --figure nowhere/a.png", "no folder"),
        ("check fit.html --html fit.html", "over the fit"),
        ("check bad.nc --model model.py:normal --html model.py", "ends in .html"),
        ("check bad.nc -s min --html a.html", "leave out --statistics"),
        ("check sites.nc -s min --by a --by b", "leave out --statistics"),
        ("check sites.nc --space lon", "--space lon lat"),
        ("check bad.nc -s chi2", "Pass --model"),
        ("check bad.nc --model model.py", "model.py:build"),
        ("check bad.nc --model absent.py:build", "no file"),
        ("check bad.nc --model exits.py:build", "SystemExit"),
        ("check bad.nc --model settings.py:build", "no model as 'build'"),
        ("check bad.nc --model settings.py:SCALE", "must be a PyMC model"),
        ("", "required"),
    ],
)
def test_what_cannot_be_checked_gets_one_line_and_exit_2(run, line, cause):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err


@pytest.mark.parametrize("options", ["", "-s min std --by obs"])
def test_json_is_strict_and_matches_the_call(run, files, options):
    status, out, _ = run(f"check bad.nc --json --alpha 0.5 {options}")
    record = json.loads(out, parse_constant=pytest.fail)
    assert (status, record["verdict"]) == (1, "misfit")
    if not options:
        assert record["p_corrected"] == ppp.check(files / "bad.nc").p_corrected


@pytest.mark.parametrize("name", ["normal", "build"])
def test_with_a_model_the_full_battery_runs(run, tmp_path, name):
    options = f"--by a --by b --space lon lat --json --seed 1 --html {tmp_path / 'a.html'}"
    status, out, err = run(f"check sites.nc --model model.py:{name} {options}")
    record = json.loads(out, parse_constant=pytest.fail)
    first, rest = record["checks"][0], record["checks"][1:]
    assert (status, err) == (1, "loading\n") and record["gains"][0] == first["gain"] > 10
    assert first["statistic"] in [row["explained_by"] for row in rest] and rest[-1]["gain"] is None
    assert record["checked"][0] == "y (66 values) against a, b and space"
    assert "time (pass --order)" in record["not_checked"]
    assert html.escape(record["findings"][0]) in (tmp_path / "a.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("stuck.nc --model model.py:normal", "Unreliable fit"),
        ("stuck.nc --model model.py:normal -s min", "Unreliable fit"),
        ("bad.nc --model model.py:forgetful", "must return its model"),
    ],
)
def test_a_model_that_gives_no_verdict_exits_with_2(run, line, cause):
    status, out, err = run(f"check {line}")
    assert (status, out) == (2, "") and cause in err


def test_a_figure_is_written_whole_or_not_at_all(run, files, tmp_path, monkeypatch):
    figure = tmp_path / "figure.png"
    assert run(f"check bad.nc --figure {figure}")[0] == 1
    whole = figure.read_bytes()
    assert whole.startswith(b"\x89PNG")

    class Failing:
        def savefig(self, path):
            path.write_text("half")
            raise OSError("disk full")

    monkeypatch.setattr(ppp, "plot_check", lambda *_, **__: Failing())
    assert run(f"check bad.nc --figure {figure}")[0] == 2
    assert figure.read_bytes() == whole and list(tmp_path.iterdir()) == [figure]


def test_check_needs_no_pymc_and_no_plotting_library(files):
    command = [sys.executable, "-X", "importtime", "-m", "pymc_ppp", "check", files / "bad.nc"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and done.stdout.startswith("Misfit")
    assert not re.search(
        r"\| +(pymc|pytensor|matplotlib|arviz\w*|scipy\.stats)$", done.stderr, re.M
    )


def test_the_demo_leads_with_the_report_and_shows_both_estimators(run, tmp_path):
    status, out, _ = run(f"demo --seed 0 --figure {tmp_path / 'demo.png'}")
    assert status == 0 and (tmp_path / "demo.png").stat().st_size > 10_000
    assert out.index("Misfit") < out.index("ppp.pvalue")
    counted, exact = re.findall(r"min +-44 +1 +(\S+)", out)
    assert counted == "<1/10000" and 4.6e-7 / 3 < float(exact.lstrip("~")) < 4.6e-7 * 3
    assert all(bound in out for bound in ("mgf", "cantelli", "stop_loss"))
