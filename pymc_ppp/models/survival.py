"""Recognising survival times that were fitted as a Poisson regression of their events.

The two likelihoods agree, so the posterior is right. But follow-up ends at the event, so the
exposure depends on the response, and replicated counts are not what the study could have seen.
"""

import numpy as np
from scipy import special

from pymc_ppp.core.tails import Array
from pymc_ppp.fit.source import Fit
from pymc_ppp.models.protocol import Likelihood
from pymc_ppp.models.sampled import data_in_law, law_at_draws

MOST_DRAWS, MOST_VALUES = 250, 2**21
LEAST_SPREAD = 0.05  # of a log exposure, beyond what the parameters can account for
POWERS = (0.4, 1.3)
EXPECTED_REPEATS = 4.5  # so many counts above 1 were due, and none came
SHORTFALL = 2.5  # standard errors by which events fail to rise with the exposure


@np.errstate(all="ignore")
def refuse_survival(likelihood: Likelihood, fit: Fit, name: str) -> None:
    """Rare counts may all be 0 or 1 too, so the data must also show that an event ends exposure."""
    unbounded = likelihood.kind == "count" and likelihood.support_size is None
    if not (unbounded and likelihood.has_moments and likelihood.has_tails) or fit.is_prior:
        return
    y = data_in_law(likelihood, fit, name)
    if not np.isin(y[~np.isnan(y)], (0, 1)).all():
        return
    law = law_at_draws(likelihood, fit, int(np.clip(MOST_VALUES // y.size, 30, MOST_DRAWS)))
    means, repeats = np.broadcast_arrays(law.moments()[0], 1 - law.cdf(np.ones((1, *y.shape))))
    used = ~np.isnan(y) & ((means > 0) & (means < np.inf)).all(axis=0)
    if np.ptp(
        means[:, used], axis=0
    ).any():  # with nothing fitted, any mean would pass for exposure
        mean = means[:, used].mean(axis=0)
        exposure = _offset(np.log(means[:, used]), mean)
        if ends_at_event(y[used], mean, exposure, repeats[:, used].mean(axis=0)):
            raise survival_error(name)


def _offset(logs: Array, weights: Array) -> Array:
    """The part of the log mean that no change of the parameters reaches."""
    root = np.sqrt(weights)
    changes = np.vstack([np.ones(logs.shape[1]), logs[1:] - logs[0]]) * root
    coefficients = np.linalg.lstsq(changes.T, logs[0] * root, rcond=1e-6)[0]
    return logs[0] - coefficients @ changes / root


@np.errstate(all="ignore")
def log_exposure(column: Array, mean: Array) -> Array | None:
    """The log of a column of times, if the mean counts grow about in proportion to them.

    Follow-up is shorter where the rate is high, so the power can fall well short of 1.
    """
    logs = np.log(column)
    known = np.isfinite(logs)
    if not known.any() or mean[~known].any() or len(np.unique(logs)) < 3:
        return None
    low, high = (special.softmax(power * logs[known]) @ logs[known] for power in POWERS)
    grows = low < np.average(logs[known], weights=mean[known]) < high
    return np.where(known, logs, 0) if grows else None


def ends_at_event(y: Array, mean: Array, logs: Array, repeats: Array) -> bool:
    """Whether there is an exposure, and events neither repeat nor grow with it as counts would."""
    centred = logs - np.average(logs, weights=mean)
    variance = mean @ centred**2
    if variance < LEAST_SPREAD**2 * mean.sum():
        return False
    return repeats.sum() > EXPECTED_REPEATS or centred @ (y - mean) < -SHORTFALL * variance**0.5


def survival_error(name: str) -> ValueError:
    return ValueError(
        f"{name!r} is 0 or 1 with an exposure that ends at the event: survival times, fitted as "
        "counts. Replicated counts would raise false alarms. Make the times the response, as in "
        "pm.Censored('time', pm.Exponential.dist(rate), None, upper, observed=time)."
    )
