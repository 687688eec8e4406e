"""Versioned state on disk. A full disk or a torn file costs memory of the past, never a task."""

import json
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fogwalk.errors import FogwalkError
from fogwalk.store.files import set_aside, write_whole

FORMAT = 1
log = logging.getLogger("fogwalk")


def newer_format(path: Path, version: object) -> FogwalkError:
    return FogwalkError(f"{path}: format {version!r} is newer than this fogwalk; upgrade it")


def report_damage(path: Path, error: Exception) -> None:
    try:
        log.warning("%s is damaged (%s); kept as %s", path, error, set_aside(path).name)
    except OSError as second:
        log.warning("%s is damaged (%s), and cannot be moved (%s)", path, error, second)


class StateFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._written = ""

    def load(self, restore: Callable[[dict[str, Any]], object]) -> bool:
        """Hand the saved state to `restore`. False if that failed, perhaps halfway."""
        try:
            saved = json.loads(self.path.read_bytes())
            if saved["format"] <= FORMAT:
                restore(saved)
                return True
        except FileNotFoundError:
            return True
        except Exception as error:
            report_damage(self.path, error)
            return False
        raise newer_format(self.path, saved["format"])

    def save(self, state: dict[str, Any]) -> None:
        try:
            text = json.dumps({"format": FORMAT, **state})
            if text != self._written:
                write_whole(self.path, text, private=True)
                self._written = text
        except (OSError, TypeError, ValueError) as error:
            log.warning("could not save %s: %s", self.path, error)
