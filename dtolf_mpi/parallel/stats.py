"""Putting the ranks' accounts of a job together."""

from typing import Any

from dtolf_mpi.parallel.team import Team


def gather_stats(team: Team) -> dict[str, Any]:
    """Collective. Summed counts, the slowest rank's time per phase, and each rank's load."""
    monitor = team.monitor
    own = {
        "threads": team.threads,
        **monitor.counts,
        "seconds": dict(monitor.seconds),
        "bytes": {phase: monitor.bytes_sent[phase] for phase in monitor.seconds},
    }
    ranks: list[dict[str, Any]] = team.gather_everywhere(own)
    phases = {
        phase: {
            "seconds": max(rank["seconds"][phase] for rank in ranks),
            "bytes": sum(rank["bytes"][phase] for rank in ranks),
        }
        for phase in monitor.seconds
    }
    totals = {name: sum(rank.get(name, 0) for rank in ranks) for name in monitor.counts}
    return {**monitor.facts, **totals, "phases": phases, "ranks": ranks}
