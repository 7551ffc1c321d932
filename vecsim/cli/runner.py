"""Running a study: its progress, its output directory, its summary and the exit status."""

import sys
from collections.abc import Callable
from pathlib import Path

from typer import Exit

from vecsim.cli.options import redirect_user_output
lazy from vecsim.cli.printing import display_progress, print_summary
lazy from vecsim.results.output_directory import REPORT, reserve_output_directory
lazy from vecsim.studies.result import Result
lazy from vecsim.studies.workers import use_scheduler

type Study = Callable[..., Result]


def run_study(study: Study, label: str, out: Path | None, json: bool, scheduler: str | None = None) -> None:
    """Run a study, save it, and print its summary. Raises Exit with status 1 if the result counts as failed.

    Args:
        study: Called with the keyword `progress`.
        label: The stem of the default output directory's name.
        out: The output directory, or None for the default.
        json: Whether to print the summary as JSON.
        scheduler: The address of a Dask scheduler, or None for local workers.
    """
    with use_scheduler(scheduler), reserve_output_directory(out, label) as directory:
        result = _run_with_progress(study)
        try:
            result.write_into(directory)
        finally:  # the numbers are shown even if the disk is full
            print_summary(result.summary, json=json)
    _report_outcome(result)


def run_resumable_study(study: Study, json: bool) -> None:
    """Run a study that writes its own output directory, and print its summary, as JSON if `json`."""
    try:
        result = _run_with_progress(study)
    except KeyboardInterrupt as interrupt:
        print("Stopped.", *getattr(interrupt, "__notes__", ()), file=sys.stderr)
        raise
    print_summary(result.summary, json=json)
    _report_outcome(result)


def _run_with_progress(study: Study) -> Result:
    with display_progress() as progress, redirect_user_output():
        return study(progress=progress)


def _report_outcome(result: Result) -> None:
    report = Path(result.output_directory or "") / REPORT
    print(
        f"Report: {report}" if report.exists() else f"Saved without a report: {result.output_directory}",
        file=sys.stderr,
    )
    if result.failed or not report.exists():
        raise Exit(1)
