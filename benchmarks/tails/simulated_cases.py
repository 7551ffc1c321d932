"""Cases whose truths come from long plain runs. Each scenario's first task type is the one to estimate.

`python -m benchmarks.tails truths` recomputes simulated.csv. A truth is the miss probability over replications of the
scenario as it is written, with its duration and warm-up.
"""

import csv
import math
from pathlib import Path

from benchmarks.tails.case import (
    Case,
    CauseChange,
    make_exponential,
    make_lognormal,
    make_pareto,
    make_scenario,
    make_server,
    make_uniform,
)
from benchmarks.tails.controllers import RateRouting

TRUTHS_FILE = Path(__file__).with_name("simulated.csv")


def make_task(rate, size, deadline_ms, **keys):
    return {"rate": f"{rate}/s", "size": size, "deadline": f"{deadline_ms} ms", "epsilon": 1e-5} | keys


def make_mmwave(megahertz, decibels, nakagami_m, coherence_ms, **keys):
    """Return a Shannon link whose mean SINR is 43.6 dB under `decibels`."""
    link = {"bandwidth": f"{megahertz} MHz", "sinr": f"{decibels} dB", "distance": "60 m", "path_loss_exponent": 2.45}
    return link | {"nakagami_m": nakagami_m, "coherence": f"{coherence_ms} ms"} | keys


_HIGHWAY = {"length": "1200 m", "speed": make_uniform("90 km/h", "130 km/h")}

