"""Rare-event estimates against the truths of the cases."""

import math
import statistics
import time
from collections.abc import Iterable
from typing import NamedTuple

from benchmarks.tails.case import Case
from vecsim.results.tail_estimate import TailEstimate
from vecsim.studies.experiment import Experiment
lazy from vecsim.studies.rare_events import estimate_tails

Z_95 = statistics.NormalDist().inv_cdf(0.975)


class Outcome(NamedTuple):
    """One estimate over its truth, whether their joint 95% interval covers the difference, and if a check failed."""

    ratio: float
    is_covered: bool
    is_undecided: bool


def compare_with_truth(estimate: TailEstimate, case: Case) -> Outcome:
    """Return the outcome. The joint interval adds in quadrature the truth's error and the half-width on its side."""
    limit = estimate.miss_rate_ci[case.truth > estimate.miss_rate]
    joint_half_width = math.hypot(limit - estimate.miss_rate, Z_95 * case.standard_error)
    is_covered = abs(estimate.miss_rate - case.truth) <= joint_half_width
    return Outcome(estimate.miss_rate / case.truth, is_covered, estimate.failed_check is not None)


def format_interval(estimate: TailEstimate) -> str:
    return "{:.2e} [{:.2e}, {:.2e}]".format(estimate.miss_rate, *estimate.miss_rate_ci)


def format_diagnosis(estimate: TailEstimate) -> str:
    modes = ", ".join(f"{mode} {fraction:.0%}" for mode, fraction in list(estimate.modes.items())[:3])
    return f"{modes or 'no mode'} | failed check: {estimate.failed_check or 'none'}"


def estimate_case(name: str, case: Case, seed: int, budget: float, jobs: int | None, precision: float) -> Outcome:
    """Estimate `case` within `budget` seconds, and print one line."""
    setup = Experiment(case.create_setup(seed), with_bounds=False).setup
    start = time.perf_counter()
    estimates = estimate_tails(setup, budget, jobs, type_names=[case.type_name], precision=precision, covers_tail=False)
    estimate = estimates[case.type_name]
    outcome = compare_with_truth(estimate, case)
    print(
        f"{name:22} seed {seed} | {format_interval(estimate)} | true {case.truth:.2e} +- "
        f"{case.standard_error / case.truth:3.0%} | ratio {outcome.ratio:5.2f} | "
        f"{'covered' if outcome.is_covered else 'OUTSIDE'} | {time.perf_counter() - start:5.1f} s | "
        f"{format_diagnosis(estimate)}",
        flush=True,
    )
    return outcome


def _print_count(label: str, conditions: Iterable[bool], goal: str = "") -> None:
    conditions = list(conditions)
    fraction = sum(conditions) / max(len(conditions), 1)
    print(f"{label}: {sum(conditions)} of {len(conditions)} ({fraction:.1%})" + (f"; goal: {goal}" if goal else ""))


def measure_accuracy(cases: dict[str, Case], seeds: range, budget: float, jobs: int | None, precision: float) -> None:
    """Print each estimate as it ends, then each case's mean ratio, and then the totals."""
    by_case = {
        name: [estimate_case(name, case, seed, budget, jobs, precision) for seed in seeds]
        for name, case in cases.items()
    }
    outcomes = [outcome for each in by_case.values() for outcome in each]
    mean_ratios = {name: statistics.fmean(outcome.ratio for outcome in each) for name, each in by_case.items()}
    print("\n| case | truth | mean ratio | covered | undecided |\n|---|---|---|---|---|")
    for name, each in by_case.items():
        _, covered_count, undecided_count = map(sum, zip(*each, strict=True))
        print(f"| {name} | {cases[name].truth:.2e} | {mean_ratios[name]:.2f} | {covered_count} | {undecided_count} |")
    print()
    _print_count("Covered", (each.is_covered for each in outcomes), "at least 90%")
    _print_count(
        "Covered, of those with no failed check", (each.is_covered for each in outcomes if not each.is_undecided)
    )
    _print_count("Undecided", (each.is_undecided for each in outcomes), "at most 10%")
    is_lost = (each.ratio < 1 / 3 and not each.is_undecided for each in outcomes)
    _print_count("Under a third of the truth with no failed check", is_lost, "none")
    _print_count("Cases off by a factor of 2 on average", (not 0.5 < each < 2 for each in mean_ratios.values()), "none")
