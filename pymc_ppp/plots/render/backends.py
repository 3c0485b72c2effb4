"""What ArviZ's common interface leaves to each plotting library.

That is escaping, log axes, and the frame: the figure's heading, its legend and its spacing.
"""

import html
import re
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

LINE = 20  # pixels of a line of a title
LEGEND_ROW = 24
TOOLBAR = 26  # Plotly lays its buttons over the top of the figure


@dataclass
class Frame:
    """What surrounds the panels. Text is escaped already, and lengths are in pixels."""

    heading: str
    heading_style: dict[str, Any]
    heading_height: int
    legend: dict[str, Any]  # an artist for each label
    legend_columns: int
    legend_height: int
    pads: list[tuple[float, float, float]]  # room to the left of, above and below each panel


class Matplotlib:
    font = 10

    def escape(self, text: str) -> str:
        return text.replace("$", r"\$")

    def marker_size(self, area: float) -> float:
        return area

    def figure_kwargs(self, width: float, height: float) -> dict[str, Any]:
        return {"figsize": (width / 100, height / 100), "layout": "constrained"}

    def panel_width(self, target: Any, columns: int) -> float:
        return 100 * target.figure.get_figwidth() / columns

    def prepare(self, target: Any, log: str, span: dict[str, tuple[float, float]]) -> None:
        for name in "xy":
            if name in log:
                target.set(**{f"{name}scale": "log"})
            else:
                target.locator_params(axis=name, nbins=6, steps=[1, 2, 5, 10])
                getattr(target, f"{name}axis").get_offset_text().set_size(self.font - 1)
        target.minorticks_off()
        target.set(xlim=span["x"], ylim=span["y"])

    def frame(self, figure: Any, cells: list[tuple[Any, int, int]], frame: Frame) -> Any:
        figure.align_titles()
        if frame.heading:
            figure.suptitle(frame.heading, **{"size": 12, "weight": "bold"} | frame.heading_style)
        if frame.legend:
            figure.legend(
                list(frame.legend.values()),
                list(frame.legend),
                loc="outside lower center",
                ncols=frame.legend_columns,
                fontsize=self.font,
                frameon=False,
            )
        return figure


class Bokeh:
    font = 13

    def escape(self, text: str) -> str:
        # Bokeh has no escape for $$, \( and \[; a word joiner breaks them up unseen.
        return re.sub(r"(\$(?=\$)|\\(?=[(\[]))", "\\1\u2060", text)

    def marker_size(self, area: float) -> float:
        return 1.3 * area**0.5

    def figure_kwargs(self, width: float, height: float) -> dict[str, Any]:
        return {"figsize": (width, height), "figsize_units": "dots", "toolbar_location": "right"}

    def panel_width(self, target: Any, columns: int) -> float:
        return target.width

    def prepare(self, target: Any, log: str, span: dict[str, tuple[float, float]]) -> None:
        from bokeh.models import BasicTicker, BasicTickFormatter, LogScale, Range1d

        for name in "xy":
            setattr(target, f"{name}_range", Range1d(start=span[name][0], end=span[name][1]))
            axis = getattr(target, f"{name}axis")
            axis.ticker = BasicTicker(desired_num_ticks=4, num_minor_ticks=0)
            axis.formatter = BasicTickFormatter(power_limit_high=7, power_limit_low=-5)
            if name in log:
                setattr(target, f"{name}_scale", LogScale())
        target.min_border_right = 25

    def frame(self, figure: Any, cells: list[tuple[Any, int, int]], frame: Frame) -> Any:
        from bokeh.layouts import column

        models = import_module("bokeh.models")  # Bokeh's own annotations leave these out
        width = sum(target.width for target, row, _ in cells if row == 0)
        parts = [figure]
        if frame.heading:
            parts.insert(0, top := self._strip(width))
            style = {"align": "center", "text_font_size": "16px"} | frame.heading_style
            top.title.update(text=frame.heading, **style)
        if frame.legend:
            parts.append(bottom := self._strip(width))
            items = []
            for label, artist in frame.legend.items():
                # A legend can only point at renderers of its own plot: these lie outside its range.
                twin = models.GlyphRenderer(data_source=artist.data_source, glyph=artist.glyph)
                bottom.renderers.append(twin)
                items.append(models.LegendItem(label=f"{label}    ", renderers=[twin]))
            legend = models.Legend(items=items, ncols=frame.legend_columns, location="center")
            legend.update(
                border_line_color=None, background_fill_alpha=0, padding=0, margin=4, spacing=2
            )
            legend.label_text_color = self._ink(bottom)
            bottom.add_layout(legend, "below")
        return column(parts)

    def _ink(self, strip: Any) -> str:
        from arviz_plots.backend.bokeh import line

        return line([], [], strip, color="B1").glyph.line_color

    def _strip(self, width: int) -> Any:
        """A blank plot, whose margins take the theme's colours as an HTML block would not."""
        nowhere = (-2e30, -1e30)
        figure = import_module("bokeh.plotting").figure
        strip = figure(width=width, frame_height=1, x_range=nowhere, y_range=nowhere, tools="")
        strip.update(toolbar_location=None, outline_line_color=None, min_border=0)
        strip.axis.visible = strip.grid.visible = False
        strip.scatter([], [])
        return strip


