"""`fogwalk compose`"""

from pathlib import Path

import click

from fogwalk.commands import json_option, print_json
from fogwalk_emulator.testbed.compose import write
from fogwalk_emulator.world.scenario import load_variants


@click.command()
@click.argument("scenario", default="testbed")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), default=".")
@json_option
def compose(scenario: str, out: Path, as_json: bool) -> None:
    """Write compose.yaml and its override for SCENARIO, which must list its nodes."""
    files = [str(path) for path in write(scenario, load_variants(scenario), out)]
    if as_json:
        print_json({"files": files})
    else:
        click.echo(f"Wrote {' and '.join(files)}. Run `docker compose up` in {out}.")
