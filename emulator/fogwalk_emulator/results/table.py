"""The comparison that a run prints when it ends."""

from collections.abc import Callable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.measure import Measurement
from rich.table import Table
from rich.text import Text

from fogwalk.config.units import show_seconds
from fogwalk_emulator.results import ranking
from fogwalk_emulator.results.reading import oracles

#: A title, a key of a result, and how to show its value.
Column = tuple[str, str, Callable[[Any], str]]
_DELAYS: list[Column] = [
    ("tasks", "tasks", "{:,}".format),
    ("missed", "missed_ratio", "{:.1%}".format),
    ("mean delay", "mean_delay_s", show_seconds),
    ("p95", "p95_delay_s", show_seconds),
]
_SELECTION: list[Column] = [
    ("switched", "switch_ratio", "{:.1%}".format),
    ("a switch", "mean_switch_s", show_seconds),
    ("regret", "regret_s", "{:.4g} s".format),
]
_AUCTION: list[Column] = [
    ("weighted", "weighted_delay_s", show_seconds),
    ("local", "local_ratio", "{:.0%}".format),
    ("device J", "device_energy_j", "{:.3g}".format),
]


def _print_table(head: Sequence[str], rows: Sequence[Sequence[str]], words: int) -> None:
    """The first `words` columns hold names. No cell is broken: a wide table makes long lines."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(head):
        table.add_column(Text(title), justify="left" if index < words else "right", no_wrap=True)
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console(highlight=False, width=1 << 20)
    console.width = Measurement.get(console, console.options, table).maximum
    console.print(table)


def _print_comparison(results: list[dict[str, Any]]) -> None:
    names = [key for key in ("variant", "policy", "bidder") if len({r[key] for r in results}) > 1]
    names = names or ["policy"]
    columns = [*_DELAYS, *(_AUCTION if "bidder" in names else _SELECTION)]
    if any(r["servable_missed_ratio"] is not None for r in results):
        columns.insert(2, ("of servable", "servable_missed_ratio", "{:.1%}".format))
        columns.append(("longest gap", "longest_gap_s", show_seconds))
    if any((r["copies_per_task"] or 1) > 1 for r in results):
        columns.append(("copies", "copies_per_task", "{:.3f}".format))
    columns = [c for c in columns if any(result.get(c[1]) is not None for result in results)]
    rows = [
        [
            *(result[name] for name in names),
            *("-" if result.get(key) is None else show(result[key]) for _, key, show in columns),
        ]
        for result in results
    ]
    _print_table([*names, *(title for title, _, _ in columns)], rows, len(names))


def print_results(summary: dict[str, Any]) -> None:
    results = summary["results"]
    if "ranking" in summary:
        _print_table(*ranking.table(summary["ranking"], oracles(summary)), words=3)
    else:
        _print_comparison(results)
    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if any(result["missed_ratio"] for result in results):
        console.print("A missed task counts at its deadline in each delay.")
    console.print(f"Modelled, not measured: {'; '.join(summary['modelled'])}.")
    for warning in summary["warnings"]:
        console.print(f"Note: {warning}", style="yellow")
