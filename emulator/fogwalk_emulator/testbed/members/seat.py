"""What every role is handed, and how the emulator's settings are fitted to this machine."""

import contextlib
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fogwalk.config import plugins, units
from fogwalk.errors import BadInput
from fogwalk.fleet.credentials import Credentials
from fogwalk.workers.speed import measure_rounds_per_s
from fogwalk_emulator.testbed.members.line import Line


@dataclass
class Seat:
    own: Credentials
    line: Line
    state: Path
    #: Closed when the role ends.
    stack: contextlib.AsyncExitStack

    def fitted(self, settings: dict[str, Any], digests: dict[str, str]) -> dict[str, Any]:
        settings = settings | {"invite": str(self.own.path)}
        for kind, digest in digests.items():
            settings[kind] = _found(settings[kind], digest)
        for service in settings["services"].values():
            if isinstance(service, dict) and not Path(service["folder"]).is_dir():
                service["folder"] = "."
        if settings.pop("external"):
            # A cycle is the same work on every machine, so a slower one cannot keep the clock.
            rate = measure_rounds_per_s()
            core_hz = units.hertz(settings["core"]) * rate / settings["burn_rate"]
            clock_hz = min(core_hz, units.hertz(settings["clock"]))
            settings |= {"burn_rate": rate, "core": f"{core_hz} Hz", "clock": f"{clock_hz} Hz"}
        return settings


def _found(spec: str, digest: str) -> str:
    """No code travels: another machine needs its own copy of a plug-in's file."""
    file = plugins.file_of(spec)
    if file is None:
        return spec
    for path in (Path(file), Path(Path(file).name)):
        with contextlib.suppress(OSError):
            if hashlib.sha256(path.read_bytes()).hexdigest() == digest:
                return spec.replace(file, str(path.absolute()), 1)
    raise BadInput(f"copy the emulator's {Path(file).name} into {Path.cwd()}")
