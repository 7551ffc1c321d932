"""Combining rare-event estimates with a plain sample: which interval each target gets, and its verdict.

The two intervals of a target divide one error probability. Both then hold together, so the choice between them may
depend on the data.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from vecsim.core.arrays import Floats
from vecsim.core.units import TIME
from vecsim.engine.measurements import Measurements
from vecsim.results.estimation import Estimator
from vecsim.results.intervals import SignificanceLevels
from vecsim.results.summary_types import (
    FlowEntry,
    RareEventEntry,
    SampleSummary,
    TailMethod,
    TailPoint,
    TargetAssessment,
    TypeEntry,
)
from vecsim.results.tail_checks import (
    FALSE_ALARM_PROBABILITY,
    cross_check_estimate,
    describe_disagreement,
    estimate_plain_tail,
)
from vecsim.results.tail_estimate import TailEstimate
from vecsim.results.targets import find_growing_types
from vecsim.results.verdicts import NO_TRAFFIC, combine_site_targets, decide_target, get_worst_verdict
lazy from vecsim.bounds import RIGOROUS, Bounds

RESOLVED_QUANTILE_COUNT = 1e4  # tasks above the (1 - epsilon) quantile, from which the plain one is kept
_NOT_NEEDED = "no verdict of the type depends on a rare event"
_RESOLVED_RATIO = 2  # of upper limit to estimate; a point of a tail with fewer events supports no verdict
_DECADES = 10.0 ** -np.arange(1, 16)
_TASK_FRACTION_LEVEL = 0.1  # the part of the rare-event error probability for the sites' or flows' fractions of tasks
_MINIMUM_REPLICATIONS_FOR_FRACTIONS = 2


class RareEventSample(NamedTuple):
    """The rare-event estimates of one setup.

    Attributes:
        estimates: By type name.
        skip_reasons: A clause for each other type, on why it has no estimate. By default, that it needed none.
        significance: The two-sided error probability of the estimates' intervals.
        false_alarm_probability: That of the cross-checks of all types together.
    """

    estimates: Mapping[str, TailEstimate]
    skip_reasons: Mapping[str, str]
    significance: float
    false_alarm_probability: float = FALSE_ALARM_PROBABILITY


def choose_significance(levels: SignificanceLevels, estimator: Estimator) -> float:
    """Return the two-sided `significance` of rare-event estimates that may spend `levels`.

    A part is reserved for the fractions of tasks. With several sites, the intervals are simultaneous over the types.
    """
    site_count, type_count = estimator.dependence.site_bursts.shape
    return 2 * levels.interval / (1 + _TASK_FRACTION_LEVEL) / (type_count if site_count > 1 else 1)


def find_obstacles(estimator: Estimator) -> dict[str, str]:
    """Return a clause for each type whose miss rate no window around one task can estimate, by type name."""
    scenario, dependence, moments = estimator.scenario, estimator.dependence, estimator.sample.types
    is_growing, obstacles = find_growing_types(estimator), {}
    for index, name in enumerate(scenario.tasks):
        adaptation_s = dependence.adaptation_times[:, index].max()
        if not moments.n[index]:
            obstacles[name] = "plain simulation measured no task" if scenario.task_rates[index] else NO_TRAFFIC
        elif is_growing[index]:
            obstacles[name] = "the type is overloaded, or its backlog grows"
        elif dependence.settling_times[:, index].max() == math.inf:
            obstacles[name] = "a queue or a cell may be overloaded"
        elif estimator.is_stationary and moments.y[index] > moments.x[index]:
            obstacles[name] = "the backlog grows in some replications"
        elif estimator.is_stationary and adaptation_s > scenario.warmup:
            obstacles[name] = f"link adaptation needs a `warmup` of about {TIME.format_rounded(adaptation_s)}"
        elif math.isfinite(estimator.traces[index].independent_count):
            obstacles[name] = "the length of a link's trace limits the interval"
    return obstacles


def apply_rare_events(
    summary: SampleSummary,
    rare_events: RareEventSample,
    measured: Measurements,
    estimator: Estimator,
    bounds: Bounds | None = None,
) -> None:
    """Give each type in `summary` its `method`, and each target the better of its two intervals with that verdict.

    Args:
        summary: That of the plain sample. It is changed in place.
        rare_events: The estimates, which are cross-checked here.
        measured: The plain sample.
        estimator: The estimator of that sample.
        bounds: The delay bounds to list beside the tails.
    """
    obstacles, sites = find_obstacles(estimator), summary.get("sites", [])
    for type_index, (name, entry) in enumerate(summary["types"].items()):
        site_entries = [site["types"][name] for site in sites]
        skip_reason = None if name in rare_events.estimates else rare_events.skip_reasons.get(name, _NOT_NEEDED)
        method: TailMethod = {
            "name": "plain simulation",
            "reason": obstacles.get(name) or skip_reason,
            "quantile_method": "plain simulation",
            "plain": {"miss_rate": entry["miss_rate"], "miss_rate_ci": entry["miss_rate_ci"]},
            "rare_events": None,
        }
        entry["method"] = method
        if method["reason"]:
            for target in entry, *site_entries:
                if target["simulation_factor_to_decide"] and method["reason"] != _NOT_NEEDED:
                    target["undecided_reason"] = (
                        f"{target['undecided_reason']}; there is no rare-event estimate, as {method['reason']}"
                    )
            continue
        estimate = rare_events.estimates[name]
        method["rare_events"] = details = _summarise_estimate(name, rare_events, measured, estimator, bounds)
        if details["failed_check"]:
            method["reason"] = f"the rare-event estimate failed a check: {details['failed_check']}"
            for target in entry, *site_entries:
                if target["meets_target"] == "undecided":
                    target["undecided_reason"], target["simulation_factor_to_decide"] = method["reason"], None
            continue
        _apply_to_type(entry, estimate)
        limits = [(estimate.miss_rate, *estimate.miss_rate_ci)]
        if len(sites) > 1:
            limits = _estimate_site_rates(estimate, rare_events.significance, estimator, type_index).T.tolist()
        for target, (rate, lower, upper) in zip(site_entries, limits, strict=False):
            if target["meets_target"] is not None:
                _replace_interval_if_better(target, rate, lower, upper, entry["epsilon"])
    for site in sites:
        site["meets_targets"] = combine_site_targets(site["types"])


def decide_bounds_by_tails(
    flows: list[FlowEntry],
    types: Mapping[str, TypeEntry],
    rare_events: RareEventSample,
    *,
    has_independent_routes: bool = True,
) -> None:
    """Change to `holds` each undecided bound in `flows` and `types` that the trusted tail of its type confirms.

    A flow with a fraction f of its type's tasks has at most 1 / f times the type's tail. That cannot show a violation.
    The interval of f needs `has_independent_routes`: that each task chooses its link independently, from one split.
    """
    estimates = {
        name: rare_events.estimates[name]
        for name, entry in types.items()
        if (details := entry["method"]["rare_events"]) and details["trusted"]
    }
    for name, estimate in estimates.items():
        entry = types[name]
        is_undecided = entry.get("bound_verdict") == "undecided"
        if is_undecided and _get_upper_limit(estimate, entry["bounds_s"]["mgf"]) <= entry["epsilon"]:
            entry["bound_verdict"] = "holds"
    for flow in flows:
        if flow["type"] not in estimates:
            continue
        task_count = _count_tasks(flow)
        fraction = task_count / _count_tasks(types[flow["type"]])
        if has_independent_routes:
            fraction *= 1 - float(_compute_relative_error(task_count, task_count, math.inf, rare_events.significance))
        elif fraction < 1:
            continue
        for name, delay_s in flow["bounds_s"].items():
            upper = _get_upper_limit(estimates[flow["type"]], delay_s)
            if flow["verdicts"][name] == "undecided" and upper <= flow["epsilon"] * fraction:
                flow["verdicts"][name] = "holds"
        flow["verdict"] = get_worst_verdict([flow["verdicts"][name] for name in RIGOROUS])


def _get_upper_limit(estimate: TailEstimate, delay_s: float | None) -> float:
    """The upper limit of the tail at `delay_s`, from the last resolved point before it."""
    is_resolved = estimate.tail[2] <= _RESOLVED_RATIO * estimate.tail[0]
    index = np.searchsorted(estimate.delays[is_resolved], delay_s or 0, side="right")
    return float(np.append(1.0, estimate.tail[2, is_resolved])[index])


def _count_tasks(entry: FlowEntry | TypeEntry) -> int:
    return entry["count"] + entry["dropped"] + entry["unfinished"]


def _apply_to_type(entry: TypeEntry, estimate: TailEstimate) -> None:
    """Take the miss rate and the quantile from the trusted `estimate`, each unless the plain one is better."""
    method = entry["method"]
    if _replace_interval_if_better(entry, estimate.miss_rate, *estimate.miss_rate_ci, entry["epsilon"]):
        method["name"] = "rare events"
    else:
        method["reason"] = "its interval is narrower, or it decides the target"
    if estimate.quantile_s is not None and entry["count"] * entry["epsilon"] < RESOLVED_QUANTILE_COUNT:
        entry["quantile_s"], method["quantile_method"] = estimate.quantile_s, "rare events"


def _replace_interval_if_better(
    target: TargetAssessment, rate: float, lower: float, upper: float, epsilon: float
) -> bool:
    """Give `target` this interval if only it decides, or if it is the narrower of two with one verdict."""
    verdict, (plain_lower, plain_upper) = decide_target(lower, upper, epsilon, is_growing=False), target["miss_rate_ci"]
    assert plain_lower is not None and plain_upper is not None
    if verdict == target["meets_target"]:
        if not upper - lower < plain_upper - plain_lower:
            return False
    elif target["meets_target"] != "undecided":
        return False
    target["miss_rate"], target["miss_rate_ci"], target["meets_target"] = rate, (lower, upper), verdict
    target["undecided_reason"], target["simulation_factor_to_decide"] = None, None
    if verdict == "undecided":
        target["undecided_reason"] = "the interval of the rare-event estimate contains the target"
        target["simulation_factor_to_decide"] = _estimate_deciding_factor(rate, lower, upper, epsilon)
    return True


def _estimate_deciding_factor(rate: float, lower: float, upper: float, epsilon: float) -> float:
    """The factor on the sample at which the limit nearer to `epsilon` would pass it, to one significant digit."""
    half_width = upper - rate if rate <= epsilon else rate - lower
    return max(float(f"{1.5 * (half_width / max(abs(rate - epsilon), 1e-6 * epsilon)) ** 2:.0e}"), 2)


def _estimate_site_rates(estimate: TailEstimate, significance: float, estimator: Estimator, type_index: int) -> Floats:
    """The miss rates among each site's own tasks, by [estimate or lower limit or upper limit, site]."""
    sample, site_count = estimator.sample, len(estimator.dependence.site_bursts)
    assert sample.sites
    replications = sample.replications
    counts, squares = (values[:site_count, type_index] for values in (sample.sites.n, sample.sites.nn))
    total, total_squares = sample.types.n[type_index], sample.types.nn[type_index]
    variance, degrees_of_freedom = counts, math.inf
    if replications >= _MINIMUM_REPLICATIONS_FOR_FRACTIONS:
        # The relative variances of a site's count and of the total add up, which ignores their positive correlation.
        residuals = squares - counts**2 / replications + (total_squares / total**2 - 1 / replications) * counts**2
        variance = np.maximum(residuals * replications / (replications - 1), counts)
        degrees_of_freedom = replications - 1
    elif estimator.dependence.has_replication_draws:
        variance = np.full(site_count, np.inf)
    error = _compute_relative_error(counts, variance, degrees_of_freedom, significance / site_count)
    fractions = counts / total * np.array([np.ones(site_count), 1 + error, 1 - error])
    rates = np.divide(
        estimate.site_misses[:, :site_count], fractions, out=np.ones((3, site_count)), where=fractions > 0
    )
    return np.minimum(rates, 1)


