"""Laying a scenario's vehicles, radios and events out in the engine's arrays."""

import math
from collections.abc import Sequence

import numpy as np

from vecsim.core.arrays import Floats, Record, Records
from vecsim.core.clock import to_nanoseconds
from vecsim.core.errors import InputError
from vecsim.core.rng import MOTION_STREAM, PHASE_STREAM
from vecsim.engine.builder import SiteTemplates, count_vehicles, fill_fields, list_queues
from vecsim.engine.distributions import build_distribution_records
from vecsim.engine.model_kernels import KernelTable
from vecsim.engine.state import ALIAS_COLUMN, BATCHES, BINS_PER_LEVEL, Model, Replicas
from vecsim.engine.statistics import BIN_EDGES
from vecsim.engine.topology import state
from vecsim.engine.topology.state import EVERY, SharedTopology, Topology
from vecsim.models import LinkModel
from vecsim.models.links import ieee80211p
from vecsim.models.links.csma import CsmaLink
from vecsim.scenario import Scenario
from vecsim.scenario.events import DEFAULT_RADIUS
from vecsim.scenario.readers.sources import load_trace
from vecsim.scenario.readers.trace import TRAJECTORY_SEGMENT
from vecsim.scenario.roads.backhaul import check_names
from vecsim.scenario.roads.layout import LANE_WIDTH
from vecsim.scenario.roads.overrides import SiteConfig
from vecsim.scenario.roads.site_view import compute_contended_rate

_LINE_OF_SIGHT = {"random": state.RANDOM_LOS, "always": state.ALWAYS_LOS, "never": state.NEVER_LOS}
_MAX_PEAK_DEMAND = 1e4
# Each random stream's parent key and index. Phases use a substream that on-off sources never read.
_DERIVED_KEYS = {
    "thinning_key": ("vehicle_key", 1),
    "on_off_key": ("vehicle_key", 2),
    "phase_key": ("environment_key", PHASE_STREAM),
    "motion_key": ("environment_key", MOTION_STREAM),
    "blockage_key": ("vehicle_key", 4),
}


def get_map_frame(scenario: Scenario) -> tuple[float, float, float]:
    """Return the minimum x and y of the map of misses, and the side of a cell, in metres."""
    west, south, east, north = scenario.layout.box
    return west, south, max(max(east - west, north - south) / state.CELLS, 10.0)


def map_trajectory_segments(scenario: Scenario) -> Records:
    """Return the trace's segments as a memory-mapped array, which is empty if there is no trace."""
    return load_trace(scenario).segments.map_array() if scenario.vehicles.trace else np.zeros(0, TRAJECTORY_SEGMENT)


def build_shared_topology(scenario: Scenario, model: Model, templates: SiteTemplates) -> tuple[Model, SharedTopology]:
    """Return `model` with what the topology adds to it, and the rest of what its replicas share.

    Raises:
        InputError: If an event names no site, or overlapping demands multiply to over the limit.
    """
    vehicles, (west, south, cell_side), settings = (
        scenario.vehicles,
        get_map_frame(scenario),
        np.zeros(1, state.SETTINGS),
    )
    fill_fields(
        settings,
        rate_per_vehicle=scenario.per_type("peak_rate").sum(),
        has_trace=bool(vehicles.trace),
        is_moving=vehicles.moving,
        step_ns=to_nanoseconds(vehicles.step),
        max_range=max(link.range for site in scenario.layout.site_configs for link in site.links.values()),
        hysteresis=scenario.handover.hysteresis,
        selects_strongest=scenario.selects_strongest_site,
        handover_margin=scenario.handover.margin,
        time_to_trigger=scenario.handover.time_to_trigger,
        interruption=scenario.handover.interruption,
        stationary_distance=scenario.layout.typical_distances[0],
        map_x=west,
        map_y=south,
        cells_per_metre=1 / cell_side,
        lane_width=LANE_WIDTH,
        total_transition_rate=templates.link_queues["max_transition_rate"][0, : len(scenario.links)].sum(),
    )
    if grid := vehicles.grid:
        fill_fields(settings, block=grid.block, blocks_x=grid.blocks, blocks_y=grid.blocks, lane_count=1)
    if highway := vehicles.highway:
        fill_fields(settings, block=highway.length, blocks_x=1, lane_count=highway.lanes)
    deadline_levels = np.searchsorted(BIN_EDGES[::BINS_PER_LEVEL], model.types["deadline"])
    model.types["first_level"] = np.maximum(deadline_levels - state.LEVELS_UNDER_DEADLINE, 0)
    tables, demands = [model.alias_tables], _build_demands(scenario)
    shared = SharedTopology(
        settings,
        build_distribution_records([road.speed for road in (highway, grid) if road], tables),
        map_trajectory_segments(scenario),
        _build_neighbours(scenario.layout.positions),
        _build_events(scenario, demands),
        demands,
    )
    return model._replace(alias_tables=np.concatenate(tables, dtype=ALIAS_COLUMN)), shared


