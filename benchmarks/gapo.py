"""GAPO beside its baselines on unseen seeds, and its ablations.

Run as `python -m benchmarks.gapo [ablate [DIRECTORY]]`.
"""

import logging
import sys
import tempfile
from pathlib import Path

import vecsim
from tests.scenarios import MULTIHOP

RULES = ["earliest-finish", "least-loaded", "nearest", "random", "local"]
ABLATIONS = {
    "ppo-mlp": ("ppo-mlp", {}),
    "whole": ("gapo", {}),
    "no graph encoder": ("gapo", {"encoder": "none"}),
    "no attention": ("gapo", {"encoder": "mean"}),
    "no partial offloading": ("gapo", {"partial": False}),
}


def make_doubled_changes():
    sites = vecsim.load(MULTIHOP).written()["sites"]
    sites += [site | {"name": site["name"] + "2", "x": f"{3400 + 400 * k} m"} for k, site in enumerate(sites)]
    events = [{"demand": {"factor": 5, "site": name, "radius": "250 m"}} for name in ("C", "C2")]
    return {"sites": sites, "events": events, "vehicles.count": 80, "vehicles.highway.length": "6400 m"}


def print_comparison(label, controllers, replications, changes=None):
    result = vecsim.compare(MULTIHOP, controllers, seed=1001, replications=replications, changes=changes)
    runs = result.runs.pivot(index="replication", columns="controller", values="mean_s")
    print(f"{label}, {replications} runs:")
    for name, delays in runs.items():
        ratio = delays.mean() / runs["earliest-finish"].mean()
        error = 1.96 * (delays - ratio * runs["earliest-finish"]).sem() / runs["earliest-finish"].mean()
        print(f"  {name}: {delays.mean() * 1e3:.0f} ms, {ratio:.3f} +- {error:.3f} of earliest-finish", flush=True)


def run_ablations(output_directory):
    for label, (name, settings) in ABLATIONS.items():
        if not (output_directory / label).exists():
            changes = {"controller.training": settings | {"iterations": 600, "snapshots": 1}}
            seconds = vecsim.train(MULTIHOP, name, changes=changes, jobs=1, out=output_directory / label).seeds.seconds[
                0
            ]
            print(f"{label}: trained in {seconds:.0f} s", flush=True)
    print_comparison(
        "ablations",
        {label: output_directory / label for label in ABLATIONS} | {"earliest-finish": "earliest-finish"},
        64,
    )


def main(arguments):
    logging.disable(logging.WARNING)
    if arguments:
        run_ablations(Path(arguments[1] if arguments[1:] else tempfile.mkdtemp()))
        return
    print_comparison("multihop", ["gapo", *RULES], 192)
    print_comparison("twice as large", ["gapo", *RULES[:3]], 16, make_doubled_changes())
    events = [
        *vecsim.load(MULTIHOP).written()["events"],
        {"at": "20 s", "duration": "20 s", "fail": {"backhaul": ["C", "D"]}},
    ]
    print_comparison("with C - D down for 20 s", ["gapo", *RULES[:3]], 32, {"events": events})


if __name__ == "__main__":
    main(sys.argv[1:])
