"""The socket on which applications reach the agent. Only the agent's own user can open it.

The agent always reads this socket, and holds no large payload: it passes each on as it comes.
"""

import asyncio
import contextlib
import json
import logging
import os
import socket
from collections.abc import AsyncIterator

from fogwalk.config import paths
from fogwalk.dispatch import Receipt, Task
from fogwalk.errors import Cancelled, FogwalkError, ProtocolError
from fogwalk.flow.channel import Channel
from fogwalk.flow.payload import Buffer, Payload, drop
from fogwalk.runtime import daemon
from fogwalk.wire import frames, local
from fogwalk.wire.fields import encode, sendable
from fogwalk.wire.transport import Connection
from fogwalk_agent.agent import Agent

log = logging.getLogger("fogwalk")


class _Application:
    def __init__(self, agent: Agent, everyone: set["_Application"], connection: Connection) -> None:
        assert connection.transport is not None
        frames.widen(connection.transport.get_extra_info("socket"))
        self.room = agent.offloader.inputs
        self.channel = Channel(self._on_message, self.room, agent.offloader.outputs)
        self.channel.attach(connection.write)
        self.tasks: dict[int, Task] = {}
        self._agent, self._everyone, self._connection = agent, everyone, connection
        connection.on_frame, connection.on_lost = self.channel.receive, self.close
        everyone.add(self)

    def close(self, error: Exception | None = None) -> None:
        if isinstance(error, ProtocolError):
            log.warning("dropped an application: %s", error)
        self._everyone.discard(self)
        self._connection.close(flush=True)
        # The newest go first, so that none of them takes the place that an older one frees.
        for task in reversed(list(self.tasks.values())):
            self._agent.offloader.abort(task, Cancelled("its application went away"))
        self._agent.offloader.objects.release(self)
        self.channel.close()

    def _on_message(self, data: bytes, payload: Buffer | Payload) -> None:
        message = local.to_agent(data)
        if isinstance(message, local.Submit):
            if message.id in self.tasks:
                raise ProtocolError("it repeats a task's id")
            call = _Call(self, message, payload)
            task = self.tasks[message.id] = self._agent.task(message, len(payload), call, self)
            task.payload = call.open if isinstance(payload, Payload) else payload
            self._agent.accept(task)
            return
        drop(payload)
        if isinstance(message, local.Status):
            facts = json.dumps(self._agent.status()).encode()
            self.channel.send(encode(local.Done(message.id, None, None)), facts)
        elif (found := self.tasks.get(message.id)) is None:
            return
        elif isinstance(message, local.More):
            self._agent.offloader.more(found, message.amount)
        else:
            self._agent.offloader.abort(found, Cancelled("the caller cancelled it"))


class _Call:
    """The agent's end of one of an application's calls."""

    __slots__ = ("_application", "_asked", "_first", "_held_bytes", "_outputs", "_size")

    def __init__(
        self, application: _Application, asked: local.Submit, first: Buffer | Payload
    ) -> None:
        self._application, self._asked, self._size = application, asked, len(first)
        self._first = first if isinstance(first, Payload) else None
        self._outputs: list[Payload] = []
        self._held_bytes = 0 if isinstance(first, Payload) else len(first)
        application.room.free -= self._held_bytes

    def open(self) -> Payload:
        """The input, for one attempt. After the first, the application sends it again."""
        payload, self._first, channel = self._first, None, self._application.channel
        if payload is None:
            payload = Payload(self._size, self._application.room)
            channel.send(encode(local.Again(self._asked.id, channel.expect(payload))))
        return payload

    def output(self, payload: Payload) -> bool:
        self._outputs.append(payload)
        self._send(local.Output(self._asked.id, len(self._outputs) - 1), payload)
        return True

    def item(self, payload: Buffer | Payload) -> None:
        self._send(local.Item(self._asked.id), payload)

    def done(self, output: Buffer | Payload, receipt: Receipt) -> None:
        number = self._outputs.index(output) if isinstance(output, Payload) else None
        message = local.Done(self._asked.id, number, receipt if self._asked.receipt else None)
        self._end(message, output if number is None else b"")

    def failed(self, error: FogwalkError) -> None:
        self._end(
            local.Failed(self._asked.id, error.code, sendable(str(error)), error.receipt), b""
        )

    def _end(self, message: local.Done | local.Failed, payload: Buffer | Payload) -> None:
        del self._application.tasks[message.id]
        self._application.room.free += self._held_bytes
        self._send(message, payload)
        if self._first is not None:
            self._first.drop()

    def _send(self, message: object, payload: Buffer | Payload) -> None:
        self._application.channel.send(encode(message), payload, self._asked.urgency)


@contextlib.asynccontextmanager
async def serving(agent: Agent) -> AsyncIterator[None]:
    path = paths.agent_socket()
    everyone: set[_Application] = set()

    def opened(connection: Connection) -> None:
        _Application(agent, everyone, connection)

    with daemon.only_one(paths.state(), f"an agent is already running on {path}"):
        path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(path))
        # No one can connect before `listen`, so there is no moment at which others could.
        os.chmod(path, 0o600)
        loop = asyncio.get_running_loop()
        server = await loop.create_unix_server(lambda: Connection(opened), sock=listener)
        try:
            yield
        finally:
            server.close()
            path.unlink(missing_ok=True)
            for application in list(everyone):
                application.close()
