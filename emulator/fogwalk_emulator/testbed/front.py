"""The user's side of an emulation: it starts the hub, and turns its events into results."""

import contextlib
import json
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fogwalk.auction import BIDDERS
from fogwalk.config import plugins
from fogwalk.errors import FogwalkError, from_code
from fogwalk.selection import POLICIES
from fogwalk_emulator.results import Case, ResultsFolder, Row
from fogwalk_emulator.results.folder import cases
from fogwalk_emulator.testbed import host, leftovers
from fogwalk_emulator.testbed.plan import HUB, Batch, Plan, core_hz

_HUB_EXIT_S = 20
_REASONS_KEPT = 3


def batches(folder: ResultsFolder) -> list[Batch]:
    """Each seed is run by every case before the next, so a run cut short stays paired."""
    return [
        Batch(
            scenario=variant.scenario,
            sources=world.sources,
            core_hz=core_hz(world),
            runs=[
                (case, run)
                for run in range(variant.scenario.runs)
                for case in cases(variant)
                if (case.labelled, run) not in folder.finished
            ],
        )
        for variant, world in zip(folder.variants, folder.worlds, strict=True)
    ]


def _own_code(plan: Plan) -> tuple[set[Path], set[Path]]:
    """The folders from which the user's plug-ins import, and those of services and inputs."""
    imports, services = set(), set()
    for batch in plan.batches:
        scenario, inputs = batch.scenario, batch.sources.files.values()
        services |= {Path(path).parent for files in inputs for path, _ in files}
        services |= {Path(service.folder) for service in scenario.services.values()}
        for registry, specs in ((POLICIES, scenario.policies), (BIDDERS, scenario.bidders)):
            for spec in specs:
                module = plugins.split(spec)[0].rpartition(":")[0]
                source = registry.source(spec)
                if module and module.split(".")[0] not in ("fogwalk", "fogwalk_emulator"):
                    depth = 0 if plugins.file_of(spec) else module.count(".")
                    imports.add(source.parents[depth + (source.name == "__init__.py")])
    return imports, services


def _hub_command(plan: Plan, run: Path) -> list[str]:
    imports, services = _own_code(plan)
    plan.python_path = sorted(map(str, imports))
    if plan.backend != "docker":
        private = plan.backend == "process" and plan.links == "tc"
        return [*(host.namespace_command() if private else []), sys.executable, "-P", "-c", HUB]
    from fogwalk_emulator.testbed import engine

    (run / leftovers.USES_DOCKER).touch()
    plan.folder, plan.labels = engine.STATE, engine.labels(plan.run_id)
    plan.socket = engine.socket_path()
    plan.mounts = sorted(map(str, imports | services))
    return engine.hub_command(plan)


class Front:
    def __init__(
        self,
        folder: ResultsFolder,
        say: Callable[[str], None],
        progress: Callable[[Case, int, int], None],
    ) -> None:
        self._folder, self._say, self._progress = folder, say, progress
        self._done = False
        self._error: FogwalkError | None = None
        self._reasons: set[str] = set()

    def run(self, plan: Plan) -> None:
        with leftovers.new_run() as run:
            plan.run_id, plan.folder = run.name, str(run)
            hub = subprocess.Popen(
                _hub_command(plan, run),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=leftovers.environment(run) | {"PATH": host.PATH},
                start_new_session=True,
                text=True,
            )
            with self._folder:
                self._follow(hub, plan)

    def _follow(self, hub: subprocess.Popen[str], plan: Plan) -> None:
        """A signal only closes the hub's input. Its last rows are still read, whole."""
        assert hub.stdin is not None and hub.stdout is not None
        orders, interrupted = hub.stdin, False

        def interrupt(*_: object) -> None:
            nonlocal interrupted
            if interrupted:
                hub.kill()
                raise KeyboardInterrupt
            interrupted = True
            orders.close()
            signal.alarm(_HUB_EXIT_S)

        with contextlib.suppress(BrokenPipeError):
            print(plan.model_dump_json(by_alias=True, exclude_unset=True), file=orders, flush=True)
        signals = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
        before = {number: signal.signal(number, interrupt) for number in signals}
        try:
            for line in hub.stdout:
                event, fields = json.loads(line)
                getattr(self, f"_on_{event}")(**fields)
        finally:
            signal.alarm(0)
            for number, handler in before.items():
                signal.signal(number, handler)
            with contextlib.suppress(BrokenPipeError):
                orders.close()
        status = hub.wait()
        if interrupted and not self._done:
            raise KeyboardInterrupt
        if not self._done:
            raise self._error or FogwalkError(f"the testbed's hub died, with status {status}")

    def _on_rows(self, case: list[str], run: int, rows: list[list[Any]]) -> None:
        self._folder.add(Case(*case), run, [Row(*row) for row in rows])

    def _on_period(self, case: list[str], run: int, period: int) -> None:
        self._progress(Case(*case), run, period)

    def _on_finished(self, case: list[str], run: int, facts: dict[str, Any]) -> None:
        tally = self._folder.tally(Case(*case), run)
        tally.queues, tally.facts = facts.pop("queues", {}), facts
        self._folder.finish(Case(*case), run, tally)
        self._folder.save()

    def _on_failure(self, case: list[str], run: int, reason: str) -> None:
        if len(self._reasons) < _REASONS_KEPT and reason not in self._reasons:
            self._reasons.add(reason)
            self._folder.warn(f"a task failed: {reason}")

    def _on_warn(self, case: list[str], run: int, text: str) -> None:
        where = ", ".join(filter(None, (*Case(*case).labelled, f"run {run}")))
        self._folder.warn(f"{text} ({where})")

    def _on_say(self, text: str) -> None:
        self._say(text)

    def _on_external(self, name: str, round_trip_s: float) -> None:
        known = self._folder.summary.setdefault("external", {})
        if name not in known:
            self._say(f"{name} joined. Its own link's round trip is {round_trip_s * 1e3:.2f} ms.")
        known.setdefault(name, {"dropped": []})["round_trip_s"] = round_trip_s

    def _on_dropped(self, name: str, case: list[str], run: int, period: int) -> None:
        when = Case(*case)._asdict() | {"run": run, "period": period}
        known = self._folder.summary.setdefault("external", {})
        known.setdefault(name, {"dropped": []})["dropped"].append(when)
        text = f"{name} dropped out of run {run} of {case[0]} in period {period}"
        self._say(text)
        self._folder.warn(text)

    def _on_error(self, code: str, reason: str) -> None:
        self._error = from_code(code, reason)

    def _on_done(self) -> None:
        self._done = True
