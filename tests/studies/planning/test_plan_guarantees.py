"""A plan is no worse than its input, holds in steady state, and is feasible only on decided evidence."""

import math
from pathlib import Path

import numpy as np
import pytest

import vecsim
from tests.networks import make_sites, write_trace
from tests.scenarios import make_exponential, make_one_queue
from vecsim.control import create_setup
from vecsim.studies.planning import evaluators, site_planner, site_search, verifiers
from vecsim.studies.planning.confirmation import Schedule
from vecsim.studies.planning.cpu_division import CpuDemand

ROAD = {"count": 1, "highway": {"length": "100 m"}, "step": "1 s"}  # always in range, so it changes no queue
TOPOLOGIES = pytest.mark.parametrize("vehicles", [{"count": 1}, ROAD], ids=["one site", "network"])


@pytest.fixture(autouse=True)
def _use_small_samples(monkeypatch):
    monkeypatch.setattr(evaluators, "_SEARCH_TASKS", 1e5)
    monkeypatch.setattr(verifiers, "_MIN_TASKS", 5e5)
    monkeypatch.setattr(verifiers, "_USUAL_TASKS", 4e6)
    monkeypatch.setattr(site_search, "_TRIAL_TASKS", 3e5)
    monkeypatch.setattr(site_planner, "_SCHEDULE", Schedule(1e6, 1e7))


def make_task(rate, deadline, epsilon=0.05):
    """A task that needs an exponential time of mean 1 ms on a whole core."""
    return {
        "rate": f"{rate}/s",
        "size": make_exponential(),
        "cycles_per_bit": 1000,
        "deadline": deadline,
        "epsilon": epsilon,
    }


def make_fixed_controller(**shares):
    return {"name": "fixed", "cpu": shares}


def compute_mm1_miss_rate(arrival_rate, service_rate, deadline_s):
    return math.exp(-max(service_rate - arrival_rate, 0) * deadline_s)


def list_obstacles(result):
    return [(obstacle["type"], obstacle["stage"]) for obstacle in result.summary["obstacles"]]


def make_link_limited_scenario(vehicles, cores, **shares):
    """The link alone is an M/M/1 queue for `bulk`, with a miss rate of exp(-1)."""
    return make_one_queue(
        0,
        vehicles=vehicles,
        tasks={"alert": make_task(400, "10 ms"), "bulk": make_task(400, "10 ms")},
        links={"cv2i": {"rate": {"alert": "1e15 bit/s", "bulk": "500 kbit/s"}}},
        server={"cores": cores, "core_frequency": "0.25 GHz", "execution": "pooled"},
        controller=make_fixed_controller(**shares),
    )


@TOPOLOGIES
@pytest.mark.parametrize("alert_share", [0.8, 0.5])
def test_link_limited_type_leaves_cpu_to_the_other(vehicles, alert_share):
    result = vecsim.plan(make_link_limited_scenario(vehicles, 4, alert=alert_share, bulk=1 - alert_share))
    assert result.failed and list_obstacles(result) == [("bulk", "link" if "highway" in vehicles else "cv2i")]
    assert compute_mm1_miss_rate(400, 1000 * result.scenario.fixed_allocation.cpu_share[0], 0.01) < 0.05
    assert result.summary["types"]["alert"]["meets_target"] == "yes"


@TOPOLOGIES
def test_cores_are_sized_despite_a_link_limited_type(vehicles):
    result = vecsim.plan(make_link_limited_scenario(vehicles, 2, alert=0.5, bulk=0.5), minimise="server.cores")
    cores = result.scenario.server.cores
    alert_rate, bulk_rate = 250 * cores * result.scenario.fixed_allocation.cpu_share
    assert 5 <= cores <= 7  # alert needs 2.8 cores, and bulk over 1.6 for a stable queue
    assert compute_mm1_miss_rate(400, alert_rate, 0.01) < 0.05 and bulk_rate > 400
    assert [name for name, _ in list_obstacles(result)] == ["bulk"]


@TOPOLOGIES
def test_served_type_keeps_its_target_when_only_one_fits(vehicles):
    """Type a needs a share of 0.7, and b one of 0.4."""
    tasks = {"a": make_task(400, "10 ms"), "b": make_task(100, "10 ms")}
    result = vecsim.plan(
        make_one_queue(0, vehicles=vehicles, tasks=tasks, controller=make_fixed_controller(a=0.8, b=0.2))
    )
    share_a, share_b = result.scenario.fixed_allocation.cpu_share
    assert compute_mm1_miss_rate(400, 1000 * share_a, 0.01) < 0.05 and share_b >= 0.2
    assert list_obstacles(result) == [("b", "cpu")]


