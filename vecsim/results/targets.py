"""Each deadline target's entry in a summary: the miss rate, its interval, the verdict, and why it is undecided."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from vecsim.core.arrays import Booleans, Floats
from vecsim.core.units import TIME
from vecsim.results.estimation import Estimator
from vecsim.results.formatters.values import format_names
from vecsim.results.intervals import ProportionEstimate, SignificanceLevels
from vecsim.results.summary_types import Estimand, SiteEntry, TargetAssessment
from vecsim.results.verdicts import NO_TRAFFIC, decide_target
from vecsim.scenario.dependence.link_traces import TraceSample
from vecsim.scenario.loads import Load, find_unstable_types

_FACTORS = np.array([1.5, *(step * 10.0**power for power in range(12) for step in (2, 3, 5, 10))])


def describe_estimand(estimator: Estimator) -> Estimand:
    """Return what the miss rates estimate, and from how many replications."""
    return {
        "estimand": "long run" if estimator.is_stationary else "window",
        "conditional_on_environment_seed": estimator.scenario.environment_seed,
        "replications": estimator.sample.replications,
    }


def find_growing_types(estimator: Estimator) -> Booleans:
    """Return whether each [type] is overloaded or has a growing backlog, at any site."""
    sample = estimator.sample
    is_growing = _is_mostly_growing(estimator, sample.types.growing)
    is_growing |= np.isin(estimator.scenario.type_names, find_unstable_types(estimator.loads))
    if sample.sites:
        is_growing |= _is_mostly_growing(estimator, sample.sites.growing).any(axis=0)
    return is_growing


def assess_types(estimator: Estimator) -> dict[str, TargetAssessment]:
    """Return each type's entry, over all sites."""
    dependence, is_growing = estimator.dependence, find_growing_types(estimator)
    causes = dependence.causes[dependence.site_bursts.argmax(axis=0), np.arange(len(is_growing))]
    details = is_growing, causes, dependence.settling_times.max(axis=0)
    return _assess_group(estimator, estimator.estimate_types(), estimator.levels, *details)


def assess_sites(estimator: Estimator) -> list[dict[str, TargetAssessment]]:
    """Return each site's entries by type. They share one error probability, by Bonferroni's correction."""
    dependence, moments = estimator.dependence, estimator.sample.sites
    if not moments:
        return []
    site_count, type_count = dependence.site_bursts.shape
    misses, levels = estimator.estimate_sites(), estimator.levels.scale(1 / (site_count * type_count))
    is_growing = _is_mostly_growing(estimator, moments.growing)
    causes, settling_times = dependence.causes, dependence.settling_times
    sites = (
        [assess_types(estimator)]
        if site_count == 1
        else [
            _assess_group(
                estimator, misses.select(index), levels, is_growing[index], causes[index], settling_times[index], index
            )
            for index in range(site_count)
        ]
    )
    for entry in (entry for site in sites for entry in site.values() if math.isnan(entry["miss_rate"] or 0)):
        entry.update({"meets_target": None, "undecided_reason": None, "simulation_factor_to_decide": None})
    return sites


def list_growth_warnings(types: Mapping[str, TargetAssessment], sites: list[SiteEntry], loads: list[Load]) -> list[str]:
    """Return one sentence for each type whose backlog grew although no load predicted it."""
    predicted, warnings = {name for load in loads if load.overloaded for name in load.types}, []
    for name, entry in types.items():
        if entry["delays_grow_without_limit"] and name not in predicted:
            site_names = [site["site"] for site in sites if site["types"][name]["delays_grow_without_limit"]]
            location = f" at {format_names(site_names)}" if site_names and len(sites) > 1 else ""
            warnings.append(f"the backlog of {name} grows throughout the run{location}, and so do its delays.")
    return warnings


def _is_mostly_growing(estimator: Estimator, growing_count: Floats) -> Booleans:
    return growing_count >= estimator.sample.replications / 2


