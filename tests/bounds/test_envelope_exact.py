"""The envelope bound against exact delay tails. The mean service time is 1 ms."""

import math

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.special import gammaincc
from scipy.stats import binom, poisson

import vecsim
from tests.exact_queues import (
    INSTANT_SERVER,
    SERVICE_TIME,
    ExactQueue,
    compute_worst_ratio,
    find_quantile,
    make_mmc_tail,
)
from tests.scenarios import make_exponential, make_one_queue
from vecsim.bounds import delay_bounds

STAGES = ("link", "server")
EPSILON = 1e-6


def load_queue(stage, tasks, queue=None, *, vehicle_count=1, epsilon=EPSILON, cores=1):
    """Return a scenario in which only `stage` takes time. It has the keys `queue`, and sizes default to exponential."""
    defaults = {"size": make_exponential(), "cycles_per_bit": 1000, "deadline": "10 ms", "epsilon": epsilon}
    document = make_one_queue(
        0.5,
        cores=cores,
        vehicles={"count": vehicle_count},
        tasks={name: defaults | keys for name, keys in tasks.items()},
        controller={"name": "fixed", "cpu": dict.fromkeys(tasks, 1 / len(tasks))},
    )
    if stage == "link":
        links = {"wifi": {"model": "queue", "rate": "1 Mbit/s"} | (queue or {})}
        return vecsim.load(document | {"links": links, "server": INSTANT_SERVER})
    return vecsim.load(document | {"server": document["server"] | {"execution": "shared"} | (queue or {})})


def assert_bounds_tail(scenario, tail, largest_ratio, type_name="a"):
    """The curve is at least `tail`, and the bound is at most `largest_ratio` times the exact quantile."""
    bound = delay_bounds(scenario).types[type_name]["mgf"]
    assert bound.delay_s, bound.reason
    assert compute_worst_ratio(ExactQueue(scenario, tail), bound) <= 1
    assert 1 <= bound.delay_s / find_quantile(tail, scenario.tasks[type_name].epsilon) <= largest_ratio


def make_ndd1_tail(source_count, load):
    """nD/D/1: a task waits for the workload of the other sources, whose tail is that of Roberts and Virtamo (1991)."""
    other_count, period = source_count - 1, source_count / load

    def compute_tail(delay):
        if (wait := delay / SERVICE_TIME - 1) < 0:
            return 1.0
        counts = np.arange(math.floor(wait) + 1, other_count + 1, dtype=float)
        arrivals = binom.pmf(counts, other_count, (counts - wait) / period)
        return float(arrivals @ ((period - other_count + wait) / (period - counts + wait)))

    return compute_tail


def make_low_priority_tail(high_load, low_load, is_preemptive):
    """M/M/1 with two priorities: a low task's delay is the time until a birth-death chain of task counts empties.

    The chain starts at the geometric number of tasks that are present, and only high tasks join it. With preemption it
    includes the task itself. Otherwise the task's own service follows. Uniformization makes every term positive.
    """
    load, rate, step_count = high_load + low_load, 1 + high_load, 3000
    states = (1 - load) * load ** np.arange(step_count + 1)  # by the number of other tasks that are present
    survivals = np.zeros(step_count)
    for step in range(step_count):
        survivals[step] = states.sum()
        births, next_states = states * high_load / rate, np.append(states[1:] / rate, 0)
        if not is_preemptive:  # state 0 is the task's own service
            next_states[0] += births[0]
            births[0] = 0
        next_states[1:] += births[:-1]
        states = next_states

    def compute_tail(delay):
        return float(poisson.pmf(np.arange(step_count), rate * delay / SERVICE_TIME) @ survivals)

    return compute_tail


def make_blocked_tail(high_load, low_load):
    """M/M/1 without preemption: a high task's wait is 0, or else exponential at the rate 1 - `high_load`."""

    def compute_tail(delay):
        time = delay / SERVICE_TIME
        overlap = (math.exp(-(1 - high_load) * time) - math.exp(-time)) / high_load
        return math.exp(-time) + (high_load + low_load) * overlap

    return compute_tail


def make_gim1_tail(transform):
    """GI/M/1: the delay is exponential. `transform` is the gap's Laplace transform, in units of the service time."""
    decay = brentq(lambda decay: transform(decay) - (1 - decay), 1e-6, 1, xtol=1e-14)
    return lambda delay: math.exp(-decay * delay / SERVICE_TIME)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(("source_count", "load"), [(2, 0.5), (10, 0.3), (10, 0.95), (100, 0.8), (200, 0.99)])
