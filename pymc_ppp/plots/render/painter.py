"""Drawing one panel through ArviZ's common interface to the plotting libraries."""

from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from pymc_ppp.plots.render.backends import BACKENDS, LINE
from pymc_ppp.plots.render.panel import Mark, Panel
from pymc_ppp.plots.render.text import text_width, wrap

Span = dict[str, tuple[float, float]]


class Painter:
    """Draws panels of one width on one backend, with the user's ``visuals`` laid over them."""

    def __init__(self, backend: str, visuals: dict[str, Any], width: float) -> None:
        self.arviz = import_module(f"arviz_plots.backend.{backend}")
        self.library = BACKENDS[backend]
        self.visuals = visuals
        self.width = width
        self.legend: dict[str, Any] = {}

    def paint(self, panel: Panel, target: Any, extent: np.ndarray, aes: dict) -> dict[str, Any]:
        """Draw the panel's marks and axes, and return the artists by name."""
        span = {"x": panel.x.span(extent[0]), "y": panel.y.span(extent[1])}
        self.library.prepare(target, "x" * panel.x.log + "y" * panel.y.log, span)
        artists = {}
        for mark in panel.marks:
            if self.visuals.get(mark.name) is False or (mark.kind == "points" and not mark.x.size):
                continue
            artists[mark.name] = self._mark(mark, target, span, aes)
            if mark.label:
                self.legend.setdefault(self.library.escape(mark.label), artists[mark.name])
        for axis, set_ticks, name in (
            (panel.x, self.arviz.xticks, "x"),
            (panel.y, self.arviz.yticks, "y"),
        ):
            if (ticks := axis.labelled_ticks(span[name])) is not None:
                labels = [self.library.escape(label) for label in ticks.values()]
                set_ticks([float(at) for at in ticks], labels, target)
        self.arviz.ticklabel_props(target, size=self.library.font - 1)
        return artists

    def _mark(self, mark: Mark, target: Any, span: Span, aes: dict) -> Any:
        style = dict(mark.style)
        if mark.kind == "points":
            style["size"] = self.library.marker_size(style["size"])
        if style["color"] == "C0":
            style |= aes
        style |= self.visuals.get(mark.name, {})
        x = np.array(span["x"]) if mark.kind == "hline" else mark.x
        y = np.array(span["y"]) if mark.kind == "vline" else mark.y
        if mark.kind == "points":
            return self.arviz.scatter(x, y, target, **style)
        if mark.kind == "bars":
            return self.arviz.hist(y, x[:-1], x[1:], target, **style)
        if mark.kind == "band":
            return self.arviz.fill_between_y(x, y[0], y[1], target, **style)
        if mark.kind == "text":
            text = self.library.escape(wrap(style.pop("text"), self.width - 60, most=6))
            return self.arviz.text(x[0], y[0], text, target, **{"size": self.library.font} | style)
        return self.arviz.line(x, y, target, **style)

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
            "title": wrap(panel.title, across, most=4),
            "xlabel": wrap(panel.x.label, across, most=2),
            "ylabel": wrap(panel.y.label, 250, most=2),
        }
        title, xlabel, ylabel = (LINE * len(text.splitlines()) for text in words.values())
        fitted.append(Room(words, _tick_width(panel) + ylabel + 12, title + 14, xlabel + 36))
    return fitted


def tick_widths(panels: list[Panel], columns: int) -> list[float]:
    """The pixels that each column's longest tick label takes."""
    return [max(map(_tick_width, panels[i::columns]), default=0) for i in range(columns)]


def _tick_width(panel: Panel) -> float:
    labels = ["-0.0001"] if panel.y.ticks is None else panel.y.ticks.values()
    return 0.85 * max(map(text_width, labels), default=0)