def _compute_relative_error(
    count: Floats | int, variance: Floats | int, degrees_of_freedom: float, significance: float
) -> Floats:
    """The relative half-width of the interval of a number of tasks, at the reserved part of `significance`."""
    quantile = -stdtrit(min(degrees_of_freedom, 1e9), significance / 2 * _TASK_FRACTION_LEVEL)
    return quantile * np.sqrt(np.maximum(variance, 1)) / np.maximum(count, 1)


def _summarise_estimate(
    name: str, rare_events: RareEventSample, measured: Measurements, estimator: Estimator, bounds: Bounds | None
) -> RareEventEntry:
    estimate, type_index = rare_events.estimates[name], estimator.scenario.type_names.index(name)
    false_alarm_probability = rare_events.false_alarm_probability / len(rare_events.estimates)
    checks = cross_check_estimate(
        estimate, rare_events.significance, measured, estimator, type_index, false_alarm_probability
    )
    failed_check, miss = estimate.failed_check or describe_disagreement(checks), estimate.typical_miss
    return {
        "trusted": not failed_check,
        "failed_check": failed_check,
        "miss_rate": estimate.miss_rate,
        "miss_rate_ci": estimate.miss_rate_ci,
        "quantile_s": estimate.quantile_s,
        "quantile_s_ci": estimate.quantile_s_ci,
        "significance": rare_events.significance,
        "modes": estimate.modes,
        "typical_miss": miss
        and {
            "mode": miss.mode,
            "link": miss.link,
            "is_dropped": bool(miss.is_dropped),
            "stage_ends_s": dict(zip(("access", "upload", "wait", "run"), miss.stage_ends, strict=True)),
        },
        "tail": _list_tail_points(estimate, measured, estimator, type_index, bounds),
        "cross_checks": checks,
        "diagnostics": estimate.diagnostics,
    }


