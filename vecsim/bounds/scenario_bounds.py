"""Every bound of a scenario under one fixed allocation."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vecsim.bounds.curves import Bound, mix_flow_bounds
from vecsim.bounds.paper import PaperModel, compute_paper_bound, compute_paper_curve, make_paper_model
from vecsim.bounds.poisson import compute_rigorous_bounds
from vecsim.bounds.preconditions import (
    ILLEGAL,
    explain_mgf_only,
    explain_unsupported_models,
    find_failed_precondition,
    is_legal_allocation,
    list_queue_limit_keys,
)
from vecsim.bounds.stages import TAIL_FLOOR_RATIO, StageFinder
from vecsim.core.arrays import Floats
from vecsim.models import Capability
from vecsim.scenario import Allocation, Scenario
from vecsim.scenario.loads import Load, compute_resource_loads
lazy from vecsim.bounds.envelopes.network import NetworkBounds, TypeBounds

NAMES = ("paper", "mgf", "martingale")
RIGOROUS = NAMES[1:]
# Where only `mgf` exists, every flow counts its exceedances of the whole type's bound at the index of `martingale`.
TYPE_BOUND_INDEX = NAMES.index("martingale")

type BoundsByName = dict[str, Bound]


class GroupBounds(NamedTuple):
    """The bounds of one task type, for stationary vehicles at similar distances from their site."""

    site_name: str
    type_name: str
    vehicle_count: int
    distances: tuple[float, float]  # the lowest and highest, in metres
    bounds: BoundsByName


@dataclass(frozen=True)
class Bounds:
    """`flows[type, link]` and `types[type]` each map a bound's name to it. Flows that carry nothing are left out.

    With several sites, `sites[site][type]` does so for the tasks of one site. If the vehicles have positions, `groups`
    has the bounds of those at similar distances.
    """

    flows: dict[tuple[str, str], BoundsByName]
    types: dict[str, BoundsByName]
    sites: dict[str, dict[str, BoundsByName]] = field(default_factory=dict)
    groups: list[GroupBounds] = field(default_factory=list)

    def of_flow(self, name: str, link: str) -> BoundsByName:
        """Return the bounds of the task type `name` on `link`. A flow that carries nothing has absent ones."""
        return self.flows.get((name, link)) or dict.fromkeys(NAMES, Bound(reason="the split gives this link no share"))

    def get_type_delay(self, name: str) -> float | None:
        """Return the `mgf` bound in seconds of the task type `name`, if that is its only rigorous bound."""
        return None if self.types[name]["martingale"].delay_s else self.types[name]["mgf"].delay_s

    def as_array(self, scenario: Scenario) -> Floats:
        """Return the delays in seconds by [type, link, bound], infinite where there is none. See TYPE_BOUND_INDEX."""
        delays = np.full((len(scenario.tasks), len(scenario.link_names), len(NAMES)), np.inf)
        for type_index, type_name in enumerate(scenario.type_names):
            for link_index, link_name in enumerate(scenario.link_names):
                bounds = self.of_flow(type_name, link_name)
                delays[type_index, link_index] = [bounds[bound_name].delay_s or np.inf for bound_name in NAMES]
            if type_delay := self.get_type_delay(type_name):
                delays[type_index, :, TYPE_BOUND_INDEX] = type_delay
        return delays


class BoundCache:
    """What the bounds of all allocations in `scenario` have in common. Threads may share it."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario

    @cached_property
    def finder(self) -> StageFinder:
        """For Poisson arrivals and FIFO queues."""
        return StageFinder(self.scenario)

    @cached_property
    def network(self) -> NetworkBounds:
        """For all other models."""
        return NetworkBounds(self.scenario)


def delay_bounds(
    scenario: Scenario,
    allocation: Allocation | list[Allocation] | None = None,
    *,
    ruled_out: str | None = None,
    cache: BoundCache | None = None,
) -> Bounds:
    """Compute all three bounds at each type's epsilon. A bound that does not exist has a `reason` instead.

    Args:
        scenario: Any scenario.
        allocation: One for all sites, or a list by site. By default that of the scenario's `fixed` controller. An
            illegal one has no bounds, except with a `cache`: a search may probe beyond the CPU's capacity.
        ruled_out: A reason why the rigorous bounds do not apply. They are then not computed.
        cache: For this scenario, which a search passes to many calls. A bound beyond the deadline then ignores
            `drop_late`, so that the search has a gradient.
    """
    if reason := explain_unsupported_models(scenario):
        return make_absent_bounds(scenario, reason)
    allocations = [
        Allocation(np.array(each.cpu_share, float), np.array(each.link_split, float), each.duplication)
        for each in _list_site_allocations(scenario, allocation)
    ]
    if not ruled_out:
        if cache is None and not all(map(is_legal_allocation, allocations)):
            return make_absent_bounds(scenario, ILLEGAL)
        # The engine normalizes each split too. Near load 1, the tolerated error of 1e-6 changes the delay.
        for _, split in allocations:
            split /= split.sum(axis=-1, keepdims=True)
    is_search, cache = cache is not None, cache or BoundCache(scenario)
    if keys := scenario.find_keys(Capability.HAS_ONLY_MGF_BOUND | Capability.HAS_NO_BOUND):
        bounds = make_absent_bounds(scenario, ruled_out or explain_mgf_only(keys))
        type_names = list(scenario.tasks)
    else:
        loads = compute_resource_loads(scenario, *allocations[0])
        bounds = _compute_poisson_bounds(cache, allocations[0], loads, ruled_out)
        type_names = [name for name in scenario.tasks if list_queue_limit_keys(loads, name)]
    if ruled_out or not type_names:
        return bounds
    return _add_general_bounds(bounds, cache.network.bound_types(allocations, type_names, ignores_drop_late=is_search))


