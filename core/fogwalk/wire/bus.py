"""The MQTT connection that discovery runs on. It reconnects for as long as it runs.

Topics are `fogwalk/<fleet>/<role>.<name>/<kind>`, and a member writes only under its own name.
"""

import asyncio
import contextlib
import logging
import random
import secrets
import socket
import ssl
from collections.abc import AsyncIterator, Callable
from typing import Any, Protocol
from urllib.parse import unquote, urlsplit

import aiomqtt

from fogwalk.config import limits, paths
from fogwalk.config.names import address_text
from fogwalk.errors import BadInput

LOCAL_BROKER = "mqtt://127.0.0.1:1883"
AUTHORITY = "authority.fleet"
_PORTS = {"mqtt": 1883, "mqtts": 8883}
#: A silent broker is noticed within twice this, before the adverts that it carried expire.
_KEEPALIVE_S = 4
#: From (member or "+", kind) to a function of the sender and the message.
Handlers = dict[tuple[str, str], Callable[[str, bytes], None]]
log = logging.getLogger("fogwalk")
#: The library's own lines repeat ours.
_quiet = logging.getLogger("fogwalk.mqtt")
_quiet.setLevel(logging.CRITICAL)


class Member(Protocol):
    """What the bus needs of a member's credentials."""

    @property
    def fleet(self) -> str: ...
    @property
    def identity(self) -> str: ...
    @property
    def broker(self) -> str | None: ...
    def broker_context(self) -> ssl.SSLContext: ...
    def check_reach(self, host: str, what: str) -> None: ...


class BrokerUrl:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"mqtt://{url}")
            self.port = parts.port or _PORTS[parts.scheme]
            self.host = parts.hostname or ""
            if parts.scheme not in _PORTS or not self.host.encode("idna"):
                raise ValueError
        except (ValueError, KeyError):
            shown = url.rpartition("@")[2]
            raise BadInput(
                f"broker {shown!r} is not mqtt://host:port or mqtts://host:port"
            ) from None
        self.secure = parts.scheme == "mqtts"
        self.username = parts.username and unquote(parts.username)
        self.password = parts.password and unquote(parts.password)

    def __str__(self) -> str:
        """Without the password."""
        return f"{'mqtts' if self.secure else 'mqtt'}://{address_text(self.host, self.port)}"


def topic(fleet: str, member: str, kind: str) -> str:
    return f"fogwalk/{fleet}/{member}/{kind}"


async def _address_of(url: BrokerUrl) -> str:
    found = await asyncio.get_running_loop().getaddrinfo(url.host, url.port)
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


def _trusting(authority: str) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=None if authority == "system" else authority)
    except OSError as error:
        cause = "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise BadInput(f"broker_ca: {authority}: {cause}; give a PEM file, or `system`") from None
    # Python 3.13 turned this on. It refuses an authority that was made by Mosquitto's own recipe.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


class _Client(aiomqtt.Client):
    """aiomqtt starts to watch a socket a turn of the loop after it is asked to, and stops at once.
    So it could watch a socket that had closed meanwhile, or another that took over its number.
    """

    def _on_socket_register_write(self, client: Any, userdata: Any, sock: Any) -> None:
        def write() -> None:
            try:
                client.loop_write()
            except Exception as error:
                if not self._disconnected.done():
                    self._disconnected.set_exception(error)

        def watch() -> None:
            if sock is client.socket() and client.want_write():
                try:
                    self._loop.add_writer(sock.fileno(), write)
                except RuntimeError:
                    # uvloop gives up on a socket that was reset. Writing finds that out at once.
                    write()

        self._loop.call_soon_threadsafe(watch)


def _wanted() -> bool:
    """aiomqtt can swallow a cancellation, or raise its own error in place of one."""
    task = asyncio.current_task()
    return task is None or not task.cancelling()


@contextlib.asynccontextmanager
async def _opened(client: aiomqtt.Client) -> AsyncIterator[aiomqtt.Client]:
    """A client that is cancelled while it connects would leave its connection open."""
    async with contextlib.AsyncExitStack() as stack:
        opening = asyncio.create_task(stack.enter_async_context(client))
        try:
            await asyncio.shield(opening)
        except asyncio.CancelledError:
            await opening
            raise
        yield client


