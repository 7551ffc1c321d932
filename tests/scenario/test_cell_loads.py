"""Loads, site views and dependence on cellular links, without simulating."""

import math

import numpy as np
import pytest
from scipy.special import exp1

import vecsim
from tests.cell_scenarios import CONSTANT_NR, make_cell_scenario
from vecsim.control import create_setup
from vecsim.models.nr import compute_transport_block_size
from vecsim.scenario.dependence import analyse_dependence
from vecsim.scenario.roads.cells import estimate_cells
from vecsim.studies.check import check_setup

OFDMA = {"model": "ofdma", "sinr": "10 dB"}
NETWORK = {"vehicles": {"count": 30, "highway": {"length": "900 m"}}, "sites": {"spacing": "300 m"}}
NETWORK_LINK = {"model": "nr", "reference_loss": "30 dB", "path_loss_exponent": 3.76}


def check_scenario(scenario):
    return check_setup(create_setup(scenario))


def estimate_cell(scenario, site_index=0):
    return estimate_cells(vecsim.load(scenario), site_index)["cv2i"]


def analyse_scenario(scenario):
    setup = create_setup(scenario)
    return analyse_dependence(setup.scenario, setup.loads, 1000, 1)


def test_ofdma_capacity_is_the_ergodic_sum_capacity():
    cell = estimate_cell(make_cell_scenario(OFDMA))
    assert cell.rate == pytest.approx(20e6 * math.exp(1 / 100) * exp1(1 / 100) / math.log(2), rel=0.01)
    assert cell.peak_rate == pytest.approx(20e6 * math.log2(101))


def test_nr_capacity_at_a_fixed_mcs_is_one_transport_block_in_each_uplink_slot():
    cell = estimate_cell(make_cell_scenario(CONSTANT_NR | {"duplex": "DDDSU"}))
    block_bits = compute_transport_block_size(1, 10, 51, 14, 12, 1)
    assert cell.rate == pytest.approx(block_bits * 400, abs=1)
    assert cell.rate <= cell.peak_rate < 1.1 * cell.rate


def test_resource_block_limit_of_few_vehicles_limits_the_cell():
    cell = estimate_cell(make_cell_scenario(CONSTANT_NR | {"max_resource_blocks": 2}))
    assert cell.peak_rate == 10 * compute_transport_block_size(1, 10, 2, 14, 12, 1) * 2000
    assert cell.rate == pytest.approx(cell.peak_rate)


@pytest.mark.parametrize(
    ("size", "is_overloaded", "warning"),
    [("1 kbit", False, None), ("100 kbit", False, "may be overloaded"), ("1 Mbit", True, "times its peak rate")],
)
def test_only_the_peak_rate_supports_a_claim_of_overload(size, is_overloaded, warning):
    scenario = make_cell_scenario({"model": "nr", "sinr": "-5 dB"}, size=size)
    summary = check_scenario(scenario)
    assert summary["loads"][0]["overloaded"] == is_overloaded
    assert [warning in text for text in summary["warnings"]] == [True] * bool(warning)
    assert np.isinf(analyse_scenario(scenario).settling_times).all() == bool(warning)


def test_cpu_load_behind_a_cell_that_may_be_overloaded_is_a_range():
    server = {"cores": 1, "core_frequency": "15 MHz"}
    cpu_load = check_scenario(make_cell_scenario({"model": "nr", "sinr": "-5 dB"}, size="100 kbit", server=server))[
        "loads"
    ][1]
    assert not cpu_load["overloaded"]
    assert cpu_load["maximum_load"] == pytest.approx(20 / 15)


@pytest.mark.parametrize(
    ("keys", "is_settled"), [({}, False), ({"scheduler": "priority"}, True), ({"grant": {"a": "configured"}}, True)]
)
def test_type_that_is_served_first_settles_in_an_overloaded_cell(keys, is_settled):
    changes = {"tasks.b": {"rate": "20/s", "size": "1 Mbit", "cycles_per_bit": 1, "deadline": "1 s"}}
    changes |= {"controller.cpu": {"a": 0.5, "b": 0.5}, "tasks.a.priority": 0}
    scenario = vecsim.load(make_cell_scenario(CONSTANT_NR | keys), changes)
    assert np.isfinite(analyse_scenario(scenario).settling_times[0]).tolist() == [is_settled, False]


def test_interference_lowers_the_capacity_as_the_neighbours_traffic_grows():
    def estimate_rate(size, **keys):
        return estimate_cell(make_cell_scenario(NETWORK_LINK | keys, size=size, **NETWORK), 1).rate

    assert estimate_rate("100 kbit") < 0.5 * estimate_rate("100 bit")
    assert estimate_rate("100 bit") == pytest.approx(estimate_rate("100 kbit", interference_sites=0), rel=0.05)


@pytest.mark.parametrize("link", [NETWORK_LINK | {"queue_limit": 3}, {"model": "ofdma"}])
def test_site_view_has_a_queue_at_the_cell_capacity(link):
    scenario = vecsim.load(make_cell_scenario(link, **NETWORK))
    view_link = scenario.at_site(1).links["cv2i"]
    assert (view_link.model, view_link.rate) == ("queue", pytest.approx(estimate_cells(scenario, 1)["cv2i"].rate))
    assert view_link.queue_limit == (30 if "queue_limit" in link else None)


def test_weak_vehicles_delay_the_steady_state_of_a_nearly_idle_cell():
    def get_settling_time(length):
        link = {"model": "ofdma", "reference_loss": "50 dB", "path_loss_exponent": 4, "min_sinr": "-60 dB"}
        vehicles = {"count": 10, "highway": {"length": length, "speed": "0 m/s"}}
        return analyse_scenario(make_cell_scenario(link, vehicles=vehicles, deadline="1 s")).settling_times.max()

    assert get_settling_time("100 m") < 2 < 10 < get_settling_time("1500 m") < math.inf


@pytest.mark.parametrize(("keys", "fade_s"), [({"coherence": "3 s"}, 3), ({"minimum_speed": "0.01 m/s"}, 4.28)])
def test_burst_holds_one_vehicles_tasks_during_a_fade(keys, fade_s):
    dependence = analyse_scenario(make_cell_scenario(OFDMA | keys))
    assert fade_s / 10 <= dependence.type_bursts[0] < fade_s / 3
    assert dependence.settling_times[0, 0] == pytest.approx(fade_s, rel=0.01)


def test_fading_gain_that_never_changes_is_a_replication_draw():
    assert analyse_scenario(make_cell_scenario(OFDMA | {"minimum_speed": "0 m/s"})).has_replication_draws
    assert not analyse_scenario(make_cell_scenario(OFDMA)).has_replication_draws


def test_notes_name_extrapolated_error_rates_and_a_slow_outer_loop():
    def list_notes(**keys):
        return check_scenario(make_cell_scenario({"model": "nr", "sinr": "20 dB"} | keys, duration="100 s")).get(
            "notes", []
        )

    assert list_notes() == []
    extrapolation, warmup = list_notes(mcs_table=3)
    assert "target of a rests on block error rates below 0.01" in extrapolation
    assert "link adaptation of a on cv2i" in warmup
    assert list_notes(mcs_table=3, offset_step="0 dB") == [extrapolation]


@pytest.mark.parametrize(("link", "key"), [(CONSTANT_NR | {"fading": "rayleigh"}, "fading"), (OFDMA, "model")])
def test_fading_cellular_link_has_no_bound(link, key):
    entry = vecsim.bound(make_cell_scenario(link)).summary["types"]["a"]
    assert set(entry["bounds_s"].values()) == {None}
    assert f"`links.cv2i.{key}`" in str(entry)
