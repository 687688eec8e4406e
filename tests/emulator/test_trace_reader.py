import gzip
import json
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fogwalk.errors import BadInput
from fogwalk_emulator.traces import lines, load_walk, load_walks
from fogwalk_emulator.traces.reader import read_log

A, B = "02:00:00:00:00:0a", "02:00:00:00:00:0b"
PLAIN = f"time,bssid,ssid,rssi\n0,{A},Café,-50\n15,{B},home,-60\n"
PERIODS = [{A: -50}, {B: -60}]
WIGLE = (
    "WigleWifi-1.4,appRelease=2.50\n"
    "MAC,SSID,AuthMode,FirstSeen,Channel,RSSI,Type\n"
    f"{A},Café,[ESS],2026-03-04 09:05:00,6,-50,WIFI\n"
    f"{B},home,[ESS],2026-03-04 09:05:15,6,-60,WIFI\n"
)
AIRODUMP = (
    "\nBSSID, First time seen, Last time seen, Power, ESSID, Key\n"
    f"{A}, 2026-03-04 09:05:00, 2026-03-04 09:05:09, -50, Café, \n"
    f"{B}, 2026-03-04 09:05:15, 2026-03-04 09:05:15, -60, a, b, \n\n"
    "Station MAC, First time seen, Last time seen, Power, # packets, BSSID, Probed ESSIDs\n"
    f"02:00:00:00:00:0c, 2026-03-04 09:05:00, 2026-03-04 09:05:59, -70, 2, {A},home,work\n"
)


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "trace.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def table(header, *cells):
    return f"{header}\n" + "".join(f"{A};{cell}\n" for cell in cells)


def test_every_shared_case_gives_the_expected_walk(shared_traces):
    expected = json.loads((shared_traces / "cases" / "expected.json").read_text())
    paths = [path for path in (shared_traces / "cases").iterdir() if path.suffix != ".json"]
    assert len(paths) >= 10
    for path in paths:
        walk = load_walk(path, period_s=10, hold_s=0)
        assert [list(period) for period in walk.periods] == expected["periods"], path.name
        assert len(walk.access_points) == expected["access_points"]


def test_the_mall_walk_has_its_published_counts(shared_traces):
    walk = load_walk(shared_traces / "mall-walk.csv", period_s=30, min_rssi_dbm=-55, hold_s=0)
    counts = [46, 50, 48, 54, 45, 33, 49, 35, 68, 44, 27, 28, 46, 35, 4, 9, 0]
    assert [len(period) for period in walk.periods] == counts
    assert len(walk.access_points) == 212


def test_the_logs_of_other_tools(shared_traces, saved):
    more = shared_traces / "more"
    for name in ("hashed-bssid.csv", "wifianalyzer.txt"):
        walk = load_walk(more / name)
        assert (len(walk.access_points), len(walk.periods), walk.skipped) == (2, 2, {})
    assert len(load_walk(more / "kismet-signal.csv", min_rssi_dbm=-70).access_points) == 1
    with pytest.raises(BadInput, match="name the column time_us"):
        load_walk(more / "android-uptime.csv")
    renamed = (more / "android-uptime.csv").read_text().replace("timestamp", "time_us")
    assert len(load_walk(saved(renamed)).periods) == 2
    walks = load_walks(more / "two-devices.csv")
    ends = {name: [[ap[-1] for ap in seen] for seen in w.periods] for name, w in walks.items()}
    assert ends == {"cart-1": [["1"], ["2"]], "cart-2": [["2"], ["3"]]}


SAME_WALK = {
    "utf-16": PLAIN.encode("utf-16"),
    "cp1252": PLAIN.encode("cp1252"),
    "bom and crlf": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": PLAIN.replace("\n", "\r"),
    "gzip": gzip.compress(WIGLE.encode()),
    "tabs": PLAIN.replace(",", "\t"),
    "aligned": PLAIN.replace(",", "    "),
    "title": "Walk with time and bssid\n,,,\n" + PLAIN + ",,,\n",
    "notes above": f"Phone,{A},2026\n" + PLAIN,
    "needless date": f"date,time,bssid,rssi\n2026-03-04,0,{A},-50\n2026-03-04,15,{B},-60\n",
    "no header": PLAIN.partition("\n")[2],
    "unknown header": PLAIN.replace("time,bssid,ssid,rssi", "Zeit,Adresse,Netz,Pegel"),
    "added cell": PLAIN.replace("-50", "-50,by the door"),
    "bare comma": PLAIN.replace("Café", "Café, upstairs"),
    "open quote": PLAIN.replace("Café", '"Café').replace("home", 'home"'),
    "line break": PLAIN.replace("Café", '"Ca\nfé"'),
    "addresses": PLAIN.replace(A, "0200.0000.000A").replace(B, "02-00-00-00-00-0B"),
    "signals": PLAIN.replace("-50", "−50 dBm").replace("-60", "(60)"),
    "percent": f"time,bssid,signal\n0,{A},84\n15,{B},67\n",
    "date and time": f"Date,Time,AP,dBm\n2026-03-04,23:59:55,{A},-50\n2026-03-05,0:00:10,{B},-60",
    "a column each": f"time,{A},{B},x\n0,-50,100,1\n15,,-60,2\n",
    "one device": f"time,device,bssid,rssi\n0,Cart,{A},-50\n15,cart ,{B},-60\n",
    "wigle with commas": WIGLE.replace("home", "a,b,c"),
    "joined logs": WIGLE + f"WigleWifi-1.6\nMAC,FirstSeen,RSSI\n{B},2026-03-04 09:05:16,-70\n",
}


