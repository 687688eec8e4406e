"""Container workers, on a real engine."""

import ast
import asyncio
import logging
import subprocess
from unittest import mock

import docker
import pytest

import fogwalk
from fogwalk_node import containers as launching
from fogwalk_node.owners import OWNER_LABEL, owner
from live import service
from support import until


def containers(of):
    with docker.from_env().api as engine:
        found = engine.containers(all=True, filters={"label": OWNER_LABEL})
    return [each["Id"] for each in found if f"/{of}/" in each["Labels"][OWNER_LABEL]]


def ours():
    return containers(owner().split("/")[-2])


async def test_a_worker_is_confined_and_ends_with_its_session(lab, image, home):
    (home / "model").write_text("weights")
    (home / "model").chmod(0o644)
    services = service("probe") | service("read", mounts=[f"{home}/model:/model"])
    await lab.node(workers="container", clock="1 GHz", core="2 GHz", services=services)
    agent = await lab.agent()
    output, receipt = await agent.offload("probe")
    assert ast.literal_eval(output.decode()) == (65534, 0, [], True)
    assert {"create", "start", "ready", "setup"} <= set(receipt["switch_parts_s"])
    with docker.from_env().api as engine:
        limits = engine.inspect_container(*ours())["HostConfig"]
    assert limits["CpuQuota"] / limits["CpuPeriod"] == 0.5
    assert limits["Memory"] == 2**30
    assert limits["PidsLimit"] > 0
    assert await agent.submit("read", b"/model") == b"weights"
    with pytest.raises(fogwalk.ServiceError, match="FileNotFoundError"):
        await agent.submit("read", b"/service/live.py")
    payload = bytes(range(256)) * 20_000
    assert await agent.submit("echo", payload) == payload
    await lab.stop(agent)
    await until(lambda: not ours())


async def test_a_quota_holds_tasks_back_and_their_work_is_measured_once(lab, image, monkeypatch):
    measure = mock.AsyncMock(wraps=launching._rounds_per_s)
    monkeypatch.setattr(launching, "_rounds_per_s", measure)
    await lab.node(workers="container", clock="1 GHz", core="4 GHz", slots=2)
    agent = await lab.agent()
    tasks = (agent.offload("burn", cycles=4e8, deadline_s=60) for _ in range(2))
    for _, receipt in await asyncio.gather(*tasks):
        assert receipt["compute_s"] > 3.5 * receipt["cpu_s"]
    assert measure.await_count == 1


async def test_a_container_gets_the_services_own_modules_at_one_version(lab, image, tmp_path):
    (tmp_path / "select.py").write_text("from words import word\ndef run(payload): return word")
    (tmp_path / "words.py").write_text("print('café'); word = b'one'")
    node = await lab.node(workers="container", services=[f"{tmp_path}/select.py:run"])
    (tmp_path / "words.py").write_text("word = b'two'")
    agent, old = await lab.agent(), node.pool.versions["run"]
    assert await agent.submit("run") == b"one"
    node.pool.reload()
    await until(lambda: node.pool.versions["run"] != old)
    assert await agent.submit("run") == b"two"
    assert "container" in node.pool.describe()["run"]["not_forked"]


async def test_the_engine_is_that_of_dockers_context(lab, image, home, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(home))
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    create = f"docker context create other --docker host=unix://{home}/no-engine.sock"
    subprocess.run(f"{create} && docker context use other", shell=True, check=True)
    await lab.node(workers="container")
    with pytest.raises(fogwalk.ServiceError, match="engine does not answer"):
        await (await lab.agent()).submit("echo")


async def test_a_worker_that_dies_gives_the_reason_and_the_node_serves_on(lab, image):
    node = await lab.node(workers="container", services=service("act", memory="64 MB"))
    agent = await lab.agent()
    for payload, reason in ((b"hog", "out of memory"), (b"crash", "exited with status 7")):
        with pytest.raises(fogwalk.WorkerDied, match=reason):
            await agent.submit("act", payload)
    assert await agent.submit("act") == b"fine"
    task = asyncio.create_task(agent.submit("act", b"hang"))
    await until(lambda: node.market.auctioneer.running)
    await asyncio.sleep(0.5)
    await node.pool.signal_workers("SIGKILL")
    with pytest.raises(fogwalk.WorkerDied, match="was killed"):
        await task
    assert await agent.submit("act") == b"fine"


async def test_a_missing_image_withdraws_that_service_alone(lab, image):
    await lab.node(services=service("pid", image="fogwalk-test-absent"))
    agent = await lab.agent()
    with pytest.raises(fogwalk.ServiceError, match="no image fogwalk-test-absent"):
        await agent.submit("pid")
    assert await agent.submit("echo", b"x") == b"x"


async def test_a_node_outlasts_a_dead_engine(lab, image, home, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("DOCKER_HOST", f"unix://{home}/no-engine.sock")
        await lab.node(workers="container")
        agent = await lab.agent()
        with pytest.raises(fogwalk.ServiceError, match="engine does not answer"):
            await agent.submit("echo")
        await until(lambda: "echo" not in agent.status()["nodes"][0]["services"])
    await until(lambda: "echo" in agent.status()["nodes"][0]["services"])
    assert await agent.submit("echo", b"x") == b"x"


async def test_the_user_is_told_of_a_limit_that_the_engine_discards(
    lab, image, monkeypatch, caplog
):
    info = docker.APIClient.info
    monkeypatch.setattr(docker.APIClient, "info", lambda api: info(api) | {"MemoryLimit": False})
    await lab.node(workers="container")
    with caplog.at_level(logging.WARNING):
        await (await lab.agent()).submit("echo")
    assert "does not enforce a worker's memory limit" in caplog.text


async def test_no_container_outlives_a_killed_node_though_it_holds_the_gil(lab, image):
    flags = ["--workers=container", "--service=services:hold", "--pool=0"]
    node = lab.spawn("node", "node", *flags)
    agent = await lab.agent()
    await asyncio.gather(agent.submit("echo"), agent.submit("hold", b"0"))
    busy = asyncio.create_task(agent.submit("hold", b"999"))
    await asyncio.sleep(0.2)
    assert len(containers(node.pid)) == 2
    node.kill()
    await until(lambda: not containers(node.pid))
    busy.cancel()
