"""A device and its nodes on a network of their own, whose links can be slowed, cut and moved."""

import contextlib
import io
import itertools
import signal
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

import psutil

from fogwalk import errors
from machines import Site, need_mosquitto
from support import ROOT, wait_until

FRAME_BYTES, FRAMES_PER_S = 40_000, 15
TESTS = ROOT / "tests"


class Fleet:
    """Each keyword names a node, and the frame service that it offers as `work`."""

    def __init__(self, site, *agent_flags, mbit, **work):
        need_mosquitto()
        self.site, self._work, self._mbit, self.daemons = site, work, mbit, {}
        self._addresses = itertools.cycle(range(100, 250))
        names = ("hub", "pi", *work)
        self.machines = {n: site.machine(n, f"10.78.0.{i}") for i, n in enumerate(names, 1)}
        self.pi = self.machines["pi"]
        self._invites = self.machines["hub"].found_fleet(
            "--device=pi", *(f"--node={name}" for name in work)
        )
        self.start_broker()
        for name in work:
            self.start_node(name)
        self.agent = self.pi.start("agent", "--invite", self._invites["pi"], *agent_flags)
        self.client = site.enter_context(contextlib.closing(self.pi.client()))
        wait_until(lambda: all(map(self.sees, work)), 60)
        self.shape("pi", mbit)

    def start_broker(self):
        self.daemons["hub"] = self.machines["hub"].start("broker")

    def start_node(self, name):
        function = self._work[name]
        flags = [f"--service=work={TESTS}/frame_services.py:{function}"]
        flags += [f"--service=signed={TESTS}/frame_services.py:signed"]
        flags += [f"--service={TESTS}/services.py:{each}" for each in ("nap", "grow")]
        flags += ["--slots=2", "--pool=1", f"--speed={'1.3' if function == 'slower' else '3'}GHz"]
        self.daemons[name] = self.machines[name].start(
            "node", "--invite", self._invites[name], *flags
        )

    def sees(self, name):
        return any(n["name"] == name and n["visible"] for n in self.client.status()["nodes"])

    def shape(self, name, mbit):
        """Both ways. A slow link queues two seconds' worth, as a Wi-Fi driver may."""
        tbf = f"root tbf rate {mbit}mbit burst {max(3028, 250 * mbit)} latency 2s".split()
        self.machines[name].run("tc", "qdisc", "replace", "dev", "eth0", *tbf)
        self.site.switch.run("tc", "qdisc", "replace", "dev", f"to-{name}", *tbf)

    # Each fault returns what undoes it.

    def cut(self, name):
        self.site.unplug(self.machines[name])
        return lambda: self.site.plug(self.machines[name])

    def freeze(self, name):
        self.daemons[name].send_signal(signal.SIGSTOP)
        return lambda: self.daemons[name].send_signal(signal.SIGCONT)

    def kill(self, name):
        if name == "hub":
            self.kill_workers(name)  # Mosquitto, if it is the command's child.
        self.daemons[name].kill()
        self.daemons[name].wait()
        return self.start_broker if name == "hub" else lambda: self.start_node(name)

    def kill_workers(self, name):
        for worker in psutil.Process(self.daemons[name].pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                worker.kill()
        return lambda: None

    def slow(self, name):
        self.shape(name, 1)
        return lambda: self.shape(name, self._mbit)

    def readdress(self, name=None):
        """The device gets a new address, whichever node is named."""
        self.pi.move_to(f"10.78.0.{next(self._addresses)}")
        return lambda: None


@contextlib.contextmanager
def fleet_of(*flags, mbit=50, **work):
    """The daemons' logs are printed only if the block raises."""
    with tempfile.TemporaryDirectory(prefix="fw-") as folder, Site(Path(folder)) as site:
        yield Fleet(site, *flags, mbit=mbit, **work or {"fast": "quick", "slow": "slower"})
        with contextlib.redirect_stdout(io.StringIO()):
            site.__exit__(None, None, None)
        site.daemons.clear()


class Camera(contextlib.AbstractContextManager):
    """Streams frames in the background, and notes each answer in the order that it comes."""

    def __init__(self, client, **options):
        #: (the frame's number, when it was made, when it was answered, the receipt)
        self.answers, self.failures, self.made = [], [], 0
        self.endings = Counter()
        self._client, self._options, self._stop = client, options, threading.Event()
        self._thread = threading.Thread(target=self._film)
        self._thread.start()

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        wait_until(lambda: self.endings.total() >= self.made, 90)

    def settle(self, frames=8, timeout_s=30):
        """Wait until one node has answered this many frames in a row, and name it."""
        first = len(self.answers)

        def steady():
            nodes = [receipt["node"] for *_, receipt in self.answers[first:][-frames:]]
            return len(nodes) == frames and len(set(nodes)) == 1 and nodes[0]

        return wait_until(steady, timeout_s)

    def since(self, began_at):
        return [answer for answer in self.answers if answer[1] >= began_at]

    def longest_gap_s(self, began_at):
        times = [answered_at for _, _, answered_at, _ in self.answers]
        pairs = itertools.pairwise([*times, time.monotonic()])
        return max(later - earlier for earlier, later in pairs if later > began_at)

    def _film(self):
        began_at = time.monotonic()
        while not self._stop.wait(began_at + self.made / FRAMES_PER_S - time.monotonic()):
            frame, made_at = b"%16d" % self.made + bytes(FRAME_BYTES - 16), time.monotonic()
            future = self._client.offload("work", frame, latest="camera", **self._options)
            future.add_done_callback(lambda done, made_at=made_at: self._note(done, made_at))
            self.made += 1

    def _note(self, future, made_at):
        if (error := future.exception()) is None:
            output, receipt = future.result()
            self.answers.append((int(output), made_at, time.monotonic(), receipt))
        elif not isinstance(error, errors.Superseded):
            self.failures.append((error, made_at, time.monotonic()))
        self.endings[getattr(error, "code", "ok")] += 1
