"""The manual against the product."""

import re
import sys

import pytest

from fogwalk.config import settings
from fogwalk.config.services import ServiceTable
from fogwalk.dispatch import Receipt
from fogwalk_agent import AgentSettings
from fogwalk_emulator.results import Row
from fogwalk_emulator.results.recording import open_world
from fogwalk_emulator.world.scenario import load_variants, tables
from fogwalk_node import NodeSettings
from machines import Site
from support import ROOT

DOCS = ROOT / "docs"
SCENARIO_TABLES = [kind for kind in tables.Table.__subclasses__() if kind in vars(tables).values()]


def blocks(page, language):
    found = re.findall(f"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert found
    return found


@pytest.mark.parametrize("page", [ROOT / "README.md", *DOCS.glob("*.md")], ids=lambda p: p.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", title.replace(" ", "-")) for title in titles]


@pytest.mark.parametrize(
    ("page", "keys"),
    [
        ("python.md", Receipt.__dataclass_fields__),
        ("results.md", Row._fields),
        ("settings.md", [field.alias for field in ServiceTable.model_fields.values()]),
        *(
            ("scenarios.md", [field.alias for field in kind.model_fields.values()])
            for kind in SCENARIO_TABLES
            if kind is not ServiceTable
        ),
    ],
)
def test_a_reference_names_every_key(page, keys):
    text = (DOCS / page).read_text()
    assert not [key for key in keys if not re.search(rf"`\[*{key}]*`|\b{key} = ", text)]


@pytest.mark.parametrize("page", ["scenarios.md", "experiments.md"])
def test_the_scenarios_load(page, home):
    (home / "frames").mkdir()
    (home / "frames" / "first.jpg").write_bytes(b"an input")
    for text in blocks(page, "toml"):
        (home / "shown.toml").write_text(text)
        for _, _, scenario in load_variants(str(home / "shown.toml")):
            assert open_world(scenario).nodes


def test_the_settings_load(home):
    (home / "fogwalk.toml").write_text(blocks("settings.md", "toml")[0])
    assert settings.load(AgentSettings, "agent", {}).deadline_s == 5
    assert "count" in settings.load(NodeSettings, "node", {}).services


def test_the_programs_print_what_their_comments_say(home):
    with Site(home) as site:
        machine = site.machine("laptop")
        machine.start("broker").says("mqtt://")
        machine.start("node")
        machine.start("agent").says("ready")
        for program in blocks("python.md", "python"):
            printed = machine.run(sys.executable, "-c", program).stdout
            assert printed.splitlines() == re.findall(r"\)  # (.*)", program)
