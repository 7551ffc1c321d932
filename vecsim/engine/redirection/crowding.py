"""Drawing again how many vehicles share the tagged task's cell, on the built-in roads.

Vehicles are independent, so that number is binomial. A window draws it, and moves vehicles into or out of the cell to
match. Each gets a steady-state position on the required side. A cell is the area nearest to one site.
"""

import numpy as np

from vecsim.core.arrays import Record, Records, to_int64
from vecsim.core.jit import inlined, stage
from vecsim.core.jit.intrinsics import call_stage
from vecsim.core.rng import derive_key
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.environment import update_without_interruption
from vecsim.engine.redirection.labels import NO_VEHICLE, get_tape
from vecsim.engine.redirection.tape import count_draw, draw_once, load_tape_arrays
from vecsim.engine.state import START_DRIVING, Model, Replicas
from vecsim.engine.topology.coverage import get_distance
from vecsim.engine.topology.state import NO_SITE, Topology

_MOVED = -2  # a `serving_site`


@stage
def redraw_crowding(model: Model, replica: Replicas, topology: Topology) -> None:
    """Draw the number of other vehicles in the cell of the tape's `tagged_vehicle`. A draw near 0 gives many."""
    tape, sites, vehicles = replica.state.tape, replica.sites, topology.vehicles
    record, cell_index = get_tape(tape, 0), 0
    for site_index in range(len(sites)):
        distance = get_distance(sites[site_index], vehicles[record.tagged_vehicle])
        if distance < get_distance(sites[cell_index], vehicles[record.tagged_vehicle]):
            cell_index = site_index
    survivals, neighbours = load_tape_arrays(record.arrays, 0).crowd_survivals[cell_index], topology.shared.neighbours
    u, shortfall = draw_once(tape, labels.CROWDING, 0, NO_VEHICLE, record.anchor_time), 0
    while shortfall < len(survivals) and survivals[shortfall] > u:
        shortfall += 1
    for vehicle_index in range(len(vehicles)):
        is_other = vehicle_index != record.tagged_vehicle
        shortfall -= is_other and _is_in_cell(sites, neighbours, cell_index, vehicles[vehicle_index])
    for vehicle_index in range(len(vehicles)):
        vehicle, must_enter = vehicles[vehicle_index], shortfall > 0
        if shortfall and vehicle_index != record.tagged_vehicle:
            while _is_in_cell(sites, neighbours, cell_index, vehicle) != must_enter:
                _move_vehicle(model, topology, vehicle, derive_key(record.key, count_draw(record)), replica.state.now)
            if vehicle.serving_site == _MOVED:
                vehicle.serving_site, shortfall = NO_SITE, shortfall + (-1 if must_enter else 1)
    update_without_interruption(model, replica, topology)


@inlined
def _move_vehicle(model: Model, topology: Topology, vehicle: Record, key: np.uint64, now: float) -> None:
    arguments = topology.shared.settings[0], vehicle, key, topology.shared.speeds, model.alias_tables
    call_stage(model.kernels[START_DRIVING].address, arguments)
    vehicle.segment_start, vehicle.segment_end = now, vehicle.segment_end + now
    vehicle.x, vehicle.y, vehicle.serving_site = vehicle.segment_x, vehicle.segment_y, _MOVED


@inlined
def _is_in_cell(sites: Records, neighbours: Records, cell_index: int, vehicle: Record) -> bool:
    """On a tie, the site with the lower index has the vehicle."""
    distance = get_distance(sites[cell_index], vehicle)
    for position in range(neighbours.shape[1]):
        other = neighbours[cell_index, position]
        if other.distance > 2 * distance:
            break
        if (get_distance(sites[other.site], vehicle), to_int64(other.site)) < (distance, cell_index):
            return False
    return True
