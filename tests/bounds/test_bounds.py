import csv
import json
import math

import numpy as np
import pytest

import vecsim
from tests.scenarios import LIGHT_TAILS, ROOT, URBAN, make_exponential, make_one_queue, make_random_scenario
from vecsim.bounds import RIGOROUS, delay_bounds, paper_delay_bound
from vecsim.core.errors import ControllerError, InputError
from vecsim.scenario import Allocation


def test_equation_17():
    with (ROOT / "tests/data/eq17.csv").open() as file:
        rows = [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]
    expected = [row.pop("bound_slots") for row in rows]
    assert [paper_delay_bound(**row) for row in rows] == pytest.approx(expected, rel=1e-8)
    assert len(rows) == 30


def test_equation_17_at_its_singular_point_is_the_limit_of_the_series():
    slots = paper_delay_bound(1e-3, 0.01, 500, 0, 800, 800)
    series = sum((slots + k + 1) * math.exp(1e-3 * (500 * k - 800 * (slots + k))) for k in range(500))
    assert series == pytest.approx(0.01)
    assert paper_delay_bound(1e-3, 0.01, 800, 0, 800, 900) == math.inf


def test_on_an_mm1_link_the_martingale_curve_is_nearly_exact_and_never_below():
    server = {"cores": 1, "core_frequency": "1e18 Hz"}
    scenario = vecsim.load(make_one_queue(0.8, make_exponential(), links={"cv2i": {"rate": "1 Mbit/s"}}, server=server))
    bounds = delay_bounds(scenario).flows["a", "cv2i"]
    delays = np.linspace(0, 0.05, 200)
    for bound_name in RIGOROUS:
        assert (bounds[bound_name].tail(delays) >= np.exp(-200 * delays)).all()
        assert sum(bounds[bound_name].parts.values()) == pytest.approx(bounds[bound_name].delay_s)
    assert bounds["martingale"].delay_s < 1.1 * math.log(100) / 200


@pytest.mark.parametrize("seed", range(1000, 1020))
def test_rigorous_bounds_hold_on_random_scenarios(seed):
    families = LIGHT_TAILS if seed < 1016 else ("truncated_normal", "shifted_exponential", "shifted_pareto")
    scenario = make_random_scenario(seed, families=families, epsilons=[1e-2, 1e-3], coherence=(1e-4, 0.2))
    result = vecsim.run(scenario, duration=2000)
    assert result.flows.bounds_s_mgf.notna().all()
    assert (result.flows.bounds_s_martingale <= result.flows.bounds_s_mgf).all()
    assert "violated" not in set(result.flows.verdict)
    for (name, link, bound_name), curve in result.bound_curves.groupby(["type", "link", "bound"]):
        measured = result.tails[(result.tails["type"] == name) & (result.tails.link == link)][1:]
        bound = np.append(1, curve["tail"])[np.searchsorted(curve.delay_s, measured.delay_s, side="right")]
        assert bound_name == "paper" or (measured.low <= 1.2 * bound).all()


def test_long_fade_on_one_link_congests_the_server_for_all():
    mmwave = {"bandwidth": "4 MHz", "sinr": "0 dB", "distance": "1 m", "path_loss_exponent": 2}
    links = {"mmwave": mmwave | {"nakagami_m": 0.5, "coherence": "2 s"}, "dsrc": {"rate": "9 Mbit/s"}}
    controller = {"name": "fixed", "cpu": {"a": 0.4}, "split": {"mmwave": 0.3, "dsrc": 0.1, "cv2i": 0.6}}
    scenario = make_one_queue(
        0.2, make_exponential(), links=links | {"cv2i": {"rate": "9 Mbit/s"}}, controller=controller
    )
    flow = vecsim.run(scenario, duration=30_000, changes={"tasks.a.epsilon": 1e-3}).summary["flows"][-1]
    assert 0.2 < flow["quantile_s"] < flow["bounds_s"]["martingale"]


def test_the_martingale_bound_is_tight_on_urban():
    ratios = vecsim.run(URBAN, duration=1000).flows.tightness_martingale
    assert ratios.min() > 1 and np.median(ratios) <= 1.7 and ratios.max() <= 2.2


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"controller.cpu.game": 0.2}, "cpu for game is overloaded"),
        ({"tasks.vr.size": {"distribution": "pareto", "mean": "40 kbit", "shape": 3}}, "vr has a heavy tail"),
        ({"links.mmwave.queue_limit": 2}, "`links.mmwave.queue_limit`"),
        ({"controller": "greedy"}, "varies"),
    ],
)
def test_a_missing_bound_has_a_reason(changes, reason):
    flow = vecsim.bound(URBAN, changes=changes).summary["flows"][0]
    assert flow["bounds_s"]["mgf"] is flow["bounds_s"]["martingale"] is None
    assert reason in flow["bound_reasons"]["mgf"]


def test_the_bound_command(cli):
    summary = json.loads(cli("bound", ROOT / "scenarios/urllc.yaml", "--json", "--out", "a").stdout)
    assert summary == vecsim.open_run("a").summary
    assert all(entry["certified"] for entry in summary["types"].values())


