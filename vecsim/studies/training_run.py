"""Training one seed: evaluating each snapshot on held-out replications, and saving the best and the last."""

import json
import math
import sys
import time
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from vecsim.control import Setup
from vecsim.control.checkpoints import read_checkpoint, write_checkpoint
from vecsim.control.learning import Arrays, Snapshot, Training
from vecsim.core.errors import VecsimError
from vecsim.core.files import write_atomically
from vecsim.core.units import TIME
from vecsim.engine.measurements import Measurements
from vecsim.models import Capability
from vecsim.results.result_data import to_strict_json
from vecsim.results.summary import summarise_setup
from vecsim.results.summary_types import SampleSummary
from vecsim.results.verdicts import compute_penalised_delay, compute_rank_key, compute_worst_miss_ratio
from vecsim.studies.replicas import compile_kernels, merge_measurements, run_replicas

HELD_OUT_REPLICA = 2 * 10**6  # no environment has so many replicas
_EVALUATED_SLOTS, _SCREENING_REPLICAS, _CONFIRMING_REPLICAS = 10_000, 2, 6
_OFFLOADING_REPLICAS = 16
_ARRAY_GROUPS = ("weights", "state", "best")


class Evaluation(TypedDict):
    """A snapshot's result on held-out replications. `rank_key` orders snapshots, lowest first."""

    cost: float | None
    worst_miss_ratio: float | None
    score: float | None
    rank_key: list[float]


class CurvePoint(Evaluation):
    """One snapshot on the learning curve."""

    steps: int
    share_done: float
    seed: int
    snapshot: int
    seconds: float
    standing: NotRequired[list[float]]  # `rank_key` in the unfinished work of earlier versions


class TrainingRun(NamedTuple):
    best_weights: Arrays
    curve: list[CurvePoint]


def train_seed(setup: Setup, seed: int, work_directory: Path, device: str, budget_s: float) -> TrainingRun:
    """Train from one seed, or resume doing so.

    Args:
        setup: The scenario, with a controller that learns.
        seed: The seed of the training.
        work_directory: Where the state is saved after each snapshot, and read from to resume.
        device: The torch device.
        budget_s: The real seconds after which training stops, counting those before a resume.

    Raises:
        VecsimError: The controller yielded no snapshot, or a malformed one.
    """
    path = work_directory / f"seed-{seed}.safetensors"
    resumed, (best_weights, curve) = _read_progress(path) if path.exists() else (None, TrainingRun({}, []))
    compile_kernels(setup)
    start = time.monotonic() - (curve[-1]["seconds"] if curve else 0)
    if resumed and (resumed.share_done >= 1 or time.monotonic() - start >= budget_s):
        return TrainingRun(best_weights, curve)
    for yielded in setup.make_controller().train(Training(setup.scenario, seed, device, resumed, start + budget_s)):
        snapshot = yielded if isinstance(yielded, Snapshot) else Snapshot(yielded)
        best_key = min((point["rank_key"] for point in curve), default=[math.inf])
        _check_weights(snapshot)
        evaluation: Evaluation
        if not curve and time.monotonic() - start >= budget_s:  # the only snapshot needs no ranking
            evaluation = {
                "cost": None,
                "worst_miss_ratio": None,
                "score": snapshot.score,
                "rank_key": [sys.float_info.max],
            }
        else:
            evaluation = _evaluate_snapshot(setup, snapshot, best_key)
        point: CurvePoint = {
            "steps": snapshot.steps,
            "share_done": snapshot.share_done,
            **evaluation,
            "seed": seed,
            "snapshot": len(curve) + 1,
            "seconds": time.monotonic() - start,
        }
        curve.append(to_strict_json(point))
        if point["rank_key"] < best_key:
            best_weights = {name: array.copy() for name, array in snapshot.weights.items()}
        groups = zip(_ARRAY_GROUPS, (snapshot.weights, snapshot.state, best_weights), strict=True)
        arrays = {f"{prefix}/{name}": array for prefix, group in groups for name, array in group.items()}
        write_checkpoint(path, arrays, setup.scenario, curve=curve)
        write_atomically(path.with_suffix(".json"), json.dumps(curve[-1]).encode())
        if point["seconds"] >= budget_s:
            break
    if not curve:
        raise VecsimError(f"{setup.scenario.controller.name}.train yielded nothing. Yield the weights periodically.")
    return TrainingRun(best_weights, curve)


def create_evaluation_setup(setup: Setup, weights: Arrays, slot_count: int) -> Setup:
    """Return `setup` with `weights`, measuring `slot_count` slots. Tracked vehicles keep the scenario's duration."""
    scenario = setup.scenario
    if not scenario.find_keys(Capability.NEEDS_VEHICLE_STATE):
        scenario = scenario.replace({"duration": TIME.write(scenario.warmup + slot_count * scenario.slot)})
    return setup.with_weights(weights, scenario)


def describe_evaluation(summary: SampleSummary, score: float | None) -> Evaluation:
    """Return the evaluation in `summary`. With per-task decisions, the default `score` is minus the mean delay."""
    if score is None and "targets" in summary:
        score = -compute_penalised_delay(summary)
    rank_key = compute_rank_key(summary) if score is None else (0, -score)
    evaluation: Evaluation = {
        "cost": summary["cost"]["total"],
        "worst_miss_ratio": compute_worst_miss_ratio(summary),
        "score": score,
        "rank_key": np.minimum(rank_key, sys.float_info.max).tolist(),
    }
    return to_strict_json(evaluation)


def _read_progress(path: Path) -> tuple[Snapshot, TrainingRun]:
    """The last snapshot, and the run up to it."""
    arrays, metadata = read_checkpoint(path)
    weights, state, best_weights = (
        {key.partition("/")[2]: array for key, array in arrays.items() if key.startswith(f"{prefix}/")}
        for prefix in _ARRAY_GROUPS
    )
    curve: list[CurvePoint] = metadata["curve"]
    for point in curve:
        if "standing" in point:
            point["rank_key"] = point.pop("standing")
    return Snapshot(weights, state, curve[-1]["steps"], curve[-1]["share_done"]), TrainingRun(best_weights, curve)


def _check_weights(snapshot: Snapshot) -> None:
    if not isinstance(snapshot.weights, dict) or not all(
        hasattr(array, "dtype") and hasattr(array, "copy") for array in snapshot.weights.values()
    ):
        raise VecsimError("a learner must yield its weights as a dict of NumPy arrays, or as a Snapshot of them.")


def _evaluate_snapshot(setup: Setup, snapshot: Snapshot, best_key: list[float]) -> Evaluation:
    """A snapshot that might rank before `best_key` is measured on further replications."""
    evaluation_setup = create_evaluation_setup(setup, snapshot.weights, _EVALUATED_SLOTS)
    replicas: list[Measurements] = []
    for count in [_OFFLOADING_REPLICAS] if setup.decides_per_task else [_SCREENING_REPLICAS, _CONFIRMING_REPLICAS]:
        first_index = HELD_OUT_REPLICA + len(replicas)
        replicas += run_replicas(evaluation_setup, range(first_index, first_index + count), 1)
        summary = summarise_setup(evaluation_setup, merge_measurements(replicas))
        evaluation = describe_evaluation(summary, snapshot.score)
        is_contender = compute_worst_miss_ratio(summary) <= 1.2 and [0, summary["cost"]["total"]] < best_key
        if evaluation["score"] is not None or not is_contender:
            break
    return evaluation
