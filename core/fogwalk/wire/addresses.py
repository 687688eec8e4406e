"""This machine's address, as others would reach it."""

import contextlib
import ipaddress
import socket

import psutil

#: How the interfaces of containers, virtual machines and VPNs are named. They come last.
_VIRTUAL = (
    *("docker", "br-", "bridge", "cni", "podman", "lxc", "lxd", "virbr", "vmnet", "vboxnet"),
    *("tun", "tap", "utun", "wg", "tailscale", "zt"),
)


def own_address(towards: str | None = None) -> str:
    """On the route to `towards`, if that is another machine; else on a likely interface."""
    with contextlib.suppress(OSError, ValueError):
        target = ipaddress.ip_address(towards or "")
        family = socket.AF_INET if target.version == 4 else socket.AF_INET6
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect((str(target), 9))  # This only looks up the route; nothing is sent.
            if not ipaddress.ip_address(found := str(probe.getsockname()[0])).is_loopback:
                return found
    states = psutil.net_if_stats()
    addresses = [
        (name.startswith(_VIRTUAL) or ip.is_link_local, str(ip))
        for name, entries in psutil.net_if_addrs().items()
        if name in states and states[name].isup
        for ip in (ipaddress.ip_address(e.address) for e in entries if e.family == socket.AF_INET)
        if not ip.is_loopback
    ]
    return min(addresses, key=lambda entry: entry[0], default=(True, "127.0.0.1"))[1]