def test_periodic_sources_with_random_phases(stage, source_count, load):
    task = {"source": "periodic", "rate": f"{1000 * load / source_count}/s", "size": "1 kbit"}
    scenario = load_queue(stage, {"a": task}, vehicle_count=source_count)
    assert_bounds_tail(scenario, make_ndd1_tail(source_count, load), 1.3)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("is_preemptive", [True, False])
@pytest.mark.parametrize(("high_load", "low_load"), [(0.05, 0.8), (0.4, 0.3), (0.7, 0.05)])
def test_both_classes_of_a_priority_queue(stage, is_preemptive, high_load, low_load):
    tasks = {
        "a": {"priority": 0, "rate": f"{1000 * high_load}/s"},
        "b": {"priority": 1, "rate": f"{1000 * low_load}/s"},
    }
    scenario = load_queue(stage, tasks, {"discipline": "priority", "preemptive": is_preemptive})
    assert_bounds_tail(scenario, make_low_priority_tail(high_load, low_load, is_preemptive), 1.5, "b")
    if is_preemptive:
        assert_bounds_tail(scenario, make_mmc_tail(high_load, 1), 1.35)
    else:  # at the server, unbounded low tasks count as if they were served first
        assert_bounds_tail(scenario, make_blocked_tail(high_load, low_load), 1.45 if stage == "link" else 6.5)


@pytest.mark.parametrize("cores", [2, 8])
def test_high_priority_preempts_on_several_cores(cores):
    tasks = {"a": {"priority": 0, "rate": f"{600 * cores}/s"}, "b": {"priority": 1, "rate": f"{300 * cores}/s"}}
    scenario = load_queue("server", tasks, {"discipline": "priority", "preemptive": True}, cores=cores)
    assert_bounds_tail(scenario, make_mmc_tail(0.6, cores), 1.85)


GAPS = {
    "constant": ("1.25 ms", lambda s: math.exp(-1.25 * s)),
    "uniform": (
        {"distribution": "uniform", "minimum": "0 ms", "maximum": "4 ms"},
        lambda s: -math.expm1(-4 * s) / (4 * s),
    ),
    "shifted": (make_exponential("0.51 ms") | {"offset": "0.5 ms"}, lambda s: math.exp(-0.5 * s) / (1 + 0.51 * s)),
    "batches": (
        {"distribution": "empirical", "values": ["0 ms", "20 ms"], "weights": [9, 1]},
        lambda s: 0.9 + 0.1 * math.exp(-20 * s),
    ),
}


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("epsilon", [1e-6, 1e-15])
@pytest.mark.parametrize("name", GAPS)
def test_renewal_source(stage, epsilon, name):
    gaps, transform = GAPS[name]
    scenario = load_queue(stage, {"a": {"source": "renewal", "interarrival": gaps}}, epsilon=epsilon)
    assert_bounds_tail(scenario, make_gim1_tail(transform), 1.55)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize(("load", "on", "off"), [(0.1, 100, 400), (0.5, 10, 90), (0.95, 2, 2)])
def test_bursty_source(stage, load, on, off):
    def compute_transform(s):  # an interrupted Poisson process is a renewal process
        peak_rate = load * (1 + off / on)
        return peak_rate / (peak_rate + s + s / on / (s + 1 / off))

    task = {"source": "bursty", "rate": f"{1000 * load}/s", "bursts": {"on": f"{on} ms", "off": f"{off} ms"}}
    assert_bounds_tail(load_queue(stage, {"a": task}), make_gim1_tail(compute_transform), 1.75)


@pytest.mark.parametrize(("load", "limit"), [(0.3, 40), (0.5, 70), (0.8, 300)])
def test_link_with_a_queue_limit(load, limit):
    """M/M/1/K, in which a dropped task exceeds every delay."""
    probabilities = load ** np.arange(limit + 1) * (1 - load) / (1 - load ** (limit + 1))

    def compute_tail(delay):
        return float(probabilities[:-1] @ gammaincc(np.arange(1, limit + 1), delay / SERVICE_TIME) + probabilities[-1])

    scenario = load_queue("link", {"a": {"rate": f"{1000 * load}/s"}}, {"queue_limit": limit})
    assert_bounds_tail(scenario, compute_tail, 1.1)


@pytest.mark.parametrize("stage", STAGES)
def test_queue_limit_that_drops_more_than_epsilon_has_no_bound(stage):
    scenario = load_queue(stage, {"a": {"rate": "500/s"}}, {"queue_limit": 18})  # M/M/1/K drops 1.9e-6
    assert "queue_limit" in delay_bounds(scenario).types["a"]["mgf"].reason
