"""Planning one site with stationary vehicles: search, check, correct the search, and compare with the input."""

import math
from typing import NamedTuple

import numpy as np

from vecsim.results.summary_types import ObstacleEntry
from vecsim.scenario import Scenario
from vecsim.scenario.server import MAX_CORES
from vecsim.studies.options import Progress
from vecsim.studies.planning.cpu_search import CORE_FACTORS
from vecsim.studies.planning.descent import TOLERANCE, Trial
from vecsim.studies.planning.feasibility import (
    Attempt,
    Obstacle,
    find_other_start,
    find_usable_links,
    list_obstacles,
    search_feasible_point,
)
from vecsim.studies.planning.mean_traffic import estimate_mean_traffic, has_measured_cost
from vecsim.studies.planning.partial_plan import plan_savable_types
from vecsim.studies.planning.sizing import Sizing
from vecsim.studies.planning.space import SearchSpace, with_allocation
from vecsim.studies.planning.verifiers import Verifier, find_met_targets
from vecsim.studies.result import Result

_MAX_VERIFICATIONS = 5


class _SearchOutcome(NamedTuple):
    attempt: Attempt  # the last one
    result: Result | None  # of its verification; None if the attempt found no feasible point


def plan_one_site(scenario: Scenario, verifier: Verifier, sizing: Sizing | None, progress: Progress) -> Result:
    """Return the best of the search's plan, the scenario's own fixed allocation, and a plan for some of the types.

    Args:
        scenario: One with stationary vehicles. If its controller is `fixed`, that allocation is the input.
        verifier: Guides the search, and decides whether a plan meets its targets.
        sizing: The key to size first, if any.
        progress: Receives the fraction that is done.
    """

    def compute_rank_key(planned: Scenario) -> tuple[float, float]:
        cost = verifier.evaluator.estimate_cost(planned)
        return sizing.compute_rank_key(planned, cost) if sizing else (0, cost)

    has_input = scenario.controller.name.lower() == "fixed"
    base_scenario = scenario.replace({"controller": {"name": "plan"}})
    last_attempt, result = _AllocationSearch(base_scenario, verifier, sizing, progress).find_plan()
    is_input_better = has_input and result and compute_rank_key(scenario) < compute_rank_key(result.scenario)
    if result and find_met_targets(result).all() and not is_input_better:
        return _complete_summary(result, sizing, [])

    progress(0.95, "checking the scenario's own allocation")
    input_result = verifier.verify_plan(scenario) if has_input else None
    input_meets = find_met_targets(input_result) if input_result else np.zeros(len(scenario.tasks), bool)
    if input_result and input_meets.all():
        return _complete_summary(input_result, sizing, [])
    if result and not (input_meets & ~find_met_targets(result)).any():
        return _complete_summary(result, sizing, [])

    progress(0.95, "planning for the types that can be served")
    obstacles = [] if result else list_obstacles(last_attempt, verifier.evaluator)
    sizes_cores = sizing is not None and sizing.key == "server.cores"
    if sizing and not sizes_cores and not input_meets.any():
        base_scenario, input_result = last_attempt.scenario, None
    routings = [last_attempt.allocation, last_attempt.balanced_allocation]
    result = plan_savable_types(base_scenario, verifier, input_result, routings, sizes_cores=sizes_cores)
    return _complete_summary(result, sizing, obstacles)


