"""What a panel shows, described with no plotting library."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pymc_ppp.core.tails import Array
from pymc_ppp.plots.render.axis import Axis
from pymc_ppp.plots.render.text import label_text, text_width

NARROWEST = 400  # a panel's width, in the units of text_width


@dataclass
class Visual:
    """One thing drawn. ``name`` is its key in ``visuals``, ``label`` its line in the legend."""

    kind: str
    name: str
    x: np.ndarray
    y: np.ndarray
    label: str | None
    style: dict[str, Any]


@dataclass
class Panel:
    """A title, two axes and the visuals between them, later ones on top.

    Text is plain: it is wrapped and escaped when drawn, and a newline starts a new line. Styles
    use ArviZ's keywords and aliases, which every backend and style understands:

    - ``color``: "C0", "C1"... from the style's cycle; "B1", "B2", "B3" from ink to light grey.
    - ``linestyle``: "C0" solid, "C1" dashed, "C2" dotted, "C3" dash-dot.
    - ``marker``: "C0" circle, "C1" plus, "C2" triangle, "C3" cross, "C4" diamond, "C5" square.
    - ``alpha``, ``width``, and ``size`` (a marker's area).
    """

    name: str
    title: str
    x: Axis = field(default_factory=Axis)
    y: Axis = field(default_factory=Axis)
    visuals: list[Visual] = field(default_factory=list)

    def line(self, name: str, x: ArrayLike, y: ArrayLike, **style: Any) -> None:
        """A line through the points, broken at NaN."""
        self._add("line", name, x, y, {"width": 1.8} | style)

    def points(self, name: str, x: ArrayLike, y: ArrayLike, **style: Any) -> None:
        """A marker at each point."""
        self._add("points", name, x, y, {"marker": "C0", "size": 20, "width": 0} | style)

    def bars(self, name: str, edges: ArrayLike, heights: ArrayLike, **style: Any) -> None:
        """Bars up from zero, between consecutive edges."""
        self._add("bars", name, edges, heights, {"alpha": 0.7} | style)

    def band(self, name: str, x: ArrayLike, low: ArrayLike, high: ArrayLike, **style: Any) -> None:
        """The area between two curves."""
        self._add("band", name, x, np.broadcast_arrays(low, high, x)[:2], {"alpha": 0.25} | style)

    def intervals(
        self, name: str, x: ArrayLike, low: ArrayLike, high: ArrayLike, **style: Any
    ) -> None:
        """An upright stroke at each ``x``."""
        ends = np.column_stack(np.broadcast_arrays(low, high, np.full(np.shape(x), np.nan)))
        self.line(name, np.repeat(x, 3), ends.ravel(), **style)

    def vline(self, name: str, x: float, **style: Any) -> None:
        """An upright line across the panel."""
        self._add("vline", name, x, [], {"color": "B1", "width": 1.8} | style)

    def hline(self, name: str, y: float, **style: Any) -> None:
        """A level line across the panel."""
        self._add("hline", name, [], y, {"color": "B1", "width": 1.8} | style)

    def text(self, name: str, x: float, y: float, text: str, **style: Any) -> None:
        """Words at a point; ``horizontal_align`` is "left", "center" or "right"."""
        self._add("text", name, [x], [y], {"color": "B1", "text": text} | style)

    def _add(self, kind: str, name: str, x: ArrayLike, y: ArrayLike, style: dict[str, Any]) -> None:
        label = style.pop("label", None)
        x, y = self.x.place(x), self.y.place(y)
        self.visuals.append(Visual(kind, name, x, y, label, {"color": "C0"} | style))

    def extent(self) -> np.ndarray:
        """The least and greatest x, then y, of the visuals; NaN where there is none."""
        xs = [visual.x for visual in self.visuals]
        ys = [np.append(own.y, 0.0 if own.kind == "bars" else np.nan) for own in self.visuals]
        both = (np.concatenate([[np.nan], *values]) for values in (xs, ys))
        return np.array([[np.fmin.reduce(values), np.fmax.reduce(values)] for values in both])

    def name_points(self, name: str, x: Array, y: Array, labels: Mapping[int, str]) -> None:
        """Label some of the points, in the order given, where that covers no point or label."""
        spans = self.x.span(self.extent()[0]), self.y.span(self.extent()[1])
        across, up = self.x.share(x, spans[0]), self.y.share(y, spans[1])
        taken: list[tuple[float, float, float]] = []
        for i, label in labels.items():
            length = text_width(label := label_text(label)) / NARROWEST
            for way in (1, -1) if across[i] < 0.5 else (-1, 1):
                left, right = sorted(across[i] + way * np.array([0.01, 0.025 + length]))
                covered = (np.abs(up - up[i]) < 0.035) & (across > left) & (across < right)
                crossed = (a < right and b > left and abs(c - up[i]) < 0.08 for a, b, c in taken)
                if left > 0 and right < 1 and not covered.any() and not any(crossed):
                    taken.append((left, right, up[i]))
                    start, side = (left, "left") if way > 0 else (right, "right")
                    at = self.x.at_share(start + way * 0.015, spans[0])
                    self.text(name, at, y[i], label, horizontal_align=side)
                    break


def message_panel(name: str, title: str, message: str) -> Panel:
    """A panel that says why there is nothing to draw."""
    panel = Panel(name, title, Axis(limits=(0, 1), ticks={}), Axis(limits=(0, 1), ticks={}))
    panel.text("message", 0.5, 0.5, message)
    return panel
