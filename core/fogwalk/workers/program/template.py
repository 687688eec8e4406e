"""A template: a process that has run `setup()` and never a task, from which workers are forked."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _socket
import gc
import os
import struct
import sys

from .line import Line
from .protocol import ORDER
from .supervisor import supervise

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

#: The modules that have a global random generator, with the functions that seed it.
_SEEDS = {
    "random": ("seed", "setstate"),
    "numpy.random": ("seed", "set_state"),
    "torch": ("manual_seed", "set_rng_state"),
}
_WATCHED = {**_SEEDS, "tempfile": ("mkdtemp", "_mkstemp_inner")}
#: A new worker's connection, log and tally.
_DESCRIPTORS = struct.Struct("3i")


class Template:
    """Made before the service is loaded, to see what loading does that leaves no other trace."""

    def __init__(self, own_modules: Iterable[str]) -> None:
        self._own_modules, self._own_files = own_modules, _open_files()
        self._seeded: dict[str, bool] = {}
        self._temporary: list[str] = []
        self._originals: list[tuple[ModuleType, str, object]] = []
        self._awaited = {name for name in _WATCHED if name not in sys.modules}
        for name in _WATCHED.keys() - self._awaited:
            self._watch(sys.modules[name])
        sys.meta_path.insert(0, self)

    def why_not(self) -> str:
        """What forked workers would wrongly share or lack, if anything. Call it once."""
        sys.meta_path.remove(self)
        for module, name, original in self._originals:
            setattr(module, name, original)
        gc.collect()
        if (threads := len(os.listdir("/proc/self/task"))) > 1:
            return f"it runs {threads} threads"
        if _has_children():
            return "it has started another process"
        for descriptor, path in _open_files().items():
            if descriptor not in self._own_files:
                return f"it holds {'a socket' if path.startswith('socket:') else path} open"
        for path in filter(os.path.exists, self._temporary):
            return f"it has made the temporary {path}"
        with open("/proc/self/maps", errors="replace") as maps:
            if any(line.split()[1][1::2] == "ws" for line in maps):
                return "it holds shared writable memory"
        for module in filter(None, map(sys.modules.get, self._own_modules)):
            for name, value in vars(module).items():
                if _draws_by_itself(value):
                    return f"its random generator `{name}` would draw the same in every worker"
        return ""

    def serve(self, line: Line) -> Line:
        """Fork at each order. It returns only in a new worker, with that worker's line."""
        # The collector would otherwise write to every object, and so copy every page.
        gc.freeze()
        drawn = sys.modules["random"].getstate() if self._seeded.get("random") else None
        on_child = _signal.signal(_signal.SIGCHLD, _signal.SIG_IGN)
        orders = _socket.socket(fileno=os.dup(line.orders))
        while True:
            order, extras, _, _ = orders.recvmsg(ORDER.size, _socket.CMSG_SPACE(_DESCRIPTORS.size))
            if not order:
                raise EOFError
            connection, log, tally = descriptors = _DESCRIPTORS.unpack(extras[0][2])
            if not os.fork():
                break
            for descriptor in descriptors:
                os.close(descriptor)
        os.setsid()
        orders.close()
        line.close()
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        for descriptor in (connection, tally):
            os.set_inheritable(descriptor, False)
        _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        supervise(connection, tally)
        _signal.signal(_signal.SIGCHLD, on_child or _signal.SIG_DFL)
        for name in _SEEDS:
            if name in sys.modules and not self._seeded.get(name):
                sys.modules[name].seed()
        if drawn:  # Python seeds this one anew in every child.
            sys.modules["random"].setstate(drawn)
        return Line(connection, connection, tally)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """As a finder, it has a watched module's functions wrapped as soon as that is imported."""
        if name not in self._awaited:
            return None
        from importlib.util import find_spec

        self._awaited.remove(name)
        spec = find_spec(name)
        self._awaited.add(name)
        if spec is not None and spec.loader is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_watch(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    self._watch(module)

            loader.exec_module = execute_and_watch
        return spec

    def _watch(self, module: ModuleType) -> None:
        def noting(original: Callable[..., Any]) -> Callable[..., Any]:
            def call(*arguments: Any, **options: Any) -> Any:
                result = original(*arguments, **options)
                if module.__name__ in _SEEDS:
                    given = (*arguments, *options.values(), None)[0]
                    self._seeded[module.__name__] = given is not None
                else:
                    self._temporary.append(result[1] if isinstance(result, tuple) else result)
                return result

            return call

        for name in _WATCHED[module.__name__]:
            if original := getattr(module, name, None):
                self._originals.append((module, name, original))
                setattr(module, name, noting(original))


def _open_files() -> dict[str, str]:
    links = {name: f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")}
    return {name: os.readlink(link) for name, link in links.items() if os.path.lexists(link)}


def _has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _draws_by_itself(value: Any) -> bool:
    """Whether it is a generator that a fresh process might have seeded from the system."""
    kind = type(value)
    if kind.__name__ == "Generator" and str(kind.__module__).startswith("numpy.random"):
        entropy = getattr(value.bit_generator._seed_seq, "entropy", 0)
        return isinstance(entropy, int) and entropy >= 2**64
    return (kind.__module__, kind.__name__) in (
        ("random", "Random"),
        ("numpy.random.mtrand", "RandomState"),
    )
