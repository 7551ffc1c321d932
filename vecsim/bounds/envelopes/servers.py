"""The time that a task spends at the server, given how long tasks stay on the links."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from vecsim.bounds.envelopes.queues import (
    Queue,
    Service,
    Stream,
    compute_reach,
    get_access_limits,
    make_levels,
    make_thetas,
)
from vecsim.bounds.envelopes.server_windows import Tagged, WindowBuilder
from vecsim.bounds.envelopes.traffic import Route, SiteTraffic, Source, make_independent
from vecsim.bounds.envelopes.uplinks import Uplink
from vecsim.bounds.envelopes.windows import WINDOW
from vecsim.bounds.work import Charge
from vecsim.core.arrays import Floats
from vecsim.core.distributions import Constant, Distribution
from vecsim.models.arrivals.envelope import FLUID_ENVELOPE

TOTAL_PART = 0.993  # of a level's probability, which the upload, the ages and the server share
UPLOAD_STEPS = 6  # the upload's part is at most this many levels lower
_TUNING_CHOICES: dict[str, tuple[Any, ...]] = {  # beside the defaults of `_Tuning`
    "slack_fraction": (0.02, 0.25),
    "upload_steps": (1, UPLOAD_STEPS),
    "age_fraction": (0.1, 0.65),
}
_MAXIMUM_AGE_SLOPE, _MAXIMUM_SHAPED_SETS = 10, 7
_SURCHARGE_FRACTIONS = (0.5, 0.1)  # of the spare capacity, which pays for the charge on large tasks
_CHARGE_LEVELS = 1.25 ** np.arange(-100, 250)  # cycles; a fixed grid, so that the MGFs can be cached


class PooledModel(NamedTuple):
    """One valid way to compare the cores with a pooled server."""

    reaches: dict[Source, float]
    level: float  # the cycles of a task above which each core is charged
    offset: float  # cycles
    counts_present_tasks: bool = False  # whether all that arrive before the tagged task count, whatever their reach
    padded_work: Distribution | None = None  # the constant to which each task is raised


class _Shaper(NamedTuple):
    """A link's queue, whose output in t seconds is at most `burst` + `rate` * t cycles."""

    uplink: Uplink
    rate: float
    burst: float


class _Candidate(NamedTuple):
    """A model whose input is the output of `shapers`, and the tasks on the other `routes`."""

    queue: Queue
    load: float
    windows: WindowBuilder
    shaped_reach: float | None  # of the last stream, if that is the shapers'


class _Tuning(NamedTuple):
    slack_fraction: float = 0.08  # of the server's spare capacity, which pays for older tasks on the links
    upload_steps: int = 3  # the levels by which the upload's probability is lower
    age_fraction: float = 0.35  # of the probability that the upload leaves


class ServerWorks:
    """The MGFs of the tasks' cycles, which do not depend on the allocation. Threads may share it."""

    def __init__(self, traffic: SiteTraffic) -> None:
        self.works = [make_independent(task.work) for task in traffic.tasks]
        self.thetas = make_thetas(np.array([work.average for work in self.works]))
        self._lanes = traffic.site.server.lanes
        self.get_excess = functools.cache(self._compute_excess)
        self.get_own_work = functools.cache(lambda work: np.log1p(work.mgf_excess(self._lanes * self.thetas)))
        self.get_stop_losses = functools.cache(lambda work: work.compute_stop_loss(_CHARGE_LEVELS))

    def _compute_excess(self, work: Distribution, level: float) -> Floats:
        if level >= work.largest:
            return work.mgf_excess(self.thetas)
        if level > work.smallest:
            return Charge(work, level=level, surcharge=self._lanes - 1).mgf_excess(self.thetas)
        with np.errstate(over="ignore"):
            return np.expm1(self.get_own_work(work) - self.thetas * (self._lanes - 1) * level)


