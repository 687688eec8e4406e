"""Links shaped by the kernel, on the loopback interface of the testbed's own network namespace.

Each link has its own address in 127.64.0.0/10. Packets to it pass one token bucket and packets
from it another, with netem below each where there is delay or loss. Any other address in that
range is a black hole, so a link that is gone is silent. The caller must own the namespace.

A token bucket cannot charge a slow sender more air than a fast one, and it is refilled by each
change of its rate. So a relay behind the kernel's link paces shared air and recorded rates.
"""

import asyncio
import contextlib
import ipaddress
import subprocess
from collections.abc import Mapping
from pathlib import Path

from fogwalk.errors import FogwalkError
from fogwalk_emulator.links import Address, Pair, Route
from fogwalk_emulator.links.relay import UNSHAPED, RelayLinks
from fogwalk_emulator.world.links import Link

_RANGE = ipaddress.ip_network("127.64.0.0/10")
#: A filter's handle has 12 bits, and a link takes two.
MAX_LINKS = 2000
#: A rate is payload goodput, and a full frame carries 1448 bytes of payload in 1514.
_OVERHEAD = 1514 / 1448
#: The bucket is one frame, and what the link carries while a timer wakes. A larger one would let
#: the start of every upload through for free.
_FRAME_BYTES, _WAKE_S = 1600, 150e-6
_FILTERS = "dev lo parent 1: protocol ip"
_CLASS = "htb rate 1000gbit burst 10mb cburst 10mb quantum 60000"
#: `tc` leaks about 4 kB for each line that it runs, so it is replaced at about 2 MiB.
_LINES_PER_TC = 500
SYSCTLS = {
    # Room for a fast link with a long delay.
    "tcp_wmem": "4096 131072 67108864",
    "tcp_rmem": "4096 1048576 67108864",
    # The link sets the rate. BBR would pace by its own guess, and an idle link start slowly again.
    "tcp_congestion_control": "reno",
    "tcp_slow_start_after_idle": "0",
    "tcp_no_metrics_save": "1",
}


class _Tc:
    """A `tc` that stands ready, as starting one for a change would make that late."""

    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        pipe, self._lines = subprocess.PIPE, 0
        self._child = subprocess.Popen(
            ["tc", "-batch", "-"], stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True
        )

    def run(self, lines: list[str]) -> None:
        """`tc` exits at a line that fails. Otherwise it ends by showing the first filter."""
        commands, answers, said = self._child.stdin, self._child.stdout, []
        assert commands is not None and answers is not None
        with contextlib.suppress(BrokenPipeError):
            print(
                *lines, f"filter get {_FILTERS} prio 1 handle 800::800 u32", sep="\n", file=commands
            )
            commands.flush()
        for answer in answers:
            if "match 00000001/ffffffff" in answer:
                break
            said += answer.split()
        else:
            raise FogwalkError(f"tc failed: {' '.join(said)}")
        self._lines += len(lines)
        if self._lines >= _LINES_PER_TC:
            self._child.communicate()
            self._start()


