"""The radio models against outside figures."""

import csv
import math

import numba
import numpy as np
import pytest

import vecsim
from tests.networks import load_urban_with, make_csma_scenario, make_sites, write_trace
from tests.scenarios import ROOT
from vecsim.engine.core import Engine
from vecsim.engine.topology.path_loss import evaluate_field
from vecsim.models.channel.path_loss import MODELS, compute_los_probability, compute_path_loss
from vecsim.models.links import ieee80211p

# Measured in ns-3 3.37: OCB mode, AC_BE, 1000 B payloads to one receiver, three runs a row.
with (ROOT / "tests/data/ns3-80211p.csv").open() as file:
    NS3 = list(csv.DictReader(file))

# At 5 GHz and 10, 100, 1000 and 5000 m, from ns-3's three-gpp-propagation-loss-model-test-suite.cc.
LOSSES = {
    ("umi", True, 10, 1.5): [69.8591, 88.4122, 119.3114, 147.2696],
    ("umi", False, 10, 1.5): [76.7563, 107.9432, 143.1886, 167.8617],
    ("uma", True, 25, 1.5): [72.9380, 86.2362, 109.7252, 137.6794],
    ("uma", False, 25, 1.5): [82.5131, 106.1356, 144.7641, 172.0753],
    ("v2v_urban", True, 1.6, 1.6): [68.1913, 84.8913, 101.5913],
    ("v2v_highway", True, 1.6, 1.6): [66.3794, 86.3794, 106.3794],
    ("v2v_urban", False, 1.6, 1.6): [80.0605, 110.0605, 140.0605],
}


@pytest.mark.parametrize(("case", "expected"), LOSSES.items())
def test_path_loss(case, expected):
    model, in_sight, high, low = case
    actual = [
        compute_path_loss(MODELS.index(model), in_sight, ground, 5, high, low) for ground in (10, 100, 1000, 5000)
    ]
    assert actual[: len(expected)] == pytest.approx(expected, abs=1e-3)


def test_line_of_sight_probability():
    actual = [compute_los_probability(model, ground) for ground in (50, 500) for model in range(1, 5)]
    assert actual == pytest.approx([0.5196, 0.6494, 0.5938, 0.9246, 0.0360, 0.0363, 0.0035, 0.5150], abs=1e-4)


@pytest.mark.parametrize("row", NS3, ids=lambda row: "-".join(list(row.values())[:3]))
def test_contention_matches_ns3(row):
    megabits, stations = int(row["rate_mbps"]), int(row["n_stations"])
    if row["load"] == "saturated":
        frames = float(row["throughput_mbps"]) * 125
        summary = vecsim.run(make_csma_scenario(megabits, stations, 3 * frames, 40), replications=1).summary
        assert summary["tasks"]["completed"] / 40 == pytest.approx(frames, rel=0.03)
    else:
        actual = vecsim.run(make_csma_scenario(megabits, stations, float(row["offered_pps_total"]), 600)).summary[
            "types"
        ]["a"]
        assert actual["mean_s"] * 1e3 == pytest.approx(float(row["delay_mean_ms"]), rel=0.1)
        assert actual["p99_s"] * 1e3 == pytest.approx(float(row["delay_p99_ms"]), rel=0.2)


def test_bianchi_matches_ns3():
    for row in (row for row in NS3 if row["load"] == "saturated"):
        actual = ieee80211p.compute_saturated_throughput(
            int(row["rate_mbps"]) * 1e6, 8000, int(row["n_stations"]), "best_effort", 7
        )
        assert actual / 1e6 == pytest.approx(float(row["throughput_mbps"]), rel=0.02)


def test_a_large_task_is_split_into_frames():
    actual = vecsim.run(make_csma_scenario(6, 1, 0.01, 5000, "1 Mbit")).summary["types"]["a"]
    assert actual["p50_s"] == pytest.approx(125 * 1432e-6 + 124 * (32 + 64 + 110 + 7.5 * 13) * 1e-6, rel=0.01)


