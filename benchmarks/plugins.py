"""Each guide's plug-in beside its nearest built-in model: `python -m benchmarks.plugins [SIMULATED_SECONDS]`."""

import logging
import math
import sys
import tempfile

import vecsim
from benchmarks.timing import print_heading, print_row, time_in_turns
from tests.plugins.guide_files import write_plugins
from tests.scenarios import ROOT, URBAN
from vecsim.control import create_setup
from vecsim.simulation.core import SimulationCore

HIGHWAY = ROOT / "scenarios/highway.yaml"
_DISTANCES = (10, 20, 50, 100, 200, 500)
_UMI = {"links.mmwave.path_loss": "umi", "links.mmwave.shadowing": False, "links.mmwave.line_of_sight": "always"}
_TABLE = {  # the same loss at 28 GHz, so that both runs have the same load
    "model": "table",
    "distances": [f"{distance} m" for distance in _DISTANCES],
    "losses_db": [32.4 + 21 * math.log10(math.hypot(distance, 8.5)) + 20 * math.log10(28) for distance in _DISTANCES],
}
_VARIED_SIZES = {"server.execution": "pooled", "tasks.vr.size": {"distribution": "exponential", "mean": "40 kbit"}}

# The plug-in, the built-in model, the scenario, and the changes that select each.
CASES = [
    ("mmpp", "poisson", URBAN, {"tasks.*.source": "mmpp"}, {}),
    ("mmpp", "bursty", URBAN, {"tasks.*.source": "mmpp"}, {"tasks.*.source": "bursty"}),
    ("loss_table", "umi", HIGHWAY, {"links.mmwave.path_loss": _TABLE}, _UMI),
    ("sjf", "fifo", URBAN, _VARIED_SIZES | {"server.discipline": "sjf"}, _VARIED_SIZES),
    ("utility", "no metric", URBAN, {"metrics": ["utility"]}, {}),
]


def create_job(scenario):
    """Return a function that simulates one replication, and returns its task count. Bounds are not timed."""
    setup = create_setup(scenario)

    def simulate_replication():
        return SimulationCore(setup, quiet=True).finish().generated.sum()

    return simulate_replication


def main(simulated_s=500):
    logging.disable(logging.WARNING)
    print_heading("plug-in", "built-in", "tasks/s", "built-in tasks/s", "ratio")
    with tempfile.TemporaryDirectory() as directory:
        paths = write_plugins(directory)
        for name, builtin_name, path, *changes in CASES:
            scenarios = [
                vecsim.load(path, keys | {"duration": f"{simulated_s} s", "events": None}, plugins=[paths[name]])
                for keys in changes
            ]
            plugin_job, builtin_job = map(create_job, scenarios)
            builtin_job()  # compiles
            print_row(name, builtin_name, *time_in_turns(plugin_job, builtin_job))


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
