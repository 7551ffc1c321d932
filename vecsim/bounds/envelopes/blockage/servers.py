"""A queue of the server, with the work that blockage adds."""

import math
from collections.abc import Mapping
from typing import override

import numpy as np

from vecsim.bounds.envelopes.blockage.streams import Diversion, group_diversions, make_fluid_stream
from vecsim.bounds.envelopes.blockage.uplinks import ExtraWork
from vecsim.bounds.envelopes.queues import Stream
from vecsim.bounds.envelopes.server_windows import Tagged, WindowBuilder
from vecsim.bounds.envelopes.servers import PooledModel, ServerQueue
from vecsim.bounds.envelopes.traffic import Route, Source
from vecsim.bounds.envelopes.uplinks import Uplink
from vecsim.bounds.envelopes.windows import WINDOW
from vecsim.core.arrays import Floats, Records
from vecsim.models.arrivals.poisson import Poisson


class RestartServerQueue(ServerQueue):
    """A queue of the server that also gets restarted tasks. `add_extra_work` must precede any bound."""

    def add_extra_work(
        self, extra_work: ExtraWork, routes: Mapping[Source, list[Route]], restart_ages: Mapping[Source, float]
    ) -> None:
        """Add `extra_work`.

        Args:
            extra_work: It has no diversions of the sources in `restart_ages`.
            routes: Those of each source in any state. The tagged task takes one of them.
            restart_ages: For each source whose one route has every link that it may use, the seconds from a task's
                arrival within which it restarts, unless it is late.
        """
        self._extra_work, self._restart_ages = extra_work, restart_ages
        for source in self._offsets:
            indices = tuple(index for route in routes[source] for index in route.link_indices)
            self._offsets[source] = self._traffic.get_offset(source, indices)

    @override
    def _list_extra_streams(self, model: PooledModel, shaped_uplinks: set[Uplink]) -> list[Stream]:
        work, streams = self._extra_work, []
        for diversions in self._group_diversions(model, shaped_uplinks):
            excesses = [self._get_excess(model, each.source) for each in diversions]
            if diversions[0].rate:
                streams.append(work.streams.make_rerouted_stream(diversions, excesses))
            else:
                streams.append(work.streams.make_waiting_stream(diversions, excesses))
        return [*streams, make_fluid_stream(work.reserved_rate, self._works.thetas)]

    @override
    def _make_window_builder(
        self, tagged: Tagged, model: PooledModel, routes: dict[Source, list[Route]], shaped_uplinks: set[Uplink]
    ) -> WindowBuilder:
        builder = _RestartWindowBuilder(
            self._traffic, self._uplinks, tagged, routes, model.reaches, model.counts_present_tasks
        )
        builder.add_diversions(self._group_diversions(model, shaped_uplinks), self._restart_ages)
        return builder

    def _group_diversions(self, model: PooledModel, shaped_uplinks: set[Uplink]) -> list[list[Diversion]]:
        return group_diversions(
            each
            for each in self._extra_work.diversions
            if each.source in model.reaches and self._uplinks[each.source, each.link_index] not in shaped_uplinks
        )


class _RestartWindowBuilder(WindowBuilder):
    def add_diversions(self, groups: list[list[Diversion]], restart_ages: Mapping[Source, float]) -> None:
        """Add a window for each of `groups`, and one for the reserved rate."""
        self._groups, self._restart_ages = groups, restart_ages
        self.has_routes |= bool(groups)
        known_source = self._tagged.source if len(self._routes) == 1 else None
        for source, index, *_ in (each for group in groups for each in group):
            self._sojourns[source, index] = self._uplinks[source, index].bound_age(source, known_source)

    @override
    def _list_extra_windows(self, uploads: Floats, ages: dict[tuple[Source, int], Floats]) -> list[Records]:
        def compute_length(diversion: Diversion) -> Floats:
            source, index = diversion[:2]
            end = self._find_last_entry(source, Route(1.0, (index,)), uploads)
            return np.maximum(end - uploads + ages[source, index], 0) + diversion.margin

        lengths = [np.max([compute_length(each) for each in group], axis=0) for group in self._groups]
        keys = {each[:2] for group in self._groups for each in group} | {
            key for key in ages if key[0] in self._restart_ages
        }
        lengths.append(np.max([np.zeros(len(uploads)), *(ages[key] for key in keys)], axis=0))
        windows = np.zeros((len(lengths), len(uploads)), WINDOW)
        windows["mean"] = windows["hull"] = lengths
        windows["reach"] = math.inf if self._is_edf or max(self._reaches.values()) > 0 else 0.0
        return list(windows)

    @override
    def _bound_route_age(self, source: Source, route: Route, ages: dict[tuple[Source, int], Floats]) -> Floats:
        if source not in self._restart_ages:
            return super()._bound_route_age(source, route, ages)
        age = np.max([ages[source, index] for index in route.link_indices], axis=0)
        return age + self._restart_ages[source] + self._bound_access(source, route)

    @override
    def _find_last_entry(self, source: Source, route: Route, uploads: Floats) -> Floats:
        if source not in self._restart_ages:
            return super()._find_last_entry(source, route, uploads)
        return uploads + self._bound_access(source, route)

    def _bound_access(self, source: Source, route: Route) -> float:
        """Return the seconds by which the access delay on any link of `route` lengthens one end of a window."""
        access_delays = [self._traffic.links[index].access_delay for index in route.link_indices]
        longest = max(each.largest for each in access_delays)
        if self._is_edf or not isinstance(self._traffic.tasks[source.type_index].arrival_model, Poisson):
            return longest
        return min(longest, sum(each.average for each in access_delays))
