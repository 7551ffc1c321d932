"""The routes that tasks take while their vehicle is blocked."""

from typing import NamedTuple

import numpy as np

from vecsim.bounds.envelopes.traffic import Route, SiteTraffic, Source, restrict_split
from vecsim.core.arrays import Floats
from vecsim.scenario import Allocation


class Fallback(NamedTuple):
    """One other link that blockage sends a source's tasks to. The probabilities are for a task without copies."""

    link_index: int
    added_probability: float  # by which a task is more likely to take it while the vehicle is blocked
    restart_probability: float  # that a task takes the link with blockage, and restarts on this one if interrupted


def list_fallbacks(traffic: SiteTraffic, allocation: Allocation, source: Source, link_index: int) -> list[Fallback]:
    """Return the fallbacks of `source` from the link `link_index`, which must be one of several in its reach."""
    is_in_reach = np.array([sinr is not None for sinr in traffic.site.groups[source.group_index].sinrs])
    is_other = is_in_reach & (np.arange(len(is_in_reach)) != link_index)
    clear, blocked = (
        restrict_split(allocation.link_split[source.type_index], each) for each in (is_in_reach, is_other)
    )
    # One uniform draw selects the link from both splits.
    clear_edges, blocked_edges = (np.cumulative_sum(each, include_initial=True) for each in (clear, blocked))
    restarts = np.diff(np.clip(blocked_edges, *clear_edges[link_index : link_index + 2]))
    copy_indices, duplication = traffic.get_copies(source, allocation)
    sole_copy = duplication * (copy_indices == (link_index,))  # such a task follows the split while blocked
    added: Floats = (1 - duplication) * (blocked - clear) + sole_copy * blocked
    restarts = (1 - duplication) * restarts + sole_copy * blocked
    return [
        Fallback(index, max(float(added[index]), 0.0), float(restarts[index]))
        for index in np.flatnonzero(is_other & ((added > 0) | (restarts > 0))).tolist()
    ]


def add_fallback_routes(routes: list[Route], fallbacks: list[Fallback]) -> list[Route]:
    """Return `routes` with each fallback at its probability while the vehicle is blocked."""
    probabilities = {route.link_indices: route.probability for route in routes}
    for index, added_probability, _ in fallbacks:
        probabilities[index,] = probabilities.get((index,), 0.0) + added_probability
    return [Route(probability, indices) for indices, probability in probabilities.items()]
