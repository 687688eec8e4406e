"""Services through real daemons and workers, by each interface."""

import asyncio
import contextlib
import io
import itertools
import json
import os
import re
import signal
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import programs
from fogwalk import AsyncClient, BadInput, ServiceError, StateLost, WorkerDied
from fogwalk.client.services.targets import driver_of
from live import gone
from machines import Site
from support import ROOT, fogwalk, until, wait_until

NAMES = ("same", "brighten", "square", "parse", "later", "words", "ticks", "endless", "Tally")
NAMES += ("Album",)
GUIDE = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "services.md").read_text(), re.S)


def served(*names):
    return {name: {"function": f"programs:{name}", "folder": str(ROOT / "tests")} for name in names}


@pytest.fixture(scope="module")
def machine():
    with tempfile.TemporaryDirectory(prefix="fw-") as folder, Site(Path(folder)) as site:
        machine = site.machine("laptop")
        (machine.home / "robot.py").write_text(GUIDE[0])
        (machine.home / "walker.py").write_text(GUIDE[2])
        services = [f"{programs.__file__}:{name}" for name in NAMES]
        services += [f"robot.py:{name}" for name in ("brightest", "spell", "Odometer")]
        services += ["walker.py:Walker", f"{ROOT}/examples/tracker.py:Tracker"]
        flags = ["--pool=0", "--slots=2", *(f"--service={service}" for service in services)]
        machine.start("broker").says("mqtt://")
        for name in "ab":
            machine.start("node", f"--name={name}", *flags)
        machine.start("agent")
        wait_until(lambda: len(machine.nodes()) == 2, 60)
        yield machine


@pytest.fixture
def fog(machine):
    with machine.client() as client:
        yield client


@pytest.fixture
def signed(tmp_path):
    return tmp_path / "pid"


def worker_of(tally, signed):
    tally.sign(str(signed))
    return int(signed.read_text())


def move(fog, held):
    driver = driver_of(held)
    wait_until(lambda: driver.history.snapshot.id and not driver.moving)
    with fog.lock:
        driver.move(node := "a" if driver.home.node == "b" else "b")
    wait_until(lambda: driver.home.node == node)


def test_values_errors_and_receipts(fog):
    frame = np.zeros((1080, 1920, 3), np.uint8)
    bright, receipt = fog.service("brighten").offload(frame, by=3).result()
    assert bright.min() == 3 and bright.flags.writeable and receipt["node"] in "ab"
    assert fog.service("later")("ab") == "abab"
    assert fog.submit("later", b"ab").result() == b"abab"
    assert fog.submit("words", b"a b").result() == b"ab"
    with pytest.raises(ServiceError, match=r'(?s)programs.py", line \d+, in parse.*decoder.py'):
        fog.service("parse")("{")
    with pytest.raises(BadInput, match="it is a class"):
        fog.submit("Tally").result()
    with pytest.raises(BadInput, match="deadline_s"):
        fog.service("same", deadline_s=-1)


def test_an_array_that_a_service_keeps_is_never_overwritten(fog):
    with fog.service("Album")() as album:
        kept = list(album.add.map(np.full(50_000, shade, np.uint8) for shade in range(8)))
    assert kept[-1] == list(range(8))


def test_a_malformed_value_fails_that_task_alone(fog):
    with pytest.raises(BadInput, match="cannot be read"):
        fog.submit("same", b"\xff" * 9, call=b"c").result()
    assert fog.service("same")(1) == ((1,), {})


def test_items_arrive_as_they_are_made_and_a_slow_caller_slows_them(fog, tmp_path):
    marker = tmp_path / "made"
    items = fog.service("endless")(str(marker))
    assert [number for _, number in itertools.islice(items, 300)] == list(range(300))
    time.sleep(0.3)
    assert marker.stat().st_size < 600
    items.close()
    assert list(items) == []


def test_leaving_the_block_does_not_wait_for_a_generator_that_no_one_reads(machine):
    with machine.client() as fog:
        items = fog.service("endless", deadline_s=1000)(os.devnull)
    assert items is not None


def test_map_and_stream(fog):
    square = fog.service("square")
    assert list(square.map(range(2000))) == [number**2 for number in range(2000)]

    def camera():
        for number in range(60):
            yield number
            time.sleep(0.002)

    seen = list(square.stream(camera(), nap_s=0.05))
    assert seen == sorted(set(seen)) and seen[-1] == 59**2 and len(seen) < 50
    with pytest.raises(ServiceError, match="TypeError"):
        list(square.stream(["x"]))
    with pytest.raises(ZeroDivisionError):
        list(square.stream(1 / number for number in (1, 0)))


