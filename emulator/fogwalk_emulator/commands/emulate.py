"""`fogwalk emulate` and `fogwalk demo`"""

import os
from pathlib import Path
from typing import Any

import click

from fogwalk.config import paths, units
from fogwalk.errors import BadInput
from fogwalk_emulator.commands import experiment
from fogwalk_emulator.results import Case, ResultsFolder
from fogwalk_emulator.testbed import front, host, image
from fogwalk_emulator.testbed.plan import Plan, core_hz, duration_s
from fogwalk_emulator.world.world import World

#: The paper's switching costs of 50 to 200 ms, as shares of its mean task of about 1.4 s.
_PAPER_SHARES = 0.035, 0.15
#: The demo's camera passes access points faster than usual, so that it loses some within seconds.
_DEMO_PERIODS = 5
_DEMO_CAMERA = ["walk.visible=4", "walk.new=1.6", "sweep.task.repeatable=[true,false]"]


_package_option = click.option(
    "--package",
    "packages",
    multiple=True,
    metavar="NAME",
    help="A package from pip to add to the image, for a policy or a service. Repeatable.",
)


def _testbed_options(command: experiment.F) -> experiment.F:
    backends, links = ["auto", "process", "docker"], ["auto", "tc", "relay"]
    command = click.option("--links", type=click.Choice(links), default="auto")(command)
    command = click.option("--backend", type=click.Choice(backends), default="auto")(command)
    command = _package_option(command)
    return experiment.experiment_options(command)


@click.command()
@click.argument("scenario", default="walk")
@_testbed_options
@click.option("--resume", is_flag=True, help="Finish the interrupted emulation in --out.")
@click.option("--listen", metavar="HOST[:PORT]", help="Where external members reach this machine.")
@click.option("--wait", metavar="TIME", default="10 min", help="How long to wait for each of them.")
@click.option("--compose", type=click.Path(exists=True, path_type=Path), hidden=True)
def emulate(scenario: str, compose: Path | None, **options: Any) -> None:
    """Run SCENARIO, a TOML file or a built-in name, with real agents, nodes and links."""
    if compose is None:
        _emulate(scenario, **options)
        return
    # In the emulator's container of a compose testbed: results go to the owner of its folder.
    results, owner = options["out"], compose.stat()
    options |= {"backend": "compose", "out": experiment.folder_path(scenario, None, results)}
    try:
        _emulate(scenario, **options)
    finally:
        for path in (
            results,
            *options["out"].parent.glob(f"{options['out'].name}/**/*"),
            options["out"],
        ):
            if path.exists():
                os.lchown(path, owner.st_uid, owner.st_gid)


@click.command()
@_testbed_options
def demo(**options: Any) -> None:
    """Compare BFS, AGFS and Scout on a short walk, and a camera's stream with and without copies.

    The options change the walk. With --json, only the walk is run.
    """
    out = options["out"] = experiment.folder_path("demo", options["out"])
    _emulate("demo", **options)
    if not options["as_json"]:
        click.echo("\nNow a camera that walks out of its node's range, with and without copies.")
        kept = {key: options[key] for key in ("backend", "links", "packages", "report", "as_json")}
        periods = min(options["periods"] or _DEMO_PERIODS, _DEMO_PERIODS)
        _emulate("camera", **kept, out=out / "camera", periods=periods, settings=_DEMO_CAMERA)


