"""Projecting sites to metres, and checking their positions against the vehicles'."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vecsim.core.arrays import Floats
from vecsim.core.errors import InputError
from vecsim.core.fields import Keys
from vecsim.scenario.document import Document
from vecsim.scenario.input_warnings import warn_once
from vecsim.scenario.readers.sources import load_streets, load_trace
from vecsim.scenario.readers.trace import Box, Projection
from vecsim.scenario.sites import Site
lazy from vecsim.scenario.schema import Scenario

type Point = tuple[float, float]

_REMOTE_METRES, _REMOTE_RANGES = 1e5, 100  # a site beyond both distances from the vehicles is remote


class SiteEntry(NamedTuple):
    """A site, and where it was written."""

    site: Site
    document: Document
    keys: Keys
    has_implicit_unit: bool = False  # its x and y are numbers in a CSV file that names no unit

    @property
    def coordinates(self) -> Point:
        """Either x and y, or longitude and latitude."""
        site = self.site
        first, second = (site.longitude, site.latitude) if site.x is None else (site.x, site.y)
        return first or 0.0, second or 0.0

    def format_error(self, problem: str) -> str:
        """Prefix `problem` with the site's file, line and keys."""
        return self.document.format_error(self.keys, problem)

    def make_error(self, problem: str) -> InputError:
        """Return an error for `problem` at the site's location."""
        return InputError(self.format_error(problem))


def compute_positions(scenario: Scenario, entries: Sequence[SiteEntry], ranges: Sequence[float], box: Box) -> Floats:
    """Return the sites' positions in metres, as [site, x or y].

    Args:
        scenario: Supplies the map projection, from its trace or its network.
        entries: The sites.
        ranges: Each site's longest link range, in metres.
        box: The bounding box of the vehicles' positions.

    Raises:
        InputError: A position is a placeholder, has swapped coordinates, or has the wrong unit.
    """
    positions = np.array([entry.coordinates for entry in entries], float)
    if not (isinstance(scenario.sites, list | str) or getattr(scenario.sites, "file", None)):
        return positions
    projection = _choose_projection(scenario, entries)
    _check_units(entries, projection, max(ranges), box)
    if in_degrees := [index for index, entry in enumerate(entries) if entry.site.x is None]:
        if not projection:
            problem = "nothing places degrees on this map. Give x and y, or a `vehicles.network` that has a projection."
            raise entries[in_degrees[0]].make_error(problem)
        positions[in_degrees] = _project_points(positions[in_degrees], projection)
    _check_distances(entries, _compute_distances(positions, box), projection, ranges, box)
    _warn_of_duplicates(entries, positions)
    return positions


def _choose_projection(scenario: Scenario, entries: Sequence[SiteEntry]) -> Projection | None:
    trace_projection = load_trace(scenario).projection if scenario.vehicles.trace else None
    needs_network = trace_projection or any(entry.site.x is None or _may_be_degrees(entry) for entry in entries)
    streets = load_streets(scenario) if needs_network else None
    network_projection = streets.projection if streets else None
    if trace_projection and not network_projection:
        for entry in entries:
            if entry.site.x is not None:
                raise entry.make_error(
                    "the trace is in degrees. Give longitude and latitude, or add `vehicles.network`."
                )
    return trace_projection or network_projection


def _may_be_degrees(entry: SiteEntry) -> bool:
    return entry.has_implicit_unit and abs(entry.coordinates[0]) <= 180 and abs(entry.coordinates[1]) <= 90


