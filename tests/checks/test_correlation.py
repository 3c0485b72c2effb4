"""The laws of the checks of correlation and of proportional odds, by simulation."""

import numpy as np
import pytest
from scipy import special, stats

from pymc_ppp.checks.correlation import Correlation
from pymc_ppp.checks.ordinal import ProportionalOdds
from pymc_ppp.design.design import Design
from pymc_ppp.distributions.composite import Categorical
from pymc_ppp.residuals.joint import VectorSource
from pymc_ppp.residuals.residuals import LawResiduals, Residuals
from pymc_ppp.residuals.source import Source


@pytest.mark.parametrize("parts", [3, 10])
def test_correlations_over_rows_with_gaps(parts):
    rng = np.random.default_rng(0)
    seen = rng.random((12, parts)) < 0.8
    table = np.where(seen, np.cumsum(seen).reshape(seen.shape) - 1, -1)
    source = VectorSource(None, Design(seen.sum()), None, table=table, parts=range(parts))
    residuals = Residuals(rng.normal(size=(4000, seen.sum())), rng)
    tails = [check.score(residuals).tails().above for check in Correlation.propose(source)]
    if parts == 3:
        assert len(tails) == 3 and all(stats.kstest(p, "uniform").pvalue > 1e-3 for p in tails)
    else:
        assert len(tails) == 1 and 0.035 < (tails[0] < 0.05).mean() < 0.06


def test_proportional_odds_where_they_hold():
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    p = np.diff(special.expit([-1, 0.5, 2.5] - x[:, None]), prepend=0, append=1)
    law = Categorical(np.broadcast_to(p, (1000, *p.shape)))
    residuals = LawResiduals(law, law.draw(rng, (1000, 60)), rng, support_size=4)
    source = Source(None, Design(60, {"x": x}), None, "ordered", binned=True, support_size=4)
    checks = list(ProportionalOdds.propose(source))
    assert len(checks) == 3
    for check in checks:
        _, tie, above = check.score(residuals).tails()
        assert 0.06 < (above + tie / 2 < 0.1).mean() < 0.13
