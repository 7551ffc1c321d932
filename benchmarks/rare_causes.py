"""Scenarios whose misses come from rare or slow causes, each with its true miss rate.

A true rate is a closed form where one exists. The others come from `python -m benchmarks.verdicts reference`, which
counts misses over long replications on other seeds and uses none of the interval code.
"""

import math
from pathlib import Path
from typing import Any, NamedTuple

from scipy.stats import binom

MULTIHOP = Path(__file__).parents[1] / "scenarios" / "multihop.yaml"


class Case(NamedTuple):
    scenario: Any
    true_rate: float  # of the first task type
    reference_run: tuple[float, int] | None = None  # the duration and replications behind `true_rate`, if simulated
    changes: dict[str, Any] | None = None
    controller: type | None = None


class BacklogRule:
    """A CPU share that rises with the backlog."""

    def decide(self, observation):
        return [min(0.6 + observation.backlog_bits[0] / 2e5, 1)], [1]


def make_scenario(vehicles, task, links, *, cores=4, frequency="4 GHz", **keys):
    """One task type with the whole CPU. `task` is its rate, size, cycles per bit, deadline, epsilon and other keys."""
    *values, others = task
    return {
        "duration": "60 s",
        "warmup": "1 s",
        "vehicles": vehicles if isinstance(vehicles, dict) else {"count": vehicles},
        "tasks": {
            "a": dict(zip(("rate", "size", "cycles_per_bit", "deadline", "epsilon"), values, strict=True)) | others
        },
        "links": links,
        "server": {"cores": cores, "core_frequency": frequency},
        "controller": {"name": "fixed", "cpu": {"a": 1}},
    } | keys


def make_empirical(values, weights):
    return {"distribution": "empirical", "values": values, "weights": weights}


def compute_periodic_tail(source_count, period, wait):
    """P(waiting time > wait) in the nD/D/1 queue, with times in units of one service."""
    others = source_count - 1
    return sum(
        binom.pmf(count, others, (count - wait) / period) * (period - others + wait) / (period - count + wait)
        for count in range(math.floor(wait) + 1, others + 1)
    )


EXPONENTIAL = {"distribution": "exponential", "mean": "1 kbit"}
INSTANT_LINK = {"cv2i": {"rate": "1e15 bit/s"}}
UMI = {"bandwidth": "100 MHz", "path_loss": "umi"}
NEAR_MMWAVE = {"bandwidth": "10 MHz", "sinr": "20 dB", "distance": "1 m", "path_loss_exponent": 2}
SINGLE_CORE = {"cores": 1, "frequency": "1 GHz"}
THREE_SITES = {
    "duration": "60 s",
    "warmup": "1 s",
    "vehicles": {
        "count": 60,
        "highway": {
            "length": "1 km",
            "speed": {"distribution": "uniform", "minimum": "80 km/h", "maximum": "120 km/h"},
        },
    },
    "sites": [{"x": f"{x} m", "y": "15 m"} for x in (167, 500, 833)],
    "handover": {"interruption": "0 ms"},
    "tasks": {
        "safety": {"rate": "10/s", "size": "300 B", "cycles_per_bit": 500, "deadline": "20 ms", "epsilon": 1e-5},
        "perception": {"rate": "10/s", "size": "100 kbit", "cycles_per_bit": 200, "deadline": "100 ms"}
        | {"epsilon": 1e-3, "source": "periodic"},
        "video": {"rate": "5/s", "cycles_per_bit": 100, "deadline": "200 ms"}
        | {"size": {"distribution": "lognormal", "mean": "200 kbit", "sigma": 0.5, "cap": "1 Mbit"}}
        | {"source": "bursty", "bursts": {"on": "200 ms", "off": "800 ms"}},
    },
    "links": {
        "cv2i": {"rate": {"safety": "5 Mbit/s", "perception": "45 Mbit/s", "video": "50 Mbit/s"}}
        | {"access_delay": {"distribution": "uniform", "minimum": "0.5 ms", "maximum": "2 ms"}}
        | {"nakagami_m": 3, "coherence": "1 ms", "bandwidth": "40 MHz", "path_loss": "umi"},
        "dsrc": {"model": "csma", "path_loss": "v2v_highway", "category": "voice", "rate": "6 Mbit/s"},
    },
    "server": {"cores": 4, "core_frequency": "3 GHz"},
    "controller": {"name": "fixed", "cpu": {"safety": 0.12, "perception": 0.53, "video": 0.35}, "split": {"cv2i": 1}},
}

