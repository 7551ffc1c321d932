"""The stage that takes each result from its server to its vehicle, after the servers of all sites have advanced.

It feeds nothing back. It reads only what changes between windows, so the windows change no result.
"""

import math

import numpy as np

from vecsim.core.arrays import Record, Records, to_int64
from vecsim.core.jit import inlined, outlined, stage
from vecsim.core.rng import derive_key
from vecsim.engine.containers import fifo
from vecsim.engine.containers.treap import find_neighbour, insert_node, remove_node
from vecsim.engine.deadlines import is_late, untrack_deadline
from vecsim.engine.downlink.channel import compute_result_rate, is_covered
from vecsim.engine.downlink.queues import (
    dequeue_result,
    enqueue_result,
    find_first_node,
    set_queue_scale,
    set_result_rate,
)
from vecsim.engine.downlink.slots import get_delivery_time, get_join_time, get_tick
from vecsim.engine.downlink.state import (
    DECODING,
    FORWARDING,
    PREPARING,
    QUEUED,
    ROUTING,
    UNCOVERED,
    Downlink,
    load_downlink,
)
from vecsim.engine.downlink.timers import get_next_timer_time, start_timer, stop_timer
from vecsim.engine.expiry import get_expiry_time
from vecsim.engine.kernel_calls import call_task_kernel, check_result
from vecsim.engine.offloading.hops import reserve_hop
from vecsim.engine.offloading.state import NO_EDGE, Offloading
from vecsim.engine.queue_context import QueueContext, get_context
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.labels import draw_task_value, label_task
from vecsim.engine.state import ADVANCE_DOWNLINK, DONE, DOWNLOADING, DROPPED, NO_LINK, Model, Replicas
from vecsim.engine.statistics import finish_task
from vecsim.engine.topology.state import DOWNLINK, NO_SITE, Topology
from vecsim.scenario.downlink import RESULT_SUBSTREAM


@stage
def advance_downlink(
    model: Model, replica: Replicas, topology: Topology, offloading: Offloading | None, until: float
) -> float:
    """Replace the tasks in the finished list that have a result by those whose download ends by `until`.

    Returns:
        A time before which no other download that has started can end.
    """
    downlink = load_downlink(model.kernels[ADVANCE_DOWNLINK].parameters, replica.state.replica_index)
    context, state, sites = get_context((model, replica)), downlink.state[0], replica.sites
    _apply_changes(context, downlink, topology, sites)
    _start_downloads(context, downlink, replica.servers, offloading)
    while get_next_timer_time(downlink) <= until:
        index, now = state.first_timer, get_next_timer_time(downlink)
        result = downlink.results[index]
        if result.step == QUEUED:  # it expires now, unless its queue has already sent it
            queue, tick = _get_queue(context, downlink, index), get_tick(downlink, now)
            if queue.finish_tick <= tick:
                _advance_queue(context, downlink, sites, queue, now)
                continue
            _leave_queue(context, downlink, sites, queue, index, tick)
        elif result.step == UNCOVERED:
            state.uncovered_root = remove_node(downlink.queue_nodes, state.uncovered_root, index)
        stop_timer(downlink, index)
        if result.expires or result.step == DECODING:
            _end_download(context, index, DROPPED if result.expires else DONE, now)
        elif not _route_result(context, downlink, topology, offloading, sites, index, now):
            _end_download(context, index, DROPPED, now)
    state.time, tick, next_time = until, get_tick(downlink, until), math.inf
    for site_index in range(len(downlink.queues)):
        for queue_index in range(downlink.queues.shape[1]):
            queue = downlink.queues[site_index, queue_index]
            if queue.finish_tick <= tick:
                _advance_queue(context, downlink, sites, queue, until)
            if queue.finish_tick < math.inf:
                next_time = min(next_time, get_delivery_time(downlink, 0.0, queue.finish_tick))
    return min(next_time, get_next_timer_time(downlink))


