"""The tightness of the bounds on the example `urban`, and on scenarios like it."""

import numpy as np

import vecsim
from benchmarks.bounds.cache import load_or_compute
from benchmarks.bounds.random_cases import select_best_bound
from benchmarks.bounds.rare_tails import estimate_quantile
from tests.scenarios import URBAN
from vecsim.bounds import delay_bounds

VARIANT_COUNT, SIMULATED_S, RARE_EPSILON = 20, 1500, 1e-6
RARE_DEADLINE = "68 ms"  # near those quantiles, so that the main search resolves them


def make_urban_variant(seed):
    """Urban with every parameter changed by up to a third, and loads from 0.6 to 0.85."""
    rng, urban = np.random.default_rng(seed), vecsim.load(URBAN)

    def perturb_value(value):
        return value * rng.uniform(0.75, 1.33)

    changes = {
        "links.mmwave.coherence": f"{perturb_value(10):.1f} ms",
        "links.mmwave.nakagami_m": round(perturb_value(2), 1),
    }
    changes |= {
        "links.dsrc.access_delay.minimum": f"{perturb_value(1.2):.2f} ms",
        "server.cores": round(perturb_value(10)),
    }
    for name, task in urban.tasks.items():
        changes[f"tasks.{name}.rate"] = f"{perturb_value(task.rate):.1f}/s"
        changes[f"tasks.{name}.size"] = f"{perturb_value(task.size.value):.0f} bit"
        changes[f"tasks.{name}.cycles_per_bit"] = round(perturb_value(task.cycles_per_bit))
    draft = urban.replace(changes | {"seed": seed})
    free_rates = [draft.links[name].get_mean_rate("game") for name in ("mmwave", "dsrc")]
    mmwave, dsrc = rng.uniform(0.6, 0.85, 2) * free_rates / draft.bit_rates.sum()
    mmwave, dsrc = np.array([mmwave, dsrc]) * min(1, 0.95 / (mmwave + dsrc))
    cpu = draft.cpu_needs / rng.uniform(0.6, 0.85, 3)
    speedup = max(cpu.sum() / 0.95, 1)
    return draft.replace(
        {
            "server.core_frequency": f"{4 * speedup:.4f} GHz",
            "controller.cpu": dict(zip(urban.tasks, cpu / speedup, strict=True)),
            "controller.split": {"mmwave": mmwave, "dsrc": dsrc, "cv2i": 1 - mmwave - dsrc},
        }
    )


def measure_tightness(scenario, cache_directory):
    """Return the lowest rigorous bound over the measured quantile, for each flow."""

    def simulate_quantiles():
        return {"quantiles": vecsim.run(scenario, duration=SIMULATED_S, jobs=1).flows.quantile_s.to_numpy(float)}

    quantiles = load_or_compute(cache_directory, "flows", [scenario.written(), SIMULATED_S], simulate_quantiles)
    delays = [select_best_bound(bounds).delay_s or np.inf for bounds in delay_bounds(scenario).flows.values()]
    return delays / quantiles["quantiles"]


def report_urban(cache_directory, budget):
    """Print the ratios of the flows at epsilon 0.01, and of urban's types at 1e-6 with `budget` seconds for each."""
    urban = vecsim.load(URBAN)
    for label, scenarios in ("urban", [urban]), ("20 like urban", map(make_urban_variant, range(VARIANT_COUNT))):
        ratios = np.array([measure_tightness(scenario, cache_directory) for scenario in scenarios])
        print(f"{label}: bound / quantile has a median of {np.median(ratios):.2f} and a worst flow of ", end="")
        print(f"{ratios.max():.2f}; the worst scenario's median is {np.median(ratios, axis=1).max():.2f}", flush=True)
    rare = urban.replace({"tasks.*.epsilon": RARE_EPSILON, "tasks.*.deadline": RARE_DEADLINE})
    for name, bounds in delay_bounds(rare).types.items():
        delay = select_best_bound(bounds).delay_s
        quantile, low, high = estimate_quantile(rare, name, budget, cache_directory)
        print(f"urban, {name} at {RARE_EPSILON:g}: bound {delay * 1e3:.1f} ms / quantile {quantile * 1e3:.1f} ", end="")
        print(f"({low * 1e3:.1f} to {high * 1e3:.1f}) ms = {delay / quantile:.3f}", flush=True)
