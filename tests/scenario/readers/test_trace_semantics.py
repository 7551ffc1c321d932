"""Traces that parse, but whose sampling, units or persons need interpretation."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vecsim
from tests.networks import load_urban_with, make_sites
from vecsim.scenario.readers.sources import load_trace
from vecsim.scenario.readers.trace import TraceOptions, read_trace


def make_trajectory(times, name="a", speed=10.0, **columns):
    """Rows of a vehicle that drives east from x = 200 m."""
    times = np.array(times, float)
    return pd.DataFrame({"time": times, "id": name, "x": 200 + speed * times, "y": 0.0, "speed": speed, **columns})


def write_table(*tables):
    pd.concat(tables).sort_values("time", kind="stable").to_csv("trace.csv", index=False)
    return {"trace": "trace.csv"}


def read_legs(**options):
    return pd.DataFrame(read_trace(Path("trace.csv"), TraceOptions(**options), None).segments.map_array())


@pytest.mark.parametrize("seed", range(3))
def test_irregular_intervals_are_interpolated(seed, caplog):
    times = np.random.default_rng(seed).choice([2, 7.3, 20, 45, 120], (4, 20)).cumsum(axis=1)
    write_table(*(make_trajectory(row, name) for name, row in zip("abcd", times, strict=True)))
    legs = read_legs()
    moving = legs[legs.vx > 0]
    assert (moving.until - moving.since).sum() == pytest.approx(np.ptp(times, axis=1).sum())
    assert moving.vx.tolist() == pytest.approx([10] * 4 * 19)
    assert not caplog.text


@pytest.mark.parametrize(
    ("times", "expected_seconds"),
    [([0, 4, 14, 44, 3644, 3650], 44 + 10 + 6 + 10), ([*range(10), *range(13, 20)], 17)],
    ids=["irregular", "regular"],
)
def test_long_gap_is_a_reported_absence(times, expected_seconds, caplog):
    write_table(make_trajectory(times))
    legs = read_legs()
    assert (legs.until - legs.since).sum() == expected_seconds
    assert "in 1 gap(s)" in caplog.text
    legs = read_legs(max_gap=3600)
    assert legs.until.tolist()[:-1] == times[1:]
    with pytest.raises(vecsim.InputError, match="max_gap` is below the sampling interval"):
        read_legs(max_gap=0.5)


def test_site_traffic_is_weighted_by_time_not_by_rows():
    times = [0, 1, 3, 4, 9, 11, 12, 20, 23, 30, 41, 60]
    vehicles = write_table(make_trajectory(times, "a", 0), make_trajectory([0, 60], "b", 0).assign(x=900))
    scenario = load_urban_with(vehicles, make_sites((200, 0), (900, 0)), duration="60 s")
    assert scenario.layout.mean_vehicles == pytest.approx([1, 1], rel=1e-5)


@pytest.mark.parametrize(("time_scale", "ratio"), [(30, "30"), (10, "10"), (1000, r"1e\+03"), (1 / 60, "0.0167")])
@pytest.mark.parametrize("in_degrees", [False, True])
def test_time_in_another_unit_is_refused(time_scale, ratio, in_degrees):
    table = make_trajectory(range(30))
    table.time *= time_scale
    if in_degrees:
        table.x /= 111_319.5
    with pytest.raises(vecsim.InputError, match=f"speeds are {ratio} times the movement"):
        load_urban_with(write_table(table) | ({"coordinates": "degrees"} if in_degrees else {}))


def test_speed_in_kilometres_per_hour_is_accepted_with_a_warning(caplog):
    write_table(make_trajectory(range(30)).assign(speed=36))
    assert read_legs().vx.tolist() == [10] * 29 + [0]
    assert "3.6 times the movement" in caplog.text


def test_mesoscopic_jumps_are_not_a_unit_mismatch(caplog):
    table = make_trajectory(range(100))
    write_table(table.assign(x=table.x // 100 * 100))
    assert len(read_legs()) == 100
    assert not caplog.text


@pytest.mark.parametrize("columns", [{}, {"lane": None, "edge": "e"}], ids=["no lanes", "mesoscopic"])
def test_persons_of_a_custom_type_need_a_list_of_vehicle_types(columns, caplog):
    vehicles = [
        make_trajectory(range(9), "a", type="car", **columns),
        make_trajectory(range(5), "b", 6, type="bus", **columns),
    ]
    with pytest.raises(vecsim.InputError, match=r"'tourist' moves at walking speed\. Which types.*car, bus, tourist"):
        load_urban_with(write_table(*vehicles, make_trajectory(range(9), "p", 1.3, type="tourist", **columns)))
    assert read_legs(types=("car", "bus")).vehicle.value_counts().tolist() == [9, 5]
    with pytest.raises(vecsim.InputError, match=r"lists 'cars', but no row has that type\. Did you mean 'car'"):
        read_legs(types=("cars",))
    assert not caplog.text
    assert load_trace(load_urban_with(write_table(*vehicles))).names == ["a", "b"]
    assert "every type makes tasks" in caplog.text


def test_types_select_vehicles_in_xml():
    elements = '<vehicle id="a" type="car" x="200" y="0"/><vehicle id="b" type="bike" x="300" y="0"/>'
    Path("fcd.xml").write_text(f'<fcd-export><timestep time="0">{elements}</timestep></fcd-export>')
    assert read_trace(Path("fcd.xml"), TraceOptions(types=("bike",)), None).names == ["b"]


def test_scenario_keys_select_types_and_limit_gaps():
    vehicles = write_table(
        make_trajectory([*range(10), 15], type="car"), make_trajectory(range(9), "p", 1.3, type="tourist")
    )
    trace = load_trace(load_urban_with(vehicles | {"types": ["car"], "max_gap": "6 s"}))
    assert (trace.names, trace.segments.map_array()["until"].tolist()) == (["a"], [*range(1, 10), 15, 16])
    with pytest.raises(vecsim.InputError, match=r"vehicles\.max_gap.*describes a `trace`"):
        load_urban_with({"count": 5, "max_gap": "6 s"})