class Bus:
    def __init__(
        self,
        credentials: Member,
        broker: str | None,
        handlers: Handlers,
        changed: Callable[[bool], None],
        will: str | None = None,
        broker_ca: str | None = None,
    ) -> None:
        self.problem = "not connected yet"
        #: The broker's address as it was last resolved.
        self.broker_address: str | None = None
        self._credentials, self._broker = credentials, broker or credentials.broker
        self._handlers, self._changed, self._will = handlers, changed, will
        self._outbox: dict[tuple[str, str], bytes] = {}
        self._posted = asyncio.Event()
        self._connection: aiomqtt.Client | None = None
        self._said_last = False
        self._tls = None
        if self.url.secure:
            self._tls = _trusting(broker_ca) if broker_ca else credentials.broker_context()
        credentials.check_reach(self.url.host, "the broker")

    @property
    def connected(self) -> bool:
        return self._connection is not None

    @property
    def url(self) -> BrokerUrl:
        """With none set, the broker that this machine's `fogwalk broker` says it runs."""
        if self._broker is None:
            with contextlib.suppress(OSError, BadInput):
                return BrokerUrl((paths.state() / "broker" / "url").read_text())
        return BrokerUrl(self._broker or LOCAL_BROKER)

    def describe(self) -> dict[str, Any]:
        return {"url": str(self.url), "connected": self.connected, "problem": self.problem or None}

    def publish(self, kind: str, message: bytes, member: str | None = None) -> None:
        """Only the latest message of a kind is worth sending."""
        self._outbox[member or self._credentials.identity, kind] = message
        self._posted.set()

    async def say_last(self, kind: str, message: bytes) -> None:
        """Publish, and wait for the broker to take it. A clean disconnection sends no will."""
        self._said_last, own = True, self._credentials
        if self._connection is not None:
            with contextlib.suppress(aiomqtt.MqttError):
                where = topic(own.fleet, own.identity, kind)
                await self._connection.publish(where, message, qos=1, timeout=1)

    def client(self) -> aiomqtt.Client:
        url, own = self.url, self._credentials
        return _Client(
            url.host,
            url.port,
            username=url.username,
            password=url.password,
            identifier=f"fogwalk{secrets.token_hex(8)}",
            tls_context=self._tls,
            will=aiomqtt.Will(topic(own.fleet, own.identity, self._will)) if self._will else None,
            keepalive=_KEEPALIVE_S,
            timeout=5,
            max_queued_incoming_messages=2 * limits.KNOWN_NODES,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
            logger=_quiet,
        )

    async def run(self) -> None:
        pause_s = 0.1
        logged: set[str] = set()
        while _wanted():
            try:
                async with _opened(self.client()) as client, asyncio.TaskGroup() as group:
                    await self._subscribe(client)
                    self.broker_address = await _address_of(self.url)
                    log.info("connected to the broker at %s", self.url)
                    pause_s, self._connection, self.problem = 0.1, client, ""
                    logged.clear()
                    self._changed(True)
                    group.create_task(self._send(client))
                    await self._receive(client)
            except* (aiomqtt.MqttError, OSError) as errors:
                problem = str(errors.exceptions[0]) or "it closed the connection"
                if problem not in logged:
                    logged.add(problem)
                    log.warning("no broker at %s (%s); trying again", self.url, problem)
                self.problem = problem
            if self.connected:
                self._connection = None
                self._changed(False)
            if _wanted():
                await asyncio.sleep(pause_s * random.uniform(0.5, 1.5))
            pause_s = min(2 * pause_s, 2.0)

    async def _subscribe(self, client: aiomqtt.Client) -> None:
        topics = [topic(self._credentials.fleet, *key) for key in self._handlers]
        answers: Any = await client.subscribe([(each, 0) for each in topics]) if topics else []
        for refused in (t for t, answer in zip(topics, answers, strict=False) if answer.is_failure):
            raise aiomqtt.MqttError(f"its rules do not let this member read {refused}")

    async def _send(self, client: aiomqtt.Client) -> None:
        while _wanted() and await self._posted.wait():
            self._posted.clear()
            while self._outbox and not self._said_last:
                key = next(iter(self._outbox))
                await client.publish(topic(self._credentials.fleet, *key), self._outbox.pop(key))

    async def _receive(self, client: aiomqtt.Client) -> None:
        async for message in client.messages:
            member, kind = ("/" + message.topic.value).split("/")[-2:]
            handler = self._handlers.get(("+", kind)) or self._handlers.get((member, kind))
            if handler and len(message.payload) <= limits.SCAN_BYTES:
                handler(member, message.payload)
