"""802.11p at one site. A vehicle has a station, with its own queue, for each access category. All sense each other.

Stations count idle slots down, as in EDCA, and collide when they start together. Of one vehicle's stations, only the
most urgent then sends. Times are integer nanoseconds.
"""

import math

import numpy as np

from vecsim.core.arrays import Record, Records, to_int64
from vecsim.core.jit import inlined, outlined, stage
from vecsim.core.jit.intrinsics import call_stage
from vecsim.core.rng import derive_key
from vecsim.engine.containers import fifo
from vecsim.engine.expiry import get_next_expiry, track_expiry, untrack_expiry
from vecsim.engine.link_rates import get_fading_gain
from vecsim.engine.links import count_removed_task, deliver_task, drop_upload, get_link_queue, pass_to_server
from vecsim.engine.queue_context import QueueContext, Radios
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.labels import draw_vehicle_uniform
from vecsim.engine.state import IN_ACCESS, ON_LINK, REMOVE_CONTENDING_TASK
from vecsim.engine.topology.state import ACCESS, LINK, LINK_SUBSTREAMS, NEVER_NS
from vecsim.engine.topology.stations import add_to_station, remove_from_station
from vecsim.models.links import ieee80211p
from vecsim.models.links.ieee80211p import ACK_TIMEOUT_NS, HEADER_BITS, SLOT_NS

_compute_airtime_ns = inlined(ieee80211p.compute_airtime_ns)


@stage
def advance_contention(context: QueueContext, radios: Radios, queue: Record, until: float) -> None:
    """Run the channel to `until`. `queue` holds the tasks that have reached their station since the last call."""
    tasks, contenders = context.tasks, radios.contenders[queue.contention_index]
    if queue.is_rescaled:
        queue.is_rescaled = False
        _schedule_next_start(queue, contenders, math.ceil(queue.cursor * 1e9))
    while True:
        expiry_time, join_time = get_next_expiry(queue), tasks[queue.head].enqueue_time
        if queue.head and join_time * 1e9 < queue.next_event_ns and join_time < expiry_time:
            _add_task(context, queue, contenders, fifo.pop(queue, tasks))
        elif expiry_time < queue.next_event_ns / 1e9 and expiry_time <= until:
            index = queue.expiring_task
            tasks[index].drop_cause = LINK if tasks[index].stage == ON_LINK else ACCESS
            call_stage(context.kernels[REMOVE_CONTENDING_TASK].address, (context, radios, index, expiry_time))
            drop_upload(context, radios, index, expiry_time)
        elif queue.next_event_ns / 1e9 > until:
            return
        elif queue.is_on_air:
            _end_frames(context, radios, queue, contenders)
        else:
            _start_frames(queue, contenders, tasks)


@stage
def remove_contending_task(context: QueueContext, radios: Radios, index: np.uint32, now: float) -> None:
    """Do what `links.remove_from_link_queue` does. The station keeps its backoff, and any frame stays on the air."""
    task = context.tasks[index]
    queue = get_link_queue(context, task)
    contenders = radios.contenders[queue.contention_index]
    if fifo.remove_if_present(queue, context.tasks, index):
        count_removed_task(context, queue, task, task.bits)
    else:
        _remove_task(context, queue, contenders[_get_contender_index(context, queue, task)], index)
        _schedule_next_start(queue, contenders, int(now * 1e9))


@stage
def withdraw_vehicle(context: QueueContext, radios: Radios, queue: Record, vehicle_index: int, now: float) -> None:
    """Remove a vehicle's stations, and list their tasks in `radios.stations`. Any frame stays on the air."""
    contenders, station = radios.contenders[queue.contention_index], radios.stations[vehicle_index, queue.link_index]
    for contender_index in range(vehicle_index * queue.category_count, (vehicle_index + 1) * queue.category_count):
        contender = contenders[contender_index]
        while contender.head:
            index = contender.head
            _remove_task(context, queue, contender, index)
            add_to_station(station, context.tasks, index)
        if contender.is_contending:
            cursor = queue.first_contender
            if cursor == contender_index + 1:
                queue.first_contender = contender.next
            else:
                while contenders[cursor - 1].next != contender_index + 1:
                    cursor = contenders[cursor - 1].next
                contenders[cursor - 1].next = contender.next
            contender.is_contending = contender.is_sending = contender.has_yielded = contender.has_lost_task = False
    _schedule_next_start(queue, contenders, int(now * 1e9))


