"""Every command as a whole process, on small and large inputs. Run as `python -m benchmarks.commands`."""

import logging
import os
import tempfile
from pathlib import Path

import vecsim
from benchmarks.inputs import make_ring, make_road, make_site, make_traced_scenario
from benchmarks.timing import measure_process, measure_rate, print_heading, print_row
from tests.networks import make_csma_scenario
from tests.scenarios import ROOT, URBAN
from vecsim.control import create_setup
from vecsim.scenario.files import save_scenario


def time_command(*arguments, **options):
    seconds, megabytes = measure_process(*arguments, **options)
    return f"{seconds:.1f} s, {megabytes:,.0f} MB"


def save_input(scenario, scratch):
    save_scenario(scenario, directory := Path(tempfile.mkdtemp(dir=scratch)))
    return directory / "scenario.yaml"


def benchmark_first_runs(scratch):
    print_heading("example", "first run, with an empty cache", "second run", "`check`")
    for name in "urban", "urban-sac", "city", "multihop":
        path, cold = ROOT / f"scenarios/{name}.yaml", os.environ | {"VECSIM_CACHE": str(scratch / name)}
        print_row(name, *(time_command(command, path, env=cold) for command in ("run", "run", "check")))
    print("\n--help:", time_command("--help"))


def benchmark_commands(scratch):
    inputs = {
        "3 types, 100 vehicles": make_site(),
        "30 types": make_site(types=30),
        "10,000 vehicles, 10 s": make_site(vehicles=10_000, seconds=10),
        "a road with 500 sites, 5 s": make_road(500, 5),
        "a ring of 500 sites, 10 s": make_ring(500, 10),
    }
    print_heading("input", "`check`", "`bound`", "`run`", "`run --log-tasks`", "`report`", "`compare`", "`sweep`")
    for label, scenario in inputs.items():
        path, other = (
            save_input(scenario, scratch),
            "nearest" if create_setup(scenario).decides_per_task else "lyapunov",
        )
        print_row(
            label,
            time_command("check", path),
            time_command("bound", path),
            time_command("run", path, "--replications", 1, "--out", path.parent / "run"),
            time_command("run", path, "--log-tasks"),
            time_command("report", path.parent / "run"),
            time_command("compare", path, scenario.controller.name, other, "--replications", 2),
            time_command("sweep", path, "--vary", "seed=1,2,3,4"),
        )


def benchmark_growth(scratch):
    def make_trace_arguments(rows):
        return [
            "run",
            save_input(make_traced_scenario(Path(tempfile.mkdtemp(dir=scratch)), rows), scratch),
            "--replications",
            1,
        ]

    def make_sweep_arguments(count):
        seeds = "seed=" + ",".join(map(str, range(count)))
        return ["sweep", URBAN, "--vary", seeds, "--set", "warmup=0s", "--duration", "10ms", "--jobs", 1]

    jobs = {
        "`run`, 600 s of urban": lambda scale: ["run", URBAN, "--duration", f"{600 * scale}s"],
        "`run --log-tasks`, 300 s": lambda scale: ["run", URBAN, "--log-tasks", "--duration", f"{300 * scale}s"],
        "`run`, 1,000 vehicles": lambda scale: ["run", save_input(make_site(vehicles=1000 * scale), scratch)],
        "`run`, a road with 50 sites": lambda scale: [
            "run",
            save_input(make_road(50 * scale), scratch),
            "--replications",
            1,
        ],
        "`run`, a ring of 50 sites": lambda scale: [
            "run",
            save_input(make_ring(50 * scale), scratch),
            "--replications",
            1,
        ],
        "`run`, a trace of 1 million rows": lambda scale: make_trace_arguments(10**6 * scale),
        "`sweep`, 100 tiny points": lambda scale: make_sweep_arguments(100 * scale),
    }
    print_heading("job", "as given", "ten times as much")
    for label, job in jobs.items():
        print_row(label, time_command(*job(1)), time_command(*job(10)))


def benchmark_workers_and_csma():
    logging.disable(logging.WARNING)
    grid = "--vary", "vehicles.count=30,40,50,60", "--replications", 20, "--duration", "2400s"
    one, two = (measure_process("sweep", URBAN, *grid, "--jobs", jobs)[0] for jobs in (1, 2))
    print(f"\na sweep on one worker takes {one:.0f} s, and on two {two:.0f} s: {one / two:.2f}x")
    for label, offered in ("load 0.7", 304), ("saturated", 500):
        scenario = make_csma_scenario(6, 20, offered, 5000)
        vecsim.run(scenario, duration=1)
        frames = measure_rate(
            lambda scenario=scenario: vecsim.run(scenario, replications=1).summary["tasks"]["completed"]
        )
        print(f"802.11p, 20 stations, {label}: {frames:,.0f} frames delivered a second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for benchmark in benchmark_first_runs, benchmark_commands, benchmark_growth:
            benchmark(Path(directory))
    benchmark_workers_and_csma()
