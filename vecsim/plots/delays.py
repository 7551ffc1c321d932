"""Figures of delays."""

import math
from collections.abc import Mapping

lazy from pandas import DataFrame

from vecsim.core.errors import InputError, suggest_choice
from vecsim.plots.style import (
    COLOURS,
    GREY,
    Figure,
    Properties,
    Trace,
    escape_label,
    make_band,
    make_figure,
    make_line,
    make_reference_line,
)
from vecsim.results.result_data import ResultData

_BOUND_STYLES = {"paper": (COLOURS[1], "dot"), "mgf": (COLOURS[4], "dash"), "martingale": (COLOURS[2], "solid")}
_MAX_BARS = 30
_DEEP_TAIL = 1e-9


def delay_tail(result: ResultData, task_type: str, link: str = "all") -> Figure:
    """P(delay > d) on a log axis: measured, with its confidence band, under each bound. A cross marks the target.

    A whole type also shows its rare-event estimate, if the result has one, down to 1e-9 or beyond its target.

    Args:
        result: Of a run, validation, tail estimation, bound or plan.
        task_type: The type's name.
        link: A link's name, or "all" for the whole type.

    Raises:
        InputError: If the result has no such `task_type` or `link`.
    """
    scenario = result.scenario
    for name, names in (task_type, scenario.type_names), (link, (*scenario.flow_names, "all")):
        if name not in names:
            raise InputError(f"this result has no {name!r}. {suggest_choice(name, names)}")
    task, traces = scenario.tasks[task_type], []
    # A deadline that is derived from a workload needs its file, which a reopened result may lack.
    deadline_s = result.summary.get("types", {}).get(task_type, {}).get("deadline_s") or task.deadline
    min_tail, max_delay_s = task.epsilon / 100, deadline_s
    rare = DataFrame()
    if link == "all" and "rare_tails" in result.table_names:
        rare = result.rare_tails[(result.rare_tails["type"] == task_type) & (result.rare_tails["tail"] > 0)]
    if "tails" in result.table_names and len(measured := _select_flow(result.tails, task_type, link)):
        observed = measured[measured["tail"] > 0]
        min_tail = min(task.epsilon / 10, max(observed["tail"].min(), task.epsilon / 1e4))
        max_delay_s = max(max_delay_s, observed.delay_s[observed["tail"] >= min_tail].max())
        band_floor = min(min_tail, _DEEP_TAIL if len(rare) else 1) / 10
        traces += make_band(
            observed.delay_s * 1e3, observed.low.clip(lower=band_floor), observed.high, "95% band", COLOURS[0]
        )
        name, width = ("plain simulation", 5) if len(rare) else ("measured", 2)  # the estimate is drawn over it
        traces.append(make_line(observed.delay_s * 1e3, observed["tail"], name, color=COLOURS[0], width=width))
    if len(rare):
        min_tail = min(task.epsilon / 10, _DEEP_TAIL)
        max_delay_s = max(deadline_s, rare.delay_s[rare["tail"] >= min_tail].max())
        traces += _make_rare_event_traces(rare, min_tail)
    for bound_name, curve in _select_flow(result.bound_curves, task_type, link).groupby("bound", sort=False):
        colour, dash = _BOUND_STYLES[bound_name]
        traces.append(make_line(curve.delay_s * 1e3, curve["tail"], bound_name, color=colour, dash=dash))
        if bound_name != "paper" or not len(rare):  # at depth it can be several times the others
            max_delay_s = max(max_delay_s, curve.delay_s[curve["tail"] <= task.epsilon].min())
    target = {"mode": "markers", "marker": {"symbol": "x", "size": 9, "color": GREY}}
    traces.append(make_line([deadline_s * 1e3], [task.epsilon], "target") | target)
    return make_figure(
        traces,
        f"{task_type} on {'all links' if link == 'all' else link}",
        "delay d (ms)",
        "P(delay > d)",
        xaxis={"range": [0, max_delay_s * 1.15e3]},
        yaxis={"type": "log", "range": [math.log10(min_tail), 0.1], "dtick": 1},
        height=460 if len(rare) else None,
    )