def extend_site_templates(
    scenario: Scenario, sites: Sequence[SiteConfig], templates: SiteTemplates, kernels: KernelTable
) -> None:
    """Fill the fields that the topology adds to sites and link queues. It adds the channel models to `kernels`."""
    (x, y), queues, queue_list = scenario.layout.positions.T, templates.link_queues, list(list_queues(scenario))
    fill_fields(templates.sites, rated_power=templates.sites["full_power"], failure_time=-1.0)
    fill_fields(templates.sites[: len(x)], x=x, y=y)
    for site_index, site in enumerate(sites):
        for queue_index, _, link_name, _ in queue_list:
            queue, link = queues[site_index, queue_index], site.links[link_name]
            _fill_radio(queue, link, scenario.vehicles.moving, kernels)
            if isinstance(link, CsmaLink):
                _fill_contention(queue, templates.flows[site_index, :, queue_index], link, scenario, site_index)
            if link_name in site.absent:
                queue["range"] = -1.0
    max_rates, link_indices = (
        np.maximum(queues["blocking_rate"], queues["unblocking_rate"]).max(axis=0),
        queues["link_index"],
    )
    # Each link with a 3GPP model has two random fields of its own, after the shared LOS_FIELD.
    field_ranks, blockage_ranks, contention_ranks = (
        np.cumsum(has_feature)[link_indices]
        for has_feature in (queues["path_loss_model"].any(axis=0), max_rates > 0, queues["has_contention"].any(axis=0))
    )
    fill_fields(
        queues,
        shadow_field=np.maximum(2 * field_ranks - 1, 0),
        blocker_field=2 * field_ranks,
        max_transition_rate=max_rates,
        blockage_index=np.maximum(blockage_ranks - 1, 0),
        contention_index=np.maximum(contention_ranks - 1, 0),
        category_count=queues["category_count"].max(axis=0),  # a station keeps its index in a handover
    )


def build_topology(scenario: Scenario, shared: SharedTopology, replicas: Replicas, *, measures: bool) -> Topology:
    """Return the topology at time 0, for `replicas` whose streams have been keyed."""
    queues, vehicle_count = replicas.link_queues, count_vehicles(scenario)
    replica_count, site_count, queue_count = queues.shape
    field_count = int(queues["blocker_field"].max()) + 1
    contended_link_count = queues["has_contention"][0].any(axis=0).sum()
    contender_count = vehicle_count * queues["category_count"].max()
    topology = Topology(
        shared,
        state=np.zeros(replica_count, state.TOPOLOGY_STATE),
        vehicles=np.zeros((replica_count, vehicle_count), state.VEHICLE),
        active_vehicles=np.zeros((replica_count, vehicle_count), np.uint32),
        stations=np.zeros((replica_count, vehicle_count, queue_count), state.STATION),
        contenders=np.zeros((replica_count, contended_link_count, contender_count), state.CONTENDER),
        waves=np.zeros((replica_count, site_count, field_count, state.WAVES * (field_count > 1)), state.WAVE),
        site_statistics=np.zeros(
            (replica_count, site_count * measures, len(scenario.tasks), BATCHES), state.SITE_STATISTICS
        ),
        cells=np.zeros((replica_count, state.CELLS**2 * measures), state.CELL),
    )
    topology.vehicles["entry_time"] = np.inf
    vehicle_keys, seed = replicas.state["vehicle_key"], scenario.environment_seed
    fill_fields(topology.state, next_blockage_time=np.inf, peak_demand=1.0)
    topology.state["environment_key"] = vehicle_keys if seed is None else seed
    parent_keys = {"vehicle_key": vehicle_keys, "environment_key": topology.state["environment_key"]}
    for name, (parent, stream) in _DERIVED_KEYS.items():
        topology.state[name] = [
            _create_generator(key, stream).integers(2**64, dtype=np.uint64) for key in parent_keys[parent]
        ]
    for waves, key in zip(topology.waves, parent_keys["environment_key"], strict=True) if field_count > 1 else ():
        # These wave numbers have the spectrum whose correlation in the plane is exp(-distance).
        magnitude, angle, phase = np.moveaxis(_create_generator(key, 0).random((*waves.shape, 3)), -1, 0)
        magnitude, angle = np.sqrt((1 - magnitude) ** -2 - 1), 2 * np.pi * angle
        fill_fields(waves, kx=magnitude * np.cos(angle), ky=magnitude * np.sin(angle), phase=2 * np.pi * phase)
    return topology


