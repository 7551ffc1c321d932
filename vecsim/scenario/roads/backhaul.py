"""The backhaul as a networkx graph."""

import itertools
from xml.etree.ElementTree import ParseError

lazy import networkx as nx

from vecsim.core.errors import InputError
from vecsim.core.fields import Keys
from vecsim.scenario.document import Document
from vecsim.scenario.sites import CLOUD, VEHICLE, Backhaul, Edge
lazy from vecsim.scenario.schema import Scenario

MAX_EDGES = 20_000
_MAX_BYTES = 2**23


def build_backhaul_graph(scenario: Scenario) -> nx.Graph:
    """Return the graph of the sites' names in order, then any cloud. Edges have `rate` (bit/s) and `latency` (s).

    Raises:
        InputError: If an edge is invalid or repeated, or there are too many.
    """
    graph, layout, backhaul = nx.Graph(), scenario.layout, scenario.backhaul
    graph.add_nodes_from(layout.names)
    if not backhaul:
        return graph
    if len(edges := _list_edges(scenario, backhaul)) > MAX_EDGES:
        raise InputError(scenario.source.format_error(("backhaul",), f"this is over the limit of {MAX_EDGES:,} links."))
    for edge, source, keys in edges:
        ends = [layout.names[layout.index(name, source, keys)] for name in edge.between]
        if ends[0] == ends[1] or graph.has_edge(*ends):
            raise InputError(
                source.format_error(keys, f"the link {' - '.join(ends)} is a loop, or is repeated. Remove it.")
            )
        latency = backhaul.latency if edge.latency is None else edge.latency
        graph.add_edge(*ends, rate=edge.rate or backhaul.rate, latency=latency)
    if cloud := backhaul.cloud:
        graph.add_node(CLOUD)
        for name in cloud.gateways or layout.names[:1]:
            layout.index(name, scenario.source, ("backhaul", "cloud", "gateways"))
            graph.add_edge(name, CLOUD, rate=cloud.rate or backhaul.rate, latency=cloud.latency)
    return graph


def check_names(scenario: Scenario) -> None:
    """Raise InputError if an event or the backhaul names a site or a backhaul link that does not exist."""
    graph = build_backhaul_graph(scenario) if scenario.backhaul else None
    for index, event in enumerate(scenario.events):
        for key, part in ("fail", event.fail), ("demand", event.demand):
            if part and part.site:
                scenario.layout.index(part.site, scenario.source, ("events", index, key, "site"))
        if graph and event.fail and (ends := event.fail.backhaul) and not graph.has_edge(*ends):
            problem = f"no backhaul link joins {' and '.join(ends)}."
            raise InputError(scenario.source.format_error(("events", index, "fail", "backhaul"), problem))


def list_target_names(scenario: Scenario) -> list[str]:
    """Return the nodes on which a task can run, in the order of a controller's target axis."""
    return [VEHICLE, *scenario.layout.names, *[CLOUD] * bool(scenario.backhaul and scenario.backhaul.cloud)]


def _list_edges(scenario: Scenario, backhaul: Backhaul) -> list[tuple[Edge, Document, Keys]]:
    source, names = scenario.source, scenario.layout.names
    if backhaul.edges is not None:
        return [(edge, source, ("backhaul", "edges", index)) for index, edge in enumerate(backhaul.edges)]
    if backhaul.file:
        return _read_graphml(Document({}, source.resolve_path(("backhaul", "file"), backhaul.file)))
    pairs = itertools.combinations(names, 2) if backhaul.topology == "mesh" else itertools.pairwise(names)
    closing = [(names[-1], names[0])] if backhaul.topology == "ring" and len(names) > 2 else []
    limited_pairs = itertools.islice(itertools.chain(pairs, closing), MAX_EDGES + 1)
    return [(Edge.model_construct(between=list(pair)), source, ("backhaul", "topology")) for pair in limited_pairs]


def _read_graphml(file: Document) -> list[tuple[Edge, Document, Keys]]:
    assert file.path
    try:
        if file.path.stat().st_size > _MAX_BYTES:
            raise ValueError("it is over the limit of 8 MiB")
        graph = nx.Graph(nx.read_graphml(file.path))
    except (OSError, ParseError, ValueError, KeyError, nx.NetworkXError) as error:
        raise InputError(f"{file.path} cannot be read as GraphML: {error}") from None
    edges = []
    for a, b, attributes in graph.edges(data=True):
        keys: Keys = (f"{a} - {b}",)
        raw_keys = {key.lower(): value for key, value in attributes.items() if key.lower() in ("rate", "latency")}
        edges.append((file.validate_model(Edge, {"between": [a, b], **raw_keys}, keys), file, keys))
    return edges
