"""Writing a results folder as rows arrive, and reading one back. docs/results.md has the format."""

import csv
import itertools
import json
import os
import platform
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import psutil

from fogwalk import __version__
from fogwalk.auction import BIDDERS
from fogwalk.config import plugins
from fogwalk.errors import BadInput
from fogwalk.selection import POLICIES
from fogwalk.store.files import write_whole
from fogwalk_emulator.results import rows
from fogwalk_emulator.results.rows import Case, Row, Tally
from fogwalk_emulator.world.scenario import Variant
from fogwalk_emulator.world.world import World, read_walk

FORMAT = 1


def read_summary(folder: Path) -> dict[str, Any]:
    path = folder / "summary.json"
    try:
        summary = json.loads(path.read_bytes())
        version = summary["format"]
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}; give a results folder") from None
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise BadInput(f"{path}: not a fogwalk summary ({error})") from None
    if version != FORMAT:
        raise BadInput(f"{path}: format {version!r} is newer than this fogwalk; upgrade it")
    return dict(summary)


def read_rows(folder: Path) -> Iterator[tuple[Case, int, Row]]:
    """Every whole row. A last line that a crash cut short is left out."""
    path = folder / "tasks.csv"
    with path.open(newline="", encoding="utf-8-sig", errors="replace") as file:
        if file.readline().strip() != rows.HEADER.strip():
            raise BadInput(f"{path}: its header is not fogwalk's; use the file as it was written")
        reader = csv.reader(line for line in file if line.endswith("\n"))
        try:
            yield from (rows.parse(cells) for cells in reader if cells)
        except (ValueError, csv.Error) as error:
            raise BadInput(f"{path}: line {reader.line_num + 1} is damaged ({error})") from None


def cases(variant: Variant) -> list[Case]:
    pairs = itertools.product(variant.scenario.policies, variant.scenario.bidders)
    return [Case(policy, bidder, variant.label) for policy, bidder in pairs]


class ResultsFolder:
    """Checks that every variant's world can be drawn; entering it then starts the files."""

    def __init__(self, path: Path, variants: Sequence[Variant], facts: dict[str, Any]) -> None:
        self.path, self.variants = path, variants
        walks = [read_walk(variant.scenario) for variant in variants]
        self.periods = {v.label: walk[0] for v, walk in zip(variants, walks, strict=True)}
        self.worlds = [World(v.scenario, self.periods[v.label], 0) for v in variants]
        self.tallies: dict[Case, dict[int, Tally]] = {
            case.labelled: {} for variant in variants for case in cases(variant)
        }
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
            **facts,
            "variants": [
                {
                    "variant": variant.label,
                    "settings": variant.settings,
                    "walk": walk[1],
                    "scenario": variant.scenario.as_written(),
                }
                for variant, walk in zip(variants, walks, strict=True)
            ],
            "sources": {
                plugins.label(spec): registry.digest(spec)
                for registry, specs in ((POLICIES, scenario.policies), (BIDDERS, scenario.bidders))
                for spec in specs
            },
        }
        self._resumed = False

    def resume(self) -> None:
        """Keep the runs that finished. The rows of the one that did not are set aside."""
        before = read_summary(self.path)
        for key in ("mode", "variants", "sources", "backend", "links"):
            if before.get(key) != json.loads(json.dumps(self.summary.get(key))):
                raise BadInput(
                    f"{self.path}: cannot resume, as the {key} changed; "
                    f"it was started with: {before.get('command')}"
                )
        for result in before["results"]:
            case = Case(result["policy"], result["bidder"], result["variant"])
            for run in filter(lambda run: run["finished"], result["runs"]):
                self.finished.add((case, run["run"]))
                self.tallies[case][run["run"]] = Tally(queues=run["queues"], facts=run["testbed"])
        self.summary |= {key: before[key] for key in ("warnings", "command")}
        draft = self.path / "tasks.csv.draft"
        with (
            draft.open("w", encoding="utf-8") as kept,
            (self.path / "interrupted.csv").open("a", encoding="utf-8") as rest,
        ):
            kept.write(rows.HEADER)
            rest.write("" if rest.tell() else rows.HEADER)
            for key, group in itertools.groupby(read_rows(self.path), lambda item: item[:2]):
                batch = [row for _, _, row in group]
                (kept if key in self.finished else rest).write(rows.lines(key[0], key[1], batch))
                if key in self.finished:
                    self.tallies[key[0]][key[1]].add(batch)
        draft.replace(self.path / "tasks.csv")
        self._resumed = True

    def check_unused(self) -> None:
        if not self._resumed and (self.path / "tasks.csv").exists():
            raise BadInput(f"{self.path} already holds results; name another folder with --out")

    def __enter__(self) -> Self:
        self.check_unused()
        self.path.mkdir(parents=True, exist_ok=True)
        mode = "a" if self._resumed else "x"
        self._file = (self.path / "tasks.csv").open(mode, encoding="utf-8")
        self.write("" if self._resumed else rows.HEADER)
        walks = {label: [list(seen) for seen in walk] for label, walk in self.periods.items()}
        write_whole(self.path / "walk.json", json.dumps({"format": FORMAT, "periods": walks}))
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
        return self.tallies[case.labelled].setdefault(run, Tally())

    def finish(self, case: Case, run: int, tally: Tally) -> None:
        self.tallies[case.labelled][run] = tally
        self.finished.add((case.labelled, run))

    def warn(self, warning: str) -> None:
        if warning not in self.summary["warnings"]:
            self.summary["warnings"].append(warning)

    def save(self) -> None:
        self.summary["results"] = [
            case._asdict()
            # A run that was cut short would pull the totals down, so it counts only if it is alone.
            | rows.figures(
                [runs[n] for n in runs if (case, n) in self.finished] or [*runs.values()]
            )
            | {
                "runs": [
                    {"run": run, "finished": (case, run) in self.finished}
                    | rows.figures([tally])
                    | {"queues": tally.queues, "testbed": tally.facts}
                    for run, tally in sorted(runs.items())
                ]
            }
            for case, runs in self.tallies.items()
            if runs
        ]
        write_whole(self.path / "summary.json", json.dumps(self.summary, indent=1) + "\n")
