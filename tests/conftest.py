import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=80, database=None)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, and every child would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share the engine, or a module's daemons, go to one process of pytest-xdist."""
    # Those that ask for more time start first, so that the run does not end by waiting for one.
    items.sort(key=lambda item: not item.get_closest_marker("timeout"))
    for item in items:
        if item.get_closest_marker("xdist_group"):
            continue
        fixtures = item._fixtureinfo.name2fixturedefs
        if "image" in fixtures:
            item.add_marker(pytest.mark.xdist_group("docker"))
        elif any(found[-1].scope == "module" for found in fixtures.values()):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(autouse=True)
def home(monkeypatch):
    """Keep every test away from the user's own agent. The path is short, as a socket's must be."""
    folder = Path(tempfile.mkdtemp(prefix="fw-"))
    monkeypatch.setenv("FOGWALK_HOME", str(folder))
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def shared_traces():
    folder = Path(__file__).parents[2] / "shared" / "traces"
    if not folder.is_dir():
        pytest.skip("no ../shared/traces beside the checkout")
    return folder


@pytest.fixture
async def lab(home):
    from live import Lab

    async with Lab(home) as made:
        yield made


@pytest.fixture
def site(home):
    from machines import Site

    with Site(home) as made:
        yield made


@pytest.fixture(scope="session")
def image():
    from fogwalk_emulator.testbed import host, image
    from support import need

    need(host.docker_problem() is None, "Docker")
    built = subprocess.run(["docker", "image", "inspect", image.IMAGE], capture_output=True)
    need(built.returncode == 0, "the image; run `make image`")
    image.ensure()
    return image.IMAGE
