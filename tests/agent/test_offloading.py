"""The embedded agent against real nodes."""

import asyncio
import os
import signal

import pytest

import fogwalk
from fogwalk.config import limits
from fogwalk.workers.program.burn import is_burnt
from live import gone, service
from support import until

A, B = "02:00:00:00:00:0a", "02:00:00:00:00:0b"


@pytest.mark.parametrize("size", [0, 64, 125_000, 5_000_000])
async def test_a_payload_comes_back_whole(lab, size):
    await lab.node()
    payload = os.urandom(size)
    assert await (await lab.agent()).submit("echo", payload) == payload


async def test_the_receipt_accounts_for_all_of_the_time(lab):
    await lab.node()
    agent = await lab.agent()
    output, first = await agent.offload("burn", b"x", cycles=1e7)
    _, second = await agent.offload("burn", b"x", cycles=1e7)
    assert is_burnt(b"x", output)
    assert not is_burnt(b"y", output)
    parts = ("stalled", "switch", "upload", "wait", "compute", "download", "other")
    assert sum(first[f"{part}_s"] for part in parts) == pytest.approx(first["total_s"])
    assert set(first["switch_parts_s"]) == {"connect", "tls", "start", "ready", "setup"}
    assert first["switch_s"] > 0 == second["switch_s"]
    assert not first["switched"]


@pytest.mark.parametrize("policy", ["bfs", "agfs", "scout"])
async def test_concurrent_tasks_each_get_their_own_result(lab, policy):
    for name in "ab":
        await lab.node(name, slots=2, queue_limit=4)
    agent = await lab.agent(sees=2, policy=policy)
    payloads = [b"%d" % number for number in range(200)]
    assert await asyncio.gather(*(agent.submit("echo", each) for each in payloads)) == payloads
    assert agent.status()["counters"] == {"ok": 200}


async def test_the_policy_learns_the_delay_less_the_switch(lab):
    await lab.node()
    agent = await lab.agent(policy="agfs")
    _, receipt = await agent.offload("echo")
    learned_s = agent.status()["nodes"][0]["estimate_s"]
    assert learned_s == pytest.approx(
        receipt["total_s"] - receipt["stalled_s"] - receipt["switch_s"]
    )


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
async def test_a_task_moves_on_when_its_node_dies_or_goes_silent(lab, tmp_path, how):
    doomed = lab.spawn("node", "doomed", "--service=services:nap", "--pool=0")
    agent = await lab.agent()
    marker = tmp_path / "started"
    task = asyncio.create_task(agent.offload("nap", b"0.5 %s" % bytes(marker)))
    await until(marker.exists)
    doomed.send_signal(how)
    await lab.node("spare", services=service("nap"))
    _, receipt = await task
    assert (receipt["node"], receipt["switched"]) == ("spare", True)
    assert receipt["attempts"] > 1


async def test_a_long_task_is_not_taken_for_a_silent_node(lab):
    await lab.node(services=service("nap"))
    _, receipt = await (await lab.agent()).offload("nap", b"2.5")
    assert receipt["attempts"] == 1


async def test_a_full_node_sends_the_task_elsewhere(lab):
    fast = await lab.node("fast", slots=1, queue_limit=1, speed="9 GHz", services=service("nap"))
    await lab.node("slow", speed="1 GHz", services=service("nap"))
    first, second = [await lab.agent(name, sees=2, policy="fastest") for name in ("one", "two")]
    busy = asyncio.create_task(first.submit("nap", b"10"))
    await until(lambda: fast.market.auctioneer.running)
    assert (await second.offload("nap", b"0")).receipt["node"] == "slow"
    busy.cancel()


async def test_only_scanned_nodes_are_used_but_running_work_is_not_thrown_away(lab):
    a = await lab.node("a", bssids=[A], services=service("nap"))
    await lab.node("b", bssids=[B], services=service("nap"))
    agent = await lab.agent(sees=2, scan="mqtt")
    await lab.scan(agent, A.upper())
    await until(lambda: agent.status()["nodes"][0]["visible"])
    assert agent.status()["nodes"][1]["left_out"] == "not in the latest scan"
    task = asyncio.create_task(agent.offload("nap", b"1.5"))
    await until(lambda: a.market.auctioneer.running)
    await lab.scan(agent, B)
    await until(lambda: agent.status()["nodes"][1]["visible"])
    assert (await agent.offload("nap", b"0")).receipt["node"] == "b"
    assert [(await task).receipt[key] for key in ("node", "attempts")] == ["a", 1]
    await until(lambda: not a.sessions.open)


async def test_with_no_node_an_installed_service_runs_locally(lab):
    agent = await lab.agent(sees=0, services=["burn"])
    results = await asyncio.gather(*(agent.offload("burn", b"x", cycles=1e5) for _ in range(12)))
    assert {receipt["node"] for _, receipt in results} == {"local"}
    assert all(is_burnt(b"x", output) for output, _ in results)


