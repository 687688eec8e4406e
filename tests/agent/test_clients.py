"""What a program can do to a client without getting a wrong result, a hang or a swollen agent."""

import asyncio
import concurrent.futures
import gc
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
import weakref

import psutil
import pytest

import fogwalk
from fogwalk import AsyncClient, Client
from fogwalk.client.calls import Plain
from fogwalk.client.options import submission
from fogwalk.client.table import Table
from fogwalk.config import limits, paths
from fogwalk.flow.channel import Channel
from fogwalk.flow.payload import Room
from fogwalk.wire import local
from fogwalk.wire.fields import encode
from live import one_machine
from support import fogwalk as command
from support import wait_until

MIB = 2**20


@pytest.fixture(scope="module")
def running():
    services = [f"--service=services:{name}" for name in ("nap", "grow")]
    yield from one_machine("--slots=2", *services)


@pytest.fixture
def daemons(running, monkeypatch):
    monkeypatch.setenv("FOGWALK_HOME", running[0])
    return running[1]


@pytest.fixture
def client(daemons):
    made = Client()
    made.submit("echo").result(60)
    yield made
    made.close()


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=90)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_after_a_fork_each_process_gets_its_own_results(daemons):
    code = """
import fogwalk, os
client = fogwalk.Client()
earlier = client.submit("nap", b"0.3")
child = os.fork()
own = [b"%d %d" % (os.getpid(), number) for number in range(200)]
assert [client.submit("echo", each).result(30) for each in own] == own
assert [f.result(30) for f in [client.submit("echo", each) for each in own]] == own
if not child:
    try:
        earlier.result(5)
    except fogwalk.AgentUnavailable:
        client.close()
        os._exit(0)
    os._exit(1)
print(os.wait()[1], earlier.result(30).decode(), client.submit("echo", b"on").result(30).decode())
"""
    assert python(code) == ["0", "0.3", "on"]


def test_an_async_client_serves_a_forked_child_and_a_second_loop(daemons):
    code = """
import asyncio, fogwalk, os, warnings
warnings.simplefilter("ignore")
client = fogwalk.AsyncClient()
async def check():
    own = [b"%d %d" % (os.getpid(), number) for number in range(100)]
    assert await asyncio.gather(*(client.submit("echo", each) for each in own)) == own
asyncio.run(check())
child = os.fork()
asyncio.run(check())
print(os.wait()[1]) if child else os._exit(0)
"""
    assert python(code) == ["0"]


@pytest.mark.parametrize(("count", "size"), [(1, 10), (1000, MIB)])
def test_a_callback_may_submit_and_wait(client, count, size):
    payload, lengths = bytes(size), queue.Queue()

    def submit_more(_):
        futures = [client.submit("grow", b"1 " + payload) for _ in range(count)]
        lengths.put([len(future.result()) for future in futures])

    client.submit("nap", b"0.05").add_done_callback(submit_more)
    assert lengths.get(timeout=120) == [1] * count


def test_a_stuck_callback_holds_up_no_result_and_no_deadline(client):
    release = threading.Event()
    client.submit("nap", b"0.05").add_done_callback(lambda _: release.wait())
    late = client.submit("nap", b"99", deadline_s=0.3)
    assert not concurrent.futures.wait([late], timeout=20).not_done
    assert isinstance(late.exception(), fogwalk.DeadlineExceeded)
    release.set()


def test_leaving_the_block_waits_for_what_callbacks_submit(daemons):
    chained = []
    with Client() as client:
        first = client.submit("nap", b"0.05")
        first.add_done_callback(lambda _: chained.append(client.submit("nap", b"0.05")))
    assert chained[0].result(0) == b"0.05"
    with pytest.raises(RuntimeError, match="closed"):
        client.submit("echo")


def test_threads_share_a_client(client):
    def work(number):
        payload = b"%d" % number * (1 if number % 7 else 150_000)
        return client.submit("echo", payload).result(60) == payload

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(400)))


def test_a_wait_ends_at_its_timeout_or_when_another_thread_cancels(client):
    future = client.submit("nap", b"99")
    with pytest.raises(TimeoutError):
        future.result(0.05)
    threading.Timer(0.05, future.cancel).start()
    with pytest.raises(concurrent.futures.CancelledError):
        future.result(30)


def test_an_input_is_captured_at_the_call(client):
    buffer, futures = bytearray(3 * MIB), []
    for value in range(12):
        buffer[:] = bytes([value]) * len(buffer)
        futures.append(client.submit("echo", memoryview(buffer)))
    assert [set(future.result(60)[:: 2**12]) for future in futures] == [{n} for n in range(12)]


