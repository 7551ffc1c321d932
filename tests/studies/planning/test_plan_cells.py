"""Plans on cellular links, and the most moving vehicles."""

import pytest

import vecsim
from tests.cell_scenarios import make_cell_scenario
from vecsim.core.errors import InputError
from vecsim.studies.planning import evaluators, site_planner, site_search, verifiers
from vecsim.studies.planning.confirmation import Schedule

# A processor-sharing queue of 20 Mbit/s, as power control keeps the SINR at 0 dB.
CONSTANT_OFDMA = {
    "model": "ofdma",
    "sinr": "60 dB",
    "fading": "none",
    "power_control": "open_loop",
    "p0": "-114.45 dBm",
}


@pytest.mark.usefixtures("small_samples")
def test_most_vehicles_in_a_cell_is_confirmed_and_near_the_limit(monkeypatch):
    monkeypatch.setattr(evaluators, "_SEARCH_TASKS", 5e4)
    monkeypatch.setattr(verifiers, "_USUAL_TASKS", 1.5e6)
    scenario = make_cell_scenario(CONSTANT_OFDMA, size="50 kbit", deadline="20 ms", epsilon=0.1)
    result = vecsim.plan(scenario, maximise="vehicles.count", jobs=1)
    count = result.summary["sized"]["vehicles.count"]
    assert result.summary["feasible"]
    assert result.summary["cost"]["transmit_energy"] > 0
    larger = vecsim.run(result.scenario.replace({"vehicles.count": count + 2}), duration="200 s", jobs=1)
    assert larger.summary["types"]["a"]["meets_target"] == "no"


def test_most_moving_vehicles_is_confirmed_at_every_site(monkeypatch):
    monkeypatch.setattr(site_search, "_TRIAL_TASKS", 1.5e5)
    monkeypatch.setattr(site_planner, "_SCHEDULE", Schedule(5e5, 5e6))
    vehicles = {"count": 10, "highway": {"length": "200 m"}}
    keys = {"vehicles": vehicles, "sites": {"spacing": "100 m"}, "handover": {"interruption": "0 ms"}}
    scenario = make_cell_scenario(CONSTANT_OFDMA | {"interference_sites": 0}, "20/s", "50 kbit", "20 ms", 0.2, **keys)
    result = vecsim.plan(scenario, maximise="vehicles.count", jobs=1)
    assert result.summary["feasible"]
    assert result.summary["sized"] == {"vehicles.count": result.scenario.vehicles.count}
    assert 20 <= result.scenario.vehicles.count < 40  # at 40, both cells have a load of 1


@pytest.mark.usefixtures("small_samples")
def test_obstacle_names_the_grant_that_outlasts_the_deadline():
    link = {"model": "nr", "sinr": "30 dB", "fading": "none", "mcs": 5, "sr_period": "20 ms"}
    summary = vecsim.plan(make_cell_scenario(link, size="1 kbit", deadline="10 ms", epsilon=0.1), jobs=1).summary
    assert [obstacle["stage"] for obstacle in summary["obstacles"]] == ["grant"]


@pytest.mark.parametrize(
    ("link", "options", "message"),
    [
        ({"model": "nr", "sinr": "20 dB", "mcs_table": 3}, {}, "links.cv2i.offset_step.*500,000 transport blocks"),
        ({"model": "nr", "sinr": "20 dB"}, {"by": "bound"}, "`links.cv2i.fading`"),
    ],
)
def test_refusal_names_the_key(link, options, message):
    with pytest.raises(InputError, match=message):
        vecsim.plan(make_cell_scenario(link), **options)