def _emulate(
    source: str,
    *,
    backend: str,
    links: str,
    packages: tuple[str, ...],
    resume: bool = False,
    listen: str | None = None,
    wait: str = "10 min",
    **options: Any,
) -> None:
    if resume and options["out"] is None:
        raise BadInput("--resume needs --out, the folder of the interrupted emulation")
    path = experiment.folder_path(source, options["out"])
    folder = ResultsFolder(path, experiment.variants_of(source, options), {"mode": "emulated"})
    if not resume:
        folder.check_unused()
    worlds = folder.worlds
    chosen = host.pick_backend(worlds, backend)
    host.check(worlds, chosen, listen)
    if packages and chosen != "docker":
        raise BadInput("--package is for --backend docker; here, install it with pip")
    kind, why = host.pick_links(worlds, chosen, links)
    folder.summary |= {"backend": chosen, "links": kind, **_modelled(worlds, chosen)}
    for written, world in zip(folder.summary["variants"], worlds, strict=True):
        written["core_ghz"] = core_hz(world) / 1e9
    folder.summary["core_ghz"] = folder.summary["variants"][0]["core_ghz"]
    if resume:
        folder.resume()
    batches = front.batches(folder)
    plan = Plan(
        backend=chosen, links=kind, batches=batches, listen=listen, wait_s=units.seconds(wait)
    )
    plan.enrolment = listen and str(paths.config() / "testbed")
    if chosen == "docker":
        plan.image = image.with_packages(packages)
    pairs = list(zip(batches, worlds, strict=True))
    expected_s = sum(len(batch.runs) * duration_s(world, chosen) for batch, world in pairs)
    with experiment.progress_bar() as bar:
        line = bar.add_task("starting", total=sum(len(b.runs) * w.period_count for b, w in pairs))
        every = max(8, worlds[0].period_count // 8)

        def progress(case: Case, run: int, period: int) -> None:
            name = " ".join(
                filter(None, (case.variant, case.labelled.policy, case.labelled.bidder))
            )
            bar.update(line, advance=1, description=f"{name}, run {run}, period {period}")
            if bar.disable and period % every == 0:
                say(f"{bar.tasks[0].percentage:3.0f}%  {bar.tasks[0].description}")

        def say(text: str) -> None:
            bar.console.print(text, soft_wrap=True)

        say(f"Backend {chosen}, links {kind}{why and f' ({why})'}.")
        core_ghz = folder.summary["core_ghz"]
        say(f"A core counts as {core_ghz:g} GHz. Expect about {_rounded(expected_s)}.")
        try:
            front.Front(folder, say, progress).run(plan)
        except KeyboardInterrupt:
            say(f"Interrupted. To finish, repeat the command with --out {path} --resume")
            raise
    _note_comparability(folder)
    experiment.conclude(folder, options)


def _rounded(seconds: float) -> str:
    return f"{max(5, round(seconds / 5) * 5)} s" if seconds < 120 else units.show_seconds(seconds)


def _modelled(worlds: list[World], backend: str) -> dict[str, list[str]]:
    """What is set rather than measured, in words and as the rows' columns."""
    nodes = [node for world in worlds for node in world.nodes.values()]
    waits = any(node.wait_mean_s or node.wait_spread_s or node.slowdown > 1 for node in nodes)
    # A device's own workers are processes on every backend.
    paced = backend != "docker" or any(d.local for w in worlds for d in w.devices.values())
    where = " on the device" * (backend == "docker")
    found = {
        "the walk (generated)": any(world.sources.generated for world in worlds),
        "the links' rates (set from the scenario, and really enforced)": True,
        "waiting time (injected)": waits,
        f"compute time{where} (the work is real, and is then stretched to the clock)": paced,
        "background load (generated, and really computed)": any(n.background_per_s for n in nodes),
        "regret (from the nodes' true means)": any(not world.contended for world in worlds),
        "energy (power times time)": True,
    }
    columns = {"rate_bps": True, "wait_s": waits, "compute_s": backend != "docker"}
    return {
        "modelled": [what for what, applies in found.items() if applies],
        "modelled_columns": [name for name, applies in columns.items() if applies],
    }


def _note_comparability(folder: ResultsFolder) -> None:
    """A real switch does not shrink with the scale, so it can change which policy wins."""
    scenario = folder.worlds[0].scenario
    results = [result for result in folder.summary["results"] if result["mean_switch_s"]]
    if results and not (scenario.nodes or scenario.keep_sessions):
        switch_s = sum(result["mean_switch_s"] for result in results)
        share = switch_s / sum(r["mean_delay_s"] * (1 - r["switch_share"]) for r in results)
        comparable = _PAPER_SHARES[0] <= share <= _PAPER_SHARES[1]
        folder.summary |= {"switch_to_task": share, "comparable_with_paper": comparable}
        if not comparable:
            folder.warn(
                f"a switch costs {share:.1%} of a task's time here, against about 4% to 15% in "
                "the selection paper, so the results are not comparable with the paper's"
            )
        folder.save()
