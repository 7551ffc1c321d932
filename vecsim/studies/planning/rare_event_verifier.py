"""Verifying one site's plan where some misses are too rare for plain simulation to count."""

from typing import NamedTuple

import numpy as np

from vecsim.control.static_allocation import make_constant_setup
from vecsim.core.arrays import Booleans, Floats
from vecsim.core.errors import InputError
from vecsim.scenario import Scenario
from vecsim.studies.planning.confirmation import Confirmation
from vecsim.studies.planning.feasibility import make_idle_scenario
from vecsim.studies.planning.mean_traffic import compute_mean_task_rates, estimate_mean_traffic
from vecsim.studies.planning.space import with_allocation
from vecsim.studies.planning.surrogate import SurrogateEvaluator, compute_estimated_excess
from vecsim.studies.planning.tail_sampler import explain_missing_estimate
from vecsim.studies.planning.verifiers import SimulationVerifier, Verifier, find_met_targets, has_martingale_bound
from vecsim.studies.result import Result

_MAXIMUM_CALIBRATIONS, _EXPLORING_CALIBRATIONS = 8, 3
_MAXIMUM_MISS_RATIO = 0.5  # of epsilon, at which a confirmation and any later estimate can still give `yes`
_EXCESS_TOLERANCE = 0.03  # a surrogate that overstates the excess by more is worth another search
_OFFSET_STEP = 0.01  # added to a type's excess for each candidate at which it fails
_MAXIMUM_FAILED_CHECKS = 2  # confirmations whose estimate fails its own checks, after which a type is given up


def create_simulation_verifier(scenario: Scenario, jobs: int | None) -> Verifier:
    """Return the verifier of `--by simulation`, which uses rare-event estimation only for the types that need it.

    Raises:
        InputError: If neither method can confirm a type's target, and a bound could certify it instead.
    """
    confirmation = Confirmation(jobs)
    plain = SimulationVerifier(scenario, confirmation, jobs)
    if plain.is_verifiable.all():
        return plain
    type_names = [scenario.type_names[index] for index in np.flatnonzero(~plain.is_verifiable)]
    setup = make_constant_setup(scenario, make_idle_scenario(estimate_mean_traffic(scenario)).allocations[0])
    if not (cause := explain_missing_estimate(setup, type_names)):
        return RareEventVerifier(scenario, plain, confirmation, jobs)
    if has_martingale_bound(scenario):
        raise InputError(
            f"`--by simulation` cannot confirm `tasks.{type_names[0]}.epsilon`: its misses are too rare for plain "
            f"simulation, and there is no rare-event estimate, as {cause}. Use `--by bound`."
        )
    return plain


class _Calibration(NamedTuple):
    """The outcome of one estimate. Arrays are by [type], and false for the types that plain simulation confirms."""

    is_failing: Booleans  # the miss rate is too close to epsilon, or over it
    is_overstated: Booleans  # the surrogate made the target bind, and it does not


