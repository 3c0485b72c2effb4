"""Whether a fit records that an exact sampler made it."""

from collections.abc import Mapping
from typing import Literal, TypeAlias

import xarray as xr

# "unseen" is for plain arrays, as when a conjugate posterior is drawn directly.
Sampler: TypeAlias = Literal["exact", "unknown", "unseen"]

# Only exact samplers are listed, so that a method which is new is not taken for one.
# Each is known by the statistics that it leaves together in ``sample_stats``:
EXACT_STATISTICS = (
    {"diverging", "tree_depth"},  # NUTS in PyMC, NumPyro, BlackJAX and Stan
    {"diverging", "depth"},  # NUTS in nutpie, whose unadjusted MCLMC has no depth
    {"energy", "int_time"},  # Stan's static HMC
    {"accept", "accepted"},  # PyMC's HMC and Metropolis steps
    {"nstep_in", "nstep_out"},  # PyMC's slice sampler
    {"beta", "log_marginal_likelihood"},  # PyMC's SMC
)
# The groups that someone who puts arrays together by hand would fill.
PLAIN_GROUPS = {
    "posterior", "posterior_predictive", "predictions", "log_likelihood", "log_prior", "prior",
    "prior_predictive", "observed_data", "constant_data", "predictions_constant_data",
}  # fmt: skip


def sampler_of(groups: Mapping[str, xr.Dataset]) -> Sampler:
    """It is unknown if some program has left a trace, and no exact sampler has."""
    posterior, stats = (groups.get(name, xr.Dataset()) for name in ("posterior", "sample_stats"))
    if _is_exact(posterior, stats):
        return "exact"
    has_traces = any(
        name not in PLAIN_GROUPS or "inference_library" in group.attrs
        for name, group in groups.items()
        if group
    )
    return "unknown" if has_traces else "unseen"


def _is_exact(posterior: xr.Dataset, stats: xr.Dataset) -> bool:
    if any(names <= set(stats.data_vars) for names in EXACT_STATISTICS):
        return True
    library = {**stats.attrs, **posterior.attrs}.get("inference_library")
    # pm.sample records this time. Its Gibbs steps leave no statistics, and a user may have
    # dropped those of a sampler that it called.
    if "sampling_time" in posterior.attrs and (library == "pymc" or not stats):
        return library in ("pymc", "nutpie", "numpyro", "blackjax")
    # By default NumPyro's MCMC keeps this one statistic; its variational fits have none.
    return library == "emcee" or (library == "numpyro" and "diverging" in stats)
