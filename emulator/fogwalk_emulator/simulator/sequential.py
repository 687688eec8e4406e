"""One device, one task at a time: the selection paper's Eq. 1 to 6.

No task meets another, so there is no queue or auction to simulate, and the loop is the policy
and the sum of the delays.
"""

from collections.abc import Sequence

from fogwalk.config.names import LOCAL
from fogwalk.errors import BadInput, FogwalkError
from fogwalk.selection import Candidate, Feedback, Task
from fogwalk.selection.rules import Oracle
from fogwalk_emulator.results import Case, Row
from fogwalk_emulator.simulator.inputs import Measured
from fogwalk_emulator.world import roles, workload
from fogwalk_emulator.world.world import World


def fits(world: World, case: Case) -> bool:
    """Whether nothing but the policy has a decision to make."""
    (device, *_), task = world.devices.values(), world.task
    slowest_s = max(
        node.slowdown * (node.wait_mean_s + 8 * node.wait_spread_s + task.cycles / node.clock_hz)
        for node in (*world.nodes.values(), roles.as_node(device))
    )
    return (
        not world.contended
        and case.bidder == "offload"
        and device.local
        and device.budget is None
        and slowest_s < task.deadline_s
    )


class _Period:
    """What holds for a whole period, worked out once for every policy."""

    def __init__(self, world: World, index: int, device: str) -> None:
        self.names = world.visible(index, device)
        links = {name: world.link(name, index) for name in self.names}
        self.hops = {name: (link.up_bps, *world.transfer_s(link)) for name, link in links.items()}
        self._world = world
        self._nodes = [world.nodes[name] for name in self.names]
        self._turns = sorted({node.slow_from for node in self._nodes if node.slowdown > 1})
        self._key: object = None

    def expected(self, number: int, cycles: float) -> tuple[dict[str, float], float]:
        """Each node's true mean delay for this task, and the least of them."""
        key = cycles, self._turns and sum(turn <= number for turn in self._turns)
        if key != self._key:
            self._key = key
            delays = {
                node.name: sum(self.hops[node.name][1:]) + self._world.time_on(node, number, cycles)
                for node in self._nodes
            }
            self._expected = delays, min(delays.values())
        return self._expected


class Sequential:
    def __init__(self, world: World) -> None:
        self._world = world
        self._device = next(iter(world.devices.values()))
        self._periods = [_Period(world, i, self._device.name) for i in range(len(world.periods))]
        self._draws = workload.draws(world.task, world.seed, self._device.name)
        self._tasks: list[tuple[workload.Draw, float]] = []

    def run(self, case: Case, measured: Measured) -> list[Row]:
        world, device, tasks = self._world, self._device, self._tasks
        policy = roles.policy(world, case, device.name)
        switch_cost, choices = measured.switch_cost(world), measured.choices
        known = {name: roles.candidate(world, node) for name, node in world.nodes.items()}
        service, bits, moved = world.task.service, world.input_bits, world.output_bits
        count, keep = world.tasks_per_period, world.scenario.keep_sessions
        rows: list[Row] = []
        nodes: tuple[Candidate, ...] = ()
        current: Candidate | None = None
        expected: dict[str, float] = {}
        now = 0.0
        if isinstance(policy, Oracle):
            policy.expected_s = lambda nodes, task: [expected[node.name] for node in nodes]
        for index, period in enumerate(self._periods):
            nodes = self._enter(nodes, [known[name] for name in period.names], index)
            last, ends_at = len(rows) + count, now + world.period_s
            while len(rows) < last if count else now < ends_at:
                if len(rows) == len(tasks):
                    luck = workload.luck(world.seed, device.name, len(rows))
                    tasks.append((next(self._draws), luck))
                (number, _, cycles, urgency), luck = tasks[len(rows)]
                if not nodes:
                    rows.append(self._local(number, index, now, cycles, urgency))
                    now += max(rows[-1].total_s, workload.LEAST_TASK_S)
                    continue
                expected, best_s = period.expected(number, cycles)
                task = Task(service, bits, cycles, urgency)
                if choices:
                    node = _recorded(known, choices, number, nodes)
                else:
                    node = policy.choose(nodes, task, now)
                if node not in nodes:
                    raise FogwalkError(f"{case.policy} chose {node!r}, which it was not offered")
                switched = current is not None and node is not current
                # In the paper the first task is free; a measured run pays for its first session.
                pays = not node.in_session and (current is not None or measured.switch_costs_s)
                switch_s = switch_cost() if pays else 0.0
                if current is not None and not keep:
                    current.in_session = False
                current, node.in_session = node, True
                name = node.name
                table = world.nodes[name]
                rate_bps, upload_s, download_s = period.hops[name]
                wait_s = workload.wait_s(table, number, cycles, luck)
                compute_s = world.work(cycles) / table.clock_hz
                delay_s = upload_s + wait_s + compute_s + download_s
                gap_s = expected[name] - best_s
                rows.append(
                    Row(
                        device.name, number, index, name, "ok", switched, bits, rate_bps,
                        switch_s, upload_s, wait_s, compute_s, download_s, delay_s + switch_s,
                        now, cycles, gap_s + switch_s * switched, gap_s == 0, "fog",
                        upload_s * device.send_power_w, compute_s * table.power_w, 0.0,
                        bits + moved, urgency, table.reserve, table.reserve,
                        table.reserve * table.power_w * cycles / node.speed_hz,
                        0.0, 1, world.task.deadline_s,
                    )
                )  # fmt: skip
                now += max(delay_s + switch_s, workload.LEAST_TASK_S)
                policy.learn(Feedback(node, task, now, delay_s, switch_s, wait_s, compute_s))
        return rows

    def _enter(
        self, before: tuple[Candidate, ...], visible: list[Candidate], period: int
    ) -> tuple[Candidate, ...]:
        for node in set(before).difference(visible):
            node.in_session = False
        for node in visible:
            node.rssi_dbm = self._world.rssi_dbm(node.name, period)
        return before if before == tuple(visible) else tuple(visible)

    def _local(self, number: int, period: int, now: float, cycles: float, urgency: float) -> Row:
        world, device = self._world, self._device
        run_s = world.work(cycles) / device.clock_hz
        return Row(
            device.name, number, period, LOCAL, "ok", 0, world.input_bits, 0,
            0.0, 0.0, 0.0, run_s, 0.0, run_s, now, cycles,
            tier="device", device_j=run_s * device.power_w, urgency=urgency,
            deadline_s=world.task.deadline_s,
        )  # fmt: skip


def _recorded(
    known: dict[str, Candidate], choices: dict[int, str], number: int, nodes: Sequence[Candidate]
) -> Candidate:
    node = known.get(choices.get(number, ""))
    if node is None or node not in nodes:
        raise BadInput(
            f"--replay: task {number} went to {choices.get(number)!r}, which is not visible "
            "here; give the scenario, seed and options of the recorded run"
        )
    return node
