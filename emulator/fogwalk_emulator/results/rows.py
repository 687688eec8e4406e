"""A task's row in tasks.csv, and the sums that a run's rows give."""

import csv
import io
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fogwalk.auction.accounts import MICRO
from fogwalk.config import plugins
from fogwalk.config.names import LOCAL
from fogwalk.dispatch import Receipt
from fogwalk_emulator.world.workload import Draw
from fogwalk_emulator.world.world import World


class Case(NamedTuple):
    """What is compared: a policy and a bidder, in one variant of a sweep."""

    policy: str
    bidder: str
    variant: str = ""

    @property
    def labelled(self) -> "Case":
        """As results name it. No label starts with what a spreadsheet would take for a formula."""
        labels = plugins.label(self.policy), plugins.label(self.bidder), self.variant
        return Case(*(f"'{text}" if text.startswith(tuple("=+-@")) else text for text in labels))


class Row(NamedTuple):
    device: str
    task: int
    period: int
    node: str
    status: str
    switched: int
    input_bits: int
    rate_bps: float
    switch_s: float
    upload_s: float
    wait_s: float
    compute_s: float
    download_s: float
    total_s: float
    start_s: float
    cycles: float
    #: Both are None where no best node is known.
    regret_s: float | None = None
    optimal: int | None = None
    tier: str = "fog"
    device_j: float = 0.0
    fog_j: float = 0.0
    cloud_j: float = 0.0
    network_bits: int = 0
    urgency: float = 1.0
    bid: float = 0.0
    price: float = 0.0
    charge: float = 0.0
    stalled_s: float = 0.0
    attempts: int = 1


HEADER = ",".join(["policy", "bidder", "run", *Row._fields, "variant"]) + "\n"
_CELLS = "%s,%d,%d,%s,%s,%d,%d,%d" + ",%.6g" * 6 + ",%.3f,%d,{},%s" + ",%.4g" * 3 + ",%d"
_CELLS += ",%g" * 5 + ",%d"


def _quoted(text: str) -> str:
    out = io.StringIO()
    csv.writer(out, lineterminator="\n").writerow([text, ""])
    return out.getvalue()[:-2].replace("%", "%%")


def lines(case: Case, run: int, rows: Iterable[Row]) -> str:
    policy, bidder, variant = map(_quoted, case.labelled)
    known, unknown = (
        f"{policy},{bidder},{run},{_CELLS.format(cells)},{variant}\n"
        for cells in ("%.5g,%d", "%.0s,%.0s")
    )
    return "".join([(unknown if row.regret_s is None else known) % row for row in rows])


_READERS = [
    {str: str, int: int, int | None: int}.get(kind, float) for kind in Row.__annotations__.values()
]


def parse(cells: Sequence[str]) -> tuple[Case, int, Row]:
    policy, bidder, run, *rest, variant = cells
    values: list[Any] = [
        read(cell) if cell or read is str else None
        for read, cell in zip(_READERS, rest, strict=True)
    ]
    return Case(policy, bidder, variant), int(run), Row(*values)


def row_of(
    world: World, device: str, draw: Draw, period: int, start_s: float, status: str, got: Receipt
) -> Row:
    """The row for a task that went through a dispatcher. Energy is power times measured time."""
    done = status == "ok"
    remote = done and got.node != LOCAL
    path = [got.node, *got.forwarded] if remote else []
    node_j = [
        world.nodes[name].send_power_w * world.input_bits / world.link(parent, period).up_bps
        for name, parent in zip(path, got.forwarded, strict=False)
    ] + [world.nodes[name].power_w * got.compute_s for name in path[-1:]]
    regret_s = optimal = None
    if remote and not world.contended:
        delays = {
            name: world.expected_s(name, period, draw.number, draw.cycles)
            for name in (got.node, *world.visible(period, device))
        }
        gap_s = delays[got.node] - min(delays.values())
        regret_s, optimal = gap_s + got.switch_s * got.switched, int(gap_s == 0)
    return Row(
        device,
        draw.number,
        period,
        got.node if done else "",
        status,
        int(got.switched),
        world.input_bits,
        world.link(got.node, period).up_bps if remote else 0,
        got.switch_s,
        got.upload_s,
        got.wait_s,
        got.compute_s,
        got.download_s,
        got.total_s,
        start_s,
        draw.cycles,
        regret_s,
        optimal,
        ("device", "fog", "cloud")[min(len(path), 2)] if done else "",
        got.energy_j,
        sum(node_j[:1]),
        sum(node_j[1:]),
        (world.input_bits + world.output_bits) * len(path) + world.input_bits * got.wasted_uploads,
        draw.urgency,
        got.bid,
        got.price,
        got.charge / MICRO,
        got.stalled_s,
        got.attempts,
    )


