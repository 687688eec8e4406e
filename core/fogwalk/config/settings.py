"""A daemon's settings: flags beat FOGWALK_* variables, which beat the TOML files."""

import os
import re
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field

from fogwalk.config import paths, plugins
from fogwalk.config.schema import (
    Clock,
    Energy,
    MemberName,
    Name,
    Power,
    Table,
    read_toml,
    validated,
)
from fogwalk.config.services import BUILT_IN, ServiceTable, anchored
from fogwalk.errors import BadInput, suggest

S = TypeVar("S", bound="MemberSettings")


def _words(value: Any) -> Any:
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _services(value: Any) -> Any:
    """`name=module:function`, `module:function` or a built-in's name, as well as a table."""
    if not isinstance(words := _words(value), list | tuple):
        return words
    services = {}
    for word in map(str, words):
        name, _, function = word.rpartition("=")
        services[name or function.rpartition(":")[2]] = BUILT_IN.get(function, function)
    return services


Words = BeforeValidator(_words)


class MemberSettings(Table):
    name: MemberName | None = Field(None, description="Default: the invitation's, or the host's.")
    invite: str | None = Field(None, description="The file from `fogwalk fleet invite`.")
    broker: str | None = Field(None, description="mqtt://host:port or mqtts://host:port.")
    broker_ca: str | None = Field(
        None, description="For a TLS broker that is not the fleet's: a CA file, or `system`."
    )
    services: Annotated[dict[Name, ServiceTable], BeforeValidator(_services)] = Field(
        {},
        max_length=128,
        description="NAME=module:function or NAME=file.py:function, to run here. Repeatable.",
    )
    reload: bool = Field(False, description="Load a service again when its files change.")
    clock_hz: Clock | None = Field(None, description="A slot's speed. Default: full speed.")
    core_hz: Clock | None = Field(None, description="What one core counts as. Default: measured.")
    burn_rate: float | None = Field(
        None, gt=0, description="Rounds of `burn` a second on one core. Default: measured."
    )
    send_power_w: Power = Field(1.0, description="Modelled power while sending.")
    energy_j: Energy | None = Field(None, description="A modelled battery's capacity.")
    bidder: str = Field("value", description="A name, module:Class or ./file.py:Class.")
    seed: int | None = Field(None, description="Makes decisions repeatable.")
    metrics: str | None = Field(None, description="Serve Prometheus metrics on [HOST:]PORT.")


def host_name() -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "-", socket.gethostname().split(".")[0]).strip("_-")[:56]
    return name if name and name != "local" else "host"


def load(kind: type[S], section: str, flags: Mapping[str, Any]) -> S:
    keys = {field.alias or name for name, field in kind.model_fields.items()}
    values: dict[str, Any] = {}

    def layer(given: Mapping[str, Any], where: str) -> None:
        """Each layer is checked by itself, so that an error names where the value came from."""
        services = values.get("services", {}) | validated(kind, given, where).services
        values.update(given, services=services)

    named = flags.get("config") or os.environ.get("FOGWALK_CONFIG")
    for path in (
        [Path(os.path.expanduser(named))] if named else filter(Path.exists, paths.settings_files())
    ):
        layer(_section(path, section), f"{path} [{section}]")
    for key in sorted(keys):
        if value := os.environ.get(variable := f"FOGWALK_{key.upper()}"):
            layer({key: value}, variable)
    layer({k: v for k, v in flags.items() if v is not None and v != () and k != "config"}, "")
    return validated(kind, values, "")


def _section(path: Path, section: str) -> dict[str, Any]:
    """Keys above the sections are for both daemons. Paths are relative to the file."""
    written = read_toml(path)
    shared = {field.alias for field in MemberSettings.model_fields.values()}
    for key in written.keys() - {*shared, "agent", "node"}:
        hint = suggest(key, ["agent", "node", *map(str, shared)])
        raise BadInput(f"{path}: {key}: unknown outside [agent] and [node]; {hint}")
    own = written.get(section, {})
    if not isinstance(own, dict):
        raise BadInput(f"{path}: {section} must be a section, [{section}]")
    values = {key: value for key, value in written.items() if key in shared} | own
    folder = path.absolute().parent
    for key in ("invite", "broker_ca"):
        if isinstance(given := values.get(key), str) and (key, given) != ("broker_ca", "system"):
            values[key] = str(folder / os.path.expanduser(given))
    for key in ("policy", "bidder"):
        if isinstance(given := values.get(key), str):
            values[key] = plugins.anchored(os.path.expanduser(given), folder)
    if isinstance(services := _services(values.get("services")), dict):
        values["services"] = {name: anchored(entry, folder) for name, entry in services.items()}
    return values
