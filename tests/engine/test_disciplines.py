"""Static priority and earliest deadline first, against closed forms and the reference engine."""

import numpy as np
import pandas as pd
import pytest

import vecsim
from tests.scenarios import MULTIHOP, URBAN, make_exponential
from tests.simulation.reference.comparison import RandomController, add_queue_limits, compare_engines, load_short

RATES, SERVICE_TIMES = np.array([200, 100, 150]), np.array([1e-3, 2e-3, 2e-3])


def make_shared_link(discipline, priorities=(None,) * 3, deadlines_ms=(20,) * 3):
    """Three types with exponential sizes on one link of 1 Mbit/s, at a load of 0.7, before an instant server."""
    tasks = {
        name: {"rate": f"{rate}/s", "size": make_exponential(f"{seconds * 1e6} bit"), "cycles_per_bit": 1}
        | {"deadline": f"{deadline} ms", "priority": priority}
        for name, rate, seconds, priority, deadline in zip(
            "abc", RATES, SERVICE_TIMES, priorities, deadlines_ms, strict=True
        )
    }
    return {
        "duration": "4000 s",
        "warmup": "5 s",
        "vehicles": {"count": 1},
        "tasks": tasks,
        "links": {"dsrc": {"rate": "1 Mbit/s", "discipline": discipline}},
        "server": {"cores": 1, "core_frequency": "1e21 Hz"},
        "controller": "eaeo",
    }


def measure_waits(scenario):
    types = vecsim.run(scenario, replications=1).summary["types"]
    return np.array([entry["mean_s"] for entry in types.values()]) - SERVICE_TIMES


@pytest.mark.parametrize(("priorities", "order"), [((0, 1, 2), [0, 1, 2]), ((None, 7, 0), [2, 1, 0])])
def test_priority_waits_follow_cobhams_formula(priorities, order):
    loads = np.cumsum((RATES * SERVICE_TIMES)[order])
    expected = RATES @ SERVICE_TIMES**2 / (1 - loads) / (1 - np.append(0, loads[:-1]))
    assert measure_waits(make_shared_link("priority", priorities))[order] == pytest.approx(expected, rel=0.03)


def test_edf_conserves_work_and_favours_short_deadlines():
    waits, loads = measure_waits(make_shared_link("edf", deadlines_ms=(5, 40, 20))), RATES * SERVICE_TIMES
    assert loads @ waits == pytest.approx(loads.sum() * (RATES @ SERVICE_TIMES**2) / (1 - loads.sum()), rel=0.03)
    assert waits[0] < waits[2] < waits[1]


def test_edf_with_equal_deadlines_is_fifo():
    logs = (vecsim.run(make_shared_link(name), duration=20, log_tasks=True).tasks for name in ("edf", "fifo"))
    pd.testing.assert_frame_equal(*logs, rtol=0, atol=1e-9)


def test_an_overloaded_link_still_meets_the_urgent_types_target():
    changes = {"tasks.c.rate": "400/s", "duration": "200 s", "tasks.a.deadline": "40 ms"}
    types = vecsim.run(make_shared_link("priority", (0, 1, 2)), changes=changes).summary["types"]
    assert types["a"]["miss_rate"] < 1e-3 and types["a"]["meets_target"] != "no"
    assert types["c"]["meets_target"] == "no"


@pytest.mark.parametrize("arrivals", ["continuous", "slotted"])
def test_both_engines_give_the_same_times(arrivals):
    changes = {"arrivals": arrivals, "tasks.vr.priority": 0, "tasks.ar.priority": 1, "tasks.ar.deadline": "12 ms"}
    changes |= {"links.mmwave.discipline": "priority", "links.dsrc.discipline": "edf", "server.discipline": "edf"}
    compare_engines(load_short(URBAN, changes))
    compare_engines(add_queue_limits(load_short(URBAN, changes)), RandomController)


def test_a_reserved_cpu_follows_cobhams_ratio():
    """Each task takes the whole CPU of the only site, so the waits differ by the factor 1 - load."""
    changes = {
        "duration": "2000 s",
        "sites": [{"x": "1600 m", "y": "0 m", "server": {"core_frequency": "50 GHz"}}],
        "backhaul": None,
        "events": None,
        "links": {"cv2i": {"rate": "1e15 bit/s", "range": "2 km"}},
        "controller": {"name": "nearest", "share": 1, "cpu_ratio": 1},
        "server.discipline": "priority",
        "tasks.video.priority": 0,
    }
    log = vecsim.run(MULTIHOP, changes=changes, log_tasks=True).tasks
    waits, load = (log.started_s - log.uploaded_s).groupby(log.type).mean(), 20 * (6e6 * 150 + 2.8e6 * 390) / 50e9
    assert waits["video"] / waits["planning"] == pytest.approx(1 - load, rel=0.1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"tasks.vr.priority": 0}, r"tasks\.vr\.priority .*no queue has `discipline: priority`"),
        ({"links.dsrc.discipline": "priority"}, r"links\.dsrc\.discipline .*no two task types differ"),
        (
            {"tasks.vr.priority": 0, "server.discipline": "priority"},
            r"server\.discipline .*`server.execution: per_core`",
        ),
        ({"tasks.vr.priority": 0, "links.cv2i.discipline": "priority"}, r"`links.cv2i.model: dedicated`"),
        ({"tasks.vr.priority": -1, "links.dsrc.discipline": "priority"}, r"tasks\.vr\.priority .*negative"),
    ],
)
def test_a_priority_without_effect_is_refused(changes, message):
    with pytest.raises(vecsim.InputError, match=message):
        vecsim.load(URBAN, changes)
