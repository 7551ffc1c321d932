"""Named links: their models, presets, prices and loads."""

from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import linprog

import vecsim
from tests.scenarios import URBAN
from tests.schema_cases import SCENARIOS
from vecsim.models import Capability
from vecsim.scenario.files import save_scenario
from vecsim.scenario.loads import compute_cost_lower_bound, compute_cost_rates, compute_resource_loads
from vecsim.scenario.roads.reach import estimate_reach

SHANNON = {"model": "shannon", "bandwidth": "5 MHz", "sinr": "40 dB", "path_loss_exponent": 2}
MORE_LINKS = {
    "links.WiFi": {"model": "queue", "rate": "4 Mbit/s", "price": 2},
    "links.slice": {"model": "dedicated", "rate": {"ar": "3 Mbit/s", "vr": "2 Mbit/s", "game": "1 Mbit/s"}, "price": 1},
    "links.beam": SHANNON,
}


def test_presets_precede_other_links():
    links = {"wifi": MORE_LINKS["links.WiFi"], "CV2I": {"rate": "1 Mbit/s"}, "mmwave": None, "dsrc": {"rate": "1 Mbps"}}
    scenario = vecsim.load(URBAN, {"links": links, "controller": "eaeo"})
    assert scenario.link_names == ("dsrc", "cv2i", "wifi")
    assert scenario.links.mmwave is None and scenario.links.wifi is scenario.links["wifi"]
    assert (scenario.link_prices * 1e6).tolist() == pytest.approx([0, 10, 2])


def test_further_links_need_only_scenario_keys():
    scenario = vecsim.load(URBAN, MORE_LINKS | {"controller.split": {"wifi": 0.5, "slice": 0.5}})
    assert scenario.find_keys(Capability.NEEDS_VEHICLE_STATE | Capability.HAS_NO_BOUND) == []
    assert scenario.links.beam.mean_sinr == pytest.approx(1e4 / 60**2)  # at the distance of mmwave
    loads = {load.resource: load.load for load in compute_resource_loads(scenario, *scenario.fixed_allocation)}
    assert [loads["WiFi"], loads["slice for game"], loads["slice for vr"]] == pytest.approx([33.6 / 4, 10.8, 12 / 2])
    assert compute_cost_rates(scenario, *scenario.fixed_allocation)["data"] == pytest.approx(33.6 * 2 + 33.6 * 1)
    save_scenario(scenario, Path())
    assert vecsim.load("scenario.yaml") == scenario
    assert vecsim.load("scenario.yaml", {"links.mmwave.distance": "9 m", "cost.data": 3}).links.beam.distance == 9


def test_preset_keeps_its_radio_defaults_under_another_model():
    scenario = vecsim.load(URBAN, {"links.cv2i.model": "queue"})
    link = scenario.links.cv2i
    assert (link.has_queue_per_type, link.range, link.frequency, link.price) == (False, 1000, 3.5e9, 10)
    assert scenario.replace({"links.cv2i.range": "1 km"}).find_keys(Capability.NEEDS_VEHICLE_STATE) == []


@pytest.mark.parametrize("vehicle_count", [10, 75, 80, 100])
def test_cost_lower_bound_equals_the_linear_program(vehicle_count):
    scenario = vecsim.load(URBAN, MORE_LINKS | {"vehicles.count": vehicle_count, "cost.energy": 0})
    rates, (type_count, link_count) = scenario.mean_link_rates / 1e6, scenario.mean_link_rates.shape
    is_shared = np.array([not link.has_queue_per_type for link in scenario.links.values()])
    optimum = linprog(
        np.tile(scenario.link_prices * 1e6, type_count),
        A_ub=np.tile(np.eye(link_count)[is_shared], type_count),
        b_ub=rates[0, is_shared],
        A_eq=np.repeat(np.eye(type_count), link_count, axis=1),
        b_eq=scenario.bit_rates / 1e6,
        bounds=[(0, rate) for rate in rates.ravel()],
    )
    assert compute_cost_lower_bound(scenario) == pytest.approx(optimum.fun, abs=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"links.mmwav": {"bandwidth": "1 MHz"}}, r"links\.mmwav .*Did you mean 'mmwave'.*needs a `model`"),
        ({"links.dsr": None}, "Did you mean 'dsrc'"),
        ({"links.local": SHANNON}, "'local' is reserved"),
        ({"links.5g": SHANNON}, "start with a letter"),
        ({"links": {"beam": SHANNON, "Beam": SHANNON}}, "is repeated"),
        ({"links": {}}, "there is no link"),
        ({"links": ["dsrc"]}, "expected a mapping"),
        ({f"links.beam{index}": SHANNON for index in range(14)}, "17 links"),
        ({"links.dsrc.model": "cmsa"}, r"links\.dsrc\.model .*Did you mean 'csma'"),
        ({"links.dsrc.attempts": 3}, r"links\.dsrc\.attempts .*`model` is `queue`. Set `model` to `csma`"),
        ({"links.cv2i.attempts": 7}, r"links\.cv2i\.attempts .*`model` is `dedicated`"),
        ({"links.dsrc.distance": "60 m"}, r"links\.dsrc\.distance .*`shannon`"),
        ({"links.slice": {"model": "dedicated", "rate": {"vr": "1 Mbit/s"}}}, r"links\.slice\.rate .*'game' has no"),
        ({"events": [{"fail": {"link": "wifi"}}]}, r"events\.0\.fail\.link .*no link 'wifi'"),
        ({"events": [{"fail": {"site": 1, "reroute": False}}]}, r"events\.0\.fail\.reroute .*needs `link`"),
        ({"events": [{"fail": {"link": "dsrc", "reroute": 0}}]}, "neither true nor false"),
    ],
)
def test_invalid_link_is_located(changes, message):
    with pytest.raises(vecsim.InputError, match=message):
        vecsim.load(URBAN, changes)


