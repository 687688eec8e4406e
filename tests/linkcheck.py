"""Measures a kind of link with plain TCP, and prints JSON: `linkcheck.py tc|relay CHECK...`.

For `tc`, run it in a network namespace of its own.
"""

import asyncio
import json
import os
import select
import socket
import statistics
import struct
import sys
import threading
import time
from collections import Counter

import psutil

from fogwalk_emulator.links import Route, precise
from fogwalk_emulator.links.relay import RelayLinks
from fogwalk_emulator.links.shaping import KernelLinks
from fogwalk_emulator.results.recording import open_world
from fogwalk_emulator.world.links import Link
from fogwalk_emulator.world.scenario import load_variants

SIZES = struct.Struct("!II")
#: Reused, as fresh pages cost User-mode Linux more time than the link does.
BUFFER = memoryview(bytearray(2**20))


def drain(end, size):
    while size:
        if not (got := end.recv_into(BUFFER[:size])):
            raise ConnectionError
        size -= got


def pour(end, size):
    while size:
        size -= end.send(BUFFER[:size])


def serve(listener):
    def answer(end):
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while len(header := end.recv(SIZES.size, socket.MSG_WAITALL)) == SIZES.size:
            up, down = SIZES.unpack(header)
            drain(end, up)
            pour(end, down)

    while True:
        threading.Thread(target=answer, args=(listener.accept()[0],), daemon=True).start()


def exchange(end, up=0, down=1):
    began = time.monotonic()
    end.sendall(SIZES.pack(up, down))
    pour(end, up)
    drain(end, down)
    return time.monotonic() - began


def counters():
    with open("/proc/net/snmp") as file, open("/proc/net/netstat") as more:
        lines = [line.split() for line in (*file, *more) if line.startswith("Tcp")]
    return {
        k: v
        for names, row in zip(lines[::2], lines[1::2], strict=True)
        for k, v in zip(names, row, strict=True)
    }


