"""The formatters of `run`, `validate`, `estimate-tail` and `check`."""

from collections import Counter
from collections.abc import Iterable, Mapping

from vecsim.results.description import Description, Table, explain_undecided
from vecsim.results.formatters.bounds import explain_missing_bounds
from vecsim.results.formatters.sites import add_site_details
from vecsim.results.formatters.tables import make_allocation_table, make_load_table, make_sample_tables
from vecsim.results.formatters.tails import add_tail_details, list_method_notes
from vecsim.results.formatters.values import (
    format_cost,
    format_milliseconds,
    format_names,
    format_number,
    format_subject,
)
from vecsim.results.summary_types import (
    BoundVerdict,
    CheckSummary,
    Estimand,
    FlowEntry,
    OverallMetrics,
    RunSummary,
    SampleSummary,
    TypeEntry,
    ValidationSummary,
)

_MAXIMUM_NOTES = 6
_RARE_EVENT_FACTOR = 1000  # on the sample, from which a run suggests rare-event estimation


def describe_run(summary: RunSummary) -> Description:
    """Format the verdicts on the targets and the bounds, with the delays of each type and flow."""
    flows, allocation = summary["flows"], summary["allocation"]
    tables, notes = [*make_sample_tables(summary), _make_flow_table(summary)], explain_missing_bounds(flows)
    tables += _list_type_bound_tables(summary["types"])
    if allocation and allocation["basis"] != "fixed" and len(summary.get("sites", ())) < 2:
        tables.append(make_allocation_table("Mean allocation", allocation))
        if any(flow["bounds_s"]["paper"] for flow in flows):
            notes.insert(0, "The allocation varies. The paper bound uses its time average, and gets no verdict.")
    notes += list_estimate_notes(summary)
    factors = [entry.get("simulation_factor_to_decide") or 0 for entry in summary["types"].values()]
    if summary["kind"] == "run" and max(factors) >= _RARE_EVENT_FACTOR:
        notes.append("For misses this rare, try `vecsim estimate-tail`.")
    if any(flow["quantile_s"] is None for flow in flows):
        notes.append("A quantile is omitted where a flow has fewer than 1 / epsilon tasks. Increase `duration`.")
    if any(flow["verdicts"]["paper"] == "violated" for flow in flows):
        notes.append("A bound marked ! is violated. The paper bound is not rigorous, so that is not an error.")
    counts = ", ".join(f"{count:,} {key.replace('_', ' ')}" for key, count in summary["tasks"].items())
    answer = [
        format_target_verdicts(summary["types"]),
        _format_bound_verdicts(flows, summary["types"]),
        format_cost(summary["cost"]),
        f"Tasks: {counts}.",
    ]
    replications = summary.get("replications", 1)
    extent = f"{summary['simulated_s']:,.10g} s" + f" in {replications:,} replications" * (replications > 1)
    title = f"{format_subject(summary)}: {extent}, seed {summary['seed']}"
    description = add_site_details(Description(title, answer, tables, notes, summary["warnings"]), summary)
    return add_tail_details(description, summary["types"])


def describe_tail_estimation(summary: RunSummary) -> Description:
    """Format the result of `estimate-tail` as a run. It says why even if no type has a rare-event estimate."""
    description = describe_run(summary)
    notes = [note for note in list_method_notes(summary["types"]) if note not in description.notes]
    extent = f"{summary['simulated_s']:,.10g} s of plain simulation"
    title = f"Tails of {format_subject(summary)}: seed {summary['seed']}, {extent}"
    return description._replace(title=title, notes=notes + description.notes)


def describe_validation(summary: ValidationSummary) -> Description:
    """Format a validation as a run, with each bound's tightness and the verdicts that remain undecided."""
    description = describe_run(summary)
    rows = [
        [flow["type"], flow["link"]]
        + [
            cell
            for bound_name, verdict in flow["verdicts"].items()
            for cell in (format_number(flow["tightness"][bound_name]), verdict or "-")
        ]
        for flow in summary["flows"]
    ]
    columns = ["type", "link", "paper", "", "mgf", "", "martingale", ""]
    tightness_table = Table("Each bound over the measured quantile, and its verdict", columns, rows, labels=2)
    reason = "The budget ran out" if summary.get("budget_exhausted", True) else "More simulation cannot decide the rest"
    undecided = [f"{reason}. Undecided: {format_names(summary['undecided'])}."] if summary["undecided"] else []
    return description._replace(
        title=f"Validation of {description.title}",
        tables=description.tables + [tightness_table] * _has_bound_columns(summary),
        answer=description.answer + undecided,
    )


def describe_check(summary: CheckSummary) -> Description:
    """Format the demand, the cost and the loads."""
    demand = f"{summary['tasks_per_s']:,.10g} tasks and {summary['bits_per_s'] / 1e6:,.4g} Mbit a second"
    answer = [f"The scenario is valid: {demand}."]
    if summary["cost"]:
        answer.append(format_cost(summary["cost"]))
    return Description(format_subject(summary), answer, [make_load_table(summary["loads"])], [], summary["warnings"])


