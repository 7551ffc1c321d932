"""Site files that parse, but have a suspicious row or column."""

from pathlib import Path

import pytest

import vecsim
from tests.networks import load_urban_with, write_trace


def lay_out_sites(text, *, has_network=True):
    """The map's origin is within 1 m of 9 degrees east, 45 degrees north."""
    location = '<location netOffset="-500000,-4982950" projParameter="+proj=utm +zone=32 +ellps=WGS84"/>'
    Path("net.xml").write_text(f'<net>{location}<edge id="a"><lane shape="0,0 9,9"/></edge></net>')
    Path("sites.csv").write_text(text)
    vehicles = write_trace({"a": [(0, 0)], "b": [(500, 100)]}) | ({"network": "net.xml"} if has_network else {})
    return load_urban_with(vehicles, "sites.csv").layout


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lon,lat\n9,45\n45,9.002\n", "csv:3: .* longitude and latitude swapped"),
        ("lon,lat\n9,45\n9.001,45\n0,0\n", "csv:4: .* both 0"),
        ("lon,lat\n9,45\n99,0\n", "csv:3: .* outside the domain"),
        ("X,Y\n9.001,45.0005\n", "csv:2: x and y are this map's longitude and latitude"),
        ("X,Y\n8.2,45.7\n9.001,45.0005\n", "csv:3: x and y are this map's longitude and latitude"),
        ("x,y,Number of cores\n200,0,16\n", "csv:1: the column 'Number of cores' looks like a core count"),
        ("x,y,vCPUs\n200,0,16\n", "csv:1: the column 'vCPUs'"),
        ("x,y,NumCores\n200,0,16\n", "csv:1: the column 'NumCores'"),
    ],
)
def test_evident_mistake_is_refused(text, message):
    with pytest.raises(vecsim.InputError, match=message):
        lay_out_sites(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,lon,lat\na,9,45\nb,9.002,45\nc,9,45\n", "csv:4: this site has the same position as site 'a'"),
        ("x,y\n200,0\n200,5100\n", "csv:3: this site is 5.0 km from the vehicles"),
        ("lon,lat\n9,45\n13.4,52.5\n", "csv:3: this site is 8"),
        ("x,y,DSRC range\n200,0,150\n", "csv:1: the column 'DSRC range' is ignored"),
        ("x,y,CPU\n200,0,Xeon\n", "csv:1: the column 'CPU' is ignored"),
        ("name,x,y\n#1,0,0\nb,200,0\n", "csv:2: this row is skipped as a comment"),
    ],
)
def test_possible_mistake_is_accepted_with_a_warning(text, message, caplog):
    lay_out_sites(text)
    assert message in caplog.text


def test_degrees_as_x_and_y_without_a_projection_give_a_warning(caplog):
    lay_out_sites("x,y\n9.001,45.0005\n", has_network=False)
    assert "csv:2: x and y are read as metres, but look like degrees" in caplog.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x (m),y (m)\n9.001,45.0005\n", [[9.001, 45.0005]]),
        ("x,y,owner,height,scores\n0,0,us,6,1\n20,45,them,8,2\n", [[0, 0], [20, 45]]),
    ],
)
def test_valid_sites_give_no_warning(text, expected, caplog):
    assert lay_out_sites(text).positions.tolist() == expected
    assert not caplog.text
