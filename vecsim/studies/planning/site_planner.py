"""Planning for moving vehicles: each site's cores and fixed allocation."""

import numpy as np
from numpy.typing import NDArray

from vecsim.control import create_setup
from vecsim.core.arrays import Booleans, Floats, Integers
from vecsim.core.errors import InputError
from vecsim.engine.topology.state import CAUSES, LINK, SERVER
from vecsim.results.description import explain_undecided
from vecsim.results.summary_types import ObstacleEntry, RunSummary
from vecsim.scenario import Scenario
from vecsim.scenario.readers.yaml_text import MAX_VALUES
from vecsim.scenario.server import MAX_CORES
from vecsim.studies.options import Progress
from vecsim.studies.planning.confirmation import Confirmation, Evidence, Schedule
from vecsim.studies.planning.cpu_division import CpuDemand
from vecsim.studies.planning.cpu_search import CORE_FACTORS, Candidate, spread_over_queue
from vecsim.studies.planning.site_search import SiteSearch, apply_plan
from vecsim.studies.result import Result

_SCHEDULE = Schedule(initial_work=6e6, maximum_work=4e8)
_MAXIMUM_ATTEMPTS, _SHARE_INCREMENT = 5, 0.1
_MINIMUM_COUNTED_MISSES = 400  # at a miss rate of epsilon, under which a type may need rare-event estimation
_MINIMUM_EXPECTED_MISSES = 50  # at a miss rate of epsilon, for an estimate to count as evidence without a verdict


def plan_sites(
    scenario: Scenario,
    progress: Progress,
    *,
    sizes_cores: bool,
    core_price: float | None,
    jobs: int | None,
    confirmation: Confirmation | None = None,
) -> Result:
    """Find each site's fixed allocation, and confirm it on fresh draws.

    Args:
        scenario: One with moving vehicles. If its controller is `fixed`, that allocation is the input.
        progress: Receives the fraction that is done.
        sizes_cores: Whether to find each site's fewest cores too.
        core_price: The price of a core per second, to find the cheapest number of cores instead.
        jobs: The number of workers, or None for one per core.
        confirmation: That of earlier candidates, whose error probability this plan shares.

    Raises:
        InputError: If the plan would exceed the size limit of a scenario file.
    """
    site_value_count = 24 + len(scenario.tasks) * (4 + 2 * len(scenario.link_names))
    site_value_count += 4 * int(scenario.duplicate_links.any(axis=1).sum())
    if len(scenario.layout.names) * site_value_count > MAX_VALUES - 5000:
        raise InputError(
            f"a plan for {len(scenario.layout.names)} sites would not fit a scenario file. Plan by district."
        )
    search = SiteSearch(scenario, jobs, progress, sizes_cores=sizes_cores)
    plan = _NetworkPlan(scenario, search, _search_cpu(scenario, search, sizes_cores, core_price), sizes_cores)
    confirmation = confirmation or Confirmation(jobs)
    for attempts_left in reversed(range(_MAXIMUM_ATTEMPTS)):
        progress(0.9, f"check {_MAXIMUM_ATTEMPTS - attempts_left}, on fresh draws")
        setup = create_setup(apply_plan(scenario, plan.cores, plan.shares, plan.splits))
        should_stop = plan.needs_more_cpu if attempts_left > 1 else None
        result = confirmation.run_attempt(setup, _SCHEDULE, should_stop, is_rare=_find_rare_types(scenario)).result
        if not attempts_left or not plan.revise_allocation(result.summary, is_last=attempts_left == 1):
            break
    obstacles = _list_obstacles(result.summary, plan.demand.is_savable, search.get_causes_with_whole_cpu())
    sized = {"server.cores": dict(zip(scenario.layout.names, plan.cores.tolist(), strict=True))} if sizes_cores else {}
    result.summary |= {"sized": sized, "feasible": not obstacles, "obstacles": obstacles}
    return result


def _find_rare_types(scenario: Scenario) -> Booleans:
    """By [type]: whether the longest check allows too few misses at an average site to be sure of a verdict."""
    task_counts = _SCHEDULE.maximum_work * scenario.task_rates / scenario.task_rates.sum() / len(scenario.layout.names)
    return (task_counts > 0) & (task_counts * scenario.per_type("epsilon") < _MINIMUM_COUNTED_MISSES)


