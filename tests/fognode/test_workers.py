"""Services, process workers and the warm pool."""

import asyncio
import os
import signal

import pytest

import fogwalk
from live import gone, service
from support import until

SLOW_SETUP = """
import pathlib
def setup():
    global text
    text = pathlib.Path(__file__).with_name("model").read_bytes()
def answer(payload):
    return text
"""


@pytest.mark.parametrize(
    ("payload", "error", "reason"),
    [
        (b"raise", fogwalk.ServiceError, r"ValueError: no such picture \(services.py, line \d+\)"),
        (b"exit", fogwalk.ServiceError, "SystemExit: 3"),
        (b"text", fogwalk.ServiceError, "returned str, not bytes"),
        (b"crash", fogwalk.WorkerDied, "exited with status 7"),
        (b"hang", fogwalk.ServiceError, "hung, and was killed after 1 s"),
        (b"hog", fogwalk.ServiceError, "MemoryError"),
    ],
)
async def test_a_bad_task_fails_alone_with_the_reason(lab, payload, error, reason):
    services = service("act", timeout="1 s", memory="300 MB") | service("nap")
    await lab.node(slots=2, services=services)
    agent = await lab.agent()
    beside = asyncio.create_task(agent.submit("nap", b"0.2"))
    with pytest.raises(error, match=reason):
        await agent.submit("act", payload)
    assert await beside == b"0.2"
    assert await agent.submit("act") == b"fine"
    assert agent.status()["nodes"][0]["tasks"] == 2


async def test_a_service_may_print_and_read(lab):
    await lab.node(services=service("shout"))
    assert await (await lab.agent()).submit("shout", b"quiet") == b"QUIET"


@pytest.mark.parametrize("pool", [0, 2])
async def test_a_worker_serves_one_session_and_ends_with_it(lab, pool):
    await lab.node(services=service("pid"), pool=pool, idle="0.5 s")
    one, two = await lab.agent("one"), await lab.agent("two")
    first, again, other = [int(await agent.submit("pid")) for agent in (one, one, two)]
    assert first == again != other
    await until(lambda: gone(first) and gone(other))
    assert int(await one.submit("pid")) not in (first, other)


async def test_a_clock_share_stretches_real_work(lab):
    await lab.node(clock="1 GHz", core="8 GHz", services=service("spin"))
    agent = await lab.agent()
    _, receipt = await agent.offload("burn", cycles=2e8)
    assert receipt["compute_s"] >= 0.2
    assert 0.01 < receipt["cpu_s"] < 0.1
    _, receipt = await agent.offload("spin")
    assert receipt["compute_s"] >= 8 * receipt["cpu_s"] >= 0.16


async def test_a_warm_worker_is_already_set_up_and_a_killed_one_is_a_cold_start(lab):
    node = await lab.node(services=service("pid"), pool=1)
    ready = node.pool.stocks["pid"].ready
    pooled = (await until(lambda: ready))[0].pid
    output, receipt = await (await lab.agent("one")).offload("pid")
    assert (int(output), receipt["warm"]) == (pooled, True)
    agent = await lab.agent("two")
    os.kill((await until(lambda: ready))[0].pid, signal.SIGKILL)
    assert not (await agent.offload("pid")).receipt["warm"]


async def test_a_session_survives_the_death_of_its_idle_worker(lab):
    await lab.node(services=service("pid"))
    agent = await lab.agent()
    for _ in range(5):
        output, receipt = await agent.offload("pid")
        assert receipt["switch_s"] > 0
        os.kill(int(output), signal.SIGKILL)


async def test_the_pool_stays_within_its_memory(lab):
    node = await lab.node(pool=64, pool_memory="60 MB")
    await node.pool.filled()
    assert 0 < node.pool.held_bytes <= 60e6


@pytest.mark.parametrize("pool", [0, 1])
async def test_a_service_whose_setup_fails_is_withdrawn_until_it_works(lab, home, caplog, pool):
    (home / "needy.py").write_text(SLOW_SETUP)
    await lab.node(services=[f"{home}/needy.py:answer"], pool=pool)
    agent = await lab.agent()
    with pytest.raises(fogwalk.ServiceError, match="set-up failed: FileNotFoundError"):
        await agent.submit("answer")
    await until(lambda: agent.status()["nodes"][0]["services"] == ["burn", "echo"])
    assert "withdrew the service answer: its set-up failed: FileNotFoundError" in caplog.text
    (home / "model").write_text("42")
    await until(lambda: "answer" in agent.status()["nodes"][0]["services"])
    assert await agent.submit("answer") == b"42"


async def test_workers_do_not_outlive_a_killed_node(lab, tmp_path):
    node, marker = lab.spawn("node", "node", "--service=services:nap"), tmp_path / "started"
    task = asyncio.create_task((await lab.agent()).submit("nap", b"99 %s" % bytes(marker)))
    worker = int(await until(lambda: marker.exists() and marker.read_text()))
    node.kill()
    await until(lambda: gone(worker))
    task.cancel()


async def test_sigterm_drains_a_node(lab, tmp_path):
    node = lab.spawn("node", "node", "--service=services:nap", "--slots=1")
    marker = tmp_path / "began"
    agent = await lab.agent()
    payload = b"0.6 %s" % bytes(marker)
    accepted = [asyncio.create_task(agent.offload("nap", payload)) for _ in range(2)]
    await until(marker.exists)
    node.terminate()
    await until(lambda: not agent.status()["nodes"])
    assert [(await task).receipt["attempts"] for task in accepted] == [1, 1]
    await until(lambda: node.poll() == 0)
