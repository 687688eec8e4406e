"""Who gets in, against a real Mosquitto and real daemons on loopback."""

import asyncio
import contextlib
import secrets
import shutil
import socket
import ssl
import tempfile
from pathlib import Path
from types import SimpleNamespace

import aiomqtt
import psutil
import pytest

from fogwalk import TaskError
from fogwalk.dispatch.adverts import Advert
from fogwalk.fleet.authority import Authority
from fogwalk.fleet.credentials import Credentials
from fogwalk.fleet.revocation import Revocations
from fogwalk.wire import frames, messages
from fogwalk.wire.bus import AUTHORITY, topic
from fogwalk.wire.fields import encode
from machines import Site, free_port, need_mosquitto
from support import need, until, wait_until


@contextlib.contextmanager
def running_fleet():
    need_mosquitto()
    with tempfile.TemporaryDirectory(prefix="fw-") as folder, Site(Path(folder)) as site:
        fleet = SimpleNamespace(broker_port=free_port(), node_port=free_port())
        fleet.laptop, fleet.desk, fleet.pi = map(site.machine, ("laptop", "desk", "pi"))
        members = ["--node=desk", "--node=spare", "--device=pi", "--device=cam"]
        fleet.invites = fleet.laptop.found_fleet(
            f"--broker=127.0.0.1:{fleet.broker_port}", *members
        )
        fleet.own = {name: Credentials.read(path) for name, path in fleet.invites.items()}
        fleet.broker = fleet.laptop.start("broker")
        fleet.node_flags = ["--pool=0", f"--listen=127.0.0.1:{fleet.node_port}"]
        fleet.node = fleet.desk.start("node", "--invite", fleet.invites["desk"], *fleet.node_flags)
        fleet.agent = fleet.pi.start("agent", "--invite", fleet.invites["pi"])
        assert fleet.pi.served_by() == "desk"
        yield fleet


@pytest.fixture(scope="module")
def fleet():
    with running_fleet() as running:
        yield running


@pytest.fixture
def own_fleet():
    with running_fleet() as running:
        yield running


