"""Generating tasks.

The vehicles' Poisson sources add up to one stream of candidates, and each candidate draws its vehicle and its type.
On-off sources and demand events thin that stream. A trace has one timer, and every other source one in each vehicle.
"""

import math

import numpy as np

from vecsim.core.arrays import Floats, Record, Records, to_int64
from vecsim.core.clock import align_to_period, compiled_period_start, get_period_index
from vecsim.core.jit import inlined, outlined
from vecsim.core.jit.cache_lines import prefetch_record
from vecsim.core.jit.intrinsics import call_function, call_stage
from vecsim.core.rng import derive_key, derive_phase_key, draw_exponential, draw_from_alias_table, draw_uniform
from vecsim.engine.containers.pool import allocate_task
from vecsim.engine.containers.timers import EARLIEST, set_timer
from vecsim.engine.deadlines import insert_deadline, track_deadline, untrack_deadline
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.labels import draw_task_value, get_tape, label_draws, label_task
from vecsim.engine.state import (
    ADVANCE_SOURCE,
    ASSIGN_TASK_VALUES,
    BUFFERED_CANDIDATES,
    CYCLES,
    DRAW_INTERARRIVAL,
    JITTERED,
    JOB,
    KERNEL_TIMER,
    NO_LINK,
    ON_OFF,
    PERIODIC,
    RENEWAL,
    SIZE,
    START_SOURCE,
    TRACE,
    UNROUTED,
    Model,
    Replicas,
)
from vecsim.engine.topology.state import EVERY, LINK, NO_SITE, Topology
from vecsim.engine.trace_arrivals import NO_VEHICLE, set_trace_timer, take_trace_row

REJECTED = NO_VEHICLE
_PREFETCH_DISTANCE = 6  # candidates


@inlined
def get_next_arrival_time(settings: Record, state: Record, timers: Records) -> float:
    """Return the time of the next candidate or timer."""
    return max(_align_to_slot(settings, min(state.next_candidate_time, timers[EARLIEST].time)), state.now)


