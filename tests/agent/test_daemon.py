"""The three daemons with no arguments, and the applications that reach the agent."""

import asyncio
import base64
import concurrent.futures
import json
import os
import stat
import subprocess
import sys

import psutil
import pytest

from fogwalk import AgentUnavailable, AsyncClient, BadInput, Client, ServiceError
from fogwalk.config import limits, paths
from live import one_machine
from support import FOGWALK, fogwalk, wait_until


@pytest.fixture(scope="module")
def running():
    yield from one_machine("--service=services:nap", "--service=services:act")


@pytest.fixture
def daemons(running, monkeypatch):
    monkeypatch.setenv("FOGWALK_HOME", running[0])
    return running[1]


def test_submit_copies_bytes_from_input_to_output(daemons, tmp_path):
    payload = bytes(range(256))
    assert fogwalk("submit", "echo", input=payload, text=False).stdout == payload
    (tmp_path / "in").write_bytes(payload)
    receipt = json.loads(fogwalk("submit", "echo", tmp_path / "in", "--json", "--urgency=5").stdout)
    assert base64.b64decode(receipt["output_base64"]) == payload
    assert "no such picture" in fogwalk("submit", "act", input="raise", status=1).stderr
    assert "no unit" in fogwalk("submit", "echo", "--deadline=5", input="", status=2).stderr


def test_status_shows_nodes_and_spending(daemons):
    fogwalk("submit", "burn", "--cycles=10M", input="")
    status = json.loads(fogwalk("status", "--json").stdout)
    assert status["nodes"][0]["services"] == ["act", "burn", "echo", "nap"]
    assert status["spent"] == status["nodes"][0]["paid"] > 0
    assert status["nodes"][0]["name"] in fogwalk("status").stdout


def test_the_blocking_client_returns_futures(daemons):
    with Client() as client:
        slow = client.submit("nap", b"99")
        futures = [client.submit("echo", b"%d" % number) for number in range(50)]
        assert isinstance(slow, concurrent.futures.Future)
        assert slow.cancel()
        assert not concurrent.futures.wait([slow, *futures], timeout=60).not_done
        assert [future.result() for future in futures] == [b"%d" % n for n in range(50)]
        assert isinstance(client.submit("act", b"raise").exception(), ServiceError)
        assert isinstance(client.submit("no/such").exception(), BadInput)
        assert client.status()["pending"] == 0
        last = client.offload("nap", b"0.1")
    assert last.result(0).output == b"0.1"


def test_a_flood_meets_back_pressure_and_loses_nothing(daemons):
    with Client() as client:
        futures = [client.submit("echo", b"x") for _ in range(limits.PENDING_TASKS + 500)]
    assert {future.result() for future in futures} == {b"x"}


async def test_the_async_client(daemons):
    async with AsyncClient() as client:
        payloads = [os.urandom(1_000_000) for _ in range(8)]
        assert await asyncio.gather(*(client.submit("echo", p) for p in payloads)) == payloads
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.2):
                await client.submit("nap", b"99")
        assert (await client.status())["pending"] == 0
        assert (await client.offload("echo")).receipt["attempts"] == 1


def test_only_the_owner_can_open_the_socket_or_read_a_key(daemons):
    for path in (paths.agent_socket(), *paths.config().rglob("*.invite")):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_second_agent_or_node_is_refused(daemons):
    assert "already running" in fogwalk("agent", status=1).stderr
    assert "--name" in fogwalk("node", status=1).stderr
    assert fogwalk("submit", "echo", input="still here").stdout == "still here"


def test_the_agent_loads_no_heavy_library(daemons):
    fogwalk("submit", "echo", input="")
    mapped = " ".join(region.path for region in psutil.Process(daemons["agent"].pid).memory_maps())
    assert "pydantic" in mapped
    assert "numpy" not in mapped
    assert "cryptography" not in mapped


@pytest.mark.parametrize(
    ("module", "banned"),
    [
        ("fogwalk.commands.submit, fogwalk.commands.table", {"pydantic", "asyncio"}),
        ("fogwalk_agent.command", {"numpy", "docker", "rich", "cryptography", "amqtt"}),
        ("fogwalk_node.command", {"fogwalk_agent", "fogwalk_emulator", "docker"}),
    ],
)
def test_imports_stay_light(module, banned):
    code = f"import sys, {module}; print(*sys.modules)"
    assert not banned & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


def test_a_killed_agent_gives_an_error_and_the_client_reconnects(home, monkeypatch):
    # A home too deep for a socket's path must work too.
    monkeypatch.setenv("FOGWALK_HOME", str(home / ("deep" * 30)))
    assert "fogwalk agent" in fogwalk("status", status=1).stderr
    flags = ["--service=echo", "--broker=mqtt://127.0.0.1:1"]
    client = None
    for _ in range(2):
        paths.agent_socket().unlink(missing_ok=True)
        agent = subprocess.Popen([*FOGWALK, "agent", *flags])
        try:
            wait_until(paths.agent_socket().exists, 120)
            client = client or Client()
            waiting = client.submit("absent")
            assert client.submit("echo", b"x").result(60) == b"x"
        finally:
            agent.kill()
            agent.wait()
        assert isinstance(waiting.exception(20), AgentUnavailable)
    paths.agent_socket().unlink()