def test_a_faded_frame_is_lost():
    """With one attempt, the share that is lost is P(gain < 0.1)."""
    changes = {"links.dsrc.nakagami_m": 1.5, "links.dsrc.attempts": 1, "links.dsrc.coherence": "1 ms"}
    summary = vecsim.run(make_csma_scenario(27, 1, 100, 1000), changes=changes).summary
    assert summary["tasks"]["dropped"] / summary["tasks"]["generated"] == pytest.approx(0.03997, rel=0.05)
    assert summary["misses"]["causes"]["access"] == summary["tasks"]["dropped"]


def test_fading_slows_a_rated_link():
    scenario = make_csma_scenario(27, 1, 1, 20_000) | {
        "links": {"cv2i": {"rate": "8 Mbit/s", "nakagami_m": 2, "coherence": "1 s"}}
    }
    delays = vecsim.run(scenario, log_tasks=True).tasks.eval("uploaded_s - queued_s")
    assert delays.min() == pytest.approx(1e-3)
    assert (delays > 1.0001e-3).mean() == pytest.approx(0.01752, abs=0.005)


def test_the_link_budget_sets_the_rate():
    """28 GHz over 100 m of UMi: a loss of 103.38 dB, and noise of -80.98 dBm."""
    link = {
        "bandwidth": "400 MHz",
        "path_loss": "umi",
        "line_of_sight": "always",
        "shadowing": False,
        "nakagami_m": 1e9,
    }
    changes = {"links": {"mmwave": link}, "controller": "eaeo", "tasks.*.size": "1 Mbit", "tasks.*.rate": "1/s"}
    scenario = load_urban_with(write_trace({"a": [(100, 0)] * 9}), make_sites((0, 0))).replace(changes)
    seconds = vecsim.run(scenario, log_tasks=True).tasks.eval("uploaded_s - queued_s").min()
    assert 1e6 / seconds == pytest.approx(400e6 * math.log2(1 + 10 ** ((23 + 30 - 103.38 + 80.98) / 10)), rel=1e-3)


