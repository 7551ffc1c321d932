"""How often verdicts are wrong, intervals miss the truth, and `validate` stays undecided.

python -m benchmarks.verdicts run|validate|decisive|reference [--seeds N] [--budget SECONDS] [CASE...]
"""

import argparse
import logging
import time
from collections import Counter

import joblib
import numpy as np

import vecsim
from benchmarks.rare_causes import CASES
from vecsim.control import create_setup
from vecsim.studies.replicas import run_replicas

DEFAULT_SEED_COUNTS = {"run": 100, "validate": 20, "decisive": 10, "reference": 1}
REFERENCE_SEED = 10**9


def simulate_case(case, seed, study=vecsim.run, epsilon=None, **options):
    """The summary entry of the case's first type."""
    logging.getLogger("vecsim").setLevel(logging.ERROR)
    scenario = vecsim.load(case.scenario, case.changes)
    changes = (case.changes or {}) | ({f"tasks.{scenario.type_names[0]}.epsilon": epsilon} if epsilon else {})
    summary = study(case.scenario, case.controller, seed=seed, changes=changes, **options).summary
    return summary["types"][scenario.type_names[0]]


def count_outcomes(case, entries):
    """How many verdicts are `right`, `wrong` and `undecided`, and how many intervals `cover` the true rate."""
    counts = Counter(right=0, wrong=0, undecided=0, cover=0)
    for entry in entries:
        expected, verdict = "yes" if case.true_rate <= entry["epsilon"] else "no", entry["meets_target"]
        counts["undecided" if verdict == "undecided" else "right" if verdict == expected else "wrong"] += 1
        counts["cover"] += entry["miss_rate_ci"][0] <= case.true_rate <= entry["miss_rate_ci"][1]
    return counts


def measure_reference(case):
    """The miss rate and its standard error, from raw counts over long replications."""
    duration, count = case.reference_run
    setup = create_setup(
        case.scenario, case.controller, (case.changes or {}) | {"duration": f"{duration} s", "seed": REFERENCE_SEED}
    )
    samples = [part.misses.types for part in run_replicas(setup, range(count), None)]
    missed, tasks = np.array([(sample.x[0], sample.n[0]) for sample in samples]).T
    rate = missed.sum() / tasks.sum()
    return rate, np.std(missed - rate * tasks, ddof=1) * count**0.5 / tasks.sum()


def print_counts(label, case, entries):
    start = time.monotonic()
    counts = count_outcomes(case, entries)
    cells = " | ".join(f"{name} {count}" for name, count in counts.items())
    print(f"| {label} | true {case.true_rate:.3g} | {cells} | {time.monotonic() - start:.0f} s |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=DEFAULT_SEED_COUNTS)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--budget", type=float, default=100)
    arguments = parser.parse_intermixed_args()
    seeds = range(1, (arguments.seeds or DEFAULT_SEED_COUNTS[arguments.mode]) + 1)

    def simulate_seeds(case, *positional, **options):
        """Each seed has one core, so a budget buys less than it does by default."""
        calls = (joblib.delayed(simulate_case)(case, seed, *positional, jobs=1, **options) for seed in seeds)
        yield from joblib.Parallel(-1)(calls)

    for name in arguments.cases:
        case = CASES[name]
        if arguments.mode == "reference" and case.reference_run:
            print("{}: {:.4g} +- {:.2g}".format(name, *measure_reference(case)), flush=True)
        elif arguments.mode == "run":
            print_counts(name, case, simulate_seeds(case))
        elif arguments.mode == "validate":
            print_counts(name, case, simulate_seeds(case, vecsim.validate, budget=arguments.budget))
        elif arguments.mode == "decisive":
            for epsilon in (each for each in (5 * case.true_rate, case.true_rate / 5) if 1e-3 <= each <= 0.5):
                entries = simulate_seeds(case, vecsim.validate, epsilon, budget=arguments.budget)
                print_counts(f"{name}, epsilon {epsilon:.2g}", case, entries)


if __name__ == "__main__":
    main()
