"""The bound of an `nr` link without fading, against closed forms and simulation."""

import math

import numpy as np
import pytest
from scipy import stats

import vecsim
from benchmarks.bounds.measured_tails import DELAYS, measure_tails
from tests.scenarios import make_exponential
from vecsim.bounds import delay_bounds
from vecsim.bounds.envelopes.nr.preconditions import find_uncovered_keys
from vecsim.bounds.envelopes.nr.timeline import compute_timeline
from vecsim.bounds.envelopes.nr.uplinks import NrUplink
from vecsim.bounds.envelopes.queues import make_levels
from vecsim.bounds.envelopes.sites import list_sites
from vecsim.bounds.envelopes.traffic import SiteTraffic
from vecsim.bounds.envelopes.uplinks import LinkServices
from vecsim.models.nr import MCS_TABLES, build_block_table, compute_block_error_rate, compute_required_sinr, get_mcs
from vecsim.simulation.reference.cellular.nr_timing import NrTiming

MCS, PRB_COUNT, SLOT = 10, 24, 0.5e-3  # 10 MHz at 30 kHz
BLOCKS = build_block_table(1, PRB_COUNT, 1, 12, 0.1)[:, MCS]
SLOT_BITS = int(BLOCKS["bits"][-1])
LEVEL_COUNT = 90
NOISE_DBM = -174 + 7 + 10 * math.log10(180e3)  # in the bandwidth that `p0` refers to


def make_task(rate, size, deadline="50 ms", **keys):
    size = f"{size} bit" if isinstance(size, int) else size
    return {"rate": f"{rate}/s", "size": size, "cycles_per_bit": 1, "deadline": deadline, "epsilon": 1e-3} | keys


def load_cell(tasks, vehicle_count=10, sinr_db=30.0, scenario_keys=None, **link_keys):
    """One cell in which every block has the SINR `sinr_db`, before a server that takes under 1 ns for a task."""
    link = {"model": "nr", "bandwidth": "10 MHz", "mcs": MCS, "fading": "none", "sinr": "50 dB", "grant": "configured"}
    keys = {
        "duration": "10 s",
        "seed": 1,
        "vehicles": {"count": vehicle_count},
        "tasks": tasks,
        "links": {"cell": link | {"p0": f"{sinr_db + NOISE_DBM} dBm"} | link_keys},
        "server": {"cores": 1, "core_frequency": "1000000 GHz"},
        "controller": {"name": "fixed", "cpu": dict.fromkeys(tasks, 1 / len(tasks)), "split": {"cell": 1}},
    }
    return vecsim.load(keys | (scenario_keys or {}))


def make_uplink(scenario):
    traffic = SiteTraffic(scenario, list_sites(scenario)[0])
    uplink = NrUplink(traffic, LinkServices(traffic), 0, dict.fromkeys(traffic.sources, 1.0), LEVEL_COUNT)
    return uplink, traffic.sources


def find_sinr_db(error_rate, prb_count=PRB_COUNT):
    return 10 * math.log10(compute_required_sinr(error_rate, BLOCKS["code_block_bits"][prb_count], *get_mcs(1, MCS)))


@pytest.mark.parametrize("duplex", ["fdd", "DDDSU", "DU", "SUD"])
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"grant_period": 4, "sr_period": 4},
        {"processing_capability": 1, "scheduling_delay": "1.3 ms", "sr_period": 10},
        {"decoding_time": "1 ms", "preparation_time": "0 ms"},
    ],
)
def test_timeline_contains_the_ready_slots_of_the_reference_simulator(duplex, keys):
    scenario = load_cell(dict.fromkeys("ab", make_task(1, 100)), duplex=duplex, grant={"a": "configured"}, **keys)
    timing = NrTiming(scenario.links["cell"])
    times = np.random.default_rng(0).uniform(1, 2, 2000)
    for is_configured in (False, True):
        limits = compute_timeline(scenario.links["cell"], is_configured=is_configured)
        slots = np.array([timing.find_ready_slot(time, 3, is_configured=is_configured) for time in times])
        waits = slots * SLOT - times
        assert limits.shortest_wait <= waits.min() <= waits.max() < limits.longest_wait
        if limits.keeps_order:
            assert limits.spread == pytest.approx(np.ptp(waits), rel=0.01)
    retry_slot = timing.find_granted_slot(slots[0])
    assert (retry_slot - slots[0]) * SLOT == pytest.approx(limits.round_trip * limits.spacing)


