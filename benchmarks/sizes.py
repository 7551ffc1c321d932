"""Every controller and environment on small and large inputs. Run as `python -m benchmarks.sizes`."""

import logging
import time

import gymnasium
import numpy as np

import vecsim
from benchmarks.inputs import SITES, make_ring, make_road, make_site
from benchmarks.timing import measure_rate, print_heading, print_row
from vecsim.control import create_setup
from vecsim.simulation.core import SimulationCore

PER_SLOT = ["fixed", "greedy", "lyapunov", "sac", "lysac", "pso", "hgra", "hgga"]
PER_TASK = ["local", "random", "nearest", "least-loaded", "earliest-finish", "gapo"]
_BARELY_TRAINED = {"controller.training": {"updates": 1, "snapshots": 1}}


def prepare_setup(scenario, name):
    """The shipped SAC weights fit only urban's types. Training changes the weights' values, and not their cost."""
    if name not in ("sac", "lysac"):
        return create_setup(scenario, name)
    setup = create_setup(scenario, name, _BARELY_TRAINED, trained=False)
    snapshot = next(iter(setup.make_controller().train(vecsim.Training(setup.scenario.at_site(0), seed=1))))
    return setup.with_weights(snapshot.weights, setup.scenario)


def measure_task_microseconds(scenario, name):
    """The best of eight stretches of one run, each at least a twentieth of a second long."""
    simulation, best, stride = SimulationCore(prepare_setup(scenario, name), quiet=True), [], 0.02
    while len(best) < 8:
        before, start = simulation.engine.replicas.state["serial"][0], time.perf_counter()
        simulation.env.run(simulation.env.now + stride)
        simulation.catch_up()
        if (seconds := time.perf_counter() - start) < 0.05:
            stride *= 2
        else:
            best.append(seconds / (simulation.engine.replicas.state["serial"][0] - before) * 1e6)
    return min(best)


def measure_step_microseconds(name, scenario, count=16):
    envs = gymnasium.make_vec(name, count, scenario=scenario)
    ratios = {"target": np.ones(count, int), "ratios": np.full((count, 2), 0.1)}
    actions = ratios if scenario.vehicles.cpu else np.zeros(envs.action_space.shape)
    envs.reset(seed=1)

    def run_steps():
        end, done = time.perf_counter() + 0.3, 0
        while time.perf_counter() < end:
            envs.step(actions)
            done += count
        return done

    run_steps()
    return 1e6 / measure_rate(run_steps)


def main():
    logging.disable(logging.WARNING)
    print_heading("microseconds a task", *(f"`{name}`" for name in PER_SLOT), "an environment's step")
    for label, keys in SITES.items():
        scenario = make_site(**keys, seconds=1e6).replace({"warmup": "0 s"})
        costs = [measure_task_microseconds(scenario, name) for name in PER_SLOT]
        print_row(label, *costs, measure_step_microseconds("vecsim/Allocation-v0", scenario))
    for sites in 1, 50, 500:
        scenario = make_road(sites, 1e6).replace({"warmup": "0 s"})
        print_row(f"sites on a road: {sites}", *(measure_task_microseconds(scenario, name) for name in PER_SLOT), "")
    print_heading("microseconds a task", *(f"`{name}`" for name in PER_TASK), "an environment's step")
    for sites in 1, 5, 50, 500:
        costs = [measure_task_microseconds(make_ring(sites, 1e7), name) for name in PER_TASK]
        print_row(
            f"sites on a ring: {sites}",
            *costs,
            measure_step_microseconds("vecsim/Offloading-v0", make_ring(sites, 1e4)),
        )


if __name__ == "__main__":
    main()
