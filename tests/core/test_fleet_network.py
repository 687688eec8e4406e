"""Addresses that change, a broker that goes away, and a machine with no credentials."""

import ipaddress
import time
from types import SimpleNamespace

import pytest

from fogwalk.dispatch.directory import ADVERT_LIFE_S
from machines import need_mosquitto
from support import wait_until


@pytest.fixture
def lan(site):
    need_mosquitto()
    names = ("laptop", "desk", "pi")
    lan = SimpleNamespace(**{n: site.machine(n, f"10.77.0.{i}") for i, n in enumerate(names, 1)})
    invites = lan.laptop.found_fleet("--node=desk", "--device=pi")
    lan.broker = lan.laptop.start("broker")
    lan.desk.start("node", "--invite", invites["desk"], "--pool=0").says("connected")
    lan.agent = lan.pi.start("agent", "--invite", invites["pi"])
    assert lan.pi.served_by() == "desk"
    return lan


def test_a_nodes_address_may_change(lan):
    lan.desk.move_to("10.77.0.22")
    assert lan.pi.served_by(deadline_s=60) == "desk"
    assert lan.pi.nodes() == {"desk": "10.77.0.22:7411"}


def test_a_device_roams_while_its_broker_is_stopped(lan):
    assert lan.broker.stop() == 0
    lan.agent.says("no broker")
    lan.pi.move_to("10.77.0.33")
    assert lan.pi.served_by() == "desk"
    lan.laptop.start("broker")
    wait_until(lambda: lan.pi.status()["broker"]["connected"])


def test_a_device_keeps_its_nodes_when_the_broker_falls_silent(site, lan):
    site.unplug(lan.laptop)
    expired_at = time.monotonic() + ADVERT_LIFE_S
    wait_until(lambda: not lan.pi.status()["broker"]["connected"] or time.monotonic() > expired_at)
    lan.pi.move_to("10.77.0.33")
    assert "desk" in lan.pi.nodes()
    assert lan.pi.served_by() == "desk"


def test_without_credentials_nothing_goes_beyond_loopback(site):
    alone = site.machine("alone", "10.77.0.1")
    for name in ("broker", "node", "agent"):
        alone.start(name)
    assert alone.served_by()
    listed = alone.run("ss", "-Htuan").stdout.splitlines()
    ends = [line.split()[4].rpartition(":")[0].strip("[]") for line in listed]
    assert len(ends) >= 8
    assert all(ipaddress.ip_address(end).is_loopback for end in ends)
    for flags in (
        ["node", "--name=b", "--listen=0.0.0.0:7411"],
        ["node", "--name=b", "--metrics=10.77.0.1:9100"],
        ["agent", "--name=b", "--broker=10.77.0.1"],
    ):
        assert "beyond loopback" in alone.fogwalk(*flags, status=2).stderr