class _AllocationSearch:
    """Alternates between the search and the verifier's checks. The arguments are those of `plan_one_site`."""

    def __init__(self, scenario: Scenario, verifier: Verifier, sizing: Sizing | None, progress: Progress) -> None:
        self._scenario, self._verifier, self._sizing, self._progress = scenario, verifier, sizing, progress
        self._is_usable = find_usable_links(scenario, verifier.evaluator)
        self._warm_start: Trial | None = None

    def find_plan(self) -> _SearchOutcome:
        """Search until every verifiable target is met, no point is feasible, or the verifications are used up."""
        sizing, size, cheapest_cores, verification_count = self._sizing, None, 0, 0
        while True:
            is_repeat = self._warm_start is not None
            size, attempt = sizing.find_limit(self._try_size, size) if sizing else (None, self._try_size(None))
            if size and size < cheapest_cores and (larger := self._try_size(cheapest_cores)).is_feasible:
                attempt = larger
            if not attempt.is_feasible:
                nearest = with_allocation(attempt.scenario, attempt.allocation) if attempt.trial else None
                if self._verifier.refine_evaluator(nearest):
                    continue
                return _SearchOutcome(attempt, None)
            attempt = self._minimize_cost(attempt, is_local=is_repeat)
            if sizing and sizing.core_price is not None and not is_repeat:
                attempt = self._add_cheaper_cores(attempt, sizing.core_price)
                cheapest_cores = attempt.scenario.server.cores if attempt.scenario.server.cores != size else 0
            assert attempt.trial
            self._warm_start = attempt.trial
            self._report_status(f"checking a plan that costs {attempt.trial.cost:.4g}")
            planned = with_allocation(attempt.scenario, attempt.allocation)
            if result := self._verifier.check_candidate(planned, attempt.trial.excess):
                verification_count += 1
                is_final = (find_met_targets(result) | ~self._verifier.is_verifiable).all()
                if is_final or verification_count == _MAX_VERIFICATIONS:
                    return _SearchOutcome(attempt, result)

    def _try_size(self, size: int | None) -> Attempt:
        sizing, verifier = self._sizing, self._verifier
        self._report_status(f"trying {sizing.key} = {size}" if sizing else "searching")
        scenario = self._scenario.replace({sizing.key: size}) if sizing else self._scenario
        space = SearchSpace(scenario, self._is_usable, verifier.minimum_slacks)
        attempt = search_feasible_point(space, verifier.evaluator, self._warm_start)
        if attempt.is_feasible:
            self._warm_start = attempt.trial
        return attempt

    def _minimize_cost(self, attempt: Attempt, *, is_local: bool) -> Attempt:
        """With duplication or counted misses the cost has several local minima, so a second start is tried too."""
        assert attempt.trial
        trials = [attempt.descent.find_cheapest_point(attempt.trial, is_local=is_local)]
        if self._verifier.evaluator.is_expensive and not is_local and (start := find_other_start(attempt)):
            trials.append(attempt.descent.find_cheapest_point_in_stages(start))
        return attempt._replace(trial=min(trials, key=lambda trial: (max(trial.violation, TOLERANCE), trial.cost)))

    def _add_cheaper_cores(self, attempt: Attempt, core_price: float) -> Attempt:
        """Add cores for as long as the energy that they save exceeds their price."""

        def compute_total_cost(candidate: Attempt) -> float:
            trial = candidate.trial if candidate.is_feasible else None
            return trial.cost + core_price * candidate.scenario.server.cores if trial else math.inf

        fewest_cores = attempt.scenario.server.cores
        for cores in sorted({min(math.ceil(fewest_cores * factor), MAX_CORES) for factor in CORE_FACTORS}):
            candidate = self._try_size(cores)
            candidate = self._minimize_cost(candidate, is_local=False) if candidate.is_feasible else candidate
            if compute_total_cost(candidate) >= compute_total_cost(attempt):
                break
            attempt = candidate
        return attempt

    def _report_status(self, status: str) -> None:
        self._progress(0.95 * (1 - 0.5 ** (self._verifier.evaluator.evaluation_count / 150)), status)


def _complete_summary(result: Result, sizing: Sizing | None, known_obstacles: list[Obstacle]) -> Result:
    """Add the plan's keys. Every target that `result` does not show to be met gets an obstacle."""
    planned, summary, obstacles = result.scenario, result.summary, []
    for (name, entry), is_met in zip(summary["types"].items(), find_met_targets(result), strict=True):
        if is_met:
            continue
        if entry.get("meets_target") == "undecided" and (entry["miss_rate"] or 0) <= entry["epsilon"]:
            default = Obstacle(name, "check", f"{name} could not be confirmed: {entry['undecided_reason']}.")
        else:
            default = Obstacle(name, "cpu", f"{name} misses its target with the share that the other types leave.")
        obstacles += [obstacle for obstacle in known_obstacles if obstacle.type == name] or [default]
    # A summary that lists its site names it in the answers too, as for several sites.
    site_name = summary["sites"][0]["site"] if "sites" in summary else None
    sized: dict[str, object] = {sizing.key: sizing.get_value(planned)} if sizing else {}
    if site_name and "server.cores" in sized:
        sized["server.cores"] = {site_name: sized["server.cores"]}
    summary |= {"sized": sized, "feasible": not obstacles}
    summary["obstacles"] = [_summarise_obstacle(obstacle, site_name) for obstacle in obstacles]
    if not has_measured_cost(planned):
        summary["cost"] = estimate_mean_traffic(planned).compute_cost_rates(planned.fixed_allocation)
    return result


def _summarise_obstacle(obstacle: Obstacle, site_name: str | None) -> ObstacleEntry:
    if site_name is None:
        return ObstacleEntry(type=obstacle.type, stage=obstacle.stage, message=obstacle.message)
    return ObstacleEntry(
        site=site_name, type=obstacle.type, stage=obstacle.cause or obstacle.stage, message=obstacle.message
    )