def format_target_verdicts(types: Mapping[str, TypeEntry]) -> str:
    """Return a sentence that groups `types` by the verdict on their deadline target."""
    phrases = {"no": "missed by", "undecided": "undecided for", "yes": "met by"}
    names = {
        verdict: [name for name, entry in types.items() if entry["meets_target"] == verdict] for verdict in phrases
    }
    if len(names["yes"]) == len(types):
        return "Every type meets its deadline target."
    clauses = [f"{phrase} {format_names(names[verdict])}" for verdict, phrase in phrases.items() if names[verdict]]
    return f"Deadline targets are {'; '.join(clauses)}."


def list_estimate_notes(summary: SampleSummary) -> list[str]:
    """Return sentences on why each undecided type is undecided, and on what the miss rates estimate."""
    notes = [
        f"{name} is undecided: {explain_undecided(entry)}"
        for name, entry in summary["types"].items()
        if entry.get("undecided_reason")
    ]
    if len(notes) > _MAXIMUM_NOTES:
        notes[_MAXIMUM_NOTES:] = ["summary.json explains the other undecided types."]
    return notes + list_metric_notes([summary]) + list_estimand_notes(summary)


def list_metric_notes(entries: Iterable[OverallMetrics]) -> list[str]:
    """Return sentences on why the built-in metrics of any of `entries` lack a value or a limit."""
    notes = {}
    for entry in entries:
        lower, upper = entry.get("aoi_mean_s_ci", (None, None))
        if lower is not None and upper is None:
            notes["age"] = (
                "An age has no upper limit if a vehicle got no result, a backlog grows, or the run is too short."
            )
        if entry.get("fairness_miss_rate", 1) is None and entry["throughput_tasks_per_s"]:
            notes["fairness"] = "Jain's index is omitted where each vehicle has too few misses or tasks to estimate it."
    return list(notes.values())


def list_estimand_notes(summary: Estimand) -> list[str]:
    """Return one sentence, or none for a result that was saved without an estimand."""
    if "estimand" not in summary:
        return []
    period = "in the long run" if summary["estimand"] == "long run" else "over the scenario's time window"
    seed = summary["conditional_on_environment_seed"]
    condition = "over all random draws" if seed is None else f"conditional on the draws of environment_seed {seed}"
    return [f"Miss rates are expected values {period}, {condition}."]


def _has_bound_columns(summary: RunSummary) -> bool:
    return any(delay is not None for flow in summary["flows"] for delay in flow["bounds_s"].values())


def _make_flow_table(summary: RunSummary) -> Table:
    title, columns = "Flows: the (1 - epsilon) delay quantile", ["type", "link", "tasks", "mean", "quantile"]
    rows = [
        [
            flow["type"],
            flow["link"],
            f"{flow['count']:,}",
            *map(format_milliseconds, (flow["mean_s"], flow["quantile_s"])),
        ]
        for flow in summary["flows"]
    ]
    if _has_bound_columns(summary):
        title, columns = f"{title}, and its bounds", [*columns, "paper", "mgf", "martingale", "verdict"]
        for row, flow in zip(rows, summary["flows"], strict=True):
            for bound_name, delay in flow["bounds_s"].items():
                row.append("!" * (flow["verdicts"][bound_name] == "violated") + format_milliseconds(delay))
            row.append(flow["verdict"] or "-")
    return Table(f"{title} (ms)", columns, rows, labels=2)


def _list_type_bound_tables(types: Mapping[str, TypeEntry]) -> list[Table]:
    rows = [
        [name, *map(format_milliseconds, (entry["quantile_s"], entry["bounds_s"]["mgf"])), entry["bound_verdict"]]
        for name, entry in types.items()
        if "bound_verdict" in entry
    ]
    title = "Task types: the (1 - epsilon) delay quantile, and its bound (ms)"
    return [Table(title, ["type", "quantile", "mgf", "verdict"], rows)] if rows else []


def _format_bound_verdicts(flows: list[FlowEntry], types: Mapping[str, TypeEntry]) -> str:
    verdicts = {
        "flows": [flow["verdict"] for flow in flows],
        "types": [entry.get("bound_verdict") for entry in types.values()],
    }
    clauses = [f"{_count_verdicts(each)} of {len(each)} {noun}" for noun, each in verdicts.items() if any(each)]
    return f"The rigorous bounds {', and '.join(clauses)}." if clauses else "No rigorous bound applies."


def _count_verdicts(verdicts: list[BoundVerdict | None]) -> str:
    counts = Counter(verdicts)
    phrases: dict[BoundVerdict, str] = {
        "violated": "are VIOLATED for",
        "holds": "hold for",
        "undecided": "are undecided for",
    }
    return " and ".join(f"{phrase} {counts[verdict]}" for verdict, phrase in phrases.items() if counts[verdict])
