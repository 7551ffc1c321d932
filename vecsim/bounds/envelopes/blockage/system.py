"""All queues of a site with blockage, under one allocation."""

import math
from collections import defaultdict
from collections.abc import Container, Mapping
from typing import NamedTuple

from vecsim.bounds.envelopes.blockage.diversions import (
    AgeLimit,
    LateWork,
    find_age_limit,
    get_size_limit,
    make_rerouted_diversion,
    make_waiting_diversion,
)
from vecsim.bounds.envelopes.blockage.routes import Fallback, add_fallback_routes, list_fallbacks
from vecsim.bounds.envelopes.blockage.servers import RestartServerQueue
from vecsim.bounds.envelopes.blockage.streams import BlockageStreams
from vecsim.bounds.envelopes.blockage.uplinks import ExtraWork, RestartUplink
from vecsim.bounds.envelopes.flows import count_link_levels, group_link_queues
from vecsim.bounds.envelopes.servers import ServerWorks
from vecsim.bounds.envelopes.traffic import Route, SiteTraffic, Source
from vecsim.bounds.envelopes.uplinks import LinkServices, Sojourn
from vecsim.scenario import Allocation

_EXTRA_LEVELS = 50  # on the link with blockage, whose stays are read at lower probabilities
_RESERVED_FRACTION = 0.03  # of a queue's spare capacity, for late tasks
_SLOPE_FRACTION = 0.015  # of the server's spare capacity, under which it does not let ages grow
_LATE_PART = 0.03  # of the lowest epsilon, for the probability of a backlog of late tasks
_DIVERTED_FRACTION = 0.5  # of the server's spare capacity, up to which it takes diversions
_SMALLEST_SPARE = 1e-7  # of a capacity


class _LateCost(NamedTuple):
    """The seconds of the reserved rates that the late tasks among some restarted ones need."""

    task_rate: float  # of the tasks that would restart if interrupted, per second
    busy_seconds: float  # for each late task
    excess_seconds: float  # for each of those tasks on average, because its size has no limit