_SUMMED = ("switched", "switch_s", "total_s", "network_bits", "device_j", "fog_j", "cloud_j")


@dataclass
class Tally:
    """One run's sums. Delays are those of the tasks that succeeded."""

    sums: dict[str, float] = field(default_factory=dict)
    failures: Counter[str] = field(default_factory=Counter)
    delays_s: "array[float]" = field(default_factory=lambda: array("f"))
    #: Each node's queue as it counted it: offered, blocked, served, response_s, service_s.
    queues: dict[str, Mapping[str, float]] = field(default_factory=dict)
    #: What else the emulator saw of the run.
    facts: dict[str, Any] = field(default_factory=dict)

    def add(self, rows: Sequence[Row]) -> "Tally":
        self.failures.update(row.status for row in rows if row.status != "ok")
        done = [row for row in rows if row.status == "ok"]
        if not done:
            return self
        columns: dict[str, Any] = dict(zip(Row._fields, zip(*done, strict=True), strict=True))
        judged = [row.regret_s for row in done if row.regret_s is not None]
        sums = {name: sum(columns[name]) for name in (*_SUMMED, "urgency")} | {
            "done": len(done),
            "local": columns["tier"].count("device"),
            "forwarded": columns["tier"].count("cloud"),
            "weighted_s": sum(row.urgency * row.total_s for row in done),
            "change_s": sum(row.switch_s for row in done if row.switched),
            "judged": len(judged),
            "regret_s": sum(judged),
            "optimal": columns["optimal"].count(1),
        }
        self.sums = {name: self.sums.get(name, 0) + value for name, value in sums.items()}
        self.delays_s.extend(columns["total_s"])
        return self


def figures(tallies: Sequence[Tally]) -> dict[str, Any]:
    """What summary.json says of some runs. A total is the mean total per run."""
    import numpy as np

    def total(name: str) -> float:
        return sum(tally.sums.get(name, 0) for tally in tallies)

    def ratio(name: str, over: str) -> float | None:
        return total(name) / total(over) if total(over) else None

    failures = sum((tally.failures for tally in tallies), Counter[str]())
    delays_s = np.concatenate([np.asarray(tally.delays_s) for tally in tallies])
    runs = len(tallies)
    found = {
        "tasks": int(total("done")) + failures.total(),
        "failed": failures.total(),
        "failures": dict(failures),
        "mean_delay_s": ratio("total_s", "done"),
        "p95_delay_s": float(np.percentile(delays_s, 95)) if len(delays_s) else None,
        "weighted_delay_s": ratio("weighted_s", "urgency"),
        "switch_ratio": ratio("switched", "done"),
        "switch_cost_s": total("switch_s") / runs,
        "mean_switch_s": ratio("change_s", "switched"),
        "switch_share": ratio("switch_s", "total_s"),
        "local_ratio": ratio("local", "done"),
        "forwarded_ratio": ratio("forwarded", "done"),
        "device_energy_j": ratio("device_j", "done"),
        "system_energy_j": {t: total(f"{t}_j") / runs for t in ("device", "fog", "cloud")},
        "network_bits": total("network_bits") / runs,
    }
    if total("judged"):
        found |= {"regret_s": total("regret_s") / runs, "optimal_ratio": ratio("optimal", "judged")}
    return found