SCENARIOS = {
    "jitter": make_scenario(
        40,
        {"platoon": make_task(50, "4 kbit", 3.5, source="periodic", jitter="6 ms", cycles=make_lognormal(2.5e6, 0.25))},
        {"dsrc": {"rate": "18 Mbit/s"}},
        make_server(4, 2.5),
        duration="10 s",
        warmup="0.2 s",
    ),
    "edf": make_scenario(
        60,
        {
            "brake": make_task(40, "300 B", 4.5, cycles=make_lognormal(1.5e6, 0.3)),
            "lidar": make_task(10, "40 kbit", 11, cycles=make_lognormal(6e6, 0.3), epsilon=1e-3),
        },
        {"cv2i": {"rate": "60 Mbit/s"}},
        make_server(4, 2.5, execution="shared", discipline="edf", preemptive=True),
    ),
    "fast-fading": make_scenario(
        80,
        {"pose": make_task(40, "4 kbit", 5, cycles_per_bit=200)},
        {"mmwave": make_mmwave(10, 51, 1, 0.5)},
        make_server(4, 3),
        arrivals="slotted",
        slot="1 ms",
    ),
    "vehicle-fading": make_scenario(
        50,
        {"sensor": make_task(30, "4 kbit", 6.5, cycles=make_lognormal(2e6, 0.3))},
        {"mmwave": make_mmwave(20, 56, 2, 10, fading="per_vehicle")},
        make_server(2, 3),
    ),
    "duplicated-fading": make_scenario(
        50,
        {"brake": make_task(30, "4 kbit", 4.4, cycles_per_bit=100, duplicate=["mmwave", "dsrc"])},
        {
            "mmwave": make_mmwave(10, 53, 1, 4),
            "dsrc": {"rate": "12 Mbit/s", "access_delay": make_exponential("1 ms")},
        },
        make_server(4, 3),
        {"name": "fixed", "cpu": {"brake": 1}, "split": {"mmwave": 1}},
    ),
    "csma": make_scenario(
        40,
        {"awareness": make_task(15, "300 B", 20, cycles_per_bit=200)},
        {"dsrc": {"model": "csma", "rate": "6 Mbit/s"}},
        make_server(2, 3),
    ),
    "nr-harq": make_scenario(
        20,
        {"urllc": make_task(100, "100 B", 4, cycles_per_bit=500)},
        {
            "cv2i": {"model": "nr", "bandwidth": "40 MHz", "sinr": "0 dB", "power_control": "none"}
            | {"nakagami_m": 2, "coherence": "1 ms", "grant": "configured", "mcs": 9, "attempts": 4}
        },
        make_server(2, 3),
        duration="20 s",
    ),
    "handover": make_scenario(
        {"count": 60, "highway": _HIGHWAY},
        {"awareness": make_task(40, "4 kbit", 23, cycles=make_lognormal(1.5e6, 0.4))},
        {"dsrc": {"rate": "18 Mbit/s", "access_delay": make_exponential("1 ms")}},
        make_server(2, 2),
        sites={"spacing": "400 m"},
        handover={"interruption": "18 ms"},
        duration="20 s",
    ),
    "street-shadowing": make_scenario(
        {"count": 40, "grid": {"blocks": 2, "block": "150 m"}},
        {"sensor": make_task(50, "6 kbit", 6, cycles=make_lognormal(1.5e6, 0.3), drop_late=True)},
        {"cv2i": {"rate": "40 Mbit/s", "path_loss": "umi", "antenna_gain": "11 dB"}},
        make_server(2, 2),
        sites=[{"x": "75 m", "y": "150 m"}, {"x": "225 m", "y": "150 m"}],
        handover={"interruption": "0 ms"},
        duration="10 s",
        warmup="0.2 s",
    ),
    "blocked-results": make_scenario(
        {"count": 50, "highway": _HIGHWAY | {"length": "400 m"}},
        {"map": make_task(30, "8 kbit", 8, cycles_per_bit=150, result_size=make_lognormal("12 kbit", 0.5))},
        {
            "mmwave": {"bandwidth": "40 MHz", "sinr": "70 dB", "path_loss_exponent": 2.2}
            | {"blockage": {"share": 0.1, "duration": "200 ms"}},
            "cv2i": {"rate": "12 Mbit/s", "access_delay": make_uniform("1 ms", "4 ms")},
        },
        make_server(4, 3),
        {"name": "fixed", "cpu": {"map": 1}, "split": {"mmwave": 1}},
        downlink={"rate": "50 Mbit/s", "discipline": "processor_sharing"},
        duration="30 s",
    ),
    "renewal-priority": make_scenario(
        60,
        {
            "events": {"source": "renewal", "interarrival": make_pareto("10 ms", 1.8, cap="2 s"), "priority": 0}
            | {"size": {"distribution": "cycle", "values": ["600 B", "190 B", "190 B"]}, "cycles_per_bit": 300}
            | {"deadline": "4 ms", "epsilon": 1e-5, "drop_late": True},
            "video": make_task(5, make_lognormal("20 kbit", 0.4), 100, cycles_per_bit=100, epsilon=0.01)
            | {"source": "bursty", "bursts": {"on": "100 ms", "off": "300 ms"}},
        },
        {"dsrc": {"rate": "27 Mbit/s", "discipline": "priority"}},
        make_server(4, 3),
    ),
    "rate-routing": make_scenario(
        100,
        {"sensor": make_task(50, "4 kbit", 6, cycles_per_bit=300)},
        {
            "mmwave": make_mmwave(10, 56, 2, 3),
            "dsrc": {"rate": "27 Mbit/s", "access_delay": make_exponential("0.5 ms")},
        },
        make_server(4, 3),
        slot="5 ms",
        duration="20 s",
    ),
    "greedy": make_scenario(
        100,
        {
            "pose": make_task(40, "4 kbit", 6, cycles_per_bit=300),
            "video": make_task(8, make_lognormal("16 kbit", 0.3), 50, cycles_per_bit=200, epsilon=1e-3),
        },
        {"dsrc": {"rate": "54 Mbit/s"}, "cv2i": {"rate": "30 Mbit/s"}},
        make_server(6, 3),
        "greedy",
        slot="2 ms",
        duration="20 s",
    ),
    "lyapunov": make_scenario(
        100,
        {
            "pose": make_task(50, "4 kbit", 8.5, cycles_per_bit=300),
            "video": make_task(8, "16 kbit", 30, cycles_per_bit=200, epsilon=1e-3),
        },
        {
            "mmwave": make_mmwave(10, 56, 2, 3),
            "dsrc": {"rate": "27 Mbit/s", "access_delay": make_exponential("0.5 ms")},
        },
        make_server(6, 3),
        "lyapunov",
        slot="3 ms",
        duration="20 s",
    ),
}
_CONTROLLERS = {"rate-routing": RateRouting}
_CAUSE_CHANGES = {
    "vehicle-fading": CauseChange(
        "server queue", "fading", removal={"links.mmwave.nakagami_m": 50}, shallow_delay=2e-3
    ),
    "handover": CauseChange("access delay", "handover", removal={"handover.interruption": "0 ms"}, shallow_delay=6e-3),
    "street-shadowing": CauseChange(
        "server queue", "shadowing", removal={"links.cv2i.shadowing": False}, shallow_delay=2e-3
    ),
}


def read_truths() -> dict[str, dict[str, str]]:
    """Return the rows of `TRUTHS_FILE` by case name."""
    with TRUTHS_FILE.open(encoding="utf-8") as file:
        return {row["case"]: row for row in csv.DictReader(file)}


def make_simulated_cases() -> dict[str, Case]:
    """Return the cases by name. The truth of one that `TRUTHS_FILE` lacks is NaN."""
    truths = read_truths()
    return {
        name: Case(
            scenario,
            next(iter(scenario["tasks"])),
            *(float(truths.get(name, {}).get(column, math.nan)) for column in ("probability", "standard_error")),
            controller=_CONTROLLERS.get(name),
            cause_change=_CAUSE_CHANGES.get(name),
        )
        for name, scenario in SCENARIOS.items()
    }
