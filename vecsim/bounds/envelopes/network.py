"""The bounds of each task type over all sites, on each link, at each site and for each group of vehicles."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vecsim.bounds.curves import Bound
from vecsim.bounds.envelopes.blockage.flows import BlockedSiteBounds
from vecsim.bounds.envelopes.blockage.preconditions import list_blockage_links
from vecsim.bounds.envelopes.bottlenecks import explain_bottleneck, list_queue_limit_keys
from vecsim.bounds.envelopes.flows import RouteTail, SiteBounds, combine_routes
from vecsim.bounds.envelopes.sites import Site, VehicleGroup, list_sites
from vecsim.bounds.preconditions import NO_VEHICLES, explain_missing_traffic
from vecsim.scenario import Allocation, Scenario


class TypeBounds(NamedTuple):
    """The bounds of one task type."""

    overall: Bound
    flows: dict[str, Bound]  # by the name of each link that carries its tasks
    sites: dict[str, Bound]  # by name; empty with one site
    groups: Sequence[tuple[str, VehicleGroup, Bound]] = ()  # with the site's name; empty without positions


class _SiteRoutes(NamedTuple):
    site: Site
    allocation: Allocation
    routes: list[RouteTail]


class NetworkBounds:
    """Bounds the delays in `scenario`, and caches what a search over allocations reuses. Threads may share it."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, self._sites = scenario, list_sites(scenario)
        self._site_bounds = [_make_site_bounds(scenario, site) for site in self._sites]

    def bound_types(
        self, allocations: Sequence[Allocation], type_names: Sequence[str], *, ignores_drop_late: bool = False
    ) -> dict[str, TypeBounds]:
        """Return the bounds of each of `type_names`.

        Args:
            allocations: By site.
            type_names: The task types to bound.
            ignores_drop_late: Whether to return a delay beyond the deadline of a type that drops its late tasks. Such
                a delay is no bound.
        """
        scenario, bounds = self._scenario, {}
        for name in type_names:
            if reason := explain_missing_traffic(scenario, name):
                split = allocations[0].link_split[scenario.type_names.index(name)]
                link_names = [scenario.link_names[index] for index in np.flatnonzero(split)]
                bounds[name] = TypeBounds(Bound(reason=reason), dict.fromkeys(link_names, Bound(reason=reason)), {})
        indices = [scenario.type_names.index(name) for name in type_names if name not in bounds]
        routes = [
            each.bound_routes(allocation, indices) if site.groups and indices else {}
            for site, each, allocation in zip(self._sites, self._site_bounds, allocations, strict=True)
        ]
        for index in indices:
            rate = scenario.tasks[scenario.type_names[index]].rate
            sites = [
                _SiteRoutes(site, allocation, each.get(index, []) + _list_uncovered_routes(site, rate))
                for site, allocation, each in zip(self._sites, allocations, routes, strict=True)
            ]
            bounds[scenario.type_names[index]] = self._bound_type(index, sites, ignores_drop_late)
        return {name: bounds[name] for name in type_names}

    def _bound_type(self, type_index: int, sites: list[_SiteRoutes], ignores_drop_late: bool) -> TypeBounds:
        scenario, all_routes = self._scenario, [route for each in sites for route in each.routes]
        overall, flows = self._combine_sites(type_index, sites, ignores_drop_late), {}
        for link_index, link_name in enumerate(scenario.link_names):
            if not (routes := [route for route in all_routes if link_index in route.link_indices]):
                continue
            if any(len(route.link_indices) > 1 for route in routes):
                name = scenario.type_names[type_index]
                keys = [
                    f"links.{scenario.link_names[index]}.blockage"
                    for each in sites
                    for index in list_blockage_links(each.site)
                ]
                key = f"tasks.{name}.duplicate" if scenario.tasks[name].duplicate else keys[0]
                flows[link_name] = Bound(
                    reason=f"`{key}` is set, so only the whole type has a bound, and not this link"
                )
            elif len(routes) == len(all_routes):
                flows[link_name] = overall
            else:
                on_link = [
                    each._replace(routes=[route for route in each.routes if link_index in route.link_indices])
                    for each in sites
                ]
                flows[link_name] = self._combine_sites(type_index, on_link, ignores_drop_late)
        by_site = {
            each.site.name: self._combine_sites(type_index, [each], ignores_drop_late)
            for each in sites
            if len(sites) > 1
        }
        return TypeBounds(overall, flows, by_site, list(self._bound_groups(type_index, sites, ignores_drop_late)))

    def _bound_groups(
        self, type_index: int, sites: list[_SiteRoutes], ignores_drop_late: bool
    ) -> Iterator[tuple[str, VehicleGroup, Bound]]:
        for each in sites:
            for group_index, group in enumerate(each.site.groups):
                if group.distances and (routes := [route for route in each.routes if route.group_index == group_index]):
                    bound = self._combine_sites(type_index, [each._replace(routes=routes)], ignores_drop_late)
                    yield each.site.name, group, bound

    def _combine_sites(self, type_index: int, sites: list[_SiteRoutes], ignores_drop_late: bool) -> Bound:
        """Return the bound of a task from any route of `sites`, or the reason why there is none."""
        name = self._scenario.type_names[type_index]
        task, routes = self._scenario.tasks[name], [route for each in sites for route in each.routes]
        if not routes:
            return Bound(reason=NO_VEHICLES)
        cutoff = task.deadline if task.drop_late and not ignores_drop_late else math.inf
        if (bound := combine_routes(routes, task.epsilon, cutoff)).delay_s is not None:
            return bound
        if cutoff < math.inf and combine_routes(routes, task.epsilon).delay_s is not None:
            problem = "the bound would lie beyond the deadline, where tasks are dropped"
            return Bound(reason=f"`tasks.{name}.drop_late` is set, and {problem}")
        return Bound(reason=self._explain_absence(type_index, sites) or bound.reason)

    def _explain_absence(self, type_index: int, sites: list[_SiteRoutes]) -> str | None:
        scenario, has_several_sites = self._scenario, len(self._sites) > 1
        all_routes = [route for each in sites for route in each.routes]
        uncovered_rate = sum(route.task_rate for route in all_routes if route.tail is np.ones_like)
        epsilon = scenario.tasks[scenario.type_names[type_index]].epsilon
        if uncovered_rate >= epsilon * sum(route.task_rate for route in all_routes):
            return "some vehicles are beyond the `range` or under the `min_sinr` of every link, and send no task"
        for site, allocation, routes in sites:
            unbounded = [route for route in routes if not route.extent and route.tail is not np.ones_like]
            for link_indices in dict.fromkeys(route.link_indices for route in unbounded):
                if reason := explain_bottleneck(scenario, site, allocation, type_index, link_indices):
                    return reason + f" at site {site.name}" * has_several_sites
        if reason := next((route.reason for route in all_routes if route.reason), None):
            return reason
        keys = [
            key
            for site, _, routes in sites
            for route in routes
            if route.drop_probability
            for key in list_queue_limit_keys(site, route.link_indices)
        ]
        if keys:
            labels = " or ".join(f"`{key}`" for key in dict.fromkeys(keys))
            return f"the bound on the probability of a drop at {labels} is not below epsilon"
        return None


def _make_site_bounds(scenario: Scenario, site: Site) -> SiteBounds:
    link_indices = list_blockage_links(site)
    return BlockedSiteBounds(scenario, site, *link_indices) if link_indices else SiteBounds(scenario, site)


def _list_uncovered_routes(site: Site, rate: float) -> list[RouteTail]:
    """Return a route for any vehicles that no link reaches. Results list their tasks under the first link."""
    return [RouteTail(rate * site.uncovered_count, (0,), np.ones_like, 0.0, 0.0, {})] if site.uncovered_count else []
