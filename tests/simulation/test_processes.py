"""What users' processes do: submitting tasks, cutting links, and taking snapshots."""

import pickle

import numpy as np
import pandas as pd
import pytest

import vecsim
from tests.scenarios import MULTIHOP, ROOT, URBAN

HIGHWAY = ROOT / "scenarios" / "highway.yaml"
SHORT = {"duration": "2 s", "warmup": "0 s"}
PARTITIONED = {"server.execution": "per_core", "controller": "greedy", "offloading": "least-loaded"}
SYSTEMS = {
    "urban": (URBAN, SHORT | {"controller": "lyapunov"}),
    "highway": (HIGHWAY, SHORT | {"events": None}),
    "multihop": (MULTIHOP, {"duration": "20 s", "controller": "random"}),
    "partitioned": (MULTIHOP, {"duration": "20 s", "slot": "100 ms", "server.minimum_grant": None} | PARTITIONED),
}


def create_simulation(name, **options):
    source, changes = SYSTEMS[name]
    return vecsim.Simulation(source, changes=changes, **{"log_tasks": True} | options)


def assert_same_tasks(actual, expected):
    pd.testing.assert_frame_equal(actual.tasks[list(expected.tasks)], expected.tasks, rtol=0, atol=1e-9)


@pytest.mark.parametrize("process_count", [1, 30])  # the driver lists up to 16 awaited tasks
@pytest.mark.parametrize("name", SYSTEMS)
def test_submitted_tasks_resume_their_process_at_their_finish_time(name, process_count):
    simulation, outcomes = create_simulation(name), []

    def submit_tasks(vehicle):
        while True:
            outcome = yield simulation.fleet.submit(simulation.scenario.type_names[0], vehicle=vehicle)
            assert outcome.ended == pytest.approx(simulation.env.now, abs=1e-9)
            outcomes.append(outcome)

    for vehicle in range(process_count):
        simulation.env.process(submit_tasks(vehicle))
    log = simulation.run().tasks
    expected = log[(log.task >= 2**62) & (log.finished_s <= simulation.scenario.duration)]
    assert len(outcomes) > 10
    np.testing.assert_allclose(sorted(outcome.ended for outcome in outcomes), sorted(expected.finished_s), atol=1e-9)


def test_a_submitted_task_takes_its_requested_link_in_a_network():
    simulation = create_simulation("highway")
    events = [simulation.fleet.submit(simulation.scenario.type_names[0], link="cv2i", vehicle=k) for k in range(20)]
    simulation.run()
    assert {event.value.link for event in events} == {"cv2i"}


def test_single_steps_never_leave_the_engine_ahead_of_the_clock():
    simulation = create_simulation("urban")
    event = simulation.fleet.submit("vr")
    while not event.processed:
        simulation.env.step()
        assert simulation.observe().time == pytest.approx(simulation.env.now, abs=1e-12)


def test_tracking_vehicles_changes_no_result():
    actual, expected = (
        vecsim.Simulation(URBAN, changes=SHORT, log_tasks=True, track_vehicles=flag).run() for flag in (True, False)
    )
    assert_same_tasks(actual, expected)
    assert actual.summary.keys() == expected.summary.keys()


@pytest.mark.parametrize("reroute", [False, True])
@pytest.mark.parametrize(("source", "site"), [(URBAN, None), (HIGHWAY, "2")])
@pytest.mark.parametrize("link", ["mmwave", "dsrc", "cv2i"])
def test_a_cut_equals_a_failure_event(source, site, link, reroute):
    event = {"at": "0.512 s", "duration": "0.3 s", "fail": {"link": link, "site": site, "reroute": reroute}}
    simulation = vecsim.Simulation(source, changes=SHORT | {"events": None}, log_tasks=True, track_vehicles=reroute)
    simulation.env.run(0.512)
    simulation.links[link].cut(site, reroute=reroute)
    simulation.env.run(0.812)
    simulation.links[link].restore(site)
    actual, expected = simulation.run(), vecsim.run(source, changes=SHORT | {"events": [event]}, log_tasks=True)
    if source == URBAN or reroute:  # an event also updates positions, which a cut does only if it reroutes
        assert_same_tasks(expected, actual)
    log = actual.tasks.query("link == @link and 0.515 < uploaded_s < 0.812")
    assert not len(log[log.site == site] if site else log)


def test_rerouting_without_vehicle_state_is_refused():
    with pytest.raises(vecsim.InputError, match="track_vehicles=True"):
        create_simulation("urban").links["dsrc"].cut(reroute=True)


@pytest.mark.parametrize("name", SYSTEMS)
def test_a_restored_snapshot_repeats_the_run(name):
    expected, simulation = create_simulation(name).run(), create_simulation(name)
    simulation.env.run(simulation.scenario.duration * 0.4123)
    snapshot = simulation.take_snapshot()
    simulation.links["mmwave"].cut()
    assert simulation.run().summary["types"] != expected.summary["types"]
    for target in simulation, create_simulation(name):
        target.restore_snapshot(pickle.loads(pickle.dumps(snapshot)))
        actual = target.run()
        assert_same_tasks(actual, expected)
        assert actual.summary["types"] == expected.summary["types"]
        pd.testing.assert_frame_equal(actual.timeline, expected.timeline)


def test_a_snapshot_with_a_long_queue_grows_the_pool():
    source, target = (vecsim.Simulation(URBAN, changes=SHORT) for _ in range(2))
    source.links["mmwave"].cut()
    source.env.run(1.5)
    target.restore_snapshot(source.take_snapshot(statistics=False))
    for simulation in source, target:
        simulation.links["mmwave"].restore()
        simulation.env.run(1.9)
    assert target.observe().values.tolist() == source.observe().values.tolist()
    with pytest.raises(vecsim.InputError, match="statistics=False"):
        target.run()


@pytest.mark.parametrize(("key", "value"), [("server.cores", 11), ("seed", 7), ("controller", "eaeo")])
def test_a_snapshot_of_another_scenario_is_refused(key, value):
    snapshot = vecsim.Simulation(URBAN).take_snapshot()
    with pytest.raises(vecsim.InputError, match=f"`{key.partition('.')[0]}` differs"):
        vecsim.Simulation(URBAN, changes={key: value}).restore_snapshot(snapshot)


def test_a_snapshot_holds_a_task_that_was_just_submitted():
    simulation = create_simulation("urban")
    simulation.env.run(1.2)
    simulation.fleet.submit("vr", size="5 Mbit", link="dsrc")
    snapshot, expected = simulation.take_snapshot(), simulation.run()
    simulation.restore_snapshot(snapshot)
    assert_same_tasks(simulation.run(), expected)
    assert expected.tasks.bits.max() == 5e6


class SharedMemoryController:
    """It writes its shares through a view, and returns their base."""

    def __init__(self):
        self.values = np.full((4, 3), 1 / 3)
        self.shares = self.values[0]

    def decide(self, observation):
        self.shares[:] = np.eye(3)[observation.backlog_bits.argmax()]
        return self.values[0], self.values[1:]


@pytest.mark.parametrize("controller", ["sac", SharedMemoryController])
def test_a_snapshot_keeps_a_controllers_array_views(controller):
    simulation = vecsim.Simulation(URBAN, controller, changes=SHORT, log_tasks=True)
    simulation.env.run(0.5)
    snapshot, expected = simulation.take_snapshot(), simulation.run()
    simulation.restore_snapshot(snapshot)
    assert_same_tasks(simulation.run(), expected)
