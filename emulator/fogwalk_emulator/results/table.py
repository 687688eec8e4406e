"""The comparison that a run prints when it ends."""

from collections.abc import Callable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fogwalk.config.units import show_seconds

_Column = tuple[str, str, Callable[[Any], str]]
_SELECTION: list[_Column] = [
    ("switched", "switch_ratio", "{:.1%}".format),
    ("a switch", "mean_switch_s", show_seconds),
    ("regret", "regret_s", "{:.4g} s".format),
]
_AUCTION: list[_Column] = [
    ("weighted", "weighted_delay_s", show_seconds),
    ("local", "local_ratio", "{:.0%}".format),
    ("device J", "device_energy_j", "{:.3g}".format),
]


def print_results(summary: dict[str, Any]) -> None:
    results = summary["results"]
    names = [key for key in ("variant", "policy", "bidder") if len({r[key] for r in results}) > 1]
    columns: list[_Column] = [
        ("tasks", "tasks", "{:,}".format),
        ("failed", "failed", "{:,}".format),
        ("mean delay", "mean_delay_s", show_seconds),
        ("p95", "p95_delay_s", show_seconds),
        *(_AUCTION if "bidder" in names else _SELECTION),
    ]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for name in names or ["policy"]:
        table.add_column(name, overflow="fold")
    for title, _, _ in columns:
        table.add_column(title, justify="right", no_wrap=True)
    for result in results:
        table.add_row(
            *(Text(result[name]) for name in names or ["policy"]),
            *("-" if result.get(key) is None else show(result[key]) for _, key, show in columns),
        )
    console = Console(markup=False, highlight=False)
    console.print(table)
    console.print(f"Modelled, not measured: {'; '.join(summary['modelled'])}.")
    for warning in summary["warnings"]:
        console.print(f"Note: {warning}", style="yellow")
