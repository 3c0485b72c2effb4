"""From panels to an ArviZ PlotCollection."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import xarray as xr

from pymc_ppp.core.options import require_choice, require_count
from pymc_ppp.plots.render.backends import BACKENDS, Surround
from pymc_ppp.plots.render.painter import Painter, rooms, tick_widths
from pymc_ppp.plots.render.panel import Panel
from pymc_ppp.plots.render.text import text_width, wrap

if TYPE_CHECKING:
    from arviz_plots import PlotCollection

COMMON_VISUALS = ("title", "xlabel", "ylabel", "heading", "legend", "message")
LAYOUT_KEYWORDS = ("col_wrap", "figure_kwargs", "aes")
PANEL_WIDTHS = {1: 630, 2: 430}  # pixels beside the tick labels, by the number of columns
NARROW_PANEL = 375
PLOT_HEIGHT = 220
TICK_ROW = 16
LEGEND_ROW = 24


class Figure(NamedTuple):
    """Panels, under a heading and over one legend of their labelled visuals."""

    panels: Iterable[Panel]  # a generator, so that too many are refused before they are all made
    heading: str = ""
    known: Iterable[str] = ()  # the visuals that such a figure can have, beyond those it has now
    columns: int | None = None  # the default of col_wrap

    def draw(
        self,
        backend: str | None = None,
        plot_collection: "PlotCollection | None" = None,
        visuals: Mapping[str, Any] | None = None,
        **pc_kwargs: Any,
    ) -> "PlotCollection":
        from arviz_base import rcParams
        from arviz_plots import PlotCollection

        panels = _at_most(self.panels, rcParams["plot.max_subplots"])
        names = {*self.known, *(visual.name for panel in panels for visual in panel.visuals)}
        visuals = _checked(visuals, names)
        if plot_collection is None:
            backend = rcParams["plot.backend"] if backend is None else backend
            require_choice("backend", backend, BACKENDS)
            heading = "" if visuals.get("heading") is False else self.heading
            layout = {"col_wrap": self.columns or (2 if len(panels) == 4 else 3)} | pc_kwargs
            return _new_figure(panels, heading, backend, visuals, layout)
        if not isinstance(plot_collection, PlotCollection):
            raise TypeError("plot_collection must be an arviz_plots.PlotCollection, or None.")
        if pc_kwargs or backend not in (None, plot_collection.backend):
            raise ValueError(
                "A plot_collection has its backend and its layout already. "
                f"Leave out {', '.join(pc_kwargs) or 'backend'}."
            )
        require_choice("backend", plot_collection.backend, BACKENDS)
        _paint(plot_collection, panels, visuals)
        return plot_collection


def _at_most(panels: Iterable[Panel], limit: int | None) -> list[Panel]:
    panels = list(islice(panels, None if limit is None else limit + 1))
    if not panels:
        raise ValueError("There is nothing to draw. Choose more with var_names or coords.")
    if limit is not None and len(panels) > limit:
        raise ValueError(
            f"The figure would have more than {limit} panels. Choose some with var_names or "
            "coords, or raise arviz_base.rcParams['plot.max_subplots']."
        )
    return panels


def _checked(visuals: Mapping[str, Any] | None, names: set[str]) -> dict[str, Any]:
    visuals = {} if visuals is None else visuals
    if not isinstance(visuals, Mapping) or not all(
        isinstance(style, Mapping | bool) for style in visuals.values()
    ):
        raise TypeError("visuals must map each name to a dict of keywords, or to False to hide it.")
    for name in visuals:
        require_choice("visual", name, sorted(names.union(COMMON_VISUALS)))
    return {name: style and dict(style) for name, style in visuals.items() if style is not True}


def _new_figure(
    panels: list[Panel], heading: str, backend: str, visuals: dict, pc_kwargs: dict
) -> "PlotCollection":
    from arviz_plots import PlotCollection

    for keyword in pc_kwargs:
        require_choice("keyword", keyword, [*LAYOUT_KEYWORDS, *pc_kwargs.get("aes", ())])
    library = BACKENDS[backend]
    col_wrap = pc_kwargs.pop("col_wrap")
    require_count("col_wrap", col_wrap, 1, 1000)
    columns = min(col_wrap, len(panels))
    width = PANEL_WIDTHS.get(columns, NARROW_PANEL) + round(np.mean(tick_widths(panels, columns)))
    surround = _surround(panels, heading, visuals, width, columns)
    row = max(
        _height(panel, width) + sum(pad[1:])
        for panel, pad in zip(panels, surround.pads, strict=True)
    )
    height = row * -(-len(panels) // columns) + surround.heading_height + surround.legend_height
    ours = library.figure_kwargs(width * columns, round(height))
    theirs = pc_kwargs.pop("figure_kwargs", None) or {}
    if "figsize" in theirs:
        ours.pop("figsize_units", None)
    data = xr.Dataset({"panels": ("panel", np.arange(len(panels)))}, {"panel": _names(panels)})
    pc = PlotCollection.wrap(
        data, ["panel"], col_wrap, backend=backend, figure_kwargs=ours | theirs, **pc_kwargs
    )
    painter = _paint(pc, panels, visuals)
    surround = _surround(panels, heading, visuals, painter.width, columns)
    if surround.legend_height and painter.legend:
        keys, labels = list(painter.legend.values()), list(painter.legend)
        painter.arviz.legend(pc, keys, labels, **library.legend_kwargs(surround))
    finished = np.empty((), dtype=object)
    finished[()] = library.finish(pc.get_viz("figure"), _cells(pc), surround)
    pc.viz["figure"] = xr.DataArray(finished)
    return pc


def _height(panel: Panel, width: float) -> float:
    return max(PLOT_HEIGHT, min(0.42 * width, 290), TICK_ROW * len(panel.y.ticks or ()))


def _names(panels: list[Panel]) -> list[str]:
    """The panels' names, numbered where they repeat."""
    counts = Counter(names := [panel.name for panel in panels])
    return [name if counts[name] == 1 else f"{name} ({i})" for i, name in enumerate(names)]


