"""A scenario as a compose testbed.

Devices and nodes are on separate internal networks, and only the emulator and the broker are on
both. So every link crosses the emulator's container, which alone may change network settings.
"""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from fogwalk.config import plugins
from fogwalk.errors import BadInput
from fogwalk.store.files import write_whole
from fogwalk_emulator.links.shaping import SYSCTLS
from fogwalk_emulator.results.recording import open_world
from fogwalk_emulator.testbed import host, image
from fogwalk_emulator.testbed.engine import SOCKET
from fogwalk_emulator.testbed.launcher import INVITES
from fogwalk_emulator.world.scenario import Variant
from fogwalk_node.settings import IMAGE

_MARK = "# Written by `fogwalk compose`"
_GRANT = """# With this file, a switch starts a real container:
#   docker compose -f compose.yaml -f compose.docker.yaml up
# It gives each node the Docker socket. Whoever controls a node then has root on this host.
# For rootless Docker, set DOCKER_SOCKET to the path of its socket.
"""


def _service_name(role: str, name: str) -> str:
    """Compose allows fewer characters than fogwalk, and no capitals."""
    return f"{role}-" + re.sub(r"[^a-z0-9-]", lambda found: f"_{ord(found[0]):x}", name)


def _literal(value: Any) -> Any:
    """Compose would read a $ as the start of a variable."""
    if isinstance(value, dict):
        return {key: _literal(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_literal(inner) for inner in value]
    return value.replace("$", "$$") if isinstance(value, str) else value


def _members(source: str, variants: list[Variant]) -> dict[str, str]:
    if not all(variant.scenario.nodes for variant in variants):
        raise BadInput(f"{source}: a compose testbed needs a scenario that lists its [[nodes]]")
    worlds = [open_world(v.scenario) for v in variants]
    host.check(worlds, "compose", None)
    return {
        name: "node" if name in world.nodes else "device"
        for world in worlds
        for name in world.members
    }


def _own_files(source: str, variants: list[Variant], out: Path) -> list[dict[str, Any]]:
    """Containers see the scenario's folder, so whatever it names must be in there."""
    if not Path(source).is_file():
        return []
    folder = Path(source).resolve().parent
    for scenario in (variant.scenario for variant in variants):
        files = [plugins.file_of(spec) for spec in (*scenario.policies, *scenario.bidders)]
        files += [kind.files for kind in scenario.kinds] + [scenario.link.trace]
        for path in filter(None, (*files, *(s.folder for s in scenario.services.values()))):
            if not Path(path).is_relative_to(folder):
                raise BadInput(f"{source}: containers cannot see {path}; move it into {folder}")
    return [
        {"type": "bind", "source": _from(out, folder), "target": "/scenario", "read_only": True}
    ]


def _from(out: Path, path: Path) -> str:
    relative = os.path.relpath(path, out.resolve())
    return relative if relative.startswith(".") else f"./{relative}"


def write(source: str, variants: list[Variant], out: Path) -> list[Path]:
    members, own = _members(source, variants), _own_files(source, variants, out)
    common = {"image": IMAGE, "user": "0", "init": True, "cap_drop": ["ALL"]}
    common |= {"security_opt": ["no-new-privileges"]} | (
        {"working_dir": "/scenario"} if own else {}
    )
    root = image.checkout()
    build = (
        {"build": {"context": _from(out, root), "dockerfile": "deploy/Dockerfile"}} if root else {}
    )
    scenario = f"./{Path(source).name}" if own else source
    services: dict[str, Any] = {
        "emulator": common
        | build
        | {
            "command": ["emulate", scenario, "--compose=/compose.yaml", "--out=/results"],
            "cap_add": ["NET_ADMIN", "DAC_OVERRIDE", "CHOWN"],
            "sysctls": {f"net.ipv4.{key}": value for key, value in SYSCTLS.items()},
            "networks": ["devices", "nodes"],
            "volumes": [
                f"invites:{INVITES}",
                "./results:/results",
                "./compose.yaml:/compose.yaml:ro",
                *own,
            ],
        }
    }
    for name, role in {"broker": "broker", **members}.items():
        services[name if role == "broker" else _service_name(role, name)] = common | {
            "command": ["join", "--once", f"{INVITES}/{name}.invite"],
            "cap_add": ["DAC_OVERRIDE"],
            "depends_on": ["emulator"],
            "networks": ["devices", "nodes"] if role == "broker" else [f"{role}s"],
            "volumes": [f"invites:{INVITES}:ro", *own],
        }
    testbed = {
        "services": services,
        "networks": {name: {"internal": True} for name in ("devices", "nodes")},
        "volumes": {"invites": {}},
    }
    with_socket = {
        "environment": {"FOGWALK_WORKERS": "container"},
        "volumes": [f"${{DOCKER_SOCKET:-{SOCKET}}}:{SOCKET}"],
    }
    nodes = [_service_name(role, name) for name, role in members.items() if role == "node"]
    files = {
        out / "compose.yaml": (
            "# Run `docker compose up` here. Results go to ./results.\n",
            _literal(testbed),
        ),
        out / "compose.docker.yaml": (_GRANT, {"services": dict.fromkeys(nodes, with_socket)}),
    }
    for path in filter(Path.exists, files):
        if not path.read_bytes().startswith(_MARK.encode()):
            raise BadInput(f"{path} was not written by fogwalk; move it, or use --out")
    for path, (comment, content) in files.items():
        text = yaml.safe_dump(content, sort_keys=False, default_flow_style=None, width=99)
        write_whole(path, f"{_MARK}. Change the scenario, and write it again.\n{comment}{text}")
    return list(files)
