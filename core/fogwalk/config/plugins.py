"""Policies and bidders by name: `agfs,c=3`, `module:Class` or `./file.py:Class,key=value`."""

import hashlib
import importlib
import importlib.util
import inspect
import random
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

from fogwalk.config.schema import read_value
from fogwalk.errors import BadInput, suggest

T = TypeVar("T")


def split(spec: str) -> tuple[str, dict[str, Any]]:
    """The class's name and its parameters."""
    target, *settings = re.split(r"\s*,\s*(?=\w+\s*=)", spec.strip())
    pairs = (setting.split("=", 1) for setting in settings)
    return target, {key.strip(): read_value(value.strip()) for key, value in pairs}


def file_of(spec: str) -> str | None:
    file = split(spec)[0].rpartition(":")[0]
    return file if file.endswith(".py") else None


def anchored(spec: str, folder: Path) -> str:
    """The same class, named so that it loads from any working directory."""
    file = file_of(spec)
    return spec.replace(file, str((folder / file).resolve()), 1) if file else spec


def label(spec: str) -> str:
    """What results call it: the spec less any folder, or what its `label=` says."""
    if given := re.search(r",\s*label\s*=\s*(\S.*?)\s*(?=,\s*\w+\s*=|$)", spec, re.DOTALL):
        return given[1]
    file = file_of(spec)
    return spec.replace(file, Path(file).name, 1) if file else spec


class Registry(Generic[T]):
    def __init__(self, kind: str, base: type[T], built_in: Mapping[str, str]) -> None:
        self.kind, self.base, self.built_in = kind, base, built_in

    def make(self, spec: str, rng: random.Random) -> T:
        found: Any = self._find(spec)
        parameters = split(spec)[1]
        known = list(inspect.signature(found).parameters)[1:]
        if "label" not in known:
            parameters.pop("label", None)
        try:
            made: T = found(rng, **parameters)
        except (TypeError, ValueError) as error:
            takes = f"it takes {', '.join(known) or 'no parameters'}"
            raise BadInput(f"{self.kind} {spec!r}: {error}; {takes}") from None
        return made

    def source(self, spec: str) -> Path:
        return Path(inspect.getfile(self._find(spec)))

    def digest(self, spec: str) -> str:
        """Empty for a class that has no file, as in a notebook."""
        try:
            return hashlib.sha256(self.source(spec).read_bytes()).hexdigest()
        except (OSError, TypeError):
            return ""

    def _find(self, spec: str) -> type[T]:
        target = split(spec)[0]
        module, _, name = self.built_in.get(target.lower(), target).rpartition(":")
        if not module:
            raise BadInput(f"unknown {self.kind} {target!r}; {suggest(target, self.built_in)}")
        try:
            found = getattr(_load(module), name)
        except Exception as error:
            problem = f"{type(error).__name__}: {error}"
            raise BadInput(f"{self.kind} {target!r} does not load: {problem}") from None
        if not (isinstance(found, type) and issubclass(found, self.base)):
            base = f"{self.base.__module__.removesuffix('.base')}.{self.base.__name__}"
            raise BadInput(f"{self.kind} {target!r} must be a subclass of {base}")
        return found


def _load(module: str) -> ModuleType:
    if not module.endswith(".py"):
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        return importlib.import_module(module)
    path = Path(module).resolve()
    name = "fogwalk_plugin_" + hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None
        # The file may import its neighbours, as a script would.
        sys.path.append(str(path.parent))
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