@inlined
def _start_downloads(
    context: QueueContext, downlink: Downlink, servers: Records, offloading: Offloading | None
) -> None:
    """Take the tasks that a server has completed, and that have a result, out of the finished list."""
    state, tasks = context.state, context.tasks
    next_index, state.head = state.head, 0
    while next_index:
        index = next_index
        task, result = tasks[index], downlink.results[index]
        next_index, site_index, share = task.next, to_int64(task.site), 1.0
        if offloading is not None:
            site_index, share = to_int64(task.target), offloading.placements[index].share
        if task.stage != DONE or task.has_download or site_index == NO_SITE or not downlink.types[task.type].has_result:
            fifo.append(state, tasks, index)
            continue
        key = derive_key(state.size_key, RESULT_SUBSTREAM)
        label_task(state.tape, task)
        result.bits = share * draw_task_value(
            state.tape, labels.RESULT, task.type, downlink.sizes[task.type], downlink.alias_tables, key, task.serial
        )
        result.site, result.step = site_index, ROUTING
        task.stage, task.has_download = DOWNLOADING, True
        task.result_bits, task.download_seconds = result.bits, -task.finish_time
        if context.settings[0].tracks_deadlines and not task.is_overdue:
            _release_deadline(context, servers[site_index, task.type], index)
        start_timer(context, downlink, index, task.finish_time)


@inlined
def _release_deadline(context: QueueContext, server: Record, index: np.uint32) -> None:
    """Remove a task from the `slack` of its server. Unless it is already late, a miss is counted when it ends."""
    task = context.tasks[index]
    untrack_deadline(server, context.tasks, index)
    task.is_overdue = is_late(context.types[task.type], task, task.finish_time)
    server.missed += task.is_overdue
    task.previous_by_deadline = task.next_by_deadline = index  # on which `untrack_deadline` has no effect


@inlined
def _end_download(context: QueueContext, index: np.uint32, outcome: int, time: float) -> None:
    task = context.tasks[index]
    task.download_seconds += time
    if outcome == DROPPED:
        task.drop_cause = DOWNLINK
    finish_task(context.state, context.tasks, index, outcome, time)


@inlined
def _route_result(
    context: QueueContext,
    downlink: Downlink,
    topology: Topology,
    offloading: Offloading | None,
    sites: Records,
    index: np.uint32,
    now: float,
) -> bool:
    """Start the next step of a result that has no timer. Returns false if it must be dropped."""
    task, result, state = context.tasks[index], downlink.results[index], downlink.state[0]
    vehicle, wake_time = topology.vehicles[task.vehicle], math.inf
    if not vehicle.is_present or sites[result.site].failure_count:
        return False
    if offloading is not None:
        shared, table = offloading.shared, topology.state.route_table
        if result.step == FORWARDING and not shared.is_edge_up[table, result.edge]:
            return False
        if result.site != vehicle.site and downlink.settings[0].has_backhaul and is_covered(downlink, vehicle):
            result.step, result.edge = FORWARDING, shared.routes[table, result.site, vehicle.site]
            if result.edge == NO_EDGE:
                return False
            hop, expiry_time = offloading.hops[result.edge], get_expiry_time(context.types[task.type], task)
            result.site = hop.target
            hop.results_busy_until, wake_time = reserve_hop(
                context.settings[0], hop, hop.results_busy_until, result.bits, expiry_time, now
            )
            start_timer(context, downlink, index, wake_time)
            return True
    if not is_covered(downlink, vehicle):
        result.step, downlink.queue_nodes[index].order = UNCOVERED, task.serial
        state.uncovered_root = insert_node(downlink.queue_nodes, state.uncovered_root, index, 0.0)[0]
    elif vehicle.resume_time > now:
        result.step, result.site, wake_time = ROUTING, vehicle.site, vehicle.resume_time
    else:
        is_prepared = result.step == PREPARING and result.site == vehicle.site
        result.step, result.site = PREPARING, vehicle.site
        wake_time = now if is_prepared else get_join_time(downlink, now)
        if wake_time <= now:
            if not _join_queue(context, downlink, topology, sites, index, now):
                return False
            result.step, wake_time = QUEUED, math.inf
    start_timer(context, downlink, index, wake_time)
    return True


@inlined
def _get_queue(context: QueueContext, downlink: Downlink, index: np.uint32) -> Record:
    return downlink.queues[downlink.results[index].site, downlink.types[context.tasks[index].type].queue_index]


