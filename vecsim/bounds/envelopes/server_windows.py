"""The windows in which the tasks that are ahead of one at the server have entered the links."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vecsim.bounds.envelopes.queues import compute_mean_reach
from vecsim.bounds.envelopes.traffic import Route, SiteTraffic, Source
from vecsim.bounds.envelopes.uplinks import Sojourn, Uplink
from vecsim.bounds.envelopes.windows import WINDOW
from vecsim.core.arrays import Floats, Records
from vecsim.models.arrivals.poisson import Poisson


class Tagged(NamedTuple):
    """A task of `source` on `route`. Time 0 is its copy's entry to the link `link_index`."""

    source: Source
    route: Route
    link_index: int
    upload: Sojourn | None = None  # until it reaches the server on `route`, if it first leaves that link unsent


class WindowBuilder:
    """The windows of one server queue, for a busy period that starts t seconds before the tagged task's upload ends.

    Args:
        traffic: Of the site.
        uplinks: The queue that each source joins on each link.
        tagged: The task.
        routes: Those of each source that are to be counted.
        reaches: For each of those sources, from `compute_reach`.
        counts_present_tasks: Whether all that arrive before the tagged task count, whatever their reach.

    Attributes:
        has_routes: Whether any route is counted, and so needs a bound on its age.
    """

    def __init__(
        self,
        traffic: SiteTraffic,
        uplinks: Mapping[tuple[Source, int], Uplink],
        tagged: Tagged,
        routes: Mapping[Source, list[Route]],
        reaches: Mapping[Source, float],
        counts_present_tasks: bool,
    ) -> None:
        self._traffic, self._uplinks, self._tagged, self._routes = traffic, uplinks, tagged, routes
        self._reaches, self._counts_present_tasks = reaches, counts_present_tasks
        self._is_edf, self.has_routes = traffic.site.server.discipline.model == "edf", any(routes.values())
        # With several sources, one bound on an age serves every tagged task.
        known_source = tagged.source if len(routes) == 1 else None
        self._sojourns = {
            (source, index): uplinks[source, index].bound_age(source, known_source)
            for source, each in routes.items()
            for route in each
            for index in route.link_indices
        }

    def make_windows(self, uploads: Floats, probabilities: Floats, slope: float) -> Records:
        """Return WINDOW records by [level, source], whose growth is 1 + `slope`.

        Args:
            uploads: By [level], the seconds within which the tagged task reaches the server.
            probabilities: By [level], with which some link may hold an older task than the windows allow for.
            slope: By which the allowed age grows, per second of t.
        """
        distinct = {id(each): each for each in self._sojourns.values() if each.remainder < math.inf}
        ages_by_id = {key: each.bound_ages(probabilities / len(distinct), slope) for key, each in distinct.items()}
        ages = {key: ages_by_id.get(id(each), uploads + math.inf) for key, each in self._sojourns.items()}
        window = np.zeros((len(uploads), len(self._routes)), WINDOW)
        for column, source in zip(window.T, self._routes, strict=True):
            if self._routes[source]:
                self._fill_window(column, source, uploads, ages)
        return np.column_stack([window, *self._list_extra_windows(uploads, ages)])

    def _list_extra_windows(self, uploads: Floats, ages: dict[tuple[Source, int], Floats]) -> list[Records]:
        """Return WINDOW records by [level] for each stream of `ServerQueue._list_extra_streams`."""
        return []

    def _fill_window(
        self, window: Records, source: Source, uploads: Floats, ages: dict[tuple[Source, int], Floats]
    ) -> None:
        # The window of a route starts at `starts` - (1 + slope) * t, and ends at `ends` + min(y, reach).
        routes, slot = self._routes[source], self._traffic.slot
        starts = np.array([uploads - self._bound_route_age(source, route, ages) for route in routes])
        ends = np.array([self._find_last_entry(source, route, uploads) for route in routes])
        if source == self._tagged.source:  # the envelope's Palm bound needs a window that holds the tagged task
            starts = np.minimum(starts, 0)
        lengths, weights = np.maximum(ends - starts, 0), np.array([route.probability for route in routes])
        hull = ends.max(axis=0) - starts.min(axis=0) + slot
        mean = np.minimum(weights @ lengths / weights.sum() + slot, hull)
        reach = self._reaches[source] - uploads * self._is_edf
        reach = np.maximum(reach, 0) if self._counts_present_tasks else reach
        # A negative reach may empty the windows of some routes, whose mean is then longer than the reach allows for.
        window["hull"], window["mean"], window["reach"] = hull, np.where(reach < 0, hull, mean), reach
        if self._is_edf and isinstance(self._traffic.tasks[source.type_index].arrival_model, Poisson):
            shortest = 0 * uploads if self._counts_present_tasks else lengths.min(axis=0)
            mean_reach = self._compute_mean_reach(source, uploads, shortest)
            is_shorter = (mean + mean_reach < window["mean"] + reach) & (ends >= starts).all(axis=0)
            window["mean"][is_shorter], window["reach"][is_shorter] = mean[is_shorter], mean_reach[is_shorter]

    def _compute_mean_reach(self, source: Source, uploads: Floats, shortest_window: Floats) -> Floats:
        links, tasks, routes = self._traffic.links, self._traffic.tasks, self._routes[source]
        mean_access = np.average(
            [min(links[index].access_delay.average for index in route.link_indices) for route in routes],
            weights=[route.probability for route in routes],
        )
        reach = tasks[self._tagged.source.type_index].deadline - tasks[source.type_index].deadline
        reach -= links[self._tagged.link_index].access_delay.smallest
        return compute_mean_reach(reach - uploads, float(mean_access), shortest_window)

    def _bound_route_age(self, source: Source, route: Route, ages: dict[tuple[Source, int], Floats]) -> Floats:
        """Return the age of the oldest task that is still on `route`, from the entry of its first copy."""
        link_ages = np.array([ages[source, index] for index in route.link_indices])
        if len(link_ages) == 1:
            return link_ages[0]
        access_delays = [self._traffic.links[index].access_delay for index in route.link_indices]
        first_entry = min(each.smallest for each in access_delays)
        delayed_ages = link_ages + np.array([[each.largest - first_entry] for each in access_delays])
        is_lossless = np.array([self._traffic.is_lossless(index) for index in route.link_indices])
        any_copy = (link_ages if is_lossless.all() else delayed_ages).max(axis=0)
        return np.minimum(any_copy, delayed_ages[is_lossless].min(axis=0, initial=math.inf))

    def _find_last_entry(self, source: Source, route: Route, uploads: Floats) -> Floats:
        """Return the last time at which a task on `route` can enter, and reach the server within `uploads`."""
        if self._is_edf:
            return uploads
        if self._reaches[source] <= 0 and self._arrives_in_order(source, route.link_indices):
            return 0 * uploads
        shortest = min(self._uplinks[source, index].get_shortest_delay(source) for index in route.link_indices)
        return np.maximum(uploads - shortest, 0)

    def _arrives_in_order(self, source: Source, link_indices: tuple[int, ...]) -> bool:
        """Whether a task on these links that enters after the tagged task also reaches the server after it."""
        if (tagged := self._tagged).upload:
            return False
        if link_indices != (tagged.link_index,):
            access_delays = [self._traffic.links[index].access_delay for index in link_indices]
            if link_indices != tagged.route.link_indices or any(each.smallest < each.largest for each in access_delays):
                return False
        if len(tagged.route.link_indices) > 1 and not all(map(self._traffic.is_lossless, link_indices)):
            return False
        return all(self._uplinks[tagged.source, index].keeps_order(tagged.source, source) for index in link_indices)
