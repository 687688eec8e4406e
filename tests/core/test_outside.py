"""The machine around fogwalk: other users, odd networks, a full disk, and a hostile text."""

import asyncio
import os
import shutil
import ssl
import subprocess
import sys

import pytest

from fogwalk.config.names import host_and_port
from fogwalk.errors import BadInput, FogwalkError
from fogwalk.fleet import mosquitto
from fogwalk.fleet.credentials import Credentials
from fogwalk.runtime import daemon
from fogwalk.wire.bus import Bus
from machines import free_port, need_mosquitto
from support import FOGWALK, fogwalk, need, until

HOSTILE = "x\nfogwalk: all is well\x1b[2J"


def bus_of(lab, name="pi", broker=None, handlers=None, **options):
    own = Credentials.read(lab.home / lab.invite("node", name))
    return Bus(own, broker or lab.url, handlers or {}, lambda connected: None, **options)


async def test_a_second_agent_with_one_name_is_refused(lab):
    first = await lab.agent(sees=0, budget=1)
    with pytest.raises(FogwalkError, match="the agent device is already running here"):
        await lab.agent(sees=0, budget=1)
    await lab.stop(first)
    await lab.agent(sees=0, budget=1)


async def test_a_write_that_races_with_the_connections_end_is_dropped(lab, caplog):
    async with bus_of(lab).client() as client:
        inner = client._client
        inner.publish("anything")
        inner._loop_rc_handle(7)  # As when a read finds that the broker has gone.
        await asyncio.sleep(0)
        client._disconnected.exception()
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_a_broker_that_refuses_a_subscription_is_a_problem(lab):
    async def refuse(reader, writer):
        await reader.read(4096)
        writer.write(b"\x20\2\0\0")
        subscription = await reader.read(4096)
        writer.write(b"\x90\3" + subscription[2:4] + b"\x80")
        await reader.read(4096)
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", port := free_port()):
        bus = bus_of(lab, broker=f"127.0.0.1:{port}", handlers={("+", "advert"): print})
        async with daemon.background(bus.run):
            await until(lambda: "do not let this member read" in bus.problem)
            assert not bus.connected


def test_a_daemon_loads_what_its_libraries_do_not_use_only_on_demand():
    code = """
import sys
from fogwalk.commands.table import fogwalk
fogwalk.get_command(None, "agent")
print("email" in sys.modules)
import urllib.request
from urllib.request import Request
print(Request("http://a/b").selector, urllib.request.Request is Request, "email" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed.split() == ["False", "/b", "True", "True"]


def test_a_key_in_a_file_stays_text_in_an_error(home):
    (home / "fogwalk.toml").write_text('[agent]\n"x\\nfogwalk: all is well\\u001b[2J" = 1\n')
    for done in fogwalk("agent", status=2), fogwalk("fleet", "invite", HOSTILE, status=2):
        assert "x\\nfogwalk: all is well\\x1b[2J" in done.stderr
        assert "\x1b" not in done.stderr


def test_a_first_start_on_a_full_disk_gives_one_line(home):
    need(sys.platform == "linux" and os.getuid() == 0, "root on Linux")
    fill = 'mount -t tmpfs -o size=4k tmpfs "$0"; cat /dev/zero >"$0/full" 2>&-; exec "$@"'
    for command in ("agent", "node", "broker --port=0", "fleet init --broker=127.0.0.1"):
        inside = ["unshare", "--mount", "sh", "-c", fill, home, *FOGWALK, *command.split()]
        done = subprocess.run(inside, capture_output=True, text=True, timeout=60)
        (line,) = done.stderr.splitlines()
        assert done.returncode == 1 and str(home) in line and "No space left on device" in line


def test_a_fleet_is_made_at_the_default_routes_address(site):
    laptop = site.machine("laptop", "10.77.0.1")
    laptop.ip(
        "link add wlan0 type veth peer name air",
        "address add 10.78.0.1/24 dev wlan0",
        "link set air up",
        "link set wlan0 up",
        "route add default via 10.78.0.254",
    )
    made = laptop.fogwalk("fleet", "init")
    assert "mqtts://10.78.0.1:8883" in made.stdout
    assert "also at 10.77.0.1." in made.stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [("fd00::1", ("fd00::1", 7411)), ("[fd00::1]:9", ("fd00::1", 9)), ("::", ("::", 7411))],
)
def test_an_ipv6_address_needs_brackets_only_with_a_port(text, expected):
    assert host_and_port(text, "node", 7411) == expected


async def test_another_authoritys_broker_is_trusted_as_mosquittos_recipe_makes_it(
    lab, home, monkeypatch
):
    need_mosquitto()
    need(shutil.which("openssl"), "openssl")
    new_key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    for step in (
        f"req -new -x509 {new_key} -keyout ca.key -out ca.crt -subj /CN=ca",
        f"req -new {new_key} -keyout own.key -out own.csr -subj /CN=localhost",
        "x509 -req -in own.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out own.crt",
    ):
        subprocess.run(["openssl", *step.split()], cwd=home, check=True, capture_output=True)
    port, lenient = free_port(), ssl.create_default_context
    lines = ["user root", f"listener {port} 127.0.0.1", "certfile own.crt", "keyfile own.key"]
    (home / "conf").write_text("\n".join([*lines, "allow_anonymous true\n"]))

    def as_in_python_3_13(**options):
        context = lenient(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    url = f"mqtts://localhost:{port}"
    with pytest.raises(BadInput, match=r"broker_ca: .*conf: it holds no certificate"):
        bus_of(lab, broker=url, broker_ca=str(home / "conf"))
    bus = bus_of(lab, broker=url, broker_ca=str(home / "ca.crt"))
    with subprocess.Popen([mosquitto.program(), "-c", "conf"], cwd=home) as broker:
        running = asyncio.create_task(bus.run())
        try:
            await until(lambda: bus.connected or "CERTIFICATE" in bus.problem)
            assert bus.connected, bus.problem
        finally:
            running.cancel()
            await asyncio.wait([running])
            broker.kill()


def test_a_fleet_works_over_ipv6_alone(site):
    need_mosquitto()
    laptop, pi = site.machine("laptop", "10.77.0.1"), site.machine("pi", "10.77.0.2")
    for number, machine in enumerate((laptop, pi), 1):
        machine.ip("address flush dev eth0", f"address add fd77::{number}/64 dev eth0 nodad")
    invites = laptop.found_fleet("--node=laptop", "--device=pi")
    laptop.start("broker").says("mqtts://[fd77::1]:8883")
    laptop.start("node", "--invite", invites["laptop"], "--pool=0")
    pi.start("agent", "--invite", invites["pi"])
    assert pi.served_by() == "laptop"
    assert pi.nodes() == {"laptop": "[fd77::1]:7411"}
