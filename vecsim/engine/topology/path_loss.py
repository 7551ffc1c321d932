"""The 3GPP path loss at a position, with its random line of sight and shadowing."""

import math

import numpy as np

from vecsim.core.arrays import Record, Records
from vecsim.core.jit import inlined, outlined, stage
from vecsim.core.trigonometry import compute_sine_and_cosine
from vecsim.engine.topology.state import ALWAYS_LOS, LOS_FIELD, NEVER_LOS, RANDOM_LOS, WAVES
from vecsim.models.channel import path_loss
from vecsim.models.channel.path_loss import SHADOW_DECIBELS, SHADOW_METRES, SIGHT_METRES, V2V_URBAN

_compute_path_loss = inlined(path_loss.compute_path_loss)
_compute_los_probability = inlined(path_loss.compute_los_probability)
_compute_blocker_loss = inlined(path_loss.compute_blocker_loss)


@stage
def compute_3gpp_loss(queue: Record, waves: Records, x: float, y: float, distance: float) -> float:
    """Return the loss in dB at the offset (`x`, `y`) from the site, whose random fields are `waves[field]`."""
    model, has_los, blocker_loss = queue.path_loss_model, has_line_of_sight(queue, waves, x, y, distance), 0.0
    heights = queue.site_height, queue.vehicle_height
    metres, is_nlos = SHADOW_METRES[model][0 if has_los else 1], not has_los
    if model >= V2V_URBAN and is_nlos and queue.line_of_sight != NEVER_LOS:  # behind a vehicle, not a building
        deviate = evaluate_field(waves[queue.blocker_field], x / metres, y / metres) if queue.has_shadowing else 0.0
        blocker_loss, is_nlos = _compute_blocker_loss(distance, heights[0], heights[1], deviate), False
    loss = (
        _compute_path_loss(model, not is_nlos, distance, queue.frequency / 1e9, heights[0], heights[1]) + blocker_loss
    )
    if queue.has_shadowing:
        deviate = evaluate_field(waves[queue.shadow_field], x / metres, y / metres)
        loss += SHADOW_DECIBELS[model][1 if is_nlos else 0] * deviate
    return loss


@inlined
def has_line_of_sight(queue: Record, waves: Records, x: float, y: float, distance: float) -> bool:
    """Whether the position has a line of sight. The arguments are those of `compute_3gpp_loss`."""
    if queue.line_of_sight != RANDOM_LOS:
        return queue.line_of_sight == ALWAYS_LOS
    deviate = evaluate_field(waves[LOS_FIELD], x / SIGHT_METRES, y / SIGHT_METRES)
    return math.erfc(-deviate / math.sqrt(2)) / 2 < _compute_los_probability(queue.path_loss_model, distance)


@outlined
def evaluate_field(waves: Records, x: float, y: float) -> float:
    """Return a sum of random waves, which is nearly standard normal and has the correlation exp(-distance)."""
    total = 0.0
    for index in range(WAVES):
        total += _compute_cosine(waves[index].kx * x + waves[index].ky * y + waves[index].phase)
    return total * math.sqrt(2 / WAVES)


@inlined
def _compute_cosine(angle: float) -> float:
    """Return the cosine to 1e-12 plus the rounding error of `angle`, faster than the C library does."""
    turns = angle * (0.5 / math.pi)
    sine = compute_sine_and_cosine((turns - np.rint(turns)) * (math.pi / 2))[0]
    half_cosine = 1 - 2 * sine * sine
    return 2 * half_cosine * half_cosine - 1
