"""LySAC against its baselines on its own objective. Run as `python -m benchmarks.lysac [CONTROLLER...]`."""

import sys

import numpy as np
from scipy.optimize import differential_evolution

import vecsim
from tests.scenarios import URBAN
from vecsim.bounds.paper import compute_paper_bound, make_paper_model
from vecsim.control import create_setup
from vecsim.results.summary import summarise_setup
from vecsim.scenario.loads import compute_cost_rates
from vecsim.studies.controller_specs import parse_controller_spec
from vecsim_agents.lysac.objective import Objective, ObjectiveOptions
from vecsim_agents.lysac.trajectory import record_trajectory


def find_cheapest_fixed_cost(scenario):
    """The cheapest fixed allocation whose paper bound, with no backlog, is under every deadline."""
    model, (types, links) = make_paper_model(scenario), scenario.mean_link_rates.shape

    def compute_penalised_cost(point):
        cpu, weights = point[:types], point[types:].reshape(types, links).clip(0) + 1e-9
        split = weights / weights.sum(axis=1, keepdims=True)
        excess = sum(
            min(
                max(
                    compute_paper_bound(model, cpu[type_index], split, type_index, link, task.epsilon) / task.deadline
                    - 1,
                    0,
                ),
                9,
            )
            for type_index, task in enumerate(scenario.tasks.values())
            for link in range(links)
        )
        return compute_cost_rates(scenario, cpu, split)["total"] + 1e4 * (excess + max(cpu.sum() - 1, 0))

    limits = [(need, 2.5 * need) for need in scenario.cpu_needs] + [(-0.1, 1)] * (types * links)
    return differential_evolution(compute_penalised_cost, limits, seed=1, maxiter=400, popsize=10, polish=False).fun


def main(specs):
    for label, name, options in map(parse_controller_spec, specs):
        changes = {"duration": "100 s", "seed": 1001} | {f"controller.{key}": value for key, value in options.items()}
        setup = create_setup(URBAN, name, changes)
        run = record_trajectory(setup, 0)
        weight = setup.scenario.controller.options.get("V", ObjectiveOptions().V)
        rewards, bounds = run.compute_rewards(Objective(setup.scenario, ObjectiveOptions(V=weight)))
        summary = summarise_setup(setup, run.measured)
        is_within_deadline = (bounds <= setup.scenario.per_type("deadline")).all(axis=1)
        print(
            f"{label}: objective {rewards.mean():.2f}, cost {summary['cost']['total']:.0f},",
            f"backlog {run.observations.backlog_bits.mean() / 1e3:.0f} kbit,",
            f"mean bounds {np.round(bounds.mean(axis=0) * 1e3, 1)} ms,",
            f"all under the deadline in {is_within_deadline.mean():.1%} of slots,",
            "miss rates",
            [float(f"{entry['miss_rate']:.2g}") for entry in summary["types"].values()],
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:] or ["lysac", "pso", "hgra", "hgga", "eaeo", "greedy", "lysac,V=0", "lysac,V=100", "lysac,V=200"])
    if not sys.argv[1:]:
        print(
            f"the cheapest fixed allocation under this bound costs {find_cheapest_fixed_cost(vecsim.load(URBAN)):.0f}"
        )
