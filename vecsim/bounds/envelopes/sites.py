"""A scenario as independent sites, each with groups of like stationary vehicles."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from vecsim.core.arrays import Floats, Integers
from vecsim.models import LinkModel
from vecsim.scenario import Scenario
from vecsim.scenario.server import Server
lazy from vecsim.scenario.roads.overrides import SiteConfig
lazy from vecsim.scenario.roads.positions import find_fixed_positions

MAXIMUM_GROUPS = 6  # at one site, for each set of links in reach


class VehicleGroup(NamedTuple):
    """Vehicles that the same links of a site reach."""

    vehicle_indices: Integers  # as in the engine, which draws pinned phases by them
    sinrs: tuple[float | None, ...]  # by [link]: at most the mean SINR of any of them, or None if it is out of reach
    distances: tuple[float, float] | None = None  # the lowest and highest, in metres, if the vehicles have positions


class Site(NamedTuple):
    """A server, its links by the scenario's names, and the vehicles that it serves for the whole run."""

    name: str
    server: Server
    links: Mapping[str, LinkModel]
    groups: tuple[VehicleGroup, ...]
    uncovered_count: int = 0  # of the vehicles that are nearest to it, and that no link of any site reaches


def list_sites(scenario: Scenario) -> list[Site]:
    """Return the sites of a scenario that the bounds cover, in the order of `scenario.layout`."""
    if not scenario.vehicles.moving:
        distance, count = scenario.vehicle_distance or 1.0, scenario.vehicles.count or 0
        sinrs = tuple(link.compute_median_sinr(distance) for link in scenario.links.values())
        return [Site("1", scenario.server, scenario.links, (VehicleGroup(np.arange(count), sinrs),))]
    layout, positions = scenario.layout, find_fixed_positions(scenario)
    assert positions is not None
    # As in the engine, a vehicle takes the nearest site that reaches it. Of two, it takes that nearer to the first.
    site_indices, nearest_indices = np.full(len(positions), -1), np.zeros(len(positions), int)
    site_distances, nearest_distances = np.full((2, len(positions)), np.inf)
    vehicle_sinrs = np.zeros((len(positions), len(scenario.links)))
    for index in np.argsort(np.hypot(*(layout.positions - layout.positions[0]).T), kind="stable").tolist():
        distances = np.sqrt(((layout.positions[index] - positions) ** 2).sum(axis=1))
        nearest_indices[distances < nearest_distances] = index
        nearest_distances = np.minimum(distances, nearest_distances)
        candidates = np.flatnonzero(distances < site_distances)
        site_sinrs = _compute_sinrs(layout.site_configs[index], distances[candidates])
        reached = candidates[is_reached := site_sinrs.any(axis=1)]
        site_indices[reached], site_distances[reached] = index, distances[reached]
        vehicle_sinrs[reached] = site_sinrs[is_reached]
    return [
        Site(
            name,
            config.server,
            config.links,
            tuple(_group_vehicles(np.flatnonzero(site_indices == index), vehicle_sinrs, site_distances)),
            int(np.count_nonzero((site_indices < 0) & (nearest_indices == index))),
        )
        for index, (name, config) in enumerate(zip(layout.names, layout.site_configs, strict=True))
    ]


def _compute_sinrs(config: SiteConfig, distances: Floats) -> Floats:
    """Return the mean SINR by [vehicle, link] at `distances` in metres from a site. It is 0 out of reach."""
    sinrs = np.zeros((len(distances), len(config.links)))
    for column, (name, link) in zip(sinrs.T, config.links.items(), strict=True):
        if name not in config.absent:
            is_in_range, minimum = distances <= link.range, 0.0 if link.channel_model.uses_link_budget else 1.0
            column[is_in_range] = [link.compute_median_sinr(max(each, minimum)) for each in distances[is_in_range]]
            column[column < link.reach_sinr] = 0
    return sinrs


def _group_vehicles(vehicle_indices: Integers, sinrs: Floats, distances: Floats) -> Iterator[VehicleGroup]:
    """Divide the vehicles by the links in reach, and then into equal ranges of the logarithm of their link rates."""
    patterns, pattern_indices = np.unique(sinrs[vehicle_indices] > 0, axis=0, return_inverse=True)
    for pattern_index, pattern in enumerate(patterns):
        members = vehicle_indices[pattern_indices.ravel() == pattern_index]
        log_rates = np.log(np.log1p(sinrs[members][:, pattern])).sum(axis=1)
        levels = np.unique(log_rates)
        if len(levels) > MAXIMUM_GROUPS:
            levels = np.linspace(levels[0], levels[-1], MAXIMUM_GROUPS, endpoint=False)
        level_indices = np.searchsorted(levels, log_rates, side="right")
        for level_index in np.unique(level_indices):
            group = members[level_indices == level_index]
            lowest_sinrs = tuple(sinr or None for sinr in sinrs[group].min(axis=0).tolist())
            yield VehicleGroup(group, lowest_sinrs, (float(distances[group].min()), float(distances[group].max())))
