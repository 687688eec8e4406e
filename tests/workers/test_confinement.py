"""What a process worker can and cannot reach."""

import ast
import os
import socket
import subprocess
import sys

import pytest

from fogwalk.config import paths
from support import need

PROBE = """
import os, socket, tempfile

def works(action):
    try:
        return eval(action) != ""
    except OSError:
        return False

def run(payload):
    return repr([action for action in payload.decode().splitlines() if works(action)]).encode()
"""
#: Ways to start the worker's Python: as it is; as an ordinary user; and unable to make namespaces.
WAYS = {
    "as it is": "",
    "ordinary user": "unshare --user --map-user=1000 --map-group=1000",
    "no namespaces": "unshare --user --map-root-user setpriv --bounding-set=-sys_admin",
}


def interpreter(pools, way):
    works = subprocess.run(f"{WAYS[way]} true", shell=True, capture_output=True).returncode == 0
    need(works and sys.platform == "linux", "Linux with user namespaces")
    script = pools.write("bin/python", f'#!/bin/sh\nexec {WAYS[way]} {sys.executable} "$@"\n')
    script.chmod(0o755)
    return str(script)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("one_home", [False, True])
async def test_fogwalks_files_are_out_of_reach_and_the_services_are_not(
    pools, monkeypatch, way, one_home
):
    monkeypatch.setenv("HOME", str(pools.folder / "user"))
    for name in ("XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME", "FOGWALK_HOME"):
        monkeypatch.delenv(name, raising=False)
    if one_home:
        monkeypatch.setenv("FOGWALK_HOME", str(pools.folder / "user/code"))
    key = pools.write(paths.config() / "fleet/authority.key", "secret")
    ledger = pools.write(paths.state() / "abc/node.one/ledger.sqlite", "secret")
    invitation = pools.write("user/code/pi.invite", "secret")
    pools.write("user/code/it.py", PROBE)
    pools.write("user/code/data/labels.txt", "cat")
    table = {"folder": str(invitation.parent), "interpreter": interpreter(pools, way)}
    session = await pools.serve(table=table)
    await session.ask()
    later = pools.write(paths.config() / "node.invite", "secret")
    allowed = [
        "open('data/labels.txt').read()",
        "open('data/out.txt', 'w').write('x')",
        "os.makedirs(os.path.expanduser('~/.cache/model'))",
        "os.rename('data/out.txt', 'data/old.txt')",
        "tempfile.TemporaryFile().write(b'x')",
        "open('/dev/null', 'w').write('x')",
        "open('/dev/urandom', 'rb').read(1)",
    ]
    if way != "no namespaces":
        allowed.append("open(os.path.expanduser('~/new.txt'), 'w').write('x')")
        allowed += ["open('new.txt', 'w').write('x')"] * (not one_home)
    denied = [
        *(f"open('{path}').read()" for path in (key, ledger, invitation, later)),
        f"open('/proc/{os.getpid()}/root{key}').read()",
        f"os.remove('{ledger}')",
        f"open('{paths.config()}/fogwalk.toml', 'w')",
    ]
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind(str(paths.agent_socket()))
        agent.listen()
        if not pools.facts["not_confined"]:
            denied.append(f"socket.socket(socket.AF_UNIX).connect('{paths.agent_socket()}')")
        worked = await pools.session().ask("\n".join(allowed + denied).encode())
        paths.agent_socket().unlink()
    need("neither" not in (pools.facts["not_confined"] or ""), "Landlock")
    assert ast.literal_eval(worked.decode()) == allowed


async def test_a_service_can_be_let_out(pools):
    key = pools.write(paths.config() / "fleet/authority.key", "secret")
    session = await pools.serve(PROBE, {"confine": False})
    assert await session.ask(f"open('{key}').read()".encode()) != b"[]"
