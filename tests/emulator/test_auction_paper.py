"""The auction in the simulator, on runs short enough for a test."""

from statistics import fmean
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fogwalk import queueing
from fogwalk.auction import BIDDERS
from fogwalk.auction.accounts import MICRO
from fogwalk_emulator.results import Case
from fogwalk_emulator.results.recording import open_world
from fogwalk_emulator.simulator.events import Simulation
from fogwalk_emulator.simulator.measured import Measured
from fogwalk_emulator.simulator.run import Run
from fogwalk_emulator.world.scenario import load_variants


def simulate(name, bidder, overrides):
    (variant,) = load_variants(name, overrides)
    run, rows = Run(open_world(variant.scenario), Case("fastest", bidder), Measured(), {}), []
    simulation = Simulation(run, rows.append)
    simulation.play()
    devices = [application.device for application in simulation.applications]
    return SimpleNamespace(rows=rows, clock=run.clock, devices=devices, **vars(simulation))


def crowd(bidder, **overrides):
    rows = simulate("crowd", bidder, {"walk.periods": 6} | overrides).rows
    assert {row.status for row in rows} == {"ok"}
    return rows


def weighted_s(rows):
    return fmean([row.total_s for row in rows], [row.urgency for row in rows])


def test_value_beats_the_baselines_in_a_crowd():
    fcfs, least_delay, value = map(crowd, ("fcfs", "least-delay", "value"))
    assert weighted_s(value) <= weighted_s(fcfs) / 4
    assert weighted_s(value) <= weighted_s(least_delay) * 2 / 3
    assert sum(row.device_j for row in value) < sum(row.device_j for row in fcfs) / 2


@pytest.mark.parametrize("rate", ["1000/h", "100/min"])
def test_value_is_no_worse_at_other_loads(rate):
    least_delay, value = (crowd(name, **{"task.rate": rate}) for name in ("least-delay", "value"))
    assert weighted_s(value) <= weighted_s(least_delay)


@pytest.mark.parametrize("scale", [0.1, 0.01])
def test_value_needs_no_tuning_to_the_time_scale(scale):
    assert weighted_s(crowd("value", scale=scale)) / scale < 1.1 * weighted_s(crowd("value"))


@pytest.mark.parametrize(
    "overrides",
    [
        {"devices.device.local": False},
        {"devices.device.budget": 2},
        {"devices.device.count": 1, "task.rate": "400/min"},
    ],
    ids=["no local service", "a small budget", "no rival"],
)
def test_value_serves_urgent_tasks_sooner(overrides):
    rows = crowd("value", **overrides)
    urgent, plain = (fmean(r.total_s for r in rows if r.urgency == u) for u in (10, 1))
    assert urgent < 0.7 * plain


def test_with_no_rival_a_device_pays_the_reserve_price():
    rows = crowd("value", **{"devices.device.count": 1, "task.rate": "400/min"})
    assert {row.price for row in rows if row.tier == "fog"} == {0.001}


@settings(max_examples=30)
@given(
    st.sampled_from([*BIDDERS.built_in, "value,firm=false"]),
    st.sampled_from([0.02, 0.5, 1000]),
    st.integers(0, 1000),
    st.sampled_from(["2 s", "60 s"]),
)
def test_money_is_conserved(bidder, budget, seed, deadline):
    overrides = {
        "seed": seed,
        "walk.periods": 1,
        "walk.period": "10 s",
        "task.rate": "150/min",
        "task.deadline": deadline,
        "devices.device.budget": budget,
        "nodes.fog.queue_limit": 6,
        "nodes.cloud.slots": 2,
        "nodes.cloud.reserve": 0.0005,
    }
    simulation = simulate("crowd", bidder, overrides)
    clock, (fog, cloud) = simulation.clock, simulation.nodes.values()
    clock.run(clock.now + 60)
    wallets = {device.name: device.dispatcher.device.wallet for device in simulation.devices}
    for name, wallet in wallets.items():
        rows = [row for row in simulation.rows if row.device == name]
        assert wallet.spent == sum(round(row.charge * MICRO) for row in rows)
        assert wallet.held == 0 and wallet.spent <= wallet.budget + wallet.earned
    assert fog.earned == sum(wallet.spent for wallet in wallets.values()) > 0
    assert cloud.earned == simulation.upward["fog"].device.dispatcher.device.wallet.spent
    assert cloud.earned > 0 or not any(row.tier == "cloud" for row in simulation.rows)
    assert all(row.price <= row.bid for row in simulation.rows)
    assert all(row.charge == 0 for row in simulation.rows if row.tier in ("", "device"))
    assert fog.market.auctioneer.queue == cloud.market.auctioneer.queue == 0


def test_a_node_low_on_energy_passes_its_work_to_the_cloud():
    rows = crowd(
        "offload", **{"walk.periods": 1, "task.rate": "20/min", "nodes.fog.energy": "200 J"}
    )
    assert {row.tier for row in rows[:10]} == {"fog"}
    assert {row.tier for row in rows[-100:]} == {"cloud"}


def test_a_simulated_node_is_an_mmck_queue():
    overrides = {"walk.periods": 40, "task.input": "1 kbit", "nodes.fog.queue_limit": 8}
    simulation = simulate("crowd", "offload", overrides)
    counts = simulation.nodes["fog"].market.auctioneer.counts
    model = queueing.mmck(10 * 50 / 60, 4.5e9 / 2640e6, 4, 8)
    assert counts.blocked / counts.offered == pytest.approx(model.blocking, abs=0.02)
    assert counts.response_s / counts.served == pytest.approx(model.response_s, rel=0.05)


def test_a_device_in_the_tree_follows_the_papers_equations():
    overrides = {"nodes.fog.count": 4, "walk.periods": 40, "devices.device.energy": "1 kWh"}
    rows = simulate("tree", "fcfs", overrides).rows
    model = queueing.costs(queueing.Tier(3.2e9, 1, 5, 4, 1e7, 1), 50 / 60, 4800e6, 1e6)
    kept_s = [row.total_s for row in rows if row.tier == "device"]
    assert 1 - len(kept_s) / len(rows) == pytest.approx(model.queue.blocking, abs=0.02)
    assert fmean(kept_s) == pytest.approx(model.queue.response_s, rel=0.05)


def test_the_tree_is_the_papers_experiment():
    variants = load_variants("tree")
    assert [variant.settings["nodes.fog.count"] for variant in variants] == list(range(1, 12))
    scenario = variants[0].scenario
    assert (scenario.runs, scenario.bidders) == (40, ["fcfs", "spsb", "q-learning"])
    clocks_hz = [member.clock_hz for member in (*scenario.devices, *scenario.nodes)]
    assert clocks_hz == [3200e6, 2800e6, 44800e6]


def test_q_learning_trades_time_and_bits_for_the_devices_energy():
    """What docs/auction-paper.md reports, and not what the paper does."""
    fcfs, learned = (
        simulate("tree", b, {"nodes.fog.count": 6}).rows for b in ("fcfs", "q-learning")
    )

    def ratio(column):
        return sum(getattr(r, column) for r in learned) / sum(getattr(r, column) for r in fcfs)

    assert ratio("device_j") < 0.6
    assert ratio("total_s") > 1.5 and ratio("network_bits") > 2
    assert {row.tier for row in learned} == {"device", "fog", "cloud"}
