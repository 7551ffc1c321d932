"""Small and large inputs that nothing was tuned on. Each differs from the usual one in one way."""

import numpy as np
import pandas as pd

import vecsim
from tests.networks import load_urban_with
from tests.scenarios import LIGHT_TAILS, MULTIHOP, make_distribution

SITES = {
    "3 types, 100 vehicles, 10 cores, 5 ms, load 0.7": {},
    "1 type": {"types": 1},
    "30 types": {"types": 30},
    "10 vehicles": {"vehicles": 10},
    "10,000 vehicles": {"vehicles": 10_000},
    "1 core": {"cores": 1},
    "256 cores": {"cores": 256},
    "0.1 ms slots": {"slot": "0.1 ms"},
    "100 ms slots": {"slot": "100 ms"},
    "load 0.05": {"load": 0.05},
    "load 0.98": {"load": 0.98},
    "load 1.3": {"load": 1.3},
}


def make_site(types=3, vehicles=100, cores=10, slot="5 ms", load=0.7, seconds=60):
    """Each vehicle makes 40 tasks a second. Links and cores are sized so that every queue has this load."""
    rng = np.random.default_rng(8)
    tasks = {
        f"t{number}": {
            "rate": f"{40 / types}/s",
            "size": make_distribution(LIGHT_TAILS[number % 6], rng.uniform(8, 30), "kbit"),
            "cycles_per_bit": round(rng.uniform(200, 500)),
            "deadline": f"{rng.uniform(1, 2) * max(60, 0.1 * types * cores / vehicles * 1000):.0f} ms",
        }
        for number in range(types)
    }
    links = {
        "mmwave": {"bandwidth": "1 MHz", "sinr": "55 dB", "distance": "70 m", "path_loss_exponent": 2.3},
        "dsrc": {"rate": "1 Mbit/s", "access_delay": make_distribution("exponential", 1, "ms")},
        "cv2i": {"rate": "1 Mbit/s"},
    }
    times = {"duration": f"{seconds} s", "warmup": f"{seconds / 50} s", "slot": slot}
    server = {"cores": cores, "core_frequency": "1 GHz"}
    draft = vecsim.load(
        {"name": "site", "vehicles": {"count": vehicles}, "tasks": tasks, "links": links, "server": server, **times}
        | {"cost": {"data": 5}, "controller": "eaeo"}
    )
    third, needs = draft.bit_rates / 3 / load, draft.cpu_needs
    return draft.replace(
        {
            "links.mmwave.bandwidth": f"{third.sum() / draft.mean_link_rates[0, 0]} MHz",
            "links.dsrc.rate": f"{third.sum()} bit/s",
            "links.cv2i.rate": {name: f"{rate} bit/s" for name, rate in zip(tasks, third, strict=True)},
            "server.core_frequency": f"{needs.sum() / load} GHz",
            "controller": {"name": "fixed", "cpu": dict(zip(tasks, needs / needs.sum(), strict=True))},
            "controller.split": dict.fromkeys(links, 1 / 3),
        }
    )


def make_road(sites, seconds=20, **keys):
    """A site every 200 m, each with 20 vehicles."""
    vehicles = {"count": 20 * sites, "highway": {"length": f"{200 * sites} m"}}
    changes = {"name": "road", "vehicles": vehicles, "sites": {"spacing": "200 m"}, "links.mmwave.distance": None}
    return make_site(vehicles=20, load=0.5, seconds=seconds, **keys).replace(changes)


def make_ring(sites, seconds=60):
    """Multihop's tasks, on a ring of equal sites with five vehicles each."""
    changes = {"vehicles.count": 5 * sites, "vehicles.highway.length": f"{400 * sites} m", "backhaul.topology": "ring"}
    changes |= {"sites": {"spacing": "400 m"}, "events": [], "warmup": "0 s", "duration": f"{seconds} s"}
    return vecsim.load(MULTIHOP, changes)


def make_big_city(**changes):
    """10,000 vehicles with urban's tasks, and 100 sites."""
    vehicles = {"count": 10_000, "grid": {"blocks": 10, "block": "150 m"}}
    return load_urban_with(vehicles, {"spacing": "150 m"}, duration="10 s", **changes)


def make_traced_scenario(directory, rows):
    """A CSV trace with 2,000 vehicles at a time, each for 100 s."""
    step, number = np.divmod(np.arange(rows), 2000)
    trip, age = np.divmod(step + number, 100)
    table = {"time": step, "id": number + 2000 * trip, "x": 15.0 * age, "y": number * 0.75, "speed": 15}
    pd.DataFrame(table).to_csv(directory / "fcd.csv", index=False)
    return load_urban_with({"trace": str(directory / "fcd.csv")}, {"spacing": "300 m"}, **{"tasks.*.rate": "1/s"})