def make_absent_bounds(scenario: Scenario, reason: str) -> Bounds:
    """Return bounds that are absent for `reason`, for every flow and type of `scenario`."""
    absent = dict.fromkeys(NAMES, Bound(reason=reason))
    flows = {(type_name, link_name): absent for type_name in scenario.tasks for link_name in scenario.flow_names}
    return Bounds(flows, dict.fromkeys(scenario.tasks, absent))


def get_lowest_rigorous(bounds: BoundsByName) -> Bound:
    """Return the rigorous bound with the lowest delay, or the absent `mgf` bound if there is none."""
    return min(
        (bounds[name] for name in reversed(RIGOROUS) if bounds[name].delay_s is not None),
        key=lambda bound: bound.delay_s or 0.0,
        default=bounds["mgf"],
    )


def _list_site_allocations(scenario: Scenario, allocation: Allocation | list[Allocation] | None) -> list[Allocation]:
    if isinstance(allocation, list):
        return allocation
    if scenario.sites is None:
        return [allocation or scenario.fixed_allocation]
    return [allocation or scenario.at_site(index).fixed_allocation for index in range(len(scenario.layout.names))]


def _add_general_bounds(bounds: Bounds, general: dict[str, TypeBounds]) -> Bounds:
    """Return `bounds` with the `mgf` bounds of the types in `general`, and without their flows that carry nothing."""
    flows = {
        key: by_name
        for key, by_name in bounds.flows.items()
        if key[0] not in general or key[1] in general[key[0]].flows
    }
    types, sites = dict(bounds.types), defaultdict[str, dict[str, BoundsByName]](dict)
    groups = []
    for type_name, each in general.items():
        types[type_name] = types[type_name] | {"mgf": each.overall}
        for link_name, bound in each.flows.items():
            flows[type_name, link_name] = flows[type_name, link_name] | {"mgf": bound}
        for site_name, bound in each.sites.items():
            sites[site_name][type_name] = types[type_name] | {"mgf": bound}
        groups += [
            GroupBounds(site_name, type_name, len(group.vehicle_indices), distances, types[type_name] | {"mgf": bound})
            for site_name, group, bound in each.groups
            if (distances := group.distances)
        ]
    return Bounds(flows, types, dict(sites), groups)


def _compute_poisson_bounds(
    cache: BoundCache, allocation: Allocation, loads: list[Load], ruled_out: str | None
) -> Bounds:
    scenario, model = cache.scenario, make_paper_model(cache.scenario)
    flows, types = {}, {}
    for type_index, (type_name, task) in enumerate(scenario.tasks.items()):
        reason = ruled_out or find_failed_precondition(scenario, loads, type_name, None)
        rigorous = {} if reason else compute_rigorous_bounds(cache.finder, allocation, type_index)
        absent = Bound(reason=reason or "a stage is so nearly full that no exponent gives a finite bound")
        split, weighted_flows = allocation.link_split[type_index], []
        for link_index in np.flatnonzero(split).tolist():
            link_name = scenario.link_names[link_index]
            if reason := find_failed_precondition(scenario, loads, type_name, link_name):
                paper = Bound(reason=reason)
            else:
                paper = _compute_paper_bound(model, allocation, type_index, link_index, task.epsilon)
            flows[type_name, link_name] = {"paper": paper} | {
                bound_name: rigorous[bound_name][link_index] if rigorous else absent for bound_name in RIGOROUS
            }
            weighted_flows.append((split[link_index], flows[type_name, link_name]))
        types[type_name] = {
            bound_name: mix_flow_bounds([(weight, flow[bound_name]) for weight, flow in weighted_flows], task.epsilon)
            for bound_name in NAMES
        }
    return Bounds(flows, types)


def _compute_paper_bound(
    model: PaperModel, allocation: Allocation, type_index: int, link_index: int, epsilon: float
) -> Bound:
    flow = model, allocation.cpu_share[type_index], allocation.link_split, type_index, link_index
    if (delay := compute_paper_bound(*flow, epsilon)) == math.inf:
        return Bound(reason="the paper's envelope leaves a stage no spare rate")
    tails, delays = np.geomspace(0.9, epsilon * TAIL_FLOOR_RATIO, 100), np.empty(100)
    compute_paper_curve(*flow, tails, delays)
    return Bound.from_curve(np.append(delays, delay), np.append(tails, epsilon), epsilon)
