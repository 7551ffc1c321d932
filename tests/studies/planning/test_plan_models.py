"""Plans for one site with stationary vehicles: named links, other sources, events, CSMA and plug-in models."""

import math

import pytest
from scipy.optimize import brentq

import vecsim
from benchmarks.rare_causes import compute_periodic_tail
from tests.exact_queues import INSTANT_SERVER
from tests.scenarios import MULTIHOP, make_exponential, make_one_queue
from vecsim.models import ArrivalModel, draw_exponential, register_model
from vecsim.studies.planning.mean_traffic import estimate_mean_traffic

EPSILON = 0.1
SPARE_RATE = -math.log(EPSILON) / 0.01  # by which M/M/1's service rate must exceed its arrival rate, for 10 ms
FAST_LINK = {"model": "dedicated", "rate": "1e12 bit/s"}


pytestmark = pytest.mark.usefixtures("small_samples")


def make_scenario(vehicle_count=20, size=None, task_keys=None, **keys):
    """Each vehicle makes 10 tasks a second, which take 1 ms of the CPU on average."""
    scenario = make_one_queue(0.01, size or make_exponential(), vehicles={"count": vehicle_count}, controller="eaeo")
    scenario["tasks"]["a"] |= {"epsilon": EPSILON} | (task_keys or {})
    return scenario | keys


def get_share(result):
    return result.scenario.fixed_allocation.cpu_share[0]


def measure_miss_rate(result, **changes):
    """On a seed that the plan has not used."""
    return vecsim.run(result.scenario, seed=99, changes=changes).summary["types"]["a"]["miss_rate"]


def test_most_periodic_vehicles_matches_the_ndd1_queue():
    result = vecsim.plan(
        make_scenario(20, "1 kbit", {"source": "periodic", "deadline": "3 ms"}), maximise="vehicles.count"
    )
    exact_count = max(count for count in range(2, 100) if compute_periodic_tail(count, 100, 2) <= EPSILON)
    count = result.summary["sized"]["vehicles.count"]
    assert not result.failed and 0.85 * exact_count <= count <= exact_count
    assert compute_periodic_tail(count, 100 * get_share(result), 3 * get_share(result) - 1) < EPSILON
    assert result.summary["replications"] >= 50 and f"vehicles.count = {count}" in repr(result)


def test_most_vehicles_during_a_demand_event_is_for_the_window():
    """The demand triples for the second half, which therefore has three quarters of the tasks."""

    def compute_miss_rate(count):
        return sum(weight * math.exp(-(1000 - 10 * count * factor) / 100) for weight, factor in ((0.25, 1), (0.75, 3)))

    events = [{"at": "51 s", "demand": {"factor": 3}}]
    result = vecsim.plan(make_scenario(events=events, duration="101 s"), maximise="vehicles.count")
    limit = brentq(lambda count: compute_miss_rate(count) - EPSILON, 1, 33)
    assert not result.failed and result.summary["estimand"] == "window"
    assert limit - 2.5 < result.scenario.vehicles.count < limit


def test_demand_reduction_makes_a_nominal_overload_feasible():
    result = vecsim.plan(make_scenario(200, events=[{"demand": {"factor": 0.1}}]))
    assert not result.failed and 1 < 1000 * get_share(result) / (200 + SPARE_RATE) < 1.08


def test_type_whose_demand_is_switched_off_meets_its_target():
    scenario = make_scenario(events=[{"demand": {"factor": 0, "type": "b"}}])
    scenario["tasks"]["b"] = scenario["tasks"]["a"]
    result = vecsim.plan(scenario)
    assert not result.failed and result.scenario.fixed_allocation.cpu_share[1] < 0.01


def test_mean_demand_multiplies_overlapping_events_and_skips_periodic_sources():
    events = [{"at": "0 s", "duration": "6 s", "demand": {"factor": 3}}, {"at": "4 s", "demand": {"factor": 2}}]
    scenario = make_scenario(events=events, duration="11 s")
    scenario["tasks"]["b"] = scenario["tasks"]["a"] | {"source": "periodic"}
    assert estimate_mean_traffic(vecsim.load(scenario)).demand_factors == pytest.approx([(9 + 12 + 10) / 10, 1])


def test_most_vehicles_on_csma_follows_the_contended_capacity():
    links = {"wifi": {"model": "csma", "rate": "6 Mbit/s"}}
    scenario = make_scenario(5, "8 kbit", {"deadline": "20 ms"}, links=links, server=INSTANT_SERVER)
    few, many = (estimate_mean_traffic(vecsim.load(scenario, {"vehicles.count": count})) for count in (5, 50))
    assert many.link_rates[0, 0] < few.link_rates[0, 0] < 6e6
    result = vecsim.plan(scenario, maximise="vehicles.count")
    count = result.scenario.vehicles.count
    assert not result.failed and measure_miss_rate(result) < EPSILON
    assert measure_miss_rate(result, **{"vehicles.count": math.ceil(1.25 * count)}) > EPSILON