@pytest.mark.parametrize("sinr_db", [find_sinr_db(0.01, 1), find_sinr_db(0.5, 1), find_sinr_db(0.3, 1) - 3])
def test_lone_packet_has_the_closed_form_harq_delay(sinr_db):
    scenario = load_cell({"a": make_task(1e-9, 100)}, 1, sinr_db, resource_blocks=1)
    uplink, (source,) = make_uplink(scenario)
    link, block = scenario.links["cell"], BLOCKS[1]
    error_rates = [
        compute_block_error_rate(attempt * 10 ** (sinr_db / 10), block["code_block_bits"], *get_mcs(1, MCS))
        for attempt in (1, 2, 3, 4)
    ]
    failures = np.cumprod(error_rates)
    retry_counts = (failures[:3, None] > make_levels(LEVEL_COUNT)).sum(axis=0)
    exact = link.t2 / 2 + 2 * SLOT + link.t1 / 2 + 3 * SLOT * retry_counts  # for the least favourable entry time
    delays = uplink.bound_delay(source).delays
    assert (delays >= exact - 1e-9).all()
    assert np.median(delays / exact) < 4
    assert failures[-1] <= uplink.bound_drop_probability(source) <= 20 * failures[-1] + 1e-15


@pytest.mark.parametrize("load", [0.1, 0.5, 0.9, 0.99])
def test_one_vehicle_under_edf_is_near_the_slotted_md1_queue(load):
    uplink, (source,) = make_uplink(load_cell({"a": make_task(load / SLOT, SLOT_BITS)}, 1, scheduler="edf"))
    # The task that enters last before a slot is sent after the backlog and all the other arrivals.
    counts = np.arange(2000)
    weights = np.zeros(len(counts))
    weights[0] = 1 - load
    for count in counts[1:]:  # the crossings of each level balance
        upward = weights[:count] @ stats.poisson.sf(count - 1 - np.maximum(counts[:count] - 1, 0), load)
        weights[count] = upward * math.exp(load)
    tails = weights[::-1].cumsum()[::-1][1:]
    exact = np.searchsorted(-tails, -make_levels(LEVEL_COUNT)[20:])
    delays = uplink.bound_delay(source).delays[20:]
    slot_counts = np.round((delays - uplink.get_shortest_delay(source)) / SLOT) - 1
    assert (exact <= slot_counts).all()
    assert slot_counts[-1] < 1.8 * exact[-1]


SMALL, LARGE = SLOT_BITS // 10, 5 * SLOT_BITS + 100
CELLS = {
    "small tasks": ({"a": make_task(100, SMALL)}, {"vehicle_count": 40, "sinr_db": find_sinr_db(0.05, 3)}),
    "two types": ({"a": make_task(150, SMALL), "b": make_task(50, 3 * SMALL)}, {"grant": "dynamic"}),
    "high error rate": ({"a": make_task(20, make_exponential("4 kbit"))}, {"sinr_db": find_sinr_db(0.4)}),
    "most attempts fail": ({"a": make_task(4, SLOT_BITS)}, {"sinr_db": find_sinr_db(0.01) - 3}),
    "one attempt": ({"a": make_task(20, LARGE)}, {"sinr_db": find_sinr_db(1e-3, 1), "attempts": 1}),
    "load 0.95": ({"a": make_task(1.9, 100 * SLOT_BITS)}, {"scheduler": "round_robin"}),
    "edf": (
        {"a": make_task(10, LARGE, "20 ms"), "b": make_task(20, SMALL, "5 ms")},
        {"scheduler": "edf", "sinr_db": find_sinr_db(0.1, 1)},
    ),
    "priority": (
        {"a": make_task(3, LARGE, priority=1), "b": make_task(5, SLOT_BITS, priority=0)},
        {"scheduler": "priority", "duplex": "DDDSU", "grant": "dynamic", "sr_period": 10},
    ),
    "mixed grants": (
        {"a": make_task(10, LARGE), "b": make_task(20, SMALL)},
        {"grant": {"a": "dynamic", "b": "configured"}, "grant_period": 4, "mcs": {"a": MCS, "b": 4}},
    ),
    "periodic": ({"a": make_task(50, 2 * SLOT_BITS, source="periodic")}, {"scenario_keys": {"environment_seed": 3}}),
    "queue limit": ({"a": make_task(20, LARGE)}, {"queue_limit": 3}),
}


