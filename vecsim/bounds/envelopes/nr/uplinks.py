"""The time that tasks spend on an `nr` link without fading, whose block errors are independent."""

import math

import numpy as np

from vecsim.bounds.envelopes.nr.backlogs import Backlog, CellBacklogs
from vecsim.bounds.envelopes.nr.timeline import Timeline
from vecsim.bounds.envelopes.queues import make_levels
from vecsim.bounds.envelopes.traffic import SiteTraffic, Source
from vecsim.bounds.envelopes.uplinks import LinkServices, Sojourn, Uplink
from vecsim.core.arrays import Floats
from vecsim.core.clock import INSTANT


class NrUplink(Uplink):
    """The cell of an `nr` link under one allocation. It takes the arguments of `Uplink`."""

    def __init__(
        self,
        traffic: SiteTraffic,
        services: LinkServices,
        link_index: int,
        probabilities: dict[Source, float],
        level_count: int,
    ) -> None:
        self._traffic, self._link_index, self._probabilities = traffic, link_index, probabilities
        self._link, self._level_count, self._sojourns = traffic.links[link_index], level_count, {}
        self._cell = CellBacklogs(traffic, link_index, probabilities, level_count)

    def bound_delay(self, source: Source) -> Sojourn:
        """Bound the time from a tagged task's entry until it is decoded or dropped."""
        if source not in self._sojourns:
            timeline, retries = self._cell.timelines[source.type_index], self._cell.get_failures(source)[:-1]
            backlog = self._cell.bound_backlog(source, (source,), is_age=False)
            self._sojourns[source] = self._add_retries(backlog, timeline, retries, _count_early_slots(timeline))
        return self._sojourns[source]

    def bound_age(self, source: Source, tagged: Source | None = None) -> Sojourn:
        """Bound the age of the oldest task of `source` at any time. By default any source may have the tagged task."""
        backlog = self._cell.bound_backlog(source, (tagged,) if tagged else tuple(self._probabilities), is_age=True)
        if (key := (id(backlog), timeline := self._cell.timelines[source.type_index])) not in self._sojourns:
            self._sojourns[key] = self._add_retries(backlog, timeline, self._cell.slot_failures, math.inf)
        return self._sojourns[key]

    def get_peak_rate(self) -> float:
        """Return infinity, since a retransmission may complete the tasks of several slots."""
        return math.inf

    def get_shortest_delay(self, source: Source) -> float:
        """Return a lower limit on the seconds that a task of `source` needs."""
        timeline, size = self._cell.timelines[source.type_index], self._traffic.tasks[source.type_index].size.smallest
        later_slots = max(math.ceil(size / max(self._cell.formats[source.type_index].bits) * (1 - 1e-9)) - 1, 0)
        return timeline.shortest_wait + later_slots * timeline.spacing + timeline.decoding_delay

    def keeps_order(self, tagged: Source, other: Source) -> bool:
        """Return False, since a task may overtake one that needs a retransmission."""
        return False

    def bound_drop_probability(self, tagged: Source) -> float:
        """Bound the probability that a task of `tagged` finds its buffer full, or that a block fails every attempt."""
        return min(super().bound_drop_probability(tagged) + self._bound_failure_probability(tagged), 1.0)

    def explain_absence(self, tagged: Source) -> str | None:
        """Return why this link rules out a bound at the epsilon of `tagged`, or None."""
        key = f"links.{self._traffic.scenario.link_names[self._link_index]}"
        epsilon, failure = self._traffic.tasks[tagged.type_index].epsilon, self._cell.get_failures(tagged)[-1]
        if failure < epsilon and self.bound_age(tagged).remainder == math.inf:
            return f"`{key}` may be overloaded by its retransmissions and its partly used slots"
        if failure >= epsilon or self._bound_failure_probability(tagged) >= epsilon / 2:
            return f"a block may fail all `{key}.attempts` at this `{key}.mcs` too often for a bound at epsilon"
        return None

    def _bound_failure_probability(self, tagged: Source) -> float:
        """Multiply the mean number of a task's blocks by the probability that one fails every attempt."""
        backlog = self._cell.bound_backlog(tagged, (tagged,), is_age=False)
        if backlog.remainder == math.inf:
            return 1.0
        levels = make_levels(len(backlog.counts))
        block_count = _count_early_slots(self._cell.timelines[tagged.type_index]) + 1 + backlog.remainder
        block_count += np.diff(backlog.counts, prepend=0) @ np.append(1, levels[:-1])
        return float(block_count * self._cell.get_failures(tagged)[-1])

    def _add_retries(self, backlog: Backlog, timeline: Timeline, retries: Floats, early_count: float) -> Sojourn:
        """Return the time until every block is decoded.

        Args:
            backlog: From the last uplink slot that starts within the longest wait.
            timeline: Of the tasks.
            retries: By [j], the probability that what is first sent in one slot needs more than j + 1 attempts.
            early_count: The uplink slots before that one which may carry the tasks.
        """
        if backlog.remainder == math.inf:
            return Sojourn(np.full(self._level_count, math.inf), math.inf)
        counts, weights = backlog.counts, np.repeat(retries, timeline.round_trip)
        tails = np.append(1, make_levels(len(counts)))
        lags, weights = np.arange(len(weights) + 1), np.append(1, weights)
        slots = np.unique(counts[:, None] + lags)
        probabilities = np.zeros(len(slots))
        for lag, weight in zip(lags, weights, strict=True):
            is_possible = slots - lag + 1 >= -early_count
            probabilities += weight * is_possible * tails[np.searchsorted(counts, slots - lag, side="right")]
        levels = make_levels(self._level_count)
        indices = np.searchsorted(-np.minimum.accumulate(probabilities), -levels)
        quantiles = np.append(slots, math.inf)[indices]
        remainder = levels[-1] * (slots[-1] + 1 - quantiles[-1]) + weights.sum() * backlog.remainder
        delays = timeline.longest_wait + quantiles * timeline.spacing + timeline.decoding_delay + 4 * INSTANT
        return Sojourn(delays, float(remainder * timeline.spacing) if delays[-1] < math.inf else math.inf)


def _count_early_slots(timeline: Timeline) -> int:
    """Return how many uplink slots may carry a task before the last one that starts within its longest wait."""
    return math.ceil(round(timeline.spread / timeline.spacing, 9)) - 1
