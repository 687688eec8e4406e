"""Which addresses a device tries without the broker, and when."""

import json

from fogwalk.config import limits
from fogwalk.dispatch.adverts import Advert, Seen
from fogwalk.dispatch.directory import Directory
from fogwalk.dispatch.known import EAGER_S, HEAD_START_S, PATIENT_S, KnownNodes

HALL = "02:00:00:00:00:01"


def hear(directory, name, now=0, **fields):
    plain = {"host": f"{name}.lan", "port": 1, "services": {}, "speed_hz": 1e9, "slots": 1}
    load = {"queue": 0, "queue_limit": 1, "reserve": 0, "power_w": 1}
    directory.hear(f"node.{name}", Advert(name=name, **plain | load | fields).encode(), now)


def started(before=None, given=(), scans=False):
    made = Directory(scans=scans, reachable=lambda host: True, changed=lambda *change: None)
    made.known = KnownNodes(given)
    if before is not None:
        made.known.restore(json.loads(json.dumps(before.known.state())), 0)
    return made


def hosts(directory, now, most=16):
    return [host for _, (host, _) in directory.to_try(most, now)]


def test_the_broker_gets_a_head_start_and_the_last_used_node_is_tried_first():
    before = started()
    for name in "abcd":
        hear(before, name)
    before.known.met("b", 7)
    after = started(before)
    assert not after.entries and hosts(after, 0) == []
    hear(after, "d")
    assert hosts(after, HEAD_START_S, most=2) == ["b.lan", "c.lan"]
    assert hosts(after, HEAD_START_S) == ["a.lan"]
    assert after.known.remembered["b"].serial == 7


def test_only_nodes_in_the_scan_are_tried():
    before = started()
    hear(before, "hall", bssids=[HALL])
    after = started(before, scans=True)
    assert hosts(after, 1) == []
    after.see([Seen(bssid=HALL)])
    assert hosts(after, 1) == ["hall.lan"]


def test_a_node_that_has_gone_is_tried_seldom_unless_the_broker_is_away():
    def gaps(start):
        times = []
        for now in range(start, start + 2000):
            for place, _ in directory.to_try(16, now):
                directory.missed(place, "refused", now)
                times.append(now)
        return times[0] - start, times[-1] - times[-2]

    directory = started()
    directory.listen(True, 0)
    hear(directory, "a")
    directory.hear("node.a", b"", 0)
    assert gaps(1) == (0, PATIENT_S)
    directory.listen(False, 2001)
    assert gaps(2001) == (0, EAGER_S)


def test_a_given_address_beats_the_adverts_while_it_answers():
    directory = started(given=[("outside", 9)])
    ((place, _),) = directory.to_try(16, 0)
    hear(directory, "a")
    directory.found(place, "a", 0)
    entry = directory.entries["a"]
    assert entry.address == ("outside", 9)
    entry.node.in_session = True
    assert hosts(directory, 100) == []
    entry.node.in_session = False
    assert hosts(directory, 100) == ["outside"]
    directory.missed(place, "refused", 100)
    assert entry.address == ("a.lan", 1)


def test_memory_is_bounded_and_written_only_when_it_changes(monkeypatch):
    monkeypatch.setattr(limits, "KNOWN_NODES", 2)
    directory = started()
    for name in "abc":
        hear(directory, name)
        directory.hear(f"node.{name}", b"", 0)
    assert [each["name"] for each in directory.known.state()] == ["b", "c"]
    hear(directory, "c", queue=1)
    assert not directory.known.changed
    directory.forget("c")
    assert directory.known.changed and not directory.entries
    assert list(directory.known.remembered) == ["b"]
