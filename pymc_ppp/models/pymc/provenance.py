"""Whether a model made a fit, by the log density that the sampler recorded.

That shows what no name or shape does: other constants, other data, other priors or fewer terms.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, islice
from typing import Any, Literal, TypeAlias

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from pymc_ppp.core.caveats import Caveat
from pymc_ppp.core.options import listing
from pymc_ppp.core.tails import Array
from pymc_ppp.fit.draws import pair
from pymc_ppp.fit.source import Fit
from pymc_ppp.models.pymc.alignment import Alignment, NotTheFits
from pymc_ppp.models.pymc.data import ModelData, observed_by
from pymc_ppp.models.pymc.graph.compiled import has_loop
from pymc_ppp.models.pymc.graph.lowering import lowered
from pymc_ppp.models.pymc.graph.program import Program, as_written, is_uncertain
from pymc_ppp.models.pymc.graph.steps import Steps

Outcome: TypeAlias = Literal["same", "other", "doubtful", "unseen"]
LogDensity: TypeAlias = Callable[[Sequence[Array]], list[Array]]

AGREEMENT = 0.01  # in log density; rounding is far below it, and another model far above
IDENTITY = 1e-6  # so close that chance cannot explain it, even at a single draw
RELATIVE_AGREEMENT = 1e-9  # what summing many terms in another order can add to those
FAR = 8  # standard deviations of the recorded log density; no draw of the same model lies so far
MOST_IN_PYTHON = 10_000  # values, which PyTensor's Python mode may visit one by one
MOST_SPLITS = 64  # of the variables among step methods; that is all of them for 6 variables


def provenance_caveats(model: Any, fit: Fit, alignment: Alignment) -> tuple[Caveat, ...]:
    """Refuse a posterior that another model made; if it only may have, give a caveat."""
    known = {*model.named_vars, *(value.name for value in model.value_vars)}
    strangers = [name for name in fit.parameters.data_vars if name not in known]
    outcome = _compared(model, fit, alignment, is_needed=bool(strangers))
    unnamed = f"does not name {listing(strangers)}"
    if outcome == "other" and strangers:
        raise NotTheFits(f"it {unnamed}, and its log density is not the sampler's")
    if outcome == "other":
        raise NotTheFits(
            "at the fit's draws its log density is not the sampler's, so its constants, data or "
            "priors differ, or the draws were edited"
        )
    if outcome == "same" or (outcome == "unseen" and not strangers):
        return ()
    sign = unnamed if strangers else "gives another log density than the sampler recorded"
    return (Caveat("likelihood", "unproven", f"the model {sign}, so the fit may be another's"),)


def _compared(model: Any, fit: Fit, alignment: Alignment, *, is_needed: bool) -> Outcome:
    """Unless it ``is_needed``, a comparison that would take far longer than a check is left."""
    if not _is_comparable(model, fit):
        return "unseen"
    try:
        record = _Record(model, fit, alignment)
        inputs, graph = _log_density(model, ModelData(alignment))
        if is_uncertain(graph):  # as of a Simulator
            return "unseen"
        quick = Steps(inputs, as_written([graph]))
        size = sum(data.size for data in fit.observed.values())
        if quick.compiles and (has_loop([graph]) or size > MOST_IN_PYTHON) and not is_needed:
            return "unseen"
        # Only the sampler's rewrites, which are slow, make a mismatch mean something.
        with pytensor.config.change_flags(mode="FAST_COMPILE"):
            return "same" if record.matches(quick) else record.judge(Program(inputs, [graph]))
    except Exception:  # a user's own operation, in a prior, may fail in any way
        return "unseen"


def _is_comparable(model: Any, fit: Fit) -> bool:
    """Whether PyMC's graph was sampled, and the fit has every variable of the model."""
    if fit.is_prior or fit.held_out or fit.recorded_log_density is None:
        return False
    observed = observed_by(model, fit.observed)
    return (
        ("sampling_time" in fit.parameters.attrs or _is_by_nutpie(fit))
        and all(rv.name in fit.parameters for rv in model.free_RVs)
        and len(observed) == len(fit.observed) == len(set(model.observed_RVs))
    )


def _is_by_nutpie(fit: Fit) -> bool:
    return {"logp", "depth"} <= set(fit.group("sample_stats").data_vars)


