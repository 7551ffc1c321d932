"""Verifiers, which decide whether a plan meets its targets: by simulation on fresh draws, or by a rigorous bound."""

import math
from abc import ABC, abstractmethod

import numpy as np

from vecsim.bounds.preconditions import explain_missing_traffic, explain_unsupported_models
from vecsim.control import Setup
from vecsim.control.static_allocation import make_constant_setup
from vecsim.core.arrays import Booleans, Floats
from vecsim.core.errors import InputError
from vecsim.models import Capability
from vecsim.scenario import Scenario
from vecsim.scenario.dependence.link_traces import compute_confirmable_miss_rates
from vecsim.studies.bound import bound_setup
from vecsim.studies.planning.confirmation import Confirmation, Evidence, Schedule
from vecsim.studies.planning.evaluators import BoundEvaluator, Evaluator, SimulationEvaluator, compute_measured_excess
from vecsim.studies.planning.mean_traffic import compute_mean_task_rates
from vecsim.studies.planning.sampling import design_confirmation, needs_replications
from vecsim.studies.result import Result

_MIN_TASKS, _USUAL_TASKS, _MAX_TASKS = 1e7, 2e8, 4e9
_USUAL_TASKS_WITH_VEHICLE_STATE, _MAX_TASKS_WITH_VEHICLE_STATE = 5e7, 1e9  # each task takes longer to simulate
_PRIOR_BURST_SIZE = 30  # misses from one cause, until a calibration has measured it
_STANDARD_ERRORS, _MIN_STANDARD_ERRORS = 5, 3  # between the search's target and epsilon
_MIN_MISSES = 400
# Numbers of bursts that the allowed misses must hold: for a queue to reach steady state, and for any `yes`.
_STEADY_STATE_BURSTS, _MIN_BURSTS = 40, 12
_MAX_CALIBRATIONS, _CALIBRATION_TOLERANCE = 3, 0.1
_BINDING_EXCESS = -0.3  # a type below it is so far from its target that a small sample confirms it


def find_met_targets(result: Result) -> Booleans:
    """By [type]: whether a one-site result confirms or certifies the target. A type with no tasks meets it."""
    entries = result.summary["types"].values()
    is_met = [entry["meets_target"] == "yes" if "meets_target" in entry else entry["certified"] for entry in entries]
    return np.array(is_met, bool) | (compute_mean_task_rates(result.scenario) == 0)


class Verifier(ABC):
    """Verifies candidates, and corrects the search's evaluator from each outcome."""

    evaluator: Evaluator
    minimum_slacks: Floats  # [type]: the minimum 1 - load at which a queue's steady state can be shown
    is_verifiable: Booleans  # [type]: whether an affordable check can show that the target is met

    @abstractmethod
    def verify_plan(self, planned: Scenario) -> Result:
        """Return the verdicts for the fixed allocation of `planned`."""

    @abstractmethod
    def check_candidate(self, planned: Scenario, search_excess: Floats) -> Result | None:
        """Verify `planned`, and correct the evaluator, which gave it `search_excess` by [type].

        Returns None if the check only calibrated the evaluator.
        """

    def refine_evaluator(self, nearest: Scenario | None) -> bool:
        """Improve the evaluator after a search found no feasible point. Returns whether to search again.

        Args:
            nearest: The candidate that violates the targets least, or None if every allocation overloads a resource.
        """
        was_coarse, self.evaluator.is_coarse = self.evaluator.is_coarse, False
        return was_coarse


class BoundVerifier(Verifier):
    """Certifies with the lowest rigorous bound. Raises InputError if `scenario` has none at any allocation."""

    def __init__(self, scenario: Scenario, jobs: int | None) -> None:
        require_bound(scenario)
        self.evaluator = BoundEvaluator(len(scenario.tasks), jobs)
        self.evaluator.offsets += 0.002
        self.minimum_slacks, self.is_verifiable = np.zeros(len(scenario.tasks)), np.ones(len(scenario.tasks), bool)

    def verify_plan(self, planned: Scenario) -> Result:
        return bound_setup(make_constant_setup(planned, planned.fixed_allocation), "plan")

    def check_candidate(self, planned: Scenario, search_excess: Floats) -> Result:
        result = self.verify_plan(planned)
        self.evaluator.offsets += ~find_met_targets(result) * (0.004 - np.minimum(search_excess, 0))
        return result


