"""`lyapunov` on scenarios that it was not tuned on, beside the cheapest fixed allocation.

Run as `python -m benchmarks.lyapunov [COUNT]`.
"""

import sys

import vecsim
from benchmarks.scenarios import make_varied_scenario
from tests.scenarios import ROOT, URBAN
from vecsim.results.verdicts import combine_targets, compute_worst_miss_ratio
from vecsim.scenario.loads import compute_cost_lower_bound


def main(count):
    for controller in "lyapunov", "sac":
        runs = [vecsim.run(URBAN, controller, duration=1000, seed=seed).summary for seed in (1001, 1002, 1003)]
        print(
            f"urban, {controller}:",
            [f"{run['cost']['total']:.1f} at {compute_worst_miss_ratio(run):.2f} epsilon" for run in runs],
        )
    urllc = vecsim.validate(ROOT / "scenarios" / "urllc.yaml", "lyapunov", budget=300).summary
    cost = urllc["cost"]["total"]
    print(f"urllc: met {combine_targets(urllc)}, at {compute_worst_miss_ratio(urllc):.2f} epsilon, cost {cost:.1f}")
    for scenario in map(make_varied_scenario, range(100, 100 + count)):
        run, plan = vecsim.run(scenario, duration=1000).summary, vecsim.plan(scenario).summary
        cost, fixed = run["cost"]["total"], plan["cost"]["total"] if plan["feasible"] else float("nan")
        print(
            f"{scenario.name}, {len(scenario.tasks)} types: {cost / fixed:.2f} of the plan,",
            f"{cost / compute_cost_lower_bound(scenario):.2f} of the lower bound,",
            f"misses at {compute_worst_miss_ratio(run):.2f} epsilon, met {combine_targets(run)}",
            flush=True,
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 10)
