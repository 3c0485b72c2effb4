"""Reading the state-space models of pymc-extras."""

from collections.abc import Iterable
from dataclasses import replace

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable

from pymc_ppp.distributions.joint.state_space import StateSpace
from pymc_ppp.models.compat import kalman_filter
from pymc_ppp.models.pymc.parsing.joint.inputs import inputs_under
from pymc_ppp.models.pymc.parsing.joint.kalman import FilterLaw, system_of
from pymc_ppp.models.pymc.parsing.joint.specification import joint_spec
from pymc_ppp.models.pymc.parsing.specification import LawParameters, LawSpec, NotInTable
from pymc_ppp.models.state_space import STATE_SPACE


def filtered(node: Apply, wanted: LawParameters) -> LawSpec:
    """A model whose density comes from a Kalman filter."""
    kalman = kalman_filter(node)
    system = system_of(kalman, wanted) if kalman else None
    if kalman is None or system is None:
        raise NotInTable
    mean, spread = kalman.start
    intercepts, matrices = system[:2], system[2:]
    places = _placed(
        [mean[:, None], spread, *(x[..., None] for x in intercepts), *matrices], wanted
    )
    _add_predictors(system, wanted)
    law, shape = FilterLaw.of(kalman), wanted.shape
    spec = joint_spec(lambda at: law(shape, [*map(at, places)]), STATE_SPACE, event_ndim=2)
    return replace(spec, gap_marker=kalman.gap_marker)


def stationary_autoregression(node: Apply, wanted: LawParameters) -> LawSpec:
    """A SARIMAX or VARMAX that is a pure autoregression, which has no filter from version 0.15.

    Its states are the last values of each series.
    """
    coefficients, slopes, shocks, exogenous, *_ = node.inputs
    series, states = wanted.glance(coefficients).shape
    design = pt.eye(series, states)
    transition = pt.concatenate([coefficients, pt.eye(states - series, states)])
    state_noise = design.T @ shocks @ design
    spread = pt.linalg.solve_discrete_lyapunov(transition, state_noise, method="bilinear")
    regression = (exogenous @ slopes.T)[..., None]
    if node.op.exog_in_observation:
        intercept, mean = regression, pt.zeros((states, 1))
        state_intercept = mean
    else:  # a step takes the next time's regression, and the start is where the first would settle
        intercept = pt.zeros((series, 1))
        state_intercept = design.T @ pt.concatenate([regression[1:], regression[-1:]])
        mean = pt.linalg.solve(pt.eye(states) - transition, state_intercept[0])
    noise, shape = pt.zeros((series, series)), wanted.shape
    arrays = [mean, spread, state_intercept, transition, state_noise, intercept, design, noise]
    places = _placed(arrays, wanted)
    _add_predictors([exogenous], wanted)
    return joint_spec(lambda at: StateSpace(shape, *map(at, places)), STATE_SPACE, event_ndim=2)


def _placed(arrays: Iterable[Variable], wanted: LawParameters) -> list[int]:
    """Each as (times, rows, columns)."""
    return [wanted.add(pt.atleast_Nd(x, n=3)) for x in arrays]


def _add_predictors(matrices: Iterable[Variable], wanted: LawParameters) -> None:
    for matrix in matrices:
        wanted.columns += [(name, x[:, None]) for name, x in inputs_under(matrix, wanted.shape[0])]
