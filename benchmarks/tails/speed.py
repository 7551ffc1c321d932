"""The width of the intervals after a fixed time, and the efficiency against plain simulation."""

import math
import time
from typing import NamedTuple

import numpy as np

from benchmarks.tails.accuracy import Z_95, format_diagnosis, format_interval
from benchmarks.tails.plain import simulate_misses
from benchmarks.tails.reference_cases import read_scenario
from vecsim.control import create_setup
from vecsim.core.units import TIME
from vecsim.studies.experiment import Experiment
lazy from vecsim.studies.rare_events import estimate_tails

_PLAIN_CPU_S, _SHALLOW_PROBABILITY = 6, 1e-4
_WARM_UP_S = 1


class SpeedCase(NamedTuple):
    """An example scenario with deadlines, by type, at which the tails are near `epsilon`."""

    scenario_name: str
    controller: str | None
    deadlines_ms: dict[str, float]
    epsilon: float
    budget_s: float


SPEED_CASES = {
    "urban": SpeedCase("urban", None, {"game": 84, "vr": 87, "ar": 86}, 1e-9, 60),
    "urllc": SpeedCase("urllc", None, {"brake": 8.3, "platoon": 9.5}, 1e-9, 60),
    "urban-lyapunov": SpeedCase("urban", "lyapunov", {"game": 29, "vr": 29, "ar": 29}, 1e-7, 300),
}


class Efficiency(NamedTuple):
    """One estimate of one type."""

    miss_rate: float
    cpu_s: float  # of that type's searches and windows
    plain_cost: float  # plain simulation's variance times its CPU seconds


def measure_speed(name: str, case: SpeedCase, seeds: range, budget: float | None, jobs: int) -> None:
    """Print the intervals for each seed. With several, also print the gain by the variance between the seeds."""
    by_seed = [measure_seed(name, case, seed, budget, jobs) for seed in seeds]
    for type_name in by_seed[0] if len(seeds) > 2 else ():
        miss_rates, cpu_times, plain_costs = np.transpose([each[type_name] for each in by_seed])
        deviation = miss_rates.std(ddof=1)
        gain = plain_costs.mean() / deviation**2 / cpu_times.mean()
        print(
            f"{name} {type_name}: {miss_rates.mean():.2e} +- {deviation / miss_rates.mean():.0%} between {len(seeds)} "
            f"seeds, {cpu_times.mean():.0f} CPU s each | gain {gain:,.0f}"
        )


def measure_seed(name: str, case: SpeedCase, seed: int, budget: float | None, jobs: int) -> dict[str, Efficiency]:
    """Print each type's interval after `budget` seconds, by default the case's, and its gain in efficiency.

    The gain is plain simulation's variance times CPU time over the estimate's. Each estimate is charged `jobs` times
    the real time of all types, and its variance comes from the width of its interval. Plain misses come in clusters, so
    their binomial variance is multiplied by the design effect measured at a miss rate near 1e-4.
    """
    changes = {f"tasks.{type_name}.deadline": f"{each} ms" for type_name, each in case.deadlines_ms.items()}
    changes |= {"tasks.*.epsilon": case.epsilon, "seed": seed}
    setup = create_setup(read_scenario(case.scenario_name), case.controller, changes)
    plain_setup, setup = (
        setup.replace({"duration": "50 s", "warmup": "0 s"}),
        Experiment(setup, with_bounds=False).setup,
    )
    estimate_tails(setup, _WARM_UP_S, jobs)  # compiles the kernels
    start = time.perf_counter()
    estimates = estimate_tails(setup, budget or case.budget_s, jobs)
    seconds, factors, gains, efficiencies = time.perf_counter() - start, [], [], {}
    for type_name, estimate in estimates.items():
        probability, (lower, upper) = estimate.miss_rate, estimate.miss_rate_ci
        shallow_deadline = TIME.write(float(estimate.delays[np.argmax(estimate.tail[0] < _SHALLOW_PROBABILITY)]))
        shallow_setup = plain_setup.replace({f"tasks.{type_name}.deadline": shallow_deadline})
        plain = simulate_misses(shallow_setup, type_name, 10**6, _PLAIN_CPU_S)
        design_effect = plain.standard_error**2 * plain.task_count / max(plain.probability, 1e-300)
        task_rate = plain.task_count / plain.cpu_s
        variance = ((upper - lower) / (2 * Z_95)) ** 2
        below, above = (probability / lower, upper / probability) if lower > 0 else (math.inf, math.inf)
        factors.append(max(below, above))
        plain_cost = design_effect * probability / task_rate
        gains.append(plain_cost / (variance * seconds * jobs))
        efficiencies[type_name] = Efficiency(probability, estimate.diagnostics["cpu_s"], plain_cost)
        print(
            f"{name} {type_name} seed {seed} | {format_interval(estimate)} | /{below:.2f} x{above:.2f} | "
            f"plain {task_rate:.2g} tasks per CPU s, design effect {design_effect:.1f} at {plain.probability:.0e} | "
            f"gain {gains[-1]:,.0f} | {format_diagnosis(estimate)}",
            flush=True,
        )
    undecided_count = sum(estimate.failed_check is not None for estimate in estimates.values())
    print(
        f"{name}: {seconds:.0f} s on {jobs} cores (goal: {case.budget_s}), "
        f"largest factor {max(factors):.2f} (goal: 2), "
        f"smallest gain {min(gains):,.0f} (goal at 1e-9: 1,000), {undecided_count} undecided",
        flush=True,
    )
    return efficiencies
