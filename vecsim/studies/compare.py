"""A comparison of controllers, with common random numbers."""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from vecsim.control import Setup, create_setup
from vecsim.core.arrays import Floats
from vecsim.core.errors import InputError
from vecsim.engine.measurements import Measurements
from vecsim.engine.metrics.sample import MetricSample
from vecsim.models.registry import Plugins
from vecsim.results.estimation import Estimator
from vecsim.results.intervals import SignificanceLevels, compute_mean_interval
from vecsim.results.metric_differences import ReplicatedMetrics, subtract_metrics, subtract_samples
from vecsim.results.metrics import MetricEntries, estimate_metrics, format_metric_cells, summarise_metrics
from vecsim.results.output_directory import PathLike
from vecsim.results.ranking import COST, DELAY, RankingMetric, find_ranking_metric
from vecsim.results.result_data import Row, list_type_rows, make_summary_header, make_table_factory
from vecsim.results.summary import OverallMeans, compute_overall_means, summarise_sample
from vecsim.results.summary_types import (
    ComparisonSummary,
    ControllerEntry,
    DifferenceEntry,
    RankingRow,
    SampleSummary,
)
from vecsim.results.verdicts import combine_targets, compute_penalised_delay, compute_rank_key, compute_worst_miss_ratio
from vecsim.scenario import ScenarioLike
from vecsim.studies.controller_specs import ControllerSpecs, parse_controller_specs
from vecsim.studies.experiment import Experiment
from vecsim.studies.options import Changes, Progress, ignore_progress, merge_options
from vecsim.studies.replicas import merge_measurements, releases_gil, run_group, split_into_groups
from vecsim.studies.result import Result, run_and_save
from vecsim.studies.sample_size import choose_replications
from vecsim.studies.tail_sampling import (
    PLAIN_LEVEL_FRACTION,
    check_rare_event_support,
    parse_rare_event_budget,
    refine_summary,
)
from vecsim.studies.workers import run_in_parallel, use_scheduler

DEFAULT_REPLICATIONS = 10
_PLAIN_PROGRESS = 0.1  # the part of the progress bar that precedes rare-event estimation


class _Outcome(NamedTuple):
    """The results of one controller."""

    label: str
    setup: Setup
    summary: SampleSummary
    runs: list[OverallMeans]  # by replication
    metrics: MetricEntries
    replicated_metrics: ReplicatedMetrics


def compare(
    scenario: ScenarioLike,
    controllers: ControllerSpecs,
    *,
    rank_by: str | None = None,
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
) -> Result[ComparisonSummary]:
    """Run each controller on the same replications, by default at least 10, and rank them.

    The other parameters and the errors are those of `run`.

    Args:
        controllers: A list, whose text items may be written `label=name,option=value`; or a mapping from labels to a
            controller, or to a pair of one and its options.
        rank_by: What ranks the controllers that meet their targets: `cost`, `mean_s`, a built-in metric or a plug-in's
            label, with `:TYPE` for one type's value. By default the cost, or with per-task decisions the mean delay.
        rare_events: Whether miss rates and verdicts use rare-event estimates, as in `estimate_tail`.
        budget: With `rare_events`, the limit on each controller's estimation: by default 60 s of real time.
        scheduler: The address of a Dask scheduler, whose cluster replaces the local workers.
    """
    changes = merge_options(changes, duration, seed, replications)
    setups = create_compared_setups(scenario, controllers, changes, plugins, engine)
    ranking_metric = choose_ranking_metric(setups, rank_by)
    budget = parse_rare_event_budget(rare_events, budget)
    study = functools.partial(
        compare_setups, setups, jobs=jobs, ranking_metric=ranking_metric, rare_event_budget=budget
    )
    with use_scheduler(scheduler):
        return run_and_save(out, study)


def create_compared_setups(
    scenario: ScenarioLike, controllers: ControllerSpecs, changes: Changes, plugins: Plugins, engine: str
) -> dict[str, Setup]:
    """Return each controller's setup by label, all with the same number of replications. See `compare`."""
    specs = parse_controller_specs(controllers)
    if keys := [key for key in changes if key.lower().startswith("controller")]:
        raise InputError(f"{keys[0]} would apply to every controller. Give an option as label=name,option=value.")
    setups = {
        label: create_setup(scenario, controller, changes, plugins=plugins, engine=engine, options=options)
        for label, controller, options in specs
    }
    if "replications" in changes or next(iter(setups.values())).scenario.replications > 1:
        return setups
    count = max(min(map(choose_replications, setups.values())), DEFAULT_REPLICATIONS)
    return {label: setup.with_replications(count) for label, setup in setups.items()}


