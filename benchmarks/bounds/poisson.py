"""The bounds for Poisson arrivals and FIFO queues, against exact queues and the verdicts of `validate`."""

import itertools

import joblib
import numpy as np
import pandas as pd

import vecsim
from tests import exact_queues
from tests.scenarios import make_random_scenario
from vecsim.bounds import RIGOROUS, delay_bounds

LOAD_RANGES = [(0.1, 0.95), (0.95, 0.99), (0.99, 0.999), (0.999, 0.9999)]


def compare_with_exact(queue, bounds, epsilon):
    """Return a row for each rigorous bound: its ratio to the exact quantile, and whether its curve is too low."""
    quantile = exact_queues.find_quantile(queue.tail, epsilon)
    return [
        {
            "bound": kind,
            "ratio": (bounds[kind].delay_s or np.inf) / quantile,
            "below_exact": exact_queues.compute_worst_ratio(queue, bounds[kind]) > 1 + 1e-12,
        }
        for kind in RIGOROUS
    ]


def summarize_ratios(rows):
    groups = pd.DataFrame(rows).groupby(["bound", "load"])
    return groups.ratio.agg(["count", "min", "median", "max"]).round(3).assign(below_exact=groups.below_exact.sum())


def report_exact_queues():
    """Print the ratios to the quantiles of M/M/1, M/D/1 and M/M/4, with and without weak fading."""
    server_stages, rows = ["server", "server_after_fading"], []
    queues = [*itertools.product(["M/M/1", "M/D/1"], [*server_stages, "link", "fading_link"])]
    queues += itertools.product(["M/M/4"], server_stages)
    for (model, stage), load, epsilon in itertools.product(queues, exact_queues.LOADS, [1e-2, 1e-6, 1e-15]):
        queue = exact_queues.make_exact_queue(model, stage, load, epsilon)
        bounds = delay_bounds(queue.scenario).types["a"]
        rows += [row | {"load": load} for row in compare_with_exact(queue, bounds, epsilon)]
    print(f"Bound / exact quantile\n{summarize_ratios(rows)}")


def report_heavy_loads(count):
    """Print the ratios to a lower bound, on random scenarios whose queues relax too slowly for a short simulation."""
    rows, flow_count, finite_count = [], 0, 0
    for loads, seed in itertools.product(LOAD_RANGES[1:], range(count)):
        scenario = make_random_scenario(seed, loads=loads).replace({"arrivals": "continuous"})
        for (name, link), bounds in delay_bounds(scenario).flows.items():
            flow_count += 1
            finite_count += all(bounds[kind].delay_s is not None for kind in RIGOROUS)
            if not scenario.links[link].nakagami_m:
                queue = exact_queues.ExactQueue(scenario, exact_queues.make_link_lower_bound(scenario, name, link))
                comparisons = compare_with_exact(queue, bounds, scenario.tasks[name].epsilon)
                rows += [row | {"load": f"{loads[0]} to {loads[1]}"} for row in comparisons]
    print(f"{finite_count} of {flow_count} flows at heavy load have both bounds")
    print(f"Bound / lower bound on the link's wait alone\n{summarize_ratios(rows)}")


def validate_random_scenario(seed, loads):
    return vecsim.validate(make_random_scenario(seed, loads=loads), budget=8, jobs=1).flows.assign(seed=seed)


def report_simulations(count, loads):
    """Print the verdicts of `validate` on `count` random scenarios whose loads are in this range."""
    flows = pd.concat(
        joblib.Parallel(-1)(joblib.delayed(validate_random_scenario)(seed, loads) for seed in range(count))
    )
    print(f"{count} random scenarios at loads from {loads[0]} to {loads[1]}, {len(flows)} flows")
    for kind in "paper", "mgf", "martingale":
        verdicts = flows[f"verdicts_{kind}"].fillna("no bound").value_counts().to_dict()
        ratios = flows[f"tightness_{kind}"].quantile([0, 0.5, 0.9]).round(2).tolist()
        print(f"{kind}: {verdicts}; minimum, median and 90th percentile of bound / quantile: {ratios}")


def report_poisson_scenarios(count):
    """Print the reports of `count` random scenarios at ordinary loads, and a fifth as many in each heavier range."""
    heavy_count = max(count // 5, 1)
    report_heavy_loads(heavy_count)
    for loads in LOAD_RANGES:
        report_simulations(count if loads == LOAD_RANGES[0] else heavy_count, loads)
