"""Starting and ending a window around a tagged task. Each kernel acts on the first replica of an engine."""

import math

import numpy as np

from vecsim.core.arrays import Record, Records, to_int64
from vecsim.core.jit import inlined, kernel
from vecsim.core.jit.intrinsics import call_stage, select_row
from vecsim.core.rng import derive_key, draw_uniform
from vecsim.engine.link_rates import invalidate_link_rate
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.chains import start_source_chain
from vecsim.engine.redirection.environment import get_grid_origin, restart_periodic_source, restart_renewal_source
from vecsim.engine.redirection.labels import ABSENT, NO_VEHICLE, OTHER_SITE, OWN_SITE, OWN_VEHICLE, get_tape
from vecsim.engine.redirection.tape import (
    COUNTED,
    ON_GRID,
    ZONE_COUNT,
    count_draw,
    draw_once,
    find_interval,
    load_tape_arrays,
)
from vecsim.engine.source_stages import UNDRAWN_POSITION
from vecsim.engine.state import (
    DONE,
    DROPPED,
    JITTERED,
    JOB,
    NO_LIMIT,
    ON_OFF,
    PERIODIC,
    RENEWAL,
    UNROUTED,
    Model,
    Replicas,
    define_record,
)
from vecsim.engine.topology.state import Topology

OUTCOME = define_record(
    delay="f8",  # infinite if the task was dropped or has not ended, and 0 if there was none
    upload_s="f8",  # until it reached the server, or infinity
    link_s="f8",  # the part of that after its access delay
    intensity="f8",
    anchor_time="f8",
    key="u8",
    log_start="i8",
    log_stop="i8",
    cluster="i8",  # outcomes of different clusters are independent
    component="i4",
    site="i2",
    link="i2",
    is_dropped="?",
    was_handed_over="?",
    was_uncovered="?",
)


@kernel
def start_window(
    model: Model,
    replicas: Replicas,
    topologies: Topology | None,
    tape: np.uint64,
    key: np.uint64,
    earliest_time: float,
    spread: float,
) -> float:
    """Give a restored replica new, redirected streams, and select the tagged task's vehicle.

    Args:
        model: That of the engine.
        replicas: Those of the engine.
        topologies: Those of the engine.
        tape: Its `ranked_vehicles` must be those of this replica.
        key: It determines every draw of the window, including that of the component.
        earliest_time: The tagged task is due at a uniform time from this, in seconds,
        spread: over this many.

    Returns:
        That time, or the next grid point if the task's periodic source has a pinned phase.
    """
    replica, topology, record = select_row(replicas, 0), select_row(topologies, 0), get_tape(tape, 0)
    _reset_tape(record, key, earliest_time)
    _start_streams(replica, tape)
    site_count = vehicle_count = model.settings[0].vehicle_count
    if topologies is not None:
        vehicle_count, site_count = topology.state.active_count, _select_vehicle(model, replica, topology)
        topology.state.thinning_key, topology.state.on_off_key = _create_key(record), _create_key(record)
        topology.state.blockage_key = _create_key(record)
    else:
        relations = load_tape_arrays(record.arrays, 0).relations
        relations[max(record.tagged_vehicle, 0)] = OWN_SITE
        record.tagged_vehicle = int(draw_uniform(key, count_draw(record)) * vehicle_count)
        relations[record.tagged_vehicle] = OWN_SITE if record.tagging == COUNTED else OWN_VEHICLE
    # A draw near 0 puts the task just after its vehicle's handover.
    shift = max(record.handover_time - earliest_time, 0.0) / spread
    fraction = (draw_once(tape, labels.TAGGED_TIME, 0, NO_VEHICLE, earliest_time) + shift) % 1
    record.anchor_time = record.tagged_time = earliest_time + fraction * spread
    record.site_fraction = site_count / max(vehicle_count, 1)
    record.is_next_at_site = draw_uniform(key, count_draw(record)) < record.site_fraction
    _prepare_tagging(model, replica, tape, vehicle_count)
    record.is_measured = record.first_time <= record.anchor_time < record.last_time
    record.anchor_time = max(record.anchor_time, replica.state.now)
    _redirect_sources(model, replica, tape)
    for site_index in range(len(replica.sites)):
        for queue_index in range(replica.link_queues.shape[1]):
            queue = replica.link_queues[site_index, queue_index]
            if site_index == record.site or queue.fades_per_vehicle or queue.has_contention:
                queue.tape = tape
    return record.anchor_time


