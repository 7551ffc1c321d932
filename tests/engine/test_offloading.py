"""Decisions for each task, the backhaul and reserved CPU."""

from pathlib import Path

import gymnasium
import networkx as nx
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import vecsim
from tests.networks import write_trace
from tests.plain_network import Job, PlainNetwork
from tests.scenarios import MULTIHOP


def load_stationary_multihop(**changes):
    """Three vehicles by each of multihop's sites."""
    vehicles = write_trace({str(k): [(200 + 400 * (k % 8), 0)] * 40 for k in range(24)}) | {
        "cpu": {"frequency": "1.5 GHz"}
    }
    base = {"vehicles": vehicles, "duration": "40 s", "warmup": "0 s", "links": {"cv2i": {"rate": "80 Mbit/s"}}}
    return vecsim.load(MULTIHOP, base | {"tasks.planning": None, "tasks.video.rate": "1/s"} | changes)


class RandomController:
    def __init__(self):
        self.rng, self.decisions = np.random.default_rng(3), []

    def offload(self, situation):
        rng, task = self.rng, situation.task
        choice = (
            rng.choice(np.flatnonzero(situation.targets["allowed"])),
            rng.choice([0, 1, rng.random(), rng.random()]),
            rng.random(),
        )
        self.decisions.append(
            (Job(len(self.decisions), task["time"], int(task["vehicle"]), task["bits"], task["cycles"]), choice)
        )
        return choice


@pytest.mark.parametrize(
    "backhaul",
    [
        {"topology": "line"},
        {"topology": "mesh"},
        {
            "edges": [
                {"between": pair, "latency": f"{k * k + 1} ms"}
                for k, pair in enumerate(map(list, ["AB", "BC", "CD", "DA", "AE", "EF", "FG", "GH", "HC"]))
            ]
        },
    ],
)
@pytest.mark.parametrize("execution", ["reserved", "per_core", "pooled"])
def test_times_equal_the_plain_models(backhaul, execution):
    server = {"cores": 1 if execution == "reserved" else 2, "core_frequency": "6 GHz", "execution": execution}
    scenario = load_stationary_multihop(backhaul=backhaul | {"rate": "30 Mbit/s"}, server=server)
    actual = vecsim.run(scenario, controller := RandomController(), log_tasks=True).tasks
    jobs, choices = zip(*controller.decisions, strict=True)
    plain = PlainNetwork(
        scenario, jobs, lambda vehicle, _: (vehicle % 8, 80e6), lambda job, *_: choices[job.serial], 6e6
    )
    expected = sorted(plain.run().ended, key=lambda job: job.arrival_time)
    actual = actual[actual.finished_s <= scenario.duration]
    assert len(expected) > 1000
    np.testing.assert_allclose(
        actual[["born_s", "finished_s"]], [(job.arrival_time, job.finished) for job in expected], rtol=0, atol=1e-9
    )


def test_local_tasks_are_an_mg1_queue():
    summary = vecsim.run(load_stationary_multihop(events=[], duration="40 s"), "local", replications=200).summary
    mean, square = 0.6, 0.6**2 + 0.4**2 / 12
    assert summary["types"]["video"]["mean_s"] == pytest.approx(mean + square / (2 * (1 - mean)), rel=0.06)
    assert summary["vehicle_watts"] == pytest.approx(24 * 0.9e9 * 1e-27 * 1.5e9**2, rel=0.01)
    assert summary["cost"]["energy"] == pytest.approx(summary["vehicle_watts"])


def test_a_site_draws_power_for_what_is_reserved():
    result = vecsim.run(
        load_stationary_multihop(events=[]),
        "nearest",
        changes={"controller.share": 1, "controller.cpu_ratio": 1},
        log_tasks=True,
    )
    gigahertz = result.tasks.site.map(dict(zip("ABCDEFGH", [6, 8, 4, 5, 10, 3, 9, 7], strict=True))).astype(float)
    joules = (result.tasks.bits * 150 * 1e-27 * (gigahertz * 1e9) ** 2)[result.tasks.finished_s <= 40].sum()
    assert result.summary["cost"]["energy"] * 40 == pytest.approx(joules, rel=0.01)


class SecondSiteController:
    """From the first site to the second, or else locally."""

    def __init__(self):
        self.hops = {}

    def offload(self, situation):
        task, second = situation.task, situation.targets[2]
        if task["site"] == 1:
            self.hops[task["time"]] = second["hops"] if second["allowed"] else None
        return vecsim.Offload(2 if task["site"] == 1 and second["allowed"] else 0)


@pytest.mark.parametrize(("topology", "detour"), [("ring", 7), ("line", None)])
def test_routes_avoid_a_failed_link(topology, detour):
    events = [{"at": "10 s", "duration": "10 s", "fail": {"backhaul": ["B", "A"]}}]
    result = vecsim.run(
        load_stationary_multihop(events=events, **{"backhaul.topology": topology}), controller := SecondSiteController()
    )
    assert {(10 <= time < 20, hops) for time, hops in controller.hops.items()} == {(False, 1), (True, detour)}
    assert (result.backhaul.load > 0.05).sum() == 1 + (detour or 0)