@TOPOLOGIES
def test_plan_costs_no_more_than_an_input_just_under_its_target(vehicles):
    share = (200 - math.log(0.92 * 0.2) / 0.01) / 1000
    tasks = {"a": make_task(200, "10 ms", 0.2)}
    result = vecsim.plan(make_one_queue(0, vehicles=vehicles, tasks=tasks, controller=make_fixed_controller(a=share)))
    (planned_share,) = result.scenario.fixed_allocation.cpu_share
    assert not result.failed and planned_share <= share + 1e-9
    assert compute_mm1_miss_rate(200, 1000 * planned_share, 0.01) < 0.2


@TOPOLOGIES
def test_plan_holds_in_steady_state_despite_a_short_duration(vehicles):
    """From an empty start, no task of these 2 s could miss at any stable share."""
    keys = {"duration": "2 s", "warmup": "0 s", "seed": 5}
    result = vecsim.plan(make_one_queue(0, vehicles=vehicles, tasks={"a": make_task(40, "1.5 s")}, **keys), out="plan")
    service_rate = 1000 * result.scenario.fixed_allocation.cpu_share[0]
    assert not result.failed and compute_mm1_miss_rate(40, service_rate, 1.5) < 0.05 and service_rate < 50
    saved = vecsim.load("plan/scenario.yaml")
    assert (saved.duration, saved.warmup, saved.seed) == (2, 0, 5)
    assert "replications" not in saved.model_fields_set


@TOPOLOGIES
def test_overloaded_queue_with_a_limit_is_feasible(vehicles):
    server = {"cores": 1, "core_frequency": "1 GHz", "queue_limit": 6}
    scenario = make_one_queue(0, vehicles=vehicles, tasks={"a": make_task(1400, "1 s", 0.45)}, server=server)
    result = vecsim.plan(scenario | {"controller": "eaeo"})
    load = 1.4 / result.scenario.fixed_allocation.cpu_share[0]
    blocking = (1 - load) * load**6 / (1 - load**7)  # of M/M/1/6
    assert not result.failed and blocking < 0.45
    assert result.summary["types"]["a"]["miss_rate"] == pytest.approx(blocking, rel=0.02)


def test_overloaded_link_with_a_limit_is_feasible():
    links = {"cv2i": {"rate": "100 kbit/s", "queue_limit": 6}}
    result = vecsim.plan(make_one_queue(0, tasks={"a": make_task(140, "2 s", 0.45)}, links=links, controller="eaeo"))
    assert not result.failed and result.summary["types"]["a"]["miss_rate"] > 1 - 1 / 1.4


def test_undecided_target_is_infeasible_and_keeps_the_input_share():
    tasks = {"a": make_task(200, "100 ms", 1e-15), "b": make_task(100, "20 ms")}
    result = vecsim.plan(make_one_queue(0, vehicles=ROAD, tasks=tasks, controller=make_fixed_controller(a=0.5, b=0.5)))
    assert result.failed and list_obstacles(result) == [("a", "check")]
    assert result.scenario.fixed_allocation.cpu_share[0] >= 0.5 > result.scenario.fixed_allocation.cpu_share[1]
    assert "confirmed at 0 of 1" in repr(result)


def test_link_is_named_when_the_server_is_slower_still():
    """An upload takes 0.1 ms on average, and the server at least 1 ms."""
    scenario = make_one_queue(0, vehicles=ROAD, tasks={"a": make_task(100, "0.05 ms")})
    assert list_obstacles(vecsim.plan(scenario | {"links": {"cv2i": {"rate": "10 Mbit/s"}}})) == [("a", "link")]


def make_two_site_scenario(positions, **keys):
    vehicles = write_trace({str(index): [(x, 0)] * 20 for index, x in enumerate(positions)})
    scenario = make_one_queue(
        0, vehicles=vehicles, sites=make_sites((0, 0), (5000, 0)), tasks={"a": make_task(20, "10 ms")}
    )
    return scenario | {"duration": "20 s", "links": {"cv2i": {"rate": "1e15 bit/s", "range": "500 m"}}} | keys


