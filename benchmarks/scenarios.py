"""Seeded scenarios that differ in types, sizes, load, deadlines, links and prices."""

import numpy as np

import vecsim
from tests.scenarios import URBAN, make_distribution


def make_varied_scenario(seed):
    rng = np.random.default_rng([4, seed])

    def draw_between(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    count, cores = rng.choice([1, 2, 3, 3, 4, 6]), int(rng.choice([2, 4, 8, 10, 16]))
    tasks = {
        f"t{number}": {
            "rate": f"{draw_between(25, 90) / count:.1f}/s",
            "size": make_distribution(
                rng.choice(["constant"] * 3 + ["exponential", "uniform", "lognormal"]), draw_between(6, 40), "kbit"
            ),
            "cycles_per_bit": round(draw_between(200, 600)),
            "deadline": "1 s",
            "epsilon": rng.choice([0.01, 0.01, 0.01, 0.03, 0.003, 0.001]),
        }
        for number in range(count)
    }
    changes = {"name": f"varied-{seed}", "tasks": tasks, "controller": "lyapunov", "server.cores": cores}
    changes |= {
        "links.mmwave.coherence": f"{draw_between(2, 40):.1f} ms",
        "links.mmwave.nakagami_m": rng.choice([1, 2, 3, 5]),
    }
    changes |= {"server.execution": rng.choice(["per_core"] * 3 + ["pooled"]), "cost.data": round(draw_between(3, 30))}
    draft = vecsim.load(URBAN, changes | {"arrivals": rng.choice(["continuous"] * 5 + ["slotted"])})
    load, speed = rng.uniform(0.25, 0.65), draft.bit_rates.sum() / 76.3e6 / rng.uniform(0.5, 1.1)
    frequency = 4e9 * draft.cpu_needs.sum() / load
    changes = {"server.core_frequency": f"{frequency / 1e9:.3g} GHz", "server.kappa": 640 / cores / frequency**3}
    changes |= {"links.mmwave.bandwidth": f"{20 * speed:.3g} MHz", "links.dsrc.rate": f"{27 * speed:.3g} Mbit/s"}
    changes |= {"links.cv2i.rate": f"{max(27e6 * speed, draft.bit_rates.max()) / 1e6:.3g} Mbit/s"}
    draft, deadlines = draft.replace(changes), []
    for name, task, need in zip(draft.tasks, draft.tasks.values(), draft.cpu_needs, strict=True):
        bits = task.size.quantile(task.epsilon)
        run = bits * task.cycles_per_bit * draft.server.lanes / draft.server.total_frequency / (need / load * 0.9)
        deadlines.append(
            round(1e3 * max(draw_between(1.3, 3) * (run + bits / 27e6 / speed) + 0.008, draw_between(0.015, 0.05)))
        )
        changes[f"tasks.{name}.deadline"] = f"{deadlines[-1]} ms"
    return draft.replace(changes | {"slot": f"{min(rng.choice([2, 5, 5, 10]), min(deadlines) // 3)} ms"})
