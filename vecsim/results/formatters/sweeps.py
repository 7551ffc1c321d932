"""The formatters of `sweep`, and of the paper's figures."""

from collections import Counter
from collections.abc import Mapping

from vecsim.results.description import Description, Table
from vecsim.results.formatters.runs import list_metric_notes
from vecsim.results.formatters.tables import make_metric_tables, make_overall_metric_tables
from vecsim.results.formatters.values import format_interval, format_milliseconds, format_number, format_ratio
from vecsim.results.summary_types import PaperSummary, SweepSummary

_MAXIMUM_POINTS, _MAXIMUM_MESSAGES = 60, 10


def describe_sweep(summary: SweepSummary) -> Description:
    """Format each point's cost, delay and verdict, and the points that failed."""
    points, failures, keys = summary["points"], summary["failures"], [*summary["varied"], "controller"]

    def format_point(point: Mapping[str, object]) -> str:
        return ", ".join(f"{key} = {point[key]}" for key in keys)

    verdicts = Counter(point["meets_targets"] for point in points)
    other_counts = f"{verdicts['no']:,} do not, and {verdicts['undecided']:,} are undecided"
    answer = [f"{verdicts['yes']:,} of {len(points):,} points meet every target, {other_counts}."]
    if feasible_points := [point for point in points if point["meets_targets"] == "yes"]:
        cheapest = min(feasible_points, key=lambda point: point["cost"])
        cost = format_number(cheapest["cost"])
        answer.append(f"The cheapest that does is {format_point(cheapest)}, at {cost} per second.")
    notes = [f"points.csv has all {len(points):,} points."] * (len(points) > _MAXIMUM_POINTS)
    if any(point["replications"] == 1 for point in points):
        notes.append("Intervals on cost and delay need `--replications 2` or more.")
    notes += [
        f"At {format_point(point)}, these sites miss a target: {point['failing_sites']}."
        for point in points
        if point.get("failing_sites")
    ][:_MAXIMUM_MESSAGES]
    notes += list_metric_notes(points)
    if summary.get("rare_events"):
        notes.append("Miss rates are rare-event estimates, except where `method` in types.csv says otherwise.")
    if verdicts["undecided"]:
        notes.append("types.csv says why each undecided type is undecided, and how much more simulation it needs.")
    warnings = [f"{len(failures):,} points failed."] * bool(failures)
    warnings += [f"{format_point(failure)}: {failure['error']}" for failure in failures[:_MAXIMUM_MESSAGES]]
    point_warnings = summary.get("warnings", [])
    warnings += point_warnings[:_MAXIMUM_MESSAGES]
    if len(point_warnings) > _MAXIMUM_MESSAGES:
        warnings.append(f"summary.json has all {len(point_warnings):,} warnings.")
    title = f"Sweep of {summary['scenario']}: {summary['runs']:,} runs"
    return Description(title, answer, _make_point_tables(summary, keys), notes, warnings)


def _make_point_tables(summary: SweepSummary, keys: list[str]) -> list[Table]:
    points = [([str(point.get(key)) for key in keys], point) for point in summary["points"][:_MAXIMUM_POINTS]]
    rows = [
        [
            *labels,
            format_number(point["cost"]),
            format_interval(point["cost_ci"]),
            format_milliseconds(point["mean_s"]),
            format_ratio(point["worst_miss_ratio"]),
            format_interval(point["worst_miss_ratio_ci"], format_ratio),
            point["meets_targets"],
            "overloaded" * point["overloaded"],
        ]
        for labels, point in points
    ]
    columns = [*keys, "cost", "95% interval", "mean (ms)", "worst miss rate / target", "95% interval", "met", ""]
    return [
        Table("Points", columns, rows, len(keys)),
        *make_overall_metric_tables(keys, points),
        *make_metric_tables("Metrics over all types", keys, points),
    ]


def describe_paper(summary: PaperSummary) -> Description:
    """Format each policy's cost, backlog and delay, as in the paper's figures."""
    rows = [
        [
            row["policy"],
            f"{row['V']:g}",
            *(format_number(row[key]) for key in ("energy", "data", "cost")),
            format_number(row["backlog_bits"] / 1000.0),
            format_milliseconds(row["bound_s"]),
            format_milliseconds(row["quantile_s"]),
            format_ratio(row["miss_rate"]),
        ]
        for row in summary["policies"]
    ]
    cost_columns = ["computation", "communication", "system"]
    columns = ["policy", "V", *cost_columns, "backlog (kbit)", "bound (ms)", "measured (ms)", "missed"]
    cheapest = min(summary["policies"], key=lambda row: row["cost"])
    policy = f"{cheapest['policy']} at V = {cheapest['V']:g}"
    answer = f"The lowest system cost is {format_number(cheapest['cost'])} per second, from {policy}."
    notes = [
        "A bound is the median over slots of Eq. 17 with the present backlog, averaged over the types. None is shown "
        "where most slots have no finite one. Beside it is the measured (1 - epsilon) delay quantile."
    ]
    title = (
        f"Figures 2 to 8 of Wu et al. on {summary['scenario']}: {summary['runs']} runs of {summary['slots']:,} slots"
    )
    return Description(title, [answer], [Table("Policies", columns, rows, 2)], notes, [])
