"""The end-to-end bounds at a site where one link has blockage."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, override

import numpy as np

from vecsim.bounds.envelopes.blockage.restarts import bound_interruption, bound_rerouted_upload, bound_waiting_upload
from vecsim.bounds.envelopes.blockage.routes import add_fallback_routes
from vecsim.bounds.envelopes.blockage.streams import BlockageStreams
from vecsim.bounds.envelopes.blockage.system import BlockedSystem
from vecsim.bounds.envelopes.flows import RouteTail, SiteBounds, count_levels
from vecsim.bounds.envelopes.server_windows import Tagged
from vecsim.bounds.envelopes.servers import UPLOAD_STEPS, ServerQueue
from vecsim.bounds.envelopes.sites import Site
from vecsim.bounds.envelopes.traffic import Route, Source
from vecsim.core.arrays import Floats
from vecsim.scenario import Allocation, Scenario


class _Case(NamedTuple):
    """One way for a task to be late: with `probability` times `tail`. `route` describes its stages."""

    probability: float
    tail: Callable[[Floats], Floats]
    route: RouteTail


class BlockedSiteBounds(SiteBounds):
    """Bounds the delays at `site`, whose link `link_index` has blockage. Threads may share it."""

    def __init__(self, scenario: Scenario, site: Site, link_index: int) -> None:
        super().__init__(scenario, site)
        self._link_index, self._link = link_index, self._traffic.links[link_index]
        self._streams = BlockageStreams(self._traffic, link_index)

    @override
    def bound_routes(self, allocation: Allocation, type_indices: Sequence[int]) -> dict[int, list[RouteTail]]:
        """Return the routes of each of `type_indices`. A source whose link depends on blockage has only one."""
        system = BlockedSystem(self._traffic, self._services, self._works, self._streams, allocation)
        tails: dict[int, list[RouteTail]] = {}
        for type_index in type_indices:
            queue = system.make_server_queue(type_index)
            sources = (source for source in self._traffic.sources if source.type_index == type_index)
            tails[type_index] = [each for source in sources for each in self._bound_source(source, system, queue)]
        return tails

    def _bound_source(self, source: Source, system: BlockedSystem, queue: ServerQueue) -> Iterator[RouteTail]:
        routes = add_fallback_routes(system.routes[source], system.fallbacks.get(source, []))
        cases = [self._make_case(source, route, system, queue) for route in routes]
        if system.has_only_blockage_link(source):
            yield self._add_cases(source, [*cases, self._make_waiting_case(source, system, queue)], system, 1.0)
        elif system.fallbacks.get(source):
            yield self._add_cases(source, [*cases, *self._list_rerouted_cases(source, system, queue)], system, 1.0)
        else:
            yield from (
                self._add_cases(source, [each._replace(probability=1)], system, each.probability) for each in cases
            )

    def _make_case(self, source: Source, route: Route, system: BlockedSystem, queue: ServerQueue) -> _Case:
        """Return the case of a task that takes `route` when it arrives, and does not restart."""
        whole = self._bound_route(source, route, queue, system.uplinks)
        other_indices = tuple(index for index in route.link_indices if index != self._link_index)
        if not 0 < len(other_indices) < len(route.link_indices):
            # The part of the probability that a fallback adds needs a blocked vehicle.
            clear = sum(each.probability for each in system.routes[source] if each.link_indices == route.link_indices)
            fraction, share = clear / route.probability if route.probability else 1.0, self._streams.blockage.share

            def compute_tail(delays: Floats) -> Floats:
                tails = whole.tail(delays)
                return fraction * tails + (1 - fraction) * np.minimum(tails, share)

            return _Case(route.probability, compute_tail, whole)
        other_copies = [Tagged(source, route, index) for index in other_indices]
        others = self._bound_route(source, route, queue, system.uplinks, other_copies)
        loss = self._streams.blockage.share + self._bound_interruption(source, system)
        # The blocked link's copy may reach a full server queue before any other copy has entered its link.
        return _Case(
            route.probability,
            lambda delays: np.minimum(others.tail(delays) + whole.drop_probability, whole.tail(delays) + loss),
            whole._replace(extent=max(whole.extent, others.extent)),
        )

    def _list_rerouted_cases(self, source: Source, system: BlockedSystem, queue: ServerQueue) -> Iterator[_Case]:
        for index, _, probability in system.fallbacks[source]:
            if probability:
                upload = bound_rerouted_upload(
                    self._streams.blockage,
                    system.bound_stay(source),
                    self._traffic.links[index].access_delay,
                    system.uplinks[source, index].bound_age(source, source),
                    self._count_upload_levels(source),
                )
                tagged = Tagged(source, Route(probability, (index,)), self._link_index, upload)
                yield self._make_restart_case(tagged, system, queue, self._bound_interruption(source, system), math.inf)

    def _make_waiting_case(self, source: Source, system: BlockedSystem, queue: ServerQueue) -> _Case:
        blockage, age = self._streams.blockage, system.uplinks[source, self._link_index].bound_age(source, source)
        upload = bound_waiting_upload(blockage, self._link.access_delay.largest, age, self._count_upload_levels(source))
        tagged = Tagged(source, Route(1.0, (self._link_index,)), self._link_index, upload)
        probability = blockage.share + self._bound_interruption(source, system)
        return self._make_restart_case(
            tagged, system, queue, probability, self._traffic.tasks[source.type_index].deadline
        )

    def _make_restart_case(
        self, tagged: Tagged, system: BlockedSystem, queue: ServerQueue, probability: float, cutoff: float
    ) -> _Case:
        """Return the case of a task that restarts with at most `probability`, and may be dropped from `cutoff` on."""
        route = self._bound_route(tagged.source, tagged.route, queue, system.uplinks, [tagged])
        return _Case(
            tagged.route.probability,
            lambda delays: np.minimum(route.tail(np.minimum(delays, cutoff)), probability),
            route,
        )

    def _add_cases(self, source: Source, cases: list[_Case], system: BlockedSystem, fraction: float) -> RouteTail:
        """Return the bound for a `fraction` of the tasks of `source`, which can be late only in one of `cases`."""
        offsets, slopes = system.late_work.bound_exposure(self._traffic, source)
        epsilon, extent = self._traffic.tasks[source.type_index].epsilon, max(case.route.extent for case in cases)

        def compute_tail(delays: Floats) -> Floats:
            exposures = (offsets + np.outer(delays, slopes)).min(axis=1) / fraction
            return np.minimum(sum((case.probability * case.tail(delays) for case in cases), exposures), 1)

        def compute_part(case: _Case, delay: float) -> float:
            return case.probability * float(case.tail(np.array([delay]))[0])

        relevant = [case.route for case in cases if compute_part(case, 0.0) >= epsilon / 2] or [cases[0].route]
        is_unbounded = any(not case.route.extent and compute_part(case, extent) >= epsilon for case in cases)
        is_limited = any(
            case.route.drop_probability >= epsilon / 2 and compute_part(case, extent) >= epsilon / 2 for case in cases
        )
        return RouteTail(
            fraction * self._traffic.get_task_rate(source),
            tuple(sorted({index for case in cases for index in case.route.link_indices})),
            compute_tail,
            0.0 if is_unbounded else extent,
            max(case.route.drop_probability for case in cases),
            max((route.parts for route in relevant), key=lambda parts: sum(parts.values())),
            source.group_index,
            None if is_limited and not is_unbounded else self._explain_absence(source, system),
        )

    def _explain_absence(self, source: Source, system: BlockedSystem) -> str:
        key = f"`links.{self._traffic.scenario.link_names[self._link_index]}.blockage`"
        if system.has_only_blockage_link(source):
            return (
                f"{key} is set on a vehicle's only link, and the bound on a drop at the deadline is not below epsilon"
            )
        return f"{key} is set, and the bound on the tasks that it reroutes overloads a queue"

    def _bound_interruption(self, source: Source, system: BlockedSystem) -> float:
        return bound_interruption(self._streams.blockage, self._link.access_delay, system.bound_stay(source))

    def _count_upload_levels(self, source: Source) -> int:
        return count_levels(self._traffic.tasks[source.type_index].epsilon) + UPLOAD_STEPS
