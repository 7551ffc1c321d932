"""Updating the topology: events, the vehicles that are present, and their positions and coverage."""

import math

from vecsim.core.arrays import to_int64
from vecsim.core.clock import get_period_end
from vecsim.core.jit import inlined, stage
from vecsim.core.jit.intrinsics import call_stage
from vecsim.core.rng import derive_key
from vecsim.engine.arrivals import set_candidate_rate, start_timers
from vecsim.engine.link_rates import invalidate_link_rate
from vecsim.engine.state import (
    APPLY_EVENTS,
    REQUEUE_TASKS,
    START_DRIVING,
    TURN_AT_CROSSING,
    UPDATE_TERMINALS,
    Model,
    Replicas,
)
from vecsim.engine.topology.blockage import draw_initial_blockage, update_blockage_rate
from vecsim.engine.topology.coverage import associate_vehicle
from vecsim.engine.topology.link_changes import count_vehicle_in_reach, review_uncovered_tasks
from vecsim.engine.topology.mobility import follow_segment, update_position
from vecsim.engine.topology.state import NO_SITE, Topology


@stage
def update_topology(model: Model, replica: Replicas, topology: Topology) -> None:
    """Run one update at the replica's clock, to which all stages must have been advanced."""
    settings, state, now = topology.shared.settings[0], topology.state, replica.state.now
    for site_index in range(len(replica.sites)):
        site = replica.sites[site_index]
        site.vehicle_seconds += site.vehicle_count * (now - state.update_time)
        site.vehicle_count = 0
        for queue_index in range(replica.link_queues.shape[1]):
            queue = replica.link_queues[site_index, queue_index]
            invalidate_link_rate(queue, now)
            queue.vehicle_count, queue.log_sinr_sum = 0, 0.0
    if topology.shared.events[state.next_event].time <= now:
        call_stage(model.kernels[APPLY_EVENTS].address, (model, replica, topology))
    state.next_update_time = min(get_period_end(now, settings.step_ns), topology.shared.events[state.next_event].time)
    _add_vehicles(model, replica, topology)
    _end_segments(model, replica, topology)
    # Vehicles that have left may still be uploading, so a failure concerns them too.
    for position in range(len(topology.vehicles) if state.has_new_failures else state.active_count):
        vehicle_index = position if state.has_new_failures else to_int64(topology.active_vehicles[position])
        if topology.vehicles[vehicle_index].entry_time <= now:
            _update_vehicle(model, replica, topology, vehicle_index)
    if model.settings[0].has_cellular_links:
        call_stage(model.kernels[UPDATE_TERMINALS].address, (model, replica, topology))
    candidate_rate = state.active_count * settings.rate_per_vehicle * state.peak_demand
    set_candidate_rate(model.settings[0], replica.state, candidate_rate, now)
    update_blockage_rate(settings, state, now)
    state.update_time, state.update_count, state.has_new_failures = now, state.update_count + 1, False
    replica.state.work_count += state.active_count


@inlined
def _add_vehicles(model: Model, replica: Replicas, topology: Topology) -> None:
    """Add all vehicles at the first update, or those of a trace as their segments start."""
    shared, state, now = topology.shared, topology.state, replica.state.now
    settings, segments, old_count = shared.settings[0], shared.trajectory_segments, state.active_count
    for vehicle_index in range(0 if settings.has_trace or state.update_count else len(topology.vehicles)):
        vehicle = topology.vehicles[vehicle_index]
        vehicle.segment_x, vehicle.segment_end = settings.stationary_distance, math.inf
        if settings.is_moving:
            key = derive_key(state.motion_key, vehicle_index)
            call_stage(
                model.kernels[START_DRIVING].address, (settings, vehicle, key, shared.speeds, model.alias_tables)
            )
        _activate_vehicle(topology, vehicle_index, now)
    while state.next_segment < len(segments) and segments[state.next_segment].since <= now:
        segment = segments[state.next_segment]
        state.next_segment += 1
        follow_segment(topology.vehicles[segment.vehicle], segment)
        if not topology.vehicles[segment.vehicle].is_present:
            _activate_vehicle(topology, segment.vehicle, now)
    if state.next_segment < len(segments):
        state.next_update_time = min(state.next_update_time, segments[state.next_segment].since)
    for position in range(old_count, state.active_count):
        vehicle_index = to_int64(topology.active_vehicles[position])
        start_timers(model, replica, vehicle_index, state.phase_key, state.update_count, now)


