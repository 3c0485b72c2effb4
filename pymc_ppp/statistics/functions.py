"""Measures of a ``Statistic``: by counting replicates, by an exact tail, or by its ``null``."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from pymc_ppp.core.tails import Array, Tails
from pymc_ppp.engine.discrepancy import Discrepancy, Score, counted, element_labels, rounding_noise
from pymc_ppp.engine.response import Inputs, Predictive, Response
from pymc_ppp.fit.arguments import Arguments, look_up, required_names
from pymc_ppp.fit.strata import Strata
from pymc_ppp.fit.values import Observed
from pymc_ppp.models.scipy import ScipyFunction, probe_size
from pymc_ppp.statistics.calling import Piece, Values, caller_of, pieces_of
from pymc_ppp.statistics.exact import ExactTails, exact_tails, resolution_of
from pymc_ppp.statistics.named import PASS_ON_NAN, is_ours
from pymc_ppp.statistics.statistic import Statistic

PRIOR_REFUSAL = (
    "With prior draws, only statistics of the data alone give a valid p-value, by the indicator: "
    "every other proof needs parameters drawn given the data. {}"
)


@dataclass(frozen=True)
class _Evaluator:
    """A statistic of the data and of the replicates, as (draws, strata, elements)."""

    call: Callable[[Array, Values], Array]
    strata: Strata
    values: Array
    observed: Array | None = None  # computed once, if the statistic has no parameters
    noise: Array | float = 0.0
    passes_on_nan: bool = False

    def realised(self, predictive: Predictive) -> Array:
        if self.observed is not None:
            return self.observed
        data = np.broadcast_to(self.values, (predictive.size, len(self.values)))
        return self.call(data, predictive.batch.values)

    def replicated(self, predictive: Predictive) -> Array:
        if self.passes_on_nan or not predictive.has_nan:
            return self.call(predictive.replicates, predictive.batch.values)
        # A comparison or a sort would take NaN for a value, so such data sets are never measured.
        lost = np.isnan(predictive.replicates)
        result = self.call(
            np.where(lost, self.values, predictive.replicates), predictive.batch.values
        )
        broken = self.strata.reduce(partial(np.any, axis=-1), lost) > 0
        return np.where(broken[..., None], np.nan, result)

    def count(self, predictive: Predictive) -> Score:
        return counted(
            self.realised(predictive), self.replicated(predictive), len(self.values), self.noise
        )

    def exact(self, tails: ExactTails, predictive: Predictive) -> Score:
        realised = self.realised(predictive)
        below, tie, above = tails(predictive.law, self.strata, realised[0, :, 0])
        tie = tie[..., None] if tie.ndim else tie
        return Score(Tails(below[..., None], tie, above[..., None]), realised)


def statistic_discrepancy(
    statistic: Statistic, label: str, response: Response, strata: Strata, estimator: str
) -> Discrepancy:
    """The tail estimator if it is allowed and exists; otherwise the indicator."""
    owner = f"The statistic {label!r}"
    ours, names = is_ours(statistic), required_names(statistic.function, skip=1)
    lookup = look_up(names, owner, response.fit, response.variable.data)
    if response.fit.is_prior and lookup.inputs:
        raise ValueError(PRIOR_REFUSAL.format(f"{owner} has parameters."))
    by_null = statistic.null is not None and estimator != "indicator" and not response.fit.is_prior
    with np.errstate(all="ignore"):
        evaluator, elements = _evaluator(statistic, label, lookup, response, strata, by_null)
    discrepancy = Discrepancy(
        element_labels(label, elements),
        "indicator",
        evaluator.count,
        inputs=lookup.inputs,
        parametric=bool(lookup.inputs),
        threads=ours,
    )
    if by_null:
        return _by_null(discrepancy, statistic, evaluator, response, response.variable)
    if ours and estimator != "indicator" and (tails := exact_tails(statistic, response, strata)):
        read = partial(evaluator.exact, tails)
        return replace(
            discrepancy,
            estimator="tail",
            read=read,
            replicate=evaluator.replicated,
            resolution=resolution_of(tails),
        )
    return discrepancy


@dataclass(frozen=True)
class _OfResiduals(_Evaluator):
    """Given θ, a replicate's residuals are independent standard Normals, so no data are drawn."""

    residuals: Callable[[Predictive], Array] = field(kw_only=True)
    replicates: Callable[[Predictive], Array] | None = field(kw_only=True)
    """Their residuals, if those are not standard Normal."""

    def realised(self, predictive: Predictive) -> Array:
        z = np.broadcast_to(self.residuals(predictive), (predictive.size, len(self.values)))
        lost = np.isnan(z).any(axis=1)  # invalid parameters; a comparison would hide the NaN
        result = self.call(np.where(lost[:, None], self.values, z), predictive.batch.values)
        return np.where(lost[:, None, None], np.nan, result)

    def replicated(self, predictive: Predictive) -> Array:
        if self.replicates is not None:
            return self.call(self.replicates(predictive), predictive.batch.values)
        z = predictive.batch.rng.standard_normal((predictive.size, len(self.values)))
        return self.call(z, predictive.batch.values)