@pytest.mark.parametrize("name", SAME_WALK)
def test_a_walk_reads_the_same_however_it_was_saved(saved, name):
    walk = load_walk(saved(SAME_WALK[name]), period_s=10, hold_s=0)
    assert (walk.periods, walk.skipped) == (PERIODS, {})


@pytest.mark.parametrize(
    ("name", "cells", "last_s"),
    [
        ("time", ["0,5", "2,013"], 1.513),
        ("time", ["0.5", "1,200"], 1199.5),
        ("time", ["0,5", "1.200"], 1199.5),
        ("time", ["1.200", "2.013"], 0.813),
        ("time", ["1,772,615,100,000", "1 772 615 102 500"], 2.5),
        ("time", ["1772615100000000", "1772615102000000"], 2),
        ("time (ms)", ["0", "1500"], 1.5),
        ("elapsed_min", ["1", "3"], 120),
        ("time", ["46085.3784722222", "46087.3784953704"], 2 * 86400 + 2),
        ("time", ["40000", "40002.5"], 2.5),
        ("time", ["11:59:58 PM", "12:00:01 AM"], 3),
        ("time", ["00:00:01", "23:59:58"], 3),
        ("time", ["08:00:00", "21:00:00"], 13 * 3600),
        ("time", ["59:58.5", "59:59.0"], 0.5),
        ("time", ["2026-03-04T09:00:00Z", "2026-03-04 10:00:05 +0100"], 5),
        ("time", ["3/4/2026 9:05", "3/4/2026 9:06"], 60),
        ("time", ["3/12/26 23:59:59", "3/13/26 0:00:01"], 2),
        ("time", ["12/3/2026 23:59:59", "13/3/2026 0:00:01"], 2),
        ("time", ["04.03.2026 09:00:00", "05.03.2026 09:00:00"], 86400),
        ("time", ["Wed Mar  4 09:05:00 2026", "4 March 2026, 9:05:07 am"], 7),
        ("time", ["1970-01-01 00:00:10", "1970-01-01 00:00:14"], 4),
    ],
)
def test_times(saved, name, cells, last_s):
    log = read_log(saved(table(f"bssid;{name}", *cells)))
    assert sorted(log.first_ms) == [0, round(last_s * 1000)]


def test_access_points_may_have_names_instead_of_addresses(saved):
    walk = load_walk(saved("time,access point\n0,Library 2F\n60,Gym\n120,library 2f\n"))
    assert walk.periods[0] == walk.periods[2] != walk.periods[1]


def test_skipped_rows_are_counted_by_reason(saved):
    rows = [
        f"{B},,Misc,2026-03-04 09:05:03,,-90,BLE",
        "262_1_2,Carrier,LTE,2026-03-04 09:05:03,,-90,LTE",
        f"{B},,[ESS],1970-01-01 00:00:03,6,-60,WIFI",
        f"{B},,[ESS],2017-56-30 0:0:0,6,-60,WIFI",
        "00:00:00:00:00:00,,[ESS],2026-03-04 09:05:03,6,-60,WIFI",
        f"{B},,[ESS],2026-03-04 09:0",
    ]
    walk = load_walk(saved(WIGLE + "\n".join(rows)), period_s=10, hold_s=0)
    assert walk.periods == PERIODS
    reasons = "Bluetooth,cell tower,clock not set,unreadable time,unreadable BSSID,incomplete row"
    assert walk.skipped == dict.fromkeys(reasons.split(","), 1)


def test_airodump_clients_are_not_sightings_of_their_access_point(saved):
    walk = load_walk(saved(AIRODUMP), period_s=10)
    assert (walk.periods, walk.skipped) == (PERIODS, {"client": 1})