def test_fewest_cores_with_bursty_sources_is_reported_by_site():
    server = {"cores": 2, "core_frequency": "0.2 GHz", "execution": "pooled"}
    source = {"source": "bursty", "bursts": {"on": "50 ms", "off": "200 ms"}}
    result = vecsim.plan(make_scenario(task_keys=source, server=server), minimise="server.cores")
    summary = result.summary
    assert summary["sized"] == {"server.cores": {"1": 3}} and summary["sites"][0]["cores"] == 3
    assert (summary["feasible"], summary["obstacles"], summary["undecided"]) == (True, [], [])
    assert (summary["by"], summary["core_price"], summary["budget_exhausted"]) == ("simulation", None, False)
    assert 0.6 * EPSILON < measure_miss_rate(result, duration="2000 s") < EPSILON


def test_outage_is_reported_with_its_site_and_cause():
    events = [{"at": "5 s", "duration": "5 s", "fail": {"link": "cv2i"}}]
    result = vecsim.plan(make_scenario(events=events, duration="21 s"))
    (obstacle,) = result.summary["obstacles"]
    assert result.failed and (obstacle["site"], obstacle["type"], obstacle["stage"]) == ("1", "a", "coverage")


def test_cost_includes_the_tasks_that_a_blockage_reroutes():
    links = {"paid": FAST_LINK | {"price": 1000}, "free": FAST_LINK | {"blockage": {"share": 0.2}}}
    result = vecsim.plan(make_scenario(links=links))
    assert not result.failed and result.scenario.fixed_allocation.link_split[0, 1] > 0.99
    assert result.summary["cost"]["data"] == pytest.approx(0.2 * 0.2 * 1000, rel=0.05)


def test_permanently_failed_link_gets_no_traffic():
    links = {"free": FAST_LINK, "dear": FAST_LINK | {"price": 9}, "cheap": FAST_LINK | {"price": 3}}
    result = vecsim.plan(make_scenario(links=links, events=[{"fail": {"link": "free"}}], duration="100 s"))
    assert not result.failed and result.scenario.fixed_allocation.link_split[0] == pytest.approx([0, 0, 1], abs=0.01)


def test_links_fill_in_order_of_price():
    """Each slow link is an M/M/1 queue that can take 70 of the 200 tasks a second at the target."""
    slow_link = {"model": "queue", "rate": f"{SPARE_RATE + 70:.0f} kbit/s"}
    links = {"free": slow_link, "cheap": slow_link | {"price": 1}, "dear": FAST_LINK | {"price": 10}}
    scenario = make_scenario(
        links={name: links[name] for name in ("cheap", "dear", "free")}, server=INSTANT_SERVER, cost={"energy": 0}
    )
    result = vecsim.plan(scenario, by="bound")
    split = result.summary["allocation"]["split"]["a"]
    assert not result.failed and split["free"] > split["cheap"] > split["dear"] > 0
    assert result.summary["cost"]["data"] == pytest.approx(0.2 * (split["cheap"] + 10 * split["dear"]))
    assert (
        sum(split[name] * math.exp(-(SPARE_RATE + 70 - 200 * split[name]) / 100) for name in links if name != "dear")
        < EPSILON
    )


def test_core_price_trades_cores_against_energy():
    """A capacity of K cores costs K^3 / c^2 in energy on c cores, so the best c is K (2 / price)^(1/3)."""
    server = {"cores": 5, "core_frequency": "0.1 GHz", "execution": "pooled", "kappa": 1e-24}
    result = vecsim.plan(make_scenario(server=server), by="bound", minimise="server.cores", core_price=0.25)
    capacity = result.scenario.server.cores * get_share(result)
    assert result.summary["core_price"] == 0.25
    assert result.summary["sized"]["server.cores"] == pytest.approx(2 * capacity, rel=0.25)


@register_model("erlang")
class ErlangArrivals(ArrivalModel):
    def draw_interarrival(self, rate, state, stream):
        return (draw_exponential(stream, 0.5) + draw_exponential(stream, 0.5)) / rate


def test_plan_with_a_plugin_source_matches_the_e2m1_queue():
    result = vecsim.plan(make_scenario(1, task_keys={"source": "erlang", "rate": "400/s"}), plugins=[ErlangArrivals])
    service_rate = 1000 * get_share(result)
    root = brentq(lambda sigma: (800 / (800 + service_rate * (1 - sigma))) ** 2 - sigma, 0, 0.999)
    assert not result.failed and 0.6 * EPSILON < math.exp(-service_rate * (1 - root) * 0.01) < EPSILON


def test_target_too_rare_to_confirm_is_undecided_where_no_martingale_bound_exists():
    result = vecsim.plan(make_scenario(task_keys={"source": "bursty", "epsilon": 1e-15, "deadline": "1 s"}))
    assert result.summary["undecided"] == ["the target of a at site 1"] and result.failed
    assert "no rare-event estimate, as `tasks.a.epsilon` is under 1e-14" in result.summary["obstacles"][0]["message"]


@pytest.mark.parametrize(
    ("scenario", "options", "names"),
    [
        (make_scenario(vehicles={"count": 5, "highway": {}}), {"by": "bound"}, "--by bound.*`vehicles.highway`"),
        (make_scenario(), {"core_price": 1}, "--core-price.*--min server.cores"),
        (MULTIHOP, {}, "`controller: fixed`.*`(vehicles.cpu|backhaul|server.execution)`"),
    ],
)
def test_refusal_names_both_sides_of_the_conflict(scenario, options, names):
    with pytest.raises(vecsim.InputError, match=names):
        vecsim.plan(scenario, **options)
