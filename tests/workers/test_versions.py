"""Which code a service runs: finding its files, hashing them, and changing to new ones."""

import asyncio
import signal

import pytest

from fogwalk.config.services import ServiceTable
from fogwalk.workers.code import Code
from pools import Failed
from support import until

LATE_IMPORT = """
import pathlib, time
def run(payload):
    import helper
    while payload and not pathlib.Path("go").exists():
        time.sleep(0.01)
    return helper.word
"""
RUN = "def run(payload):\n    return word"


def version(folder, function="it.py:run"):
    return Code.read("it", ServiceTable(function=function, folder=str(folder))).version


def test_the_hash_covers_the_services_own_source_and_nothing_else(pools):
    for copy in ("a", "b"):
        pools.write(f"{copy}/it.py", LATE_IMPORT + "import numpy")
        pools.write(f"{copy}/helper.py", "from tools.words import word\n")
        pools.write(f"{copy}/tools/words.py", "word = b'one'\n")
        pools.write(f"{copy}/unrelated.py", copy)
        pools.write(f"{copy}/weights.bin", copy)
    (pools.folder / "b/helper.py").write_bytes(b"from tools.words import word\r\n")
    first = version(pools.folder / "a")
    assert first == version(pools.folder / "b", "it:run") == version(pools.folder, "b/it.py:run")
    assert first != version(pools.folder / "a", "it.py:other")
    pools.write("a/tools/words.py", "word = b'two'\n")
    assert first != version(pools.folder / "a")


@pytest.mark.parametrize(
    ("function", "files"),
    [
        ("select.py:run", {"select.py": "import select, selectors\nword = b'ok'; select.poll"}),
        ("random:run", {"random.py": "import tempfile\nword = b'ok'"}),
        ("model.v2.py:run", {"model.v2.py": "word = b'ok'"}),
        ("my file.py:run", {"my file.py": "word = b'ok'", "json.py": "1 / 0"}),
        ("pkg/main.py:run", {"pkg/main.py": "from .words import word", "pkg/words.py": "*"}),
        ("pkg/main.py:run", {"pkg/main.py": "from words import word", "pkg/words.py": "*"}),
        (
            "code/sub/main.py:run",
            {"code/sub/main.py": "from .. import word", "code/__init__.py": "*"},
        ),
        (
            "pkg/main.py:run",
            {"pkg/main.py": "from pkg.w import word", "pkg/__init__.py": "", "pkg/w.py": "*"},
        ),
        ("pkg.main:run", {"pkg/main.py": "from . import w\nword = w.word", "pkg/w.py": "*"}),
        ("pkg:run", {"pkg/__init__.py": "from .w import word", "pkg/w.py": "*"}),
        ("it.py:run", {"it.py": "word = __import__('w').word", "w.py": "*"}),
        (
            "it.py:run",
            {"it.py": "\ufeffimport asyncio\nasync def setup(): globals()['word'] = b'ok'"},
        ),
    ],
)
async def test_the_named_file_loads(pools, function, files):
    for name, source in files.items():
        pools.write(name, f"{source.replace('*', 'word = bytes((111, 107))')}\n{RUN}")
    session = await pools.serve(table={"function": function})
    assert await session.ask() == b"ok"


@pytest.mark.parametrize("fork", [True, False])
async def test_an_edit_changes_nothing_until_a_reload_changes_it_in_one_step(pools, fork):
    pools.write("helper.py", "word = b'one'")
    idle = await pools.serve(LATE_IMPORT, {"fork": fork}, size=1)
    old = pools.pool.versions["it"]
    pools.write("helper.py", "word = b'two'")
    busy = pools.session()
    assert [await each.ask() for each in (idle, busy, pools.session())] == [b"one"] * 3
    running = asyncio.create_task(busy.ask(b"wait"))
    pools.pool.reload()
    await until(lambda: pools.pool.versions["it"] != old)
    assert [await each.ask() for each in (idle, pools.session())] == [b"two"] * 2
    assert idle.receipt.version == pools.pool.versions["it"]
    pools.write("go", "")
    assert (await running, busy.receipt.version) == (b"one", old)
    assert await busy.ask() == b"two"
    with pytest.raises(Failed, match=f"no_service: it has version .*, not {old[:6]}"):
        await busy.ask(version=old[:6])
    assert await busy.ask(version=pools.pool.versions["it"][:6]) == b"two"


async def test_with_reload_a_broken_edit_keeps_the_old_version_and_a_good_one_is_taken(pools):
    session = await pools.serve(f"word = b'one'\n{RUN}", reload=True)
    pools.write("it.py", "def run(")
    assert "SyntaxError" in await until(lambda: pools.facts["reload_error"])
    assert await session.ask() == b"one"
    pools.write("it.py", f"word = b'two'\n{RUN}")
    await until(lambda: not pools.facts["reload_error"])
    assert await session.ask() == b"two"


async def test_a_service_that_never_worked_comes_back_when_its_file_is_mended(pools):
    session = await pools.serve(size=1)
    await until(lambda: pools.pool.withdrawn)
    pools.write("it.py", f"word = b'one'\n{RUN}")
    await until(lambda: not pools.pool.withdrawn)
    assert await session.ask() == b"one"


async def test_sighup_gives_a_node_new_code_and_new_weights(lab, pools):
    weights = pools.write("weights", "one")
    file = pools.write("it.py", f"word = open({str(weights)!r}, 'rb').read()\n{RUN}")
    node = lab.spawn("node", "node", f"--service={file}:run")
    agent = await lab.agent()
    first = await agent.offload("run")
    weights.write_text("two")
    node.send_signal(signal.SIGHUP)
    async with asyncio.timeout(20):
        while (second := await agent.offload("run")).output == b"one":
            await asyncio.sleep(0.02)
    assert first.receipt["version"] == second.receipt["version"] == version(pools.folder)
