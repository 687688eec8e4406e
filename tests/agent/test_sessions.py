"""Sessions on real sockets, through a link that the test breaks."""

import asyncio
import contextlib
import os
import time

import pytest

import fogwalk
from fogwalk.dispatch.adverts import Advert
from fogwalk.fleet.credentials import Credentials
from fogwalk.flow import liveness
from fogwalk.flow.liveness import Standing
from fogwalk.offload.dialer import Dialer
from fogwalk.wire import frames, messages
from fogwalk.wire.fields import encode
from live import gone, service
from support import until


class Link:
    """A relay in front of a node. It can hold bytes back, forget its connections, or refuse."""

    def __init__(self, node):
        self.node, self.sent, self.delay_s, self.up = node, 0, 0.0, asyncio.Event()
        self.port, self.writers, self.era, self.break_at = 0, set(), 0, None
        #: Each connection has this much to itself, as under fair queueing.
        self.rate_bps = None
        self.up.set()

    async def listen(self):
        self.server = await asyncio.start_server(self.serve, "127.0.0.1", self.port)
        self.port = self.server.sockets[0].getsockname()[1]

    def forget(self):
        """As when the device's address changes: what is open goes dead, and no one is told."""
        self.era += 1

    def reset(self):
        for writer in self.writers:
            writer.transport.abort()

    async def serve(self, reader, writer):
        with contextlib.suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.node.port)
            self.writers |= {writer, far_writer}
            await asyncio.gather(self.carry(reader, far_writer), self.carry(far_reader, writer))

    async def carry(self, reader, writer):
        era, loop = self.era, asyncio.get_running_loop()
        while data := await reader.read(2**12 if self.rate_bps else 2**16):
            await self.up.wait()
            if self.rate_bps:
                await asyncio.sleep(8 * len(data) / self.rate_bps)
            self.sent += len(data)
            if self.break_at is not None and self.sent > self.break_at:
                self.break_at += 1_000_000
                self.reset()
            if era == self.era and not writer.is_closing():
                loop.call_later(self.delay_s, writer.write, data) if self.delay_s else writer.write(
                    data
                )
        if era == self.era:
            writer.close()


@pytest.fixture
async def linked(lab):
    """A node, an agent, and the link between them."""
    node = await lab.node(services=service("nap") | service("grow"))
    link = Link(node)
    await link.listen()
    agent = await lab.agent()
    agent.offloader.directory.entries["node"].address = address = "127.0.0.1", link.port
    agent.offloader.directory.addresses["node"] = address
    yield node, agent, link
    link.server.close()
    link.reset()


def standing(agent):
    return agent.offloader.sessions.open["node"].channel.liveness.standing


@pytest.mark.parametrize("outage", ["stall", "reset", "refuse", "forget"])
async def test_a_task_on_the_only_node_runs_once_through_an_outage(linked, tmp_path, outage):
    _, agent, link = linked
    marker = tmp_path / "started"
    task = asyncio.create_task(agent.offload("nap", b"0.5 %s" % bytes(marker)))
    await until(marker.exists)
    if outage == "stall":
        link.up.clear()
    elif outage == "refuse":
        link.server.close()
    link.forget() if outage == "forget" else outage == "stall" or link.reset()
    if outage in ("stall", "refuse"):
        await until(lambda: standing(agent) is Standing.SILENT)
        link.up.set() if outage == "stall" else await link.listen()
    assert (await task).receipt["attempts"] == 1
    assert len(marker.read_text().split()) == 1


async def test_transfers_resume_where_they_stopped(linked):
    _, agent, link = linked
    link.delay_s, link.break_at, payload = 0.0, 1_000_000, os.urandom(3_000_000)
    output, receipt = await agent.offload("echo", payload)
    assert (output, receipt["attempts"]) == (payload, 1)
    assert link.break_at > 5_000_000


@pytest.mark.parametrize("was_fast", [False, True])
async def test_a_slow_link_on_which_a_handshake_overtakes_data_still_carries_it(linked, was_fast):
    _, agent, link = linked
    for _ in range(5 * was_fast):
        await agent.submit("grow", b"1 " + bytes(100_000))
    link.rate_bps = 7e5
    link.reset()
    assert await agent.submit("grow", b"1 " + bytes(60_000)) == bytes(1)


async def test_a_session_opens_where_a_round_trip_outlasts_the_usual_patience(linked):
    _, agent, link = linked
    link.delay_s = 1.0
    assert (await agent.offload("echo", b"far")).receipt["attempts"] == 1


async def test_a_large_input_moves_to_another_node_with_its_task(lab, home, tmp_path):
    doomed = lab.spawn("node", "doomed", "--service=services:nap", "--pool=0")
    lab.spawn("agent", "device")
    await until((home / "agent.sock").exists, 60)
    async with fogwalk.AsyncClient() as client:
        marker = tmp_path / "started"
        payload = b"0.5 %s\0" % bytes(marker) + os.urandom(3_000_000)
        task = asyncio.create_task(client.offload("nap", payload))
        await until(marker.exists, 60)
        doomed.kill()
        await lab.node("spare", services=service("nap"))
        output, receipt = await task
    assert (output, receipt["node"]) == (payload, "spare")


