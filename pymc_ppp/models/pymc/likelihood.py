"""The likelihoods of a PyMC model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from pymc_ppp.fit.source import Fit
from pymc_ppp.models.missingness import without_selected_predictors
from pymc_ppp.models.protocol import Likelihood
from pymc_ppp.models.pymc.alignment import Alignment
from pymc_ppp.models.pymc.data import ModelData
from pymc_ppp.models.pymc.graph.conditional import condition, naming_failures
from pymc_ppp.models.pymc.premises import data_caveats, is_bound_from_data, model_caveats, uses
from pymc_ppp.models.pymc.provenance import provenance_caveats
from pymc_ppp.models.pymc.structure.groupings import find_groupings
from pymc_ppp.models.pymc.structure.levels import effect_name, read_structure
from pymc_ppp.models.pymc.structure.predictors import distinct, find_predictors
from pymc_ppp.models.pymc.structure.routes import Upstream
from pymc_ppp.models.pymc.structure.unread import unread_data
from pymc_ppp.models.pymc.tilts import Tilts
from pymc_ppp.models.pymc.verification import verified_reading


def pymc_likelihoods(model: Any, fit: Fit, names: Sequence[str]) -> dict[str, Likelihood]:
    """The likelihood of each named variable of ``fit.observed``. The model is left as it is."""
    if fit.parameters.attrs.get("modeling_interface") == "bambi" and not fit.is_prior:
        raise ValueError(
            "Bambi made this fit, and shifted its intercepts after sampling. "
            "Pass the bambi.Model itself as model=, not the PyMC model inside it."
        )
    model_data, tilts = ModelData(Alignment(model, fit)), Tilts(model)
    found = {name: _likelihood(name, model_data, tilts) for name in names}
    caveats = model_caveats(model) + tilts.caveats(fit.is_prior)
    caveats += provenance_caveats(model, fit, model_data.alignment)
    return {name: replace(own, caveats=caveats + own.caveats) for name, own in found.items()}


def _likelihood(name: str, model_data: ModelData, tilts: Tilts) -> Likelihood:
    response = model_data.response(name)
    conditional, y = condition(response.rv, model_data), response.values
    with naming_failures(name, conditional.parameters):
        spec, given, wanted, first, caveats = verified_reading(
            name, conditional, y, model_data.fit.sample_dims
        )
    upstream = Upstream(wanted.fitted, conditional, model_data)
    predictors = list(find_predictors(upstream, y.shape, conditional.own_data))
    groupings = find_groupings(
        upstream, name, y.shape, partial(effect_name, response.rv, model_data)
    )
    positions = np.where(y.ravel()[response.positions] == spec.gap_marker, -1, response.positions)
    if spec.event_ndim and np.isnan(y).any():
        spec = replace(spec, has_density=False)
    likelihood = Likelihood(
        conditional.parameters,
        given,
        y.shape,
        positions,
        **spec.traits(),
        width=sum(values.size for values in first),
        threads=not given.program.compiles,
        caveats=caveats + data_caveats(model_data.model, model_data.observed(name), y),
        bounds_from_data=any(is_bound_from_data(bound, y, conditional) for bound in spec.censoring),
        conditioned=conditional.conditioned or uses(wanted.fitted, conditional.own_data),
        predictors=distinct([*predictors, *wanted.columns], y),
        unread=unread_data(upstream, conditional, wanted, groupings, model_data.model),
        groupings=groupings,
        structure=cache(partial(read_structure, response.rv, model_data, tilts)),
    )
    return without_selected_predictors(likelihood, y)