@inlined
def _activate_vehicle(topology: Topology, vehicle_index: int, now: float) -> None:
    vehicle = topology.vehicles[vehicle_index]
    vehicle.is_present, vehicle.serving_site, vehicle.x = True, NO_SITE, math.nan
    vehicle.entry_time = min(vehicle.entry_time, now)
    topology.active_vehicles[topology.state.active_count] = vehicle_index
    topology.state.active_count += 1


@inlined
def _end_segments(model: Model, replica: Replicas, topology: Topology) -> None:
    """At the end of its last segment, a vehicle of a trace leaves. One on the built-in roads turns."""
    settings, state, now = topology.shared.settings[0], topology.state, replica.state.now
    for position in range(state.active_count - 1, -1, -1):
        vehicle_index = to_int64(topology.active_vehicles[position])
        vehicle = topology.vehicles[vehicle_index]
        if not settings.has_trace:
            while vehicle.segment_end <= now:
                key = derive_key(state.motion_key, vehicle_index)
                call_stage(model.kernels[TURN_AT_CROSSING].address, (settings, vehicle, key))
        elif vehicle.segment_end > now:
            state.next_update_time = min(state.next_update_time, vehicle.segment_end)
        else:
            state.active_count -= 1
            vehicle.is_present = False
            topology.active_vehicles[position] = topology.active_vehicles[state.active_count]
            review_uncovered_tasks(model, replica, topology, vehicle, now)


@inlined
def _update_vehicle(model: Model, replica: Replicas, topology: Topology, vehicle_index: int) -> None:
    settings, vehicle, now = topology.shared.settings[0], topology.vehicles[vehicle_index], replica.state.now
    old_site, old_mask, is_new = to_int64(vehicle.site), to_int64(vehicle.available_link_mask), math.isnan(vehicle.x)
    if (vehicle.is_present and update_position(settings, vehicle, now)) or topology.state.has_new_failures:
        associate_vehicle(model, replica, topology, vehicle_index)
    queues, link_count = replica.link_queues[vehicle.site], model.settings[0].link_count
    for link_index in range(
        link_count if settings.total_transition_rate and (is_new or vehicle.site != old_site) else 0
    ):
        queue = queues[link_index]
        if is_new or queue.blockage_probability != replica.link_queues[old_site, link_index].blockage_probability:
            vehicle.has_scripted_blockage = False
            is_blocked = draw_initial_blockage(topology.state, queue, vehicle_index)
            vehicle.blocked_link_mask = vehicle.blocked_link_mask & ~(1 << link_index) | is_blocked << link_index
    vehicle.available_link_mask = vehicle.covered_link_mask & ~vehicle.blocked_link_mask
    lost_mask = old_mask if vehicle.site != old_site else old_mask & ~to_int64(vehicle.available_link_mask)
    if lost_mask:
        arguments = model, replica, topology, vehicle_index, old_site, lost_mask, now
        call_stage(model.kernels[REQUEUE_TASKS].address, arguments)
    if vehicle.head:
        review_uncovered_tasks(model, replica, topology, vehicle, now)
    if vehicle.is_present:
        replica.sites[vehicle.site].vehicle_count += 1
        for link_index in range(link_count):
            if vehicle.available_link_mask >> link_index & 1:
                count_vehicle_in_reach(queues[link_index], topology.stations[vehicle_index, link_index].sinr, 1)
