"""Sites, routes and recorded rates, as people and tools save them."""

import gzip
import math
from itertools import pairwise

import numpy as np
import pytest

from fogwalk.errors import BadInput
from fogwalk_emulator.traces.places import read_map
from fogwalk_emulator.traces.rates import read_rates

METRES = "site,x,y\nKiosk,0,0\nTown hall,1250.5,-20\n"
DEGREES = "id,latitude,longitude\n1,-37.815,144.97\n2,-37.816,144.971\n"
ROUTES = "time,device,x,y\n0,a,0,0\n0,b,5,5\n10.5,a,100,0\n20,b,5,205\n"
WALKED = {"a": [(0, 0, 0), (10.5, 100, 0)], "b": [(0, 5, 5), (20, 5, 205)]}
GPX = """<?xml version="1.0"?><gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1">
<trk><name>Morning</name><trkseg>
<trkpt lat="-37.815" lon="144.97"><time>2026-03-04T09:00:00Z</time></trkpt></trkseg><trkseg>
<trkpt lat="-37.816" lon="144.971"><time>2026-03-04T10:01:30+01:00</time></trkpt>
</trkseg></trk></gpx>"""
FCD = """<?xml version="1.0" encoding="UTF-8"?>
<!-- <configuration><fcd-output value="f.xml"/></configuration> -->
<fcd-export>
    <timestep time="100.00"><vehicle id="a" x="0" y="0" lane="e_0"/><person id="b" x="5" y="5"/>
    </timestep>
    <timestep time="105.00"/>
    <timestep time="110.50"><vehicle id="a" x="100" y="0" lane="e_0"/></timestep>
    <timestep time="120.00"><person id="b" x="5" y="205"/></timestep>
</fcd-export>"""


@pytest.fixture
def saved(tmp_path):
    def save(content, name="file.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "content",
    [
        METRES,
        METRES.encode("utf-16"),
        METRES.replace("Kiosk", "Kiösk").replace("-20", "(20)") + "Total,1250.5,-20\n",
        "Our sites\n\n" + METRES.replace(",", ";").replace(".", ",") + ";;\n",
        METRES.replace("1250.5", '"1,250.5"').replace("-20", "−20 m"),
        "Name\tY (km)\tX_km\nKiosk\t0\t0\nTown hall\t-0.02\t1.2505\n",
    ],
)
def test_sites_read_the_same_however_they_were_saved(saved, content):
    assert read_map(saved(content), None)[0] == {"Kiosk": (0, 0), "Town-hall": (1250.5, -20)}


@pytest.mark.parametrize(
    "content",
    [
        ROUTES,
        ROUTES.replace("10.5,a", "10.5,A."),
        FCD,
        gzip.compress(FCD.encode()),
        "timestep_time;vehicle_id;vehicle_x;vehicle_y\n0;a;0;0\n0;b;5;5\n5;;;\n10.5;a;100;0\n20;b;5;205",
        "Date,Time,User,X,Y\n4.3.2026,09:00:10.5,a,100,0\n4.3.2026,9:00:00,a,0,0\n"
        "4.3.2026,9:00:00,b,5,5\n4.3.2026,9:00:20,b,5,205\n",
    ],
)
def test_routes_read_the_same_from_a_table_and_from_sumo(saved, content):
    assert read_map(saved(METRES, "sites.csv"), saved(content))[1] == WALKED


@pytest.mark.parametrize(
    "content", [GPX, "time,lat,lon\n0,37.815° S,144.97 E\n90,37.816° S,144.971 E\n"]
)
def test_degrees_become_metres_on_the_sites_own_plane(saved, content):
    sites, routes = read_map(saved(DEGREES, "sites.csv"), saved(content))
    assert sites["site-2"] == pytest.approx((87.8, -111.2), abs=0.1)
    assert list(routes.values()) == [[(0, *sites["site-1"]), (90, *sites["site-2"])]]


