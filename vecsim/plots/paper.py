"""Figures 2 to 8 of Wu et al., from the result of `python -m vecsim_agents.lysac.figures`."""

from collections.abc import Callable

lazy from pandas import DataFrame, Series

from vecsim.plots.style import COLOURS, Figure, Trace, make_error_bars, make_figure, make_line, make_reference_line
from vecsim.results.result_data import ResultData

_COSTS = {"energy": "Fig. 3: computation cost", "data": "Fig. 4: communication cost", "cost": "Fig. 5: system cost"}


def paper_figures(result: ResultData) -> dict[str, list[Figure]]:
    """By section. In Figures 7 and 8 a solid line is the bound, and a dotted one the measured delay."""
    weights = sorted(set(result.policies.V))
    return {
        "Learning": [_plot_learning(result)],
        "Costs": [_plot_costs(result, key) for key in _COSTS],
        "Backlogs": [_plot_backlogs(result, weight) for weight in weights],
        "Bounds (solid) and measured delays (dotted)": [
            *(_plot_tails(result, weight) for weight in weights),
            _plot_loads(result),
        ],
    }


def _plot_learning(result: ResultData) -> Figure:
    traces = [make_line(rows.steps, rows.score, f"V = {weight:g}") for weight, rows in result.learning.groupby("V")]
    return make_figure(traces, "Fig. 2: learning curves", "experience (slots)", "mean reward (per slot)")


def _plot_costs(result: ResultData, key: str) -> Figure:
    scale = "log" if result.policies[key].max() > 30 * result.policies[key].median() else "linear"
    traces = [
        {
            "type": "bar",
            "name": name,
            "x": [f"{weight:g}" for weight in rows.V],
            "y": rows[key],
            "marker": {"color": colour},
        }
        | {"error_y": make_error_bars(rows[key], rows[f"{key}_low"], rows[f"{key}_high"])}
        for name, rows, colour in _group_by_policy(result.policies)
    ]
    return make_figure(
        traces, _COSTS[key], "V (no unit)", "cost (1/s)", xaxis={"type": "category"}, yaxis={"type": scale}
    )


def _plot_backlogs(result: ResultData, weight: float) -> Figure:
    selected = result.backlogs[weight == result.backlogs.V]
    traces = [
        make_line(rows.slot, rows.bits / 1e3, name, color=colour) for name, rows, colour in _group_by_policy(selected)
    ]
    return make_figure(
        traces, f"Fig. 6: backlog at V = {weight:g}", "time (slots)", "mean backlog (kbit)", yaxis={"type": "log"}
    )


def _plot_tails(result: ResultData, weight: float) -> Figure:
    traces = _make_trace_pairs(
        result.tails[weight == result.tails.V], lambda rows, key: (rows[key] * 1e3, rows.epsilon)
    )
    layout = {
        "xaxis": {"type": "log"},
        "yaxis": {"type": "log"},
        "shapes": [make_reference_line(x=_get_deadline_ms(result))],
    }
    return make_figure(
        traces, f"Fig. 7: tails at V = {weight:g}", "delay (ms)", "violation probability (share)", **layout
    )


def _plot_loads(result: ResultData) -> Figure:
    traces = _make_trace_pairs(result.loads, lambda rows, key: (rows.tasks_per_slot, rows[key] * 1e3))
    layout = {"yaxis": {"type": "log"}, "shapes": [make_reference_line(y=_get_deadline_ms(result))]}
    return make_figure(
        traces, "Fig. 8: delay against load at V = 200", "tasks of a type (per slot)", "delay (ms)", **layout
    )


def _make_trace_pairs(table: DataFrame, get_points: Callable[[DataFrame, str], tuple[Series, Series]]) -> list[Trace]:
    return [
        make_line(*get_points(rows, key), name, color=colour, dash=dash)
        | {"legendgroup": name, "showlegend": dash == "solid"}
        for name, rows, colour in _group_by_policy(table)
        for key, dash in (("bound_s", "solid"), ("quantile_s", "dot"))
    ]


def _group_by_policy(table: DataFrame) -> list[tuple[str, DataFrame, str]]:
    groups = table.groupby("policy", sort=False)
    return [(name, rows, colour) for (name, rows), colour in zip(groups, COLOURS, strict=False)]


def _get_deadline_ms(result: ResultData) -> float:
    return float(result.scenario.per_type("deadline").mean() * 1e3)