def require_bound(scenario: Scenario) -> None:
    """Raise InputError if some type of `scenario` has no rigorous bound, whatever the allocation and the load."""
    if reason := _explain_missing_bound(scenario):
        raise InputError(f"`--by bound` needs a rigorous bound, but {reason}. Leave out `--by bound`.")
    if key := scenario.vehicles.mobility_key:
        problem = f"`--by bound` plans one site whose vehicles have no positions, but `vehicles.{key}` is set"
        raise InputError(f"{problem}. Leave out `--by bound`, and check the plan with `bound`.")


def has_martingale_bound(scenario: Scenario) -> bool:
    """Return whether every type of `scenario` has a `martingale` bound at some allocation and load."""
    has_queue_limit = scenario.server.queue_limit or any(link.queue_limit for link in scenario.links.values())
    is_general = scenario.find_keys(Capability.HAS_ONLY_MGF_BOUND | Capability.HAS_NO_BOUND)
    return not (has_queue_limit or is_general or _explain_missing_bound(scenario))


def _explain_missing_bound(scenario: Scenario) -> str | None:
    """Return why some type of `scenario` has no rigorous bound at any allocation, or None."""
    if reason := explain_unsupported_models(scenario):
        return reason
    for (name, task), task_rate in zip(scenario.tasks.items(), scenario.task_rates, strict=True):
        if task_rate and (reason := explain_missing_traffic(scenario, name)):
            return reason
        for key, distribution in ("size", task.size), ("cycles", task.work):
            if task_rate and not distribution.mgf_limit:
                return f"`tasks.{name}.{key}` has a heavy tail (a `cap` would end it)"
    return None