def delay_by_stage(result: ResultData) -> Figure:
    """Each flow's mean delay, split into its stages. Of many flows, the slowest are shown."""
    parts = {_format_flow(flow): flow["stage_means_s"] for flow in result.summary["flows"] if flow["count"]}
    return plot_stage_bars(parts, "Mean delay by stage")


def bound_by_stage(result: ResultData, kind: str | None = None) -> Figure:
    """Each stage's part in the rigorous bound `kind`, "martingale" or "mgf", for a result of `bound`.

    By default it is `martingale` if every flow that has a bound has that one, and otherwise `mgf`.
    """
    types = [entry | {"type": name, "link": "all links"} for name, entry in result.summary["types"].items()]
    flows = [flow for flow in result.summary["flows"] + types if flow.get("parts_s", {}).get("mgf")]
    kind = kind or ("martingale" if all(flow["parts_s"].get("martingale") for flow in flows) else "mgf")
    parts = {_format_flow(flow): flow["parts_s"][kind] for flow in flows if flow["parts_s"].get(kind)}
    return plot_stage_bars(parts, f"The {kind} bound by stage")


def tightness(result: ResultData) -> Figure:
    """Each bound over the measured quantile. Below 1, a bound is too low."""
    flows = sorted(
        result.summary["flows"], key=lambda flow: -(flow["tightness"]["martingale"] or flow["tightness"]["mgf"] or 0)
    )[:_MAX_BARS]
    traces = [
        make_line([flow["tightness"][kind] for flow in flows], list(map(_format_flow, flows)), kind, color=colour)
        | {"mode": "markers", "marker": {"size": 9, "color": colour, "symbol": symbol}}
        for (kind, (colour, _)), symbol in zip(_BOUND_STYLES.items(), ("diamond", "square", "circle"), strict=True)
    ]
    layout = _make_flow_layout(len(flows)) | {"shapes": [make_reference_line(x=1)], "xaxis": {"rangemode": "tozero"}}
    return make_figure(traces, "Tightness", "bound / measured quantile (ratio)", "", **layout)


def plot_stage_bars(parts: dict[str, dict[str, float]], title: str) -> Figure:
    """Return a stacked bar for each label in `parts`, or for the slowest. Its values are seconds by stage."""
    slowest = sorted(parts, key=lambda label: -sum(parts[label].values()))[:_MAX_BARS]
    labels = [label for label in parts if label in slowest]
    traces = [
        {"type": "bar", "orientation": "h", "name": stage, "y": labels, "x": times, "marker": {"color": colour}}
        for stage, colour in zip(next(iter(parts.values()), ()), COLOURS, strict=False)
        if any(times := [parts[label].get(stage, 0) * 1e3 for label in labels])
    ]
    return make_figure(traces, title, "delay (ms)", "", barmode="stack", **_make_flow_layout(len(labels)))


def _make_rare_event_traces(rows: DataFrame, min_tail: float) -> list[Trace]:
    """An estimate that failed a check has no band, so that it cannot be taken for a measurement."""
    delays_ms = rows.delay_s * 1e3
    if not rows.trusted.all():
        return [make_line(delays_ms, rows["tail"], "rare events: failed a check", color=GREY, dash="dot")]
    band = make_band(delays_ms, rows.low.clip(lower=min_tail / 10), rows.high, "rare events", COLOURS[3])
    line = make_line(delays_ms, rows["tail"], "rare events", color=COLOURS[3], width=2)
    return [*(edge | {"showlegend": False} for edge in band), line | {"legendgroup": "rare events"}]


def _make_flow_layout(count: int) -> Properties:
    rows = {"autorange": "reversed", "type": "category", "ticklabelstandoff": 4}
    return {"yaxis": rows, "legend": {"traceorder": "normal"}, "height": max(360, 130 + 20 * count)}


def _format_flow(flow: Mapping[str, object]) -> str:
    return escape_label(f"{flow['type']} on {flow['link']}")


def _select_flow(table: DataFrame, task_type: str, link: str) -> DataFrame:
    return table[(table["type"] == task_type) & (table["link"] == link)]
