"""Frames and adverts, whole and broken."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fogwalk.config import limits
from fogwalk.dispatch.adverts import Advert, Seen
from fogwalk.dispatch.directory import ADVERT_LIFE_S, Directory
from fogwalk.errors import ProtocolError
from fogwalk.flow.payload import CHUNK_BYTES
from fogwalk.wire import frames, local, messages
from fogwalk.wire.fields import encode

JSON = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


def read(stream, cuts=()):
    """The frames in a stream that arrives in pieces."""
    found = []
    reader = frames.Reader(lambda header, body: found.append((header, body)))
    for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
        while start < end:
            buffer = reader.buffer()
            count = min(len(buffer), end - start)
            buffer[:count] = stream[start : start + count]
            reader.filled(count)
            start += count
    return found


def wire(sent):
    return b"".join(frames.head(header, body) + body for header, body in sent)


@given(st.lists(st.tuples(st.binary(max_size=50), st.binary(max_size=90))), st.data())
def test_frames_survive_any_splitting_and_a_cut_gives_only_whole_ones(sent, data):
    stream = wire(sent)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(stream)))))
    assert read(stream, cuts) == sent
    for count, cut in enumerate(cuts):
        found = read(stream[:cut], cuts[:count])
        assert found == sent[: len(found)]


@given(st.binary(max_size=100))
def test_noise_is_a_protocol_error_or_waits_for_more(noise):
    try:
        found = read(b"\x02\0\0\0" + noise)
    except ProtocolError:
        return
    assert (b"\x02\0\0\0" + noise).startswith(wire(found))


@pytest.mark.parametrize(
    "prefix", [(1, 0, 0), (2, limits.HEADER_BYTES + 1, 0), (2, 0, CHUNK_BYTES + 1)]
)
def test_another_version_or_a_frame_past_the_limit_is_refused_at_its_prefix(prefix):
    with pytest.raises(ProtocolError):
        read(frames.PREFIX.pack(*prefix))


@pytest.mark.parametrize("decode", [messages.to_node, messages.to_device, local.to_agent])
@pytest.mark.parametrize(
    "data", [b"\x91" * 100_000, b"", encode(["bye", "", [[]]])[:-1], b"\x92\xa3bye\xa1\xff"]
)
def test_a_malformed_or_deeply_nested_message_is_refused(decode, data):
    with pytest.raises(ProtocolError):
        decode(data)


def advert(name="a", **fields):
    plain = {"host": "127.0.0.1", "port": 1, "services": {"echo": 0}, "speed_hz": 1e9, "slots": 1}
    load = {"queue": 0, "queue_limit": 1, "reserve": 0, "power_w": 1}
    return Advert(name=name, **plain | load | fields).encode()


def directory(scans=False):
    made = Directory(scans=scans, reachable="127.0.0.1".__eq__, changed=lambda *change: None)
    made.listen(True, 0)
    return made


@given(st.sampled_from(list(Advert.model_fields)), JSON, st.integers(0, 400))
def test_a_damaged_advert_is_ignored_or_sound(key, value, length):
    known = directory()
    known.hear("node.a", json.dumps(json.loads(advert()) | {key: value}).encode()[:length], 0)
    for entry in known.entries.values():
        assert 0 < entry.node.speed_hz < float("inf")
        assert all(0 <= time_s < float("inf") for time_s in entry.node.services.values())
        assert entry.node.name == "a"


@pytest.mark.parametrize(
    ("sender", "message"),
    [
        ("device.a", advert()),
        ("node.b", advert()),
        ("node.local", advert("local")),
        ("node.a", advert() + b" " * limits.ADVERT_BYTES),
    ],
    ids=["a device", "another's name", "the reserved name", "too large"],
)
def test_an_advert_that_is_not_its_sender_s_to_make_is_ignored(sender, message):
    known = directory()
    known.hear(sender, message, 0)
    assert (known.entries, known.ignored) == ({}, 1)


def test_adverts_expire_only_while_the_broker_is_heard():
    known = directory()
    known.hear("node.a", advert(), 0)
    known.listen(False, 1)
    known.tick(1000)
    known.listen(True, 1000)
    assert list(known.entries) == ["a"]
    known.tick(known.wake_at)
    assert not known.entries
    assert ADVERT_LIFE_S < 60


def test_a_scan_narrows_and_may_redirect():
    known, bssid = directory(scans=True), "02:00:00:00:00:01"
    known.hear("node.a", advert(bssids=[bssid]), 0)
    known.hear("node.far", advert("far", host="node.example"), 0)
    assert "scan" in known.entries["a"].left_out
    assert "loopback" in known.entries["far"].left_out
    known.see([Seen(bssid=bssid.replace(":", "-"), port=9)])
    assert (known.entries["a"].left_out, known.entries["a"].address) == ("", ("127.0.0.1", 9))


def test_known_nodes_are_limited(monkeypatch):
    monkeypatch.setattr(limits, "KNOWN_NODES", 2)
    known = directory(scans=True)
    known.hear("node.unseen", advert("unseen", bssids=["02:00:00:00:00:01"]), 0)
    for name in "abc":
        known.hear(f"node.{name}", advert(name), 0)
    assert list(known.entries) == ["a", "b"]