def _list_tail_points(
    estimate: TailEstimate, measured: Measurements, estimator: Estimator, type_index: int, bounds: Bounds | None
) -> list[TailPoint]:
    """Both tails and the lowest rigorous bound, at the first delay at which the estimate falls to each decade."""
    tail, indices = estimate.tail[0], []
    for probability in _DECADES:
        if len(reached := np.flatnonzero((tail <= probability) & (tail > 0))) and reached[0] not in indices:
            indices.append(reached[0])
    delays = estimate.delays[indices]
    plain, _ = estimate_plain_tail(measured, estimator, type_index, delays)
    lower, upper = plain.compute_interval(estimator.levels)
    type_bounds = bounds.types[estimator.scenario.type_names[type_index]] if bounds else {}
    curves = [bound for name, bound in type_bounds.items() if name in RIGOROUS and bound.delay_s is not None]
    return [
        {
            "delay_s": delay_s,
            "plain": plain.estimate[point_index],
            "plain_ci": (lower[point_index], upper[point_index]),
            "rare_events": tail[index],
            "rare_events_ci": tuple(estimate.tail[1:, index]),
            "bound": min((float(curve.tail(delay_s)) for curve in curves), default=None),
        }
        for point_index, (index, delay_s) in enumerate(zip(indices, delays, strict=True))
    ]
