"""A testbed's Docker objects: one internal network, one volume, and labelled containers."""

import asyncio
import contextlib
import time
from collections import Counter
from typing import Any

import docker
from docker.errors import DockerException

from fogwalk.errors import FogwalkError
from fogwalk_emulator.testbed.plan import HUB, Plan
from fogwalk_node.containers import OWNER_LABEL, RUN_LABEL, is_dead, owner, sweep
from fogwalk_node.settings import IMAGE

#: Where the engine has its socket, which Docker Desktop also offers to containers.
SOCKET = "/var/run/docker.sock"
STATE = "/testbed"
HUB_NAME = "emulator"
_MEMBER = (
    "import os; from fogwalk_emulator.testbed.members.member import run_launched;"
    "run_launched(os.environ.pop('INVITATION'), '/tmp/invite')"
)


def labels(run_id: str) -> dict[str, str]:
    return {RUN_LABEL: run_id, OWNER_LABEL: owner()}


def hub_command(plan: Plan) -> list[str]:
    """Makes the network and the volume. Only the hub may change a network's settings."""
    name = f"fogwalk-{plan.run_id}"
    with contextlib.closing(docker.from_env()) as client:
        client.networks.create(name, internal=True, labels=plan.labels)
        client.volumes.create(name, labels=plan.labels)
    mounts = [f"{name}:{STATE}", f"{SOCKET}:{SOCKET}", *(f"{p}:{p}:ro" for p in plan.mounts)]
    return [
        *("docker", "run", "--rm", "--interactive", "--init", "--log-driver=none", "--user=0"),
        *("--cap-drop=ALL", "--cap-add=NET_ADMIN", "--cap-add=DAC_OVERRIDE"),
        *(f"--network={name}", f"--network-alias={HUB_NAME}", "--entrypoint=python3"),
        *(f"--label={key}={value}" for key, value in plan.labels.items()),
        *(f"--volume={mount}" for mount in mounts),
        *(IMAGE, "-c", HUB),
    ]


def probe_command() -> list[str]:
    options = ["--rm", "--network=none", "--user=0", "--cap-add=NET_ADMIN", "--entrypoint=sh"]
    return ["docker", "run", *options, IMAGE]


class Containers:
    """Starts members as containers. A node gets the engine's socket, to start its workers."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._client = plan, docker.from_env(max_pool_size=32)

    async def launch(self, role: str, invitation: str) -> "_Container":
        plan = self._plan
        name = f"fogwalk-{plan.run_id}"
        mounts = [f"{name}:{STATE}", *(f"{path}:{path}:ro" for path in plan.mounts)]
        options: dict[str, Any] = {
            "entrypoint": ["python3", "-c", _MEMBER],
            "environment": {
                "INVITATION": invitation,
                "FOGWALK_RUN": plan.run_id,
                "PYTHONPATH": ":".join(plan.python_path),
            },
            "volumes": mounts + [f"{SOCKET}:{SOCKET}"] * (role == "node"),
            "cap_drop": ["ALL"],
            "cap_add": ["DAC_OVERRIDE"],
            "user": "0",
            "init": True,
            "network": name,
            "labels": plan.labels,
            "auto_remove": True,
        }
        try:
            run: Any = self._client.containers.run
            return _Container(await asyncio.to_thread(run, IMAGE, detach=True, **options))
        except (DockerException, OSError) as error:
            raise FogwalkError(f"Docker did not start a {role}: {error}") from None


class _Container:
    def __init__(self, container: Any) -> None:
        self._container = container

    async def signal(self, name: str) -> None:
        container = self._container
        action = {"SIGSTOP": container.pause, "SIGCONT": container.unpause}.get(name)
        with contextlib.suppress(DockerException):
            await asyncio.to_thread(action or (lambda: container.remove(force=True)))


def remove_run(run_id: str) -> Counter[str]:
    removed: Counter[str] = Counter()
    mine = {"label": f"{RUN_LABEL}={run_id}"}
    with contextlib.suppress(DockerException, OSError), docker.from_env().api as engine:
        seen = set()
        # A node may start a worker just before it goes, and a removal under way takes a moment.
        for _ in range(100):
            if not (containers := engine.containers(all=True, filters=mine)):
                break
            for container in containers:
                seen.add(container["Id"])
                with contextlib.suppress(DockerException):
                    engine.remove_container(container["Id"], force=True)
            time.sleep(0.1)
        removed["containers"] = len(seen)
        for network in engine.networks(filters=mine):
            engine.remove_network(network["Id"])
            removed["networks"] += 1
        for volume in engine.volumes(mine)["Volumes"] or ():
            engine.remove_volume(volume["Name"])
            removed["volumes"] += 1
    return removed


def remove_orphans() -> Counter[str]:
    """What outlived even its run's folder, as after a reboot; and a killed node's workers."""
    removed: Counter[str] = Counter()
    with contextlib.suppress(DockerException, OSError), docker.from_env().api as engine:
        for volume in engine.volumes({"label": OWNER_LABEL})["Volumes"] or ():
            if is_dead(volume["Labels"][OWNER_LABEL]):
                removed += remove_run(volume["Labels"][RUN_LABEL])
        removed["containers"] += sweep(engine)
    return +removed
