"""From arrival to a link queue, where all vehicles are alike: the choice of link, and the access delay.

A window's tasks are sorted by link first, which makes the branches predictable. `topology.routing` is the counterpart
for vehicles that differ.
"""

import numpy as np

from vecsim.core.arrays import Records
from vecsim.core.jit import inlined
from vecsim.core.rng import CONSTANT
from vecsim.engine.arrivals import assign_drawn_cycles, create_task, draw_size, get_next_arrival_time, take_arrival
from vecsim.engine.containers import fifo, priority_queue
from vecsim.engine.expiry import get_expiry_time
from vecsim.engine.links import add_to_flow, join_link_queue
from vecsim.engine.queue_context import get_context, get_radios
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.labels import announce_arrival, draw_task_uniform, draw_task_value, label_task
from vecsim.engine.state import IN_ACCESS, Model, Replicas
from vecsim.engine.topology.state import Topology


def admit_by_link(model: Model, replica: Replicas, topology: Topology | None, until: float, max_count: int) -> float:
    """Generate up to `max_count` tasks before `until`, and enqueue those whose access delay is over.

    Returns:
        The time up to which no arrival is left out.
    """
    settings, state, tasks = model.settings[0], replica.state, replica.tasks
    last_serial, time = state.serial + max_count, get_next_arrival_time(settings, state, replica.timers)
    while time < until and state.serial < last_serial:
        serial = state.serial
        vehicle_index, type_index = take_arrival(model, replica, topology, time)
        announce_arrival(state, replica.flows, serial, type_index, vehicle_index, time)
        bits = draw_size(model, state, type_index, serial)
        u = draw_task_uniform(state.tape, labels.ROUTE, type_index, state.route_key, serial)
        link_index = select_link(replica.flows[0, np.uint64(type_index)], u)
        index = create_task(model, replica, topology, serial, time, vehicle_index, type_index, bits, link_index)
        add_to_ingress_queue(replica, index)
        time = get_next_arrival_time(settings, state, replica.timers)
    until = min(time, until)
    for link_index in range(len(replica.ingress_queues)):
        queue, entries = replica.ingress_queues[link_index], replica.ingress_entries[link_index]
        index, distribution = queue.head, model.access_delays[link_index]
        is_immediate = distribution.family == CONSTANT and not distribution.scale
        while index:  # the draws overlap in a loop of their own
            task = tasks[index]
            next_index, task.enqueue_time = task.next, task.arrival_time
            if settings.draws_cycles:
                assign_drawn_cycles(model, state, task)
            if is_immediate:
                join_link_queue(get_context((model, replica)), get_radios((topology,)), index)
            else:
                label_task(state.tape, task)
                tape, key = state.tape, state.access_key
                task.enqueue_time += draw_task_value(
                    tape, labels.ACCESS, link_index, distribution, model.alias_tables, key, task.serial
                )
            index = next_index
        if is_immediate:
            queue.head = 0
        while True:
            ready_time, index = priority_queue.peek_min(queue, entries)
            if queue.length and ready_time <= (tasks[queue.head].arrival_time if queue.head else until):
                priority_queue.pop_min(queue, entries)
            elif queue.head:
                index = fifo.pop(queue, tasks)
                task = tasks[index]
                if task.enqueue_time > task.arrival_time:
                    expiry_time = get_expiry_time(model.types[task.type], task)
                    task.stage, task.enqueue_time = IN_ACCESS, min(task.enqueue_time, expiry_time)
                    priority_queue.push(queue, entries, task.enqueue_time, index)
                    continue
            else:
                break
            join_link_queue(get_context((model, replica)), get_radios((topology,)), index)
    return until


@inlined
def add_to_ingress_queue(replica: Replicas, index: np.uint32) -> None:
    """Have a new task start its access delay in the next window."""
    add_to_flow(replica.flows, replica.tasks[index])
    fifo.append(replica.ingress_queues[replica.tasks[index].link], replica.tasks, index)


@inlined
def select_link(flows: Records, u: float) -> int:
    """Return the link that the uniform draw `u` selects under the split of `flows[link]`."""
    link_index = 0
    for earlier in range(len(flows) - 1):
        link_index += u >= flows[earlier].cumulative_split
    return link_index
