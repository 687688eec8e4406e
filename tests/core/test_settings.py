"""Units, and the layers of a daemon's settings."""

import pytest

from fogwalk.config import settings, units
from fogwalk.errors import BadInput
from fogwalk_node import NodeSettings
from support import fogwalk


@pytest.mark.parametrize(
    "text", ["10Mbps", "10mbit", "10 Mbit/s", "1.25MB/s", "1,25 MB/s", "10 mbps", " 1e7 bit/s"]
)
def test_one_rate_however_it_is_written(text):
    assert units.bit_rate(text) == 10e6


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (units.seconds, "50 ms", 0.05),
        (units.seconds, "2 Min", 120),
        (units.bits, "125 kB", 1e6),
        (units.bits, "1 MiB", 8 * 2**20),
        (units.hertz, "4.5ghz", 4.5e9),
        (units.cycles, "2640 M", 2.64e9),
        (units.cycles, 1e9, 1e9),
        (units.per_second, "30 per minute", 0.5),
        (units.fraction, "2 %", 0.02),
    ],
)
def test_quantities(parse, text, value):
    assert parse(text) == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (10, "no unit"),
        ("10 MB", "unknown unit"),
        ("fast", "not a quantity"),
        ("1,000 kbps", "ambig"),
    ],
)
def test_a_bad_rate_names_its_cause(text, cause):
    with pytest.raises(BadInput, match=cause):
        units.bit_rate(text)


def test_flags_beat_variables_which_beat_the_file(home, monkeypatch):
    (home / "fogwalk.toml").write_text(
        'name = "file"\n[node]\nslots = 1\npool = 1\nreserve = 1\n[node.services]\na = "m:f"\n'
    )
    monkeypatch.setenv("FOGWALK_POOL", "5")
    monkeypatch.setenv("FOGWALK_RESERVE", "5")
    loaded = settings.load(NodeSettings, "node", {"reserve": "9", "services": ("b=m:g",)})
    assert (loaded.name, loaded.slots, loaded.pool, loaded.reserve) == ("file", 1, 5, 9)
    assert {name: s.folder for name, s in loaded.services.items()} == {"a": str(home), "b": "."}


def test_an_error_names_where_the_value_came_from(home, monkeypatch):
    (home / "fogwalk.toml").write_text("[node]\nslot = 1\n")
    with pytest.raises(BadInput, match=r"fogwalk.toml \[node\]: slot: .*did you mean 'slots'"):
        settings.load(NodeSettings, "node", {})
    (home / "fogwalk.toml").unlink()
    monkeypatch.setenv("FOGWALK_CLOCK", "3")
    with pytest.raises(BadInput, match="FOGWALK_CLOCK: clock: '3' has no unit"):
        settings.load(NodeSettings, "node", {})


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("node --name=a/#", "not a valid name"),
        ("node --service=nothing", "module:function"),
        ("node --clock=9GHz --core=3GHz", "raise `core`"),
        ("agent --policy=agsf", "did you mean 'agfs'"),
        ("agent --policy=oracle", "fogwalk simulate"),
        ("agent --broker=http://127.0.0.1", "mqtt://"),
    ],
)
def test_a_daemon_refuses_bad_settings_in_one_line(arguments, cause):
    (line,) = fogwalk(*arguments.split(), status=2, timeout=60).stderr.splitlines()
    assert cause in line


def test_paths_start_from_the_settings_file_or_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    (tmp_path / "node.toml").write_text("""
        broker_ca = "ca.pem"
        bidder = "mine.py:Bidder,margin=1"
        [node.services]
        a = { function = "a.py:f", interpreter = "venv/bin/python", folder = "~/code" }
        b = { function = "~/b.py:f", interpreter = "python3.9", mounts = ["~/models:/models"] }
    """)
    loaded = settings.load(NodeSettings, "node", {"config": str(tmp_path / "node.toml")})
    a, b = loaded.services.values()
    assert loaded.broker_ca == f"{tmp_path}/ca.pem"
    assert loaded.bidder == f"{tmp_path}/mine.py:Bidder,margin=1"
    assert (a.interpreter, a.folder) == (f"{tmp_path}/venv/bin/python", "/home/me/code")
    assert (b.interpreter, b.folder, b.function) == ("python3.9", str(tmp_path), "/home/me/b.py:f")
    assert b.mounts == ["/home/me/models:/models"]
