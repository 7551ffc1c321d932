"""The positions of vehicles that stand still for a whole run, as the engine has them."""

import numpy as np

from vecsim.core.arrays import Floats
from vecsim.core.jit import kernel
from vecsim.core.rng import MOTION_STREAM, derive_key, draw_uniform
from vecsim.scenario.readers.sources import load_trace
from vecsim.scenario.roads.layout import LANE_WIDTH
lazy from vecsim.scenario.schema import Scenario

_EAST, _NORTH = (1, 0, -1, 0), (0, 1, 0, -1)  # by heading
_TIME_TOLERANCE = 1e-6  # seconds


def has_zero_speed(scenario: Scenario) -> bool:
    """Return whether the vehicles are on a `highway` or a `grid` whose `speed` is always 0."""
    road = scenario.vehicles.highway or scenario.vehicles.grid
    return road is not None and not road.speed.largest


def find_fixed_positions(scenario: Scenario) -> Floats | None:
    """Return the positions in metres by [vehicle, x or y], if they are the same at all times and in all replications.

    That needs a trace in which no vehicle moves, enters or leaves within the duration, or a `speed` of 0 and an
    `environment_seed`. Otherwise the result is None.
    """
    vehicles = scenario.vehicles
    if vehicles.trace:
        return _read_fixed_positions(scenario)
    if not has_zero_speed(scenario) or scenario.environment_seed is None:
        return None
    key = np.random.default_rng([scenario.environment_seed, MOTION_STREAM]).integers(2**64, dtype=np.uint64)
    positions = np.empty((vehicles.count or 0, 2))
    if highway := vehicles.highway:
        _draw_positions(key, highway.length, 1, 0, highway.lanes, positions)
    elif grid := vehicles.grid:
        _draw_positions(key, grid.block, grid.blocks, grid.blocks, 1, positions)
    return positions


def _read_fixed_positions(scenario: Scenario) -> Floats | None:
    trace = load_trace(scenario)
    positions, seconds = np.full((len(trace.names), 2), np.nan), np.zeros(len(trace.names))
    for _, chunk in trace.segments.iterate_chunks():
        if not len(chunk := chunk[chunk["since"] < scenario.duration]):
            break
        indices, points = chunk["vehicle"], np.column_stack([chunk["x"], chunk["y"]])
        is_new = np.isnan(positions[indices, 0])
        positions[indices[is_new]] = points[is_new]
        if chunk["vx"].any() or chunk["vy"].any() or (positions[indices] != points).any():
            return None
        np.add.at(seconds, indices, np.minimum(chunk["until"], scenario.duration) - chunk["since"])
    # Vehicles are numbered in order of entry, so those that enter after the duration come last.
    count = np.count_nonzero(seconds)
    return positions[:count] if (seconds[:count] >= scenario.duration - _TIME_TOLERANCE).all() else None


@kernel
def _draw_positions(
    motion_key: np.uint64, block: float, blocks_x: int, blocks_y: int, lane_count: int, positions: Floats
) -> None:
    """Fill `positions` with the draws of the engine's `start_driving`."""
    for vehicle_index in range(len(positions)):
        key, draw_index = derive_key(motion_key, vehicle_index), 3
        while True:
            x = int(draw_uniform(key, draw_index) * (blocks_x + 1))
            y = int(draw_uniform(key, draw_index + 1) * (blocks_y + 1))
            heading = int(draw_uniform(key, draw_index + 2) * 4)
            east, north = _EAST[heading], _NORTH[heading]
            if 0 <= x + east <= blocks_x and 0 <= y + north <= blocks_y:
                break
            draw_index += 3
        offset = (int(draw_uniform(key, 1) * lane_count) + 0.5) * LANE_WIDTH
        distance = draw_uniform(key, 2) * block
        positions[vehicle_index, 0] = x * block + east * distance + north * offset
        positions[vehicle_index, 1] = y * block + north * distance - east * offset
