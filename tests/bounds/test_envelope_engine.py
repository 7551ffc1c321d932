"""What the envelope bound assumes of the engine, in scenarios where one assumption decides the delay."""

import numpy as np
import pytest

import vecsim
from tests.exact_queues import INSTANT_SERVER
from tests.networks import make_sites, write_trace
from tests.scenarios import make_one_queue
from vecsim.bounds import delay_bounds
from vecsim.bounds.envelopes.flows import _bound_server_drop
from vecsim.core.distributions import Constant, Uniform
from vecsim.core.rng import draw_periodic_phases

LINK = {"model": "queue", "rate": "1 Mbit/s"}
PINNED = {"tasks.a.source": "periodic", "tasks.a.rate": "10/s", "environment_seed": 1}
SLOTTED_BURSTS = {
    **{"tasks.a.source": "bursty", "tasks.a.bursts": {"on": "1 ms", "off": "99 ms"}},
    **{"arrivals": "slotted", "slot": "20 ms", "warmup": "0 s"},
}


def log_tasks(scenario, **options):
    return vecsim.run(scenario, replications=1, jobs=1, log_tasks=True, **options).tasks


def assert_curve_holds(scenario):
    """No point of the curve is exceeded significantly more often than it allows, if tasks are nearly independent."""
    bound, delays = delay_bounds(scenario).types["a"]["mgf"], np.sort(log_tasks(scenario)["delay_s"])
    counts, allowed = len(delays) - np.searchsorted(delays, bound.delays, side="right"), bound.tails * len(delays)
    assert bound.delay_s and (counts <= allowed + 3 * np.sqrt(allowed) + 3).all()


@pytest.mark.parametrize("has_positions", [False, True])
@pytest.mark.parametrize("jitter", ["0 s", "1 ns"])
def test_pinned_phases_are_those_of_the_engine(has_positions, jitter):
    document = make_one_queue(0.01, duration="2 s", warmup="0 s", links={"wifi": LINK}, vehicles={"count": 3})
    document["tasks"]["b"] = document["tasks"]["a"] | {"source": "periodic"}
    document["controller"]["cpu"] = {"a": 0.5, "b": 0.5}
    if has_positions:
        document["vehicles"] = write_trace({f"car{index}": [(30 * index, 0)] * 3 for index in range(3)})
        document["sites"] = make_sites((0, 10), (50, 10))
    tasks = log_tasks(vecsim.load(document, PINNED | {"tasks.b.jitter": jitter}))
    first_times = tasks.groupby(["vehicle", "type"], observed=True)["born_s"].min()
    assert first_times.to_numpy() == pytest.approx(draw_periodic_phases(1, np.arange(6)) / 10, abs=1e-8)


@pytest.mark.parametrize("engine", ["compiled", "simpy"])
def test_slotted_arrivals_only_move_the_tasks_of_a_bursty_source(engine):
    slotted = vecsim.load(make_one_queue(0.02, duration="5 s"), SLOTTED_BURSTS)
    times = log_tasks(slotted.replace({"arrivals": "continuous", "slot": None}), engine=engine)["born_s"].to_numpy()
    assert log_tasks(slotted, engine=engine)["born_s"].to_numpy() == pytest.approx(times // 0.02 * 0.02)


def test_bound_holds_for_bursts_shorter_than_a_slot():
    assert_curve_holds(vecsim.load(make_one_queue(0.02, links={"wifi": LINK}, server=INSTANT_SERVER), SLOTTED_BURSTS))


def test_cycle_of_sizes_is_not_a_constant_size_behind_a_limiting_link():
    """On several cores, only tasks of one size wait no longer than on the pooled server."""
    document = make_one_queue(0.8, cores=8, links={"wifi": LINK | {"rate": "7.99 Mbit/s"}})
    changes, server_delays = {"arrivals": "slotted", "slot": "10 ms", "tasks.a.source": "periodic"}, []
    for size in {"distribution": "cycle", "values": ["1 kbit", "10 bit"]}, "1 kbit":
        parts = delay_bounds(vecsim.load(document, changes | {"tasks.a.size": size})).types["a"]["mgf"].parts
        server_delays.append(parts["wait"] + parts["run"])
    assert server_delays[0] > server_delays[1] + 7 / 8 * 1e-3


def test_later_copy_does_not_bound_a_drop_before_its_entry():
    tails = np.array([1e-2, 1e-4, 1e-6])
    slow, fast = np.array([0.005, 0.02, 0.03]), np.array([0.001, 0.002, 0.007])
    assert _bound_server_drop([(Constant(0.0), slow, tails), (Constant(0.1), fast, tails)], 0.01) == 1e-2
    assert _bound_server_drop([(Constant(0.0), slow, tails), (Uniform(0, 0.005), fast, tails)], 0.01) == 1e-4
    assert _bound_server_drop([(Constant(0.1), slow, tails), (Uniform(0, 0.05), fast, tails)], 0.01) == 1e-6
