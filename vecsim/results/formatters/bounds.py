"""The formatter of `bound`."""

import math
from collections.abc import Iterator, Sequence

from vecsim.results.description import Description, Table
from vecsim.results.formatters.values import (
    format_cost,
    format_milliseconds,
    format_names,
    format_ratio,
    format_subject,
)
from vecsim.results.result_data import ALL_LINKS
from vecsim.results.summary_types import BoundFlowEntry, BoundGroupEntry, BoundSiteEntry, BoundSummary, DelayBounds

_STAGES = ("access", "upload", "wait", "run", "slot", "return")
_MAXIMUM_SITE_ROWS = 30
_CERTIFIED = {True: "yes", False: "no", None: "-"}


def describe_bound(summary: BoundSummary) -> Description:
    """Format the bounds, and say which targets they certify."""
    answer = ["A rigorous bound certifies every type's target."]
    if uncertified := [name for name, entry in summary["types"].items() if not entry["certified"]]:
        names = format_names(uncertified)
        answer = [f"No rigorous bound certifies the target of {names}. It may still be met: try validate."]
    sites = [entry["site"] for entry in summary.get("site_bounds", ()) if entry["certified"] is False]
    if failing_sites := list(dict.fromkeys(sites)):
        answer.append(f"Sites at which some target is not certified: {format_names(failing_sites)}.")
    if summary["cost"]:
        answer.append(format_cost(summary["cost"]))
    entries: list[DelayBounds] = [*summary["flows"], *summary["types"].values(), *summary.get("site_bounds", ())]
    entries += summary.get("distance_bounds", ())
    title, notes = f"Bounds of {format_subject(summary)}", explain_missing_bounds(entries)
    return Description(title, answer, make_bound_tables(summary), notes, summary["warnings"])


def make_bound_tables(summary: BoundSummary) -> list[Table]:
    """Return tables of each flow's bounds by stage, of each type's bounds, and of those by site and by distance."""
    type_rows = [
        [
            name,
            format_ratio(entry["epsilon"]),
            *map(format_milliseconds, [entry["deadline_s"], *entry["bounds_s"].values()]),
            _CERTIFIED[entry["certified"]],
        ]
        for name, entry in summary["types"].items()
    ]
    flows = summary["flows"] + [
        BoundFlowEntry(
            type=name, link=ALL_LINKS, bounds_s=entry["bounds_s"], bound_reasons={}, parts_s=entry["parts_s"]
        )
        for name, entry in summary["types"].items()
        if "parts_s" in entry
    ]
    flows.sort(key=lambda flow: list(summary["types"]).index(flow["type"]))
    existing_names = {name for flow in flows for name, delay in flow["bounds_s"].items() if delay}
    breakdowns = [breakdown for flow in flows for breakdown in flow["parts_s"].values()]
    stages = [stage for stage in _STAGES if any(breakdown.get(stage) for breakdown in breakdowns)]
    flow_rows = [
        [flow["type"], flow["link"], bound_name, format_milliseconds(delay)]
        + [format_milliseconds(flow["parts_s"].get(bound_name, {}).get(stage)) for stage in stages]
        for flow in flows
        for bound_name, delay in flow["bounds_s"].items()
        if bound_name in existing_names or not existing_names
    ]
    return [
        Table(
            "Flows: each bound, in total and by stage (ms)", ["type", "link", "bound", "delay", *stages], flow_rows, 3
        ),
        Table("Task types (ms)", ["type", "epsilon", "deadline", "paper", "mgf", "martingale", "certified"], type_rows),
        *_list_site_tables(summary),
    ]


def _list_site_tables(summary: BoundSummary) -> Iterator[Table]:
    if sites := summary.get("site_bounds"):
        title, worst_sites = _select_worst(summary, sites, "Sites")
        rows = [[entry["site"], entry["type"], *_format_bound(entry)] for entry in worst_sites]
        yield Table(f"{title} (ms)", ["site", "type", "mgf", "certified"], rows, 2)
    if groups := summary.get("distance_bounds"):
        title, worst_groups = _select_worst(summary, groups, "Vehicles by distance from their site")
        rows = [
            [entry["site"], entry["type"], f"{entry['vehicles']:,}", _format_distances(entry), *_format_bound(entry)]
            for entry in worst_groups
        ]
        yield Table(f"{title} (ms)", ["site", "type", "vehicles", "distance (m)", "mgf", "certified"], rows, 2)


def _select_worst[Entry: BoundSiteEntry | BoundGroupEntry](
    summary: BoundSummary, entries: list[Entry], title: str
) -> tuple[str, list[Entry]]:
    """Return the table's title and entries: all, or of too many those with the highest bound over the deadline."""
    if len(entries) <= _MAXIMUM_SITE_ROWS:
        return title, entries

    def compute_ratio(entry: Entry) -> float:
        delay = 0.0 if entry["certified"] is None else entry["bounds_s"]["mgf"] or math.inf
        return delay / summary["types"][entry["type"]]["deadline_s"]

    title += f": the worst {_MAXIMUM_SITE_ROWS} of {len(entries):,} rows"
    return title, sorted(entries, key=compute_ratio, reverse=True)[:_MAXIMUM_SITE_ROWS]


def _format_bound(entry: BoundSiteEntry | BoundGroupEntry) -> list[str]:
    return [format_milliseconds(entry["bounds_s"]["mgf"]), _CERTIFIED[entry["certified"]]]


def _format_distances(entry: BoundGroupEntry) -> str:
    return " to ".join(dict.fromkeys(f"{distance:,.0f}" for distance in (entry["nearest_m"], entry["farthest_m"])))


def explain_missing_bounds(flows: Sequence[DelayBounds]) -> list[str]:
    """Return one sentence for each reason why a bound of `flows`, or of types or sites, does not exist."""
    names_by_reason: dict[str, dict[str, None]] = {}
    for flow in flows:
        for bound_name, reason in flow["bound_reasons"].items():
            if reason:
                names_by_reason.setdefault(reason, {})[bound_name] = None
    return [
        f"No {'delay' if len(names) == 3 else ' or '.join(names)} bound: {reason}."
        for reason, names in names_by_reason.items()
    ]
