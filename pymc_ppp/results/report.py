"""The result of ``check``."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
import xarray as xr

from pymc_ppp.core.estimators import Precision
from pymc_ppp.results.base import Result, cell_text
from pymc_ppp.results.pvalues import MISFIT, NO_MISFIT, TOO_FEW, PValues

SHOWN_FINDINGS = 6


class Line(NamedTuple):
    """One check's part in the verdict."""

    variable: str
    statistic: str
    share: float  # of α
    p_adjusted: float
    finding: str  # empty unless the check failed


@dataclass(frozen=True, repr=False, eq=False)
class Report(Result):
    """Whether a model fits, and if not, where.

    Attributes
    ----------
    verdict : str
        "misfit", "no misfit found" or "too few draws".
    p_corrected : float
        Valid for the whole battery: the number to compare with ``alpha``.
    alpha : float
        The false-alarm rate.
    checks : PValues
        Each check by itself.
    lines : tuple
        For each check, the failed ones first: its variable, its statistic, its share of α, its
        p-value adjusted for the battery, and its finding, which is empty unless it failed.
    residuals : dict of str to xarray.Dataset
        For each variable, over ``value``: ``observed``; ``residual``, the quantile residuals at
        one draw, and ``fitted``, where the likelihood gives them (otherwise ``residual`` is the
        standardised data); and ``time``, where there is an order. ``covariates`` runs over
        ``covariate`` too. For each grouping i, named in the attribute ``grouping``,
        ``group_means_i`` and ``group_spreads_i`` run over ``group_i``, as z-scores.
    notes : tuple of str
        What limits this report.
    """

    verdict: str
    p_corrected: float
    alpha: float
    checks: PValues
    lines: tuple[Line, ...]
    residuals: dict[str, xr.Dataset]
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "lines", tuple(Line(*line) for line in self.lines))

    @property
    def guarantee(self) -> str:
        """The word "proven", or why the false-alarm rate is unproven for this fit."""
        return self.checks.guarantee

    @property
    def findings(self) -> tuple[str, ...]:
        """Each fault in words, with what to try, the likeliest first."""
        several = len(self.checks.variables) > 1
        found = [line for line in self.lines if line.finding]
        return tuple(f"{it.variable}: {it.finding}" if several else it.finding for it in found)

    def summary(self) -> pd.DataFrame:
        """One row for each check, the failed ones first. ``p_adjusted`` allows for the battery."""
        lines = pd.DataFrame(self.lines).set_index(["variable", "statistic"])
        checks = self.checks.summary().drop(columns=["p_adjusted", "flagged"])
        table = checks.loc[lines.index].join(lines)
        return table.assign(flagged=table["finding"] != "")

    def headline(self) -> str:
        """The verdict in one sentence."""
        p, level = cell_text(self.p_corrected), f"{100 * self.alpha:g}%"
        best = min(self.lines, key=lambda line: line.p_adjusted)
        mark = self.checks.variables[best.variable]["mark"].sel(statistic=best.statistic)
        p = f"< {p}" if mark == Precision.BOUND else f"= {p}"
        return {
            MISFIT: f"Misfit: the model does not fit the data (p {p}, at the {level} level).",
            NO_MISFIT: f"No misfit found (p {p}, at the {level} level).",
            TOO_FEW: f"Too few draws: the checks cannot reach the {level} level.",
        }[self.verdict]

    def _headline(self) -> list[str]:
        if self.verdict == NO_MISFIT:
            return [self.headline(), "That does not show that the model is right."]
        if self.verdict == TOO_FEW:
            return [self.headline(), "Use more replicates that are defined, or pass model=."]
        shown = [f"{i}. {text}" for i, text in enumerate(self.findings[:SHOWN_FINDINGS], 1)]
        if len(shown) > 1:
            shown.append("Mend the first and check again: one fault often causes others.")
        doubt = (
            [] if self.guarantee == "proven" else ["The false-alarm rate is unproven: see below."]
        )
        return [self.headline(), *doubt, *shown]

    def _shown(self) -> pd.DataFrame:
        table = self.summary().reset_index().rename(columns={"statistic": "check"})
        bound = table["note"].map({"bound": "<"}).fillna("")
        for name in ("p_corrected", "p_adjusted"):
            table[name] = (bound.where(table[name] < 1, "") + table[name].map(cell_text)).astype(
                str
            )
        table["result"] = table["note"].where(table["note"].str.startswith("un"), "")
        table.loc[table["flagged"], "result"] = "failed"
        variable = ["variable"] if len(self.checks.variables) > 1 else []
        return table[[*variable, "check", "observed", "p_corrected", "p_adjusted", "result"]]

    def _footnotes(self) -> list[str]:
        legend = "p_corrected holds for one check alone; p_adjusted allows for all of them."
        if (self.summary()["note"] == "bound").any():
            legend += " < marks a tail too small to resolve."
        return [legend, *self.notes, *self.checks.caveats()]

    def _draws(self) -> xr.Dataset | None:
        return self.checks._draws()
