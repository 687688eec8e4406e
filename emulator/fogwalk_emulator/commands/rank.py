"""`fogwalk rank`"""

from pathlib import Path
from typing import Any

import click

from fogwalk.commands import json_option
from fogwalk.errors import BadInput
from fogwalk.selection import POLICIES
from fogwalk_emulator.commands import experiment
from fogwalk_emulator.commands.simulate import run_variants
from fogwalk_emulator.results import ranking
from fogwalk_emulator.results.reading import oracles
from fogwalk_emulator.world.scenario.ranking import ranking_variants


@click.command()
@click.argument("policies", metavar="[POLICY]...", nargs=-1)
@click.option("--world", "worlds", multiple=True, metavar="NAME", help="Only this. Repeatable.")
@click.option("--against", multiple=True, metavar="NAME", help="Only this rival. Repeatable.")
@click.option("--runs", default=3, show_default=True, help="The seeds of each world.")
@click.option("--seed", default=0, help="The first run's seed, and that of the walks.")
@click.option("--full", is_flag=True, help="Run each world at its whole length.")
@click.option("--processes", type=click.IntRange(1, 1024), help="Default: one for each core.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Results folder.")
@click.option("--report/--no-report", default=True, help="Write the report, given `lab`.")
@json_option
def rank(
    policies: tuple[str, ...],
    worlds: tuple[str, ...],
    against: tuple[str, ...],
    runs: int,
    seed: int,
    full: bool,
    processes: int | None,
    **options: Any,
) -> None:
    """Rank each POLICY among the built-in ones, over many simulated worlds.

    A POLICY is a name, module:Class or ./file.py:Class, then any ,key=value.
    """
    rivals = against or [name for name in POLICIES.built_in if name != "oracle"]
    if "oracle" in map(str.lower, against):
        raise BadInput("--against oracle: the oracle takes no rank; name it as a POLICY to show it")
    shared = {"policies": list(dict.fromkeys([*policies, *rivals])), "runs": runs}
    variants = ranking_variants(worlds, full, shared | {"seed": seed, "walk.seed": seed})
    folder = run_variants(experiment.folder_path("rank", options["out"]), variants, processes)
    summary = folder.summary
    summary["ranking"] = ranking.standings(summary["results"], oracles(summary))
    folder.save()
    experiment.conclude(folder, options)
