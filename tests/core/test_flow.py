"""Two channels joined in memory, over a link that is slow, stalls and breaks."""

import heapq
import itertools
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fogwalk.errors import ProtocolError
from fogwalk.flow.channel import ALLOWANCE_BYTES, CHUNK, MESSAGE, Channel
from fogwalk.flow.items import ItemReader, ItemSender
from fogwalk.flow.liveness import LEASE_S, Standing
from fogwalk.flow.payload import Payload, Room, collect
from fogwalk.flow.sequence import MARK

MIB = 2**20


class Side:
    def __init__(self, link, room):
        self.link, self.room, self.reads = link, Room(room), True
        self.channel = Channel(self.on_message, self.room, self.room, self)
        self.order, self.got, self.got_at, self.held, self.standings = [], {}, {}, [], []
        self.free_at = self.last_at = 0.0
        self.sent_bytes = 0

    def now(self):
        return self.link.now

    def rearm(self):
        pass

    def on_standing(self, standing):
        self.standings.append((standing, self.link.now))

    def on_message(self, message, payload):
        def done(data):
            self.got[message], self.got_at[message] = data, self.link.now

        self.order.append(message)
        if not isinstance(payload, Payload):
            done(bytes(payload))
        elif self.reads:
            collect(payload, done)
        else:
            self.held.append(payload)


class Link:
    """As with TCP, a lost packet delays all behind it, and a cut loses what is on its way."""

    def __init__(self, rate_bps=50e6, delay_s=0.002, loss=0.0, seed=0, room=8 * MIB):
        self.now, self.rate_bps, self.delay_s, self.loss = 0.0, rate_bps, delay_s, loss
        self.rng, self.events, self.numbers = random.Random(seed), [], itertools.count()
        self.a, self.b = Side(self, room), Side(self, room)
        self.connect()

    def connect(self):
        self.events.clear()
        self.up = True
        for side, other in ((self.a, self.b), (self.b, self.a)):
            side.free_at = side.last_at = self.now
            side.channel.attach(self.writer(side, other), other.channel.received)

    def cut(self):
        self.events.clear()
        self.up = False

    def writer(self, side, other):
        def write(header, body):
            size = len(header) + len(body) + 31
            side.sent_bytes += size
            side.free_at = max(side.free_at, self.now) + 8 * size / self.rate_bps
            late_s = self.delay_s + (0.2 if self.rng.random() < self.loss else 0)
            side.last_at = max(side.last_at, side.free_at + late_s)
            if self.up:
                event = side.last_at, next(self.numbers), other, header, bytes(body)
                heapq.heappush(self.events, event)

        return write

    def run(self, span_s):
        until = self.now + span_s
        while True:
            channel = min(self.a.channel, self.b.channel, key=lambda each: each.wake_at)
            frame_at = self.events[0][0] if self.events else math.inf
            self.now = max(self.now, min(channel.wake_at, frame_at, until))
            if frame_at <= self.now:
                _, _, side, header, body = heapq.heappop(self.events)
                side.channel.receive(header, body)
            elif channel.wake_at <= self.now:
                channel.tick(self.now)
            else:
                return


SIZES = st.sampled_from([0, 1, 3000, 40_000, 300_000, 1_200_000])
STEPS = st.tuples(st.sampled_from(["a", "b", "a", "b", "cancel", "cut", "wait"]), SIZES)


@settings(max_examples=60)
@given(st.lists(STEPS, max_size=30), st.integers(0, 999), st.sampled_from([0, 8 * MIB]))
def test_each_message_arrives_once_in_order_and_whole_whatever_the_link_does(steps, seed, room):
    rng = random.Random(seed)
    link = Link(rng.choice([2e6, 4e8]), rng.choice([0.0001, 0.05]), 0.03, seed, room)
    sent, frames, cancelled, arrived = {link.a: {}, link.b: {}}, [], set(), []
    for number, (step, size) in enumerate(steps):
        if step in "ab":
            side, name = getattr(link, step), b"%d" % number
            data = sent[side][name] = rng.randbytes(size)
            told = lambda at, name=name: arrived.append(name)  # noqa: E731
            frames.append((side, name, side.channel.send(name, data, rng.random(), told)))
        elif step == "cancel" and frames:
            side, name, frame = frames.pop(rng.randrange(len(frames)))
            side.channel.cancel(frame)
            cancelled.add(name)
        elif step == "cut":
            link.cut()
            link.run(rng.uniform(0, 3))
            link.connect()
        link.run(rng.expovariate(20))
    link.run(300)
    for side, other in ((link.a, link.b), (link.b, link.a)):
        assert other.order == [name for name in sent[side] if name in other.order]
        for name, data in sent[side].items():
            assert other.got.get(name) in ((data, None) if name in cancelled else (data,))
            assert name in cancelled or arrived.count(name) == 1
        assert side.channel.idle
        assert side.room.free == room