def choose_ranking_metric(setups: dict[str, Setup], rank_by: str | None) -> RankingMetric:
    """Return the metric that `rank_by` names, or the default. Raises InputError if `setups` have no such metric."""
    setup = next(iter(setups.values()))
    default = DELAY if setup.decides_per_task else COST
    return find_ranking_metric(setup.scenario, default if rank_by is None else rank_by)


def compare_setups(
    setups: dict[str, Setup],
    progress: Progress = ignore_progress,
    *,
    jobs: int | None,
    ranking_metric: RankingMetric,
    rare_event_budget: float | None = None,
) -> Result[ComparisonSummary]:
    """Simulate and rank the `setups` of `create_compared_setups` on `jobs` workers, reporting to `progress`.

    With a `rare_event_budget`, each controller gets that many seconds of rare-event estimation after the simulations.
    """
    experiments = {label: Experiment(setup, with_bounds=False) for label, setup in setups.items()}
    levels, plain_fraction = SignificanceLevels(), 1.0
    if rare_event_budget:
        levels, plain_fraction = levels.scale(PLAIN_LEVEL_FRACTION), _PLAIN_PROGRESS
        for experiment in experiments.values():
            check_rare_event_support(experiment.setup, "Leave out `--rare-events`, or that controller.")
    scenario = next(iter(setups.values())).scenario
    count = scenario.replications
    calls = [
        (experiment.setup, group)
        for experiment in experiments.values()
        for group in split_into_groups(experiment.setup, range(count))
    ]
    compiled = all(releases_gil(setup) for setup, _ in calls)
    replicas = itertools.chain.from_iterable(run_in_parallel(run_group, calls, jobs, compiled=compiled))
    runs: list[OverallMeans] = []
    metric_samples: list[MetricSample] = []

    def receive_replica(label: str) -> Measurements:
        measured = next(replicas)
        runs.append(compute_overall_means(scenario, measured))
        metric_samples.append(measured.metrics)
        progress(plain_fraction * len(runs) / count / len(setups), label)
        return measured

    def report_estimation(index: int, completed_fraction: float, status: str) -> None:
        completed_fraction = (index + completed_fraction) / len(setups)
        progress(plain_fraction + (1 - plain_fraction) * completed_fraction, f"{outcomes[index].label}: {status}")

    outcomes: list[_Outcome] = []
    samples: list[tuple[Setup, Measurements, Estimator]] = []
    for label, experiment in experiments.items():
        metric_samples.clear()
        measured = merge_measurements(receive_replica(label) for _ in range(count))
        estimator = experiment.make_estimator(measured, levels)
        summary = summarise_sample(measured, estimator)
        summary["warnings"] += experiment.warnings
        estimates = estimate_metrics(measured.metrics, estimator, summary["types"])
        replicated = ReplicatedMetrics.from_samples(metric_samples, estimates)
        entries = summarise_metrics(scenario, estimates)
        outcomes.append(_Outcome(label, setups[label], summary, runs[-count:], entries, replicated))
        if rare_event_budget:
            samples.append((experiment.setup, measured, estimator))
    next(replicas, None)  # exhausting the generator releases the workers
    for index, sample in enumerate(samples):
        assert rare_event_budget
        report_progress = functools.partial(report_estimation, index)
        refine_summary(outcomes[index].summary, *sample, rare_event_budget, jobs, report_progress)
    return _build_result(outcomes, ranking_metric)


