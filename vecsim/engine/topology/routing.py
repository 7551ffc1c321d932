"""From arrival to a link queue, where vehicles differ: coverage, the choice of link, handover and the access delay."""

import numpy as np

from vecsim.core.arrays import Record, Records, to_int64
from vecsim.core.jit import inlined, stage
from vecsim.core.jit.intrinsics import call_stage
from vecsim.core.rng import REPEATED_ACCESS_SUBSTREAM, derive_key
from vecsim.engine.access import select_link
from vecsim.engine.arrivals import REJECTED, complete_task, create_task, draw_size, get_next_arrival_time, take_arrival
from vecsim.engine.containers import fifo, priority_queue
from vecsim.engine.deadlines import insert_deadline, is_late, untrack_deadline
from vecsim.engine.expiry import get_expiry_time, get_next_expiry, track_expiry, untrack_expiry
from vecsim.engine.link_rates import compute_link_rate
from vecsim.engine.links import add_to_flow, drop_upload, join_link_queue, withdraw_from_flow
from vecsim.engine.queue_context import QueueContext, Radios, get_context, get_radios
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.labels import announce_arrival, draw_task_uniform, draw_task_value, label_task
from vecsim.engine.state import (
    DROP_UNCOVERED_TASKS,
    DROPPED,
    IN_ACCESS,
    JOB,
    NO_LINK,
    ROUTE_DUPLICATED_TASK,
    SWITCH_BLOCKAGE,
    UNROUTED,
    Model,
    Replicas,
)
from vecsim.engine.statistics import finish_task
from vecsim.engine.topology.blockage import take_blockage_candidate
from vecsim.engine.topology.state import ACCESS, COVERAGE, HANDOVER, NO_SITE, Topology


def admit_by_vehicle(model: Model, replica: Replicas, topology: Topology, until: float, max_count: int) -> float:
    """Generate up to `max_count` candidates before `until`, and bring every task that is ready to its link queue.

    Returns:
        The time up to which no arrival is left out.
    """
    settings, state = model.settings[0], replica.state
    waiting, entries, last_serial = replica.ingress_queues[0], replica.ingress_entries[0], state.serial + max_count
    while True:
        now, switch_time = get_next_arrival_time(settings, state, replica.timers), topology.state.next_blockage_time
        ready_time, index = priority_queue.peek_min(waiting, entries)
        if switch_time <= min(now, until) and not (waiting.length and ready_time <= switch_time):
            vehicle_index, link_index = take_blockage_candidate(replica.link_queues, topology, settings.link_count)
            state.work_count += 1
            if link_index != NO_LINK:
                arguments = model, replica, topology, vehicle_index, link_index, switch_time
                call_stage(model.kernels[SWITCH_BLOCKAGE].address, arguments)
            continue
        if waiting.length and ready_time <= min(now, until):
            priority_queue.pop_min(waiting, entries)
            now = ready_time
        elif now < until and state.serial < last_serial:
            index = generate_task(model, replica, topology, now)
        else:
            drop_uncovered_tasks_if_expired(model, replica, topology, min(now, until))
            return min(now, until)
        if index and _route_to_uplink(model, replica, topology, np.uint32(index), now):
            join_link_queue(get_context((model, replica)), get_radios((topology,)), np.uint32(index))


@inlined
def generate_task(model: Model, replica: Replicas, topology: Topology, now: float) -> np.uint32:
    """Take the arrival that is due `now`. Returns the new task's index, or 0 if the candidate is rejected."""
    serial = replica.state.serial
    vehicle_index, type_index = take_arrival(model, replica, topology, now)
    if vehicle_index == REJECTED:
        return np.uint32(0)
    announce_arrival(replica.state, replica.flows, serial, type_index, vehicle_index, now)
    bits = draw_size(model, replica.state, type_index, serial)
    index = create_task(model, replica, topology, serial, now, vehicle_index, type_index, bits, to_int64(0))
    if model.types[np.uint64(type_index)].has_own_values:
        complete_task(model, replica, index)
    return index


@inlined
def schedule_routing(replica: Replicas, index: np.uint32, time: float) -> None:
    """Have a task routed at `time`."""
    priority_queue.push(replica.ingress_queues[0], replica.ingress_entries[0], time, index)


