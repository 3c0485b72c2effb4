import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pymc_ppp as ppp
from tests.fits import edited, newcomb_fit, normal

FIT = edited(newcomb_fit(100), observed_data=lambda it: it.where(it["obs"] != 2))
LABELS = np.array(["é/<b>", "two words", "z"] * 22, dtype=object)
RESULTS = {
    "pvalue": lambda: ppp.pvalue(FIT, ["min", 0.9, np.std], model=normal, by=LABELS),
    "by flag": lambda: ppp.pvalue(FIT, "min", by=np.arange(66) < 9),
    "by date": lambda: ppp.pvalue(FIT, "min", by=pd.date_range("2020", periods=2).repeat(33)),
    "by interval": lambda: ppp.pvalue(FIT, "min", by=pd.cut(np.arange(66), 3)),
    "pointwise": lambda: ppp.pointwise(FIT, model=normal),
    "check": lambda: ppp.check(FIT, model=normal, by=LABELS, covariates={"x": np.arange(66.0)}),
    "check, no model": lambda: ppp.check(FIT),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_saved_with_its_fit_comes_back_whole(tmp_path, name):
    result, fit = RESULTS[name](), FIT.copy()
    fit["ppp"] = result.to_datatree()
    fit.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "fit.nc") as stored:
        assert stored["ppp"].attrs["format_version"] == 2
        back = ppp.from_datatree(stored["ppp"])
    (tmp_path / "fit.nc").unlink()
    assert type(back) is type(result) and repr(back) == repr(result)
    xr.testing.assert_equal(back.to_datatree(), result.to_datatree())
    assert max(map(len, repr(back).splitlines())) <= 100


def test_a_newer_format_and_a_plain_fit_are_refused():
    stored = RESULTS["pointwise"]().to_datatree()
    stored.attrs["format_version"] += 1
    with pytest.raises(ValueError, match="Upgrade"):
        ppp.from_datatree(stored)
    with pytest.raises(ValueError, match="not a stored"):
        ppp.from_datatree(FIT)
