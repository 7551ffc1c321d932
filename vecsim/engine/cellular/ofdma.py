"""The stages of an `ofdma` link. Every rate is constant between two events, at any of its sites.

An event is the start or the end of a task, a step of the fading, a decision, or an update of the topology.
"""

import math

import numpy as np

from vecsim.core.arrays import Record, to_int64
from vecsim.core.clock import INSTANT, get_period_end
from vecsim.core.jit import inlined, outlined, stage
from vecsim.core.rng import derive_key
from vecsim.engine.cellular.buffers import add_to_buffer, drop_buffered_task, remove_from_buffer
from vecsim.engine.cellular.channel import get_site_interference, get_step_position, get_transmit_power, is_muted
from vecsim.engine.cellular.fading import draw_fading_gain
from vecsim.engine.cellular.state import NO_INDEX, Cellular, load_cellular
from vecsim.engine.cellular.usage import add_usage, get_consumed_power, get_sinr_bin, get_time_batch
from vecsim.engine.containers.task_queue import compute_priority
from vecsim.engine.containers.timers import EARLIEST, set_timer
from vecsim.engine.expiry import get_next_expiry
from vecsim.engine.links import complete_upload
from vecsim.engine.queue_context import QueueContext, Radios
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.labels import draw_task_uniform, label_task
from vecsim.engine.state import CELLULAR_ARRAYS, SERVICE_ORDER
from vecsim.engine.topology.state import LINK

_SMALLEST_FRACTION = 1e-9  # of the band; less is a rounding error of the decided fractions


@stage
def join_ofdma(context: QueueContext, radios: Radios, queue: Record, index: np.uint32) -> int:
    """Add a task to its vehicle's buffer. Returns 0 if that is full."""
    cellular = load_cellular(context.kernels[CELLULAR_ARRAYS].parameters, context.state.replica_index)
    cellular_index, task = to_int64(queue.cellular_index), context.tasks[index]
    site_index, vehicle_index, now = to_int64(task.site), to_int64(task.vehicle), task.enqueue_time
    link, terminal = cellular.links[cellular_index], cellular.terminals[cellular_index, vehicle_index]
    if not terminal.task or queue.is_preemptive:
        _send_until(context, cellular_index, site_index, now)
    if not add_to_buffer(context, cellular, cellular_index, index, compute_priority(context, queue, task)):
        return 0
    if not terminal.task:
        link.next_step_time = get_period_end(now, link.step_ns) if link.has_fading else math.inf
        _draw_gains(context, cellular_index, vehicle_index, now)
        _select_task(context, cellular, cellular_index, vehicle_index)
        _update_cell(context, cellular_index, site_index, now)
    elif queue.is_preemptive:
        _select_task(context, cellular, cellular_index, vehicle_index)
        _set_rates(context, cellular_index, site_index)
    _publish_next_event(context, cellular, cellular_index)
    return 1


@stage
def advance_ofdma(context: QueueContext, radios: Radios, site_index: int, queue_index: int, until: float) -> None:
    """Run all sites to `until`, and count the usage of this one."""
    cellular = load_cellular(context.kernels[CELLULAR_ARRAYS].parameters, context.state.replica_index)
    queue = context.link_queues[0, queue_index]
    cellular_index = to_int64(queue.cellular_index)
    while queue.next_event_time <= until:
        now, earliest = queue.next_event_time, cellular.timers[cellular_index, EARLIEST]
        if earliest.time <= now:
            _finish_tasks(context, radios, cellular, cellular_index, earliest.index, now)
        elif get_next_expiry(queue) <= now:
            drop_buffered_task(context, radios, queue.expiring_task, now, LINK)
        else:
            _update_all_cells(context, cellular_index, now)
        _publish_next_event(context, cellular, cellular_index)
    _count_usage(context.settings[0], cellular, cellular_index, site_index, until)


