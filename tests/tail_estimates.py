"""Rare-event estimates in closed form, for tests of what is built on the estimator."""

import math

import numpy as np

from tests.scenarios import make_exponential, make_one_queue
from vecsim.results.tail_estimate import TailEstimate, TypicalMiss

DECAY_PER_S = 500  # of the delay tail of the M/M/1 queue at load 0.5


def make_mm1_scenario(miss_rate, epsilon, **keys):
    """An M/M/1 queue at load 0.5, with the deadline at which it has `miss_rate`."""
    scenario = make_one_queue(0.5, make_exponential(), **{"duration": "100 s"} | keys)
    scenario["tasks"]["a"] |= {"deadline": f"{-math.log(miss_rate) / DECAY_PER_S:.9f} s", "epsilon": epsilon}
    return scenario


def make_estimate(task, compute_tail=None, *, link_names=("cv2i",), site_fractions=(1,), width=1.1, **fields):
    """The estimate whose tail is `compute_tail(delays)`, by default that of the queue, with limits `width` from it."""
    compute_tail = compute_tail or (lambda delays: np.exp(-DECAY_PER_S * delays))
    limits, delays = np.array([1, 1 / width, width]), np.linspace(0.0005, 0.06, 120)
    miss_rate, lower, upper = (float(compute_tail(task.deadline)) * limits).tolist()
    quantile_s, times = -math.log(task.epsilon) / DECAY_PER_S, np.linspace(-0.02, 0.05, 50)
    by_link = np.ones((len(times), len(link_names)))
    diagnostics = {
        **{"samples": 1000, "effective_misses": 400.0, "largest_weight_fraction": 0.01, "proposals": 2},
        **{"searched_modes": ["a burst", "a fade"], "window_s": 0.1, "doubled_window_ratio": 1.0, "cpu_s": 1.0},
    }
    defaults = {
        "miss_rate": miss_rate,
        "miss_rate_ci": (lower, upper),
        "failed_check": None,
        "quantile_s": quantile_s,
        "quantile_s_ci": (0.99 * quantile_s, 1.01 * quantile_s),
        "delays": delays,
        "tail": np.minimum(np.outer(limits, compute_tail(delays)), 1),
        "site_misses": np.outer(miss_rate * limits, site_fractions),
        "modes": {"a burst": 0.75, f"a fade of {link_names[0]}": 0.25},
        "typical_miss": TypicalMiss(
            "a burst", link_names[0], False, (0, 0.001, 0.044, 0.045), times, by_link, 1e6 * by_link, 400 * times + 8
        ),
        "diagnostics": diagnostics,
    }
    return TailEstimate(**defaults | fields)


def replace_estimator(monkeypatch, compute_tail=None, **fields):
    """Make every study use `make_estimate`. Return a list that receives each call's budget and keyword arguments."""
    calls = []

    def estimate_tails(setup, budget, jobs, progress, **options):
        calls.append({"budget": budget, **options})
        scenario = setup.scenario
        return {
            name: make_estimate(scenario.tasks[name], compute_tail, link_names=scenario.link_names, **fields)
            for name in options["type_names"]
        }

    monkeypatch.setattr("vecsim.studies.tail_sampling.estimate_tails", estimate_tails)
    return calls
