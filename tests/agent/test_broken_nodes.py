"""Real nodes whose service fails, cannot start, or takes the node down with it."""

import asyncio

import pytest

import fogwalk
from live import service
from support import until


def serving(tmp_path, name, source):
    (tmp_path / name).mkdir()
    (tmp_path / name / "work.py").write_text(source)
    return {"work": {"function": "work:work", "folder": str(tmp_path / name)}}


SOUND = "def work(payload):\n    return payload\n"


async def test_a_faster_node_whose_service_raises_loses_its_tasks(lab, tmp_path):
    broken = serving(tmp_path, "fast", "def work(payload):\n    raise OSError('no camera')\n")
    await lab.node("fast", speed="9 GHz", services=broken)
    await lab.node("slow", speed="1 GHz", services=serving(tmp_path, "slow", SOUND))
    agent, failures = await lab.agent(sees=2), 0
    for _ in range(200):
        try:
            await agent.submit("work", b"hi")
        except fogwalk.ServiceError as error:
            assert error.receipt["node"] == "fast"
            failures += 1
    assert failures <= 5


async def test_a_setup_that_raises_is_reported_at_once_unless_another_node_serves(lab, tmp_path):
    source = f"{SOUND}def setup():\n    raise OSError('no weights')\n"
    await lab.node("fast", speed="9 GHz", services=serving(tmp_path, "fast", source))
    agent = await lab.agent(policy="fastest")
    for _ in range(2):
        with pytest.raises(fogwalk.ServiceError, match="no weights"):
            await agent.submit("work")
    await lab.node("slow", speed="1 GHz", services=serving(tmp_path, "slow", SOUND))
    await until(lambda: len(agent.status()["nodes"]) == 2)
    assert await agent.submit("work", b"hi") == b"hi"


async def test_a_task_is_not_sent_to_a_third_node_after_two_died_under_it(lab, tmp_path):
    flags = "--service=nap=services.py:nap", "--pool=0"
    nodes = [lab.spawn("node", f"n{n}", f"--speed={9 - n}GHz", *flags) for n in range(3)]
    agent, starts = await lab.agent(sees=3, policy="fastest"), tmp_path / "starts"
    task = asyncio.ensure_future(agent.submit("nap", b"30 %s" % bytes(starts)))
    for count, node in enumerate(nodes[:2], 1):
        await until(lambda n=count: starts.exists() and len(starts.read_text().split()) == n)
        node.kill()
    with pytest.raises(fogwalk.NodeLost, match="2 nodes died"):
        await task
    assert (await agent.offload("echo")).receipt["node"] == "n2"


async def test_a_task_that_only_met_dead_nodes_goes_on_to_a_live_one(lab):
    nodes = [lab.spawn("node", f"n{n}", f"--speed={9 - n}GHz", "--pool=0") for n in range(3)]
    agent = await lab.agent(sees=3, policy="fastest")
    for name in ("n0", "n1"):
        await agent.submit("echo", home=name)
    for node in nodes[:2]:
        node.kill()
        node.wait()
    assert (await agent.offload("echo")).receipt["node"] == "n2"


async def test_a_missed_deadline_says_that_the_task_ran(lab):
    await lab.node(services=service("nap"))
    agent = await lab.agent()
    await agent.submit("nap", b"0")
    with pytest.raises(fogwalk.DeadlineExceeded, match="while it ran on node") as caught:
        await agent.submit("nap", b"30", deadline_s=1)
    assert caught.value.receipt["attempts"] == 1 and caught.value.receipt["compute_s"] > 0
