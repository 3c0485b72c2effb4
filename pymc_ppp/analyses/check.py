"""One call that looks for what is wrong with a model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_ppp.checks.battery import out_of_reach, repeats_of, run_battery
from pymc_ppp.checks.check import Check
from pymc_ppp.checks.coverage import examined, unexamined
from pymc_ppp.checks.held_out import held_out_facts, rank_battery
from pymc_ppp.checks.ranking import Diagnosis, across_parts, diagnoses, precedence
from pymc_ppp.checks.registry import battery_of, split
from pymc_ppp.core.multiple import holm
from pymc_ppp.core.options import joined, require_level
from pymc_ppp.design.reading import Declared, design_of
from pymc_ppp.engine.averaging import Settings
from pymc_ppp.engine.guarantee import caveats_of
from pymc_ppp.engine.new_data import requested
from pymc_ppp.engine.request import notes_of, require_whole_weights, seed_of
from pymc_ppp.engine.response import Response
from pymc_ppp.fit.source import open_fit
from pymc_ppp.residuals.registry import all_sources
from pymc_ppp.residuals.selection import observed_names, selected
from pymc_ppp.residuals.source import Source
from pymc_ppp.residuals.table import residual_table
from pymc_ppp.results.pvalues import (
    MISFIT,
    NO_MISFIT,
    TOO_FEW,
    UNRELIABLE,
    PValues,
    least_corrected,
)
from pymc_ppp.results.report import Line, Report

Scores = tuple[dict[str, xr.Dataset], dict[Check, float], bool]
"""Each variable's rows, each check's adjusted p-value, and whether the draws could reach α."""

EXPLAINED_VALUES = 2**15
NO_MODEL = (
    "With model=, the checks would use residuals and exact tails, and find much subtler faults."
)
PRIOR_CHECK = (
    "This checks the prior predictive, so a misfit may lie in the priors: look there first."
)


def check(
    data: Any,
    *,
    model: Any = None,
    new_data: Any = None,
    by: Any = None,
    covariates: Any = None,
    order: Any = None,
    space: Any = None,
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
    Check :math:`k` has a valid p-value :math:`p_k` and a share :math:`w_k` of α, and

    .. math:: p_\text{corrected} = \min(1, \min_k p_k / w_k).

    So when the data come from the prior and the model, the chance of a false alarm is at most α.

    Parameters
    ----------
    data : InferenceData, DataTree or path
        The fit, or a netCDF file or Zarr store of it.
    model : pymc.Model, bambi.Model, callable or dict, optional
        As in :func:`pvalue`. With none, a weaker battery runs on the stored replicates.
    new_data : dict or DataFrame, optional
        Held-out rows, as in :func:`pvalue`. Each check then ranks them among their replicates,
        and so does the whole battery, which makes ``p_corrected`` exact.
    by : str, array_like, or a list of these, optional
        Groupings, beyond the model's own: each a coordinate, a ``constant_data`` variable or
        labels. Adds checks of the groups' means, spreads and slopes.
    covariates : str, array_like, or a list, dict or DataFrame of these, optional
        What to check the residuals against, beyond the model's own predictors.
    order : str or array_like, optional
        The time order. By default a date coordinate, if any.
    space : list, dict, DataFrame or array_like, optional
        Two or three coordinates for each observation, given like ``covariates``.
    alpha : float
        The false-alarm rate.
    var_names, filter_vars : optional
        As in ArviZ. They may name levels, and parameters whose priors are to be checked.
    coords, data_pairs, group, sample_dims, random_seed, progressbar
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
    'more zeros than the model expects, 22 where it expects 0 to 10 (gain 19): try a zero-...'
    """
    require_level("alpha", alpha)
    settings = Settings(seed=seed_of(random_seed), progressbar=progressbar)
    with open_fit(data, group, sample_dims) as fit:
        names = observed_names(fit, var_names, filter_vars, model)
        responses = requested(fit, model, new_data, settings.seed, names, None, coords, data_pairs)
        require_whole_weights(responses)
        designs = [
            design_of(response, Declared(by, covariates, order, space)) for response in responses
        ]
        owners, unchecked = all_sources(responses, designs)
        owners, left_out = selected(owners, var_names, filter_vars)
        unchecked += [f"{joined(left_out)}, which var_names leaves out"] if left_out else []
        shares = _shares(owners, alpha, unchecked)
        run = _averaged if new_data is None else _ranked
        variables, adjusted, can_reach = run(responses, owners, shares, settings, alpha)
        caveats = caveats_of(responses, replicated=any(source.counted for source in owners))
        notes = tuple(notes_of(responses, var_names))
        checks = PValues(
            variables, False, "mid", "arbitrary", caveats, notes, *held_out_facts(responses)
        )
        failed = (
            [] if checks.unreliable else [check for check in shares if adjusted[check] <= alpha]
        )
        found, tables = _explained(failed, owners, variables, settings.seed)
    ranked = sorted(
        shares,
        key=lambda check: precedence(
            found.get(check), _field(check, variables, "p_corrected") / shares[check]
        ),
    )
    counted = any(source.counted for source in owners) and responses[0].likelihood is None
    return Report(
        UNRELIABLE
        if checks.unreliable
        else MISFIT
        if failed
        else NO_MISFIT
        if can_reach
        else TOO_FEW,
        min(adjusted.values()),
        alpha,
        checks,
        tuple(_line(check, shares[check], adjusted[check], found.get(check)) for check in ranked),
        tables,
        (PRIOR_CHECK,) if fit.is_prior else (NO_MODEL,) if counted else (),
        {
            str(i): shown
            for i, check in enumerate(ranked[: len(found)])
            if (shown := found[check].finding.evidence)
        },
        examined(list(shares)),
        tuple(dict.fromkeys([*unchecked, *unexamined(designs, list(owners), list(shares))])),
        sum(design.size for design in designs),
        tuple(name for name in variables if name not in responses[0].fit.observed),
    )


