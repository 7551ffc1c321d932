"""The tables of rare-event estimates: tails, failure modes, and the timeline of a typical miss."""

import functools
from collections.abc import Mapping

lazy import pandas as pd

from vecsim.results.result_data import TableFactories, stack_blocks
from vecsim.results.summary_types import TypeEntry
from vecsim.results.tail_estimate import TailEstimate
from vecsim.scenario import Scenario


def make_tail_table_factories(
    scenario: Scenario, estimates: Mapping[str, TailEstimate], types: Mapping[str, TypeEntry]
) -> TableFactories:
    """Return the factory of each table by name, or none if no estimate is in use. `types` are the summary's entries."""
    is_trusted = {
        name: details["trusted"] for name, entry in types.items() if (details := entry["method"]["rare_events"])
    }
    if not is_trusted:
        return {}
    trusted = {name: estimates[name] for name in is_trusted if is_trusted[name]}
    return {
        "rare_tails": functools.partial(_tabulate_tails, estimates, is_trusted),
        "failure_modes": functools.partial(_tabulate_modes, trusted),
        "typical_misses": functools.partial(_tabulate_typical_misses, scenario, trusted),
    }


def _tabulate_tails(estimates: Mapping[str, TailEstimate], is_trusted: Mapping[str, bool]) -> pd.DataFrame:
    blocks = [
        {"type": name, "trusted": is_trusted[name], "delay_s": estimates[name].delays}
        | dict(zip(("tail", "low", "high"), estimates[name].tail, strict=True))
        for name in is_trusted
    ]
    return stack_blocks(blocks, ["type", "trusted", "delay_s", "tail", "low", "high"])


def _tabulate_modes(estimates: Mapping[str, TailEstimate]) -> pd.DataFrame:
    rows = [
        (name, mode, fraction, fraction * estimate.miss_rate)
        for name, estimate in estimates.items()
        for mode, fraction in estimate.modes.items()
    ]
    return pd.DataFrame(rows, columns=["type", "mode", "fraction", "miss_rate"])


def _tabulate_typical_misses(scenario: Scenario, estimates: Mapping[str, TailEstimate]) -> pd.DataFrame:
    blocks = [
        {
            "type": name,
            "link": link,
            "time_s": miss.times,
            "link_bits": miss.link_bits[:, link_index],
            "link_rate": miss.link_rate[:, link_index],
            "server_tasks": miss.server_tasks,
        }
        for name, estimate in estimates.items()
        if estimate.miss_rate and (miss := estimate.typical_miss)
        for link_index, link in enumerate(scenario.link_names)
    ]
    return stack_blocks(blocks, ["type", "link", "time_s", "link_bits", "link_rate", "server_tasks"])
