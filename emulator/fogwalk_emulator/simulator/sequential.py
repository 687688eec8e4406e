"""The plain loop: one device and one task at a time, as in the selection paper's Eq. 1 to 6.

It is used only where no task can fail, wait or be copied, so that the policy's choice is the only
decision. It then gives the event engine's rows, but for the time that frames' headers take.
"""

import itertools
from typing import cast

from fogwalk.auction import accounts
from fogwalk.auction.rules import Offload
from fogwalk.dispatch import Receipt
from fogwalk.errors import FogwalkError
from fogwalk.selection import Candidate, Feedback
from fogwalk.selection.rules import Oracle
from fogwalk_emulator.results.recording import row_of
from fogwalk_emulator.simulator.application import Sink, task_of
from fogwalk_emulator.simulator.measured import arrival_of
from fogwalk_emulator.simulator.run import Run
from fogwalk_emulator.simulator.session import round_trip_s
from fogwalk_emulator.world import waits, workload
from fogwalk_emulator.world.workload import Arrival


def fits(run: Run) -> bool:
    world, (device, *_) = run.world, run.world.devices.values()
    return (
        not (world.timed or world.contended or run.measured.sizes)
        and type(run.bidder(device.name)) is Offload
        and device.local
        and device.budget is None
        and not any(kind.repeatable or kind.stream or kind.state_bits for kind in world.kinds)
        and not any(link.jitter_s for link in world.links.values())
        and _longest_s(run) < min(kind.deadline_s for kind in world.kinds)
    )


def _longest_s(run: Run) -> float:
    """No task of the run can take longer than this."""
    world, measured, (device,) = run.world, run.measured, run.world.devices.values()
    cycles = max(kind.cycles for kind in world.kinds)
    if any(kind.spread != "fixed" for kind in world.kinds):
        arrivals = workload.arrivals(world.kinds, world.seed, device.name)
        count = world.tasks_per_period * world.period_count
        cycles = max(arrival.cycles for arrival in itertools.islice(arrivals, count))
    bits = max(
        max([kind.input_bits, kind.output_bits, *(size for _, size in kind.files)])
        for kind in world.kinds
    )
    periods = (world.links_at(device.name, world.start_of(n)) for n in range(world.period_count))
    links = {link for period in periods for link in period.values()}
    link_s = max(
        (bits / up + bits / down + 2 * delay_s for up, down, delay_s, *_ in links), default=0
    )
    slot_s = max((waits.longest_s(node, cycles) for node in world.nodes.values()), default=0)
    switch_s = max(measured.switch_costs_s, default=world.scenario.switch_cost_s)
    remote_s = switch_s + link_s + max(measured.overheads_s, default=0.0) + slot_s
    return max(remote_s, cycles / device.clock_hz)


def play(run: Run, sink: Sink) -> None:
    world, clock, (device,) = run.world, run.clock, run.world.devices.values()
    name, policy = device.name, run.policy(device.name)
    if isinstance(policy, Oracle):
        policy.expected_s = lambda nodes, task: list(
            map(world.delays_s(name, arrival_of(task), run.walk_s).__getitem__, known)
        )
    arrivals = workload.arrivals(world.kinds, world.seed, name)
    known: dict[str, Candidate] = {}
    nodes: tuple[Candidate, ...] = ()
    last: Candidate | None = None
    for run.period in range(world.period_count):
        scan, links = world.scan(name, run.walk_s), world.links_at(name, run.walk_s)
        known = {each: known.get(each) or run.candidate(world.nodes[each]) for each in scan}
        for each, node in known.items():
            node.rssi_dbm = scan[each]
        nodes = nodes if nodes == tuple(known.values()) else tuple(known.values())
        for arrival in itertools.islice(arrivals, world.tasks_per_period):
            start_s = clock.now
            if not nodes:
                got = _on_the_device(run, arrival)
                clock.now = start_s + got.total_s
                sink(row_of(world, name, arrival, run.period, start_s, "ok", got))
                continue
            task = task_of(world.kinds[arrival.kind], name, arrival, start_s)
            node = policy.choose(nodes, task, start_s)
            if node not in nodes:
                raise FogwalkError(f"{run.case.policy} chose {node!r}, which it was not offered")
            got = Receipt(node.name, last is not None and last.name != node.name, 1)
            got.switch_s = 0.0 if node.in_session else run.switch_cost_s(name)
            if last is not None and not world.scenario.keep_sessions:
                last.in_session = False
            last, node.in_session, link = node, True, links[node.name]
            got.sent_bits, got.received_bits = arrival.input_bits, arrival.output_bits
            got.upload_s = arrival.input_bits / link.up_bps + 2 * link.delay_s
            got.upload_s += run.measured.overhead_s(world, name, arrival)
            got.wait_s, got.compute_s = run.times_s(world.nodes[node.name], name, arrival)
            got.download_s = arrival.output_bits / link.down_bps
            delay_s = got.upload_s + got.wait_s + got.compute_s + got.download_s
            got.total_s, got.energy_j = delay_s + got.switch_s, got.upload_s * device.send_power_w
            got.bid = got.price = node.reserve
            # No ledger holds it, so it is not cut to whole millionths.
            got.charge = cast(int, got.price * accounts.energy_j(node, task) * accounts.MICRO)
            clock.now = now = start_s + got.total_s
            policy.hear_round_trip(node, round_trip_s(link), now)
            policy.learn(
                Feedback(node, task, now, delay_s, got.switch_s, got.wait_s, got.compute_s)
            )
            sink(row_of(world, name, arrival, run.period, start_s, "ok", got))


def _on_the_device(run: Run, arrival: Arrival) -> Receipt:
    (device,) = run.world.devices.values()
    run_s = run.world.kinds[arrival.kind].work(arrival.cycles) / device.clock_hz
    return Receipt(attempts=1, total_s=run_s, compute_s=run_s, energy_j=run_s * device.power_w)
