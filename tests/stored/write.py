"""Writes one small output directory of each kind. Run as `python -m tests.stored.write` for a new format."""

import contextlib
import tempfile
from pathlib import Path

import vecsim
from tests.networks import make_sites, write_trace
from tests.scenarios import MULTIHOP, make_exponential, make_one_queue
from vecsim.results.result_data import FORMAT

QUEUE = make_one_queue(0.3, make_exponential(), duration="2 s", links={"cv2i": {"rate": "5 Mbit/s"}})
TINY_SAC = {"controller.training": {"updates": 6, "snapshots": 2, "batch": 8, "width": 8, "environments": 4}}
TINY_GAPO = {"controller.training": {"iterations": 2, "snapshots": 1, "environments": 4}}


def write_directories(directory):
    vecsim.run(QUEUE, duration=1.2, log_tasks=True, out=directory / "run")
    vecsim.bound(QUEUE).save(directory / "bound")
    vecsim.validate(QUEUE, budget=1, out=directory / "validate")
    vecsim.plan(QUEUE, by="bound", changes={"tasks.a.deadline": "30 ms"}, out=directory / "plan")
    vecsim.compare(QUEUE, ["fixed", "greedy"], replications=2, out=directory / "compare")
    vecsim.sweep(QUEUE, {"vehicles.count": [1, 2]}, replications=2, out=directory / "sweep")
    road = write_trace({"a": [(0, 0), (30, 0), (60, 0)]})
    vecsim.run(QUEUE | {"vehicles": road, "sites": make_sites((0, 9), (40, 9))}, out=directory / "network")
    two_sites = vecsim.load(MULTIHOP, {"sites": make_sites((800, 9), (1200, 9)), "events": [], "duration": "6 s"})
    for name, scenario, changes in ("sac", QUEUE, TINY_SAC), ("lysac", QUEUE, TINY_SAC), ("gapo", two_sites, TINY_GAPO):
        vecsim.train(scenario, name, changes=changes, out=directory / f"train-{name}")
        vecsim.run(scenario, directory / f"train-{name}", out=directory / f"run-{name}")
    for report in directory.glob("*/report.html"):
        report.unlink()  # each holds 5 MB of Plotly, and is rebuilt from the rest


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_directories(Path(__file__).parent / f"format-{FORMAT}")
