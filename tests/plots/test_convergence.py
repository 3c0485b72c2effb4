import numpy as np
import pytest

import pymc_ppp as ppp
from tests.fits import newcomb_fit, normal


@pytest.fixture(scope="module")
def fit():
    return newcomb_fit(draws=100)


def test_both_estimators_run_to_their_values(fit, backend, drawn):
    result = ppp.pvalue(fit, ["std", "min"], model=normal, random_seed=1)
    pc = ppp.plot_convergence(result, backend=backend)
    spread, smallest = drawn(pc, 0), drawn(pc, 1)
    rows = result.variables["y"].sel(statistic="std")
    above = (rows["replicated"] > rows["realised"]).values.ravel()
    draws, counted = spread.xy("indicator")
    np.testing.assert_allclose(counted, [above[: int(n)].mean() for n in draws])
    np.testing.assert_allclose(spread.xy("tail")[:, -1], [400, rows["p"]])
    assert not spread.is_log("y") and spread.artist("tail_error") is not None

    lower = float(result.p_lower["y"].sel(statistic="min"))
    assert smallest.is_log("y") and f"p_lower ~ {lower:.1g}" in smallest.title
    assert smallest.xy("tail")[1, -1] == pytest.approx(lower, rel=1e-6)
    assert smallest.limits("y")[0] < lower == smallest.rule("final", "y")
    assert np.isnan(smallest.xy("indicator")[1]).all()
    assert smallest.xy("limit")[1, -1] == pytest.approx(2 / 401)


def test_with_no_model_there_is_only_the_indicator(fit, drawn, assert_tidy):
    pc = ppp.plot_convergence(ppp.pvalue(fit, {"std": "std", "undefined": lambda y: np.nan}))
    assert drawn(pc).legend == {"indicator, ± 2 errors", "from all draws"}
    assert drawn(pc, 1).title == "y[undefined] p is undefined"
    assert_tidy(pc)


def test_too_many_groups_are_refused(fit):
    with pytest.raises(ValueError, match=r"more than 40 panels\. Choose some"):
        ppp.plot_convergence(ppp.pvalue(fit, "mean", by=np.arange(66)))
