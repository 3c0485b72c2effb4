"""A report in one figure: the verdict, and each distinct cause of a misfit."""

import warnings
from collections.abc import Iterator, Mapping
from io import StringIO
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from pymc_ppp.plots.panels.evidence import EVIDENCE_VISUALS, dots, evidence_panel
from pymc_ppp.plots.panels.replicates import REPLICATE_VISUALS, replicates_panel
from pymc_ppp.plots.panels.residuals import has_residuals, table_label, view_panel, views_of
from pymc_ppp.plots.render.axis import Axis, rows_axis
from pymc_ppp.plots.render.figure import Figure
from pymc_ppp.plots.render.panel import Panel
from pymc_ppp.plots.render.selection import (
    Coords,
    VarNames,
    choose,
    labeller_or_default,
    require_result,
)
from pymc_ppp.plots.render.text import shorten
from pymc_ppp.results.page import figure_svg
from pymc_ppp.results.report import NO_MISFIT, Line, Report

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

MOST_PANELS = 6
MOST_PICKED = 12
MOST_LISTED = 12
LONGEST_LABEL = 30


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
    """Plot each distinct cause of a misfit, in at most six panels.

    The causes are numbered as in the report, and each is shown in the data's terms. If there is
    room, a last panel lists the checks by their adjusted p-values. Where nothing failed, that list
    comes first, and the residuals follow.

    Parameters
    ----------
    report : Report
        From :func:`check`.
    var_names, coords, backend, plot_collection, labeller, **pc_kwargs
        As in :func:`plot_pvalue`. ``coords={"statistic": [...]}`` picks checks, and draws up
        to 12 that failed, be they causes or not. The verdict is that of the whole report.
    visuals : dict, optional
        Keywords, or False, for "passed", "failed", "level", "frequencies" and "range", and for
        the parts of :func:`plot_residuals` and of :func:`plot_pvalue`'s histograms.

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
    labeller = labeller_or_default(labeller)
    chosen = choose(report.checks.variables, var_names, coords)
    lines = [
        line
        for line in report.lines
        if line.variable in chosen and line.statistic in chosen[line.variable].indexes["statistic"]
    ]
    failed = [line for line in lines if line.finding and (coords or not line.explained_by)]
    most = MOST_PICKED if coords else MOST_PANELS
    overview = [_overview(report, lines, labeller)] if lines else []
    if failed:
        panels = [_cause(report, line, labeller) for line in failed[:most]] + overview
    else:
        panels = [*overview, *islice(_residuals(report, list(chosen), labeller), MOST_PANELS - 1)]
    return Figure(
        panels[:most],
        _heading(report, len(failed), most),
        ("passed", "failed", "level", *EVIDENCE_VISUALS, *REPLICATE_VISUALS),
    ).draw(backend, plot_collection, visuals, **pc_kwargs)


def _heading(report: Report, failed: int, most: int) -> str:
    heading = [report.headline()]
    if report.verdict == NO_MISFIT:
        heading.append("That does not show that the model is right.")
    if failed > most:
        heading.append(f"The first {most} of {failed:,} findings are drawn.")
    if any(doubt.status == "unproven" for doubt in report.checks.doubts):
        heading.append("The false-alarm rate is unproven for this fit: see the report.")
    return "\n".join(heading)


def _label(report: Report, line: Line, labeller: Any) -> str:
    """With the variable's name, unless it is the only observed one."""
    checks = report.checks.variables
    isel = {"statistic": checks[line.variable].indexes["statistic"].get_loc(line.statistic)}
    name = None if set(checks) - set(report.latent) == {line.variable} else line.variable
    return labeller.make_label_flat(name, {"statistic": line.statistic}, isel)


def _number(report: Report, line: Line) -> str:
    return f"{report.causes.index(line) + 1}. " if line in report.causes else ""


def _overview(report: Report, lines: list[Line], labeller: Any) -> Panel:
    listed = lines[:MOST_LISTED]
    p = np.array([line.p_adjusted for line in listed])
    failed = np.array([bool(line.finding) for line in listed])
    title = f"{sum(bool(line.finding) for line in lines):,} of {len(lines):,} checks failed"
    title += f"\n({len(p)} are shown)" if len(lines) > len(p) else ""
    labels = (_number(report, line) + _label(report, line, labeller) for line in listed)
    rows = rows_axis(shorten(label, LONGEST_LABEL) for label in labels)
    panel = Panel("checks", title, Axis("adjusted p", log=True), rows)
    panel.vline("level", report.alpha, color="B2", linestyle="C2", label=f"α = {report.alpha:g}")
    for name, among, style in (
        ("passed", ~failed, {"color": "B2"}),
        ("failed", failed, {"color": "C1", "marker": "C2"}),
    ):
        panel.points(name, p[among], np.flatnonzero(among), size=50, label=name, **style)
    return panel


def _cause(report: Report, line: Line, labeller: Any) -> Panel:
    label = _label(report, line, labeller)
    title = f"{label}: {line.finding}"
    if line in report.causes:
        title = _number(report, line) + report.findings[report.causes.index(line)]
    evidence = report.evidence.get(str(report.lines.index(line)))
    table = report.residuals.get(line.variable)
    # Bands are for standard Normals, so with no such residuals the replicates set the scale.
    if evidence is None or (table is not None and not has_residuals(table)):
        row = report.checks.variables[line.variable].sel(statistic=line.statistic)
        return replicates_panel(label, title, row, by_mean=True)
    return evidence_panel(evidence, label, title)


def _residuals(report: Report, names: list[str], labeller: Any) -> Iterator[Panel]:
    """Each variable's first view, then each one's second, and so on."""
    views = []
    for name in (name for name in names if name in report.residuals):  # a prior has none
        label = table_label(name, table := report.residuals[name], labeller)
        if not has_residuals(table):
            title = f"{label}: the data\n(residuals need a model with a distribution function)"
            panel = Panel(f"{label} data", title, Axis("position"), Axis("observed value"))
            dots(panel, np.arange(table.sizes["value"]), table["observed"].values)
            yield panel
            continue
        own = list(views_of(table).items())
        views += [(turn, label, *view) for turn, view in enumerate(own[: max(len(own) - 1, 2)])]
    for _, label, against, view in sorted(views, key=lambda entry: entry[0]):
        yield view_panel(label, against, view())


@figure_svg.register
def _svg(report: Report) -> str:
    """For the HTML page, which has the heading, and whose style sheet recolours the ink."""
    import matplotlib.pyplot as plt

    style = {"svg.fonttype": "none", "svg.hashsalt": "pymc_ppp"}
    with plt.ioff(), plt.style.context(["default", style]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser sets the text
        pc = plot_check(report, backend="matplotlib", visuals={"heading": False}, col_wrap=2)
        plt.close(figure := pc.get_viz("figure"))
        unsigned = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(svg := StringIO(), format="svg", transparent=True, metadata=unsigned)
    return svg.getvalue()[svg.getvalue().index("<svg") :]
