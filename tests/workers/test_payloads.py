"""Payloads and items on their way to and from a worker."""

import asyncio
import contextlib
import os
import random
import signal

import psutil
import pytest

from fogwalk.flow.payload import CHUNK_BYTES, Payload
from fogwalk.workers.program import calls, values
from pools import ROOM_BYTES, Failed, Pools, whole
from support import until

SIZED = """
import os, time
def run(payload):
    if payload.startswith(b"sleep"):
        time.sleep(float(payload[5:]))
    return bytes(int(payload)) if payload.isdigit() else b"%d" % os.getpid()
"""


def supplied(data, room, stop_at=None):
    """A payload whose bytes come only as they are asked for."""
    payload = Payload(len(data), room)
    end = len(data) if stop_at is None else stop_at

    def supply():
        while not payload.dropped and payload.arrived < min(payload.limit, end):
            payload.put(data[payload.arrived : min(payload.arrived + 70_001, payload.limit, end)])

    payload.supplier = lambda: asyncio.get_running_loop().call_soon(supply)
    return payload


async def test_payloads_of_every_size_come_back_whole_and_free_their_room(pools):
    session = await pools.serve(SIZED)
    edges = [edge + step for edge in (2**16 - 31, CHUNK_BYTES, 2**20) for step in (-1, 0, 1)]
    for size in (0, 1, *edges, 9_000_000):
        data = random.Random(size).randbytes(size)
        assert await session.ask(data, "echo") == data
        if size:
            assert await session.ask(supplied(data, pools.room), "echo") == data
    assert pools.room.free == ROOM_BYTES


async def test_an_output_is_read_only_as_far_as_it_is_asked_for(pools):
    session = await pools.serve(SIZED)
    output, receipt = await session.start(b"20000000")[1]
    output.ask(300_000)
    await until(lambda: output.arrived == 300_000)
    await session.ask(b"sleep0.2")
    assert output.arrived == 300_000
    assert await whole(output) == bytes(20_000_000)
    assert receipt.compute_s < 0.2


async def test_a_dropped_output_frees_its_worker(pools):
    session = await pools.serve(SIZED)
    first = await session.ask()
    output, _ = await session.start(b"20000000")[1]
    output.drop()
    await until(lambda: not any(each.busy for each in pools.pool.stocks["it"].workers))
    assert await session.ask() == first
    assert pools.room.free == ROOM_BYTES


@pytest.mark.parametrize("cancelled", [False, True])
async def test_an_input_that_is_given_up_runs_nothing_and_keeps_the_worker(pools, cancelled):
    session = await pools.serve(SIZED)
    first = await session.ask()
    payload = supplied(b"x" * 3_000_000, pools.room, stop_at=1_000_000)
    run, ended = session.start(payload)
    await until(lambda: payload.taken == 1_000_000)
    if cancelled:
        run.cancel()
        await until(lambda: not run.worker)
        assert payload.dropped and not ended.done()
    else:
        payload.drop()
        assert (await ended)[1].code == "not_begun"
    assert await session.ask() == first
    assert pools.room.free == ROOM_BYTES


async def test_an_output_is_dropped_if_its_worker_dies_first(pools):
    session = await pools.serve(SIZED)
    output, _ = await session.start(b"20000000")[1]
    await pools.pool.signal_workers("SIGKILL")
    assert await whole(output) is None
    assert pools.room.free == ROOM_BYTES


@pytest.mark.parametrize(("sleep", "kept"), [(b"sleep0.01", True), (b"sleep99", False)])
async def test_a_cancelled_task_keeps_its_worker_only_if_it_ends_soon(pools, sleep, kept):
    session = await pools.serve(SIZED)
    first = await session.ask()
    run, ended = session.start(sleep)
    run.cancel()
    await until(lambda: not run.worker)
    assert (await session.ask() == first) == kept
    assert not ended.done()


async def test_an_item_is_read_only_after_the_last_was_taken(pools):
    session = await pools.serve("def run():\n    yield from range(3)")
    items = asyncio.Queue()
    arguments = b"".join(values.encode(((), {})))
    _, ended = session.start(
        arguments, call=calls.CALL, on_item=lambda *both: items.put_nowait(both)
    )
    for _ in range(3):
        _, resume = await items.get()
        await session.ask(b"", "echo")
        assert items.empty() and not ended.done()
        resume()
    assert (await ended)[0] == calls.NO_MORE_ITEMS


async def test_arguments_that_cannot_be_read_are_not_the_services_fault(pools):
    session = await pools.serve(SIZED)
    with pytest.raises(Failed, match=r"^bad_input"):
        await session.ask(b"\xff" * 50, call=calls.CALL)


async def test_whatever_is_cancelled_killed_or_reloaded_each_run_ends_once_and_nothing_is_left(
    tmp_path,
):
    rng, process = random.Random(1), psutil.Process()
    files, children, outcomes = process.num_fds(), process.children(), []

    async def visit(pools, session):
        for _ in range(40):
            data = rng.randbytes(rng.choice([9, 100_000, 1_500_000]))
            payload = supplied(data, pools.room) if len(data) > CHUNK_BYTES else data
            run, ended = session.start(payload)
            await asyncio.sleep(rng.choice([0, 0.001]))
            if (luck := rng.random()) < 0.2 and not ended.done():
                run.cancel()
                continue
            if luck < 0.35 and run.worker:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(run.worker.pid, signal.SIGKILL)
            elif luck < 0.37:
                pools.pool.reload()
            output, outcome = await ended
            outcomes.append(getattr(outcome, "code", "ok"))
            assert outcomes[-1] != "ok" or await whole(output) in (data, None)

    async with Pools(tmp_path) as pools:
        first = await pools.serve("def run(payload):\n    return payload", size=1)
        await asyncio.gather(*(visit(pools, each) for each in [first, pools.session()] * 2))
    assert "ok" in outcomes and set(outcomes) <= {"ok", "not_begun", "worker_died"}
    assert pools.room.free == ROOM_BYTES
    assert process.num_fds() <= files and set(process.children()) <= set(children)
