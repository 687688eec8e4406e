"""The calls that are open on one connection to the agent. No I/O: both clients drive it.

An input stays here until its task ends. The agent takes it as fast as a node does, and asks for it
again if the task has to move.
"""

import itertools
import socket
import sys
import time
import weakref

from fogwalk.client.calls import Call, Listener, gone
from fogwalk.config import limits, paths
from fogwalk.errors import AgentUnavailable, DeadlineExceeded, FogwalkError, from_code
from fogwalk.flow.channel import Channel
from fogwalk.flow.payload import CHUNK_BYTES, Buffer, Payload, Room, drop
from fogwalk.flow.sequence import Write
from fogwalk.wire import frames, local
from fogwalk.wire.fields import encode

#: An agent that was started a moment ago gets this long to open its socket.
STARTUP_S = 2.0
#: A payload this small never waits for larger ones to be let go.
_SMALL_BYTES = 4096


class Table:
    def __init__(self, write: Write) -> None:
        self.over = False
        self._room = Room(sys.maxsize)
        self.channel = Channel(self._on_message, self._room, self._room)
        self.channel.attach(write)
        self._numbers = itertools.count()
        self._open: dict[int, tuple[Call, list[Buffer], local.Submit | None]] = {}
        self._held_bytes = 0
        #: The last frame of each stream that the agent has ended.
        self._frames = weakref.WeakValueDictionary[tuple[str, str], Call]()

    @property
    def idle(self) -> bool:
        """A generator that has yielded waits for its reader, so no one should wait for it."""
        return (
            all(call.paced for call, _, _ in self._open.values()) and not self.channel.in_transfer
        )

    def has_room(self, parts: list[Buffer]) -> bool:
        """Whether a program that can wait should make a call now. `start` never refuses one."""
        if len(self._open) >= limits.APPLICATION_TASKS:
            return False
        return self._held_bytes < limits.APPLICATION_BYTES or sum(map(len, parts)) < _SMALL_BYTES

    def start(self, asked: local.Submit, parts: list[Buffer], listener: Listener) -> Call:
        call = self._add(listener, parts, asked)
        asked.id = call.key
        small = len(parts) == 1 and len(parts[0]) <= CHUNK_BYTES
        payload = parts[0] if small else Payload.of(parts, self._room)
        self.channel.send(encode(asked), payload, asked.urgency)
        return call

    def status(self, listener: Listener) -> Call:
        call = self._add(listener, [], None)
        self.channel.send(encode(local.Status(call.key)))
        return call

    def cancel(self, call: Call) -> None:
        if self._remove(call.key):
            self.channel.send(encode(local.Cancel(call.key)))

    def more(self, call: Call, amount: int) -> None:
        self.channel.send(encode(local.More(call.key, amount)))

    def end(self, error: FogwalkError | None = None) -> None:
        """The connection has closed."""
        self.over = True
        self.channel.close()
        for number in list(self._open):
            if call := self._remove(number):
                call.failed(AgentUnavailable(f"the agent: {error}") if error else gone())

    def _add(self, listener: Listener, parts: list[Buffer], asked: local.Submit | None) -> Call:
        call = Call(self, listener, writable=bool(asked and asked.call))
        call.key = next(self._numbers)
        self._open[call.key] = call, parts, asked
        self._held_bytes += sum(map(len, parts))
        return call

    def _remove(self, number: int) -> Call | None:
        if number not in self._open:
            return None
        call, parts, _ = self._open.pop(number)
        self._held_bytes -= sum(map(len, parts))
        return call

    def _on_message(self, data: bytes, payload: Buffer | Payload) -> None:
        message = local.to_application(data)
        if message.id not in self._open:
            drop(payload)
            return
        call, parts, asked = self._open[message.id]
        match message:
            case local.Done():
                self._remove(message.id)
                if asked is not None and asked.latest is not None:
                    if earlier := self._frames.get(stream := (asked.service, asked.latest)):
                        call.end_after(earlier)
                    self._frames[stream] = call
                call.done(message.output, payload, message.receipt)
            case local.Failed():
                self._remove(message.id)
                error = from_code(message.code, message.reason)
                error.receipt = message.receipt
                call.failed(error)
            case local.Item():
                call.item(payload)
            case local.Output() if isinstance(payload, Payload):
                call.output(message.number, payload)
            case local.Again() if asked is not None:
                self.channel.supply(message.key, Payload.of(parts, self._room), asked.urgency)


def after_waiting(asked: local.Submit, began_at: float) -> None:
    """Time spent waiting for room counts against the call's deadline."""
    if asked.deadline_s is not None:
        late = f"{asked.service}: the deadline of {asked.deadline_s:.3g} s passed"
        asked.deadline_s -= time.monotonic() - began_at
        if asked.deadline_s <= 0:
            raise DeadlineExceeded(f"{late} behind this program's other tasks")


def connect(path: str | None) -> socket.socket:
    where, until = path or str(paths.agent_socket()), time.monotonic() + STARTUP_S
    while True:
        plain = socket.socket(socket.AF_UNIX)
        try:
            plain.connect(where)
        except OSError as error:
            plain.close()
            if time.monotonic() > until or isinstance(error, PermissionError):
                problem = f"no agent answers on {where} ({error.strerror})"
                raise AgentUnavailable(f"{problem}; start one with `fogwalk agent`") from None
            time.sleep(0.05)
        else:
            frames.widen(plain)
            return plain
