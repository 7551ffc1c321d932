"""Training a controller, from one seed or several."""

import json
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from vecsim.control import ControllerLike, Setup, create_setup
from vecsim.control.checkpoints import get_learned_settings, write_checkpoint
from vecsim.core.errors import InputError
from vecsim.models.registry import Plugins
from vecsim.results.output_directory import PathLike
from vecsim.results.result_data import list_plugin_checksums, list_type_rows, make_summary_header, make_table_factory
from vecsim.results.resumable_directory import WORK_DIRECTORY, reserve_resumable_directory
from vecsim.results.summary import summarise_setup
from vecsim.results.summary_types import SampleSummary, SeedEntry, TrainingSummary
from vecsim.results.verdicts import combine_targets, compute_rank_key, compute_worst_miss_ratio
from vecsim.scenario import ScenarioLike
from vecsim.scenario.schema import WEIGHTS_FILE
from vecsim.studies.options import Changes, Progress, ignore_progress, merge_options, parse_seconds
from vecsim.studies.replicas import merge_measurements, run_replicas
from vecsim.studies.result import Result
from vecsim.studies.sample_size import choose_replications
from vecsim.studies.training_run import (
    HELD_OUT_REPLICA,
    TrainingRun,
    create_evaluation_setup,
    describe_evaluation,
    train_seed,
)
from vecsim.studies.workers import run_in_parallel

_TESTED_SLOTS, _TEST_REPLICAS = 25_000, 8
_MAXIMUM_SEEDS = 1000


class _SeedTest(NamedTuple):
    rank_key: tuple[float, ...]
    summary: SampleSummary
    entry: SeedEntry


def train(
    scenario: ScenarioLike,
    controller: ControllerLike = None,
    *,
    train_seeds: int = 1,
    budget: float | str | None = None,
    device: str = "cpu",
    seed: int | None = None,
    changes: Changes | None = None,
    plugins: Plugins = (),
    jobs: int | None = None,
    out: PathLike | None = None,
    resume: bool = False,
    progress: Progress = ignore_progress,
) -> Result[TrainingSummary]:
    """Train a controller, and write an output directory that is a valid `controller`.

    Each seed's best snapshot is tested on further held-out replications, and the best of those becomes the
    directory's weights. The other parameters and the errors are those of `run`.

    Args:
        train_seeds: The number of seeds to train from, starting at the scenario's.
        budget: The limit on each seed's real time: seconds, or text with a unit.
        device: The torch device.
        out: The output directory. By default, a new one under runs/.
        resume: Whether to continue the unfinished work in `out`.
        progress: Called with the completed fraction and a status message.
    """
    setup = create_setup(scenario, controller, merge_options(changes, None, seed), trained=False, plugins=plugins)
    scenario, budget_s = setup.scenario, math.inf if budget is None else parse_seconds("budget", budget)
    if not (hasattr(setup.kind, "train") and hasattr(setup.kind, "load")):
        advice = "Name one that does, such as `--controller sac`, or give it the methods `train` and `load`"
        raise InputError(f"the controller {scenario.controller.name} does not learn. {advice}.")
    if not 1 <= train_seeds <= _MAXIMUM_SEEDS:
        raise InputError(f"--train-seeds is {train_seeds}. Use from 1 to {_MAXIMUM_SEEDS}.")
    seeds = list(range(scenario.seed, scenario.seed + train_seeds))
    job = {"command": "train", "seeds": seeds, **get_learned_settings(scenario), **list_plugin_checksums(scenario)}
    with reserve_resumable_directory(out, f"{scenario.name}-train", job, resume=resume) as directory:
        calls = [(setup, training_seed, directory / WORK_DIRECTORY, device, budget_s) for training_seed in seeds]
        with _poll_progress(directory / WORK_DIRECTORY, len(seeds), budget_s, progress):
            training_runs = list(run_in_parallel(train_seed, calls, jobs, compiled=False))
        result = _build_result(setup, training_runs, directory, jobs)
        result.write_into(directory)
    return result


def _build_result(
    setup: Setup, training_runs: list[TrainingRun], directory: Path, jobs: int | None
) -> Result[TrainingSummary]:
    scenario, tests = setup.scenario, []
    for training_run in training_runs:
        tests.append(test := _test_best_snapshot(setup, training_run, jobs))
        reproducible_curve = [
            {key: point.get(key) for key in ("steps", "cost", "worst_miss_ratio", "score")}
            for point in training_run.curve
        ]
        path = directory / f"weights-seed-{test.entry['seed']}.safetensors"
        write_checkpoint(path, training_run.best_weights, scenario, curve=reproducible_curve)
    best = min(tests, key=lambda test: test.rank_key)
    (directory / f"weights-seed-{best.entry['seed']}.safetensors").replace(directory / WEIGHTS_FILE)
    summary: TrainingSummary = {
        **make_summary_header("train", scenario),
        **best.summary,
        "best_seed": best.entry["seed"],
        "seeds": [test.entry for test in tests],
    }
    curve_rows = [
        {key: value for key, value in point.items() if key != "rank_key"}
        for run in training_runs
        for point in run.curve
    ]
    tables = {
        "types": make_table_factory(list_type_rows(summary["types"])),
        "seeds": make_table_factory(summary["seeds"]),
        "learning": make_table_factory(curve_rows),
    }
    return Result(summary, scenario.replace({"controller.weights": str((directory / WEIGHTS_FILE).absolute())}), tables)


def _test_best_snapshot(setup: Setup, training_run: TrainingRun, jobs: int | None) -> _SeedTest:
    point = min(training_run.curve, key=lambda point: point["rank_key"])
    test_setup, first_index = (
        create_evaluation_setup(setup, training_run.best_weights, _TESTED_SLOTS),
        2 * HELD_OUT_REPLICA,
    )
    replicas = range(first_index, first_index + max(_TEST_REPLICAS, choose_replications(test_setup)))
    summary = summarise_setup(test_setup, merge_measurements(run_replicas(test_setup, replicas, jobs)))
    if point["cost"] is None:  # the budget left only this snapshot, so the test is its only evaluation
        point.update({**describe_evaluation(summary, point["score"])})
    entry: SeedEntry = {
        "seed": point["seed"],
        "steps": point["steps"],
        "seconds": point["seconds"],
        "score": point["score"],
        "cost": summary["cost"]["total"],
        "worst_miss_ratio": compute_worst_miss_ratio(summary),
        "meets_targets": combine_targets(summary),
    }
    return _SeedTest(compute_rank_key(summary) if point["score"] is None else tuple(point["rank_key"]), summary, entry)


@contextmanager
def _poll_progress(work_directory: Path, seed_count: int, budget_s: float, progress: Progress) -> Iterator[None]:
    """Seeds may train in other processes, so their progress is read from their status files."""
    stop_event = threading.Event()

    def poll_status_files() -> None:
        while not stop_event.wait(1):
            if paths := sorted(work_directory.glob("seed-*.json"), key=lambda path: path.stat().st_mtime):
                points = [json.loads(path.read_bytes()) for path in paths]
                completed = sum(min(max(point["share_done"], point["seconds"] / budget_s), 1) for point in points)
                status = "seed {seed}: {steps:,} steps, cost {cost:.4g}, misses at {worst_miss_ratio:.2g} of the target"
                progress(
                    completed / seed_count, "testing" if points[-1]["cost"] is None else status.format(**points[-1])
                )

    (thread := threading.Thread(target=poll_status_files, daemon=True)).start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()
