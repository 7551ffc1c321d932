"""A cheap surrogate for targets with rare misses, whose bias is learnt from a few rare-event estimates."""

import math

import numpy as np

from vecsim.core.arrays import Booleans, Floats
from vecsim.results.tail_estimate import TailEstimate
from vecsim.scenario import Allocation, Scenario
from vecsim.studies.planning.evaluators import (
    LOG_ODDS_PER_EXCESS,
    UNBOUNDED_EXCESS,
    BoundEvaluator,
    Evaluation,
    Evaluator,
    SimulationEvaluator,
)
from vecsim.studies.planning.mean_traffic import MeanTraffic

# By which one estimate may lower the predicted excess. An estimate that loses a failure mode is far too low.
_MAXIMUM_RELAXATION = 0.12

_BOUND_BIAS = -0.35  # until it is measured: the `martingale` bound overstates the delay by about 1.4 times
_MAXIMUM_BIAS = 2.0
# Standard deviations of the bias: its constant part, the part that varies with the allocation, and a measurement's.
_CONSTANT_DEVIATION, _VARYING_DEVIATION, _NOISE_DEVIATION = 0.3, 0.1, 0.008
_LENGTH_SCALE = 1.0  # in link probabilities, and in logarithms of capacities and task rates
_FLOOR_FRACTION = 0.8  # of the target miss rate, that the links may cause when idle
_DEEPEST_PROBABILITY, _TINY = 1e-15, 1e-300
_SLOPE_SPAN = 0.1  # the fraction of a delay over which the tail's slope is measured
_MINIMUM_SLOPE_RATIO, _MAXIMUM_SLOPE_RATIO = 0.5, 3.0  # to the slope of an exponential tail


def compute_estimated_excess(estimate: TailEstimate, deadline: float, miss_rate: float) -> float:
    """Return ln(the delay that `estimate` exceeds with probability `miss_rate` / `deadline`).

    The estimate is accurate only near the deadline, or near `_DEEPEST_PROBABILITY` if that comes first. The logarithm
    of the tail is extrapolated linearly from there, with its measured slope.
    """
    is_resolved = (estimate.tail[0] >= _DEEPEST_PROBABILITY) & (estimate.delays > 0)
    delays, log_tail = estimate.delays[is_resolved], np.log(estimate.tail[0][is_resolved])
    if estimate.miss_rate >= _DEEPEST_PROBABILITY:
        delay, log_probability = deadline, math.log(estimate.miss_rate)
    elif len(delays):
        delay, log_probability = min(float(delays[-1]), deadline), float(log_tail[-1])
        if log_probability > math.log(miss_rate):  # the tail ends abruptly
            return math.log(delay / deadline)
    else:
        delay, log_probability = deadline, math.log(_DEEPEST_PROBABILITY)
    slope = max(-log_probability, 1.0)  # of -ln(tail) in units of `delay`, for an exponential tail
    if len(delays):
        measured_slope = (np.interp((1 - _SLOPE_SPAN) * delay, delays, log_tail) - log_probability) / _SLOPE_SPAN
        # A slope that is too low overstates a margin, so it is trusted only where the target is missed.
        minimum_ratio = _MINIMUM_SLOPE_RATIO if log_probability > math.log(miss_rate) else 1.0
        slope = min(max(float(measured_slope), slope * minimum_ratio), slope * _MAXIMUM_SLOPE_RATIO)
    return math.log(delay / deadline * max(1 + (log_probability - math.log(miss_rate)) / slope, _SLOPE_SPAN))


class BiasModel:
    """Gaussian-process regression of each type's bias on a vector of features. `prior` is the bias with no data."""

    def __init__(self, prior: float) -> None:
        self._prior = prior
        self._features: list[Floats] = []
        self._residuals: list[Floats] = []
        self._weights = np.zeros(0)

    def add_observation(self, features: Floats, bias: Floats) -> None:
        """Record the measured `bias` by [type] at `features`."""
        self._features.append(features)
        self._residuals.append(bias - self._prior)
        covariances = np.array([self._compute_covariances(each) for each in self._features])
        noise = _NOISE_DEVIATION**2 * np.eye(len(covariances))
        self._weights = np.linalg.solve(covariances + noise, np.array(self._residuals))

    def predict_bias(self, features: Floats) -> Floats:
        """Return the posterior mean by [type], or one number for all types before any observation."""
        return np.asarray(self._prior + self._compute_covariances(features) @ self._weights)

    def _compute_covariances(self, features: Floats) -> Floats:
        """With each observation. Features of another length, from a scenario with other links, are infinitely far."""
        squared_distances = np.array(
            [((features - each) ** 2).sum() if len(each) == len(features) else np.inf for each in self._features]
        )
        return _CONSTANT_DEVIATION**2 + _VARYING_DEVIATION**2 * np.exp(-squared_distances / (2 * _LENGTH_SCALE**2))