@inlined
def take_arrival(model: Model, replica: Replicas, topology: Topology | None, time: float) -> tuple[int, int]:
    """Consume the candidate or timer that is due at `time`. Its serial is then `state.serial - 1`.

    Returns:
        The index of the vehicle, or REJECTED, and that of the task type.
    """
    state = replica.state
    serial = state.serial
    state.serial = serial + 1
    timer_time, timer_index = replica.timers[EARLIEST].time, replica.timers[EARLIEST].index
    if timer_time < state.next_candidate_time:
        vehicle_index = to_int64(np.uint32(timer_index) // np.uint32(len(model.types)))
        type_index = timer_index - vehicle_index * len(model.types)
        task_type = model.types[type_index]
        if state.tape:
            label_draws(state.tape, labels.TIMING, type_index, vehicle_index, timer_time)
        if topology is not None:
            if task_type.source == TRACE:
                return take_trace_row(model, replica, topology, type_index, serial), type_index
            source = replica.sources[vehicle_index, type_index]
            if not topology.vehicles[vehicle_index].is_present:
                source.is_on = False
                set_timer(replica.timers, timer_index, math.inf)
                return REJECTED, type_index
            if task_type.source >= JITTERED:
                arguments = task_type, model.task_distributions[type_index], model.alias_tables, source, timer_time
                set_timer(replica.timers, timer_index, call_function(model.kernels[ADVANCE_SOURCE].address, arguments))
                return vehicle_index, type_index
        if task_type.source == PERIODIC:
            gap = 1 / task_type.rate
        else:
            gap = _draw_interarrival(model, replica, to_int64(task_type.interarrival_kernel), vehicle_index, type_index)
        set_timer(replica.timers, timer_index, timer_time + gap)
        return vehicle_index, type_index
    if serial >= state.buffer_end:
        _buffer_draws(state, serial)
    position = np.uint64(serial + BUFFERED_CANDIDATES - state.buffer_end)
    source_time = max(state.next_candidate_time, time)  # an on-off source also switches within a slot
    state.next_candidate_time += state.following_gaps[position] / state.candidate_rate
    type_index, u = _select_type(model, state.type_draws[position]), state.vehicle_draws[position]
    if topology is not None:
        active_vehicles, active_count = topology.active_vehicles, topology.state.active_count
        later = active_vehicles[np.uint64(draw_uniform(state.vehicle_key, serial + _PREFETCH_DISTANCE) * active_count)]
        prefetch_record(topology.vehicles[later])
        prefetch_record(topology.stations[later, 0])
        prefetch_record(replica.tasks[replica.tasks[state.free_list].next])
        vehicle_index = to_int64(active_vehicles[np.uint64(u * active_count)])
        task_type, demands = model.types[type_index], topology.shared.demands
        if task_type.source == ON_OFF:
            source = replica.sources[vehicle_index, type_index]
            if source.tape:
                chain_arguments = task_type, source, type_index, vehicle_index, source_time
                call_stage(get_tape(source.tape, 0).source_stage, chain_arguments)
            else:
                _sample_on_off(task_type, source, source_time, draw_uniform(topology.state.on_off_key, serial))
            if not source.is_on:
                return REJECTED, type_index
        if len(demands):
            factor = _compute_demand_factor(demands, topology.vehicles[vehicle_index], type_index, time)
            if draw_uniform(topology.state.thinning_key, serial) * topology.state.peak_demand >= factor:
                return REJECTED, type_index
        return vehicle_index, type_index
    return int(u * model.settings[0].vehicle_count), type_index


@inlined
def create_task(
    model: Model,
    replica: Replicas,
    topology: Topology | None,
    serial: int,
    time: float,
    vehicle_index: int,
    type_index: int,
    bits: float,
    link_index: int,
) -> np.uint32:
    """Allocate and count a task that arrives at `time`, and return its index."""
    index = allocate_task(replica.state, replica.tasks)
    task = replica.tasks[index]
    task.serial, task.arrival_time, task.bits, task.stage = serial, time, bits, UNROUTED
    task.vehicle, task.site, task.type, task.link = vehicle_index, 0, type_index, link_index
    task.upload_time = task.start_time = np.nan
    task.is_overdue, task.is_awaited = False, replica.state.is_tagging
    task_type = model.types[np.uint64(type_index)]
    task.role, task.cycles, task.deadline = JOB, bits * task_type.cycles_per_bit, task_type.deadline
    if topology is not None:
        vehicle = topology.vehicles[np.uint64(vehicle_index)]
        task.site, task.cell, task.enqueue_time = vehicle.site, vehicle.cell, time
        task.access_count = 0
        task.uncovered_seconds = task.interrupted_seconds = task.abandoned_seconds = 0.0
        task.drop_cause, task.requested_link, task.target, task.has_download = LINK, NO_LINK, NO_SITE, False
    replica.flows[task.site, task.type, task.link].generated += 1
    if model.settings[0].tracks_deadlines:
        track_deadline(replica.servers[task.site, task.type], replica.tasks, index)
    return index


@inlined
def complete_task(model: Model, replica: Replicas, index: np.uint32) -> None:
    """Give a new task of a type with `has_own_values` its bits, cycles and deadline."""
    task = replica.tasks[index]
    task_type, distributions = model.types[task.type], model.task_distributions[task.type]
    arguments = (
        task_type,
        distributions,
        model.alias_tables,
        model.kernels,
        replica.sources,
        replica.state,
        task,
    )
    call_stage(model.kernels[ASSIGN_TASK_VALUES].address, arguments)
    if task.deadline != task_type.deadline and model.settings[0].tracks_deadlines:
        untrack_deadline(replica.servers[task.site, task.type], replica.tasks, index)
        insert_deadline(replica.servers[task.site, task.type], replica.tasks, index)


@inlined
def assign_drawn_cycles(model: Model, state: Record, task: Record) -> None:
    """Draw the cycles of `task` if its type has the key `cycles`. A repeated call changes nothing."""
    if model.types[task.type].draws_cycles:
        distribution = model.task_distributions[task.type, CYCLES]
        task.cycles = draw_cycles(distribution, model.alias_tables, state, task)


@inlined
def start_timers(
    model: Model, replica: Replicas, vehicle_index: int, phase_key: np.uint64, phase_index: int, now: float
) -> None:
    """Start a vehicle's timers and cycles, and any trace's timer that is stopped.

    A periodic timer's phase is the draw `phase_index` of its substream of `phase_key`.
    """
    for type_index in range(len(model.types)):
        task_type, timer_index = model.types[type_index], vehicle_index * len(model.types) + type_index
        if task_type.source == TRACE and not replica.sources[0, type_index].is_on:
            set_trace_timer(model, replica, type_index)
        starts_timer = PERIODIC <= task_type.source < TRACE
        if starts_timer and replica.sources[vehicle_index, type_index].is_on:
            continue
        if not (starts_timer or task_type.cycle_length > 1):
            continue
        source, time = replica.sources[vehicle_index, type_index], math.inf
        timer_key = derive_key(replica.state.timer_key, timer_index)
        own_phase_key = derive_phase_key(phase_key, timer_index)
        if task_type.source in (JITTERED, RENEWAL) or task_type.cycle_length > 1:
            draws = task_type, model.task_distributions[type_index], model.alias_tables
            start = source, timer_key, own_phase_key, to_int64(phase_index), now
            time = call_function(model.kernels[START_SOURCE].address, draws + start)
        if task_type.source == KERNEL_TIMER:
            source.stream_key, kernel_index = timer_key, to_int64(task_type.first_arrival_kernel)
            time = now + _draw_interarrival(model, replica, kernel_index, vehicle_index, type_index)
        elif task_type.source == PERIODIC:
            time = now + draw_uniform(own_phase_key, phase_index) * (1 / task_type.rate)
        if starts_timer:
            source.is_on = True
            set_timer(replica.timers, timer_index, time)


@inlined
def set_candidate_rate(settings: Record, state: Record, rate: float, now: float) -> None:
    """Rescale the rest of the gap to the next candidate, which keeps the stream Poisson."""
    if rate != state.candidate_rate:
        if settings.is_slotted:  # this slot's tasks have already arrived
            slot = get_period_index(now, settings.slot_ns)
            now = compiled_period_start(slot + (compiled_period_start(slot, settings.slot_ns) < now), settings.slot_ns)
        if state.candidate_rate:
            state.remaining_gap = (state.next_candidate_time - now) * state.candidate_rate
        state.candidate_rate, state.next_candidate_time = rate, now + state.remaining_gap / rate if rate else math.inf


@inlined
def add_upcoming_bits(model: Model, state: Record, bits_by_type: Floats) -> None:
    """Add the sizes of the slotted Poisson tasks that will arrive at this instant, after the decision."""
    settings, serial, time = model.settings[0], state.serial, state.next_candidate_time
    while _align_to_slot(settings, time) <= state.now:
        if state.tape:
            call_stage(get_tape(state.tape, 0).candidate_stage, (state, serial, time))
            u, gap = state.type_draws[BUFFERED_CANDIDATES - 1], state.following_gaps[BUFFERED_CANDIDATES - 1]
        else:
            u, gap = draw_uniform(state.type_key, serial), draw_gap(state, serial + 1)
        type_index = _select_type(model, u)
        bits_by_type[type_index] += draw_size(model, state, type_index, serial)
        serial += 1
        time += gap / state.candidate_rate


@inlined
def draw_gap(state: Record, serial: int) -> float:
    """Return the gap before a candidate, at a rate of 1."""
    return draw_exponential(state.gap_key, serial)


@inlined
def draw_size(model: Model, state: Record, type_index: int, serial: int) -> float:
    """Return a task's size in bits."""
    distribution = model.task_distributions[np.uint64(type_index), SIZE]
    return draw_task_value(
        state.tape, labels.SIZE, type_index, distribution, model.alias_tables, state.size_key, serial
    )


@outlined
def draw_cycles(distribution: Record, alias_tables: Records, state: Record, task: Record) -> float:
    """Return a task's CPU cycles, independently of its size."""
    label_task(state.tape, task)
    key = derive_key(state.size_key, -1)
    return draw_task_value(state.tape, labels.CYCLES, task.type, distribution, alias_tables, key, task.serial)


@outlined
def _buffer_draws(state: Record, serial: int) -> None:
    """Draw for the candidates from `serial` on. These loops compile to vector instructions."""
    if state.tape:  # it fills the last position
        call_stage(get_tape(state.tape, 0).candidate_stage, (state, serial, state.next_candidate_time))
        state.buffer_end = serial + 1
        return
    state.buffer_end = serial + BUFFERED_CANDIDATES
    type_key, vehicle_key, gap_key = state.type_key, state.vehicle_key, state.gap_key
    for position in range(BUFFERED_CANDIDATES):
        state.type_draws[position] = draw_uniform(type_key, serial + position)
    for position in range(BUFFERED_CANDIDATES):
        state.vehicle_draws[position] = draw_uniform(vehicle_key, serial + position)
    for position in range(BUFFERED_CANDIDATES):
        state.following_gaps[position] = draw_exponential(gap_key, serial + 1 + position)


@inlined
def _select_type(model: Model, u: float) -> int:
    return draw_from_alias_table(model.alias_tables, 0, len(model.types), u)


@inlined
def _draw_interarrival(
    model: Model, replica: Replicas, kernel_index: int, vehicle_index: int, type_index: int
) -> float:
    source, source_state = replica.sources[vehicle_index, type_index], replica.source_states[vehicle_index, type_index]
    arguments = model.kernels, replica.state, kernel_index, model.types[type_index].rate, source_state, source
    return call_function(model.kernels[DRAW_INTERARRIVAL].address, arguments)


@inlined
def _align_to_slot(settings: Record, time: float) -> float:
    return align_to_period(time, settings.slot_ns) if settings.is_slotted and time < 1e9 else time


@inlined
def _sample_on_off(task_type: Record, source: Record, now: float, u: float) -> None:
    """Draw the state of a two-state Markov source at `now`, given its state when it was last sampled."""
    correlation = math.exp(-task_type.switch_rate * (now - source.sample_time))
    source.is_on = u < task_type.on_probability + (source.is_on - task_type.on_probability) * correlation
    source.sample_time = now


@inlined
def _compute_demand_factor(demands: Records, vehicle: Record, type_index: int, now: float) -> float:
    factor = 1.0
    for demand_index in range(len(demands)):
        demand = demands[demand_index]
        applies = demand.start <= now < demand.end and (demand.type == EVERY or demand.type == type_index)
        if applies and (vehicle.x - demand.x) ** 2 + (vehicle.y - demand.y) ** 2 <= demand.radius**2:
            factor *= demand.factor
    return factor
