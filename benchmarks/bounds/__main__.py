"""Whether the rigorous bounds ever fail, and how tight they are.

validity   each type's whole curve against its measured tail, on random scenarios of every covered family; and
           against rare-event estimates at 1e-6 and 1e-9 on a sample. The exit status is 1 after a violation
tightness  the lowest rigorous bound over the measured quantile, on the same scenarios
urban      that ratio on urban, also at 1e-6, and on 20 scenarios like it
exact      that ratio on M/M/1, M/D/1 and M/M/4
poisson    the verdicts of `validate` on each flow of random Poisson scenarios, at loads up to 0.9999
"""

import argparse
import logging
import sys

from benchmarks.bounds.poisson import report_exact_queues, report_poisson_scenarios
from benchmarks.bounds.random_cases import compare_cases, report_tightness, report_validity
from benchmarks.bounds.rare_tails import report_rare_validity
from benchmarks.bounds.urban import report_urban
from tests.random_bound_scenarios import FAMILIES, list_bound_cases


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("modes", nargs="+", choices=["validity", "tightness", "urban", "exact", "poisson"])
    parser.add_argument("--count", type=int, help="of random scenarios: by default 300, and 200 for poisson")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=FAMILIES, help="selects among them")
    parser.add_argument("--rare-count", type=int, default=len(FAMILIES), help="of scenarios with a rare-event estimate")
    parser.add_argument("--budget", type=float, default=20, help="seconds of real time for each rare-event estimate")
    parser.add_argument("--cache-directory", help="keeps the simulated tails. Delete it when the engine changes")
    parser.add_argument("--csv", help="a file for the row of each type of the random scenarios")
    parser.add_argument("--jobs", type=int, default=1, help="processes for the random scenarios")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    modes, cache_directory, violation_count = arguments.modes, arguments.cache_directory, 0
    cases = [case for case in list_bound_cases(arguments.count or 300) if case[1] in arguments.families]
    if "urban" in modes:
        report_urban(cache_directory, arguments.budget)
    if "exact" in modes:
        report_exact_queues()
    if "poisson" in modes:
        report_poisson_scenarios(arguments.count or 200)
    if {"validity", "tightness"} & {*modes}:
        table = compare_cases(cases, cache_directory, arguments.jobs)
        if arguments.csv:
            table.to_csv(arguments.csv, index=False)
        if "tightness" in modes:
            report_tightness(table)
        if "validity" in modes:
            violation_count = report_validity(table)
            violation_count += report_rare_validity(cases, arguments.rare_count, arguments.budget, cache_directory)
    return int(violation_count > 0)


if __name__ == "__main__":
    sys.exit(main())
