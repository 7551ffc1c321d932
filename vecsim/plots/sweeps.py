"""Figures of a sweep."""

import re

lazy from pandas import DataFrame, Series

from vecsim.core.errors import InputError, suggest_choice
from vecsim.core.units import NUMBER
from vecsim.models.metrics.builtin import BUILTIN_METRICS
from vecsim.plots.style import (
    COLOURS,
    GREY,
    SYMBOLS,
    Figure,
    Properties,
    escape_label,
    make_error_bars,
    make_figure,
    make_line,
    make_reference_line,
)
from vecsim.results.result_data import ResultData

_MAX_LINES = 24
_MEASURES = {
    "cost": ("Cost", "cost (1/s)", 1),
    "mean_s": ("Mean delay", "delay (ms)", 1e3),
    "worst_miss_ratio": ("Misses of the worst type", "miss rate / target (ratio)", 1),
    "miss_rate": ("Misses", "missed (share of tasks)", 1),
    "p99_s": ("99th percentile of delay", "delay (ms)", 1e3),
    "quantile_s": ("Delay at epsilon", "delay (ms)", 1e3),
}
_METRICS = {name: (metric.title, metric.heading, metric.scale) for name, metric in BUILTIN_METRICS.items()}
_DASHES = ["solid", "dash", "dot"]


def sweep_lines(
    result: ResultData, measure: str = "cost", x: str | None = None, task_type: str | None = None
) -> Figure:
    """A measure against one varied key, with 95% intervals, and a line for each combination of the other keys.

    A point with no miss has only an upper limit, which is drawn as a separate hollow triangle.

    Args:
        result: Of a sweep.
        measure: With a `task_type`, mean_s, p99_s, quantile_s or miss_rate; otherwise cost, mean_s or
            worst_miss_ratio. A built-in metric has its key, such as aoi_mean_s, and a plug-in is `metrics_LABEL`.
        x: A varied key, or "controller". By default the first varied key.
        task_type: By default all types together.

    Raises:
        InputError: If the sweep has no such `measure` or `x`.
    """
    keys = [*result.summary["varied"], "controller"]
    rows = result.types[result.types["type"] == task_type] if task_type else result.points
    measures = (
        _MEASURES
        | _METRICS
        | {column: (label, escape_label(label), 1) for column, label in list_metrics(result.points).items()}
    )
    for value, choices in (x or keys[0], keys), (measure, [key for key in measures if key in rows]):
        if value not in choices:
            raise InputError(f"this sweep has no {value!r} to draw. {suggest_choice(value, choices)}")
    x, (title, y_title, scale) = x or keys[0], measures[measure]
    positions, x_title, x_type = _make_axis(rows[x], x)
    others = [key for key in keys if key != x and (rows[key].nunique() > 1 or key == "controller")]
    groups = list(rows.assign(position=positions).groupby(others or (lambda _: "all"), sort=False))
    traces, is_miss_measure = [], measure in ("miss_rate", "worst_miss_ratio")
    for index, (values, group) in enumerate(groups[:_MAX_LINES]):
        group = group if x_type == "category" else group.sort_values("position")
        name = ", ".join(
            str(value) if key == "controller" else f"{key} = {value}"
            for key, value in zip(others, values, strict=False)
        )
        y, low, high = (group[measure + end] * scale for end in ("", "_low", "_high"))
        colour, is_limit = COLOURS[index % len(COLOURS)], (y == 0) & is_miss_measure
        if is_miss_measure:
            y, low = y.mask(is_limit), low.clip(lower=y / 100)
        trace = make_line(group.position, y, name or "all", color=colour, dash=_DASHES[index // len(COLOURS)])
        mode = "markers" if x_type == "category" else "lines+markers"
        marker = {"symbol": SYMBOLS[index % len(SYMBOLS)], "size": 7}
        traces.append(trace | {"mode": mode, "marker": marker, "error_y": make_error_bars(y, low, high)})
        if is_limit.any():
            limits = make_line(group.position[is_limit], high[is_limit], f"{name or 'all'}: no miss, upper limit")
            traces.append(
                limits | {"mode": "markers", "marker": {"symbol": "triangle-down-open", "size": 9, "color": colour}}
            )
        kinds = _list_bound_names(group) if measure == "quantile_s" and "bounds_s_paper" in group else []
        for kind in kinds:
            style = {"color": colour, "dash": "dot" if kind == "paper" else "dash"}
            traces.append(
                make_line(group.position, group[f"bounds_s_{kind}"] * scale, f"{name}: {kind} bound", **style)
            )
    if measure == "miss_rate":
        targets = rows.assign(position=positions).drop_duplicates(["position", "epsilon"])
        if targets.epsilon.nunique() > 1:
            marker = {"symbol": "line-ew-open", "size": 30, "color": GREY}
            traces.append(
                make_line(targets.position, targets.epsilon, "target") | {"mode": "markers", "marker": marker}
            )
    title += f" of {task_type}" * bool(task_type) + f": {_MAX_LINES} of {len(groups)} lines" * (
        len(groups) > _MAX_LINES
    )
    is_wide = (
        is_miss_measure
        or ("bounds_s_paper" in rows and measure in _MEASURES)
        or rows[measure].max() > 30 * rows[measure].min() > 0
    )
    layout: Properties = {
        "xaxis": {"type": x_type},
        "yaxis": {"type": "log"} if is_wide else {"rangemode": "tozero"},
    }
    shapes = []
    if measure == "worst_miss_ratio" or (measure == "miss_rate" and rows.epsilon.nunique() == 1):
        target = rows.epsilon.iloc[0] if measure == "miss_rate" else 1
        shapes.append(make_reference_line(y=target))
        layout["yaxis"]["autorangeoptions"] = {"include": [0.8 * target, 1.25 * target]}
    return make_figure(
        traces, title, escape_label(x_title), y_title, shapes=shapes, height=360 + 10 * len(traces), **layout
    )


def list_metrics(table: DataFrame) -> dict[str, str]:
    """Return the column and the label of each plug-in metric in `table`."""
    columns = table.columns
    return {
        column: column.removeprefix("metrics_")
        for column in columns
        if column.startswith("metrics_") and f"{column}_low" in columns
    }


def _make_axis(values: Series, key: str) -> tuple[list[str] | list[float], str, str]:
    """Values that are numbers in one unit go on a numeric axis."""
    matches = [re.fullmatch(rf"({NUMBER})\s*(\D*)", str(value)) for value in values]
    units = {match[2] if match else None for match in matches}
    if len(units) != 1 or None in units:
        return [escape_label(str(value)) for value in values], key, "category"
    numbers, unit = [float(match[1]) for match in matches if match], units.pop()
    return numbers, f"{key} ({unit})" if unit else key, "log" if max(numbers) > 99 * min(numbers) > 0 else "linear"


def _list_bound_names(rows: DataFrame) -> list[str]:
    """The bounds to draw: `paper`, and `martingale` unless some row has only `mgf`."""
    has_only_mgf = (rows["bounds_s_mgf"].notna() & rows["bounds_s_martingale"].isna()).any()
    return ["paper", "mgf" if has_only_mgf else "martingale"]
