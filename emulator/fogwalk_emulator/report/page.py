"""The HTML. Pictures, PDFs and style are all inside it, and it has no script."""

import base64
import re
from html import escape
from importlib import resources
from pathlib import Path

from fogwalk import __version__
from fogwalk.store.files import write_whole
from fogwalk_emulator.report import drawing
from fogwalk_emulator.report.blocks import Block, Chart, Finding, Listing, Section, Table

#: A longer table starts folded.
_OPEN_ROWS = 20
_ALLOWED = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def _tag(name: str, text: str, kind: str = "") -> str:
    attribute = f' class="{kind}"' if kind else ""
    return f"<{name}{attribute}>{escape(text)}</{name}>"


def _note(text: str, kind: str = "note") -> str:
    return _tag("p", text, kind) if text else ""


def _data(path: Path, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(path.read_bytes()).decode()}"


def _titled(title: str, body: str, folded: bool) -> str:
    if folded:
        return f"<details>{_tag('summary', title)}{body}</details>"
    return _tag("h3", title) + body


def _table(table: Table) -> str:
    def line(tag: str, cells: list[str]) -> str:
        kinds = ["words" if index < table.words else "" for index in range(len(cells))]
        return f"<tr>{''.join(map(_tag, [tag] * len(cells), cells, kinds))}</tr>"

    head = f"<thead>{line('th', [*table.head])}</thead>" if table.head else ""
    rows = "\n".join(line("td", [*row]) for row in table.rows)
    body = f'<div class="scroll"><table>{head}<tbody>{rows}</tbody></table></div>'
    folded = table.folded or len(table.rows) > _OPEN_ROWS
    return _titled(table.title, body + _note(table.caption), folded)


class Page:
    """A page has parts, each a finding followed by sections. Figures are saved as they come."""

    def __init__(self, out: Path, title: str) -> None:
        self.path = out / "report.html"
        self.figures: list[Path] = []
        self.findings: list[str] = []
        self._title, self._prefix = title, ""
        #: Each part's header, links and sections.
        self._parts: list[tuple[str, list[str], list[str]]] = []

    def open(self, title: str, description: str, finding: Finding, prefix: str) -> None:
        """Start a part. The prefix keeps its figures' names apart from those of other parts."""
        self._prefix = f"{prefix}-" if prefix else ""
        self.findings.append(finding.headline)
        header = [
            _tag("h1", title),
            _note(description, "description"),
            _note(finding.headline, "finding"),
            _note(finding.support, "support"),
            f"<ul>{''.join(_tag('li', badge) for badge in finding.badges)}</ul>",
            *(_note(caution, "caution") for caution in finding.cautions),
        ]
        self._parts.append(("\n".join(header), [], []))

    def add(self, section: Section) -> None:
        _, links, sections = self._parts[-1]
        if body := "\n".join(map(self._block, section.blocks)):
            anchor = self._prefix + re.sub(r"\W", "-", section.title.lower())
            links.append(f'<a href="#{anchor}">{escape(section.title)}</a>')
            sections.append(f'<section id="{anchor}">{_tag("h2", section.title)}{body}</section>')

    def _block(self, block: Block) -> str:
        match block:
            case Chart():
                return self._chart(block)
            case Table():
                return _table(block)
            case Listing():
                return _titled(block.title, _tag("pre", block.text), block.folded)
        return _tag("p", block)

    def _chart(self, chart: Chart) -> str:
        folder = self.path.parent / "figures"
        folder.mkdir(parents=True, exist_ok=True)
        png, pdf = drawing.save(chart.figure, folder / f"{self._prefix}{chart.name}")
        self.figures += [png, pdf]
        return (
            f"<figure>{_tag('h3', chart.title)}"
            f'<img alt="{escape(chart.title)}" src="{_data(png, "image/png")}">'
            f"<figcaption>{escape(chart.caption)} "
            f'<a download="{pdf.name}" href="{_data(pdf, "application/pdf")}">{pdf.name}</a>'
            "</figcaption></figure>"
        )

    def write(self) -> None:
        css = (resources.files(__package__) / "page.css").read_text(encoding="utf-8")
        parts = [
            f"<article><header>{header}</header>"
            + (f"<nav>{''.join(links)}</nav>" if len(links) > 1 else "")
            + "\n".join([*sections, "</article>"])
            for header, links, sections in self._parts
        ]
        lines = [
            '<!doctype html><html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_ALLOWED}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            _tag("title", f"{self._title}: fogwalk report"),
            f"<style>{css}</style></head><body>",
            *parts,
            _tag("footer", f"Written by fogwalk {__version__}"),
            "</body></html>\n",
        ]
        self._remove_outdated_figures()
        # A command line can hold bytes that are not text.
        write_whole(self.path, "\n".join(lines).encode(errors="replace").decode())

    def _remove_outdated_figures(self) -> None:
        """Only those that the page being replaced names. Other files there are the user's."""
        before = self.path.read_text(errors="replace") if self.path.exists() else ""
        for stem in re.findall(r'<a download="([^"/]+)\.pdf"', before):
            for kind in ("png", "pdf"):
                if (path := self.path.parent / "figures" / f"{stem}.{kind}") not in self.figures:
                    path.unlink(missing_ok=True)
