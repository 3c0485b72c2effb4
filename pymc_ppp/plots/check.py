"""A report in one figure: the verdict, the residuals, and why each failed check failed."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_ppp.core.estimators import Precision
from pymc_ppp.plots import residuals
from pymc_ppp.plots.render.axis import Axis
from pymc_ppp.plots.render.figure import draw
from pymc_ppp.plots.render.panel import Panel
from pymc_ppp.plots.render.text import label_text, p_text
from pymc_ppp.plots.replicates import REPLICATE_VISUALS, replicates_panel
from pymc_ppp.plots.rows import chosen_variables
from pymc_ppp.plots.selection import Coords, VarNames, labeller_or_default, require_result
from pymc_ppp.results.evidence import GroupScores, Quantiles, Scatter
from pymc_ppp.results.report import NO_MISFIT, Line, Report

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

MOST_LISTED = 14
MOST_EXPLAINED = 12
MOST_VARIABLES = 3


def plot_check(
    report: Report,
    *,
    var_names: VarNames = None,
    coords: Coords = None,
    backend: str | None = None,
    plot_collection: "PlotCollection | None" = None,
    labeller: Any = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
    """Plot a report's verdict, its residuals, and why each failed check failed.

    The first panel lists the checks by their adjusted p-values. The quantile residuals follow, at
    one posterior draw; with no model there are none, and the data stand in. Then each failed check
    has a panel, in the order of the findings: the residuals against what it compared them with,
    or its statistic against the replicates'.

    Parameters
    ----------
    report : Report
        From :func:`check`.
    var_names, coords, backend, plot_collection, labeller, **pc_kwargs
        As in :func:`plot_pvalue`. ``coords={"statistic": [...]}`` picks checks. The verdict is
        always that of the whole report.
    visuals : dict, optional
        Keywords, or False, for "passed", "failed", "level", "residuals", "means", "expected",
        "outlier", "groups", and the parts of :func:`plot_pvalue`'s histograms.

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_ppp as ppp
    >>> from arviz_base import from_dict
    >>> y = np.random.default_rng(1).normal(size=(1, 1001, 50))
    >>> fit = from_dict({"observed_data": {"y": y[0, 0]}, "posterior_predictive": {"y": y[:, 1:]}})
    >>> pc = ppp.plot_check(ppp.check(fit))
    """
    require_result(report, Report, "check")
    chosen = chosen_variables(report.checks.variables, var_names, coords)
    lines = [
        line
        for line in report.lines
        if line.variable in chosen and line.statistic in chosen[line.variable].indexes["statistic"]
    ]
    return draw(
        _panels(report, lines, labeller_or_default(labeller)),
        heading=_heading(report, lines),
        known=("passed", "failed", *residuals.RESIDUAL_VISUALS, *REPLICATE_VISUALS),
        backend=backend,
        plot_collection=plot_collection,
        visuals=visuals,
        **pc_kwargs,
    )


def _heading(report: Report, lines: list[Line]) -> str:
    heading = [report.headline()]
    if report.verdict == NO_MISFIT:
        heading.append("That does not show that the model is right.")
    heading += [f"First finding: {finding}." for finding in report.findings[:1]]
    if (failed := sum(bool(line.finding) for line in lines)) > MOST_EXPLAINED:
        heading.append(f"The first {MOST_EXPLAINED} of {failed:,} failed checks are drawn.")
    if report.guarantee != "proven":
        heading.append("The false-alarm rate is unproven for this fit: see the report.")
    return "\n".join(heading)


def _panels(report: Report, lines: list[Line], labeller: Any) -> Iterator[Panel]:
    labels = [_label(report, line, labeller) for line in lines]
    yield _overview(lines, labels, report.alpha)
    tabled = dict.fromkeys(line.variable for line in lines if line.variable in report.residuals)
    for name in list(tabled)[:MOST_VARIABLES]:
        yield from _residuals(report, name, labeller.make_label_flat(name, {}, {}))
    failed = [(line, label) for line, label in zip(lines, labels, strict=True) if line.finding]
    for number, (line, label) in enumerate(failed[:MOST_EXPLAINED], 1):
        fault = line.fault
        mark = report.checks.variables[line.variable]["mark"].sel(statistic=line.statistic)
        sign = "<" if mark == Precision.BOUND else "="
        title = f"{number}. {label}, p {sign} {p_text(line.p_adjusted)}\n{fault}"
        yield _explanation(report, line, label, title)


def _label(report: Report, line: Line, labeller: Any) -> str:
    checks = report.checks.variables
    isel = {"statistic": checks[line.variable].indexes["statistic"].get_loc(line.statistic)}
    name = line.variable if len(checks) > 1 else None
    return labeller.make_label_flat(name, {"statistic": line.statistic}, isel)


def _overview(lines: list[Line], labels: list[str], alpha: float) -> Panel:
    p = np.array([line.p_adjusted for line in lines[:MOST_LISTED]])
    failed = np.array([bool(line.finding) for line in lines])
    title = f"{failed.sum():,} of {len(lines):,} checks failed"
    title += f"; the first {len(p)}" if len(lines) > len(p) else ""
    ticks = {float(i): label_text(label) for i, label in enumerate(labels[: len(p)])}
    rows = Axis(limits=(-0.7, len(p) - 0.3), ticks=ticks, reverse=True)
    panel = Panel("checks", title, Axis("adjusted p", log=True), rows)
    panel.vline("level", alpha, color="B2", linestyle="C2", label=f"α = {alpha:g}")
    for name, among, style in (
        ("passed", ~failed, {"color": "B2"}),
        ("failed", failed, {"color": "C1", "marker": "C2"}),
    ):
        at = np.flatnonzero(among[: len(p)])
        panel.points(name, p[at], at, size=50, label=name, **style)
    return panel


def _has_residuals(report: Report, name: str) -> bool:
    """Counted checks compare the data with replicates, and leave no quantile residuals."""
    return bool((report.checks.variables[name]["estimator"] == "tail").any())


def _residuals(report: Report, name: str, label: str) -> Iterator[Panel]:
    table = report.residuals[name]
    if not _has_residuals(report, name):
        title = f"{label}: the data\n(residuals need a model with a distribution function)"
        yield residuals.data_panel(f"{label} data", title, table["observed"].values)
        return
    z = table["residual"].values
    yield residuals.quantile_panel(f"{label} quantiles", f"{label}: the residuals' shape", z)
    if "fitted" in table and np.ptp(table["fitted"].values) > 0:
        along, x = "fitted value", table["fitted"].values
    else:
        along, x = "position", np.arange(len(z))
    yield residuals.against_panel(
        f"{label} residuals", f"{label}: residuals by {along}", along, x, z
    )


def _explanation(report: Report, line: Line, name: str, title: str) -> Panel:
    evidence = report.evidence.get(str(report.lines.index(line)))
    if isinstance(evidence, Scatter) and evidence.x.dtype.kind != "M":
        sizes = evidence.expected > 0
        return residuals.against_panel(name, title, evidence.along, evidence.x, evidence.y, sizes)
    if isinstance(evidence, GroupScores):
        scores = xr.DataArray(evidence.scores, {"group": evidence.labels})
        return residuals.scores_panel(name, title, scores, evidence.what)
    if isinstance(evidence, Quantiles):
        return residuals.quantile_panel(name, title, evidence.z)
    row = report.checks.variables[line.variable].sel(statistic=line.statistic)
    return replicates_panel(name, title, row, by_mean=True)
