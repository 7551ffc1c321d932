"""Evaluators: how far an allocation is from each type's target, by simulation or by a rigorous bound."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from vecsim.bounds import delay_bounds
from vecsim.bounds.scenario_bounds import BoundCache, get_lowest_rigorous
from vecsim.control.static_allocation import make_constant_setup
from vecsim.core.arrays import Booleans, Floats
from vecsim.engine.measurements import Measurements
from vecsim.models import Capability
from vecsim.results.delays import Delays
from vecsim.results.summary import compute_measured_cost
from vecsim.scenario import Allocation, Scenario
from vecsim.scenario.dependence import analyse_dependence
from vecsim.scenario.link_usage import compute_link_usage
from vecsim.studies.planning.mean_traffic import (
    MeanTraffic,
    can_reroute,
    compute_mean_task_rates,
    estimate_mean_traffic,
    has_measured_cost,
)
from vecsim.studies.planning.sampling import (
    SEARCH_REPLICA,
    SearchDesign,
    design_replicated_search,
    get_maximum_unstable_duration,
    needs_replications,
    with_window,
)
from vecsim.studies.replicas import merge_measurements, run_replicas
from vecsim.studies.workers import run_in_parallel
lazy from vecsim.studies.radio_work import estimate_radio_work_rate

UNBOUNDED_EXCESS = 10.0  # the excess of a type whose delay has no bound
LOG_ODDS_PER_EXCESS = 5  # about the slope of an exponential tail at a miss rate of 0.01

_SEARCH_TASKS, _MAX_SEARCH_TASKS, _FADING_BLOCKS = 2.5e6, 1e7, 5000
_MIN_TAIL_EVENTS = 600  # beyond a quantile that is read from the sample, and not extrapolated
_DROP_FRACTION = 0.98  # of the allowed misses, that drops may take
_COARSE_FRACTION, _MIN_COARSE_REPLICATIONS = 1 / 8, 4  # of a trial's sample
_GROWTH_EXCESS = 0.05  # of a trace whose backlog grows, which never gets a `yes`


class Evaluation(NamedTuple):
    """Of one allocation."""

    excess: Floats  # [type]: ln(delay at the target's probability / deadline); at most 0 is feasible
    flow_miss_rates: Floats  # [type, link]
    cost: float  # per second
    drop_rates: Floats  # [type]
    cause_counts: Floats | None = None  # [type, cause]: the misses, where the engine attributes them
    miss_rates: Floats | None = None  # [type]; None for a bound
    bound_reasons: Sequence[str | None] = ()  # [type]: why it has no bound; empty for a simulation


class Evaluator(ABC):
    """Evaluates allocations for a search.

    Args:
        type_count: The number of task types.
        jobs: The number of workers, or None for one per core.

    Attributes:
        offsets: Added to each type's excess. They correct the evaluator's bias, as measured by longer checks.
        evaluation_count: The number of allocations evaluated so far.
        is_expensive: Whether an evaluation costs enough that a search should start coarse, and resume locally.
        is_coarse: Whether evaluations use a fraction of the sample.
    """

    def __init__(self, type_count: int, jobs: int | None) -> None:
        self.offsets, self.evaluation_count, self._jobs = np.zeros(type_count), 0, jobs
        self.is_expensive = self.is_coarse = False
        self._traffic: MeanTraffic | None = None

    def evaluate_allocations(self, scenario: Scenario, allocations: list[Allocation]) -> list[Evaluation]:
        """Return an evaluation of each of `allocations` in `scenario`, with the `offsets` added."""
        self.evaluation_count += len(allocations)
        if not self._traffic or self._traffic.scenario is not scenario:
            self._traffic = estimate_mean_traffic(scenario)
            self._prepare_scenario(self._traffic)
        evaluations = self._compute_evaluations(self._traffic, allocations)
        return [evaluation._replace(excess=evaluation.excess + self.offsets) for evaluation in evaluations]

    def estimate_cost(self, planned: Scenario) -> float:
        """Return the cost per second of the fixed allocation of `planned`. It simulates only if it must."""
        if has_measured_cost(planned):
            return self.evaluate_allocations(planned, [planned.fixed_allocation])[0].cost
        return estimate_mean_traffic(planned).compute_cost_rates(planned.fixed_allocation)["total"]

    @abstractmethod
    def _prepare_scenario(self, traffic: MeanTraffic) -> None:
        """Cache what all allocations in `traffic.scenario` have in common."""

    @abstractmethod
    def _compute_evaluations(self, traffic: MeanTraffic, allocations: list[Allocation]) -> list[Evaluation]: ...


class BoundEvaluator(Evaluator):
    """Uses the lowest rigorous bound."""

    def _prepare_scenario(self, traffic: MeanTraffic) -> None:
        self._cache = BoundCache(traffic.scenario)

    def _compute_evaluations(self, traffic: MeanTraffic, allocations: list[Allocation]) -> list[Evaluation]:
        calls = [(self._cache, traffic, allocation) for allocation in allocations]
        return list(run_in_parallel(_evaluate_by_bound, calls, self._jobs, compiled=True))


class SimulationEvaluator(Evaluator):
    """Uses common random numbers for all allocations, so that small differences exceed the noise.

    Args:
        target_miss_rates: By [type], the miss rates at which the excess is 0.
        jobs: The number of workers, or None for one per core.
        is_expensive: Whether the engine follows vehicles one by one. The evaluator then starts coarse.
    """

    def __init__(self, target_miss_rates: Floats, jobs: int | None, *, is_expensive: bool = False) -> None:
        super().__init__(len(target_miss_rates), jobs)
        self.is_expensive = self.is_coarse = is_expensive
        self.target_miss_rates = target_miss_rates
        self._design: SearchDesign | None = None

    def _prepare_scenario(self, traffic: MeanTraffic) -> None:
        # The design must not depend on the allocation, so it is made for a split in proportion to the capacities.
        rates, type_count = traffic.link_rates, len(traffic.link_rates)
        typical = Allocation(np.full(type_count, 1 / type_count), rates / rates.sum(axis=1, keepdims=True))
        setup = make_constant_setup(traffic.scenario, typical)
        self._design = design_replicated_search(setup, _SEARCH_TASKS) if needs_replications(setup) else None

    def _compute_evaluations(self, traffic: MeanTraffic, allocations: list[Allocation]) -> list[Evaluation]:
        fraction = _COARSE_FRACTION if self.is_coarse else 1.0
        if design := self._design:
            count = min(max(round(design.replications * fraction), _MIN_COARSE_REPLICATIONS), design.replications)
            replicas = range(SEARCH_REPLICA, SEARCH_REPLICA + count)
            return [
                self._simulate_allocation(traffic, design.scenario, allocation, replicas, self._jobs)
                for allocation in allocations
            ]
        scenario, replicas = _design_long_run(traffic, allocations, fraction), range(SEARCH_REPLICA, SEARCH_REPLICA + 1)
        calls = [(traffic, scenario, allocation, replicas, 1) for allocation in allocations]
        return list(run_in_parallel(self._simulate_allocation, calls, self._jobs, compiled=True))

    def _simulate_allocation(
        self, traffic: MeanTraffic, scenario: Scenario, allocation: Allocation, replicas: range, jobs: int | None
    ) -> Evaluation:
        measured = merge_measurements(run_replicas(make_constant_setup(scenario, allocation), replicas, jobs))
        dropped = measured.measured_dropped
        task_counts = measured.histogram.sum(axis=-1) + dropped
        costs = (
            compute_measured_cost(scenario, measured)
            if has_measured_cost(scenario)
            else traffic.compute_cost_rates(allocation)
        )
        return Evaluation(
            compute_measured_excess(scenario, measured, self.target_miss_rates),
            (measured.late + dropped) / np.maximum(task_counts, 1),
            costs["total"],
            dropped.sum(axis=1) / np.maximum(task_counts.sum(axis=1), 1),
            measured.sites.by_time["causes"].sum(axis=(0, 2)) if measured.sites else None,
            (measured.late + dropped).sum(axis=1) / np.maximum(task_counts.sum(axis=1), 1),
        )


def compute_measured_excess(scenario: Scenario, measured: Measurements, target_miss_rates: Floats) -> Floats:
    """Return ln(delay quantile / deadline) by [type], at `target_miss_rates`. Too many drops make it positive."""
    uses_miss_rates = find_miss_rate_types(scenario)
    excess = np.array(
        [
            _compute_excess(Delays(scenario, measured, type_index), miss_rate, bool(uses_miss_rates[type_index]))
            for type_index, miss_rate in enumerate(target_miss_rates)
        ]
    )
    is_growing = measured.misses.types.growing >= measured.misses.replications / 2
    is_trace = np.array([bool(task.trace) for task in scenario.tasks.values()])
    return np.where(is_growing & is_trace, np.maximum(excess, _GROWTH_EXCESS), excess)


def find_miss_rate_types(scenario: Scenario) -> Booleans:
    """Return by [type] whether its excess must follow its miss rate, as a delay quantile alone may hide misses.

    `drop_late` censors the delays at the deadline, and the rows of a trace may have deadlines of their own. With
    partial duplication, or any model of single vehicles, the tail is a mixture whose rare part an extrapolation misses.
    """
    return scenario.per_type("drop_late") | bool(scenario.find_keys(Capability.NEEDS_VEHICLE_STATE))


def _design_long_run(traffic: MeanTraffic, allocations: list[Allocation], fraction: float) -> Scenario:
    """One replication with enough tasks and enough fading blocks on every link, or a `fraction` of that."""
    scenario = traffic.scenario
    task_rate, links = compute_mean_task_rates(scenario).sum(), scenario.links.values()
    block_s = max((link.coherence or 0.0 for link in links if link.nakagami_m or link.has_kernel), default=0.0)
    if any(link.is_cellular for link in links):  # a trial has the same work as on other links
        task_rate += estimate_radio_work_rate(scenario)
    seconds = max(_SEARCH_TASKS / task_rate, min(_FADING_BLOCKS * block_s, _MAX_SEARCH_TASKS / task_rate))
    loads = [load for allocation in allocations for load in traffic.compute_loads(*allocation)]
    has_unknown_loads = can_reroute(scenario) or scenario.duplicate_links.any()
    if has_unknown_loads or any(load.overloaded and not load.drops for load in loads):
        seconds = min(seconds, get_maximum_unstable_duration(scenario))
    warmup_s = seconds * fraction / 100
    if any(link.is_cellular for link in links):
        setup = make_constant_setup(scenario, allocations[0])
        adaptation_s = analyse_dependence(scenario, setup.loads, seconds, 1).adaptation_times.max()
        warmup_s = max(warmup_s, min(float(adaptation_s), seconds))
    return with_window(scenario, warmup_s, seconds * fraction * 0.98)


def _compute_excess(delays: Delays, miss_rate: float, uses_miss_rate: bool) -> float:
    if not delays.count:
        return UNBOUNDED_EXCESS if delays.dropped else -UNBOUNDED_EXCESS
    if not delays.completed:
        return UNBOUNDED_EXCESS
    drop_rate = delays.dropped / (delays.count + delays.dropped)
    if uses_miss_rate:
        return _compute_miss_rate_excess(delays, drop_rate, miss_rate)
    tail = max(miss_rate - drop_rate, miss_rate * (1 - _DROP_FRACTION))
    excess = _extrapolate_excess(delays, tail, 0.0)
    drop_excess = math.log(max(drop_rate, 1e-300) / (_DROP_FRACTION * miss_rate)) / LOG_ODDS_PER_EXCESS
    return max(excess, drop_excess) if drop_excess <= 0 else max(excess, 0) + drop_excess


def _compute_miss_rate_excess(delays: Delays, drop_rate: float, miss_rate: float) -> float:
    """The larger of two measures: from the delay quantile, and from the odds of a miss against `miss_rate`."""
    odds_excess = float(logit(delays.miss_rate) - logit(miss_rate)) / LOG_ODDS_PER_EXCESS
    return min(max(_extrapolate_excess(delays, miss_rate, drop_rate), odds_excess), UNBOUNDED_EXCESS)


def _extrapolate_excess(delays: Delays, tail: float, censored_fraction: float) -> float:
    """ln((1 - `tail`) quantile / deadline), where a `censored_fraction` of all tasks exceed every delay in `delays`.

    A quantile beyond the sample is extrapolated linearly in the logarithm of the tail probability.
    """

    def get_quantile(probability: float) -> float:
        return delays.quantile(max((probability - censored_fraction) / (1 - censored_fraction), 1e-300))

    observed_tail = max(tail, min(_MIN_TAIL_EVENTS / delays.count, 0.05), censored_fraction)
    delay = get_quantile(observed_tail)
    delay += (delay - get_quantile(min(8 * observed_tail, 1 - 1e-9))) * math.log(observed_tail / tail, 8)
    return math.log(max(delay, 1e-30) / delays.task.deadline)


def _evaluate_by_bound(cache: BoundCache, traffic: MeanTraffic, allocation: Allocation) -> Evaluation:
    scenario = cache.scenario
    bounds, deadlines = delay_bounds(scenario, allocation, cache=cache), scenario.per_type("deadline")
    type_bounds = [get_lowest_rigorous(by_name) for by_name in bounds.types.values()]
    delays = np.array([bound.delay_s or np.inf for bound in type_bounds])
    link_usage = compute_link_usage(scenario, allocation.link_split, allocation.duplication)
    miss_rates = np.zeros(allocation.link_split.shape)
    for type_index, link_index in np.argwhere(link_usage.plain + link_usage.copies).tolist():
        bound = get_lowest_rigorous(bounds.of_flow(scenario.type_names[type_index], scenario.link_names[link_index]))
        # With copies or blockage, only the whole type has a bound.
        bound = type_bounds[type_index] if bound.delay_s is None and type_bounds[type_index].delay_s else bound
        miss_rates[type_index, link_index] = bound.tail(deadlines[type_index])
    excess = np.minimum(np.log(delays / deadlines), UNBOUNDED_EXCESS)
    return Evaluation(
        np.where(scenario.task_rates > 0, excess, -UNBOUNDED_EXCESS),
        miss_rates,
        traffic.compute_cost_rates(allocation)["total"],
        np.zeros(len(excess)),
        bound_reasons=[bound.reason for bound in type_bounds],
    )
