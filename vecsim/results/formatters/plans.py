"""The formatter of `plan`."""

from collections import Counter
from typing import TypeIs

from vecsim.results.description import Description, Table
from vecsim.results.formatters.bounds import make_bound_tables
from vecsim.results.formatters.sites import make_site_table
from vecsim.results.formatters.tables import make_allocation_table, make_type_tables
from vecsim.results.formatters.tails import add_tail_details
from vecsim.results.formatters.values import format_cost, format_names, format_number
from vecsim.results.summary_types import BoundPlanSummary, PlanSummary, SimulationPlanSummary

_MAXIMUM_NOTES = 10


def describe_plan(summary: PlanSummary) -> Description:
    """Format the planned allocation and its evidence, or the reasons why no allocation is feasible."""
    title = f"Plan for {summary['scenario']}, by {summary['by']}"
    if _is_by_bound(summary):
        return _describe_allocation(title, summary)
    description = _describe_site_plan(title, summary) if "sites" in summary else _describe_allocation(title, summary)
    return add_tail_details(description, summary.get("types", {}))


def _describe_allocation(title: str, summary: PlanSummary) -> Description:
    size = _format_size(summary)
    tables: list[Table] = []
    met_types: list[str] = []
    if allocation := summary.get("allocation"):  # an infeasible plan of an earlier version has none
        tables.append(make_allocation_table("Allocation", allocation))
        if _is_by_bound(summary):
            tables += make_bound_tables(summary)
            met_types = [name for name, entry in summary["types"].items() if entry["certified"]]
        else:
            tables += make_type_tables(summary["types"])
            met_types = [name for name, entry in summary["types"].items() if entry["meets_target"] == "yes"]
    if not summary["feasible"]:
        answer = ["No allocation was found that meets every target."]
        answer += [obstacle["message"] for obstacle in summary["obstacles"]]
        if met_types:
            answer.append(f"This allocation serves {format_names(met_types)}{size}.")
        elif size:
            answer.append(f"The last attempt was{size}.")
        return Description(title, answer, tables, [], [])
    evidence = ["A rigorous bound certifies it."]
    if not _is_by_bound(summary):
        sample = f"It was confirmed on an independent sample of {summary['tasks']['generated']:,} tasks."
        evidence = _explain_rare_event_evidence(summary) or [sample]
    assert summary["cost"]
    answer = [f"This allocation meets every target{size}.", format_cost(summary["cost"])]
    answer += [*_explain_core_cost(summary, summary["sized"].get("server.cores", 0)), *evidence]
    return Description(title, answer, tables, [], [])


def _is_by_bound(summary: PlanSummary) -> TypeIs[BoundPlanSummary]:
    return summary["by"] == "bound"


def _explain_rare_event_evidence(summary: SimulationPlanSummary) -> list[str]:
    """A sentence on which method decided which types, or none if plain simulation decided all of them."""
    methods = {name: entry["method"]["name"] for name, entry in summary["types"].items() if "method" in entry}
    if not (estimated := [name for name, method in methods.items() if method == "rare events"]):
        return []
    role = "decides the other types" if len(estimated) < len(methods) else "cross-checks it"
    sample = f"A plain sample of {summary['tasks']['generated']:,} tasks {role}."
    return [f"An independent rare-event estimate gives the verdict on {format_names(estimated)}. {sample}"]


def _format_size(summary: PlanSummary) -> str:
    """The sized key and its value, unless it has one for each site."""
    return "".join(f" with {key} = {value}" for key, value in summary["sized"].items() if not isinstance(value, dict))


def _explain_core_cost(summary: PlanSummary, core_count: int) -> list[str]:
    price = summary.get("core_price")
    return [] if price is None else [f"The cores cost another {format_number(core_count * price)} per second."]


def _describe_site_plan(title: str, summary: SimulationPlanSummary) -> Description:
    sites = summary["sites"]
    obstacles = sorted(summary["obstacles"], key=lambda obstacle: obstacle["stage"] == "check")
    cores, verdicts = sum(site["cores"] for site in sites), Counter(site["meets_targets"] for site in sites)
    extent = f"{verdicts['yes']} of {len(sites)} sites{_format_size(summary)}"
    answer = [f"The plan has {cores:,} cores. Every target is confirmed at {extent}."]
    unserved: list[str] = []
    undecided: list[str] = []
    for obstacle in obstacles:
        location = f" at {obstacle['site']}" if obstacle.get("site") else ""
        (undecided if obstacle["stage"] == "check" else unserved).append(obstacle["type"] + location)
    if unserved:
        answer.append(f"It does not serve {format_names(unserved)}.")
    if undecided:
        advice = "`validate` on the plan's scenario.yaml can simulate more"
        answer.append(f"Not confirmed: {format_names(undecided)}. {advice}.")
    answer.append(format_cost(summary["cost"]))
    answer += [*_explain_core_cost(summary, cores), *_explain_rare_event_evidence(summary)]
    notes = [obstacle["message"] for obstacle in obstacles[:_MAXIMUM_NOTES]]
    if len(obstacles) > _MAXIMUM_NOTES:
        notes.append(f"summary.json lists {len(obstacles) - _MAXIMUM_NOTES} more obstacles.")
    tables = [make_site_table(sites, len(sites)), *make_type_tables(summary["types"])]
    if len(sites) == 1 and summary["allocation"]:
        tables.insert(0, make_allocation_table("Allocation", summary["allocation"]))
    return Description(title, answer, tables, notes, [])
