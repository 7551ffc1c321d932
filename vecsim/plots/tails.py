"""Figures that explain rare misses."""

from vecsim.core.errors import InputError, suggest_choice
from vecsim.plots.style import (
    COLOURS,
    GREY,
    Figure,
    Properties,
    escape_label,
    get_line_style,
    make_figure,
    make_line,
    make_reference_line,
)
from vecsim.results.result_data import ResultData

_MAX_TYPES = 30
_STAGE_COLOURS = (COLOURS[4], COLOURS[5], "#AAAAAA", COLOURS[7])  # distinct from those of the first four links
_PANELS = (("link_rate", 1e-6, "rate (Mbit/s)"), ("link_bits", 1e-3, "backlog (kbit)"))
_PANEL_DOMAINS = ([0.9, 1], [0.6, 0.86], [0.3, 0.56], [0, 0.26])


def failure_modes(result: ResultData) -> Figure:
    """Each failure mode's fraction of each type's misses, from the rare-event estimates.

    Raises:
        InputError: If the result has no rare-event estimate.
    """
    _check_estimates(result)
    table = result.failure_modes
    table = table[table["type"].isin(table["type"].unique()[:_MAX_TYPES])]
    traces = [
        {
            "type": "bar",
            "orientation": "h",
            "name": escape_label(mode),
            "x": rows.fraction * 100,
            "y": rows["type"].map(escape_label),
            "marker": {"color": get_line_style(index)["color"]},
        }
        for index, (mode, rows) in enumerate(table.groupby("mode", sort=False))
    ]
    layout = {
        "barmode": "stack",
        "xaxis": {"range": [0, 100]},
        "yaxis": {"autorange": "reversed", "type": "category", "ticklabelstandoff": 4},
        "legend": {"traceorder": "normal"},
        "height": 160 + 30 * table["type"].nunique() + 20 * len(traces),
    }
    return make_figure(traces, "Misses by failure mode", "misses (%)", "", **layout)


def typical_miss(result: ResultData, task_type: str) -> Figure:
    """The timeline of one missed task: its stages, above the links' rates and backlogs and the tasks at the server.

    The task is sampled in proportion to its probability. A dashed line marks the deadline.

    Raises:
        InputError: If the result has no typical miss of `task_type`.
    """
    _check_estimates(result)
    if task_type not in (names := list(result.typical_misses["type"].unique())):
        raise InputError(f"this result has no typical miss of {task_type!r}. {suggest_choice(task_type, names)}")
    entry, table = result.summary["types"][task_type], result.typical_misses
    miss, table = entry["method"]["rare_events"]["typical_miss"], table[table["type"] == task_type]
    traces, start_s = [], 0.0
    for (stage, end_s), colour in zip(miss["stage_ends_s"].items(), _STAGE_COLOURS, strict=True):
        is_last = end_s is None
        end_s = max(entry["deadline_s"], start_s) if is_last else end_s
        if end_s > start_s:
            bar = {"type": "bar", "orientation": "h", "base": start_s * 1e3, "x": [(end_s - start_s) * 1e3], "y": [0]}
            traces.append(bar | {"name": f"{stage}, unfinished" if is_last else stage, "marker": {"color": colour}})
        start_s = end_s
        if is_last:
            break
    for index, (link, rows) in enumerate(table.groupby("link", sort=False)):
        style = get_line_style(index) | {"width": 2.5 if link == miss["link"] else 1}
        for panel, (column, scale, _) in enumerate(_PANELS, 2):
            line = make_line(rows.time_s * 1e3, rows[column] * scale, link, **style)
            traces.append(line | {"yaxis": f"y{panel}", "legendgroup": str(index), "showlegend": panel == 2})
    server = make_line(rows.time_s * 1e3, rows.server_tasks, "server", color=GREY, shape="hv")
    titles = [*(title for *_, title in _PANELS), "at server"]
    layout: Properties = {
        f"yaxis{panel}": {"domain": domain, "title": {"text": title}, "rangemode": "tozero", "nticks": 4}
        for panel, (domain, title) in enumerate(zip(_PANEL_DOMAINS[1:], titles, strict=True), 2)
    }
    return make_figure(
        [*traces, server | {"yaxis": "y4", "showlegend": False}],
        f"A typical miss of {task_type} on {miss['link']}: {miss['mode']}",
        "time from its arrival (ms)",
        "task",
        xaxis={"anchor": "y4"},
        yaxis={"domain": _PANEL_DOMAINS[0], "showticklabels": False, "showgrid": False},
        shapes=[make_reference_line(x=entry["deadline_s"] * 1e3)],
        barmode="overlay",
        legend={"traceorder": "normal"},
        height=540,
        **layout,
    )


def _check_estimates(result: ResultData) -> None:
    if "rare_tails" not in result.table_names:
        raise InputError("this result has no rare-event estimate. Make one with `estimate_tail`.")