def test_user_process_rules_out_the_rigorous_bounds():
    simulation = vecsim.Simulation(URBAN, duration=3)
    simulation.env.run(until=1.5)
    simulation.links["dsrc"].cut()
    flows = simulation.run().flows
    assert flows.bounds_s_martingale.isna().all() and flows.bound_reasons_mgf.str.contains("user's process").all()


@pytest.mark.parametrize("rate", ["1e9 bit/s", "1e12 bit/s", "1e21 bit/s"])
def test_an_mm1_queue_behind_a_fast_link(rate):
    delays = vecsim.bound(make_one_queue(0.5, make_exponential(), links={"cv2i": {"rate": rate}})).summary["types"][
        "a"
    ]["bounds_s"]
    exact = math.log(100) / 500
    assert exact < delays["martingale"] < 1.7 * exact < delays["mgf"] < 3.2 * exact


@pytest.mark.parametrize("static_flags", [("fixed_cpu", "fixed_split"), ("fixed_cpu",), ()])
@pytest.mark.parametrize(
    "decision",
    [
        ([0.9, 0.9, 0.9], [0.4, 0.3, 0.3]),
        ([1.5, 0, 0], [0.4, 0.3, 0.3]),
        ([-0.1, 0.3, 0.3], [0.4, 0.3, 0.3]),
        ([math.nan, 0.3, 0.3], [0.4, 0.3, 0.3]),
        ([0.3, 0.3, 0.3], [0.2, 0.1, 0.1]),
        ([0.3, 0.3, 0.3], [0, 0, 0]),
        ([0.3, 0.3, 0.3], [1.2, -0.1, -0.1]),
        ([0.3, 0.3], [0.4, 0.3, 0.3]),
        ([0.3, 0.3, 0.3], [0.5, 0.5]),
        None,
    ],
)
def test_bound_and_run_raise_the_same_error_for_an_illegal_decision(decision, static_flags):
    controller = type(
        "Illegal", (), {"decide": lambda self, observation: decision, **dict.fromkeys(static_flags, True)}
    )
    with pytest.raises(ControllerError, match="illegal decision") as run_error:
        vecsim.run(URBAN, controller, jobs=1)
    with pytest.raises(ControllerError) as bound_error:
        vecsim.bound(URBAN, controller)
    assert str(bound_error.value) == str(run_error.value)


def test_delay_bounds_gives_an_illegal_allocation_no_bound():
    scenario = vecsim.load(URBAN)
    bounds = delay_bounds(scenario, Allocation(np.full(3, 0.9), scenario.fixed_allocation.link_split))
    assert all("illegal" in bound.reason for by_name in bounds.types.values() for bound in by_name.values())


def test_a_split_that_is_short_of_1_by_rounding_does_not_lower_the_load():
    document = make_one_queue(
        0.99999, links={"cv2i": {"rate": "1 Mbit/s"}}, server={"cores": 1, "core_frequency": "1e18 Hz"}
    )
    exact, rounded = (vecsim.load(document, {"controller.split": {"cv2i": share}}) for share in (1, 1 - 9e-7))
    assert delay_bounds(rounded).types["a"]["mgf"].delay_s == delay_bounds(exact).types["a"]["mgf"].delay_s


def load_two_site_network():
    sites = [{"name": "west", "x": "100 m", "y": "10 m"}, {"name": "east", "x": "400 m", "y": "10 m"}]
    vehicles = {"count": 10, "highway": {"length": "500 m", "speed": "20 m/s"}}
    return vecsim.load(make_one_queue(0.001, vehicles=vehicles, sites=sites), {"tasks.a.source": "bursty"})


def test_a_site_of_a_network_is_never_certified():
    site = load_two_site_network().at_site("east")
    vecsim.run(site, duration=2, out="saved")
    for scenario in site, site.replace({"vehicles.count": 3}), site.at_site(0), "saved/scenario.yaml":
        entry = vecsim.bound(scenario).summary["types"]["a"]
        assert not entry["certified"]
        for bound_name in RIGOROUS:
            assert entry["bounds_s"][bound_name] is None
            assert all(word in entry["bound_reasons"][bound_name] for word in ("east", "highway", "sites", "source"))
        with pytest.raises(InputError, match="reduced_from"):
            vecsim.plan(scenario, by="bound")
    assert vecsim.bound(site.replace({"reduced_from": None})).summary["types"]["a"]["certified"]


@pytest.mark.parametrize("site", [2, 99, -1, 0.0, True, None, ["east"], "north"])
def test_at_site_rejects_an_unknown_site(site):
    network = load_two_site_network()
    assert network.at_site(np.int64(1)) == network.at_site("east")
    for scenario in network, vecsim.load(URBAN):
        with pytest.raises(InputError, match="site"):
            scenario.at_site(site)


@pytest.mark.parametrize("slot", ["2 ms", "40 ms"])
def test_bounds_hold_when_access_delays_reorder_slotted_tasks(slot):
    access_delay = {"distribution": "uniform", "minimum": "0 ms", "maximum": "30 ms"}
    links = {"dsrc": {"rate": "1.2 Mbit/s", "access_delay": access_delay}}
    document = make_one_queue(0.7, make_exponential(), links=links, arrivals="slotted", slot=slot)
    (flow,) = vecsim.run(document, duration=600).summary["flows"]
    assert flow["quantile_s"] < flow["bounds_s"]["martingale"] < 4 * flow["quantile_s"]
