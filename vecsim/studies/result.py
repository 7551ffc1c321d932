"""A result that can display and save itself."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from vecsim.core.errors import InputError
from vecsim.core.files import write_atomically
from vecsim.results.formatters.dispatch import describe_result
from vecsim.results.output_directory import (
    REPORT,
    PathLike,
    read_output_directory,
    reserve_output_directory,
    write_output_directory,
)
from vecsim.results.result_data import ResultData
lazy from vecsim.plots.report import render_description, render_report


class Result[SummaryType: Mapping[str, Any] = Any](ResultData[SummaryType]):
    """`summary` is the content of summary.json. Each name in `table_names` is an attribute that holds a DataFrame."""

    @property
    def failed(self) -> bool:
        """Whether a rigorous bound was violated, a plan was not found, or a point of a sweep failed."""
        is_violated = any(flow.get("verdict") == "violated" for flow in self.summary.get("flows", ()))
        is_violated |= any(entry.get("bound_verdict") == "violated" for entry in self.summary.get("types", {}).values())
        return is_violated or bool(self.summary.get("failures")) or not self.summary.get("feasible", True)

    def save(self, out: PathLike | None = None) -> Path:
        """Write an output directory, by default a new one under runs/. Raises InputError if `out` holds anything."""
        with reserve_output_directory(out, f"{self.scenario.name}-{self.summary['kind']}") as directory:
            self.write_into(directory)
        return directory

    def write_into(self, directory: Path) -> None:
        """Write the result into a reserved directory. An error in rendering the report loses only the report."""
        try:
            report = self.report_html()
        except Exception as error:
            report = None
            message = "Warning: rendering the report raised %s: %s. `vecsim report %s` tries again."
            logging.getLogger("vecsim").warning(message, type(error).__name__, error, directory)
        write_output_directory(directory, self, report)
        self.output_directory = directory

    def report_html(self) -> str:
        """Return the report as one HTML document."""
        return render_report(self)

    def __repr__(self) -> str:
        description = describe_result(self.summary)
        return f"<Result of {description.title}. {description.answer[0]} Tables: {', '.join(self.table_names)}>"

    def _repr_html_(self) -> str:
        return render_description(describe_result(self.summary))


def open_run(folder: PathLike) -> Result:
    """Open an output directory of any kind. Raises InputError if it is unfinished, damaged or of a newer format."""
    data = read_output_directory(folder)
    result = Result(data.summary, data.scenario, data.table_factories, data.output_directory)
    try:
        describe_result(result.summary)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise InputError(f"{folder}: summary.json is damaged ({type(error).__name__}: {error}).") from None
    return result


def run_and_save[StudyResult: Result](out: PathLike | None, study: Callable[[], StudyResult]) -> StudyResult:
    """Call `study`, and save its result in `out` if given. That is reserved first, so that a conflict loses no work."""
    if out is None:
        return study()
    with reserve_output_directory(out, "") as directory:
        (result := study()).write_into(directory)
    return result


def rebuild_report(directory: PathLike) -> Path:
    """Render the report of an output directory again, and return its path. Raises the errors of `open_run`."""
    write_atomically(report := Path(directory) / REPORT, open_run(directory).report_html().encode())
    return report
