"""The broker as a member: the embedded one beside the emulator, or Mosquitto in a container."""

import asyncio

from fogwalk.errors import FogwalkError
from fogwalk.runtime import daemon
from fogwalk_emulator.testbed.members.seat import Seat


async def start(seat: Seat, port: int, mosquitto: bool) -> int:
    if not mosquitto:
        from fogwalk.fleet.embedded_broker import embedded_broker, free_port

        port = port or free_port()
        await seat.stack.enter_async_context(embedded_broker(port))
        return port
    from fogwalk.fleet.mosquitto import program

    # Only the testbed's own networks reach this container.
    lines = ["listener 1883", "allow_anonymous true", "set_tcp_nodelay true", "user root"]
    (path := seat.state / "mosquitto.conf").write_text("\n".join([*lines, "log_type error\n"]))
    child = await asyncio.create_subprocess_exec(program(), "-c", str(path))
    seat.stack.push_async_callback(daemon.end_child, child)
    await asyncio.sleep(0.1)
    if child.returncode is not None:
        raise FogwalkError(f"Mosquitto exited with status {child.returncode}")
    return 1883
