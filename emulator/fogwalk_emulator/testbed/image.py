"""Building fogwalk's image from the code that is running, with or without a registry.

`python -m fogwalk_emulator.testbed.image` builds it. FOGWALK_BASE names the base image; the value
`debian` makes one with mmdebstrap, and takes the dependencies as wheels from the host's pip.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from fogwalk.errors import FogwalkError
from fogwalk_node.settings import IMAGE

_PACKAGES = {
    "fogwalk": "core",
    "fogwalk_agent": "agent",
    "fogwalk_node": "fognode",
    "fogwalk_emulator": "emulator",
}
_DEFAULT_BASE, _MADE_BASE = "python:3.12-slim", "fogwalk-base:bookworm"
_DEBIAN = ["--variant=apt", "--include=python3,python3-pip,iproute2,mosquitto", "bookworm"]


def checkout() -> Path | None:
    root = Path(__file__).parents[3]
    return root if (root / "deploy" / "Dockerfile").exists() else None


def _sources() -> dict[str, Path]:
    root = checkout() or Path(__file__).parent / "context"
    files = {name: root / name for name in ("pyproject.toml", "deploy/Dockerfile")}
    for package, part in _PACKAGES.items():
        spec = find_spec(package)
        assert spec is not None and spec.origin is not None
        folder = Path(spec.origin).parent
        for path in sorted(folder.rglob("*")):
            inside = path.relative_to(folder)
            if path.is_file() and not {"__pycache__", "context"} & set(inside.parts):
                files[f"{part}/{package}/{inside}"] = path
    return files


def _labels(image: str) -> dict[str, str] | None:
    command = ["docker", "image", "inspect", "--format={{json .Config.Labels}}", image]
    done = subprocess.run(command, capture_output=True)
    return None if done.returncode else dict(json.loads(done.stdout) or {})


def _run(*command: str) -> None:
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode:
        raise FogwalkError(f"`{' '.join(command[:4])}` failed:\n{done.stdout[-2000:]}")


def _base(labels: dict[str, str] | None) -> str:
    base = os.environ.get("FOGWALK_BASE") or (labels or {}).get("fogwalk.base")
    if base is None and _labels(_MADE_BASE) is not None:
        base = _MADE_BASE
    if base not in ("debian", _MADE_BASE):
        base = base or _DEFAULT_BASE
        pull = ["docker", "pull", "--quiet", base]
        if _labels(base) is not None or not subprocess.run(pull, stdout=sys.stderr).returncode:
            return base
        if base != _DEFAULT_BASE:
            raise FogwalkError(f"FOGWALK_BASE: cannot get the image {base}")
    if _labels(_MADE_BASE) is None:
        if not shutil.which("mmdebstrap"):
            raise FogwalkError("with no registry, the base image needs mmdebstrap; install it")
        with tempfile.TemporaryDirectory() as folder:
            _run("mmdebstrap", *_DEBIAN, f"{folder}/base.tar")
            _run("docker", "import", f"{folder}/base.tar", _MADE_BASE)
    return _MADE_BASE


def ensure() -> None:
    """Build it if it is missing or was built from other code. One built by hand is left alone."""
    sources, labels = _sources(), _labels(IMAGE)
    contents = {name: path.read_bytes() for name, path in sources.items()}
    digest = hashlib.sha256(repr(contents).encode()).hexdigest()
    if labels is not None and labels.get("fogwalk.source", digest) == digest:
        return
    print(f"Building the image {IMAGE}. The first time takes a few minutes.", file=sys.stderr)
    base = _base(labels)
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (contents | {"README.md": b"", "LICENSE": b""}).items():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
        options = [f"--label=fogwalk.source={digest}", f"--label=fogwalk.base={base}"]
        if base == _MADE_BASE:
            project = tomllib.loads(contents["pyproject.toml"].decode())
            needs = project["project"]["dependencies"] + project["build-system"]["requires"]
            _download(f"{folder}/wheels", *needs)
            options.append("--network=none")
        options += [f"--build-arg=BASE={base}", f"--file={folder}/deploy/Dockerfile", "--force-rm"]
        _run("docker", "build", f"--tag={IMAGE}", *options, folder)


def with_packages(packages: Sequence[str]) -> str:
    """The name of an image that also has these packages from pip. It is built if need be."""
    ensure()
    if not packages:
        return IMAGE
    labels = _labels(IMAGE) or {}
    needs = "".join(f"{package}\n" for package in sorted(packages))
    name = f"{IMAGE}-{hashlib.sha256(needs.encode()).hexdigest()[:12]}"
    if labels.get("fogwalk.source") and _labels(name) == labels:
        return name
    print(f"Adding {', '.join(packages)} to the image, as {name}.", file=sys.stderr)
    offline = labels.get("fogwalk.base") == _MADE_BASE
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "needs.txt").write_text(needs)
        if offline:
            _download(folder, "-r", f"{folder}/needs.txt")
        install = f"python3 -m pip install -q -r /add/needs.txt{' --no-index -f /add' * offline}"
        lines = [f"FROM {IMAGE}", "USER 0", "COPY . /add", f"RUN {install}", "USER 65534:65534"]
        Path(folder, "Dockerfile").write_text("\n".join(lines))
        _run(
            "docker", "build", f"--tag={name}", "--force-rm", *["--network=none"] * offline, folder
        )
    return name


def _download(folder: str, *needs: str) -> None:
    """Wheels for the Python of the base that mmdebstrap made."""
    pip = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", "--python-version=3.11"]
    _run(*pip, f"--dest={folder}", *needs)


if __name__ == "__main__":
    try:
        ensure()
    except FogwalkError as error:
        sys.exit(f"fogwalk: {error}")
