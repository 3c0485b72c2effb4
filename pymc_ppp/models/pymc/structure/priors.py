"""The prior of a free variable, as a function of a batch of draws."""

from collections.abc import Callable, Mapping
from functools import partial

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_ppp.core.tails import Array
from pymc_ppp.models.latent import Autoregressive, Correlated, ZeroSum, independent
from pymc_ppp.models.pymc.graph.conditional import Conditional
from pymc_ppp.models.pymc.graph.program import Program
from pymc_ppp.models.pymc.law import ConditionalLaw
from pymc_ppp.models.pymc.parsing.families import read
from pymc_ppp.models.pymc.parsing.specification import LawParameters, LawSpec
from pymc_ppp.models.structure import LevelLaw

MOST_CORRELATED = 10  # a longer Normal vector is a field, and not one group's effects


class Unreadable(Exception):
    """Why a free variable cannot be checked."""


def scalar_law(
    rv: Variable, prior: Conditional, shape: tuple[int, ...]
) -> tuple[ConditionalLaw, LawSpec]:
    """The law of independent, continuous values, whose parameters come from the prior's inputs."""
    if getattr(rv.owner.op, "ndim_supp", 0):
        family = type(rv.owner.op).__name__.strip("_").removesuffix("RV")
        raise Unreadable(f"its {family} prior is a joint one")
    if not rv.dtype.startswith("float"):
        raise Unreadable("it is discrete")
    wanted = LawParameters(prior.inputs, prior.first_draw, shape)
    spec = read(rv, wanted)
    if not (spec.has_tails and spec.has_density and spec.smooth):
        raise Unreadable("its prior has no continuous distribution function")
    program = Program(prior.inputs, wanted.variables)
    return ConditionalLaw(list(prior.parameters), program, spec.build, shape), spec


def level_law(
    prior: Conditional, shape: tuple[int, ...]
) -> Callable[[Mapping[str, Array], int], LevelLaw]:
    node = prior.rv.owner
    family = type(node.op).__name__
    if family == "ZeroSumNormalRV":
        sigma = pt.atleast_Nd(node.op.dist_params(node)[0], n=len(shape))
        return _Built(partial(ZeroSum, axes=node.op.ndim_supp), prior, [sigma])
    if family == "MvNormalRV" and shape[-1] <= MOST_CORRELATED:
        mean, covariance = node.op.dist_params(node)
        root = pt.atleast_Nd(pt.linalg.cholesky(covariance), n=len(shape) + 1)
        return _Built(Correlated, prior, [pt.atleast_Nd(mean, n=len(shape)), root])
    if family == "RandomWalkRV":
        return _Series(node.inputs[1], pt.ones(1), prior, shape, order=1)
    if family == "AutoRegressiveRV":
        rho, sigma = node.inputs[:2]
        drift, lags = (rho[..., 0], rho[..., 1:]) if node.op.constant_term else (0.0, rho)
        return _Series(pm.Normal.dist(drift, sigma), lags, prior, shape, order=node.op.ar_order)
    given, spec = scalar_law(prior.rv, prior, shape)
    return partial(independent, given, spec.normal)


class _Built:
    """A law made from the values of a few graphs."""

    def __init__(
        self, law: Callable[..., LevelLaw], prior: Conditional, graphs: list[Variable]
    ) -> None:
        self.law, self.names = law, list(prior.parameters)
        self.program = Program(prior.inputs, graphs)

    def __call__(self, values: Mapping[str, Array], draws: int) -> LevelLaw:
        return self.law(*self.program([values[name] for name in self.names]))


class _Series:
    def __init__(
        self, step: Variable, lags: Variable, prior: Conditional, shape: tuple[int, ...], order: int
    ) -> None:
        given, spec = scalar_law(step, prior, (shape[-1] - order, *shape[:-1]))
        self.innovations = partial(independent, given, spec.normal)
        self.names = list(prior.parameters)
        self.lags = Program(prior.inputs, [pt.atleast_Nd(lags * pt.ones(order), n=len(shape))])

    def __call__(self, values: Mapping[str, Array], draws: int) -> LevelLaw:
        (lags,) = self.lags([values[name] for name in self.names])
        return Autoregressive(self.innovations(values, draws), lags)
