"""Results that version 0.1.0 stored, each with what it printed and its summary."""

import io
import zipfile
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import xarray as xr

import pymc_ppp as ppp

ARCHIVE = zipfile.ZipFile(Path(__file__).with_name("format_1.zip"))
NAMES = [name.removesuffix(".nc") for name in ARCHIVE.namelist() if name.endswith(".nc")]
PLOTS = {
    "pvalue": ppp.plot_pvalue,
    "pointwise": ppp.plot_pointwise,
    "report": ppp.plot_check,
    "combined": ppp.plot_fisher_bounds,
    "invariant": ppp.plot_invariant,
    "calibration": ppp.plot_calibration,
}


@pytest.mark.parametrize("name", NAMES)
def test_a_result_of_format_1_opens_whole_prints_and_plots(name, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    with xr.open_datatree(ARCHIVE.extract(f"{name}.nc", tmp_path)) as stored:
        assert stored.attrs["format_version"] == 1
        result = ppp.from_datatree(stored)
    then = pd.read_csv(ARCHIVE.open(f"{name}.csv"))
    now = pd.read_csv(io.StringIO(result.summary().to_csv()))
    pd.testing.assert_frame_equal(now[then.columns], then)
    printed = ARCHIVE.read(f"{name}.txt").decode()
    if isinstance(result, ppp.Report):  # its table now shows fewer of the checks that passed
        assert repr(result).split("\n\n")[0] == printed.split("\n\n")[0]
        assert bool(result.evidence) == (name != "report_stored")
    else:
        assert repr(result) == printed
    assert "<table" in result._repr_html_()
    result.to_datatree().to_netcdf(tmp_path / "again.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "again.nc") as again:
        assert repr(ppp.from_datatree(again)) == repr(result)
    PLOTS[name.partition("_")[0]](result, backend="matplotlib").savefig(tmp_path / "figure.png")
    plt.close("all")


def test_there_is_one_of_each_kind():
    assert {name.partition("_")[0] for name in NAMES} == set(PLOTS)
