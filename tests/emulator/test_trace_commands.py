import csv
import json
import os
import signal
import subprocess

import pytest

from fogwalk_emulator.traces import generate_walk, load_walk
from support import FOGWALK, fogwalk, wait_until

A, B = "a4:2b:b0:00:00:0a", "a4:2b:b0:00:00:0b"


@pytest.fixture
def iw(tmp_path, monkeypatch):
    """Put an iw on PATH that sees A under this SSID, after running these shell commands."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def install(ssid="home", before=""):
        escaped = "".join(f"\\x{byte:02x}" for byte in ssid.encode())
        (tmp_path / "scan").write_text(f"BSS {A}\n\tsignal: -50.00 dBm\n\tSSID: {escaped}\n")
        (tmp_path / "iw").write_text(f"#!/bin/sh\ncd {tmp_path}\n{before}\ncat scan\n")
        (tmp_path / "iw").chmod(0o755)

    return install


def test_show_prints_the_fixed_json(tmp_path):
    path = tmp_path / "walk.csv"
    path.write_text(f"time,bssid,rssi\n0,{B.upper()},-50\n1,{A},-50\n25,{A},-80\nsoon,{A},-50\n")
    shown = fogwalk("trace", "show", path, "--period", "10s", "--min-rssi", "-55", "--json")
    assert json.loads(shown.stdout) == {
        "access_points": 2,
        "periods": [[A, B], [], []],
        "skipped": {"unreadable time": 1},
    }


def test_show_draws_ssids_as_plain_text(tmp_path):
    path = tmp_path / "walk.csv"
    path.write_text(f"time,bssid,ssid\n0,{A},[red]x[/]\n60,{B},\x1b[2J\u202ey\n")
    shown = fogwalk("trace", "show", path).stdout
    assert f"{A} ━━━··· [red]x[/]\n{B} ···━━━ \\x1b[2J\\u202ey\n" in shown
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "[red]x[/]" in fogwalk("trace", "show", path, env=ascii_only).stdout


def test_show_fits_a_long_walk_in_the_terminal(tmp_path):
    fogwalk("trace", "generate", "--periods", 500, "--out", tmp_path / "walk.csv")
    shown = fogwalk("trace", "show", tmp_path / "walk.csv", env=os.environ | {"COLUMNS": "80"})
    assert "500 of 60 s" in shown.stdout
    assert max(map(len, shown.stdout.splitlines())) <= 80


def test_a_bad_option_is_named():
    assert (
        "--hold: '30' has no unit" in fogwalk("trace", "show", "x", "--hold", 30, status=2).stderr
    )


def test_a_generated_file_gives_the_generated_walk(tmp_path):
    path = tmp_path / "walk.csv"
    path.write_text(fogwalk("trace", "generate", "--seed", 7).stdout)
    walk = load_walk(path)
    assert walk.periods == generate_walk(seed=7).periods
    assert "generated" in walk.source


@pytest.mark.parametrize("header", ["FirstSeen,Ignored", "First time seen,Last time seen"])
def test_an_anonymised_copy_gives_the_same_walk_and_nothing_else(tmp_path, header):
    original, copy = tmp_path / "walk.csv", tmp_path / "copy.csv"
    rows = [
        f"2026-03-04 09:{index % 7:02}:10.25,2026-03-04 09:{index % 9:02}:30,"
        f"{A[:-2]}{index * 37 % 64:02x},Smith{' guest' * (index % 4 == 0)},{-30 - index},48.1"
        for index in range(64)
    ]
    original.write_text("\n".join([f"{header},MAC,SSID,RSSI,Latitude", *rows]))
    fogwalk("trace", "anonymise", original, "--out", copy)
    assert not any(secret in copy.read_text() for secret in ["a4:2b", "Smith", "2026", "48.1"])
    for rules in {}, {"private_share": 0.5, "seed": 3}, {"period_s": 7, "min_rssi_dbm": -60}:
        # Each access point has a signal of its own, by which it is known in both files.
        walks = [load_walk(path, **rules).periods for path in (original, copy)]
        before, after = ([sorted(period.values()) for period in walk] for walk in walks)
        assert before == after


@pytest.mark.parametrize("command", [["record", "--scan=iw:w0"], ["generate", "--out"]])
def test_an_existing_file_is_never_overwritten(tmp_path, iw, command):
    iw()
    path = tmp_path / "walk.csv"
    path.write_text("precious")
    assert "already exists" in fogwalk("trace", *command, path, status=2).stderr
    assert path.read_text() == "precious"


@pytest.mark.parametrize(
    ("ssid", "cell"),
    [("=1+1", "'=1+1"), ("a;@b", "a;'@b"), ('a,"b', 'a,"b'), ("a\n\x1bb", r"a\n\x1bb")],
)
def test_record_keeps_ssids_as_text(tmp_path, iw, ssid, cell):
    iw(ssid)
    path = tmp_path / "walk.csv"
    fogwalk("trace", "record", "--scan=iw:w0", path, "--scans", 2, "--interval", "0s")
    assert [row["ssid"] for row in csv.DictReader(path.read_text().splitlines())] == [cell] * 2
    assert load_walk(path).periods == [{A: -50}]
    assert path.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_a_scan_is_on_disk_before_the_next(tmp_path, iw, stop, status):
    iw()
    path = tmp_path / "walk.csv"
    with subprocess.Popen(
        [*FOGWALK, "trace", "record", "--scan=iw:w0", path, "--interval", "1h"]
    ) as recorder:
        try:
            wait_until(lambda: path.exists() and A in path.read_text())
        finally:
            recorder.send_signal(stop)
    assert recorder.returncode == status
    assert load_walk(path).periods == [{A: -50}]


def test_record_stops_after_its_duration(tmp_path, iw):
    iw()
    done = fogwalk("trace", "record", "--scan=iw:w0", tmp_path / "walk.csv", "--duration", "1s")
    assert "Scans: 1. Access points: 1." in done.stderr


def test_record_outlasts_a_failed_scan(tmp_path, iw):
    iw(before='echo >> calls; [ "$(wc -l < calls)" -eq 2 ] && exit 1')
    done = fogwalk(
        "trace", "record", "--scan=iw:w0", tmp_path / "walk.csv", "--scans", 2, "--interval", "0s"
    )
    assert "still recording" in done.stderr
    assert (tmp_path / "walk.csv").read_text().count(A) == 2


def test_record_leaves_no_file_if_it_cannot_scan_at_all(tmp_path, iw):
    iw(before="echo 'command failed: Network is down (-100)' >&2; exit 8")
    done = fogwalk("trace", "record", "--scan=iw:w0", tmp_path / "walk.csv", status=1)
    assert "bring the interface up" in done.stderr
    assert not (tmp_path / "walk.csv").exists()


def test_a_log_of_two_devices_is_shown_and_anonymised_as_two_walks(tmp_path):
    (log := tmp_path / "two.csv").write_text(f"time,user,bssid\n0,Ann,{A}\n70,Bob,{A}\n")
    assert "Bob, one of 2 in the file" in fogwalk("trace", "show", log).stdout
    fogwalk("trace", "anonymise", log, "--out", copy := tmp_path / "copy.csv")
    shown = json.loads(fogwalk("trace", "show", copy, "--json").stdout)["devices"]
    seen = {name: list(map(len, walk["periods"])) for name, walk in shown.items()}
    assert seen == {"device-1": [1, 0], "device-2": [0, 1]}
