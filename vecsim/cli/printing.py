"""Summaries on standard output, and progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from vecsim.results.description import NEGATIVE_VERDICTS, POSITIVE_VERDICTS, Table
from vecsim.results.formatters.dispatch import describe_result
from vecsim.results.output_directory import format_json

_SECONDS_BETWEEN_LINES = 5


def print_summary(summary: Mapping[str, Any], *, json: bool) -> None:
    """Print a finished summary of any kind: as JSON if `json`, and otherwise as tables and sentences."""
    if json:
        print(format_json(summary), end="")
        return
    description, console = describe_result(summary), Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
    console.print(description.title, style="bold")
    for table in description.tables:
        console.print(f"\n{table.title}")
        # A table wider than the terminal wraps, which is better than losing digits.
        Console(width=10_000).print(_build_rich_table(table))
    console.print()
    for lines, style in (description.notes, "dim"), (description.answer, "bold"), (description.warnings, "bold red"):
        for line in lines:
            console.print(line, style=style)


@contextmanager
def display_progress() -> Iterator[Callable[[float, str], None]]:
    """Yield a progress callback. It draws a bar on a terminal, and otherwise logs a line periodically."""
    if sys.stderr.isatty():
        columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task("starting", total=1)
            yield lambda completed_fraction, status: bar.update(task, completed=completed_fraction, description=status)
        return
    next_line_time, last_line = 0.0, ""

    def log_progress(completed_fraction: float, status: str) -> None:
        nonlocal next_line_time, last_line
        if time.monotonic() >= next_line_time and (line := f"{completed_fraction:4.0%} {status}") != last_line:
            next_line_time, last_line = time.monotonic() + _SECONDS_BETWEEN_LINES, line
            print(line, file=sys.stderr, flush=True)

    yield log_progress


def _build_rich_table(table: Table) -> RichTable:
    rich_table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, column in enumerate(table.columns):
        rich_table.add_column(Text(column), justify="left" if index < table.labels else "right")
    for row in table.rows:
        styles = [
            "green" if cell in POSITIVE_VERDICTS else "bold red" if cell in NEGATIVE_VERDICTS else "" for cell in row
        ]
        styles[: table.labels] = [""] * table.labels
        rich_table.add_row(*map(Text, row, styles, strict=False))
    return rich_table
