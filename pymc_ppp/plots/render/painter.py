"""Drawing one panel through ArviZ's common interface to the plotting libraries."""

from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from pymc_ppp.plots.render.backends import BACKENDS
from pymc_ppp.plots.render.panel import Panel, Visual
from pymc_ppp.plots.render.text import text_width, wrap

TEXT_ROW = 20  # pixels
SWATCH = 7  # the width of the line that stands for an area in the legend


class Painter:
    """Draws panels of one width on one backend, with the user's ``visuals`` laid over them."""

    def __init__(self, backend: str, visuals: dict[str, Any], width: float) -> None:
        self.arviz = import_module(f"arviz_plots.backend.{backend}")
        self.library = BACKENDS[backend]
        self.visuals = visuals
        self.width = width
        self.legend: dict[str, dict[str, Any]] = {}

    def paint(self, panel: Panel, target: Any, extent: np.ndarray, aes: dict) -> dict[str, Any]:
        """Draw the panel's axes and visuals, and return the artists by name."""
        for name, axis, reach in zip("xy", (panel.x, panel.y), extent, strict=True):
            ends = axis.span(reach)
            limits = self.library.scale(target, name, ends, log=axis.log)
            getattr(self.arviz, f"{name}lim")(limits, target)
            if (ticks := axis.labelled_ticks(ends)) is not None:
                labels = [self.library.escape(label) for label in ticks.values()]
                getattr(self.arviz, f"{name}ticks")([float(at) for at in ticks], labels, target)
        self.arviz.ticklabel_props(target, size=self.library.font - 1)
        artists = {}
        for visual in panel.visuals:
            theirs = self.visuals.get(visual.name, {})
            if theirs is False or not visual.x.size + visual.y.size:
                continue
            style = visual.style | (aes if visual.style["color"] == "C0" else {})
            if visual.kind == "points":
                style["size"] = self.library.marker_size(style["size"])
            artists[visual.name] = self._artist(visual, target, style | theirs)
            if visual.label:
                key = self._key(visual.kind, style | theirs)
                self.legend.setdefault(self.library.escape(visual.label), key)
        return artists

    def _artist(self, visual: Visual, target: Any, style: dict[str, Any]) -> Any:
        x, y = visual.x, visual.y
        if visual.kind == "points":
            return self.arviz.scatter(x, y, target, **style)
        if visual.kind == "bars":
            return self.arviz.hist(y, x[:-1], x[1:], target, **style)
        if visual.kind == "band":
            return self.arviz.fill_between_y(x, y[0], y[1], target, **style)
        if visual.kind == "text":
            text = self.library.escape(wrap(style.pop("text"), self.width - 60, most=6))
            return self.arviz.text(x[0], y[0], text, target, **{"size": self.library.font} | style)
        if visual.kind == "line":
            return self.arviz.line(x, y, target, **style)
        (at,) = np.append(x, y).tolist()
        return getattr(self.arviz, visual.kind)(at, target, **self.library.rule | style)

    def _key(self, kind: str, style: dict[str, Any]) -> dict[str, Any]:
        """ArviZ's legend holds only lines, so a thick one stands for an area or for points."""
        key = {name: own for name, own in style.items() if name in ("linestyle", "width")}
        key["color"] = style.get("facecolor", style["color"])
        if kind == "points" and self.library.has_legend_markers:
            return key | {"marker": style["marker"], "linestyle": "none"}
        if kind == "points":
            return key | {"width": SWATCH - 2, "linestyle": "C2"}
        if kind in ("bars", "band"):
            return key | {"width": SWATCH, self.library.opacity: style["alpha"]}
        return key

    def write(self, words: dict[str, str], target: Any) -> dict[str, Any]:
        """Add the title and the axis labels."""
        artists = {}
        for name, text in words.items():
            if text and self.visuals.get(name) is not False:
                style = {"text": text, "size": self.library.font} | self.visuals.get(name, {})
                text = self.library.escape(style.pop("text"))
                artists[name] = getattr(self.arviz, name)(text, target, **style)
        return artists


class Room(NamedTuple):
    """A panel's wrapped title and axis labels, and the pixels that text takes on three sides."""

    words: dict[str, str]
    left: float
    above: float
    below: float


def rooms(panels: list[Panel], width: float, columns: int) -> list[Room]:
    """Fit each panel's text, given that a column's longest tick label narrows all of it."""
    ticks = tick_widths(panels, columns)
    fitted = []
    for i, panel in enumerate(panels):
        across = width - max(ticks[i % columns], sum(ticks) / columns) - 40
        words = {
            "title": wrap(panel.title, across, most=7),
            "xlabel": wrap(panel.x.label, across, most=2),
            "ylabel": wrap(panel.y.label, 250, most=2),
        }
        title, xlabel, ylabel = (TEXT_ROW * len(text.splitlines()) for text in words.values())
        below = 36 + 14 * any("\n" in tick for tick in (panel.x.ticks or {}).values())
        fitted.append(Room(words, _tick_width(panel) + ylabel + 12, title + 14, xlabel + below))
    return fitted


def tick_widths(panels: list[Panel], columns: int) -> list[float]:
    """The pixels that each column's longest tick label takes."""
    return [max(map(_tick_width, panels[i::columns]), default=0) for i in range(columns)]


def _tick_width(panel: Panel) -> float:
    labels = ["-0.0001"] if panel.y.ticks is None else panel.y.ticks.values()
    return 0.85 * max(map(text_width, labels), default=0)
