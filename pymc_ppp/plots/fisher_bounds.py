"""The bounds on Fisher's score, side by side."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_ppp.plots.render.axis import Axis, rows_axis
from pymc_ppp.plots.render.figure import Figure
from pymc_ppp.plots.render.panel import Panel
from pymc_ppp.plots.render.selection import Coords, VarNames, choose, labeller_or_default
from pymc_ppp.plots.render.text import p_text
from pymc_ppp.results.combined import SCORES, Combined

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

MOST_SCORES = 500
CURVES: dict[str, dict[str, Any]] = {
    "doubled": {"color": "C1", "linestyle": "C1", "width": 2.6},
    "cantelli": {"color": "C2", "linestyle": "C2", "width": 2.6},
    "mgf": {"color": "C3", "linestyle": "C3"},
    "stop_loss": {"color": "C4", "linestyle": "C0", "width": 1.2},
    "product": {"color": "C0", "linestyle": "C0", "width": 2.8},
    "uncorrected": {"color": "B1", "linestyle": "C1", "width": 1.0},
}


def plot_fisher_bounds(
    bounds: Any,
    *,
    var_names: VarNames = None,
    coords: Coords = None,
    backend: str | None = None,
    plot_collection: "PlotCollection | None" = None,
    labeller: Any = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> "PlotCollection":
    """Plot the bounds on Fisher's score, with a panel for each number of p-values.

    Several scores give a curve for each bound; one score gives a dot for each.

    Parameters
    ----------
    bounds : xarray.Dataset or Combined
        From :func:`fisher_bounds` or :func:`combine`.
    var_names : str or list of str, optional
        The bounds to draw, such as ``["mgf", "product"]``.
    coords, backend, plot_collection, labeller, **pc_kwargs
        As in :func:`plot_pvalue`.
    visuals : dict, optional
        Keywords, or False, for each curve by its bound's name, and for the dots: "bounds", "used"
        and "uncorrected".

    Returns
    -------
    arviz_plots.PlotCollection

    Examples
    --------
    >>> import numpy as np
    >>> import pymc_ppp as ppp
    >>> pc = ppp.plot_fisher_bounds(ppp.fisher_bounds(np.linspace(30, 100, 71), 20))
    """
    labeller = labeller_or_default(labeller)
    panels: Iterable[Panel]
    if isinstance(bounds, Combined):
        chosen = choose(xr.Dataset(bounds.bounds).data_vars, var_names, coords)
        values = {name: bounds.bounds[name] for name in chosen}
        title = f"Combined p_corrected = {p_text(bounds.p_corrected)}\n"
        title += f"{SCORES[bounds.method]} is {bounds.score:,.6g}"
        panels = [_dots(bounds.m, title, values, labeller, bounds.bound)]
    elif isinstance(bounds, xr.Dataset) and {"score", "m"} <= set(bounds.coords):
        panels = _panels(xr.Dataset(choose(bounds.data_vars, var_names, coords)), labeller)
    else:
        raise TypeError(
            "This plot draws the result of ppp.fisher_bounds or ppp.combine, "
            f"not this {type(bounds).__name__}."
        )
    return Figure(
        panels,
        known=[*CURVES, "bounds", "used"],
    ).draw(backend, plot_collection, visuals, **pc_kwargs)


def _panels(bounds: xr.Dataset, labeller: Any) -> Iterator[Panel]:
    flat = {
        name: bounds[name].broadcast_like(bounds).transpose(*bounds.dims).values.ravel()
        for name in [*bounds, "score", "m"]
    }
    scores, sizes = flat.pop("score"), flat.pop("m")
    for m in np.unique(sizes):
        rows = np.flatnonzero(sizes == m)
        rows = rows[np.unique(scores[rows], return_index=True)[1]]
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), MOST_SCORES)).astype(int)]
        if len(rows) > 1:
            yield _curves(m, scores[rows], {str(k): v[rows] for k, v in flat.items()}, labeller)
        else:
            values = {str(name): tails[rows[0]] for name, tails in flat.items()}
            yield _dots(m, f"Fisher's score {scores[rows[0]]:,.6g}", values, labeller)


def _curves(m: int, scores: np.ndarray, tails: dict[str, np.ndarray], labeller: Any) -> Panel:
    # At a large m, scores differ only in their last digits.
    shift = 2 * m if np.ptp(scores[np.isfinite(scores)]) < 0.02 * m else 0
    x = Axis("Fisher's score − 2m" if shift else "Fisher's score")
    panel = Panel(f"m = {m}", f"Combined p-value of m = {m:,}", x, Axis("p-value", log=True))
    for name, values in tails.items():
        label = labeller.make_label_flat(name, {}, {})
        panel.line(name, scores - shift, values, label=label, **CURVES.get(name, {}))
    return panel


def _dots(m: int, title: str, values: dict[str, float], labeller: Any, used: str = "") -> Panel:
    rows = rows_axis(
        f"{labeller.make_label_flat(name, {}, {})}: {p_text(p)}" for name, p in values.items()
    )
    panel = Panel(f"m = {m}", f"{title}, m = {m:,}", Axis("p-value", log=True), rows)
    p, row, names = np.array(list(values.values())), np.arange(len(values)), np.array(list(values))
    for name, kept, label, style in (
        ("bounds", (names != used) & (names != "uncorrected"), "bound", {}),
        ("used", names == used, "the bound used", {"marker": "C4", "color": "C1"}),
        ("uncorrected", names == "uncorrected", "not a bound", {"marker": "C2", "color": "B2"}),
    ):
        panel.points(name, p[kept], row[kept], label=label, size=60, **style)
    return panel
