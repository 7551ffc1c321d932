"""The accuracy and the speed of rare-event estimation.

python -m benchmarks.tails MODE [CASE...] [--seeds N] [--first-seed N] [--budget SECONDS] [--jobs N] [--precision P]

A CASE is a name or a shell pattern, such as 'urban-*'. These modes run the estimator, with --budget for each estimate:

  reference  against expected.csv, and M/M/1, M/D/1 and M/M/10 at 1e-6, 1e-9 and 1e-12
  modes      against exact and simulated truths across the models, many with another dominant cause at depth
  speed      the intervals' widths near 1e-9, and the efficiency against plain simulation

These use plain simulation in one process, with --budget in CPU seconds for each run:

  truths     rewrites simulated.csv, by default from the replications that it records
  formulas   compares each exact tail with a plain run at a short delay
  causes     measures the part of each tail that remains without its deep cause
"""

import argparse
import fnmatch

from benchmarks.tails import make_mode_cases, make_reference_cases
from benchmarks.tails.accuracy import measure_accuracy
from benchmarks.tails.simulated_cases import make_simulated_cases
from benchmarks.tails.speed import SPEED_CASES, measure_speed
from benchmarks.tails.truths import check_cause_change, check_formula, recompute_truth

CASE_FACTORIES = {
    "reference": make_reference_cases,
    "modes": make_mode_cases,
    "speed": lambda: SPEED_CASES,
    "truths": make_simulated_cases,
    "formulas": lambda: {
        name: case for name, case in (make_mode_cases() | make_reference_cases()).items() if case.tail
    },
    "causes": lambda: {name: case for name, case in make_mode_cases().items() if case.cause_change},
}
PLAIN_MODES = {"truths": (recompute_truth, None), "formulas": (check_formula, 2), "causes": (check_cause_change, 10)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=CASE_FACTORIES)
    parser.add_argument("cases", nargs="*", default=["*"])
    parser.add_argument("--seeds", type=int, help="by default 5 for reference, and otherwise 1")
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--budget", type=float, help="by default 60 for reference and modes")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--precision", type=float, default=0.1, help="at which reference and modes stop early")
    arguments = parser.parse_intermixed_args()
    cases = CASE_FACTORIES[arguments.mode]()
    for pattern in arguments.cases:
        if not fnmatch.filter(cases, pattern):
            parser.error(f"no case matches {pattern!r}. The cases are: {', '.join(cases)}")
    cases = {name: cases[name] for pattern in arguments.cases for name in fnmatch.filter(cases, pattern)}
    seed_count = arguments.seeds or (5 if arguments.mode == "reference" else 1)
    seeds = range(arguments.first_seed, arguments.first_seed + seed_count)
    if arguments.mode in PLAIN_MODES:
        run_case, default_budget = PLAIN_MODES[arguments.mode]
        for name, case in cases.items():
            run_case(name, case, arguments.budget or default_budget)
    elif arguments.mode == "speed":
        for name, case in cases.items():
            measure_speed(name, case, seeds, arguments.budget, arguments.jobs)
    else:
        measure_accuracy(cases, seeds, arguments.budget or 60, arguments.jobs, arguments.precision)


if __name__ == "__main__":
    main()