def _log_density(model: Any, model_data: ModelData) -> tuple[list[Variable], Variable]:
    """The graph of the sampler's target, from the free variables as the fit stores them."""
    # PyMC 5's sample_posterior_predictive leaves the observed variables in the model twice.
    total = model.logp(list(dict.fromkeys(model.basic_RVs + model.potentials)))
    inputs = {rv: pt.tensor(dtype=rv.dtype, shape=rv.type.shape) for rv in model.free_RVs}
    moved = [
        transform.forward(rv, *rv.owner.inputs)
        if (transform := model.rvs_to_transforms[rv])
        else rv
        for rv in model.free_RVs
    ]
    held = {rv: model_data.held(rv) for rv in model.observed_RVs}
    shared = (x for x in ancestors([total, *moved]) if isinstance(x, SharedVariable))
    data = {x: model_data.restored(x) for x in shared if not isinstance(x.type, RandomType)}
    values = (model.rvs_to_values[rv] for rv in model.free_RVs)
    sampled = dict(zip(values, lowered(moved, inputs | held | data), strict=True))
    return list(inputs.values()), lowered([total], sampled | data)[0]


class _Record:
    """Three draws from all over the fit, each with the draw before it and its log density."""

    def __init__(self, model: Any, fit: Fit, alignment: Alignment) -> None:
        self.model, self.fit, recorded = model, fit, fit.recorded_log_density
        assert recorded is not None
        arrays = [
            alignment.ordered(rv.name, fit.parameters[rv.name], rv.ndim) for rv in model.free_RVs
        ]
        draws, stored = pair([*arrays, recorded], fit.sample_dims, None)
        last = draws.available - 1
        places = [(0, min(1, last)), (draws.chains // 2, last // 2), (draws.chains - 1, last)]
        pairs = [
            np.stack([array.rows(chain, np.array([max(i - 1, 0), i])) for chain, i in places])
            for array in stored
        ]
        self.before = [np.asarray(values[:, 0]) for values in pairs[:-1]]
        *self.draws, self.theirs = (np.asarray(values[:, 1]) for values in pairs)
        self.spread = max(float(np.nanstd(recorded.values)), 1)

    @np.errstate(all="ignore")
    def gaps(self, log_density: LogDensity, draws: Sequence[Array]) -> Array:
        """From the recorded values to the model's. NumPyro's sampler records the negative."""
        ours = np.asarray(log_density(draws)[0], float)
        both = ours - self.theirs, ours + self.theirs
        return min(both, key=lambda gaps: np.abs(gaps).sum())

    def is_small(self, gaps: Array, limit: float = AGREEMENT) -> Array:
        return np.abs(gaps) < limit + RELATIVE_AGREEMENT * np.abs(self.theirs)

    def matches(self, log_density: LogDensity) -> bool:
        """At any of the draws; or at all of them, up to a constant."""
        gaps = self.gaps(log_density, self.draws)
        return bool(self.is_small(gaps, IDENTITY).any() or self.is_small(gaps - gaps[0]).all())

    def judge(self, log_density: LogDensity) -> Outcome:
        if self.matches(log_density):
            return "same"
        gaps = self.gaps(log_density, self.draws)
        if not np.isfinite(gaps).all():  # a stored draw may have been rounded onto a bound
            return "unseen"
        if (np.abs(gaps) > FAR * self.spread).all():
            return "other"
        if self.may_have_steps and any(
            self.is_small(self.gaps(log_density, draws)).all() for draws in self._partly_moved()
        ):
            return "same"
        if not self.is_exact:
            return "unseen"
        return "doubtful" if self.may_have_steps and not self.has_every_split else "other"

    def _partly_moved(self) -> Iterator[list[Array]]:
        """Where NUTS may have been, if steps with no statistics then moved some variables."""
        variables = range(len(self.draws))
        splits = (later for count in variables[1:] for later in combinations(variables, count))
        for later in islice(splits, MOST_SPLITS):
            yield [(self.before if i in later else self.draws)[i] for i in variables]

    @property
    def may_have_steps(self) -> bool:
        """Only PyMC's own sampler combines step methods."""
        return self.fit.parameters.attrs.get("inference_library") == "pymc"

    @property
    def has_every_split(self) -> bool:
        """Whether ``_partly_moved`` has all the places where NUTS may have been."""
        labels = self.fit.parameters.get_index(self.fit.sample_dims[-1])
        is_unthinned = labels.dtype.kind in "iu" and bool((np.diff(labels) == 1).all())
        return is_unthinned and 2 ** len(self.draws) <= MOST_SPLITS

    @property
    def is_exact(self) -> bool:
        """Whether the record should be this very graph's value at these very draws."""
        fit, stats = self.fit, self.fit.group("sample_stats")
        groups = fit.parameters, fit.group("observed_data"), fit.constants
        versions = {
            group.attrs.get("inference_library_version", pm.__version__)
            for group in groups
            if group.attrs.get("inference_library") == "pymc"
        }
        arrays: list[Any] = [self.theirs, *(array for group in groups for array in group.values())]
        return (
            versions <= {pm.__version__}  # another may have had other transforms
            and not any(array.dtype == np.float32 for array in arrays)
            and all(stats.get_index(d).equals(fit.parameters.get_index(d)) for d in fit.sample_dims)
            and not self.model.discrete_value_vars
        )
