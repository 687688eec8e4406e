"""`fogwalk status`"""

import json
import time
from typing import Any

import click
from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from fogwalk.client.blocking import Client
from fogwalk.commands import json_option, print_json
from fogwalk.config.units import show_seconds
from fogwalk.errors import AgentUnavailable

_REFRESH_S = 0.5


@click.command()
@click.option("--watch", is_flag=True, help="Keep it up to date. With --json, a line each time.")
@json_option
def status(watch: bool, as_json: bool) -> None:
    """Show the agent's nodes, estimates, spending and recent tasks."""
    with Client() as client:
        if watch:
            _watch(client, as_json)
        elif as_json:
            print_json(client.status())
        else:
            Console().print(_view(client.status()))


def _watch(client: Client, as_json: bool) -> None:
    """The table outlasts a restart of the agent. Into a pipe, each one follows the last."""
    while as_json:
        click.echo(json.dumps(client.status()))
        time.sleep(_REFRESH_S)
    with Live(auto_refresh=False) as live:
        while True:
            try:
                view: Group | Text = _view(client.status())
            except AgentUnavailable as error:
                view = _plain(error)
            if live.console.is_terminal and not live.console.is_dumb_terminal:
                live.update(view, refresh=True)
            else:
                live.console.print(view, "")
            time.sleep(_REFRESH_S)


def _plain(value: object) -> Text:
    """Others' text is never markup or a terminal escape."""
    return Text("".join(c if c.isprintable() else " " for c in str(value)))


def _table(titles: str, rows: list[list[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in titles.split():
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row))
    return table


def _view(facts: dict[str, Any]) -> Group:
    broker, scan = facts["broker"], facts["scan"]
    counts = ", ".join(f"{count} {name}" for name, count in facts["counters"].items())
    budget = "no limit" if facts["budget"] is None else f"{facts['budget_left']:.6g} left"
    lines = [
        f"agent   {facts['name']}: policy {facts['policy']}, bidder {facts['bidder']}",
        f"broker  {broker['url']}: {broker['problem'] or 'connected'}",
        f"scan    {scan['source']}" + (f": {scan['problem']}" if scan["problem"] else ""),
        f"tasks   {facts['pending']} pending{counts and ', '}{counts}",
        f"budget  {budget}, {facts['spent']:.6g} spent; energy {facts['energy_left']:.0%}",
    ]
    parts: list[Text | Table] = [_plain(line) for line in lines]
    nodes = [
        [
            node["name"] + (" *" if node["name"] == facts["current"] else ""),
            node["left_out"] or ("in session" if node["in_session"] else "visible"),
            f"{node['slots']}×{node['speed_hz'] / 1e9:.2g} GHz",
            f"{node['queue']}/{node['queue_limit']}",
            show_seconds(node["estimate_s"]),
            f"{node['reserve']:g}",
            " ".join(node["services"]),
        ]
        for node in facts["nodes"]
    ]
    titles = "node state speed queue estimate reserve services"
    parts += [Text(), _table(titles, nodes) if nodes else Text("No node has been heard.")]
    if recent := [_task(task) for task in facts["recent"]]:
        parts += [Text(), _table("ago service node delay switch price", recent)]
    return Group(*parts)


def _task(task: dict[str, Any]) -> list[object]:
    start = [f"{task['age_s']:.0f} s", task["service"]]
    if task["status"] != "ok":
        return [*start, f"failed: {task['status']}", "-", "-", "-"]
    times = [show_seconds(task[key] or None) for key in ("total_s", "switch_s")]
    return [*start, " > ".join([task["node"], *task["forwarded"]]), *times, f"{task['price']:.3g}"]
