"""Where each policy stands over several worlds, whose delays differ too much to be averaged."""

from collections.abc import Collection
from statistics import geometric_mean
from typing import Any

Record = dict[str, Any]


def standings(results: list[Record], oracles: Collection[str]) -> list[Record]:
    """Best first, by how far a policy's mean delay lies above each world's best.

    The mean over worlds is geometric, so that no one world decides the order.
    """
    by_policy: dict[str, list[Record]] = {}
    rivals: dict[str, list[Record]] = {}
    for result in results:
        by_policy.setdefault(result["policy"], []).append(result)
        if result["policy"] not in oracles:
            rivals.setdefault(result["variant"], []).append(result)
    best = {world: min(own, key=lambda r: r["mean_delay_s"]) for world, own in rivals.items()}
    fewest = {world: min(r["missed_ratio"] for r in own) for world, own in rivals.items()}

    def behind(result: Record, run: int | None = None) -> float:
        leader = best[result["variant"]]
        ours, theirs = (r if run is None else r["runs"][run] for r in (result, leader))
        return float(ours["mean_delay_s"] / theirs["mean_delay_s"] - 1)

    def overall(own: list[Record], run: int | None = None) -> float:
        return geometric_mean(1 + behind(result, run) for result in own) - 1

    found: list[Record] = [
        {
            "policy": policy,
            "behind": overall(own),
            "worlds": {result["variant"]: behind(result) for result in own},
            "more_missed": {r["variant"]: r["missed_ratio"] - fewest[r["variant"]] for r in own},
            "runs": [
                {"run": run, "finished": True, "behind": overall(own, run)}
                for run in range(len(own[0]["runs"]))
            ],
        }
        for policy, own in by_policy.items()
    ]
    return sorted(found, key=lambda standing: standing["behind"])


def table(ranking: list[Record], oracles: Collection[str]) -> tuple[list[str], list[list[str]]]:
    """The head and the rows, of which the first three columns are words."""
    head = ["rank", "policy", "worst world", "behind there", "mean behind", "best in"]
    rows, places = [], iter(range(1, len(ranking) + 1))
    for standing in ranking:
        name, worlds = standing["policy"], standing["worlds"]
        worst = max(worlds, key=worlds.get)
        rows.append(
            [
                *("-" if name in oracles else str(next(places)), name),
                *(worst if worlds[worst] else "-", f"{worlds[worst]:.1%}"),
                f"{standing['behind']:.1%}",
                f"{sum(gap <= 0 for gap in worlds.values())} of {len(worlds)}",
                f"{100 * max(standing['more_missed'].values()):.1f} points",
            ]
        )
    return [*head, "most extra misses"], rows
