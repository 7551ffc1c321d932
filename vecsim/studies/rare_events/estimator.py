"""Estimating each type's tail: the searches, and then rounds of batches until the estimates are precise enough."""

import itertools
import math
import time
from collections.abc import Collection, Sequence

import numpy as np

from vecsim.control import Setup
from vecsim.core.errors import InputError
from vecsim.results.tail_estimate import TailEstimate
from vecsim.simulation.tagged_windows import Window
from vecsim.studies.options import Progress, ignore_progress
from vecsim.studies.rare_events.batches import Batch, Design, sample_batch
from vecsim.studies.rare_events.conclusion import Conclusion
from vecsim.studies.rare_events.mixture import select_weights
from vecsim.studies.rare_events.search import Fit, Goal, compile_search, search_modes
from vecsim.studies.rare_events.support import find_unsupported_cause
from vecsim.studies.workers import resolve_worker_count, run_in_parallel

_DEEPEST_PROBABILITY = 1e-15  # a miss rate under this gets only an upper limit
_VERDICT_MARGIN = 1e-3  # nor is one resolved under this fraction of epsilon, where only the verdict is needed
_CURVE_PROBABILITIES = (5e-10, 1e-6, 1e-3)
_SEARCH_FRACTION, _CURVE_FRACTION = 0.7, 0.4  # of the remaining budget: for the deadline, and then for other delays
_FIRST_GOAL_SHARE = 3  # of that time, for the first goal of a type, relative to any other
_NOMINAL_FRACTION, _SHALLOW_FRACTION, _DEADLINE_FRACTION = 0.08, 0.08, 0.5  # of the windows
_FIRST_BATCHES, _GROWTH, _DOUBLING_PERIOD = 4, 1.5, 4
_SUSPECT_DEVIATIONS = 1.5  # between the two lead times, from which more windows must settle the question
_PRECISE_COUNT = 100  # effective misses
_SEARCHES, _BATCHES = range(2)  # the first element of a random stream


def estimate_tails(
    setup: Setup,
    budget: float,
    jobs: int | None,
    progress: Progress = ignore_progress,
    *,
    type_names: Collection[str] | None = None,
    significance: float = 0.05,
    precision: float = 0.1,
    stops_at_verdict: bool = False,
    covers_tail: bool = True,
) -> dict[str, TailEstimate]:
    """Estimate the delay tail of each type, by importance sampling. The caller must exclude overloaded types.

    Args:
        setup: The system. Its seed keys random numbers that no plain run uses.
        budget: Seconds of real time, after compilation. An estimate that ends earlier repeats exactly.
        jobs: The number of workers, or None for all cores.
        progress: Receives the fraction of the budget that is spent.
        type_names: By default, all types with traffic.
        significance: The probability that an interval fails.
        precision: The half-width of the miss rate's interval, over the miss rate, that is enough. It covers only the
            sampling error, so the reported upper limit is higher.
        stops_at_verdict: Whether an interval that excludes epsilon is enough too.
        covers_tail: Whether to resolve the tail down to 1e-9 and the quantile at epsilon, and not only the deadline.

    Raises:
        InputError: If `find_unsupported_cause` gives a cause, or a controller cannot be copied.
    """
    if cause := find_unsupported_cause(setup):
        raise InputError(f"there is no rare-event estimate, as {cause}. Use `vecsim validate`.")
    scenario = setup.scenario
    indices = [
        index
        for index, name in enumerate(scenario.type_names)
        if scenario.task_rates[index] and (type_names is None or name in type_names)
    ]
    if not indices:
        return {}
    compile_search(setup, indices[0])
    estimator = _Estimator(setup, budget, jobs, progress)
    tasks = {index: scenario.tasks[scenario.type_names[index]] for index in indices}
    margin = _VERDICT_MARGIN if stops_at_verdict else math.inf
    goals = {
        index: [Goal(min(margin * task.epsilon, 1 if stops_at_verdict else _DEEPEST_PROBABILITY), task.deadline)]
        for index, task in tasks.items()
    }
    fits = estimator.run_searches(goals, _SEARCH_FRACTION, 0)
    if covers_tail:
        goals = {index: _list_curve_goals(fits[index][0], task.epsilon) for index, task in tasks.items()}
        for index, task in tasks.items():  # a search that cannot finish would only take time from the windows
            count = estimator.count_affordable_searches(fits[index][0].cpu_s * len(tasks))
            goals[index] = [
                goal for rank, goal in enumerate(goals[index]) if rank + 1 <= count or goal.probability == task.epsilon
            ]
        for index, further_fits in estimator.run_searches(goals, _CURVE_FRACTION, 1).items():
            fits[index] += further_fits
    designs = {index: _create_design(index, fits[index], tasks[index].deadline, covers_tail) for index in indices}
    conclusions = estimator.run_batches(designs, fits, significance, precision, stops_at_verdict)
    return {scenario.type_names[index]: each.build_estimate(level) for index, (each, level) in conclusions.items()}