CASES = {
    # The CPU is the bottleneck, with a service time of 0.64 ms.
    "periodic": Case(
        make_scenario(
            100,
            ("10/s", "800 B", 100, "5 ms", 1e-3, {"source": "periodic"}),
            {"dsrc": {"rate": "12 Mbit/s"}},
            **SINGLE_CORE,
        ),
        compute_periodic_tail(100, 100 / 0.64, (5 - 0.64 - 6.4 / 12) / 0.64),
    ),
    "shadowing": Case(
        make_scenario(
            60, ("30/s", "40 kbit", 50, "30 ms", 0.01, {}), {"mmwave": UMI | {"distance": "200 m"}}, duration="30 s"
        ),
        0.216,
        (10, 3000),
    ),
    "moving-shadowing": Case(
        make_scenario(
            {"count": 60, "highway": {"length": "500 m"}},
            ("10/s", "12 kbit", 50, "30 ms", 0.01, {}),
            {"mmwave": UMI},
            duration="30 s",
        ),
        0.0324,
        (10, 3000),
    ),
    "three-sites": Case(THREE_SITES, 6.15e-5, (20, 1500)),
    # Each large task leaves a backlog of 1 s, which drains at a load of 0.1. Overlaps add about 1%.
    "rare-large-task": Case(
        make_scenario(
            100,
            ("10/s", make_empirical(["10 kbit", "100 Mbit"], [200_000, 1]), 1, "30 ms", 1e-3, {}),
            {"cv2i": {"rate": "100 Mbit/s"}},
        ),
        (1 + 1000 * (1 - 0.03) / (1 - 0.1)) / 200_000,
    ),
    "cv2i-fading": Case(
        make_scenario(
            100,
            ("10/s", "10 kbit", 10, "30 ms", 1e-3, {}),
            {"cv2i": {"rate": "30 Mbit/s", "nakagami_m": 1, "coherence": "500 ms", "sinr": "25 dB"}},
        ),
        0.00376,
        (5000, 30),
    ),
    "bursty": Case(
        make_scenario(
            20,
            ("20/s", "10 kbit", 10, "50 ms", 0.01, {"source": "bursty", "bursts": {"on": "5 s", "off": "45 s"}}),
            {"cv2i": {"rate": "11.5 Mbit/s"}},
        ),
        0.0277,
        (5000, 30),
    ),
    "censoring": Case(
        make_scenario(
            100,
            ("10/s", "1 kbit", 1, "10 s", 0.01, {}),
            {"dsrc": {"rate": "1 Gbit/s", "access_delay": make_empirical(["1 ms", "20 s"], [987, 13])}},
            duration="30 s",
            warmup="0 s",
            replications=100,
            **SINGLE_CORE,
        ),
        0.013,
    ),
    "overloaded-highway": Case(
        make_scenario(
            {"count": 100, "highway": {"length": "500 m"}},
            ("100.5/s", "1 kbit", 100, "500 ms", 0.05, {}),
            {"cv2i": {"rate": "100 Mbit/s"}},
            duration="30 s",
            **SINGLE_CORE,
        ),
        1.0,
    ),
    "overloaded-multihop": Case(MULTIHOP, 0.38, changes={"tasks.*.deadline": "60 s", "controller": "nearest"}),
    # A task misses if its vehicle is blocked, and stays so for the rest of the deadline.
    "long-blockage": Case(
        make_scenario(
            5,
            ("50/s", "1 kbit", 10, "30 ms", 5e-3, {}),
            {"mmwave": NEAR_MMWAVE | {"blockage": {"share": 0.01, "duration": "2 s"}}},
        ),
        0.01 * math.exp(-0.03 / 2),
    ),
    # M/M/1 at a load of 0.98, from an empty queue.
    "near-critical": Case(
        make_scenario(
            10,
            ("98/s", EXPONENTIAL, 1000, "200 ms", 0.01, {}),
            INSTANT_LINK,
            duration="30 s",
            warmup="0 s",
            **SINGLE_CORE,
        ),
        math.exp(-20 * 0.2),
    ),
    # M/M/1/K at a load of 0.95, with K = 40.
    "queue-limit": Case(
        make_scenario(
            10,
            ("95/s", EXPONENTIAL, 1000, "1 s", 5e-3, {}),
            INSTANT_LINK,
            duration="20 s",
            server={"cores": 1, "core_frequency": "1 GHz", "queue_limit": 40},
        ),
        0.05 * 0.95**40 / (1 - 0.95**41),
    ),
    # Without a line of sight the link is overloaded. Its probability at 20 m is that of TR 38.901.
    "line-of-sight": Case(
        make_scenario(
            10,
            ("50/s", "150 kbit", 1, "50 ms", 0.02, {}),
            {"mmwave": UMI | {"distance": "20 m", "shadowing": False, "power": "-22 dBm"}},
            duration="20 s",
        ),
        1 - (18 / 20 + math.exp(-20 / 36) * (1 - 18 / 20)),
    ),
    "heavy-tail": Case(
        make_scenario(
            20,
            (
                "20/s",
                {"distribution": "pareto", "minimum": "4 kbit", "shape": 1.7, "cap": "50 Mbit"},
                1,
                "50 ms",
                3e-3,
                {},
            ),
            {"dsrc": {"rate": "12 Mbit/s"}},
        ),
        0.00837,
        (20_000, 30),
    ),
    "slow-fading": Case(
        make_scenario(
            20,
            ("20/s", "30 kbit", 10, "50 ms", 5e-3, {}),
            {"mmwave": NEAR_MMWAVE | {"nakagami_m": 1, "coherence": "3 s"}},
        ),
        0.0138,
        (20_000, 30),
    ),
    "rare-type": Case(
        make_scenario(50, ("10/s", "5 kbit", 10, "30 ms", 2e-3, {}), {"dsrc": {"rate": "12 Mbit/s"}}),
        0.00599,
        (20_000, 30),
        changes={
            "tasks.map": {"rate": "5e-5/s", "size": "24 Mbit", "cycles_per_bit": 1, "deadline": "60 s", "epsilon": 0.5},
            "controller.cpu": {"a": 0.5, "map": 0.5},
        },
    ),
    # A rare upload stalls the link for 2 s. Its backlog then congests a CPU at a load of 0.95.
    "tandem": Case(
        make_scenario(
            100, ("9.5/s", "1 kbit", 500, "150 ms", 5e-3, {}), {"dsrc": {"rate": "12 Mbit/s"}}, **SINGLE_CORE
        ),
        0.0102,
        (20_000, 40),
        changes={
            "tasks.map": {"rate": "3e-6/s", "size": "24 Mbit", "cycles_per_bit": 1, "deadline": "60 s", "epsilon": 0.5},
            "controller.cpu": {"a": 0.5, "map": 0.5},
        },
    ),
    # A rare task stalls the link to the cloud for 20 s.
    "backhaul": Case(
        make_scenario(
            {"count": 20, "cpu": {"frequency": "10 GHz"}},
            ("10/s", make_empirical(["20 kbit", "200 Mbit"], [200_000, 1]), 1, "200 ms", 1e-3, {}),
            INSTANT_LINK,
            server={"cores": 1, "core_frequency": "10 GHz", "execution": "reserved"},
            backhaul={"topology": "line", "rate": "10 Mbit/s", "cloud": {"frequency": "10 GHz", "latency": "10 ms"}},
            controller={"name": "random", "share": 1, "cpu_ratio": 1},
        ),
        0.00253,
        (20_000, 30),
    ),
    "platoons": Case(
        make_scenario(
            {"count": 24, "highway": {"length": "1500 m"}},
            ("20/s", "10 kbit", 360, "100 ms", 0.01, {}),
            {"cv2i": {"rate": "100 Mbit/s"}},
            sites={"spacing": "500 m"},
            **SINGLE_CORE,
        ),
        0.016,
        (300, 3000),
    ),
    "coverage-hole": Case(
        make_scenario(
            {"count": 4, "highway": {"length": "1020 m", "speed": {"distribution": "exponential", "mean": "5 m/s"}}},
            ("50/s", "5 kbit", 10, "50 ms", 0.01, {}),
            {"dsrc": {"rate": "12 Mbit/s"}},
        ),
        0.0193,
        (200, 3000),
    ),
    "csma-collapse": Case(
        make_scenario(
            30,
            ("24/s", "300 B", 10, "50 ms", 0.004, {}),
            {"dsrc": {"model": "csma", "category": "voice", "rate": "6 Mbit/s"}},
            duration="20 s",
        ),
        0.00666,
        (2000, 30),
    ),
    "surge": Case(
        make_scenario(
            20,
            ("10/s", "10 kbit", 10, "50 ms", 0.001, {"source": "bursty", "bursts": {"on": "2 s", "off": "6 s"}}),
            {"cv2i": {"rate": "8 Mbit/s"}},
            duration="30 s",
            events=[{"at": "20 s", "duration": "5 s", "demand": {"factor": 2}}],
        ),
        0.00253,
        (30, 20_000),
    ),
    "adaptive-controller": Case(
        make_scenario(
            20,
            ("20/s", make_empirical(["5 kbit", "2 Mbit"], [20_000, 1]), 200, "50 ms", 0.005, {}),
            {"cv2i": {"rate": "1 Gbit/s"}},
            controller="eaeo",
            slot="20 ms",
            **SINGLE_CORE,
        ),
        0.0118,
        (4000, 16),
        controller=BacklogRule,
    ),
}