def _search_cpu(scenario: Scenario, search: SiteSearch, sizes_cores: bool, core_price: float | None) -> Candidate:
    cpu_search = search.make_cpu_search()
    if not sizes_cores:
        return cpu_search.find_shares(search.input_cores)
    cpu_search.find_fewest_cores(search.maximum_cores)
    fewest = cpu_search.choose_candidates()
    for factor in CORE_FACTORS if core_price is not None else ():
        cpu_search.find_shares(np.minimum(np.ceil(fewest.cores * factor), MAX_CORES).astype(np.int64))
    serves_site = search.input_meets.all(axis=1, keepdims=True)
    cpu_search.candidates.append(Candidate(search.input_cores, np.where(serves_site, search.input_shares, np.inf)))
    if core_price is None:
        return cpu_search.choose_candidates()
    watts = np.array([site.server.full_power / site.server.cores for site in scenario.layout.site_configs])
    return cpu_search.choose_candidates(
        lambda cores, totals: cores * (core_price + scenario.cost.energy * watts * totals**3)
    )


def _get_entries(summary: RunSummary, key: str) -> NDArray[np.object_]:
    """One key of every target, by [site, type]."""
    return np.array([[dict(entry)[key] for entry in site["types"].values()] for site in summary["sites"]], object)


def _get_numbers(summary: RunSummary, key: str) -> Floats:
    return np.nan_to_num(_get_entries(summary, key).astype(float))


