"""What was measured, what was modelled, on what, and how to run it again."""

from collections.abc import Iterator

import tomli_w

from fogwalk_emulator.report.blocks import Block, Listing, Table, counted
from fogwalk_emulator.report.study import Study
from fogwalk_emulator.results.rows import PARTS


def _facts(study: Study) -> Iterator[tuple[str, str]]:
    summary, host = study.summary, study.summary["host"]
    timed = ", ".join(p.removesuffix("_s") for p in PARTS if p not in summary["modelled_columns"])
    real = f"Each task's delay, on real agents, nodes and connections, and these parts: {timed}"
    yield "Measured", real if study.measured else "Nothing: this is a simulation"
    modelled = "; ".join(summary["modelled"]) or "nothing"
    yield "Modelled", modelled[0].upper() + modelled[1:]
    yield "Walk", "; ".join(dict.fromkeys(variant["walk"] for variant in study.variants))
    yield "Backend", summary["backend"]
    yield "Links", summary["links"]
    if core_ghz := study.focus.get("core_ghz") or summary.get("core_ghz"):
        yield "Clock share", f"One host core counts as {core_ghz:.3g} GHz"
    if calibration := summary.get("calibration"):
        switches = counted(calibration["switches"], "switch")
        yield "Switching costs", f"Drawn from {switches} in {calibration['from']}"
    if summary.get("replay"):
        yield "Choices", f"Replayed from {summary['replay']}"
    yield "Finished", "Yes" if summary["complete"] else "No"
    yield "First seed", str(summary["seed"])
    size = f"{host['cores']} cores, {host['memory_bytes'] / 2**30:.1f} GiB"
    yield "Host", f"{host['platform']}, {size}"
    yield "Versions", f"fogwalk {summary['version']}, Python {host['python']}"


def blocks(study: Study) -> Iterator[Block]:
    yield Table("Measured and modelled", [], list(_facts(study)), words=2)
    yield Listing("Run it again, with a new folder for any --out", study.summary["command"])
    scenario = study.summary["scenario"] | ({"sweep": study.swept} if study.swept else {})
    if "ranking" in study.summary:
        scenario = study.scenario
    yield Listing(
        "The scenario, with every default filled in", tomli_w.dumps(scenario), folded=True
    )
    sources = list(study.summary["sources"].items())
    title = "The source of each policy and bidder"
    yield Table(title, ["Name", "SHA-256 of its file"], sources, words=2, folded=True)
