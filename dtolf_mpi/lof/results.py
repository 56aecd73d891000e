"""Where finished scores go: into a top list, or back to their rows."""

import itertools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from dtolf_mpi.arrays import NO_ROW, Array, Floats, Ints
from dtolf_mpi.lof.scoring import Scored
from dtolf_mpi.lof.settings import Settings
from dtolf_mpi.parallel.job import Job
from dtolf_mpi.parallel.ordering import to_row_order
from dtolf_mpi.parallel.top import best_of, merge_tops
from dtolf_mpi.partition.shuffle import PileRows
from dtolf_mpi.spill.spill_dict import SpillDict

SCORE_ROWS = 2**18  # in one block

Blocks = Iterator[tuple[int, Floats]]  # (row, value) arrays, each after its first row's number


class Ranking:
    """One rank's best `length` locations so far, or rows. Threads may share it."""

    def __init__(self, length: int, columns: int, settings: Settings) -> None:
        self.length, self._settings = length, settings
        self.threshold = 0.0  # `length` exact scores reach it, so a lower score cannot be listed
        fields: list[Any] = [("row", "i8"), ("lof", "f8"), ("k_distance", "f8"), ("copies", "i8")]
        fields += [("square", "f8"), ("density", "f8"), ("by_k", "f8", (len(settings.each_k),))]
        self._key = settings.rank_by.replace("-", "_")
        self._records = np.empty(0, [*fields, ("coordinates", "f8", (columns,))])
        self._lock = threading.Lock()

    @property
    def most_bytes(self) -> int:
        """Merging holds several lists at once."""
        return 10 * self.length * self._records.itemsize

    def select(self, scored: Scored) -> Array:
        """The records that may be listed."""
        values, distance_of = scored.values[-1], self._settings.metric.distance_of
        lof = scored.scores.max(axis=0)
        scores = lof if self._key == "lof" else distance_of(values.squares[scored.points])
        contenders = np.flatnonzero(scores >= self.threshold)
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
        records["row"], records["lof"] = rows, lof[contenders]
        records["by_k"] = scored.scores.T[contenders]
        records["square"] = values.squares[points]
        records["k_distance"] = distance_of(values.squares[points])
        records["copies"] = values.copies[points]
        with np.errstate(over="ignore"):
            records["density"] = values.density[points] / self._settings.metric.length_unit
        records["coordinates"] = scored.coordinates[:, points].T + 0.0  # -0.0 is 0.0
        return records

    def keep(self, records: Any) -> None:
        with self._lock:
            self._records = best_of([self._records, records], self.length, self._order)
            self._raise_threshold(self._records)

    def sync_threshold(self, job: Job) -> Array:
        """Collective. The best of all ranks so far, whose threshold this rank adopts."""
        merged = merge_tops(job, self._records, self.length, self._order)
        self._raise_threshold(merged)
        return merged

    def _order(self, records: Array) -> Array:
        return np.lexsort((records["row"], -records[self._key]))

    def _raise_threshold(self, records: Array) -> None:
        if len(records) == self.length:
            self.threshold = max(self.threshold, float(records[self._key][-1]))


class AllScores:
    """Every score that this rank finishes, beside its row: a column for each k."""

    def __init__(self, job: Job, width: int) -> None:
        self._job, self._numbers, self._empty = job, itertools.count(), np.empty((0, width))
        self._pieces: SpillDict[int, tuple[Ints, Floats]] = SpillDict(job.budget)

    def select(self, scored: Scored) -> tuple[Ints, Floats]:
        members = scored.members.take(scored.points)
        return members.rows, np.repeat(self._columns(scored).T, members.sizes, axis=0)

    def _columns(self, scored: Scored) -> Floats:
        return scored.scores

    def keep(self, piece: Any) -> None:
        self._pieces[next(self._numbers)] = piece

    def sync_threshold(self, job: Job) -> None:
        """Nothing is pruned, so there is no threshold."""

    def in_row_order(self, starts: Ints, pile_rows: PileRows) -> Blocks:
        """Collective, though iterating is not."""
        of_piles = self._scores_of(pile_rows) if pile_rows.piles else self._empty
        pieces = itertools.chain(
            (piece for _, piece in self._pieces.drain()),
            ((rows, of_piles[piles]) for rows, piles in pile_rows.scan()),
        )
        return to_row_order(self._job, starts, SCORE_ROWS, self._empty, pieces)

    def _scores_of(self, pile_rows: PileRows) -> Floats:
        """Collective. A pile's first row always travels, and so has the score of them all."""
        first_rows = np.full(pile_rows.piles, NO_ROW)
        scores = np.zeros((pile_rows.piles, self._empty.shape[1]))
        with self._job.team.collective_errors():
            for rows, piles in pile_rows.scan():
                np.minimum.at(first_rows, piles, rows)
        first_rows = self._job.team.reduce(first_rows, "MIN")
        order = np.argsort(first_rows)
        for rows, values in self._pieces.values():
            found = np.isin(rows, first_rows)
            scores[order[np.searchsorted(first_rows, rows[found], sorter=order)]] = values[found]
        return self._job.team.reduce(scores, "MAX")


class AllValues(AllScores):
    """For each k the score, then for each the square, then the density; and last the copies."""

    @staticmethod
    def width(settings: Settings) -> int:
        return 3 * len(settings.each_k) + 1

    def _columns(self, scored: Scored) -> Floats:
        known: list[Array] = [v.squares for v in scored.values] + [v.density for v in scored.values]
        known.append(scored.values[-1].copies)
        return np.vstack([scored.scores, *(array[scored.points] for array in known)])


Results = Ranking | AllScores
