"""The bounds against rare-event estimates."""

import numpy as np
import pandas as pd

from benchmarks.bounds.cache import load_or_compute
from benchmarks.bounds.random_cases import select_best_bound
from tests.random_bound_scenarios import make_bound_case
from vecsim.bounds import delay_bounds
from vecsim.control import create_setup
from vecsim.studies.rare_events.estimator import estimate_tails

EPSILONS = (1e-6, 1e-9)
MAXIMUM_LOAD = 0.9  # beyond it, the settling time exceeds the estimator's longest window


def estimate_type_tail(scenario, type_name, budget, cache_directory):
    """Return the estimate's `delays`, `tail`, `quantile` with its limits, and `failed_check`, as arrays by name."""

    def compute_arrays():
        estimate = estimate_tails(create_setup(scenario), budget, 1, type_names=[type_name])[type_name]
        quantile = np.array([estimate.quantile_s, *estimate.quantile_s_ci], float)
        failed_check = np.array(estimate.failed_check or "")
        return {"delays": estimate.delays, "tail": estimate.tail, "quantile": quantile, "failed_check": failed_check}

    return load_or_compute(cache_directory, "rare", [scenario.written(), type_name, budget], compute_arrays)


def estimate_quantile(scenario, type_name, budget, cache_directory):
    """Return the type's (1 - epsilon) delay quantile and its limits in seconds. They are NaN if a check failed."""
    estimate = estimate_type_tail(scenario, type_name, budget, cache_directory)
    return np.full(3, np.nan) if str(estimate["failed_check"]) else estimate["quantile"]


def compare_rare_case(scenario, budget, cache_directory):
    """Return a row for each of `EPSILONS`, which compares the first type's bound with its estimated tail.

    The estimate does not depend on the bound, so that a cache stays valid. It resolves the tail down to 1e-9.
    """
    name, rows = scenario.type_names[0], []
    scenarios = [scenario.replace({f"tasks.{name}.epsilon": epsilon}) for epsilon in EPSILONS]
    bounds = [select_best_bound(delay_bounds(each).types[name]) for each in scenarios]
    if not any(bound.delay_s for bound in bounds):
        return rows
    estimate = estimate_type_tail(scenarios[-1], name, budget, cache_directory)
    delays, (tails, lower_limits, _) = estimate["delays"], estimate["tail"]
    for epsilon, bound in zip(EPSILONS, bounds, strict=True):
        if bound.delay_s:
            is_resolved = (tails > epsilon).any() and (tails <= epsilon).any()
            ratio = bound.delay_s / delays[tails > epsilon].max() if is_resolved else np.nan
            limit_ratio = (lower_limits / np.maximum(bound.tail(delays), 1e-300)).max(initial=0)
            row = {"scenario": scenario.name, "epsilon": f"{epsilon:g}", "bound_s": bound.delay_s, "ratio": ratio}
            rows.append(row | {"limit_ratio": limit_ratio, "failed_check": str(estimate["failed_check"])[:60]})
    return rows


def report_rare_validity(cases, sample_count, budget, cache_directory):
    """Print the first `sample_count` of `cases` that have a deep bound, and return the number of violated curves."""
    samples = []
    for seed, family in cases:
        if len(samples) < sample_count and (case := make_bound_case(seed, family)).highest_load <= MAXIMUM_LOAD:
            samples += filter(None, [compare_rare_case(case.scenario, budget, cache_directory)])
    if not samples:
        return 0
    table = pd.DataFrame([row for rows in samples for row in rows])
    is_trusted = table.failed_check == ""
    violation_count = (table.limit_ratio[is_trusted] > 1).sum()
    print("Bound / estimated quantile (ratio), and the largest lower limit over the bound's curve (limit_ratio)")
    print(table.round(4).to_string(index=False))
    print(f"{violation_count} of {is_trusted.sum()} curves with a trusted estimate are violated")
    return int(violation_count)
