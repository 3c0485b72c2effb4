"""A likelihood at a few of the fit's draws, for learning how it behaves."""

import math

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.fit.draws import pair
from pymc_ppp.fit.source import Fit
from pymc_ppp.models.protocol import Law, Likelihood


def law_at_draws(likelihood: Likelihood, fit: Fit, count: int) -> Law:
    """The law at up to ``count`` draws, spread along the first chain."""
    if not likelihood.parameters:
        return likelihood.given({}, 1)
    draws, stored = pair(list(likelihood.parameters.values()), fit.sample_dims, None)
    picks = np.arange(0, draws.available, max(draws.available // count, 1))[:count]
    rows = (np.asarray(array.rows(0, picks)) for array in stored)
    return likelihood.given(dict(zip(likelihood.parameters, rows, strict=True)), len(picks))


def data_in_law(likelihood: Likelihood, fit: Fit, name: str) -> Array:
    """The data in the law's own shape, with NaN at gaps."""
    y = np.full(math.prod(likelihood.shape), np.nan)
    known = likelihood.positions >= 0
    y[likelihood.positions[known]] = fit.observed[name].values[known]
    return y.reshape(likelihood.shape)
