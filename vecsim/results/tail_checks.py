"""The cross-check of a rare-event estimate against plain simulation. docs/rare-events.md has the method."""

import dataclasses

import numpy as np
from scipy.special import ndtri

from vecsim.core.arrays import Floats
from vecsim.engine.measurements import Measurements
from vecsim.results.delays import Delays
from vecsim.results.estimation import Estimator
from vecsim.results.formatters.values import format_milliseconds, format_ratio
from vecsim.results.intervals import ProportionEstimate
from vecsim.results.summary_types import CrossCheck
from vecsim.results.tail_estimate import TailEstimate

FALSE_ALARM_PROBABILITY = 0.004  # of one result, over all its types and comparisons
_EFFECTIVE_COUNTS = (400, 100, 25)  # the tails are compared at the longest delay with each number of independent events
_TOLERANCE = 1.1  # a smaller ratio is no disagreement at any sample size, as the estimator's window is finite


def estimate_plain_tail(
    measured: Measurements, estimator: Estimator, type_index: int, delays: Floats
) -> tuple[ProportionEstimate, ProportionEstimate]:
    """Return the proportion of a type's tasks that were dropped or exceeded each of `delays`, in seconds.

    Returns:
        Two estimates by [delay]: without and with the histogram bin that holds the delay. An atom may lie between them.
    """
    sample, misses = Delays(estimator.scenario, measured, type_index), estimator.estimate_types().select(type_index)
    drop_variance = sample.dropped * misses.variance / max(misses.events, 1)

    def add_drops(late: ProportionEstimate) -> ProportionEstimate:
        events = late.events + sample.dropped
        variance = (np.sqrt(late.variance) + np.sqrt(drop_variance)) ** 2  # at any correlation
        counts = {"events": events, "worst_case_events": events, "variance": variance, "worst_case_variance": variance}
        burst = np.maximum(late.burst, misses.burst * bool(sample.dropped))
        return dataclasses.replace(late, total=misses.total, burst=burst, **counts)

    above, from_bin = (sample.estimate_exceedances(estimator, delays, includes_bin=flag) for flag in (False, True))
    return add_drops(above), add_drops(from_bin)


def cross_check_estimate(
    estimate: TailEstimate,
    significance: float,
    measured: Measurements,
    estimator: Estimator,
    type_index: int,
    false_alarm_probability: float,
) -> list[CrossCheck]:
    """Compare `estimate` with plain simulation: at up to three delays that the sample resolves, then at the deadline.

    Args:
        estimate: The rare-event estimate of one type.
        significance: The two-sided error probability of its intervals.
        measured: The plain sample, which is independent of `estimate`.
        estimator: The estimator of that sample.
        type_index: The type.
        false_alarm_probability: The limit on the probability that any comparison rejects a correct `estimate`.
    """
    level = false_alarm_probability / (2 * (len(_EFFECTIVE_COUNTS) + 1))

    def compare(
        delay_s: float, rare: Floats, smallest: ProportionEstimate, largest: ProportionEstimate, *, is_deadline: bool
    ) -> CrossCheck:
        rare_lower, rare_upper = _widen_interval(rare, significance / 2, level)
        # Markov's inequality holds for any bursts, and so rejects an estimate that makes even one miss implausible.
        plain_lower = max(float(smallest.compute_lower_limit(level)), level * float(smallest.estimate))
        plain_upper = float(largest.compute_upper_limit(level))
        return {
            "delay_s": delay_s,
            "is_deadline": is_deadline,
            "plain": float(smallest.estimate),
            "plain_ci": (plain_lower, plain_upper),
            "rare_events": float(rare[0]),
            "rare_events_ci": (rare_lower, rare_upper),
            "agrees": plain_lower <= _TOLERANCE * rare_upper and rare_lower <= _TOLERANCE * plain_upper,
        }

    above, from_bin = estimate_plain_tail(measured, estimator, type_index, estimate.delays)
    effective_counts = above.events**2 / np.maximum(above.variance, np.maximum(above.events, 1))
    indices = {
        int(resolved[-1]) for count in _EFFECTIVE_COUNTS if len(resolved := np.flatnonzero(effective_counts >= count))
    }
    checks = [
        compare(estimate.delays[i], estimate.tail[:, i], above.select(i), from_bin.select(i), is_deadline=False)
        for i in sorted(indices)
    ]
    misses, scenario = estimator.estimate_types().select(type_index), estimator.scenario
    deadline_s = scenario.tasks[scenario.type_names[type_index]].deadline
    miss_rate = np.array([estimate.miss_rate, *estimate.miss_rate_ci])
    return [*checks, compare(deadline_s, miss_rate, misses, misses, is_deadline=True)]


def describe_disagreement(checks: list[CrossCheck]) -> str | None:
    """Return a clause on the last comparison in `checks` that failed, or None if all agree."""
    for check in reversed(checks):
        if not check["agrees"]:
            location = "the deadline" if check["is_deadline"] else f"{format_milliseconds(check['delay_s'])} ms"
            rare, plain = format_ratio(check["rare_events"]), format_ratio(check["plain"])
            return f"at {location} it gives {rare}, and plain simulation {plain}"
    return None


def _widen_interval(limits: Floats, level: float, new_level: float) -> tuple[float, float]:
    """Convert an estimate's limits from the one-sided `level` to `new_level`, on the wider of linear and log scale."""
    value, lower, upper = limits
    ratio = max(ndtri(new_level) / ndtri(level), 1.0)
    new_upper = value * min(upper / value, 1e20) ** min(ratio, 10) if value > 0 else upper * ratio**2
    return float(max(value - (value - lower) * ratio, 0)), float(min(max(new_upper, upper), 1))
