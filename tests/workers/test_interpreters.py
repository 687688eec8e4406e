"""The worker's program in Pythons that are not the daemon's, and have no fogwalk."""

import ast
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from fogwalk.workers import program
from fogwalk.workers.program import calls, values
from pools import Failed


def pythons():
    """The oldest and the newest that are installed."""
    found = []
    for minor in range(8, 20):
        kept = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"), "versions")
        places = [*kept.glob(f"3.{minor}.*/bin/python"), shutil.which(f"python3.{minor}")]
        runs = (
            p for p in places if p and not subprocess.run([p, "-V"], capture_output=True).returncode
        )
        found += filter(None, [next(runs, None)])
    return found[:1] + found[1:][-1:]


def test_the_program_is_written_for_python_3_8():
    for file in Path(program.__file__).parent.glob("*.py"):
        ast.parse(file.read_text(), feature_version=(3, 8))


async def test_another_python_serves_calls_from_a_template(pools, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    for python in pythons():
        source = "import random\nasync def run(a, b):\n    return {'ratio': a / b}"
        session = await pools.serve(source, {"interpreter": str(python), "memory": "200 MB"})
        output = await session.ask(b"".join(values.encode(((1,), {"b": 4}))), call=calls.CALL)
        assert values.decode(bytearray(output)) == {"ratio": 0.25}
        with pytest.raises(Failed, match=r"ZeroDivisionError: .* \(it.py, line 3\)\nTraceback"):
            await session.ask(b"".join(values.encode(((1, 0), {}))), call=calls.CALL)
        assert pools.facts["not_forked"] is None
