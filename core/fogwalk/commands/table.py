"""The command table and the one error handler. A command's module loads only when it is run."""

import io
import sys
from importlib import import_module

import click

from fogwalk import __version__
from fogwalk.errors import BadInput, FogwalkError, message_of, plain
from fogwalk.runtime.imports import defer_unused

_LAB = "fogwalk_emulator.commands"
COMMANDS = {
    "demo": (f"{_LAB}.emulate", "Emulate a short walk and compare the policies."),
    "emulate": (f"{_LAB}.emulate", "Run a scenario with real agents, nodes and links."),
    "simulate": (f"{_LAB}.simulate", "Run a scenario on a virtual clock."),
    "rank": (f"{_LAB}.rank", "Rank a policy among the built-in ones, over many worlds."),
    "report": (f"{_LAB}.report", "Write an HTML report and its figures."),
    "switch-cost": (f"{_LAB}.switch_cost", "Measure what a change of node costs."),
    "trace": (f"{_LAB}.trace", "Inspect, record and make traces."),
    "compose": (f"{_LAB}.compose", "Write a compose testbed for a scenario."),
    "join": (f"{_LAB}.join", "Take part in another machine's emulation."),
    "agent": ("fogwalk_agent.command", "Run the device daemon."),
    "node": ("fogwalk_node.command", "Run a fog node."),
    "broker": ("fogwalk.commands.broker", "Run the MQTT broker."),
    "submit": ("fogwalk.commands.submit", "Offload one task."),
    "status": ("fogwalk.commands.status", "Show the agent and the nodes that run here."),
    "fleet": ("fogwalk.commands.fleet", "Make and revoke credentials."),
    "check": (f"{_LAB}.host", "Say what this host can do, and how to get the rest."),
    "clean": (f"{_LAB}.host", "Remove what dead runs left."),
}


class _Table(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        if cmd_name in ("agent", "node"):
            defer_unused()
        module = import_module(COMMANDS[cmd_name][0])
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=_Table, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="fogwalk")
def fogwalk() -> None:
    """Offload tasks to the best fog node in reach, and emulate the walk. Try `fogwalk demo`."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # The locale may be ASCII.
    try:
        status = fogwalk.main(prog_name="fogwalk", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = error.exit_code
    except click.ClickException as error:
        click.UsageError(plain(error.format_message()), getattr(error, "ctx", None)).show()
        status = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        status = 130
    except (FogwalkError, OSError) as error:
        # A traceback or a tool's output keeps its lines, set in so that none passes for ours.
        lines = [str(error)] if isinstance(error, BadInput) else message_of(error).split("\n")
        click.echo("fogwalk: " + "\n    ".join(map(plain, lines)), err=True)
        status = getattr(error, "exit_status", 1)
    sys.exit(status)