@inlined
def reassign_flow(
    model: Model, replica: Replicas, index: np.uint32, site_index: int, link_index: int, now: float
) -> None:
    """Count a task under another site or link."""
    flows, task = replica.flows, replica.tasks[index]
    flows[task.site, task.type, task.link].generated -= task.role == JOB
    if task.site != site_index and task.target == NO_SITE:
        move_deadline(model, replica, index, site_index, now)
    task.site, task.link = site_index, link_index
    flows[task.site, task.type, task.link].generated += task.role == JOB


@inlined
def move_deadline(model: Model, replica: Replicas, index: np.uint32, site_index: int, now: float) -> None:
    """Have the controller of another site than `task.site` observe a task's deadline."""
    tasks, servers, task = replica.tasks, replica.servers, replica.tasks[index]
    if model.settings[0].tracks_deadlines and task.role == JOB and not task.is_overdue:
        untrack_deadline(servers[task.site, task.type], tasks, index)
        task.is_overdue = is_late(model.types[task.type], task, now)
        servers[task.site, task.type].missed += task.is_overdue
        if not task.is_overdue:
            insert_deadline(servers[site_index, task.type], tasks, index)


@inlined
def choose_link(model: Model, replica: Replicas, topology: Topology, task: Record, now: float) -> int:
    """Return one of the links that the task's vehicle can use, of which there must be one."""
    vehicle = topology.vehicles[task.vehicle]
    flows, mask = replica.flows[np.uint64(vehicle.site), task.type], to_int64(vehicle.available_link_mask)
    if task.requested_link != NO_LINK and mask >> task.requested_link & 1:
        return to_int64(task.requested_link)
    if model.settings[0].follows_link_split:
        label_task(replica.state.tape, task)
        u = draw_task_uniform(replica.state.tape, labels.ROUTE, task.type, replica.state.route_key, task.serial)
        return _select_available_link(flows, mask, u)
    fastest_link, best_rate = 0, -1.0
    for link_index in range(model.settings[0].link_count if mask & (mask - 1) else 0):
        rate = get_mean_gain_rate(model, replica, topology, task, link_index, now) if mask >> link_index & 1 else -1.0
        if rate > best_rate:
            fastest_link, best_rate = link_index, rate
    while not mask >> fastest_link & 1:  # there is only one
        fastest_link += 1
    return fastest_link


@inlined
def get_mean_gain_rate(
    model: Model, replica: Replicas, topology: Topology, task: Record, link_index: int, now: float
) -> float:
    """Return the rate in bit/s of a link for the task's vehicle and type, without fading."""
    site_index, sinr = topology.vehicles[task.vehicle].site, topology.stations[task.vehicle, link_index].sinr
    queue = replica.link_queues[site_index, replica.flows[site_index, task.type, link_index].queue_index]
    return compute_link_rate(model.kernels, replica.state, queue, sinr, to_int64(task.vehicle), now)


@inlined
def finish_access(replica: Replicas, vehicle: Record, task: Record, now: float) -> bool:
    """Return whether `task` has been in access, and can now join its link. If it cannot, it leaves its flow."""
    if task.stage == IN_ACCESS:
        if vehicle.site == task.site and vehicle.available_link_mask >> task.link & 1 and vehicle.resume_time <= now:
            return True
        withdraw_from_flow(replica.flows, task)
    return False


@inlined
def wait_for_coverage(model: Model, replica: Replicas, vehicle: Record, index: np.uint32, now: float) -> None:
    """Keep a task in its vehicle, which has no link. It is dropped if the vehicle has left."""
    task = replica.tasks[index]
    task.stage, task.enqueue_time = UNROUTED, now
    if vehicle.is_present:
        fifo.append(vehicle, replica.tasks, index)
        track_expiry(get_context((model, replica)), replica.ingress_queues[0], index)
    else:
        task.drop_cause = COVERAGE
        finish_task(replica.state, replica.tasks, index, DROPPED, now)


