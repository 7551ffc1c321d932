"""mmWave blockage against the closed forms of a two-state Markov chain."""

import math

import numpy as np
import pytest

import vecsim
from tests.networks import make_sites, write_trace

SHARE, MEAN_S = 0.2, 0.004
MMWAVE = {"bandwidth": "1000 GHz", "sinr": "90 dB", "path_loss_exponent": 2, "nakagami_m": 1e9}
MMWAVE["blockage"] = {"share": SHARE, "duration": f"{MEAN_S} s"}
# The link and the server take no time, so a task's delay is what remains of its vehicle's blockage.
INSTANT_SERVICE = {
    "duration": "40 s",
    "replications": 1,
    "vehicles": {"count": 50},
    "tasks": {"a": {"rate": "50/s", "size": "1 bit", "cycles_per_bit": 1e-3, "deadline": "1 s"}},
    "links": {"mmwave": MMWAVE | {"distance": "1 m"}},
    "server": {"cores": 1, "core_frequency": "1 GHz"},
    "controller": {"name": "fixed", "cpu": {"a": 1}},
}


def run_task_log(changes):
    return vecsim.run(INSTANT_SERVICE, changes=changes, log_tasks=True).tasks


def test_delay_is_the_residual_blockage():
    delays = run_task_log({}).delay_s.to_numpy()
    for multiple in 1e-3, 1, 3:
        assert (delays > multiple * MEAN_S).mean() == pytest.approx(SHARE * math.exp(-multiple), rel=0.08)


def test_task_times_do_not_depend_on_the_step():
    changes = {"duration": "3 s", "links.mmwave.bandwidth": "1 kHz"}
    coarse, fine = (run_task_log(changes | {"vehicles.step": step}).sort_values("task") for step in ("1 s", "3 ms"))
    np.testing.assert_allclose(coarse.finished_s, fine.finished_s, rtol=0, atol=1e-9)


def test_blockage_restarts_an_upload():
    """An upload of T seconds that restarts takes (exp(a T) - 1) (1 / a + 1 / b) from a clear state, on average."""
    seconds, blocking_rate = 0.02, SHARE / (1 - SHARE) / MEAN_S
    changes = {"duration": "4000 s", "vehicles.count": 1, "tasks.a.rate": "1/s", "tasks.a.deadline": "100 s"}
    changes |= {"links.mmwave.bandwidth": "50 Hz", "links.mmwave.sinr": "0 dB", "links.mmwave.coherence": "1000 s"}
    log = run_task_log(changes).sort_values("task")
    is_alone = log.born_s > log.finished_s.cummax().shift()
    # A later task queues behind the first, and keeps its order when both restart.
    expected = SHARE * MEAN_S + math.expm1(blocking_rate * seconds) * (1 / blocking_rate + MEAN_S)
    assert log.delay_s[is_alone].mean() == pytest.approx(expected, rel=0.05)


def test_each_site_has_its_own_blockage_as_vehicles_come_and_go():
    paths = {f"v{index}": [None] * index + [(1000 * (index % 3), 5)] * 20 for index in range(18)}
    sites = make_sites((0, 0), (1000, 0), (2000, 0))
    sites[1]["links"] = {"mmwave": {"blockage": {"share": 0.6, "duration": "1 ms"}}}
    sites[2]["links"] = {"mmwave": {"blockage": None}}
    log = run_task_log({"duration": None, "vehicles": write_trace(paths), "sites": sites, "links.mmwave": MMWAVE})
    assert (log.delay_s > 1e-6).groupby(log.site).mean().tolist() == pytest.approx([SHARE, 0.6, 0], abs=0.025)
    assert log.groupby("site").delay_s.mean().tolist() == pytest.approx([SHARE * MEAN_S, 6e-4, 0], rel=0.12, abs=1e-9)


def test_awaited_task_is_returned_when_its_blockage_ends():
    simulation = vecsim.Simulation(INSTANT_SERVICE, duration=2, changes={"tasks.a.rate": "0/s"})
    env, delays = simulation.env, []

    def submit_tasks():
        while env.now < 1.5:
            start = env.now
            outcome = yield simulation.fleet.submit("a", vehicle=0)
            assert env.now == pytest.approx(outcome.ended, abs=1e-9)
            delays.append(env.now - start)
            yield env.timeout(0.02)

    env.process(submit_tasks())
    simulation.run()
    assert 1e-3 < max(delays) < 10 * MEAN_S
