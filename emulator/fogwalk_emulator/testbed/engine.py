"""A testbed's Docker objects: one internal network, one volume, and labelled containers."""

import asyncio
import contextlib
import socket
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import docker
from docker.errors import APIError, DockerException

from fogwalk.errors import FogwalkError
from fogwalk_emulator.links.shaping import SYSCTLS
from fogwalk_emulator.testbed.plan import HUB, Plan
from fogwalk_node.owners import OWNER_LABEL, RUN_LABEL, is_dead, owner, sweep
from fogwalk_node.settings import IMAGE

#: Where a container finds the engine's socket, and where an engine in a virtual machine has it.
SOCKET = "/var/run/docker.sock"
STATE = "/testbed"
HUB_NAME = "emulator"
_MEMBER = (
    "import os; from fogwalk_emulator.testbed.members.member import run_launched;"
    "run_launched(os.environ.pop('INVITATION'), '/tmp/invite')"
)


@contextlib.contextmanager
def _engine(purpose: str) -> Iterator[docker.APIClient]:
    """The engine of the current context, whose refusals become one line."""
    try:
        with docker.from_env().api as engine:
            yield engine
    except (DockerException, OSError) as error:
        said = getattr(error, "explanation", None) or error
        raise FogwalkError(f"Docker did not {purpose}: {said}") from None


def problem() -> str | None:
    """Why this engine cannot run a testbed, if it cannot."""
    try:
        with _engine("answer") as engine:
            if not engine.info().get("CpuCfsQuota"):
                return (
                    "the engine cannot limit a container's CPU; rootless Docker needs cgroup v2 "
                    "and `Delegate=cpu memory pids` on user@.service"
                )
    except FogwalkError as error:
        return str(error)
    return None


def socket_path() -> str:
    """As the engine itself sees it. A rootless one's is in its user's own folder."""
    with _engine("answer") as engine:
        on_this_host = engine.info()["Name"] == socket.gethostname()
        adapter = engine.get_adapter(engine.base_url)
    return getattr(adapter, "socket_path", SOCKET) if on_this_host else SOCKET


def labels(run_id: str) -> dict[str, str]:
    return {RUN_LABEL: run_id, OWNER_LABEL: owner()}


def hub_command(plan: Plan) -> list[str]:
    """Makes the network and the volume. Only the hub may change a network's settings."""
    name = f"fogwalk-{plan.run_id}"
    with _engine("make the testbed's network and volume") as engine:
        engine.create_network(name, internal=True, labels=plan.labels)
        engine.create_volume(name, labels=plan.labels)
    return [
        *("docker", "run", "--rm", "--interactive", "--init", "--log-driver=none", "--user=0"),
        *("--cap-drop=ALL", "--cap-add=NET_ADMIN", "--cap-add=DAC_OVERRIDE"),
        *(f"--network={name}", f"--network-alias={HUB_NAME}", "--entrypoint=python3"),
        *(f"--label={key}={value}" for key, value in plan.labels.items()),
        *(f"--sysctl=net.ipv4.{key}={value}" for key, value in SYSCTLS.items()),
        *(f"--volume={mount}" for mount in _mounts(plan, with_socket=True)),
        *(plan.image, "-c", HUB),
    ]


def _mounts(plan: Plan, *, with_socket: bool) -> list[str]:
    mounts = [f"fogwalk-{plan.run_id}:{STATE}", *(f"{path}:{path}:ro" for path in plan.mounts)]
    return mounts + [f"{plan.socket}:{SOCKET}"] * with_socket


def probe_command() -> list[str]:
    options = ["--rm", "--network=none", "--user=0", "--cap-add=NET_ADMIN", "--entrypoint=sh"]
    return ["docker", "run", *options, IMAGE]


class Containers:
    """Starts members as containers. A node gets the engine's socket, to start its workers."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._client = plan, docker.from_env(max_pool_size=32)

    async def launch(self, role: str, invitation: str) -> "_Container":
        plan = self._plan
        options: dict[str, Any] = {
            "entrypoint": ["python3", "-c", _MEMBER],
            "environment": {
                "INVITATION": invitation,
                "FOGWALK_RUN": plan.run_id,
                "PYTHONPATH": ":".join(plan.python_path),
            },
            "volumes": _mounts(plan, with_socket=role == "node"),
            "cap_drop": ["ALL"],
            "cap_add": ["DAC_OVERRIDE"],
            "user": "0",
            "init": True,
            "network": f"fogwalk-{plan.run_id}",
            "labels": plan.labels,
            "auto_remove": True,
        }
        try:
            run: Any = self._client.containers.run
            return _Container(await asyncio.to_thread(run, plan.image, detach=True, **options))
        except (DockerException, OSError) as error:
            raise FogwalkError(f"Docker did not start a {role}: {error}") from None


class _Container:
    def __init__(self, container: Any) -> None:
        self._container = container

    async def signal(self, name: str) -> None:
        container = self._container
        action = {"SIGSTOP": container.pause, "SIGCONT": container.unpause}.get(name)
        try:
            await asyncio.to_thread(action or (lambda: container.remove(force=True)))
        except APIError as error:
            # These two say that the container is gone, or going.
            if error.status_code not in (404, 409):
                raise FogwalkError(f"Docker did not {name} a member: {error.explanation}") from None


def remove_run(run_id: str) -> Counter[str]:
    removed: Counter[str] = Counter()
    mine = {"label": f"{RUN_LABEL}={run_id}"}
    with _engine(f"remove the run {run_id}") as engine:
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
    with _engine("list what is left") as engine:
        for volume in engine.volumes({"label": OWNER_LABEL})["Volumes"] or ():
            if is_dead(volume["Labels"][OWNER_LABEL]):
                removed += remove_run(volume["Labels"][RUN_LABEL])
        removed["containers"] += sweep(engine)
    return +removed