async def test_with_no_node_a_task_waits_for_one_or_for_its_deadline(lab):
    agent = await lab.agent(sees=0)
    patient = asyncio.create_task(agent.submit("echo", b"late"))
    with pytest.raises(fogwalk.NoNode, match=r"deadline of 0\.1 s"):
        await agent.submit("echo", deadline_s=0.1)
    await lab.node()
    assert await patient == b"late"
    with pytest.raises(fogwalk.NoNode, match="did you mean 'echo'"):
        await agent.submit("ecco", deadline_s=0.1)


@pytest.mark.parametrize("end", ["cancel", "deadline"])
async def test_a_task_that_ends_early_frees_its_slot_and_its_worker(lab, tmp_path, end):
    node = await lab.node(slots=1, services=service("nap"))
    agent, marker = await lab.agent(), tmp_path / "started"
    deadline_s = 20 if end == "cancel" else 2
    task = asyncio.create_task(agent.submit("nap", b"99 %s" % bytes(marker), deadline_s=deadline_s))
    worker = int(await until(lambda: marker.exists() and marker.read_text()))
    if end == "cancel":
        task.cancel()
    with pytest.raises(asyncio.CancelledError if end == "cancel" else fogwalk.DeadlineExceeded):
        await task
    await until(lambda: gone(worker))
    assert await agent.submit("nap", b"0") == b"0"
    assert len(node.market.open) == node.market.auctioneer.queue == 0


async def test_the_latest_frame_replaces_those_that_have_not_started(lab):
    node = await lab.node(slots=1, services=service("nap"))
    agent, frames = await lab.agent(), []
    for payload in (b"1", b"0.01", b"0.02", b"0.03"):
        frames.append(asyncio.create_task(agent.submit("nap", payload, latest="camera")))
        await asyncio.sleep(0)
        await until(lambda: node.market.auctioneer.running)
    ends = await asyncio.gather(*frames, return_exceptions=True)
    assert [type(end) for end in ends] == [bytes, fogwalk.Superseded, fogwalk.Superseded, bytes]


@pytest.mark.parametrize("keep", [True, False])
async def test_a_return_is_free_only_while_the_session_is_kept(lab, keep):
    for name in "ab":
        await lab.node(name)
    agent = await lab.agent(
        sees=2, policy="fogwalk_emulator.testbed.switching:Alternate", keep_sessions=keep
    )
    receipts = [(await agent.offload("echo")).receipt for _ in range(5)]
    assert [receipt["switched"] for receipt in receipts] == [False, False, True, False, True]
    assert (receipts[4]["switch_s"] == 0) == keep


@pytest.mark.parametrize(("first", "copy"), [("slow", "fast"), ("fast", "slow")])
async def test_a_copy_s_session_outlasts_its_race_only_if_it_wins(lab, first, copy):
    await lab.node("slow", services=service("nap"))
    await lab.node("fast", services=service("nap", function="services:pid"))
    policy = f"racer:Racer,first={first},copy={copy}"
    agent = await lab.agent(sees=2, policy=policy, keep_sessions=False)
    _, raced, after = [
        (await agent.offload("nap", seconds, repeatable=seconds == b"5")).receipt
        for seconds in (b"0", b"5", b"0")
    ]
    assert (raced["node"], raced["trial_copies"], after["node"]) == ("fast", 1, copy)
    assert ("tls" in after["switch_parts_s"]) == (copy == "slow")


async def test_overload_and_bad_options_are_refused_by_name(lab, monkeypatch):
    agent = await lab.agent(sees=0)
    monkeypatch.setattr(limits, "PENDING_TASKS", 1)
    waiting = asyncio.create_task(agent.submit("echo"))
    await asyncio.sleep(0)
    with pytest.raises(fogwalk.Overloaded, match="limit of 1 tasks"):
        await agent.submit("echo")
    for option in ({"cycles": -1}, {"urgency": float("nan")}, {"deadline_s": "1"}, {"latest": 3}):
        with pytest.raises(fogwalk.BadInput, match=next(iter(option))):
            await agent.submit("echo", **option)
    with pytest.raises(fogwalk.BadInput, match="limit"):
        await agent.submit("echo", bytes(limits.PAYLOAD_BYTES + 1))
    with pytest.raises(TypeError, match="encode"):
        await agent.submit("echo", "text")
    await lab.stop(agent)
    with pytest.raises(fogwalk.AgentUnavailable):
        await waiting


async def test_a_policy_that_raises_fails_the_task_and_not_the_agent(lab, home):
    (home / "bad.py").write_text(
        "from fogwalk.selection import Policy\n"
        "class Bad(Policy):\n"
        "    def choose(self, nodes, task, now): return nodes[int(task.input_bits == 0)]\n"
    )
    await lab.node()
    agent = await lab.agent(policy=f"{home}/bad.py:Bad")
    with pytest.raises(fogwalk.TaskError, match="IndexError"):
        await agent.submit("echo", b"")
    assert await agent.submit("echo", b"x") == b"x"


async def test_input_that_an_error_quotes_stays_text_for_the_caller(lab):
    await lab.node(services=service("quote"))
    with pytest.raises(fogwalk.ServiceError) as raised:
        await (await lab.agent()).submit("quote", b"x\nforged\x1b[2J")
    lines = str(raised.value).split("\n")
    assert all(line.isprintable() and not line.startswith("forged") for line in lines)
    assert lines[-1] == r"ValueError: x\nforged\x1b[2J"