class _Estimator:
    """The parallel calls of one estimate, within its budget."""

    def __init__(self, setup: Setup, budget: float, jobs: int | None, progress: Progress) -> None:
        self._setup, self._jobs, self._worker_count = setup, jobs, resolve_worker_count(jobs)
        self._budget, self._progress, self._stop_time = budget, progress, time.monotonic() + budget

    def run_searches(self, goals: dict[int, list[Goal]], fraction: float, phase: int) -> dict[int, list[Fit]]:
        """Return the fit for each goal of each type index, within `fraction` of the remaining budget."""
        fits: dict[int, list[Fit]] = {index: [] for index in goals}
        # The first goals of all types come first.
        pending = sorted((rank, index, goal) for index, each in goals.items() for rank, goal in enumerate(each))
        shares = [1 if rank else _FIRST_GOAL_SHARE for rank, _, _ in pending]
        first_turn_count = math.ceil(shares.count(_FIRST_GOAL_SHARE) / self._worker_count)
        unit_count = max(sum(shares) / self._worker_count, _FIRST_GOAL_SHARE * first_turn_count, 1)
        unit_s = fraction * self._get_remaining_s() / unit_count
        calls = [
            (self._setup, index, goal, (_SEARCHES, phase, rank), share * unit_s)
            for (rank, index, goal), share in zip(pending, shares, strict=True)
        ]
        self._report("searching for failure modes")
        for call, fit in zip(calls, run_in_parallel(search_modes, calls, self._jobs, compiled=False), strict=True):
            fits[call[1]].append(fit)
            self._report("searching for failure modes")
        return fits

    def count_affordable_searches(self, cpu_s: float) -> float:
        """Return how many rounds of searches for other delays fit in the budget, if one takes `cpu_s` seconds."""
        return _CURVE_FRACTION * self._get_remaining_s() * self._worker_count / max(cpu_s, 1e-9)

    def run_batches(
        self,
        designs: dict[int, Design],
        fits: dict[int, list[Fit]],
        significance: float,
        precision: float,
        stops_at_verdict: bool,
    ) -> dict[int, tuple[Conclusion, float]]:
        """Return each type's conclusion, with the significance of its intervals."""
        scenario, conclusions = self._setup.scenario, {}
        batches: dict[int, list[Batch]] = {index: [] for index in designs}
        counts = dict.fromkeys(designs, _FIRST_BATCHES)
        for round_number in itertools.count(1):
            # Looking for a verdict after each round needs alpha spending. These fractions add up to 1.
            level = significance * (0.5**round_number if stops_at_verdict else 1)
            pending = [(index, len(batches[index]) + offset) for index in counts for offset in range(counts[index])]
            start_time, turn_count = time.monotonic(), math.ceil(len(pending) / self._worker_count)
            timeout_s = max(self._get_remaining_s(), 0.1 * self._budget) / turn_count * 1.5
            calls = [
                (self._setup, designs[index], (_BATCHES, rank), rank % _DOUBLING_PERIOD == 1, timeout_s)
                for index, rank in pending
            ]
            results = run_in_parallel(sample_batch, calls, self._jobs, compiled=False)
            for (index, _), batch in zip(pending, results, strict=True):
                batches[index].append(batch)
            affordable_count = self._get_remaining_s() / (time.monotonic() - start_time) * len(pending)
            for index in list(counts):
                conclusion = Conclusion(scenario, designs[index], fits[index], batches[index])
                conclusions[index] = conclusion, level
                epsilon = scenario.per_type("epsilon")[index] if stops_at_verdict else None
                counts[index] = math.ceil(len(batches[index]) * (1 if stops_at_verdict else _GROWTH - 1))
                if _is_enough(conclusion, level, precision, epsilon):
                    del counts[index]
            self._report(f"{sum(len(each.windows) for group in batches.values() for each in group):,} windows")
            scale = min(affordable_count / max(sum(counts.values()), 1), 1)
            counts = {index: int(count * scale) for index, count in counts.items() if count * scale >= 1}
            if not counts:
                break
        return conclusions

    def _get_remaining_s(self) -> float:
        return max(self._stop_time - time.monotonic(), 0.0)

    def _report(self, status: str) -> None:
        self._progress(1 - self._get_remaining_s() / self._budget, status)


