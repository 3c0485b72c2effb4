import numpy as np
import pymc as pm
import pytest

import pymc_ppp as ppp
from tests.fits import SAMPLE, tree


def test_a_fit_with_no_data_takes_them_from_the_model():
    """As ``nutpie.sample`` returns it, with the transformed variables too."""
    rng = np.random.default_rng(0)
    x, y, site = rng.normal(size=12), rng.normal(size=12), np.arange(12) % 3
    with pm.Model(coords={"obs": range(12)}) as model:
        pm.Data("site", site, dims="obs")
        mean = pm.Normal("b") * pm.Data("x", x, dims="obs")
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=y, dims="obs")
    b, log_sigma = rng.normal(0, 0.2, (2, 2, 20))
    draws = {"b": b, "sigma": np.exp(log_sigma), "sigma_log__": log_sigma}
    posterior = {name: (SAMPLE, values) for name, values in draws.items()}
    whole = tree(
        posterior=posterior,
        observed_data={"y": ("obs", y)},
        constant_data={"x": ("obs", x), "site": ("obs", site)},
    )
    bare = tree(posterior=posterior)
    found, wanted = (ppp.pvalue(fit, "max", model=model, by="site") for fit in (bare, whole))
    assert found.p.equals(wanted.p) and "observed_data" not in bare
    with pytest.raises(ValueError, match="no observed_data"):
        ppp.check(bare)
