"""`fogwalk report`"""

from pathlib import Path

import click

from fogwalk.commands import json_option, print_json
from fogwalk.errors import FogwalkError
from fogwalk_emulator.commands import extras


@click.command()
@click.argument(
    "folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write report.html and figures/. Default: the first DIR.",
)
@click.option("--variant", metavar="LABEL", help="The variant of a sweep to show in detail.")
@json_option
def report(folders: tuple[Path, ...], out: Path | None, variant: str | None, as_json: bool) -> None:
    """Write one self-contained HTML page about results folders, with figures as PDF and PNG.

    Give an emulated and a simulated folder to see how closely they agree.
    """
    if install := extras.missing("lab"):
        raise FogwalkError(f"a report needs the lab extra: {install}")
    from fogwalk_emulator.report import write_report

    page = write_report(folders, out or folders[0], variant)
    if as_json:
        figures = [str(path) for path in page.figures]
        print_json({"report": str(page.path), "figures": figures, "findings": page.findings})
    else:
        click.echo(page.path)
