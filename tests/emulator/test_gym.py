"""The Gymnasium environments, and the example policy that was trained in one."""

import random
import re
import subprocess
import sys

import numpy as np
import pytest

pytest.importorskip("gymnasium")

import gymnasium
from gymnasium.utils.env_checker import check_env

from fogwalk.auction import observation as bidding
from fogwalk.errors import BadInput
from fogwalk.selection import POLICIES
from fogwalk.selection import observation as selecting
from fogwalk_emulator import simulate
from support import ROOT, experiment

SELECT, BID = (f"fogwalk_emulator.gym:fogwalk/{name}-v0" for name in ("Select", "Bid"))
TRAINED = f"{ROOT / 'examples' / 'trained.py'}:Trained"
SMALL_CITY = {"devices.device.count": 5, "walk.sites": 4, "walk.area": "250 m"}
WORLDS = {
    "walk": {"periods": 3},
    "camera": {"periods": 8},
    "city": {"periods": 2, "set": SMALL_CITY},
}
EAGER = """
from fogwalk.auction import Bidder
from fogwalk.auction.observation import bid_of, observe
class Eager(Bidder):
    def bid(self, situation):
        return bid_of(0.75 if observe(situation)[0] > 1 else -0.5)
"""


def episode(env, seed, act):
    (observation, _), rewards, ended = env.reset(seed=seed), [], False
    while not ended:
        assert observation in env.observation_space
        observation, reward, ended, _, info = env.step(act(observation))
        rewards.append(reward)
    return sum(rewards), info


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "scenario"), [(SELECT, "walk"), (SELECT, "camera"), (BID, "crowd")]
)
def test_the_checker_passes(name, scenario):
    with gymnasium.make(name, scenario=scenario, periods=2) as env:
        check_env(env.unwrapped)


@pytest.mark.parametrize("scenario", WORLDS)
def test_an_episode_is_the_run_that_the_trained_policy_has_in_the_simulator(scenario):
    options, policy = (
        WORLDS[scenario] | {"policy": TRAINED},
        POLICIES.make(TRAINED, random.Random()),
    )
    with gymnasium.make(SELECT, scenario=scenario, rows=64, **options) as env:

        def act(table):
            rows = table[env.unwrapped.action_masks()]
            assert rows[:, 0].all() and len(rows) == table[:, 0].sum()
            return np.argmax([policy.score(row) for row in rows.tolist()])

        total, info = episode(env, 7, act)
    rows = simulate(scenario, seed=7, **options).rows
    own = [row for row in rows if row["device"] in ("device", "device-1")]
    delays_s = [row["total_s"] if row["status"] == "ok" else row["deadline_s"] for row in own]
    assert info["tasks"] == len(own)
    assert -total == pytest.approx(sum(delays_s), rel=1e-4)


def test_a_bid_s_reward_is_minus_the_weighted_delay(tmp_path):
    (tmp_path / "eager.py").write_text(EAGER)
    options = {"periods": 2, "bidder": f"{tmp_path}/eager.py:Eager"}
    with gymnasium.make(BID, device="device-3", **options) as env:
        total, _ = episode(env, 2, lambda seen: [0.75 if seen[0] > 1 else -0.5])
    own = [row for row in simulate("crowd", seed=2, **options).rows if row["device"] == "device-3"]
    assert {row["tier"] for row in own} >= {"device", "fog"}
    assert -total == pytest.approx(sum(row["urgency"] * row["total_s"] for row in own), rel=1e-4)


def test_a_missed_task_costs_its_deadline():
    tight = {"task.deadline": "10 ms", "devices.device.local": False}
    with gymnasium.make(SELECT, periods=1, set=tight) as env:
        total, info = episode(env, 0, lambda _: 31)
        assert (info["missed_ratio"], total) == (1, pytest.approx(-0.6))
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step(0)


@pytest.mark.parametrize("name", [SELECT, BID])
def test_vector_environments_agree_and_start_again(name):
    totals = []
    for mode in ("sync", "async"):
        envs = gymnasium.make_vec(name, 2, mode, periods=1, tasks_per_period=5)
        envs.reset(seed=3)
        envs.action_space.seed(0)
        steps = [envs.step(envs.action_space.sample()) for _ in range(40)]
        envs.close()
        assert all(sum(step[2] for step in steps) >= 2)
        totals.append(sum(step[1] for step in steps).tolist())
    assert totals[0] == totals[1] and totals[0][0] != totals[0][1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scenario": "selection-paper"}, "is a sweep"),
        ({"scenario": "faults"}, "fogwalk emulate"),
        ({"device": "devise"}, "did you mean 'device'"),
        ({"period_count": 3}, "no option"),
        ({"runs": 3}, "no option"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(BadInput, match=cause):
        gymnasium.make(SELECT, **options)


def test_the_trained_policy_runs_in_real_agents_and_needs_no_numpy(tmp_path):
    flags = ["--backend=process", "--links=relay", "--scale=0.01", "--periods=1"]
    flags += ["--tasks-per-period=10", "--set=walk.visible=9", f"--policy={TRAINED}"]
    _, rows = experiment("emulate", tmp_path, "walk", *flags)
    assert [(row["status"], row["tier"]) for row in rows] == [("ok", "fog")] * 10
    code = "import sys, fogwalk_agent.agent; from fogwalk.selection import POLICIES\n"
    code += f"POLICIES.make({TRAINED!r}, None); sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_manual_s_programs_print_what_they_say_and_it_names_every_column(capsys):
    page = (ROOT / "docs" / "training.md").read_text()
    for program in re.findall("```python\n(.*?)```", page, re.DOTALL):
        exec(program, {})
        assert capsys.readouterr().out.splitlines() == re.findall(
            r"^print.*  # (.*)", program, re.M
        )
    for columns in (selecting.COLUMNS, bidding.COLUMNS):
        section = page.partition("### `Select-v0`" if "signal" in columns else "### `Bid-v0`")[2]
        cells = " ".join(re.findall(r"^\| (`.*?) \|", section, re.M))
        assert tuple(re.findall(r"`(\w+)`", cells)[: len(columns)]) == columns