def trusting(own=None):
    """A client that believes any server, so that a refusal is the server's own."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if own is not None:
        context.load_cert_chain(own.path)
    return context


def mqtt(fleet, context, **options):
    return aiomqtt.Client("127.0.0.1", fleet.broker_port, tls_context=context, timeout=3, **options)


def answers(port, context, greeting):
    with contextlib.suppress(ssl.SSLError, ConnectionError), contextlib.ExitStack() as stack:
        line = stack.enter_context(socket.create_connection(("127.0.0.1", port), 20))
        if context is not None:
            line = stack.enter_context(context.wrap_socket(line))
        line.sendall(greeting)
        return line.recv(4096)
    return b""


def hello():
    return frames.head(encode(messages.Hello(secrets.token_bytes(16), 1, None)), b"")


def is_welcome(answer):
    if not answer:
        return False
    start, header_bytes = frames.PREFIX.size, frames.PREFIX.unpack_from(answer)[-2]
    greeting = messages.first_to_device(answer[start : start + header_bytes])
    return isinstance(greeting, messages.Welcome)


def let_in(fleet, context):
    """Who talks to this client. Advertising and listening need the broker; submitting, the node."""
    mqtt_connect, accepted = b"\x10\x0d\0\4MQTT\4\2\0\x3c\0\1x", b"\x20"
    doors = {
        "broker": answers(fleet.broker_port, context, mqtt_connect)[:1] == accepted,
        "node": is_welcome(answers(fleet.node_port, context, hello())),
    }
    return {name for name, opened in doors.items() if opened}


def advert(name, port):
    sizes = {"speed_hz": 1e9, "slots": 1, "queue": 0, "queue_limit": 1, "reserve": 0, "power_w": 1}
    offered, sizes["protocol"] = {"only-here": 0.1}, frames.VERSION
    return Advert(name=name, host="127.0.0.1", port=port, services=offered, **sizes)


def test_only_members_get_in(fleet, home):
    (home / "other").write_text(Authority().invite("device", "pi", broker=None)[0])
    assert let_in(fleet, trusting(fleet.own["cam"])) == {"broker", "node"}
    assert not let_in(fleet, None)
    assert not let_in(fleet, trusting())
    assert not let_in(fleet, trusting(Credentials.read(home / "other")))


async def test_a_device_writes_only_as_itself_and_hears_no_other_devices_scans(fleet):
    root = fleet.own["pi"].fleet
    forbidden = [("node.spare", "advert"), ("device.pi", "scan"), (AUTHORITY, "revoked")]
    last = topic(root, "device.cam", "advert")

    async def heard_before_last(client):
        heard = []
        async for message in client.messages:
            if message.topic.value == last:
                break
            heard.append(message.payload)
        return heard

    claim = {"username": "device.pi", "identifier": "device.pi"}
    async with (
        mqtt(fleet, trusting(fleet.own["cam"]), **claim) as cam,
        mqtt(fleet, trusting(fleet.own["pi"])) as pi,
        asyncio.timeout(20),
    ):
        await cam.subscribe("#")
        await pi.subscribe("#")
        await pi.publish(topic(root, "device.pi", "scan"), b"where pi is", 1)
        for member, kind in forbidden:
            await cam.publish(topic(root, member, kind), b"forged", 1)
        await cam.publish(last, advert("cam", 1).encode(), 1)
        by_pi, by_cam = await heard_before_last(pi), await heard_before_last(cam)
    assert b"where pi is" in by_pi and b"forged" not in by_pi
    assert b"where pi is" not in by_cam
    await until(lambda: fleet.pi.status()["ignored_adverts"])
    assert "cam" not in fleet.pi.nodes()


async def test_a_device_at_a_nodes_address_gets_no_task(fleet):
    received = asyncio.Queue()

    async def impostor(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            received.put_nowait(await reader.read())

    context = fleet.own["cam"].server_context()
    async with (
        await asyncio.start_server(impostor, "127.0.0.1", 0, ssl=context) as server,
        mqtt(fleet, trusting(fleet.own["spare"])) as spare,
    ):
        where = topic(fleet.own["spare"].fleet, "node.spare", "advert")
        await spare.publish(where, advert("spare", server.sockets[0].getsockname()[1]).encode())
        await until(lambda: "spare" in fleet.pi.nodes())
        with fleet.pi.client() as client, pytest.raises(TaskError):
            await asyncio.wrap_future(client.submit("only-here", b"private", deadline_s=1))
        await spare.publish(where, b"", 1)
    assert "answers as the device cam" in fleet.agent.log
    assert not any(received.get_nowait() for _ in range(received.qsize()))


@pytest.mark.parametrize("name", ["cam", "spare"])
async def test_a_member_cannot_pose_as_the_broker(fleet, name):
    def connect(port):
        with socket.create_connection(("127.0.0.1", port), 20) as line:
            fleet.own["pi"].broker_context().wrap_socket(line).close()

    context = fleet.own[name].server_context()
    async with await asyncio.start_server(print, "127.0.0.1", 0, ssl=context) as server:
        await asyncio.to_thread(connect, fleet.broker_port)
        with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
            await asyncio.to_thread(connect, server.sockets[0].getsockname()[1])


async def test_a_list_that_the_authority_did_not_sign_is_ignored(fleet, home, caplog):
    revocations = Revocations(fleet.own["pi"], home, lambda: None)
    checking = asyncio.create_task(revocations.run())
    revocations.hear(Authority().revocation_list([7]).encode())
    await until(lambda: "not signed by this fleet" in caplog.text)
    checking.cancel()
    assert not revocations.serials


def test_a_revoked_device_is_cut_off_and_stays_out_after_restarts(own_fleet):
    fleet, cam = own_fleet, trusting(own_fleet.own["cam"])

    def open_line(port):
        return cam.wrap_socket(socket.create_connection(("127.0.0.1", port), 20))

    with open_line(fleet.node_port) as session, open_line(fleet.broker_port) as listening:
        session.sendall(hello())
        assert is_welcome(session.recv(4096))
        assert fleet.laptop.fogwalk("fleet", "revoke", "cam").stdout == "Revoked cam.\n"
        for line in (session, listening):
            with contextlib.suppress(ConnectionError):
                while line.recv(4096):  # It times out unless the other side hangs up.
                    pass
    fleet.broker.says("broker is at", times=2)
    assert not let_in(fleet, cam)
    assert fleet.pi.served_by() == "desk"

    assert (fleet.broker.stop(), fleet.node.stop()) == (0, 0)
    node = fleet.desk.start("node", *fleet.node_flags).says("serves")
    assert let_in(fleet, trusting(fleet.own["pi"])) == {"node"}
    assert not let_in(fleet, cam)
    node.says("refused device.cam")

    assert "next starts" in fleet.laptop.fogwalk("fleet", "revoke", "spare").stdout
    fleet.laptop.start("broker")
    node.says("revocation list grew to 2")
    fleet.laptop.fogwalk("fleet", "invite", "--device=cam", "--out=again")
    again = Credentials.read(fleet.laptop.home / "again" / "cam.invite")
    assert let_in(fleet, trusting(again)) == {"broker", "node"}


def test_a_revoked_node_loses_its_sessions_and_gets_no_more_tasks(own_fleet):
    fleet = own_fleet

    def sessions():
        lines = psutil.Process(fleet.agent.pid).net_connections()
        return [line for line in lines if line.raddr == ("127.0.0.1", fleet.node_port)]

    assert sessions()
    fleet.laptop.fogwalk("fleet", "revoke", "desk")
    wait_until(lambda: not sessions())
    with pytest.raises(TaskError):
        fleet.pi.served_by(deadline_s=1)
    fleet.broker.says("broker is at", times=2)
    assert "broker" not in let_in(fleet, trusting(fleet.own["desk"]))


@pytest.mark.parametrize("clock", ["1970-01-01 00:00:30", "last month"])
def test_a_wrong_clock_changes_nothing(fleet, home, clock):
    need(shutil.which("faketime"), "faketime")
    with Site(home) as site:
        cam, spare = site.machine("cam"), site.machine("spare")
        faked = cam.run("faketime", "--exclude-monotonic", clock, "env", "-0").stdout
        settings = dict(entry.split("=", 1) for entry in faked.split("\0") if entry)
        for machine in (cam, spare):
            machine.env |= {k: v for k, v in settings.items() if "FAKE" in k or k == "LD_PRELOAD"}
            machine.env.pop("FAKETIME_SHARED", None)
        assert int(cam.run("date", "+%s").stdout) < psutil.Process().create_time() - 20 * 86400
        flags = ["--pool=0", "--listen=127.0.0.1:0", "--service=only-here=fogwalk:echo"]
        node = spare.start("node", "--invite", fleet.invites["spare"], *flags)
        cam.start("agent", "--invite", fleet.invites["cam"])
        for device in (cam, fleet.pi):
            with device.client() as client:
                assert client.submit("only-here", b"hi", deadline_s=20).result() == b"hi"
        assert node.stop() == 0
