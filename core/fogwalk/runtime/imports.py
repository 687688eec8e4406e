"""Sparing a daemon the 3 MiB of modules that its libraries import and do not use.

paho imports `urllib.request` to look for a SOCKS proxy, and pydantic `importlib.metadata` to look
for plugins. Each brings the email package and more. shutil imports the compressors only to see
that they exist.
"""

import importlib
import sys
import urllib
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    """It stands in for a module until something is asked of it that it lacks."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def defer_unused() -> None:
    """For a process of our own only, as pydantic then loads no plugins."""
    request, plugins = _Deferred("urllib.request"), _Deferred("pydantic.plugin._loader")
    vars(plugins)["get_plugins"] = tuple
    vars(urllib).setdefault("request", request)
    for module in request, plugins, _Deferred("bz2"), _Deferred("lzma"):
        sys.modules.setdefault(module.__name__, module)
