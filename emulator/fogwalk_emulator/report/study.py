"""A results folder as the report sees it. Nothing outside the folder is read."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fogwalk.config import plugins
from fogwalk.errors import BadInput, suggest
from fogwalk_emulator.report.blocks import slug
from fogwalk_emulator.report.palette import Look, looks
from fogwalk_emulator.report.tasks import Course, Tasks, read_tasks
from fogwalk_emulator.results import Case, read_summary
from fogwalk_emulator.results.reading import not_whole, oracles
from fogwalk_emulator.results.tally import Columns

#: An entry of summary.json's `results`, or of its `variants`.
Record = dict[str, Any]
#: Those of the summary's keys that are first read only once figures are being written.
_KEYS = {"backend", "command", "complete", "host", "links", "modelled", "scenario", "seed"}
_KEYS |= {"sources", "version", "warnings"}


class Study:
    """A method is a policy with a bidder. Figures drawn from tasks show one variant, the focus."""

    def __init__(self, path: Path, variant: str | None) -> None:
        self.path, self.summary = path, read_summary(path)
        if missing := _KEYS - self.summary.keys():
            raise KeyError(min(missing))
        self.label = self.slug = path.resolve().name
        self.measured: bool = self.summary["mode"] == "emulated"
        self.variants: list[Record] = self.summary["variants"]
        #: Each swept key's values.
        self.swept: dict[str, list[Any]] = {key: [] for key in self.variants[0]["settings"]}
        for each in self.variants:
            for key, value in each["settings"].items():
                self.swept[key] += [] if value in self.swept[key] else [value]
        self.focus = self._focus(variant)
        self.scenario: Record = self.focus["scenario"]
        self.generated: bool = self.focus["generated"]
        self.cautions: list[str] = []
        self.looks: dict[str, Look] = {}
        self._naming: Sequence[int] = (0,)
        self._results: dict[str, list[Record]] = {}
        for result in self.summary["results"]:
            self._results.setdefault(result["variant"], []).append(result)
        devices = self.scenario["devices"]
        self.oracles = oracles(self.summary)
        self.urgent = any(r["urgent_delay_s"] is not None for r in self.summary["results"])
        #: Whether devices bid against each other, or choose between a node and themselves.
        self.shared: bool = (
            self.scenario["bidders"] != ["offload"]
            or len(devices) > 1
            or any(device["count"] > 1 or "per" in device for device in devices)
        )
        self._walks = self._read_walks()
        self._tasks = self._read_tasks()

    def _focus(self, label: str | None) -> Record:
        labels = {each["variant"]: each for each in self.variants}
        if label is not None and self.swept:
            if label not in labels:
                raise BadInput(f"{self.path}: no variant {label!r}; {suggest(label, labels)}")
            return labels[label]
        if "ranking" in self.summary:
            return self.variants[0]
        middle = {key: values[(len(values) - 1) // 2] for key, values in self.swept.items()}
        return next(each for each in self.variants if each["settings"] == middle)

    def _read_walks(self) -> Record:
        try:
            walks: Record = json.loads((self.path / "walk.json").read_bytes())
            if all(each["variant"] in walks["periods"] for each in self.variants):
                return walks
        except (OSError, ValueError, LookupError, TypeError):
            pass
        self.cautions.append("walk.json is missing or damaged, so the walk is not shown.")
        return {}

    def walk(self, part: str, variant: Record | None = None) -> Any:
        """The `periods`, `sites` or `routes` of a variant's first run, or None."""
        return self._walks.get(part, {}).get((variant or self.focus)["variant"])

    def _read_tasks(self) -> dict[tuple[str, str], Tasks]:
        if not (self.path / "tasks.csv").exists():
            self.cautions.append("tasks.csv is missing, so only the summary is shown.")
            return {}
        # The periods are those that the first device saw.
        first = next(iter(self.walk("routes") or ()), "")
        return read_tasks(self.path, _written(self.focus), first)

    def methods(self) -> list[tuple[str, str]]:
        """Every policy and bidder, less any parameter that the sweep sets."""
        keys = [(result["policy"], result["bidder"]) for result in self.summary["results"]]
        return list(dict.fromkeys(map(self._unswept, [*keys, *self._tasks])))

    def _unswept(self, key: tuple[str, str]) -> tuple[str, str]:
        specs = list(key)
        for index, spec in enumerate(specs):
            short = plugins.split(spec)[0].rpartition(":")[2]
            for owner, _, last in (swept.rpartition(".") for swept in self.swept):
                if owner == short:
                    specs[index] = re.sub(rf",{re.escape(last)}=[^,]*", "", specs[index])
        return specs[0], specs[1]

    def name_by(self, naming: Sequence[int]) -> list[str]:
        """Call a method by its policy (0), its bidder (1) or both. Returns the names."""
        self._naming = naming
        return [self._name(key) for key in self.methods()]

    def _name(self, key: tuple[str, str]) -> str:
        return " + ".join(self._unswept(key)[index] for index in self._naming)

    def results(self, variant: Record | None = None) -> dict[str, Record]:
        """Each method's result in a variant, by default the focus."""
        found = self._results.get(_written(variant or self.focus), ())
        return {self._name((result["policy"], result["bidder"])): result for result in found}

    def along(self, key: str) -> list[Record]:
        """The variants that differ from the focus in this setting alone."""
        settings = self.focus["settings"]
        return [v for v in self.variants if v["settings"] | {key: settings[key]} == settings]

    @property
    def tasks(self) -> dict[str, Tasks]:
        order = {name: index for index, name in enumerate(self.results())}
        named = [(self._name(key), tasks) for key, tasks in self._tasks.items()]
        return dict(sorted(named, key=lambda item: order.get(item[0], len(order))))

    def tracks(self) -> dict[str, Columns]:
        return {name: tasks.track for name, tasks in self.tasks.items() if len(tasks.track["task"])}

    @property
    def tracked(self) -> str:
        """A sentence on whose tasks the tracks hold."""
        device = next(iter(self.tracks().values()))["device"][0]
        return f"The first run of {device}." if self.shared else "The first run."

    def courses(self) -> dict[str, list[Course]]:
        """The runs that count, of each method, in bins of one width."""
        results, found = self.results(), {}
        for name, tasks in self.tasks.items():
            kept = {run["run"] for run in counted_runs(results[name])} if name in results else ()
            runs = [c for run, c in tasks.runs.items() if run in kept] or [*tasks.runs.values()]
            for course in runs:
                course.widen(max(other.width for other in runs))
            found[name] = runs
        return found