class KernelLinks:
    """With `remote`, members are in other containers, and relays lead in to each link and out."""

    def __init__(self, *, remote: bool = False) -> None:
        self._remote, self._tc = remote, _Tc()
        self._hosts: dict[Pair, str] = {}
        self._live: dict[Pair, tuple[int, Link]] = {}
        self._free = list(range(MAX_LINKS, 0, -1))
        self._made = 0
        self._before, self._behind = RelayLinks(), RelayLinks()
        for name, value in SYSCTLS.items():
            with contextlib.suppress(OSError):  # In a container, its engine has set them.
                Path("/proc/sys/net/ipv4", name).write_text(value)
        up = ["ip", "link", "set", "lo", "up", "mtu", "1500"]
        if (done := subprocess.run(up, capture_output=True, text=True)).returncode:
            raise FogwalkError(f"ip failed: {' '.join(done.stderr.split())}")
        match = f"filter add {_FILTERS} prio 2 u32 match ip"
        self._tc.run(
            [
                "qdisc add dev lo root handle 1: htb default 0 direct_qlen 100000",
                f"class add dev lo parent 1: classid 1:1 {_CLASS}",
                "qdisc add dev lo parent 1:1 pfifo limit 0",
                # The first filter made takes the table 800:, which the links' handles name.
                f"filter add {_FILTERS} prio 1 u32 match ip dst 0.0.0.1",
                *(f"{match} {side} {_RANGE} flowid 1:1" for side in ("src", "dst")),
            ],
        )

    async def apply(self, routes: Mapping[Pair, Route]) -> dict[Pair, Address]:
        self._hosts = {pair: self._hosts.get(pair) or self._new_host() for pair in routes}
        shaped: dict[Pair, Link] = {}
        relayed: dict[Pair, Route] = {}
        for pair, route in routes.items():
            link, paced = route.link, route.sharing or route.recorded
            if link is not None:
                ample = max(1e9, link.up_bps, link.down_bps)
                shaped[pair] = link._replace(up_bps=ample, down_bps=ample) if paced else link
            if paced or self._remote:
                rates = link and Link(link.up_bps, link.down_bps) if paced else UNSHAPED
                relayed[pair] = route._replace(link=rates, near=self._hosts[pair])
        entries = {pair: (self._hosts[pair], route.node[1]) for pair, route in routes.items()}
        self._behind.delayed = {pair for pair, link in shaped.items() if link.delay_s}
        entries |= await self._behind.apply(relayed)
        await self._shape(shaped)
        if not self._remote:
            return entries
        return await self._before.apply(
            {pair: Route(UNSHAPED, entries[pair], route.near) for pair, route in routes.items()}
        )

    async def _shape(self, links: Mapping[Pair, Link]) -> None:
        if len(links) > MAX_LINKS:
            raise FogwalkError(
                f"{len(links):,} links pass tc's limit of {MAX_LINKS:,}; use --links relay"
            )
        lines: list[str] = []
        for pair in self._live.keys() - links.keys():
            number, _ = self._live.pop(pair)
            lines += _removal(number)
            self._free.append(number)
        for pair, link in links.items():
            number, before = self._live.get(pair) or (self._free.pop(), None)
            if link != before:
                lines += _shaping(number, self._hosts[pair], link, new=before is None)
                self._live[pair] = number, link
        if lines:
            await asyncio.to_thread(self._tc.run, lines)

    def _new_host(self) -> str:
        self._made = self._made % (_RANGE.num_addresses - 2) + 1
        return str(_RANGE[self._made])


def _sides(number: int) -> list[tuple[str, str, str]]:
    """For the upward and the downward direction: the match, the class's id, the filter's handle."""
    ids = {"dst": 2 * number, "src": 2 * number + 1}
    # 800::800 is taken by the first filter.
    return [(side, f"{n:x}", f"800::{n + (n >= 0x800):x}") for side, n in ids.items()]


def _shaping(number: int, host: str, link: Link, *, new: bool) -> list[str]:
    lines = []
    for (side, minor, handle), rate_bps in zip(_sides(number), link[:2], strict=True):
        wire_bps = round(rate_bps * _OVERHEAD)
        # Beside a long delay, a bucket of a hundredth of it goes unseen and forgives late timers.
        # A lossy link does without: frames would pass in batches, and netem would lose each whole.
        burst_s = max(_WAKE_S, 0 if link.loss else link.delay_s / 100)
        burst = _FRAME_BYTES + round(wire_bps / 8 * burst_s)
        if new:
            lines.append(f"class add dev lo parent 1: classid 1:{minor} {_CLASS}")
        bucket = f"tbf rate {wire_bps}bit burst {burst} limit 64mb"
        lines.append(f"qdisc replace dev lo parent 1:{minor} handle {minor}: {bucket}")
        if link.delay_s or link.loss:
            # With a rate of its own, netem never lets a packet overtake another.
            delay = f"delay {link.delay_s * 1e6:.0f}us {link.jitter_s * 1e6:.0f}us rate 1000gbit"
            netem = f"netem {delay} loss {link.loss * 100:.6f}% limit 1000000"
            lines.append(f"qdisc replace dev lo parent {minor}:1 {netem}")
        if new:
            where = f"{_FILTERS} prio 1 handle {handle}"
            lines.append(f"filter add {where} u32 match ip {side} {host}/32 flowid 1:{minor}")
    return lines


def _removal(number: int) -> list[str]:
    return [
        line
        for _, minor, handle in _sides(number)
        for line in (
            f"filter del {_FILTERS} prio 1 handle {handle} u32",
            f"class del dev lo classid 1:{minor}",
        )
    ]