class BlockedSystem:
    """The queues of a site where the link `streams.link_index` has blockage.

    Args:
        traffic: Of the site.
        services: Of its links.
        works: Of its tasks.
        streams: Of its blockage.
        allocation: The split and the CPU shares.

    Attributes:
        routes: Those of each source while its vehicle is clear.
        fallbacks: Those of each source that also has another link in reach.
        uplinks: The queue that each source may join on each link.
        late_work: Which the queues' bounds assume to have no backlog.
    """

    def __init__(
        self,
        traffic: SiteTraffic,
        services: LinkServices,
        works: ServerWorks,
        streams: BlockageStreams,
        allocation: Allocation,
    ) -> None:
        self._traffic, self._works, self._streams, self._allocation = traffic, works, streams, allocation
        self._link_index = link_index = streams.link_index
        self.routes = {source: traffic.list_routes(source, allocation) for source in traffic.sources}
        reached = [source for source in traffic.sources if traffic.site.groups[source.group_index].sinrs[link_index]]
        self.fallbacks = {
            source: list_fallbacks(traffic, allocation, source, link_index)
            for source in reached
            if sum(map(bool, traffic.site.groups[source.group_index].sinrs)) > 1
        }
        self._all_routes = {
            source: add_fallback_routes(routes, self.fallbacks.get(source, []))
            for source, routes in self.routes.items()
        }
        self._diversions = [
            make_waiting_diversion(traffic, each, link_index) for each in reached if self.has_only_blockage_link(each)
        ]
        self._restart_ages: dict[Source, float] = defaultdict(float)
        self.uplinks = self._make_uplinks(services)
        self.late_work = self._add_rerouted_tasks()

    def has_only_blockage_link(self, source: Source) -> bool:
        """Whether the link with blockage is the only one that reaches `source`."""
        return source not in self.fallbacks and bool(
            self._traffic.site.groups[source.group_index].sinrs[self._link_index]
        )

    def bound_stay(self, source: Source) -> Sojourn:
        """Bound the time that a task of `source` stays in the queue of the link with blockage, from its first entry."""
        return self.uplinks[source, self._link_index].bound_delay(source)

    def make_server_queue(self, type_index: int) -> RestartServerQueue:
        """Return the queue of the server that this task type joins."""
        routes = {source: self.routes[source] for source in self._list_server_sources(type_index)}
        frequency = self._traffic.get_frequency(self._allocation, type_index)
        spare_rate, restart_ages = self._compute_server_spare(type_index) * frequency, {}
        # Diversions count a rerouted task twice. Where that costs too much, one longer window covers every link.
        if self._compute_diverted_cycle_rate(routes) > _DIVERTED_FRACTION * spare_rate:
            restart_ages = {source: age for source, age in self._restart_ages.items() if source in routes}
        for source in restart_ages:
            indices = {index for route in self._all_routes[source] for index in route.link_indices}
            routes[source] = [Route(1.0, tuple(sorted(indices)))]
        diversions = [each for each in self._diversions if each.source not in restart_ages]
        queue = RestartServerQueue(self._traffic, self._works, frequency, routes, self.uplinks)
        extra_work = ExtraWork(self._streams, diversions, _RESERVED_FRACTION * spare_rate)
        queue.add_extra_work(extra_work, self._all_routes, restart_ages)
        return queue

    def _compute_diverted_cycle_rate(self, sources: Container[Source]) -> float:
        blockage = self._streams.blockage
        return sum(
            self._streams.count_vehicles([each])
            * blockage.share
            * (each.rate + each.task_count / blockage.duration)
            * self._works.works[each.source.type_index].average
            for each in self._diversions
            if each.rate and each.source in sources
        )

    def _make_uplinks(self, services: LinkServices) -> Mapping[tuple[Source, int], RestartUplink]:
        unused = {
            source: [Route(0.0, (each.link_index,)) for each in self.fallbacks[source]] for source in self.fallbacks
        }
        queues = group_link_queues(
            self._traffic, {key: each + unused.get(key, []) for key, each in self.routes.items()}
        )
        uplinks: dict[tuple[Source, int], RestartUplink] = {}
        for (index, _), probabilities in queues.items():
            level_count = count_link_levels(self._traffic, queues) + _EXTRA_LEVELS * (index == self._link_index)
            uplink = RestartUplink(self._traffic, services, index, probabilities, level_count)
            uplink.extra_work = ExtraWork(self._streams, [])
            uplinks |= {(source, index): uplink for source in probabilities}
        for diversion in self._diversions:
            uplinks[diversion[:2]].extra_work.diversions.append(diversion)
        return uplinks

    def _add_rerouted_tasks(self) -> LateWork:
        """Add the diversions to the other links, which depend on the stays on the link with blockage."""
        traffic, link = self._traffic, self._traffic.links[self._link_index]
        flows = [(source, fallback) for source, each in self.fallbacks.items() for fallback in each]
        if not flows:
            return LateWork(0.0, 0.0)
        self._reserve_link_rates(flows)
        costs = {flow: self._compute_late_cost(*flow) for flow in flows if self._may_be_late(*flow)}
        stays = (self.bound_stay(source).delays for source, _ in costs)
        typical_delay = traffic.scenario.per_type("deadline").max() + max(
            (each[len(each) // 2] for each in stays), default=0
        )
        total_cost = sum((cost.busy_seconds + typical_delay) * cost.task_rate for cost in costs.values()) + 1
        probability = _LATE_PART * traffic.scenario.per_type("epsilon").min() / total_cost
        busy_probability = task_rate = 0.0
        for source, fallback in flows:
            limit = AgeLimit(0.0, math.inf, 0.0)
            if cost := costs.get((source, fallback)):
                blocking_rate = self._streams.blockage.transition_rates[0]
                limit = find_age_limit(blocking_rate, link.access_delay, self.bound_stay(source), probability)
                busy_probability += cost.task_rate * (cost.busy_seconds * limit.late_probability + cost.excess_seconds)
                task_rate += cost.task_rate * limit.late_probability
            age = limit.access_seconds + limit.stay_seconds if fallback.restart_probability else 0.0
            self._restart_ages[source] = max(self._restart_ages[source], age)
            self._diversions.append(diversion := make_rerouted_diversion(traffic, source, fallback, limit))
            self.uplinks[diversion[:2]].extra_work.diversions.append(diversion)
        return LateWork(busy_probability, task_rate)

    def _may_be_late(self, source: Source, fallback: Fallback) -> bool:
        """Whether tasks restart on `fallback`, and their stay has a bound. Without one, no task counts as late."""
        return fallback.restart_probability > 0 and self.bound_stay(source).remainder < math.inf

    def _reserve_link_rates(self, flows: list[tuple[Source, Fallback]]) -> None:
        added: dict[RestartUplink, dict[Source, float]] = defaultdict(dict)
        for source, (index, probability, _) in flows:
            added[self.uplinks[source, index]][source] = probability * self._streams.blockage.share
        slope = _SLOPE_FRACTION * min(self._compute_server_spare(source.type_index) for source, _ in flows)
        for uplink, probabilities in added.items():
            capacity = uplink.get_mean_capacity()
            spare = max(abs(capacity - uplink.compute_bit_rate(probabilities)), _SMALLEST_SPARE * capacity)
            uplink.extra_work = uplink.extra_work._replace(
                reserved_rate=_RESERVED_FRACTION * spare, minimum_slope=slope
            )

    def _compute_late_cost(self, source: Source, fallback: Fallback) -> _LateCost:
        uplink, works, type_index = self.uplinks[source, fallback.link_index], self._works.works, source.type_index
        slope = uplink.extra_work.minimum_slope
        link_rate = uplink.extra_work.reserved_rate * slope / (1 + slope)
        frequency = self._traffic.get_frequency(self._allocation, type_index)
        # A task is charged at most its work for each core, or the largest work of any type.
        server_rate = _RESERVED_FRACTION * self._compute_server_spare(type_index) * frequency
        server_rate = server_rate / self._traffic.site.server.lanes or math.inf  # an idle queue has no bound anyway
        bits, excess_bits = get_size_limit(uplink.get_size(source))
        cycles, excess_cycles = get_size_limit(works[type_index])
        cycles = max(cycles, *(work.largest for work in works if work.largest < math.inf), 0.0)
        return _LateCost(
            self._traffic.get_task_rate(source) * fallback.restart_probability,
            bits / link_rate + cycles / server_rate,
            excess_bits / link_rate + excess_cycles / server_rate,
        )

    def _list_server_sources(self, type_index: int) -> list[Source]:
        is_shared = not self._traffic.site.server.has_queue_per_type
        return [source for source in self._traffic.sources if is_shared or source.type_index == type_index]

    def _compute_server_spare(self, type_index: int) -> float:
        """Return the distance from 1 of the load of this type's queue, clipped to a positive fraction."""
        cycle_rate = sum(
            self._traffic.get_task_rate(source) * self._works.works[source.type_index].average
            for source in self._list_server_sources(type_index)
        )
        load = cycle_rate / (self._traffic.get_frequency(self._allocation, type_index) or math.inf)
        return min(max(abs(1 - load), _SMALLEST_SPARE), 1.0)