def test_ctrl_c_cancels_a_call_and_leaves_the_object_as_it_was(fog, signed):
    with fog.service("Tally")() as tally:
        worker = worker_of(tally, signed)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            tally.add(1, nap_s=100)
        assert tally.add(2) == (1, 2)
        wait_until(lambda: gone(worker))


def test_an_object_keeps_one_state_through_threads_moves_and_kills(fog, signed):
    local = programs.Tally()
    with fog.service("Tally")(300_000) as tally:
        for turn in range(6):
            worker = worker_of(tally, signed)
            futures = [tally.add.submit(number) for number in range(20)]
            move(fog, tally) if turn % 2 else os.kill(worker, signal.SIGKILL)
            assert [each.result() for each in futures] == [local.add(n) for n in range(20)]
        with pytest.raises(WorkerDied):
            tally.crash()
        with pytest.raises(ServiceError, match=r"(?s)Tally.add on .*Traceback.*programs.py"):
            tally.add(-1)
        assert [count for count, _ in tally.add.stream([1])] == [local.count + 2]


def test_the_agent_lets_go_of_the_objects_of_a_program_that_died(machine, signed):
    """Its worker is then used again, and there are only two nodes."""
    code = "import fogwalk, os; tally = fogwalk.Client().service('Tally')()\n"
    code += f"tally.sign('{signed}'); print(open('{signed}').read(), flush=True); os._exit(0)"
    workers = []
    while len(set(workers)) == len(workers):
        workers.append(machine.run(sys.executable, "-c", code).stdout)
        assert len(workers) < 10


def test_the_guide_and_the_example_run_as_written(fog, machine):
    printed = machine.run(sys.executable, "-c", GUIDE[1]).stdout
    assert printed.splitlines() == re.findall(r"\)  # (.*)", GUIDE[1])
    with fog.service("Walker")() as walker:
        before = walker.step()
        move(fog, walker)
        assert abs(walker.step() - before) == 1
    printed = machine.run(sys.executable, ROOT / "examples" / "follow.py", 15).stdout
    shown = re.search(r"frame 14: .*}", (ROOT / "docs" / "tutorial.md").read_text())[0]
    assert printed.startswith(shown)


def test_the_command_passes_json_and_npy(machine):
    def submit(*words, **how):
        return machine.fogwalk("submit", *words, **how)

    np.save(machine.home / "frame.npy", np.eye(2, dtype=np.uint8))
    (machine.home / "A.JSON").write_text('{"é": [1]}', "utf-8-sig")
    words = ("A.JSON", "1.5", "True", "plain text", "at=frame.npy", "raw=@robot.py")
    args, kwargs = json.loads(submit("--values", "same", *words).stdout)
    assert args == [{"é": [1]}, 1.5, True, "plain text"] and kwargs["at"] == [[1, 0], [0, 1]]
    array = submit("--npy", "--repeatable", "brighten", "frame.npy", "by=2", text=False).stdout
    assert np.load(io.BytesIO(array)).tolist() == [[3, 2], [2, 3]]
    assert submit("--values", "words", "-", input='"a b"').stdout == '"a"\n"b"\n'
    assert "not JSON" in submit("--values", "same", "{a: 1}", status=2).stderr
    assert "is a class" in submit("--values", "Tally", status=2).stderr


async def use_everything(fog, signed):
    same = fog.service("same")
    assert await asyncio.gather(same(1), asyncio.create_task(same(a=2))) == [
        ((1,), {}),
        ((), {"a": 2}),
    ]
    assert [tick async for tick in fog.service("ticks")(3)] == [0, 1, 2]
    assert [each[0] async for each in same.map(fog.service("ticks")(2))] == [(0,), (1,)]
    assert [each async for each in same.stream(range(50))][-1] == ((49,), {})
    assert [each async for each in fog.service("square").map(range(999))][-1] == 998**2
    asked = asyncio.Queue()

    async def by_turns():
        yield 0
        while (number := await asked.get()) < 200:
            yield number

    async for (number,), _ in same.map(by_turns()):
        asked.put_nowait(number + 1)
    assert number == 199
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.1):
            await fog.service("square")(1, nap_s=100)
    async with fog.service("Tally")(10**5) as tally:
        counts = await asyncio.gather(*map(tally.add, range(20)))
        assert [count for count, _ in counts] == list(range(1, 21))
        await tally.sign(str(signed))
        os.kill(int(signed.read_text()), signal.SIGKILL)
        assert [count async for count, _ in tally.each([1, 2])] == [21, 22]


