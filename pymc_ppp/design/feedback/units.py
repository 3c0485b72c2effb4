"""Signs of feedback and dropout in the units' means and sizes, which need no order of the rows."""

import numpy as np
import pandas as pd
from scipy import special

from pymc_ppp.core.tails import TINY, Array
from pymc_ppp.design.feedback.panel import Panel, correlation_scores, score

GLANCE = 1000  # values, which show whether a response is binary
CENTRED = 0.01  # of the response's range; its units' means then differ only by rounding
RELEVANT = 2.0  # the z-score from which a column's means have a bearing on the response's


def closeness_scores(panel: Panel, columns: Array) -> Array:
    """How much better the units' means of each column predict their responses than noise allows.

    If a column is fixed, the rows' noise stays in the units' mean responses. A moving average or a
    staircase takes that noise up. These are the z-scores of an F ratio that is too small. A
    positive response is tried on the log scale too, as such columns are often made on it.
    """
    if np.ptp(panel.means(panel.y[None])) < CENTRED:  # centring has taken the noise up itself
        return np.zeros(len(columns))
    scores = _closeness(panel, columns)
    values = panel.values[np.isfinite(panel.values)]
    if values.min(initial=0) >= 0 and len(np.unique(values[:GLANCE])) > 2:
        logs = np.log(panel.values) if values.min() > 0 else np.log1p(panel.values)
        logged = Panel(panel.design, panel.units, logs)
        scores = np.maximum(scores, _closeness(logged, columns))
    return scores


def _closeness(panel: Panel, columns: Array) -> Array:
    y, design, count = panel.adjusted[None], panel.design, len(panel.sizes)
    noise, basis = panel.noise, design.span_with(None).basis
    slopes = np.linalg.lstsq(panel.within(basis).T, panel.within(y)[0], rcond=1e-9)[0]
    means = panel.means(np.vstack([y - slopes @ basis, columns]))
    means = (means - (means @ panel.sizes)[:, None] / design.size) * np.sqrt(panel.sizes)
    effects, predictors = means[0], means[1:]
    explained = (predictors @ effects) ** 2 / (np.vecdot(predictors, predictors) + TINY)
    left = np.maximum(effects @ effects - explained, TINY) / (count - 2)
    freedom = max(panel.span.freedom, 1)
    ratios = left / (noise @ noise / freedom + TINY)
    scores = -special.ndtri(special.fdtr(count - 2, freedom, ratios).clip(min=TINY))
    return np.where(explained > RELEVANT**2 * left, scores, 0)


def size_scores(panel: Panel, columns: Array) -> Array:
    """How far the units' means of each column go with their sizes, as a visit's number does."""
    return correlation_scores(panel.means(columns).round(12), 1.0 * panel.sizes)


def dropout_score(panel: Panel) -> float:
    """How far the units' sizes go with their responses, or with how widely those vary."""
    (residuals,) = panel.design.span_with(None).removed(_ranks(panel.y)[None])
    means = panel.means(np.array([residuals, residuals**2]))
    sizes = _ranks(panel.sizes)
    centred = means - means.mean(axis=1, keepdims=True)
    return float(np.abs(score(sizes - sizes.mean(), centred)).max())


def _ranks(values: Array) -> Array:
    return pd.Series(values).rank().to_numpy()  # scipy.stats takes half a second to import