@pytest.mark.parametrize(
    ("rate_bps", "delay_s"), [(1e6, 0.001), (4e6, 0.05), (1e8, 0.075), (4e8, 0.001), (4e8, 0.015)]
)
def test_a_long_transfer_fills_the_link(rate_bps, delay_s):
    link, count = Link(rate_bps, delay_s), 12
    data = bytes(min(int(rate_bps / 2), 16 * MIB))
    for number in range(count):
        link.a.channel.send(b"%d" % number, data)
    link.run(100)
    assert count * 8 * len(data) / max(link.b.got_at.values()) > 0.95 * rate_bps


def test_a_transfer_recovers_when_the_path_grows_longer():
    link = Link(2e7, 0.001)
    link.a.channel.send(b"long", bytes(60 * MIB))
    link.run(2)
    link.delay_s = 0.1
    link.run(12)
    before = link.a.sent_bytes
    link.run(2)
    assert 8 * (link.a.sent_bytes - before) / 2 > 0.9 * 2e7


@pytest.mark.parametrize("size", [1, 40_000])
def test_an_urgent_payload_overtakes_a_large_one(size):
    link = Link(4e6)
    link.a.channel.send(b"large", bytes(5_000_000))
    link.run(1)
    link.a.channel.send(b"urgent", bytes(size), urgency=10)
    link.run(20)
    assert link.b.got_at[b"urgent"] - 1 < 0.1 + 8 * size / 4e6
    assert len(link.b.got[b"large"]) == 5_000_000


@pytest.mark.parametrize("delay_s", [0.0005, 0.005])
def test_a_gentle_payload_fills_the_link_and_leaves_no_queue(delay_s):
    link = Link(100e6, delay_s)
    link.a.channel.send(b"state", bytes(10_000_000), gentle=True)
    link.run(0.5)
    link.a.channel.send(b"call", bytes(100))
    link.run(5)
    assert link.b.got_at[b"call"] - 0.5 < 4 * delay_s + 0.003
    assert link.b.got_at[b"state"] < 1.15 * 8 * 10_000_000 / 100e6


def test_small_payloads_pass_a_large_one_but_cannot_starve_it():
    link = Link(8e6)
    link.a.channel.send(b"large", bytes(2_000_000))
    for number in range(500):
        link.a.channel.send(b"%d" % number, bytes(30_000))
        link.run(0.025)
    assert link.b.got_at[b"0"] < 0.3
    assert link.b.got_at[b"large"] < 4.5


def test_a_cancelled_upload_stops():
    link = Link(4e6)
    frames = [link.a.channel.send(b"%d" % n, bytes(n)) for n in (10, 5_000_000, 6_000_000)]
    link.run(0.1)
    assert list(map(link.a.channel.has_begun, frames)) == [True, True, False]
    for frame in frames:
        link.a.channel.cancel(frame)
    link.run(20)
    assert link.b.got == {b"10": bytes(10), b"5000000": None, b"6000000": None}
    assert link.a.sent_bytes < 120_000


def test_a_transfer_resumes_where_it_stopped():
    link, data = Link(8e6), random.Random(1).randbytes(3_000_000)
    link.a.channel.send(b"it", data)
    for _ in range(5):
        link.run(0.5)
        link.cut()
        link.run(2)
        link.connect()
    link.run(5)
    assert link.b.got[b"it"] == data
    assert link.a.sent_bytes < 1.2 * len(data)


