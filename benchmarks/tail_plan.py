"""The time, cost and validity of urllc's plan at 1e-9. Run as `python -m benchmarks.tail_plan [SEED]`."""

import sys
import time
from pathlib import Path

import vecsim
from benchmarks.timing import print_heading, print_row
from tests.scenarios import URBAN

URLLC = Path(URBAN).with_name("urllc.yaml")
CHANGES = {"tasks.*.epsilon": 1e-9}
PLANS = {
    "plan": {},
    "plan --by bound": {"by": "bound"},
    "plan --by bound --min server.cores": {"by": "bound", "minimise": "server.cores"},
}
FRESH_SEED_OFFSET = 1000


def main(seed=1):
    vecsim.estimate_tail(URLLC, budget=1)  # compiles
    print_heading("command", "seconds", "feasible", "cores", "cost", "the first plan's cost over it")
    results = []
    for command, options in PLANS.items():
        start = time.perf_counter()
        results.append(result := vecsim.plan(URLLC, changes=CHANGES, seed=seed, **options))
        seconds, cost = time.perf_counter() - start, result.summary["cost"]["total"]
        ratio = results[0].summary["cost"]["total"] / cost
        print_row(f"`{command}`", seconds, str(result.summary["feasible"]), result.scenario.server.cores, cost, ratio)
    print(f"\nThe first plan: {results[0].summary['allocation']}")

    fresh = vecsim.estimate_tail(results[0].scenario, seed=seed + FRESH_SEED_OFFSET)
    print_heading("type", "miss rate on a fresh seed", "95% interval", "meets its target")
    for name, entry in fresh.summary["types"].items():
        lower, upper = entry["miss_rate_ci"]
        print_row(name, f"{entry['miss_rate']:.2g}", f"{lower:.2g} to {upper:.2g}", entry["meets_target"])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
