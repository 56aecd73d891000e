"""Where finished scores go: into a top list, or back to their rows."""

import itertools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from dtolf_mpi.arrays import NO_ROW, Array, Floats, Ints
from dtolf_mpi.lof.scoring import Scored
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.team import Team
from dtolf_mpi.parallel.top import best_of, merge_tops
from dtolf_mpi.partition.ordering import to_row_order
from dtolf_mpi.partition.shuffle import PileRows
from dtolf_mpi.partition.vectors import distance_of
from dtolf_mpi.spill.shelf import Shelf

SCORE_ROWS = 2**18  # in one block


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

    @property
    def most_bytes(self) -> int:
        """Merging holds several lists at once."""
        return 10 * self.length * self._records.itemsize

    def select(self, scored: Scored) -> Array:
        """The records that may be listed."""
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
        return records

    def keep(self, records: Any) -> None:
        with self._lock:
            self._records = best_of([self._records, records], self.length, _by_rank)
            self._raise_threshold(self._records)

    def share(self, team: Team) -> Array:
        """Collective. The best of all ranks so far, whose threshold this rank adopts."""
        merged = merge_tops(team, self._records, self.length, _by_rank)
        self._raise_threshold(merged)
        return merged

    def _raise_threshold(self, records: Array) -> None:
        if len(records) == self.length:
            self.threshold = max(self.threshold, float(records["lof"][-1]))


class AllScores:
    """Every score that this rank finishes, beside its row."""

    def __init__(self, team: Team) -> None:
        self._team, self._numbers = team, itertools.count()
        self._pieces: Shelf[int, tuple[Ints, Floats]] = Shelf(team.budget)

    def select(self, scored: Scored) -> tuple[Ints, Floats]:
        members = scored.members.take(scored.points)
        return members.rows, np.repeat(scored.scores, members.sizes)

    def keep(self, piece: Any) -> None:
        self._pieces[next(self._numbers)] = piece

    def share(self, team: Team) -> None:
        """Nothing is pruned, so there is no threshold."""

    def in_row_order(self, starts: Ints, pile_rows: PileRows) -> Iterator[tuple[int, Floats]]:
        """Collective, though iterating is not."""
        of_piles = self._scores_of(pile_rows) if pile_rows.piles else np.empty(0)
        pieces = itertools.chain(
            (piece for _, piece in self._pieces.drain()),
            ((rows, of_piles[piles]) for rows, piles in pile_rows.scan()),
        )
        return to_row_order(self._team, starts, SCORE_ROWS, np.empty(0), pieces)

    def _scores_of(self, pile_rows: PileRows) -> Floats:
        """Collective. A pile's first row always travels, and so has the score of them all."""
        first_rows, scores = np.full(pile_rows.piles, NO_ROW), np.zeros(pile_rows.piles)
        with self._team.agreeing():
            for rows, piles in pile_rows.scan():
                np.minimum.at(first_rows, piles, rows)
        first_rows = self._team.reduce(first_rows, "MIN")
        order = np.argsort(first_rows)
        for rows, values in self._pieces.values():
            found = np.isin(rows, first_rows)
            scores[order[np.searchsorted(first_rows, rows[found], sorter=order)]] = values[found]
        return self._team.reduce(scores, "MAX")


Results = Ranking | AllScores
