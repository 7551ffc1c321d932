"""Plans with shared cores, disciplines, `drop_late`, duplication, access categories and the traffic models."""

import math
from pathlib import Path

import numpy as np
import pytest

import vecsim
from tests.exact_queues import INSTANT_SERVER
from tests.scenarios import ROOT, make_exponential
from tests.studies.planning.test_plan_models import (
    EPSILON,
    FAST_LINK,
    SPARE_RATE,
    get_share,
    make_scenario,
    measure_miss_rate,
)
from vecsim.core.distributions import Constant, Exponential
from vecsim.studies.planning import evaluators, mean_traffic, site_planner, site_search, verifiers
from vecsim.studies.planning.confirmation import Schedule

SHARED_SERVER = {"cores": 1, "core_frequency": "1 GHz", "execution": "shared"}
PRIORITY_KEYS = {"discipline": "priority", "preemptive": True}
DELAYED_LINK = FAST_LINK | {"access_delay": make_exponential("4 ms")}
LINK_MISS_RATE = math.exp(-10 / 4)  # of DELAYED_LINK, at a deadline of 10 ms


@pytest.fixture(autouse=True)
def _use_smaller_samples(small_samples, monkeypatch):
    monkeypatch.setattr(evaluators, "_SEARCH_TASKS", 1e5)
    monkeypatch.setattr(verifiers, "_USUAL_TASKS", 2e6)
    monkeypatch.setattr(verifiers, "_MIN_TASKS", 2e5)


def make_two_types(first_keys, second_keys, vehicle_count=20, **keys):
    scenario = make_scenario(vehicle_count, **keys)
    task = scenario["tasks"]["a"]
    return scenario | {"tasks": {"a": task | first_keys, "b": task | second_keys}}


def make_duplicating_scenario(epsilon, cancel_copies=True, **keys):
    """All tasks on the paid link cost 2 per second."""
    task_keys = {"epsilon": epsilon, "duplicate": ["free", "paid"], "cancel_copies": cancel_copies}
    links = {"free": DELAYED_LINK, "paid": DELAYED_LINK | {"price": 10}}
    return make_scenario(20, "1 kbit", task_keys, links=links, server=INSTANT_SERVER, cost={"energy": 0}) | keys


def make_trace_scenario(columns):
    rows = [",".join(columns), *(",".join(map(str, row)) for row in zip(*columns.values(), strict=True))]
    Path("tasks.csv").write_text("\n".join(rows))
    scenario = make_scenario(duration="20 s", warmup="0 s")
    task = {"source": "trace", "trace": str(Path("tasks.csv").resolve()), "size": "1 kbit", "cycles_per_bit": 1000}
    scenario["tasks"]["a"] = task | {"epsilon": EPSILON} | ({} if "deadline" in columns else {"deadline": "10 ms"})
    return scenario


def get_total_share(result):
    return result.scenario.fixed_allocation.cpu_share.sum()


def get_duplication(result):
    duplication = result.scenario.fixed_allocation.duplication
    return 1.0 if duplication is None else duplication[0]


def assert_targets_hold_on_fresh_seed(result, **changes):
    assert not result.failed, result.summary["obstacles"]
    types = vecsim.run(result.scenario, seed=99, changes=changes).summary["types"]
    assert all(entry["miss_rate"] < entry["epsilon"] for entry in types.values())


def test_shared_cores_need_the_total_share_of_one_mm1_queue():
    result = vecsim.plan(make_two_types({}, {"deadline": "100 ms"}, server=SHARED_SERVER))
    assert not result.failed and 1 < 1000 * get_total_share(result) / (400 + SPARE_RATE) < 1.06


def test_preemptive_priority_sizes_the_cpu_for_the_urgent_type_alone():
    scenario = make_two_types({"priority": 0}, {"deadline": "1 s", "rate": "5/s"}, server=SHARED_SERVER | PRIORITY_KEYS)
    result = vecsim.plan(scenario)
    assert not result.failed and 1 < 1000 * get_total_share(result) / (200 + SPARE_RATE) < 1.08


