"""The uplink slots for which a task on an `nr` link still has bits that were never sent."""

import functools
import math
from typing import NamedTuple

import numpy as np

from vecsim.bounds.envelopes.nr.blocks import BlockFormats, bound_slot_failures, compute_block_formats
from vecsim.bounds.envelopes.nr.charges import (
    THETAS,
    Charges,
    compute_class_charge,
    compute_retry_log_mgf,
    compute_widest_charge,
    list_cell_charges,
)
from vecsim.bounds.envelopes.nr.poisson import PoissonCell, VehicleBacklog, Works
from vecsim.bounds.envelopes.nr.timeline import compute_timeline
from vecsim.bounds.envelopes.queues import LEVELS_PER_DECADE, Queue, Service, make_levels
from vecsim.bounds.envelopes.traffic import SiteTraffic, Source, make_independent
from vecsim.bounds.envelopes.windows import WINDOW
from vecsim.core.arrays import Floats
from vecsim.core.clock import INSTANT
from vecsim.core.distributions import Distribution
from vecsim.models.arrivals.poisson import Poisson
from vecsim.models.links.nr import NrLink

_MAXIMUM_BLOCK_COUNT = 200  # of a task, up to which its blocks are counted one by one


class Backlog(NamedTuple):
    """A task has bits left `counts[k]` uplink slots after it must be ready, with at most the probability of level k."""

    counts: Floats
    remainder: float  # bounds the sum of that tail from the last count on


