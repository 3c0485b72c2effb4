"""Evans and Jang's invariant p-value."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pymc_ppp.core.options import require_count
from pymc_ppp.engine.request import notes_of, responses_of, seed_of
from pymc_ppp.fit.source import open_fit
from pymc_ppp.invariant.density_order import (
    Counted,
    Smoothed,
    Volumes,
    counted_level,
    monte_carlo_error,
    share_below,
)
from pymc_ppp.invariant.nulls import NULLS, Null, null_of_fit, null_of_sample
from pymc_ppp.invariant.picture import picture
from pymc_ppp.invariant.simulation import FEWEST_DRAWS, Simulation, simulate
from pymc_ppp.results.invariant import InvariantPValue
from pymc_ppp.statistics.named import parse_statistic
from pymc_ppp.statistics.statistic import Statistic

MOST_DRAWS = 5_000_000
MOST_SEEN_ONCE = 0.1


def invariant_pvalue(
    data: Any,
    statistic: Any,
    *,
    null: Any = None,
    gradient: Callable[..., Any] | None = None,
    draws: int | None = None,
    model: Any = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    coords: Mapping[str, Any] | None = None,
    data_pairs: Mapping[str, str] | None = None,
    group: str = "posterior_predictive",
    sample_dims: str | Sequence[str] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> InvariantPValue:
    r"""The probability of a value of the statistic no more probable than the observed one.

    Unlike a tail area, it finds a value between two modes, and applies to a pair of statistics.
    Unlike a plain density ordering, it stays the same when the statistic is re-expressed:

    .. math:: p = \Pr\{f^*(T) \le f^*(t_0)\}, \qquad
              f^*(t) = f_T(t)\, E\{\sqrt{\det(dT\, dT')} \mid T = t\}.

    For a discrete statistic, :math:`f^*` is the probability function (Evans and Jang, 2010).

    Parameters
    ----------
    data : array_like, InferenceData, DataTree or path
        A plain sample, with ``null``; or a fit, whose predictive ``group`` is the null law.
    statistic : str, float, callable or Statistic
        A function of the data that returns one, two or three numbers; a name such as
        "skew_kurtosis"; or a quantile's level. One that takes ``axis`` is called on batches.
    null : frozen SciPy distribution, "normal" or callable, optional
        The law of a plain sample: independent values from a distribution; the Normal family,
        given its sufficient statistic; or a function ``(rng, size)`` that returns data sets.
    gradient : callable, optional
        The statistic's gradient, of the data's shape, or one such row for each component.
        By default, finite differences are used.
    draws : int, optional
        The number of replicates, from 100 to 5,000,000. By default 10⁷ / observations, kept
        between 20,000 and 200,000. Stored replicates and prior draws are each used at most once.
    model, var_names, filter_vars, coords, data_pairs, group, sample_dims
        For a fit, as in :func:`pvalue`. They must select one observed variable.
    random_seed : int or numpy.random.Generator, optional
        Makes the result repeatable.
    progressbar : bool
        Show a bar once the work has taken a second.

    Returns
    -------
    InvariantPValue
        Compare its ``p_corrected`` with α.

    Examples
    --------
    >>> import pymc_ppp as ppp
    >>> y = [0.1, 0.2, 0.2, 0.3, 0.5, 0.6, 0.9, 1.4, 2.5, 9.0]
    >>> ppp.invariant_pvalue(y, "shapiro_wilk", null="normal", random_seed=1).p < 0.01
    True
    """
    parsed, seed = parse_statistic(statistic), seed_of(random_seed)
    assert isinstance(parsed, Statistic)
    if parsed.on != "data":
        raise ValueError("An invariant p-value is of the data. For on='residuals', use pvalue.")
    if draws is not None:
        require_count("draws", draws, FEWEST_DRAWS, MOST_DRAWS)
    if gradient is not None and not callable(gradient):
        raise TypeError("gradient must be a function of the data, or None.")
    if null is not None:
        of_fit = (model, var_names, filter_vars, coords, data_pairs, sample_dims)
        is_fit = isinstance(data, Mapping | str | os.PathLike)
        if (
            is_fit
            or group != "posterior_predictive"
            or any(option is not None for option in of_fit)
        ):
            raise ValueError("null= is for a plain sample. Leave it out, or a fit and its options.")
        law = null_of_sample(data, null, draws)
        missing = law.variable.missing
        notes = [f"Left out {missing:,} missing values."] if missing else []
        return _result(law, parsed, gradient, seed, progressbar, notes)
    if isinstance(data, list | tuple) or hasattr(data, "dtype"):
        raise ValueError(f"A plain sample needs null=: {NULLS}.")
    with open_fit(data, group, sample_dims) as fit:
        responses = responses_of(fit, model, var_names, filter_vars, coords, data_pairs)
        law, notes = null_of_fit(responses, draws), notes_of(responses, var_names)
        if draws is not None and law.draws.count < draws:
            notes.append(
                f"The fit has only {law.draws.count:,} of the {draws:,} draws asked for, and each "
                "can be used once."
            )
        return _result(law, parsed, gradient, seed, progressbar, notes)


def _result(
    null: Null, statistic: Statistic, gradient: Any, seed: int, progressbar: bool, notes: list[str]
) -> InvariantPValue:
    with np.errstate(all="ignore"):  # undefined values are counted, not warned of
        simulation = simulate(null, statistic, gradient, seed, progressbar)
        corrected, plain = _estimates(simulation, statistic.label)
        values, level = simulation.values, counted_level(corrected)
        p = share_below(corrected, level)
        law = picture(values, corrected, plain, level)
        mcse = monte_carlo_error(p, len(values), corrected.take)
    if level > corrected.log_density[0]:
        notes.append(
            "Values that cannot be told from the observed one in probability were counted as "
            "ties. The Monte Carlo error allows for their not being so."
        )
    if isinstance(corrected, Counted) and not corrected.labels.any():
        notes.append("The statistic never varies, so it is uninformative.")
    if gradient is not None and simulation.volumes is None:
        notes.append("The statistic is discrete, so its gradient was not used.")
    if simulation.undefined:
        notes.append(f"Left out {simulation.undefined:,} replicates with no finite statistic.")
    return InvariantPValue(
        p=p,
        p_density=share_below(plain, counted_level(plain)),
        p_corrected=min(1.0, 2 * p) if null.doubled else p,
        mcse=mcse,
        guarantee=null.guarantee,
        statistic=statistic.label,
        null=null.description,
        observed=tuple(values[0].tolist()),
        discrete=simulation.volumes is None,
        draws=len(values) - 1,
        law=law,
        notes=tuple(notes),
    )


def _estimates(simulation: Simulation, label: str) -> tuple[Smoothed | Counted, Smoothed | Counted]:
    """The corrected density and the plain one."""
    values, volumes, _ = simulation
    if volumes is not None:
        corrected = Smoothed(values, volumes)
        return corrected, Smoothed(values, Volumes.unit(values), corrected.bandwidth)
    counted = Counted.of(values)
    if np.mean(counted.counts == 1) > MOST_SEEN_ONCE:
        raise ValueError(
            f"The discrete statistic {label!r} takes too many values for {len(values) - 1:,} "
            "replicates to count. Round it, draw more, or use a tail area from pvalue."
        )
    return counted, counted