@pytest.fixture
def ring_engine():
    """Many replicas of vehicles that stand 100 m from a site, 0.1 m apart in pairs."""
    points = {str(k): [(100 * math.cos(k // 2), 100 * math.sin(k // 2) + k % 2 / 10)] * 2 for k in range(12)}

    def make(**link):
        links = {"mmwave": {"bandwidth": "400 MHz", "path_loss": "umi", "min_sinr": "-99 dB", **link}}
        scenario = load_urban_with(write_trace(points), make_sites((0, 0))).replace(
            {"links": links, "controller": "eaeo"}
        )
        (engine := Engine(scenario, range(1500), measures=False)).advance(0.0)
        return engine, 10 * np.log10(engine.topology.stations["sinr"][..., 0])

    return make


def test_shadowing_has_its_spread_and_is_shared_by_neighbours(ring_engine):
    _, decibels = ring_engine(line_of_sight="never")
    assert (decibels.mean(), decibels.std()) == pytest.approx((23 + 30 - 123.88 + 80.98, 7.82), abs=0.25)
    assert np.corrcoef(decibels[:, 0], decibels[:, 1])[0, 1] > 0.97


def test_random_line_of_sight_has_its_probability(ring_engine):
    assert (ring_engine(shadowing=False)[1] > 20).mean() == pytest.approx(0.2310, abs=0.015)


def test_fields_have_an_exponential_correlation(ring_engine):
    value = numba.njit(lambda waves, x: evaluate_field(waves, x, 0.0))
    fields = ring_engine()[0].topology.waves.reshape(4500, -1)
    values = np.array([[value(waves, x) for x in (0.0, 0.3, 1.0, 2.0)] for waves in fields])
    assert np.cov(values.T)[0] == pytest.approx(np.exp([0, -0.3, -1, -2]), abs=0.06)


def test_links_share_the_line_of_sight_and_not_the_shadowing():
    def measure_correlations(**keys):
        link = {"path_loss": "umi", "min_sinr": "-99 dB", **keys}
        links = {"mmwave": link | {"bandwidth": "400 MHz"}} | dict.fromkeys(("dsrc", "cv2i"), link | {"rate": "6 Mbps"})
        scenario = load_urban_with(write_trace({"a": [(100, 0)] * 2}), make_sites((0, 0)), links=links)
        (engine := Engine(scenario, range(1000), measures=False)).advance(0.0)
        decibels = 10 * np.log10(engine.topology.stations["sinr"][:, 0, :3])
        return np.corrcoef(decibels.T)[np.triu_indices(3, 1)], decibels.std(axis=0)

    correlations, deviations = measure_correlations(line_of_sight="never")
    assert correlations == pytest.approx(0, abs=0.1)
    assert deviations == pytest.approx(7.82, abs=0.6)
    assert measure_correlations(shadowing=False)[0] == pytest.approx(1)


@pytest.mark.parametrize(("megabits", "threshold_db"), [(3, 7), (6, 10), (27, 24)])
def test_csma_range_follows_the_rate(megabits, threshold_db):
    """In free space the SINR is 23 dBm - (32.4 + 20 log d + 20 log 5.9) + 97 dB."""
    edge = 10 ** ((23 + 97 - 32.4 - threshold_db) / 20) / 5.9
    link = {"model": "csma", "rate": f"{megabits} Mbit/s", "path_loss": "v2v_highway", "range": "9 km"}
    links = {"dsrc": link | {"line_of_sight": "always", "shadowing": False}}
    trace = write_trace({"inside": [(0.99 * edge, 0)] * 2, "outside": [(1.01 * edge, 0)] * 2})
    (engine := Engine(load_urban_with(trace, make_sites((0, 0)), links=links, controller="eaeo"), [0])).advance(0.0)
    assert engine.topology.vehicles["available_link_mask"][0].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("keys", "expected_db"),
    [({"model": "csma"}, [7, 24]), ({}, [10, 24]), ({"model": "csma", "required_sinr": "10 dB"}, [10, 10])],
)
def test_csma_threshold_follows_a_sites_rate_also_after_saving(keys, expected_db):
    sites = make_sites((0, 0), (500, 0))
    sites[1]["links"] = {"dsrc": {"model": "csma", "rate": "27 Mbit/s"}}
    scenario = load_urban_with({"count": 5, "highway": {}}, sites, **{"links.dsrc": keys | {"rate": "3 Mbit/s"}})
    for each in scenario, vecsim.load(scenario.written()):
        thresholds = [site.links.dsrc.required_sinr for site in each.layout.site_configs]
        assert 10 * np.log10(thresholds) == pytest.approx(expected_db)


@pytest.mark.parametrize(("model", "site_model"), [("queue", "csma"), ("csma", "queue")])
def test_a_site_may_select_another_link_model(model, site_model):
    def get_site_log(link_model, second_site_model):
        sites = make_sites((0, 0), (1000, 0))
        sites[1]["links"] = {"dsrc": {"model": second_site_model}}
        links = {"dsrc": {"model": link_model, "rate": "6 Mbit/s"} | ({"attempts": 7} if link_model == "csma" else {})}
        trace = write_trace({"a": [(10, 0)] * 2, "b": [(990, 0)] * 2})
        log = vecsim.run(load_urban_with(trace, sites, links=links, controller="eaeo"), log_tasks=True).tasks
        return log.query("site == '2'").uploaded_s.tolist()

    assert get_site_log(model, site_model) == get_site_log(site_model, site_model) != get_site_log(model, model)


def test_a_task_that_arrives_during_a_frame_keeps_its_stations_backoff():
    """With one attempt the window stays at 15, so no waiting task sees more idle slots than that."""
    scenario = make_csma_scenario(6, 10, 500, 20)
    log = vecsim.run(scenario, changes={"links.dsrc.attempts": 1}, log_tasks=True).tasks.sort_values("finished_s")
    previous = log.shift()
    is_waiting = (log.born_s < previous.uploaded_s) & ~log.dropped & (log.finished_s < 20)
    gap_ns = ieee80211p.compute_acknowledgement_ns(6e6) + ieee80211p.compute_aifs_ns("best_effort")
    idle_slots = ((log.queued_s - previous.uploaded_s) * 1e9 - gap_ns)[is_waiting] / ieee80211p.SLOT_NS
    assert idle_slots.max() == pytest.approx(15)