def test_another_column_can_show_that_a_point_groups_thousands(saved):
    assert read_map(saved("x;y\n0,5;1.205\n"), None)[0] == {"site-1": (0.5, 1205)}


def test_the_melbourne_sites(shared_traces):
    sites = read_map(shared_traces / "city" / "melbourne-sites.csv", None)[0]
    assert len(sites) == 125
    assert math.dist(sites["site-10003026"], sites["site-10003027"]) == pytest.approx(1950, abs=5)


@pytest.mark.parametrize(
    ("sites", "routes", "message"),
    [
        ("name,height\na,3\n", None, "sites need the columns x and y"),
        ("x,y\n1,2\n3,\n", None, "line 3: y '' cannot be read"),
        ("x;y\n1,200;5\n", None, "line 2: the x '1,200' is ambiguous"),
        ("x,y\n1,2\n#DIV/0!,3\n", None, "line 3: x '#DIV/0!' cannot be read"),
        ("lat,lon\n144.9,-37.8\n", None, "line 2: lat '144.9' is not within 90"),
        (METRES, GPX, "in latitude and longitude, but sites.csv is in metres"),
        (DEGREES, FCD, "in metres, but"),
        (DEGREES, GPX.replace("-37", "37"), "no route comes within 8,4.. km"),
        (DEGREES, GPX[:200], "as GPX"),
        (DEGREES, GPX.replace("time>", "cmt>"), "no point with a time"),
        (METRES, FCD[:250], "as SUMO's FCD"),
        (METRES, "x,y\n1,2\n", "routes need the columns time"),
        (METRES, "time,x,y\n0,1,2\n", "two different times"),
        (
            METRES,
            "t,car,x,y\n" + "".join(f"{n // 2},c,{n},0\n" for n in range(8)),
            "several places",
        ),
    ],
)
def test_a_map_that_cannot_be_used_names_the_cause(saved, sites, routes, message):
    with pytest.raises(BadInput, match=message):
        read_map(saved(sites, "sites.csv"), routes and saved(routes))


@pytest.mark.parametrize(
    "content",
    [
        "time,rate (Mbit/s)\n0,2\n1,0\n3,1.5\n",
        "Zeit\ntime_ms;throughput_kbps\n0;2000\n1000;0\n3000;1500\n",
        "time,rate\n09:00:00,2 Mbit/s\n09:00:01,0\n09:00:03,187.5 kB/s\n",
    ],
)
def test_a_table_of_rates(saved, content):
    rates = read_rates(saved(content))
    assert (rates.times_s, rates.up_bps, rates.down_bps) == ([0, 1, 3, 5], *[[2e6, 0, 1.5e6]] * 2)


def test_a_mahimahi_trace_lets_through_what_its_lines_do(shared_traces, saved):
    assert read_rates(saved("1\n")).up_bps == [12e6]
    path = shared_traces / "city" / "lte-driving.up"
    rates, times_s = read_rates(path), np.loadtxt(path) / 1000
    steps = list(zip(pairwise(rates.times_s), rates.up_bps, strict=True))
    for start_s in range(0, 115, 5):
        bits = sum((b - a) * bps for (a, b), bps in steps if start_s <= a < start_s + 5)
        assert bits == pytest.approx(12_000 * sum((start_s <= times_s) & (times_s < start_s + 5)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("time,rate\n0,5\n", "line 2: rate '5' has no unit"),
        ("time,rate_mbps\n0,-5\n", "out of range"),
        ("time,rate_mbps\n0,0\n", "every rate is 0"),
        ("5\n9\n7\n", "line 3: '7' does not fit a Mahimahi trace"),
        ("0\n0\n", "at least 1 ms"),
        ("", "the file is empty"),
    ],
)
def test_a_recording_that_cannot_be_used_names_the_cause(saved, content, message):
    with pytest.raises(BadInput, match=rf"file\.csv.*{message}"):
        read_rates(saved(content))
