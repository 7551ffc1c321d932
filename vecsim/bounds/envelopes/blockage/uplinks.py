"""The queue of a link, with the work that blockage adds."""

import dataclasses
import math
from collections.abc import Mapping
from typing import NamedTuple, override

import numpy as np

from vecsim.bounds.envelopes.blockage.streams import BlockageStreams, Diversion, group_diversions, make_fluid_stream
from vecsim.bounds.envelopes.queues import Stream
from vecsim.bounds.envelopes.traffic import Source
from vecsim.bounds.envelopes.uplinks import Sojourn, Uplink
from vecsim.core.arrays import Floats
from vecsim.core.distributions import Distribution
from vecsim.models.arrivals.envelope import LOG_WEIGHTS, make_linear_envelope
from vecsim.models.arrivals.poisson import Poisson

_POISSON_ENVELOPE = make_linear_envelope(np.expm1(LOG_WEIGHTS))  # one event per second


class ExtraWork(NamedTuple):
    """What blockage adds to one queue.

    Attributes:
        streams: Of the site.
        diversions: Those that reach the queue.
        reserved_rate: The work per second that is allowed for the tasks that restart later than they assume.
        minimum_slope: Of the bounds on a link's ages.
    """

    streams: BlockageStreams
    diversions: list[Diversion]
    reserved_rate: float = 0.0
    minimum_slope: float = 0.0


class RestartUplink(Uplink):
    """A link's queue in which tasks restart. `extra_work` must be set before any bound is computed."""

    extra_work: ExtraWork

    def get_size(self, source: Source) -> Distribution:
        """Return the size of a task of `source`, in bits at the link's slowest rate."""
        return self._sizes[source]

    def get_mean_capacity(self) -> float:
        """Return about the mean of that rate, in bit/s."""
        return float(self._service.service.decays[0] / self._services.thetas[0])

    def compute_bit_rate(self, added_probabilities: Mapping[Source, float]) -> float:
        """Return the offered bit/s, with `added_probabilities` that a task joins."""
        return sum(
            self._traffic.get_task_rate(source)
            * (each + added_probabilities.get(source, 0))
            * self._sizes[source].average
            for source, each in self._probabilities.items()
        )

    @override
    def keeps_order(self, tagged: Source, other: Source) -> bool:
        return self._link.discipline.model != "edf" and super().keeps_order(tagged, other)

    @override
    def _bound_residual(self, source: Source) -> Floats:
        return self._services.thetas * self._sizes[source].largest  # an interrupted upload reveals a large size

    @override
    def _bound_own_work(self, source: Source) -> Floats:
        # A restarted task may be in a window that lacks its first entry, which is one task more than a Palm bound has.
        is_poisson = isinstance(self._traffic.tasks[source.type_index].arrival_model, Poisson)
        return super()._bound_own_work(source) * (1 if is_poisson else 2)

    @override
    def _list_extra_streams(self, reaches: dict[Source, float]) -> list[tuple[Stream, float, float]]:
        work, thetas, extras = self.extra_work, self._services.thetas, []
        reach = math.inf if self._link.discipline.model == "edf" or max(reaches.values()) > 0 else 0.0
        for diversions in group_diversions(each for each in work.diversions if each.source in reaches):
            excesses = [self._services.get_excess(self._sizes[each.source]) for each in diversions]
            margin = max(each.margin for each in diversions)
            if diversions[0].rate:
                access_range = self._link.access_delay.largest - self._link.access_delay.smallest
                extras.append((work.streams.make_rerouted_stream(diversions, excesses, access_range), margin, reach))
                continue
            # Each blockage that starts while the tagged task waits, or before, may waste one upload.
            log_waste = thetas * max(self._sizes[each.source].largest for each in diversions)
            start_rate = work.streams.count_vehicles(diversions) * work.streams.blockage.transition_rates[0]
            extras.append((work.streams.make_waiting_stream(diversions, excesses, log_waste), margin, math.inf))
            with np.errstate(over="ignore"):
                extras.append((Stream(_POISSON_ENVELOPE, start_rate, np.expm1(log_waste)), margin, math.inf))
        if work.reserved_rate:
            extras.append((make_fluid_stream(work.reserved_rate, thetas), 0.0, math.inf))
        return extras

    @override
    def _compute_sojourn(
        self, reaches: dict[Source, float], blockers: tuple[Source, ...], candidates: tuple[Source, ...], is_age: bool
    ) -> Sojourn:
        sojourn = super()._compute_sojourn(reaches, blockers, candidates, is_age)
        return dataclasses.replace(sojourn, minimum_slope=self.extra_work.minimum_slope)
