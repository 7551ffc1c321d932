"""What a user's SimPy process costs: submitted tasks and snapshots. Run as `python -m benchmarks.processes`."""

import logging
import time
import timeit

import vecsim
from benchmarks.inputs import make_big_city
from benchmarks.timing import print_heading, print_row
from tests.scenarios import MULTIHOP, ROOT, URBAN

MAX_TASKS = 20_000
SCENARIOS = {
    "urban": (URBAN, 60),
    "highway": (ROOT / "scenarios" / "highway.yaml", 60),
    "city": (ROOT / "scenarios" / "city.yaml", 30),
    "multihop": (MULTIHOP, 1000),
    "10,000 vehicles": (make_big_city(), 1),
}


def measure_submissions(scenario, duration, process_count):
    """Return the tasks per second of processes that each submit a task, await it, and submit the next."""
    simulation, outcomes = vecsim.Simulation(scenario, duration=duration, changes={"warmup": "0 s"}), []
    type_name = simulation.scenario.type_names[0]

    def submit_tasks(rank):
        yield simulation.env.timeout(0)
        topology = simulation.engine.topology
        while len(outcomes) < MAX_TASKS:
            vehicle = topology.active_vehicles[0, rank] if topology else rank
            outcomes.append((yield simulation.fleet.submit(type_name, vehicle=vehicle)))

    simulation.observe()
    processes = [simulation.env.process(submit_tasks(rank)) for rank in range(process_count)]
    start = time.process_time()
    simulation.env.run(simulation.env.all_of(processes) | simulation.env.timeout(0.99 * duration))
    return len(outcomes) / (time.process_time() - start)


def measure_snapshot(scenario, statistics):
    """Return the microseconds to take one snapshot and to restore it."""
    simulation = vecsim.Simulation(scenario)
    simulation.env.run(0.5)
    seconds = timeit.repeat(
        lambda: simulation.restore_snapshot(simulation.take_snapshot(statistics=statistics)), number=20
    )
    return min(seconds) / 20 * 1e6


def main():
    logging.disable(logging.WARNING)
    print_heading("scenario", "tasks/s, 1 process", "tasks/s, 30 processes", "snapshot, us", "with statistics, us")
    for name, (scenario, duration) in SCENARIOS.items():
        measure_submissions(scenario, duration, 1)  # compiles
        rates = [measure_submissions(scenario, duration, count) for count in (1, 30)]
        print_row(name, *rates, *(measure_snapshot(scenario, statistics) for statistics in (False, True)))


if __name__ == "__main__":
    main()
