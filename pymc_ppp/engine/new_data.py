"""From the arguments that the calls share, to the responses of the fitted rows or of new ones."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ppp.core.caveats import Caveat
from pymc_ppp.core.options import listing, require_choice
from pymc_ppp.core.tails import Array
from pymc_ppp.engine.held_out import HeldOut
from pymc_ppp.engine.request import require_dims, responses_of
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.draws import weights_of
from pymc_ppp.fit.new_rows import columns_by_name, missing_names
from pymc_ppp.fit.overlap import are_training_rows
from pymc_ppp.fit.source import Fit
from pymc_ppp.fit.values import select_names, variable_of
from pymc_ppp.models.held_out.reading import Reading, given_names, read_model, read_predictions
from pymc_ppp.models.resolve import is_model_of, model_or_context, modelled, with_model_data
from pymc_ppp.models.state_space import refuse_stored_forecasts


def requested(
    fit: Fit,
    model: Any,
    new_data: Any,
    seed: int,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    coords: Mapping[str, Any] | None = None,
    data_pairs: Mapping[str, str] | None = None,
    weights: Any = None,
) -> list[Response]:
    """As ``responses_of``; but with ``new_data``, those of its rows."""
    stored = fit.predictive_group == "predictions"
    if new_data is None and not stored:
        responses = responses_of(fit, model, var_names, filter_vars, coords, data_pairs, weights)
        for response in responses:
            if response.likelihood is None and response.paired_name is None:
                refuse_stored_forecasts(fit, response.name)
        notes = _unseen_rows(responses[0].fit, model_or_context(model))
        return [replace(response, notes=notes) for response in responses]
    if stored and model is not None:
        raise ValueError("With model=, new rows get fresh replicates. Leave out group= or model=.")
    model, coords = None if stored else model_or_context(model), coords or {}
    _require_source(fit, model, new_data)
    columns, pairs = columns_by_name(new_data), dict(data_pairs or {})
    fitted = with_model_data(model, replace(fit, predictive_group="posterior_predictive"))
    offered = _predicted(fit, pairs) if stored else modelled(model, list(fitted.observed))
    asked = select_names(offered, var_names, filter_vars)
    lacking = [name for name in asked if name not in given_names(model, offered, columns)]
    if not (names := [name for name in asked if name not in lacking]) or (var_names and lacking):
        raise missing_names(lacking)
    if stored:
        for name in names:
            refuse_stored_forecasts(fit, pairs.get(name, name))
        training = _stored_training(fitted, names)
        reading = read_predictions(fit, {name: pairs.get(name, name) for name in names}, columns)
    else:
        training = {response.name: response for response in responses_of(fitted, model, names)}
        likelihoods = {name: own.likelihood for name, own in training.items() if own.likelihood}
        strict = not isinstance(new_data, pd.DataFrame | xr.Dataset)
        reading = read_model(model, fitted, likelihoods, columns, strict=strict, seed=seed)
    if lacking:
        reading.notes.append(f"Not checked, as new_data lacks its values: {listing(lacking)}.")
    require_dims(coords, reading.fit, names)
    weights = weights_of(weights, fit)
    whole = [_held_out(name, reading, training.get(name)) for name in names]
    return [
        replace(
            response,
            variable=variable_of(response.variable.data, coords),
            paired_name=pairs.get(response.name),
            weights=weights,
        )
        for response in whole
    ]


def _unseen_rows(fit: Fit, model: Any) -> tuple[str, ...]:
    """Rows that the user may believe to have been checked."""
    if is_model_of("pymc", model):
        from pymc_ppp.models.held_out.pymc import changed_data

        if changed := changed_data(model, fit):
            return (
                f"The model now holds other values of {listing(changed)} than the fit. The fit's "
                "training rows were checked; to check new rows, pass them as new_data=.",
            )
    if fit.group("predictions") and not fit.is_prior:
        return (
            "The training rows were checked. For the stored predictions, pass their observed "
            "values as new_data=, and group='predictions'.",
        )
    return ()


def _require_source(fit: Fit, model: Any, new_data: Any) -> None:
    if fit.is_prior:
        raise ValueError("new_data is compared with the posterior predictive. Leave out group=.")
    if fit.predictive_group != "predictions":
        if model is None:
            raise ValueError(
                "new_data needs model=, or stored predictions and group='predictions'."
            )
    elif not fit.group("predictions"):
        raise ValueError(
            "The fit has no predictions. Run pm.sample_posterior_predictive(idata, "
            "predictions=True, extend_inferencedata=True), or pass model= and no group."
        )
    elif new_data is None:
        raise ValueError(
            "group='predictions' needs the values that were observed for the predicted rows. "
            "Pass them as in new_data={'y': y_test}."
        )


def _predicted(fit: Fit, pairs: Mapping[str, str]) -> list[str]:
    """The names of what was predicted: of observed variables, where the fit shows which."""
    stored = [str(name) for name in fit.group("predictions")]
    for name in pairs.values():
        require_choice("predicted variable", name, stored)
    observed = [name for name in stored if name in fit.group("observed_data")]
    return list(dict.fromkeys([*pairs, *observed])) or stored


def _stored_training(fit: Fit, names: Sequence[str]) -> dict[str, Response]:
    observed = fit.observed if fit.group("observed_data") else {}
    kept = (name for name in names if name in observed)
    return {name: Response(fit, variable_of(observed[name], {}), None) for name in kept}


def _held_out(name: str, reading: Reading, training: Response | None) -> HeldOut:
    likelihood = reading.likelihoods.get(name)
    lags = training.lags if training and likelihood else ()
    if likelihood and (likelihood.conditioned or lags):
        text = f"the new values that feed {name!r} say nothing of its parameters"
        caveats = (*likelihood.caveats, Caveat("data", "assumed", text))
        likelihood = replace(likelihood, caveats=caveats)
    variable, notes = variable_of(reading.fit.observed[name], {}), tuple(reading.notes)
    response = HeldOut(
        reading.fit,
        variable,
        likelihood,
        notes=notes,
        training_lags=lags,
        has_new_groups=name in reading.with_new_groups,
    )
    if training and are_training_rows(_table(training, response), _table(response, training)):
        raise ValueError(
            f"new_data holds rows of {name!r} that the model was fitted to. Pass only rows that "
            "it has not seen; to check the training rows, leave out new_data."
        )
    return response


def _table(response: Response, other: Response) -> Array:
    """Its values, beside the predictors that the other has too."""
    own, others = (x.likelihood.predictors if x.likelihood else {} for x in (response, other))
    columns = (response.flattened(own[name]) for name in sorted(own.keys() & others))
    return np.column_stack([response.variable.values, *columns])