@pytest.mark.parametrize("discipline", ["edf", "processor_sharing"])
def test_plan_under_a_discipline_holds_and_is_tight(discipline):
    result = vecsim.plan(make_two_types({}, {"deadline": "30 ms"}, server=SHARED_SERVER | {"discipline": discipline}))
    assert_targets_hold_on_fresh_seed(result)
    assert measure_miss_rate(result, **{"controller.cpu": 0.9 * get_total_share(result)}) > EPSILON


def test_fewest_shared_cores_follow_the_total_load():
    server = SHARED_SERVER | {"cores": 6}
    scenario = make_two_types({"deadline": "30 ms"}, {"deadline": "30 ms"}, 130, server=server)
    result = vecsim.plan(scenario, minimise="server.cores")
    assert not result.failed and result.summary["sized"] == {"server.cores": 3}


@pytest.mark.parametrize(
    "keys",
    [
        {"server": SHARED_SERVER | PRIORITY_KEYS},
        {"server": INSTANT_SERVER, "links": {"uplink": {"model": "queue", "rate": "1 Mbit/s"} | PRIORITY_KEYS}},
    ],
    ids=["cpu", "link"],
)
@pytest.mark.parametrize("second_keys", [{"rate": "45/s"}, {"deadline": "0.1 ms"}], ids=["overload", "deadline"])
def test_urgent_type_is_served_beside_an_infeasible_one(keys, second_keys):
    result = vecsim.plan(make_two_types({"priority": 0}, second_keys, **keys))
    assert [obstacle["type"] for obstacle in result.summary["obstacles"]] == ["b"]
    assert result.summary["types"]["a"]["meets_target"] == "yes"


def test_drop_late_admits_a_load_over_one():
    """An M/M/1 queue that drops at the deadline d loses (1 - r) x / (1 - r x), with x = exp(-mu d (1 - r))."""
    result = vecsim.plan(make_scenario(120, task_keys={"drop_late": True, "epsilon": 0.3}))
    service_rate = 1000 * get_share(result)
    load = 1200 / service_rate
    factor = math.exp(-service_rate * 0.01 * (1 - load))
    assert not result.failed and load > 1.2 and 0.24 < (1 - load) * factor / (1 - load * factor) < 0.3


def test_drop_late_may_shed_more_than_epsilon_of_the_work():
    """The 5% of tasks that are large hold 98% of the work, so the link has a load of 10 and is feasible."""
    size = {"distribution": "empirical", "values": ["1 kbit", "1 Mbit"], "weights": [19, 1]}
    links = {"uplink": {"model": "queue", "rate": "1 Mbit/s", "discipline": "processor_sharing", "price": 1}}
    result = vecsim.plan(make_scenario(20, size, {"drop_late": True}, links=links))
    assert_targets_hold_on_fresh_seed(result)
    assert result.summary["cost"]["data"] < 1  # the dropped bits are refunded


def test_overload_beyond_what_drop_late_allows_is_an_obstacle():
    result = vecsim.plan(make_scenario(120, "1 kbit", {"drop_late": True}))
    (obstacle,) = result.summary["obstacles"]
    assert obstacle["stage"] == "cpu" and "load of 1.20" in obstacle["message"]


@pytest.mark.parametrize(
    ("work", "expected"), [(Constant(5.0), 0.9), (Exponential(5.0), 0.9 + 0.1 * math.log(0.1))], ids=repr
)
def test_trimmed_fraction_is_a_tight_lower_bound(work, expected):
    assert expected - 0.002 < mean_traffic._compute_trimmed_fraction(work, 0.1) <= expected


@pytest.mark.parametrize("cancel_copies", [False, True])
def test_duplication_is_used_only_as_far_as_the_target_needs(cancel_copies):
    """A cancelled copy pays only if it is the first, which is half of the time."""
    result = vecsim.plan(make_duplicating_scenario(0.04, cancel_copies))
    duplication = get_duplication(result)
    miss_rate = (1 - duplication) * LINK_MISS_RATE + duplication * LINK_MISS_RATE**2
    assert not result.failed and 0.028 < miss_rate < 0.04
    assert result.summary["cost"]["data"] == pytest.approx(2 * duplication / (1 + cancel_copies), rel=0.03)


