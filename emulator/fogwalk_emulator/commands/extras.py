"""The optional parts of an install."""

import importlib.util

_MODULES = {"lab": ("jinja2", "matplotlib", "scipy", "tomli_w"), "cluster": ("distributed",)}


def missing(extra: str) -> str | None:
    """The command that installs an extra, unless it is here."""
    if all(map(importlib.util.find_spec, _MODULES[extra])):
        return None
    return f"pip install 'fogwalk[{extra}]'"