class SurrogateEvaluator(Evaluator):
    """Evaluates the types with rare misses by a surrogate plus its predicted bias, and the others by simulation.

    The surrogate is the `martingale` bound where one exists, and otherwise a tail extrapolated from a plain trial.

    Args:
        plain: The evaluator of the other types. Its target miss rates apply to all types.
        is_rare: By [type], whether the surrogate applies.
        idle_miss_rates: By [type, link], the miss rate of each nearly idle link, which a plain trial cannot resolve;
            or None to use the bound.
        jobs: The number of workers, or None for one per core.
    """

    def __init__(
        self, plain: SimulationEvaluator, is_rare: Booleans, idle_miss_rates: Floats | None, jobs: int | None
    ) -> None:
        super().__init__(len(is_rare), jobs)
        self.is_expensive, self.is_coarse = plain.is_expensive, plain.is_coarse
        self._plain, self._is_rare, self._idle_miss_rates = plain, is_rare, idle_miss_rates
        self._bound = BoundEvaluator(len(is_rare), jobs) if idle_miss_rates is None else None
        self._bias_model = BiasModel(_BOUND_BIAS if self._bound else 0.0)

    def calibrate_surrogate(self, planned: Scenario, excess: Floats) -> Floats:
        """Record the measured `excess` by [type] of the fixed allocation of `planned`. Returns what was predicted."""
        allocation = planned.fixed_allocation
        features = _compute_features(planned, allocation)
        surrogate_excess = self._evaluate_surrogate(planned, [allocation])[0].excess
        predicted = surrogate_excess + self._bias_model.predict_bias(features)
        bias = np.maximum(excess, predicted - _MAXIMUM_RELAXATION) - surrogate_excess
        self._bias_model.add_observation(features, bias.clip(-_MAXIMUM_BIAS, _MAXIMUM_BIAS))
        return predicted

    def _prepare_scenario(self, traffic: MeanTraffic) -> None:
        self._has_common_types = bool((~self._is_rare & (traffic.scenario.task_rates > 0)).any())

    def _compute_evaluations(self, traffic: MeanTraffic, allocations: list[Allocation]) -> list[Evaluation]:
        scenario = traffic.scenario
        surrogates = trials = self._evaluate_surrogate(scenario, allocations)
        if self._bound and self._has_common_types:
            trials = self._plain.evaluate_allocations(scenario, allocations)
        elif not self._bound:
            trials = [each._replace(excess=each.excess + self._plain.offsets) for each in surrogates]
        return [
            self._merge_evaluations(scenario, *parts) for parts in zip(allocations, surrogates, trials, strict=True)
        ]

    def _evaluate_surrogate(self, scenario: Scenario, allocations: list[Allocation]) -> list[Evaluation]:
        """With no correction of any kind."""
        self._plain.is_coarse = self.is_coarse
        evaluator = self._bound or self._plain
        evaluations = evaluator.evaluate_allocations(scenario, allocations)
        return [each._replace(excess=each.excess - evaluator.offsets) for each in evaluations]

    def _merge_evaluations(
        self, scenario: Scenario, allocation: Allocation, surrogate: Evaluation, trial: Evaluation
    ) -> Evaluation:
        """Return `trial`, with the corrected `surrogate` for the types with rare misses."""
        targets, flow_miss_rates = self._plain.target_miss_rates, surrogate.flow_miss_rates
        excess = surrogate.excess + self._bias_model.predict_bias(_compute_features(scenario, allocation))
        miss_rates = targets ** np.exp(-excess)  # of an exponential tail
        if self._idle_miss_rates is not None and self._idle_miss_rates.shape == flow_miss_rates.shape:
            floors = _compute_miss_floors(scenario, allocation, self._idle_miss_rates)
            floor_excess = np.log(np.maximum(floors, _TINY) / (_FLOOR_FRACTION * targets)) / LOG_ODDS_PER_EXCESS
            excess, miss_rates = np.maximum(excess, floor_excess), np.maximum(miss_rates, floors)
            flow_miss_rates = np.maximum(flow_miss_rates, self._idle_miss_rates)
        if trial.miss_rates is not None:
            miss_rates = np.where(self._is_rare & (trial.miss_rates == 0), miss_rates, trial.miss_rates)
        return trial._replace(
            excess=np.where(self._is_rare, np.minimum(excess, UNBOUNDED_EXCESS), trial.excess),
            flow_miss_rates=np.where(self._is_rare[:, None], flow_miss_rates, trial.flow_miss_rates),
            miss_rates=miss_rates,
        )


def _compute_features(scenario: Scenario, allocation: Allocation) -> Floats:
    """The quantities on which the bias may depend, on the scale of `_LENGTH_SCALE`."""
    server = scenario.server
    capacities = np.maximum(allocation.cpu_share, 1e-6) * server.cores * server.core_frequency
    duplication = _get_duplication(scenario, allocation)
    link_probabilities = allocation.link_split * (1 - duplication[:, None])
    sizes = np.log([server.cores, max(scenario.task_rates.sum(), _TINY)])
    return np.concatenate([np.log(capacities), sizes, duplication, link_probabilities.ravel()])


def _get_duplication(scenario: Scenario, allocation: Allocation) -> Floats:
    """By [type], the fraction of tasks that are duplicated."""
    return scenario.duplicate_links.any(axis=1) * (1.0 if allocation.duplication is None else allocation.duplication)


def _compute_miss_floors(scenario: Scenario, allocation: Allocation, idle_miss_rates: Floats) -> Floats:
    """By [type], the miss rate that no CPU share lowers, if the copies of a task miss independently."""
    duplication = _get_duplication(scenario, allocation)
    single_rates = (allocation.link_split * idle_miss_rates).sum(axis=1)
    duplicated_rates = np.where(scenario.duplicate_links, idle_miss_rates, 1).prod(axis=1)
    return (1 - duplication) * single_rates + duplication * duplicated_rates
