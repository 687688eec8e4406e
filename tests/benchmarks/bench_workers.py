"""Workers: many devices on one large service, and a task's way to its worker and back."""

import asyncio
import statistics
import sys
import time

import psutil
import uvloop

import targets
from fogwalk.flow.payload import Payload
from live import Lab
from pools import Pools
from targets import at_most

#: Every task reads the whole model, as inference does.
LARGE = """
import time
import numpy
def setup():
    global layers
    began = time.monotonic()
    layers = [numpy.random.default_rng(seed).random(125_000) for seed in range({megabytes})]
    time.sleep(max(0, began + 2 - time.monotonic()))
def run(payload):
    time.sleep(float(payload))
    return b"%r" % sum(layer.sum() for layer in layers)
"""


def workers_mib(node):
    """Summed PSS of all that the node has started: templates, workers and their supervisors."""
    family = psutil.Process(node.pid).children(recursive=True)
    return sum(each.memory_full_info().pss for each in family) / 2**20


async def visits(megabytes, at_once, *flags):
    """Each device's switch, and the memory held when all ten have their sessions open."""
    with targets.scratch() as folder:
        (folder / "large.py").write_text(LARGE.format(megabytes=megabytes))
        async with Lab(folder) as lab:
            node = lab.spawn("node", "node", f"--service={folder}/large.py:run", *flags)
            first, *agents = [await lab.agent(f"device{number}") for number in range(11)]
            # The node's own start is not a switch.
            await first.submit("run", b"0")
            await lab.stop(first)
            switches_s = []
            for agent in agents:
                tasks = (
                    agent.offload("run", b"0.1" if at_once > 1 else b"0") for _ in range(at_once)
                )
                switches_s += [each.receipt["switch_s"] for each in await asyncio.gather(*tasks)]
            return switches_s, workers_mib(node)


def ten_devices(options):
    switches_s, held_mib = uvloop.run(visits(200, 1))
    print(f"{'':8} switches, ms:", *(f"{each * 1e3:.1f}" for each in switches_s))
    yield at_most("the longest switch to a service of 200 MB", max(switches_s) * 1e3, 50, "ms")
    yield at_most("its workers' summed PSS", held_mib, 400, "MiB")


def three_slots(options):
    _, held_mib = uvloop.run(visits(100, 3, "--slots=3"))
    what = "summed PSS after ten devices have each used three slots of a 100 MB service"
    yield at_most(what, held_mib, 300, "MiB")


async def round_trips_s(size, count):
    with targets.scratch() as folder:
        async with Pools(folder) as pools:
            session = await pools.serve("def run(payload):\n    return payload[:64]")
            data, spans_s = bytes(size), []
            for _ in range(count):
                began = time.perf_counter()
                await session.ask(Payload.of([data], pools.room) if size > 2**18 else data)
                spans_s.append(time.perf_counter() - began)
            return statistics.median(spans_s)


def round_trip(options):
    """The worker's part may be a third of what a whole round trip is allowed."""
    for what, size, count, most_ms in (("64 B", 64, 5000, 0.35), ("16 MB", 16_000_000, 50, 20)):
        span_s = uvloop.run(round_trips_s(size, count))
        yield at_most(f"{what} to a worker and 64 B back", span_s * 1e3, most_ms / 3, "ms")


if __name__ == "__main__":
    sys.exit(targets.check([ten_devices, three_slots, round_trip]))