def counted_runs(result: Record) -> list[Record]:
    """A run that was cut short counts only when its method has no other."""
    return [run for run in result["runs"] if run["finished"]] or list(result["runs"])


def setting_text(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key} {setting_text(item)}" for key, item in value.items())
    return str(value)


def _written(variant: Record) -> str:
    return Case("", "", variant["variant"]).labelled.variant


def read_studies(folders: Sequence[Path], variant: str | None = None) -> list[Study]:
    """Read the folders, and give each method one name and one look in all of them."""
    studies = []
    for path in {path.resolve(): path for path in folders}.values():
        try:
            studies.append(Study(path, variant))
        except (LookupError, TypeError, AttributeError, StopIteration) as error:
            raise not_whole(path, error) from None
    if variant is not None and not any(study.swept for study in studies):
        raise BadInput(f"--variant {variant}: no folder holds a sweep; leave the option out")
    methods = [method for study in studies for method in study.methods()]
    naming = [index for index in (0, 1) if len({method[index] for method in methods}) > 1]
    naming = naming or ([0] if all(bidder == "offload" for _, bidder in methods) else [0, 1])
    shared = looks(name for study in studies for name in study.name_by(naming))
    slugs = [slug(study.label)[:40] for study in studies]
    for number, study in enumerate(studies, 1):
        study.looks, study.slug = shared, slugs[number - 1]
        if len(set(slugs)) < len(slugs) or not all(slugs):
            study.label, study.slug = f"{study.label} ({number})", f"{number}-{study.slug}"
    return studies
