"""A short run of each fuzzer, and regression tests for the defects that long runs found."""

import pytest

import vecsim
from tests.fuzz import READERS, is_accepted
from tests.scenario.readers.test_traces import TABLE, load_with_trace, make_csv
from tests.scenarios import ROOT, URBAN
from vecsim.core.units import POWER, POWER_RATIO

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::pytest.PytestUnraisableExceptionWarning")


@pytest.mark.parametrize("reader", READERS)
def test_each_input_gives_a_result_or_a_clear_error(reader):
    assert {is_accepted(reader, seed) for seed in range(30)} == {True, False}


@pytest.mark.parametrize(("quantity", "value"), [(POWER_RATIO, 1e-59), (POWER_RATIO, 1e59), (POWER, 1e-50)])
def test_a_power_too_extreme_for_decibels_is_saved_without_them(quantity, value):
    assert quantity.parse(quantity.write(value)) == value


def test_slot_whose_arrivals_exceed_the_task_limit_is_refused():
    with pytest.raises(vecsim.InputError, match=r"slot.*at once"):
        vecsim.load(ROOT / "scenarios/paper.yaml", {"slot": "1e9 ms"})


def test_a_fading_link_far_faster_than_its_traffic_has_a_bound():
    flows = vecsim.bound(URBAN, changes={"links.mmwave.bandwidth": "1e19 MHz"}).flows.set_index(["type", "link"])
    run_time = 12e3 * 410 / (0.26 * 4e9)
    assert run_time < flows.bounds_s_martingale["game", "mmwave"] <= flows.bounds_s_martingale["game", "dsrc"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (make_csv(TABLE) + b"104;\xff\n", "not UTF-8"),
        (make_csv(TABLE.assign(speed=1e308)), "line 2: the speed"),
        (make_csv(TABLE.assign(time=float("inf"))), "line 2: the time"),
    ],
    ids=["bytes", "speed", "time"],
)
def test_corrupt_trace_is_refused_without_warnings(content, message):
    with pytest.raises(vecsim.InputError, match=message):
        load_with_trace(content)
