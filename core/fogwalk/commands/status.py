"""`fogwalk status`"""

import json
import os
import time
from collections.abc import Iterator
from typing import Any

import click
from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from fogwalk.client.blocking import Client
from fogwalk.commands import json_option, print_json
from fogwalk.config import paths
from fogwalk.config.units import show_seconds
from fogwalk.errors import AgentUnavailable, plain
from fogwalk.runtime.status import SYSTEM_NODE, local_nodes

_REFRESH_S = 0.5
_SESSIONS = {None: "visible", "open": "in session"}
_REASONS = {
    "withdrawn": "is withdrawn",
    "reload_error": "keeps its old code",
    "not_forked": "is not forked",
    "not_confined": "is not confined",
}


@click.command()
@click.option("--watch", is_flag=True, help="Keep it up to date. With --json, a line each time.")
@json_option
def status(watch: bool, as_json: bool) -> None:
    """Show the agent and the nodes that run on this machine."""
    if watch:
        _watch(as_json)
    elif as_json:
        print_json(_gather())
    else:
        Console().print(_view(_gather()))


def _gather() -> dict[str, Any]:
    """The agent's facts, and each node's under `local_nodes`. One or the other must run here."""
    nodes = local_nodes()
    facts: dict[str, Any] = {}
    try:
        # With no socket and nothing else to show, an agent may be starting: the client waits.
        if not nodes or paths.agent_socket().exists():
            with Client() as client:
                facts = client.status()
    except AgentUnavailable as error:
        if not (nodes := local_nodes()):
            hidden = os.geteuid() and os.path.lexists(SYSTEM_NODE.parents[2])
            step = ". For the node that systemd runs, use `sudo fogwalk status`" if hidden else ""
            raise AgentUnavailable(f"no node of yours runs here, and {error}{step}") from None
    return facts | {"local_nodes": nodes}


def _watch(as_json: bool) -> None:
    """The table outlasts a restart of the agent. Into a pipe, each one follows the last."""
    while as_json:
        click.echo(json.dumps(_gather()))
        time.sleep(_REFRESH_S)
    with Live(auto_refresh=False) as live:
        while True:
            try:
                view: Group | Text = _view(_gather())
            except AgentUnavailable as error:
                view = _text(error)
            if live.console.is_terminal and not live.console.is_dumb_terminal:
                live.update(view, refresh=True)
            else:
                live.console.print(view, "")
            time.sleep(_REFRESH_S)


def _text(value: object) -> Text:
    """Others' text is never markup or a terminal escape."""
    return Text(plain(value))


def _table(titles: str, rows: list[list[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in titles.split():
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(_text, row))
    return table


def _view(facts: dict[str, Any]) -> Group:
    parts = _agent(facts) if "name" in facts else []
    for node in facts["local_nodes"]:
        parts += [Text()] * bool(parts) + _node(node)
    return Group(*parts)


def _broker(broker: dict[str, Any]) -> str:
    return f"broker  {broker['url']}: {broker['problem'] or 'connected'}"


def _counts(counters: dict[str, int]) -> str:
    return "".join(f", {count} {name.replace('_', ' ')}" for name, count in counters.items())


def _node(facts: dict[str, Any]) -> list[Text | Table]:
    where = f"at {facts['address']}" if facts["address"] else "draining"
    held = f"{facts['queue']} of {facts['queue_limit']} held for {facts['slots']} slots"
    lines = [
        f"node    {facts['name']}: {where}",
        _broker(facts["broker"]),
        f"tasks   {held}{_counts(facts['counters'])}",
        f"earned  {facts['earned']:.6g}",
    ]
    parts: list[Text | Table] = [*map(_text, lines), *_services(facts["services"])]
    if rows := [[each["peer"], each["state"], each["tasks"]] for each in facts["sessions"]]:
        parts += [Text(), _table("session state tasks", rows)]
    return parts


def _services(services: dict[str, Any]) -> list[Text | Table]:
    """A table, and under it each reason, of which only the first line is shown."""
    rows = [
        [name, each["version"] or "-", each["workers"], each["ready"], _mib(each["memory_bytes"])]
        for name, each in services.items()
    ]
    notes = [
        _text(f"{name} {words}: " + each[key].partition("\n")[0])
        for name, each in services.items()
        for key, words in _REASONS.items()
        if each[key]
    ]
    return [Text(), _table("service version workers ready memory", rows), *notes] if rows else []


def _mib(size_bytes: int) -> str:
    return f"{size_bytes / 2**20:.0f} MiB" if size_bytes else "-"


def _agent(facts: dict[str, Any]) -> list[Text | Table]:
    scan, copies = facts["scan"], {"copies": facts["copies"]} if facts["copies"] else {}
    budget = "no limit" if facts["budget"] is None else f"{facts['budget_left']:.6g} left"
    lines = [
        f"agent   {facts['name']}: policy {facts['policy']}, bidder {facts['bidder']}",
        _broker(facts["broker"]),
        f"scan    {scan['source']}" + (f": {scan['problem']}" if scan["problem"] else ""),
        f"tasks   {facts['pending']} pending{_counts(facts['counters'] | copies)}",
        f"budget  {budget}, {facts['spent']:.6g} spent; energy {facts['energy_left']:.0%}",
    ]
    parts: list[Text | Table] = [*map(_text, lines)]
    nodes = [
        [
            node["name"] + (" *" if node["name"] == facts["current"] else ""),
            node["left_out"] or _SESSIONS.get(node["session"], node["session"]),
            f"{node['slots']} x {node['speed_hz'] / 1e9:.2g} GHz",
            f"{node['queue']}/{node['queue_limit']}",
            show_seconds(node["estimate_s"]),
            f"{node['reserve']:g}",
            " ".join(_versioned(name, node["versions"]) for name in node["services"]),
        ]
        for node in facts["nodes"]
    ]
    titles = "node state speed queue estimate reserve services"
    parts += [Text(), _table(titles, nodes) if nodes else Text("No node has been heard.")]
    parts += map(_text, _notes(facts))
    parts += _services(facts["services"])
    if recent := [_task(task) for task in facts["recent"]]:
        parts += [Text(), _table("ago service node delay switch price", recent)]
    return parts


def _versioned(service: str, versions: dict[str, str]) -> str:
    return f"{service}@{versions[service][:6]}" if service in versions else service


def _notes(facts: dict[str, Any]) -> Iterator[str]:
    for node in facts["nodes"]:
        for service, reason in node["withdrawn"].items():
            yield f"{node['name']} has withdrawn {service}: " + reason.partition("\n")[0]
    for place in facts["missing"]:
        if place["given"]:
            yield f"--node {place['address']}: {place['problem'] or 'being tried'}"
    if names := [place["name"] for place in facts["missing"] if not place["given"]]:
        more = f" and {len(names) - 5} more" if len(names) > 5 else ""
        yield f"Remembered, but not in reach: {', '.join(names[:5])}{more}"


def _task(task: dict[str, Any]) -> list[object]:
    start = [f"{task['age_s']:.0f} s", task["service"]]
    if task["status"] != "ok":
        return [*start, f"failed: {task['status']}", "-", "-", "-"]
    times = [show_seconds(task[key] or None) for key in ("total_s", "switch_s")]
    return [*start, " > ".join([task["node"], *task["forwarded"]]), *times, f"{task['price']:.3g}"]
