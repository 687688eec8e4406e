"""A service's values on the command line: JSON and .npy in, and JSON or .npy out."""

import base64
import io
import json
import re
import sys
from pathlib import Path
from typing import Any

from fogwalk.config import limits
from fogwalk.config.text import read_small
from fogwalk.errors import BadInput

_NPY = b"\x93NUMPY"


def parse(words: tuple[str, ...]) -> tuple[list[Any], dict[str, Any]]:
    positional, keywords = [], {}
    for word in words:
        if named := re.fullmatch(r"([^\W\d]\w*)=(.*)", word, re.DOTALL):
            if named[1] in keywords:
                raise BadInput(f"{named[1]} is given twice")
            keywords[named[1]] = _value(named[2])
        else:
            positional.append(_value(word))
    return positional, keywords


def as_json(value: Any) -> Any:
    """Arrays become lists, and bytes become base 64."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {_key(as_json(key)): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and value - value:  # JSON has no NaN and no infinity.
        return str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def as_npy(value: Any) -> bytes:
    import numpy as np

    try:
        np.save(file := io.BytesIO(), value, allow_pickle=False)
    except ValueError:
        raise BadInput(f"the result is a {type(value).__name__}, which .npy cannot hold") from None
    return file.getvalue()


def _key(key: Any) -> str:
    return key if isinstance(key, str) else json.dumps(key)


def _value(word: str) -> Any:
    if word == "-":
        return _content("standard input", sys.stdin.buffer.read(limits.PAYLOAD_BYTES + 1))
    if word.startswith("@"):
        return read_small(Path(word[1:]).expanduser(), limits.PAYLOAD_BYTES)
    if word.lower().endswith((".json", ".npy")):
        return _content(word, read_small(Path(word).expanduser(), limits.PAYLOAD_BYTES))
    if word in ("True", "False", "None"):
        return {"True": True, "False": False}.get(word)
    try:
        return _json(repr(word[:40]), word)
    except BadInput:
        if word.lstrip().startswith(("[", "{", '"')):
            raise
        return word


def _content(name: str, data: bytes) -> Any:
    if len(data) > limits.PAYLOAD_BYTES:
        raise BadInput(f"{name}: larger than the limit of {limits.PAYLOAD_BYTES:,} bytes")
    if not data.startswith(_NPY):
        if name.lower().endswith(".npy"):
            raise BadInput(f"{name}: not a .npy file; write it with numpy.save")
        return _json(name, data)
    import numpy as np

    try:
        return np.load(io.BytesIO(data), allow_pickle=False)
    except Exception as error:  # NumPy raises several kinds for a damaged header.
        raise BadInput(f"{name}: cannot be read as an array: {error}") from None


def _json(name: str, text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except UnicodeDecodeError:
        raise BadInput(f"{name}: not UTF-8 text; save it as that") from None
    except RecursionError:
        raise BadInput(f"{name}: nested too deeply") from None
    except ValueError as error:
        raise BadInput(f"{name}: not JSON: {error}") from None
