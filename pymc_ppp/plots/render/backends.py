"""What ArviZ's common interface leaves to each library: escaping, log axes, headings, spacing."""

import html
import re
from typing import Any, ClassVar, NamedTuple

import numpy as np

TOOLBAR = 26  # pixels: Plotly lays its buttons over the top of the figure


class Surround(NamedTuple):
    """The room around the panels, in pixels, and the heading that stands in it."""

    heading: str
    heading_style: dict[str, Any]
    heading_height: int
    legend_columns: int
    legend_width: int  # of one column
    legend_height: int
    pads: list[tuple[float, float, float]]  # to the left of, above and below each panel


class Matplotlib:
    font, opacity, has_legend_markers = 10, "alpha", True
    rule: ClassVar[dict] = {"zorder": 2}  # keywords for a line across a panel

    def escape(self, text: str) -> str:
        return text.replace("$", r"\$")

    def marker_size(self, area: float) -> float:
        return area

    def figure_kwargs(self, width: float, height: float) -> dict[str, Any]:
        return {"figsize": (width / 100, height / 100), "layout": "constrained"}

    def panel_width(self, target: Any, columns: int) -> float:
        return 100 * target.figure.get_figwidth() / columns

    def scale(self, target: Any, name: str, ends: tuple[float, float], *, log: bool) -> Any:
        """Set up one axis, and return its ends as the library takes them."""
        if log:
            target.set(**{f"{name}scale": "log"})
        else:
            target.locator_params(axis=name, nbins=6, steps=[1, 2, 5, 10])
            getattr(target, f"{name}axis").get_offset_text().set_size(self.font - 1)
        target.minorticks_off()
        return ends

    def legend_kwargs(self, surround: Surround) -> dict[str, Any]:
        place = {"loc": "outside lower center", "ncols": surround.legend_columns}
        return place | {"fontsize": self.font, "frameon": False}

    def finish(self, figure: Any, cells: list[tuple[Any, int, int]], surround: Surround) -> Any:
        figure.align_titles()
        if surround.heading:
            style = {"size": 12, "weight": "bold"} | surround.heading_style
            figure.suptitle(self.escape(surround.heading), **style)
        return figure


class Bokeh:
    font, opacity, has_legend_markers = 13, "alpha", False
    rule: ClassVar[dict] = {}

    def escape(self, text: str) -> str:
        # Bokeh has no escape for $$, \( and \[; a word joiner breaks them up unseen.
        return re.sub(r"(\$(?=\$)|\\(?=[(\[]))", "\\1\u2060", text)

    def marker_size(self, area: float) -> float:
        return 1.3 * area**0.5

    def figure_kwargs(self, width: float, height: float) -> dict[str, Any]:
        return {"figsize": (width, height), "figsize_units": "dots", "toolbar_location": "right"}

    def panel_width(self, target: Any, columns: int) -> float:
        return target.width

    def scale(self, target: Any, name: str, ends: tuple[float, float], *, log: bool) -> Any:
        from bokeh.models import BasicTicker, BasicTickFormatter, LogScale

        axis = getattr(target, f"{name}axis")
        axis.ticker = BasicTicker(desired_num_ticks=4, num_minor_ticks=0)
        axis.formatter = BasicTickFormatter(power_limit_high=7, power_limit_low=-5)
        target.update(min_border_right=25, **({f"{name}_scale": LogScale()} if log else {}))
        return ends

    def legend_kwargs(self, surround: Surround) -> dict[str, Any]:
        """Bokeh has no legend for a figure, so it stands beside the first row."""
        unseen = {"x": [np.nan], "y": [np.nan]}
        return {"margin": 6, "border_line_color": None, "location": "top", "visual_kwargs": unseen}

    def finish(self, figure: Any, cells: list[tuple[Any, int, int]], surround: Surround) -> Any:
        from bokeh.layouts import column
        from bokeh.models.widgets.markups import Div

        # A column's plots line up, so each takes the room of the longest tick labels among them.
        lefts = np.zeros(max(col for _, _, col in cells) + 1)
        np.maximum.at(lefts, [col for _, _, col in cells], [pad[0] for pad in surround.pads])
        for target, _, col in cells:
            target.width += round(lefts[col] - lefts.mean())
            target.width += surround.legend_width * (col == len(lefts) - 1)
        styles: dict = {"font-size": "16px", "font-weight": "bold", "white-space": "pre"}
        for key, value in surround.heading_style.items():  # Bokeh's text_color is CSS's color
            styles[key.removeprefix("text_").replace("_", "-")] = value
        heading = Div(text=html.escape(surround.heading), disable_math=True, styles=styles)
        return column(heading, figure) if surround.heading else figure


