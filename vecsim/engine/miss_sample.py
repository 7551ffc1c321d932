"""Reducing one replica's batches to the moments that its intervals need."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vecsim.core.arrays import Booleans, Floats, Integers, Records
from vecsim.engine.core import Engine
from vecsim.engine.moments import (
    Moments,
    compute_design_effects,
    count_exceedances,
    detect_backlog_growth,
    detect_vehicle_backlog_growth,
    estimate_relaxation_time,
)
from vecsim.engine.site_measurements import SiteMeasurements
from vecsim.engine.state import BINS_PER_LEVEL
from vecsim.engine.statistics import BIN_EDGES
from vecsim.scenario.dependence import is_stationary

LEVEL_EDGES = BIN_EDGES[:-1:BINS_PER_LEVEL]
_SATURATED_UTILISATION = 0.99


class MissSample(NamedTuple):
    """All that the verdicts on deadline targets need from a set of replications."""

    replications: int
    measured_s: float
    warmup_s: float  # the shortest of any replication
    relaxation_s: float  # of the queues whose load only a simulation shows, summed over the replications
    types: Moments  # [type]
    sites: Moments | None  # [site, type], in a network

    def merge(self, other: MissSample) -> MissSample:
        sites = self.sites and other.sites and self.sites.merge(other.sites)
        counts = self.replications + other.replications, self.measured_s + other.measured_s
        return MissSample(
            *counts,
            min(self.warmup_s, other.warmup_s),
            self.relaxation_s + other.relaxation_s,
            self.types.merge(other.types),
            sites,
        )

    @classmethod
    def from_json(cls, fields: list[Any]) -> MissSample:
        """Rebuild a sample that was saved as nested lists."""
        *counts, types, sites = fields
        return cls._make([*counts, Moments(*np.array(types)), sites and Moments(*np.array(sites))])


def count_by_flow(tasks: Records, statistics: Records) -> Integers:
    """The number of `tasks` by [type, link], in the shape of `statistics`."""
    flow_indices = np.ravel_multi_index((tasks["type"], tasks["link"]), statistics.shape)
    return np.bincount(flow_indices, minlength=statistics.size).reshape(statistics.shape)


def compute_moments(
    engine: Engine,
    statistics: Records,
    site_measurements: SiteMeasurements | None,
    unfinished: Records,
    is_unresolved: Booleans,
    usage: dict[str, Any],
    replica_index: int,
) -> dict[str, Any]:
    """The fields of Measurements that hold Moments. An unresolved task counts as a growing backlog."""
    unresolved, seconds, relaxation_s = unfinished[is_unresolved], usage["measured_s"], 0.0
    detect_growth = functools.partial(
        detect_backlog_growth,
        seconds=seconds,
        allows_steps=not is_stationary(engine.scenario),
        stall_s=max(link.longest_stall for link in engine.scenario.links.values()),
        is_saturated=(usage["queues"][0] >= _SATURATED_UTILISATION).any(),
    )
    dropped, deadlines = statistics["dropped"], engine.model.types["deadline"]
    used_levels = np.flatnonzero(statistics["levels"].any(axis=(0, 1, 2)))
    first, last = (used_levels[0], used_levels[-1] + 1) if len(used_levels) else (0, 0)
    levels = statistics["levels"][..., first : last + 1]
    exceedances = count_exceedances(_append_link_sum(levels))
    effects, level_indices = compute_design_effects(exceedances), np.arange(len(LEVEL_EDGES)) - first
    by_level = Moments.from_batches(exceedances, exceedances[..., :1, :], effects)
    by_level = by_level.map(lambda values: values.take(level_indices, axis=-1, mode="clip"))

    completed = exceedances[:, :-1, 0]
    totals, missed = completed + dropped, statistics["late"] + dropped
    flow_growth = detect_growth(statistics["delay_sums"], completed, count_by_flow(unfinished, statistics))
    flow_growth[unresolved["type"], unresolved["link"]] = True
    bound_levels = get_level(np.concatenate([statistics["bounds"], statistics["bounds"][:, :1]], axis=1))
    bound_effects = np.take_along_axis(by_level.design_effect, bound_levels, axis=-1)
    over_bound = np.moveaxis(statistics["over_bound"], -1, -2) + dropped[..., None, :]

    sites, worst_case = None, np.where(flow_growth, totals.sum(axis=-1), missed.sum(axis=-1)).sum(axis=1)
    if site_measurements:
        sites = _compute_site_moments(engine, site_measurements, unfinished, unresolved, detect_growth)
        delay_sums, counts = (site_measurements.by_time[name].sum(axis=(1, 2)) for name in ("seconds", "completed"))
        utilisations, service_times = usage["queues"]
        relaxation_s = estimate_relaxation_time(utilisations, service_times, (delay_sums / np.maximum(counts, 1)).max())
        worst_case = np.where(sites.growing.any(axis=0), sites.y.sum(axis=0), worst_case)
    if _has_growing_vehicle(engine, replica_index, seconds):
        worst_case = np.where(engine.scenario.per_type("drop_late"), worst_case, totals.sum(axis=(1, 2)))
    type_effects = by_level.design_effect[np.arange(len(deadlines)), -1, get_level(deadlines)]
    types = Moments.from_batches(
        missed.sum(axis=1), totals.sum(axis=1), type_effects, flow_growth.any(axis=1), worst_case
    )
    return {
        "misses": MissSample(1, seconds, engine.scenario.warmup, relaxation_s, types, sites),
        "bound_exceedances": Moments.from_batches(
            _append_link_sum(over_bound),
            _append_link_sum(totals)[..., None, :],
            bound_effects,
            _append_link_sum(flow_growth)[..., None] > 0,
        ),
        "level_exceedances": by_level,
    }


def _append_link_sum(values: np.ndarray) -> np.ndarray:
    """Return `values` by [type, link, ...] with a further link that holds the sum over the links."""
    return np.concatenate([values, values.sum(axis=1, keepdims=True)], axis=1)


def _has_growing_vehicle(engine: Engine, replica_index: int, seconds: float) -> bool:
    """Whether one stationary vehicle's buffers on a cellular link grow. Its two subsamples are then the halves."""
    scenario = engine.scenario
    has_cells = any(link.is_cellular for link in scenario.links.values())
    if not has_cells or scenario.vehicles.moving or not is_stationary(scenario):
        return False
    engine.flush_outcomes(range(replica_index, replica_index + 1))
    return detect_vehicle_backlog_growth(engine.metrics.subsamples[replica_index], seconds)


def _compute_site_moments(
    engine: Engine,
    site_measurements: SiteMeasurements,
    unfinished: Records,
    unresolved: Records,
    detect_growth: Callable[..., Booleans],
) -> Moments:
    counts, types = site_measurements.by_time, engine.model.types
    effects = compute_design_effects(count_exceedances(counts.pop("levels")))
    deadline_levels = (get_level(types["deadline"]) - types["first_level"]).clip(0, effects.shape[-1] - 1)
    unfinished_counts = np.zeros(effects.shape[:2])
    np.add.at(unfinished_counts, (unfinished["site"], unfinished["type"]), 1)
    growth = detect_growth(counts["seconds"], counts["completed"], unfinished_counts)
    growth[unresolved["site"], unresolved["type"]] = True
    missed, totals = counts["causes"].sum(axis=-1), counts["completed"] + counts["dropped"]
    return Moments.from_batches(missed, totals, effects[:, np.arange(len(types)), deadline_levels], growth)


def get_level(delays: Floats) -> Integers:
    """The index of the coarse histogram level that holds each delay, in seconds."""
    return np.searchsorted(LEVEL_EDGES, delays, side="right") - 1
