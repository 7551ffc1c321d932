"""Running a sweep, and saving the result of each job as it completes."""

import json
import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from vecsim.control import Setup
from vecsim.control.checkpoints import read_checkpoint, write_checkpoint
from vecsim.core.errors import VecsimError
from vecsim.models.registry import Plugins
from vecsim.results.output_directory import PathLike
from vecsim.results.result_data import Row, make_summary_header, make_table_factory
from vecsim.results.resumable_directory import WORK_DIRECTORY, reserve_resumable_directory
from vecsim.results.summary_types import FailureEntry, PointEntry, SweepSummary
from vecsim.scenario import ScenarioLike
from vecsim.studies.controller_specs import ControllerSpecs
from vecsim.studies.options import Changes, Progress, ignore_progress, merge_options
from vecsim.studies.result import Result
from vecsim.studies.sample_size import with_default_replications
from vecsim.studies.sweeping.jobs import JobResult, simulate_point, train_point
from vecsim.studies.sweeping.study import Point, Study
from vecsim.studies.sweeping.tables import list_run_rows, summarise_point
from vecsim.studies.workers import resolve_worker_count, run_unordered, use_scheduler, wrap_error

_MAXIMUM_WARNINGS = 3
_MAXIMUM_JOBS_PER_POINT = 64


def sweep(
    scenario: ScenarioLike,
    vary: Mapping[str, Sequence[Any]] | None = None,
    controllers: ControllerSpecs | None = None,
    *,
    train: bool = False,
    bounds: bool = False,
    rare_events: bool = False,
    budget: float | str | None = None,
    duration: float | str | None = None,
    seed: int | None = None,
    replications: int | None = None,
    changes: Changes | None = None,
    plugins: Plugins = (),
    engine: str = "compiled",
    jobs: int | None = None,
    scheduler: str | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    progress: Progress = ignore_progress,
) -> Result[SweepSummary]:
    """Run the Cartesian product of the values in `vary` and the controllers, and write an output directory.

    A point that fails is listed in `summary["failures"]`, and the others continue. The other parameters are those of
    `run` and `compare`.

    Args:
        scenario: A scenario, or a study file.
        vary: The values of each varied scenario key, by dotted key.
        train: Whether to train each controller that learns, at each point.
        bounds: Whether to add each type's bounds, where the allocation is fixed.
        rare_events: Whether miss rates and verdicts use rare-event estimates. Each point is then one job.
        budget: With `rare_events`, the limit on each point's estimation: by default 60 s of one core.
        out: The output directory. By default, a new one under runs/.
        resume: Whether to continue the unfinished work in `out`.
        progress: Called with the completed fraction and a status message.

    Raises:
        InputError: A value is invalid at every point that has it, or the work in `out` is that of a different sweep.
    """
    resolve_worker_count(jobs)
    changes = merge_options(changes, duration, seed, replications)
    study = Study.from_arguments(
        scenario, vary, controllers, changes, train, bounds, plugins, engine, rare_events, budget
    )
    with _limit_warnings():
        points = study.create_points()
    runner = _SweepRunner(study, points, jobs, progress)
    label, job = f"{runner.first_scenario.name}-sweep", study.describe_job(points)
    with use_scheduler(scheduler), reserve_resumable_directory(out, label, job, resume=resume) as directory:
        if study.train:
            runner.train_points(directory)
        runner.choose_replications()
        result = runner.build_result(runner.simulate_points(directory / WORK_DIRECTORY / "runs.jsonl"))
        result.write_into(directory)
    return result