class SimulationVerifier(Verifier):
    """Confirms on fresh draws. The search targets a miss rate far enough below epsilon for an affordable check.

    Work is in units of one task. A type's *burst work* is the work in which the allowed misses amount to one burst.

    Args:
        scenario: One site with stationary vehicles.
        confirmation: Runs the checks. It estimates the types that are not verifiable, where it can.
        jobs: The number of workers, or None for one per core.
    """

    def __init__(self, scenario: Scenario, confirmation: Confirmation, jobs: int | None) -> None:
        self._epsilons, task_rates = compute_confirmable_miss_rates(scenario), compute_mean_task_rates(scenario)
        allowed_misses = np.where(task_rates > 0, self._epsilons * task_rates / task_rates.sum(), 1.0)  # per task
        has_vehicle_state = scenario.find_keys(Capability.NEEDS_VEHICLE_STATE)
        self._work_limit = _MAX_TASKS_WITH_VEHICLE_STATE if has_vehicle_state else _MAX_TASKS
        self._usual_work = min(_USUAL_TASKS, _USUAL_TASKS_WITH_VEHICLE_STATE if has_vehicle_state else math.inf)
        self.is_verifiable = _MIN_MISSES / allowed_misses <= self._work_limit
        self._prior_burst_work = _PRIOR_BURST_SIZE / allowed_misses
        self.evaluator: SimulationEvaluator = SimulationEvaluator(
            self._epsilons, jobs, is_expensive=bool(has_vehicle_state)
        )
        self._minimum_work = (_MIN_MISSES / allowed_misses).max(initial=_MIN_TASKS, where=self.is_verifiable)
        self._work = max(self._set_targets(self._prior_burst_work), self._minimum_work)
        # A queue's burst holds about 2 / slack^2 tasks.
        self.minimum_slacks = np.sqrt(2 * _STEADY_STATE_BURSTS / (allowed_misses * self._usual_work)).clip(0.002, 0.1)
        self._confirmation, self.is_calibrated = confirmation, False
        self._calibration_count = self._attempt_count = 0

    def verify_plan(self, planned: Scenario) -> Result:
        setup = make_constant_setup(planned, planned.fixed_allocation)
        schedule = Schedule(_MIN_TASKS, self._get_maximum_work())
        return self._confirmation.run_attempt(setup, schedule, is_rare=~self.is_verifiable).result

    def design_check(self, setup: Setup) -> Setup:
        """Copy `setup` with the warm-up and the window that `verify_plan` uses."""
        return design_confirmation(setup, _MIN_TASKS, self._get_maximum_work())

    def check_candidate(self, planned: Scenario, search_excess: Floats) -> Result | None:
        """The first checks only calibrate. Later ones share one error probability."""
        setup = make_constant_setup(planned, planned.fixed_allocation)
        if not self.is_calibrated:
            self._calibrate_evaluator(setup, search_excess)
            return None
        self._attempt_count += 1
        evidence = self._confirmation.run_attempt(
            setup, self._make_schedule(search_excess), is_rare=~self.is_verifiable
        )
        if (is_unmet := ~find_met_targets(evidence.result) & self.is_verifiable).any():
            bias = self._measure_bias(planned, evidence, search_excess)
            self.evaluator.offsets += np.where(is_unmet, np.maximum(bias, 0) + 0.005 * self._attempt_count, 0)
            self.minimum_slacks = np.minimum(self.minimum_slacks * np.where(is_unmet, 2, 1), 0.5)
            self._work = min(self._work * math.sqrt(8), self._work_limit)
        return evidence.result

    def _calibrate_evaluator(self, setup: Setup, search_excess: Floats) -> None:
        """Correct the evaluator's bias, and lower its targets if the misses come in larger bursts than assumed.

        A replicated search has few independent observations, so it is calibrated until its bias is stable.
        """
        planned, is_replicated = setup.scenario, needs_replications(setup)
        is_excess_stale, self.evaluator.is_coarse = self.evaluator.is_coarse, False
        evidence = self._confirmation.measure_sample(setup, self._make_schedule(search_excess))
        burst_work = _estimate_burst_fractions(evidence) * evidence.work / self._epsilons
        burst_work = np.maximum(burst_work, self._prior_burst_work)
        margins = 1 - self.evaluator.target_miss_rates / self._epsilons
        is_too_close = self.is_verifiable & (margins < _MIN_STANDARD_ERRORS * np.sqrt(burst_work / self._usual_work))
        if is_replicated or (is_too_close & (burst_work > self._prior_burst_work)).any():
            self.is_verifiable &= _MIN_BURSTS * burst_work <= self._work_limit
            minimum_work = (_MIN_BURSTS * burst_work).max(initial=self._work, where=self.is_verifiable)
            self._work = max(self._set_targets(burst_work) / 2, minimum_work)
            is_excess_stale = True
            self._minimum_work = (_MIN_BURSTS * burst_work).max(initial=self._minimum_work, where=self.is_verifiable)
            if (schedule := self._make_schedule(search_excess)).initial_work > 2 * evidence.work:
                evidence = self._confirmation.measure_sample(setup, schedule)
        if is_excess_stale:
            search_excess = self.evaluator.evaluate_allocations(planned, [planned.fixed_allocation])[0].excess
        bias = self._measure_bias(planned, evidence, search_excess)
        self.evaluator.offsets += bias
        self._calibration_count += 1
        is_stable = float(np.abs(bias).max(initial=0, where=self.is_verifiable)) <= _CALIBRATION_TOLERANCE
        self.is_calibrated = is_stable or not is_replicated or self._calibration_count == _MAX_CALIBRATIONS

    def _make_schedule(self, search_excess: Floats) -> Schedule:
        """Where tasks are expensive, the first checks start with the work that the types near their targets need."""
        work = self._work
        if self.evaluator.is_expensive and self._attempt_count <= 1:
            binding_work = self._required_work.max(initial=self._minimum_work, where=search_excess > _BINDING_EXCESS)
            work = min(work, binding_work)
        return Schedule(work, self._get_maximum_work(), growth=1.5, level_ratio=0.5)

    def _set_targets(self, burst_work: Floats) -> float:
        """Set the evaluator's target miss rates. Returns the work that distinguishes them from the epsilons."""
        ratios = np.clip(1 - _STANDARD_ERRORS * np.sqrt(burst_work / self._usual_work), 0.3, 0.88)
        self.evaluator.target_miss_rates = ratios * self._epsilons
        self._required_work = burst_work * (_STANDARD_ERRORS / (1 - ratios)) ** 2
        return min(float(self._required_work.max(initial=0, where=self.is_verifiable)), self._usual_work)

    def _measure_bias(self, planned: Scenario, evidence: Evidence, search_excess: Floats) -> Floats:
        excess = compute_measured_excess(planned, evidence.measured, self.evaluator.target_miss_rates)
        return np.where(compute_mean_task_rates(planned) > 0, excess - search_excess, 0)

    def _get_maximum_work(self) -> float:
        return min(max(3 * self._work, self._usual_work), self._work_limit)


def _estimate_burst_fractions(evidence: Evidence) -> Floats:
    """By [type], a burst of misses as a fraction b of the sample. It is 0 where the sample says nothing about it.

    The upper limit of the 95% interval for a miss rate p is about p + 2 sqrt(p b) + 4 b, which this solves for b.
    """
    entries = evidence.result.summary["types"].values()
    rates, limits = np.array([(entry["miss_rate"], entry["miss_rate_ci"][1]) for entry in entries], float).T
    return np.where(limits < 1, (np.sqrt(np.maximum(4 * limits - 3 * rates, 0)) - np.sqrt(rates)) ** 2 / 16, 0)
