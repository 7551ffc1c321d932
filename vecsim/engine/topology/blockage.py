"""Blockage: a vehicle's link alternates between blocked and clear, for exponential times.

The chains are simulated exactly by uniformization. Candidate transitions form one Poisson stream, at the sum of the
links' highest transition rates times the number of vehicles present. Each candidate picks a vehicle and a link, and is
accepted with probability (that chain's transition rate) / (the highest rate). No time depends on `vehicles.step`.
"""

import math

from vecsim.core.arrays import Record, Records, to_int64
from vecsim.core.jit import inlined
from vecsim.core.rng import derive_key, draw_uniform
from vecsim.engine.state import NO_LINK
from vecsim.engine.topology.state import LINK_SUBSTREAMS, Topology

_GAP_STREAM, _CHOICE_STREAM = -2, -3  # substreams 0 and up belong to the vehicles


@inlined
def draw_initial_blockage(state: Record, queue: Record, vehicle_index: int) -> bool:
    """Draw whether a vehicle is blocked, from the stationary distribution of the chain of `queue`'s link."""
    key = derive_key(state.blockage_key, vehicle_index + queue.blockage_index * LINK_SUBSTREAMS)
    return draw_uniform(key, state.update_count) < queue.blockage_probability


@inlined
def update_blockage_rate(settings: Record, state: Record, now: float) -> None:
    """Restart the candidate stream at `now` if the number of vehicles has changed. The stream is memoryless."""
    rate = state.active_count * settings.total_transition_rate
    if rate != state.blockage_candidate_rate:
        state.blockage_candidate_rate = rate
        _schedule_candidate(state, now)


@inlined
def take_blockage_candidate(queues: Records, topology: Topology, link_count: int) -> tuple[int, int]:
    """Consume the candidate at `next_blockage_time`, and schedule the next.

    Returns:
        The indices of the vehicle and the link whose state switches. The link is NO_LINK if the candidate is rejected.
    """
    state = topology.state
    u = draw_uniform(derive_key(state.blockage_key, _CHOICE_STREAM), state.blockage_candidate_count)
    position = int(u * state.active_count)  # the fractional part is an independent uniform draw
    remainder = (u * state.active_count - position) * topology.shared.settings[0].total_transition_rate
    vehicle_index = to_int64(topology.active_vehicles[position])
    vehicle = topology.vehicles[vehicle_index]
    _schedule_candidate(state, state.next_blockage_time)
    for link_index in range(0 if vehicle.has_scripted_blockage else link_count):
        queue = queues[vehicle.site, link_index]
        if remainder < queue.max_transition_rate:
            rate = queue.unblocking_rate if vehicle.blocked_link_mask >> link_index & 1 else queue.blocking_rate
            return vehicle_index, link_index if remainder < rate else NO_LINK
        remainder -= queue.max_transition_rate
    return vehicle_index, NO_LINK


@inlined
def _schedule_candidate(state: Record, now: float) -> None:
    state.blockage_candidate_count += 1
    gap = -math.log(draw_uniform(derive_key(state.blockage_key, _GAP_STREAM), state.blockage_candidate_count))
    rate = state.blockage_candidate_rate
    state.next_blockage_time = now + gap / rate if rate else math.inf
