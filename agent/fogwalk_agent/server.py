"""The socket on which applications reach the agent. Only the agent's own user can open it."""

import asyncio
import contextlib
import json
import os
import socket
from collections.abc import AsyncIterator
from typing import Any, Literal

from pydantic import TypeAdapter

from fogwalk.config import limits, paths
from fogwalk.dispatch import Receipt, Task
from fogwalk.errors import BadInput, Cancelled, FogwalkError, ProtocolError
from fogwalk.runtime import daemon
from fogwalk.wire import frames, messages
from fogwalk.wire.transport import Framed
from fogwalk_agent.agent import Agent


class _Call(messages.Message):
    do: Literal["submit", "offload", "cancel", "status"]
    id: int
    service: Any = None
    options: dict[Literal["cycles", "urgency", "deadline_s", "latest"], Any] | None = None


_CALL = TypeAdapter(_Call)


class _Application(Framed):
    def __init__(self, agent: Agent, everyone: set["_Application"]) -> None:
        super().__init__()
        self._agent, self._everyone = agent, everyone
        self._tasks: dict[int, Task] = {}
        self._bits = 0
        self._unread = self._paused = False
        everyone.add(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        frames.widen(transport.get_extra_info("socket"))

    def on_frame(self, header: bytes, payload: bytes) -> None:
        call = messages.decode(_CALL, header)
        if call.do == "status":
            self.write(b'{"id":%d}' % call.id, json.dumps(self._agent.status()).encode())
        elif call.do == "cancel":
            if task := self._tasks.get(call.id):
                self._agent.offloader.abort(task, Cancelled("the caller cancelled it"))
        elif call.id in self._tasks:
            raise ProtocolError("an application repeated a task's id")
        else:
            self._submit(call, payload)

    def on_close(self, error: Exception | None) -> None:
        self._everyone.discard(self)
        for task in reversed(list(self._tasks.values())):
            self._agent.offloader.abort(task, Cancelled("its application went away"))

    def pause_writing(self) -> None:
        self._unread = True

    def resume_writing(self) -> None:
        self._unread = False
        self._throttle()

    def _submit(self, call: _Call, payload: bytes) -> None:
        def done(task: Task, output: bytes, outcome: Receipt | FogwalkError) -> None:
            self._bits -= self._tasks.pop(call.id).input_bits
            if isinstance(outcome, FogwalkError):
                self._fail(call.id, outcome)
            elif call.do == "submit":
                self.write(b'{"id":%d}' % call.id, output)
            else:
                self.write(
                    json.dumps({"id": call.id, "receipt": outcome.as_dict()}).encode(), output
                )
            self._throttle()

        try:
            options: Any = call.options or {}
            task = self._tasks[call.id] = self._agent.task(call.service, payload, **options)
        except BadInput as error:
            self._fail(call.id, error)
            return
        self._bits += task.input_bits
        try:
            self._agent.start(task, done)
        except FogwalkError as error:
            done(task, b"", error)
        self._throttle()

    def _fail(self, number: int, error: FogwalkError) -> None:
        self.write(json.dumps({"id": number, "code": error.code, "reason": str(error)}).encode())

    def _throttle(self) -> None:
        """Back-pressure: an application gets a part of the agent's room, and then has to wait."""
        transport = self.transport
        if transport is None:
            return
        full = (
            len(self._tasks) >= limits.PENDING_TASKS // 4
            or self._bits >= 8 * limits.PENDING_BYTES // 2
            or (self._unread and transport.get_write_buffer_size() > limits.PENDING_BYTES)
        )
        if full != self._paused:
            self._paused = full
            (transport.pause_reading if full else transport.resume_reading)()


@contextlib.asynccontextmanager
async def serving(agent: Agent) -> AsyncIterator[None]:
    path = paths.agent_socket()
    everyone: set[_Application] = set()
    with daemon.only_one(paths.state(), f"an agent is already running on {path}"):
        path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(path))
        # No one can connect before `listen`, so there is no moment at which others could.
        os.chmod(path, 0o600)
        loop = asyncio.get_running_loop()
        server = await loop.create_unix_server(lambda: _Application(agent, everyone), sock=listener)
        try:
            yield
        finally:
            server.close()
            path.unlink(missing_ok=True)
            for application in list(everyone):
                application.hang_up()
