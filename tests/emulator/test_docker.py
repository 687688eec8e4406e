"""The docker backend and the compose testbed, on a real engine."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess

import docker
import psutil
import pytest
import yaml

from fogwalk_emulator.testbed import engine as testbed_engine
from support import FOGWALK, ROOT, experiment, fogwalk, need, results, wait_until

POLICY = """
from fogwalk.selection import Policy
class InTurn(Policy):
    turn = 0
    def choose(self, nodes, task, now):
        self.turn += 1
        return nodes[self.turn % len(nodes)]
"""
SCENARIO = """
policies = ["./mine.py:InTurn"]
walk.tasks_per_period = 4
task = { service = "echo", input = "125 kB" }
link.rate = "10 Mbit/s"
nodes = [{ name = "A.1" }, { name = "a.1" }]
"""


@pytest.fixture
def scenario(tmp_path):
    folder = tmp_path / "my $HOME"
    folder.mkdir()
    (folder / "mine.py").write_text(POLICY)
    (folder / "two.toml").write_text(SCENARIO)
    return folder / "two.toml"


@pytest.fixture
def engine(image):
    with docker.from_env().api as api:
        yield api


def made(engine, label="fogwalk.run"):
    only = {"label": label}
    volumes = engine.volumes(only)["Volumes"] or []
    return engine.containers(all=True, filters=only) + engine.networks(filters=only) + volumes


def check_walk(rows):
    assert [(row["status"], row["switched"]) for row in rows] == [("ok", n) for n in "0111"]
    assert all(float(row["upload_s"]) > 0.095 < float(row["download_s"]) for row in rows)


@pytest.mark.alone
def test_the_docker_backend_runs_a_researcher_s_policy_and_leaves_nothing(
    engine, scenario, tmp_path
):
    before = made(engine)
    summary, rows = experiment("emulate", tmp_path / "out", scenario, "--backend=docker")
    assert summary["backend"] == "docker"
    check_walk(rows)
    assert made(engine) == before


def test_a_policy_s_missing_package_is_named_and_can_be_added(image, scenario, tmp_path):
    (scenario.parent / "mine.py").write_text("import iniconfig" + POLICY)
    flags = [scenario, "--backend=docker", "--tasks-per-period=1"]
    said = fogwalk("emulate", *flags, "--out", tmp_path / "without", status=2).stderr
    assert "No module named 'iniconfig'; add its package with --package" in said
    _, rows = experiment("emulate", tmp_path / "with", *flags, "--package=iniconfig")
    assert [row["status"] for row in rows] == ["ok"]


def test_the_engine_is_the_context_s_and_one_that_is_away_is_named(image, tmp_path, monkeypatch):
    own = tmp_path / "own.sock"
    own.symlink_to(testbed_engine.socket_path())
    monkeypatch.delenv("DOCKER_HOST", raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    for command in (["create", "own", f"--docker=host=unix://{own}"], ["use", "own"]):
        subprocess.run(["docker", "context", *command], check=True)
    assert (testbed_engine.problem(), testbed_engine.socket_path()) == (None, str(own))
    own.unlink()
    assert not json.loads(fogwalk("check", "--json").stdout)["docker backend"]["ok"]
    said = fogwalk("emulate", "--backend=docker", status=1, cwd=tmp_path).stderr
    assert said.startswith("fogwalk: the docker backend cannot run: Docker did not answer")
    assert "Containers were not looked for" in fogwalk("clean").stderr


def test_clean_removes_a_killed_docker_run(engine, tmp_path):
    flags = ["testbed", "--backend=docker", "--links=relay", "--runs=9", "--out", tmp_path]
    front = subprocess.Popen([*FOGWALK, "emulate", *flags])
    tasks = tmp_path / "tasks.csv"
    wait_until(lambda: tasks.exists() and ",ok," in tasks.read_text(), 120)
    label = f"fogwalk.run={psutil.Process(front.pid).children()[0].environ()['FOGWALK_RUN']}"
    assert all(network["Internal"] for network in engine.networks(filters={"label": label}))
    front.kill()
    front.wait()
    assert made(engine, label)
    fogwalk("clean")
    assert not made(engine, label)


def test_switch_cost_measures_containers(image):
    costs = json.loads(fogwalk("switch-cost", "--backend=docker", "--switches=2", "--json").stdout)
    assert costs["cold"]["parts"]["create_s"] > 0
    assert costs["warm"]["from_pool"] == 2


def test_the_committed_compose_files_are_the_command_s_output(tmp_path):
    fogwalk("compose", "--out", tmp_path)
    for name in ("compose.yaml", "compose.docker.yaml"):
        ours, fresh = (
            yaml.safe_load((at / name).read_text()) for at in (ROOT / "compose", tmp_path)
        )
        if name == "compose.yaml":
            assert (tmp_path / fresh["services"]["emulator"]["build"]["context"]).samefile(ROOT)
            fresh["services"]["emulator"]["build"]["context"] = ".."
            services = ours["services"]
            assert [key for key in services if "NET_ADMIN" in services[key]["cap_add"]] == [
                "emulator"
            ]
            assert all(network["internal"] for network in ours["networks"].values())
            assert "docker.sock" not in str(ours)
        assert ours == fresh
        assert "privileged" not in str(ours)


def test_compose_refuses_a_trace_and_another_s_file(tmp_path):
    assert "[[nodes]]" in fogwalk("compose", "walk", status=2, cwd=tmp_path).stderr
    (tmp_path / "compose.yaml").write_text("mine")
    fogwalk("compose", status=2, cwd=tmp_path)
    assert (tmp_path / "compose.yaml").read_text() == "mine"


@pytest.mark.parametrize("with_socket", [False, True])
@pytest.mark.alone
def test_compose_up_runs_an_experiment_and_leaves_the_user_its_results(
    engine, scenario, tmp_path, with_socket
):
    plugin = subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0
    need(plugin or shutil.which("docker-compose"), "Docker Compose")
    out = tmp_path / "testbed"
    fogwalk("compose", scenario, "--out", out)
    with contextlib.suppress(PermissionError):
        os.chown(out / "compose.yaml", 1234, 1234)
    compose = ["docker", "compose"] if plugin else ["docker-compose"]
    compose += ["-p", f"fogwalk-test-{secrets.token_hex(3)}", "-f", "compose.yaml"]
    compose += ["-f", "compose.docker.yaml"] * with_socket
    events = engine.events(filters={"label": "fogwalk.owner", "event": "start"}, decode=True)
    try:
        subprocess.run([*compose, "up", "--no-build"], cwd=out, check=True, timeout=150)
        if with_socket:
            assert next(events)["Type"] == "container"
    finally:
        events.close()
        subprocess.run([*compose, "down", "--volumes"], cwd=out, check=True)
    (folder,) = (out / "results").iterdir()
    summary, rows = results(folder)
    assert (summary["backend"], summary["links"]) == ("compose", "tc")
    check_walk(rows)
    owners = {path.stat().st_uid for path in (folder.parent, folder, *folder.iterdir())}
    assert owners == {(out / "compose.yaml").stat().st_uid}