def _shares(
    owners: Mapping[Source, Response], alpha: float, unchecked: list[str]
) -> dict[Check, float]:
    """Every check, with its share of α. Those that too few replicates rule out are named."""
    families = {check: share for source in owners for check, share in battery_of(source).items()}
    if not families:
        raise ValueError("There are too few observations for any check. Use pointwise.")
    counted = [response for source, response in owners.items() if source.counted]
    replicates = min(
        (response.draws.count * repeats_of(response) for response in counted), default=1
    )
    if dropped := out_of_reach(split(families), replicates, alpha):
        labels = joined(check.label for check in dropped)
        unchecked.append(f"{labels}, which need more than {replicates:,} replicates")
    shares = split({check: share for check, share in families.items() if check not in set(dropped)})
    total = sum(shares.values())
    return {check: share / total for check, share in shares.items()}


def _averaged(
    responses: Sequence[Response],
    owners: Mapping[Source, Response],
    shares: Mapping[Check, float],
    settings: Settings,
    alpha: float,
) -> Scores:
    """Of the fitted rows: each check's tails are merged over the draws, and adjusted by Holm."""
    variables: dict[str, xr.Dataset] = {}
    for number, response in enumerate(responses):
        if own := [check for check in shares if owners[check.source] is response]:
            variables |= run_battery(response, own, settings.of_variable(number))
    return variables, _adjusted(shares, variables), _can_reach(shares, variables, alpha)


def _ranked(
    responses: Sequence[Response],
    owners: Mapping[Source, Response],
    shares: Mapping[Check, float],
    settings: Settings,
    alpha: float,
) -> Scores:
    """Of held-out rows: each variable is ranked among its replicates, at its share of α."""
    variables, can_reach = {}, True
    adjusted: dict[Check, float] = {}
    for number, response in enumerate(responses):
        if own := {check: shares[check] for check in shares if owners[check.source] is response}:
            rows, found, least = rank_battery(response, own, settings.of_variable(number), alpha)
            variables[response.name] = rows
            adjusted |= found
            can_reach &= least <= alpha
    return variables, adjusted, can_reach


def _field(check: Check, variables: Mapping[str, xr.Dataset], name: str) -> float:
    rows = variables[check.source.name]
    return float(rows.variables[name].values[rows.indexes["statistic"].get_loc(check.label)])


def _adjusted(
    shares: Mapping[Check, float], variables: Mapping[str, xr.Dataset]
) -> dict[Check, float]:
    p = np.array([_field(check, variables, "p_corrected") for check in shares])
    return dict(zip(shares, holm(p, np.array(list(shares.values()))).tolist(), strict=True))


def _can_reach(
    shares: Mapping[Check, float], variables: Mapping[str, xr.Dataset], alpha: float
) -> bool:
    """Whether each variable has a check that could have failed, given the draws that count."""
    for name, rows in variables.items():
        least = dict(zip(rows.indexes["statistic"], least_corrected(rows).values, strict=True))
        own = (check for check in shares if check.source.name == name)
        if min(least[check.label] / shares[check] for check in own) > alpha:
            return False
    return True


def _explained(
    failed: Sequence[Check],
    owners: Mapping[Source, Response],
    variables: Mapping[str, xr.Dataset],
    seed: int,
) -> tuple[dict[Check, Diagnosis], dict[str, xr.Dataset]]:
    """The failed checks' diagnoses, and each variable's residuals."""
    rows: dict[Source, dict[Check, xr.Dataset]] = defaultdict(dict)
    for check in failed:
        rows[check.source][check] = variables[check.source.name].sel(statistic=check.label)
    found: dict[Check, Diagnosis] = {}
    tables: dict[str, xr.Dataset] = {}
    for source, response in owners.items():
        tabled = source.name not in tables and not source.prior
        if source in rows or tabled:
            count = (
                np.clip(EXPLAINED_VALUES // len(response.variable.values), 6, 24)
                if source in rows
                else 1
            )
            with np.errstate(all="ignore"):
                residuals = source.at(response.spread(int(count), source.inputs, seed))
            tables |= {source.name: residual_table(source, residuals)} if tabled else {}
            found |= diagnoses(rows[source], residuals) if source in rows else {}
    return across_parts(found), tables


def _line(check: Check, share: float, p: float, diagnosis: Diagnosis | None) -> Line:
    line = Line(check.source.name, check.label, share, p)
    if diagnosis is None:
        return line
    (fault, cure, *_), gain, _, cause = diagnosis
    fault = check.source.prefix + fault
    finding = fault + ("" if np.isnan(gain) else f" (gain {gain:,.0f})") + f": {cure}"
    return line._replace(
        finding=finding, fault=fault, gain=float(gain), explained_by=cause.label if cause else ""
    )
