import math

import pytest

import vecsim
from tests.scenarios import URBAN, make_exponential, make_one_queue

# M/M/1 meets a 10 ms deadline 99% of the time once its service rate is this far above its arrival rate.
SPARE_RATE = math.log(100) / 0.01


def test_the_plan_for_mm1_is_the_closed_form(cli, short_searches):
    result = vecsim.plan(make_one_queue(0.2, make_exponential()), out="a")
    assert 1 < result.scenario.fixed_allocation.cpu_share[0] * 1000 / (200 + SPARE_RATE) < 1.03
    assert "Every type meets" in cli("run", "a/scenario.yaml", "--duration", "20000s", "--seed", 9).stdout
    assert (
        vecsim.run(make_one_queue(0.2, make_exponential()), "a", duration=2).summary["allocation"]
        == result.summary["allocation"]
    )


def test_the_most_vehicles_and_the_fewest_cores_for_mm1(short_searches):
    scenario = make_one_queue(0.01, make_exponential(), vehicles={"count": 40})
    assert (
        0.96 < vecsim.plan(scenario, maximise="vehicles.count").scenario.vehicles.count * 10 / (1000 - SPARE_RATE) < 1
    )
    pooled = {"server.execution": "pooled", "server.core_frequency": "0.1 GHz"}
    assert vecsim.plan(scenario, minimise="server.cores", changes=pooled).summary["sized"] == {"server.cores": 9}


def test_the_plan_for_urban_is_cheap_and_holds_on_a_new_seed():
    result = vecsim.plan(URBAN)
    assert result.summary["cost"]["total"] <= 255
    assert (vecsim.run(result.scenario, duration=6000, seed=77).types.miss_rate < 0.01).all()


def test_a_bound_certifies_a_plan_at_any_epsilon():
    links = {"dsrc": {"rate": "0.5 Mbit/s"}, "cv2i": {"rate": "5 Mbit/s"}}
    scenario = make_one_queue(0.3, links=links, cost={"data": 1}, controller="eaeo")
    changes = {"tasks.a.epsilon": 1e-9, "tasks.a.deadline": "60 ms"}
    planned = vecsim.plan(scenario, by="bound", changes=changes).scenario
    assert 0.058 < vecsim.bound(planned).summary["types"]["a"]["bounds_s"]["martingale"] <= 0.06
    assert 0 < planned.fixed_allocation.link_split[0, 0] < 1
    with pytest.raises(vecsim.InputError, match=r"`tasks.a.epsilon` is under 1e-14. Use `--by bound`"):
        vecsim.plan(scenario, changes=changes | {"tasks.a.epsilon": 1e-15})


@pytest.mark.parametrize(
    ("changes", "obstacle"),
    [
        ({"tasks.vr.deadline": "2 ms"}, ("vr", "cpu")),
        ({"vehicles.count": 120}, ("game", "cpu")),
        ({"links.mmwave": None, "links.dsrc": None, "links.cv2i.rate": "25 Mbit/s"}, ("vr", "cv2i")),
    ],
)
def test_infeasible_plan_reports_bottleneck_stage(changes, obstacle, short_searches):
    result = vecsim.plan(URBAN, changes=changes, out="a")
    assert result.failed and obstacle in [(each["type"], each["stage"]) for each in result.summary["obstacles"]]
    with pytest.raises(vecsim.InputError, match="found no allocation"):
        vecsim.run(URBAN, "a")