def test_overall_target_survives_a_site_without_coverage():
    """One vehicle in 25 has no link, which leaves the others a miss rate of 0.0104."""
    result = vecsim.plan(make_two_site_scenario([20] * 24 + [9000]))
    assert list_obstacles(result) == [("a", "coverage")] and result.summary["types"]["a"]["meets_target"] == "yes"
    share = result.scenario.at_site(0).fixed_allocation.cpu_share[0]
    assert 0.04 + 0.96 * compute_mm1_miss_rate(480, 1000 * share, 0.01) < 0.05


def test_network_plan_is_a_controller_on_the_scenarios_own_cores():
    server = {"cores": 8, "core_frequency": "0.25 GHz", "execution": "pooled"}
    scenario = make_two_site_scenario([20] * 20 + [5020] * 4, server=server, cost={"energy": 1})
    plan = vecsim.plan(scenario, out="shares")
    assert (
        vecsim.run(scenario, "shares", replications=2).summary["sites"]
        == (vecsim.run(plan.scenario, replications=2).summary["sites"])
    )
    comparison = vecsim.compare(scenario, ["shares", "fixed", "lyapunov"], duration=2, replications=2)
    costs = comparison.results.set_index("controller").cost
    assert costs["shares"] == pytest.approx(plan.summary["cost"]["total"]) and costs["shares"] < costs["fixed"] / 10
    assert not comparison.summary["warnings"]
    sweep = vecsim.sweep(scenario, {"seed": [1, 2]}, controllers=["shares"], duration=2, replications=2, jobs=1)
    assert list(sweep.points.cost) == pytest.approx([costs["shares"]] * 2)

    sized = vecsim.plan(scenario, minimise="server.cores", out="cores")
    assert sized.summary["sized"] == {"server.cores": {"1": 3, "2": 2}}  # for 2.8 and 1.5
    summary = vecsim.run(scenario, "cores", duration=2, replications=2).summary
    assert [site["cores"] for site in summary["sites"]] == [8, 8]
    assert "site 1 has 8 and not 3, site 2 has 8 and not 2" in summary["warnings"][0]
    on_planned_cores = vecsim.compare(Path("cores/scenario.yaml"), ["cores", "lyapunov"], duration=2, replications=2)
    assert not on_planned_cores.summary["warnings"]

    with pytest.raises(vecsim.InputError, match="no allocation for site 'depot'"):
        vecsim.run(scenario, "shares", changes={"sites.1.name": "depot"})
    with pytest.raises(vecsim.InputError, match="would have no effect"):
        vecsim.run(scenario, "shares", changes={"controller.cpu.a": 0.9})


def test_cpu_division_never_takes_a_needed_share_from_a_type_with_priority():
    rng = np.random.default_rng(1)
    required, reference = rng.exponential(0.3, (2000, 4)), rng.dirichlet(np.ones(5), 2000)[:, :4]
    is_savable, is_protected = rng.random((2, 2000, 4)) < [[[0.7]], [[0.3]]]
    shares = CpuDemand(required, reference, is_savable, is_protected).divide_cpu(np.ones(2000))
    assert shares.sum(axis=1).max() <= 1 + 1e-9
    assert (shares >= np.minimum(required, reference))[is_savable | is_protected].all()
    all_fit = (required * (is_savable | is_protected)).sum(axis=1, keepdims=True) <= 1
    assert (shares >= required)[is_savable & all_fit].all()


@pytest.mark.parametrize(("is_urgent", "expected"), [(False, [0.95, 0.05]), (True, [0.99, 0.01])])
def test_only_a_missed_target_displaces_an_unsavable_type(is_urgent, expected):
    is_savable, shares, budgets = np.array([[True, False]]), np.array([[0.9, 0.1]]), np.ones(1)
    demand = CpuDemand(np.array([[0.9, 0.05]]), shares, is_savable, is_savable)
    demand.raise_shares(shares, np.array([[0.09, 0]]), budgets, np.array([is_urgent]))
    assert demand.divide_cpu(budgets)[0] == pytest.approx(expected)


@pytest.mark.parametrize("schedule", [Schedule(1, 1), Schedule(1e6, 1e9), Schedule(1e7, 2e8, 1.5, 0.5)])
def test_interim_analyses_share_one_error_probability(schedule):
    counts, fractions = zip(*schedule.list_analyses(create_setup(make_one_queue(0.5))), strict=True)
    assert counts[0] >= 8 and (np.diff(counts) > 0).all() and sum(fractions) == pytest.approx(1)