class CellBacklogs:
    """The backlogs in one cell under one allocation. It takes the arguments of `Uplink`, except `services`.

    Attributes:
        formats: By type index.
        timelines: By type index.
        slot_failures: By [j], the probability that any block of one slot needs more than j + 1 attempts.
    """

    def __init__(
        self, traffic: SiteTraffic, link_index: int, probabilities: dict[Source, float], level_count: int
    ) -> None:
        link, groups, names = traffic.links[link_index], traffic.site.groups, traffic.scenario.type_names
        assert isinstance(link, NrLink)
        self._traffic, self._link, self._link_index, self._probabilities = traffic, link, link_index, probabilities
        used_groups = [groups[index] for index in {source.group_index for source in probabilities}]
        self._vehicle_count = sum(len(group.vehicle_indices) for group in used_groups)
        sinr = min(group.sinrs[link_index] or link.min_sinr for group in used_groups)
        type_indices = {source.type_index for source in probabilities}
        self.formats = {index: compute_block_formats(link, names[index], sinr) for index in type_indices}
        self._is_configured = {index: link.get_bearer(names[index]).is_configured for index in type_indices}
        self.timelines = {
            index: compute_timeline(link, is_configured=each) for index, each in self._is_configured.items()
        }
        self._spacing, self._round_trip = next(iter(self.timelines.values()))[:2]
        self._rows = {index: row for row, index in enumerate(self.formats)}
        self._format_set = frozenset(self.formats.values())
        self.slot_failures = bound_slot_failures(self._format_set, self._vehicle_count)
        # Retransmissions multiply the tail of the backlog by at most this, so it needs lower levels.
        factor = 2 + self._round_trip * self.slot_failures.sum()
        self._levels = make_levels(level_count + math.ceil(LEVELS_PER_DECADE * math.log10(factor)))
        self._backlogs: dict[object, Backlog] = {}
        self._vehicle_backlogs: dict[tuple[bool, bool], list[VehicleBacklog]] = {}

    def get_failures(self, source: Source) -> Floats:
        """Return by [j] a bound on the probability that a block of `source` fails j + 1 attempts."""
        return np.max(self.formats[source.type_index].failures, axis=0)

    def bound_backlog(self, source: Source, candidates: tuple[Source, ...], *, is_age: bool) -> Backlog:
        """Bound the tagged task, or with `is_age` any task of `source`. The tagged one is of any of `candidates`."""
        reaches = np.array([self._get_type_reach(source.type_index, index) for index in self.formats])
        if (key := (reaches.tobytes(), candidates, is_age)) not in self._backlogs:
            backlogs = [self._bound_busy_period(candidates)]
            if reaches.min() < math.inf:
                backlogs.append(self._bound_queue(*self._class_works, reaches, candidates))
            if all(isinstance(self._traffic.tasks[index].arrival_model, Poisson) for index in self.formats):
                backlogs.append(self._bound_vehicle_backlog(np.full_like(reaches, math.inf), candidates, is_age))
                if reaches.min() < math.inf:
                    backlogs.append(self._bound_vehicle_backlog(reaches, candidates, is_age))
            remainder = min(backlogs, key=lambda each: each.counts[-1]).remainder
            self._backlogs[key] = Backlog(np.min([each.counts for each in backlogs], axis=0), remainder)
        return self._backlogs[key]

    def _get_type_reach(self, own_index: int, other_index: int) -> float:
        is_configured, tasks = self._is_configured, self._traffic.tasks
        if is_configured[own_index] != is_configured[other_index]:
            return math.inf if is_configured[other_index] else -math.inf
        own_task, other_task, access = tasks[own_index], tasks[other_index], self._link.access_delay
        if self._link.scheduler == "edf" and access.smallest == access.largest:
            return own_task.deadline - other_task.deadline
        is_behind = self._link.scheduler == "priority" and other_task.priority_rank > own_task.priority_rank
        return -math.inf if is_behind else math.inf

    def _bound_busy_period(self, candidates: tuple[Source, ...]) -> Backlog:
        """Return a bound that holds under any scheduler. Each theta takes the charges that grow most slowly."""
        if candidates not in self._backlogs:
            works = np.array([each.blocking for each in self._cell_works])
            with np.errstate(over="ignore"):
                choices = np.argmin(self._cell.task_rates @ np.expm1(works), axis=0)
            pending = choices.choose([each.blocking_pending for each in self._cell_works])
            reaches = np.full(len(self.formats), math.inf)
            self._backlogs[candidates] = self._bound_queue(choices.choose(works), pending, reaches, candidates)
        return self._backlogs[candidates]

    @functools.cached_property
    def _cell(self) -> PoissonCell:
        traffic, rates = self._traffic, np.zeros((2, len(self.formats)))
        for source, probability in self._probabilities.items():
            column = rates[:, self._rows[source.type_index]]
            column[0] += probability * traffic.get_task_rate(source)
            column[1] = max(column[1], probability * traffic.tasks[source.type_index].rate)
        spreads = np.array([each.spread for each in self.timelines.values()]) / self._spacing
        error_rate = max(self.get_failures(source)[0] for source in self._probabilities)
        task_rates, vehicle_rates = rates * self._spacing
        slack = (traffic.slot + INSTANT) / self._spacing
        return PoissonCell(task_rates, vehicle_rates, spreads, slack, self._vehicle_count, error_rate)

    @functools.cached_property
    def _cell_works(self) -> list[Works]:
        return [self._make_works(each) for each in list_cell_charges(self._format_set, has_free_blocks=False)]

    @functools.cached_property
    def _class_works(self) -> tuple[Floats, Floats]:
        """The arguments `works` and `pending` of `_bound_queue`, if only the tasks that are served first count."""
        charge, works = compute_class_charge(self._format_set, self._vehicle_count), []
        for index, formats in self.formats.items():
            size = make_independent(self._traffic.tasks[index].size)
            works.append(charge + _compute_widest_log_mgf(size, formats))
        return np.array(works), self._round_trip * compute_retry_log_mgf(self.slot_failures, charge)

    def _make_works(self, charges: Charges) -> Works:
        switch = charges.per_switch if len(self.formats) > 1 else 0 * THETAS
        blocking, sharing, minima = [], [], []
        for index, formats in self.formats.items():
            size = make_independent(self._traffic.tasks[index].size)
            bits = _compute_log_mgf(size, charges.per_bit[formats].tobytes())
            blocking.append(bits + charges.per_blocking_task[formats] + switch)
            sharing.append(bits + charges.per_sharing_task[formats])
            minima.append(
                charges.per_bit[formats] * self._traffic.tasks[index].size.smallest + charges.per_sharing_task[formats]
            )
        pending = compute_retry_log_mgf(self.slot_failures, charges.per_retry_slot)
        pendings = self._round_trip * pending, self._round_trip * charges.sharing_retries
        return Works(
            np.array(blocking), np.array(sharing), np.min(minima, axis=0), *pendings, switch, charges.per_block
        )

    def _bound_vehicle_backlog(self, reaches: Floats, candidates: tuple[Source, ...], is_age: bool) -> Backlog:
        if (key := (is_age, has_free_blocks := bool(reaches.min() < math.inf))) not in self._vehicle_backlogs:
            self._vehicle_backlogs[key] = [
                VehicleBacklog(self._cell, self._make_works(charges), is_any_vehicle=is_age)
                for charges in list_cell_charges(self._format_set, has_free_blocks=has_free_blocks)
            ]
        rows = [self._rows[each.type_index] for each in candidates]
        tails = [each.list_tails(rows, reaches / self._spacing) for each in self._vehicle_backlogs[key]]
        (log_scales, decays), levels = np.hstack(tails), self._levels
        if not len(decays):
            return Backlog(levels + math.inf, math.inf)
        counts = np.maximum(np.ceil((log_scales - np.log(levels)[:, None]) / decays * (1 + 1e-9)), 0)
        return Backlog(counts.min(axis=1), float(-levels[-1] / np.expm1(-decays[counts[-1].argmin()])))

    def _bound_queue(self, works: Floats, pending: Floats, reaches: Floats, candidates: tuple[Source, ...]) -> Backlog:
        """Bound a busy period, given the log MGFs of one task by [type, theta], and of the blocks in flight."""
        traffic, spacing, streams, windows = self._traffic, self._spacing, [], []
        for source in self._probabilities:
            if (reach := reaches[self._rows[source.type_index]]) == -math.inf:
                continue
            work, offset = works[self._rows[source.type_index]], traffic.get_offset(source, (self._link_index,))
            with np.errstate(over="ignore"):
                excess = self._probabilities[source] * np.expm1(work)
            streams.append(traffic.make_stream(source, offset, excess, work if source in candidates else None))
            length = self.timelines[source.type_index].spread + traffic.slot + INSTANT
            if traffic.tasks[source.type_index].arrival_model.has_random_phase:
                # Pinned phases fix the slots relative to the tagged task, so the window must hold at every position.
                length += spacing * (traffic.scenario.environment_seed is not None)
            windows.append((length, length, reach))
        # No largest constant is given, since Doob's inequality does not apply to these charges.
        queue = Queue(Service(THETAS / spacing), streams, pending, traffic.tables)
        window, levels = np.array(windows, WINDOW), self._levels
        counts = np.maximum(np.ceil(queue.find_delays(window, levels) / spacing) - 1, 0)
        if counts[-1] == math.inf:
            return Backlog(counts, math.inf)
        return Backlog(counts, queue.integrate_tail(window, levels[-1]) / spacing + 2 * levels[-1])


@functools.lru_cache(maxsize=256)
def _compute_log_mgf(size: Distribution, exponent_bytes: bytes) -> Floats:
    exponents = np.frombuffer(exponent_bytes)
    log_mgfs = np.full(len(exponents), math.inf)
    log_mgfs[exponents < math.inf] = np.log1p(size.mgf_excess(exponents[exponents < math.inf]))
    return np.where(np.isnan(log_mgfs), math.inf, log_mgfs)


@functools.lru_cache(maxsize=256)
def _compute_widest_log_mgf(size: Distribution, formats: BlockFormats) -> Floats:
    """Return the log MGF of the charge for the widest blocks that a task fills without ending."""
    charge, bits = compute_widest_charge(formats), formats.bits[-1]
    if size.largest > _MAXIMUM_BLOCK_COUNT * bits:
        return _compute_log_mgf(size, (charge / bits).tobytes())
    thresholds = bits * np.arange(1, size.largest // bits + 1)
    return compute_retry_log_mgf(size.tail(thresholds), charge)