@stage
def remove_from_ofdma(context: QueueContext, radios: Radios, queue: Record, index: np.uint32, now: float) -> float:
    """Take a task out of its buffer, and return its unsent bits."""
    cellular = load_cellular(context.kernels[CELLULAR_ARRAYS].parameters, context.state.replica_index)
    cellular_index, task = to_int64(queue.cellular_index), context.tasks[index]
    is_sending = cellular.terminals[cellular_index, task.vehicle].task == index
    if is_sending:
        _send_until(context, cellular_index, to_int64(task.site), now)
    remove_from_buffer(context, cellular, cellular_index, index)
    if is_sending:
        _select_task(context, cellular, cellular_index, to_int64(task.vehicle))
        _update_cell(context, cellular_index, to_int64(task.site), now)
    _publish_next_event(context, cellular, cellular_index)
    return context.nodes[SERVICE_ORDER, index].remaining_work


@stage
def update_ofdma(context: QueueContext, now: float) -> None:
    """Apply new gains, decisions and outages to every `ofdma` link, which must have been advanced to `now`."""
    cellular = load_cellular(context.kernels[CELLULAR_ARRAYS].parameters, context.state.replica_index)
    for cellular_index in range(len(cellular.links)):
        if not cellular.links[cellular_index].is_nr:
            _update_all_cells(context, cellular_index, now)
            _publish_next_event(context, cellular, cellular_index)


@inlined
def _publish_next_event(context: QueueContext, cellular: Cellular, cellular_index: int) -> None:
    link = cellular.links[cellular_index]
    queue, step_time = context.link_queues[0, link.link_index], link.next_step_time if link.active_count else math.inf
    queue.next_event_time = min(cellular.timers[cellular_index, EARLIEST].time, get_next_expiry(queue), step_time)


@inlined
def _finish_tasks(
    context: QueueContext, radios: Radios, cellular: Cellular, cellular_index: int, site_index: int, now: float
) -> None:
    """End the tasks of a cell that are due `now`, in order of vehicle."""
    link, cell = cellular.links[cellular_index], cellular.cells[cellular_index, site_index]
    terminals = cellular.terminals[cellular_index]
    _send_until(context, cellular_index, site_index, now)
    while True:
        vehicle_index, cursor = len(terminals), cell.first_active
        while cursor != NO_INDEX:
            vehicle_index = (
                min(vehicle_index, cursor) if terminals[cursor].finish_time <= now + INSTANT else vehicle_index
            )
            cursor = terminals[cursor].next_active
        if vehicle_index == len(terminals):
            break
        index, terminals[vehicle_index].finish_time = terminals[vehicle_index].task, math.inf
        context.nodes[SERVICE_ORDER, index].remaining_work = 0.0
        tape, task = context.state.tape, context.tasks[index]
        label_task(tape, task)
        u = draw_task_uniform(tape, labels.BLOCK_ERROR, link.link_index, derive_key(link.key, -1), task.serial)
        if u < link.error_probability:
            terminals[vehicle_index].task = 0  # so that its removal leaves the other vehicles' times as they are
            drop_buffered_task(context, radios, index, now, LINK)
        else:
            remove_from_buffer(context, cellular, cellular_index, index)
            complete_upload(context, radios, index, now)
        _select_task(context, cellular, cellular_index, vehicle_index)
    _update_cell(context, cellular_index, site_index, now)


@inlined
def _select_task(context: QueueContext, cellular: Cellular, cellular_index: int, vehicle_index: int) -> None:
    """Start on the most urgent of the tasks at the heads of a vehicle's buffers, if there is any."""
    nodes, buffers, best = context.nodes[SERVICE_ORDER], cellular.buffers[cellular_index, vehicle_index], np.uint32(0)
    for type_index in range(len(buffers)):
        head = buffers[type_index].head
        if head and (not best or (nodes[head].key, nodes[head].order) < (nodes[best].key, nodes[best].order)):
            best = head
    cellular.terminals[cellular_index, vehicle_index].task = best


