"""Output directories. One is finished exactly when it holds summary.json, and none is ever overwritten."""

import csv
import functools
import itertools
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

lazy import pandas as pd

from vecsim.core.errors import InputError
from vecsim.results.parquet import read_table, write_table
from vecsim.results.result_data import FORMAT, ResultData, TableFactories
from vecsim.scenario.files import load_saved_scenario, save_scenario

SUMMARY, UNFINISHED = "summary.json", "summary.json.unfinished"
REPORT = "report.html"
_STAGING = ".staging"
_ALSO_AS_CSV = ("types", "flows", "sites", "results", "points", "differences")
_DEFAULT_PARENT = Path("runs")

PathLike = str | os.PathLike[str]


@contextmanager
def reserve_output_directory(out: PathLike | None, label: str) -> Iterator[Path]:
    """Reserve the empty directory `out`, by default a new one under runs/ that is named after `label`.

    If the block fails, the reservation is released. Files that anything else put there are never deleted.
    """
    directory, is_new = (
        (_create_numbered_directory(label), True) if out is None else _prepare_empty_directory(Path(out))
    )
    try:
        (directory / UNFINISHED).touch(exist_ok=False)
    except FileExistsError:
        raise InputError(f"{directory} is in use by another run. Give another `--out`.") from None
    try:
        yield directory
    except BaseException:
        release_directory(directory, remove_if_empty=is_new)
        raise


def release_directory(directory: Path, *, remove_if_empty: bool) -> None:
    """Remove the marker that reserves `directory`."""
    (directory / UNFINISHED).unlink(missing_ok=True)
    if remove_if_empty:
        with suppress(OSError):
            directory.rmdir()


def write_output_directory(directory: Path, result: ResultData, report: str | None) -> None:
    """Write `result`, and the HTML `report` if there is one, into a reserved directory: all files, or none."""
    with _stage_files(directory) as staging:
        save_scenario(result.scenario, staging)
        for name in result.table_names:
            write_table(result.read_batches(name), staging / f"{name}.parquet")
            if name in _ALSO_AS_CSV:
                write_csv(getattr(result, name), staging / f"{name}.csv")
        if report is not None:
            (staging / REPORT).write_text(report, encoding="utf-8")
        (directory / UNFINISHED).write_text(format_json(result.summary), encoding="utf-8")


@contextmanager
def _stage_files(directory: Path) -> Iterator[Path]:
    """Yield a subdirectory to write into. Afterwards, move its files up and mark `directory` as finished."""
    staging = directory / _STAGING
    shutil.rmtree(staging, ignore_errors=True)  # a resumed job may have been killed while it wrote
    created: list[Path] = []
    try:
        staging.mkdir()
        yield staging
        for source in list(staging.iterdir()):
            if not (destination := directory / source.name).exists():
                created.append(destination)
            source.replace(destination)
        (directory / UNFINISHED).replace(directory / SUMMARY)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        if not (directory / SUMMARY).exists():
            for path in created:
                path.unlink(missing_ok=True)


def read_output_directory(path: PathLike) -> ResultData:
    """Read the summary and the scenario in the directory `path`. Each table is read on first use.

    Raises:
        InputError: The directory is unfinished, damaged, or of a newer format.
    """
    directory = Path(path)
    if not (directory / SUMMARY).is_file():
        problem = (
            "never finished"
            if (directory / UNFINISHED).exists()
            else f"is not an output directory: it has no {SUMMARY}"
        )
        raise InputError(f"{directory} {problem}.")
    summary = _read_file(directory / SUMMARY, lambda file: json.loads(file.read_bytes()))
    if not isinstance(summary, dict) or not isinstance(summary.get("format"), int) or "tables" not in summary:
        raise InputError(f"{directory / SUMMARY} was not written by vecsim.")
    if summary["format"] > FORMAT:
        raise InputError(
            f"{directory} has format {summary['format']}, and this vecsim reads up to {FORMAT}. Upgrade it."
        )
    files = {name: directory / f"{Path(name).name}.parquet" for name in summary["tables"]}
    tables: TableFactories = {name: functools.partial(_read_file, file, read_table) for name, file in files.items()}
    return ResultData(summary, load_saved_scenario(directory / "scenario.yaml"), tables, directory)


def format_json(summary: Mapping[str, object]) -> str:
    """Return `summary` as strict JSON. Raises ValueError if a number is not finite."""
    return json.dumps(summary, indent=2, allow_nan=False) + "\n"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` with quoted text. Text that a spreadsheet would read as a formula gains a leading apostrophe."""

    def escape_formula(value: object) -> object:
        return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@")) else value

    text_columns = {
        column: table[column].map(escape_formula) for column in table.select_dtypes(exclude=["number", "bool"])
    }
    table.assign(**text_columns).rename(columns=escape_formula).to_csv(path, index=False, quoting=csv.QUOTE_NONNUMERIC)


def _read_file[Content](file: Path, read: Callable[[Path], Content]) -> Content:
    try:
        return read(file)
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"{file} is missing or damaged: {error}") from None


def _create_numbered_directory(label: str) -> Path:
    _DEFAULT_PARENT.mkdir(exist_ok=True)
    stem = re.sub(r"\W+", "-", label).strip("-")[:60]
    for number in itertools.count(1):
        try:
            (directory := _DEFAULT_PARENT / f"{stem}-{number}").mkdir()
            break
        except FileExistsError:
            continue
    return directory


def _prepare_empty_directory(directory: Path) -> tuple[Path, bool]:
    try:
        directory.mkdir(parents=True)
    except FileExistsError:
        if not directory.is_dir() or any(directory.iterdir()):
            problem = "holds an unfinished result" if (directory / UNFINISHED).exists() else "already exists"
            raise InputError(f"{directory} {problem}, and is never overwritten. Give another `--out`.") from None
        return directory, False
    except (NotADirectoryError, PermissionError) as error:
        raise InputError(f"cannot create the directory {directory}: {error.strerror}. Give another `--out`.") from None
    return directory, True