class Plotly:
    font = 13

    def escape(self, text: str) -> str:
        return html.escape(text, quote=False).replace("$", "&#36;").replace("\n", "<br>")

    def marker_size(self, area: float) -> float:
        return 1.8 * area

    def figure_kwargs(self, width: float, height: float) -> dict[str, Any]:
        return {"figsize": (width, height + TOOLBAR), "figsize_units": "dots"}

    def panel_width(self, target: Any, columns: int) -> float:
        return (target.figure.layout.width or 700) / columns

    def prepare(self, target: Any, log: str, span: dict[str, tuple[float, float]]) -> None:
        plot = target.figure.get_subplot(target.row, target.col)
        for name, axis in zip("xy", plot, strict=True):
            ends = np.log10(span[name]) if name in log else span[name]
            kind = "log" if name in log else "linear"
            axis.update(type=kind, range=list(ends), zeroline=False, exponentformat="e", nticks=6)
            axis.update(minexponent=6, title_standoff=6)
        # A title is an annotation here: one from an earlier call would show through.
        target.update_annotations(visible=False, selector={"y": 1.01})

    def frame(self, figure: Any, cells: list[tuple[Any, int, int]], frame: Frame) -> Any:
        top, bottom = frame.heading_height + TOOLBAR, frame.legend_height
        width, height = figure.layout.width, figure.layout.height - top - bottom
        rows, columns = np.max([cell[1:] for cell in cells], axis=0) + 1
        for (target, row, col), (left, _, _) in zip(cells, frame.pads, strict=True):
            in_row = [pad for pad, cell in zip(frame.pads, cells, strict=True) if cell[1] == row]
            _, above, below = np.minimum(np.max(in_row, axis=0) / height, 0.4 / rows)
            left = min(left / width, 0.7 / columns)
            x, y = figure.get_subplot(target.row, target.col)
            x.update(domain=[col / columns + left, (col + 1) / columns - 25 / width])
            y.update(domain=[1 - (row + 1) / rows + below, 1 - row / rows - above])
            x.automargin = y.automargin = False
        for label, artist in frame.legend.items():
            figure.add_trace(artist.update(name=label), row=1, col=1)
            figure.data[-1].update(x=[None], y=[None], showlegend=True)
        figure.add_annotation(
            text=frame.heading, font={"size": 17} | frame.heading_style, showarrow=False,
            xref="paper", yref="paper", x=0.5, y=1, yanchor="bottom", visible=bool(frame.heading),
        )  # fmt: skip
        legend = {"orientation": "h", "x": 0.5, "xanchor": "center", "y": 0, "yanchor": "top"}
        return figure.update_layout(
            margin={"l": 0, "r": 0, "t": top, "b": bottom, "autoexpand": False},
            legend=legend | {"itemclick": False, "itemdoubleclick": False, "font_size": self.font},
            barmode="overlay",
        )


BACKENDS: dict[str, Matplotlib | Bokeh | Plotly] = {
    "matplotlib": Matplotlib(),
    "bokeh": Bokeh(),
    "plotly": Plotly(),
}
