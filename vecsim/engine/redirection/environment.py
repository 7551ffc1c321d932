"""Drawing again, at the start of a window, what a replication draws once: the phases of sources, and random fields."""

import math

import numpy as np

from vecsim.core.arrays import Records, to_int64
from vecsim.core.clock import INSTANT, align_to_period, get_period_index
from vecsim.core.jit import inlined, kernel
from vecsim.core.jit.intrinsics import call_stage, select_row
from vecsim.core.rng import derive_key, draw_uniform
from vecsim.engine.cellular.channel import get_fading_position
from vecsim.engine.cellular.state import NO_INDEX, load_cellular
from vecsim.engine.containers.timers import set_timer
from vecsim.engine.redirection import labels
from vecsim.engine.redirection.labels import (
    NO_VEHICLE,
    TAGGED_SERIAL,
    draw_task_uniform,
    draw_task_value,
    get_tape,
    label_draws,
)
from vecsim.engine.redirection.tape import COUNTED, ON_GRID, count_draw, draw_once
from vecsim.engine.source_stages import (
    DRAWN_GAP_INDEX,
    NO_GAP,
    NO_GRID_POINT,
    advance_jittered_source,
    draw_first_gap,
    draw_timing,
    set_cycle_position,
)
from vecsim.engine.state import CELLULAR_ARRAYS, JITTERED, TIMING, UPDATE_TOPOLOGY, Model, Replicas
from vecsim.engine.topology.path_loss import has_line_of_sight
from vecsim.engine.topology.state import LOS_FIELD, NO_SITE, WAVES, Topology
from vecsim.models.channel.path_loss import SHADOW_METRES, SIGHT_METRES, V2V_URBAN

_FURTHER_SITES = 5


