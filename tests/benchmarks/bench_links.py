"""How true the emulator's links and clocks are, as real tasks find them."""

import asyncio
import json
import random
import statistics
import sys
from collections import defaultdict

import netem
import targets
from fogwalk.workers.speed import measure_rounds_per_s
from fogwalk_emulator.testbed import image, switching
from live import Lab
from support import ROOT
from targets import at_most, near

RATES_MBPS = (5, 50, 400)
#: The selection paper's own task. Links and cores fall idle during it, unlike in a tiny one.
ONE_NODE = """
walk.tasks_per_period = 7
nodes = [{ name = "node", clock = "4.5 GHz" }]
"""


def _median_upload(what, rows, share, slack_s):
    """The row whose error is the median one."""
    pairs = [(float(r["upload_s"]), int(r["input_bits"]) / float(r["rate_bps"])) for r in rows]
    timed_s, due_s = sorted(pairs, key=lambda pair: pair[0] - pair[1])[len(pairs) // 2]
    return near(what, timed_s, due_s, share, slack_s)


def upload(options):
    """The timed upload of 125 kB, TLS included, against size / rate."""
    flags = ["--links=tc", "--periods=1", "--tasks-per-period=15", "--policy=agfs"]
    _, rows = targets.run("emulate", "walk", *flags)
    yield _median_upload("the paper's walk at scale 1 on tc", rows, 0.03, 0.0005)
    rates = json.dumps([f"{rate} Mbit/s" for rate in RATES_MBPS])
    for links, share, slack_s in (("tc", 0.03, 0.0005), ("relay", 0.05, 0.001)):
        flags = [f"--links={links}", f"--set=sweep.link.rate={rates}"]
        _, rows = targets.run("emulate", ONE_NODE, *flags)
        for rate in RATES_MBPS:
            at_rate = [row for row in rows if float(row["rate_bps"]) == rate * 1e6]
            yield _median_upload(f"{rate} Mbit/s on {links}", at_rate, share, slack_s)


async def _burn(home, workers):
    """The medians by clock and size. The two nodes take turns, as the host's speed drifts."""
    receipts, rates = defaultdict(list), []
    async with Lab(home) as lab:
        for ghz in (2, 4):
            lab.spawn("node", f"n{ghz}", f"--workers={workers}", f"--clock={ghz}GHz", "--core=8GHz")
            await asyncio.sleep(5)
        agent = await lab.agent(sees=2, policy=switching.AGENT["policy"])
        for _ in range(2 * 15):
            rates.append(measure_rounds_per_s(0.1))
            for cycles in (8e8, 2640e6):
                receipt = (await agent.offload("burn", cycles=cycles)).receipt
                receipts[int(receipt["node"][1:]), cycles].append(receipt)
    slowest, usual = min(rates) / max(rates), statistics.median(rates) / max(rates)
    print(f"{'':8} the host ran at {usual:.0%} of its best speed, and at worst {slowest:.0%}")
    return {
        case: [statistics.median(receipt[key] for receipt in got) for key in ("compute_s", "cpu_s")]
        for case, got in receipts.items()
    }


def compute(options):
    """A core counts as 8 GHz, so the two clocks are shares of 0.25 and 0.5.

    A process sleeps until its task is due, so there only the CPU time is a measurement.
    """
    image.ensure()
    for workers in ("process", "container"):
        with targets.scratch() as home:
            found = asyncio.run(_burn(home, workers))
        for (ghz, cycles), (compute_s, cpu_s) in found.items():
            what = f"{cycles / 1e6:.0f} M cycles at {ghz} GHz in a {workers}"
            yield near(f"{what}, CPU time", cpu_s, cycles / 8e9, 0.1)
            if workers == "container":
                yield near(f"{what}, compute time", compute_s, cycles / ghz / 1e9, 0.1)
    ratio = found[2, 2640e6][0] / found[4, 2640e6][0]
    yield near("two shares in a container", ratio, 2, 0.05, unit="to 1")


def period(options):
    """From the first link reshaped until the agent has taken in the scan."""
    rng = random.Random(0)
    walks = {
        "40 links change rate": lambda index: range(40),
        "20 links go and 20 come": lambda index: range(20 * index, 20 * index + 20),
    }
    for what, seen in walks.items():
        lines = [
            f"{60 * index},02:00:00:00:{ap // 256:02x}:{ap % 256:02x},{rng.uniform(-80, -40):.2f}"
            for index in range(15)
            for ap in seen(index)
        ]
        with targets.scratch() as folder:
            (folder / "walk.csv").write_text("\n".join(["time,bssid,rssi", *lines]))
            flags = ["--trace", folder / "walk.csv", "--set=access_points.rate_from_signal=true"]
            flags += ["--policy=agfs", "--tasks-per-period=2", "--scale=0.01"]
            for links in ("tc", "relay"):
                summary, _ = targets.run("emulate", "walk", *flags, f"--links={links}")
                change_s = summary["results"][0]["runs"][0]["testbed"]["period_change_s"]
                yield at_most(f"{what} on {links}, median", change_s * 1e3, 30, "ms")


def delay(options):
    found = json.loads(netem.run(sys.executable, ROOT / "tests" / "linkcheck.py", "tc", "delay"))
    for asked, measured_s in found["delay"].items():
        asked_s = float(asked)
        yield near("netem's delay", measured_s, asked_s, 0.02, 0.02 * asked_s + 0.001)


if __name__ == "__main__":
    sys.exit(targets.check([upload, compute, period, delay]))
