"""Ordering the vehicles, so that a proposal can favour those whose tasks are most at risk. Any order is unbiased."""

import numpy as np

from vecsim.core.arrays import Floats, Records
from vecsim.engine.builder import fill_fields
from vecsim.engine.core import Engine
from vecsim.engine.redirection.tape import RANKED_VEHICLE

PRESENT_VEHICLE = np.dtype([("vehicle", "i8"), ("site", "i8"), ("strength", "f8"), ("distance", "f8")])


def list_present_vehicles(engine: Engine) -> Records:
    """Return a PRESENT_VEHICLE record for each vehicle that is present in the first replica, if it has a topology."""
    if not (topology := engine.topology):
        return np.zeros(0, PRESENT_VEHICLE)
    indices, link_count = topology.active_vehicles[0, : topology.state["active_count"][0]], len(engine.scenario.links)
    vehicles, sites, present = topology.vehicles[0], engine.replicas.sites[0], np.zeros(len(indices), PRESENT_VEHICLE)
    site_indices = vehicles["site"][indices]
    is_covered = vehicles["covered_link_mask"][indices, None] >> np.arange(link_count) & 1
    fill_fields(
        present,
        vehicle=indices,
        site=site_indices,
        strength=(np.log1p(topology.stations["sinr"][0, indices, :link_count]) * is_covered).sum(axis=1),
        distance=np.hypot(*(vehicles[axis][indices] - sites[axis][site_indices] for axis in "xy")),
    )
    return present


def find_handover_times(engine: Engine, since: float) -> Floats:
    """Return the time of each vehicle's last handover, or 0 unless its interruption ends after `since`, in seconds."""
    if not engine.topology:
        return np.zeros(0)
    resume_times = engine.topology.vehicles["resume_time"][0]
    return np.where(resume_times > max(since, 0), resume_times - engine.scenario.handover.interruption, 0.0)


def rank_vehicles(present: Records, handover_times: Floats) -> Records:
    """Return RANKED_VEHICLE records: by site from the most crowded, and within a site from the weakest.

    A vehicle with a handover comes first in its site, and that site first among all.
    """
    ranked = np.zeros(len(present), RANKED_VEHICLE)
    if len(present):
        sites, times = present["site"], handover_times[present["vehicle"]]
        counts, has_no_handover = np.bincount(sites)[sites], np.bincount(sites, times)[sites] == 0
        order = np.lexsort((-present["distance"], present["strength"], times == 0, sites, -counts, has_no_handover))
        _, starts, groups = np.unique(sites[order], return_index=True, return_inverse=True)
        fill_fields(ranked, vehicle=present["vehicle"][order], handover_time=times[order], site_start=starts[groups])
        ranked["site_stop"] = ranked["site_start"] + counts[order]
    return ranked
