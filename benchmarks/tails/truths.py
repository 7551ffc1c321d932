"""Recomputing and checking the truths, by plain simulation alone."""

import csv
import math

from benchmarks.tails.case import Case
from benchmarks.tails.exact_cases import make_amplified_case
from benchmarks.tails.formulas import find_delay
from benchmarks.tails.plain import TRUTH_SEED, PlainEstimate, simulate_misses
from benchmarks.tails.simulated_cases import TRUTHS_FILE, read_truths

_SHALLOW_PROBABILITY = 1e-2
_CHECK_PROBABILITY = 1e-3
_AMPLIFIED_PROBABILITY = 2e-4


def recompute_truth(name: str, case: Case, cpu_s: float | None) -> None:
    """Rewrite the case's row of simulated.csv, from its recorded number of replications or from `cpu_s` seconds."""
    rows = read_truths()
    limits = (10**9, cpu_s) if cpu_s else (int(rows[name]["replications"]), math.inf)
    plain = simulate_misses(case.create_setup(TRUTH_SEED), case.type_name, *limits)
    rows[name] = {
        "case": name,
        "probability": f"{plain.probability:.4g}",
        "standard_error": f"{plain.standard_error:.3g}",
        **{column: str(getattr(plain, column)) for column in ("miss_count", "task_count", "replications")},
        "seed": str(TRUTH_SEED),
    }
    with TRUTHS_FILE.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[name], lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows.values())
    print(",".join(rows[name].values()), flush=True)


def _simulate_at(case: Case, delay: float, cpu_s: float, changes: dict | None = None) -> PlainEstimate:
    setup = case.create_setup(TRUTH_SEED + 1, {f"tasks.{case.type_name}.deadline": f"{delay} s"} | (changes or {}))
    return simulate_misses(setup, case.type_name, 10**9, cpu_s)


def _get_deadline(case: Case) -> float:
    return case.create_setup().scenario.tasks[case.type_name].deadline


def check_formula(name: str, case: Case, cpu_s: float) -> None:
    """Print an exact case's tail beside a plain run's at a short delay, and again with its deep cause amplified."""
    variants = (
        (name, case, _CHECK_PROBABILITY),
        (f"{name}, amplified", make_amplified_case(name), _AMPLIFIED_PROBABILITY),
    )
    for label, variant, probability in variants:
        if variant is None:
            continue
        delay = _get_deadline(variant)
        if variant.truth < probability:
            delay = round(find_delay(variant.tail, probability, delay), 6) + 2.5e-6  # avoids the atoms of a lattice
        expected, plain = variant.tail(delay), _simulate_at(variant, delay, cpu_s)
        print(
            f"{label:28} {1e3 * delay:6.2f} ms | exact {expected:.3e} | plain over exact "
            f"{plain.probability / expected:.3f} +- {plain.standard_error / expected:.3f}",
            flush=True,
        )


def check_cause_change(name: str, case: Case, cpu_s: float) -> None:
    """Print the fraction of the tail that remains without the deep cause, at a short delay and at the deadline."""
    change, deadline = case.cause_change, _get_deadline(case)
    if case.tail:
        delay = find_delay(case.tail, _SHALLOW_PROBABILITY, deadline)
        shallow_tail, fractions = case.tail(delay), [change.shallow_tail(x) / case.tail(x) for x in (delay, deadline)]
    else:
        delay = change.shallow_delay
        shallow_tail = _simulate_at(case, delay, cpu_s / 10).probability
        fractions = [
            _simulate_at(case, delay, cpu_s / 10, change.removal).probability / shallow_tail,
            _simulate_at(case, deadline, cpu_s, change.removal).probability / case.truth,
        ]
    print(
        f"{name:18} {change.shallow}, then {change.deep} | without the latter: {fractions[0]:.0%} of "
        f"{shallow_tail:.1e} at {1e3 * delay:.1f} ms, and {fractions[1]:.1%} of {case.truth:.1e} at the deadline",
        flush=True,
    )
