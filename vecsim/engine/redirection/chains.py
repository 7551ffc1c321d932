"""On-off sources and blockage, drawn outward from the tagged task.

Both are reversible two-state chains. So the state at `anchor_time` is stationary, and the sojourns before and after it
are independent and exponential. A proposal can then turn many chains on, and keep them on.

A chain is a SOURCE record. It is in the sojourn `stream_index` until `sample_time`. The sojourns -1 and 0 are the two
parts of the one that holds `anchor_time`.
"""

import math

import numpy as np

from vecsim.core.arrays import Record, to_int64
from vecsim.core.jit import inlined, kernel, outlined, stage
from vecsim.core.jit.intrinsics import call_stage, select_row
from vecsim.core.rng import derive_key
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.labels import draw_vehicle_uniform, get_tape
from vecsim.engine.redirection.tape import count_draw, draw_once, load_tape_arrays
from vecsim.engine.state import SWITCH_BLOCKAGE, Model, Replicas
from vecsim.engine.topology.state import Topology

# The kind of the state's draw, whose successors are those of the sojourns; the owner; the vehicle; and the rates per
# second at which it turns off and on.
type _Chain = tuple[int, int, int, float, float]


@inlined
def start_source_chain(task_type: Record, source: Record, type_index: int, vehicle_index: int, now: float) -> None:
    """Draw an on-off source, whose `tape` is set, back to `now`."""
    _start_chain(source, _describe_source(task_type, type_index, vehicle_index), now)


@stage
def advance_source_chain(task_type: Record, source: Record, type_index: int, vehicle_index: int, now: float) -> None:
    """Set `is_on` of an on-off source to its state at `now`."""
    _advance_chain(source, _describe_source(task_type, type_index, vehicle_index), now)


@kernel
def switch_scripted_blockage(model: Model, replicas: Replicas, topologies: Topology, is_start: bool) -> float:
    """Apply the present blockage of the vehicles at the tagged task's site, and return when it next changes.

    Args:
        model: That of the engine.
        replicas: The first has a tape, and has been advanced to the time of this call.
        topologies: Those of the engine.
        is_start: Whether the window starts now. Those vehicles then leave the engine's own stream of transitions.
    """
    replica, topology = select_row(replicas, 0), select_row(topologies, 0)
    tape, now, next_time = replica.state.tape, replica.state.now, math.inf
    arrays = load_tape_arrays(get_tape(tape, 0).arrays, 0)
    for vehicle_index in range(len(topology.vehicles)):
        vehicle = topology.vehicles[vehicle_index]
        vehicle.has_scripted_blockage |= is_start and arrays.relations[vehicle_index] <= labels.OWN_SITE
        for link_index in range(model.settings[0].link_count if vehicle.has_scripted_blockage else 0):
            queue, chain = (
                replica.link_queues[get_tape(tape, 0).site, link_index],
                arrays.blockage_chains[vehicle_index, link_index],
            )
            if queue.blocking_rate:
                description = (
                    labels.BLOCKAGE_STATE,
                    link_index,
                    vehicle_index,
                    queue.unblocking_rate,
                    queue.blocking_rate,
                )
                if is_start:
                    chain.tape = tape
                    _start_chain(chain, description, now)
                if chain.sample_time <= now:
                    _advance_chain(chain, description, now)
                next_time = min(next_time, chain.sample_time)
                if vehicle.is_present and chain.is_on != bool(vehicle.blocked_link_mask >> link_index & 1):
                    arguments = model, replica, topology, vehicle_index, link_index, now
                    call_stage(model.kernels[SWITCH_BLOCKAGE].address, arguments)
    return next_time


@inlined
def _describe_source(task_type: Record, type_index: int, vehicle_index: int) -> _Chain:
    on_rate = task_type.on_probability * task_type.switch_rate
    return to_int64(labels.SOURCE_STATE), type_index, vehicle_index, task_type.switch_rate - on_rate, on_rate


@outlined
def _start_chain(chain: Record, description: _Chain, now: float) -> None:
    record, (kind, owner, vehicle_index, off_rate, on_rate) = get_tape(chain.tape, 0), description
    chain.stream_key = derive_key(record.key, count_draw(record))
    chain.is_on = draw_once(chain.tape, kind, owner, vehicle_index, record.anchor_time) < on_rate / (on_rate + off_rate)
    chain.stream_index, chain.sample_time = -1, record.anchor_time
    while True:
        start_time = chain.sample_time - _draw_sojourn(chain, description, np.nextafter(chain.sample_time, -np.inf))
        if start_time <= now:
            return
        chain.is_on, chain.stream_index, chain.sample_time = not chain.is_on, chain.stream_index - 1, start_time


@outlined
def _advance_chain(chain: Record, description: _Chain, now: float) -> None:
    while chain.sample_time <= now:
        chain.stream_index += 1
        if chain.stream_index:
            chain.is_on = not chain.is_on
        else:
            chain.sample_time = get_tape(chain.tape, 0).anchor_time
        chain.sample_time += _draw_sojourn(chain, description, chain.sample_time)


@inlined
def _draw_sojourn(chain: Record, description: _Chain, time: float) -> float:
    kind, owner, vehicle_index, off_rate, on_rate = description
    kind += 1 if chain.is_on else 2
    u = draw_vehicle_uniform(chain.tape, kind, owner, vehicle_index, time, chain.stream_key, chain.stream_index)
    return -math.log(u) / (off_rate if chain.is_on else on_rate)
