"""Where finished scores go: into a top list, or back to their rows."""

import threading

import numpy as np

from dtolf_mpi.arrays import Array, Floats, Ints
from dtolf_mpi.lof.scoring import Scored
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.parallel.top import best_of, merge_tops
from dtolf_mpi.partition.vectors import distance_of


def _by_rank(records: Array) -> Array:
    return np.lexsort((records["row"], -records["lof"]))


class Ranking:
    """One rank's best `length` locations so far, or rows. Threads may share it."""

    def __init__(self, length: int, columns: int, settings: Settings) -> None:
        self.length, self._settings = length, settings
        self.threshold = 0.0  # `length` exact scores reach it, so a lower score cannot be listed
        fields = [("row", "i8"), ("lof", "f8"), ("k_distance", "f8"), ("copies", "i8")]
        self._records = np.empty(0, [*fields, ("coordinates", "f8", (columns,))])
        self._lock = threading.Lock()

    def add(self, scored: Scored) -> None:
        scores, threshold = scored.scores, self.threshold
        contenders = np.flatnonzero(scores >= threshold)
        if len(contenders) > self.length:
            cutoff = np.partition(scores[contenders], -self.length)[-self.length]
            contenders = np.flatnonzero(scores >= cutoff)
        members = scored.members.take(scored.points[contenders])
        if self._settings.counts_rows:
            rows, contenders = members.rows, np.repeat(contenders, members.sizes)
        else:
            rows = np.minimum.reduceat(members.rows, members.runs[:-1])
        points = scored.points[contenders]
        records = np.empty(len(rows), self._records.dtype)
        records["row"], records["lof"] = rows, scores[contenders]
        records["k_distance"] = distance_of(scored.values.squares[points], self._settings.metric)
        records["copies"] = scored.values.copies[points]
        records["coordinates"] = scored.coordinates[:, points].T + 0.0  # -0.0 is 0.0
        with self._lock:
            self._records = best_of([self._records, records], self.length, _by_rank)
            self._raise_threshold(self._records)

    def merge(self, team: Team) -> Array:
        """Collective. The best of all ranks so far, whose threshold this rank adopts."""
        merged = merge_tops(team, self._records, self.length, _by_rank)
        self._raise_threshold(merged)
        return merged

    def _raise_threshold(self, records: Array) -> None:
        if len(records) == self.length:
            self.threshold = max(self.threshold, float(records["lof"][-1]))


class AllScores:
    """Every score that this rank finishes, beside its row."""

    def __init__(self) -> None:
        self.results: list[tuple[Ints, Floats]] = []

    def add(self, scored: Scored) -> None:
        members = scored.members.take(scored.points)
        self.results.append((members.rows, np.repeat(scored.scores, members.sizes)))


Results = Ranking | AllScores
