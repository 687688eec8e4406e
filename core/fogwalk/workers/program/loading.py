"""Loading a service from the source that the daemon read, whatever its files hold by now."""

from __future__ import annotations

import os
import sys

from .burn import DEFAULT_CYCLES, burn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def load(plan: dict[str, Any]) -> Callable[..., Any]:
    """The service, once `setup()` has run. `burn` takes the task's cycles too."""
    if plan["function"] == "fogwalk:echo":
        return lambda payload: payload
    if plan["function"] == "fogwalk:burn":
        burn(b"", 1)  # Imports hashlib now, and not in the first task's time.
        per_cycle = plan["rounds_per_cycle"]
        return lambda payload, cycles: burn(payload, int((cycles or DEFAULT_CYCLES) * per_cycle))
    # After the standard library, so that a stray `select.py` replaces nothing in it.
    standard = os.path.dirname(os.__file__)
    after = max((at for at, entry in enumerate(sys.path) if entry == standard), default=-1) + 1
    after += sys.path[after : after + 1] == [os.path.join(standard, "lib-dynload")]
    sys.path[after:after] = plan["roots"]
    sys.meta_path.insert(0, _Sources(plan["sources"]))
    __import__(plan["module"])
    module = sys.modules[plan["module"]]
    target: Callable[..., Any] = getattr(module, plan["function"].rpartition(":")[2])
    if not callable(target):
        raise TypeError(f"{plan['function']} is {type(target).__name__}, not a function or a class")
    if callable(getattr(module, "setup", None)) and hasattr(begun := module.setup(), "__await__"):
        import asyncio

        asyncio.run(begun)
    return target


class _Sources:
    """Finds and loads the service's own modules. Each has a path, and its source."""

    def __init__(self, sources: dict[str, tuple[str, bytes]]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._sources:
            return None
        from importlib.machinery import SourceFileLoader
        from importlib.util import spec_from_file_location

        file, source = self._sources[name]

        class Loader(SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                exec(compile(source, file, "exec", dont_inherit=True), module.__dict__)

            def get_data(self, path: str) -> bytes:
                return source if path == file else super().get_data(path)

        return spec_from_file_location(name, file, loader=Loader(name, file))
