"""From one type's batches to its estimate, with the checks that can withhold it."""

import math
from collections.abc import Sequence

import numpy as np

from vecsim.core.arrays import Floats
from vecsim.core.clock import get_delay_tolerance
from vecsim.core.units import TIME
from vecsim.results.tail_estimate import TailDiagnostics, TailEstimate, TypicalMiss
from vecsim.scenario import Scenario
from vecsim.studies.rare_events.batches import Batch, Design
from vecsim.studies.rare_events.intervals import WeightedEstimate, WeightedSample
from vecsim.studies.rare_events.search import Fit

MINIMUM_EFFECTIVE_COUNT = 30
_CURVE_POINTS, _CURVE_EFFECTIVE_COUNT = 160, 5
_WINDOW_DEVIATIONS, _WINDOW_RATIO = 3.0, 1.25  # the two lead times disagree if both are exceeded
_SETTLING_RATIO = 3
_UNSEEN_SITUATIONS = 3.7
_UNSEEN_MODE_FACTOR = 1.2  # for mixed modes that are fitted so poorly that the sample lacks their large weights
_SMALLEST_MODE = 0.001


class Conclusion:
    """What `batches` show, given the searches `fits` from which their `design` came."""

    def __init__(self, scenario: Scenario, design: Design, fits: Sequence[Fit], batches: Sequence[Batch]) -> None:
        self._scenario, self._design, self._fits, self._batches = scenario, design, fits, batches
        self._task = list(scenario.tasks.values())[design.type_index]
        self._tolerance, self._nominal_fraction = get_delay_tolerance(scenario.duration), design.weights[-1]
        self._sample = WeightedSample(batches, self._nominal_fraction)
        self._is_resolved = design.miss_delay == self._task.deadline
        self._allowance = _UNSEEN_SITUATIONS / sum(batch.situation_count for batch in batches)
        self.misses = self._estimate_tail(self._sample, design.miss_delay)

    def compute_limits(self, significance: float) -> tuple[float, float]:
        """Return the confidence limits of the miss rate."""
        lower, upper = self.misses.compute_limits(significance)
        if not self._is_resolved:  # the tail falls, so its value at a shorter delay is an upper limit
            lower = self._sample.estimate_event(self._sample.windows["is_dropped"]).compute_limits(significance)[0]
        return lower, min(self._widen_upper_limit(upper), 1.0)

    def find_failed_check(self) -> str | None:
        """Return why the estimate cannot be trusted, or None."""
        if not self._fits[0].is_complete:
            return "the search for failure modes did not finish within the budget"
        if 0 < self.misses.effective_count < MINIMUM_EFFECTIVE_COUNT:
            return (
                f"the importance weights are degenerate: the misses count as {self.misses.effective_count:.0f} "
                f"independent ones, and {MINIMUM_EFFECTIVE_COUNT} are needed"
            )
        if not self._is_resolved and self.compute_limits(0.05)[1] > self._task.epsilon:
            return f"the search found no cause of a delay much over {TIME.format_rounded(self._design.miss_delay)}"
        lead, settling_s = TIME.format_rounded(self._design.window.lead), self._fits[0].settling_s
        if settling_s > _SETTLING_RATIO * self._design.window.lead:
            return f"a disturbance may last {TIME.format_rounded(settling_s)}, and a window can cover only {lead}"
        if ratio := self.find_window_effect(_WINDOW_DEVIATIONS):
            return f"the estimate changes by a factor of {ratio:.2g} when the window of {lead} is doubled"
        return None

    def find_window_effect(self, required_deviations: float) -> float | None:
        """Return the estimate with a doubled lead time over that without, if they differ much and significantly."""
        ratio, deviations = self._compare_windows()
        is_large = ratio is not None and not 1 / _WINDOW_RATIO < ratio < _WINDOW_RATIO
        return ratio if is_large and deviations > required_deviations else None

    def build_estimate(self, significance: float) -> TailEstimate:
        """Return the estimate, with intervals that fail with the probability `significance`."""
        sample, misses = self._sample, self.misses
        delays, tail = self._estimate_curve(significance)
        quantile, lower, upper = (_invert_tail(delays, curve, self._task.epsilon) for curve in tail)
        if any(fit.goal.probability == self._task.epsilon and not fit.is_complete for fit in self._fits[1:]):
            quantile = lower = upper = None  # a mode may be missing at that delay
        is_miss = sample.windows["delay"] > self._design.miss_delay + self._tolerance
        miss_rate = misses.value if self._is_resolved else sample.estimate_event(sample.windows["is_dropped"]).value
        limits, site_count = self.compute_limits(significance), len(self._scenario.layout.names)
        site_misses = np.tile([[miss_rate], [limits[0]], [limits[1]]], site_count)
        for site_index in range(site_count if site_count > 1 else 0):
            site = sample.estimate_event(is_miss & (sample.windows["site"] == site_index))
            site = site._replace(largest_weight=misses.largest_weight)
            site_lower, site_upper = site.compute_limits(significance / site_count)
            site_misses[:, site_index] = site.value, site_lower, self._widen_upper_limit(site_upper)
            site_misses[:2, site_index] *= self._is_resolved
        diagnostics: TailDiagnostics = {
            "samples": len(sample.windows),
            "effective_misses": misses.effective_count,
            "largest_weight_fraction": misses.largest_weight / misses.value if misses.value else None,
            "proposals": len(self._design.components),
            "searched_modes": self._fits[0].searched_modes,
            "window_s": self._design.window.lead,
            "doubled_window_ratio": self._compare_windows()[0],
            "cpu_s": sum(each.cpu_s for each in (*self._fits, *self._batches)),  # type: ignore[attr-defined]
        }
        modes = self._list_modes()
        return TailEstimate(
            min(miss_rate, 1.0),
            limits,
            self.find_failed_check(),
            quantile,
            (lower, upper),
            delays,
            tail,
            site_misses,
            modes,
            self._select_typical_miss(modes),
            diagnostics,
        )

    def _widen_upper_limit[Limit: (float, Floats)](self, limit: Limit) -> Limit:
        return limit * _UNSEEN_MODE_FACTOR + self._allowance

    def _estimate_tail(self, sample: WeightedSample, delay: float) -> WeightedEstimate:
        return sample.estimate_event(sample.windows["delay"] > delay + self._tolerance)

    def _compare_windows(self) -> tuple[float | None, float]:
        """Return the estimate with a doubled lead time over that without, and their distance in standard errors."""
        groups = [[batch for batch in self._batches if batch.is_doubled == each] for each in (False, True)]
        if not all(groups):
            return None, 0.0
        samples = [WeightedSample(group, self._nominal_fraction) for group in groups]
        short, long = (self._estimate_tail(sample, self._design.miss_delay) for sample in samples)
        if not (short.value and long.value):
            return None, 0.0
        # Either group may lack a weight as large as the other's largest.
        variance = short.variance + long.variance + max(short.largest_weight, long.largest_weight) ** 2
        return long.value / short.value, abs(long.value - short.value) / math.sqrt(variance)

    def _estimate_curve(self, significance: float) -> tuple[Floats, Floats]:
        """Return increasing delays as far as the sample resolves the tail, and the fields of `TailEstimate.tail`."""
        observed, horizon = self._sample.windows["delay"], self._design.window.horizon
        first = min(observed[observed > 0].min(initial=horizon), horizon) * 0.999
        last = min(1.15 * max(fit.level for fit in self._fits), horizon)
        grids = np.geomspace(first, last, _CURVE_POINTS // 2), np.linspace(first, last, _CURVE_POINTS // 2)
        delays = np.unique([*grids[0][1:-1], *grids[1], self._design.miss_delay])
        estimates = [self._estimate_tail(self._sample, delay) for delay in delays.tolist()]
        is_resolved = [each.effective_count >= _CURVE_EFFECTIVE_COUNT for each in estimates]
        count = int(np.flatnonzero(is_resolved).max(initial=0)) + 1
        tail = np.array([(each.value, *each.compute_limits(significance)) for each in estimates[:count]]).T
        tail[2] = self._widen_upper_limit(tail[2])
        return delays[:count], np.minimum(tail, 1)

    def _list_modes(self) -> dict[str, float]:
        totals: dict[str, float] = {}
        for batch in self._batches:
            for name, weight in batch.mode_weights.items():
                totals[name] = totals.get(name, 0.0) + weight
        total = sum(totals.values())
        ordered = sorted(totals.items(), key=lambda entry: -entry[1])
        return {name: weight / total for name, weight in ordered if weight > _SMALLEST_MODE * total}

    def _select_typical_miss(self, modes: dict[str, float]) -> TypicalMiss | None:
        """Return the first of the batches' misses that has the largest mode among them."""
        misses = [batch.typical_miss for batch in self._batches if batch.typical_miss]
        return max(misses, key=lambda miss: modes.get(miss.mode, 0.0), default=None)


def _invert_tail(delays: Floats, tail: Floats, probability: float) -> float | None:
    """Return the delay beyond which `tail` stays at or under `probability`, or None if it does not get there."""
    index = int(np.flatnonzero(tail > probability).max(initial=-1))
    if index == len(delays) - 1:
        return None
    if index < 0 or not tail[index + 1]:
        return float(delays[index + 1])
    fraction = math.log(tail[index] / probability) / math.log(tail[index] / tail[index + 1])
    return float(delays[index] + fraction * (delays[index + 1] - delays[index]))
