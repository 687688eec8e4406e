"""How a session keeps the workers that hold objects."""

import asyncio
import os
import signal

import pytest

from fogwalk.config import limits
from live import gone
from pools import Failed
from support import until

#: It stands in for the code that calls objects, which the daemons never look into.
KEEPER = """
import os, sys, time

class Caller:
    def __init__(self, target):
        self.holds, self.seen = False, b""

    def call(self, call, payload, emit):
        time.sleep(0.01)
        self.holds, self.seen = call != b"close", self.seen + payload
        return [b"%d %s" % (os.getpid(), self.seen)]

sys.modules["_fogwalk.calls"].Caller = Caller

def run(payload):
    return b"%d" % os.getpid()
"""


async def call(session, key, payload=b"", verb=b"call"):
    pid, _, seen = (await session.ask(payload, call=verb, object_id=key)).partition(b" ")
    return int(pid), seen


async def test_an_objects_calls_go_in_order_to_a_worker_that_takes_nothing_else(pools):
    session = await pools.serve(KEEPER)
    calls = [call(session, key, b"%d" % number) for number in range(5) for key in "ab"]
    answers = await asyncio.gather(*calls)
    (one, first), (two, second) = answers[-2:]
    assert first == second == b"01234"
    assert [pid for pid, _ in answers] == [one, two] * 5
    assert len({one, two, int(await session.ask())}) == 3
    await call(session, "a", verb=b"close")
    assert int(await session.ask()) == one
    assert session.holds_objects
    await call(session, "b", verb=b"close")
    assert not session.holds_objects


async def test_a_call_that_is_cancelled_while_it_waits_is_skipped(pools):
    session = await pools.serve(KEEPER)
    runs = [session.start(bytes([letter]), call=b"call", object_id="a")[0] for letter in b"wxyz"]
    runs[0].cancel()
    runs[2].cancel()
    assert (await call(session, "a"))[1] == b"xz"


async def test_a_call_never_passes_another_when_its_worker_dies(pools):
    session = await pools.serve(KEEPER)
    pid, _ = await call(session, "a", b"1")
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(Failed, match=r"^not_begun"):
        await call(session, "a", b"2")
    assert (await call(session, "a", b"3"))[1] == b"3"


async def test_past_the_limit_the_object_that_was_called_longest_ago_goes(pools):
    session = await pools.serve(KEEPER)
    pids = [(await call(session, str(key)))[0] for key in range(limits.OBJECTS_PER_SESSION)]
    await call(session, "0")
    await call(session, "one more")
    await until(lambda: gone(pids[1]))
    assert sum(map(gone, pids)) == 1


async def test_an_object_outlasts_a_reload_only_if_its_code_is_the_same(pools):
    session = await pools.serve(KEEPER)
    await call(session, "a", b"1")
    for source, seen in ((KEEPER, b"12"), (KEEPER + "changed = True", b"2")):
        pools.write("it.py", source)
        stock = pools.pool.stocks["it"]
        pools.pool.reload()
        await until(lambda stock=stock: pools.pool.stocks["it"] is not stock)
        assert (await call(session, "a", b"2"))[1] == seen