@kernel
def insert_tagged_task(states: Records, topologies: Topology | None) -> None:
    """Add a candidate at `anchor_time`. Call it at that time, or at the start of its slot if arrivals are slotted."""
    state, topology = states[0], select_row(topologies, 0)
    record = get_tape(state.tape, 0)
    record.intensity, record.tagged_position = state.candidate_rate * record.type_probability, 0.5
    if topologies is not None:
        _locate_tagged_vehicle(topology, record)
    if record.intensity:
        record.is_next_tagged = state.next_candidate_time >= record.anchor_time
        record.is_armed = not record.is_next_tagged
        state.next_candidate_time = min(state.next_candidate_time, record.anchor_time)


@kernel
def finish_window(model: Model, replicas: Replicas, topologies: Topology | None, outcomes: Records, row: int) -> int:
    """Fill `outcomes[row]`, except `cluster` and `log_start`. Returns the tagged task's index in the pool, or 0."""
    replica, outcome = select_row(replicas, 0), outcomes[row]
    record, index = get_tape(replica.state.tape, 0), to_int64(replica.state.finished_awaited)
    for other in range(1, 0 if index or record.arrival_time == math.inf else replica.state.high_water_mark + 1):
        task = replica.tasks[other]
        index = other if task.is_awaited and task.role == JOB and task.stage > DROPPED else index
    task, is_measured = replica.tasks[index], index > 0 and record.is_measured
    delay = task.finish_time - task.arrival_time + model.types[task.type].return_delay
    outcome.delay = 0.0 if not is_measured else delay if task.stage == DONE else math.inf
    outcome.intensity, outcome.anchor_time, outcome.key = record.intensity * is_measured, record.anchor_time, record.key
    outcome.log_stop, outcome.component, outcome.site = record.log_length, record.component, task.site
    outcome.upload_s = math.inf if math.isnan(task.upload_time) else task.upload_time - task.arrival_time
    outcome.link_s = outcome.upload_s - (task.enqueue_time - task.arrival_time)
    outcome.link, outcome.is_dropped = task.link, is_measured and task.stage == DROPPED
    if topologies is not None:
        has_restarted = task.access_count > 1 and task.site != record.site
        outcome.was_handed_over = index > 0 and (task.interrupted_seconds > 0 or has_restarted)
        outcome.was_uncovered = index > 0 and (task.uncovered_seconds > 0 or task.stage == UNROUTED)
    return index


@inlined
def _create_key(record: Record) -> np.uint64:
    return derive_key(record.key, count_draw(record))


@inlined
def _reset_tape(record: Record, key: np.uint64, anchor_time: float) -> None:
    arrays = load_tape_arrays(record.arrays, 0)
    record.key, record.draw_count, record.memo_count, record.stamp = key, 0, 0, record.stamp + np.uint64(1)
    record.log_limit = min(record.log_length + to_int64(record.memo_mask), len(arrays.log))
    record.anchor_time = record.tagged_time = anchor_time
    record.tagged_serial, record.arrival_time, record.intensity, record.remaining_order = NO_LIMIT, math.inf, 0.0, 0
    record.is_armed = record.is_next_tagged = False
    record.next_serial, record.remaining_site_gap, record.handover_time = -NO_LIMIT, -1.0, 0.0
    record.component = find_interval(arrays.component_cumulative, draw_uniform(key, count_draw(record)))
    for zone in range(ZONE_COUNT):
        u = draw_uniform(key, count_draw(record))
        record.extents[zone] = find_interval(arrays.extent_cumulative[ZONE_COUNT * record.component + zone], u)


@inlined
def _start_streams(replica: Replicas, tape: np.uint64) -> None:
    state, record = replica.state, get_tape(tape, 0)
    state.tape, state.buffer_end = tape, state.serial
    state.size_key, state.route_key, state.access_key = _create_key(record), _create_key(record), _create_key(record)
    state.vehicle_key, state.timer_key, fading_key = _create_key(record), _create_key(record), _create_key(record)
    for site_index in range(len(replica.sites)):
        for queue_index in range(replica.link_queues.shape[1]):
            queue = replica.link_queues[site_index, queue_index]
            queue.fading_key = derive_key(derive_key(fading_key, site_index), queue.link_index)
            queue.gain_block = -1
            if queue.coherence_ns and not (queue.has_contention or queue.first_stage):
                invalidate_link_rate(queue, state.now)