@pytest.mark.parametrize("end", ["cancel", "close"])
def test_a_long_backlog_delays_no_deadline_and_no_cancellation(client, end):
    futures = [client.submit("nap", b"99", deadline_s=200) for _ in range(2500)]
    assert isinstance(client.submit("nap", b"0", deadline_s=0.1).exception(60), fogwalk.TaskError)
    assert client.status()["pending"] == 2500
    if end == "close":
        client.close()
    else:
        assert all(future.cancel() for future in reversed(futures))
    with Client() as other:
        wait_until(lambda: other.status()["pending"] == 0)
        assert other.submit("nap", b"0").result(60) == b"0"


def test_a_call_that_waits_for_room_keeps_its_deadline(client, monkeypatch):
    monkeypatch.setattr(limits, "APPLICATION_TASKS", 1)
    first = client.submit("nap", b"99")
    with pytest.raises(fogwalk.DeadlineExceeded, match="behind this program's other tasks"):
        client.submit("echo", deadline_s=0.1).result()
    first.cancel()
    assert client.submit("echo", b"x").result(60) == b"x"


async def test_an_async_call_waits_for_room_too(daemons, monkeypatch):
    monkeypatch.setattr(limits, "APPLICATION_TASKS", 2)
    async with AsyncClient() as client:
        payloads = [b"%d" % number for number in range(50)]
        assert await asyncio.gather(*(client.submit("echo", each) for each in payloads)) == payloads
    with pytest.raises(RuntimeError, match="closed"):
        await client.submit("echo")


def test_a_result_that_is_dropped_is_freed(client):
    gc.disable()
    try:
        future = client.submit("grow", b"%d" % (4 * MIB))
        output, gone = future.result(60), weakref.ref(future)
        del future
        assert (gone(), sys.getrefcount(output)) == (None, 2)
    finally:
        gc.enable()


def test_a_stream_belongs_to_one_application_and_one_service(client):
    with Client() as other:
        holders = [client.submit("nap", b"0.4") for _ in range(2)]
        calls = [(client, "nap"), (other, "nap"), (client, "echo")]
        frames = [each.submit(service, b"0", latest="camera") for each, service in calls]
        assert [future.result(60) for future in frames] == [b"0"] * 3
        concurrent.futures.wait(holders)


def test_all_runs_of_the_command_are_one_application(client):
    holders = [client.submit("nap", b"99") for _ in range(2)]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        runs = []
        for status in (1, 0):
            flags = "submit", "nap", "--latest=camera"
            runs.append(pool.submit(command, *flags, input="0", status=status))
            wait_until(lambda: client.status()["pending"] >= 3)
        assert "replaced" in runs[0].result().stderr
        for holder in holders:
            holder.cancel()
        assert runs[1].result().stdout == "0"


def test_a_stopped_application_makes_no_daemon_hold_its_results(daemons):
    code = """
import fogwalk, os, signal
with fogwalk.Client() as client:
    futures = [client.submit("grow", b"8000000") for _ in range(40)]
    os.kill(os.getpid(), signal.SIGSTOP)
    print(sum(len(futures.pop().result()) for _ in range(40)))
"""
    processes = [psutil.Process(daemons[name].pid) for name in ("agent", "node")]
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as application:
        try:
            wait_until(lambda: psutil.Process(application.pid).status() == psutil.STATUS_STOPPED)
            time.sleep(1)
            with Client() as other:
                assert other.status()["pending"] >= 30
            assert max(each.memory_info().rss for each in processes) < 128 * MIB
        finally:
            application.send_signal(signal.SIGCONT)
        assert application.communicate(timeout=120)[0] == b"320000000\n"


def test_a_program_of_another_release_is_told_so(client):
    with socket.socket(socket.AF_UNIX) as old:
        old.connect(str(paths.agent_socket()))
        old.sendall(b"\x01\0\0\0\x02\0\0\0\0{}")
        assert old.recv(1) == b"\x02"
    assert client.submit("echo", b"x").result(60) == b"x"


def test_a_client_that_is_dropped_leaves_nothing_once_its_tasks_have_ended(daemons):
    before = set(threading.enumerate())
    future = Client().submit("nap", b"0.05")
    assert future.result(60) == b"0.05"
    (reader,) = set(threading.enumerate()) - before
    del future
    reader.join(20)
    assert not reader.is_alive()


def test_a_small_result_does_not_pass_an_older_frame_s_large_one():
    frames, ends, room = [], [], Room(2**30)
    table = Table(lambda *frame: frames.append((agent, frame)))
    agent = Channel(lambda *_: None, room, room)
    agent.attach(lambda *frame: frames.append((table.channel, frame)))
    for _ in range(2):
        listener = Plain(lambda output: ends.append(len(output)), ends.append)
        table.start(submission("detect", latest="camera"), [b""], listener)
    agent.send(encode(local.Output(0, 0)), bytes(MIB))
    agent.send(encode(local.Done(0, 0, None)))
    agent.send(encode(local.Done(1, None, None)), b"small")
    while frames:
        channel, frame = frames.pop(0)
        channel.receive(*frame)
    assert ends == [MIB, 5]
