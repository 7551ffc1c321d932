"""Tuning the per-task baselines' constants for mean delay on multihop. Run as `python -m benchmarks.tune_rules`."""

import cma
import numpy as np

from tests.scenarios import MULTIHOP
from vecsim.control import create_setup
from vecsim.results.summary import compute_overall_means
from vecsim.studies.replicas import merge_measurements, run_replicas
from vecsim_agents import offloading_rules as rules

RULES = {"random": rules.Random, "nearest": rules.Nearest, "least-loaded": rules.LeastLoaded}
RULES["earliest-finish"] = rules.EarliestFinish


def measure_mean_delay(name, options):
    setup = create_setup(MULTIHOP, name, {f"controller.{key}": value for key, value in options.items()})
    return compute_overall_means(setup.scenario, merge_measurements(run_replicas(setup, range(1, 33), 1)))["mean_s"]


def tune_options(name, rule_class):
    keys = list(rule_class.Options.model_fields)
    bounds = [[0.05] * len(keys), [4 if "weight" in key else 1 for key in keys]]
    search = cma.CMAEvolutionStrategy([0.8] * len(keys), 0.25, {"bounds": bounds, "seed": 1, "verbose": -9})
    search.optimize(lambda point: np.log(measure_mean_delay(name, dict(zip(keys, point, strict=True)))), iterations=15)
    return dict(zip(keys, search.result.xbest.round(2).tolist(), strict=True))


def main():
    for name, rule_class in RULES.items():
        options = tune_options(name, rule_class)
        tuned_s, default_s = measure_mean_delay(name, options), measure_mean_delay(name, {})
        print(f"{name}: {options} gives {tuned_s:.4f} s; the defaults {default_s:.4f} s", flush=True)


if __name__ == "__main__":
    main()