@inlined
def get_grid_origin(model: Model, replica: Replicas, vehicle_index: int, type_index: int) -> float:
    """Return the time of one grid point of a periodic source whose timer is running."""
    if model.types[type_index].source == JITTERED:
        return replica.sources[vehicle_index, type_index].grid_origin
    return replica.timers[len(replica.timers) // 2 + vehicle_index * len(model.types) + type_index].time


@inlined
def restart_periodic_source(model: Model, replica: Replicas, vehicle_index: int, type_index: int) -> None:
    """Restart a running periodic source, whose `tape` is set, with a phase that is drawn relative to the tagged task.

    That of the tagged task gets a task at `anchor_time`. Without `redraws_phases`, it must have a grid point there.
    """
    tape, now, task_type = replica.state.tape, replica.state.now, model.types[type_index]
    record, source, period = get_tape(tape, 0), replica.sources[vehicle_index, type_index], 1 / task_type.rate
    is_tagged = record.tagging == ON_GRID and (vehicle_index, type_index) == (record.tagged_vehicle, record.tagged_type)
    if not (is_tagged or record.redraws_phases):
        return
    origin = record.anchor_time
    if not is_tagged:
        origin -= period * draw_once(tape, labels.PHASE, type_index, vehicle_index, record.anchor_time)
    jitter = model.task_distributions[type_index, TIMING]
    if task_type.source == JITTERED and record.redraws_phases:  # the draw then places a task, and not a grid point
        label_draws(tape, labels.TIMING, type_index, vehicle_index, record.anchor_time)
        origin -= draw_task_value(tape, labels.TIMING, type_index, jitter, model.alias_tables, source.stream_key, 0)
    if not is_tagged:  # within one fixed period the grid point is uniform, whatever its jitter
        earliest = record.anchor_time - (period + task_type.smallest_jitter + task_type.largest_jitter) / 2
        origin = earliest + (origin - earliest) % period
    first_index = math.ceil((now - origin) / period - 1e-9)
    time = max(origin + first_index * period, now)
    if task_type.source == JITTERED:
        source.grid_origin, source.stream_index = origin, NO_GRID_POINT
        label_draws(tape, labels.TIMING, type_index, vehicle_index, now)
        time = advance_jittered_source(task_type, jitter, model.alias_tables, source, now)
        first_index = source.stream_index
    set_timer(replica.timers, vehicle_index * len(model.types) + type_index, time)
    if task_type.cycle_length > 1 and record.redraws_phases:
        u = draw_once(tape, labels.CYCLE_POSITION, type_index, vehicle_index, record.anchor_time)
        position = task_type.peak_position + int(u * task_type.cycle_length)
        source.cycle_position = (position + first_index) % task_type.cycle_length
    if is_tagged:
        record.remaining_order = 1 - first_index
        if task_type.largest_jitter - task_type.smallest_jitter >= period:  # its tasks are out of order
            record.remaining_order, record.counted_from = 1, record.anchor_time - INSTANT


@inlined
def restart_renewal_source(model: Model, replica: Replicas, vehicle_index: int, type_index: int) -> None:
    """Restart a running renewal source, whose `tape` is set, in its steady state.

    The gap that holds `anchor_time` is length-biased, and a draw near 0 puts its start just before that time. The
    earlier gaps are drawn backward. A cycle of gaps has no draws, so it starts from the gap that holds the present.
    """
    tape, now, distributions = replica.state.tape, replica.state.now, model.task_distributions[type_index]
    record, source = get_tape(tape, 0), replica.sources[vehicle_index, type_index]
    gap_index, gap = draw_first_gap(distributions, model.alias_tables, source.stream_key)
    time = record.anchor_time - gap * draw_once(tape, labels.PHASE, type_index, vehicle_index, record.anchor_time)
    source.stream_index, source.drawn_gap = DRAWN_GAP_INDEX, gap
    if gap_index != NO_GAP:
        time, u = now + (time - now) % gap, draw_uniform(record.key, count_draw(record))
        set_cycle_position(model.types[type_index], distributions, source, gap_index, u)
    elif time < now:
        time, source.stream_index = time + gap, DRAWN_GAP_INDEX + 1
    else:
        while True:
            label_draws(tape, labels.TIMING, type_index, vehicle_index, time)
            gap = draw_timing(distributions[TIMING], model.alias_tables, source, source.stream_index - 1)
            if time - gap < now:
                break
            time, source.stream_index = time - gap, source.stream_index - 1
    set_timer(replica.timers, vehicle_index * len(model.types) + type_index, time)


@kernel
def redraw_fields(model: Model, replicas: Replicas, topologies: Topology) -> None:
    """Draw the fields of the tagged task's site and the nearest others again, and update the vehicles."""
    replica, topology = select_row(replicas, 0), select_row(topologies, 0)
    tape, settings, now = replica.state.tape, topology.shared.settings[0], replica.state.now
    record = get_tape(tape, 0)
    vehicle = topology.vehicles[max(record.tagged_vehicle, 0)]
    seconds = max(align_to_period(record.anchor_time, settings.step_ns), now) - vehicle.segment_start
    x, y = vehicle.segment_x + vehicle.vx * seconds, vehicle.segment_y + vehicle.vy * seconds
    record.serial, record.vehicle = TAGGED_SERIAL, NO_VEHICLE
    _redraw_site(model, replica, topology, record.site, x, y)
    previous = (-1.0, NO_SITE)  # the distance and the index of the last site
    for rank in range(_FURTHER_SITES):
        nearest = (math.inf, NO_SITE)
        for site_index in range(len(replica.sites)):
            site = (math.hypot(x - replica.sites[site_index].x, y - replica.sites[site_index].y), site_index)
            if site_index != record.site and previous < site < nearest:
                nearest = site
        if nearest[0] > settings.max_range or nearest[1] == NO_SITE:
            break
        label_draws(tape, labels.SHADOWING, 0, NO_VEHICLE if rank else record.tagged_vehicle, record.anchor_time)
        _redraw_site(model, replica, topology, nearest[1], x, y)
        previous = nearest
    update_without_interruption(model, replica, topology)


@inlined
def update_without_interruption(model: Model, replica: Replicas, topology: Topology) -> None:
    """Have every vehicle select its site again now. A change of site comes from a new draw, and is no handover."""
    settings = topology.shared.settings[0]
    interruption, settings.interruption, topology.state.has_new_failures = settings.interruption, 0.0, True
    call_stage(model.kernels[UPDATE_TOPOLOGY].address, (model, replica, topology))
    settings.interruption = interruption


@kernel
def redirect_cellular_links(model: Model, states: Records) -> None:
    """Give the cellular links of the replica `states[0]` new streams, and redirect the tagged vehicle's fading."""
    cellular, record = load_cellular(model.kernels[CELLULAR_ARRAYS].parameters, 0), get_tape(states[0].tape, 0)
    for cellular_index in range(len(cellular.links)):
        link, fading = cellular.links[cellular_index], cellular.fading[cellular_index]
        link.key = derive_key(record.key, count_draw(record))
        fading.tape, fading.link_index, fading.redirected_key = states[0].tape, link.link_index, 0
        for vehicle_index in range(cellular.terminals.shape[1]):
            terminal = cellular.terminals[cellular_index, vehicle_index]
            terminal.key, terminal.csi_slot = derive_key(link.key, -2 - vehicle_index), NO_INDEX
            terminal.serving_key = derive_key(terminal.key, to_int64(terminal.site))
            if record.redraws_fields:  # its mean gain is then computed again
                terminal.x = math.nan
            if vehicle_index == record.tagged_vehicle and record.tagging != COUNTED and terminal.site != NO_INDEX:
                fading.redirected_key = terminal.serving_key
                fading.anchor_position = get_fading_position(link, terminal, record.anchor_time + record.lag_unit)
                fading.seconds_per_position = link.coherence_ns / 1e9 if link.coherence_ns else 1 / terminal.speed
                if link.coherence_ns:
                    fading.anchor_position = get_period_index(record.anchor_time, link.coherence_ns)


@inlined
def _redraw_site(model: Model, replica: Replicas, topology: Topology, site_index: int, x: float, y: float) -> None:
    """Draw the phases of a site's waves, as they are at the position (`x`, `y`)."""
    tape, waves = replica.state.tape, topology.waves[site_index]
    x, y = x - replica.sites[site_index].x, y - replica.sites[site_index].y
    _redraw_field(tape, waves[LOS_FIELD], labels.LINE_OF_SIGHT, 0, x / SIGHT_METRES, y / SIGHT_METRES)
    for link_index in range(model.settings[0].link_count):
        queue = replica.link_queues[site_index, link_index]
        if queue.path_loss_model and queue.has_shadowing:
            has_los = has_line_of_sight(queue, waves, x, y, math.hypot(x, y))
            metres = SHADOW_METRES[queue.path_loss_model][0 if has_los else 1]
            _redraw_field(tape, waves[queue.shadow_field], labels.SHADOWING, link_index, x / metres, y / metres)
            if queue.path_loss_model >= V2V_URBAN:
                _redraw_field(tape, waves[queue.blocker_field], labels.BLOCKER, link_index, x / metres, y / metres)


@inlined
def _redraw_field(tape: np.uint64, waves: Records, kind: int, owner: int, x: float, y: float) -> None:
    """A draw near 0 puts a wave's crest at (`x`, `y`)."""
    record = get_tape(tape, 0)
    for index in range(WAVES):
        angle = math.pi * draw_task_uniform(tape, kind, owner, record.key, count_draw(record))
        angle = math.copysign(angle, draw_uniform(record.key, count_draw(record)) - 0.5)
        waves[index].phase = angle - waves[index].kx * x - waves[index].ky * y
