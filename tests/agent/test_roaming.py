"""A device on real links that are cut, slowed and moved. bench_moving.py has the exact times."""

import time

import pytest

from fogwalk.flow.liveness import LEAST_SILENCE_S
from roaming import Camera, fleet_of
from support import wait_until


@pytest.fixture(scope="module")
def fleet():
    with fleet_of("--policy=fastest") as made:
        yield made


@pytest.mark.parametrize("fault", ["cut", "freeze", "readdress", "kill"])
def test_a_stream_does_not_wait_for_its_node_to_be_found_silent(fleet, fault):
    with Camera(fleet.client) as camera:
        while camera.settle(4) != "fast":
            pass
        began_at, undo = time.monotonic(), getattr(fleet, fault)("fast")
        camera.settle(4)
        gap_s = camera.longest_gap_s(began_at)
        undo()
    assert gap_s < LEAST_SILENCE_S and not camera.failures


@pytest.mark.parametrize("others", [{}, {"slow": "slower"}], ids=["one node", "two"])
def test_a_task_s_first_run_outlasts_an_outage_of_the_device_s_link(others):
    """The other node may be reached first when the link is back, and begin a second run."""
    with fleet_of("--policy=fastest", fast="quick", **others) as fleet:
        starts = fleet.site.folder / "starts"
        future = fleet.client.offload("nap", b"3 %s" % bytes(starts))
        wait_until(starts.exists)
        undo = fleet.cut("pi")
        time.sleep(LEAST_SILENCE_S + 0.5)
        undo()
        assert future.result(20).receipt["node"] == "fast"
        assert len(starts.read_text().split()) <= 1 + len(others)


def test_a_stream_on_a_slow_link_skips_frames_and_stays_in_order(fleet):
    undo = fleet.slow("pi")
    with Camera(fleet.client) as camera:
        wait_until(lambda: len(camera.answers) >= 10)
    undo()
    numbers = [number for number, *_ in camera.answers]
    assert numbers == sorted(numbers) and numbers[-1] >= 30
    assert max(answered_at - made_at for _, made_at, answered_at, _ in camera.answers[5:]) < 1.5
