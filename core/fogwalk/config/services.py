"""A service as its node's owner describes it."""

import os
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator

from fogwalk.config.schema import Interval, Memory, Table
from fogwalk.errors import BadInput


def _check_function(text: str) -> str:
    if not re.fullmatch(r"([\w.]+|.+\.py):\w+", text):
        raise BadInput(f"{text!r} names no function; write module:function or file.py:function")
    return os.path.expanduser(text)


def _check_mount(text: str) -> str:
    if not re.fullmatch(r"[^:]+:/[^:]*", text):
        raise BadInput(f"{text!r} is not a mount; write host/path:/container/path")
    return os.path.expanduser(text)


_Path = Annotated[str, AfterValidator(os.path.expanduser)]


class ServiceTable(Table):
    function: Annotated[str, AfterValidator(_check_function)]
    #: Where a worker starts, and where a relative `function` or mount starts from.
    folder: _Path = "."
    timeout_s: Interval = 600.0
    setup_timeout_s: Interval = 120.0
    interpreter: _Path | None = None
    image: str | None = None
    memory_bits: Memory | None = None
    threads: Annotated[int, Field(ge=1, le=1024)] = 1
    mounts: list[Annotated[str, AfterValidator(_check_mount)]] = Field([])
    gpu: bool = False
    fork: bool = True
    confine: bool = True

    @property
    def needs_container(self) -> bool:
        return bool(self.image or self.mounts)

    @model_validator(mode="before")
    @classmethod
    def _short_form(cls, value: Any) -> Any:
        return {"function": value} if isinstance(value, str) else value


#: Every worker carries these itself.
BUILT_IN = {name: ServiceTable(function=f"fogwalk:{name}") for name in ("burn", "echo")}


def anchored(entry: Any, folder: Path) -> Any:
    """A service as a file gave it, with its paths taken from where that file is."""
    entry = {"function": entry} if isinstance(entry, str) else entry
    if not isinstance(entry, dict):
        return entry
    own, interpreter = entry.get("folder", "."), entry.get("interpreter")
    if isinstance(own, str):
        entry = entry | {"folder": os.path.realpath(folder / os.path.expanduser(own))}
    # A bare name is looked for on the PATH. A link must stay one, as that is how a venv is found.
    if isinstance(interpreter, str) and "/" in interpreter and not entry.get("image"):
        entry = entry | {"interpreter": str(folder / os.path.expanduser(interpreter))}
    return entry
