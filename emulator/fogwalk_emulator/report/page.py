"""The HTML. Pictures, PDFs and style are all inside it, and it has no script."""

import base64
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from fogwalk import __version__
from fogwalk.errors import plain
from fogwalk.store.files import write_whole
from fogwalk_emulator.report import drawing
from fogwalk_emulator.report.blocks import Block, Chart, Finding, slug

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__, ""),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    finalize=lambda value: plain(value) if type(value) is str else value,
)
_TEMPLATES.filters["base64"] = lambda path: Markup(base64.b64encode(path.read_bytes()).decode())


class _Picture(NamedTuple):
    title: str
    caption: str
    png: Path
    pdf: Path


class _Part(NamedTuple):
    title: str
    description: str
    finding: Finding
    #: It keeps the names of this part's sections and figures apart from those of other parts.
    prefix: str
    sections: dict[str, Sequence[Block | _Picture]]

    def slug(self, name: str) -> str:
        return slug(f"{self.prefix} {name}")


class Page:
    """A page has parts, each a finding followed by sections. Figures are saved as they come."""

    def __init__(self, out: Path, title: str) -> None:
        self.path = out / "report.html"
        self.figures: list[Path] = []
        self.findings: list[str] = []
        self._title, self._folder = title, out / "figures"
        self._parts: list[_Part] = []

    def add(
        self,
        title: str,
        description: str,
        finding: Finding,
        prefix: str,
        sections: Mapping[str, Iterable[Block]],
    ) -> None:
        """A section with no blocks is left out."""
        self._parts.append(part := _Part(title, description, finding, prefix, {}))
        self.findings.append(finding.headline)
        for name, blocks in sections.items():
            if kept := [self._saved(b, part) if isinstance(b, Chart) else b for b in blocks]:
                part.sections[name] = kept

    def _saved(self, chart: Chart, part: _Part) -> _Picture:
        self._folder.mkdir(parents=True, exist_ok=True)
        files = drawing.save(chart.figure, self._folder / part.slug(chart.name))
        self.figures += files
        return _Picture(chart.title, chart.caption, *files)

    def write(self) -> None:
        template = _TEMPLATES.get_template("page.html")
        html = template.render(title=self._title, parts=self._parts, version=__version__)
        # Only the figures that the last page names are ours to remove.
        before = self.path.read_text(errors="replace") if self.path.exists() else ""
        for stem in re.findall(r'<a download="([^"/]+)\.pdf"', before):
            for path in {self._folder / f"{stem}.{k}" for k in ("png", "pdf")} - {*self.figures}:
                path.unlink(missing_ok=True)
        write_whole(self.path, html)