def _is_enough(conclusion: Conclusion, significance: float, precision: float, epsilon: float | None) -> bool:
    misses, (lower, upper) = conclusion.misses, conclusion.compute_limits(significance)
    if conclusion.find_window_effect(_SUSPECT_DEVIATIONS) and not conclusion.find_failed_check():
        return False
    if epsilon is not None and not lower <= epsilon <= upper:
        return not misses.value or misses.effective_count >= _PRECISE_COUNT / 2
    lower, upper = misses.compute_limits(significance)
    return misses.effective_count >= _PRECISE_COUNT and upper - lower <= 2 * precision * misses.value


def _list_curve_goals(deadline_fit: Fit, epsilon: float) -> list[Goal]:
    """Return the probabilities, most important first, that no other search comes near."""
    covered, goals = [deadline_fit.probability], []
    for probability in epsilon, min(epsilon / 20, _CURVE_PROBABILITIES[0]), *_CURVE_PROBABILITIES:
        # A mixture also resolves the tail somewhat beyond its level.
        if not any(probability / 3 <= other <= 30 * probability for other in covered):
            covered.append(probability)
            goals.append(Goal(probability, math.inf))
    return goals


def _create_design(type_index: int, fits: Sequence[Fit], deadline: float, covers_tail: bool) -> Design:
    """Return the mixture of all `fits`, of which the first is for the deadline."""
    has_shallow_fit = any(fit.probability > fits[0].probability for fit in fits)
    shallow_components = fits[0].shallow_components if covers_tail and not has_shallow_fit else []
    weights, fitted_fraction = [], 1 - _NOMINAL_FRACTION - _SHALLOW_FRACTION * len(shallow_components)
    for rank, fit in enumerate(fits):
        fraction = fitted_fraction if len(fits) == 1 else _DEADLINE_FRACTION
        fraction = (fitted_fraction - _DEADLINE_FRACTION) / (len(fits) - 1) if rank else fraction
        weights += (fraction * select_weights(fit.contributions)).tolist()
    weights += [_SHALLOW_FRACTION] * len(shallow_components)
    lead, horizon, lag_unit = np.max([fit.window for fit in fits], axis=0).tolist()
    components = [component for fit in fits for component in fit.components] + shallow_components
    miss_delay = deadline if fits[0].level > 0.999 * deadline else fits[0].level
    window = Window(lead, horizon, lag_unit)
    return Design(type_index, components, np.array([*weights, _NOMINAL_FRACTION]), window, miss_delay)