@inlined
def _join_queue(
    context: QueueContext, downlink: Downlink, topology: Topology, sites: Records, index: np.uint32, now: float
) -> bool:
    """Add a result to the queue of its site. Returns false if that is full."""
    settings, task, priority = downlink.settings[0], context.tasks[index], 0.0
    queue, tick = _get_queue(context, downlink, index), get_tick(downlink, now)
    if queue.finish_tick <= tick:
        _advance_queue(context, downlink, sites, queue, now)
    if queue.length >= settings.queue_limit:
        return False
    if settings.discipline_kernel:
        task_type = context.types[task.type]
        priority = call_task_kernel(context.kernels, context.state, settings.discipline_kernel, task_type, task)
        check_result(context.state, priority, not math.isnan(priority))
    downlink.results[index].rate = compute_result_rate(downlink, topology, sites, task)
    enqueue_result(downlink, queue, index, priority, tick)
    return True


@inlined
def _leave_queue(
    context: QueueContext, downlink: Downlink, sites: Records, queue: Record, index: np.uint32, tick: float
) -> None:
    """Remove a result from `queue`, and bill its site for the bits that it has sent."""
    result, site = downlink.results[index], sites[downlink.results[index].site]
    stop_timer(downlink, index)
    dequeue_result(downlink, queue, index, tick)
    cost = downlink.settings[0].price * (result.joined_bits - result.bits)
    site.result_cost += cost
    site.measured_result_cost += cost * (result.join_tick >= get_tick(downlink, context.settings[0].warmup))


@outlined
def _advance_queue(context: QueueContext, downlink: Downlink, sites: Records, queue: Record, until: float) -> None:
    """Send the results of `queue` whose last bit is due by `until`. No expiry before then may be pending."""
    last_tick = get_tick(downlink, until)
    while queue.finish_tick <= last_tick:
        index, tick = queue.serving, queue.finish_tick
        result = downlink.results[index]
        result.bits, result.step = 0.0, DECODING
        _leave_queue(context, downlink, sites, queue, index, tick)
        delivery_time = get_delivery_time(downlink, result.join_tick, tick)
        if delivery_time <= until:
            _end_download(context, index, DONE, delivery_time)
        else:
            start_timer(context, downlink, index, delivery_time)


@inlined
def _apply_changes(context: QueueContext, downlink: Downlink, topology: Topology, sites: Records) -> None:
    """Apply the outages and the update of the topology that have followed the previous call."""
    state, link_index = downlink.state[0], downlink.settings[0].link_index
    is_updated, state.update_count = state.update_count != topology.state.update_count, topology.state.update_count
    now, tick = state.time, get_tick(downlink, state.time)
    for site_index in range(len(downlink.queues)):
        scale = 1.0 if link_index == NO_LINK else context.link_queues[site_index, link_index].scale
        for queue_index in range(downlink.queues.shape[1]):
            queue = downlink.queues[site_index, queue_index]
            if scale != queue.scale:
                set_queue_scale(downlink, queue, scale, tick)
            if is_updated and queue.root:
                _review_queue(context, downlink, topology, sites, queue, now)
    while is_updated and state.uncovered_root:
        index = state.uncovered_root
        state.uncovered_root = remove_node(downlink.queue_nodes, index, index)
        stop_timer(downlink, index)
        if is_late(context.types[context.tasks[index].type], context.tasks[index], now):
            _end_download(context, index, DROPPED, now)
        else:
            downlink.results[index].step = ROUTING
            start_timer(context, downlink, index, now)


@inlined
def _review_queue(
    context: QueueContext, downlink: Downlink, topology: Topology, sites: Records, queue: Record, now: float
) -> None:
    """Give each result of `queue` its vehicle's new rate, or have it routed again if its site has lost the vehicle."""
    tasks, tick = context.tasks, get_tick(downlink, now)
    if not topology.shared.settings[0].is_moving and is_covered(downlink, topology.vehicles[tasks[queue.root].vehicle]):
        return  # stationary vehicles all have the same coverage, and constant rates
    index = next_index = find_first_node(downlink.queue_nodes, queue.root)
    while index:  # a list of the results, because the tree changes below
        tasks[index].next = find_neighbour(downlink.queue_nodes, index, True)
        index = tasks[index].next
    while next_index:
        index = next_index
        task, result = tasks[index], downlink.results[index]
        next_index, vehicle = task.next, topology.vehicles[task.vehicle]
        if vehicle.is_present and vehicle.site == result.site and is_covered(downlink, vehicle):
            set_result_rate(downlink, queue, index, compute_result_rate(downlink, topology, sites, task), tick)
        else:
            _leave_queue(context, downlink, sites, queue, index, tick)
            result.step = ROUTING
            start_timer(context, downlink, index, now)
