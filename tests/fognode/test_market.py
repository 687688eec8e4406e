"""The live auction, the cloud tier and the ledgers."""

import asyncio
import contextlib
import os

import pytest
from msgspec import msgpack

import fogwalk
from fogwalk.auction.base import Terms
from fogwalk.config import limits
from fogwalk.fleet.credentials import Credentials
from fogwalk.flow.channel import Channel
from fogwalk.flow.payload import Room
from fogwalk.store.ledger import Ledger
from fogwalk.wire import frames, messages
from fogwalk.wire.fields import encode
from live import service
from support import until

FIXED = """
from fogwalk.auction import Bidder
class Fixed(Bidder):
    def __init__(self, rng, price, patient=True):
        super().__init__(rng)
        self.price, self.patient = price, patient
    def bid(self, situation):
        return self.price if self.patient or not situation.rounds_lost else None
"""


@pytest.fixture
def fixed(home):
    (home / "fixed.py").write_text(FIXED)
    return f"{home}/fixed.py:Fixed"


async def occupied(lab, node):
    """Hold the node's one slot until the returned task is cancelled."""
    holder = asyncio.create_task((await lab.agent("holder")).submit("nap", b"99"))
    await until(lambda: node.market.auctioneer.running)
    return holder


@contextlib.asynccontextmanager
async def bare_device(lab, node):
    """A device that says only what the test tells it to."""
    own = Credentials.read(lab.home / lab.invite("device", "bare"))
    reader, writer = await asyncio.open_connection("127.0.0.1", node.port, ssl=own.client_context())

    def write(header, body):
        writer.write(frames.head(header, body) + body)

    async def frame():
        _, *sizes = frames.PREFIX.unpack(await reader.readexactly(frames.PREFIX.size))
        return [await reader.readexactly(size) for size in sizes]

    heard, room = [], Room(2**20)
    channel = Channel(lambda data, _: heard.append(messages.to_device(data)), room, room)
    write(encode(messages.Hello(os.urandom(16), 1, None)), b"")
    await frame()
    channel.attach(write)

    def send(message):
        channel.send(encode(message))

    def offer(key, bid, budget=None):
        send(messages.Offer(key, "burn", 1e7, 1, 30, Terms(bid, False, budget, 0, 0), 1))

    async def hear(kind):
        while True:
            while heard:
                if isinstance(message := heard.pop(0), kind):
                    return message
            channel.receive(*await frame())

    try:
        yield send, offer, hear
    finally:
        writer.transport.abort()


async def test_the_highest_bid_wins_and_pays_the_second(lab, fixed):
    node = await lab.node(slots=1, reserve=0.5, services=service("nap"))
    holder = await occupied(lab, node)
    agents = [await lab.agent(f"d{bid}", bidder=f"{fixed},price={bid}") for bid in (1, 5, 3)]
    tasks = [asyncio.create_task(agent.offload("nap", b"0.05")) for agent in agents]
    await until(lambda: node.market.auctioneer.queue == 4)
    holder.cancel()
    assert [(await task).receipt["price"] for task in tasks] == [0.5, 3, 1]


async def test_a_loser_may_turn_to_its_own_device(lab, fixed):
    node = await lab.node(slots=1, services=service("nap"))
    holder = await occupied(lab, node)
    poor = await lab.agent("poor", bidder=f"{fixed},price=1,patient=false", services=service("nap"))
    rich = await lab.agent("rich", bidder=f"{fixed},price=2")
    tasks = [asyncio.create_task(agent.offload("nap", b"0.5")) for agent in (poor, rich)]
    await until(lambda: node.market.auctioneer.queue == 3)
    holder.cancel()
    receipts = [(await task).receipt for task in tasks]
    assert [(r["node"], r["charge"] > 0) for r in receipts] == [("local", False), ("node", True)]


async def test_an_uncontended_task_is_one_message_each_way(lab, monkeypatch):
    node = await lab.node()
    agent, sent, send = await lab.agent(bidder="q-learning"), [], Channel.send
    await agent.submit("echo")

    def note(channel, message, *rest):
        sent.append(msgpack.decode(message)[0])
        return send(channel, message, *rest)

    monkeypatch.setattr(Channel, "send", note)
    assert (await agent.offload("echo")).receipt["price"] == node.settings.reserve
    assert [kind for kind in sent if kind not in ("settle", "advert", "started")] == [
        "offer",
        "result",
    ]


@pytest.mark.parametrize("answers", [False, True])
async def test_a_bidder_that_does_not_bid_or_confirm_loses_the_slot(lab, fixed, answers):
    node = await lab.node(slots=1, services=service("nap"))
    holder = await occupied(lab, node)
    agent = await lab.agent(bidder=f"{fixed},price=1")
    async with bare_device(lab, node) as (send, offer, hear):
        offer(7, 100)
        task = asyncio.create_task(agent.offload("nap", b"0.3"))
        await until(lambda: node.market.auctioneer.queue == 3)
        holder.cancel()
        assert (await hear(messages.Ask)).ids == [7]
        if answers:
            send(messages.Bids({7: Terms(100, False, None, 0, 0)}))
            assert (await hear(messages.Award)).invoices == {7: 1}
        await until(lambda: node.market.auctioneer.running)
        assert [r.bidder for r in node.market.auctioneer.running] == ["device.device"]
        await task