@pytest.mark.parametrize("name", CELLS)
def test_simulated_tail_is_under_the_bound(name):
    tasks, keys = CELLS[name]
    scenario = load_cell(tasks, **keys)
    uplink, sources = make_uplink(scenario)
    for source, measured in zip(sources, measure_tails(scenario, work=1e6).values(), strict=True):
        delays = uplink.bound_delay(source).delays
        assert np.isfinite(delays).all()
        tails = np.append(1, make_levels(LEVEL_COUNT))[np.searchsorted(delays + 1e-8, DELAYS)]
        assert (measured.compute_lower_limits() <= tails + uplink.bound_drop_probability(source)).all()
        assert measured.tails[np.searchsorted(DELAYS, uplink.get_shortest_delay(source)) - 1] == 1
        assert (uplink.bound_age(source).delays >= uplink.get_shortest_delay(source)).all()


@pytest.mark.parametrize("mcs_table", MCS_TABLES)
@pytest.mark.parametrize(("layers", "dmrs_elements"), [(1, 12), (1, 144), (2, 24), (4, 0)])
def test_highest_mcs_has_the_largest_block(mcs_table, layers, dmrs_elements):
    """The scheduler skips a width at which the highest MCS is too small, which the proof takes for granted."""
    bits = build_block_table(mcs_table, 273, layers, dmrs_elements, 0.1)["bits"]
    assert (bits[:, -1] == bits.max(axis=1)).all()


def test_whole_scenario_has_only_the_mgf_bound():
    scenario = load_cell({"a": make_task(20, SLOT_BITS)})
    bounds = delay_bounds(scenario).types["a"]
    assert find_uncovered_keys(scenario) == {}
    assert 0.001 < bounds["mgf"].delay_s < 0.02
    assert "`links.cell.model`" in bounds["martingale"].reason


@pytest.mark.parametrize(
    "keys",
    [
        {"fading": "rayleigh"},
        {"nakagami_m": 2, "fading": "nakagami"},
        {"mcs": {}},
        {"max_resource_blocks": 5},
        {"duplex": "DDSUU"},
        {"harq_processes": 2},
        {"blockage": {"share": 0.1, "duration": "10 ms"}},
    ],
)
def test_reason_names_the_uncovered_key(keys):
    bound = delay_bounds(load_cell({"a": make_task(20, SLOT_BITS)}, **keys)).types["a"]["mgf"]
    assert bound.delay_s is None
    assert f"`links.cell.{[*keys][-1]}` is set" in bound.reason


def test_sites_need_no_interference_and_no_radio_controller():
    keys = {
        "vehicles": {"count": 20, "highway": {"length": "400 m", "speed": "0 m/s"}},
        "sites": [{"x": "100 m", "y": "0 m"}, {"x": "300 m", "y": "0 m"}],
        "environment_seed": 1,
    }
    scenario = load_cell({"a": make_task(20, SLOT_BITS)}, scenario_keys=keys, sinr="80 dB", path_loss_exponent=2)
    assert list(find_uncovered_keys(scenario)) == ["links.cell.interference_sites"]
    scenario = scenario.replace({"links.cell.interference_sites": 0})
    bound = delay_bounds(scenario).types["a"]["mgf"]
    assert bound.delay_s
    assert measure_tails(scenario, work=1e6)["a"].compare_with_bound(bound)[1] <= 1
    assert list(find_uncovered_keys(scenario.replace({"radio_controller": "full_power"}))) == ["radio_controller"]


@pytest.mark.parametrize(
    ("rate", "keys", "expected"),
    [
        (20, {"sinr_db": find_sinr_db(0.1), "attempts": 1}, "all `links.cell.attempts`"),
        (190, {"sinr_db": find_sinr_db(0.3)}, "`links.cell` may be overloaded by its retransmissions"),
        (20, {"sinr_db": find_sinr_db(0.1), "attempts": 1, "queue_limit": 1000}, "all `links.cell.attempts`"),
        (190, {"sinr_db": find_sinr_db(0.3), "queue_limit": 1000}, "may be overloaded by its retransmissions"),
        (20, {"queue_limit": 1}, "a drop at `links.cell.queue_limit`"),
        (300, {}, "`links.cell` is overloaded"),
    ],
)
def test_reason_names_the_link_without_a_finite_bound(rate, keys, expected):
    assert expected in delay_bounds(load_cell({"a": make_task(rate, SLOT_BITS)}, **keys)).types["a"]["mgf"].reason
