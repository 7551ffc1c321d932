"""Vehicle positions: on the segments of a trace, or on the built-in roads."""

import numpy as np

from vecsim.core.arrays import Record, Records
from vecsim.core.jit import inlined, stage
from vecsim.core.rng import derive_key, draw_from_distribution, draw_uniform
from vecsim.engine.topology.state import CELLS
from vecsim.scenario.vehicles import TOP_SPEED

_EAST, _NORTH = (1, 0, -1, 0), (0, 1, 0, -1)  # by heading


@stage
def start_driving(settings: Record, vehicle: Record, key: np.uint64, speeds: Records, alias_tables: Records) -> None:
    """Put a vehicle at a uniform position on the built-in roads, which is their steady state."""
    vehicle.speed = min(draw_from_distribution(speeds[0], alias_tables, key, 0), TOP_SPEED)
    vehicle.lane_offset = (int(draw_uniform(key, 1) * settings.lane_count) + 0.5) * settings.lane_width
    draw_index = 3
    while True:
        vehicle.crossing_x = int(draw_uniform(key, draw_index) * (settings.blocks_x + 1))
        vehicle.crossing_y = int(draw_uniform(key, draw_index + 1) * (settings.blocks_y + 1))
        heading = int(draw_uniform(key, draw_index + 2) * 4)
        if _has_street(settings, vehicle, heading):
            _enter_street(settings, vehicle, heading, 0.0, draw_uniform(key, 2) * settings.block)
            return
        draw_index += 3


@stage
def turn_at_crossing(settings: Record, vehicle: Record, key: np.uint64) -> None:
    """Take any street but the one behind. At a dead end, make a U-turn."""
    vehicle.turn_count += 1
    heading, option_count = (vehicle.heading + 2) % 4, 0
    for option in vehicle.heading + 3, vehicle.heading + 4, vehicle.heading + 5:
        if _has_street(settings, vehicle, option % 4):
            option_count += 1
            if draw_uniform(derive_key(key, -2 - vehicle.turn_count), option_count) * option_count < 1:
                heading = option % 4
    _enter_street(settings, vehicle, heading, vehicle.segment_end, 0.0)


@inlined
def follow_segment(vehicle: Record, segment: Record) -> None:
    """Move a vehicle along one segment of a trace."""
    vehicle.segment_start, vehicle.segment_end = segment.since, segment.until
    vehicle.segment_x, vehicle.segment_y, vehicle.vx, vehicle.vy = segment.x, segment.y, segment.vx, segment.vy


@inlined
def update_position(settings: Record, vehicle: Record, now: float) -> bool:
    """Set the vehicle's position and map cell. Returns whether the position has changed."""
    seconds = now - vehicle.segment_start
    x, y = vehicle.segment_x + vehicle.vx * seconds, vehicle.segment_y + vehicle.vy * seconds
    has_moved = x != vehicle.x or y != vehicle.y
    vehicle.x, vehicle.y = x, y
    column, row = (x - settings.map_x) * settings.cells_per_metre, (y - settings.map_y) * settings.cells_per_metre
    vehicle.cell = min(max(int(row), 0), CELLS - 1) * CELLS + min(max(int(column), 0), CELLS - 1)
    return has_moved


@inlined
def _has_street(settings: Record, vehicle: Record, heading: int) -> bool:
    x, y = vehicle.crossing_x + _EAST[heading], vehicle.crossing_y + _NORTH[heading]
    return 0 <= x <= settings.blocks_x and 0 <= y <= settings.blocks_y


@inlined
def _enter_street(settings: Record, vehicle: Record, heading: int, now: float, distance: float) -> None:
    east, north = _EAST[heading], _NORTH[heading]
    vehicle.segment_x = vehicle.crossing_x * settings.block + east * distance + north * vehicle.lane_offset
    vehicle.segment_y = vehicle.crossing_y * settings.block + north * distance - east * vehicle.lane_offset
    vehicle.vx, vehicle.vy, vehicle.heading = east * vehicle.speed, north * vehicle.speed, heading
    vehicle.segment_start, vehicle.segment_end = now, now + (settings.block - distance) / vehicle.speed
    vehicle.crossing_x += east
    vehicle.crossing_y += north
