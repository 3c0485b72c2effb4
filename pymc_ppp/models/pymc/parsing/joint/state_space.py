"""Reading the state-space models of pymc-extras."""

from dataclasses import replace

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable

from pymc_ppp.distributions.joint.state_space import StateSpace
from pymc_ppp.models.compat import kalman_system
from pymc_ppp.models.pymc.parsing.joint.inputs import inputs_under
from pymc_ppp.models.pymc.parsing.joint.specification import joint_spec
from pymc_ppp.models.pymc.parsing.specification import LawParameters, LawSpec, NotInTable


def state_space(node: Apply, wanted: LawParameters) -> LawSpec:
    system = kalman_system(node)
    if system is None:
        raise NotInTable
    shape, matrices, jitter = wanted.shape, system.matrices, system.jitter
    selection, transition = matrices["selection"], matrices["transition"]
    # The filter adds its jitter to the covariances of the observations and of the filtered states.
    state_noise = selection @ matrices["state_cov"] @ selection.mT
    arrays: list[Variable] = [
        system.start_mean[..., None],
        system.start_covariance,
        matrices["state_intercept"][..., None],
        transition,
        state_noise + jitter * transition @ transition.mT,
        matrices["obs_intercept"][..., None],
        matrices["design"],
        matrices["obs_cov"] + jitter * np.eye(shape[-1]),
    ]
    places = [wanted.add(pt.atleast_Nd(x, n=3)) for x in arrays]
    for matrix in matrices.values():
        wanted.columns += [(name, x[:, None]) for name, x in inputs_under(matrix, shape[0])]
    spec = joint_spec(lambda at: StateSpace(shape, *map(at, places)), "state-space", event_ndim=2)
    return replace(spec, gap_marker=system.gap_marker)
