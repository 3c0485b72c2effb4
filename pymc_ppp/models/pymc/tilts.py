"""The factors of a model's density that belong to no variable's distribution.

Potentials are such factors, and so are transforms that narrow a variable. One that constrains a
prior changes the law of the variables that it reads, and of all that lie above those. One that
holds data leaves the likelihoods beside it with only a part of theirs.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_ppp.core.caveats import Caveat
from pymc_ppp.fit.observed import OBSERVED_PART
from pymc_ppp.models.compat import CensoredRV, distribution_name
from pymc_ppp.models.pymc.dependence import Dependence
from pymc_ppp.models.pymc.graph.lowering import lowered
from pymc_ppp.models.pymc.graph.program import evaluate, is_uncertain
from pymc_ppp.models.pymc.potentials import holds_data, suits_a_tail
from pymc_ppp.models.pymc.transforms import Narrowing, narrowed_variables
from pymc_ppp.models.refusal import Refusal

CENSOR = (
    "Give all the rows to one variable with observed=, and censored ones through pm.Censored. "
    "If that term only constrains a prior, write it as the prior's own distribution."
)


class Tilts:
    """What a model's Potentials and transforms do to its variables."""

    def __init__(self, model: Any) -> None:
        self.model, self.dependence = model, Dependence(model)
        self.narrowed: dict[Variable, Narrowing] = narrowed_variables(self.dependence)

    @cached_property
    def changed_priors(self) -> dict[Variable, str]:
        """The free variables that other terms draw away from their priors, each with the reason."""
        dependence = self.dependence
        reasons: dict[Variable, str] = {}
        for rv in self.narrowed:
            above = dependence.above(dependence.parents(rv))
            reasons |= dict.fromkeys(above, f"the transform of {rv.name} may change its prior")
        for potential in self.model.potentials:
            above = dependence.above(self._touched(potential))
            reasons |= dict.fromkeys(above, f"the Potential {potential.name} changes its prior")
        return reasons

    def caveats(self, from_prior: bool) -> tuple[Caveat, ...]:
        """Part of a proper prior is proper too, but a slice of it, as for a fixed sum, may not be.

        ``from_prior`` says that the draws are those of PyMC's forward sampler.
        """
        caveats = []
        for rv, narrowing in self.narrowed.items():
            if from_prior:
                text = f"the prior draws ignore the transform of {rv.name!r}"
                caveats.append(Caveat("prior", "unproven", text))
            elif narrowing is Narrowing.UNKNOWN:
                text = f"the transform of {rv.name!r} leaves its prior proper"
                caveats.append(Caveat("prior", "assumed", text))
        return tuple(caveats)

    def refusals(self) -> dict[str, Refusal]:
        """The observed variables that can get no verdict, under the user's names."""
        dependence, found = self.dependence, {}
        holders = list(self._holders_of_data())
        for rv in self.model.observed_RVs:
            name = rv.name.removesuffix(OBSERVED_PART) if self._is_part(rv) else rv.name
            if self.model.rvs_to_transforms[rv] is not None:
                reason = "its transform makes PyMC fit other values than the observed ones"
                found[name] = Refusal(reason, "Leave out its transform=, and fit the model again.")
            for holder, read in holders:
                if rv in read or dependence.above(read) & dependence.above(dependence.parents(rv)):
                    reason = f"{holder} seems to hold data on its parameters (use pm.Censored)"
                    found[name] = Refusal(reason, CENSOR)
        return found

    def _is_part(self, rv: Variable) -> bool:
        """Whether it is what PyMC made of the known values of a variable with gaps."""
        return rv.name.removesuffix(OBSERVED_PART) in self.model.named_vars

    def _touched(self, potential: Variable) -> set[Variable]:
        return self.dependence.read_by([self.dependence.plain[potential]])

    def _holders_of_data(self) -> Iterator[tuple[str, set[Variable]]]:
        """Each term that holds data, with the random variables that it reads."""
        shapes = self.model.eval_rv_shapes() if self.model.potentials else {}
        for potential in self.model.potentials:
            touched = self._touched(potential)
            imputes = any(map(self._stands_for_data, touched))
            if imputes or holds_data(potential, self.dependence, shapes):
                yield f"the Potential {potential.name}", touched
        for rv in filter(self._stands_for_data, self.narrowed):
            yield f"the bounded variable {rv.name}", {rv}
        for rv in filter(self._is_all_censored, self.model.observed_RVs):
            yield f"the wholly censored {rv.name}", self.dependence.parents(rv)
        for rv in filter(self._is_trick, self.model.observed_RVs):
            yield f"the constant variable {rv.name}", self.dependence.parents(rv)

    def _is_trick(self, rv: Variable) -> bool:
        """Whether it may add another variable's censored rows, by the ones or the zeros trick."""
        dependence, node = self.dependence, self.dependence.plain[rv].owner
        family, parents = distribution_name(node.op), dependence.parents(rv)
        if family not in ("bernoulli", "binomial", "poisson") or not parents:
            return False
        observed = (x for x in self.model.observed_RVs if x is not rv)
        others = (x for x in observed if distribution_name(dependence.plain[x].owner.op) != family)
        if not any(suits_a_tail(parents, other, dependence) for other in others):
            return False
        [y] = lowered([self.model.rvs_to_values[rv]], {})
        top = {"bernoulli": 1, "binomial": node.op.dist_params(node)[0], "poisson": 0}[family]
        [is_constant] = lowered([pt.eq(y, 0).all() | pt.eq(y, top).all()], {})
        return not is_uncertain(is_constant) and bool(evaluate(is_constant))

    def _is_all_censored(self, rv: Variable) -> bool:
        """Whether every value is at a bound, as when the censored rows are set apart."""
        node = self.dependence.plain[rv].owner
        if not isinstance(node.op, CensoredRV) or len(self.model.observed_RVs) == 1:
            return False
        [y] = lowered([self.model.rvs_to_values[rv]], {})
        _, lower, upper = node.inputs
        at_bound = pt.eq(y, lower) | pt.eq(y, upper)
        return not is_uncertain(at_bound) and bool(evaluate(at_bound).all())

    def _stands_for_data(self, rv: Variable) -> bool:
        """Whether it feeds no data and shares their parameters, as imputed censored values do."""
        feeding = self._feeding_data
        return rv not in feeding and not feeding.isdisjoint(self.dependence.parents(rv))

    @cached_property
    def _feeding_data(self) -> set[Variable]:
        parents = (self.dependence.parents(rv) for rv in self.model.observed_RVs)
        return self.dependence.above(set().union(*parents))