def test_contention_defaults_of_earlier_versions_are_accepted():
    defaults = {"model": "queue", "category": "best_effort", "frame_payload": "8 kbit", "attempts": 7}
    assert vecsim.load(URBAN, {f"links.dsrc.{key}": value for key, value in defaults.items()}) == vecsim.load(URBAN)


def test_data_price_needs_cv2i_unless_an_override_removed_it():
    without_cv2i = vecsim.load(URBAN, {"links.cv2i": None, "controller": "eaeo"})
    assert vecsim.load(without_cv2i.written()) == without_cv2i
    assert without_cv2i.replace({"links.cv2i.rate": "1 Mbit/s"}).links.cv2i.price == 10
    with pytest.raises(vecsim.InputError, match=r"cost\.data: this key has no effect.*links\.cv2i"):
        vecsim.load(without_cv2i.source.data)
    with pytest.raises(vecsim.InputError, match=r"cost\.data: this key has no effect.*links\.cv2i\.price"):
        vecsim.load(vecsim.load(URBAN, {"links.cv2i.price": 1}).source.data)


def test_site_view_reduces_every_link():
    changes = {
        "links.beam": SHANNON,
        "links.wave": {"model": "csma", "rate": "12 Mbit/s", "price": 3, "queue_limit": 9},
        "sites.1.links.cv2i.rate": "1 Mbit/s",
    }
    scenario = vecsim.load(SCENARIOS["highway_3gpp"], changes)
    view, distance = scenario.at_site(1), scenario.layout.typical_distances[1]
    assert view.find_keys(Capability.NEEDS_VEHICLE_STATE) == []
    assert view.link_prices.tolist() == scenario.link_prices.tolist()
    assert view.links.beam.mean_sinr == pytest.approx(1e4 / distance**2)
    assert view.links.mmwave.mean_sinr == pytest.approx(scenario.links.mmwave.compute_median_sinr(distance))
    assert (view.links.cv2i.rate, view.links.wave.queue_limit) == (1e6, 9)
    assert 6e6 < view.links.wave.rate < 12e6


def test_blockages_of_two_links_are_independent():
    links = {name: {"rate": "9 Mbit/s", "blockage": {"share": share}} for name, share in [("dsrc", 0.3), ("cv2i", 0.5)]}
    scenario = vecsim.load(URBAN, {"links": links, "controller.split": {"dsrc": 1}})
    split = estimate_reach(scenario, 0, scenario.at_site(0).links).apply_to_split(np.array([[1.0, 0.0]]))
    assert split[0] == pytest.approx([1 - 0.3 * 0.5, 0.3 * 0.5], abs=0.005)


@pytest.mark.parametrize(("reroute", "expected_split"), [(True, 0.0), (False, 0.28)])
def test_failed_link_keeps_its_traffic_without_rerouting(reroute, expected_split):
    scenario = vecsim.load(URBAN, {"events": [{"fail": {"link": "DSRC", "reroute": reroute}}]})
    reach = estimate_reach(scenario, 0, scenario.at_site(0).links)
    assert reach.apply_to_split(scenario.fixed_allocation.link_split)[0, 1] == pytest.approx(expected_split)
    assert reach.efficiency[1] == 0
