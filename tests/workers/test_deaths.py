"""Workers that die, leak or cannot start, and daemons that are killed."""

import asyncio
import logging
import os
import signal
import subprocess
import sys

import psutil
import pytest

from fogwalk_node import owners
from live import gone
from pools import Failed
from support import until

MORTAL = """
import os, pathlib, time
kept = []
def setup():
    if pathlib.Path("broken").exists():
        raise OSError("no model")
def run(payload):
    if payload == b"die":
        with open("begun", "a") as file:
            file.write("x")
        os.kill(os.getpid(), 9)
    if payload == b"leak":
        kept.append(bytearray(30_000_000))
    if payload.startswith(b"fork"):
        if not (child := os.fork()):
            if payload == b"fork away":
                os.setsid()
            time.sleep(60)
        while payload == b"fork away" and os.getpgid(child) != child:
            pass
        pathlib.Path("child").write_text(str(child))
        os._exit(3)
    return b"%d" % os.getpid()
"""
both_ways = pytest.mark.parametrize("fork", [True, False])


@both_ways
async def test_a_task_that_has_begun_is_not_run_again(pools, fork):
    session = await pools.serve(MORTAL, {"fork": fork})
    with pytest.raises(Failed, match="worker_died: the worker was killed by signal 9"):
        await session.ask(b"die")
    assert (pools.folder / "begun").read_text() == "x"


@both_ways
async def test_a_task_that_has_not_begun_gets_another_worker_however_late(pools, fork):
    session = await pools.serve(MORTAL, {"fork": fork})
    first = int(await session.ask())
    os.kill(first, signal.SIGSTOP)
    asked = asyncio.create_task(session.ask())
    await asyncio.sleep(0.3)
    os.kill(first, signal.SIGKILL)
    assert int(await asked) != first


@both_ways
@pytest.mark.parametrize("payload", [b"fork", b"fork away"])
async def test_a_death_is_noticed_though_a_child_lives_on(pools, fork, payload):
    session = await pools.serve(MORTAL, {"fork": fork})
    async with asyncio.timeout(20):
        with pytest.raises(Failed, match="worker_died: the worker exited with status 3"):
            await session.ask(payload)
    child = int((pools.folder / "child").read_text())
    if payload == b"fork away":
        os.kill(child, signal.SIGKILL)
    await until(lambda: gone(child))


async def test_a_child_that_the_service_forked_never_answers_for_it(pools):
    session = await pools.serve("""
        import os
        def run(payload):
            return payload if os.fork() and os.wait() else b"the child's"
    """)
    async with asyncio.timeout(20):
        assert [await session.ask(word) for word in (b"one", b"two")] == [b"one", b"two"]


@both_ways
async def test_a_worker_that_leaks_up_to_its_limit_is_replaced(pools, fork):
    session = await pools.serve(MORTAL, {"fork": fork, "memory": "100 MB"})
    first = await session.ask()
    with pytest.raises(Failed, match="service_error: MemoryError"):
        for _ in range(4):
            assert await session.ask(b"leak") == first
    assert await session.ask(b"leak") != first


async def test_an_input_past_the_memory_limit_fails_alone(pools):
    session = await pools.serve(MORTAL, {"memory": "30 MB"})
    with pytest.raises(Failed, match="service_error: MemoryError"):
        await session.ask(bytes(60_000_000))
    assert await session.ask()


async def test_live_workers_serve_on_when_a_refill_fails(pools, caplog):
    session = await pools.serve(MORTAL, {"fork": False}, size=1)
    await pools.pool.filled()
    broken = pools.write("broken", "")
    first = await session.ask()
    await until(lambda: pools.pool.stocks["it"].error)
    assert (await session.ask(), pools.pool.withdrawn) == (first, {})
    assert "gets no new worker: its set-up failed: OSError: no model" in caplog.text
    with pytest.raises(Failed, match="no_service: its set-up failed: OSError: no model"):
        await pools.session().ask()
    session.close()
    assert "no model" in pools.pool.withdrawn["it"]
    broken.unlink()
    await until(lambda: not pools.pool.withdrawn)


