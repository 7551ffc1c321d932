"""The sentences and tables on rare-event estimates, for any result whose types have a `method`."""

from collections.abc import Mapping

from vecsim.results.description import Description, Table
from vecsim.results.formatters.values import (
    format_interval,
    format_milliseconds,
    format_names,
    format_number,
    format_ratio,
)
from vecsim.results.summary_types import RareEventEntry, TypeEntry, TypicalMissEntry

_MAXIMUM_TYPES, _MAXIMUM_MODES = 4, 4
_SMALLEST_FRACTION = 0.005
_STAGE_ENDS = {"access": "joins the queue of {}", "upload": "is uploaded", "wait": "starts to run", "run": "ends"}


def add_tail_details(description: Description, types: Mapping[str, TypeEntry]) -> Description:
    """Return `description` with the methods, tails, failure modes and typical misses, if `types` have estimates."""
    estimates = {
        name: details
        for name, entry in types.items()
        if "method" in entry and (details := entry["method"]["rare_events"])
    }
    if not estimates:
        return description
    trusted = [name for name, details in estimates.items() if details["trusted"]]
    nearest = sorted(trusted, key=lambda name: -(types[name]["miss_rate"] or 0) / types[name]["epsilon"])
    shown = {name: estimates[name] for name in trusted if name in nearest[:_MAXIMUM_TYPES]}
    sentences = [
        f"{'Misses' if details['miss_rate'] else 'The longest resolved delays'} of {name} by failure mode: "
        f"{_format_modes(details['modes'])}."
        for name, details in shown.items()
        if details["modes"]
    ]
    notes = [
        f"A typical miss of {name}: {_format_miss(miss)}."
        for name, details in shown.items()
        if details["miss_rate"] and (miss := details["typical_miss"])
    ]
    if len(shown) < len(trusted):
        notes.append(f"Tails are shown for the {len(shown)} types nearest to their targets. summary.json has all.")
    decided = {name: entry for name, entry in types.items() if not entry["undecided_reason"]}  # the others have a note
    conclusion, *answer = description.answer
    tables = [*description.tables, _make_method_table(types), *_make_tail_tables(shown)]
    return description._replace(
        answer=[conclusion, *sentences, *answer],
        tables=tables,
        notes=notes + list_method_notes(types) + description.notes,
        warnings=description.warnings + list_failed_checks(decided),
    )


def list_method_notes(types: Mapping[str, TypeEntry]) -> list[str]:
    """Return one sentence for each reason, other than a failed check, why some of `types` keep the plain result."""
    names_by_reason: dict[str, list[str]] = {}
    for name, entry in types.items():
        if (method := entry.get("method")) and method["reason"] and not _get_failed_check(entry):
            names_by_reason.setdefault(method["reason"], []).append(name)
    return [
        f"The miss rate of {format_names(names)} is from plain simulation, as {reason}."
        for reason, names in names_by_reason.items()
    ]


def list_failed_checks(types: Mapping[str, TypeEntry]) -> list[str]:
    """Return a warning for each of `types` whose rare-event estimate was rejected."""
    return [
        f"the rare-event estimate of {name} is not used, as it failed a check: {failed_check}."
        for name, entry in types.items()
        if (failed_check := _get_failed_check(entry))
    ]


def _get_failed_check(entry: TypeEntry) -> str | None:
    details = entry["method"]["rare_events"] if "method" in entry else None
    return details["failed_check"] if details else None


def _make_method_table(types: Mapping[str, TypeEntry]) -> Table:
    rows = []
    for name, entry in types.items():
        method, interval, misses, checks = entry["method"], "-", "-", "-"
        if details := method["rare_events"]:
            misses = format_number(details["diagnostics"]["effective_misses"])
            checks = "passed" if details["trusted"] else "failed"
            if method["quantile_method"] == "rare events":
                interval = format_interval(details["quantile_s_ci"], format_milliseconds)
        rows.append([name, method["name"], format_milliseconds(entry["quantile_s"]), interval, misses, checks])
    columns = ["type", "miss rate from", "quantile", "95% interval", "effective misses", "checks"]
    return Table("Methods, and the (1 - epsilon) delay quantile (ms)", columns, rows, labels=2)


def _make_tail_tables(estimates: Mapping[str, RareEventEntry]) -> list[Table]:
    points = [(name, point) for name, details in estimates.items() for point in details["tail"]]
    has_bounds = any(point["bound"] is not None for _, point in points)
    rows = [
        [
            name,
            format_milliseconds(point["delay_s"]),
            format_ratio(point["plain"]),
            format_interval(point["plain_ci"], format_ratio),
            format_ratio(point["rare_events"]),
            format_interval(point["rare_events_ci"], format_ratio),
            *[format_ratio(point["bound"])] * has_bounds,
        ]
        for name, point in points
    ]
    columns = ["type", "d (ms)", "plain", "95% interval", "rare events", "95% interval", *["bound"] * has_bounds]
    return [Table("Tails: P(delay > d)", columns, rows)] if rows else []


def _format_modes(modes: Mapping[str, float]) -> str:
    shown = [(mode, fraction) for mode, fraction in modes.items() if fraction >= _SMALLEST_FRACTION][:_MAXIMUM_MODES]
    remainder = sum(modes.values()) - sum(fraction for _, fraction in shown)
    shown += [("others", remainder)] * (remainder >= _SMALLEST_FRACTION)
    return ", ".join(f"{mode} {fraction:.0%}" for mode, fraction in shown)


def _format_miss(miss: TypicalMissEntry) -> str:
    steps = [
        f"{_STAGE_ENDS[stage].format(miss['link'])} at {format_milliseconds(end_s)} ms"
        for stage, end_s in miss["stage_ends_s"].items()
        if end_s is not None
    ]
    steps += ["is dropped"] * miss["is_dropped"]
    return f"{miss['mode']}. It arrives at 0 ms" + "".join(f", {step}" for step in steps)
