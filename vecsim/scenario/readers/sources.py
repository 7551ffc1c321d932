"""Cached access to a scenario's trace and street network. A file is read again only if it changes."""

import functools
from pathlib import Path

from vecsim.scenario.readers import sumo
from vecsim.scenario.readers.checksums import resolve_reference
from vecsim.scenario.readers.file_version import FileVersion, get_file_version
from vecsim.scenario.readers.trace import Projection, Trace, TraceOptions, read_trace
lazy from vecsim.scenario.schema import Scenario


def load_trace(scenario: Scenario) -> Trace:
    """Return the trace of `vehicles.trace`, running SUMO if that is a .sumocfg. Raises InputError if it is invalid."""
    vehicles, path = scenario.vehicles, _resolve_path(scenario, "trace")
    options = TraceOptions(vehicles.coordinates, tuple(vehicles.types) if vehicles.types else None, vehicles.max_gap)
    if sumo.is_configuration(path):
        return _read_trace_cached(
            get_file_version(sumo.generate_trace(path)), options._replace(coordinates="metres"), None
        )
    return _read_trace_cached(get_file_version(path), options, _find_network(scenario))


def load_streets(scenario: Scenario) -> sumo.Streets | None:
    """Return the streets of `vehicles.network` or of the .sumocfg's network, or None if there is neither."""
    return _read_streets_cached(network) if (network := _find_network(scenario)) else None


def _resolve_path(scenario: Scenario, key: str) -> Path:
    return resolve_reference(scenario.source, ("vehicles", key), getattr(scenario.vehicles, key) or "")


def _find_network(scenario: Scenario) -> FileVersion | None:
    if scenario.vehicles.network:
        return get_file_version(_resolve_path(scenario, "network"))
    if scenario.vehicles.trace and sumo.is_configuration(path := _resolve_path(scenario, "trace")):
        networks = sumo.list_input_files(path).get("net-file")
        return get_file_version(networks[0]) if networks else None
    return None


@functools.lru_cache(maxsize=4)
def _read_streets_cached(network: FileVersion) -> sumo.Streets:
    return sumo.read_streets(network.path)


@functools.lru_cache(maxsize=4)
def _read_trace_cached(file: FileVersion, options: TraceOptions, network: FileVersion | None) -> Trace:
    def create_projection(longitude: float, latitude: float) -> Projection:
        local_projection = sumo.create_projection(
            f"+proj=tmerc +lon_0={longitude:.4f} +lat_0={latitude:.4f} +ellps=WGS84"
        )
        return (_read_streets_cached(network).projection if network else None) or local_projection

    return read_trace(file.path, options, create_projection)