def test_a_receiver_that_reads_nothing_holds_only_its_room_and_the_allowance():
    link = Link(1e9, room=MIB)
    link.b.reads = False
    for number in range(100):
        link.a.channel.send(b"%d" % number, bytes(1_000_000))
        link.run(0.02)
    link.a.channel.send(b"control")
    link.run(1)
    assert len(link.b.order) == 101
    assert sum(payload.arrived for payload in link.b.held) <= 2 * MIB + ALLOWANCE_BYTES


def test_an_upload_is_timed_although_its_acknowledgement_is_held_back():
    link, arrivals = Link(1e8, 0.005), []
    link.a.channel.window.latency_s = 0.011
    link.a.channel.send(b"first")
    link.run(1)
    link.a.channel.send(b"timed", bytes(5000), arrived=arrivals.append)
    link.run(1)
    assert arrivals == [pytest.approx(link.b.got_at[b"timed"] - 0.005, abs=1e-4)]


def test_probes_are_rare_and_let_uploads_be_timed_after_a_slow_opening():
    link, arrivals = Link(1e7, 0.005), []
    channel = link.a.channel
    channel.window.latency_s = 0.2
    for _ in range(10):
        channel.probe(link.now)
        link.run(0.05)
    assert link.b.channel.received == 1
    channel.send(b"timed", bytes(20_000), arrived=arrivals.append)
    link.run(1)
    assert arrivals == [pytest.approx(0.5 + 8 * 20_000 / 1e7, abs=1e-3)]


@pytest.mark.parametrize(("delay_s", "silent_s"), [(0.001, 1.5), (0.5, 4.0)])
def test_patience_follows_the_round_trip(delay_s, silent_s):
    link = Link(delay_s=delay_s)
    link.a.channel.watch(math.inf)
    link.run(30)
    link.a.standings.clear()
    link.run(30)
    assert not link.a.standings
    link.cut()
    link.run(60)
    (doubted, doubted_at), (silent, silent_at), (gone, gone_at) = link.a.standings
    assert (doubted, silent, gone) == (Standing.DOUBTED, Standing.SILENT, Standing.GONE)
    assert doubted_at - 60 < 0.4 + 3 * delay_s
    assert gone_at - silent_at == pytest.approx(LEASE_S - silent_s, abs=0.05)


def test_an_idle_peer_is_never_suspected_and_neither_is_one_that_we_did_not_listen_to():
    link = Link()
    link.run(100)
    link.a.channel.send(b"hello")
    link.now += 5
    link.a.channel.tick(link.now)
    link.run(100)
    assert all(standing < Standing.SILENT for standing, _ in link.a.standings)
    assert link.a.channel.liveness.standing is Standing.HEARD


@pytest.mark.parametrize(
    "frames",
    [
        [(b"short", b"")],
        [(MARK.pack(MESSAGE, 7, 0, 0, 0, 0, 0), b"")],
        [(MARK.pack(MESSAGE, 0, 0, 0, 0, 5, 0), b"no credit")],
        [(MARK.pack(MESSAGE, 0, 0, 0, 1, 2**31, 0), b"")],
        [(MARK.pack(MESSAGE, 0, 0, 0, 1, 9, 2), b""), (MARK.pack(CHUNK, 0, 0, 0, 1, 0, 0), b"abc")],
        [(MARK.pack(99, 0, 0, 0, 0, 0, 0), b"")],
    ],
)
def test_a_peer_that_breaks_the_rules_is_named(frames):
    side = Link().b
    side.reads = False
    with pytest.raises(ProtocolError):
        for frame in frames:
            side.channel.receive(*frame)


@pytest.mark.parametrize("size", [1, 10 * MIB])
def test_a_generator_runs_a_bounded_way_ahead_of_its_reader(size):
    sender, reader, made = ItemSender(), ItemReader(), []
    resumed = [True]
    for read in range(600):
        while resumed:
            made.append(resumed.pop())
            sender.sent(size, lambda: resumed.append(True))
        assert read < len(made) <= read + (257 if size == 1 else 1)
        sender.credit(reader.read(size))
