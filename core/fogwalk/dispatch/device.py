"""What a device has of its own: a buffer, a battery, a wallet, and its estimates."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fogwalk.auction import accounts
from fogwalk.auction.base import Situation
from fogwalk.auction.receipt import Receipt
from fogwalk.config import limits
from fogwalk.config.names import LOCAL
from fogwalk.dispatch.task import Attempt, Task
from fogwalk.selection.base import Candidate

#: Estimates follow about the last ten tasks.
_FADE = 0.9
#: A modest Wi-Fi link, assumed until an upload has been timed.
_FIRST_RATE_BPS = 50e6
#: Headers and the round trip, so that an empty task does not look free.
_OVERHEAD_BITS = 8000


@dataclass(frozen=True)
class Hardware:
    services: frozenset[str] = frozenset()
    speed_hz: float = 1.5e9
    slots: int = 1
    buffer: int = 5
    power_w: float = 4.0
    send_power_w: float = 1.0
    energy_price: float = 0.01


@dataclass
class Device:
    hardware: Hardware = field(default_factory=Hardware)
    wallet: accounts.Wallet = field(default_factory=accounts.Wallet)
    battery: accounts.Battery = field(default_factory=accounts.Battery)
    #: The hash of the code of each service that is installed here.
    versions: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        #: The tasks in the buffer, each with its expected compute time.
        self.queued: dict[Task, float] = {}
        self.running: dict[Attempt, float] = {}
        #: Faded sums of seconds and of work, by place and service ("" for uploads).
        self._paces: dict[tuple[str, str], tuple[float, float]] = {}
        self._gap_s = self._arrivals = 0.0
        self._last_arrival: float | None = None

    def serves(self, task: Task) -> bool:
        installed = task.service in self.hardware.services
        return installed and self.versions.get(task.service, "").startswith(task.version)

    def has_room(self, task: Task) -> bool:
        return self.serves(task) and len(self.queued) + len(self.running) < self.hardware.buffer

    def arrived(self, now: float) -> None:
        if self._last_arrival is not None:
            self._gap_s = _FADE * self._gap_s + now - self._last_arrival
            self._arrivals = _FADE * self._arrivals + 1
        self._last_arrival = now

    def local_s(self, task: Task, node: Candidate | None = None) -> float:
        speed_hz = self.hardware.speed_hz
        cycles = task.cycles or (node.services[task.service] * node.speed_hz if node else 0.0)
        return self.run_s(LOCAL, task, cycles / speed_hz)

    def send_s(self, name: str, bits: int) -> float:
        sent_s, sent_bits = self._paces.get((name, ""), (1.0, _FIRST_RATE_BPS))
        return (bits + _OVERHEAD_BITS) * sent_s / sent_bits

    def situation(self, task: Task, node: Candidate, now: float) -> Situation:
        hardware = self.hardware
        node_j = accounts.energy_j(node, task)
        send_s = self.send_s(node.name, task.input_bits)
        local_s = self.local_s(task, node)
        situation = Situation(
            task,
            node,
            now,
            node_j,
            send_s,
            send_s * hardware.send_power_w,
            self.run_s(node.name, task, node_j / node.power_w),
            local_s,
            local_s * hardware.power_w,
            hardware.buffer,
            hardware.energy_price,
            installed=self.serves(task),
        )
        self.refresh(task, situation, now)
        return situation

    def refresh(self, task: Task, situation: Situation, now: float) -> None:
        situation.now = now
        situation.free_buffer = self.hardware.buffer - len(self.queued) - len(self.running)
        situation.energy_left = self.battery.left
        situation.can_run_locally = self.has_room(task) and self.battery.allows(situation.local_j)
        situation.local_wait_s = 0.0
        if len(self.running) >= self.hardware.slots:
            ahead_s = sum(self.queued.values()) + sum(
                max(0.0, run_s - (now - other.started_at)) for other, run_s in self.running.items()
            )
            situation.local_wait_s = ahead_s / self.hardware.slots
        situation.arrival_per_s = self._arrivals / self._gap_s if self._gap_s else 0.0
        per_joule = 1 / (accounts.MICRO * situation.node_j)
        free = self.wallet.free + task.held
        situation.funds = free / accounts.MICRO
        situation.most = min(
            free * per_joule / _margin(task),
            # A node that has taken a task pays its parent's reserve price even at a loss.
            max(task.cap * per_joule, situation.node.reserve),
            accounts.MOST_PRICE,
        )

    def hold(self, task: Task) -> None:
        """Set aside what the task's standing bids could cost. Only one of them can be charged."""
        if self.wallet.budget is None:
            return
        for attempt in task.live:
            if situation := attempt.situation:
                attempt.held = accounts.charge(situation.bid, situation.node_j * _margin(task))
        held = max((attempt.held for attempt in task.live), default=0)
        self.wallet.held += held - task.held
        task.held = held

    def account(self, task: Task, receipt: Receipt) -> int:
        """Learn from a result and pay for it. Returns the posting from the system account."""
        hardware = self.hardware
        if not receipt.forwarded and not task.chore:
            self._learn(receipt.node, _kind(task), receipt.compute_s, task.cycles or 1.0)
        if receipt.node == LOCAL:
            own_j = receipt.energy_j = receipt.compute_s * hardware.power_w
        else:
            link_s = receipt.upload_s + receipt.other_s
            self._learn(receipt.node, "", link_s, task.input_bits + _OVERHEAD_BITS)
            receipt.energy_j = receipt.upload_s * hardware.send_power_w
            own_j = -receipt.energy_j
        self.add_waste(task, receipt)
        return self.wallet.post(receipt.charge, own_j * hardware.energy_price)

    def add_waste(self, task: Task, receipt: Receipt) -> None:
        """Count the attempts that brought no result, and drain the battery for all of them."""
        receipt.wasted_uploads = task.wasted_uploads
        receipt.sent_bits += task.wasted_bits
        receipt.energy_j += task.wasted_j
        self.battery.used_j += receipt.energy_j

    def run_s(self, place: str, task: Task, otherwise_s: float) -> float:
        pace = self._paces.get((place, _kind(task)))
        return otherwise_s if pace is None else (task.cycles or 1.0) * pace[0] / pace[1]

    def _learn(self, place: str, kind: str, took_s: float, work: float) -> None:
        sum_s, sum_work = self._paces.pop((place, kind), (0.0, 0.0))
        self._paces[place, kind] = _FADE * sum_s + took_s, _FADE * sum_work + work
        if len(self._paces) > 4 * limits.KNOWN_NODES:
            del self._paces[next(iter(self._paces))]


def _margin(task: Task) -> int:
    """Without stated cycles, the node's estimate of the energy may have moved since its advert."""
    return 1 if task.cycles else 2


def _kind(task: Task) -> str:
    """Tasks that state their cycles are timed per cycle, and others per task."""
    return f"{task.service} cycles" if task.cycles else task.service
