"""Predictors whose gaps depend on the response.

Imputation stays right then. But the rows that have the predictor were chosen by their response,
so their residuals would show patterns against it even under a right model.
"""

from dataclasses import replace

import numpy as np
import scipy

from pymc_ppp.core.tails import Array
from pymc_ppp.models.protocol import Likelihood

SELECTED_GAPS = "its gaps depend on the response"
LEVEL = 0.005  # of each of two tests; a dependence that they miss is too weak to fail a check


def without_selected_predictors(likelihood: Likelihood, y: Array) -> Likelihood:
    """``y`` holds the data in the likelihood's shape."""
    predictors = likelihood.predictors
    gapped = {name: gaps for name, x in predictors.items() if (gaps := np.isnan(x)).any()}
    selected = [name for name, gaps in gapped.items() if _depend_on(gaps, y)]
    return replace(
        likelihood,
        predictors={name: x for name, x in predictors.items() if name not in selected},
        unread={**likelihood.unread, **dict.fromkeys(selected, SELECTED_GAPS)},
    )


def _depend_on(gaps: Array, y: Array) -> bool:
    """Whether the responses at the gaps lie higher or lower than the rest, or further out."""
    known = ~np.isnan(y)
    gaps, ranks = np.broadcast_to(gaps, y.shape)[known], scipy.stats.rankdata(y[known])
    if gaps.all() or not gaps.any():
        return False
    scores = (score for score in (ranks, abs(ranks - ranks.mean())) if np.ptp(score))
    return any(scipy.stats.mannwhitneyu(x[gaps], x[~gaps]).pvalue < LEVEL for x in scores)