def _check_units(entries: Sequence[SiteEntry], projection: Projection | None, link_range: float, box: Box) -> None:
    """Detect degrees in `x` and `y`, which is how GIS programs export points."""
    in_metres = [entry for entry in entries if entry.site.x is not None]
    points = np.array([entry.coordinates for entry in in_metres])
    if len(points) > 1 and 0 < np.ptp(points, axis=0).max() < 0.5 and (np.abs(points) <= (180, 90)).all():
        raise in_metres[0].make_error(
            "all sites are within a metre. If these are degrees, call them longitude and latitude."
        )
    fix = "Rename the columns to longitude and latitude, or to `x (m)` and `y (m)` if they are metres."
    candidates = [entry for entry in in_metres if _may_be_degrees(entry)]
    if projection and candidates:
        points = _project_points(np.array([entry.coordinates for entry in candidates]), projection)
        if (is_on_map := _compute_distances(points, box) <= link_range).any():
            raise candidates[is_on_map.argmax()].make_error(f"x and y are this map's longitude and latitude. {fix}")
    elif candidates and len(candidates) == len(entries) and (np.round(points, 2) != points).any(axis=1).all():
        warn_once(candidates[0].format_error(f"x and y are read as metres, but look like degrees. {fix}"))


def _check_distances(
    entries: Sequence[SiteEntry],
    distances: Floats,
    projection: Projection | None,
    ranges: Sequence[float],
    box: Box,
) -> None:
    """A site out of range may be intended, as in a regional list, so only an evident mistake is an error."""
    remote_distance = max(_REMOTE_RANGES * max(ranges), _REMOTE_METRES)
    if remote_distance < distances.min() < np.inf:
        problem = f"every site is {distances.min() / 1000:,.0f} km or more from the vehicles. Are two columns swapped?"
        raise entries[0].make_error(problem)
    swapped = np.array([entry.coordinates[::-1] for entry in entries])
    out_of_range = np.flatnonzero(distances > ranges).tolist()
    if projection and (in_degrees := [index for index in out_of_range if entries[index].site.x is None]):
        swapped[in_degrees] = _project_points(swapped[in_degrees], projection)
    swapped_distances, messages = _compute_distances(swapped, box), []
    for index in out_of_range:
        entry, distance = entries[index], distances[index]
        columns = "longitude and latitude" if entry.site.x is None else "x and y"
        problem = f"this site is {distance / 1000:,.1f} km from the vehicles, beyond the range of its links."
        if distance == np.inf:
            problem = "this site is outside the domain of the map's projection."
        hint = ""
        if swapped_distances[index] <= max(ranges[index], distance / _REMOTE_RANGES if distance < np.inf else 0):
            hint = f" Are its {columns} swapped?"
        elif entry.coordinates == (0, 0):
            hint = f" Its {columns} are both 0: is its position missing?"
        if distance == np.inf or (hint and distance > remote_distance):
            raise entry.make_error(problem + hint)
        messages.append(entry.format_error(problem + hint))
    _warn_of_first(messages)


def _warn_of_duplicates(entries: Sequence[SiteEntry], positions: Floats) -> None:
    first_indices: dict[Point, int] = {}
    messages = []
    for index, (x, y) in enumerate(positions.tolist()):
        if (first_index := first_indices.setdefault((x, y), index)) != index:
            name = entries[first_index].site.name or str(first_index + 1)
            problem = f"this site has the same position as site {name!r}, and they do not balance their load."
            messages.append(entries[index].format_error(f"{problem} If they are sectors of one mast, keep one."))
    _warn_of_first(messages)


def _warn_of_first(messages: list[str], limit: int = 3) -> None:
    for message in messages[: limit - 1]:
        warn_once(message)
    if remaining := messages[limit - 1 :]:
        warn_once(remaining[0] + (f" The same applies to {len(remaining) - 1} more." if remaining[1:] else ""))


def _project_points(points: Floats, projection: Projection) -> Floats:
    """Project [point, longitude or latitude] to metres. A point outside the projection's domain becomes infinite."""
    try:
        return np.column_stack(projection(*points.T))
    except InputError:
        if len(points) == 1:
            return np.full((1, 2), np.inf)
        return np.concatenate([_project_points(half, projection) for half in np.array_split(points, 2)])


def _compute_distances(points: Floats, box: Box) -> Floats:
    """Return each point's distance to the box, in metres."""
    return np.hypot(*(points - points.clip(box[:2], box[2:])).T)
