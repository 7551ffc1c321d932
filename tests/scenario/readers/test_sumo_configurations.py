"""Running SUMO on a .sumocfg: the cache key, the completeness of the trace, and checksums in saved scenarios."""

import gzip
from pathlib import Path

import pytest

import vecsim
from tests.networks import load_urban_with, write_trace
from tests.scenarios import ROOT
from vecsim.scenario import files
from vecsim.scenario.readers import sumo
from vecsim.scenario.readers.sources import load_streets, load_trace

NETWORK = ROOT / "scenarios/city.net.xml.gz"


@pytest.fixture(autouse=True)
def _use_empty_trace_cache(monkeypatch, tmp_path):
    (tmp_path / "cache").mkdir()
    monkeypatch.setattr(sumo, "get_cache_directory", lambda _: tmp_path / "cache")


def write_flow(path, vehicle_count):
    content = f'<routes><flow id="f" from="A0B0" to="F0G0" begin="0" end="20" number="{vehicle_count}"/></routes>'
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(content)


def write_configuration(options):
    Path("town.sumocfg").write_text(f'<configuration><net v="{NETWORK}"/><e value="40"/>{options}</configuration>')
    return {"trace": "town.sumocfg"}


def count_vehicles(scenario):
    return len(load_trace(scenario).names)


@pytest.mark.parametrize(
    "option",
    [
        '<r v="my demand/flow.xml"/>',
        '<routes value="my%20demand/flow.xml"/>',
        "<input><additional>${DEMAND}/flow.xml</additional></input>",
        '<route-files value="outer.xml.gz"/>',
    ],
)
def test_editing_any_input_runs_sumo_again(option, monkeypatch):
    monkeypatch.setenv("DEMAND", str(Path("my demand").absolute()))
    write_flow("my demand/flow.xml", 2)
    Path("outer.xml.gz").write_bytes(gzip.compress(b'<routes><include href="my demand/inner.xml"/></routes>'))
    Path("my demand/inner.xml").write_text('<routes><include href="flow.xml"/></routes>')
    scenario = load_urban_with(write_configuration(option))
    assert count_vehicles(scenario) == 2
    assert load_streets(scenario).lines
    write_flow("my demand/flow.xml", 3)
    assert count_vehicles(scenario) == 3


def test_hash_covers_inputs_of_additional_files_but_not_outputs():
    elements = '<variableSpeedSign id="s" file="speeds.xml"/><inductionLoop id="l" file="counts.xml"/>'
    Path("extra.xml").write_text(f"<additional>{elements}</additional>")
    write_configuration('<a value="extra.xml"/>')
    with pytest.raises(vecsim.InputError, match=r"needs speeds\.xml"):
        sumo.hash_inputs(Path("town.sumocfg"))
    digests = []
    for name, content in ("speeds.xml", "<a/>"), ("counts.xml", "<a/>"), ("speeds.xml", "<vss/>"):
        Path(name).write_text(content)
        digests.append(sumo.hash_inputs(Path("town.sumocfg")))
    assert digests[0] == digests[1] != digests[2]


def test_output_options_do_not_change_the_trace(caplog):
    write_flow("flow.xml", 6)
    expected = load_trace(load_urban_with(write_configuration('<r v="flow.xml"/>'))).segments.map_array()
    for cached_trace in Path("cache").iterdir():
        cached_trace.unlink()
    Path("edges.txt").write_text("edge:A0B0")
    options = {
        "device.fcd.probability": 0.3,
        "device.fcd.begin": 10,
        "device.fcd.period": 5,
        "fcd-output.filter-edges.input-file": "edges.txt",
        "fcd-output.attributes": "speed",
        "output.format": "csv",
        "output-prefix": "mine_",
        "log": "sumo.log",
        "verbose": "true",
        "random": "true",
    }
    elements = "".join(f'<{key} value="{value}"/>' for key, value in options.items())
    trace = load_trace(load_urban_with(write_configuration(f'<r v="flow.xml"/>{elements}')))
    assert len(trace.names) == 6
    assert trace.segments.map_array().tolist() == expected.tolist()
    assert "device.fcd.probability" in caplog.text
    assert {path.name for path in Path().iterdir()} == {"cache", "edges.txt", "flow.xml", "town.sumocfg"}


def test_vehicle_type_without_fcd_device_is_reported(caplog):
    Path("types.xml").write_text('<a><vType id="t"><param key="has.fcd.device" value="false"/></vType></a>')
    write_configuration('<a value="types.xml"/>')
    sumo.hash_inputs(Path("town.sumocfg"))
    assert "types.xml sets has.fcd.device" in caplog.text


def save_scenario(scenario, directory="saved"):
    Path(directory).mkdir()
    files.save_scenario(scenario, Path(directory))
    return Path(directory, "scenario.yaml")


def test_saved_configuration_detects_a_changed_route_file():
    write_flow("flow.xml", 2)
    saved = save_scenario(load_urban_with(write_configuration('<r v="flow.xml"/>')))
    write_flow("flow.xml", 3)
    with pytest.raises(vecsim.InputError, match=r"vehicles\.trace: .*town\.sumocfg, a file that it reads.* changed"):
        vecsim.run(saved)
    write_flow("flow.xml", 2)
    assert count_vehicles(vecsim.load(saved)) == 2


@pytest.mark.parametrize("key", ["trace", "network"])
def test_saved_scenario_detects_a_changed_large_file(key, monkeypatch):
    monkeypatch.setattr(files, "_MAX_COPIED_BYTES", 10)
    Path("network.xml").write_text('<net><edge id="a"><lane shape="0,0 9,0"/></edge></net>')
    saved = save_scenario(load_urban_with(write_trace({"a": [(0, 0), (9, 0)]}) | {"network": "network.xml"}))
    assert count_vehicles(vecsim.load(saved)) == 1
    path = Path(f"{key}.xml")
    path.write_text(path.read_text().replace("9", "8"))
    saved_again = save_scenario(vecsim.load(saved), "saved-again")  # loading, as `open_run` does, reads neither file
    for scenario_file in saved, saved_again:
        with pytest.raises(vecsim.InputError, match=rf"vehicles\.{key}: .*{key}\.xml has changed"):
            vecsim.run(scenario_file)
    assert count_vehicles(vecsim.load(saved, {f"vehicles.{key}": str(path)})) == 1
