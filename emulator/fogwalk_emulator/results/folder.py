"""Writing a results folder as rows arrive. docs/results.md has the format."""

import itertools
import json
import os
import platform
import shlex
import sys
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any, Self

import psutil

from fogwalk import __version__
from fogwalk.auction import BIDDERS
from fogwalk.config import plugins
from fogwalk.config.schema import validated
from fogwalk.errors import BadInput, plain
from fogwalk.selection import POLICIES
from fogwalk.store.files import write_whole
from fogwalk_emulator.results import rows
from fogwalk_emulator.results.reading import read_rows, read_summary
from fogwalk_emulator.results.recording import open_world, walk_record
from fogwalk_emulator.results.rows import FORMAT, Case, Row
from fogwalk_emulator.results.tally import Results, Tally
from fogwalk_emulator.world.scenario import Scenario, Variant
from fogwalk_emulator.world.scenario.conflicts import unused_keys

_BATCH_ROWS = 4096


def cases(variant: Variant) -> list[Case]:
    pairs = itertools.product(variant.scenario.policies, variant.scenario.bidders)
    return [Case(policy, bidder, variant.label) for policy, bidder in pairs]


def _has_header(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline() == rows.HEADER.encode()


class ResultsFolder:
    """Checks that every variant's world can be drawn; entering it then starts the files."""

    def __init__(self, path: Path, variants: Sequence[Variant], facts: dict[str, Any]) -> None:
        self.path, self.variants = path, variants
        self.worlds = [open_world(variant.scenario) for variant in variants]
        pairs = list(zip(variants, self.worlds, strict=True))
        self._walks = {variant.label: walk_record(world) for variant, world in pairs}
        self._results = Results(case.labelled for variant in variants for case in cases(variant))
        self.finished: set[tuple[Case, int]] = set()
        scenario = variants[0].scenario
        self.summary: dict[str, Any] = {
            "format": FORMAT,
            "version": __version__,
            "command": shlex.join(["fogwalk", *sys.argv[1:]]),
            "complete": False,
            "scenario": scenario.as_written(),
            "seed": scenario.seed,
            "host": {
                "platform": platform.platform(),
                "python": platform.python_version(),
                "cores": os.cpu_count(),
                "memory_bytes": psutil.virtual_memory().total,
            },
            "warnings": [],
            "modelled_columns": [],
            **facts,
            "variants": [
                {
                    "variant": variant.label,
                    "settings": variant.settings,
                    "walk": self._walks[variant.label]["source"],
                    "generated": self._walks[variant.label]["generated"],
                    "scenario": variant.scenario.as_written(),
                }
                for variant in variants
            ],
            "sources": {
                plugins.label(spec): registry.digest(spec)
                for registry, specs in ((POLICIES, scenario.policies), (BIDDERS, scenario.bidders))
                for spec in specs
            },
        }
        self._resumed = False
        for warning in (each for variant in variants for each in unused_keys(variant.scenario)):
            self.warn(warning)

    def resume(self) -> None:
        """Keep the runs that finished. The rows of the one that did not are set aside."""
        before = read_summary(self.path)
        self.summary |= {key: before[key] for key in ("warnings", "command")}
        self._check_same(before)
        runs = {
            (Case(*(result[key] for key in Case._fields)), run["run"]): run
            for result in before["results"]
            for run in result["runs"]
            if run["finished"]
        }
        self._set_aside_all_but(runs)
        for key, run in runs.items():
            tally = self._results.tally(*key)
            tally.queues, tally.facts = run["queues"], run["testbed"]
            self.finish(*key, tally)
        self._resumed = True

    def _check_same(self, before: dict[str, Any]) -> None:
        def compared(summary: dict[str, Any]) -> dict[str, Any]:
            # Reading a scenario again fills in the keys that its version did not have.
            variants = [
                (each["variant"], validated(Scenario, each["scenario"], "").model_dump())
                for each in summary["variants"]
            ]
            sources = dict(summary["sources"])
            if before["format"] != FORMAT:
                built_in = {*POLICIES.built_in, *BIDDERS.built_in}
                sources = {k: v for k, v in sources.items() if plugins.split(k)[0] not in built_in}
            fixed = {key: summary.get(key) for key in ("mode", "backend", "links")}
            return fixed | {"variants": variants, "sources": sources}

        now = compared(self.summary)
        for key, value in compared(before).items():
            if value != now[key]:
                raise BadInput(
                    f"{self.path}: cannot resume, as the {key} changed; "
                    f"it was started with: {before['command']}"
                )
        if before["format"] != FORMAT:
            self.warn("an earlier fogwalk, with its own built-in policies, made the first runs")

    def _set_aside_all_but(self, finished: Container[tuple[Case, int]]) -> None:
        draft, aside = self.path / "tasks.csv.draft", self.path / "interrupted.csv"
        if aside.exists() and not _has_header(aside):
            aside.rename(self.path / "interrupted-format-1.csv")
        with draft.open("w", encoding="utf-8") as kept, aside.open("a", encoding="utf-8") as rest:
            kept.write(rows.HEADER)
            rest.write("" if rest.tell() else rows.HEADER)
            for key, group in itertools.groupby(read_rows(self.path), lambda item: item[:2]):
                while batch := [row for _, _, row in itertools.islice(group, _BATCH_ROWS)]:
                    (kept if key in finished else rest).write(rows.lines(key[0], key[1], batch))
                    if key in finished:
                        self._results.tally(*key).add(batch)
        draft.replace(self.path / "tasks.csv")

    def check_unused(self) -> None:
        if not self._resumed and (self.path / "tasks.csv").exists():
            raise BadInput(f"{self.path} already holds results; name another folder with --out")

    def __enter__(self) -> Self:
        self.check_unused()
        self.path.mkdir(parents=True, exist_ok=True)
        mode = "a" if self._resumed else "x"
        self._file = (self.path / "tasks.csv").open(mode, encoding="utf-8")
        self.write("" if self._resumed else rows.HEADER)
        walks = {
            key: {label: walk[key] for label, walk in self._walks.items()}
            for key in ("periods", "sites", "routes")
        }
        write_whole(self.path / "walk.json", json.dumps({"format": FORMAT} | walks))
        self.save()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self._file.close()
        self.summary["complete"] = kind is None
        self.save()

    def write(self, lines: str) -> None:
        self._file.write(lines)
        self._file.flush()

    def add(self, case: Case, run: int, batch: Sequence[Row]) -> None:
        self.write(rows.lines(case, run, batch))
        self.tally(case, run).add(batch)

    def tally(self, case: Case, run: int) -> Tally:
        return self._results.tally(case.labelled, run)

    def finish(self, case: Case, run: int, tally: Tally) -> None:
        self._results.keep(case.labelled, run, tally, finished=True)
        self.finished.add((case.labelled, run))

    def warn(self, warning: str) -> None:
        if (warning := plain(warning)) not in self.summary["warnings"]:
            self.summary["warnings"].append(warning)

    def save(self) -> None:
        self.summary["results"] = self._results.records()
        write_whole(self.path / "summary.json", json.dumps(self.summary, indent=1) + "\n")