@pytest.mark.parametrize("padding", ["", "\0" * 200])
def test_a_line_torn_anywhere_costs_at_most_itself(saved, padding):
    whole = PLAIN + f'16,{A},"a,b",-70'
    for length in range(len(PLAIN), len(whole)):
        walk = load_walk(saved(whole[:length] + padding), period_s=10)
        assert walk.periods in (PERIODS, [{A: -50}, {A: None, B: -60}])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1: the file is empty"),
        ("time,bssid\n", "nothing follows the header"),
        ("name,age\nAda,36\n", "needs the columns time and bssid"),
        ("time,bssid\n0,kitchen\n", r"line 2: '0,kitchen' is skipped \(unreadable BSSID\)"),
        (f"time,bssid,BSSID\n0,{A},{B}\n", "line 1: two columns are named 'bssid'"),
        (f"1,{A},6\n", "line 1: cannot tell which column is the time"),
        (f"time,bssid,rssi\n0,{A},60\n", "line 2: signals are above zero"),
        (table("bssid;time", "900", "1,200"), "line 3: the time '1,200' is ambiguous"),
        (table("bssid;time", "1.77262E+12"), "line 2: .* has lost digits"),
        (table("bssid;time", "9:05", "9:06"), "line 2: .* could be hours or minutes"),
        (table("bssid;time", "3/4/2026 9:05", "3/5/2026 9:05"), "line 2: .* day or its month"),
        (table("bssid;time", "46085.37847", "46085.3785"), "line 2: .* spreadsheet's days"),
        (table("bssid;time", "nan", "inf"), "line 2: no time is in range"),
        ('<?xml version="1.0"?>\n<kml xmlns="x">', "KML.*export the same data as CSV"),
        ('<?xml version="1.0"?>\n<!DOCTYPE d>\n<detection-run v="1">', "Kismet's netxml; give"),
        ("<gpx>", "walk.routes"),
        (
            "WAP001,WAP002,floor\n-50,100,1\n",
            "a column for each access point, but none for the time",
        ),
        (f"time,device,bssid\n0,a,{A}\n1,b,{A}\n2,,{B}\n", "name no device"),
        (b"PK\x03\x04", "save it as CSV"),
        (gzip.compress(PLAIN.encode(), mtime=0)[:-12], "cut short"),
        pytest.param(PLAIN + "x" * 200_000, "line 4: longer than the limit", id="long line"),
    ],
)
def test_refusals_name_the_file_and_the_cause(saved, content, message):
    with pytest.raises(BadInput, match=rf"trace\.csv.*{message}"):
        read_log(saved(content))


def test_what_is_not_a_file_is_refused(tmp_path):
    with pytest.raises(BadInput, match="No such file"):
        read_log(tmp_path / "missing.csv")
    with pytest.raises(BadInput, match="not a regular file"):
        read_log(tmp_path)


def test_limits_hold_for_what_a_small_gzip_unpacks_to(saved, monkeypatch):
    with pytest.raises(BadInput, match="5,000,000 lines"):
        read_log(saved(gzip.compress(b"\n" * (lines.MAX_LINES + 1))))
    monkeypatch.setattr(lines, "MAX_BYTES", 2**20)
    for content in PLAIN.encode() * 20_000, gzip.compress(PLAIN.encode() * 20_000):
        with pytest.raises(BadInput, match="limit of 1 MiB"):
            read_log(saved(content))


def test_importing_the_package_loads_neither_numpy_nor_rich():
    code = "import sys, fogwalk_emulator.commands.trace; print({'numpy', 'rich'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


SAMPLES = [PLAIN.encode(), WIGLE.encode(), AIRODUMP.encode(), *SAME_WALK.values()]
PIECES = ['"', ",", ";", "\n", "\r", "\0", "-", ":", "/", "e999", "9" * 30, "nan", "²", A, "time"]
reusing_one_file = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def check_loads_or_is_refused(path):
    try:
        walk = load_walk(path, period_s=3600)
    except BadInput as error:
        assert str(path) in str(error) and "\n" not in str(error)
    else:
        assert walk.periods[0] and all(list(period) == sorted(period) for period in walk.periods)


@pytest.mark.filterwarnings("error")
@reusing_one_file
@given(st.sampled_from(SAMPLES), st.data())
def test_damaged_files_load_or_are_refused(saved, sample, data):
    content = sample.encode() if isinstance(sample, str) else sample
    for _ in range(data.draw(st.integers(1, 5))):
        at = data.draw(st.integers(0, len(content)))
        piece = data.draw(st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=4))
        content = content[:at] + piece + content[at + data.draw(st.sampled_from([0, 1, 9, 999])) :]
    check_loads_or_is_refused(saved(content))


@pytest.mark.filterwarnings("error")
@reusing_one_file
@given(st.lists(st.text("0123456789:.,/-+e TZapm", max_size=24) | st.floats().map(str), max_size=4))
def test_any_times_load_or_are_refused(saved, cells):
    check_loads_or_is_refused(saved(table("bssid;time", *cells)))
