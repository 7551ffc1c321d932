"""Figures of the first replication over time."""

lazy from pandas import Series

from vecsim.plots.style import COLOURS, Figure, get_line_style, make_figure, make_line
from vecsim.results.result_data import ResultData

_TIME = "time (s)"
_LEGEND_COLUMNS, _LEGEND_ROW_PIXELS = 3, 20


def server_backlogs(result: ResultData) -> Figure:
    """The bits that wait or run at the server, for each type."""
    return _plot_by_type(result, result.timeline.backlog_bits / 1e3, "Backlog at the server", "backlog (kbit)")


def link_backlogs(result: ResultData) -> Figure:
    """The bits still to be uploaded, on each link."""
    links = result.scenario.link_names
    totals = result.timeline.groupby("time_s")[[f"{link}_bits" for link in links]].sum()
    traces = [
        make_line(totals.index, totals[f"{link}_bits"] / 1e3, link, width=1, **get_line_style(index))
        for index, link in enumerate(links)
    ]
    height = 360 + _LEGEND_ROW_PIXELS * ((len(links) - 1) // _LEGEND_COLUMNS)
    return make_figure(traces, "Backlog on the links", _TIME, "backlog (kbit)", height=height)


def cpu_shares(result: ResultData) -> Figure:
    """Each type's share of the CPU."""
    return _plot_by_type(result, result.timeline.cpu_share, "CPU shares", "share of the CPU")


def miss_rates(result: ResultData) -> Figure:
    """Tasks missed per second, for each type. A task counts when it is dropped or passes its deadline."""
    timeline = result.timeline
    steps = timeline.groupby("type").time_s.diff()
    return _plot_by_type(result, timeline.missed / steps, "Misses", "missed tasks (1/s)")


def cost_over_time(result: ResultData) -> Figure:
    """The cost per second."""
    traces = [make_line(result.spending.time_s, result.spending.cost, "cost", width=1)]
    return make_figure(traces, "Cost", _TIME, "cost (1/s)", showlegend=False, yaxis={"rangemode": "tozero"})


def _plot_by_type(result: ResultData, values: Series, title: str, y_title: str) -> Figure:
    """Of more types than there are colours, those with the highest values are shown."""
    timeline = result.timeline
    means = values.groupby(timeline["type"], sort=False).mean()
    type_names = [name for name in means.index if name in means.nlargest(len(COLOURS)).index]
    if len(type_names) < len(means):
        title += f": the highest {len(type_names)} of {len(means)} types"
    traces = [
        make_line(timeline.time_s[rows := timeline["type"] == name], values[rows], name, width=1) for name in type_names
    ]
    return make_figure(traces, title, _TIME, y_title, yaxis={"rangemode": "tozero"})
