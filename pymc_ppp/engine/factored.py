"""A response whose law is factored into conditionals."""

import math
from typing import Any

import numpy as np

from pymc_ppp.core.tails import Array
from pymc_ppp.distributions.joint.law import JointLaw
from pymc_ppp.engine.response import Predictive, Response

FACTORING_WORK = 2**33  # in cubed rows of a covariance: a few seconds
FEWEST_DRAWS = 16


def is_factored(response: Response) -> bool:
    """Whether its conditionals may be used: every proof needs θ drawn given the data."""
    likelihood = response.likelihood
    return likelihood is not None and likelihood.factored and not response.fit.is_prior


def joint_law(predictive: Predictive) -> JointLaw:
    law: Any = predictive.law.law
    return law.part


def whole_data(response: Response) -> Array:
    """As (1, *shape), with NaN at gaps. What ``coords`` leaves out is still conditioned on."""
    likelihood, variable = response.likelihood, response.variable
    assert likelihood is not None
    y, positions = np.full(math.prod(likelihood.shape), np.nan), np.ravel(likelihood.positions)
    y[positions[positions >= 0]] = variable.data.values.ravel()[positions >= 0]
    y[response.places] = variable.values
    return y.reshape(1, *likelihood.shape)


def affordable_draws(response: Response) -> int:
    """Any number of draws is valid if it is fixed from the sizes alone."""
    likelihood = response.likelihood
    assert likelihood is not None
    rows = max(likelihood.width / math.prod(likelihood.shape), 1)  # of a covariance, if it has one
    return max(int(FACTORING_WORK / (max(likelihood.width, 1) * rows)), FEWEST_DRAWS)
