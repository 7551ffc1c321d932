"""The formatters of `train` and `compare`."""

from vecsim.results.description import Description, Table, explain_undecided
from vecsim.results.formatters.radio import make_radio_tables
from vecsim.results.formatters.runs import (
    format_target_verdicts,
    list_estimand_notes,
    list_estimate_notes,
    list_metric_notes,
)
from vecsim.results.formatters.tables import (
    AGE_METRICS,
    format_estimate,
    make_builtin_metric_tables,
    make_metric_tables,
    make_overall_metric_tables,
    make_sample_tables,
)
from vecsim.results.formatters.tails import list_failed_checks
from vecsim.results.formatters.values import (
    format_cost,
    format_interval,
    format_milliseconds,
    format_names,
    format_number,
    format_ratio,
)
from vecsim.results.summary_types import ComparisonSummary, ControllerEntry, TrainingSummary
from vecsim.results.verdicts import compute_penalised_delay, list_failing_sites


def describe_training(summary: TrainingSummary) -> Description:
    """Format the test of each seed's best snapshot."""
    rows = [
        [
            str(entry["seed"]),
            f"{entry['steps']:,}",
            *map(format_number, (entry["seconds"], entry["cost"], entry["worst_miss_ratio"])),
            entry["meets_targets"],
        ]
        for entry in summary["seeds"]
    ]
    columns = ["seed", "steps", "seconds", "cost", "worst miss rate / target", "met"]
    seed_table = Table("Each seed's best snapshot, on held-out replications", columns, rows)
    answer = [format_target_verdicts(summary["types"]), format_cost(summary["cost"])]
    if "targets" in summary:
        answer.append(f"The mean delay is {format_milliseconds(compute_penalised_delay(summary))} ms.")
    answer.append(
        f"The output directory holds the weights of seed {summary['best_seed']}, and is a valid --controller value."
    )
    title = f"Training of {summary['controller']} on {summary['scenario']}"
    tables = [seed_table, *make_sample_tables(summary)]
    return Description(title, answer, tables, list_estimate_notes(summary), [])


def describe_comparison(summary: ComparisonSummary) -> Description:
    """Format the ranking, each controller's types, and the paired differences from the first in the ranking."""
    entries = summary["controllers"]
    answer = _explain_ranking(summary) + [
        f"Under {entry['controller']}, these sites miss a target: {format_names(site_names)}."
        for entry in entries
        if (site_names := list_failing_sites(entry))
    ]
    notes = [
        f"Under {entry['controller']}, {reason}"
        for entry in entries
        if entry["meets_targets"] == "undecided" and (reason := _explain_undecided_controller(entry))
    ]
    warnings = list(summary["warnings"])
    if "method" in next(iter(entries[0]["types"].values())):
        notes.append("Paired differences are from plain simulation, also where a miss rate is a rare-event estimate.")
        warnings += [
            f"Under {entry['controller']}, {warning}"
            for entry in entries
            for warning in list_failed_checks(entry["types"])
        ]
    notes += list_metric_notes(entries)
    tables = [
        _make_ranking_table(summary),
        *_make_controller_type_tables(entries),
        *make_overall_metric_tables(["controller"], [([entry["controller"]], entry) for entry in entries]),
        *make_radio_tables(["controller"], [([entry["controller"]], entry.get("radio", {})) for entry in entries]),
        *_make_difference_tables(summary),
    ]
    title = f"Controllers on {summary['scenario']}: {summary['replications']} runs of {summary['duration_s']:,.10g} s"
    return Description(title, answer, tables, notes + list_estimand_notes(summary), warnings)


def _explain_ranking(summary: ComparisonSummary) -> list[str]:
    best, key = summary["controllers"][0], summary["ranked_by"]
    label, best_value = best["controller"], _get_ranked_value(summary, best)
    if best["meets_targets"] == "no":
        return [f"None meets every target. {label} comes nearest."]
    if best["meets_targets"] == "undecided":
        return [f"None is shown to meet every target. {label} ranks first; a longer run may decide."]
    if best_value is None:
        return [f"{label} meets every target, but {key} is undefined for each controller that does."]
    is_higher_better = summary.get("higher_is_better", False)
    if "ranking_metric" in best:
        extreme, (value, _) = "highest" if is_higher_better else "lowest", format_estimate(best["ranking_metric"])
        sentences = [f"{label} has the {extreme} {key} of those that meet every target, at {value}."]
    elif key == "mean_s":
        sentences = [f"{label} is the quickest that meets every target, at {format_milliseconds(best_value)} ms."]
    else:
        sentences = [f"{label} is the cheapest that meets every target, at {format_number(best_value)} a second."]
    if better_labels := [
        entry["controller"]
        for entry in summary["controllers"]
        if entry["meets_targets"] == "undecided"
        and (other_value := _get_ranked_value(summary, entry)) is not None
        and (other_value > best_value if is_higher_better else other_value < best_value)
    ]:
        sentences.append(f"A longer run may put {format_names(better_labels)} first: its targets are undecided.")
    return sentences


