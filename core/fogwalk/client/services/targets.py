"""What both interfaces share: something to call, and an object's methods."""

from collections.abc import Callable
from functools import partial
from typing import Any

from fogwalk.client.services.functions import FunctionCall
from fogwalk.client.services.maps import Window
from fogwalk.client.services.objects import Driver, MethodCall
from fogwalk.client.services.port import Options, Port
from fogwalk.client.services.replies import Reply
from fogwalk.client.services.streams import Stream
from fogwalk.errors import suggest


class Target:
    """A service, or a method of an object."""

    def __init__(
        self, port: Port, name: str, options: Options, owner: "Proxy | None" = None
    ) -> None:
        self._port, self._name, self._options, self._owner = port, name, options, owner
        self._label = f"{owner._driver.service}.{name}" if owner else name

    def __repr__(self) -> str:
        options = "".join(f", {key}={value!r}" for key, value in self._options.items())
        return f"<fogwalk {'method' if self._owner else 'service'} {self._label!r}{options}>"

    def _begin(self, parts: list[bytes], more: Options) -> Reply:
        options = {**self._options, **more} if more else self._options
        if self._owner is None:
            return FunctionCall(self._port, self._name, options, parts)
        return MethodCall(self._owner._driver, self._name, options, parts)

    def _window(self) -> Window:
        """An object takes one call at a time, and must take none after one that raised."""
        return Window(self._begin, self._options, serial=self._owner is not None)

    def _stream(self, changed: Callable[[], None]) -> Stream:
        return Stream(self._label, self._begin, self._options, changed)


class Generated:
    """A generator's items, as they are made. Dropping or closing it stops the generator."""

    def __init__(self, port: Port, reply: Reply) -> None:
        self._port, self._reply = port, reply

    def __repr__(self) -> str:
        return f"<fogwalk generator {self._reply.label!r}>"

    def __del__(self) -> None:
        if not self._reply.ended:
            self._port.soon(self._reply.drop)


class Proxy:
    """An object in a worker. Every public name here is one of the object's own methods."""

    __slots__ = ("__weakref__", "_driver", "_port")
    _target: type[Target]

    def __init__(self, port: Port, driver: Driver) -> None:
        self._port, self._driver = port, driver

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._method(name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if "__call__" not in self._driver.methods:
            raise TypeError(f"{self._driver.service!r} object is not callable")
        return self._method("__call__")(*args, **kwargs)

    def __dir__(self) -> list[str]:
        return self._driver.methods

    def __repr__(self) -> str:
        driver = self._driver
        where = (
            "closed" if driver.closed else f"on {driver.home.node}" if driver.home else "on no node"
        )
        return f"<fogwalk object {driver.service!r}, {where}>"

    def __reduce__(self) -> Any:
        raise TypeError(f"a {self._driver.service} lives in a worker, and cannot be copied")

    def __del__(self) -> None:
        if not self._driver.closed:
            self._port.soon(partial(self._driver.close, at_once=False))

    def _method(self, name: str) -> Any:
        driver = self._driver
        if name not in driver.methods:
            hint = suggest(name, driver.methods) if driver.methods else "it has none"
            lacks = f"{driver.service} has no method {name!r}"
            raise AttributeError(f"{lacks}, and its attributes stay in its worker; {hint}")
        return self._target(self._port, name, {}, self)


def driver_of(held: Proxy) -> Driver:
    """For what measures or tests a move. It is no method, as those are all the object's own."""
    return held._driver
