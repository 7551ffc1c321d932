"""The end-to-end bounds at one site, for each route that a task may take."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vecsim.bounds.curves import Bound
from vecsim.bounds.envelopes.queues import LEVELS_PER_DECADE, make_levels
from vecsim.bounds.envelopes.server_windows import Tagged
from vecsim.bounds.envelopes.servers import TOTAL_PART, UPLOAD_STEPS, ServerQueue, ServerWorks
from vecsim.bounds.envelopes.sites import Site
from vecsim.bounds.envelopes.traffic import Route, SiteTraffic, Source
from vecsim.bounds.envelopes.uplinks import LinkServices, Uplink
from vecsim.bounds.stages import TAIL_FLOOR_RATIO
from vecsim.core.arrays import Floats
from vecsim.core.distributions import Distribution
from vecsim.scenario import Allocation, Scenario
lazy from vecsim.bounds.envelopes.nr.uplinks import NrUplink

_AGE_DECADES = 2  # below the lowest level of a flow, and one more for each ten ages
_CURVE_POINTS, _REFINEMENT_POINTS, _REFINEMENTS = 300, 20, 2

type LinkQueues = dict[tuple[int, int], dict[Source, float]]  # by link and queue, the probability that a task joins


class RouteTail(NamedTuple):
    """A bound on the delay of the tasks of one type that take one route. A dropped task exceeds every delay.

    Attributes:
        task_rate: Of those tasks, per second.
        link_indices: The links that carry a copy.
        tail: From seconds to the probability of a longer delay.
        extent: The seconds beyond which `tail` hardly falls, or 0 if it stays at 1.
        drop_probability: What queue limits add to every value of `tail`.
        parts: The seconds by stage, near the type's epsilon.
        group_index: That of the tasks' vehicles in `Site.groups`, or None if no link reaches them.
        reason: Why `tail` may stay above epsilon, if no queue is overloaded or limited.
    """

    task_rate: float
    link_indices: tuple[int, ...]
    tail: Callable[[Floats], Floats]
    extent: float
    drop_probability: float
    parts: dict[str, float]
    group_index: int | None = None
    reason: str | None = None


class SiteBounds:
    """Bounds the delays at `site`, and caches what a search over allocations reuses. Threads may share it."""

    def __init__(self, scenario: Scenario, site: Site) -> None:
        self._traffic = SiteTraffic(scenario, site)
        self._services, self._works = LinkServices(self._traffic), ServerWorks(self._traffic)

    def bound_routes(self, allocation: Allocation, type_indices: Sequence[int]) -> dict[int, list[RouteTail]]:
        """Return the routes of each of `type_indices`. `drop_late` is left to `combine_routes`."""
        traffic, server = self._traffic, self._traffic.site.server
        routes = {source: traffic.list_routes(source, allocation) for source in traffic.sources}
        uplinks = self._make_uplinks(routes)
        tails: dict[int, list[RouteTail]] = {}
        for type_index in type_indices:
            queued = {
                key: each
                for key, each in routes.items()
                if key.type_index == type_index or not server.has_queue_per_type
            }
            queue = ServerQueue(traffic, self._works, traffic.get_frequency(allocation, type_index), queued, uplinks)
            tails[type_index] = [
                self._bound_route(source, route, queue, uplinks)._replace(group_index=source.group_index)
                for source in traffic.sources
                if source.type_index == type_index
                for route in routes[source]
            ]
        return tails

    def _make_uplinks(self, routes: dict[Source, list[Route]]) -> dict[tuple[Source, int], Uplink]:
        traffic = self._traffic
        queues = group_link_queues(traffic, routes)
        level_count = count_link_levels(traffic, queues)
        uplinks: dict[tuple[Source, int], Uplink] = {}
        for (index, _), probabilities in queues.items():
            uplink_class = NrUplink if traffic.links[index].is_cellular else Uplink
            uplink = uplink_class(traffic, self._services, index, dict(probabilities), level_count)
            uplinks |= {(source, index): uplink for source in probabilities}
        return uplinks

    def _bound_route(
        self,
        source: Source,
        route: Route,
        queue: ServerQueue,
        uplinks: Mapping[tuple[Source, int], Uplink],
        tagged_copies: Sequence[Tagged] = (),
    ) -> RouteTail:
        """Return the best bound from `tagged_copies`, which are by default the copies on each link of `route`."""
        traffic, task = self._traffic, self._traffic.tasks[source.type_index]
        levels = make_levels(count_levels(task.epsilon))
        probabilities, main_index = TOTAL_PART * levels, int(np.argmax(TOTAL_PART * levels <= task.epsilon))
        copies: list[tuple[Distribution, Floats]] = []
        all_parts, link_drop, wait_tails = [], 1.0, []
        for tagged in tagged_copies or [Tagged(source, route, index) for index in route.link_indices]:
            index, (uploads, runs) = tagged.link_index, queue.bound_delays(tagged, levels, main_index)
            totals, access = np.maximum.accumulate(uploads + runs), traffic.links[index].access_delay
            drop = uplinks[source, index].bound_drop_probability(source)
            wait_tails.append((access, totals, probabilities + drop))
            shifted = np.searchsorted(-(probabilities + drop), -probabilities * (1 + 1e-3))
            copies.append((access, np.append(totals, math.inf)[shifted]))
            link_drop, upload, run = min(link_drop, drop), float(uploads[main_index]), float(runs[main_index])
            all_parts.append({"access": access.average, "upload": upload, "wait": run})
        server_drop = _bound_server_drop(wait_tails, queue.get_wait_at_limit(source))
        parts = min(all_parts, key=lambda each: sum(each.values())) | {"return": task.return_delay}
        parts["run"] = min(queue.get_run_time(source), parts["wait"])
        parts["wait"] -= parts["run"]
        weights = -np.diff(probabilities * (1 + 1e-3), prepend=1.0)

        def compute_tail(delays: Floats) -> Floats:
            # Given the access delays, which are independent, the copy with the lowest bound counts.
            remaining = delays[:, None] - task.return_delay
            are_late = [np.where(totals < math.inf, access.tail(remaining - totals), 1) for access, totals in copies]
            return np.minimum(np.prod(are_late, axis=0) @ weights + probabilities[-1] * (1 + 1e-3) + server_drop, 1)

        extent = max(
            totals[totals < math.inf].max() + access.quantile(levels[-1]) + task.return_delay
            if totals.min() < math.inf
            else 0.0
            for access, totals in copies
        )
        task_rate = traffic.get_task_rate(source) * route.probability
        drop = link_drop + server_drop
        reason = next(
            filter(None, (uplinks[source, each].explain_absence(source) for each in route.link_indices)), None
        )
        return RouteTail(task_rate, route.link_indices, compute_tail, float(extent), drop, parts, reason=reason)


def _bound_server_drop(copies: Sequence[tuple[Distribution, Floats, Floats]], wait: float) -> float:
    """Bound the probability that a task finds the server's queue full, and so would have stayed `wait` seconds.

    Args:
        copies: Each has its access delay, seconds from its entry, and the probabilities that they are exceeded.
        wait: Infinite without a `queue_limit`.
    """
    if wait == math.inf:
        return 0.0
    earliest, latest = min(each[0].smallest for each in copies), min(each[0].largest for each in copies)
    first_copy, any_copy = 0.0, 1.0
    for access, totals, tails in copies:
        # The wait may start before this copy's entry, unless it is the first to enter.
        any_copy = min(any_copy, tails[totals < wait - (access.largest - earliest)].min(initial=1))
        if access.smallest <= latest:
            first_copy = max(first_copy, tails[totals < wait].min(initial=1))
    return float(min(first_copy, any_copy))


def combine_routes(routes: Sequence[RouteTail], epsilon: float, cutoff: float = math.inf) -> Bound:
    """Return the bound of a task from any of `routes`. One that is not done after `cutoff` seconds is dropped."""
    weights = np.array([route.task_rate for route in routes]) / sum(route.task_rate for route in routes)

    def compute_tail(delays: Floats) -> Floats:
        return weights @ [route.tail(delays) for route in routes]

    if not (extent := min(max(route.extent for route in routes) * (1 + 1e-9), cutoff)):
        return Bound(reason="a stage is so nearly full that no exponent gives a finite bound")
    delays = np.append(0, np.geomspace(extent * 1e-12, extent, 25))
    start = max(delays[np.argmax(compute_tail(delays) < 0.9) - 1] * (compute_tail(delays[-1:])[0] < 0.9), delays[1])
    delays = np.union1d(np.geomspace(start, extent, _CURVE_POINTS), np.linspace(start, extent, _CURVE_POINTS // 3))
    tails = compute_tail(delays)
    for _ in range(_REFINEMENTS if tails[-1] <= epsilon else 0):
        upper, lower = delays[tails <= epsilon].min(), delays[tails > epsilon].max(initial=0)
        refined = np.linspace(lower, upper, _REFINEMENT_POINTS)[1:-1]
        delays, tails = np.append(delays, refined), np.append(tails, compute_tail(refined))
    parts = dict(max(routes, key=lambda route: sum(route.parts.values())).parts)
    delay = delays[tails <= epsilon].min(initial=math.inf)
    parts["access"] = max(parts["access"] + float(delay) - sum(parts.values()), 0.0)
    total = sum(parts.values())
    return Bound.from_curve(
        delays,
        tails,
        epsilon,
        {name: float(each * delay / total) for name, each in parts.items()} if total < math.inf else {},
    )


def group_link_queues(traffic: SiteTraffic, routes: Mapping[Source, list[Route]]) -> LinkQueues:
    """Return the queues that `routes` use."""
    queues: LinkQueues = defaultdict(dict)
    for source, each in routes.items():
        for probability, index in ((route.probability, index) for route in each for index in route.link_indices):
            queue = queues[index, source.type_index * traffic.links[index].has_queue_per_type]
            queue[source] = queue.get(source, 0.0) + probability
    return queues


def count_link_levels(traffic: SiteTraffic, queues: LinkQueues) -> int:
    """Return how many levels the server needs of each bound on a link."""
    decades = _AGE_DECADES + math.log10(max(sum(map(len, queues.values())), 1))
    level_count = count_levels(traffic.scenario.per_type("epsilon").min()) + UPLOAD_STEPS
    return level_count + math.ceil(decades * LEVELS_PER_DECADE)


def count_levels(epsilon: float) -> int:
    """Return how many levels the tail of a task type with this `epsilon` has."""
    return math.ceil(-math.log10(epsilon * TAIL_FLOOR_RATIO) * LEVELS_PER_DECADE) + 1
