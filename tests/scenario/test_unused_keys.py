"""Unused keys that depend on several sections, and the copies and saved results that are exempt."""

import pickle
import shutil
from pathlib import Path

import pytest

import vecsim
from tests.scenarios import ROOT
from tests.schema_cases import BACKHAUL, RESERVED, SCENARIOS, TWO_SITES
from vecsim.scenario.files import save_scenario

GRID, HIGHWAY = SCENARIOS["grid"], SCENARIOS["highway_3gpp"]
SITE_FILE = {"sites": "sites.csv"}


@pytest.mark.parametrize(
    ("scenario", "changes", "key"),
    [
        (HIGHWAY, {"duration": "300 ms"}, "events.0.at"),
        (GRID, {"tasks.a.source": "periodic", "events": [{"demand": {"factor": 2}}]}, "events.0.demand"),
        (HIGHWAY, {"sites.1.controller": {"name": "eaeo"}}, "sites.1.controller.name"),
        (HIGHWAY, {"sites": TWO_SITES[:1], "handover.hysteresis": "5 m"}, "handover.hysteresis"),
        (RESERVED, {"sites": None, "backhaul": {"topology": "line", "rate": BACKHAUL["rate"]}}, "backhaul"),
        (RESERVED, {"slot": "9 ms"}, "slot"),
        (GRID, SITE_FILE, "sites.csv:3: links.dsrc.power"),
        (
            HIGHWAY,
            {"sites": {"file": "absent.csv", "overrides": {"1": {"links": {"dsrc": {"rate": "3 Mbit/s"}}}}}},
            "sites.overrides.1.links.dsrc.rate",
        ),
    ],
)
def test_unused_key_is_named(scenario, changes, key):
    Path("sites.csv").write_text("x,y,links.dsrc.power\n0,0,\n90,0,10 dBm\n")
    Path("absent.csv").write_text("x,y,links.dsrc\n0,0,none\n90,0,\n")
    with pytest.raises(vecsim.InputError, match=rf"{key}( \(as overridden\))?: this key has no effect"):
        vecsim.run(scenario, changes=changes)


@pytest.mark.parametrize(
    "changes", [{"arrivals": "slotted"}, {"controller": "greedy", "offloading": "nearest"}, {"controller": "a.py:Both"}]
)
def test_slot_is_accepted_with_task_decisions_if_anything_reads_it(changes):
    assert vecsim.load(RESERVED, changes | {"slot": "9 ms"}).slot == 0.009


def test_top_level_key_is_accepted_if_one_site_reads_it():
    Path("sites.csv").write_text("x,y,links.dsrc.path_loss\n0,0,\n90,0,umi\n")
    sites = vecsim.load(GRID, SITE_FILE | {"links.dsrc.power": "1 W"}).layout.site_configs
    assert (sites[1].links.dsrc.path_loss, sites[1].links.dsrc.power) == ("umi", 1)


def test_site_may_inherit_a_key_that_it_does_not_read():
    sites = vecsim.load(HIGHWAY, {"sites.0.links.dsrc.path_loss": "power_law"}).layout.site_configs
    assert [site.links.dsrc.path_loss for site in sites] == ["power_law", "v2v_urban"]


def test_site_inherits_the_blockage_keys_that_it_does_not_set():
    site = vecsim.load(HIGHWAY, {"sites.0.links.mmwave.blockage.share": 0.5}).layout.site_configs[0]
    assert (site.links.mmwave.blockage.share, site.links.mmwave.blockage.duration) == (0.5, 0.05)


@pytest.mark.parametrize("name", ["stationary_3gpp", "highway_3gpp", "grid", "reserved"])
def test_defaults_may_be_spelled_out(name):
    save_scenario(scenario := vecsim.load(SCENARIOS[name]), Path())
    assert vecsim.load("scenario.yaml") == scenario


def test_shortened_copy_keeps_its_events():
    copy = pickle.loads(pickle.dumps(vecsim.load(HIGHWAY).replace({"duration": "200 ms"})))
    vecsim.run(copy, seed=3, replications=1, out="short")
    assert vecsim.open_run("short").scenario.events == vecsim.load(HIGHWAY).events
    with pytest.raises(vecsim.InputError, match=r"events\.0\.at"):
        copy.replace({"events.0.at": "250 ms"})
    with pytest.raises(vecsim.InputError, match=r"server\.minimum_grant"):
        copy.replace({"server.minimum_grant": 0.5})


def test_saved_result_with_unused_keys_opens_and_repeats(caplog):
    directory = Path(shutil.copytree(ROOT / "tests/stored/format-1/network", "saved"))
    expected = vecsim.run(directory / "scenario.yaml").summary
    text = (directory / "scenario.yaml").read_text().replace("power: 23 dBm", "power: 30 dBm")
    text = text.replace("{x: 0 m, y: 9 m}", "{x: 0 m, y: 9 m, server: {minimum_grant: 0.5}}")
    (directory / "scenario.yaml").write_text(text.replace("events: []", "events: [{at: 9 s, fail: {site: 1}}]"))

    assert vecsim.open_run(directory).scenario.links.cv2i.power == pytest.approx(1)
    repeated = vecsim.run(directory / "scenario.yaml", out="again").summary["types"]["a"]
    assert repeated | {"bound_reasons": None} == expected["types"]["a"] | {"bound_reasons": None}  # they list keys
    assert vecsim.open_run("again").summary["tasks"] == expected["tasks"]
    for key in "links.cv2i.power", "sites.0.server.minimum_grant", "events.0.at":
        assert f"{key}: this key has no effect" in caplog.text
    with pytest.raises(vecsim.InputError, match=r"links\.cv2i\.power \(as overridden\)"):
        vecsim.load(directory / "scenario.yaml", {"links.cv2i.power": "10 dBm"})
    (directory / "summary.json").unlink()
    with pytest.raises(vecsim.InputError, match=r"links\.cv2i\.power"):
        vecsim.load(directory / "scenario.yaml")