@pytest.mark.parametrize("name", ["random", "least-loaded", "earliest-finish"])
def test_tasks_balance_through_failures(name):
    events = [
        {"at": f"{5 * k + 6} s", "duration": "2.5 s", "fail": what}
        for k, what in enumerate([{"site": "E"}, {"backhaul": ["C", "D"]}, {"link": "mmwave"}, {"site": "B"}])
    ]
    changes = {"events": events, "backhaul.cloud": {"frequency": "50 GHz", "gateways": ["D"]}, "server.queue_limit": 3}
    result = vecsim.run(MULTIHOP, name, changes=changes, log_tasks=True)
    counts = result.summary["tasks"]
    ended = result.tasks[result.tasks.finished_s <= result.scenario.duration]
    assert counts["generated"] == len(ended) + counts["in_flight"]
    assert counts["dropped"] == ended.dropped.sum() > 0
    assert result.summary["targets"]["cloud"] > 0
    assert set(result.tasks.query("16 < born_s < 18.5").target) == {"vehicle"}


def test_graphml_gives_the_same_as_a_line():
    nx.write_graphml(nx.path_graph("ABCDEFGH"), "links.graphml")
    changes = {"backhaul.topology": None, "backhaul.file": "links.graphml"}
    vecsim.run(MULTIHOP, changes=changes, out="saved")
    Path("links.graphml").unlink()
    assert vecsim.run("saved/scenario.yaml").summary["types"] == vecsim.run(MULTIHOP).summary["types"]


def test_a_rule_decides_as_python_does():
    class Compiled:
        constants = (0.4,)

        @staticmethod
        def rule(task, targets, constants, u):
            return int(task.site), constants[0], 0.5

    class Plain:
        def offload(self, situation):
            return situation.task["site"], 0.4, 0.5

    compiled, plain = (vecsim.run(MULTIHOP, controller, replications=2) for controller in (Compiled, Plain))
    assert compiled.summary["types"] == plain.summary["types"]


@pytest.mark.parametrize(
    ("decision", "message"),
    [
        ((9, 1, 1), "the target is 9"),
        ((1.5, 1, 1), "target is 1.5"),
        ((1, np.nan, 1), "share is nan"),
        ((1, 1, 2), "ratio 2"),
        (3, "returned 3"),
    ],
)
def test_illegal_decision_error_names_the_value(decision, message):
    class IllegalController:
        def offload(self, situation):
            return decision

    with pytest.raises(vecsim.ControllerError, match=f"illegal decision at .* s: .*{message}"):
        vecsim.run(MULTIHOP, IllegalController)


def test_reserved_execution_needs_a_per_task_controller():
    with pytest.raises(vecsim.InputError, match="a decision for each task"):
        vecsim.run(MULTIHOP, "lyapunov")


def test_the_environments_rewards_add_up_to_the_delays():
    changes = {"duration": "20 s", "warmup": "0 s"}
    check_env(gymnasium.make("vecsim/Offloading-v0", scenario=MULTIHOP, changes=changes).unwrapped)
    envs = gymnasium.make_vec("vecsim/Offloading-v0", 1, scenario=MULTIHOP, changes=changes)
    envs.reset(seed=1)
    total, steps, is_over, arrival_times = 0.0, 0, False, []
    while not is_over:
        arrival_times.append(envs.situations.task["time"][0])
        if steps == 99:
            assert envs.final_delays(99).max() < 10
        _, rewards, _, is_over, _ = envs.step({"target": envs.situations.task["site"], "ratios": [[0.5, 1]]})
        total, steps = total + rewards[0], steps + 1
    log = vecsim.run(
        MULTIHOP, "nearest", changes=changes | {"controller.share": 0.5, "controller.cpu_ratio": 1}, log_tasks=True
    ).tasks.query("finished_s <= 20")
    delays, arrival_times = envs.final_delays(steps)[:, 0], np.array(arrival_times)
    assert delays[np.isin(arrival_times, log.born_s)] == pytest.approx(log.delay_s.to_numpy())
    assert -total == pytest.approx(
        log.delay_s.sum() + (arrival_times[-1] - arrival_times[~np.isin(arrival_times, log.born_s)]).sum(), rel=0.01
    )


def test_routes_that_tie_are_all_described():
    """On a grid of equal links, a route is as long as the streets between its ends."""

    class RouteChecker:
        def offload(self, situation):
            site, seen = int(situation.task["site"]) - 1, situation.targets[1:]
            blocks = abs(np.arange(8) // 4 - site // 4) + abs(np.arange(8) % 4 - site % 4)
            assert seen["hops"].tolist() == blocks.tolist()
            assert seen["route_latency"] == pytest.approx(blocks * 0.001)
            assert (seen["route_wait"] <= blocks * situation.edges["wait"].max() + 1e-12).all()
            waits.append(seen["route_wait"].max())
            return 8 - site, 1.0, 1.0

    waits, edges = [], ["AB", "BC", "CD", "EF", "FG", "GH", "AE", "BF", "CG", "DH"]
    vecsim.run(
        load_stationary_multihop(backhaul={"edges": list(map(list, edges)), "rate": "50 Mbit/s"}),
        RouteChecker(),
        duration=5,
    )
    assert max(waits) > 0
