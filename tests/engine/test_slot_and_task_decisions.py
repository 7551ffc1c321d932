"""A per-slot controller beside a per-task one."""

import pytest

import vecsim
from tests.networks import make_sites, write_trace


def load_two_sites(**keys):
    """All vehicles are at the first site."""
    task = {"rate": "100/s", "size": "10 kbit", "cycles_per_bit": 300, "deadline": "50 ms"}
    return {
        "vehicles": write_trace({"a": [(0, 0)] * 4, "b": [(5, 0)] * 4}, step=25) | {"cpu": {"frequency": "2 GHz"}},
        "sites": make_sites((0, 0), (400, 0)),
        "tasks": {"a": task},
        "links": {"cv2i": {"rate": "50 Mbit/s"}, "dsrc": {"rate": "50 Mbit/s"}},
        "backhaul": {"topology": "line", "rate": "1 Gbit/s"},
        "server": {"cores": 2, "core_frequency": "3 GHz"},
    } | keys


class SecondSite:
    @staticmethod
    def rule(task, targets, constants, u):
        return 2, 1.0, 1.0


def test_the_link_is_independent_of_a_rules_draw():
    controller = {"name": "fixed", "cpu": {"a": 1}, "split": {"dsrc": 0.3, "cv2i": 0.7}}
    log = vecsim.run(load_two_sites(controller=controller, offloading="random"), log_tasks=True).tasks
    for target in "1", "2":
        assert (log.link[log.target == target] == "dsrc").mean() == pytest.approx(0.3, abs=0.03)


def test_lyapunov_learns_to_serve_tasks_from_another_site():
    scenario = load_two_sites(controller="lyapunov", offloading="nearest", warmup="30 s")
    summary = vecsim.run(scenario, SecondSite, replications=1).summary
    assert summary["targets"]["2"] == 1
    assert summary["types"]["a"]["miss_rate"] < 0.015