@inlined
def _get_contender_index(context: QueueContext, queue: Record, task: Record) -> int:
    return to_int64(task.vehicle) * queue.category_count + context.flows[task.site, task.type, task.link].category_index


@inlined
def _add_task(context: QueueContext, queue: Record, contenders: Records, index: np.uint32) -> None:
    task = context.tasks[index]
    contender_index, now_ns = _get_contender_index(context, queue, task), math.ceil(task.enqueue_time * 1e9)
    contender, task.stage = contenders[contender_index], IN_ACCESS
    was_empty = not contender.head
    add_to_station(contender, context.tasks, index)
    track_expiry(context, queue, index)
    if not was_empty:
        return
    if not contender.is_contending:
        contender.vehicle, contender.category_index = (
            task.vehicle,
            contender_index - task.vehicle * queue.category_count,
        )
        contender.is_contending, contender.next, queue.first_contender = (
            True,
            queue.first_contender,
            contender_index + 1,
        )
        contender.backoff_slots = 0
        contender.backoff_ns = max(queue.idle_ns + queue.aifs_ns[contender.category_index], 0)
    if now_ns < queue.idle_ns and not contender.backoff_slots:
        _draw_backoff(queue, contender, context.state.access_key, contender_index)
    overdue_ns = now_ns - _get_start_ns(contender)
    if overdue_ns > 0 and not queue.is_on_air:  # the channel has long been idle: start at the next slot
        contender.backoff_slots += -(-overdue_ns // SLOT_NS)
    if not queue.is_on_air and queue.scale:
        queue.next_event_ns = min(queue.next_event_ns, _get_start_ns(contender))


@inlined
def _remove_task(context: QueueContext, queue: Record, contender: Record, index: np.uint32) -> None:
    """Remove an undelivered task, and refund all but its acknowledged frames."""
    task, is_head = context.tasks[index], index == contender.head
    count_removed_task(context, queue, task, task.bits - contender.sent_bits * is_head)
    contender.has_lost_task |= is_head and (contender.is_sending or contender.has_yielded)
    _unlink_task(context, queue, contender, index)


@inlined
def _unlink_task(context: QueueContext, queue: Record, contender: Record, index: np.uint32) -> None:
    if index == contender.head:
        contender.failed_attempts, contender.sent_bits = 0, 0.0
    remove_from_station(contender, context.tasks, index)
    untrack_expiry(context, queue, index)


@inlined
def _start_frames(queue: Record, contenders: Records, tasks: Records) -> None:
    """The stations whose backoff has run out send. The others stop counting."""
    now_ns, airtime_ns, sender_count = queue.next_event_ns, 0, 0
    if queue.category_count > 1:
        _resolve_internal_collisions(queue, contenders, now_ns)
    cursor, first_kept = queue.first_contender, np.uint32(0)
    while cursor:
        contender = contenders[cursor - 1]
        next_cursor = contender.next
        if _is_ready(contender, now_ns):
            if not contender.has_yielded:
                bits = min(tasks[contender.head].bits - contender.sent_bits, queue.frame_payload) + HEADER_BITS
                contender.is_sending, sender_count = True, sender_count + 1
                airtime_ns = max(airtime_ns, _compute_airtime_ns(bits, queue.top_rate))
        elif contender.backoff_ns <= now_ns:
            contender.backoff_slots = max(contender.backoff_slots - (now_ns - contender.backoff_ns) // SLOT_NS - 1, 0)
        contender.is_contending = bool(contender.head) or contender.backoff_slots > 0
        if contender.is_contending:
            contender.next, first_kept = first_kept, cursor
        cursor = next_cursor
    queue.first_contender, queue.is_on_air, queue.sender_count, queue.start_ns = first_kept, True, sender_count, now_ns
    queue.frame_count += sender_count
    queue.next_event_ns = now_ns + int(airtime_ns / queue.scale)
    queue.idle_ns = queue.next_event_ns + queue.acknowledgement_ns * (sender_count == 1)


@outlined
def _resolve_internal_collisions(queue: Record, contenders: Records, now_ns: int) -> None:
    cursor = to_int64(queue.first_contender)
    while cursor:
        contender = contenders[cursor - 1]
        for other_index in range(cursor - 1 - contender.category_index, cursor - 1):
            contender.has_yielded |= _is_ready(contender, now_ns) and _is_ready(contenders[other_index], now_ns)
        cursor = to_int64(contender.next)


@inlined
def _end_frames(context: QueueContext, radios: Radios, queue: Record, contenders: Records) -> None:
    """The frames on the air end. A task is delivered with its last frame, or dropped after its last attempt."""
    now_ns, now, cursor = queue.next_event_ns, queue.next_event_ns / 1e9, queue.first_contender
    while cursor:
        contender_index = to_int64(cursor) - 1
        contender = contenders[contender_index]
        aifs_ns, cursor = queue.aifs_ns[contender.category_index], contender.next
        contender.backoff_ns = queue.idle_ns + aifs_ns
        if not (contender.is_sending or contender.has_yielded):
            continue
        index, task, vehicle_index = contender.head, context.tasks[contender.head], to_int64(contender.vehicle)
        sinr = radios.stations[vehicle_index, queue.link_index].sinr
        is_alone = contender.is_sending and queue.sender_count == 1
        if contender.has_lost_task:
            pass
        elif is_alone and sinr * get_fading_gain(queue, vehicle_index, now) >= queue.required_sinr:
            if not contender.sent_bits:  # access lasts until a first frame is received
                task.stage, task.enqueue_time = ON_LINK, max(task.enqueue_time, queue.start_ns / 1e9)
            contender.failed_attempts, contender.sent_bits = 0, contender.sent_bits + queue.frame_payload
            if contender.sent_bits >= task.bits:
                _unlink_task(context, queue, contender, index)
                deliver_task(context, queue, index, now)
                pass_to_server(context, radios, index)
        else:
            contender.failed_attempts += 1
            if contender.is_sending:
                contender.backoff_ns = max(contender.backoff_ns, now_ns + ACK_TIMEOUT_NS + aifs_ns)
            if contender.failed_attempts == queue.max_attempts:
                _unlink_task(context, queue, contender, index)
                count_removed_task(context, queue, task, 0.0)
                task.drop_cause = ACCESS
                drop_upload(context, radios, index, now)
        contender.is_sending = contender.has_yielded = contender.has_lost_task = False
        _draw_backoff(queue, contender, context.state.access_key, contender_index)
    queue.is_on_air = False
    _schedule_next_start(queue, contenders, now_ns)


@inlined
def _schedule_next_start(queue: Record, contenders: Records, now_ns: int) -> None:
    """Find the next start, which is not before `now_ns`."""
    if not queue.is_on_air:
        queue.next_event_ns, cursor = NEVER_NS, queue.first_contender
        while cursor and queue.scale:
            contender = contenders[cursor - 1]
            if contender.head:
                contender.backoff_ns = now_ns if _get_start_ns(contender) < now_ns else contender.backoff_ns
                queue.next_event_ns = min(queue.next_event_ns, _get_start_ns(contender))
            cursor = contender.next


@inlined
def _is_ready(contender: Record, now_ns: int) -> bool:
    return contender.head != 0 and _get_start_ns(contender) <= now_ns


@inlined
def _get_start_ns(contender: Record) -> int:
    return contender.backoff_ns + contender.backoff_slots * SLOT_NS


@inlined
def _draw_backoff(queue: Record, contender: Record, key: np.uint64, contender_index: int) -> None:
    minimum, maximum = queue.min_window[contender.category_index], queue.max_window[contender.category_index]
    window = min((minimum + 1) << min(contender.failed_attempts, 10), maximum + 1)
    contender.draw_count += 1
    station_key = derive_key(key, -2 - contender_index - queue.contention_index * LINK_SUBSTREAMS)
    link_index, time = queue.link_index, queue.idle_ns / 1e9
    u = draw_vehicle_uniform(
        queue.tape, labels.BACKOFF, link_index, contender.vehicle, time, station_key, contender.draw_count
    )
    contender.backoff_slots = int(u * window)
