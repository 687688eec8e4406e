"""Discovery through a real broker, as it comes and goes."""

import asyncio
import os
import time

import pytest

import fogwalk
from fogwalk.dispatch import directory
from support import until


def names(agent):
    return [node["name"] for node in agent.status()["nodes"]]


async def test_a_node_added_after_the_broker_restarts_is_found(lab):
    agent = await lab.agent(sees=0)
    await lab.stop("broker")
    await until(lambda: not agent.bus.connected)
    await lab.broker()
    await lab.node("late")
    assert await until(lambda: names(agent)) == ["late"]


async def test_nodes_stay_usable_without_the_broker_and_dead_ones_expire_after(lab, monkeypatch):
    await lab.node("alive")
    dead = await lab.node("dead")
    agent = await lab.agent(sees=2)
    # The agent loses the broker first, so that it hears no will.
    agent.offloader.listen(False)
    hear, agent.offloader.directory.hear = agent.offloader.directory.hear, lambda *message: None
    await lab.stop("broker")
    await lab.stop(dead)
    monkeypatch.setattr(directory, "ADVERT_LIFE_S", 0.3)
    monkeypatch.setattr("fogwalk_node.advertiser.HEARTBEAT_S", 0.1)
    await asyncio.sleep(0.5)
    assert names(agent) == ["alive", "dead"]
    assert (await agent.offload("echo")).receipt["node"] == "alive"
    agent.offloader.directory.hear = hear
    await lab.broker()
    await until(lambda: names(agent) == ["alive"])


async def test_a_node_that_stops_says_so(lab):
    node = await lab.node()
    agent = await lab.agent()
    await lab.stop(node)
    await until(lambda: not names(agent), timeout_s=directory.ADVERT_LIFE_S / 2)


async def test_a_step_of_the_wall_clock_changes_nothing(lab, monkeypatch):
    await lab.node()
    agent = await lab.agent()
    task = asyncio.create_task(agent.offload("burn", deadline_s=30))
    await asyncio.sleep(0)
    later = time.time() + 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert (await task).receipt["total_s"] < 30
    assert names(agent) == ["node"]


async def test_an_address_that_answers_as_another_node_gets_no_task(lab):
    other = await lab.node("other")
    await lab.node("named", advertise=f"127.0.0.1:{other.port}", services={"own": "fogwalk:echo"})
    agent = await lab.agent(sees=2)
    with pytest.raises(fogwalk.NoNode, match="answers as the node other"):
        await agent.submit("own", b"secret", deadline_s=1)
    assert other.market.auctioneer.counts.offered == 0


async def test_a_slow_or_failing_scan_does_not_hold_up_tasks(lab, home, monkeypatch):
    iw = home / "iw"
    monkeypatch.setenv("PATH", f"{home}{os.pathsep}{os.environ['PATH']}")
    await lab.node("anywhere")
    await lab.node("placed", bssids=["02:00:00:00:00:01"])
    iw.write_text("#!/bin/sh\nexec sleep 100\n")
    iw.chmod(0o755)
    slow = await lab.agent("slow", sees=2, scan="iw:w0")
    assert (await slow.offload("echo")).receipt["node"] == "anywhere"
    await lab.stop(slow)
    iw.write_text("#!/bin/sh\necho the radio is off >&2; exit 1\n")
    failing = await lab.agent("failing", sees=2, scan="iw:w0", scan_interval="10 ms")
    await until(lambda: all(node["visible"] for node in failing.status()["nodes"]))
    assert "the radio is off" in failing.status()["scan"]["problem"]


async def test_a_node_that_stops_while_it_connects_stops_cleanly(lab, caplog):
    for step in range(60):
        node = await lab.node()
        await asyncio.sleep(step / 10_000)
        async with asyncio.timeout(10):
            await lab.stop(node)
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
