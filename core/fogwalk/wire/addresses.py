"""This machine's addresses as others would reach them, and listening on them."""

import contextlib
import ipaddress
import socket

import psutil

#: How the interfaces of containers, virtual machines and VPNs are named. They come last.
_VIRTUAL = (
    *("docker", "br-", "bridge", "cni", "podman", "lxc", "lxd", "virbr", "vmnet", "vboxnet"),
    *("tun", "tap", "utun", "wg", "tailscale", "zt"),
)
#: These are reserved for documentation, so only a default route leads to them.
_ELSEWHERE = ("203.0.113.1", "2001:db8:ffff::1")


def own_addresses() -> list[str]:
    """The likeliest first: that of a real interface, of IPv4, and on the default route."""
    states, default = psutil.net_if_stats(), set(map(_source, _ELSEWHERE))
    ranked = [
        (name.startswith(_VIRTUAL) or ip.is_link_local, ip.version, str(ip) not in default, str(ip))
        for name, entries in psutil.net_if_addrs().items()
        if name in states and states[name].isup
        for entry in entries
        if entry.family in (socket.AF_INET, socket.AF_INET6) and "%" not in entry.address
        if not (ip := ipaddress.ip_address(entry.address)).is_loopback
    ]
    return [entry[-1] for entry in sorted(ranked)] or ["127.0.0.1"]


def advertised_host(listening: str, broker: str | None) -> str:
    """Where a listener can be reached: on the route to the broker, if that is another machine."""
    if listening not in ("0.0.0.0", "::"):
        return listening

    def accepts(host: str) -> bool:
        return listening == "::" or ":" not in host

    if (routed := broker and _source(broker)) and accepts(routed):
        return routed
    return next(filter(accepts, own_addresses()), "127.0.0.1")


def every_interface() -> str:
    return "::" if socket.has_dualstack_ipv6() else "0.0.0.0"


def listener(host: str, port: int) -> socket.socket:
    """`::` takes IPv4 as well, which asyncio's own listeners do not."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    both = host == "::" and socket.has_dualstack_ipv6()
    return socket.create_server((host, port), family=family, dualstack_ipv6=both)


def _source(target: str) -> str | None:
    """The address that packets to `target` would leave from, if other machines can use it."""
    family = socket.AF_INET6 if ":" in target else socket.AF_INET
    with contextlib.suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((target, 9))  # This only looks up the route; nothing is sent.
        found = ipaddress.ip_address(probe.getsockname()[0])
        if not found.is_loopback and not (found.version == 6 and found.is_link_local):
            return str(found)
    return None
