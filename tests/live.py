"""Real brokers, nodes and agents on loopback, in the test's own event loop or as processes."""

import asyncio
import contextlib
import os
import subprocess
import tempfile
from pathlib import Path

import psutil

from fogwalk.dispatch.adverts import Scan, Seen
from fogwalk.fleet.authority import Authority
from fogwalk.fleet.embedded_broker import embedded_broker
from fogwalk_agent import Agent, AgentSettings
from fogwalk_node import Node, NodeSettings
from machines import free_port
from support import FOGWALK, ROOT, until, wait_until


def service(name, **settings):
    return {name: {"function": f"services:{name}", "folder": str(ROOT / "tests"), **settings}}


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def one_machine(*node_flags):
    """For a fixture: the three daemons in a home of their own. Each must end cleanly."""
    with tempfile.TemporaryDirectory(prefix="fw-") as folder:
        environment = os.environ | {"FOGWALK_HOME": folder}
        daemons = {
            name: subprocess.Popen([*FOGWALK, name, *flags], env=environment, cwd=ROOT / "tests")
            for name, flags in {"broker": (), "node": node_flags, "agent": ()}.items()
        }
        try:
            wait_until(Path(folder, "agent.sock").exists, 120)
            yield folder, daemons
        finally:
            for daemon in daemons.values():
                daemon.terminate()
            assert [daemon.wait() for daemon in daemons.values()] == [0, 0, 0]


class Lab:
    def __init__(self, home):
        self.home, self.authority, self.port = home, Authority(), free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._parts, self._processes = {}, []

    def invite(self, role, name):
        path = self.home / f"{role}.{name}.invite"
        if not path.exists():
            path.write_text(self.authority.invite(role, name, broker=None)[0])
        return str(path)

    async def broker(self):
        return await self._enter("broker", embedded_broker(self.port))

    async def node(self, name="node", **settings):
        plain = {"invite": self.invite("node", name), "broker": self.url, "pool": 0}
        node = Node(NodeSettings.model_validate(plain | settings))
        return await self._enter(node, node)

    async def agent(self, name="device", sees=1, **settings):
        plain = {"invite": self.invite("device", name), "broker": self.url, "deadline": "20 s"}
        agent = Agent(AgentSettings.model_validate(plain | settings))
        await self._enter(agent, agent)
        await until(lambda: agent.bus.connected and len(agent.offloader.directory.entries) >= sees)
        return agent

    def spawn(self, command, name, *flags):
        invite = self.invite("node" if command == "node" else "device", name)
        process = subprocess.Popen(
            [*FOGWALK, command, "--invite", invite, "--broker", self.url, *flags],
            cwd=ROOT / "tests",
        )
        self._processes.append(process)
        return process

    async def scan(self, agent, *bssids):
        """Publish a scan on the device's topic, as its radio's driver would."""
        agent.bus.publish("scan", Scan(seen=[Seen(bssid=bssid) for bssid in bssids]).encode())
        await asyncio.sleep(0.1)

    async def stop(self, part):
        await self._parts.pop(part).aclose()

    async def __aenter__(self):
        await self.broker()
        return self

    async def __aexit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()
        for part in reversed(list(self._parts)):
            await self.stop(part)

    async def _enter(self, key, manager):
        stack = self._parts[key] = contextlib.AsyncExitStack()
        return await stack.enter_async_context(manager)