def test_duplication_that_does_not_pay_is_switched_off():
    fixed = {"name": "fixed", "cpu": {"a": 1}, "split": {"free": 1}}
    result = vecsim.plan(make_duplicating_scenario(0.2, controller=fixed))
    assert not result.failed and get_duplication(result) == 0 and result.summary["cost"]["data"] == 0


def test_duplication_meets_a_target_that_no_link_meets_alone():
    result = vecsim.plan(make_duplicating_scenario(0.012))
    assert_targets_hold_on_fresh_seed(result)
    assert get_duplication(result) > 0.93


def test_cancelled_copies_may_overload_a_link():
    """Copies would put a load of 2 on the slow link, but most are cancelled before they start."""
    links = {"free": DELAYED_LINK, "paid": {"model": "queue", "rate": "1 Mbit/s", "access_delay": "8 ms"}}
    result = vecsim.plan(make_duplicating_scenario(0.07, links=links, vehicles={"count": 200}))
    assert_targets_hold_on_fresh_seed(result, duration="100 s")


def test_target_beyond_duplication_reports_a_link_and_the_miss_rate():
    (obstacle,) = vecsim.plan(make_duplicating_scenario(0.003)).summary["obstacles"]
    assert obstacle["stage"] == "access" and "% of its tasks miss the deadline" in obstacle["message"]


def test_plan_relies_on_the_access_categories():
    urgent_keys = {"deadline": "3 ms", "category": "voice"}
    bulk_keys = {"deadline": "1 s", "size": "8 kbit", "category": "background", "cycles_per_bit": 10}
    links = {"wifi": {"model": "csma", "rate": "6 Mbit/s"}}
    server = {"cores": 1, "core_frequency": "4 GHz"}
    result = vecsim.plan(make_two_types(urgent_keys, bulk_keys, size="1 kbit", links=links, server=server))
    assert_targets_hold_on_fresh_seed(result)
    assert measure_miss_rate(result, **{"tasks.a.category": None, "tasks.b.category": None}) > EPSILON


def test_renewal_source_matches_the_mm1_queue():
    scenario = make_scenario(links={"free": FAST_LINK, "paid": FAST_LINK | {"price": 1e3}})
    del scenario["tasks"]["a"]["rate"]
    scenario["tasks"]["a"] |= {"source": "renewal", "interarrival": make_exponential("100 ms")}
    result = vecsim.plan(scenario)
    assert not result.failed and 1 < 1000 * get_share(result) / (200 + SPARE_RATE) < 1.08


def test_independent_cycles_match_the_mm1_queue():
    scenario = make_scenario(size="1 kbit", task_keys={"cycles": make_exponential(1e6)})
    del scenario["tasks"]["a"]["cycles_per_bit"]
    result = vecsim.plan(scenario)
    assert not result.failed and 1 < 1000 * get_share(result) / (200 + SPARE_RATE) < 1.08


def test_jitter_costs_cpu_that_a_periodic_source_does_not_need():
    task_keys = {"source": "periodic", "rate": "100/s", "deadline": "8 ms"}
    regular, jittered = (
        vecsim.plan(make_scenario(1, "1 kbit", task_keys | keys, environment_seed=1))
        for keys in ({}, {"jitter": "4.5 ms"})
    )
    assert_targets_hold_on_fresh_seed(jittered)
    assert not regular.failed and 0.125 <= get_share(regular) < 0.13 < get_share(jittered)


def test_trace_plan_serves_its_bursts_within_the_window():
    """Five tasks of 1 ms arrive together, so the last one needs half of the CPU to end within 10 ms."""
    result = vecsim.plan(make_trace_scenario({"time": np.repeat(np.arange(200) / 10, 5)}))
    assert not result.failed and result.summary["estimand"] == "window" and result.scenario.duration == 20
    assert 0.5 <= get_share(result) < 0.52


