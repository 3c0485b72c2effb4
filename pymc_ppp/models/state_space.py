"""Refusing the replicates that pymc-extras draws for a state-space model.

It draws each time given the observed past, and stores a number for each gap. Such replicates are
not series from the model, so comparing the data with them would raise false alarms.
"""

from pymc_ppp.fit.source import Fit
from pymc_ppp.models.protocol import Likelihood

STATE_SPACE = "state-space"  # the family's name, whether or not its filter could be read
RESPONSE, SERIES_DIM = "obs", "observed_state"  # names that pymc-extras chooses itself
CURES = {
    "posterior_predictive": "Pass the PyMC model as model=.",
    "prior_predictive": "Pass the PyMC model as model=, and a fit without that group.",
    "predictions": "Store the result of its forecast() instead, and name that in data_pairs=.",
}


def refuse_unread_filter(likelihood: Likelihood, name: str) -> None:
    if likelihood.family == STATE_SPACE and not likelihood.factored:
        raise ValueError(
            f"Cannot read the Kalman filter of {name!r}: it does not give the density of a "
            "state-space model, or is of a kind that is not known here. Fit with "
            "filter_type='standard', and upgrade pymc-extras and pymc-ppp."
        )


def refuse_stored_forecasts(fit: Fit, name: str) -> None:
    """For a variable whose stored replicates, or stored predictions, would be read."""
    stored = fit.group(fit.predictive_group)
    if name == RESPONSE and name in stored and SERIES_DIM in {*stored.dims, *fit.constants.dims}:
        raise ValueError(
            f"The stored replicates of {name!r} are a state-space model's forecasts from the "
            f"observed past, so they would raise false alarms. {CURES[fit.predictive_group]}"
        )
