"""Small networks for tests and benchmarks."""

from pathlib import Path

import vecsim
from tests.scenarios import URBAN


def write_trace(paths, path="trace.xml", step=1.0):
    """`paths` maps each id to a position for each step, or None where it is absent."""
    lines = ["<fcd-export>"]
    for index in range(max(map(len, paths.values()))):
        lines.append(f'<timestep time="{index * step:.2f}">')
        for name, points in paths.items():
            if index < len(points) and points[index]:
                lines.append(f'<vehicle id="{name}" x="{points[index][0]}" y="{points[index][1]}"/>')
        lines.append("</timestep>")
    Path(path).write_text("\n".join([*lines, "</fcd-export>"]))
    return {"trace": str(path), "coordinates": "metres"}


def make_sites(*points):
    return [{"x": f"{x} m", "y": f"{y} m"} for x, y in points]


def load_urban_with(vehicles, sites=None, **changes):
    timed = {"duration": None} if "trace" in vehicles else {}
    placed = {"vehicles": vehicles, "links.mmwave.distance": None, "warmup": "0 s"} | (
        {"sites": sites} if sites else {}
    )
    return vecsim.load(URBAN, timed | placed | changes)


def make_csma_scenario(megabits, stations, frames_per_second, seconds, size="1000 B"):
    """802.11p alone, before a server that takes no time."""
    task = {"rate": f"{frames_per_second / stations}/s", "size": size, "cycles_per_bit": 1e-9, "deadline": "1 s"}
    return {
        "duration": f"{seconds} s",
        "vehicles": {"count": stations},
        "tasks": {"a": task},
        "links": {"dsrc": {"model": "csma", "rate": f"{megabits} Mbit/s"}},
        "server": {"cores": 1, "core_frequency": "1 GHz"},
        "controller": "eaeo",
    }
