"""Refusing the replicates that pymc-extras draws for a state-space model.

It draws each time given the observed past, and stores a number for each gap. Such replicates are
not series from the model, so comparing the data with them would raise false alarms.
"""

from pymc_ppp.fit.source import Fit
from pymc_ppp.models.protocol import Likelihood

STATE_SPACE = "state-space"  # the family's name, whether or not its filter could be read
RESPONSE, SERIES_DIM = "obs", "observed_state"  # names that pymc-extras chooses itself


def refuse_unread_filter(likelihood: Likelihood, name: str) -> None:
    if likelihood.family == STATE_SPACE and not likelihood.factored:
        raise ValueError(
            f"Cannot read the Kalman filter of {name!r}: it does not give the density of a "
            "state-space model, or is of a kind that is not known here. Fit with "
            "filter_type='standard', and upgrade pymc-extras and pymc-ppp."
        )


def refuse_stored_forecasts(fit: Fit, name: str) -> None:
    if name == RESPONSE and SERIES_DIM in {*fit.observed[name].dims, *fit.constants.dims}:
        raise ValueError(
            f"The stored replicates of {name!r} are a state-space model's forecasts from the "
            "observed past, so they would raise false alarms. Pass the PyMC model as model=; for "
            "a prior check, with no prior_predictive group in the fit."
        )
