"""What version 0.1.0 stored opens whole, in the way that a user opens it."""

import csv
import json
import shutil

import pytest

from fogwalk.config import settings
from fogwalk.errors import TaskError
from fogwalk.store.ledger import Ledger
from fogwalk_agent import AgentSettings
from fogwalk_emulator.results import read_rows, read_summary
from fogwalk_emulator.world.scenario import load_variants
from fogwalk_node import NodeSettings
from support import ROOT, experiment, fogwalk, until

STORED = ROOT / "tests" / "stored" / "0.1.0"
FLEET = "66342e2424c5"


@pytest.fixture
def old_home(home):
    shutil.copytree(STORED / "home", home, dirs_exist_ok=True)
    shutil.copytree(STORED / "invites", home / "invites")
    return home


def invite(home, name):
    return str(home / "invites" / f"{name}.invite")


@pytest.mark.parametrize("name", ["emulated", "street", "sweep", "tree"])
def test_results_keep_every_row(name):
    folder = STORED / "results" / name
    with open(folder / "tasks.csv", newline="") as file:
        written = list(csv.DictReader(file))
    rows = list(read_rows(folder))
    assert read_summary(folder)["complete"]
    assert [(case.policy, case.variant, run, row.status) for case, run, row in rows] == [
        (row["policy"], row["variant"], int(row["run"]), row["status"]) for row in written
    ]
    assert [row.total_s for _, _, row in rows if row.status == "ok"] == [
        float(row["total_s"]) for row in written if row["status"] == "ok"
    ]


@pytest.mark.parametrize("name", ["emulated", "sweep"])
def test_results_with_failed_tasks_are_reported(name, tmp_path):
    done = fogwalk("report", STORED / "results" / name, "--out", tmp_path, "--json")
    assert json.loads(done.stdout)["findings"]
    page = (tmp_path / "report.html").read_text().lower()
    policies = read_summary(STORED / "results" / name)["scenario"]["policies"]
    assert all(policy in page for policy in policies)


def test_measured_switches_calibrate_a_simulation_of_a_written_trace(tmp_path):
    measured = STORED / "results" / "emulated"
    scenario = STORED / "scenarios" / "street.toml"
    _, rows = experiment("simulate", tmp_path, scenario, "--calibrate", measured, "--processes", 1)
    costs_s = {row.switch_s for _, _, row in read_rows(measured) if row.switched}
    paid_s = {float(row["switch_s"]) for row in rows if row["switched"] == "1"}
    assert len(rows) == 30 and paid_s and paid_s <= costs_s


def test_a_written_trace_gives_the_same_walk():
    shown = fogwalk("trace", "show", STORED / "scenarios" / "street.csv", "--json")
    walk = json.loads((STORED / "results" / "street" / "walk.json").read_text())
    assert json.loads(shown.stdout)["periods"] == walk["periods"][""]


def test_scenarios_load():
    variants = {path.stem: load_variants(str(path)) for path in STORED.glob("scenarios/*.toml")}
    assert len(variants) == 8
    assert (len(variants["sweep"]), len(variants["tree"])) == (2, 11)


def test_settings_load():
    flags = {"config": str(STORED / "settings" / "fogwalk.toml")}
    agent = settings.load(AgentSettings, "agent", flags)
    node = settings.load(NodeSettings, "node", flags)
    assert agent.broker == node.broker == "mqtts://laptop.local"
    assert (agent.scan, agent.scan_interval_s, agent.deadline_s) == ("nmcli", 20, 5)
    assert (node.slots, node.clock_hz, node.queue_limit) == (2, 1e9, 8)
    assert node.services["count"].timeout_s == 30


def holds(new, old):
    """Later versions may add to a table or to the end of a list."""
    if isinstance(old, dict):
        return all(key == "format" or holds(new[key], old[key]) for key in old)
    if isinstance(old, list):
        return len(new) >= len(old) and all(map(holds, new, old))
    return new == pytest.approx(old)


@pytest.mark.parametrize("policy, bidder", [("scout", "value"), ("scout-blind", "q-learning")])
async def test_learned_state_is_restored(lab, old_home, policy, bidder):
    """The other policies and bidders stored nothing."""
    agent = await lab.agent(sees=0, invite=invite(old_home, "pi"), policy=policy, bidder=bidder)
    await lab.stop(agent)
    old, new = (
        {
            name: json.loads((home / FLEET / "device.pi" / f"{kind}-{name}.json").read_text())
            for kind, name in (("policy", policy), ("bidder", bidder))
        }
        for home in (STORED / "home", old_home)
    )
    assert holds(new[bidder], old[bidder])
    # Scout's state is converted, and tests/core/test_scout.py checks what it still knows.
    (before,), (after,) = (each[policy]["state"]["surveys"] for each in (old, new))
    assert after["stays"] == before["counts"][:3]
    assert not list(old_home.rglob("*.damaged-*"))


async def test_ledgers_keep_their_sums_and_settle_what_was_pending(lab, old_home):
    node = await lab.node("desktop", invite=invite(old_home, "desktop"), listen="0")
    agent = await lab.agent(invite=invite(old_home, "pi"), budget=100)
    facts = agent.status()
    assert (facts["spent"], facts["budget_left"]) == (2.760919, 97.491062)
    assert [(n["tasks"], n["paid"]) for n in facts["nodes"]] == [(39, 1.534714)]
    charge = (await agent.offload("echo", b"hi")).receipt["charge"]
    await until(lambda: node.ledger.total("device.pi")[0] == 40)
    await lab.stop(agent)
    await lab.stop(node)
    for member, peer in (("device.pi", "desktop"), ("node.desktop", "device.pi")):
        ledger = Ledger(old_home / FLEET / member / "ledger.sqlite")
        assert ledger.totals()[peer][:2] == (40, 1534714 + round(charge * 1e6))
        ledger.close()


async def test_a_revoked_member_stays_revoked(lab, old_home):
    await lab.node("kiosk", invite=invite(old_home, "kiosk"), listen="0")
    stolen = await lab.agent(invite=invite(old_home, "stolen"))
    with pytest.raises(TaskError, match=r"kiosk"):
        await stolen.submit("echo", b"hi", deadline_s=0.5)
    agent = await lab.agent(invite=invite(old_home, "pi"))
    assert await agent.submit("echo", b"hi") == b"hi"


async def test_a_fleet_invites_a_member_that_its_old_members_trust(lab, old_home):
    fogwalk("fleet", "invite", "--node", "new", "--out", old_home / "invites")
    await lab.node("new", invite=invite(old_home, "new"), listen="0")
    agent = await lab.agent(invite=invite(old_home, "pi"))
    assert (await agent.offload("echo", b"hi")).receipt["node"] == "new"
    old, new = (
        json.loads((home / "fleet" / "fleet.json").read_text())
        for home in (STORED / "home", old_home)
    )
    assert new["members"][:-1] == old["members"] and new["revoked"] == old["revoked"]