@outlined
def _draw_gains(context: QueueContext, cellular_index: int, vehicle_index: int, now: float) -> None:
    cellular = load_cellular(context.kernels[CELLULAR_ARRAYS].parameters, context.state.replica_index)
    link, terminal = cellular.links[cellular_index], cellular.terminals[cellular_index, vehicle_index]
    fading, position = cellular.fading[cellular_index], get_step_position(link, terminal, now)
    terminal.fading_gain = draw_fading_gain(fading, terminal.serving_key, position, 0)
    neighbours = cellular.neighbours[cellular_index, terminal.site]
    for rank in range(len(neighbours)):
        gain = cellular.cross_gains[cellular_index, vehicle_index, rank]
        if rank < link.faded_count:
            gain *= draw_fading_gain(fading, derive_key(terminal.key, neighbours[rank]), position, 0)
        cellular.faded_gains[cellular_index, vehicle_index, rank] = gain


@outlined
def _update_all_cells(context: QueueContext, cellular_index: int, now: float) -> None:
    cellular = load_cellular(context.kernels[CELLULAR_ARRAYS].parameters, context.state.replica_index)
    link, cells = cellular.links[cellular_index], cellular.cells[cellular_index]
    link.next_step_time = get_period_end(now, link.step_ns) if link.has_fading else math.inf
    for site_index in range(len(cells)):
        cursor = cells[site_index].first_active
        if cursor != NO_INDEX:
            _send_until(context, cellular_index, site_index, now)
            while cursor != NO_INDEX:
                _draw_gains(context, cellular_index, cursor, now)
                cursor = cellular.terminals[cellular_index, cursor].next_active
            _share_band(context, cellular_index, site_index)
    for site_index in range(len(cells)):
        if cells[site_index].first_active != NO_INDEX:
            _set_rates(context, cellular_index, site_index)


@outlined
def _update_cell(context: QueueContext, cellular_index: int, site_index: int, now: float) -> None:
    """Follow a change of the senders of a cell, which has sent up to `now`."""
    cellular = load_cellular(context.kernels[CELLULAR_ARRAYS].parameters, context.state.replica_index)
    _share_band(context, cellular_index, site_index)
    _set_rates(context, cellular_index, site_index)
    for other in cellular.neighbours[cellular_index, site_index]:
        if other != NO_INDEX and cellular.cells[cellular_index, other].first_active != NO_INDEX:
            _send_until(context, cellular_index, other, now)
            _set_rates(context, cellular_index, other)


@outlined
def _send_until(context: QueueContext, cellular_index: int, site_index: int, now: float) -> None:
    cellular = load_cellular(context.kernels[CELLULAR_ARRAYS].parameters, context.state.replica_index)
    _count_usage(context.settings[0], cellular, cellular_index, site_index, now)
    cell = cellular.cells[cellular_index, site_index]
    cursor, seconds, cell.sent_time = cell.first_active, now - cell.sent_time, now
    while cursor != NO_INDEX:
        terminal = cellular.terminals[cellular_index, cursor]
        node, cursor = context.nodes[SERVICE_ORDER, terminal.task], terminal.next_active
        node.remaining_work = max(node.remaining_work - terminal.rate * seconds, 0.0)


@inlined
def _count_usage(settings: Record, cellular: Cellular, cellular_index: int, site_index: int, now: float) -> None:
    """The driver ends a window at each batch boundary, so the interval up to `now` lies in one batch."""
    cell = cellular.cells[cellular_index, site_index]
    seconds, cell.usage_time = now - cell.usage_time, now
    if seconds and cell.used_fraction:
        batch = get_time_batch(settings, now - seconds / 2)
        add_usage(
            cellular, cellular_index, site_index, batch, cell.consumed_power * seconds, cell.used_fraction * seconds
        )
        histogram = cellular.cell_statistics[cellular_index, site_index].sinr_histogram
        cursor = NO_INDEX if batch == NO_INDEX else cell.first_active
        while cursor != NO_INDEX:
            terminal = cellular.terminals[cellular_index, cursor]
            histogram[terminal.sinr_bin] += seconds * (terminal.fraction > 0)
            cursor = terminal.next_active


