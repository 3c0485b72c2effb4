"""One call that looks for what is wrong with a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from pymc_ppp.analyses.diagnosis import described, precedence, residuals_of
from pymc_ppp.analyses.pvalue import measured
from pymc_ppp.core.multiple import holm
from pymc_ppp.core.options import require_level
from pymc_ppp.engine.averaging import Settings
from pymc_ppp.engine.request import guarantee_of, notes_of, responses_of, seed_of
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.source import open_fit
from pymc_ppp.fit.strata import strata_of
from pymc_ppp.results.pvalues import MISFIT, NO_MISFIT, TOO_FEW, PValues, least_corrected
from pymc_ppp.results.report import Line, Report
from pymc_ppp.statistics.battery.design import Design, design_of
from pymc_ppp.statistics.battery.plan import battery_of

FEWEST_REPLICATES = 4000
NO_MODEL = (
    "With model=, the checks would use residuals and exact tails, and find much subtler faults."
)
PRIOR_CHECK = (
    "This checks the prior predictive, so a misfit may lie in the priors: look there first."
)


class _Checked(NamedTuple):
    response: Response
    design: Design
    rows: xr.Dataset
    shares: list[float]
    residuals: xr.Dataset


def check(
    data: Any,
    *,
    model: Any = None,
    by: Any = None,
    covariates: Any = None,
    order: Any = None,
    alpha: float = 0.05,
    var_names: str | Sequence[str] | None = None,
    filter_vars: str | None = None,
    coords: Mapping[str, Any] | None = None,
    data_pairs: Mapping[str, str] | None = None,
    group: str = "posterior_predictive",
    sample_dims: str | Sequence[str] | None = None,
    random_seed: Any = None,
    progressbar: bool = True,
) -> Report:
    r"""Does the model fit, and if not, where?

    Runs a battery of checks on the quantile residuals, chosen from the likelihood and the design.
    Check :math:`k` has a tail-estimated p-value :math:`q_k` and a share :math:`w_k` of α, and

    .. math:: p_\text{corrected} = \min(1, \min_k 2 q_k / w_k).

    So when the data come from the prior and the model, the chance of a false alarm is at most α.

    Parameters
    ----------
    data : InferenceData, DataTree or path
        The fit, or a netCDF file or Zarr store of it.
    model : pymc.Model, bambi.Model, callable or dict, optional
        As in :func:`pvalue`. With none, a weaker battery runs on the stored replicates.
    by : str or array_like, optional
        A coordinate, a ``constant_data`` variable or labels. Adds checks of the groups' means and
        spreads.
    covariates : str, array_like, or a list, dict or DataFrame of these, optional
        What to check the residuals against. By default, the model's predictors.
    order : str or array_like, optional
        The time order, for a check of serial correlation. By default a date coordinate, if any.
    alpha : float
        The false-alarm rate.
    var_names, filter_vars, coords, data_pairs, group, sample_dims, random_seed, progressbar
        As in :func:`pvalue`.

    Returns
    -------
    Report
        The verdict, the findings in words, and each check's p-value.

    Examples
    --------
    >>> import numpy as np, pymc_ppp as ppp, scipy.stats
    >>> from arviz_base import from_dict
    >>> rng = np.random.default_rng(0)
    >>> y = rng.poisson(4, 200) * (rng.random(200) > 0.1)
    >>> rate = rng.gamma(1 + y.sum(), 1 / 201, (4, 500))
    >>> fit = from_dict({"posterior": {"rate": rate}, "observed_data": {"y": y}})
    >>> report = ppp.check(fit, model=lambda rate: scipy.stats.poisson(rate))
    >>> report.findings[0]
    'more zeros than the model can produce: try a zero-inflated or hurdle likelihood'
    """
    require_level("alpha", alpha)
    settings = Settings(seed=seed_of(random_seed), progressbar=progressbar)
    with open_fit(data, group, sample_dims) as fit:
        responses = responses_of(fit, model, var_names, filter_vars, coords, data_pairs)
        designs = [design_of(response, by, covariates, order) for response in responses]
        checked = {
            response.name: _run(response, design, settings.of_variable(i))
            for i, (response, design) in enumerate(zip(responses, designs, strict=True))
        }
    variables = {name: it.rows for name, it in checked.items()}
    notes = tuple(notes_of(responses, var_names))
    checks = PValues(variables, False, "mid", "arbitrary", guarantee_of(responses), notes)
    table = checks.summary()
    lines = _lines(table, checked, alpha)
    p = min(line.p_adjusted for line in lines)
    return Report(
        MISFIT if p <= alpha else NO_MISFIT if _can_reach(checked, alpha) else TOO_FEW,
        p,
        alpha,
        checks,
        lines,
        {name: it.residuals for name, it in checked.items()},
        (PRIOR_CHECK,) if fit.is_prior else (NO_MODEL,) if responses[0].likelihood is None else (),
    )


def _run(response: Response, design: Design, settings: Settings) -> _Checked:
    strata = strata_of(response.variable, None, None, response.fit.constants)
    discrepancies, shares = zip(*battery_of(response, design, strata), strict=True)
    if response.likelihood is not None:
        kept = int(np.clip(2**16 // len(response.variable.values), 40, 400))
        repeats = -(-FEWEST_REPLICATES // response.plan({})[1].count)
        settings = replace(settings, replicates=repeats, kept=kept)
    rows = measured(response, discrepancies, strata, settings)
    if rows["p"].isnull().all():
        raise ValueError(
            f"No check of {response.name!r} is defined: its replicates or parameters are invalid at "
            "every draw. Look for NaN in the fit."
        )
    return _Checked(
        response, design, rows, list(shares), residuals_of(response, design, settings.seed)
    )


def _lines(table: pd.DataFrame, checked: Mapping[str, _Checked], alpha: float) -> tuple[Line, ...]:
    shares = np.concatenate([it.shares for it in checked.values()])
    adjusted = holm(table["p_corrected"].to_numpy(), shares)
    ranked = []
    for (index, row), share, p in zip(
        table.iterrows(), shares / shares.sum(), adjusted, strict=True
    ):
        line, it = Line(index[0], index[1], float(share), float(p), ""), checked[index[0]]
        if p <= alpha:
            line = described(line, table.loc[line.variable], it.response, it.design, it.residuals)
        ranked.append((precedence(line, row, it.residuals, table["p_corrected"].min()), line))
    return tuple(line for _, line in sorted(ranked, key=lambda pair: pair[0]))


def _can_reach(checked: Mapping[str, _Checked], alpha: float) -> bool:
    """Whether each variable has a check that could have failed, given the draws that count."""
    total = sum(sum(it.shares) for it in checked.values())
    return all(
        (least_corrected(it.rows) * total / np.array(it.shares)).min() <= alpha
        for it in checked.values()
    )
