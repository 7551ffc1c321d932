"""Sending a task on several links at once.

The task waits in the stage DELEGATED, and a record with the role COPY takes each link. In `nodes`, a copy's `original`
is that task until one copy has arrived, and `next_copy` chains the task's live copies.
"""

import numpy as np

from vecsim.core.arrays import Record, Records, to_int64
from vecsim.core.jit import inlined, stage
from vecsim.core.jit.intrinsics import call_stage
from vecsim.core.rng import derive_key
from vecsim.engine.containers import fifo
from vecsim.engine.containers.pool import allocate_task, free_task
from vecsim.engine.links import get_link_queue, withdraw_from_flow
from vecsim.engine.queue_context import QueueContext, Radios, get_context, get_radios
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.labels import draw_task_uniform, label_task
from vecsim.engine.state import (
    ADVANCE_LINK,
    CANCELLED,
    COPY,
    DELEGATED,
    DROPPED,
    IN_ACCESS,
    JOB,
    JOIN_LINK,
    NO_LINK,
    REMOVE_CONTENDING_TASK,
    REMOVE_FROM_LINK,
    SERVICE_ORDER,
    UNROUTED,
    Model,
    Replicas,
)
from vecsim.engine.statistics import finish_task
from vecsim.engine.topology.routing import (
    choose_link,
    drop_expired_task,
    finish_access,
    has_expired,
    reassign_flow,
    start_access,
    wait_for_coverage,
)
from vecsim.engine.topology.state import Topology


@stage
def route_duplicated_task(model: Model, replica: Replicas, topology: Topology, index: np.uint32, now: float) -> None:
    """Take a task of a type with `duplicate`, or one of its copies, as far as it can go `now`."""
    context, radios, task = get_context((model, replica)), get_radios((topology,)), replica.tasks[index]
    vehicle, task_type = topology.vehicles[task.vehicle], model.types[task.type]
    if task.role == COPY:  # another copy may have arrived since the links were last advanced
        call_stage(model.kernels[ADVANCE_LINK].address, (context, radios, to_int64(task.site), to_int64(0), now))
        if task.stage == CANCELLED:
            free_task(replica.state, replica.tasks, index)
            return
    if has_expired(task_type, task, now):
        drop_expired_task(context, radios, index, now)
        return
    if finish_access(replica, vehicle, task, now):
        call_stage(model.kernels[JOIN_LINK].address, (context, radios, index))
        return
    if task.role == COPY:
        index = _discard_copy(context, index)
        if not index:
            return
        task = replica.tasks[index]
    if not vehicle.available_link_mask:
        wait_for_coverage(model, replica, vehicle, index, now)
        return

    site_index, mask = to_int64(vehicle.site), task_type.duplicate_mask & to_int64(vehicle.available_link_mask)
    label_task(replica.state.tape, task)
    key = derive_key(replica.state.route_key, -2)
    u = draw_task_uniform(replica.state.tape, labels.DUPLICATION, task.type, key, task.serial)
    if not mask or task.requested_link != NO_LINK or u >= replica.servers[site_index, task.type].duplication:
        mask = 1 << choose_link(model, replica, topology, task, now)
    link_index, has_copies = 0, mask & (mask - 1) != 0
    while not mask >> link_index & 1:
        link_index += 1
    reassign_flow(model, replica, index, site_index, link_index, now)
    if has_copies:
        index = _create_copies(context, index, mask, now)
    while index:
        next_index, key = replica.nodes[SERVICE_ORDER, index].next_copy, replica.state.access_key
        if has_copies:
            key = derive_key(derive_key(key, -1), to_int64(replica.tasks[index].link))
        if replica.tasks[index].stage == CANCELLED:  # an earlier copy was so small that it took no time
            free_task(replica.state, replica.tasks, index)
        elif start_access(model, replica, vehicle, index, key, now):
            call_stage(model.kernels[JOIN_LINK].address, (context, radios, index))
        index = next_index if has_copies else np.uint32(0)