class _NetworkPlan:
    """A candidate, which each failed confirmation revises. Arrays are by [site, type]."""

    def __init__(self, scenario: Scenario, search: SiteSearch, candidate: Candidate, sizes_cores: bool) -> None:
        self._search, self._sizes_cores, self._epsilons = search, sizes_cores, scenario.per_type("epsilon")
        self.cores: Integers = candidate.cores.copy()
        self.splits = search.splits.copy()
        self.demand = CpuDemand(candidate.required, search.input_shares, search.is_savable.copy(), search.is_protected)
        self._input_serves_site = search.input_meets.all(axis=1)
        self._was_confirmed = np.zeros(search.input_shares.shape, bool)
        self.shares = self.demand.divide_cpu(self._get_budgets())
        self._restore_input(self.demand.is_protected & (self.shares < self.demand.required))
        self.shares = self.demand.divide_cpu(self._get_budgets())

    def needs_more_cpu(self, evidence: Evidence) -> bool:
        """Whether a target seems missed or too close to confirm, and more CPU is both available and of use."""
        summary = evidence.result.summary
        is_unconfirmed = _get_numbers(summary, "miss_rate") > self._epsilons
        is_unconfirmed |= _get_numbers(summary, "simulation_factor_to_decide") > 2 * evidence.affordable_factor
        is_unconfirmed |= self._find_unsettled(summary)
        free = self.demand.get_available_shares(self.shares, self._get_budgets(), self._find_urgent_sites(summary))
        has_free_capacity = (free > 0.01) | (self.cores < self._get_core_limits())
        return bool((is_unconfirmed & self._find_short_shares(summary) & has_free_capacity[:, None]).any())

    def revise_allocation(self, summary: RunSummary, *, is_last: bool) -> bool:
        """Raise the shares of unconfirmed targets, or else restore the input's. Returns whether anything changed."""
        before = self.cores.copy(), self.shares, self.splits.copy()
        ratios, verdicts = _get_numbers(summary, "miss_rate") / self._epsilons, _get_entries(summary, "meets_target")
        self._was_confirmed |= verdicts == "yes"
        is_unconfirmed, is_unsettled = np.isin(verdicts, ["no", "undecided"]), self._find_unsettled(summary)
        is_refuted = is_unconfirmed & ((ratios > 1) | is_unsettled) & self._has_input_capacity()
        self._input_serves_site &= ~is_refuted.any(axis=1)
        # The confirmation has the larger sample, so it may correct which types can be saved.
        has_evidence = _get_numbers(summary, "tasks") * self._epsilons >= _MINIMUM_EXPECTED_MISSES
        is_unsavable = (verdicts == "no") & (_get_numbers(summary, "beyond_cpu") > self._epsilons)
        self.demand.is_savable = (self.demand.is_savable | (has_evidence & (ratios <= 1))) & ~is_unsavable
        is_input_unsavable = is_unsavable & self._has_input_hardware()[:, None] & ~self._search.needs_all_sites
        self.demand.is_protected = self.demand.is_protected & ~is_input_unsavable
        is_short = self._find_short_shares(summary)
        step_counts = spread_over_queue(is_short * np.where(ratios > 2, 2.0, 1.0), self._search.is_shared)
        self._raise_shares(self.shares * _SHARE_INCREMENT * step_counts, summary)
        self.shares = self.demand.divide_cpu(self._get_budgets())

        is_raised = (self.shares * self.cores[:, None] > 1.01 * before[1] * before[0][:, None]) & is_short
        if is_last or not is_raised.any():
            self.demand.is_savable |= is_unconfirmed & (ratios <= 1)
            is_unproved = is_unconfirmed & ~self._was_confirmed & (self.demand.is_protected | self.demand.is_savable)
            if self._sizes_cores:
                is_unproved &= self.demand.is_protected & ~(has_evidence & (ratios < 0.8) & ~is_unsettled)
            is_overall_unconfirmed = np.array([entry["meets_target"] != "yes" for entry in summary["types"].values()])
            self._restore_input(is_unproved | (self._search.needs_all_sites & is_overall_unconfirmed))
            self.shares = self.demand.divide_cpu(self._get_budgets())
        after = self.cores, self.shares, self.splits
        return not all(np.allclose(old, new, rtol=1e-4) for old, new in zip(before, after, strict=True))

    def _get_budgets(self) -> Floats:
        """The largest sum of shares at each site. If the input meets every target, the plan must not cost more."""
        is_capped = self._input_serves_site.all() and not self._sizes_cores
        return np.minimum(self.demand.reference.sum(axis=1), 1) if is_capped else np.ones(len(self.cores))

    def _get_core_limits(self) -> Integers:
        return np.where(self._input_serves_site, self._search.input_cores, self._search.maximum_cores)

    def _has_input_hardware(self) -> Booleans:
        """By [site]: whether the split is the input's, and the cores are no fewer."""
        return (self.splits == self._search.input_splits).all(axis=(1, 2)) & (self.cores >= self._search.input_cores)

    def _has_input_capacity(self) -> Booleans:
        return self._has_input_hardware()[:, None] & (self.shares >= self.demand.reference - 1e-9)

    def _find_unsettled(self, summary: RunSummary) -> Booleans:
        """The targets that no number of replications would decide, as their queues had not reached steady state."""
        is_undecided = _get_entries(summary, "meets_target") == "undecided"
        return is_undecided & (_get_numbers(summary, "simulation_factor_to_decide") == 0)

    def _find_short_shares(self, summary: RunSummary) -> Booleans:
        """The unconfirmed targets whose queue is unsettled, or whose server takes much of what the links leave."""
        miss_rates, beyond_cpu = _get_numbers(summary, "miss_rate"), _get_numbers(summary, "beyond_cpu")
        miss_margins, is_unconfirmed = (
            self._epsilons - beyond_cpu,
            np.isin(_get_entries(summary, "meets_target"), ["no", "undecided"]),
        )
        is_limited = (miss_margins > 0) & ((miss_rates - beyond_cpu > miss_margins / 3) | self._find_unsettled(summary))
        # A type whose share did not fit gains nothing from a little more, unless it is close to its target.
        is_near = (self.shares >= self.demand.required) | (miss_rates < 3 * self._epsilons)
        return self.demand.is_savable & is_unconfirmed & is_limited & is_near

    def _find_urgent_sites(self, summary: RunSummary) -> Booleans:
        """The sites at which more CPU may save a target that is shown to be missed."""
        return np.any(self._find_short_shares(summary) & (_get_entries(summary, "meets_target") == "no"), axis=1)

    def _raise_shares(self, increments: Floats, summary: RunSummary) -> None:
        totals = (self.shares + increments).sum(axis=1)
        cores = np.minimum(np.ceil(self.cores * totals - 1e-9), self._get_core_limits()).astype(np.int64)
        grows = cores > self.cores
        self.demand.raise_shares(
            self.shares, increments * ~grows[:, None], self._get_budgets(), self._find_urgent_sites(summary)
        )
        scaled = (self.shares + increments) / np.maximum(totals, 1)[:, None]
        is_served = self.shares >= self.demand.required
        self.demand.required = np.where(grows[:, None] & is_served, scaled, self.demand.required)
        self.cores = np.maximum(cores, self.cores)

    def _restore_input(self, cells: Booleans) -> None:
        """Give `cells` at least the input's share. For a protected one, restore the site's split and cores as well."""
        if not self._search.has_input:
            return
        demand, search = self.demand, self._search
        is_reset = (cells & demand.is_protected).any(axis=1) & ~self._has_input_hardware()
        has_other_split = is_reset & (self.splits != search.input_splits).any(axis=(1, 2))
        self.splits[is_reset] = search.input_splits[is_reset]
        self.cores = np.where(is_reset, np.maximum(self.cores, search.input_cores), self.cores)
        self._was_confirmed[has_other_split] = False
        cells = spread_over_queue(cells, search.is_shared)
        demand.required = np.where(
            cells | has_other_split[:, None], np.maximum(demand.required, demand.reference), demand.required
        )