async def test_when_the_lease_ends_both_sides_let_go(linked, tmp_path, monkeypatch):
    monkeypatch.setattr(liveness, "LEASE_S", 1.6)
    node, agent, link = linked
    marker = tmp_path / "started"
    task = asyncio.create_task(agent.submit("nap", b"99 %s" % bytes(marker), deadline_s=60))
    worker = int(await until(lambda: marker.exists() and marker.read_text()))
    first = agent.offloader.sessions.open["node"]
    link.up.clear()
    await until(lambda: gone(worker) and not node.sessions.open)
    await until(lambda: agent.offloader.sessions.open.get("node") is not first)
    task.cancel()


async def greet(lab, node, name, hello):
    own = Credentials.read(lab.home / lab.invite("device", name))
    reader, writer = await asyncio.open_connection("127.0.0.1", node.port, ssl=own.client_context())
    with contextlib.closing(writer):
        writer.write(
            frames.head(encode(hello), b"") if isinstance(hello, messages.Hello) else hello
        )
        version, size, _ = frames.PREFIX.unpack(await reader.readexactly(frames.PREFIX.size))
        return messages.first_to_device(await reader.readexactly(size)) if size else version


async def test_only_the_same_unrevoked_certificate_resumes_a_session(lab):
    node = await lab.node()

    async def welcomed(name, connection, received=0):
        answer = await greet(lab, node, name, messages.Hello(b"token", connection, received))
        return isinstance(answer, messages.Welcome)

    assert not await welcomed("one", 1)
    assert await welcomed("one", 1, received=None)
    assert not await welcomed("two", 2)
    assert not await welcomed("one", 1)
    assert await welcomed("one", 2)
    (session,) = node.sessions.open.values()
    await until(lambda: session.connection is None)
    node.sessions._revoked.add(session.peer.serial)
    assert not await welcomed("one", 3)
    node.sessions.drop_revoked()
    assert not node.sessions.open


async def test_a_mixed_fleet_is_named_on_both_sides(lab, caplog):
    node, agent = await lab.node(), await lab.agent()
    assert await greet(lab, node, "old", b"\x01\0\0\0\x02\0\0\0\0{}") == frames.VERSION
    await until(lambda: "it speaks protocol 1, not 2; upgrade the older" in caplog.text)
    old = node.advert().model_copy(update={"name": "old"}).model_dump_json(exclude={"protocol"})
    assert Advert.decode(old.encode()).protocol == 1
    agent.offloader.hear("node.old", old.encode())
    assert "upgrade" in agent.status()["nodes"][1]["left_out"]
    await lab.stop(node)
    with pytest.raises(fogwalk.NoNode, match=r"old.*protocol 1"):
        await agent.submit("echo", deadline_s=0.2)


async def test_a_node_does_not_wait_for_a_device_that_has_walked_away(linked):
    node, agent, link = linked
    await agent.submit("echo")
    link.up.clear()
    began = time.monotonic()
    await node.drain()
    assert time.monotonic() - began < node.settings.drain_s / 3


async def test_a_draining_node_delivers_what_it_accepted_and_is_paid(lab, linked):
    node, agent, _ = linked
    task = asyncio.create_task(agent.submit("nap", b"0.3"))
    await until(lambda: node.market.auctioneer.running)
    await node.drain()
    assert node.ledger.total("device.device")[0] == 1
    await lab.stop(node)
    assert await task == b"0.3"


async def test_an_idle_session_ends_and_takes_its_worker(lab):
    node = await lab.node(services=service("pid"))
    agent = await lab.agent(idle="100 ms")
    worker = int(await agent.submit("pid"))
    await until(lambda: gone(worker) and not node.sessions.open)
    assert node.ledger.total("device.device")[0] == 1
    assert node.sessions.room.free == fogwalk.config.limits.NODE_BYTES


async def test_a_large_task_passes_through_a_node_to_its_parent(lab):
    await lab.node("cloud", bssids=["02:00:00:00:00:01"])
    fog = await lab.node("fog", parent="cloud", energy="0.001 J")
    agent = await lab.agent(sees=2, scan="mqtt")
    await until(lambda: fog.advert().forwards)
    payload = os.urandom(9_000_000)
    output, receipt = await agent.offload("echo", payload, cycles=1e8)
    assert (output, receipt["forwarded"]) == (payload, ["cloud"])


async def test_a_slow_opening_is_not_taken_for_the_link_s_latency(lab, monkeypatch):
    async def as_if_a_syn_were_lost(dialer, this, reach=Dialer._reach):
        plain, connect_s = await reach(dialer, this)
        return plain, connect_s + 3

    monkeypatch.setattr(Dialer, "_reach", as_if_a_syn_were_lost)
    await lab.node()
    agent = await lab.agent()
    for _ in range(4):
        await agent.offload("echo", bytes(20_000))
    assert agent.offloader.sessions.open["node"].channel.window.latency_s < 1