async def test_a_template_that_dies_is_made_again_and_its_workers_serve_on(pools):
    session = await pools.serve(MORTAL)
    first = await session.ask()
    os.kill(pools.pool.stocks["it"].template.pid, signal.SIGKILL)
    assert await pools.session().ask() != first
    assert await session.ask() == first


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        ({"interpreter": "no-such-python"}, "cannot start no-such-python: No such file"),
        ({"interpreter": "false"}, "its worker did not start: the worker exited with status 1"),
        ({"function": "absent.py:run"}, "absent.py: No such file"),
        ({"function": "absent:run"}, "No module named 'absent'"),
        ({"function": "it.py:kept"}, "it.py:kept is list, not a function or a class"),
        ({"function": "json:dumps", "folder": "/no/such"}, "its folder /no/such does not exist"),
        ({"function": "slow.py:run", "setup_timeout": "1 s"}, "it hung for 1 s"),
    ],
)
async def test_a_service_that_cannot_start_says_why(pools, table, reason):
    pools.write("slow.py", "import time; time.sleep(99)")
    session = await pools.serve(MORTAL, table)
    with pytest.raises(Failed, match=f"no_service: .*{reason}"):
        await session.ask()
    assert reason in pools.facts["withdrawn"]


async def test_prints_and_errors_stay_text_in_an_ascii_locale(pools, caplog, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    caplog.set_level(logging.INFO, "fogwalk")
    pools.write("labels.txt", "café")
    session = await pools.serve("""
        import json
        def run(payload):
            print(open("labels.txt").read(), payload.decode())
            try:
                json.loads(payload)
            except ValueError as error:
                raise KeyError from error
    """)
    with pytest.raises(Failed) as raised:
        await session.ask(b"\x1b[2J\n12:00:00 error: forged")
    assert "decoder.py" in str(raised.value) and "json.loads(payload)" in str(raised.value)
    assert "tasks.py" not in str(raised.value)
    assert all(line.isprintable() for line in str(raised.value).split("\n"))
    await until(lambda: "it printed: 12:00:00 error: forged" in caplog.messages)
    assert "it printed: café \\x1b[2J" in caplog.messages
    assert all(message.isprintable() for message in caplog.messages)


async def test_nothing_outlives_a_killed_node_though_a_service_holds_the_gil(lab, pools):
    source = """
        import ctypes, os, subprocess
        def run(payload):
            with open(payload, "w") as file:
                print(os.getpid(), os.getppid(), subprocess.Popen(["sleep", "99"]).pid, file=file)
            ctypes.PyDLL(None).sleep(99)
    """
    node = lab.spawn("node", "node", f"--service={pools.write('it.py', source)}:run")
    marker = pools.folder / "pids"
    task = asyncio.create_task((await lab.agent()).submit("run", bytes(marker)))
    pids = await until(lambda: marker.exists() and marker.read_text().split())
    family = [*map(int, pids), *(each.pid for each in psutil.Process(node.pid).children(True))]
    node.kill()
    await until(lambda: all(map(gone, family)))
    task.cancel()


def test_only_an_owner_that_is_certainly_dead_counts_as_dead(monkeypatch):
    code = "from fogwalk_node.owners import owner; print(owner(), flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1, text=True) as other:
        named = other.stdout.readline().strip()
        start, namespace, born = named.rpartition("/")[0], *named.rpartition("/")[2].split(":")
        assert not owners.is_dead(named)
        assert owners.is_dead(f"{start}/{namespace}:{int(born) - 1}")
        with monkeypatch.context() as patch:
            patch.setattr(psutil.Process, "create_time", lambda process: 3600.0)
            assert not owners.is_dead(named)
            # As under systemd's ProtectProc.
            patch.setattr(owners.Path, "read_bytes", lambda path: open("/proc/0/stat").close())
            assert not owners.is_dead(named)
        other.kill()
    assert owners.is_dead(named)
    assert not owners.is_dead(f"{start}/1:{born}")
    assert not owners.is_dead(f"another-{named}")