def _assess_group(
    estimator: Estimator,
    misses: ProportionEstimate,
    levels: SignificanceLevels,
    is_growing: Booleans,
    causes: NDArray[np.object_],
    settling_times: Floats,
    site_index: int | None = None,
) -> dict[str, TargetAssessment]:
    """The entries of the site `site_index`, or of all together. The arrays are by [type]."""
    entries: dict[str, TargetAssessment] = {}
    (lower, upper), rates = misses.compute_interval(levels), misses.estimate
    upper = np.where(is_growing & estimator.is_stationary, 1.0, upper)
    expected_counts = estimator.scenario.task_rates * estimator.sample.measured_s
    for index, (name, task) in enumerate(estimator.scenario.tasks.items()):
        verdict = decide_target(lower[index], upper[index], task.epsilon, is_growing=is_growing[index])
        reason: str | None = None
        factor: float | None = None
        if not expected_counts[index] and not misses.total[index]:
            reason = NO_TRAFFIC
        elif not misses.total[index]:
            reason, factor = "no task was measured", math.ceil(1 + 4 / task.epsilon / expected_counts[index])
        elif verdict == "undecided":
            adaptation = estimator.dependence.find_settling_cause(site_index, name)
            details = is_growing[index], causes[index], settling_times[index], adaptation, estimator.traces[index]
            reason, factor = _explain_undecided(misses.select(index), task.epsilon, levels, *details)
        entries[name] = {
            "missed": int(misses.events[index]),
            "miss_rate": rates[index],
            "miss_rate_ci": (lower[index], upper[index]),
            "meets_target": verdict,
            "undecided_reason": reason,
            "simulation_factor_to_decide": factor,
            "delays_grow_without_limit": bool(is_growing[index]) and not task.drop_late,
        }
    return entries


def _explain_undecided(
    misses: ProportionEstimate,
    epsilon: float,
    levels: SignificanceLevels,
    is_growing: bool,
    cause: str,
    settling_s: float,
    adaptation: str | None,
    trace: TraceSample,
) -> tuple[str, float | None]:
    """The reason, and the factor on the number of replications that would decide; None if more of them cannot.

    `adaptation` names the cause of `settling_s`, unless that is a queue.
    """
    if is_growing:
        return "the backlog is growing, so a longer duration will show more misses", None
    if settling_s == math.inf:
        return "a queue may be overloaded, so a longer duration may show more misses", None
    factor = find_deciding_factor(misses, epsilon, levels)
    if not factor and _is_limited_by_trace(misses, epsilon, levels):
        return trace.describe_limit(), None
    if not factor:
        if find_deciding_factor(_remove_transients(misses), epsilon, levels):
            subject = f"{adaptation} needs" if adaptation else "the queues need"
            return f"{subject} a warm-up of about {TIME.format_rounded(settling_s)} to reach steady state", None
        if misses.estimate < epsilon and misses.worst_case_events > misses.events:
            return "the backlog is growing in some replications, so only a longer duration can decide", None
    without_bursts = dataclasses.replace(misses, burst=1.0)
    if misses.estimate < epsilon and without_bursts.compute_upper_limit(levels.interval) <= epsilon:
        return f"the sample cannot rule out a rare burst of misses from {cause}", factor
    return "the sample is too small to separate the miss rate from the target", factor


def _remove_transients(misses: ProportionEstimate) -> ProportionEstimate:
    return dataclasses.replace(misses, transient_fraction=0.0, adaptation_fraction=0.0, adaptation_proportion=0.0)


def _is_limited_by_trace(misses: ProportionEstimate, epsilon: float, levels: SignificanceLevels) -> bool:
    """Whether the length of a link's trace would leave the verdict undecided after any amount of simulation."""
    settled = dataclasses.replace(
        _remove_transients(misses), worst_case_events=misses.events, worst_case_variance=misses.variance
    )
    return misses.trace_samples < math.inf and not find_deciding_factor(settled, epsilon, levels)


def find_deciding_factor(misses: ProportionEstimate, epsilon: float, levels: SignificanceLevels) -> float | None:
    """Return about how many times the sample would separate `misses` from `epsilon`, or None if no factor would."""
    for factors in np.array_split(_FACTORS, 6):  # in order, as the beta quantile is slow for very large samples
        larger = misses.extrapolate(factors)
        if misses.estimate > epsilon:  # the interval holds the estimate, so only one limit can decide
            is_decided = larger.compute_lower_limit(levels.interval) > epsilon
        else:
            is_decided = larger.compute_upper_limit(levels.interval) <= epsilon
        if is_decided.any():
            return float(factors[is_decided.argmax()])
    return None