def test_trace_plan_follows_the_deadline_of_each_row():
    """Half of the rows have a deadline of 4 ms, which takes a quarter of the CPU."""
    result = vecsim.plan(make_trace_scenario({"time": np.arange(400) / 20, "deadline": np.tile([0.004, 0.04], 200)}))
    assert not result.failed and 0.25 <= get_share(result) < 0.27


def test_overload_during_the_warmup_of_a_trace_is_no_obstacle():
    """The mean load over the whole trace is 1.5, but `drop_late` has cleared it before the window."""
    scenario = make_trace_scenario({"time": np.append(np.zeros(3000), 0.1 + np.arange(38) / 20)})
    scenario["tasks"]["a"]["drop_late"] = True
    result = vecsim.plan(scenario | {"warmup": "0.1 s", "duration": "2 s"})
    assert not result.failed and 0.1 <= get_share(result) < 0.11


def test_most_vehicles_is_refused_for_a_trace():
    with pytest.raises(vecsim.InputError, match=r"--max.*`tasks\.a\.trace`"):
        vecsim.plan(make_trace_scenario({"time": [0, 1]}), maximise="vehicles.count")


@pytest.mark.parametrize(
    "scenario",
    [
        make_scenario(server=SHARED_SERVER),
        make_scenario(server=SHARED_SERVER | {"discipline": "edf"}),
        make_scenario(task_keys={"drop_late": True}),
        make_scenario(task_keys={"source": "periodic", "jitter": "1 ms"}),
    ],
)
def test_plan_by_bound_meets_its_target_in_simulation(scenario):
    result = vecsim.plan(scenario, by="bound", jobs=1)
    measured = vecsim.run(result.scenario, jobs=1).summary["types"]["a"]
    assert not result.failed and measured["meets_target"] == "yes" and measured["bound_verdict"] == "holds"


@pytest.mark.parametrize(
    ("scenario", "key"),
    [
        (make_scenario(server=SHARED_SERVER | {"discipline": "processor_sharing"}), "server.discipline"),
        (make_scenario(task_keys={"size": {"distribution": "pareto", "mean": "1 kbit", "shape": 3}}), "tasks.a.size"),
    ],
)
def test_plan_by_bound_is_refused_by_key(scenario, key):
    with pytest.raises(vecsim.InputError, match=f"--by bound.*`{key}`"):
        vecsim.plan(scenario, by="bound")


def test_task_graph_is_refused_by_key():
    with pytest.raises(vecsim.InputError, match=r"`controller: fixed`.*`tasks\.\w+\.graph`"):
        vecsim.plan(ROOT / "scenarios" / "perception.yaml")


@pytest.fixture
def small_network_samples(monkeypatch):
    monkeypatch.setattr(site_search, "_TRIAL_TASKS", 2e5)
    monkeypatch.setattr(site_planner, "_SCHEDULE", Schedule(5e5, 5e6))


@pytest.mark.usefixtures("small_network_samples")
def test_network_plan_searches_the_total_share_of_shared_cores():
    vehicles = {"count": 20, "highway": {"length": "200 m"}}
    result = vecsim.plan(make_two_types({}, {"deadline": "100 ms"}, server=SHARED_SERVER, vehicles=vehicles))
    assert not result.failed and 1 < 1000 * get_total_share(result) / (400 + SPARE_RATE) < 1.15


@pytest.mark.usefixtures("small_network_samples")
@pytest.mark.parametrize(("epsilon", "expected"), [(0.3, 0), (0.04, 1)])
def test_network_plan_duplicates_only_if_no_split_suffices(epsilon, expected):
    result = vecsim.plan(make_duplicating_scenario(epsilon, vehicles={"count": 20, "highway": {"length": "200 m"}}))
    assert not result.failed and get_duplication(result) == expected


@pytest.mark.usefixtures("small_network_samples")
def test_network_plan_admits_a_load_over_one_under_drop_late():
    vehicles = {"count": 120, "highway": {"length": "200 m"}}
    result = vecsim.plan(make_scenario(task_keys={"drop_late": True, "epsilon": 0.3}, vehicles=vehicles))
    assert not result.failed and get_share(result) < 1