class Rig:
    def __init__(self, links, port):
        self.links, self.port = links, port

    async def set(self, link, **options):
        route = Route(link, ("127.0.0.1", self.port), "127.0.0.1", **options)
        self.address = (await self.links.apply({("a", "b"): route}))["a", "b"]

    async def open(self, link):
        await self.links.apply({})
        await self.set(link)
        self.end = await asyncio.to_thread(socket.create_connection, self.address, 60)
        self.end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await self.time()

    async def time(self, up=0, down=1):
        return await asyncio.to_thread(exchange, self.end, up, down)

    async def is_answered(self, within_s):
        readable, *_ = await asyncio.to_thread(select.select, [self.end], [], [], within_s)
        return bool(readable and self.end.recv(1))

    async def asymmetric(self):
        await self.open(Link(2e6, 8e6))
        return [await self.time(up=10**6), await self.time(down=10**6)]

    async def long_and_fat(self):
        """The share of 100 Mbit/s that a long transfer gets, once under way, across 150 ms."""
        await self.open(Link(100e6, 100e6, 0.15))
        await self.time(up=10**7)
        return 4e7 * 8 / 100e6 / (await self.time(up=4 * 10**7) - 0.3)

    async def changing(self):
        """The bits that got through while the rate changed, over the bits that it allowed."""
        await self.open(Link(4e6, 4e6))
        allowed, rate, since = 0.0, 4e6, time.monotonic()
        sending = asyncio.create_task(self.time(up=10**6))
        while not sending.done():
            await asyncio.wait([sending], timeout=0.2)
            before, rate = rate, 12e6 - rate
            await self.set(Link(rate, rate))
            allowed, since = allowed + before * (time.monotonic() - since), time.monotonic()
        return 8e6 / allowed

    async def shared(self):
        """Each one's goodput when a 20 and a 5 Mbit/s sender share air, and the first's alone."""
        routes = {
            (name, "node"): Route(
                Link(rate, rate),
                ("127.0.0.1", self.port),
                "127.0.0.1",
                sharing=lambda alone: 1 / sum(1 / each for each in alone),
            )
            for name, rate in (("fast", 20e6), ("slow", 5e6))
        }
        await self.links.apply({})
        ends = []
        for address in (await self.links.apply(routes)).values():
            ends.append(await asyncio.to_thread(socket.create_connection, address, 60))
            await asyncio.to_thread(exchange, ends[-1])
        times_s = await asyncio.gather(*(asyncio.to_thread(exchange, e, 500_000) for e in ends))
        times_s.append(await asyncio.to_thread(exchange, ends[0], 500_000))
        return [4e6 / time_s for time_s in times_s]

    async def recorded(self):
        """The bytes that reach a node in each 5 s of $RECORDING, from a sender that never rests."""
        walk = {"walk.periods": 1, "walk.period": "2 min", "walk.tasks_per_period": 0}
        (variant,) = load_variants("walk", walk | {"link.trace": os.environ["RECORDING"]})
        world = open_world(variant.scenario)
        node, passed = next(iter(world.scan("device", 0))), Counter()
        with socket.create_server(("0.0.0.0", 0)) as listener:
            self.port = listener.getsockname()[1]
            await self.set(None, recorded=True)
            began = time.monotonic()

            def count():
                end = listener.accept()[0]
                while got := end.recv_into(BUFFER):
                    passed[(time.monotonic() - began) // 5] += got

            def send():
                pour(socket.create_connection(self.address), 2**40)

            for at_s, links in world.changes("device"):
                await asyncio.sleep(began + at_s - time.monotonic())
                await self.set(links[node], recorded=True)
                for work in () if at_s else (count, send):
                    threading.Thread(target=work, daemon=True).start()
            await asyncio.sleep(began + world.length_s - time.monotonic())
        return [passed[span] for span in range(round(world.length_s / 5))]

    async def first(self):
        """What a new link's first exchange had to resend or look up."""
        before = int(counters()["RetransSegs"])
        await self.open(Link(1e7, 1e7))
        with open("/proc/net/arp") as file:
            neighbours = [line for line in file if line.startswith("127.")]
        return {"resent": int(counters()["RetransSegs"]) - before, "neighbours": neighbours}

    async def cut(self):
        """Whether anything crosses: while cut, once mended, and once removed."""
        await self.open(Link(1e7, 1e7))
        await self.set(None)
        self.end.sendall(SIZES.pack(0, 1))
        crossed = [await self.is_answered(0.5)]
        await self.set(Link(1e7, 1e7))
        crossed.append(await self.is_answered(30))
        await self.links.apply({})
        try:
            await asyncio.to_thread(socket.create_connection, self.address, 0.5)
        except OSError:
            return [*crossed, False]
        return [*crossed, True]

    async def churn(self):
        """The most MiB that helpers held through many changes, and then an upload's time."""
        await self.open(Link(1e9, 1e9))
        held = []
        for step in range(3000, -1, -1):
            await self.set(Link(2e6 + step * 1e5, 1e9))
            if step % 50 == 0:
                held.append(sum(each.memory_info().rss for each in psutil.Process().children()))
        return {"mib": max(held) / 2**20, "upload_s": await self.time(up=125_000)}

    async def delay(self):
        trips = {}
        for delay_s in (0.005, 0.02, 0.1):
            await self.open(Link(1e9, 1e9, delay_s))
            trips[delay_s] = statistics.median([await self.time() / 2 for _ in range(9)])
        return trips

    async def jitter(self):
        await self.open(Link(2e7, 2e7, 0.05, 0.01))
        trips = [await self.time() for _ in range(20)]
        before = int(counters()["TCPOFOQueue"])
        await self.time(up=10**6)
        return {"trips": trips, "out_of_order": int(counters()["TCPOFOQueue"]) - before}

    async def loss(self):
        """The share of datagrams lost on a link set to 10%."""
        await self.set(Link(1e9, 1e9, loss=0.1))
        with socket.socket(type=socket.SOCK_DGRAM) as end:
            end.bind(("", 0))
            end.setblocking(False)
            got = 0
            with socket.socket(type=socket.SOCK_DGRAM) as sender:
                for _ in range(60):
                    for _ in range(50):
                        sender.sendto(b"x", (self.address[0], end.getsockname()[1]))
                    await asyncio.sleep(0.01)
                    try:
                        while end.recv(1):
                            got += 1
                    except BlockingIOError:
                        pass
        return 1 - got / 3000


async def main(kind, *checks):
    links = KernelLinks() if kind == "tc" else RelayLinks()
    listener = socket.create_server(("0.0.0.0" if kind == "tc" else "127.0.0.1", 0))
    threading.Thread(target=serve, args=(listener,), daemon=True).start()
    rig = Rig(links, listener.getsockname()[1])
    print(json.dumps({check: await getattr(rig, check)() for check in checks}))


if __name__ == "__main__":
    with asyncio.Runner(loop_factory=precise.new_loop) as runner:
        runner.run(main(*sys.argv[1:]))
