"""The tutorial's own commands, typed on three machines."""

import importlib.util
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from machines import Site, need_mosquitto
from support import ROOT, need, wait_until

TEXT = (ROOT / "docs" / "tutorial.md").read_text()
#: `scp laptop:fogwalk/FILE .`, between home folders that are side by side.
SCP = '#!/bin/sh\nexec cp "../${1%%:*}/${1#*:fogwalk/}" "$2"\n'


def steps(heading):
    """Each command of a section, with its machine and the output shown."""
    section = TEXT.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    typed = "".join(re.findall(r"```console\n(.*?)```", section, re.S))
    return re.findall(r"^(\w+)\$ (.*)\n((?:(?!\w+\$ ).*\n)*)", typed, re.M)


def follow(heading, machines):
    for name, command, shown in steps(heading):
        if command.endswith(" &"):
            daemon = machines[name].spawn("sh", "-c", f"exec {command[:-2]}")
            if " agent " in command:  # A person takes longer to type the next line.
                daemon.says("ready")
        else:
            printed = machines[name].run("sh", "-c", command).stdout
            assert printed == shown or not shown


def test_no_machine_needs_more_than_three_commands():
    typed = Counter(name for name, _, _ in steps("Start the fleet"))
    assert typed.keys() == {"laptop", "desktop", "pi"}
    assert max(typed.values()) <= 3


@pytest.fixture
def model(request):
    """Fetched by the tutorial's own command, and kept for the next run."""
    packages = ("onnxruntime", "tokenizers", "huggingface_hub")
    need(all(map(importlib.util.find_spec, packages)), ", ".join(packages))
    folder = request.config.cache.mkdir("minilm")
    if not all((folder / name).exists() for name in ("onnx/model.onnx", "tokenizer.json")):
        words = re.search(r"^hf (download .*) ~/minilm$", TEXT, re.M)[1].split()
        # A host may set this to years, which overflows the poll in httpcore2 2.19.
        env = os.environ | {"HF_HUB_ETAG_TIMEOUT": "200"}
        fetched = subprocess.run([Path(sys.executable).with_name("hf"), *words, folder], env=env)
        need(fetched.returncode == 0, "the Hugging Face Hub")
    return folder


def test_the_tutorial_works_as_written(home, model):
    need_mosquitto()
    (home / "scp").write_text(SCP)
    (home / "scp").chmod(0o755)
    with Site(home) as site:
        names = ("laptop", "desktop", "pi")
        machines = {name: site.machine(name, f"10.77.0.{i}") for i, name in enumerate(names, 1)}
        for machine in machines.values():
            (machine.home / "examples").symlink_to(ROOT / "examples")
            folders = [str(home), str(Path(sys.executable).parent), machine.env["PATH"]]
            machine.env |= {"PATH": os.pathsep.join(folders), "MODEL_FOLDER": str(model)}
        pi = machines["pi"]

        follow("Start the fleet", machines)
        wait_until(lambda: pi.nodes() == {"laptop": "10.77.0.1:7411", "desktop": "10.77.0.2:7411"})
        assert re.search(r"(laptop|desktop) \*", pi.fogwalk("status").stdout)

        code = re.search(r"```python\n(.*?)```", TEXT, re.S)[1]
        assert pi.run(sys.executable, "-c", code).stdout.splitlines() == re.findall("# (.*)", code)

        follow("Add and remove members", machines)
        wait_until(lambda: "revocation list grew" in site.daemons[-1].log)
        assert {pi.served_by() for _ in range(10)} == {"laptop"}
