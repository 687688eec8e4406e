"""One version of a service's code: its own source files, as they were at one moment.

These are the named file, and each module that it imports from its own folder, directly or not.
Every worker is given this source, so an edit changes nothing until the files are read again.
"""

import ast
import hashlib
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fogwalk.config import limits
from fogwalk.config.services import BUILT_IN, ServiceTable
from fogwalk.config.text import read_small
from fogwalk.errors import BadInput

_HASH_CHARACTERS = 12
_INIT = "__init__.py"


@dataclass
class Code:
    name: str
    service: ServiceTable
    #: A hash, which is empty for a built-in service.
    version: str = ""
    module: str = ""
    #: Where its own modules are looked for.
    roots: list[Path] = field(default_factory=list)
    sources: dict[str, tuple[Path, bytes]] = field(default_factory=dict)
    #: Why it could not be read, if so.
    problem: str = ""

    @property
    def built_in(self) -> bool:
        return any(self.service.function == each.function for each in BUILT_IN.values())

    @property
    def folder(self) -> Path:
        return Path(self.service.folder).absolute()

    @classmethod
    def read(cls, name: str, service: ServiceTable) -> "Code":
        code = cls(name, service)
        if not code.built_in:
            try:
                code._read()
            except (BadInput, OSError) as error:
                code.problem = str(error)
        return code

    @property
    def stale(self) -> bool:
        """Whether reading it again may give something else."""
        try:
            files = (each for each in self.sources.values() if each[1] or each[0].exists())
            return bool(self.problem) or any(path.read_bytes() != held for path, held in files)
        except OSError:
            return True

    def _read(self) -> None:
        source, _, function = self.service.function.rpartition(":")
        if source.endswith(".py"):
            file: Path | None = self.folder / source
        else:
            file = _locate(self.folder, source)
        if file is None:
            self.module, texts = source, _installed(source, self.service)
        else:
            self._read_from(file, source)
            texts = {name: text for name, (_, text) in self.sources.items()}
        digest = hashlib.sha256(function.encode())
        for name, text in sorted(texts.items()):
            # A checkout on another system has the same code, whatever ends its lines.
            digest.update(repr((name, text.replace(b"\r\n", b"\n"))).encode())
        self.version = digest.hexdigest()[:_HASH_CHARACTERS]

    def _read_from(self, file: Path, source: str) -> None:
        place = file.parent if file.name == _INIT else file.with_suffix("")
        if source.endswith(".py"):
            root = place.parent
            while (root / _INIT).is_file() and root != root.parent:
                root = root.parent
            reach = max((level for level, _ in _imports(_text(file))), default=0)
            root = min(root, file.parents[min(reach, len(file.parents) - 1)])
            self.roots = list(dict.fromkeys([file.parent, root]))
        else:
            root = self.folder
            self.roots = [root]
        parts = place.relative_to(root).parts
        names = [part.replace(".", "_") for part in parts]
        if names[0] in sys.stdlib_module_names:
            names[0] += "_service"
        self.module = ".".join(names)
        found = [(self.module, file)]
        while found:
            name, file = found.pop()
            if name not in self.sources:
                self.sources[name] = (
                    file,
                    _text(file) if file.name != _INIT or file.exists() else b"",
                )
                found += self._needed_by(name, file)
            if len(self.sources) > limits.SOURCE_FILES:
                raise BadInput(f"it has over {limits.SOURCE_FILES} source files; install them")

    def _needed_by(self, name: str, file: Path) -> Iterator[tuple[str, Path]]:
        names, is_package = name.split("."), file.name == _INIT
        if len(names) > 1:
            yield ".".join(names[:-1]), file.parents[is_package] / _INIT
        package = names if is_package else names[:-1]
        for level, dotted in _imports(self.sources[name][1]):
            if not level:
                places: list[tuple[list[str], Path]] = [([], root) for root in self.roots]
            elif level <= len(package):
                places = [(package[: len(package) - level + 1], file.parents[level - 1])]
            else:
                continue
            for above, folder in places:
                found, full = _locate(folder, dotted), ".".join([*above, dotted])
                # In `select.py`, `import select` means the standard library's.
                if found is not None and f"{full}_service" != self.module:
                    yield full, found
                    break


def _text(file: Path) -> bytes:
    return read_small(file, limits.SOURCE_BYTES)


def _locate(folder: Path, dotted: str) -> Path | None:
    place = folder.joinpath(*dotted.split("."))
    return next((f for f in (place / _INIT, Path(f"{place}.py")) if f.is_file()), None)


def _installed(dotted: str, service: ServiceTable) -> dict[str, bytes]:
    """A module from outside the folder is loaded as usual, and only its own file is hashed."""
    ours = service.interpreter is None and service.image is None
    files = (_locate(Path(entry), dotted) for entry in sys.path if ours)
    file = next(filter(None, files), None)
    return {dotted: _text(file) if file else b""}


def _imports(text: bytes) -> Iterator[tuple[int, str]]:
    """Every name that may be a module, with the number of dots before it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return  # The worker reports it, unless its own Python can read it.
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = f"{node.module}." if node.module else ""
            yield from ((node.level, start + alias.name) for alias in node.names)
            if node.module:
                yield node.level, node.module