class _SweepRunner:
    """The stages of a sweep. Each point is in `_setups` until it fails, and then in `_errors`; both are by index."""

    def __init__(self, study: Study, points: list[Point], jobs: int | None, progress: Progress) -> None:
        self._study, self._points, self._worker_count, self._progress = study, points, jobs, progress
        self._setups = {index: point.setup for index, point in enumerate(points) if isinstance(point.setup, Setup)}
        self._errors = {index: str(point.setup) for index, point in enumerate(points) if index not in self._setups}
        self.first_scenario = next(iter(self._setups.values())).scenario

    def train_points(self, directory: Path) -> None:
        """Give each controller that learns its weights, and save them in the output `directory`."""
        paths = {
            index: directory / WORK_DIRECTORY / f"weights-{index + 1}.safetensors"
            for index, setup in self._setups.items()
            if hasattr(setup.kind, "train")
        }
        pending = [index for index, path in paths.items() if not path.exists()]
        outcomes = run_unordered(train_point, [(self._setups[index],) for index in pending], self._worker_count)
        for completed_count, (call_index, outcome) in enumerate(outcomes, 1):
            self._progress(completed_count / len(pending), f"trained {completed_count} of {len(pending)}")
            index = pending[call_index]
            if isinstance(outcome, VecsimError):
                self._record_failure(index, outcome)
            else:
                write_checkpoint(paths[index], outcome, self._setups[index].scenario)
        for index, path in paths.items():
            if setup := self._setups.get(index):
                self._setups[index] = setup.with_weights(read_checkpoint(path).arrays, setup.scenario)
                (directory / path.name).write_bytes(path.read_bytes())

    def choose_replications(self) -> None:
        """Give each point its loads and its number of replications. One whose controller raises has failed."""
        for index, setup in list(self._setups.items()):
            try:
                _ = setup.loads
            except Exception as error:
                self._record_failure(index, wrap_error(error))
            else:
                self._setups[index] = with_default_replications(setup)

    def simulate_points(self, log_path: Path) -> dict[int, list[JobResult]]:
        """Run the jobs that are not yet in the log at `log_path`. Return each point's results, in order."""
        results = _read_job_log(log_path)
        budget = self._study.rare_event_budget
        jobs = [
            (index, replicas)
            for index, setup in self._setups.items()
            for replicas in ([range(setup.scenario.replications)] if budget else _split_replications(setup))
        ]
        pending = [(index, replicas) for index, replicas in jobs if (index, replicas[0]) not in results]
        calls = [(self._setups[index], replicas, self._study.bounds, budget) for index, replicas in pending]
        errors: dict[tuple[int, int], VecsimError] = {}
        for call_index, outcome in run_unordered(simulate_point, calls, self._worker_count):
            index, replicas = pending[call_index]
            if isinstance(outcome, VecsimError):
                errors[index, replicas[0]] = outcome
            else:
                results[index, replicas[0]] = outcome
                with log_path.open("a", encoding="utf-8") as file:
                    file.write("\n" + json.dumps([index, replicas[0], outcome]))
            status = f"{len(results):,} of {len(jobs):,} done, {len(errors):,} failed"
            self._progress((len(results) + len(errors)) / len(jobs), status)
        for key in sorted(errors):
            self._record_failure(key[0], errors[key])
        results_by_point: dict[int, list[JobResult]] = {}
        for key in sorted(results):
            results_by_point.setdefault(key[0], []).append(results[key])
        return results_by_point

    def build_result(self, results_by_point: dict[int, list[JobResult]]) -> Result[SweepSummary]:
        """Return the sweep's result, from that of `simulate_points`."""
        tables: dict[str, list[Row]] = {"results": [], "points": [], "types": []}
        for index, jobs in results_by_point.items():
            labels = self._points[index].labels
            tables["results"] += list_run_rows(labels, jobs)
            if setup := self._setups.get(index):
                statistics, type_rows = summarise_point(setup.scenario, setup.loads, jobs)
                tables["points"].append({"point": index + 1, **labels, **statistics})
                tables["types"] += [{**labels, **row} for row in type_rows]
        tables["failures"] = [
            {"point": index + 1, **self._points[index].labels, "error": error}
            for index, error in sorted(self._errors.items())
        ]
        summary: SweepSummary = {
            **make_summary_header("sweep", self.first_scenario, self._study.engine, has_one_controller=False),
            "varied": list(self._study.vary),
            "runs": len(tables["results"]),
            "points": cast(list[PointEntry], tables["points"]),
            "failures": cast(list[FailureEntry], tables["failures"]),
            "warnings": [
                f"At point {index + 1}, {warning}"
                for index, point in enumerate(self._points)
                if isinstance(point.setup, Setup)
                for warning in point.setup.warnings
            ],
        }
        if self._study.rare_event_budget:
            summary["rare_events"] = True
        text_keys = [
            key
            for key, values in self._study.vary.items()
            if any(isinstance(value, str | dict | list | bool | None) for value in values)
        ]
        factories = {
            name: make_table_factory([{**row, **{key: str(row[key]) for key in text_keys}} for row in rows])
            for name, rows in tables.items()
        }
        return Result(summary, self.first_scenario, factories)

    def _record_failure(self, index: int, error: VecsimError) -> None:
        self._errors.setdefault(index, str(error))
        self._setups.pop(index, None)


def _split_replications(setup: Setup) -> list[range]:
    """The replications of one point as jobs. Many are bundled, as each job has a fixed cost."""
    replicas, group_size = range(setup.scenario.replications), setup.maximum_group_size
    job_size = group_size * math.ceil(len(replicas) / group_size / _MAXIMUM_JOBS_PER_POINT)
    return [replicas[start : start + job_size] for start in range(0, len(replicas), job_size)]


def _read_job_log(path: Path) -> dict[tuple[int, int], JobResult]:
    """By point index and first replica index."""
    results = {}
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with suppress(ValueError):  # a killed process may have truncated a line
            point_index, replica_index, result = json.loads(line)
            if "metrics" in result:  # otherwise it was saved before the built-in metrics, and runs again
                results[point_index, replica_index] = result
    return results


@contextmanager
def _limit_warnings() -> Iterator[None]:
    """Log only the first few distinct warnings, which each point would otherwise repeat."""
    messages: set[str] = set()

    def should_log(record: logging.LogRecord) -> bool:
        is_logged = len(messages) < _MAXIMUM_WARNINGS and record.getMessage() not in messages
        messages.add(record.getMessage())
        return is_logged

    (logger := logging.getLogger("vecsim")).addFilter(should_log)
    try:
        yield
    finally:
        logger.removeFilter(should_log)
