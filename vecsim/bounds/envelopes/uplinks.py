"""The time that tasks spend in a link's queue."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from vecsim.bounds.envelopes.poisson_uplinks import bound_poisson_upload, has_poisson_queue, tighten_delays
from vecsim.bounds.envelopes.queues import (
    Queue,
    Service,
    Stream,
    compute_mean_reach,
    compute_reach,
    get_access_limits,
    make_levels,
    make_thetas,
)
from vecsim.bounds.envelopes.services import LinkService, compute_link_service
from vecsim.bounds.envelopes.traffic import SiteTraffic, Source, make_independent
from vecsim.bounds.envelopes.windows import WINDOW
from vecsim.bounds.uploads import UploadBound
from vecsim.core.arrays import Floats
from vecsim.core.distributions import Constant, Distribution, Exponential, Shifted, TruncatedNormal, Uniform
from vecsim.models.arrivals.poisson import Poisson

_NEW_BETTER_THAN_USED = (Constant, Exponential, Uniform, TruncatedNormal)  # whatever their cap and offset
_AGE_LEVELS = 30  # that one bound on a growing age tries
_COUNT_THETAS = make_thetas(np.ones(1))


@dataclass(frozen=True)
class Sojourn:
    """A time in a link's queue, which exceeds `delays[k]` seconds with at most the probability of level k.

    Attributes:
        delays: Ascending, and possibly infinite.
        remainder: A bound on the integral of the tail beyond the last delay, in seconds.
        minimum_slope: It bounds the age t seconds before the tagged task's upload ends only from this times t on.
    """

    delays: Floats
    remainder: float
    minimum_slope: float = 0.0

    def bound_ages(self, probabilities: Floats, slope: float) -> Floats:
        """Return for each of `probabilities` an age u, for a sojourn that bounds the oldest task's age at any time.

        With at most that probability, there is a t >= 0 such that t seconds ago the age exceeded u + `slope` * t.
        """
        if self.remainder == math.inf or slope < self.minimum_slope:
            return np.full(len(probabilities), math.inf)
        levels = make_levels(len(self.delays))
        first_indices = np.searchsorted(-levels, -probabilities * 0.99)
        indices = np.minimum(first_indices[:, None] + np.arange(_AGE_LEVELS), len(levels) - 1)
        spare = probabilities[:, None] - levels[indices]
        steps = self.integrals[indices] / (slope * abs(spare))
        is_valid = (spare > 0) & (self.minimum_slope * steps <= self.delays[indices])
        ages = np.where(is_valid, self.delays[indices] + steps, math.inf)
        return np.maximum.accumulate(ages.min(axis=1))

    @functools.cached_property
    def integrals(self) -> Floats:
        """Bounds on the integral of the tail beyond each of `delays`, in seconds."""
        areas = make_levels(len(self.delays) - 1) * np.diff(self.delays)
        return np.cumulative_sum(areas[::-1], include_initial=True)[::-1] + self.remainder


class LinkServices:
    """What the links of a site offer under any allocation. Threads may share it."""

    def __init__(self, traffic: SiteTraffic) -> None:
        self._traffic, self.thetas = traffic, make_thetas(traffic.scenario.mean_sizes)
        self.get_service = functools.cache(self._compute_service)
        self.get_excess = functools.cache(lambda size: size.mgf_excess(self.thetas))

    def _compute_service(self, link_index: int, type_name: str) -> LinkService:
        sinrs = [group.sinrs[link_index] for group in self._traffic.site.groups]
        highest = max(filter(None, sinrs))
        link = self._traffic.links[link_index]
        return compute_link_service(link, type_name, [sinr or highest for sinr in sinrs], self.thetas)


class Uplink:
    """One queue of a link under one allocation.

    Args:
        traffic: Of the site.
        services: Of its links.
        link_index: The link.
        probabilities: For each source in the queue, the probability that one of its tasks joins.
        level_count: The length of each result.
    """

    def __init__(
        self,
        traffic: SiteTraffic,
        services: LinkServices,
        link_index: int,
        probabilities: dict[Source, float],
        level_count: int,
    ) -> None:
        self._traffic, self._services, self._link_index = traffic, services, link_index
        self._link, self._probabilities, self._level_count = traffic.links[link_index], probabilities, level_count
        type_index = next(iter(probabilities)).type_index if self._link.has_queue_per_type else 0
        self._service = services.get_service(link_index, traffic.scenario.type_names[type_index])
        self._sizes = {source: self._scale_size(source) for source in probabilities}
        self._sojourns: dict[object, Sojourn] = {}

    def bound_delay(self, source: Source) -> Sojourn:
        """Bound the time from a tagged task's entry to its last bit."""
        return self._bound_sojourn(source, (source,), False)

    def bound_age(self, source: Source, tagged: Source | None = None) -> Sojourn:
        """Bound the age of the oldest task of `source` at any time. By default any source may have the tagged task."""
        return self._bound_sojourn(source, (tagged,) if tagged else tuple(self._probabilities), True)

    @property
    def is_preemptive(self) -> bool:
        """Whether one task of each source may be partly sent. Otherwise at most one is, given a finite peak rate."""
        return self._link.preemptive

    def get_peak_rate(self) -> float:
        """Return the highest rate in bit/s. It is infinite if that does not limit the tasks that leave in a time."""
        if self._link.is_cellular or (self._link.preemptive and self._link.discipline.model == "edf"):
            return math.inf
        return float(self._service.peak_rates.max())

    def get_shortest_delay(self, source: Source) -> float:
        """Return a lower limit on the seconds that a task of `source` needs."""
        return self._traffic.tasks[source.type_index].size.smallest / self._service.peak_rates[source.group_index]

    def keeps_order(self, tagged: Source, other: Source) -> bool:
        """Whether a task of `other` that enters after one of `tagged` also leaves after it."""
        return other in self._probabilities and self._get_reach(tagged, other) <= 0

    def bound_drop_probability(self, tagged: Source) -> float:
        """Bound the probability that a task of `tagged` finds the queue full: of old tasks, or of many new ones."""
        if not (limit := self._link.queue_limit):
            return 0.0
        sojourns = {id(each): each.delays for each in map(self.bound_age, self._probabilities)}
        ages, excess = np.max(list(sojourns.values()), axis=0), np.expm1(_COUNT_THETAS)
        streams = [
            self._traffic.make_stream(
                source,
                self._traffic.get_offset(source, (self._link_index,)),
                probability * excess,
                0 * excess if source == tagged else None,
            )
            for source, probability in self._probabilities.items()
        ]
        counts, best = Queue(Service(0 * excess), streams, 0 * excess, self._traffic.tables), 1.0
        for age, level in zip(ages.tolist(), make_levels(len(ages)).tolist(), strict=True):
            window = np.array([(age + self._traffic.slot,) * 2 + (0,)] * len(streams), WINDOW)
            exponent = np.nanmin(counts.compute_log_arrivals(window) - limit * _COUNT_THETAS, initial=0)
            best = min(best, len(sojourns) * level + math.exp(exponent))
        return best

    def explain_absence(self, tagged: Source) -> str | None:
        """Return why the link rules out a bound for `tagged`, if the cause is not its load, a size or its limit."""
        return None

    def _scale_size(self, source: Source) -> Distribution:
        size = make_independent(self._traffic.tasks[source.type_index].size)
        speedup = float(self._service.speedups[source.group_index])
        return size if speedup == 1 else size.scale_values(1 / speedup)

    def _get_reach(self, tagged: Source, other: Source) -> float:
        shortest, longest = get_access_limits(self._traffic.get_offset(other, (self._link_index,)))
        tasks = self._traffic.tasks
        return compute_reach(
            self._link.discipline, tasks[tagged.type_index], tasks[other.type_index], longest - shortest
        )

    def _bound_sojourn(self, source: Source, candidates: tuple[Source, ...], is_age: bool) -> Sojourn:
        reaches = {other: self._get_reach(source, other) for other in self._probabilities}
        blockers = () if self._link.preemptive else tuple(each for each in reaches if self._may_block(source, each))
        if self._link.discipline.model == "edf":
            reaches = {other: min(reach, self._get_mean_reach(source, other)) for other, reach in reaches.items()}
        models = (self._traffic.tasks[each.type_index].arrival_model for each in candidates)
        is_age = is_age and not all(isinstance(model, Poisson) for model in models)
        if (key := (tuple(reaches.values()), blockers, candidates, is_age)) not in self._sojourns:
            sojourn = self._compute_sojourn(reaches, blockers, candidates, is_age)
            if any(self._sizes[each].largest == math.inf for each in blockers):
                # Or else every task that is already there may be served first.
                other = self._compute_sojourn(
                    {each: max(reach, 0) for each, reach in reaches.items()}, (), candidates, is_age
                )
                sojourn = min(sojourn, other, key=lambda each: each.delays[len(each.delays) // 3])
            self._sojourns[key] = sojourn
        return self._sojourns[key]

    def _get_mean_reach(self, tagged: Source, other: Source) -> float:
        tasks, access = self._traffic.tasks, self._link.access_delay
        if not isinstance(tasks[other.type_index].arrival_model, Poisson):
            return math.inf
        reach = tasks[tagged.type_index].deadline - tasks[other.type_index].deadline
        return float(compute_mean_reach(np.array(reach), access.average - access.smallest, np.zeros(())))

    def _may_block(self, tagged: Source, other: Source) -> bool:
        """Whether a task of `other` can enter before one of `tagged`, and be less urgent."""
        return self._get_reach(other, tagged) > 0

    def _bound_residual(self, source: Source) -> Floats:
        """Return the log MGF of what remains of a task in service, given how much of it was sent."""
        size = self._sizes[source]
        is_hidden = not self._traffic.tasks[source.type_index].duplicate  # another copy may reveal the size
        if is_hidden and isinstance(size.base if isinstance(size, Shifted) else size, _NEW_BETTER_THAN_USED):
            return np.log1p(self._services.get_excess(size))
        return self._services.thetas * size.largest

    def _bound_own_work(self, source: Source) -> Floats:
        return np.log1p(self._services.get_excess(self._sizes[source]))

    def _list_extra_streams(self, reaches: dict[Source, float]) -> list[tuple[Stream, float, float]]:
        """Return any further work that comes with the sources in `reaches`, with its window's length and reach."""
        return []

    def _compute_sojourn(
        self, reaches: dict[Source, float], blockers: tuple[Source, ...], candidates: tuple[Source, ...], is_age: bool
    ) -> Sojourn:
        streams, slot = [], self._traffic.slot
        reaches = {source: reach for source, reach in reaches.items() if reach > -math.inf}
        for source in reaches:
            excess = self._services.get_excess(self._sizes[source])
            offset = self._traffic.get_offset(source, (self._link_index,))
            own_work = self._bound_own_work(source) if source in candidates else None
            excess = probability * excess if (probability := self._probabilities[source]) else np.zeros_like(excess)
            streams.append(self._traffic.make_stream(source, offset, excess, own_work))
        thetas, extras = self._services.thetas, self._list_extra_streams(reaches)
        streams += [stream for stream, _, _ in extras]
        blocking = np.max([0 * thetas, *map(self._bound_residual, blockers)], axis=0)
        largest_size = max((self._sizes[each].largest for each in blockers), default=0.0)
        queue = Queue(self._service.service, streams, blocking, self._traffic.tables, thetas * largest_size)
        records = [(slot, slot, reach) for reach in reaches.values()]
        window = np.array(records + [(length, length, reach) for _, length, reach in extras], WINDOW)
        levels = make_levels(self._level_count)
        delays = queue.find_delays(window, levels, is_age=is_age)
        if delays[-1] == math.inf:
            return Sojourn(delays, math.inf)
        remainder = queue.integrate_tail(window, levels[-1])
        if (
            not extras
            and self._poisson_upload
            and (sizes := {self._sizes[each] for each in candidates if each in reaches})
        ):
            longest, delays = delays[-1], tighten_delays(self._poisson_upload, list(sizes), slot, levels, delays)
            remainder += float(levels[-1] * (longest - delays[-1]))
        return Sojourn(delays, remainder)

    @functools.cached_property
    def _poisson_upload(self) -> UploadBound | None:
        if not has_poisson_queue(self._traffic, self._link_index):
            return None
        streams = [
            (
                self._sizes[source],
                each * self._traffic.get_task_rate(source),
                self._services.get_excess(self._sizes[source]),
            )
            for source, each in self._probabilities.items()
        ]
        epsilon = float(self._traffic.scenario.per_type("epsilon").min())
        return bound_poisson_upload(self._link, streams, self._services.thetas, self._service.service.decays, epsilon)
