"""Testing candidate plans on fresh draws, with one error probability for all of them."""

import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from vecsim.control import Setup
from vecsim.core.arrays import Booleans, Floats
from vecsim.engine.measurements import Measurements
from vecsim.results.estimation import Estimator
from vecsim.results.intervals import MINIMUM_REPLICATIONS, SignificanceLevels
from vecsim.results.summary_types import RunSummary, TargetAssessment
from vecsim.studies.experiment import Experiment
from vecsim.studies.planning.sampling import SEARCH_REPLICA, design_confirmation, estimate_replication_work
from vecsim.studies.planning.tail_sampler import TailSampler, explain_missing_estimate
from vecsim.studies.replicas import merge_measurements, run_replicas
from vecsim.studies.result import Result
lazy from vecsim.results.tail_targets import RareEventSample

_MAXIMUM_RARE_EPSILON = 1e-4  # above it, a target is undecided for a reason that rare-event estimation does not remove


class Schedule(NamedTuple):
    """The interim analyses of one attempt. Work is in units of one task."""

    initial_work: float
    maximum_work: float
    growth: float = 3.0  # of the sample, from one analysis to the next
    level_ratio: float = 1.0  # of each analysis's error probability to that of the one before

    def list_analyses(self, setup: Setup) -> list[tuple[int, float]]:
        """The total number of replications at each analysis, and its fraction of the error probability.

        The scenario's `replications` is a minimum for the first analysis, and there are at least two analyses.
        """
        work, minimum = estimate_replication_work(setup), setup.scenario.replications
        first = max(round(self.initial_work / work), MINIMUM_REPLICATIONS, minimum)
        last = max(self.maximum_work / work, self.growth * first)
        counts = np.geomspace(first, last, 1 + round(math.log(last / first, self.growth))).round().astype(int)
        weights = self.level_ratio ** np.arange(len(counts))
        return list(zip(counts.tolist(), (weights / weights.sum()).tolist(), strict=True))


class Evidence(NamedTuple):
    """A sample of one candidate."""

    result: Result
    measured: Measurements
    work: float  # that the sample took
    affordable_factor: float  # by which the schedule could still have multiplied the sample


class Confirmation:
    """Attempt k spends 2^-k of the error probability, and divides that among its interim analyses.

    The sample sizes are fixed before an attempt starts, and no replica is used twice. A rare-event estimate counts as
    an attempt of its own, so it takes nothing from an attempt that plain simulation decides.
    """

    def __init__(self, jobs: int | None) -> None:
        self._jobs, self._attempt_count, self._next_replica = jobs, 0, 2 * SEARCH_REPLICA
        self.tail_sampler = TailSampler(jobs)

    def measure_sample(self, setup: Setup, schedule: Schedule) -> Evidence:
        """A sample like an attempt's first. It supports no verdict, so it spends no error probability."""
        designed = design_confirmation(setup, schedule.initial_work, schedule.maximum_work)
        count, _ = schedule.list_analyses(designed)[0]
        measured = self._simulate_replications(designed, count, None)
        result = Experiment(designed, with_bounds=False).build_result("plan", measured)
        return Evidence(result, measured, count * estimate_replication_work(designed), 1.0)

    def run_attempt(
        self,
        setup: Setup,
        schedule: Schedule,
        should_stop: Callable[[Evidence], bool] | None = None,
        *,
        is_rare: Booleans | None = None,
    ) -> Evidence:
        """Simulate for as long as the rest of `schedule` may decide at least half of the undecided targets.

        Args:
            setup: The candidate. Its scenario, with the user's duration and seed, is that of the result.
            schedule: The sample sizes.
            should_stop: Whether to abandon the candidate at an interim analysis.
            is_rare: By [type], whether to use rare-event estimation if plain simulation leaves the type undecided.
        """
        levels, epsilons = self._start_attempt(), setup.scenario.per_type("epsilon")
        rare_indices = () if is_rare is None else np.flatnonzero(is_rare & (epsilons <= _MAXIMUM_RARE_EPSILON))
        rare_names = [setup.scenario.type_names[index] for index in rare_indices]
        experiment = Experiment(design_confirmation(setup, schedule.initial_work, schedule.maximum_work))
        analyses, measured, previous_count = schedule.list_analyses(experiment.setup), None, 0
        for analysis_number, (count, fraction) in enumerate(analyses, 1):
            sample = self._simulate_replications(experiment.setup, count - previous_count, experiment.watched)
            measured, previous_count = measured + sample if measured else sample, count
            result = experiment.build_result("plan", measured, levels.scale(fraction))
            result.scenario, result.summary["looks"] = setup.scenario, analysis_number
            evidence = Evidence(
                result, measured, count * estimate_replication_work(experiment.setup), analyses[-1][0] / count
            )
            factor = min(_get_median_factor(result.summary, ()), _get_median_factor(result.summary, rare_names))
            if factor > evidence.affordable_factor:
                break
            if should_stop and should_stop(evidence):
                return evidence
        if undecided_names := [name for name in rare_names if _is_undecided(result.summary, name)]:
            estimator = experiment.make_estimator(evidence.measured, levels.scale(fraction))
            rare_events = self._estimate_tails(experiment.setup, undecided_names, estimator)
            result = experiment.build_result("plan", evidence.measured, estimator.levels, rare_events=rare_events)
            result.scenario, result.summary["looks"] = setup.scenario, analysis_number
        return evidence._replace(result=result)

    def _start_attempt(self) -> SignificanceLevels:
        self._attempt_count += 1
        return SignificanceLevels().spend_at_attempt(self._attempt_count)

    def _estimate_tails(self, setup: Setup, type_names: list[str], estimator: Estimator) -> RareEventSample:
        """An estimate for each of `type_names`, or else the reason why there is none."""
        if cause := explain_missing_estimate(setup, type_names):
            return RareEventSample({}, dict.fromkeys(type_names, cause), significance=0.0)
        return self.tail_sampler.estimate_for_confirmation(setup, type_names, estimator, self._start_attempt())

    def _simulate_replications(self, setup: Setup, count: int, watched_bounds: Floats | None) -> Measurements:
        replicas = range(self._next_replica, self._next_replica + count)
        self._next_replica = replicas.stop
        return merge_measurements(run_replicas(setup, replicas, self._jobs, watched_bounds))


def _list_targets(summary: RunSummary, type_name: str) -> list[TargetAssessment]:
    """The type's target over all sites, followed by that at each site."""
    return [summary["types"][type_name], *(site["types"][type_name] for site in summary.get("sites", ()))]


def _is_undecided(summary: RunSummary, type_name: str) -> bool:
    return any(entry["meets_target"] == "undecided" for entry in _list_targets(summary, type_name))


def _get_median_factor(summary: RunSummary, ignored_names: Collection[str]) -> float:
    """The factor on the sample size that would decide half of the targets that a larger sample can decide at all."""
    entries = [
        entry for name in summary["types"] if name not in ignored_names for entry in _list_targets(summary, name)
    ]
    factors = sorted(filter(None, (entry["simulation_factor_to_decide"] for entry in entries)))
    return factors[(len(factors) - 1) // 2] if factors else math.inf
