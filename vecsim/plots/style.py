"""The style that all figures share."""

import html
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import ArrayLike

type Properties = dict[str, Any]  # Plotly's nested JSON
type Trace = Properties

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
COLOURS = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#F0E442"]
# Eight more from Tol's muted palette. The lines that take them are also dashed.
_EXTRA_COLOURS = ["#332288", "#882255", "#117733", "#999933", "#AA4499", "#44AA99", "#CC6677", "#88CCEE"]
SYMBOLS = ["circle", "square", "diamond", "triangle-up", "triangle-down", "star", "hexagon"]
GREY = "#666666"
CONFIG = {"displaylogo": False, "showSendToCloud": False, "responsive": True}

_AXIS = {
    "gridcolor": "#e8e8e8",
    "linecolor": "#999999",
    "zeroline": False,
    "automargin": True,
    "exponentformat": "e",
    "minorloglabels": "complete",
}
_TEMPLATE = {
    "layout": {
        "colorway": COLOURS,
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#222222"},
        "title": {"font": {"size": 14}, "x": 0.02},
        "margin": {"l": 55, "r": 15, "t": 40, "b": 45},
        "legend": {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}


class Figure(go.Figure):
    """A Plotly figure that notebooks show without the button that uploads it."""

    def show(self, *arguments: Any, **options: Any) -> Any:
        return super().show(*arguments, **{"config": CONFIG} | options)

    def _ipython_display_(self) -> None:
        self.show()


def make_figure(traces: list[Trace], title: str, x_title: str, y_title: str, **layout: Any) -> Figure:
    """Return a figure of `traces` in the common style. `title` is escaped, and `layout` holds Plotly's layout keys."""
    for axis, axis_title in ("xaxis", x_title), ("yaxis", y_title):
        layout[axis] = {"title": {"text": axis_title}, **layout.get(axis, {})}
    return Figure(traces, {"template": _TEMPLATE, "title": {"text": escape_label(title)}, "showlegend": True, **layout})


def for_paper(plot: go.Figure, width_mm: float = 89, height_mm: float = 70, points: float = 8) -> Figure:
    """Return a copy with no title, a frame and a serif font. By default it fits one of two columns.

    Args:
        plot: Any Plotly figure.
        width_mm: The copy's width.
        height_mm: The copy's height.
        points: The font size.
    """
    pixels, font = 96 / 25.4, {"family": "Times New Roman, Times, serif", "size": points * 96 / 72, "color": "black"}
    copy, frame = (
        Figure(plot),
        {"showline": True, "mirror": True, "linecolor": "black", "ticks": "outside", "ticklen": 3},
    )
    copy.update_layout(title_text=None, font=font, width=round(width_mm * pixels), height=round(height_mm * pixels))
    copy.update_layout(margin={"l": 5, "r": 8, "t": 5, "b": 5}, legend={"yref": "paper", "y": 1.01})
    for axis in copy.layout.xaxis, copy.layout.yaxis:
        axis.update(frame, title={"font": font, "standoff": 4}, nticks=6)
    return copy


def get_line_style(index: int) -> Properties:
    """Return the colour and dash of series `index`, from 0. The first 16 have distinct colours."""
    colours = COLOURS + _EXTRA_COLOURS
    return {"color": colours[index % len(colours)], "dash": "solid" if index < len(COLOURS) else "dot"}


def make_line(x: ArrayLike, y: ArrayLike, name: str, **style: object) -> Trace:
    """Return a line trace. `name` is escaped, and `style` holds Plotly's line keys."""
    return {
        "type": "scatter",
        "mode": "lines",
        "x": x,
        "y": y,
        "name": escape_label(name),
        "line": {"width": 1.5, **style},
    }


def make_band(x: ArrayLike, low: ArrayLike, high: ArrayLike, name: str, colour: str) -> list[Trace]:
    """Return two traces that shade the area between `low` and `high`, in a `colour` of the form #RRGGBB."""
    fill_colour = f"rgba({','.join(str(int(colour[i : i + 2], 16)) for i in (1, 3, 5))},0.2)"
    edge = {"hoverinfo": "skip", "legendgroup": escape_label(name)}
    return [
        make_line(x, low, name, width=0) | edge | {"showlegend": False},
        make_line(x, high, name, width=0) | edge | {"fill": "tonexty", "fillcolor": fill_colour},
    ]


def make_error_bars(values: ArrayLike, low: ArrayLike, high: ArrayLike) -> Properties:
    """Return error bars from `low` to `high` around `values`."""
    centres, lows, highs = (np.array(each, float) for each in (values, low, high))
    return {"type": "data", "array": highs - centres, "arrayminus": centres - lows, "thickness": 1, "width": 3}


def make_reference_line(*, x: float | None = None, y: float | None = None) -> Properties:
    """Return a dashed line across the whole plot: vertical at `x`, or horizontal at `y`."""
    ends = {"x0": 0, "x1": 1, "xref": "paper", "y0": y, "y1": y}
    if x is not None:
        ends = {"y0": 0, "y1": 1, "yref": "paper", "x0": x, "x1": x}
    return {"type": "line", "line": {"color": GREY, "width": 1, "dash": "dash"}, **ends}


def escape_label(label: str) -> str:
    """Escape a user's text, as Plotly renders some HTML in labels."""
    return html.escape(label, quote=False)