def _get_ranked_value(summary: ComparisonSummary, entry: ControllerEntry) -> float | None:
    if "ranking_metric" in entry:
        return entry["ranking_metric"]["value"]
    return entry["mean_s"] if summary["ranked_by"] == "mean_s" else entry["cost"]


def _make_ranking_table(summary: ComparisonSummary) -> Table:
    entries = summary["controllers"]
    rows = [
        [
            str(entry["rank"]),
            entry["controller"],
            *(format_estimate(entry["ranking_metric"]) if "ranking_metric" in entry else ()),
            format_number(entry["cost"]),
            format_interval(entry["cost_ci"]),
            format_milliseconds(entry["mean_s"]),
            format_number(entry["worst_miss_ratio"]),
            entry["meets_targets"],
        ]
        for entry in entries
    ]
    columns = ["", "controller", "cost", "95% interval", "mean (ms)", "worst miss rate / target", "met"]
    if "ranking_metric" in entries[0]:
        columns[2:2] = summary["ranked_by"], "95% interval"
    return Table("Ranking", columns, rows, labels=2)


def _make_controller_type_tables(entries: list[ControllerEntry]) -> list[Table]:
    types = [
        ([entry["controller"], name], type_entry) for entry in entries for name, type_entry in entry["types"].items()
    ]
    rows = [
        [
            *labels,
            format_milliseconds(entry["mean_s"]),
            format_milliseconds(entry["p99_s"]),
            format_ratio(entry["miss_rate"]),
            format_interval(entry["miss_rate_ci"], format_ratio),
            entry["meets_target"] or "-",
        ]
        for labels, entry in types
    ]
    columns = ["controller", "type", "mean (ms)", "p99 (ms)", "missed", "95% interval", "met"]
    if "method" in types[0][1]:
        columns.append("method")
        for row, (_, entry) in zip(rows, types, strict=True):
            row.append(entry["method"]["name"])
    return [
        Table("Task types", columns, rows, labels=2),
        *make_builtin_metric_tables("Age of information and throughput", columns[:2], types, AGE_METRICS),
        *make_metric_tables("Metrics", columns[:2], types),
    ]


def _make_difference_tables(summary: ComparisonSummary) -> list[Table]:
    best_label = summary["controllers"][0]["controller"]
    differences = [entry for entry in summary["differences"] if entry["minus"] == best_label]
    if not differences:
        return []
    rows = [
        [
            entry["controller"],
            format_interval(entry["cost_ci"]),
            format_interval(entry["mean_s_ci"], format_milliseconds),
            format_interval(entry["miss_rate_ci"], format_ratio),
        ]
        for entry in differences
    ]
    title, columns = f"Paired differences from {best_label}", ["controller", "cost", "mean (ms)", "miss rate"]
    labelled_entries = [([entry["controller"]], entry) for entry in differences]
    metric_tables = make_metric_tables(f"{title}, in metrics over all types", ["controller"], labelled_entries)
    return [
        Table(f"{title}, as 95% intervals", columns, rows),
        *make_overall_metric_tables(["controller"], labelled_entries, f", minus those of {best_label}"),
        *metric_tables,
    ]


def _explain_undecided_controller(entry: ControllerEntry) -> str | None:
    """The end of a sentence on the first undecided target of a compared controller."""
    for name, target in entry["types"].items():
        if target.get("undecided_reason") and (target["count"] or target["missed"]):
            return f"{name} is undecided: {explain_undecided(target)}"
    site_names = [site["site"] for site in entry.get("sites", ()) if site["meets_targets"] == "undecided"]
    return f"these sites are undecided, and need more replications: {format_names(site_names)}." if site_names else None
