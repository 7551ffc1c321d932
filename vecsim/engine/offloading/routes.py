"""The backhaul's edges and its shortest routes, under each set of failures."""

import numpy as np
from numpy.typing import NDArray
lazy import networkx as nx
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.csgraph import dijkstra

from vecsim.core.arrays import Booleans, Integers, Records
from vecsim.core.errors import InputError
from vecsim.engine.builder import fill_fields
from vecsim.engine.offloading.state import BRANCH, HOP, NO_EDGE
from vecsim.scenario import Scenario

_MAX_ROUTES = 10**8

type Routes = NDArray[np.int32]


def build_hops(graph: nx.Graph) -> Records:
    """Return a record for each direction of each edge of `graph`. Hop 2k + 1 is hop 2k reversed."""
    node_indices = {name: index for index, name in enumerate(graph)}
    ends = np.array([(node_indices[a], node_indices[b]) for a, b in graph.edges], int).reshape(-1, 2)
    hops = np.zeros(2 * len(ends), HOP)
    fill_fields(hops, source=ends.ravel(), target=ends[:, ::-1].ravel())
    for key in "rate", "latency":
        hops[key] = np.repeat([value for *_, value in graph.edges(data=key)], 2)
    return hops


def build_route_tables(
    scenario: Scenario, graph: nx.Graph, hops: Records, events: Records
) -> tuple[Routes, Records, Booleans]:
    """Return the `routes`, `branches` and `is_edge_up` of SharedOffloading, and set each event's `route_table`.

    Raises:
        InputError: If the tables would hold over 100 million routes.
    """
    is_up, names = np.ones((len(events) + 1, len(hops)), bool), np.array(list(graph))
    sources, targets = names[hops["source"]], names[hops["target"]]
    for event in scenario.events:
        if (failure := event.fail) and not failure.link:
            ends = failure.backhaul or [failure.site or ""]
            is_affected = np.isin(sources, ends).astype(int) + np.isin(targets, ends) >= len(ends)
            is_up[1:][np.ix_((event.at <= events["time"]) & (events["time"] < event.end), is_affected)] = False
    tables = {row.tobytes(): row for row in is_up}
    if len(tables) * len(graph) ** 2 > _MAX_ROUTES:
        raise InputError(f"{len(tables)} sets of failures need over {_MAX_ROUTES:,} routes, the limit. Remove some.")
    table_indices = {key: index for index, key in enumerate(tables)}
    events["route_table"] = [table_indices[row.tobytes()] for row in is_up[1:]]
    mean_bits = np.average(scenario.mean_sizes, weights=scenario.per_type("rate") + 1e-30)
    routes = np.array([_find_routes(hops, row, len(graph), mean_bits) for row in tables.values()])
    return routes, np.array([_find_branches(table, hops) for table in routes]), np.array(list(tables.values()))


def _find_routes(hops: Records, is_up: Booleans, node_count: int, bits: float) -> Routes:
    """The routes that a task of `bits` crosses soonest when they are idle."""
    usable, edge_between = hops[is_up], np.full((node_count, node_count), NO_EDGE, np.int32)
    edge_between[usable["source"], usable["target"]] = np.flatnonzero(is_up)
    ends = usable["source"].astype(np.int32), usable["target"].astype(np.int32)
    seconds = csr_array((usable["latency"] + bits / usable["rate"], ends), (node_count, node_count))
    next_node = dijkstra(seconds, return_predecessors=True)[1].T
    return np.where(next_node < 0, NO_EDGE, np.take_along_axis(edge_between, np.maximum(next_node, 0), axis=1))


def _find_branches(routes: Routes, hops: Records) -> Records:
    """From each site, every target in order of hop count. Its route is that to the start of `edge`, and then `edge`.

    So a task's routes are all summed in one pass. Where routes tie, one may extend no other, and has NO_EDGE.
    """
    sources, targets = np.indices(routes.shape)
    starts, ends = (np.append(hops[key], 0) for key in ("source", "target"))  # NO_EDGE selects the last element
    next_nodes = np.where(routes == NO_EDGE, sources, ends[routes])
    is_last = (routes != NO_EDGE) & (next_nodes == targets)
    last_edges = _sum_along_routes(next_nodes, np.where(is_last, routes + 1, 0)) - 1
    diverges = ~is_last & (routes != routes[sources, starts[last_edges]]) & (routes != NO_EDGE)
    order = np.argsort(_sum_along_routes(next_nodes, (routes != NO_EDGE).astype(int)), axis=1, kind="stable")
    branches, edges = (
        np.zeros(routes.shape, BRANCH),
        np.where(_sum_along_routes(next_nodes, diverges), NO_EDGE, last_edges),
    )
    fill_fields(branches, target=order, edge=edges[sources, order])
    return branches


def _sum_along_routes(next_nodes: Integers, values: Integers | Booleans) -> Integers | Booleans:
    """Sum over the sites of each [site, target] route, by pointer doubling. `values` are zero where a route ends."""
    while not np.array_equal(further := np.take_along_axis(next_nodes, next_nodes, axis=0), next_nodes):
        values, next_nodes = values + np.take_along_axis(values, next_nodes, axis=0), further
    return values