@inlined
def _select_vehicle(model: Model, replica: Replicas, topology: Topology) -> int:
    """Select a vehicle uniformly, and list it and then its site's first among those present. Returns their number."""
    tape, count = replica.state.tape, topology.state.active_count
    record = get_tape(tape, 0)
    arrays = load_tape_arrays(record.arrays, 0)
    ranked, relations = arrays.ranked_vehicles, arrays.relations
    for vehicle_index in range(len(relations)):
        relations[vehicle_index] = ABSENT if record.has_focus_site else OWN_SITE
    record.tagged_vehicle, record.site, record.start_count = NO_VEHICLE, 0, count
    if not count:
        return 0
    entry = ranked[int(draw_once(tape, labels.TAGGED_SITE, 0, NO_VEHICLE, record.anchor_time) * count)]
    start, stop = entry.site_start, entry.site_stop
    rank = start + int(draw_once(tape, labels.TAGGED_VEHICLE, 0, NO_VEHICLE, record.anchor_time) * (stop - start))
    record.tagged_vehicle, record.handover_time = ranked[rank].vehicle, ranked[rank].handover_time
    if record.crowding_stage:
        call_stage(record.crowding_stage, (model, replica, topology))
    record.site = topology.vehicles[record.tagged_vehicle].site
    if not record.has_focus_site:
        return count
    topology.active_vehicles[0], site_count, other_position = record.tagged_vehicle, 1, count
    for position in range(count):
        vehicle_index = ranked[position].vehicle
        if vehicle_index == record.tagged_vehicle:
            relations[vehicle_index] = OWN_SITE if record.tagging == COUNTED else OWN_VEHICLE
        elif topology.vehicles[vehicle_index].site == record.site:
            topology.active_vehicles[site_count], relations[vehicle_index] = vehicle_index, OWN_SITE
            site_count += 1
        else:
            other_position -= 1
            topology.active_vehicles[other_position], relations[vehicle_index] = vehicle_index, OTHER_SITE
    return site_count


@inlined
def _locate_tagged_vehicle(topology: Topology, record: Record) -> None:
    """Set `tagged_position`. The vehicles that have entered during the window get their part of the tagged tasks."""
    relations, count = load_tape_arrays(record.arrays, 0).relations, topology.state.active_count
    position, earlier_count, own_position = int(draw_uniform(record.key, count_draw(record)) * count), 0, -1
    if count and relations[topology.active_vehicles[position]] == ABSENT:
        relations[topology.active_vehicles[position]] = OWN_VEHICLE
    else:
        for other in range(count):
            earlier_count += relations[topology.active_vehicles[other]] != ABSENT
            own_position = other if topology.active_vehicles[other] == record.tagged_vehicle else own_position
        position = own_position
        record.intensity *= record.start_count / earlier_count if position >= 0 else 0.0
    record.tagged_position = (position + 0.5) / max(count, 1)


@inlined
def _prepare_tagging(model: Model, replica: Replicas, tape: np.uint64, vehicle_count: int) -> None:
    record = get_tape(tape, 0)
    rate = model.types[record.tagged_type].rate
    if record.tagging == ON_GRID:
        record.counted_from, record.counted_until, record.counted_relation = -math.inf, math.inf, OWN_VEHICLE
        record.intensity = vehicle_count * rate
        if not record.redraws_phases:
            origin = get_grid_origin(model, replica, record.tagged_vehicle, record.tagged_type)
            record.anchor_time = record.tagged_time = origin + math.ceil((record.anchor_time - origin) * rate) / rate
    elif record.tagging == COUNTED:  # the order n has the probability 1 / (n (n + 1))
        order = math.floor(1 / draw_once(tape, labels.TAGGED_ORDER, 0, NO_VEHICLE, record.anchor_time))
        record.remaining_order, record.counted_relation, record.tagged_time = order, OWN_SITE, math.inf
        record.counted_from, record.counted_until = record.anchor_time, record.anchor_time + record.counted_s
        record.intensity = order * (order + 1.0) / record.counted_s
        record.intensity /= record.site_fraction if record.has_focus_site else 1.0


@inlined
def _redirect_sources(model: Model, replica: Replicas, tape: np.uint64) -> None:
    record = get_tape(tape, 0)
    relations = load_tape_arrays(record.arrays, 0).relations
    for vehicle_index in range(len(replica.sources)):
        for type_index in range(len(model.types)):
            task_type, source = model.types[type_index], replica.sources[vehicle_index, type_index]
            source.stream_key = _create_key(record)
            if relations[vehicle_index] > OWN_SITE:
                continue
            source.tape = tape
            if task_type.source not in (PERIODIC, JITTERED):
                source.cycle_position = UNDRAWN_POSITION
            if task_type.source == RENEWAL and source.is_on:
                restart_renewal_source(model, replica, vehicle_index, type_index)
            elif task_type.source == ON_OFF:
                start_source_chain(task_type, source, type_index, vehicle_index, replica.state.now)
            elif task_type.source in (PERIODIC, JITTERED) and source.is_on:
                restart_periodic_source(model, replica, vehicle_index, type_index)
