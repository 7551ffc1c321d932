"""The validity and the tightness of each type's bounds on random scenarios of every covered family."""

import re
import time

import joblib
import numpy as np
import pandas as pd

from benchmarks.bounds.measured_tails import DROPPED, SIGNIFICANCE, UNRESOLVED, UNSETTLED, measure_tails
from tests.random_bound_scenarios import make_bound_case
from vecsim.bounds import RIGOROUS, delay_bounds

LOAD_EDGES = [0, 0.3, 0.6, 0.9, 0.99, 1]
LISTED_ROW_COUNT = 10


def select_best_bound(bounds):
    """Return the lowest of the rigorous `bounds` by name. If none exists, it is `mgf`, which covers the most."""
    return min((bounds[name] for name in RIGOROUS), key=lambda bound: bound.delay_s or np.inf)


def compare_case(seed, family, cache_directory):
    """Return a row for each type of a random scenario, with its measured tail compared to its rigorous bounds."""
    case = make_bound_case(seed, family)
    measured_tails = measure_tails(case.scenario, cache_directory)
    start_time = time.process_time()
    bounds_by_type = delay_bounds(case.scenario).types
    shared = {"scenario": case.scenario.name, "family": family, "features": " ".join(sorted(case.features))}
    shared |= {"load": case.highest_load, "bound_cpu_s": time.process_time() - start_time}
    rows = []
    for name, measured in measured_tails.items():
        bounds, epsilon = bounds_by_type[name], case.scenario.tasks[name].epsilon
        best, (quantile, unmeasured_reason) = select_best_bound(bounds), measured.find_quantile(epsilon)
        tail_ratio, limit_ratio = np.max([measured.compare_with_bound(bounds[each]) for each in RIGOROUS], axis=0)
        rows.append(
            shared
            | {"type": name, "epsilon": epsilon, "task_count": int(measured.task_count)}
            | {"bound_s": best.delay_s or np.nan, "quantile_s": quantile, "ratio": (best.delay_s or np.nan) / quantile}
            | {"tail_ratio": tail_ratio, "limit_ratio": limit_ratio}
            | {"no_bound_reason": best.reason, "unmeasured_reason": unmeasured_reason}
        )
    return rows


def compare_cases(cases, cache_directory, jobs):
    """Return the rows of `compare_case` for each pair of a seed and a family, as one table."""
    calls = (joblib.delayed(compare_case)(seed, family, cache_directory) for seed, family in cases)
    return pd.DataFrame([row for rows in joblib.Parallel(jobs)(calls) for row in rows])


def report_validity(table):
    """Print how many curves the measured tails exceed at any delay, and return that number."""
    bounded = table[table.bound_s.notna()]
    violated = bounded[bounded.limit_ratio > 1 + 1e-9]
    print(f"{table.scenario.nunique()} scenarios at loads from {table.load.min():.3f} to {table.load.max():.4f}")
    print(f"{len(bounded)} of {len(table)} types have a bound, with {bounded.task_count.sum():,} measured tasks")
    print(f"{len(violated)} curves are violated at some delay, at a one-sided level of {SIGNIFICANCE:g} for each delay")
    print("The closest curves, by the measured tail (tail_ratio) and its lower limit (limit_ratio) over the bound:")
    columns = ["scenario", "type", "load", "tail_ratio", "limit_ratio"]
    print(
        bounded.nlargest(max(LISTED_ROW_COUNT, len(violated)), "limit_ratio")[columns].round(3).to_string(index=False)
    )
    return len(violated)


def summarize_ratios(rows):
    """Return the counts and the ratios of some types. One whose drops exceed epsilon can have no bound."""
    reasons = rows.unmeasured_reason
    counts = {
        "types": len(rows),
        "drops_over_epsilon": (reasons == DROPPED).sum(),
        "no_bound": (rows.bound_s.isna() & (reasons != DROPPED)).sum(),
        "unsettled": (rows.bound_s.notna() & (reasons == UNSETTLED)).sum(),
        "few_samples": (rows.bound_s.notna() & (reasons == UNRESOLVED)).sum(),
        "measured": rows.ratio.count(),
    }
    ratios = {"best": rows.ratio.min(), "median": rows.ratio.median(), "worst": rows.ratio.max()}
    return counts | ratios


def report_tightness(table):
    """Print the lowest rigorous bound over the measured quantile by family and by load, and why bounds are absent."""
    by_family = {name: summarize_ratios(rows) for name, rows in table.groupby("family", sort=False)}
    by_load = {f"load {name}": summarize_ratios(rows) for name, rows in table.groupby(pd.cut(table.load, LOAD_EDGES))}
    summary = pd.DataFrame.from_dict(by_family | by_load | {"all": summarize_ratios(table)}, orient="index")
    print(f"Bound / measured quantile\n{summary.round(2).to_string()}")
    absent = table[table.bound_s.isna() & (table.unmeasured_reason != DROPPED)]
    patterns = absent.no_bound_reason.map(lambda reason: re.sub(r"\b(\d[\d.e+-]*|(?<=[.'])[abc])\b", "*", reason))
    for pattern, rows in absent.groupby(patterns):
        print(f"No bound for {len(rows)} types of {', '.join(rows.scenario.unique())}: {pattern}")
    columns = ["scenario", "type", "features", "load", "epsilon", "bound_s", "quantile_s", "ratio"]
    print(f"The loosest:\n{table.nlargest(LISTED_ROW_COUNT, 'ratio')[columns].round(4).to_string(index=False)}")
    seconds = table.groupby("scenario").bound_cpu_s.first()
    print(f"CPU time of the bounds: median {seconds.median():.2f} s, most {seconds.max():.1f} s ({seconds.idxmax()})")