@inlined
def start_access(
    model: Model, replica: Replicas, vehicle: Record, index: np.uint32, key: np.uint64, now: float
) -> bool:
    """Start a task's access to its site and link, with a delay from the stream `key`. Returns whether that is over."""
    task, start_time = replica.tasks[index], max(now, vehicle.resume_time)
    add_to_flow(replica.flows, task)
    distribution = model.access_delays[np.uint64(task.site * model.settings[0].link_count + task.link)]
    task.stage = IN_ACCESS
    key = derive_key(key, REPEATED_ACCESS_SUBSTREAM - to_int64(task.access_count)) if task.access_count else key
    task.access_count += 1
    label_task(replica.state.tape, task)
    task.enqueue_time = start_time + draw_task_value(
        replica.state.tape, labels.ACCESS, task.link, distribution, model.alias_tables, key, task.serial
    )
    task.interrupted_seconds += start_time - now
    if task.enqueue_time <= now:
        return True
    task.enqueue_time = min(task.enqueue_time, get_expiry_time(model.types[task.type], task))
    schedule_routing(replica, index, task.enqueue_time)
    return False


@inlined
def has_expired(task_type: Record, task: Record, now: float) -> bool:
    """Whether a task that is about to be routed must be dropped. One that expires as it arrives takes a link first."""
    expiry_time = get_expiry_time(task_type, task)
    return now > expiry_time or (now == expiry_time and task.stage == IN_ACCESS)


@inlined
def drop_expired_task(context: QueueContext, radios: Radios, index: np.uint32, now: float) -> None:
    """Drop a task that expires in access, or as it is routed."""
    task = context.tasks[index]
    if task.stage == IN_ACCESS:
        withdraw_from_flow(context.flows, task)
    task.drop_cause = HANDOVER if 2 * task.interrupted_seconds > now - task.arrival_time else ACCESS
    drop_upload(context, radios, index, now)


@inlined
def drop_uncovered_tasks_if_expired(model: Model, replica: Replicas, topology: Topology, until: float) -> None:
    """Drop the tasks that expire by `until` as they wait for coverage."""
    if get_next_expiry(replica.ingress_queues[0]) <= until:
        arguments = get_context((model, replica)), replica.ingress_queues[0], topology.vehicles, until
        call_stage(model.kernels[DROP_UNCOVERED_TASKS].address, arguments)


@stage
def drop_uncovered_tasks(context: QueueContext, queue: Record, vehicles: Records, until: float) -> None:
    """Do the work of `drop_uncovered_tasks_if_expired`, whose expiries `queue` holds."""
    while get_next_expiry(queue) <= until:
        index, time, task = queue.expiring_task, queue.expiry_time, context.tasks[queue.expiring_task]
        untrack_expiry(context, queue, index)
        fifo.remove_if_present(vehicles[task.vehicle], context.tasks, index)
        task.uncovered_seconds += time - task.enqueue_time
        task.enqueue_time, task.drop_cause = time, COVERAGE
        finish_task(context.state, context.tasks, index, DROPPED, time)


@inlined
def _route_to_uplink(model: Model, replica: Replicas, topology: Topology, index: np.uint32, now: float) -> bool:
    """Take a task as far as it can go `now`. Returns whether it must now join its link's queue."""
    task = replica.tasks[index]
    vehicle, task_type = topology.vehicles[task.vehicle], model.types[task.type]
    if task_type.duplicate_mask:
        call_stage(model.kernels[ROUTE_DUPLICATED_TASK].address, (model, replica, topology, index, now))
        return False
    if has_expired(task_type, task, now):
        drop_expired_task(get_context((model, replica)), get_radios((topology,)), index, now)
        return False
    if finish_access(replica, vehicle, task, now):
        return True
    if not vehicle.available_link_mask:
        wait_for_coverage(model, replica, vehicle, index, now)
        return False
    reassign_flow(model, replica, index, to_int64(vehicle.site), choose_link(model, replica, topology, task, now), now)
    return start_access(model, replica, vehicle, index, replica.state.access_key, now)


@inlined
def _select_available_link(flows: Records, mask: int, u: float) -> int:
    """Follow the split among the links in `mask`. If it gives them nothing, return the first of them."""
    if mask == (1 << len(flows)) - 1:
        return select_link(flows, u)
    total, selected = 0.0, NO_LINK
    for link_index in range(len(flows)):
        total += flows[link_index].split * (mask >> link_index & 1)
    remainder = u * total
    for link_index in range(len(flows)):
        if mask >> link_index & 1 and (flows[link_index].split > 0 or not total):
            selected, remainder = link_index, remainder - flows[link_index].split
            if remainder <= 0:
                break
    return selected
