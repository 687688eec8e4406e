"""Remembered and given nodes, and the news that sessions carry, with real daemons."""

import json
import socket

import pytest

from fogwalk import BadInput, NoNode
from fogwalk.dispatch import directory
from fogwalk.fleet.credentials import Credentials
from fogwalk.wire.bus import AUTHORITY
from fogwalk_agent import Agent, AgentSettings
from live import service
from machines import free_port
from support import until


def names(agent):
    return [node["name"] for node in agent.status()["nodes"]]


async def without_broker(lab, name="device", **settings):
    plain = {"invite": lab.invite("device", name), "broker": f"127.0.0.1:{free_port()}"}
    agent = Agent(AgentSettings.model_validate(plain | {"deadline": "20 s"} | settings))
    return await lab._enter(agent, agent)


async def test_a_device_that_reboots_while_the_broker_is_off_uses_the_nodes_that_answer(lab):
    await lab.node("alive")
    dead = await lab.node("dead")
    await lab.stop(await lab.agent(sees=2))
    await lab.stop(dead)
    await lab.stop("broker")
    # What listens at the dead node's address never answers.
    with socket.create_server(("127.0.0.1", dead.port)):
        agent = await without_broker(lab)
        receipts = [(await agent.offload("echo")).receipt for _ in range(5)]
    assert {(each["node"], each["attempts"]) for each in receipts} == {("alive", 1)}
    assert [place["name"] for place in agent.status()["missing"]] == ["dead"]


async def test_with_nothing_known_the_error_names_the_broker(lab):
    agent = await without_broker(lab)
    with pytest.raises(NoNode, match=r"the broker at mqtt://.* cannot be reached .*--node HOST"):
        await agent.submit("echo", deadline_s=0.2)


async def test_a_given_node_serves_whenever_it_runs_whatever_it_advertises(lab):
    await lab.stop("broker")
    address = f"127.0.0.1:{free_port()}"
    agent = await without_broker(lab, nodes=[address])
    with pytest.raises(NoNode, match=f"--node {address} failed: cannot connect"):
        await agent.submit("echo", deadline_s=0.3)
    node = await lab.node("desk", listen=address, advertise=f"127.0.0.1:{free_port()}")
    assert (await agent.offload("echo")).receipt["attempts"] == 1
    await lab.stop(node)
    await until(lambda: not names(agent))
    await lab.node("desk", listen=address, services=service("shout"))
    assert await agent.submit("shout", b"hi") == b"HI"
    (shown,) = agent.status()["nodes"]
    assert (shown["address"], shown["session"]) == (address, "open")
    assert list(shown["versions"]) == ["shout"]


async def test_a_session_keeps_a_node_known_that_has_no_broker(lab, monkeypatch):
    monkeypatch.setattr(directory, "ADVERT_LIFE_S", 1.0)
    monkeypatch.setattr("fogwalk_node.advertiser.HEARTBEAT_S", 0.1)
    node = await lab.node(broker=f"127.0.0.1:{free_port()}")
    agent = await lab.agent(nodes=[f"127.0.0.1:{node.port}"])
    entry = agent.offloader.directory.entries["node"]
    first = entry.expires_at
    await until(lambda: entry.expires_at > first + 1.0)
    assert agent.offloader.directory.entries["node"] is entry


@pytest.mark.parametrize(
    ("text", "message"), [("desk:99999", "not HOST:PORT"), ("desk.example", "beyond loopback")]
)
async def test_a_bad_address_is_refused(lab, text, message):
    with pytest.raises((BadInput, ValueError), match=message):
        await without_broker(lab, nodes=[text])


async def test_a_revocation_travels_over_sessions_and_ends_a_remembered_node(lab, home):
    serials = {}
    for role, name in ("node", "good"), ("node", "bad"), ("node", "other"), ("device", "device"):
        text, serials[name] = lab.authority.invite(role, name, broker=lab.url)
        (home / f"{role}.{name}.invite").write_text(text)
    away = f"127.0.0.1:{free_port()}"
    good = await lab.node("good", listen="0")
    bad, other = [await lab.node(name, listen="0", broker=away) for name in ("bad", "other")]
    agent = await without_broker(lab, nodes=[f"127.0.0.1:{n.port}" for n in (good, bad, other)])
    await until(lambda: len(names(agent)) == 3 and good.bus.connected)

    signed = lab.authority.revocation_list([serials["bad"]]).encode()
    good.bus.publish("revoked", signed, AUTHORITY)
    await until(lambda: names(agent) == ["good", "other"] and not bad.sessions.open)
    folder = home / Credentials.read(home / "node.other.invite").fleet
    await until((folder / "node.other" / "revoked.json").exists)

    await lab.stop(agent)
    stored = json.loads((folder / "device.device" / "nodes.json").read_text())
    assert sorted(each["name"] for each in stored["nodes"]) == ["good", "other"]
    again = await without_broker(lab, nodes=[f"127.0.0.1:{bad.port}"])
    await until(lambda: names(again) == ["good", "other"])
    await until(lambda: "revoked" in (again.status()["missing"][0]["problem"] or ""))


async def test_a_revocation_ends_a_detached_session(lab, home):
    serials = {}
    for role, name in ("node", "node"), ("device", "device"):
        text, serials[name] = lab.authority.invite(role, name, broker=lab.url)
        (home / f"{role}.{name}.invite").write_text(text)
    node = await lab.node(listen="0")
    process = lab.spawn("agent", "device", f"--node=127.0.0.1:{node.port}")
    (session,) = await until(lambda: list(node.sessions.open.values()), 60)
    process.kill()
    await until(lambda: session.channel.condition == "detached" and node.bus.connected)
    signed = lab.authority.revocation_list([serials["device"]]).encode()
    node.bus.publish("revoked", signed, AUTHORITY)
    await until(lambda: not node.sessions.open, 15)
