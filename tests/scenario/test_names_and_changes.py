"""Names that look like numbers, and changes to keys that are absent."""

import pickle
from pathlib import Path

import pytest

import vecsim
from tests.scenarios import MULTIHOP, URBAN
from vecsim.cli.options import read_axes, read_changes
from vecsim.control import create_setup
from vecsim.scenario.files import save_scenario
from vecsim.scenario.roads.backhaul import build_backhaul_graph, check_names
from vecsim.studies.sweeping.study import Study

TEMPLATE = """
name: NAME
duration: 1 s
seed: 007
vehicles: {count: 4, highway: {length: 1 km}, cpu: {frequency: 1 GHz}}
sites: [{name: NAME, x: 200 m, y: 0 m, server: {kappa: 2.50e-27}}, {name: 1.1, x: 800 m, y: 0 m}]
tasks: {NAME: {rate: 1/s, size: 1 kbit, cycles_per_bit: 1e2, deadline: 1 s, epsilon: 0.10}}
links: {cv2i: {rate: 1 Mbit/s}}
server: {cores: 1, core_frequency: 1 GHz, execution: reserved}
controller: nearest
backhaul: {rate: 1 Gbit/s, edges: [[NAME, 1.1]], cloud: {frequency: 1 GHz, gateways: [NAME]}}
events:
  - {fail: {site: NAME}}
  - {fail: {backhaul: [1.1, NAME]}}
  - {demand: {factor: 2, type: NAME, site: NAME}}
"""


@pytest.mark.parametrize("name", ["010", "1.10", "1e3", "+5", ".5", "12E45", "-0"])
def test_unquoted_name_keeps_its_spelling(name):
    Path("input.yaml").write_text(TEMPLATE.replace("NAME", name))
    original = pickle.loads(pickle.dumps(vecsim.load("input.yaml"))).replace({"warmup": "0 s"})
    save_scenario(original, Path())
    for scenario in original, vecsim.load("scenario.yaml"):
        check_names(scenario)
        assert (scenario.name, scenario.type_names, scenario.layout.names) == (name, (name,), (name, "1.1"))
        assert list(build_backhaul_graph(scenario).edges) == [(name, "1.1"), (name, "cloud")]
        site_failure, link_failure, demand = scenario.events
        assert (site_failure.fail.site, link_failure.fail.backhaul, demand.demand.type) == (name, ["1.1", name], name)
        assert (scenario.seed, scenario.tasks[name].epsilon, scenario.tasks[name].cycles_per_bit) == (7, 0.1, 100)
        assert scenario.layout.site_configs[0].server.kappa == 2.5e-27


def test_set_keeps_the_spelling_of_names():
    Path("input.yaml").write_text(TEMPLATE.replace("NAME", "2.50"))
    Path("sites.csv").write_text("name,x,y\n1.1,200,0\n1.10,800,0\n2.50,500,0\n")
    settings = ["sites={file: sites.csv}", "sites.overrides.1.10.server.cores=03", "events.0.fail.site=1.10"]
    scenario = vecsim.load("input.yaml", read_changes([*settings, "links.cv2i.rate={}", "links.cv2i.rate.2.50=2 Mbps"]))
    assert [site.server.cores for site in scenario.layout.site_configs] == [1, 3, 1]
    assert (scenario.events[0].fail.site, scenario.links.cv2i.rate) == ("1.10", {"2.50": 2e6})


def test_saved_name_that_spells_null_stays_text():
    save_scenario(vecsim.load(URBAN, {"name": "nULL"}), Path())
    assert vecsim.load("scenario.yaml").name == "nULL"


@pytest.mark.parametrize(
    "key",
    [
        "events",
        "Handover",
        "handover.interruption",
        "backhaul.cloud",
        "vehicles.grid.blocks",
        "tasks.*.source",
        "sites",
    ],
)
def test_removing_an_absent_key_changes_nothing(key):
    assert vecsim.load(URBAN, {key: None}).source.data == vecsim.load(URBAN).source.data


def test_removing_an_absent_controller_option_keeps_its_default():
    setup = create_setup(URBAN, "lyapunov", {"controller.aim": None})
    assert setup.make_controller.args == create_setup(URBAN, "lyapunov").make_controller.args


@pytest.mark.parametrize(
    ("key", "message"),
    [("evnts", "Did you mean 'events'"), ("handover.interuption", "Did you mean"), ("sites.9.name", "holds a list")],
)
def test_removing_a_misspelled_key_is_refused(key, message):
    with pytest.raises(vecsim.InputError, match=message):
        vecsim.load(MULTIHOP, {key: None})


def test_null_in_a_site_override_unsets_the_scenario_key():
    layout = vecsim.load(MULTIHOP, {"server.queue_limit": 5, "sites.1.server.queue_limit": None}).layout
    assert [site.server.queue_limit for site in layout.site_configs[:2]] == [5, None]


def test_sweep_labels_keep_the_spelling_of_names():
    Path("input.yaml").write_text(TEMPLATE.replace("NAME", "1.10"))
    axes = read_axes(["events.0.fail.site=1.1,1.10", "tasks.*.epsilon=0.10"])
    labels = [
        point.labels for point in Study.from_arguments("input.yaml", axes, None, {}, False, False).create_points()
    ]
    assert [list(label.values())[:2] for label in labels] == [["1.1", 0.1], ["1.10", 0.1]]


def test_boolean_is_not_a_name():
    with pytest.raises(vecsim.InputError, match="Quote it"):
        vecsim.load(URBAN, read_changes(["name=true"]))
