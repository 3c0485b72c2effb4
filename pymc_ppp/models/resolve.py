"""From whatever was passed as ``model`` to a likelihood for each observed variable."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from pymc_ppp.core.options import listing
from pymc_ppp.fit.source import Fit
from pymc_ppp.models.declared import with_declared
from pymc_ppp.models.protocol import Likelihood
from pymc_ppp.models.refusal import Refusal
from pymc_ppp.models.scipy import scipy_likelihood
from pymc_ppp.models.state_space import refuse_unread_filter
from pymc_ppp.models.support import within_support
from pymc_ppp.models.survival import refuse_survival


def model_or_context(model: Any) -> Any:
    """The model given, or else the one in context. There can be none before PyMC is imported."""
    if model is None and "pymc" in sys.modules:
        return sys.modules["pymc"].Model.get_context(error_if_none=False)
    if is_model_of("bambi", model):
        from pymc_ppp.models.bambi import built

        return built(model)
    return model


def is_model_of(library: str, model: Any) -> bool:
    return library in sys.modules and isinstance(model, sys.modules[library].Model)


def with_model_data(model: Any, fit: Fit) -> Fit:
    """The fit with the data that only the model holds: Bambi's columns, or all, after nutpie."""
    if is_model_of("bambi", model):
        from pymc_ppp.models.bambi import with_data_columns

        return with_data_columns(model, with_model_data(model.backend.model, fit))
    if not is_model_of("pymc", model):
        return fit
    if model.potentials and not model.observed_RVs:
        names = listing(potential.name for potential in model.potentials)
        raise ValueError(
            f"The model has no observed variable: its likelihood is a Potential ({names}), which "
            "says neither what the data are nor how they vary. Write it as a distribution with "
            "observed=, such as pm.CustomDist('y', *parameters, logp=logp, logcdf=logcdf, "
            "observed=y) or pm.Censored, and fit it again."
        )
    if fit.group("observed_data"):
        return fit
    from pymc_ppp.models.compat import held_data

    held = held_data(model)
    return fit.with_groups(**{name: fit.group(name) or held[name] for name in held})


def modelled(model: Any, names: Sequence[str]) -> list[str]:
    """Those of the fit's observed variables that a model describes; all, if it describes none."""
    if is_model_of("bambi", model):
        return modelled(model.backend.model, names)
    if is_model_of("pymc", model):
        from pymc_ppp.models.pymc.data import observed_by

        return observed_by(model, names) or list(names)
    return [name for name in names if isinstance(model, Mapping) and name in model] or list(names)


def refusals_of(model: Any) -> dict[str, Refusal]:
    """The observed variables whose likelihood is not the law of their data."""
    if is_model_of("bambi", model):
        return refusals_of(model.backend.model)
    if not is_model_of("pymc", model):
        return {}
    from pymc_ppp.models.pymc.tilts import Tilts

    return Tilts(model).refusals()


def likelihoods_of(model: Any, fit: Fit, names: Sequence[str]) -> dict[str, Likelihood]:
    """The likelihood of each named variable, if its data are such as it could have given."""
    likelihoods = {}
    for name, likelihood in _read(model, fit, names).items():
        refuse_unread_filter(likelihood, name)
        likelihoods[name] = within_support(likelihood, fit, name)
        refuse_survival(likelihood, fit, name)
    return likelihoods


def _read(model: Any, fit: Fit, names: Sequence[str]) -> dict[str, Likelihood]:
    if is_model_of("pymc", model):
        from pymc_ppp.models.pymc.likelihood import pymc_likelihoods

        return pymc_likelihoods(model, fit, names)
    if is_model_of("bambi", model):
        from pymc_ppp.models.bambi import bambi_likelihoods

        return bambi_likelihoods(model, fit, names)
    if not isinstance(model, Mapping) and not callable(model):
        raise TypeError(
            "model must be a PyMC model, a Bambi model, or a function that returns a SciPy "
            f"distribution, not a {type(model).__name__}."
        )
    functions = model if isinstance(model, Mapping) else {names[0]: model}
    if set(names) - set(functions):
        raise ValueError(
            f"The observed variables are {listing(names)}, and each needs its own function. "
            "Pass model={name: function, ...}, or choose one with var_names=."
        )
    found = {name: scipy_likelihood(functions[name], fit, name) for name in names}
    return {name: with_declared(found[name], functions, fit) for name in names}
