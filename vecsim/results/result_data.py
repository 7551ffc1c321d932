"""The data of a result: a summary, and lazily built tables."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from vecsim.results.summary_types import AllocationEntry, LoadReport, PluginEntry, SummaryHeader
from vecsim.scenario import Allocation, Scenario
from vecsim.scenario.loads import Load, describe_loads
from vecsim.version import __version__

FORMAT = 1
ALL_LINKS = "all"  # in the link column of a row that covers a whole type

type Row = Mapping[str, Any]  # by column name
type TableFactory = Callable[[], pd.DataFrame | BatchedTable]
type TableFactories = dict[str, TableFactory]


class BatchedTable:
    """A table that can be saved without holding all its rows in memory. `read_batches` yields at least one batch."""

    def __init__(self, read_batches: Callable[[], Iterator[pd.DataFrame]]) -> None:
        self.read_batches = read_batches


class ResultData[SummaryType: Mapping[str, Any] = Any]:
    """`summary` is the content of summary.json. Each name in `table_names` is an attribute that holds a DataFrame."""

    def __init__(
        self,
        summary: SummaryType,
        scenario: Scenario,
        tables: Mapping[str, TableFactory],
        output_directory: Path | None = None,
    ) -> None:
        self.summary: SummaryType = to_strict_json({**summary, "tables": list(tables)})
        self.scenario = scenario
        self.output_directory = output_directory
        self.table_factories = tables

    @property
    def table_names(self) -> list[str]:
        """The names of the tables, in the order in which they are saved."""
        return list(self.table_factories)

    def __getattr__(self, name: str) -> pd.DataFrame:
        factories = vars(self).get("table_factories", {})
        if name not in factories:
            raise AttributeError(f"this result has no table {name!r}. It has: {', '.join(factories)}.")
        table = factories[name]()
        if isinstance(table, BatchedTable):
            table = pd.concat(table.read_batches(), ignore_index=True)
        return vars(self).setdefault(name, table)

    def read_batches(self, name: str) -> Iterator[pd.DataFrame]:
        """Yield the rows of the table `name` in one or more batches."""
        table = vars(self)[name] if name in vars(self) else self.table_factories[name]()
        if isinstance(table, BatchedTable):
            yield from table.read_batches()
        else:
            yield vars(self).setdefault(name, table)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.table_factories]


def make_summary_header(
    kind: str, scenario: Scenario, engine: str | None = None, *, has_one_controller: bool = True
) -> SummaryHeader:
    """Return the keys that every summary starts with.

    Args:
        kind: The command that made the result.
        scenario: The scenario, with its plug-ins.
        engine: The name of the engine, if the command simulates.
        has_one_controller: False if the result covers several controllers, and so names none here.
    """
    header: SummaryHeader = {
        "format": FORMAT,
        "version": __version__,
        "kind": kind,
        "scenario": scenario.name,
        "controller": scenario.controller.name if has_one_controller else None,
        "seed": scenario.seed,
    }
    if scenario.offloading and has_one_controller:
        header["offloading"] = scenario.offloading.name
    if scenario.radio_controller and has_one_controller:
        header["radio_controller"] = scenario.radio_controller.name
    if engine:
        header["engine"] = engine
    if plugins := _list_plugin_entries(scenario):
        header["plugins"] = plugins
    return header


def list_plugin_checksums(*scenarios: Scenario) -> dict[str, str | None]:
    """Return the checksum of each plug-in of `scenarios`, under keys that name it, for the description of a job."""
    plugins = (plugin for scenario in scenarios for plugin in _list_plugin_entries(scenario))
    return {f"plug-in {plugin['file']} ({', '.join(plugin['models'])})": plugin["sha256"] for plugin in plugins}


def summarise_allocation(scenario: Scenario, allocation: Allocation, *, is_fixed: bool) -> AllocationEntry:
    """Return `allocation` by type and link name. It is the time average unless it `is_fixed`."""
    section = allocation.written(scenario.type_names, scenario.link_names)
    cpu_shares = None if scenario.server.execution == "reserved" else section["cpu"]
    entry: AllocationEntry = {
        "basis": "fixed" if is_fixed else "time average",
        "cpu": cpu_shares,
        "split": section["split"],
    }
    if "duplication" in section:
        entry["duplication"] = section["duplication"]
    return entry


def summarise_loads(loads: list[Load], extra_warnings: Sequence[str] = ()) -> LoadReport:
    """Return an entry for each of `loads`, and a warning for each overload followed by `extra_warnings`."""
    entries = describe_loads(loads)
    report: LoadReport = {"loads": entries["loads"], "warnings": [*entries["warnings"], *extra_warnings]}
    if notes := entries.get("notes"):
        report["notes"] = notes
    return report


def to_strict_json(value: Any) -> Any:
    """Return a copy of `value` in JSON's types. A number that is not finite becomes None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: to_strict_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_strict_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def make_table_factory(rows: Sequence[Row]) -> Callable[[], pd.DataFrame]:
    """Return a function that tabulates `rows`. `a: {b: 1}` becomes the column `a_b`, and an interval two columns."""
    return functools.partial(_tabulate_rows, rows)


def list_type_rows(types: Mapping[str, Row]) -> list[Row]:
    """Return the entries of `types` as rows, each with its name in the column `type`. See `list_method_cells`."""
    return [{"type": name, **entry, **list_method_cells(entry)} for name, entry in types.items()]


def list_method_cells(entry: Row) -> dict[str, str | None]:
    """Return the cells that stand for the `method` of a type's `entry` in a table: its name and its reason."""
    return {"method": method["name"], "method_reason": method["reason"]} if (method := entry.get("method")) else {}


def stack_blocks(blocks: Sequence[Row], columns: list[str]) -> pd.DataFrame:
    """Concatenate `blocks` into one table. Each block's last column is an array, to which its scalars are broadcast."""
    lengths = [len(block[columns[-1]]) for block in blocks]
    arrays = {
        column: [np.broadcast_to(block[column], length) for block, length in zip(blocks, lengths, strict=True)]
        for column in columns
    }
    return pd.DataFrame({column: np.concatenate(arrays[column]) if blocks else [] for column in columns})


def _list_plugin_entries(scenario: Scenario) -> list[PluginEntry]:
    return [
        {"file": plugin.name, "models": list(plugin.models), "sha256": plugin.checksum} for plugin in scenario.plugins
    ]


def _tabulate_rows(rows: Sequence[Row]) -> pd.DataFrame:
    table = pd.DataFrame([_flatten_entry(row, "") for row in to_strict_json(rows)])
    empty_columns = [column for column in table if table[column].isna().all()]
    return table.astype(dict.fromkeys(empty_columns, float))


def _flatten_entry(entry: Row, prefix: str) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, value in entry.items():
        if key == "metrics":
            for label, estimate in value.items():
                cells[f"metrics_{label}"] = estimate["value"]
                if "ci" in estimate:
                    cells[f"metrics_{label}_low"], cells[f"metrics_{label}_high"] = estimate["ci"]
        elif isinstance(value, dict):
            cells |= _flatten_entry(value, f"{prefix}{key}_")
        elif key.endswith("_ci") and isinstance(value, list):
            column = prefix + key.removesuffix("_ci")
            cells[f"{column}_low"], cells[f"{column}_high"] = value
        else:
            cells[prefix + key] = value
    return cells
