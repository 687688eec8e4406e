"""What the benchmarks share. Each is a list of parts, and a part yields its targets one by one."""

import argparse
import contextlib
import os
import tempfile
from pathlib import Path

from support import experiment


def check(parts, parser=None):
    """Print each (met, what, measured, target). The exit status says whether any was missed."""
    named = {part.__name__: part for part in parts}
    parser = parser or argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(named)}; by default all")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(named):
        parser.error(f"no part {unknown.pop()!r}; choose from {', '.join(named)}")
    missed = False
    with scratch() as home:
        os.environ["FOGWALK_HOME"] = str(home)
        for name in options.parts or named:
            for met, what, measured, target in named[name](options):
                verdict = "met" if met else "MISSED"
                print(f"{verdict:8} {what}: {measured}; target {target}", flush=True)
                missed |= not met
    return int(missed)


def near(what, measured, wanted, share, slack=0.0, unit="ms"):
    """Times are given in seconds."""
    factor = 1e3 if unit == "ms" else 1
    shown = f"{measured * factor:.4g} {unit} ({measured / wanted - 1:+.1%})"
    target = f"{wanted * factor:.4g} {unit} within {share * 100:g}%"
    met = abs(measured - wanted) <= max(share * wanted, slack)
    return met, what, shown, f"{target} or {slack * factor:g} {unit}" if slack else target


def at_most(what, measured, most, unit=""):
    return measured <= most, what, f"{measured:.3g} {unit}".strip(), f"at most {most:.3g}"


def at_least(what, measured, least, unit=""):
    return measured >= least, what, f"{measured:.3g} {unit}".strip(), f"at least {least:.3g}"


@contextlib.contextmanager
def scratch():
    """Its path is short, as a socket's must be."""
    with tempfile.TemporaryDirectory(prefix="fw-") as folder:
        yield Path(folder)


def run(command, scenario, *flags):
    """The summary and the rows of a built-in scenario, or of one given as TOML."""
    with scratch() as folder:
        if "=" in scenario:
            (folder / "scenario.toml").write_text(scenario)
            scenario = folder / "scenario.toml"
        return experiment(command, folder / "out", scenario, *flags)
