"""A job's statistics, cut down to what a chart can show however many ranks there are."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dtolf_mpi.arrays import Floats

_MOST_BARS = 64

_ELIMINATION = {
    "rows": "all rows",
    "pruned_by_cell": "pruned by cell",
    "pruned_by_point": "pruned by point",
    "eliminated": "eliminated",
    "unsafe": "unsafe locations",
    "sent": "points sent",
}
_LOADS = {
    "rows": "Rows",
    "rows_held": "Rows held",
    "locations": "Locations",
    "partitions": "Partitions",
    "pruned_by_cell": "Rows pruned by cell",
    "pruned_by_point": "Rows pruned by point",
    "eliminated": "Rows eliminated",
    "unsafe": "Unsafe locations",
    "sent": "Points sent",
    "peak_bytes": "Peak memory",
    "spilled_bytes": "Bytes spilled",
}


def describe_work(stats: Mapping[str, Any]) -> dict[str, Any]:
    phases, ranks = stats["phases"], stats["ranks"]

    def by_phase(key: str) -> Floats:
        return np.array([[rank[key].get(name, 0) for name in phases] for rank in ranks], float)

    def count(key: str) -> Floats:
        return np.array([[rank.get(key, 0)] for rank in ranks], float)

    seconds = by_phase("seconds")
    loads = [
        _load(name, "B" if key.endswith("_bytes") else "", count(key))
        for key, name in _LOADS.items()
        if any(key in rank for rank in ranks)
    ]
    return {
        "ranks": len(ranks),
        "phases": list(phases),
        "slowest": [phase["seconds"] for phase in phases.values()],
        "mean": seconds.mean(axis=0).tolist(),
        "bytes": [int(phase["bytes"]) for phase in phases.values()],
        "rows": int(stats.get("rows", 0)),
        "elimination": [
            [name, int(stats[key])] for key, name in _ELIMINATION.items() if key in stats
        ],
        "time": _load("Time", "s", seconds, stacked=True),
        "loads": [*loads, _load("Bytes sent", "B", by_phase("bytes"), stacked=True)],
    }


def _load(name: str, unit: str, amounts: Floats, stacked: bool = False) -> dict[str, Any]:
    """Describe a bar chart of `amounts`, which is (rank, phase) if stacked and else (rank, 1)."""
    totals = amounts.sum(axis=1)
    groups = np.array_split(np.arange(len(totals)), min(len(totals), _MOST_BARS))
    # Each bar shows its group's busiest rank: a mean would hide the rank that the others wait for.
    busiest = [int(group[totals[group].argmax()]) for group in groups]
    return {
        "name": name,
        "unit": unit,
        "stacked": stacked,
        "ranks": busiest,
        "amounts": amounts[busiest].T.tolist(),
        "mean": totals.mean(),
        "most": totals.max(),
    }