def residual_discrepancy(
    statistic: Statistic,
    label: str,
    response: Response,
    strata: Strata,
    estimator: str,
    variable: Observed,
    residuals: Callable[[Predictive], Array],
    inputs: Inputs,
    replicates: Callable[[Predictive], Array] | None = None,
) -> Discrepancy:
    """Of the ``residuals`` of ``variable``, which may lack values, such as a series' first."""
    names, kept = required_names(statistic.function, skip=1), variable.present
    strata = replace(strata, codes=strata.codes[np.isin(response.variable.present, kept)])
    lookup = look_up(names, f"The statistic {label!r}", response.fit, variable.data)
    count = probe_size(variable.data.shape, *(own.own_shape for own in lookup.arguments))
    batch = response.probe(count, lookup.inputs, replicated=False).batch
    trial = (batch.rng.standard_normal((count, len(variable.values))), batch.values)
    with np.errstate(all="ignore"):
        call = caller_of(statistic.function, label, lookup.arguments, variable, strata, trial)
        labels = element_labels(label, call(*trial).shape[2])
    evaluator = _OfResiduals(call, strata, trial[0][0], residuals=residuals, replicates=replicates)
    inputs = {**inputs, **lookup.inputs}
    discrepancy = Discrepancy(
        labels, "indicator", evaluator.count, inputs=inputs, parametric=True, threads=False
    )
    if statistic.null is None or estimator == "indicator":
        return discrepancy
    return _by_null(discrepancy, statistic, evaluator, response, variable)


def _call_ours(
    function: Callable[..., Array], strata: Strata, data: Array, values: Values
) -> Array:
    return strata.reduce(function, data).reshape(len(data), strata.count, -1)


def _evaluator(
    statistic: Statistic,
    label: str,
    lookup: Arguments,
    response: Response,
    strata: Strata,
    by_null: bool,
) -> tuple[_Evaluator, int]:
    variable, values = response.variable, response.variable.values
    call: Callable[[Array, Values], Array] = partial(_call_ours, statistic.function, strata)
    if not is_ours(statistic):
        count = probe_size(
            variable.data.shape, *(argument.own_shape for argument in lookup.arguments)
        )
        predictive = response.probe(count, lookup.inputs, replicated=not by_null)
        data = np.tile(values, (count, 1))
        data = (
            data
            if by_null
            else np.where(np.isnan(predictive.replicates), data, predictive.replicates)
        )
        trial = (data, predictive.batch.values)
        call = caller_of(statistic.function, label, lookup.arguments, variable, strata, trial)
        if lookup.inputs:
            return _Evaluator(call, strata, values), call(*trial).shape[2]
    observed = call(values[None], {})
    try:
        noise: Array | float = rounding_noise(lambda data: call(data, {}), values)
    except ValueError:  # it takes only exact values, such as whole numbers
        noise = 0.0
    passes_on_nan = statistic.function in PASS_ON_NAN
    return _Evaluator(call, strata, values, observed, noise, passes_on_nan), observed.shape[2]


@dataclass(frozen=True)
class _Null:
    """A statistic's distribution given θ, for each piece of the strata."""

    evaluator: _Evaluator
    pieces: list[Piece]
    functions: list[ScipyFunction]

    def read(self, predictive: Predictive) -> Score:
        realised = self.evaluator.realised(predictive)
        parts = []
        for piece, function in zip(self.pieces, self.functions, strict=True):
            at = _rows(realised, piece, predictive.size)
            tails = function(predictive.batch.values, predictive.size).tails(at)
            parts.append(np.stack(np.broadcast_arrays(*tails, at)[:3], axis=-1))
        return Score(Tails(*np.moveaxis(self._assemble(parts, predictive), -1, 0)), realised)

    def replicate(self, predictive: Predictive) -> Array:
        laws = [function(predictive.batch.values, predictive.size) for function in self.functions]
        return self._assemble([law.simulate(predictive.batch.rng) for law in laws], predictive)

    def _assemble(self, parts: list[Array], predictive: Predictive) -> Array:
        parts = [part.reshape(predictive.size, -1, *part.shape[1:]) for part in parts]
        return self.evaluator.strata.assemble([piece.bucket for piece in self.pieces], parts)


def _rows(realised: Array, piece: Piece, draws: int) -> Array:
    own = realised[:, piece.bucket.strata]
    return np.broadcast_to(own, (draws, *own.shape[1:])).reshape(-1, own.shape[2])


def _by_null(
    discrepancy: Discrepancy,
    statistic: Statistic,
    evaluator: _Evaluator,
    response: Response,
    variable: Observed,
) -> Discrepancy:
    assert statistic.null is not None
    owner = f"The null of {statistic.label!r}"
    arguments, own = look_up(
        required_names(statistic.null), owner, response.fit, response.variable.data
    )
    inputs, shape = {**discrepancy.inputs, **own}, (len(discrepancy.labels),)
    count = probe_size(
        response.variable.data.shape, shape, *(argument.own_shape for argument in arguments)
    )
    needs_law = statistic.on == "residuals"
    predictive = response.probe(count, inputs, replicated=needs_law)
    pieces, realised = (
        pieces_of(variable, evaluator.strata),
        evaluator.realised(predictive),
    )
    functions = [
        ScipyFunction(statistic.null, owner, arguments, piece.frame, shape).studied(
            predictive.batch.values, count, _rows(realised, piece, count)
        )
        for piece in pieces
    ]
    null = _Null(evaluator, pieces, functions)
    return replace(
        discrepancy,
        estimator="tail",
        read=null.read,
        replicate=null.replicate,
        inputs=inputs,
        replicated=needs_law,
        threads=False,
    )