class RareEventVerifier(Verifier):
    """Calibrates a surrogate at each candidate until it predicts the estimate there, and then confirms the candidate.

    Args:
        scenario: One site with stationary vehicles, for which rare-event estimation is supported.
        plain: Verifies the other types. The types that it finds unverifiable are those with rare misses.
        confirmation: That of `plain`.
        jobs: The number of workers, or None for one per core.
    """

    def __init__(
        self, scenario: Scenario, plain: SimulationVerifier, confirmation: Confirmation, jobs: int | None
    ) -> None:
        self._plain, self._sampler, self._is_rare = plain, confirmation.tail_sampler, ~plain.is_verifiable
        self._type_indices = {scenario.type_names[index]: int(index) for index in np.flatnonzero(self._is_rare)}
        self._has_common_types = bool((~self._is_rare & (compute_mean_task_rates(scenario) > 0)).any())
        idle_miss_rates = None if has_martingale_bound(scenario) else self._estimate_idle_miss_rates(scenario)
        self.evaluator: SurrogateEvaluator = SurrogateEvaluator(plain.evaluator, self._is_rare, idle_miss_rates, jobs)
        self.minimum_slacks, self.is_verifiable = plain.minimum_slacks, np.ones(len(scenario.tasks), bool)
        self._calibration_count, self._failed_check_counts = 0, np.zeros(len(scenario.tasks), int)
        self._fallback: tuple[Scenario, Floats] | None = None  # the last unconfirmed candidate that no type failed

    def verify_plan(self, planned: Scenario) -> Result:
        return self._plain.verify_plan(planned)

    def check_candidate(self, planned: Scenario, search_excess: Floats) -> Result | None:
        """Once the calibrations are used up, it may verify an earlier candidate instead of `planned`."""
        needs_plain_calibration = self._has_common_types and not self._plain.is_calibrated
        if needs_plain_calibration:
            self._plain.check_candidate(planned, search_excess)
        is_failing, is_overstated = self._calibrate_surrogate(planned, _EXCESS_TOLERANCE)
        if not is_failing.any():
            self._fallback = planned, search_excess
        elif self._calibration_count > _EXPLORING_CALIBRATIONS:
            self.evaluator.offsets += _OFFSET_STEP * is_failing
        can_improve = (is_failing | is_overstated).any() and self._calibration_count < _MAXIMUM_CALIBRATIONS
        if needs_plain_calibration or can_improve:
            return None
        (planned, search_excess), self._fallback = self._fallback or (planned, search_excess), None
        return self._confirm_candidate(planned, search_excess)

    def refine_evaluator(self, nearest: Scenario | None) -> bool:
        """Only an estimate may find a scenario infeasible, as the surrogate may overstate the delay."""
        if super().refine_evaluator(nearest):
            return True
        if nearest is None or self._calibration_count >= _MAXIMUM_CALIBRATIONS:
            return False
        return bool(self._calibrate_surrogate(nearest, _EXCESS_TOLERANCE / 3).is_overstated.any())

    def _confirm_candidate(self, planned: Scenario, search_excess: Floats) -> Result:
        result = self._plain.check_candidate(planned, search_excess) if self._has_common_types else None
        result = result or self._plain.verify_plan(planned)
        self.evaluator.offsets += 2 * _OFFSET_STEP * (self._is_rare & ~find_met_targets(result))
        for type_name, type_index in self._type_indices.items():
            details = result.summary["types"][type_name].get("method", {}).get("rare_events")
            self._failed_check_counts[type_index] += bool(details and details["failed_check"])
        self.minimum_slacks = self._plain.minimum_slacks
        can_estimate = self._is_rare & (self._failed_check_counts < _MAXIMUM_FAILED_CHECKS)
        self.is_verifiable = self._plain.is_verifiable | can_estimate
        return result

    def _calibrate_surrogate(self, planned: Scenario, tolerance: float) -> _Calibration:
        """Estimate the tails of `planned`. An error of the predicted excess up to `tolerance` counts as none."""
        self._calibration_count += 1
        self.evaluator.is_coarse = False
        setup = self._plain.design_check(make_constant_setup(planned, planned.fixed_allocation))
        excess, is_failing = np.zeros(len(planned.tasks)), np.zeros(len(planned.tasks), bool)
        for type_name, estimate in self._sampler.estimate_for_search(setup, self._type_indices).items():
            task, type_index = planned.tasks[type_name], self._type_indices[type_name]
            target = self._plain.evaluator.target_miss_rates[type_index]
            excess[type_index] = compute_estimated_excess(estimate, task.deadline, target)
            is_failing[type_index] = estimate.miss_rate > _MAXIMUM_MISS_RATIO * task.epsilon
        predicted = self.evaluator.calibrate_surrogate(planned, excess)
        is_binding = predicted + self.evaluator.offsets > -_EXCESS_TOLERANCE
        return _Calibration(is_failing, self._is_rare & is_binding & (excess < predicted - tolerance))

    def _estimate_idle_miss_rates(self, scenario: Scenario) -> Floats:
        """By [type, link], with little traffic and an instant server. It is 0 for the types with common misses."""
        traffic = estimate_mean_traffic(scenario)
        idle, miss_rates = make_idle_scenario(traffic), np.zeros(traffic.link_rates.shape)
        for link_index in np.flatnonzero(traffic.is_link_up):
            planned = with_allocation(idle.scenario, idle.allocations[link_index])
            setup = make_constant_setup(planned, planned.fixed_allocation)
            estimates = self._sampler.estimate_for_search(setup, self._type_indices, stops_at_verdict=True)
            for type_name, estimate in estimates.items():
                miss_rates[self._type_indices[type_name], link_index] = estimate.miss_rate
        return miss_rates
