"""The rows of a sweep's tables, from the results of its jobs."""

import functools

import numpy as np

from vecsim.engine.metrics.sample import MetricSample
from vecsim.engine.miss_sample import MissSample
from vecsim.results.estimation import Estimator
from vecsim.results.intervals import SignificanceLevels, compute_mean_interval, compute_means_with_intervals
from vecsim.results.metrics import estimate_metrics, summarise_metrics
from vecsim.results.result_data import Row
from vecsim.results.summary_types import CountedTarget, PointStatistics, SiteVerdict
from vecsim.results.targets import assess_sites, assess_types, describe_estimand
from vecsim.results.verdicts import combine_site_targets, combine_targets, compute_miss_ratios, list_failing_sites
from vecsim.scenario import Scenario
from vecsim.scenario.loads import Load
from vecsim.studies.sweeping.jobs import JobResult


def list_run_rows(labels: Row, jobs: list[JobResult]) -> list[Row]:
    """Return a row for each replication in `jobs`, starting with the point's `labels`."""
    runs = (run for job in jobs for run in job["runs"])
    return [{**labels, **{key: value for key, value in run.items() if key != "types"}} for run in runs]


def summarise_point(scenario: Scenario, loads: list[Load], jobs: list[JobResult]) -> tuple[PointStatistics, list[Row]]:
    """Return the statistics of a point, and a row for each of its types. `jobs` are in the order of their replicas."""
    runs = [run for job in jobs for run in job["runs"]]
    sample = functools.reduce(MissSample.merge, (MissSample.from_json(job["sample"]) for job in jobs))
    estimator = Estimator(scenario, loads, sample, SignificanceLevels())
    metric_sample = functools.reduce(MetricSample.merge, (MetricSample.from_json(job["metrics"]) for job in jobs))
    rare_events = jobs[0].get("rare_events")
    assessments = rare_events["targets"] if rare_events else assess_types(estimator)
    entries = summarise_metrics(scenario, estimate_metrics(metric_sample, estimator, assessments))
    targets: dict[str, CountedTarget] = {}
    type_rows: list[Row] = []
    for (name, assessment), metrics in zip(assessments.items(), entries.types, strict=True):
        type_runs = [run["types"][name] for run in runs]
        count = sum(run["tasks"] for run in type_runs)
        targets[name] = {"count": count, "epsilon": scenario.tasks[name].epsilon, **assessment}
        quantiles = compute_means_with_intervals(
            {key: _collect_values(type_runs, key) for key in ("p99_s", "quantile_s")}
        )
        bounds = {"bounds_s": jobs[0]["bounds"][name]} if "bounds" in jobs[0] else {}
        cells = rare_events["cells"][name] if rare_events else {}
        type_rows.append(
            {"type": name, **targets[name], **_pool_mean_delay(type_runs), **quantiles, **metrics, **bounds, **cells}
        )
    sites = rare_events["sites"] if rare_events else _list_site_verdicts(estimator)
    ratio, *ratio_interval = compute_miss_ratios(targets)
    costs, delays = (np.array(_collect_values(runs, key)) for key in ("cost", "mean_s"))
    is_growing = any(target["delays_grow_without_limit"] for target in targets.values())
    statistics: PointStatistics = {
        **describe_estimand(estimator),
        "cost": costs.mean(),
        "cost_ci": compute_mean_interval(costs),
        "mean_s": delays.mean(),
        "mean_s_ci": compute_mean_interval(delays),
        "worst_miss_ratio": ratio,
        "worst_miss_ratio_ci": ratio_interval,
        "meets_targets": combine_targets({"types": targets, "sites": sites}),
        "overloaded": is_growing or any(load.overloaded for load in loads),
        **entries.overall,
        **entries.overall_plugins,
    }
    if len(sites) > 1:
        statistics["failing_sites"] = ", ".join(list_failing_sites({"types": targets, "sites": sites}))
    return statistics, type_rows


def _list_site_verdicts(estimator: Estimator) -> list[SiteVerdict]:
    return [
        {"site": estimator.scenario.layout.names[site_index], "meets_targets": combine_site_targets(assessments)}
        for site_index, assessments in enumerate(assess_sites(estimator))
    ]


def _pool_mean_delay(runs: list[Row]) -> Row:
    """The mean over all tasks, with the interval of a ratio estimator. A run with no task has no mean of its own."""
    means = np.array([run["mean_s"] for run in runs], float)
    counts = np.array([run["tasks"] - run["dropped"] for run in runs]) * ~np.isnan(means)
    if not counts.any():
        return compute_means_with_intervals({"mean_s": _collect_values(runs, "mean_s")})
    mean = np.average(np.nan_to_num(means), weights=counts)
    return compute_means_with_intervals({"mean_s": mean + np.nan_to_num(means - mean) * counts / counts.mean()})


def _collect_values(runs: list[Row], key: str) -> list[float]:
    """The defined values of `key`, or one NaN if there are none."""
    return [run[key] for run in runs if run[key] is not None] or [np.nan]
