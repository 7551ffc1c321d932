"""Dependence from what is drawn once per replication: vehicle positions, line of sight and shadowing."""

import math
from collections.abc import Iterator

import numpy as np

from vecsim.scenario.dependence.source import Source
from vecsim.scenario.schema import Scenario

_PLATOON_DEVIATIONS = 5  # standard deviations of a site's vehicle count


def list_mobility_sources(
    scenario: Scenario, site_index: int, vehicle_count: float, peak_load: float, window_s: float
) -> Iterator[Source]:
    """On the built-in roads, positions and speeds are random. A trace gives them, so it adds no dependence."""
    road, layout = scenario.vehicles.highway or scenario.vehicles.grid, scenario.layout
    distances = layout.get_sample_distances(site_index) if road else np.zeros(1)
    links = layout.site_configs[site_index].links.values()
    is_uniform = len(layout.names) == 1 and not any(event.demand and event.demand.site for event in scenario.events)
    is_uniform &= all(not link.depends_on_distance and distances.max() < link.range for link in links)
    if not road or is_uniform:
        return
    diameter, speed, vehicle_count = 2 * float(distances.max()), road.speed, max(vehicle_count, 1)
    # A platoon on a highway disperses only as fast as its speeds differ.
    dispersal = (
        min(speed.average, speed.quantile(0.16) - speed.quantile(0.84)) if scenario.vehicles.highway else speed.average
    )
    gathering_s, crossing_s = (diameter / max(each, 1e-9) for each in (dispersal, speed.quantile(0.99)))
    burst_s = max(min(gathering_s, window_s) / math.sqrt(vehicle_count), min(crossing_s, window_s) / vehicle_count)
    # A run starts with no vehicle inside the hysteresis, and with no backlog from an earlier platoon.
    can_overload = peak_load * (1 + _PLATOON_DEVIATIONS / math.sqrt(vehicle_count)) >= 1
    settling_m = scenario.handover.hysteresis * (len(layout.names) > 1) + can_overload * diameter / math.sqrt(
        vehicle_count
    )
    settling_s = settling_m / speed.average if speed.average else 0.0
    yield Source("vehicle positions", site_index, scenario.type_names, None, burst_s, settling_s, math.inf)


def list_shadowing_sources(scenario: Scenario, site_index: int, window_s: float) -> Iterator[Source]:
    """A map of line of sight or shadowing is drawn once per replication. One bad patch affects the tasks made in it."""
    links = scenario.layout.site_configs[site_index].links.values()
    patch_m = max(link.channel_model.get_correlation_distance(link.propagation) for link in links)
    if patch_m:
        positions = scenario.layout.get_sample_positions(site_index)
        _, counts = np.unique(positions // patch_m @ [1, 1j], return_counts=True)
        burst_s = counts.max() / counts.sum() * window_s
        yield Source("line of sight and shadowing", site_index, scenario.type_names, None, burst_s, 0.0, math.inf)