class Plotly:
    font, opacity, has_legend_markers = 13, "opacity", False
    rule: ClassVar[dict] = {"exclude_empty_subplots": False}

    def escape(self, text: str) -> str:
        return html.escape(text, quote=False).replace("$", "&#36;").replace("\n", "<br>")

    def marker_size(self, area: float) -> float:
        return 1.8 * area

    def figure_kwargs(self, width: float, height: float) -> dict[str, Any]:
        return {"figsize": (width, height + TOOLBAR), "figsize_units": "dots"}

    def panel_width(self, target: Any, columns: int) -> float:
        return (target.figure.layout.width or 700) / columns

    def scale(self, target: Any, name: str, ends: tuple[float, float], *, log: bool) -> Any:
        axis = getattr(target.figure.get_subplot(target.row, target.col), f"{name}axis")
        axis.update(type="log" if log else "linear", zeroline=False, exponentformat="e", nticks=6)
        axis.update(minexponent=6, title_standoff=6, tickangle=0)
        # A title is an annotation here: one from an earlier call would show through.
        target.update_annotations(visible=False, selector={"y": 1.01})
        return list(np.log10(ends) if log else ends)

    def legend_kwargs(self, surround: Surround) -> dict[str, Any]:
        place = {"orientation": "h", "x": 0.5, "xanchor": "center", "yanchor": "top"}
        place |= {"traceorder": "normal"}
        inert = {"itemclick": False, "itemdoubleclick": False, "font_size": self.font}
        return {"legend": place | inert, "legend_y": 0, "update_visuals": False}

    def finish(self, figure: Any, cells: list[tuple[Any, int, int]], surround: Surround) -> Any:
        top, bottom, pads = surround.heading_height + TOOLBAR, surround.legend_height, surround.pads
        width, height = figure.layout.width, figure.layout.height - top - bottom
        rows, columns = np.max([cell[1:] for cell in cells], axis=0) + 1
        for (target, row, col), (left, _, _) in zip(cells, pads, strict=True):
            in_row = [pad for pad, cell in zip(pads, cells, strict=True) if cell[1] == row]
            _, above, below = np.minimum(np.max(in_row, axis=0) / height, 0.45 / rows)
            left = min(left / width, 0.7 / columns)
            x, y = figure.get_subplot(target.row, target.col)
            x.update(domain=[col / columns + left, (col + 1) / columns - 25 / width])
            y.update(domain=[1 - (row + 1) / rows + below, 1 - row / rows - above])
            x.automargin = y.automargin = False
        figure.add_annotation(
            text=self.escape(surround.heading), font={"size": 17} | surround.heading_style,
            xref="paper", yref="paper", x=0.5, y=1, yanchor="bottom", showarrow=False,
            visible=bool(surround.heading),
        )  # fmt: skip
        margin = {"l": 0, "r": 0, "t": top, "b": bottom, "autoexpand": False}
        return figure.update_layout(margin=margin, barmode="overlay")


BACKENDS: dict[str, Matplotlib | Bokeh | Plotly] = {
    "matplotlib": Matplotlib(),
    "bokeh": Bokeh(),
    "plotly": Plotly(),
}