def describe_target(obstacle: ObstacleEntry) -> str:
    """Return the type of an obstacle's summary entry, and its site if it has one."""
    return obstacle["type"] + (f" at site {site_name}" if (site_name := obstacle.get("site")) else "")


def _find_upload_stage(rates_by_cause: Floats, beyond_cpu: float) -> str:
    """The most frequent cause other than the server. It is `link` where most misses went to an even slower server."""
    rates = np.where(np.arange(len(CAUSES)) == SERVER, 0, rates_by_cause)
    return CAUSES[rates.argmax() if rates.sum() > beyond_cpu / 4 else LINK]


def _list_obstacles(summary: RunSummary, is_savable: Booleans, whole_cpu_causes: Floats) -> list[ObstacleEntry]:
    """One for each target that is not confirmed. An overall target is listed only if no site's explains it."""
    obstacles: list[ObstacleEntry] = []
    for site_index, site in enumerate(summary["sites"]):
        for type_index, (name, entry) in enumerate(site["types"].items()):
            if entry["meets_target"] in ("yes", None):
                continue
            epsilon, causes = summary["types"][name]["epsilon"], whole_cpu_causes[site_index, type_index]
            beyond_cpu = entry["beyond_cpu"] or 0.0
            if (entry["miss_rate"] or 0.0) <= epsilon:
                stage, reason = "check", f" is undecided: {explain_undecided(entry)}"
            elif beyond_cpu > epsilon:
                confirmed_causes = np.array([entry["causes"].get(cause, 0) for cause in CAUSES]) / entry["tasks"]
                stage = _find_upload_stage(np.maximum(causes, confirmed_causes), beyond_cpu)
                reason = f": {100 * beyond_cpu:.3g}% would miss with any CPU, mostly by {stage}."
            elif is_savable[site_index, type_index]:
                stage, reason = "cpu", f" misses its target with the share that is left of {site['cores']} cores."
            else:
                stage = "cpu" if causes.argmax() == SERVER else CAUSES[causes.argmax()]
                reason = f" misses its target even with the whole CPU, mostly by {stage}."
            obstacle = ObstacleEntry(site=site["site"], type=name, stage=stage, message="")
            obstacles.append(obstacle | {"message": describe_target(obstacle) + reason})
    explained = {obstacle["type"] for obstacle in obstacles}
    for name, overall in summary["types"].items():
        if name not in explained and overall["meets_target"] != "yes" and (overall["count"] or overall["missed"]):
            reason = explain_undecided(overall) if overall["undecided_reason"] else "it misses its target."
            message = f"{name} is not confirmed over all sites: {reason}"
            obstacles.append({"site": None, "type": name, "stage": "check", "message": message})
    return obstacles
