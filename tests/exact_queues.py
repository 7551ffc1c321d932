"""Exact sojourn-time tails of Markovian queues, and scenarios that contain one. The mean service time is 1 ms."""

import math
from collections.abc import Callable
from decimal import Decimal, localcontext
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq

import vecsim
from tests.scenarios import make_exponential, make_one_queue

SERVICE_TIME = 1e-3
LOADS = (0.5, 0.9, 0.99, 0.999, 0.9999)
INSTANT_SERVER = {"cores": 1, "core_frequency": "1e18 Hz"}
ExactTail = Callable[[float], float]


class ExactQueue(NamedTuple):
    """`tail(d)` is P(delay > d) in `scenario`, or a lower bound on it where the link fades."""

    scenario: vecsim.Scenario
    tail: ExactTail


def make_mmc_tail(load: float, cores: int) -> ExactTail:
    """M/M/c: an exponential wait with Erlang's C probability, then an exponential service."""
    blocking = 1.0
    for count in range(1, cores + 1):
        blocking = load * cores * blocking / (count + load * cores * blocking)
    wait_probability, wait_decay = blocking / (1 - load * (1 - blocking)), cores * (1 - load)

    def compute_tail(delay: float) -> float:
        time, gap = delay / SERVICE_TIME, abs(wait_decay - 1)
        overlap = -math.expm1(-gap * time) / gap if gap else time
        return math.exp(-time) + wait_probability * math.exp(-min(wait_decay, 1) * time) * overlap

    return compute_tail


def make_md1_tail(load: float) -> ExactTail:
    """M/D/1: Erlang's finite sum, then its dominant exponential, which is exact to rounding beyond 30 services."""
    decay = brentq(lambda theta: load * math.expm1(theta) / theta - 1, 1e-14, 50, xtol=1e-20)

    def compute_tail(delay: float) -> float:
        wait = delay / SERVICE_TIME - 1
        if wait < 0:
            return 1.0
        if wait > 30:
            return (1 - load) / (load * math.exp(decay) - 1) * math.exp(-decay * wait)
        with localcontext(prec=80):  # the terms alternate in sign
            rate, offsets = Decimal(load), [k - Decimal(wait) for k in range(int(wait) + 1)]
            terms = [
                ((rate * x) ** k if k else 1) * (-rate * x).exp() / math.factorial(k) for k, x in enumerate(offsets)
            ]
            return float(1 - (1 - rate) * sum(terms))

    return compute_tail


def find_quantile(tail: ExactTail, epsilon: float) -> float:
    """Return the delay in seconds at which `tail` equals `epsilon`."""
    return brentq(lambda delay: tail(delay) - epsilon, 0, 1e12, xtol=1e-12, maxiter=500)


def make_fading_link(nakagami_m: float, coherence: str, mean_rate: float = 1e6) -> dict[str, Any]:
    """Return an mmWave link whose mean capacity is `mean_rate` bit/s."""
    link = {"bandwidth": "1 Hz", "sinr": "30 dB", "distance": "1 m", "path_loss_exponent": 2}
    link |= {"nakagami_m": nakagami_m, "coherence": coherence}
    efficiency = vecsim.load(make_one_queue(0.5, links={"mmwave": link})).mean_link_rates[0, 0]
    return {"mmwave": link | {"bandwidth": f"{mean_rate / efficiency:.17g} Hz"}}


def make_exact_queue(model: str, stage: str, load: float, epsilon: float) -> ExactQueue:
    """Build a scenario with one queue that has a known delay.

    Args:
        model: "M/D/1", or "M/M/c" with a number for c.
        stage: Where the queue is. "server" is behind an instant link, and "server_after_fading" behind a weakly
            fading one at a load under 0.01. "link" and "fading_link" have an instant server, and need c = 1.
        load: The queue's load.
        epsilon: The task type's epsilon.
    """
    cores, is_deterministic = int(model[4:]), model[2] == "D"
    keys = {
        "server": {},
        "server_after_fading": {"links": make_fading_link(1000, "200 ms", 1e8 * cores)},
        "link": {"links": {"cv2i": {"rate": "1 Mbit/s"}}, "server": INSTANT_SERVER},
        "fading_link": {"links": make_fading_link(1000, "200 ms"), "server": INSTANT_SERVER},
    }[stage]
    document = make_one_queue(load, "1 kbit" if is_deterministic else make_exponential(), cores, **keys)
    scenario = vecsim.load(document, {"tasks.a.epsilon": epsilon})
    return ExactQueue(scenario, make_md1_tail(load) if is_deterministic else make_mmc_tail(load, cores))


def compute_worst_ratio(queue: ExactQueue, bound: vecsim.bounds.Bound) -> float:
    """Return the largest exact tail over bound, on up to 60 points of the bound's curve. It must not exceed 1."""
    indices = np.unique(np.linspace(0, len(bound.delays) - 1, 60).astype(int))
    return max(queue.tail(bound.delays[index]) / max(bound.tails[index], 1e-300) for index in indices)


def make_link_lower_bound(scenario: vecsim.Scenario, type_name: str, link_name: str) -> ExactTail:
    """Return Kingman's lower bound on the tail of a flow's wait on a constant link, with continuous arrivals.

    The workload exceeds x with a probability of at least exp(-theta x) / E exp(theta * overshoot), where theta is the
    root of the Lundberg equation. The overshoot is at most the largest size, or else it is exponential.
    """
    link_index = scenario.link_names.index(link_name)
    task_rates = dict(
        zip(scenario.tasks, scenario.task_rates * scenario.fixed_allocation[1][:, link_index], strict=True)
    )
    link = scenario.links[link_name]
    names = [type_name] if link.has_queue_per_type else list(scenario.tasks)
    sizes = {name: scenario.tasks[name].size for name in names}
    link_rate = link.get_mean_rate(type_name)
    edges = {name: np.linspace(0, min(size.largest, 50 * size.average), 20_001) for name, size in sizes.items()}

    def compute_load(theta: float) -> float:
        """The mean sizes are exact. The rest of (E exp(theta x) - 1) / theta is integrated by the midpoint rule."""
        bit_rate = 0.0
        for name, size in sizes.items():
            midpoints, width = (edges[name][1:] + edges[name][:-1]) / 2, edges[name][1]
            bit_rate += task_rates[name] * (size.average + width * np.expm1(theta * midpoints) @ size.tail(midpoints))
        return bit_rate / link_rate

    theta = 1.001 * brentq(
        lambda theta: compute_load(theta) - 1, 0, 0.5 / max(s.average for s in sizes.values()), xtol=1e-30
    )
    scale = min(
        math.exp(-theta * size.largest) if size.largest < math.inf else 1 - theta * size.average
        for size in sizes.values()
    )
    return lambda delay: scale * math.exp(-theta * link_rate * delay)
