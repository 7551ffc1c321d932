"""The sentences and tables on sites, for a simulation that tracked each vehicle."""

import math
from collections import Counter
from collections.abc import Iterable

from vecsim.results.description import Description, Table, explain_undecided
from vecsim.results.formatters.values import format_milliseconds, format_names, format_number, format_ratio
from vecsim.results.summary_types import MissCounts, SampleSummary, SiteEntry
from vecsim.results.verdicts import list_failing_sites

_MAXIMUM_TYPES = 4
_ADVICE_BY_CAUSE = {
    "grant": "the wait for a grant. Try `grant: configured`, or a shorter `sr_period` or `grant_period`",
    "scheduling": "scheduling, which includes sending. Try more `bandwidth`, a higher SINR, or another `scheduler`",
    "retransmission": "retransmission. A lower `bler_target` or a higher `sinr_margin` trades it for resource use",
    "downlink": "the downlink. Try a smaller `result_size`, a higher rate, or another `downlink.discipline`",
}


def add_site_details(description: Description, summary: SampleSummary) -> Description:
    """Return `description` with the failing sites, the causes of misses and the traffic, if `summary` has sites."""
    if "sites" not in summary:
        return description
    conclusion, *details = description.answer
    sites, vehicles = summary["sites"], summary["vehicles"]
    traffic = f"{vehicles['seen']:,} vehicles, {format_number(vehicles['vehicle_seconds'])} vehicle-seconds"
    answer = [
        conclusion,
        *_explain_misses(summary),
        *details,
        f"Traffic: {traffic}, {summary['handovers']:,} handovers.",
    ]
    if "targets" in summary:
        local_fraction, watts = summary["targets"]["vehicle"], format_number(summary["vehicle_watts"])
        answer.append(f"Vehicles ran {local_fraction:.0%} of tasks entirely locally, and their CPUs drew {watts} W.")
    type_table, *other_tables = description.tables
    tables = [type_table, *([make_site_table(sites)] if len(sites) > 1 else []), *other_tables]
    notes = _list_radio_advice(summary) + _list_site_notes(sites) + description.notes
    return description._replace(answer=answer, tables=tables, notes=notes)


def make_site_table(sites: list[SiteEntry], maximum_rows: int = 30) -> Table:
    """Return a table of `sites`, or of the `maximum_rows` sites with the most misses."""
    title = "Sites (times in ms)"
    if len(sites) > maximum_rows:
        title = f"The {maximum_rows} of {len(sites)} sites that miss most (times in ms)"
        sites = sorted(sites, key=lambda site: -site["missed"])[:maximum_rows]
    rows = [
        [
            site["site"],
            format_number(site["vehicles"]),
            str(site["cores"]),
            f"{site['tasks']:,}",
            format_milliseconds(site["mean_s"]),
            format_ratio(site["miss_rate"]),
            _find_main_cause(site),
            format_ratio(site["beyond_cpu"]),
            site["meets_targets"] or "-",
        ]
        for site in sites
    ]
    columns = ["site", "vehicles", "cores", "tasks", "mean", "missed", "main cause", "beyond CPU", "met"]
    return Table(title, columns, rows)


def _find_main_cause(site: SiteEntry) -> str:
    """The most frequent cause of misses, among the types that fail their targets if there are any."""
    failing_entries: list[MissCounts] = [entry for entry in site["types"].values() if entry["meets_target"] == "no"]
    causes = _sum_causes(failing_entries or [site])
    return causes.most_common(1)[0][0] if causes else "-"


def _sum_causes(entries: Iterable[MissCounts]) -> Counter[str]:
    return sum((Counter(entry["causes"]) for entry in entries), Counter())


def _format_causes(entries: Iterable[MissCounts]) -> str:
    causes = _sum_causes(entries)
    return ", ".join(f"{cause} {100 * count / causes.total():.3g}%" for cause, count in causes.most_common())


def _explain_misses(summary: SampleSummary) -> list[str]:
    sentences, misses, sites = [], summary["misses"], summary["sites"]
    if len(sites) > 1 and (failing_sites := list_failing_sites(summary)):
        sentences.append(f"{len(failing_sites)} of {len(sites)} sites miss a target: {format_names(failing_sites)}.")
    # Misses that a type's target tolerates must not hide the cause of a failure.
    failing_types = _list_failing_types(summary)
    sentences += [
        f"Misses of {name} by cause: {_format_causes(site['types'][name] for site in sites)}."
        for name in failing_types[:_MAXIMUM_TYPES]
        if summary["types"][name]["missed"]  # a rare-event estimate may fail a type that had no miss
    ]
    if misses["missed"]:
        if not failing_types:
            sentences.append(f"Misses by cause: {_format_causes([misses])}.")
        sentences.append(f"Of all tasks, {100 * (misses['beyond_cpu'] or 0):.3g}% would miss with any amount of CPU.")
    return sentences


def _list_failing_types(summary: SampleSummary) -> list[str]:
    return [
        name
        for name, entry in summary["types"].items()
        if (entry["miss_rate"] or 0) > entry["epsilon"]
        or any(site["types"][name]["meets_target"] == "no" for site in summary["sites"])
    ]


def _list_radio_advice(summary: SampleSummary) -> list[str]:
    """A sentence for each failing type whose most frequent cause of misses is the downlink or a stage of `nr`."""
    return [
        f"The main cause of the misses of {name} is {_ADVICE_BY_CAUSE[cause]}."
        for name in _list_failing_types(summary)[:_MAXIMUM_TYPES]
        for cause, _ in _sum_causes(site["types"][name] for site in summary["sites"]).most_common(1)
        if cause in _ADVICE_BY_CAUSE
    ]


def _list_site_notes(sites: list[SiteEntry]) -> list[str]:
    """Why the site that needs the largest further sample is undecided."""
    undecided = [
        (entry["simulation_factor_to_decide"] or math.inf, f"{name} at site {site['site']}: {explain_undecided(entry)}")
        for site in sites
        for name, entry in site["types"].items()
        if entry.get("undecided_reason") and len(sites) > 1
    ]
    return [f"Undecided targets at sites: {len(undecided):,}. The hardest is {max(undecided)[1]}"] if undecided else []
