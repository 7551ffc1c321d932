"""The rate of a link queue: block fading, the rate at an SINR, scaling and outages."""

import math

import numpy as np

from vecsim.core.arrays import Record, Records, to_int64
from vecsim.core.clock import align_to_period, compiled_period_start, get_period_end, get_period_index
from vecsim.core.jit import inlined, outlined
from vecsim.core.jit.intrinsics import call_function
from vecsim.core.rng import derive_key, draw_unit_gamma
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.labels import draw_redirected_gain, label_block
from vecsim.engine.state import COMPUTE_RATE


@inlined
def update_link_rate(kernels: Records, state: Record, queue: Record, sinr: float, vehicle: int, time: float) -> None:
    """Set `rate` and `block_end` for the block that holds `time`, and a sender whose mean SINR is `sinr`."""
    queue.rate = compute_link_rate(kernels, state, queue, sinr * get_fading_gain(queue, vehicle, time), vehicle, time)
    queue.block_end = get_period_end(time, queue.coherence_ns) if queue.coherence_ns else math.inf


@inlined
def compute_link_rate(kernels: Records, state: Record, queue: Record, sinr: float, vehicle: int, time: float) -> float:
    """Return the rate in bit/s at `sinr`, which includes any fading gain."""
    if queue.rate_kernel:
        key = derive_key(_get_block_key(queue, vehicle, get_period_index(time, queue.coherence_ns)), -1)
        block_start = align_to_period(time, queue.coherence_ns)
        if queue.tape:
            label_block(queue.tape, labels.RATE, queue, vehicle, block_start)
        arguments = kernels, state, to_int64(queue.rate_kernel), sinr, block_start, key, queue.tape
        return queue.scale * call_function(kernels[COMPUTE_RATE].address, arguments)
    return queue.scale * (queue.top_rate if sinr >= queue.required_sinr else queue.rate_per_nat * math.log1p(sinr))


@inlined
def get_fading_gain(queue: Record, vehicle: int, time: float) -> float:
    """Return the Nakagami power gain of the block that holds `time`."""
    if not queue.nakagami_m:
        return 1.0
    block = get_period_index(time, queue.coherence_ns)
    if queue.fades_per_vehicle or block != queue.gain_block:
        queue.gain, queue.gain_block = _draw_gain(queue, to_int64(vehicle), block), block
    return queue.gain


@inlined
def get_finish_time(queue: Record) -> float:
    """Return when the last bit of the head is sent, if the rate holds."""
    return queue.cursor + queue.bits_left / queue.rate if queue.rate else np.inf


@inlined
def send_until(queue: Record, time: float) -> None:
    """Send part of the head, at the present rate."""
    queue.bits_left = max(queue.bits_left - queue.rate * (time - queue.cursor), 0.0)
    queue.cursor = time


@inlined
def invalidate_link_rate(queue: Record, now: float) -> None:
    """Have the rate computed again from `now`. The queue must have been advanced to `now`."""
    if queue.is_sending:
        send_until(queue, now)
    queue.block_end = -math.inf


@inlined
def apply_link_outage(queue: Record, change: int, reroutes: bool, now: float) -> None:
    """Start an outage (`change` 1) or end one (-1), and apply `capacity_factor`. Outages may overlap.

    If it `reroutes`, the caller must then have the topology update its vehicles. Otherwise the tasks stay queued.
    """
    if reroutes:
        queue.failure_count += change
    else:
        queue.pause_count += change
    scale = 0.0 if queue.pause_count else queue.capacity_factor
    if scale != queue.scale:
        invalidate_link_rate(queue, now)
        queue.scale, queue.is_rescaled, queue.cursor = scale, True, now


@outlined
def _draw_gain(queue: Record, vehicle: int, block: int) -> float:
    key = _get_block_key(queue, vehicle, block)
    if not queue.tape:
        return draw_unit_gamma(key, queue.nakagami_m)
    label_block(queue.tape, labels.FADING, queue, vehicle, compiled_period_start(block, queue.coherence_ns))
    return draw_redirected_gain(queue.tape, key, queue.nakagami_m)


@inlined
def _get_block_key(queue: Record, vehicle: int, block: int) -> np.uint64:
    key = derive_key(queue.fading_key, block)
    return derive_key(key, -2 - vehicle) if queue.fades_per_vehicle else key