def _surround(
    panels: list[Panel], heading: str, visuals: dict, width: float, columns: int
) -> Surround:
    style = dict(visuals.get("heading") or {})
    heading = wrap(style.pop("text", heading), (width * columns - 20) / 1.3, most=5)
    labels = {visual.label for panel in panels for visual in panel.visuals if visual.label}
    labels = set() if visuals.get("legend") is False else labels
    widest = round(0.9 * max(map(text_width, labels), default=0)) + 70
    rows = -(-len(labels) // max(1, int(width * columns / widest)))
    return Surround(
        heading=heading,
        heading_style=style,
        heading_height=24 * len(heading.splitlines()) + 10 * bool(heading),
        legend_width=(widest - 30) * bool(rows),
        legend_columns=-(-len(labels) // max(rows, 1)),
        legend_height=LEGEND_ROW * rows + 10 * bool(rows),
        pads=[room[1:] for room in rooms(panels, width, columns)],
    )


def _cells(pc: "PlotCollection") -> list[tuple[Any, int, int]]:
    """A collection's plots with their rows and columns, in reading order."""
    columns = []
    for node in (pc.viz["plot"], pc.viz["row_index"], pc.viz["col_index"]):
        arrays = node.data_vars.values() if isinstance(node, xr.DataTree) else [node]
        columns.append([item for array in arrays for item in array.values.ravel()])
    return sorted(zip(*columns, strict=True), key=lambda cell: cell[1:])


def _paint(pc: "PlotCollection", panels: list[Panel], visuals: dict) -> Painter:
    cells = _cells(pc)
    if len(cells) < len(panels):
        raise ValueError(
            f"The figure needs {len(panels)} plots, but plot_collection has {len(cells)}. "
            "Pass a larger one, or choose fewer panels with var_names or coords."
        )
    columns = max(cell[2] for cell in cells) + 1
    width = BACKENDS[pc.backend].panel_width(cells[0][0], columns)
    painter = Painter(pc.backend, visuals, width)
    if "panel" not in pc.viz.coords:  # the user's own collection
        spare = [f"unused ({i})" for i in range(len(panels), len(cells))]
        pc.viz.coords["panel"] = _names(panels) + spare
    # The axes cover what earlier calls drew on this collection too.
    extents = pc.viz.attrs.setdefault("extents", {})
    artists: dict[str, np.ndarray] = {}
    for i, (panel, room) in enumerate(zip(panels, rooms(panels, width, columns), strict=True)):
        both = np.hstack([panel.extent(), extents.get(i, panel.extent())])
        extents[i] = np.column_stack([np.fmin.reduce(both, 1), np.fmax.reduce(both, 1)])
        mapped = pc.aes_set if "panels" in pc.data else ()
        aes = pc.get_aes_kwargs(mapped, "panels", {"panel": pc.viz["panel"].values[i]})
        drawn = painter.paint(panel, cells[i][0], extents[i], aes)
        for name, artist in (drawn | painter.write(room.words, cells[i][0])).items():
            artists.setdefault(name, np.full(pc.viz.sizes["panel"], None))[i] = artist
    stored = {name: xr.DataArray(each, dims="panel") for name, each in artists.items()}
    pc.viz = pc.viz.drop_nodes(stored, errors="ignore").assign(stored)
    return painter
