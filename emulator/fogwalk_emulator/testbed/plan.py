"""Everything that the hub needs to know."""

from typing import Literal

from pydantic import BaseModel

from fogwalk_emulator.results import Case
from fogwalk_emulator.world.scenario import Scenario

Backend = Literal["process", "docker", "compose"]
HUB = "from fogwalk_emulator.testbed.hub import main; main()"


class Act(BaseModel):
    """One variant, and the runs of it that are still to do."""

    scenario: Scenario
    periods: list[dict[str, float | None]]
    core_hz: float
    runs: list[tuple[Case, int]]


class Plan(BaseModel):
    backend: Backend
    links: Literal["tc", "relay"]
    acts: list[Act]
    run_id: str = ""
    #: Scratch space that the hub and the members that it starts can all reach.
    folder: str = ""
    #: Where the user's plug-ins import from.
    python_path: list[str] = []
    #: Where external members reach the emulator, and how long it waits for them.
    listen: str | None = None
    wait_s: float = 600.0
    #: Keeps the authority, so that their invitations stay good for later runs.
    enrolment: str | None = None
    #: For the docker backend: the labels, and the host paths that every member can read.
    labels: dict[str, str] = {}
    mounts: list[str] = []
