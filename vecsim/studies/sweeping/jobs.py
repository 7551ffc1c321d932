"""The jobs of a sweep. Their results are small, so that they are quick to send and to save."""

import functools
import math
import tempfile
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from vecsim.control import Setup
from vecsim.control.learning import Arrays
from vecsim.engine.measurements import Measurements
from vecsim.engine.metrics.sample import MetricSample
from vecsim.engine.miss_sample import MissSample
from vecsim.results.delays import Delays
from vecsim.results.intervals import SignificanceLevels
from vecsim.results.metrics import format_metric_cells
from vecsim.results.result_data import Row, list_method_cells, to_strict_json
from vecsim.results.summary import compute_measured_cost, compute_overall_means, count_tasks, summarise_sample
from vecsim.results.summary_types import SiteVerdict, TargetAssessment
from vecsim.scenario import Scenario
from vecsim.studies.experiment import Experiment
from vecsim.studies.replicas import run_group, split_into_groups
from vecsim.studies.setup_bounds import compute_setup_bounds
from vecsim.studies.tail_sampling import PLAIN_LEVEL_FRACTION, refine_summary
from vecsim.studies.training_run import train_seed


class RareEventVerdicts(TypedDict):
    """What rare-event estimation changes in the tables of one point."""

    targets: dict[str, TargetAssessment]  # by type
    cells: dict[str, Row]  # further cells of each type's row: the method, and the quantile if it is estimated
    sites: list[SiteVerdict]


class JobResult(TypedDict):
    """The result of some replications of one point, in JSON's types."""

    runs: list[Row]  # for each replication: its row of the table `results`, and under `types` a row for each type
    sample: Any  # their merged MissSample
    metrics: Any  # their merged MetricSample
    bounds: NotRequired[dict[str, dict[str, float | None]]]  # seconds, by type and bound
    rare_events: NotRequired[RareEventVerdicts]


def train_point(setup: Setup) -> Arrays:
    """Train the controller of `setup` from the scenario's seed, and return its best weights."""
    with tempfile.TemporaryDirectory() as directory:
        return train_seed(setup, setup.scenario.seed, Path(directory), "cpu", math.inf).best_weights


def simulate_point(
    setup: Setup, replicas: range, with_bounds: bool, rare_event_budget: float | None = None
) -> JobResult:
    """Simulate `replicas` of `setup`. If `with_bounds`, the job of replica 0 also computes the bounds.

    With a `rare_event_budget` in seconds, `replicas` are all of the point's, and their rare-event estimation follows.
    """
    scenario, merged = setup.scenario, None
    runs, samples, metrics = [], [], []
    for group in split_into_groups(setup, replicas):
        for replica_index, measured in zip(group, run_group(setup, group, quiet=True), strict=True):
            runs.append(_make_run_row(scenario, replica_index, measured))
            samples.append(measured.misses)
            metrics.append(measured.metrics)
            if rare_event_budget:
                merged = merged + measured if merged else measured
    result: JobResult = {
        "runs": runs,
        "sample": functools.reduce(MissSample.merge, samples),
        "metrics": functools.reduce(MetricSample.merge, metrics),
    }
    if replicas[0] == 0 and with_bounds and (bounds := compute_setup_bounds(setup)[0]):
        result["bounds"] = {
            type_name: {name: bound.delay_s for name, bound in by_name.items()}
            for type_name, by_name in bounds.types.items()
        }
    if rare_event_budget and merged:
        result["rare_events"] = _estimate_rare_events(setup, merged, rare_event_budget)
    return to_strict_json(result)


def _estimate_rare_events(setup: Setup, measured: Measurements, budget: float) -> RareEventVerdicts:
    experiment = Experiment(setup, with_bounds=False, logs_overloads=False)
    estimator = experiment.make_estimator(measured, SignificanceLevels().scale(PLAIN_LEVEL_FRACTION))
    summary = summarise_sample(measured, estimator)
    refine_summary(summary, experiment.setup, measured, estimator, budget, jobs=1)
    verdicts: RareEventVerdicts = {
        "targets": {},
        "cells": {},
        "sites": [{"site": site["site"], "meets_targets": site["meets_targets"]} for site in summary.get("sites", ())],
    }
    for name, entry in summary["types"].items():
        target = {key: value for key, value in entry.items() if key in TargetAssessment.__required_keys__}
        cells: dict[str, Any] = list_method_cells(entry)
        if entry["method"]["quantile_method"] == "rare events" and (details := entry["method"]["rare_events"]):
            cells |= {"quantile_s": details["quantile_s"], "quantile_s_ci": details["quantile_s_ci"]}
        verdicts["targets"][name], verdicts["cells"][name] = cast(TargetAssessment, target), cells
    return verdicts


def _make_run_row(scenario: Scenario, replica_index: int, measured: Measurements) -> Row:
    cost = compute_measured_cost(scenario, measured)
    return {
        "replication": replica_index,
        "seed": scenario.seed,
        **compute_overall_means(scenario, measured),
        "cost_energy": cost["energy"],
        "cost_data": cost["data"],
        **count_tasks(measured),
        **format_metric_cells(scenario, measured.metrics.totals[..., -1]),
        "types": {name: _make_type_row(Delays(scenario, measured, index)) for index, name in enumerate(scenario.tasks)},
    }


def _make_type_row(delays: Delays) -> Row:
    return {
        "tasks": delays.count + delays.dropped,
        "dropped": delays.dropped,
        "mean_s": delays.mean,
        "p99_s": delays.quantile(0.01),
        "quantile_s": delays.at_epsilon,
    }