def _build_result(outcomes: list[_Outcome], ranking_metric: RankingMetric) -> Result[ComparisonSummary]:
    ranking = sorted(outcomes, key=lambda outcome: _compute_rank_key(outcome, ranking_metric))
    setup, best = outcomes[0].setup, ranking[0].summary
    rows = [_make_ranking_row(outcome, rank) for rank, outcome in enumerate(ranking, 1)]
    entries = list(map(_make_controller_entry, ranking, rows, strict=True))
    for entry in entries if ranking_metric.name not in (COST, DELAY) else ():
        entry["ranking_metric"] = ranking_metric.get_estimate(entry)
    differences = [_compute_difference(worse, better) for better, worse in itertools.combinations(ranking, 2)]
    summary: ComparisonSummary = {
        **make_summary_header("compare", setup.scenario, setup.engine, has_one_controller=False),
        "estimand": best["estimand"],
        "conditional_on_environment_seed": best["conditional_on_environment_seed"],
        "replications": best["replications"],
        "duration_s": setup.scenario.duration,
        "controllers": entries,
        "ranked_by": ranking_metric.name,
        "higher_is_better": ranking_metric.higher_is_better,
        "differences": differences,
        "warnings": [
            f"Under {outcome.label}, {warning}" for outcome in ranking for warning in outcome.summary["warnings"]
        ],
    }
    type_rows: list[Row] = [
        {"controller": outcome.label, **row} for outcome in ranking for row in list_type_rows(outcome.summary["types"])
    ]
    run_rows: list[Row] = [
        {
            "controller": outcome.label,
            "replication": index,
            **run,
            **format_metric_cells(setup.scenario, outcome.replicated_metrics.totals[index]),
        }
        for outcome in outcomes
        for index, run in enumerate(outcome.runs)
    ]
    tables = {
        "results": make_table_factory(rows),
        "types": make_table_factory(type_rows),
        "differences": make_table_factory(differences),
        "runs": make_table_factory(run_rows),
    }
    return Result(summary, setup.scenario, tables)


def _compute_rank_key(outcome: _Outcome, metric: RankingMetric) -> tuple[int, float]:
    summary = outcome.summary
    if metric.name == COST:
        return compute_rank_key(summary, summary["cost"]["total"])
    if metric.name == DELAY:
        return compute_rank_key(summary, compute_penalised_delay(summary))
    return compute_rank_key(summary, metric.compute_sort_value({**summary, **outcome.metrics.overall_plugins}))


def _get_samples(outcome: _Outcome) -> Floats:
    """The cost, the mean delay and the miss rate, each by [replication]."""
    return np.array([[run["cost"], run["mean_s"], run["miss_rate"]] for run in outcome.runs]).T


def _make_ranking_row(outcome: _Outcome, rank: int) -> RankingRow:
    costs, delays, _ = _get_samples(outcome)
    return {
        "controller": outcome.label,
        "rank": rank,
        "meets_targets": combine_targets(outcome.summary),
        "worst_miss_ratio": compute_worst_miss_ratio(outcome.summary),
        "cost": costs.mean(),
        "cost_ci": compute_mean_interval(costs),
        "mean_s": delays.mean(),
        "mean_s_ci": compute_mean_interval(delays),
        **outcome.metrics.overall,
        **outcome.metrics.overall_plugins,
    }


def _make_controller_entry(outcome: _Outcome, row: RankingRow) -> ControllerEntry:
    scenario = outcome.setup.scenario
    settings = scenario.controller.model_dump()
    if weights_file := scenario.weights_file:
        settings["weights"] = "/".join(weights_file.parts[-2:])
    entry: ControllerEntry = {**row, "settings": settings, "types": outcome.summary["types"]}
    if scenario.offloading:
        entry["offloading"] = scenario.offloading.name
    if scenario.radio_controller:
        entry["radio_controller"] = scenario.radio_controller.model_dump()
    if "radio" in outcome.summary:
        entry["radio"] = outcome.summary["radio"]
    if len(sites := outcome.summary.get("sites", ())) > 1:
        entry["sites"] = [{"site": site["site"], "meets_targets": site["meets_targets"]} for site in sites]
    return entry


def _compute_difference(minuend: _Outcome, subtrahend: _Outcome) -> DifferenceEntry:
    """The mean of the differences between paired replications, with Student's interval."""
    costs, delays, miss_rates = subtract_samples(_get_samples(minuend), _get_samples(subtrahend))
    return {
        "controller": minuend.label,
        "minus": subtrahend.label,
        "cost": costs.mean(),
        "cost_ci": compute_mean_interval(costs, -np.inf),
        "mean_s": delays.mean(),
        "mean_s_ci": compute_mean_interval(delays, -np.inf),
        "miss_rate": miss_rates.mean(),
        "miss_rate_ci": compute_mean_interval(miss_rates, -np.inf),
        **subtract_metrics(minuend.setup.scenario, minuend.replicated_metrics, subtrahend.replicated_metrics),
    }
