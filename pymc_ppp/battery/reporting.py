"""From the checks' p-values to a report: the failed ones explained, and all of them in order."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from pymc_ppp.battery.ledger import examined, unexamined
from pymc_ppp.battery.plan import Battery, Scores, corrected
from pymc_ppp.battery.ranking import Diagnosis, across_parts, diagnoses, precedence
from pymc_ppp.checks.check import Check
from pymc_ppp.residuals.source import Source
from pymc_ppp.residuals.table import residual_table
from pymc_ppp.results.pvalues import MISFIT, NO_MISFIT, TOO_FEW, UNRELIABLE, PValues
from pymc_ppp.results.report import Line, Report

EXPLAINED_VALUES = 2**15
NO_MODEL = (
    "With model=, the checks would use residuals and exact tails, and find much subtler faults."
)
PRIOR_CHECK = (
    "This checks the prior predictive, so a misfit may lie in the priors: look there first."
)


def report_of(battery: Battery, scores: Scores, checks: PValues, alpha: float, seed: int) -> Report:
    shares, adjusted, first = battery.shares, scores.adjusted, battery.responses[0]
    failed = [check for check in shares if adjusted[check] <= alpha and not checks.unreliable]
    found, tables = _explained(battery, failed, scores.variables, seed)
    ranked = sorted(
        shares,
        key=lambda own: precedence(found.get(own), corrected(own, scores.variables) / shares[own]),
    )
    evidence = (found[check].finding.evidence for check in ranked[: len(found)])
    verdict = MISFIT if failed else NO_MISFIT if scores.can_fail else TOO_FEW
    no_model = battery.counted and first.likelihood is None
    return Report(
        verdict=UNRELIABLE if checks.unreliable else verdict,
        p_corrected=min(adjusted.values()),
        alpha=alpha,
        checks=checks,
        lines=tuple(_line(own, shares[own], adjusted[own], found.get(own)) for own in ranked),
        residuals=tables,
        notes=(PRIOR_CHECK,) if first.fit.is_prior else (NO_MODEL,) if no_model else (),
        evidence={str(number): shown for number, shown in enumerate(evidence) if shown},
        examined=examined(battery.ledger, battery.owners),
        unexamined=unexamined(battery.ledger, battery.responses),
        observations=sum(design.size for design in battery.designs),
        latent=tuple(name for name in scores.variables if name not in first.fit.observed),
    )


@np.errstate(all="ignore")
def _explained(
    battery: Battery, failed: Sequence[Check], variables: Mapping[str, xr.Dataset], seed: int
) -> tuple[dict[Check, Diagnosis], dict[str, xr.Dataset]]:
    """The failed checks' diagnoses, and each variable's residuals."""
    rows: dict[Source, dict[Check, xr.Dataset]] = defaultdict(dict)
    for check in failed:
        rows[check.source][check] = variables[check.source.name].sel(statistic=check.label)
    found: dict[Check, Diagnosis] = {}
    tables: dict[str, xr.Dataset] = {}
    for source, response in battery.owners.items():
        tabled = source.name not in tables and not source.prior
        if source in rows or tabled:
            several = int(np.clip(EXPLAINED_VALUES // len(response.variable.values), 6, 24))
            predictive = response.spread(several if source in rows else 1, source.inputs, seed)
            residuals = source.at(predictive)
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
