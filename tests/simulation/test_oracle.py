"""With the same draws, the compiled engine gives every task the same times as the SimPy reference engine."""

import numpy as np
import pytest

import vecsim
from tests.scenarios import URBAN, make_random_scenario
from tests.simulation.reference.comparison import RandomController, add_queue_limits, compare_engines, load_short


@pytest.mark.parametrize("seed", range(12))
def test_fixed_allocation(seed):
    compare_engines(load_short(make_random_scenario(seed)))


@pytest.mark.parametrize("seed", range(24))
def test_shares_that_change_or_are_zero_and_full_queues(seed):
    scenario = load_short(make_random_scenario(100 + seed))
    result, _ = compare_engines(add_queue_limits(scenario) if seed % 2 else scenario, RandomController)
    assert (result.summary["tasks"]["dropped"] > 0) == bool(seed % 2)


def test_long_queues_and_many_running_tasks():
    changes = {"server.cores": 200, "server.core_frequency": "0.05 GHz", "vehicles.count": 150}
    changes |= {"links.dsrc.access_delay.minimum": "15 ms", "links.dsrc.access_delay.cap": "1 s"}
    changes |= {f"tasks.{name}.size": {"distribution": "exponential", "mean": "20 kbit"} for name in ("game", "vr")}
    result, _ = compare_engines(load_short(URBAN, changes), RandomController)
    assert result.summary["tasks"]["in_flight"] > 4000


@pytest.mark.parametrize("seed", range(8))
def test_user_processes_that_act_in_mid_slot(seed):
    scenario = load_short(make_random_scenario(200 + seed, coherence=(1e-3, 0.1)))
    wake_times = []  # a list for each engine

    def submit_tasks(simulation, times):
        while True:
            yield simulation.env.timeout(0.00737)
            yield simulation.fleet.submit("a")
            times.append(simulation.env.now)

    def scale_links(simulation):
        for link in scenario.link_names:
            for seconds, factor in (0.21317, 0), (0.04111, 0.5), (0.10373, 1):
                yield simulation.env.timeout(seconds)
                simulation.links[link].scale(factor)

    def add_processes(simulation):
        wake_times.append([])
        simulation.env.process(submit_tasks(simulation, wake_times[-1]))
        simulation.env.process(scale_links(simulation))

    compare_engines(add_queue_limits(scenario) if seed % 2 else scenario, RandomController, add_processes)
    assert len(wake_times[0]) >= 2
    np.testing.assert_allclose(*wake_times, rtol=0, atol=1e-9)


@pytest.mark.parametrize("seed", range(6))
def test_window_length_changes_nothing(seed):
    scenario = load_short(make_random_scenario(300 + seed))
    scenario = add_queue_limits(scenario) if seed % 2 else scenario
    simulation = vecsim.Simulation(scenario, log_tasks=True)

    def observe_at_random(rng):
        while True:
            yield simulation.env.timeout(rng.exponential(0.0007))
            simulation.observe()

    simulation.env.process(observe_at_random(np.random.default_rng(seed)))
    assert simulation.run().tasks.equals(vecsim.run(scenario, log_tasks=True).tasks)


@pytest.mark.parametrize("seed", range(6))
def test_follow_up_gives_each_task_its_delay_in_a_longer_run(seed):
    scenario = load_short(make_random_scenario(400 + seed, loads=(0.7, 0.95), coherence=(1e-3, 0.1)))
    result, longer = (
        vecsim.run(scenario, RandomController(scenario), duration=duration, log_tasks=True) for duration in (1.5, 30)
    )
    expected = longer.tasks[longer.tasks.born_s < 1.5].set_index("task")
    actual = result.tasks.set_index("task")
    assert result.summary["tasks"]["in_flight"] > 0 and actual.finished_s.max() > 1.5
    assert len(actual) + result.types.unfinished.sum() == result.summary["tasks"]["generated"]
    np.testing.assert_allclose(actual.delay_s, expected.delay_s[actual.index], rtol=0, atol=1e-9)


def test_draws_are_the_same_for_every_controller_and_slot():
    runs = [
        vecsim.run(load_short(URBAN, {"slot": slot}), controller, log_tasks=True).tasks.set_index("task")
        for slot, controller in [("5 ms", "eaeo"), ("1 ms", "greedy")]
    ]
    common_tasks = runs[0].index.intersection(runs[1].index)
    columns = ["type", "vehicle", "link", "bits", "born_s", "queued_s", "uploaded_s"]
    assert len(common_tasks) > 3000
    assert runs[0].loc[common_tasks, columns].equals(runs[1].loc[common_tasks, columns])
