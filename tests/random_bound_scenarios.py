"""Seeded random scenarios for each family of models that the rigorous bounds cover."""

import math
from typing import NamedTuple

import numpy as np

import vecsim
from tests.scenarios import LIGHT_TAILS, make_distribution
from vecsim.engine.core import Engine
from vecsim.models.nr import compute_required_sinr, get_mcs
from vecsim.scenario import Allocation

SOURCE_FAMILIES = ("periodic", "bursty", "renewal")
FAMILIES = (
    *("poisson", *SOURCE_FAMILIES, "priority", "edf", "duplication", "drop_late", "queue_limit"),
    *("blockage", "nr", "distances", "sites", "mixed"),
)
SIZE_FAMILIES = (*LIGHT_TAILS[1:], "truncated_normal")
GAP_FAMILIES = ("uniform", "shifted_exponential", "truncated_normal", "lognormal", "empirical")
HEAVY_LOAD_PROBABILITY = 0.25  # of a highest load from 0.9 to 0.999
TOTAL_CPU_SHARE = 0.9
NOISE_PER_RESOURCE_BLOCK_DBM = -174 + 7 + 10 * math.log10(180e3)  # in the 180 kHz that `p0` refers to


class BoundCase(NamedTuple):
    """A random scenario, the families whose models it has, and the offered load of its busiest queue."""

    scenario: vecsim.Scenario
    features: frozenset[str]
    highest_load: float


