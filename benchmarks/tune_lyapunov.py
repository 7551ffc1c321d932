"""Fits the constants of `lyapunov` by CMA-ES, on urban and varied(0) to varied(15).

Run as `python -m benchmarks.tune_lyapunov MINUTES`. It starts from the present constants.
"""

import sys
import time

import cma
import joblib
import numpy as np

from benchmarks.scenarios import make_varied_scenario
from tests.scenarios import URBAN
from vecsim.control import create_setup
from vecsim.results.summary import summarise_setup
from vecsim.scenario.loads import compute_cost_lower_bound
from vecsim.studies.replicas import run_replica
from vecsim_agents.lyapunov import Lyapunov
from vecsim_agents.lyapunov.model import Constants

SLOTS = 12_000


def evaluate_constants(constants, scenario, replica):
    """Cost over its lower bound, and the worst miss rate over epsilon."""
    controller = Lyapunov()
    controller.constants = constants
    setup = create_setup(scenario, controller)
    summary = summarise_setup(setup, run_replica(setup, replica))
    worst = max(entry["miss_rate"] / entry["epsilon"] for entry in summary["types"].values())
    return summary["cost"]["total"] / compute_cost_lower_bound(scenario), worst


def compute_loss(constants, scenarios, replica):
    cost, worst = np.array([evaluate_constants(constants, scenario, replica) for scenario in scenarios]).T
    return float(np.mean(np.log(cost) + 0.3 * np.log(np.maximum(worst / 0.8, 1))))


def main(minutes):
    urban = create_setup(URBAN, "lyapunov").scenario
    scenarios = [
        scenario.replace({"duration": f"{SLOTS * scenario.slot} s"})
        for scenario in [urban, *map(make_varied_scenario, range(16))]
    ]
    start, end = np.array(Constants()), time.monotonic() + 60 * minutes
    search = cma.CMAEvolutionStrategy(np.zeros(len(start)), 0.35, {"popsize": 12, "seed": 1, "verbose": -9})
    while time.monotonic() < end:
        points, generation = search.ask(), search.countiter + 1
        batch = scenarios[:1] + scenarios[1 + generation % 2 :: 2]
        trials = [Constants(*(start * np.exp(point)).tolist()) for point in points]
        losses = joblib.Parallel(-1)(joblib.delayed(compute_loss)(trial, batch, generation) for trial in trials)
        search.tell(points, losses)
        best = Constants(*(float(f"{value:.3g}") for value in start * np.exp(search.mean)))
        print(generation, f"{np.median(losses):.3f}", best, flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]))