@pytest.mark.parametrize(
    ("bid", "budget"), [(-1, None), (float("nan"), None), (1e999, None), (5, 1)]
)
async def test_a_bad_bid_is_refused(lab, bid, budget):
    async with bare_device(lab, await lab.node()) as (_, offer, hear):
        offer(1, bid, budget)
        assert (await hear(messages.Refusal)).code == "bad_bid"


async def test_a_malformed_frame_ends_that_session_alone(lab):
    node = await lab.node()
    async with bare_device(lab, node) as (send, _, hear):
        send(["offer", "three"])
        with pytest.raises((asyncio.IncompleteReadError, ConnectionError)):
            await hear(messages.Result)
    assert await (await lab.agent()).submit("echo", b"x") == b"x"


async def test_sessions_of_one_device_are_limited(lab):
    node = await lab.node()
    async with contextlib.AsyncExitStack() as stack:
        for _ in range(limits.SESSIONS_PER_DEVICE + 3):
            _, offer, hear = await stack.enter_async_context(bare_device(lab, node))
        offer(1, 1)
        await hear(messages.Result)
        assert len(node.sessions.open) == limits.SESSIONS_PER_DEVICE


async def test_a_greedy_device_does_not_shut_out_another(lab):
    node = await lab.node(slots=1, queue_limit=8, services=service("nap"))
    greedy, modest = await lab.agent("greedy"), await lab.agent("modest")
    flood = asyncio.gather(*(greedy.submit("nap", b"0.05") for _ in range(1000)))
    await until(lambda: node.market.auctioneer.queue == 8)
    assert await modest.submit("nap", b"0") == b"0"
    assert not flood.done()
    flood.cancel()


async def test_a_budget_is_never_overspent(lab):
    await lab.node(reserve=1, speed="1 GHz", power="10 W")
    agent = await lab.agent(budget=0.35)
    tasks = [agent.submit("burn", cycles=1e7) for _ in range(5)]
    ends = await asyncio.gather(*tasks, return_exceptions=True)
    assert sorted(type(end).__name__ for end in ends) == ["OverBudget"] * 2 + ["bytes"] * 3
    assert agent.status()["spent"] == pytest.approx(0.3, abs=1e-5)


@pytest.mark.parametrize("why", [{"queue_limit": 1}, {"energy": "0.01 J"}])
async def test_overflow_goes_to_the_parent_within_the_bid(lab, why):
    cloud = await lab.node("cloud", bssids=["02:00:00:00:00:01"], services=service("nap"))
    await lab.node("fog", slots=1, parent="cloud", services=service("nap"), **why)
    agent = await lab.agent(sees=2, scan="mqtt")
    await until(lambda: agent.offloader.directory.entries["fog"].node.forwards)
    ends = await asyncio.gather(*(agent.offload("nap", b"0.3") for _ in range(3)))
    passed = [receipt for _, receipt in ends if receipt["forwarded"] == ["cloud"]]
    assert len(passed) == (2 if "queue_limit" in why else 3)
    assert all(receipt["price"] <= receipt["bid"] for receipt in passed)
    await until(lambda: cloud.ledger.totals().get("node.fog", [0])[0] == len(passed))


async def test_a_loop_of_parents_is_caught(lab):
    nodes = [await lab.node(a, parent=b, energy="0.001 J") for a, b in ("ab", "ba")]
    await until(lambda: all(node.advert().forwards for node in nodes))
    with pytest.raises(fogwalk.TaskError) as failure:
        await (await lab.agent(sees=2)).submit("burn", deadline_s=1)
    assert failure.type in (fogwalk.NoNode, fogwalk.DeadlineExceeded)
    assert any("form a loop" in node.market.why_not_passed for node in nodes)


async def test_a_result_that_never_arrived_is_not_charged(lab):
    node = await lab.node()
    async with bare_device(lab, node) as (_, offer, hear):
        offer(1, 1)
        await hear(messages.Result)
    await (await lab.agent("bare")).submit("echo")
    assert await until(lambda: node.ledger.total("device.bare")[0]) == 1


async def test_the_ledgers_agree_after_either_side_is_killed(lab, home):
    def totals(pattern, peer):
        with contextlib.closing(Ledger(next(home.glob(f"*/{pattern}/ledger.sqlite")))) as ledger:
            return ledger.total(peer)[:2]

    async def load(count):
        await until(lambda: (home / "agent.sock").exists())
        async with fogwalk.AsyncClient() as client:
            tasks = [asyncio.create_task(client.submit("burn", cycles=1e6)) for _ in range(400)]
            await tasks[count]
            yield
            await asyncio.gather(*tasks, return_exceptions=True)

    flags = {"node": [], "agent": ["--budget=1000"]}
    daemons = {command: lab.spawn(command, command, *flags[command]) for command in flags}
    for count, victim in enumerate(["agent", "node", "agent"]):
        async for _ in load(50 + count):
            daemons[victim].kill()
            daemons[victim].wait()
            if victim == "agent":
                (home / "agent.sock").unlink()
            daemons[victim] = lab.spawn(victim, victim, *flags[victim])
    async for _ in load(399):
        pass
    await until(lambda: totals("node.node", "device.agent") == totals("device.agent", "node"))
    assert totals("device.agent", "node")[0] >= 900