def _build_events(scenario: Scenario, demands: Records) -> Records:
    """Return each start and end, in time order. The last is at infinity."""
    rows = [(math.inf, 0, EVERY, EVERY, False)]
    for event in scenario.events:
        change, site_index, link_index, reroutes = 0, EVERY, EVERY, False
        if (failure := event.fail) and not failure.backhaul:
            change, reroutes = 1, failure.reroute
            link_index = scenario.link_names.index(failure.link) if failure.link else EVERY
            site_index = scenario.layout.names.index(failure.site) if failure.site else EVERY
        rows += [
            (event.at, change, site_index, link_index, reroutes),
            (event.end, -change, site_index, link_index, reroutes),
        ]
    events = np.array([(*row, 1.0, 0) for row in sorted(rows)], state.EVENT)
    is_active = (demands["start"] <= events["time"][:, None]) & (events["time"][:, None] < demands["end"])
    events["peak_demand"] = np.where(is_active, np.maximum(demands["factor"], 1), 1).prod(axis=1)
    if events["peak_demand"].max() > _MAX_PEAK_DEMAND:
        problem = f"demands that overlap in time multiply to over the limit of {_MAX_PEAK_DEMAND:g}. Lower them."
        raise InputError(scenario.source.format_error(("events",), problem))
    return events


def _build_demands(scenario: Scenario) -> Records:
    check_names(scenario)
    rows = []
    for event in scenario.events:
        if demand := event.demand:
            x, y, radius = 0.0, 0.0, math.inf
            if demand.site:
                site_index = scenario.layout.names.index(demand.site)
                (x, y), radius = scenario.layout.positions[site_index], demand.radius or DEFAULT_RADIUS
            type_index = scenario.type_names.index(demand.type) if demand.type else EVERY
            rows.append((event.at, event.end, demand.factor, type_index, x, y, radius))
    return np.array(rows, state.DEMAND)


def _build_neighbours(positions: Floats) -> Records:
    distances = np.hypot(*(positions[:, None] - positions).T)
    np.fill_diagonal(distances, -1)
    order = np.argsort(distances, axis=1, kind="stable")[:, 1:]
    neighbours = np.zeros(order.shape, state.NEIGHBOUR)
    fill_fields(neighbours, site=order, distance=np.take_along_axis(distances, order, axis=1))
    return neighbours


def _fill_radio(queue: Record, link: LinkModel, is_moving: bool, kernels: KernelTable) -> None:
    uses_link_budget = link.channel_model.uses_link_budget
    lossless_sinr = link.lossless_sinr if uses_link_budget else link.sinr or 0.0
    fill_fields(
        queue,
        efficiency=1.0,
        has_sender_rates=(is_moving and link.depends_on_distance)
        or (link.fades_per_vehicle and queue["coherence_ns"] > 0),
        range=link.range if is_moving else np.inf,
        reach_sinr=link.reach_sinr * is_moving,
        lossless_sinr=lossless_sinr,
        log_lossless_sinr=math.log(lossless_sinr),
        has_path_loss=uses_link_budget or bool(link.path_loss_exponent),
        path_loss_exponent=link.path_loss_exponent or 0.0,
        path_loss_model=link.loss_model,
        path_loss_kernel=kernels.add_kernel(link.channel_model),
        line_of_sight=_LINE_OF_SIGHT[link.line_of_sight],
        has_shadowing=link.shadowing,
        frequency=link.frequency,
    )
    queue["site_height"], queue["vehicle_height"] = link.heights
    if blockage := link.blockage:
        queue["blockage_probability"] = blockage.share
        queue["blocking_rate"], queue["unblocking_rate"] = blockage.transition_rates


def _fill_contention(queue: Record, flows: Records, link: CsmaLink, scenario: Scenario, site_index: int) -> None:
    type_categories = [task.category or link.category for task in scenario.tasks.values()]
    categories = [category for category in ieee80211p.CATEGORIES if category in type_categories]
    flows["category_index"] = [categories.index(category) for category in type_categories]
    for index, category in enumerate(categories):
        _, queue["min_window"][index], queue["max_window"][index] = ieee80211p.CATEGORIES[category]
        queue["aifs_ns"][index] = ieee80211p.compute_aifs_ns(category)
    station_count = max(round(scenario.layout.mean_vehicles[site_index % len(scenario.layout.names)]), 1)
    fill_fields(
        queue,
        next_event_ns=state.NEVER_NS,
        idle_ns=-state.NEVER_NS,
        category_count=len(categories),
        max_attempts=link.attempts,
        frame_payload=link.frame_payload,
        acknowledgement_ns=ieee80211p.compute_acknowledgement_ns(link.rate),
        efficiency=compute_contended_rate(scenario, link, station_count) / link.rate,
    )


def _create_generator(key: np.uint64, stream: int) -> np.random.Generator:
    return np.random.default_rng([int(key), stream])
