"""Large payloads on links shaped with tc: how full they keep the link, and what overtakes them."""

import os
import sys
import time

import targets
from roaming import fleet_of
from targets import at_least, at_most

#: tc counts whole Ethernet frames. As in the emulator, a rate means what TCP can carry in them.
TCP_SHARE = 1448 / 1514


def timed(future_of, *arguments, **options):
    began = time.perf_counter()
    output = future_of(*arguments, **options).result()
    return time.perf_counter() - began, output


def rate(options):
    """From the call to its result, so the task's own round trip counts against the transfer."""
    with fleet_of(only="quick") as fleet:
        fleet.client.submit("grow", b"1").result()
        for mbit in (1, 10, 100, 400):
            fleet.shape("pi", mbit)
            size = min(500_000 * mbit, 2**26)
            ways = {"up": (b"1 " + os.urandom(size - 2), 1), "down": (b"%d" % size, size)}
            for way, (payload, returned) in ways.items():
                took_s, output = timed(fleet.client.submit, "grow", payload)
                assert len(output) == returned
                share = 8 * size / took_s / (mbit * 1e6)
                what = f"{way} at {mbit} Mbit/s ({share:.1%} of tc's own figure)"
                yield at_least(what, 100 * share / TCP_SHARE, 95, "% of the link's rate")


def urgent(options):
    with fleet_of(mbit=4, only="quick") as fleet:
        client = fleet.client
        client.submit("echo").result()
        for cancelled in (False, True):
            large, times_s = client.submit("grow", b"1 " + bytes(5_000_000)), []
            for _ in range(1 if cancelled else 8):
                time.sleep(0.5)
                assert not cancelled or large.cancel()
                times_s.append(timed(client.submit, "echo", b"!", urgency=10)[0])
            large.cancel()
            behind = "a cancelled" if cancelled else "a"
            yield at_most(f"one urgent byte behind {behind} 5 MB upload", max(times_s), 0.3, "s")


def results(options):
    with fleet_of(mbit=200, only="quick") as fleet:
        futures = [fleet.client.offload("grow", b"%d" % (40 * 2**20)) for _ in range(16)]
        ends = [
            (len(output), receipt["attempts"]) for output, receipt in (f.result() for f in futures)
        ]
    what = "results of 40 MiB at 200 Mbit/s that arrive at the first attempt"
    yield at_least(what, ends.count((40 * 2**20, 1)), 16)


if __name__ == "__main__":
    sys.exit(targets.check([rate, urgent, results]))