@stage
def end_copy(context: QueueContext, radios: Radios, index: np.uint32) -> None:
    """Free a copy that has been delivered or DROPPED, and pass its outcome to its task if that is the task's own."""
    tasks, nodes, copy = context.tasks, context.nodes[SERVICE_ORDER], context.tasks[index]
    original = nodes[index].original
    if copy.stage == DROPPED:
        time = copy.finish_time
        if _discard_copy(context, index):
            finish_task(context.state, tasks, original, DROPPED, time)
        return
    if original:
        _transfer_state(context.flows, copy, tasks[original])
        fifo.append(context.flows[copy.site, copy.type, copy.link], tasks, original)
        cursor = nodes[original].next_copy
        while cursor:
            nodes[cursor].original = 0
            if cursor != index and context.types[copy.type].cancels_copies:
                _cancel_copy(context, radios, cursor, copy.upload_time)
            cursor = nodes[cursor].next_copy
    free_task(context.state, tasks, index)


@inlined
def _create_copies(context: QueueContext, index: np.uint32, mask: int, now: float) -> np.uint32:
    """Give a task a copy for each link in `mask`, and return the first."""
    tasks, nodes, task, previous = context.tasks, context.nodes[SERVICE_ORDER], context.tasks[index], index
    task.stage, task.enqueue_time = DELEGATED, now
    for link_index in range(context.settings[0].link_count):
        if mask >> link_index & 1:
            copy_index = allocate_task(context.state, tasks)
            tasks[copy_index] = task
            tasks[copy_index].role, tasks[copy_index].link = COPY, link_index
            if previous != index:  # the observed arrivals count the task once
                context.flows[task.site, task.type, link_index].arrived_bits -= task.bits
            nodes[copy_index].original, nodes[copy_index].has_joined_link = index, False
            nodes[previous].next_copy, previous = copy_index, copy_index
    nodes[previous].next_copy = 0
    return nodes[index].next_copy


@inlined
def _discard_copy(context: QueueContext, index: np.uint32) -> np.uint32:
    """Free an undelivered copy. If it was the last, its task takes its state and is returned. Otherwise returns 0."""
    nodes = context.nodes[SERVICE_ORDER]
    original = previous = nodes[index].original
    if original:
        while nodes[previous].next_copy != index:
            previous = nodes[previous].next_copy
        nodes[previous].next_copy = nodes[index].next_copy
        if nodes[original].next_copy:
            original = np.uint32(0)
        else:
            _transfer_state(context.flows, context.tasks[index], context.tasks[original])
    free_task(context.state, context.tasks, index)
    return original


@inlined
def _cancel_copy(context: QueueContext, radios: Radios, index: np.uint32, now: float) -> None:
    copy = context.tasks[index]
    queue = get_link_queue(context, copy)
    if copy.stage == UNROUTED or not context.nodes[SERVICE_ORDER, index].has_joined_link:
        if copy.stage == IN_ACCESS:
            withdraw_from_flow(context.flows, copy)
        elif copy.stage == DELEGATED:  # undo what `_create_copies` has subtracted
            context.flows[copy.site, copy.type, copy.link].arrived_bits += copy.bits
        copy.stage = CANCELLED  # the ingress queue refers to the record, and frees it when its time comes
    else:
        stage_index = REMOVE_CONTENDING_TASK if queue.has_contention else REMOVE_FROM_LINK
        call_stage(context.kernels[stage_index].address, (context, radios, index, now))
        free_task(context.state, context.tasks, index)


@inlined
def _transfer_state(flows: Records, copy: Record, task: Record) -> None:
    flows[task.site, task.type, task.link].generated -= task.role == JOB
    flows[task.site, task.type, copy.link].generated += task.role == JOB
    task.link, task.stage, task.drop_cause = copy.link, copy.stage, copy.drop_cause
    task.enqueue_time, task.upload_time, task.access_count = copy.enqueue_time, copy.upload_time, copy.access_count
    task.interrupted_seconds, task.abandoned_seconds = copy.interrupted_seconds, copy.abandoned_seconds