def list_bound_cases(count, families=FAMILIES):
    """Return `count` pairs of a seed and a family, which cycle through `families`."""
    return [(index // len(families), families[index % len(families)]) for index in range(count)]


def make_bound_scenario(seed, family, *, highest_load=None):
    """Return the scenario of `make_bound_case`."""
    return make_bound_case(seed, family, highest_load=highest_load).scenario


def make_bound_case(seed, family, *, highest_load=None):
    """Return a scenario with a fixed allocation, 1 to 3 types and links, 1 to 300 vehicles and 1 to 10 cores.

    Args:
        seed: With `family`, it determines the scenario.
        family: One of `FAMILIES`. What the family does not name is Poisson traffic in FIFO queues at one site.
        highest_load: Of one random queue. By default it is uniform from 0.1 to 0.9, or else 1 - load is log-uniform
            from 0.1 to 0.001. Every other queue's load is uniform from 0.1 to the lower of it and 0.9. Copies count
            in full. The loads of `nr` links, and of links with blockage or several distances, are estimates.
    """
    return _ScenarioBuilder(seed, family, highest_load).build_case()


class _ScenarioBuilder:
    def __init__(self, seed, family, highest_load):
        self.rng = rng = np.random.default_rng([seed, FAMILIES.index(family)])
        self.features = self.draw_mixed_features() if family == "mixed" else {family}
        is_heavy = rng.random() < HEAVY_LOAD_PROBABILITY
        random_load = 1 - self.draw_log_uniform(1e-3, 0.1) if is_heavy else rng.uniform(0.1, 0.9)
        self.highest_load = highest_load or random_load
        self.has_positions = bool(self.features & {"distances", "sites"})
        self.type_names = list("abc")[: rng.integers(2 if self.features & {"priority", "edf"} else 1, 4)]
        self.link_names = self.draw_link_names()
        self.keys = {
            "name": f"{family}-{seed}",
            "duration": "60 s",
            "warmup": "2 s",
            "seed": seed,
            "vehicles": {"count": round(self.draw_log_uniform(8 if self.has_positions else 1, 300))},
            "tasks": {name: self.draw_task() for name in self.type_names},
            "links": {name: self.draw_link(name) for name in self.link_names},
            "server": {
                "cores": self.choose_value([1, 2, 4, 10]),
                "core_frequency": "1 GHz",
                "execution": self.choose_value(["per_core", "pooled", "shared"]),
            },
            "controller": "eaeo",
        }
        if rng.random() < 0.2:
            self.keys |= {"arrivals": "slotted", "slot": f"{self.choose_value([1, 2, 5])} ms"}

    def choose_value(self, values):
        return values[self.rng.integers(len(values))]

    def draw_log_uniform(self, minimum, maximum):
        return math.exp(self.rng.uniform(math.log(minimum), math.log(maximum)))

    def draw_subset(self, values, probability):
        """Return each of `values` with `probability`, but at least one."""
        return [value for value in values if self.rng.random() < probability] or [self.choose_value(values)]

    def draw_mixed_features(self):
        features = set(self.draw_subset(SOURCE_FAMILIES, 0.4))
        groups = [("priority", "edf"), ("duplication",), ("drop_late", "queue_limit"), ("blockage", "nr")]
        return features | {
            self.choose_value(group) for group in self.draw_subset([*groups, ("distances", "sites")], 0.35)
        }

    def draw_link_names(self):
        required = {"mmwave"} if self.features & {"blockage", "distances"} else set()
        required |= {"cv2i"} if "nr" in self.features else set()
        minimum_count = 2 if "duplication" in self.features else 1
        while True:
            names = [name for name in ("mmwave", "dsrc", "cv2i") if self.rng.random() < 0.6 or name in required]
            if len(names) >= minimum_count:
                return names

    def draw_task(self):
        size_family = "constant" if self.rng.random() < 0.5 else self.choose_value(SIZE_FAMILIES)
        return {
            "rate": f"{self.choose_value([5, 10, 20, 25, 30, 50, 60, 100])}/s",
            "size": make_distribution(size_family, self.draw_log_uniform(2, 100), "kbit"),
            "cycles_per_bit": round(self.rng.uniform(100, 500)),
            "deadline": "100 ms",
            "epsilon": self.choose_value([1e-2, 1e-3, 1e-4]),
        }

    def draw_link(self, name):
        if name == "mmwave":
            return {
                "bandwidth": "1 MHz",
                "sinr": f"{self.rng.uniform(5, 25):.2f} dB",
                "distance": "1 m",
                "path_loss_exponent": 2,
                "nakagami_m": self.choose_value([1, 2, 3, 5]),
                "coherence": f"{self.draw_log_uniform(0.5, 50):.2f} ms",
            }
        link = {"rate": "1 Mbit/s"}
        if self.rng.random() < (0.75 if name == "dsrc" else 0.25):
            link["access_delay"] = make_distribution(self.choose_value(LIGHT_TAILS), self.rng.uniform(0.2, 3), "ms")
        return link

    def build_case(self):
        self.add_sources()
        if self.has_positions:
            self.add_positions()
        for discipline in sorted(self.features & {"priority", "edf"}):
            self.add_discipline(discipline)
        if "duplication" in self.features:
            self.add_duplication()
        if "blockage" in self.features:
            blockage_share, milliseconds = self.draw_log_uniform(0.002, 0.2), self.draw_log_uniform(20, 500)
            blockage = {"share": round(blockage_share, 4), "duration": f"{milliseconds:.0f} ms"}
            self.keys["links"]["mmwave"]["blockage"] = blockage
        if "nr" in self.features:
            self.add_nr_link()
        return BoundCase(self.scale_to_loads(), frozenset(self.features), self.highest_load)

    def add_sources(self):
        sources = [name for name in SOURCE_FAMILIES if name in self.features]
        for name in self.draw_subset(self.type_names, 0.75) if sources else ():
            task = self.keys["tasks"][name]
            task["source"], period_ms = self.choose_value(sources), 1000 / float(task["rate"].removesuffix("/s"))
            if task["source"] == "periodic":
                if self.rng.random() < 0.5:
                    task["jitter"] = f"{period_ms * self.draw_log_uniform(0.01, 0.5):.3f} ms"
            elif task["source"] == "bursty":
                on_ms = self.draw_log_uniform(20, 300)
                task["bursts"] = {"on": f"{on_ms:.0f} ms", "off": f"{on_ms * self.draw_log_uniform(0.5, 10):.0f} ms"}
            else:
                del task["rate"]
                task["interarrival"] = make_distribution(self.choose_value(GAP_FAMILIES), period_ms, "ms")
        if any(task.get("source") == "periodic" for task in self.keys["tasks"].values()) and self.rng.random() < 0.4:
            self.keys["environment_seed"] = int(self.rng.integers(1, 1000))

    def add_positions(self):
        site_count = self.choose_value([2, 3, 4]) if "sites" in self.features else 1
        # mmWave reaches 300 m, so only a scenario with another link has vehicles beyond that.
        spacing = round(self.rng.uniform(100, 550 if len(self.link_names) == 1 else 700))
        self.keys["vehicles"]["highway"] = {"length": f"{site_count * spacing} m", "speed": "0 m/s"}
        self.keys["environment_seed"] = int(self.rng.integers(1, 1000))
        if site_count > 1:
            self.keys["sites"] = [{"x": f"{(index + 0.5) * spacing} m", "y": "0 m"} for index in range(site_count)]
        if "mmwave" in self.link_names:
            exponent, edge_db = round(self.rng.uniform(2, 3), 2), self.rng.uniform(3, 20)
            sinr_db = edge_db + 10 * exponent * math.log10(min(spacing / 2, 300))
            self.keys["links"]["mmwave"] |= {"sinr": f"{sinr_db:.2f} dB", "path_loss_exponent": exponent}
            del self.keys["links"]["mmwave"]["distance"]

    def add_discipline(self, discipline):
        shared_links = [name for name in self.link_names if name != "cv2i"]
        for name in self.draw_subset([*shared_links, "server"], 0.7):
            queue = self.keys["server"] if name == "server" else self.keys["links"][name]
            queue |= {"discipline": discipline, "preemptive": self.choose_value([False, True])}
            if name == "server":
                queue["execution"] = "shared"
        if discipline == "priority":
            for task, rank in zip(self.keys["tasks"].values(), self.rng.permutation(len(self.type_names)), strict=True):
                task["priority"] = int(rank)

    def add_duplication(self):
        for name in self.draw_subset(self.type_names, 0.5):
            link_names = self.rng.permutation(self.link_names)[: self.choose_value([2, 2, 3])]
            self.keys["tasks"][name] |= {"duplicate": link_names.tolist(), "cancel_copies": self.rng.random() < 0.75}

    def add_nr_link(self):
        spacing_khz, bandwidth_mhz = self.choose_value([(15, 10), (15, 20), (30, 10), (30, 20), (30, 40), (60, 40)])
        mcs_index = int(self.rng.integers(4, 25))
        sinr = compute_required_sinr(self.draw_log_uniform(1e-3, 0.2), 2000, *get_mcs(1, mcs_index))
        self.keys["links"]["cv2i"] = {
            "model": "nr",
            "bandwidth": f"{bandwidth_mhz} MHz",
            "subcarrier_spacing": f"{spacing_khz} kHz",
            "duplex": self.choose_value(["fdd", "fdd", "DDDSU", "DSU"]),
            "scheduler": self.choose_value(["round_robin", "edf", "proportional_fair"]),
            "mcs": mcs_index,
            "fading": "none",
            "sinr": f"{10 * math.log10(float(sinr)):.2f} dB",
            **self.choose_value(
                [{"grant": "configured"}, {"grant": "dynamic", "sr_period": self.choose_value([1, 5, 10])}]
            ),
        }
        if self.rng.random() < 0.5:  # power control gives every block that SINR, and not only the widest
            sinr_db = 10 * math.log10(float(sinr))
            received_dbm = sinr_db + NOISE_PER_RESOURCE_BLOCK_DBM
            self.keys["links"]["cv2i"] |= {"p0": f"{received_dbm:.2f} dBm", "sinr": f"{sinr_db + 10:.2f} dB"}
        if "sites" in self.features:
            self.keys["links"]["cv2i"]["interference_sites"] = 0
        # With the vehicles that about half fill the cell, scaling to the load leaves the sizes realistic.
        draft = vecsim.load(self.keys)
        load = draft.bit_rates.sum() / draft.mean_link_rates[0, -1] / len(self.link_names)
        vehicle_count = 0.5 * draft.vehicles.count * len(draft.layout.names) / load
        self.keys["vehicles"]["count"] = round(np.clip(vehicle_count, 8 if self.has_positions else 2, 300))

    def compute_usage(self, draft, split):
        """Return the link loads by [site, type, link], and the largest fraction of the vehicles at one site."""
        vehicle_count, link_count = draft.vehicles.count, len(self.link_names)
        site_indices, is_in_reach = np.zeros(vehicle_count, int), np.ones((vehicle_count, link_count), bool)
        rates = np.tile(draft.mean_link_rates[0], (vehicle_count, 1))
        if self.has_positions:
            engine = Engine(draft)
            engine.advance(1e-9)
            vehicles = engine.topology.vehicles[0]
            site_indices = vehicles["site"]
            is_in_reach = (vehicles["covered_link_mask"][:, None] >> np.arange(link_count)) % 2 > 0
            if link := draft.links.get("mmwave"):
                sinrs = np.maximum(engine.topology.stations["sinr"][0, :, 0], link.min_sinr)
                rates[:, 0] *= link.compute_relative_rates(sinrs, link)

        def count_copies(is_available):
            """Return the mean copies of a task by [vehicle, type, link]."""
            weights, copies = split * is_available[:, None], draft.duplicate_links * is_available[:, None]
            weights /= np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)
            return np.where(copies.any(axis=-1, keepdims=True), copies, weights)

        copy_counts = count_copies(is_in_reach)
        if "blockage" in self.features and link_count > 1:
            blocked_counts = count_copies(is_in_reach & (np.arange(link_count) > 0))
            copy_counts += draft.links["mmwave"].blockage.share * (blocked_counts - copy_counts)
        loads = copy_counts * draft.bit_rates[:, None] / vehicle_count / rates[:, None]
        site_loads = np.array([loads[site_indices == index].sum(axis=0) for index in np.unique(site_indices)])
        return site_loads, np.bincount(site_indices).max() / vehicle_count

    def scale_to_loads(self):
        draft, type_count = vecsim.load(self.keys), len(self.type_names)
        split = self.rng.dirichlet(np.full(len(self.link_names), 3), type_count)
        site_loads, site_fraction = self.compute_usage(draft, split)
        stages = [*self.link_names, "server"]
        loads = self.rng.uniform(0.1, min(max(self.highest_load, 0.1), 0.9), (len(stages), type_count))
        is_per_type = [name == "cv2i" and "nr" not in self.features for name in self.link_names]
        is_per_type.append(draft.server.has_queue_per_type)
        is_used = np.vstack([site_loads.any(axis=0).T, np.ones(type_count, bool)])
        stage_index, type_index = self.choose_value(np.argwhere(is_used).tolist())
        loads[stage_index, type_index * is_per_type[stage_index]] = self.highest_load
        loads = np.where(np.array(is_per_type)[:, None], loads, loads[:, :1])
        changes, size_factor = {}, 1.0
        if "nr" in self.features:  # its capacity is discrete, so the sizes are scaled to it
            size_factor = loads[-2, 0] / (site_loads[..., -1].sum(axis=1).max() or loads[-2, 0])
            changes |= {
                f"tasks.{name}.size": _scale_size(task["size"], size_factor)
                for name, task in self.keys["tasks"].items()
            }
        for link_index, name in enumerate(self.link_names):
            offered = site_loads[..., link_index] * size_factor
            if is_per_type[link_index]:
                factors = offered.max(axis=0) / loads[link_index]
                rates = [f"{factor or 1:.7g} Mbit/s" for factor in factors]
                changes["links.cv2i.rate"] = dict(zip(self.type_names, rates, strict=True))
            elif name != "cv2i":
                key, unit = ("bandwidth", "MHz") if name == "mmwave" else ("rate", "Mbit/s")
                changes[f"links.{name}.{key}"] = f"{offered.sum(axis=1).max() / loads[link_index, 0] or 1:.7g} {unit}"
        shares = draft.cpu_needs * size_factor * site_fraction / loads[-1]
        changes["server.core_frequency"] = f"{shares.sum() / TOTAL_CPU_SHARE:.7g} GHz"
        allocation = Allocation(shares / shares.sum() * TOTAL_CPU_SHARE, split)
        changes["controller"] = {"name": "fixed", **allocation.written(self.type_names, self.link_names)}
        scenario = draft.replace(changes)
        return scenario.replace(self.draw_limits(scenario, loads, site_fraction))

    def draw_limits(self, scenario, loads, site_fraction):
        """Return deadlines and queue limits from about half to several times the delay and backlog at epsilon."""
        sizes = np.array([task.size.average for task in scenario.tasks.values()])
        task_rates = scenario.bit_rates / sizes * site_fraction
        allocation, server = scenario.fixed_allocation, scenario.server
        shares = allocation.cpu_share if server.has_queue_per_type else allocation.cpu_share.sum()
        run_times = sizes * scenario.per_type("cycles_per_bit") / (shares * server.total_frequency)
        service_times = np.vstack([(sizes[:, None] / scenario.mean_link_rates).T, run_times])
        log_odds = -np.log(scenario.per_type("epsilon"))
        waits = service_times * log_odds / (1 - loads)  # as in M/M/1
        latency = scenario.slot * (scenario.arrivals == "slotted") + 0.005 * ("nr" in self.features)
        latency += max(link.access_delay.quantile(1e-3) for link in scenario.links.values())
        fade_time = scenario.links["mmwave"].coherence if "mmwave" in self.link_names else 0.0
        delays = waits[:-1].max(axis=0) + waits[-1] + run_times * server.cores + latency + fade_time
        changes = {
            f"tasks.{name}.deadline": f"{1000 * delay * self.draw_log_uniform(0.7, 5):.3g} ms"
            for name, delay in zip(self.type_names, delays, strict=True)
        }
        if "drop_late" in self.features:
            changes |= {f"tasks.{name}.drop_late": True for name in self.draw_subset(self.type_names, 0.6)}
        if "queue_limit" in self.features:
            for stage_index in self.draw_subset(range(len(loads)), 0.6):
                is_server = stage_index == len(self.link_names)
                key = "server" if is_server else f"links.{self.link_names[stage_index]}"
                backlog = log_odds.max() / (1 - loads[stage_index].max()) + server.cores * is_server
                backlog += task_rates.sum() * fade_time * (is_server or key == "links.mmwave")
                backlog += task_rates.sum() * scenario.slot * (scenario.arrivals == "slotted")
                changes[f"{key}.queue_limit"] = math.ceil(backlog * self.draw_log_uniform(0.7, 5))
        return changes


def _scale_size(size, factor):
    """Return a size of `make_distribution` with each of its quantities in kbit multiplied by `factor`."""
    if isinstance(size, dict):
        return {key: _scale_size(value, factor) for key, value in size.items()}
    if isinstance(size, list):
        return [_scale_size(value, factor) for value in size]
    return f"{float(size.removesuffix(' kbit')) * factor:.7g} kbit" if str(size).endswith(" kbit") else size