async def test_the_asyncio_client(machine, signed):
    with contextlib.closing(AsyncClient(str(machine.home / "agent.sock"))) as fog:
        await use_everything(fog, signed)


@pytest.mark.parametrize("where", ["node", "device"])
async def test_the_embedded_agent(lab, where, signed):
    services = served("same", "ticks", "square", "Tally")
    if where == "node":
        await lab.node(services=services)
    agent = await (lab.agent() if where == "node" else lab.agent(sees=0, services=services))
    await use_everything(agent, signed)


async def test_an_object_and_a_generator_outlive_their_node(lab):
    flags = ("--pool=0", "--service=programs:Tally", "--service=programs:words")
    nodes = {name: lab.spawn("node", name, *flags) for name in "abc"}
    agent = await lab.agent(sees=3)
    async with agent.service("Tally")(10**5) as tally:
        await tally.add(1)
        nodes.pop(driver_of(tally).home.node).kill()
        assert await tally.add(2) == (2, 33)
    words, receipt = await agent.service("words").offload("a b c d", nap_s=0.2)
    assert await anext(words) == "a"
    (task,) = [task for task in agent.offloader.dispatcher.tasks if task.service == "words"]
    nodes.pop(task.live[0].place).kill()
    assert [word async for word in words] == ["b", "c", "d"] and receipt["node"] in nodes


async def test_an_idle_object_keeps_its_session_and_its_worker(lab):
    await lab.node(services=served("Guarded"))
    agent = await lab.agent(idle="0.1 s")
    async with agent.service("Guarded")() as guarded:
        await guarded.roll()
        await asyncio.sleep(1)
        assert await guarded.add(1) == (1, 1)
    await until(lambda: not agent.offloader.sessions.open)


async def test_an_object_moves_only_to_the_same_code(lab, home):
    code = Path(programs.__file__).read_text()
    for name, ending in (("a", ""), ("b", "# Edited.\n")):
        (home / name).mkdir()
        (home / name / "programs.py").write_text(code + ending)
    first = lab.spawn("node", "a", f"--service={home}/a/programs.py:Tally")
    agent = await lab.agent(deadline="3 s")
    async with agent.service("Tally")() as tally:
        await lab.node("b", services={"Tally": f"{home}/b/programs.py:Tally"})
        await until(lambda: len(agent.offloader.directory.entries) == 2)
        await tally.add(1)
        first.kill()
        with pytest.raises(StateLost, match="version"):
            await tally.add(1)


async def test_an_object_moves_by_itself_to_a_faster_node(lab):
    await lab.node("slow", services=served("Busy"), clock="0.1 GHz", core="1 GHz")
    agent = await lab.agent()
    async with agent.service("Busy")(10**5) as busy, asyncio.timeout(30):
        await lab.node("fast", services=served("Busy"), clock="1 GHz", core="1 GHz")
        for calls in itertools.count(1):
            count, receipt = await busy.work.offload()
            assert count == calls
            if receipt["node"] == "fast":
                break


async def test_an_object_in_containers(lab, image):
    for name in "ab":
        await lab.node(name, services=served("Tally", "brighten"), workers="container")
    agent = await lab.agent(sees=2)
    assert (await agent.service("brighten")(np.zeros(9999), by=2)).min() == 2
    async with agent.service("Tally")(10**5) as tally:
        driver = driver_of(tally)
        await tally.add(1)
        await until(lambda: driver.history.snapshot.id)
        driver.move(node := "a" if driver.home.node == "b" else "b")
        await until(lambda: driver.home.node == node)
        with pytest.raises(WorkerDied):
            await tally.crash()
        assert await tally.add(2) == (2, 33)


def test_switch_cost_measures_a_move_by_the_size_of_the_state():
    words = ("switch-cost", "--state=1kB", "--state=20MB", "--switches=2", "--json")
    small, large = json.loads(fogwalk(*words).stdout)["objects"]
    assert (large["state_bytes"], large["moves"]) == (20_000_000, 2)
    assert 0 < small["move_p50_s"] < large["move_p50_s"]