class ServerQueue:
    """One queue of the server under one allocation.

    Args:
        traffic: Of the site.
        works: Of its tasks.
        frequency: The cycles per second of all cores together.
        routes: Those of each source in the queue.
        uplinks: The queue that each source joins on each link.
    """

    def __init__(
        self,
        traffic: SiteTraffic,
        works: ServerWorks,
        frequency: float,
        routes: Mapping[Source, list[Route]],
        uplinks: Mapping[tuple[Source, int], Uplink],
    ) -> None:
        self._traffic, self._works, self._frequency = traffic, works, frequency
        self._server, self._routes, self._uplinks = traffic.site.server, routes, uplinks
        self._offsets = {
            source: traffic.get_offset(source, tuple(index for route in each for index in route.link_indices))
            for source, each in routes.items()
        }

    def bound_delays(self, tagged: Tagged, levels: Floats, main_index: int) -> tuple[Floats, Floats]:
        """Return the seconds on the link and at the server, whose sum is exceeded with at most TOTAL_PART * `levels`.

        `levels` are the first ones, and the free parameters are tuned at `levels[main_index]`.
        """
        uploads = (tagged.upload or self._uplinks[tagged.source, tagged.link_index].bound_delay(tagged.source)).delays
        main = slice(main_index, main_index + 1)

        def compute_total(candidate: _Candidate, tuning: _Tuning) -> float:
            return float(np.sum(_compute_delays(candidate, tuning, uploads[tuning.upload_steps :][main], levels[main])))

        candidates = list(self._list_candidates(tagged)) if uploads[-1] < math.inf and self._frequency else []
        if not candidates:
            return uploads[: len(levels)], np.full(len(levels), math.inf)
        tuning = _Tuning()
        totals = [compute_total(each, tuning) for each in candidates]
        candidate, best = candidates[int(np.argmin(totals))], min(totals)
        for field_name, choices in _TUNING_CHOICES.items():
            for choice in choices:
                if (total := compute_total(candidate, trial := tuning._replace(**{field_name: choice}))) < best:
                    tuning, best = trial, total
        return _compute_delays(candidate, tuning, uploads[tuning.upload_steps :][: len(levels)], levels)

    def get_run_time(self, source: Source) -> float:
        """Return the mean seconds for which a task of `source` runs."""
        return self._works.works[source.type_index].average * self._server.lanes / (self._frequency or math.inf)

    def get_wait_at_limit(self, source: Source) -> float:
        """Return a lower limit on the seconds that a task of `source` would wait, if it joined a full queue."""
        if not self._server.queue_limit:
            return math.inf
        is_in_order = self._server.discipline.model != "edf"
        waiting_count = max(self._server.queue_limit - self._server.lanes, 0) * is_in_order
        return waiting_count * self._traffic.tasks[source.type_index].work.smallest / (self._frequency or math.inf)

    def _list_models(self, tagged: Tagged) -> Iterator[PooledModel]:
        lanes, works = self._server.lanes, {each: self._works.works[each.type_index] for each in self._routes}
        reaches = {source: self._get_reach(tagged, source) for source in self._routes}
        ahead = {source: reach for source, reach in reaches.items() if reach > -math.inf}
        is_reordered = self._server.discipline.model == "edf" or len(ahead) < len(reaches)
        if may_be_blocked := is_reordered and not self._server.preemptive:
            largest = max(work.largest for work in works.values())
            if largest < math.inf:  # each core may be busy with any task when the busy period starts
                yield PooledModel(ahead, math.inf, lanes * largest)
            ahead = reaches  # or else every task that is already there may be served first
        ahead_works = [works[source] for source in ahead]
        largest = max(work.largest for work in ahead_works)
        is_fifo = self._server.discipline.model != "edf" and not any(reaches[source] for source in ahead)
        smallest = min(self._traffic.tasks[source.type_index].work.smallest for source in ahead)  # also of a `cycle`
        if lanes == 1 or (is_fifo and largest == smallest):
            yield PooledModel(ahead, math.inf, 0.0, may_be_blocked)
        elif all(work.mgf_limit for work in ahead_works):
            if is_fifo and largest < math.inf:
                yield PooledModel(ahead, math.inf, 0.0, padded_work=Constant(largest))
            rates = np.array([self._traffic.get_task_rate(source) for source in ahead])
            spare = self._frequency - rates @ [work.average for work in ahead_works]
            surcharges = (lanes - 1) * rates @ [self._works.get_stop_losses(work) for work in ahead_works]
            indices = np.searchsorted(-surcharges, -spare * np.array(_SURCHARGE_FRACTIONS))
            levels = _CHARGE_LEVELS[np.minimum(indices, len(surcharges) - 1)]
            for level in sorted({*np.minimum(levels, largest).tolist(), largest} - {math.inf}):
                yield PooledModel(ahead, level, (lanes - 1) * level, may_be_blocked)

    def _get_reach(self, tagged: Tagged, source: Source) -> float:
        tasks = self._traffic.tasks
        spread = (
            get_access_limits(self._offsets[source])[1] - self._traffic.links[tagged.link_index].access_delay.smallest
        )
        return compute_reach(self._server.discipline, tasks[tagged.source.type_index], tasks[source.type_index], spread)

    def _list_candidates(self, tagged: Tagged) -> Iterator[_Candidate]:
        for model in self._list_models(tagged):
            shapers = self._list_shapers(model)
            subsets = (each for count in range(len(shapers), 0, -1) for each in _list_subsets(shapers, count))
            feasible = (each for each in subsets if sum(shaper.rate for shaper in each) < self._frequency)
            for subset in (), *itertools.islice(feasible, _MAXIMUM_SHAPED_SETS):
                if (candidate := self._make_candidate(tagged, model, subset)).load < 1:
                    yield candidate

    def _list_shapers(self, model: PooledModel) -> list[_Shaper]:
        """Return the queues whose output is limited by their rate, starting with the one that has the oldest tasks."""
        tasks = self._traffic.tasks
        sources_by_uplink: dict[Uplink, list[Source]] = {}
        for (source, _), uplink in self._uplinks.items():
            if source in model.reaches:
                sources_by_uplink.setdefault(uplink, []).append(source)
        shapers = []
        for uplink, sources in sources_by_uplink.items():
            largest = [self._works.works[source.type_index].largest for source in sources]
            is_plain = not model.padded_work and max(largest) <= min(model.level, 1e300)
            rate = uplink.get_peak_rate()
            if (
                is_plain
                and rate < math.inf
                and not any(tasks[each.type_index].has_independent_cycles for each in sources)
            ):
                cycles_per_bit = max(tasks[source.type_index].cycles_per_bit for source in sources)
                burst = sum(largest) if uplink.is_preemptive else max(largest)
                age = uplink.bound_age(sources[0]).delays
                shapers.append((age[len(age) // 3], _Shaper(uplink, rate * cycles_per_bit, burst)))
        return [shaper for _, shaper in sorted(shapers, key=lambda pair: -pair[0])]

    def _make_candidate(self, tagged: Tagged, model: PooledModel, shapers: tuple[_Shaper, ...]) -> _Candidate:
        works, shaped_uplinks = self._works, {shaper.uplink for shaper in shapers}
        streams, routes, offset = [], {}, model.offset + sum(shaper.burst for shaper in shapers)
        for source in model.reaches:
            routes[source] = [
                route
                for route in self._routes[source]
                if not all(self._uplinks[source, index] in shaped_uplinks for index in route.link_indices)
            ]
            work = works.works[source.type_index]
            own_work = works.get_own_work(work) if source == tagged.source else None
            if routes[source]:
                excess = sum(route.probability for route in routes[source]) * self._get_excess(model, source)
                streams.append(self._traffic.make_stream(source, self._offsets[source], excess, own_work))
            else:
                streams.append(Stream(FLUID_ENVELOPE, 0, 0 * works.thetas, own_work))
        if all(self._uplinks[tagged.source, index] in shaped_uplinks for index in tagged.route.link_indices):
            offset -= self._traffic.tasks[tagged.source.type_index].work.smallest  # it is part of that output
        streams += self._list_extra_streams(model, shaped_uplinks)
        shaped_reach = None
        if shapers:
            unit = 1 / works.thetas[-1]
            rate = sum(shaper.rate for shaper in shapers)
            streams.append(Stream(FLUID_ENVELOPE, rate / unit, np.expm1(works.thetas * unit)))
            is_overtaken = self._server.discipline.model == "edf" or max(model.reaches.values()) > 0
            shaped_reach = math.inf if is_overtaken else 0.0
        constant = works.thetas * offset
        queue = Queue(Service(works.thetas * self._frequency), streams, constant, self._traffic.tables, constant)
        windows = self._make_window_builder(tagged, model, routes, shaped_uplinks)
        return _Candidate(queue, queue.get_load(), windows, shaped_reach)

    def _get_excess(self, model: PooledModel, source: Source) -> Floats:
        work = self._works.works[source.type_index]
        level = model.level if model.level < work.largest else math.inf
        return self._works.get_excess(model.padded_work or work, level)

    def _list_extra_streams(self, model: PooledModel, shaped_uplinks: set[Uplink]) -> list[Stream]:
        """Return any work beyond that of the sources' routes."""
        return []

    def _make_window_builder(
        self, tagged: Tagged, model: PooledModel, routes: dict[Source, list[Route]], shaped_uplinks: set[Uplink]
    ) -> WindowBuilder:
        return WindowBuilder(self._traffic, self._uplinks, tagged, routes, model.reaches, model.counts_present_tasks)


def _list_subsets(shapers: list[_Shaper], count: int) -> Iterator[tuple[_Shaper, ...]]:
    return itertools.islice(itertools.combinations(shapers, count), 3)


def _compute_delays(candidate: _Candidate, tuning: _Tuning, uploads: Floats, levels: Floats) -> tuple[Floats, Floats]:
    """Return `uploads`, which are `tuning.upload_steps` below `levels`, and the seconds at the server."""
    spare_part = TOTAL_PART - 1e-3 - float(make_levels(tuning.upload_steps + 1)[-1])
    age_part = tuning.age_fraction * spare_part * candidate.windows.has_routes
    slope = min(tuning.slack_fraction * (1 - candidate.load) / max(candidate.load, 1e-9), _MAXIMUM_AGE_SLOPE)
    slope *= candidate.windows.has_routes
    window = candidate.windows.make_windows(uploads, age_part * levels, slope)
    if candidate.shaped_reach is not None:
        window = np.hstack([window, np.full((len(levels), 1), np.array((0, 0, candidate.shaped_reach), WINDOW))])
    return uploads, candidate.queue.find_delays(window, (spare_part - age_part) * levels, 1 + slope)
