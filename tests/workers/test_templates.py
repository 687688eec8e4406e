"""Workers that are forked after `setup()`, and the memory that all workers hold."""

import pytest

from support import until

COUNTED = """
import os
seen = []
def setup():
    global model
    with open("setups", "a") as file:
        file.write("x")
    model = b"w" * 40_000_000
def run(payload):
    seen.append(b"x" * int(payload or 0))
    return b"%d %d" % (os.getpid(), len(seen))
"""
DRAWS = """
import random
def setup():
    global numpy
    import numpy.random
    {}
def run(payload):
    return b"%r %r" % (random.random(), numpy.random.random())
"""


async def test_sessions_share_one_setup_and_its_memory_but_no_state(pools):
    await pools.serve(COUNTED)
    answers = [(await pools.session().ask()).split() for _ in range(5)]
    assert len({pid for pid, _ in answers}) == 5
    assert {count for _, count in answers} == {b"1"}
    assert (pools.folder / "setups").read_text() == "x"
    assert pools.facts["not_forked"] is None
    assert 40e6 < pools.facts["memory_bytes"] < 100e6


@pytest.mark.parametrize(
    ("setup", "same"),
    [
        ("pass", [False, False]),
        ("random.seed(1); numpy.random.seed(1); numpy.random.random()", [True, True]),
        ("numpy.random.seed(1); random.seed(1); random.seed()", [False, True]),
    ],
)
async def test_random_generators_differ_unless_setup_seeded_them(pools, setup, same):
    await pools.serve(DRAWS.format(setup))
    one, two = [(await pools.session().ask()).split() for _ in range(2)]
    assert [a == b for a, b in zip(one, two, strict=True)] == same
    assert pools.facts["not_forked"] is None


@pytest.mark.parametrize(
    ("held", "reason"),
    [
        ("threading.Thread(target=time.sleep, args=[99]).start()", "it runs 2 threads"),
        ("subprocess.Popen(['sleep', '99'])", "it has started another process"),
        ("open(__file__)", "it.py open"),
        ("socket.socket()", "it holds a socket open"),
        ("tempfile.TemporaryDirectory(dir='.')", "it has made the temporary"),
        ("mmap.mmap(-1, 4096)", "shared writable memory"),
        ("random.Random()", "its random generator `held`"),
        ("__import__('numpy').random.default_rng()", "its random generator `held`"),
    ],
)
async def test_a_service_that_is_not_safe_to_fork_is_set_up_for_each_worker(pools, held, reason):
    imports = "import mmap, random, socket, subprocess, tempfile, threading, time"
    await pools.serve(f"{imports}\nheld = {held}\n{COUNTED}")
    assert await pools.session().ask() != await pools.session().ask()
    assert (pools.folder / "setups").read_text() == "xx"
    assert reason in pools.facts["not_forked"]


@pytest.mark.parametrize(("table", "reason"), [({"fork": False}, "fork"), ({"gpu": True}, "GPU")])
async def test_settings_can_rule_out_a_template(pools, table, reason):
    await (await pools.serve(COUNTED, table)).ask()
    assert reason in pools.facts["not_forked"]
    assert pools.pool.stocks["it"].template is None


async def test_idle_workers_in_sessions_give_way_to_the_bound(pools):
    await pools.serve(COUNTED, {"fork": False}, memory_bytes=130e6, size=2)
    sessions = [pools.session() for _ in range(4)]
    for session in sessions:
        await session.ask()
        assert pools.pool.held_bytes <= 130e6
    assert [(await session.ask()).split()[1] for session in sessions[::-3]] == [b"2", b"1"]


async def test_what_a_forked_worker_comes_to_own_counts_too(pools):
    first = await pools.serve(COUNTED, memory_bytes=130e6)
    await first.ask(b"50000000")
    await until(lambda: pools.pool.held_bytes > 100e6)
    last = pools.session()
    await last.ask(b"50000000")
    await until(lambda: pools.facts["workers"] == 1)
    assert [(await session.ask()).split()[1] for session in (last, first)] == [b"2", b"1"]
