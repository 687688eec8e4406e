"""What an operator sees of running daemons: metrics, logs and `fogwalk status`."""

import http.client
import json
import re
import shlex
import shutil
from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from machines import Site, free_port
from support import FOGWALK, need, wait_until


@pytest.fixture
def host(home):
    with Site(home) as site:
        yield site.machine("host")


def start_all(host):
    ports = SimpleNamespace(node=free_port(), agent=free_port())
    host.start("broker", "--port=0").says("broker is at")
    node = host.start("node", "--name=desk", "--pool=0", f"--metrics={ports.node}")
    return ports, node, host.start("agent", f"--metrics={ports.agent}")


def scrape(port):
    server = http.client.HTTPConnection("127.0.0.1", port)
    server.request("GET", "/metrics")
    families = text_string_to_metric_families(server.getresponse().read().decode())
    server.close()
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_metrics_count_tasks_and_logs_suit_journald(host):
    host.env["JOURNAL_STREAM"] = "8:1234"
    ports, node, agent = start_all(host)
    assert [host.served_by() for _ in range(3)] == ["desk"] * 3
    of_agent, of_node = scrape(ports.agent), scrape(ports.node)
    assert of_agent["fogwalk_agent_tasks_total", "ok"] == 3
    assert of_agent["fogwalk_agent_visible_nodes",] == of_node["fogwalk_node_sessions",] == 1
    assert "<6>the node desk serves" in node.log
    assert all(re.match("<[3-7]>[a-z]", line) for line in (node.log + agent.log).splitlines())


def test_status_shows_a_node_with_or_without_an_agent_in_any_locale(host):
    _, node, agent = start_all(host)
    host.served_by()
    host.env |= {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    both = host.fogwalk("status").stdout
    assert re.search(r"(?s)^agent .*desk \*.*\nnode +desk: at 127.0.0.1:.*1 served", both)
    agent.kill()
    (facts,) = json.loads(host.fogwalk("status", "--json").stdout)["local_nodes"]
    assert (facts["name"], facts["counters"]["served"]) == ("desk", 1)
    node.kill()
    assert "no node of yours runs here" in host.fogwalk("status", status=1).stderr


def test_status_shows_versions_sessions_and_reasons_as_text(host):
    (host.home / "good.py").write_text("def run(payload):\n    return payload\n")
    (host.home / "bad.py").write_text("raise OSError('no model' + chr(27) + '[2J')\n")
    host.env["COLUMNS"] = "200"
    port, nowhere = free_port(), f"127.0.0.1:{free_port()}"
    services = ["--service=good=good.py:run", "--service=bad=bad.py:run"]
    host.start("node", "--name=desk", f"--listen={port}", f"--broker={nowhere}", *services)
    host.start("agent", f"--node=127.0.0.1:{port}", f"--node={nowhere}", f"--broker={nowhere}")
    (node,) = wait_until(lambda: [n for n in host.status()["nodes"] if n["withdrawn"]])
    shown, version = host.fogwalk("status").stdout, node["versions"]["good"]
    for pattern in (
        rf"desk +in session .* good@{version[:6]}",
        r"desk has withdrawn bad: .*no model\\x1b\[2J",
        f"--node {nowhere}: cannot connect",
        rf"\ngood +{version} ",
        r"\nbad is withdrawn: .*no model",
        r"\ndevice\.\S+ +open +0",
    ):
        assert re.search(pattern, shown), shown


def test_status_watch_follows_tasks_and_outlasts_the_agent(host):
    need(shutil.which("tmux"), "tmux")
    _, node, agent = start_all(host)
    wait_until(host.nodes)
    lines = host.start("status", "--watch", "--json")
    piped = host.start("status", "--watch")
    tmux = ["tmux", "-S", host.home / "tmux", "-f", "/dev/null"]
    host.run(*tmux, "new", "-d", "-x80", "-y24", shlex.join([*FOGWALK, "status", "--watch"]))

    def shows(pattern):
        return wait_until(lambda: re.search(pattern, host.run(*tmux, "capturep", "-p").stdout))

    try:
        shows(r"desk +visible")
        host.served_by()
        assert shows(r"(?s)desk \* +in session.*echo +desk").string.count("policy") == 1
        piped.says("in session")
        assert json.loads(lines.says('"ok"').log.splitlines()[0])["policy"] == "scout"
        agent.stop()
        shows(r"\Anode +desk")
        node.stop()
        shows("no agent answers")
        host.start("node", "--name=desk", "--pool=0")
        host.start("agent")
        shows(r"desk +visible")
    finally:
        host.run(*tmux, "kill-server")
