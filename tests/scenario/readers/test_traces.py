"""Traces and site files, in the forms that SUMO and spreadsheets write."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vecsim
from tests.networks import load_urban_with, make_sites, write_trace
from tests.scenarios import ROOT
from vecsim.scenario.readers import spool
from vecsim.scenario.readers.sources import load_trace

# From 100 s, in steps of 0.5 s: `007` drives east at 10 m/s, `7` is absent for two steps, and `NA` teleports.
ROWS = [
    (100 + step / 2, name, x, y, 10.0)
    for step in range(8)
    for name, x, y in (("007", 200 + 5 * step, 0), ("7", 0, 5 * step), ("NA", 5 * step + 150 * (step > 3), 50))
    if name != "7" or step not in (3, 4)
]
TABLE = pd.DataFrame(ROWS, columns=["time", "id", "x", "y", "speed"]).assign(type="car", lane="a_0")
PERSON_ROW = pd.DataFrame([{"time": 99.5, "id": "007", "x": 1.0, "y": 1.0, "speed": 1.0, "type": "child"}])
NATIVE = pd.concat([pd.DataFrame({"time": [99.0]}), PERSON_ROW, TABLE])


def make_xml(time=lambda seconds: f"{seconds:.2f}", transform=lambda x, y: (x, y), speed=True):
    lines = ['<?xml version="1.0"?>', "<!-- fcd-output.geo -->", "<fcd-export>", f'<timestep time="{time(99)}"/>']
    attribute = 'speed="10"' * speed
    for seconds, rows in TABLE.groupby("time"):
        lines.append(f'<timestep time="{time(seconds)}"><person id="007" x="1" y="1"/>')
        for row in rows.itertuples():
            x, y = transform(row.x, row.y)
            lines.append(f'<vehicle id="{row.id}" x="{x}" y="{y}" {attribute}><person id="p"/></vehicle>')
        lines.append("</timestep>")
    return "\n".join([*lines, "</fcd-export>\n"]).encode()


def add_column_prefix(table, prefix):
    return table.rename(columns=lambda key: "timestep_time" if key == "time" else prefix + key)


def make_csv(table, **options):
    return table.to_csv(index=False, **{"sep": ";"} | options).encode()


def convert_to_degrees(x, y):
    return f"{11.3 + x / 79_530:.7f}", f"{44.5 + y / 111_122:.7f}"


TRACE_FORMATS = {
    "xml": make_xml,
    "no speed": lambda: make_xml(speed=False),
    "clock": lambda: make_xml(lambda seconds: f"1:00:01:{seconds - 60:05.2f}"),
    "two gzip members": lambda: gzip.compress(make_xml()[:300]) + gzip.compress(make_xml()[300:]),
    "degrees": lambda: make_xml(transform=convert_to_degrees),
    "csv": lambda: make_csv(add_column_prefix(NATIVE, "vehicle_")),
    "a person first": lambda: make_csv(add_column_prefix(NATIVE, "person_"), sep=","),
    "long headers": lambda: gzip.compress(make_csv(add_column_prefix(NATIVE, "timestep_vehicle_"))),
    "tags": lambda: make_csv(pd.concat([PERSON_ROW.assign(tag="person"), TABLE.assign(tag="vehicle", lane=None)])),
    "mesoscopic": lambda: make_csv(pd.concat([PERSON_ROW.assign(type="DEFAULT_PEDTYPE"), TABLE.assign(lane=None)])),
    "xml2csv": lambda: make_csv(
        pd.concat([add_column_prefix(PERSON_ROW, "person_"), add_column_prefix(TABLE, "vehicle_")])
    ),
    "spreadsheet": lambda: (
        b"\xef\xbb\xbf" + make_csv(NATIVE.rename(columns=str.upper), decimal=",", lineterminator="\r\n") + b"\r\n"
    ),
    "spaced": lambda: make_csv(TABLE).replace(b";", b" ; "),
    "csv clock": lambda: make_csv(TABLE.assign(time=[f"00:01:{time - 60:05.2f}" for time in TABLE.time])),
    "parquet": lambda: add_column_prefix(NATIVE, "vehicle_").to_parquet(),
}


def load_with_trace(content, **keys):
    Path("fcd.out").write_bytes(content)
    return load_urban_with({"trace": "fcd.out", **keys})


@pytest.mark.parametrize("trace_format", TRACE_FORMATS)
def test_every_format_gives_the_same_segments(trace_format, monkeypatch):
    monkeypatch.setattr(spool, "_CHUNK_LENGTH", 5)
    scenario = load_with_trace(TRACE_FORMATS[trace_format]())
    trace = load_trace(scenario)
    legs = pd.DataFrame(trace.segments.map_array())
    assert (trace.names, scenario.duration) == (["007", "7", "NA"], 4)
    assert legs.since.tolist() == (TABLE.time - 100).tolist() == (legs.until - 0.5).tolist()
    assert (legs[["x", "y"]] - legs[["x", "y"]].min()).to_numpy() == pytest.approx(
        TABLE[["x", "y"]].to_numpy(), abs=0.1
    )
    stationary = legs[np.hypot(legs.vx, legs.vy).round() != 10]
    assert list(zip(stationary.vehicle, stationary.since, strict=True)) == [
        (1, 1),
        (2, 1.5),
        (0, 3.5),
        (1, 3.5),
        (2, 3.5),
    ]
    assert not stationary[["vx", "vy"]].any(axis=None)


def test_vehicles_generate_tasks_only_while_present():
    result = vecsim.run(load_with_trace(make_xml()), changes={"tasks.*.rate": "100/s"}, log_tasks=True)
    assert result.summary["vehicles"] == {"seen": 3, "vehicle_seconds": 11}
    assert not result.tasks.query("vehicle == '7'").born_s.between(1.5, 2.5).any()
    assert result.summary["tasks"]["generated"] == pytest.approx(3300, rel=0.06)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"<fcd-export><timestep time='0'/></fcd-export>", "empty of vehicles"),
        (make_csv(TABLE[:0]), "empty of vehicles"),
        (make_xml()[:-150], "truncated. Its last complete step is at 103.0 s"),
        (gzip.compress(make_xml())[:-30], "truncated"),
        (make_csv(TABLE)[:-14], "line 23: .*truncated.* 103.0 s"),
        (TABLE.to_parquet()[:-99], "truncated"),
        (make_xml().replace(b' x="', b' z="'), "line 6: this vehicle has no 'x'"),
        (make_csv(TABLE.drop(columns="y")), "no column 'y'"),
        (make_csv(TABLE.sort_values("id")), "line 10: the time goes back"),
        (make_csv(TABLE.iloc[[0, 1, 1]]), "line 4: this vehicle already has a row"),
        (make_csv(TABLE).replace(b";205;", b";east;"), "line 5: x is 'east'"),
        (make_xml(transform=convert_to_degrees, speed=False), "Set `vehicles.coordinates`"),
        (make_csv(TABLE).replace(b";007;205;", b";;205;"), "line 5: this row has a position but no id"),
        (b"<net/>", "not from SUMO"),
        (b"<fcd-export>" + b"<a>" * 99, "not from SUMO"),
        (bytes(range(256)), "no column"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_trace_reports_its_cause(content, message):
    with pytest.raises(vecsim.InputError, match=message):
        load_with_trace(content)


def test_degrees_are_never_read_as_metres():
    with pytest.raises(vecsim.InputError, match="are in degrees"):
        load_with_trace(make_xml(transform=convert_to_degrees), coordinates="metres")
    scenario = load_with_trace(make_xml(transform=convert_to_degrees, speed=False), coordinates="degrees")
    projected = scenario.replace(
        {"sites": [dict(zip(["longitude", "latitude"], convert_to_degrees(x, 25), strict=True)) for x in (0, 200)]}
    )
    assert np.diff(projected.layout.positions, axis=0)[0] == pytest.approx([200, 0], abs=0.2)
    with pytest.raises(vecsim.InputError, match="the trace is in degrees"):
        vecsim.run(scenario, changes={"sites": make_sites((0, 0))})


def test_network_projection_converts_degrees():
    """The central meridian of UTM zone 32 is 500 km east, and 45 degrees on it 4,982,950 m north."""
    location = '<location netOffset="-499900,-4982900" projParameter="+proj=utm +zone=32 +ellps=WGS84"/>'
    Path("net.xml").write_text(f'<net>{location}<edge id="a"><lane shape="0,0 9,9"/></edge></net>')
    scenario = load_with_trace(make_xml(), network="net.xml").replace({"sites": [{"longitude": 9, "latitude": 45}]})
    assert scenario.layout.positions[0] == pytest.approx([100, 50.4], abs=0.1)


def read_sites(text):
    Path("sites.csv").write_bytes(text.encode())
    layout = load_urban_with(write_trace({"a": [(0, 0)]}), "sites.csv").layout
    return layout.names, layout.positions.tolist(), [site.server.cores for site in layout.site_configs]


@pytest.mark.parametrize(
    "text",
    [
        "name,x,y,cores\nNA,1.5,-20,4\n007,300,0,\n",
        "\ufeffSite;X (m);Y (m);Cores;Owner\r\nNA;1,5;-20;4;us\r\n;;;;\r\n007;300;0;;\r\n",
        "Sites of the town\n\nid\tserver.cores\ty_km\tx\nNA\t4\t-0.02\t1.5 m\n007\t\t0\t300\n",
        '"name", "x", "y", "cores"\r"NA", "1,5", -20, 4.0\r007, 300, 0\r',
    ],
)
def test_site_file_variants_give_the_same_sites(text):
    assert read_sites(text) == (("NA", "007"), [[1.5, -20], [300, 0]], [4, 10])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x;y\n1,500;0\n", "sites.csv:2: x is '1,500'"),
        ("x,y\n1,5,2,5\n", "sites.csv:2: this row has more cells"),
        ("x,y,cores\n0,0,1\n9,9,many\n", "sites.csv:3: server.cores"),
        ("name,x,y\na,0,0\na,9,9\n", "sites.csv:3: the name 'a'"),
        ("x,y\n11.30,44.50\n11.31,44.51\n", "degrees"),
        ("lon,lat\n11.3,44.5\n", "nothing places degrees"),
        ("name,x,y\na,0,0\nTotal,0,0\n", "sites.csv:3: 'Total' looks like a summary"),
        ("east,north\n0,0\n", "no header"),
        ("x,y\n5,\n", "sites.csv:2: a site needs a position"),
    ],
)
def test_invalid_site_file_reports_its_cause(text, message):
    with pytest.raises(vecsim.InputError, match=message):
        read_sites(text)


def test_spacing_creates_sites_only_along_trajectories():
    corner = [(x, 0) for x in range(0, 901, 50)] + [(900, y) for y in range(50, 901, 50)]
    positions = load_urban_with(write_trace({"a": corner}), {"spacing": "300 m"}).layout.positions
    assert positions.tolist() == [[150, 150], [450, 150], [750, 150], [750, 450], [750, 750]]


def test_sumo_trace_is_cached(monkeypatch, tmp_path):
    monkeypatch.setenv("VECSIM_CACHE", str(tmp_path / "cache"))
    Path("trips.xml").write_text('<routes><flow id="f" from="A0B0" to="F0G0" begin="5" end="15" number="3"/></routes>')
    Path("kept.xml").write_text("mine")
    options = {"net-file": ROOT / "scenarios/city.net.xml.gz", "route-files": "trips.xml", "summary-output": "kept.xml"}
    Path("town.sumocfg").write_text(
        "<configuration>" + "".join(f'<{k} value="{v}"/>' for k, v in options.items()) + "</configuration>"
    )
    assert len(load_trace(load_urban_with({"trace": "town.sumocfg"})).names) == 3
    (cached_trace,) = (tmp_path / "cache/traces").iterdir()
    modified_ns = cached_trace.stat().st_mtime_ns
    load_urban_with({"trace": "town.sumocfg"})
    assert (cached_trace.stat().st_mtime_ns, Path("kept.xml").read_text()) == (modified_ns, "mine")


def test_overridden_path_is_resolved_when_it_is_set(monkeypatch):
    """A worker process, or a notebook, may be in another working directory when the file is read."""
    scenario = load_urban_with(write_trace({"a": [(0, 0), (9, 0)]}), duration="2 s")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert vecsim.run(scenario).summary["vehicles"]["seen"] == 1