@outlined
def _share_band(context: QueueContext, cellular_index: int, site_index: int) -> None:
    """Set the fraction and the power of each sender of a cell, and the cell's emissions."""
    cellular = load_cellular(context.kernels[CELLULAR_ARRAYS].parameters, context.state.replica_index)
    link, cell = cellular.links[cellular_index], cellular.cells[cellular_index, site_index]
    terminals, emissions = cellular.terminals[cellular_index], cellular.emissions[cellular_index, site_index]
    cursor, decided_total, undecided_count = cell.first_active, 0.0, 0
    while cursor != NO_INDEX:
        terminal, cursor = terminals[cursor], terminals[cursor].next_active
        if not is_muted(terminal):
            undecided_count += math.isnan(terminal.decided_share)
            decided_total += 0.0 if math.isnan(terminal.decided_share) else terminal.decided_share
    default_fraction = (1 - decided_total) / undecided_count if 1 - decided_total > _SMALLEST_FRACTION else 0.0
    is_paused = not context.link_queues[site_index, link.link_index].scale
    cursor, cell.used_fraction, cell.consumed_power = cell.first_active, 0.0, 0.0
    for rank in range(len(emissions)):
        emissions[rank] = 0.0
    while cursor != NO_INDEX:
        terminal, gains = terminals[cursor], cellular.faded_gains[cellular_index, cursor]
        fraction = terminal.decided_share / max(decided_total, 1.0)
        fraction = 0.0 if is_paused or is_muted(terminal) else default_fraction if math.isnan(fraction) else fraction
        power = get_transmit_power(link, terminal, fraction * link.bandwidth) if fraction else 0.0
        cursor, terminal.fraction, terminal.power = terminal.next_active, fraction, power
        cell.used_fraction += fraction
        cell.consumed_power += get_consumed_power(link, power) if fraction else 0.0
        for rank in range(len(emissions)):
            emissions[rank] += power * gains[rank]


@outlined
def _set_rates(context: QueueContext, cellular_index: int, site_index: int) -> None:
    """Set the rate and the finish time of each sender of a cell, from the cell's `sent_time` on."""
    cellular = load_cellular(context.kernels[CELLULAR_ARRAYS].parameters, context.state.replica_index)
    link, cell = cellular.links[cellular_index], cellular.cells[cellular_index, site_index]
    noise = cell.noise_density * link.bandwidth + get_site_interference(cellular, cellular_index, site_index, 0.0)
    rate_per_nat = context.link_queues[site_index, link.link_index].scale * link.bandwidth / math.log(2)
    cursor, earliest = cell.first_active, math.inf
    while cursor != NO_INDEX:
        terminal = cellular.terminals[cellular_index, cursor]
        cursor, terminal.rate, terminal.finish_time = terminal.next_active, 0.0, math.inf
        if terminal.fraction:
            sinr = terminal.power * terminal.gain * terminal.fading_gain / (terminal.fraction * noise)
            terminal.sinr_bin = get_sinr_bin(sinr)
            terminal.rate = rate_per_nat * terminal.fraction * _compute_efficiency(link, terminal.fraction, sinr)
        if terminal.rate:
            bits = context.nodes[SERVICE_ORDER, terminal.task].remaining_work
            terminal.finish_time = cell.sent_time + bits / terminal.rate
            earliest = min(earliest, terminal.finish_time)
    set_timer(cellular.timers[cellular_index], site_index, earliest)


@inlined
def _compute_efficiency(link: Record, fraction: float, sinr: float) -> float:
    """Return nats for each symbol: Shannon's, or the normal approximation of Polyanskiy, Poor and Verdú (2010)."""
    if not link.error_probability:
        return math.log1p(sinr)
    blocklength = link.blocklength if link.blocklength else fraction * link.bandwidth * link.block_duration
    dispersion = 1 - 1 / ((1 + sinr) * (1 + sinr))
    return max(math.log1p(sinr) - math.sqrt(dispersion / blocklength) * link.error_quantile, 0.0)
