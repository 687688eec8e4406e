"""One self-contained HTML page about some results folders, and its figures as PDF and PNG."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from fogwalk.errors import BadInput
from fogwalk_emulator.report import (
    agreement,
    auctions,
    delays,
    drawing,
    findings,
    maps,
    misses,
    provenance,
    queues,
    ranking,
    sweeps,
    timeline,
)
from fogwalk_emulator.report.blocks import Block
from fogwalk_emulator.report.page import Page
from fogwalk_emulator.report.study import Study, read_studies

__all__ = ["write_report"]


def write_report(folders: Sequence[Path], out: Path, variant: str | None = None) -> Page:
    """Write out/report.html and out/figures/. `variant` is the sweep's one to show in detail."""
    if not folders:
        raise BadInput("there is nothing to report on; give a results folder")
    studies = read_studies(folders, variant)
    page = Page(out, " and ".join(dict.fromkeys(study.scenario["name"] for study in studies)))
    with drawing.style():
        if several := len(studies) > 1:
            compared = {"Comparison": agreement.blocks(studies)}
            page.add("Side by side", "", agreement.finding(studies), "both", compared)
        for study in studies:
            title, prefix = (study.label, study.slug) if several else (study.scenario["name"], "")
            about, finding = study.scenario["description"], findings.finding
            if "ranking" in study.summary:
                title, about, finding = title if several else "ranking", "", ranking.finding
            page.add(title, about, finding(study), prefix, _sections(study))
    page.write()
    return page


def _sections(study: Study) -> dict[str, Iterable[Block]]:
    return {
        "Ranking": ranking.blocks(study) if "ranking" in study.summary else (),
        "Results": findings.blocks(study),
        "Misses": misses.blocks(study),
        "Sweep": sweeps.blocks(study),
        "Energy and prices": auctions.blocks(study) if study.shared else (),
        "Map": maps.blocks(study),
        "Walk": timeline.blocks(study),
        "Delay": delays.blocks(study),
        "Queues": queues.blocks(study),
        "How it was made": provenance.blocks(study),
    }
