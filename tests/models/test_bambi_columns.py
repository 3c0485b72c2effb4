"""The columns of a Bambi model's data, named in the arguments."""

import bambi as bmb
import numpy as np
import pandas as pd
import pytest

import pymc_ppp as ppp
from tests.fit.test_column_types import DATES, DAYS, NUMBERS, SIZE, STEPS, Y, assert_same_answer
from tests.fits import SAMPLE, tree

DATA = pd.DataFrame(
    {
        "y": Y,
        "x": np.cos(np.arange(SIZE)),
        "step": STEPS,
        "day": DAYS,
        "week": NUMBERS["own order"],
        "decimal": NUMBERS["decimals"],
        "text": DATES["day first"].astype(object),
        "date": DATES["date objects"],
        "period": DATES["periods"],
        "offsets": DATES["summer time"],
    }
)


@pytest.fixture(scope="module")
def report_of():
    model = bmb.Model("y ~ x", DATA)
    model.build()
    values = {"Intercept": Y.mean(), "x": 0.0, "sigma": Y.std()}
    posterior = {name: (SAMPLE, np.full((1, 8), value)) for name, value in values.items()}
    fit = tree(posterior=posterior, observed_data={"y": ("__obs__", Y)})
    return lambda **declared: ppp.check(fit, model=model, random_seed=0, **declared)


@pytest.mark.parametrize("name", ["week", "decimal", "text", "date", "period", "offsets"])
def test_a_column_by_name_gives_the_plain_answer(report_of, name):
    plain = "step" if name in ("week", "decimal") else "day"
    found, wanted = (report_of(order=own, covariates={"w": own}) for own in (name, plain))
    assert found.verdict == "misfit"
    assert_same_answer(found, wanted)


def test_a_predictor_may_be_passed_again_and_again(report_of):
    report = report_of(covariates={"a": DATA.x, "b": "x", "c": DATA.x.to_numpy()})
    assert report.verdict == report_of().verdict
    assert {"curvature[a]", "curvature[b]"} <= {line.statistic for line in report.lines}
