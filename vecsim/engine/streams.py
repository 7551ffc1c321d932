"""Starting a replica's random streams."""

import math

import numpy as np

from vecsim.core import rng
from vecsim.core.arrays import Integers, Records
from vecsim.core.jit import kernel
from vecsim.core.jit.intrinsics import select_row
from vecsim.core.rng import derive_key
from vecsim.engine.arrivals import draw_gap, start_timers
from vecsim.engine.state import Model, Replicas


@kernel
def start_streams(
    states: Records, fading_keys: np.ndarray, seed: int, identities: Integers, episode: int, candidate_rate: float
) -> None:
    """Key every stream by the seed, the replica's identity and the episode, and schedule the first candidate.

    Args:
        states: By [replica].
        fading_keys: To be filled, by [replica, site, link].
        seed: Below 2**63.
        identities: By [replica].
        episode: The episode's index.
        candidate_rate: Of the Poisson stream, per second. 0 if the topology sets it.
    """
    for replica_index in range(len(states)):
        state = states[replica_index]
        key = derive_key(derive_key(derive_key(np.uint64(seed), 0), identities[replica_index]), episode)
        state.gap_key, state.type_key = derive_key(key, rng.GAPS), derive_key(key, rng.TYPES)
        state.vehicle_key, state.size_key = derive_key(key, rng.VEHICLES), derive_key(key, rng.SIZES)
        state.route_key, state.access_key = derive_key(key, rng.ROUTES), derive_key(key, rng.ACCESS)
        state.timer_key = derive_key(key, rng.TIMERS)
        state.remaining_gap, state.candidate_rate = draw_gap(state, 0), candidate_rate
        state.next_candidate_time = state.remaining_gap / candidate_rate if candidate_rate else math.inf
        for site_index in range(fading_keys.shape[1]):
            site_key = derive_key(derive_key(key, rng.FADING), site_index)
            for link_index in range(fading_keys.shape[2]):
                fading_keys[replica_index, site_index, link_index] = derive_key(site_key, link_index)


@kernel
def start_all_timers(model: Model, replicas: Replicas) -> None:
    """Start every vehicle's timers at time 0, in replicas with no topology."""
    for replica_index in range(len(replicas.state)):
        replica = select_row(replicas, replica_index)
        for vehicle_index in range(len(replica.sources)):
            start_timers(model, replica, vehicle_index, replica.state.timer_key, 0, 0.0)
