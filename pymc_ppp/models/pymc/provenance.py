"""Telling a fit of a larger model from one whose posterior has gained derived variables."""

from typing import Any

import numpy as np
import pytensor
from pymc.initial_point import make_initial_point_fn
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode
from pytensor.graph.rewriting.db import RewriteDatabaseQuery

from pymc_ppp.core.caveats import Caveat
from pymc_ppp.core.options import listing
from pymc_ppp.fit.source import Fit
from pymc_ppp.models.pymc.alignment import Alignment, NotTheFits
from pymc_ppp.models.pymc.graph.program import REWRITES

AGREEMENT = 0.01  # of a change in log density; rounding is far below, another model far above


def strangers_caveat(model: Any, fit: Fit, alignment: Alignment) -> tuple[Caveat, ...]:
    """Refuse a posterior that another model made; if there is no telling, give a caveat."""
    known = {*model.named_vars, *(value.name for value in model.value_vars)}
    strangers = [name for name in fit.parameters.data_vars if name not in known]
    if not strangers:
        return ()
    stats = fit.group("sample_stats")
    recorded = stats.get("lp", stats.get("logp"))
    if recorded is None or not _is_as_sampled(model, fit):
        text = f"the model does not name {listing(strangers)}, so the fit may be another's"
        return (Caveat("likelihood", "unproven", text),)
    draws = fit.parameters[[rv.name for rv in model.free_RVs]]
    ends = [dict.fromkeys(fit.sample_dims, end) for end in (0, -1)]
    try:
        theirs = [
            float(recorded.sel({dim: draws[dim][i] for dim, i in end.items()})) for end in ends
        ]
    except KeyError:  # the posterior was relabelled or stacked, and the statistics were not
        return ()
    ours = _log_densities(
        model, alignment, [draws.isel({k: [i] for k, i in end.items()}) for end in ends]
    )
    # Samplers differ in the constant and in the sign.
    gap = abs(abs(ours[0] - ours[1]) - abs(theirs[0] - theirs[1]))
    if gap > AGREEMENT + 1e-5 * abs(theirs[0]):
        raise NotTheFits(
            f"it does not name {listing(strangers)}, and its log density is not the sampler's"
        )
    return ()


def _is_as_sampled(model: Any, fit: Fit) -> bool:
    """Whether one gradient sampler moved every variable, on the data that the model holds now."""
    stored: dict[Any, Any] = {**fit.observed, **fit.constants}
    data = [x for x in model.named_vars.values() if isinstance(x, SharedVariable)]
    return (
        not fit.is_prior
        and not model.discrete_value_vars
        and "energy" in fit.group("sample_stats")
        and all(rv.name in fit.parameters for rv in model.free_RVs)
        and all(np.array_equal(stored.get(x.name, ()), x.get_value()) for x in data)
    )


def _log_densities(model: Any, alignment: Alignment, draws: list[Any]) -> list[float]:
    def point(draw: Any) -> dict[str, Any]:
        values = {rv: alignment.ordered(rv.name, draw[rv.name], rv.ndim) for rv in model.free_RVs}
        plain = {rv: x.values.reshape(x.shape[x.ndim - rv.ndim :]) for rv, x in values.items()}
        return make_initial_point_fn(model=model, overrides=plain)(0)

    # PyMC 5's sample_posterior_predictive leaves the observed variables in the model twice.
    terms = list(dict.fromkeys(model.basic_RVs + model.potentials))
    rewrites = RewriteDatabaseQuery(["fast_compile", *REWRITES], exclude=["cxx_only"])
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        log_density = model.compile_logp(terms, mode=Mode("py", rewrites))
        return [float(log_density(point(draw))) for draw in draws]
