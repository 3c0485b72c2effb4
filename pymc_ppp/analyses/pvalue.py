"""Posterior predictive p-values of statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from pymc_ppp.core.estimators import ALTERNATIVES, TIE_SHARES
from pymc_ppp.core.options import require_choice, require_count
from pymc_ppp.engine.averaging import Settings, average
from pymc_ppp.engine.discrepancy import Discrepancy
from pymc_ppp.engine.labelling import statistic_rows
from pymc_ppp.engine.request import guarantee_of, notes_of, responses_of, seed_of
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.source import open_fit
from pymc_ppp.fit.strata import Strata, strata_of
from pymc_ppp.results.pvalues import PValues
from pymc_ppp.statistics.choosing import ESTIMATORS, MODEL_NAMES, discrepancies_of, pools_groups
from pymc_ppp.statistics.named import parse_statistics

MAX_REPLICATES = 10_000
MAX_ROWS = 5_000_000


def pvalue(
    data: Any,
    statistics: Any,
    *,
    model: Any = None,
    estimator: str = "auto",
    alternative: str = "two-sided",
    ties: str = "mid",
    by: Any = None,
    dim: str | Sequence[str] | None = None,
    replicates: int = 1,
    weights: Any = None,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    coords: Mapping[str, Any] | None = None,
    data_pairs: Mapping[str, str] | None = None,
    group: str = "posterior_predictive",
    sample_dims: str | Sequence[str] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> PValues:
    r"""Posterior predictive p-values, with their Monte Carlo errors and valid corrections.

    For data :math:`D`, a replicate :math:`D^*` and a statistic :math:`f`,

    .. math:: p = \Pr\{f(D^*, \theta) \ge f(D, \theta) \mid D\}.

    The indicator estimator counts replicates. The tail estimator averages the exact probability
    given each draw of :math:`\theta`, so it is less noisy and can resolve tiny values.

    Parameters
    ----------
    data : InferenceData, DataTree or path
        The fit, or a netCDF file or Zarr store of it. It is never changed.
    statistics : str, float, callable, Statistic, or a list or dict of these
        A name such as "std", a quantile's level, or a function; see :class:`Statistic`.
    model : pymc.Model, bambi.Model, callable or dict, optional
        By default, the PyMC model in context. A function of posterior variables that returns a
        SciPy distribution also serves, or a dict of one for each observed variable. With a model,
        replicates are drawn afresh; without, the stored ones are read.
    estimator : {"auto", "indicator", "tail"}
        "auto" takes the tail estimator wherever an exact tail exists.
    alternative : {"two-sided", "greater", "less"}
        Which side of the observed statistic counts as misfit. It never affects ``p``.
    ties : {"mid", "inclusive"}
        Count half of a tie, or all of it.
    by : str or array_like, optional
        A coordinate, a ``constant_data`` variable or labels: one p-value for each group.
    dim : str or list of str, optional
        The dimensions that a statistic reduces. By default, all.
    replicates : int
        Replicates for each draw, at most 10,000. More than one needs a model.
    weights : str or array_like, optional
        Importance weights of the draws, or the name of a variable that holds them.
    var_names : str or list of str, optional
        The observed variables to check. A leading ``~`` leaves one out.
    filter_vars : {None, "like", "regex"}
        Read ``var_names`` as substrings or as regular expressions.
    coords : dict, optional
        The labels to keep along the observed variables' dimensions.
    data_pairs : dict, optional
        From an observed name to the name of its replicates, as in ``{"y": "y_rep"}``.
    group : {"posterior_predictive", "prior_predictive"}
        The second gives Box's prior predictive p-value, for statistics of the data alone.
    sample_dims : str or list of str, optional
        The dimensions of the draws. By default ``chain`` and ``draw``, or else ``sample``.
    random_seed : int or numpy.random.Generator, optional
        Makes fresh replicates repeatable.
    progressbar : bool
        Show a bar once the work has taken a second.

    Returns
    -------
    PValues
        Compare its ``p_corrected`` with α.

    Examples
    --------
    >>> import numpy as np, pymc_ppp as ppp, scipy.stats
    >>> from arviz_base import from_dict
    >>> rng = np.random.default_rng(0)
    >>> y = np.array([0.3, -0.8, 1.1, 0.2, -0.4, 5.0])
    >>> mu = rng.normal(y.sum() / 7, 7**-0.5, (4, 500))
    >>> fit = from_dict({"posterior": {"mu": mu}, "observed_data": {"y": y}})
    >>> result = ppp.pvalue(fit, "max", model=lambda mu: scipy.stats.norm(mu, 1))
    >>> result.estimator["y"].item(), result.p_corrected["y"].item() < 0.01
    ('tail', True)
    """
    require_choice("estimator", estimator, ESTIMATORS)
    require_choice("alternative", alternative, ALTERNATIVES)
    require_choice("ties", ties, TIE_SHARES)
    require_count("replicates", replicates, 1, MAX_REPLICATES)
    parsed = parse_statistics(statistics, MODEL_NAMES)
    pooled = pools_groups(parsed)
    settings = Settings(alternative, ties, replicates, seed_of(random_seed), progressbar)
    with open_fit(data, group, sample_dims) as fit:
        responses = responses_of(fit, model, var_names, filter_vars, coords, data_pairs, weights)
        if replicates > 1 and responses[0].likelihood is None:
            raise ValueError("replicates= draws fresh replicates, so it needs model=.")
        notes, variables = notes_of(responses, var_names), {}
        for i, response in enumerate(responses):
            strata = strata_of(
                response.variable, None if pooled else by, dim, response.fit.constants
            )
            discrepancies = discrepancies_of(parsed, response, strata, estimator, by)
            variables[response.name] = measured(
                response, discrepancies, strata, settings.of_variable(i)
            )
            if unlabelled := np.count_nonzero(strata.codes < 0):
                notes.append(f"Left out {unlabelled:,} values of {response.name!r} with no group.")
    dependence = _dependence(responses, variables)
    return PValues(variables, False, ties, dependence, guarantee_of(responses), tuple(notes))


def measured(
    response: Response, discrepancies: Sequence[Discrepancy], strata: Strata, settings: Settings
) -> xr.Dataset:
    """One variable's rows, with as many draws kept for plots as is cheap."""
    rows = strata.count * sum(len(discrepancy.labels) for discrepancy in discrepancies)
    if rows > MAX_ROWS:
        raise ValueError(
            f"This asks for {rows:,} p-values; the limit is {MAX_ROWS:,}. Use fewer groups."
        )
    simulates = any(discrepancy.replicate for discrepancy in discrepancies)
    affordable = min(2**16 // rows, 2**20 // len(response.variable.values) if simulates else 4000)
    fewest = int(np.clip(2**21 // rows, 1, 100))
    settings = replace(settings, kept=settings.kept or int(np.clip(affordable, fewest, 4000)))
    return statistic_rows(
        discrepancies, average(response, discrepancies, strata.count, settings), strata
    )


def _dependence(responses: Sequence[Response], variables: Mapping[str, xr.Dataset]) -> str:
    """Given θ, exact tails of one statistic of disjoint, independent values are independent."""
    single = all(rows["estimator"].values.tolist() == ["tail"] for rows in variables.values())
    return "conditional" if single and all(it.has_tails for it in responses) else "arbitrary"
