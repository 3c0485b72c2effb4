"""The likelihoods of a PyMC model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from pymc_ppp.core.caveats import Caveat
from pymc_ppp.core.tails import Array
from pymc_ppp.fit.source import Fit
from pymc_ppp.models.protocol import Likelihood
from pymc_ppp.models.pymc.alignment import Alignment, not_the_fits
from pymc_ppp.models.pymc.data import ModelData
from pymc_ppp.models.pymc.graph.conditional import Conditional, condition, shapes_differ
from pymc_ppp.models.pymc.graph.program import Program, evaluate, is_fixed, value_sources
from pymc_ppp.models.pymc.law import ConditionalLaw
from pymc_ppp.models.pymc.parsing.families import read
from pymc_ppp.models.pymc.parsing.specification import LawParameters
from pymc_ppp.models.pymc.provenance import strangers_caveat
from pymc_ppp.models.pymc.structure.groupings import find_groupings
from pymc_ppp.models.pymc.structure.levels import read_structure
from pymc_ppp.models.pymc.structure.predictors import distinct, find_predictors
from pymc_ppp.models.pymc.structure.routes import Upstream

FLAT_PRIORS = ("FlatRV", "HalfFlatRV")


def pymc_likelihoods(model: Any, fit: Fit, names: Sequence[str]) -> dict[str, Likelihood]:
    """The likelihood of each named variable of ``fit.observed``. The model is left as it is."""
    if fit.parameters.attrs.get("modeling_interface") == "bambi" and not fit.is_prior:
        raise ValueError(
            "Bambi made this fit, and shifted its intercepts after sampling. "
            "Pass the bambi.Model itself as model=, not the PyMC model inside it."
        )
    model_data = ModelData(Alignment(model, fit))
    try:
        found = {name: _likelihood(name, model_data) for name in names}
    except (NotImplementedError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(
            f"Cannot evaluate the model's likelihood ({reason}). "
            "Store replicates with pm.sample_posterior_predictive, and pass no model."
        ) from error
    caveats = _caveats(model) + strangers_caveat(model, fit, model_data.alignment)
    return {name: replace(it, caveats=caveats) for name, it in found.items()}


def _likelihood(name: str, model_data: ModelData) -> Likelihood:
    response = model_data.response(name)
    conditional, y = condition(response.rv, model_data), response.values
    wanted = LawParameters(conditional.inputs, conditional.first_draw, y.shape)
    try:
        spec = read(conditional.rv, wanted)
        program = Program(conditional.inputs, wanted.variables)
        first = program(conditional.first_draw)
    except (IndexError, ValueError) as error:
        raise shapes_differ(conditional.parameters) from error
    for shape in (first[place].shape[1 : y.ndim + 1] for place in wanted.aligned):
        if any(size not in (1, full) for size, full in zip(shape, y.shape, strict=True)):
            raise not_the_fits(f"it gives {name!r} the shape {shape}, and the fit's is {y.shape}")
    upstream = Upstream(wanted.fitted, conditional, model_data)
    predictors = find_predictors(upstream, y.shape, conditional.own_data)
    if spec.event_ndim and np.isnan(y).any():
        spec = replace(spec, has_density=False)
    return Likelihood(
        conditional.parameters,
        ConditionalLaw(list(conditional.parameters), program, spec.build, y.shape),
        y.shape,
        response.positions,
        **spec.traits(),
        width=sum(values.size for values in first),
        bounds_from_data=any(_is_from_data(bound, y, conditional) for bound in spec.censoring),
        conditioned=conditional.conditioned or _uses(wanted.fitted, conditional.own_data),
        predictors=distinct([*predictors, *wanted.columns], y),
        groupings=find_groupings(upstream, name, y.shape),
        structure=cache(partial(read_structure, response.rv, model_data)),
    )


def _uses(variables: Sequence[Variable], data: Sequence[Variable]) -> bool:
    """Whether the values of these data, and not just their shape, feed the variables."""
    return not set(data).isdisjoint(value_sources(variables))


def _is_from_data(bound: Variable, y: Array, conditional: Conditional) -> bool:
    """Whether a censoring bound gives away which values were censored.

    A designed bound is the same for all, or is unrelated to the values that fell short of it.
    One read off the data is, for those, a single filler such as ∞, or follows the value.
    """
    if _uses([bound], conditional.own_data):
        return True
    if not is_fixed(bound) or np.size(values := evaluate(bound)) < 2 or values.ndim > y.ndim:
        return False
    seen = ~np.isnan(y)
    bounds, y = np.broadcast_to(values, y.shape)[seen], y[seen]
    if len(np.unique(bounds)) < 2:
        return False
    short = ~np.isclose(bounds, y, rtol=1e-6, atol=0)
    bounds, y = bounds[short], y[short]
    with np.errstate(all="ignore"):
        return any(
            np.allclose(x, x[:1], rtol=1e-6, atol=0) for x in (bounds, bounds - y, bounds / y)
        )


def _caveats(model: Any) -> tuple[Caveat, ...]:
    flat = [rv.name for rv in model.free_RVs if type(rv.owner.op).__name__ in FLAT_PRIORS]
    return (
        *(Caveat("prior", "unproven", f"the prior of {name!r} is flat") for name in flat),
        *(
            Caveat("likelihood", "unproven", f"the replicates ignore the Potential {term.name!r}")
            for term in model.potentials
        ),
    )
